"""`bench record`: run a program, and write a scenario that replays its calls."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import dropwhile, takewhile
from pathlib import Path

from bench.core.disk import TEMPORARY, require_room, shortened, staging_folder
from bench.core.errors import BenchError, CommandFailed, Exit, could_not_run
from bench.core.metric import figure
from bench.core.ownership import move_in
from bench.core.progress import Notices, Progress
from bench.core.record import Record
from bench.core.result import Notice
from bench.core.secrets import public_program
from bench.core.text import counted
from bench.jobs.record_log import FOLDERS, Recording, in_flight, read_recording
from bench.jobs.record_models import keep_models
from bench.jobs.record_scenario import SCENARIO, LoadOf, observed_load, scenario_text
from bench.jobs.record_sessions import repeated_sessions
from bench.requests.command_process import Ended, hooked, run_attached
from bench.scenario import units
from bench.store.folders import free_folder, slug

# Those options of the interpreter that take no value.
PYTHON_SWITCHES = r"-[bBdEiIOPqRsSuvx]+"


class RecordedModel(Record):
    name: str
    calls: int
    share: float
    """Its calls took this share of the command's time."""
    samples: int


class Recorded(Record):
    scenario: str
    models: tuple[RecordedModel, ...]
    ort_share: float
    """The calls of all models took this share of the command's time."""
    wall_s: float
    exit_code: int
    """This is the command's own code, or 0 where bench ended it."""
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
    command = [*map(str, command)]

    def run(folder: Path) -> Ended:
        with progress.paused():
            return run_attached(command, hooked(folder, "record"), sys.stderr if output_to_stderr else None, duration_s)

    return record_into(out, command, run, observed_load, Notices(progress))


def record_into(
    out: Path, command: Sequence[str], run: Callable[[Path], Ended], load_of: LoadOf, notices: Notices
) -> Recorded:
    """`run` runs the command with the recorder's hook in a folder. `load_of` then says what load the scenario has."""
    # The program may use `out` too, so bench works in a hidden folder, and moves in at the end.
    with staging_folder(_require_free(out)) as staging:
        raw, made = staging / "raw", staging / "made"
        for folder in (made, *(raw / name for name in FOLDERS)):
            folder.mkdir(parents=True)
        require_room(staging)
        ended = run(raw)
        # On a full disk the recorder cannot even note what it has missed.
        require_room(staging)
        recording = read_recording(raw)
        _require_calls(recording, ended, command)
        for note in recording.notes:
            notices.add("not_recorded", f"{note}.")
        if not (models := keep_models(recording, made, notices)):
            reasons = [notice.message for notice in notices.all]
            raise could_not_run("nothing_recorded", "\n".join(["No model can be replayed.", *reasons]))
        names = {model.session.samples: name for name, model in models.items()}
        repeated = [*filter(None, [repeated_sessions(recording, names, ended.wall_s)])]
        text = scenario_text(name_of(command), recording, models, load_of, notices)
        (made / SCENARIO).write_text(text, encoding="utf-8")
        out = _destination(made, out, notices)
        move_in(made, out)
    if ended.code and not (ended.was_stopped or ended.was_interrupted):
        notices.add("command_failed", f"The command ended with code {ended.code}. What it did until then is recorded.")
    shares = (recording.totals["total"] / 1e9 / in_flight(recording.calls) / ended.wall_s).clip(upper=1.0)
    summaries = []
    for name, model in models.items():
        count, share = recording.totals["count"][model.session.samples], shares[model.session.samples]
        summaries.append(RecordedModel(name=name, calls=count, share=share, samples=len(model.sizes)))
    return Recorded(
        scenario=str(out / SCENARIO),
        models=tuple(summaries),
        ort_share=min(1.0, shares.sum()),
        wall_s=ended.wall_s,
        exit_code=0 if ended.was_stopped else ended.code,
        ends=not (ended.was_stopped or ended.was_interrupted),
        was_interrupted=ended.was_interrupted,
        python=next(iter(models.values())).session.python,
        warnings=(*repeated, *notices.all),
    )


def _require_free(out: Path) -> Path:
    """Returns a folder on its disk to work in: not `out` itself if that can be helped, as a program may empty it."""
    if out.exists() and not (out.is_dir() and all(path.name.startswith(TEMPORARY) for path in out.iterdir())):
        raise BenchError("exists", f"{out} exists. Name a new or empty folder with --out.")
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        message = f"Cannot write {out}: {nearest} is a file, or read-only. Name another folder with --out."
        raise BenchError("bad_out", message)
    if nearest == out and out.stat().st_dev == out.parent.stat().st_dev and os.access(out.parent, os.W_OK):
        return out.parent
    return nearest


def _destination(made: Path, out: Path, notices: Notices) -> Path:
    """Return `out`, or a new folder if the program has taken a name there that the recording needs."""
    needed = [out / path.relative_to(made) for path in (made / SCENARIO, *made.glob("*/*"))]
    taken = [path for path in needed if os.path.lexists(path)]
    taken += [path.parent for path in needed if path.parent.is_file()]
    if not taken:
        return out
    home = free_folder(out.parent if out.is_file() else out, "recording", datetime.now(UTC))
    notices.add("out_in_use", f"The command itself wrote {taken[0]}, so the recording is in {home}.")
    return home


def recording_words(found: Recorded) -> list[str]:
    width = max(len(model.name) for model in found.models)
    bound = f"at most {1 / (1 - found.ort_share):.1f}x faster" if found.ort_share < 0.95 else "much faster"
    return [
        *(warning.message for warning in found.warnings if warning.code == "session_per_call"),
        f"{found.ort_share:.0%} of the command's {figure(found.wall_s)} s were inside ONNX Runtime's calls, "
        f"so tuning them can make it {bound}.",
        *(f"  {m.name:<{width}}  {m.share:4.0%} of the time, in {counted(m.calls, 'call')}" for m in found.models),
        f"{shortened(Path(found.scenario).parent)} holds your data: the models, and real inputs of their calls.",
    ]


def name_of(command: Sequence[str]) -> str:
    """Name a command after its module, script or program. No other argument is used, since any can be a secret."""
    program, *arguments = map(str, command)
    if re.match(r"(python|pypy|py$)", Path(program).stem):
        own = [*dropwhile(lambda word: re.fullmatch(PYTHON_SWITCHES, word), arguments)]
        if own[:1] == ["-m"] and own[1:]:
            return slug(own[1])
    # What follows an option is its value. So a script is found only before the first, as in `uv run app.py`.
    words = takewhile(lambda word: re.fullmatch(PYTHON_SWITCHES, word) or not word.startswith("-"), arguments)
    scripts = [word for word in (program, *words) if word.endswith(".py") and os.path.isfile(word)]  # noqa: PTH113
    return slug(Path(scripts[0] if scripts else public_program([program])).stem)


def _seconds(duration: str | float | None) -> float | None:
    if duration is None:
        return None
    try:
        return units.seconds(duration if isinstance(duration, str) else f"{duration}s")
    except ValueError as error:
        raise BenchError("usage", f"--duration: {error}") from None


def _require_calls(recording: Recording, ended: Ended, command: Sequence[str]) -> None:
    if not recording.calls.empty:
        return
    if ended.was_interrupted:
        message = "Interrupted before the command called a model, so nothing was recorded. Let it run for longer."
        raise BenchError("interrupted", message, Exit.INTERRUPTED)
    if ended.code and not ended.was_stopped:
        message = f"The command ended with code {ended.code} before it called a model. Fix it, and record again."
        raise CommandFailed(message, ended.code)
    if not recording.saw_python:
        problem = f"{public_program(command)} started no Python that bench could record."
        cause = "Recording uses PYTHONPATH, which does not work with -E, -I or -S, or inside a container."
        raise BenchError("not_python", f"{problem} {cause} For such a program, list its models under `models`.")
    note = f"{recording.notes[0]}." if recording.notes else None
    if not recording.sessions:
        step = note or "Check that it runs its models with ONNX Runtime's Python API."
        raise BenchError("no_session", f"The command created no InferenceSession that could be recorded. {step}")
    step = note or "Give it work to do while it is recorded."
    raise BenchError("no_calls", f"The command created a session, but never called it. {step}")
