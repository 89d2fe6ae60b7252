"""Screen for as long as the budget leaves time to confirm."""

from collections.abc import Callable, Sequence

from bench.core.config import Config
from bench.search.confirm import CONFIRMATION_SHARE, least_cost_s
from bench.search.finalists import choose_finalists
from bench.search.proposals import Proposer
from bench.search.rig import Rig
from bench.search.screen import Screening
from bench.search.space import Candidate, Space

# However small the budget, a search that tried nothing has no answer.
LEAST_TRIALS = 3
# A race is sized from an estimate that errs long, since its processes start up side by side.
OVERRUN = 0.1


def screen_all(
    rig: Rig, screening: Screening, baseline: Candidate, spaces: Sequence[Space], sample: Callable[[Space], Config]
) -> bool:
    """Returns whether every Plan was tried."""
    gate, trials, budget = rig.examiner.gate if rig.examiner else None, screening.trials, rig.budget
    proposer = Proposer(spaces, sample, rig.wanted, rig.threshold, rig.preparer.affordable, gate)
    if not trials:
        screening.screen(baseline)
    while proposal := proposer.next(trials):
        space, candidate = proposal
        finalists = choose_finalists(trials, rig.threshold, bool(rig.limits)).needed
        reserve_s = max(CONFIRMATION_SHARE * budget.seconds, least_cost_s(rig, [trials[0], *finalists]))
        reserve_s -= OVERRUN * budget.seconds
        owed = len(trials) < LEAST_TRIALS or space in proposer.untouched(trials)
        if budget.left_s <= reserve_s and not owed:
            break
        rig.progress.stage("Screening")
        rig.progress.advance(budget.spent_s, max(budget.spent_s, budget.seconds - reserve_s))
        screening.screen(candidate)
    return proposal is None
