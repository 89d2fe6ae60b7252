"""Early stopping, as an Optuna pruner."""

import optuna
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial

from bench.race.screening import is_clear_loss


class ClearLossPruner(BasePruner):
    """A trial reports its cost over that of the best so far, after each round."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        return is_clear_loss(list(trial.intermediate_values.values()))
