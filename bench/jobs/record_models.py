"""Take the models of a recording, with their samples, into the folder of its scenario."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from bench.core import limits
from bench.core.disk import remove
from bench.core.errors import BenchError, first_few
from bench.core.progress import Notices
from bench.core.request import CallOptions, folded
from bench.jobs.record_baseline import settings_of_session
from bench.jobs.record_log import RecordedSession, Recording
from bench.jobs.record_samples import keep_samples
from bench.scenario.model import read_with_graph
from bench.scenario.providers import Registry

LONGEST_NAME, WORD = 20, r"[A-Za-z][A-Za-z0-9]+"
LEFT_ALONE = "apply() leaves it as it is."


@dataclass(frozen=True)
class KeptModel:
    key: str
    """In the recording."""
    session: RecordedSession
    file: str
    sizes: dict[str, int]
    """The number of elements in each sample, by the name of its file."""
    calls: dict[str, CallOptions]
    """What the call of each sample had beside its inputs."""
    fed: tuple[str, ...]
    """The initializers that the program feeds."""
    has_other_sessions: bool
    """Whether the program also made sessions of it that are not replayed."""


def keep_models(recording: Recording, out: Path, notices: Notices) -> dict[str, KeptModel]:
    """Move those that can be replayed into `out`. Returns them by the names that the scenario gives them."""
    kept: dict[str, KeptModel] = {}
    taken = {*Registry().providers}
    stems = {
        key: _stem(recording.sessions_of(key)[0]) for key in recording.totals["total"].nlargest(limits.MODELS).index
    }
    chosen = _choose_sessions(recording, stems, notices)
    for key in (key for key in recording.totals.index if key in chosen):
        name = _name_for(stems[key], [stem for other, stem in stems.items() if other != key], taken)
        try:
            kept[name] = _keep(recording, chosen[key], out, name, notices)
        except BenchError as error:
            remove(out / "models" / name)
            remove(out / "samples" / name)
            notices.add("not_replayed", f"{chosen[key].path or name} is left out. {error.message} {LEFT_ALONE}")
    if len(recording.totals) > limits.MODELS:
        notices.add(
            "not_replayed", f"Of {len(recording.totals)} models, only the {limits.MODELS} with most time are kept."
        )
    return kept


def _choose_sessions(recording: Recording, stems: Mapping[str, str], notices: Notices) -> dict[str, RecordedSession]:
    """For each model that has one, its busiest session that a scenario can describe. `stems` are by falling time."""
    chosen: dict[str, RecordedSession] = {}
    cpu, accelerator = Registry().default.name, None
    for key, stem in stems.items():
        for session in recording.sessions_of(key):
            own = settings_of_session(session, recording.ways_of(session), is_one_of_several=False)
            if own.not_replayed:
                reason = f"The program uses {first_few(own.not_replayed)}, which a replay cannot."
            elif key in chosen:
                reason = "It has other options than the one that is replayed."
            elif own.provider != cpu and accelerator not in (None, own.provider):
                reason = (
                    f"It runs on {own.provider}, and a scenario has only one provider besides the CPU: {accelerator}."
                )
            else:
                chosen[key] = session
                accelerator = accelerator if own.provider == cpu else own.provider
                continue
            notices.add("not_replayed", f"A session of {session.path or stem} is left out. {reason} {LEFT_ALONE}")
    return chosen


def _keep(recording: Recording, session: RecordedSession, out: Path, name: str, notices: Notices) -> KeptModel:
    original = Path(session.path or f"{name}.onnx")
    target = out / "models" / name / (original.name if original.suffix == ".onnx" else f"{name}.onnx")
    target.parent.mkdir(parents=True)
    shutil.copyfile(recording.folder / "models" / session.model, target)

    def fetch(beside: str | None) -> Path:
        if beside and session.path and (original.parent / beside).is_file():
            (target.parent / beside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original.parent / beside, target.parent / beside)
        return target.parent / beside if beside else target

    model, proto = read_with_graph(fetch)
    samples = keep_samples(recording, session, model, proto, out / "samples" / name, notices)
    can_capture = len({*samples.sizes.values()}) == 1 and model.tensor_outputs and not model.control_flow
    if settings_of_session(session, [], is_one_of_several=False).captures and not can_capture:
        raise BenchError("not_replayed", "A replay captures a graph only with one shape, tensors and no If or Loop.")
    # Also one that was never called, as before `set_providers`: to tune that would build an engine for nothing.
    has_others = len({own.fingerprint for own in recording.sessions.values() if own.samples == session.samples}) > 1
    return KeptModel(session.samples, session, target.relative_to(out).as_posix(), *samples, has_others)


def _stem(session: RecordedSession) -> str:
    """That of its file, or the name of its folder where that says more."""
    path = Path(session.path or "model")
    words = [path.stem, *reversed(path.parts[1:-1])]
    return next((word for word in words if word.lower() not in ("model", "models", "onnx")), "model")


def _name_for(stem: str, others: Sequence[str], taken: set[str]) -> str:
    """A long one is cut to the last word that tells it from the others. It is added to `taken`."""
    if others and len(stem) > LONGEST_NAME:
        theirs = {word for other in others for word in re.findall(WORD, other)}
        stem = [stem, *(word for word in re.findall(WORD, stem) if word not in theirs)][-1]
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_-")[:40]
    stem = stem if stem[:1].isalpha() else f"model_{stem}".rstrip("_")
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    name = next(name for name in names if folded(name) not in taken)
    taken.add(folded(name))
    return name
