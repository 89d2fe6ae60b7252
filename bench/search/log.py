"""`study.log`: the trials of all providers as one Optuna study, for Optuna's own tools."""

from collections.abc import Mapping
from pathlib import Path

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState as States

from bench.core.result import Trial, TrialState
from bench.race.ranking import counted_ratio
from bench.search.parameters import Parameters
from bench.search.space import Space


class StudyLog:
    """It has each trial under its own number, and none of a sampler's repeats."""

    def __init__(self, path: Path, name: str, providers: list[str], spaces: Mapping[str, Space]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
        self._study = optuna.create_study(storage=storage, study_name=name, load_if_exists=True)
        self._providers = CategoricalDistribution(providers)
        self._parameters = {name: Parameters(space) for name, space in spaces.items()}

    def record(self, trial: Trial) -> None:
        provider, value = str(trial.config["provider"]), counted_ratio(trial)
        known = self._parameters.get(provider)
        own = known.of(trial.config) if known else {}
        frozen = optuna.trial.create_trial(
            state=States.COMPLETE if value and trial.state is TrialState.COMPLETE else States.PRUNED,
            value=value,
            params={"provider": provider} | own,
            distributions={"provider": self._providers, **{name: known.distributions[name] for name in own if known}},
            constraints={"violation": trial.violation},
            user_attrs={"state": trial.state.value, "cause": trial.cause, "runtime": trial.runtime},
        )
        self._study.add_trial(frozen)
