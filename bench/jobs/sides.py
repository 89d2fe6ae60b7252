"""Get a scenario, a model or a run folder ready to race."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.core.config import Config
from bench.core.errors import BenchError, Exit
from bench.core.machine import Machine
from bench.core.plan import CPU_PROVIDER, Device, Plan, Runtime
from bench.core.progress import Progress
from bench.core.workload import Workload
from bench.deploy.folder import read_plan
from bench.jobs.brief import Brief
from bench.jobs.flags import Flags
from bench.jobs.planners import Planners
from bench.jobs.subject import Subject
from bench.jobs.trust import beyond_tuning
from bench.machine.turns import Turn
from bench.measure.nodes import idle_provider
from bench.measure.outputs import OutputCheck
from bench.measure.pace import pilot_pace
from bench.measure.pilot import run_pilot
from bench.measure.process import WorkerFailure
from bench.measure.profile import take_trace
from bench.measure.sample import Entrant
from bench.measure.track import Track
from bench.regression.contender import Contender
from bench.regression.stored import recommended, run_label
from bench.runtimes.describe import open_recorded, open_runtime
from bench.scenario.schema import Tolerance
from bench.search.budget import Budget
from bench.search.prepare import Preparer
from bench.store.record import DEPLOY
from bench.store.run import Run

# The codes of errors that say something of a release, and are not the user's mistake.
CANNOT_RUN = (
    "load_failed",
    "model_too_new",
    "bad_model",
    "trial_call_failed",
    "provider_failed",
    "provider_unavailable",
)


@dataclass(frozen=True)
class Stable:
    """Where contenders are made."""

    machine: Machine
    scratch: Path
    progress: Progress
    turn: Turn | None = None

    def from_scenario(self, label: str, brief: Brief, subject: Subject) -> Contender:
        """Its baseline: what is deployed today."""
        scenario, baseline = brief.source.scenario, Planners(brief, subject, self.scratch).baseline()
        track = self._track(baseline.plan, scenario.tolerance, scenario.budget)
        try:
            preparer = Preparer(track, subject.model, subject.gate, Budget(0), self.progress)
            preparer.build(Entrant(label, baseline.plan, subject.workload))
        except WorkerFailure as failure:
            raise BenchError(
                "load_failed", f"{label} cannot load the model: {failure.cause}.", Exit.COULD_NOT_RUN
            ) from None
        return self._tried(track, label, baseline.config, baseline.plan, subject.workload, subject.input_hint)

    def from_run(self, run: Run, workload: Workload, flags: Flags) -> Contender:
        """Its recommended Plan, from `deploy/`. Raises BenchError where that cannot be run here."""
        shown = recommended(run)
        plan = read_plan(run.run_dir / DEPLOY, shown.plan)
        self._require_fit(run, run_label(run), plan)
        runtime = self._runtime(plan.launch.runtime, flags)
        return self.from_plan(run, run_label(run), shown.config, plan, runtime, flags, workload)

    def from_plan(
        self,
        run: Run,
        label: str,
        config: Config,
        plan: Plan,
        runtime: Runtime,
        flags: Flags,
        workload: Workload | None = None,
    ) -> Contender:
        """A Plan of the run, on files that lie here, under this runtime."""
        if not flags.allow_code and (reach := beyond_tuning(plan, config, run)):
            raise BenchError("needs_code", f"{label} {reach}, which needs --allow-code.")
        self._require_fit(run, label, plan)
        # A run folder is never written to, and an engine may have to be built again.
        cache = plan.session.cache_dir and str(self.scratch / f"cache-{plan.key}-{runtime.version}")
        # An engine is compiled code.
        if (
            cache
            and flags.allow_code
            and runtime.label == plan.launch.runtime.label
            and Path(str(plan.session.cache_dir)).is_dir()
        ):
            shutil.copytree(str(plan.session.cache_dir), cache, dirs_exist_ok=True)
        moved = {
            "launch": plan.launch.model_copy(update={"runtime": runtime, "device": self._device(plan.launch.device)}),
            "session": plan.session.model_copy(update={"cache_dir": cache}),
        }
        plan = plan.model_copy(update=moved)
        try:
            tolerance = Tolerance.model_validate(run.record.scenario.get("tolerance") or {})
        except ValueError:
            raise BenchError("bad_run", f"{run.run_dir} is damaged. Copy the run folder again.") from None
        track = self._track(plan, tolerance, run.record.budget_s)
        return self._tried(track, label, config, plan, workload or run.workload, "")

    def _device(self, recorded: Device) -> Device:
        """A GPU of the same model and number, on this machine."""
        twins = (own.uuid for own in self.machine.nvidia.gpus if f"{own.name} ({own.index})" == recorded.name)
        return recorded.model_copy(update={"nvml_uuid": next(twins, None)})

    def _runtime(self, recorded: Runtime, flags: Flags) -> Runtime:
        if flags.runtimes:
            return open_runtime(flags.runtimes[0], flags.offline, self.progress)
        return open_recorded(recorded, flags.offline, self.progress)

    def _require_fit(self, run: Run, label: str, plan: Plan) -> None:
        machine, problem = self.machine, None
        replicas, gpu = plan.launch.replicas, plan.launch.device.nvml_uuid
        if {cpu for replica in replicas for cpu in replica.cpus} - set(machine.allowed) or len(replicas) > len(
            machine.allowed
        ):
            problem = "its layout needs CPUs that are not allowed here"
        elif gpu and plan.launch.device.name not in {f"{own.name} ({own.index})" for own in machine.nvidia.gpus}:
            problem = f"its GPU, {plan.launch.device.name}, is not here"
        elif (
            plan.session.model.endswith((".ort", ".optimized.onnx"))
            and run.record.machine.instruction_sets != machine.instruction_sets
        ):
            problem = "its model was optimized for another kind of CPU"
        if problem:
            raise BenchError("does_not_fit", f"{label} cannot be run: {problem}.", Exit.COULD_NOT_RUN)

    def _track(self, plan: Plan, tolerance: Tolerance, budget_s: float) -> Track:
        if self.turn:
            self.turn.take([plan.launch.device])
        return Track(self.machine, self.scratch, OutputCheck(tolerance.rtol, tolerance.atol), pilot_pace(budget_s))

    def _tried(self, track: Track, label: str, config: Config, plan: Plan, workload: Workload, hint: str) -> Contender:
        self.progress.stage(f"Trying {label}")
        entrant = Entrant(label, plan, workload)
        pilot = run_pilot(track, entrant, hint)
        if plan.provider != CPU_PROVIDER and (
            idle := idle_provider(take_trace(track, entrant, 0).placement, plan.provider)
        ):
            raise BenchError("provider_failed", f"{idle}, so no time would be its own.", Exit.COULD_NOT_RUN)
        return Contender(label, config, plan, workload, pilot, track.check)


@contextmanager
def open_stable(machine: Machine, job: str, progress: Progress) -> Iterator[Stable]:
    with TemporaryDirectory(prefix="bench-") as scratch, Turn(machine, job, progress) as turn:
        yield Stable(machine, Path(scratch), progress, turn)


def under(brief: Brief, runtime: str) -> Brief:
    return replace(brief, flags=replace(brief.flags, runtimes=[runtime]))
