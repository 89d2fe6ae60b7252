"""`bench verify`: does a deployment's advice hold on this machine, with this runtime?"""

import sys
from pathlib import Path
from typing import Any

from bench.core.errors import BenchError, could_not_run
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.progress import Notices, Progress
from bench.core.quality import Quality
from bench.core.record import Record
from bench.core.result import Application, Difference, Metrics, Notice, Verdict
from bench.deploy.folder import BASELINE_DIR, ORIGINAL_DIR, VERIFY_DIR, read_plan, with_originals
from bench.execution.candidate import Candidate
from bench.execution.pilot import cannot_call
from bench.execution.process import WorkerFailure
from bench.machine.detect import detect
from bench.machine.layouts import suggested
from bench.quality.check import QualityCheck, Standard, nothing_compared
from bench.race.budget import Budget
from bench.race.criteria import Criteria
from bench.regression.comparing import ComparisonSpec, race_sides, timed
from bench.regression.identity import machine_identity
from bench.regression.sides import CANNOT_RUN, Sides, open_sides, stored_standard
from bench.runtimes.describe import describe, open_recorded, open_runtime
from bench.scenario.flags import Flags
from bench.scenario.model import read_model
from bench.scenario.sources import open_source
from bench.store.comparison import Comparison
from bench.store.contents import DEPLOY_FILES, files_to_export, input_files, require_files
from bench.store.record import DEPLOY, RUN, is_run_folder
from bench.store.run import Run, load
from bench.tuning.application import RUN_OFTEN, CommandRace
from bench.tuning.program_outputs import ProgramCheck

USUAL_BUDGET_S = 20.0
# With a command, whose race gets what the replay leaves.
COMMAND_BUDGET_S, REPLAY_SHARE = 60.0, 0.3


class Verification(Record):
    holds: bool | None
    """Null where the race settled nothing."""
    problems: tuple[str, ...]
    differences: tuple[str, ...]
    """From the machine and runtime that were tuned on."""
    outputs: str | None = None
    quality: Quality | None = None
    """`outputs` is this in a sentence."""
    comparison: Comparison | None = None
    """The baseline is its old side, and the recommendation its new one."""
    application: Application | None = None
    warnings: tuple[Notice, ...] = ()


def verify(deploy: str | Path, *, progress: Progress | None = None, **flags: Any) -> Verification:
    """Check a run's `deploy/` folder on this machine: its outputs, its constraints and its gain.

    `flags` are `budget`, `runtimes`, `offline`, `allow_code` and `command`.
    """
    return _verify(*_open_deploy(Path(deploy).expanduser()), Flags(**flags), progress or Progress())


def _verify(deploy: Path, run: Run, flags: Flags, progress: Progress) -> Verification:
    result, machine = run.require_result(), detect()
    best = result.best or result.baseline
    standard = stored_standard(run, flags, uses_gate=best.plan.lossy)
    if flags.command:
        progress.note(RUN_OFTEN)
    runtime = _runtime(best.plan.launch.runtime, flags, progress)
    then, now = (machine_identity(each.model_dump(mode="json")) for each in (run.record.machine, machine))
    then["runtime"], now["runtime"] = best.plan.launch.runtime.label, runtime.label
    differences = tuple(f"{name} was {then[name]}, and is {now[name]}" for name in then if then[name] != now[name])

    with open_sides(machine, run.record.name, progress) as sides:
        try:
            recorded = Candidate("the recommendation", read_plan(deploy, best.plan), run.workload, best.config)
            new = sides.from_plan(recorded, run, runtime, flags)
        except BenchError as error:
            if error.code not in (*CANNOT_RUN, "does_not_fit"):
                raise
            return Verification(holds=False, problems=(error.message,), differences=differences)
        old = _baseline(run, deploy, new, sides, flags)
        quality = _check_outputs(run, _original(run, deploy, new), old, new, standard, sides, flags)
        criteria = Criteria(timed(run.record.objective), run.record.threshold, run.record.limits)
        budget = Budget(flags.budget_s(COMMAND_BUDGET_S if flags.command else USUAL_BUDGET_S), sides.since)
        replay_s = budget.seconds * (REPLAY_SHARE if flags.command else 1)
        spec = ComparisonSpec(run.record.name, criteria, replay_s, (run.record.objective,))
        comparison, notices, application = race_sides(sides, old, new, spec, profile=False), Notices(progress), None
        if flags.command and run.record.model:
            race, asked = (
                CommandRace(flags.command, machine, sides.scratch, notices, progress),
                Criteria(run.record.objective, run.record.threshold),
            )
            application = race.run(old, new, run.record.model, asked, budget.left_s).replace(changes=best.changes)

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
        problems += ["The command itself does not show the gain."] * (application.holds is False)
    return Verification(
        holds=False if problems else None if unsettled else True,
        problems=tuple(problems),
        differences=differences,
        outputs=str(quality),
        quality=quality,
        comparison=comparison,
        application=application,
        warnings=(*comparison.warnings, *notices.all),
    )


def _open_deploy(folder: Path) -> tuple[Path, Run]:
    """`folder` is a deploy folder or the run folder around it. Returns the first, and its copy of the run's record."""
    if is_run_folder(folder):
        if not (folder / DEPLOY).exists() and not load(folder).require_result().best:
            raise BenchError("bad_run", f"{folder} has nothing to verify: no configuration met its constraints.")
        require_files(folder, [f"{DEPLOY}/"])
        folder /= DEPLOY
    if not any((folder / name).exists() for name in (VERIFY_DIR, *DEPLOY_FILES[:2])):
        raise BenchError("bad_run", f"{folder} has no {VERIFY_DIR}/ folder. Name the deploy/ folder of a run.")
    require_files(folder, [f"{VERIFY_DIR}/{RUN}"])
    run = load(folder / VERIFY_DIR)
    require_files(run.run_dir, input_files(run.record))
    if run.best:
        require_files(folder, [name for name in files_to_export(run.record) if name not in DEPLOY_FILES])
    return folder, run


def _runtime(recorded: Runtime, flags: Flags, progress: Progress) -> Runtime:
    """The one named, else the one installed beside bench if it is of the same wheel, else the one that was tuned on."""
    if flags.runtimes:
        return open_runtime(flags.runtimes[0], flags.offline, progress)
    host = describe(sys.executable)
    is_same_wheel = host.distribution == recorded.distribution and not recorded.requirements
    return host if is_same_wheel else open_recorded(recorded, flags.offline, progress)


def _beside(run: Run, deploy: Path, name: str) -> Path:
    """The folder whose `model/` is the baseline's or the original, which is the recommendation's where they are one."""
    result, own = run.require_result(), deploy / VERIFY_DIR / name
    differing = result.baseline if name == BASELINE_DIR else result.best
    # One that should be there is returned even if it is not, so that the missing file is named.
    if own.is_dir() or (differing and differing.plan.variant):
        return own
    return _beside(run, deploy, ORIGINAL_DIR) if name == BASELINE_DIR else deploy


def _baseline(run: Run, deploy: Path, new: Candidate, sides: Sides, flags: Flags) -> Candidate:
    baseline = run.require_result().baseline
    recorded = baseline.plan.launch.runtime
    same_wheel = run.best and recorded.label == run.best.plan.launch.runtime.label
    runtime = new.plan.launch.runtime if same_wheel else open_recorded(recorded, flags.offline, sides.progress)
    plan = _with_libraries(read_plan(_beside(run, deploy, BASELINE_DIR), baseline.plan), new.plan)
    try:
        return sides.from_plan(Candidate("the baseline", plan, run.workload, baseline.config), run, runtime, flags)
    except BenchError as error:
        message = f"The baseline cannot be measured for comparison. {error.message}"
        raise could_not_run("baseline_failed", message) from None


def _with_libraries(plan: Plan, deployed: Plan) -> Plan:
    return plan.mapped(lambda name, part: part.changed("session", custom_ops=deployed.parts[name].session.custom_ops))


def _original(run: Run, deploy: Path, new: Candidate) -> Candidate:
    """With no optimization, unless the run said that it could not use that."""
    assert run.record.model
    level = "all" if any(warning.code == "no_reference" for warning in run.record.warnings) else "disabled"
    options = {"intra_op_num_threads": suggested(detect(), 1)[0].intra_threads}
    session = Session(options={**options, "graph_optimization_level": GRAPH_LEVELS[level]})
    plain = new.plan.mapped(lambda *_: Plan(launch=Launch(runtime=new.plan.launch.runtime), session=session))
    plan = read_plan(_beside(run, deploy, ORIGINAL_DIR), with_originals(plain, run.record.model))
    return Candidate("the original", _with_libraries(plan, new.plan), run.workload.called_plainly())


def _check_outputs(
    run: Run, original: Candidate, old: Candidate, new: Candidate, standard: Standard, sides: Sides, flags: Flags
) -> Quality:
    """They must be the original's or the baseline's, or pass the gate."""
    assert run.record.model
    for name, part in original.plan.parts.items():
        file = part.session.model
        if (
            read_model(open_source(file, None, Path(), True, sides.progress)).sha256
            != run.record.model.parts[name].sha256
        ):
            return nothing_compared(standard).replace(
                problem=f"{file} is not the model that was tuned: its hash differs"
            )
    original = sides.from_plan(original, run, new.plan.launch.runtime, flags)
    try:
        check = QualityCheck(sides.launcher_of([original, new]), original, standard, sides.progress, is_piloted=True)
        check.look_for_doubts(Notices(Progress()))
    except WorkerFailure as failure:
        raise cannot_call(failure, "Copy the deploy folder again.") from None
    check.accept(old, old.pilot.outputs)
    check.trusted = old.plan
    if flags.command:
        check.on_the_command = ProgramCheck(
            flags.command, None, check, run.record.model, sides.machine, sides.scratch, sides.progress
        )
    return check.check(new, new.pilot.outputs)
