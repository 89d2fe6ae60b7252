"""`bench verify`: does a deployment's advice hold on this machine, with this runtime?"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bench.core.accuracy import Gate
from bench.core.candidate import Candidate
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.progress import Notices, Progress
from bench.core.quality import Doubt, Quality
from bench.core.record import Record
from bench.core.result import Application, Difference, Metrics, Notice, Verdict
from bench.core.workload import Workload
from bench.deploy import stand_ins
from bench.deploy.folder import BASELINE_DIR, ORIGINAL_DIR, lossy_hashes, read_plan, with_originals
from bench.deploy.packages import needed_runtime
from bench.jobs.compare_race import ComparisonSpec, criteria_for, race_sides
from bench.jobs.compare_sides import CANNOT_RUN, Sides, open_sides, stored_standard
from bench.jobs.tuning.program import NoProgram, open_program
from bench.jobs.tuning.program_outputs import UserCommand
from bench.jobs.verify_deployment import Deployment, open_deployment
from bench.jobs.verify_server import application_of, as_served, server_of, start_timing
from bench.quality.check import QualityCheck, Standard, nothing_compared
from bench.race.budget import Budget
from bench.race.criteria import Criteria
from bench.race.log import HeatLog
from bench.scenario.flags import Flags
from bench.scenario.model import Model, read_model
from bench.scenario.sources import open_source
from bench.search.layouts import suggested
from bench.store.comparison import Comparison
from bench.store.identity import machine_identity
from bench.store.run import RunFolder
from bench.targets.pilot import cannot_call
from bench.targets.registry import open_target
from bench.targets.runtimes import open_recorded, require_its_stack, usual_target
from bench.targets.target import Target

USUAL_BUDGET_S = 20.0
COMMAND_BUDGET_S = 60.0
# A call has hung once it takes this many times what the baseline's took, unless the budget is longer.
HUNG = 20

USE_THE_RUN = "Run `bench verify` on the run folder, whose inputs/ holds the samples"
LOSSY_ON_STAND_INS = Doubt(
    code="accuracy_unproven",
    reason="the model is lossy, and generated inputs do not show what it loses on real ones",
    next_step=USE_THE_RUN,
)


class Verification(Record):
    holds: bool | None
    """It is null where the race settled nothing."""
    problems: tuple[str, ...]
    differences: tuple[str, ...]
    """These are the differences from the machine and the runtime that were tuned on."""
    inputs: Literal["measured", "generated"] = "measured"
    """The inputs are those that the run was measured on, or stand-ins of their shapes."""
    outputs: str | None = None
    quality: Quality | None = None
    """`outputs` is this in a sentence."""
    comparison: Comparison | None = None
    """The baseline is its old side, and the recommendation its new one."""
    application: Application | None = None
    warnings: tuple[Notice, ...] = ()


def verify(deploy: str | Path, *, progress: Progress | None = None, **flags: Any) -> Verification:
    """Check a run's `deploy/` folder on this machine: its outputs, its constraints and its gain.

    `flags` are `budget`, `runtimes`, `target`, `offline`, `allow_code`, `command`, and those of a server.
    """
    deployment = open_deployment(Path(deploy).expanduser())
    found = _verify(deployment, Flags(**flags), progress or Progress())
    if deployment.stand_ins is None:
        return found
    if not deployment.stand_ins.were_generated:
        message = "A deploy folder holds no samples, so the inputs were generated in their shapes."
        message += f" Outputs and times can differ on real ones. {USE_THE_RUN}."
        found = found.replace(warnings=(*found.warnings, Notice(code="generated_inputs", message=message)))
    return found.replace(inputs="generated")


def _verify(deployment: Deployment, flags: Flags, progress: Progress) -> Verification:
    budget_s = flags.budget_s(COMMAND_BUDGET_S if flags.command else USUAL_BUDGET_S)
    result, notices = deployment.run.require_result(), Notices(progress)
    target = open_target(flags.target or usual_target(result.baseline.plan.launch.runtime), progress)
    require_its_stack(target, result.baseline.plan.launch.runtime)
    notices.extend(target.warnings)
    # A first call may take as long as a record's budget, and the run's own can be hours.
    usual = result.baseline.metrics.of(Metric.LATENCY_P50)
    limit_s = max(budget_s, HUNG * usual.value / 1e3 if usual else 0.0)
    run = RunFolder(deployment.run.run_dir, deployment.run.record.replace(budget_s=limit_s))
    best, server = result.best or result.baseline, server_of(flags)
    if run.workload.needs_command and not server:
        raise BenchError("usage", "This was tuned in a server. Give --url and --body, and its command after --.")
    standard = stored_standard(deployment.samples or run, flags, uses_gate=best.plan.lossy)
    runtime = _runtime(target, best.plan, flags, progress)
    then, now = (machine_identity(each.model_dump(mode="json")) for each in (run.record.machine, target.machine))
    then["runtime"], now["runtime"] = best.plan.launch.runtime.label, runtime.label
    differences = tuple(
        f"{name} was {then[name]}, and is {now.get(name)}" for name in then if then[name] != now.get(name)
    )

    with open_sides(target, run.record.name, progress) as sides:
        command = UserCommand(flags.command, deployment.model, target.machine, sides.scratch, budget_s)
        program = NoProgram() if server else open_program(command, target, notices, progress)
        verifier = _Verifier(deployment, run, sides, runtime, flags)
        workload = deployment.workload(sides.scratch)
        try:
            recorded = Candidate("the recommendation", read_plan(deployment.folder, best.plan), workload, best.config)
            originals = _original_models(deployment, recorded.plan, progress)
            mismatch = _hash_mismatch(deployment, recorded.plan, originals)
            if deployment.stand_ins:
                stand_ins.write(deployment.stand_ins, workload, originals)
            new = sides.from_plan(recorded, run, runtime, flags)
        except BenchError as error:
            if error.code not in (*CANNOT_RUN, "does_not_fit"):
                raise
            if error.code == "trial_call_failed" and deployment.stand_ins:
                verifier.require_usable_stand_ins(recorded)
            return Verification(holds=False, problems=(error.message,), differences=differences)
        old = verifier.baseline(new)
        if mismatch:
            quality = nothing_compared(standard).replace(problem=mismatch)
        else:
            quality = verifier.check_outputs(old, new, standard, program)
        criteria = replace(criteria_for(run.record.objective, run.record.threshold), limits=run.record.limits)
        log = HeatLog(Budget(budget_s, sides.since), progress)
        spec = ComparisonSpec(run.record.name, criteria, budget_s * program.replay_share, (run.record.objective,))
        if server:
            timed = as_served(workload, server, len(target.machine.allowed))
            both = [replace(each, workload=timed) for each in (old, new)]
            old, new = start_timing(sides, server, command, standard.tolerance, notices, both)
        comparison = race_sides(sides, old, new, spec, profile=False)
        application = program.race(old, new, Criteria(run.record.objective, run.record.threshold), log)

    problems = [str(quality)] if quality.problem else []
    problems += [comparison.new.error] if comparison.new.error else comparison.new.unmet
    unsettled = comparison.new.metrics == Metrics() or bool(comparison.new.unsettled or quality.unproven)
    if result.verdict is Verdict.IMPROVED:
        change = comparison.changes.get(run.record.objective)
        unsettled |= change is None or change.verdict is Difference.INCONCLUSIVE
        if change and change.verdict in (Difference.SLOWER, Difference.SAME):
            problems.append(f"Its {run.record.objective.label} is no longer better than the baseline's.")
    if application and (best.changes or application.problem):
        unsettled |= application.holds is None
        if application.holds is False:
            problems.append("The command itself does not show the gain.")
    if server:
        application = application_of(comparison, new)
    return Verification(
        holds=None if unsettled and not problems else not problems,
        problems=tuple(problems),
        differences=differences,
        outputs=str(quality),
        quality=quality,
        comparison=comparison,
        application=application.replace(changes=best.changes) if application else None,
        warnings=(*comparison.warnings, *notices.all),
    )


def _runtime(target: Target, plan: Plan, flags: Flags, progress: Progress) -> Runtime:
    """Use the runtime that is named, else bench's own if its wheel will do, else the one that the Plan needs."""
    if flags.runtimes:
        return target.runtime(flags.runtimes[0], flags.offline, progress)
    if not plan.launch.runtime.is_python:
        return open_recorded(target, plan.launch.runtime, flags.offline, progress)
    host, recorded, needed = target.runtime(None, flags.offline, progress), plan.launch.runtime, needed_runtime(plan)
    if host.distribution in (recorded.distribution, needed.distribution) and not recorded.requirements:
        return host
    return open_recorded(target, needed, flags.offline, progress)


def _original_models(deployment: Deployment, plan: Plan, progress: Progress) -> dict[str, Model]:
    parts = read_plan(deployment.home_of(ORIGINAL_DIR), with_originals(plan, deployment.model)).parts
    paths = {name: part.session.model for name, part in parts.items()}
    return {name: read_model(open_source(path, None, Path(), True, progress)) for name, path in paths.items()}


def _hash_mismatch(deployment: Deployment, plan: Plan, originals: dict[str, Model]) -> str | None:
    """Say which file is not the one that was tuned, if there is such a file."""
    tuned = deployment.model.parts
    files = [str(model.path) for name, model in originals.items() if model.sha256 != tuned[name].sha256]
    if deployment.stand_ins:
        then = deployment.stand_ins.variants
        files += [plan.parts[name].session.model for name, now in lossy_hashes(plan).items() if now != then.get(name)]
    return f"{files[0]} is not the model that was tuned: its hash differs" if files else None


@dataclass(frozen=True)
class _Verifier:
    """Runs the baseline and the original model, which the recommendation is checked against."""

    deployment: Deployment
    run: RunFolder
    sides: Sides
    runtime: Runtime
    flags: Flags

    def require_usable_stand_ins(self, recorded: Candidate) -> None:
        """Inputs that the original model refuses too are no fault of the recommendation."""
        try:
            self.original(recorded)
        except BenchError as error:
            if error.code != "trial_call_failed":
                raise
            message = f"The original model refuses generated inputs, so nothing was checked. {error.message.strip()}"
            raise could_not_run("needs_samples", f"{message} {USE_THE_RUN}.") from None

    def baseline(self, new: Candidate) -> Candidate:
        baseline, runtime = self.run.require_result().baseline, self.runtime
        recorded = baseline.plan.launch.runtime
        if not self.run.best or recorded.label != self.run.best.plan.launch.runtime.label:
            runtime = open_recorded(self.sides.target, recorded, self.flags.offline, self.sides.progress)
        plan = _with_libraries(read_plan(self.deployment.home_of(BASELINE_DIR), baseline.plan), new.plan)
        candidate = Candidate("the baseline", plan, new.workload, baseline.config)
        try:
            return self.sides.from_plan(candidate, self.run, runtime, self.flags)
        except BenchError as error:
            message = f"The baseline cannot be measured for comparison. {error.message}"
            raise could_not_run("baseline_failed", message) from None

    def original(self, new: Candidate) -> Candidate:
        """Try the original model with no optimization, unless the run said that it could not use that."""
        level = "all" if any(warning.code == "no_reference" for warning in self.run.record.warnings) else "disabled"
        threads = suggested(self.sides.target.machine, 1)[0].intra_threads
        session = Session(options={"intra_op_num_threads": threads, "graph_optimization_level": GRAPH_LEVELS[level]})
        runtime = self.sides.target.unreduced(self.runtime)
        plain = new.plan.mapped(lambda *_: Plan.of_session(Launch(runtime=runtime), session))
        plan = read_plan(self.deployment.home_of(ORIGINAL_DIR), with_originals(plain, self.deployment.model))
        candidate = Candidate("the original", _with_libraries(plan, new.plan), new.workload.called_plainly())
        return self.sides.from_plan(candidate, self.run, runtime, self.flags)

    def check_outputs(self, old: Candidate, new: Candidate, standard: Standard, program: NoProgram) -> Quality:
        """Check that the outputs are the original's or the baseline's, or pass the gate."""
        original = self.original(new)
        cannot_be_judged = bool(self.deployment.stand_ins and new.plan.lossy)
        if cannot_be_judged:
            standard = replace(standard, gate=Gate())  # A gate without limits still gives its figures.
            original = replace(original, workload=original.workload.with_each_model(_all_scored))
        try:
            launcher = self.sides.launcher_of([original, new])
            check = QualityCheck(launcher, original, standard, self.sides.progress, is_piloted=True)
            check.look_for_doubts(Notices(Progress()))
        except WorkerFailure as failure:
            raise cannot_call(failure, "Copy the deploy folder again.") from None
        check.accept(old, old.pilot.outputs)
        check.trusted = old.plan
        if not cannot_be_judged:
            program.join(check, needs_command=True)
        found = check.check(new, new.pilot.outputs)
        if cannot_be_judged and not (found.problem and found.score is None):
            return found.replace(problem=None, held_out=None, unproven=LOSSY_ON_STAND_INS)
        return found


def _with_libraries(plan: Plan, deployed: Plan) -> Plan:
    return plan.mapped(lambda name, part: part.with_session(custom_ops=deployed.parts[name].session.custom_ops))


def _all_scored(workload: Workload) -> Workload:
    names = tuple(f"generated {number}" for number in range(len(workload.feeds)))
    return workload.replace(accuracy_feeds=tuple(workload.feeds), sample_names=names)
