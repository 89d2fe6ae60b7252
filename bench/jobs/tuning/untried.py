"""What a search has left open. Keeping the baseline is a verdict only where little is."""

import math
import statistics
from collections.abc import Mapping

from bench.core.result import Result, Verdict
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race.budget import SCREENING_SHARE, larger_budget_s
from bench.race.constants import LARGE_GAIN
from bench.search import likely
from bench.search.space import Space


def with_untried(result: Result, tuner: Tuner, trials: Trials, spaces: Mapping[str, Space]) -> Result:
    """Add the likely options that were not tried, and the budget that would try them."""
    chosen, changes = (result.best or result.nearest or result.baseline).config["provider"], []
    for name, space in spaces.items():
        if space.starts() and not space.own_trials(trials.all):
            changes.append(likely.Change(("provider",), {"provider": name}))
            continue
        own = likely.untried(space, tuner.criteria.wanted, trials.all)
        if result.best and result.verdict is Verdict.IMPROVED and name == chosen:
            own = [each for each in own if each.matters_to(result.best.config, space)]
        # A provider that has lost can catch up by an option of its own, such as a cache, and hardly by its threads.
        changes += [each for each in own if name == chosen or any(one.startswith(f"{name}.") for one in each.names)]
    is_open = bool(changes) or (result.headroom or 1.0) >= LARGE_GAIN
    is_settled_by_the_command = result.application and result.application.replay
    if result.verdict is Verdict.KEEP_BASELINE and is_open and not is_settled_by_the_command:
        result = result.replace(verdict=Verdict.INCONCLUSIVE)
    if not changes and result.verdict is not Verdict.INCONCLUSIVE:
        return result
    trial_s = statistics.mean(trial.duration_s for trial in trials.all)
    needed_s = max(result.settling_budget_s or 0.0, tuner.budget.spent_s + len(changes) * trial_s / SCREENING_SHARE)
    if result.verdict is Verdict.INCONCLUSIVE and not result.settling_budget_s and result.headroom:
        # A bound narrows with the square root of the time.
        needed_s = max(needed_s, tuner.budget.seconds * (math.log(result.headroom) / math.log(LARGE_GAIN)) ** 2)
    # Of a combination, name the part that the answer does not have.
    has = result.best.changes if result.best else {}
    names = dict.fromkeys(name for change in changes for name in change.names if has.get(name) != change.settings[name])
    return result.replace(untried=tuple(names), settling_budget_s=larger_budget_s(needed_s, tuner.budget.seconds))
