"""`bench record`: run a program, and write a scenario that replays its calls."""

import shutil
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from bench.application.models import keep_models
from bench.application.recording import FOLDERS, Recording, read_recording
from bench.application.scenario import SCENARIO, scenario_text
from bench.core.errors import BenchError, CommandFailed, Exit, could_not_run
from bench.core.metric import figure
from bench.core.progress import Notices, Progress
from bench.core.record import Record
from bench.core.result import Notice
from bench.core.text import counted
from bench.execution.command import Ended, hooked, run_attached
from bench.files.disk import remove, shortened
from bench.machine.detect import detect
from bench.scenario import units
from bench.store.folders import slug

RAW = ".recording"


class RecordedModel(Record):
    name: str
    calls: int
    share: float
    """Of the command's time."""
    samples: int


class Recorded(Record):
    scenario: str
    models: tuple[RecordedModel, ...]
    ort_share: float
    """Of the command's time, inside the calls of any model."""
    wall_s: float
    exit_code: int
    """The command's own, or 0 where bench ended it."""
    ends: bool
    """Whether it ended by itself."""
    was_interrupted: bool
    python: str
    warnings: tuple[Notice, ...]


def record(
    command: Sequence[str],
    out: str | Path,
    *,
    duration: str | float | None = None,
    progress: Progress | None = None,
    output_to_stderr: bool = False,
) -> Recorded:
    """Run a Python program once, and write `scenario.yaml`, its models and samples of its inputs into `out`.

    `duration` ends a program that does not end by itself. It has a unit, or is a number of seconds.
    Raises BenchError where nothing could be recorded. A command that fails later has its `exit_code`.
    """
    out, progress, duration_s = Path(out).expanduser().absolute(), progress or Progress(), _seconds(duration)
    if isinstance(command, str) or not command:
        raise BenchError("usage", "Give the command after --, as in: bench record --out DIR -- python app.py")
    command, existed, notices = [*map(str, command)], out.exists(), Notices(progress)
    if existed and (not out.is_dir() or any(out.iterdir())):
        raise BenchError("exists", f"{out} exists. Name a new or empty folder with --out.")
    try:
        for name in FOLDERS:
            (out / RAW / name).mkdir(parents=True)
    except OSError as error:
        raise BenchError("bad_out", f"Cannot write {out}: {error.strerror}. Name another folder with --out.") from None
    try:
        with progress.paused():
            ended = run_attached(
                command, hooked("record", out / RAW), sys.stderr if output_to_stderr else None, duration_s
            )
        recording = read_recording(out / RAW)
        _require_calls(recording, ended, command)
        for note in recording.notes:
            notices.add("not_recorded", f"{note}.")
        if not (models := keep_models(recording, out, notices)):
            raise could_not_run(
                "nothing_recorded", "\n".join(["No model can be replayed.", *(n.message for n in notices.all)])
            )
    except BenchError:
        for path in [*out.iterdir()] if existed else [out]:
            remove(path)
        raise
    text = scenario_text(name_of(command), recording, models, len(detect().allowed), notices)
    (out / SCENARIO).write_text(text, encoding="utf-8")
    shutil.rmtree(out / RAW, ignore_errors=True)
    if ended.code and not (ended.was_stopped or ended.was_interrupted):
        notices.add("command_failed", f"The command ended with code {ended.code}. What it did until then is recorded.")
    shares = (recording.totals["total"] / 1e9 / recording.in_flight / ended.wall_s).clip(upper=1.0)
    counts = recording.totals["count"]
    return Recorded(
        scenario=str(out / SCENARIO),
        models=tuple(
            RecordedModel(name=name, calls=counts[own.key], share=shares[own.key], samples=len(own.sizes))
            for name, own in models.items()
        ),
        ort_share=min(1.0, shares.sum()),
        wall_s=ended.wall_s,
        exit_code=0 if ended.was_stopped else ended.code,
        ends=not (ended.was_stopped or ended.was_interrupted),
        was_interrupted=ended.was_interrupted,
        python=next(iter(models.values())).session.python,
        warnings=tuple(notices.all),
    )


def recording_words(found: Recorded) -> list[str]:
    width = max(len(model.name) for model in found.models)
    bound = f"at most {1 / (1 - found.ort_share):.1f}x faster" if found.ort_share < 0.95 else "much faster"
    return [
        f"{found.ort_share:.0%} of the command's {figure(found.wall_s)} s were inside ONNX Runtime's calls, "
        f"so tuning them can make it {bound}.",
        *(f"  {m.name:<{width}}  {m.share:4.0%} of the time, in {counted(m.calls, 'call')}" for m in found.models),
        f"{shortened(Path(found.scenario).parent)} holds your data: the models, and real inputs of their calls.",
    ]


def name_of(command: Sequence[str]) -> str:
    """That of its script or module, or else of its program."""
    scripts = [word for word in command if word.endswith(".py")]
    modules = [word for flag, word in pairwise(command) if flag == "-m"]
    return slug(next(iter([*modules, *(Path(word).stem for word in (*scripts, command[0]))])))


def _seconds(duration: str | float | None) -> float | None:
    try:
        return None if duration is None else units.seconds(duration if isinstance(duration, str) else f"{duration}s")
    except ValueError as error:
        raise BenchError("usage", f"--duration: {error}") from None


def _require_calls(recording: Recording, ended: Ended, command: Sequence[str]) -> None:
    if not recording.calls.empty:
        return
    if ended.was_interrupted:
        raise BenchError("interrupted", "Interrupted before the command called a model.", Exit.INTERRUPTED)
    if ended.code and not ended.was_stopped:
        message = f"The command ended with code {ended.code} before it called a model. Fix it, and record again."
        raise CommandFailed(message, ended.code)
    if not recording.saw_python:
        raise BenchError(
            "not_python",
            f"{command[0]} started no Python that bench could record. Recording uses PYTHONPATH, which does not work "
            "with -E, -I or -S, or inside a container. For such a program, list its models under `models`.",
        )
    if not recording.sessions:
        cause = (
            f" {recording.notes[0]}."
            if recording.notes
            else " Check that it runs its models with ONNX Runtime's Python API."
        )
        raise BenchError("no_session", f"The command created no InferenceSession that could be recorded.{cause}")
    step = f"{recording.notes[0]}." if recording.notes else "Give it work to do while it is recorded."
    raise BenchError("no_calls", f"The command created a session, but never called it. {step}")
