"""What an opportunity costs, and how to take it, in words."""

import math
from typing import NamedTuple

from bench.core.accuracy import Gate, Score
from bench.core.candidate import Candidate
from bench.core.metric import TOKEN_TIMES, Metric, figure
from bench.core.task import TASK_METRICS
from bench.core.variant import REPAIRS, TradeOff
from bench.jobs.tuning.alternatives import Alternative
from bench.jobs.tuning.tuner import Setup
from bench.race.evidence import Evidence

# A suggested gate leaves this much room for other samples, and stays within these cosines.
GATE_ROOM, LOWEST_GATE, HIGHEST_GATE = 1.25, 0.95, 0.99


class Terms(NamedTuple):
    price: str
    next_step: str


def trade_off_of(setup: Setup, alternative: Alternative, evidence: Evidence) -> Terms | None:
    """None where its outputs are of no use. Raises WorkerFailure."""
    candidate = alternative.candidate
    if alternative.doubt:
        return Terms(f"its answers are unproven: {alternative.doubt.reason}", alternative.next_step)
    if REPAIRS.get(alternative.code) is TradeOff.CALLS:
        if setup.check.spot_alone(candidate):
            return None
        notes = " ".join(setup.tuner.preparer.variants(candidate)).rstrip(".")
        return Terms(f"your calls may have to change. {notes}", alternative.next_step)
    if candidate.plan.lossy and (alternative.is_repair or not alternative.against.plan.lossy):
        terms = _of_accuracy(setup, candidate)
        moved = [*filter(None, (_moved(metric, alternative, evidence) for metric in TOKEN_TIMES))]
        return terms and terms._replace(price=", ".join([terms.price, *moved]))
    return Terms(_moved(Metric.LATENCY_P50, alternative, evidence), alternative.next_step)


def _moved(metric: Metric, alternative: Alternative, evidence: Evidence) -> str:
    before, after = (evidence.figure(name, metric) for name in (alternative.against.name, alternative.change))
    return f"{metric.label} goes from {figure(before.value)} to {figure(after.value)} ms" if before and after else ""


def _of_accuracy(setup: Setup, candidate: Candidate) -> Terms | None:
    found, source = setup.check.glance(candidate), setup.job.source
    if found.problem:
        return None
    has_data = all(own.scenario.data for own in source.parts.values())
    price, gate = _loss_and_gate(found, "your samples" if has_data else "generated inputs")
    if (task := candidate.workload.task) and TASK_METRICS[task.metric].is_share:
        gate = f"metric: {task.metric}, max_drop: 1%"
    where = str(source.origin.file or "a scenario, which `bench init` writes")
    data = "" if has_data else " and real samples under `data`"
    return Terms(price, f"Add `accuracy: {{{gate}}}`{data} to {where}")


def _loss_and_gate(found: Score, inputs: str) -> tuple[str, str]:
    """What the variant loses on these inputs, and the key of `accuracy` that would judge it."""
    if found.perplexity_rise is not None:
        return "some tokens will change", "max_perplexity_rise: 2%"
    if found.detections is not None:
        return f"its detections have an F1 of {found.detections:.0%} on {inputs}", "min_detections: 95%"
    if found.worst_cosine is None or found.others_differ:
        return "outputs that are not floats can change", "min_top1: 99%"
    cosine = min(found.worst_cosine, 1 - found.distortion)
    least = min(HIGHEST_GATE, max(LOWEST_GATE, math.floor(100 * (1 - GATE_ROOM * (1 - cosine))) / 100))
    loss = Gate().miss(found) or f"the outputs keep a cosine similarity of {math.floor(1e3 * cosine) / 1e3:.3f}"
    slower = ", and a more accurate variant will gain less" if cosine < least else ""
    return f"{loss} on {inputs}{slower}", f"min_cosine: {least:g}"
