"""Take the models of a recording, with their samples, into the folder of its scenario."""

import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
import onnx

from bench.core import limits
from bench.core.disk import remove
from bench.core.errors import BenchError, first_few
from bench.core.progress import Notices
from bench.core.request import CallOptions, folded
from bench.jobs.record_baseline import settings_of_session
from bench.jobs.record_log import RecordedSession, Recording
from bench.requests.samples.tensors import read_sample
from bench.scenario.model import Model, read_with_graph
from bench.scenario.providers import Registry
from bench.scenario.values import Array
from bench.scenario.weights import values

LONGEST_NAME, WORD = 20, r"[A-Za-z][A-Za-z0-9]+"
# The last two are folders of the Hugging Face cache.
SAYS_NOTHING = r"models?|onnx|snapshots|[0-9a-f]{40}"
LEFT_ALONE = "apply() leaves it as it is."


@dataclass
class KeptModel:
    session: RecordedSession
    file: str
    has_other_sessions: bool
    """Whether the program also made sessions of it that are not replayed."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The number of elements in each sample, by the name of its file."""
    calls: dict[str, CallOptions] = field(default_factory=dict)
    """What the call of each sample had beside its inputs."""
    fed: tuple[str, ...] = ()
    """The initializers that the program feeds."""


def keep_models(recording: Recording, out: Path, notices: Notices) -> dict[str, KeptModel]:
    """Move the models that can be replayed into `out`, and return them by their names in the scenario."""
    kept: dict[str, KeptModel] = {}
    taken = {*Registry().providers}
    costliest = recording.totals["total"].nlargest(limits.MODELS).index
    stems = {key: _stem(recording.sessions_of(key)[0]) for key in costliest}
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
        message = f"Of {len(recording.totals)} models, only the {limits.MODELS} with most time are kept."
        notices.add("not_replayed", message)
    return kept


def _choose_sessions(recording: Recording, stems: Mapping[str, str], notices: Notices) -> dict[str, RecordedSession]:
    """Choose each model's busiest session that a scenario can describe. `stems` has the costliest model first."""
    chosen: dict[str, RecordedSession] = {}
    cpu, accelerator = Registry().default.name, None
    for key, stem in stems.items():
        for session in recording.sessions_of(key):
            own = settings_of_session(session, recording.ways_of(session), is_joint=False)
            if own.not_replayed:
                reason = f"The program uses {first_few(own.not_replayed)}, which a replay cannot."
            elif key in chosen:
                reason = "It has other options than the one that is replayed."
            elif own.provider != cpu and accelerator not in (None, own.provider):
                rule = "a scenario has only one provider besides the CPU"
                reason = f"It runs on {own.provider}, and {rule}: {accelerator}."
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
    # Also one that was never called, as before `set_providers`: to tune that would build an engine for nothing.
    has_others = len({own.fingerprint for own in recording.sessions.values() if own.samples == session.samples}) > 1
    kept = KeptModel(session, target.relative_to(out).as_posix(), has_others)
    _keep_samples(recording, kept, model, proto, out / "samples" / name, notices)
    can_capture = len({*kept.sizes.values()}) == 1 and model.tensor_outputs and not model.control_flow
    if settings_of_session(session, [], is_joint=False).captures and not can_capture:
        raise BenchError("not_replayed", "A replay captures a graph only with one shape, tensors and no If or Loop.")
    return kept


def _stem(session: RecordedSession) -> str:
    """Return the stem of the model's file, or the name of its folder where that says more."""
    path = Path(session.path or "model")
    words = [path.stem, *reversed(path.parts[1:-1])]
    return next((word for word in words if not re.fullmatch(SAYS_NOTHING, word.lower())), "model")


def _name_for(stem: str, others: Sequence[str], taken: set[str]) -> str:
    """Choose a free name, and add it to `taken`. A long stem is cut to the last word that tells it from the others."""
    if others and len(stem) > LONGEST_NAME:
        theirs = {word for other in others for word in re.findall(WORD, other)}
        stem = [stem, *(word for word in re.findall(WORD, stem) if word not in theirs)][-1]
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_-")[:40]
    stem = stem if stem[:1].isalpha() else f"model_{stem}".rstrip("_")
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    name = next(name for name in names if folded(name) not in taken)
    taken.add(folded(name))
    return name


def _keep_samples(
    recording: Recording, kept: KeptModel, model: Model, proto: onnx.ModelProto, out: Path, notices: Notices
) -> None:
    """Move the session's samples into `out`, and note them in `kept`. Raises BenchError where none can be replayed."""
    samples, outputs = recording.samples_of(kept.session), {entry.name for entry in model.outputs}
    fed = {name for way in samples.values() for name in way.fed}
    weights = {each.name: values(each, model.path.parent) for each in proto.graph.initializer if each.name in fed}
    inputs, kept.fed = model.feeding(fed).inputs, tuple(sorted(fed))
    problem = BenchError("no_samples", "None of its inputs could be recorded.")
    out.mkdir(parents=True)
    for file, way in samples.items():
        if not outputs.issuperset(way.outputs):  # A call that ORT refused has left its inputs too.
            continue
        try:
            arrays = read_sample(file, inputs)
        except BenchError as error:
            problem = error
            continue
        _add_arrays(file, {name: array for name, array in weights.items() if name not in arrays})
        kept.sizes[file.name] = sum(array.size for array in arrays.values())
        fetched = () if {*way.outputs} == outputs else way.outputs
        kept.calls[file.name] = CallOptions(outputs=fetched, run_options=way.run_options)
        file.rename(out / file.name)
    if not kept.sizes:
        raise problem
    if missed := sorted({name for way in recording.ways_of(kept.session) for name in way.fed} - fed):
        message = f"Some calls of {out.name} feed {first_few(missed)} in place of its default"
        notices.add("not_recorded", f"{message}, and no sample is of those.")


def _add_arrays(file: Path, arrays: dict[str, Array]) -> None:
    """All samples must have the same inputs, so one whose call left an initializer alone gets its default."""
    with zipfile.ZipFile(file, "a") as archive:
        for name, array in arrays.items():
            storable = array.astype(str) if array.dtype == object else array
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, storable, allow_pickle=False)
