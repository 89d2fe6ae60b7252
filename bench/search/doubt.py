"""What a disturbed race cannot decide."""

from collections.abc import Sequence

from bench.core.objective import Objective
from bench.core.plan import Plan
from bench.measure.sample import Heat

THREAD_OPTIONS = ("intra_op_num_threads", "inter_op_num_threads", "execution_mode")
THREAD_ENTRIES = ("spin", "dynamic_block")


def is_disturbed(heats: Sequence[Heat]) -> bool:
    """A few disturbed heats only widen an interval."""
    return sum(heat.disturbed for heat in heats) > len(heats) / 3


def can_sway(objective: Objective, one: Plan, other: Plan) -> bool:
    """Load slows two sides alike where they use the CPUs alike. Otherwise it can reverse which of them wins."""
    return objective is not Objective.MEMORY and _use_of_cpus(one) != _use_of_cpus(other)


def _use_of_cpus(plan: Plan) -> object:
    session = plan.session
    entries = {key: value for key, value in session.config_entries.items() if any(w in key for w in THREAD_ENTRIES)}
    options = [session.options.get(name) for name in THREAD_OPTIONS]
    return session.providers, plan.launch.replicas, plan.call.max_batch, options, entries
