"""Which trials go on to confirmation."""

from collections.abc import Sequence

from bench.core.result import Trial
from bench.search.standings import rank, ranked, simplest_near_best

# Each finalist widens every interval and takes time from the others.
MOST = 3


def choose_finalists(trials: Sequence[Trial], threshold: float, constrained: bool) -> list[Trial]:
    """Most important first. A fast but complicated trial may only have been lucky, so a simple one leads."""
    order = ranked(trials[1:])
    simplest = simplest_near_best(order, threshold)
    if simplest is None:
        return []
    chosen = [simplest]
    if simplest.config["provider"] != trials[0].config["provider"]:
        chosen.append(provider_defaults(order, simplest))
    if constrained:
        # Screening judges by an estimate, and confirmation by the unfavourable end of an interval.
        safe = [trial for trial in order if trial.violation <= -0.2]
        chosen.append(safe[0] if safe else min(order, key=lambda trial: trial.violation))
    chosen.append(order[0])
    # Where the leaders can only tie with the baseline, the baseline's own provider may still hold a gain.
    chosen += [trial for trial in order if trial.config["provider"] != simplest.config["provider"] and _gains(trial)][
        :1
    ]
    return list({trial.number: trial for trial in chosen}.values())[:MOST]


def provider_defaults(order: Sequence[Trial], winner: Trial) -> Trial:
    """A provider's first trial is its defaults, as far as the scenario lets them be."""
    return min(
        (trial for trial in order if trial.config["provider"] == winner.config["provider"]), key=lambda t: t.number
    )


def _gains(trial: Trial) -> bool:
    return rank(trial) < (0.0, 0.95)
