"""Run a model with its intermediate tensors as outputs."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx

from bench.core.candidate import Candidate
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.outputs import Outputs
from bench.model.costs import inlined
from bench.model.prepared import PreparedModel
from bench.model.variant_building import build_variant
from bench.model.variant_stages import companions
from bench.scenario.model import parse_model
from bench.search.job_spec import JobSpec
from bench.search.planners import Planners
from bench.targets.launcher import Launcher
from bench.targets.pilot import first_use
from bench.targets.schedule import pilot_timing


class InnerTensors:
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
            raise BenchError("not_converted", f"The variant was {failure.cause}.") from None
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
        plan = plan.with_session(model=str(self._path), cache_dir=plan.session.cache_dir and str(self._cache))
        first = prepared.workload.shapes[0]
        one = {"shapes": (first.replace(feeds=first.feeds[:1]),), "batches": {}}
        self._candidate = Candidate("layers", plan, prepared.workload.replace(**one)).alone()
        self._launcher = Launcher(job.target, folder, pilot_timing(job.source.scenario.budget))

    def run(self, names: Sequence[str], calls: int = 1) -> list[Outputs]:
        """Those of the tensors that this model has, from each call."""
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
        places = [{name: order.get(name, order.get(name.partition("[")[0], -1)) for name in each} for each in found]
        return [
            {name: each[name] for name in sorted(each, key=place.__getitem__) if place[name] >= 0}
            for each, place in zip(found, places, strict=True)
        ]
