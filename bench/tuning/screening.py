"""Screen what the search proposes, for as long as the budget leaves time to confirm."""

from collections.abc import Callable, Sequence

from bench.core.config import Config
from bench.execution.candidate import Candidate
from bench.race.finalists import choose_finalists
from bench.race.sizing import least_cost_s
from bench.search.proposals import Proposer
from bench.search.space import Space
from bench.tuning.confirmation import CONFIRMATION_SHARE
from bench.tuning.trials import Trials
from bench.tuning.tuner import Tuner

# However small the budget, a search that tried nothing has no answer.
LEAST_TRIALS = 3
# Screening may take this much of the budget beyond its share, since a clear race ends early.
OVERRUN = 0.1


def screen_all(
    tuner: Tuner, trials: Trials, baseline: Candidate, spaces: Sequence[Space], sample: Callable[[Space], Config]
) -> None:
    criteria, budget, gate = tuner.criteria, tuner.budget, tuner.accuracy.gate if tuner.accuracy else None
    proposer = Proposer(spaces, sample, criteria.wanted, criteria.threshold, tuner.preparer.affordable, gate)
    if not trials.all:
        trials.screen(baseline)
    while proposal := proposer.next(trials.all):
        space, candidate = proposal
        racing = [trials.candidate(trial) for trial in (trials.all[0], *choose_finalists(trials.all, criteria).needed)]
        reserve_s = max(
            CONFIRMATION_SHARE * budget.seconds, least_cost_s(racing, tuner.executor.timing, criteria.calls)
        )
        reserve_s -= OVERRUN * budget.seconds
        if (
            budget.left_s <= reserve_s
            and len(trials.all) >= LEAST_TRIALS
            and space not in proposer.untouched(trials.all)
        ):
            break
        tuner.progress.stage("Screening")
        tuner.progress.advance(budget.spent_s, max(budget.spent_s, budget.seconds - reserve_s))
        trials.screen(candidate)
