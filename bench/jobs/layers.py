"""`bench layers`: every intermediate tensor, and the first at which two models or configurations diverge."""

import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd

from bench.core.candidate import Candidate
from bench.core.disk import atomic, scratch_folder
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.outputs import Outputs
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.core.text import counted
from bench.jobs.diff import side_names
from bench.model import tensor_changes
from bench.model.costs import infer_costs, inlined
from bench.model.prepared import PreparedModel, require_one_model
from bench.model.variant_building import build_variant
from bench.model.variant_stages import companions
from bench.quality.tolerance import Tolerance
from bench.requests.samples.tensors import read_archive
from bench.scenario.flags import Flags
from bench.scenario.model import parse_model
from bench.search.job_spec import JobSpec, read_job
from bench.search.planners import Planners
from bench.targets.launcher import Launcher
from bench.targets.pilot import first_use
from bench.targets.schedule import pilot_timing

COLUMNS = ["name", "node", "op_type", "shape", "dtype", "min", "max", "mean", "std", "zeros", "nan", "inf"]
COMPARED = ["max_error", "relative_error", "cosine", "difference", "varies"]


@dataclass
class Layers:
    name: str
    compared: bool
    rows: list[dict[str, Any]] = field(default_factory=list)
    distributions: dict[str, tensor_changes.Distribution] = field(default_factory=dict)
    first_divergence: str | None = None
    only_when_fused: bool = False
    """Whether it shows only with ORT's fusions in place, which exposing every tensor turns off."""
    warnings: Sequence[Notice] = ()
    against: str | None = None

    @property
    def columns(self) -> list[str]:
        return COLUMNS + COMPARED if self.compared else COLUMNS

    @property
    def tensors(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=self.columns)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "against": self.against,
            "tensors": [{key: row.get(key) for key in self.columns} for row in self.rows],
            "first_divergence": self.first_divergence,
            "only_when_fused": self.only_when_fused,
            "warnings": [warning.model_dump() for warning in self.warnings],
        }


class InnerTensors:
    """Runs a model with its intermediate tensors as outputs."""

    def __init__(self, job: JobSpec, prepared: PreparedModel, folder: Path) -> None:
        folder.mkdir()
        baseline = Planners(job, prepared, folder).baseline()
        if baseline.config["format"] != "onnx":
            message = "The tensors inside a pre-optimized `format` cannot be read. Compare `graph_optimization` levels."
            raise BenchError("usage", message)
        plan, self._hint = baseline.plan, prepared.input_hint
        try:
            if plan.variant:
                build_variant(job.target, baseline, prepared.models, prepared.gate, job.progress)
        except WorkerFailure as failure:
            raise BenchError("not_converted", f"The variant was {failure.cause}. Try other options.") from None
        source, self._path = Path(plan.session.model), folder / "model" / "exposed.onnx"
        self._path.parent.mkdir()
        for name in companions(plan, prepared.model.external):
            (self._path.parent / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.parent / name, self._path.parent / name)
        self.model = inlined(parse_model(source))
        nodes = [node for node in self.model.graph.node if node.op_type != "Constant"]
        self.producers = {name: node for node in nodes for name in node.output if name}
        """Each tensor of the main graph, in order, with the node that makes it."""

        # An engine that was cached for the whole model must not serve a changed one.
        self._cache = folder / "engines"
        plan = plan.with_session(model=str(self._path), cache_dir=str(self._cache) if plan.session.cache_dir else None)
        first = prepared.workload.shapes[0]
        one_request = prepared.workload.replace(shapes=(first.replace(feeds=first.feeds[:1]),), batches={})
        self._candidate = Candidate("layers", plan, one_request).alone()
        self._launcher = Launcher(job.target, folder, pilot_timing(job.source.scenario.budget))

    def run(self, names: Sequence[str], calls: int = 1) -> list[Outputs]:
        """Call the model, and return from each call those of the named tensors that it has."""
        outputs, wanted = self.model.graph.output, dict.fromkeys(name for name in names if name in self.producers)
        own = {entry.name for entry in outputs}
        outputs.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in own)
        self._path.write_bytes(self.model.SerializeToString())
        del outputs[len(own) :]
        shutil.rmtree(self._cache, ignore_errors=True)
        with first_use(self._launcher, self._candidate, self._hint) as (replicas, _):
            found = [replicas.outputs(self._candidate.workload.feeds[0]) for _ in range(calls)]
        order = {name: number for number, name in enumerate(wanted)}
        # The items of a sequence go with the sequence.
        place = {name: order.get(name, order.get(name.partition("[")[0], -1)) for each in found for name in each}
        return [{name: own[name] for name in sorted(own, key=place.__getitem__) if place[name] >= 0} for own in found]


def layers(
    model: str | Path,
    *,
    against: str | Path | None = None,
    save: Path | None = None,
    progress: Progress | None = None,
    **flags: Any,
) -> Layers:
    """Read every tensor. `against` is a model, a saved .npz, OPTION=VALUE pairs, a provider or a runtime."""
    job = read_job(model, Flags(**flags), progress, one_call=True)
    require_one_model(job.source)
    own_name, other_name = side_names(model, against) if against else (job.source.name, None)
    found = Layers(own_name, compared=against is not None, against=other_name)
    with scratch_folder() as scratch, ExitStack() as stack:
        prepared = job.prepare_model(scratch / "inputs")
        own = InnerTensors(job, prepared, scratch / "own")
        other = _open_other(str(against), model, job, prepared, scratch) if against else None
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(atomic(Path(save))), "w")) if save else None
        for first, again, second in _read_batches(own, other, prepared, job.progress):
            for name, array in first.items():
                found.rows.append(_row(own, name, array, again, second, job.tolerance))
                arrays = [array, second[name]] if name in second else [array]
                found.distributions[name] = tensor_changes.distribution(*arrays)
                if archive:  # One array at a time, as numpy's own savez needs them all at once.
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                        np.lib.format.write_array(file, array, allow_pickle=False)
        if other:
            _find_divergence(found, own, other, job)
    found.warnings = job.notices.all
    return found


def _open_other(
    against: str, model: str | Path, job: JobSpec, prepared: PreparedModel, scratch: Path
) -> InnerTensors | Outputs:
    flags, path = job.flags, Path(against).expanduser()
    if path.suffix == ".npz":
        return read_archive(path)
    is_file = path.is_file() and not shutil.which(str(path))
    if "==" in against or (path.suffix not in (".onnx", ".yaml", ".yml", ".json") and shutil.which(str(path))):
        flags = replace(flags, runtimes=[against])
    elif not is_file and "://" not in against and not against.endswith(".onnx"):
        pairs = (item.partition("=") if "=" in item else ("provider", "", item) for item in against.split(","))
        flags = replace(flags, settings={**flags.settings, **{name.strip(): value for name, _, value in pairs}})
    else:
        model = against
    theirs = read_job(model, flags, job.progress, one_call=True)
    require_one_model(theirs.source)
    opened = replace(theirs, notices=job.notices, progress=Progress()).prepare_model(scratch / "other-inputs")
    if opened.workload.input_names != prepared.workload.input_names:
        names = ", ".join(opened.workload.input_names)
        problem = f"{against} takes other inputs ({names}), so its tensors cannot be compared."
        raise BenchError("bad_input", f"{problem} `bench diff` compares the two graphs.")
    # It gets the very same request, but keeps its own samples to calibrate on.
    workload = opened.workload.replace(shapes=prepared.workload.shapes)
    return InnerTensors(theirs, replace(opened, workload=workload), scratch / "other")


def _read_batches(
    own: InnerTensors, other: InnerTensors | Outputs | None, prepared: PreparedModel, progress: Progress
) -> Iterator[tuple[Outputs, Outputs, Outputs]]:
    """Yield each batch of tensors, the same from a second call, and the other side's."""
    shapes = {note.name: note.shape for note in prepared.workload.shapes[0].inputs}
    sizes = {node.outputs[0]: node.activation_bytes for node in infer_costs(own.model, shapes).nodes if node.outputs}
    groups = list(tensor_changes.batches(list(own.producers), sizes))
    for number, names in enumerate(groups):
        progress.stage("Reading the tensors")
        progress.advance(number, len(groups))
        first, *again = own.run(names, calls=1 if other is None else 2)
        second = other.run(names)[0] if isinstance(other, InnerTensors) else other or {}
        yield first, again[0] if again else {}, second


def _row(
    own: InnerTensors, name: str, array: Any, again: Outputs, second: Outputs, tolerance: Tolerance
) -> dict[str, Any]:
    producer = own.producers.get(name) or own.producers[name.partition("[")[0]]
    row = {"name": name, "node": producer.name, "op_type": producer.op_type, **tensor_changes.statistics(array)}
    if name in second:
        row["varies"] = tolerance.tensor_difference(array, again.get(name)) is not None
        if not row["varies"]:
            row |= tensor_changes.errors(array, second[name])
            row["difference"] = tolerance.tensor_difference(array, second[name])
    return row


def _find_divergence(found: Layers, own: InnerTensors, other: InnerTensors | Outputs, job: JobSpec) -> None:
    shared = [row for row in found.rows if "varies" in row]
    if not shared:
        message = f"{found.name} and {found.against} share no tensor name. `bench compare` compares their outputs."
        raise BenchError("nothing_shared", message)
    if varying := [row["name"] for row in shared if row["varies"]]:
        message = f"Not compared: {counted(len(varying), 'tensor')} whose values change between identical calls"
        job.notices.add("outputs_vary", f"{message}, starting with {varying[0]}.")
    found.first_divergence = next((row["name"] for row in shared if row.get("difference")), None)
    if found.first_divergence or not isinstance(other, InnerTensors):
        return

    def diverging(names: Sequence[str]) -> list[str]:
        first, second = own.run(names)[0], other.run(names)[0]
        return [name for name in names if job.tolerance.tensor_difference(first.get(name), second.get(name))]

    job.progress.stage("Comparing with the fusions in place")
    steady = [row["name"] for row in shared if not row["varies"] and row["name"] in own.producers]
    if outputs := diverging([entry.name for entry in own.model.graph.output if entry.name in steady]):
        found.first_divergence = tensor_changes.bisect_divergence(
            own.model.graph, steady, outputs[0], lambda name: bool(diverging([name]))
        )
        found.only_when_fused = True
