"""Take the models of a recording, with their samples, into the folder of its scenario."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from bench.application.recording import RecordedSession, Recording
from bench.core.errors import BenchError
from bench.core.progress import Notices
from bench.core.request import folded
from bench.data.tensors import read_sample
from bench.files import limits
from bench.files.disk import remove
from bench.runtimes.registry import Registry
from bench.scenario.model import read_model

LONGEST_NAME, WORD = 20, r"[A-Za-z][A-Za-z0-9]+"


@dataclass(frozen=True)
class KeptModel:
    key: str
    """In the recording."""
    session: RecordedSession
    file: str
    sizes: dict[str, int]
    """The number of elements in each sample, by the name of its file."""


def keep_models(recording: Recording, out: Path, notices: Notices) -> dict[str, KeptModel]:
    """Move those that can be replayed into `out`. Returns them by the names that the scenario gives them."""
    kept: dict[str, KeptModel] = {}
    taken = {*Registry().providers}
    stems = {
        key: _stem(recording.sessions_of(key)[0]) for key in recording.totals["total"].nlargest(limits.MODELS).index
    }
    for key in (key for key in recording.totals.index if key in stems):
        session, *others = recording.sessions_of(key)
        name = _name_for(stems[key], [stem for other, stem in stems.items() if other != key], taken)
        try:
            kept[name] = _keep(recording, key, session, out, name)
        except BenchError as error:
            remove(out / "models" / name)
            notices.add("not_replayed", f"{session.path or name} is left out. {error.message}")
        else:
            if any((each.options, each.providers) != (session.options, session.providers) for each in others):
                notices.add(
                    "not_replayed",
                    f"{name} had sessions with different options. Those of the most used session are taken.",
                )
    if len(recording.totals) > limits.MODELS:
        notices.add(
            "not_replayed", f"Of {len(recording.totals)} models, only the {limits.MODELS} with most time are kept."
        )
    return kept


def _keep(recording: Recording, key: str, session: RecordedSession, out: Path, name: str) -> KeptModel:
    if not (samples := recording.samples_of(key)):
        raise BenchError("no_samples", "None of its inputs could be recorded.")
    original = Path(session.path or f"{name}.onnx")
    target = out / "models" / name / (original.name if original.suffix == ".onnx" else f"{name}.onnx")
    target.parent.mkdir(parents=True)
    shutil.copyfile(recording.folder / "models" / session.model, target)

    def fetch(beside: str | None) -> Path:
        if beside and session.path and (original.parent / beside).is_file():
            (target.parent / beside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original.parent / beside, target.parent / beside)
        return target.parent / beside if beside else target

    inputs, sizes = read_model(fetch).inputs, {}
    (out / "samples" / name).mkdir(parents=True)
    for sample in samples:
        # A call that ORT refused has left its inputs too.
        with suppress(BenchError):
            sizes[sample.name] = sum(array.size for array in read_sample(sample, inputs).values())
            sample.rename(out / "samples" / name / sample.name)
    if not sizes:
        read_sample(samples[0], inputs)
    return KeptModel(key, session, target.relative_to(out).as_posix(), sizes)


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
