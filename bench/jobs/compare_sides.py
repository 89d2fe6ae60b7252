"""Get a scenario, a model or a run folder ready to race."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bench.core import clock
from bench.core.candidate import Candidate
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.plan import Device, Plan, Runtime
from bench.core.progress import Notices, Progress
from bench.core.result import Measured
from bench.core.workload import Workload
from bench.deploy.folder import read_plan
from bench.deploy.trust import beyond_tuning
from bench.explain.profile import Trace, require_own_time, take_traces, traced_runs
from bench.model.prepared import PreparedModel
from bench.quality.check import Standard
from bench.quality.tolerance import Tolerance
from bench.race.budget import Budget
from bench.race.criteria import Criteria
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.executor import Executor
from bench.race.log import HeatLog
from bench.race.questions import Question
from bench.race.sizing import least_cost_s, size_race
from bench.scenario import schema
from bench.scenario.flags import Flags
from bench.search.job_spec import JobSpec
from bench.search.planners import Planners
from bench.search.preparer import Preparer
from bench.store.layout import DEPLOY
from bench.store.run import RunFolder
from bench.targets.launcher import Launcher
from bench.targets.pilot import run_pilot
from bench.targets.registry import plain_name
from bench.targets.runtimes import open_recorded, require_its_stack
from bench.targets.schedule import choose_timing, pilot_timing
from bench.targets.target import Target
from bench.targets.turns import Turn

# The codes of errors that a release causes, which are not the user's mistake.
CANNOT_LOAD = ("load_failed", "model_too_new", "bad_model")
CANNOT_RUN = (*CANNOT_LOAD, "trial_call_failed", "provider_failed", "provider_unavailable")
# A release that lacks an option of the baseline raises bad_scenario.
UNUSABLE_RELEASE = (*CANNOT_RUN, "runtime_install_failed", "runtime_missing", "runtime_broken", "bad_scenario")


@dataclass
class Sides:
    """Makes a candidate of each side, checks that it runs, and races them."""

    target: Target
    scratch: Path
    progress: Progress
    turn: Turn
    since: float
    """When the work for the next race began, which counts towards its budget."""
    notices: Notices
    """These warn of the time that the last race took."""
    timed: Executor | None = None
    """What times the sides, where workers do not."""

    def from_scenario(self, name: str, job: JobSpec, prepared: PreparedModel) -> Candidate:
        """Return the scenario's baseline, which is what is deployed today."""
        _require_no_server(name, prepared.workload)
        scenario, baseline = job.source.scenario, replace(Planners(job, prepared, self.scratch).baseline(), name=name)
        launcher = self._launcher(baseline.plan, scenario.budget)
        try:
            Preparer(launcher, prepared.models, prepared.gate, 0.0, self.progress).build(baseline)
        except WorkerFailure as failure:
            raise could_not_run("load_failed", f"{name} cannot load the model: {failure.cause}.") from None
        return self._piloted(launcher, baseline, prepared.input_hint)

    def from_release(self, runtime: str, job: JobSpec, prepared: PreparedModel) -> Candidate | BenchError:
        """Return the baseline under this release, or the error where the release will not install or run it."""
        try:
            return self.from_scenario(runtime, replace(job, flags=replace(job.flags, runtimes=[runtime])), prepared)
        except BenchError as error:
            if error.code not in UNUSABLE_RELEASE:
                raise
            return error

    def from_run(self, name: str, run: RunFolder, workload: Workload, flags: Flags) -> Candidate:
        """Return the run's recommended Plan, from `deploy/`. Raises BenchError where that cannot be run here."""
        _require_no_server(name, workload)
        shown = recommended(run)
        plan = read_plan(run.run_dir / DEPLOY, shown.plan)
        target = self.target.named(plain_name(flags.target))
        require_its_stack(target, plan.launch.runtime)
        self._require_fit(run, name, plan, target.machine)
        if flags.runtimes:
            runtime = target.runtime(flags.runtimes[0], flags.offline, self.progress)
        else:
            runtime = open_recorded(target, plan.launch.runtime, flags.offline, self.progress)
        return self.from_plan(Candidate(name, plan, workload, shown.config), run, runtime, flags)

    def from_plan(self, recorded: Candidate, run: RunFolder, runtime: Runtime, flags: Flags) -> Candidate:
        """Return a Plan of the run under this runtime, with its caches in the scratch folder."""
        plan = recorded.plan
        if not flags.allow_code and (reach := beyond_tuning(plan, recorded.config, run)):
            raise BenchError("needs_code", f"{recorded.name} {reach}. If you trust it, pass --allow-code.")
        self._require_fit(run, recorded.name, plan, self.target.named(runtime.target).machine)

        def with_own_cache(name: str, part: Plan) -> Plan:
            """A run folder is never written to, and an engine, which is compiled code, may have to be built again."""
            if not (engines := part.session.cache_dir):
                return part
            cache = str(self.scratch / f"cache-{part.key}-{runtime.version}")
            if flags.allow_code and runtime.label == part.launch.runtime.label and Path(engines).is_dir():
                shutil.copytree(engines, cache, dirs_exist_ok=True)
            return part.with_session(cache_dir=cache)

        plan = plan.mapped(with_own_cache).with_launch(runtime=runtime, device=self._device(plan.launch.device))
        return self._piloted(self._launcher(plan, run.record.budget_s), replace(recorded, plan=plan), "")

    def race(
        self,
        candidates: Sequence[Candidate],
        criteria: Criteria,
        seconds: float,
        question: Question,
        may_fail: Sequence[Candidate] = (),
        finishing_s: float = 0.0,
    ) -> Evidence:
        """Where the race can stop early, all its time goes to the metrics that decide the verdict."""
        executor = self._executor(candidates, criteria)
        calls = criteria.calls if not question.stops_early or executor.timing.long or criteria.limits else None
        budget, self.notices = Budget(seconds, self.since), Notices(self.progress)
        budget.finishing_s = finishing_s
        budget.warn_unless_fits(least_cost_s(candidates, executor.timing, calls), self.notices)
        size = size_race(candidates, executor.timing, calls, max(0.0, budget.left_s))
        try:
            return run_race(executor, HeatLog(budget, self.progress), candidates, size, question, may_fail)
        finally:
            self.since = clock.now() + finishing_s

    def trace(self, candidates: Sequence[Candidate], criteria: Criteria) -> dict[str, Trace]:
        self.progress.stage("Profiling")
        runs = traced_runs(max(candidate.pilot.call_s for candidate in candidates))
        return take_traces(self._executor(candidates, criteria), candidates, runs)

    def launcher_of(self, candidates: Sequence[Candidate]) -> Launcher:
        """Return a launcher for reading their outputs."""
        return self._executor(candidates, Criteria(Metric.LATENCY_P50, 0.0))

    def _executor(self, candidates: Sequence[Candidate], criteria: Criteria) -> Executor:
        timing = choose_timing(
            criteria.objective, candidates, self.target.machine, criteria.times_imports, self.target.pace
        )
        return replace(self.timed, timing=timing) if self.timed else Executor(self.target, self.scratch, timing)

    def _device(self, recorded: Device) -> Device:
        """Find the GPU of the same model and number on this machine."""
        same = (own.uuid for own in self.target.machine.nvidia.gpus if f"{own.name} ({own.index})" == recorded.name)
        return recorded.replace(nvml_uuid=next(same, None))

    def _require_fit(self, run: RunFolder, name: str, plan: Plan, machine: Machine) -> None:
        allowed, replicas, device = machine.allowed, plan.launch.replicas, plan.launch.device
        is_optimized = any(part.session.model.endswith((".ort", ".optimized.onnx")) for part in plan.parts.values())
        most = max(len(allowed), len(replicas) if run.workload.needs_command else 0)
        if len(replicas) > most or any(set(replica.cpus) - set(allowed) for replica in replicas):
            problem = "its threads and replicas need CPUs that this process may not use"
        elif device.nvml_uuid and not self._device(device).nvml_uuid:
            problem = f"its GPU, {device.name}, is not here"
        elif is_optimized and run.record.machine.instruction_sets != machine.instruction_sets:
            problem = "its model was optimized for another kind of CPU"
        else:
            return
        raise could_not_run("does_not_fit", f"{name} cannot be run: {problem}. Tune it again on this machine.")

    def _launcher(self, plan: Plan, budget_s: float) -> Launcher:
        self.turn.take([plan.launch.device])
        return Launcher(self.target, self.scratch, pilot_timing(budget_s))

    def _piloted(self, launcher: Launcher, candidate: Candidate, hint: str) -> Candidate:
        self.progress.stage(f"Trying {candidate.name}")
        pilot = run_pilot(launcher, candidate, hint)
        require_own_time(launcher, candidate)
        return replace(candidate, pilot=pilot)


@contextmanager
def open_sides(target: Target, job: str, progress: Progress, began: float | None = None) -> Iterator[Sides]:
    with target.reserved(job, progress) as (scratch, turn):
        yield Sides(target, scratch, target.showing(progress), turn, began or clock.start_job(), Notices(progress))


def _require_no_server(name: str, workload: Workload) -> None:
    if workload.needs_command:
        step = "Measure each release with `bench measure --label`, and use `bench history` or `bench compare --stored`."
        raise BenchError(
            "needs_command", f"The requests of {name} go to a server, which this command cannot start. {step}"
        )


def recommended(run: RunFolder) -> Measured:
    result = run.require_result()
    return result.best or result.nearest or result.baseline


def stored_standard(run: RunFolder, flags: Flags, uses_gate: bool) -> Standard:
    """A run folder can come from anywhere, so its own metric runs only with permission."""
    gate = run.record.gate if uses_gate else None
    metrics = [own.metric for own in (gate, *gate.models.values()) if own.metric] if gate else []
    if metrics and not flags.allow_code:
        raise BenchError("needs_code", f"The accuracy check runs {metrics[0]}. If you trust it, pass --allow-code.")
    try:
        tolerance = schema.Tolerance.model_validate(run.record.scenario.get("tolerance") or {})
    except ValueError:
        raise BenchError("bad_run", f"{run.run_dir} is damaged. Copy the run folder again.") from None
    return Standard(Tolerance(**dict(tolerance)), gate)
