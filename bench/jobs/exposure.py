"""Run a Config's model with inner tensors made into outputs."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx

from bench.core.errors import BenchError
from bench.core.workload import Load
from bench.graph.anatomy import inlined
from bench.jobs.brief import Brief
from bench.jobs.planners import Planners
from bench.jobs.subject import Subject
from bench.measure.outputs import OutputCheck, Outputs
from bench.measure.pace import pilot_pace
from bench.measure.pilot import cannot_call, cannot_load
from bench.measure.process import WorkerFailure
from bench.measure.sample import Entrant
from bench.measure.track import Track
from bench.scenario.model import parse_model
from bench.variants.building import build_variant
from bench.variants.files import companions


class Exposure:
    def __init__(self, brief: Brief, subject: Subject, folder: Path) -> None:
        folder.mkdir()
        baseline = Planners(brief, subject, folder).baseline()
        if baseline.config["format"] != "onnx":
            raise BenchError(
                "usage", "A saved format has no inner tensors to read. Compare `graph_optimization` levels."
            )
        plan, self._hint = baseline.plan, subject.input_hint
        try:
            if plan.variant:
                build_variant(plan, subject.model, subject.workload, subject.gate, brief.progress)
        except WorkerFailure as failure:
            raise BenchError("not_converted", f"The variant was {failure.cause}.") from None
        source, self._path = Path(plan.session.model), folder / "model" / "exposed.onnx"
        self._path.parent.mkdir()
        for name in companions(plan, subject.model.external):
            (self._path.parent / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.parent / name, self._path.parent / name)
        self.model = inlined(parse_model(source))
        nodes = [node for node in self.model.graph.node if node.op_type != "Constant"]
        self.makers = {name: node for node in nodes for name in node.output if name}
        """Each tensor of the main graph, in order, with the node that makes it."""

        # An engine that was cached for the whole model must not serve a changed one.
        self._cache = folder / "engines"
        session = {"model": str(self._path), "cache_dir": plan.session.cache_dir and str(self._cache)}
        launch = plan.launch.model_copy(update={"replicas": plan.launch.replicas[:1]})
        plan = plan.model_copy(update={"session": plan.session.model_copy(update=session), "launch": launch})
        first = subject.workload.shapes[0]
        one = {"load": Load(), "shapes": (first.model_copy(update={"feeds": first.feeds[:1]}),), "batches": {}}
        self._entrant = Entrant("layers", plan, subject.workload.model_copy(update=one))
        self._track = Track(brief.machine, folder, OutputCheck(), pilot_pace(brief.source.scenario.budget))

    def run(self, names: Sequence[str], calls: int = 1) -> list[Outputs]:
        """Those of the tensors that this model has, from each call."""
        outputs, wanted = self.model.graph.output, dict.fromkeys(name for name in names if name in self.makers)
        own = {entry.name for entry in outputs}
        outputs.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in own)
        self._path.write_bytes(self.model.SerializeToString())
        del outputs[len(own) :]
        shutil.rmtree(self._cache, ignore_errors=True)
        with self._track.crew(self._entrant) as crew:
            try:
                crew.await_ready()
                crew.load()
            except WorkerFailure as failure:
                raise cannot_load(failure, self._entrant) from None
            try:
                crew.first_call()
                found = [crew.outputs(self._entrant.workload.feeds[0]) for _ in range(calls)]
            except WorkerFailure as failure:
                raise cannot_call(failure, self._hint) from None
        order = {name: number for number, name in enumerate(wanted)}

        def place(name: str) -> int | None:
            """The items of a sequence go with the sequence."""
            return order.get(name, order.get(name.partition("[")[0]))

        return [
            dict(
                sorted(
                    (item for item in each.items() if place(item[0]) is not None), key=lambda item: place(item[0]) or 0
                )
            )
            for each in found
        ]
