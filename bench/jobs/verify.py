"""`bench verify`: does a deployment's advice hold on this machine, with this runtime?"""

import sys
from pathlib import Path

from bench.core.comparison import Comparison
from bench.core.errors import BenchError, Exit
from bench.core.objective import Objective
from bench.core.plan import Launch, Plan, Replica, Runtime, Session
from bench.core.progress import Progress
from bench.core.record import Record
from bench.core.result import Difference, Measured, Metrics, Notice, Verdict
from bench.deploy.folder import BASELINE_DIR, ORIGINAL_DIR, VERIFY_DIR, read_plan
from bench.jobs.flags import Flags
from bench.jobs.sides import CANNOT_RUN, Stable, open_stable
from bench.machine.detect import detect
from bench.machine.layouts import suggested
from bench.measure.accuracy import score
from bench.regression.contender import Contender, output_change
from bench.regression.duel import Terms, duel
from bench.regression.identity import machine_identity
from bench.runtimes.describe import describe, open_recorded, open_runtime
from bench.scenario.model import read_model
from bench.scenario.sources import open_source
from bench.search.judge import misses
from bench.store.run import Run, load

USUAL_BUDGET_S = 20.0


class Verification(Record):
    holds: bool | None
    """Null where the race settled nothing."""
    problems: tuple[str, ...]
    differences: tuple[str, ...]
    """From the machine and runtime that were tuned on."""
    outputs: str | None = None
    comparison: Comparison | None = None
    """The baseline is its old side, and the recommendation its new one."""
    warnings: tuple[Notice, ...] = ()


def verify(deploy: Path, flags: Flags, progress: Progress) -> Verification:
    if not (deploy / VERIFY_DIR).is_dir():
        raise BenchError("bad_run", f"{deploy} has no {VERIFY_DIR}/ folder. Name the deploy/ folder of a run.")
    run = load(deploy / VERIFY_DIR)
    result, machine = run.require_result(), detect()
    best = result.best or result.baseline
    if run.record.gate and run.record.gate.metric and best.plan.lossy and not flags.allow_code:
        raise BenchError("needs_code", f"Its accuracy is judged by {run.record.gate.metric}, which needs --allow-code.")
    runtime = _runtime(best.plan.launch.runtime, flags, progress)
    then, now = (machine_identity(each.model_dump(mode="json")) for each in (run.record.machine, machine))
    then["runtime"], now["runtime"] = best.plan.launch.runtime.label, runtime.label
    differences = tuple(f"{name} was {then[name]}, and is {now[name]}" for name in then if then[name] != now[name])

    with open_stable(machine, run.record.name, progress) as stable:
        try:
            new = stable.from_plan(run, "the recommendation", best.config, read_plan(deploy, best.plan), runtime, flags)
        except BenchError as error:
            if error.code not in (*CANNOT_RUN, "does_not_fit"):
                raise
            return Verification(holds=False, problems=(error.message,), differences=differences)
        wrong, outputs = _check_outputs(run, deploy, new, stable, flags)
        comparison = _race(run, deploy, result.baseline, new, stable, flags)

    problems = [outputs] * wrong + [*filter(None, [comparison.new.error])]
    measured = comparison.new.metrics != Metrics()
    unsettled = not measured
    if measured and not comparison.new.error:
        for objective, limit in run.record.limits.items():
            missed = [words for words, share in misses(comparison.new.metrics, {objective: limit}).items() if share > 0]
            if missed and comparison.disturbed and objective is not Objective.MEMORY:
                unsettled = True
            else:
                problems += missed
    if result.verdict is Verdict.IMPROVED:
        change = comparison.changes.get(run.record.objective)
        unsettled |= change is None or change.verdict is Difference.INCONCLUSIVE
        if change and change.verdict in (Difference.SLOWER, Difference.SAME):
            problems.append(f"Its {run.record.objective.label} is no longer better than the baseline's.")
    return Verification(
        holds=False if problems else None if unsettled else True,
        problems=tuple(problems),
        differences=differences,
        outputs=outputs,
        comparison=comparison,
        warnings=comparison.warnings,
    )


def _runtime(recorded: Runtime, flags: Flags, progress: Progress) -> Runtime:
    """The one named, else the one installed beside bench if it is of the same wheel, else the one that was tuned on."""
    if flags.runtimes:
        return open_runtime(flags.runtimes[0], flags.offline, progress)
    host = describe(sys.executable)
    return (
        host
        if host.distribution == recorded.distribution and not recorded.requirements
        else open_recorded(recorded, flags.offline, progress)
    )


def _beside(deploy: Path, name: str) -> Path:
    """The folder whose `model/` is the baseline's or the original, which is the recommendation's where they are one."""
    own = deploy / VERIFY_DIR / name
    return own if own.is_dir() else _beside(deploy, ORIGINAL_DIR) if name == BASELINE_DIR else deploy


def _check_outputs(run: Run, deploy: Path, new: Contender, stable: Stable, flags: Flags) -> tuple[bool, str]:
    """Against the original model on the CPU. Returns whether they are wrong, and how they are."""
    assert run.record.model
    threads = suggested(stable.machine, 1)[0].intra_threads
    session = Session(model=run.record.model.path, options={"intra_op_num_threads": threads})
    plan = read_plan(
        _beside(deploy, ORIGINAL_DIR),
        Plan(launch=Launch(runtime=new.plan.launch.runtime, replicas=(Replica(),)), session=session),
    )
    plan = plan.model_copy(
        update={"session": plan.session.model_copy(update={"custom_ops": new.plan.session.custom_ops})}
    )
    if (
        read_model(open_source(plan.session.model, None, Path(), True, stable.progress)).sha256
        != run.record.model.sha256
    ):
        return True, f"{plan.session.model} is not the model that was tuned: its hash differs."
    original = stable.from_plan(run, "the original", {}, plan, new.plan.launch.runtime, flags)
    gate, workload = run.record.gate, new.workload
    if not (new.plan.lossy and gate):
        change = output_change(original, new)
        return bool(change.changed), change.detail
    sides = ([each.check.expected[feed] for feed in workload.held_out_feeds] for each in (original, new))
    found = score(gate, next(sides), next(sides), workload.sample_names[1::2], original.check.varying)
    miss = gate.miss(found)
    return bool(miss), f"Accuracy on {found.samples} held-out samples: {miss or found}."


def _race(run: Run, deploy: Path, baseline: Measured, new: Contender, stable: Stable, flags: Flags) -> Comparison:
    recorded, record = baseline.plan.launch.runtime, run.record
    same_wheel = run.best and recorded.label == run.best.plan.launch.runtime.label
    runtime = new.plan.launch.runtime if same_wheel else open_recorded(recorded, flags.offline, stable.progress)
    plan = read_plan(_beside(deploy, BASELINE_DIR), baseline.plan)
    plan = plan.model_copy(
        update={"session": plan.session.model_copy(update={"custom_ops": new.plan.session.custom_ops})}
    )
    try:
        old = stable.from_plan(run, "the baseline", baseline.config, plan, runtime, flags)
    except BenchError as error:
        raise BenchError(
            "baseline_failed", f"There is nothing to race against. {error.message}", Exit.COULD_NOT_RUN
        ) from None
    terms = Terms(
        record.name, record.objective, record.threshold, flags.budget_s(USUAL_BUDGET_S), limited=tuple(record.limits)
    )
    return duel(old, new, terms, stable.machine, stable.scratch, stable.progress, explain=False)
