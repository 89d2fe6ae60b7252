"""How a result holds up on a small device that runs it without a pause, and so warms up."""

from dataclasses import replace

from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.result import Measured, Result, Sustained
from bench.jobs.tuning.tuner import Tuner
from bench.race.metrics import figure_of
from bench.targets.schedule import BlockSpec
from bench.targets.spoiling import Spoiled, until_unspoiled

BLOCKS = 4
# In less time no device warms up, and the figures would show only noise.
SHORTEST_S = 2.0
# A figure that is worse by less than this at the end is within what one process varies by.
NOTABLE_SLOWDOWN = 1.15


def sustained_s(tuner: Tuner) -> float:
    """The time for which the baseline is run, and the recommendation too."""
    seconds = tuner.executor.target.sustained_share * tuner.budget.seconds
    return seconds if tuner.criteria.times_calls and seconds >= SHORTEST_S else 0.0


def with_sustained(tuner: Tuner, result: Result) -> Result:
    if not sustained_s(tuner) or result.baseline.sustained:
        return result
    try:
        baseline = _sustain(tuner, result.baseline)
        best = result.best and (_sustain(tuner, result.best) if result.best.changes else baseline)
    except WorkerFailure as failure:
        message = f"{failure.owner} failed when it ran without a pause: {failure.cause}."
        tuner.notices.add("not_sustained", f"{message} Check the device's cooling, power and memory.")
        return result
    if best and baseline and best is not baseline and _loses_its_lead(best, baseline):
        message = f"After {best.seconds:.0f} s without a pause, the recommendation was no better than the baseline."
        step = "If your program keeps the device as busy, cool it better, or try fewer `intra_threads`."
        tuner.notices.add("gain_not_sustained", f"{message} {step}")
    result = result.replace(baseline=result.baseline.replace(sustained=baseline))
    return result.replace(best=result.best and result.best.replace(sustained=best))


def _loses_its_lead(best: Sustained, baseline: Sustained) -> bool:
    sign = -1 if best.metric.is_throughput else 1
    return bool((best.last / best.first) ** sign > NOTABLE_SLOWDOWN and (best.last / baseline.last) ** sign >= 1)


def _sustain(tuner: Tuner, measured: Measured) -> Sustained | None:
    launcher, target, objective = tuner.executor, tuner.executor.target, tuner.criteria.objective
    metric = objective if objective.is_throughput else Metric.LATENCY_P50
    candidate = tuner.enter(measured.name, Candidate(measured.name, measured.plan, tuner.workload))
    spec = BlockSpec(None, sustained_s(tuner) / BLOCKS, long=True)

    def attempt() -> Sustained | None:
        target.cool_down()
        launcher.close()
        with launcher.started(candidate) as replicas:
            replicas.warm_up()
            first_c = target.temperature_c()
            blocks = [replicas.run_block(replace(spec, seed=number)) for number in range(BLOCKS)]
            last_c = target.temperature_c()
        if replicas.sample.is_spoiled:
            raise Spoiled
        first, last = (figure_of(metric, replicas.sample, [block]) for block in (blocks[0], blocks[-1]))
        if not (first and last) or replicas.sample.overloaded:
            return None
        seconds = sum(block.wall_s for block in blocks)
        return Sustained(metric=metric, first=first, last=last, seconds=seconds, first_c=first_c, last_c=last_c)

    tuner.progress.stage(f"Running {measured.name} without a pause")
    return until_unspoiled(target, attempt)
