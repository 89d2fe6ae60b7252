"""How much of a difference other load on the machine could explain."""

import statistics
from collections.abc import Sequence

import numpy as np

from bench.core.candidate import Candidate
from bench.core.metric import Metric
from bench.core.options import THREAD_ENTRIES
from bench.core.plan import Plan
from bench.core.sample import MAX_UTILIZATION
from bench.race.constants import LOADS, SLOWDOWN_ON_ALL_CPUS, SLOWDOWN_WITH_IDLE_CPUS, TAIL_WITH_IDLE_CPUS
from bench.race.heat import Heat
from bench.targets.disturbance import load_level

THREAD_OPTIONS = ("intra_op_num_threads", "inter_op_num_threads", "execution_mode")


def uses_cpus_alike(one: Plan, other: Plan) -> bool:
    """Whether load slows both Plans alike. Otherwise it can reverse which of them wins."""

    def use(plan: Plan) -> object:
        session = plan.session
        entries = {key: value for key, value in session.config_entries.items() if any(w in key for w in THREAD_ENTRIES)}
        options = [session.options.get(name) for name in THREAD_OPTIONS]
        layout = plan.launch.replicas, plan.launch.global_threads
        return session.providers, layout, plan.call.max_batch, options, entries

    return [*map(use, one.parts.values())] == [*map(use, other.parts.values())]


def slowdown_bound(heats: Sequence[Heat], name: str, metric: Metric) -> float:
    """The most by which the other load in these heats could have made a candidate's figure worse."""
    bounds = [_bound(heat, name, metric) if heat.disturbed and metric.load_affects else 1.0 for heat in heats]
    # One heat can make the whole of a pooled tail.
    return max(bounds) if metric.is_tail else statistics.geometric_mean(bounds)


def _bound(heat: Heat, name: str, metric: Metric) -> float:
    sample, figures = heat.samples[name], heat.figures[name]
    foreign_cores, threads = heat.foreign_cores or 0.0, _threads(sample.candidate)
    load = max(load_level(foreign_cores, heat.cpus), 1.0 if heat.throttled else 0.0)
    has_room = threads and threads + max(threads, foreign_cores) <= heat.cpus and not heat.throttled
    slowdowns = SLOWDOWN_WITH_IDLE_CPUS if has_room else SLOWDOWN_ON_ALL_CPUS
    bound = float(np.interp(load, LOADS, slowdowns)) * max(1.0, load)
    if metric.includes_queue:
        # Under a rate slower calls also make the queue longer.
        busy = min(sample.utilization, MAX_UTILIZATION)
        bound *= (1 - busy / bound) / (1 - busy)
    if metric.is_tail and metric in figures:
        bound *= min(figures[metric] / figures[Metric.LATENCY_P50], TAIL_WITH_IDLE_CPUS if has_room else np.inf)
    return max(1.0, bound)


def _threads(candidate: Candidate) -> int | None:
    """Count the threads that are busy at once, where the Plan says. Another provider has pools of its own."""
    options = candidate.plan.session.options
    pool = int(options.get("intra_op_num_threads", 0))
    if not pool or "execution_mode" in options or candidate.plan.can_fall_back or len(candidate.plan.sessions) > 1:
        return None
    return sum(pool - 1 + callers for callers in candidate.callers)
