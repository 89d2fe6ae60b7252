"""The Optuna study: it records every trial, and its TPE sampler proposes combinations of options."""

from collections.abc import Mapping
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from bench.core.config import Config, Value
from bench.core.result import Trial, TrialState
from bench.machine.layouts import Layout, layout_of
from bench.race.ranking import ranked
from bench.search.space import Space

States = optuna.trial.TrialState
# A draw takes time for each trial that the sampler sees, so in a long run it sees only the best and the latest.
SEEN_BEST, SEEN_LATEST = 10, 30


class Study:
    """Each provider's parameters have names of their own, and one without effect is absent from a trial."""

    def __init__(self, path: Path, name: str, providers: list[str], spaces: Mapping[str, Space]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
        self._sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=False)
        self._study = optuna.create_study(storage=storage, sampler=self._sampler, study_name=name, load_if_exists=True)
        self._providers, self._spaces = CategoricalDistribution(providers), spaces
        self._recorded: list[tuple[Trial, optuna.trial.FrozenTrial]] = []
        self._views: dict[str, optuna.Study] = {}

    def record(self, trial: Trial) -> None:
        provider = str(trial.config["provider"])
        axes = _axes(self._spaces[provider]) if provider in self._spaces else {}
        values = {**trial.config, "layout": _label(layout_of(trial.config))}
        # A baseline can lie outside the space.
        own = [name for name, axis in axes.items() if values.get(name) in axis.choices]
        distributions: dict[str, BaseDistribution] = {_parameter(provider, name): axes[name] for name in own}
        counts = trial.ratio is not None and trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
        frozen = optuna.trial.create_trial(
            # The sampler ignores a failed trial, and learns to avoid a pruned one.
            state=States.COMPLETE if counts else States.PRUNED,
            value=trial.ratio if counts else None,
            params={"provider": provider} | {_parameter(provider, name): values[name] for name in own},
            distributions={"provider": self._providers} | distributions,
            constraints={"violation": trial.violation},
            user_attrs={"state": trial.state.value, "cause": trial.cause, "runtime": trial.runtime},
        )
        self._study.add_trial(frozen)
        self._recorded.append((trial, frozen))
        self._views.pop(provider, None)

    def _view(self, provider: str) -> optuna.Study:
        if provider not in self._views:
            own = {pair[0].number: pair for pair in self._recorded if pair[0].config["provider"] == provider}
            best = [trial.number for trial in ranked(trial for trial, _ in own.values())[:SEEN_BEST]]
            self._views[provider] = optuna.create_study()
            self._views[provider].add_trials(own[n][1] for n in sorted({*best, *list(own)[-SEEN_LATEST:]}))
        return self._views[provider]

    def sample(self, space: Space) -> Config:
        # Optuna's own ask() would store a running trial for each draw that repeats a Plan.
        draft, seen = optuna.trial.create_trial(state=States.RUNNING), self._view(space.provider.name)
        drawn: dict[str, Value] = {
            name: self._sampler.sample_independent(seen, draft, _parameter(space.provider.name, name), axis)
            for name, axis in _axes(space).items()
        }
        labels = {_label(layout): layout for layout in space.layouts}
        return space.point(labels.get(str(drawn.get("layout")), space.layouts[0]), drawn)


def _axes(space: Space) -> dict[str, CategoricalDistribution]:
    axes = {"layout": tuple(map(_label, space.layouts)), **space.axes}
    return {name: CategoricalDistribution(values) for name, values in axes.items() if len(values) > 1}


def _parameter(provider: str, name: str) -> str:
    return name if "." in name else f"{provider}.{name}"


def _label(layout: Layout) -> str:
    return f"{layout.replicas}x{layout.intra_threads} affinity={layout.affinity} numa={layout.numa}"
