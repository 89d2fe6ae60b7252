"""The Optuna studies of a run: one for each provider, which take turns, and the log of them all."""

import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.pruners import BasePruner
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial
from optuna.trial import TrialState as States

from bench.core.candidate import Candidate
from bench.core.config import Config, Value
from bench.core.plan import Plan
from bench.core.result import Trial, TrialState
from bench.core.variant import BUILT
from bench.race.ranking import counted_ratio, rank, ranked, simplest_near_best
from bench.race.screening import Prune, is_clear_loss
from bench.search import likely
from bench.search.layouts import layout_of
from bench.search.parameters import Parameters
from bench.search.sampler import RECORD, Exhausted, Goal, HardwareSampler
from bench.search.samplers import MakeSampler
from bench.search.space import Space

# A provider this far behind the best gets a smaller share of the time.
CONTENTION, TRAILING_SHARE = 1.15, 0.2
# Optuna's samplers repeat themselves in a small space. After this many repeats in a row, an untried Config is enqueued.
MOST_REPEATS = 10

Screen = Callable[[Candidate, Prune], Trial]
Affordable = Callable[[Plan, bool], bool]
"""Whether a Plan's variant may be built, given whether the user asked for it."""


class ProviderStudy:
    """A study of its own gives a provider a fixed space, which most samplers need."""

    def __init__(self, space: Space, goal: Goal, make_sampler: MakeSampler, affordable: Affordable) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self._parameters, self._affordable = space, Parameters(space), affordable
        sampler = make_sampler(self._parameters) or HardwareSampler(space, goal, self._is_new)
        self._study = optuna.create_study(sampler=sampler, pruner=ClearLossPruner())
        self._threshold, self._wanted = goal.threshold, goal.wanted
        formats = {*space.named("format")}
        self._likely_formats = [each for each in likely.likely_changes(space, goal.wanted) if formats & {*each.names}]
        """These may be built as if the user had asked for them."""
        self._trials: dict[str, Trial] = {}
        self._spent: set[tuple[tuple[str, Value], ...]] = set()
        """Configs that were tried or cannot run, which need not be planned again for each proposal."""

    def add(self, trial: Trial) -> None:
        """Add a trial that the study did not ask for: the baseline, or one from before an interruption."""
        self._trials[trial.plan_key] = trial
        parameters = self._parameters.all_of(trial.config)
        # Samplers ignore a failed trial, and learn to avoid a pruned one.
        is_inside, value = self._parameters.config(parameters) == trial.config, counted_ratio(trial)
        state = States.COMPLETE if value else States.PRUNED
        frozen = optuna.trial.create_trial(
            state=state if is_inside else States.FAIL,
            value=value if is_inside else None,
            params=parameters,
            distributions=self._parameters.distributions,
            constraints={"violation": trial.violation},
            user_attrs={RECORD: trial},
        )
        self._study.add_trial(frozen)

    def required(self) -> Config | None:
        """Return the next Config that comes before any sampler's choice: the defaults, then each listed value."""
        trials = [*self._trials.values()]
        untried, leader = self.space.untried(trials), simplest_near_best(trials, self._threshold)
        # Beside the leader's options a value can win. Beside the defaults it would only show that those have lost.
        moved = [(item, self.space.moved(leader.config, *item)) for item in untried] if leader else []
        listed = [config for item, config in moved if item in config.items()] + [c.config for c in untried.values()]
        starts = [start for start in self.space.starts() if self._is_new(start, must_build=True)]
        return next(iter(starts), None) or next(filter(self._is_new, listed), None)

    def has_likely_changes(self) -> bool:
        """Whether a likely change is still to be tried on the leader."""
        trials = [*self._trials.values()]
        left, leader = likely.untried(self.space, self._wanted, trials), simplest_near_best(trials, self._threshold)
        return any(leader is None or change.matters_to(leader.config, self.space) for change in left)

    def screen_next(self, screen: Screen) -> bool:
        """Screen one new Config, and return False where nothing is left to try."""
        count = len(self._trials)
        for repeats in range(MOST_REPEATS + 1):
            config = self.required()
            if not config and (repeats == MOST_REPEATS or not self._parameters.choices):
                config = next(filter(self._is_new, self.space.remainder(random.Random())), None)
                if config is None:
                    break
            if config:
                self._study.enqueue_trial(self._parameters.all_of(config))
            try:
                with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                    self._study.optimize(lambda asked: self._objective(asked, screen), n_trials=1)
            except Exhausted:
                break
            if len(self._trials) > count:
                return True
        return False

    def _objective(self, asked: optuna.Trial, screen: Screen) -> float:
        reported = {0}

        def prune(costs: Sequence[float]) -> bool:
            # A heat that was spoiled starts again, and Optuna takes each step once.
            if len(costs) not in reported:
                reported.add(len(costs))
                asked.report(costs[-1], len(costs))
            return asked.should_prune()

        choices = self._parameters.choices
        config = self._parameters.config({name: asked.suggest_categorical(name, choices[name]) for name in choices})
        candidate = self.space.candidate(config)
        if candidate and config not in self.space.starts() and not self._may_build(candidate):
            # Or a sampler that knows nothing of builds would hardly ever draw a Config that can be tried.
            unbuilt = {name: self.space.axes[name][0] for name in self.space.named(*BUILT)}
            candidate = self.space.candidate(self.space.point(layout_of(config), config | unbuilt))
        trial = self._trials.get(candidate.plan.key) if candidate else None
        if candidate and not trial:
            trial = self._trials[candidate.plan.key] = screen(candidate, prune)
            asked.set_user_attr(RECORD, trial)
        if trial is None:
            raise optuna.TrialPruned
        asked.set_constraint("violation", trial.violation)
        if (value := counted_ratio(trial)) is None:
            raise optuna.TrialPruned
        # Also for one that was stopped early: its ratio is on the scale of the others, and tells a sampler more.
        return value

    def _may_build(self, candidate: Candidate) -> bool:
        is_likely = any(change.is_in(candidate.config) for change in self._likely_formats)
        return self._affordable(candidate.plan, is_likely or self.space.is_requested(candidate.config))

    def _is_new(self, config: Config, must_build: bool = False) -> bool:
        if (items := tuple(config.items())) in self._spent:
            return False
        candidate = self.space.candidate(config)
        if not candidate or candidate.plan.key in self._trials:
            self._spent.add(items)
            return False
        return must_build or self._may_build(candidate)


def next_study(studies: Sequence[ProviderStudy], trials: Sequence[Trial]) -> ProviderStudy:
    """Pick a study with no trial yet, a listed value or a likely change, in that order, or else by its share."""

    def priority(study: ProviderStudy) -> tuple[bool, bool, bool, float]:
        own = study.space.own_trials(trials)
        contends = False
        if best := ranked(own):
            (miss, cost), (least_miss, least_cost) = rank(best[0]), rank(ranked(trials)[0])
            contends = 1 + miss <= CONTENTION * (1 + least_miss) and (miss > 0 or cost <= CONTENTION * least_cost)
        used_s = sum(trial.duration_s for trial in own) / (1.0 if contends else TRAILING_SHARE)
        return bool(own), not study.required(), not (contends and study.has_likely_changes()), used_s

    return min(studies, key=priority)


class ClearLossPruner(BasePruner):
    """Stops a trial that clearly loses. After each round a trial reports its cost over that of the best so far."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        return is_clear_loss(list(trial.intermediate_values.values()))


class StudyLog:
    """`study.log` holds all providers' trials as one study for Optuna's own tools, without a sampler's repeats."""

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
