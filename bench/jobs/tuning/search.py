"""A search over providers: which of them take part, what is screened, and what became of each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from bench.core.candidate import Candidate
from bench.core.config import Value, describe
from bench.core.errors import BenchError, could_not_run
from bench.core.provider import Provider, Stack, complete
from bench.core.result import ProviderState, ProviderStatus, Rejection, Trial
from bench.core.variant import BUILT
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Setup, Tuner
from bench.race.budget import SCREENING_SHARE, UNLIKELY_SHARE
from bench.race.constants import MOST_CANDIDATES
from bench.race.ranking import has_clear_gain, pareto_front, ranked
from bench.search import likely
from bench.search.job_spec import unavailable
from bench.search.requested import Limits
from bench.search.sampler import Goal
from bench.search.samplers import MakeSampler
from bench.search.space import MOST_LISTED, Space
from bench.search.study import ProviderStudy, StudyLog, next_study
from bench.store.layout import STUDY
from bench.store.writer import RunWriter
from bench.targets.target import Ability

# However small the budget, a search that tried nothing has no answer.
LEAST_TRIALS = 3
# The first trial of another provider is expected to take as long as this many of the baseline's.
NEW_PROVIDER_TRIALS = 3


def open_spaces(setup: Setup) -> list[Space]:
    """Return the space of each requested provider that works here, once their devices are free."""
    job, planners, requested = setup.job, setup.planners, setup.job.requested
    usable = [provider for provider in requested.providers if planners.availability(provider).runtime]
    if not usable:
        raise unavailable({provider.name: planners.availability(provider).reason for provider in requested.providers})
    stack, parts = Stack(job.flags.stack or job.target.stack), job.source.parts
    gated = [name for name, own in parts.items() if own.scenario.accuracy]
    lossy: Sequence[str | None] = [None] if len(gated) == len(parts) else gated
    bounds = requested.baseline, _most_replicas(setup), lossy, setup.tuner.pilot.shares
    unbatched: Limits = {} if setup.tuner.pilot.calls_overlap else {"max_batch": (1,)}
    spaces = [
        Space(replace(planners.of(p), stack=stack), unbatched | requested.limits[p.name], *bounds) for p in usable
    ]
    if not any(space.candidate(config) for space in spaces for config in islice(space, MOST_LISTED)):
        raise job.source.origin.error(("search",), f"no configuration in it can run: {spaces[0].conflict}. Widen it.")
    setup.turn.take(candidate.plan.launch.device for candidate in near_starts(spaces))
    return spaces


def near_starts(spaces: Sequence[Space]) -> list[Candidate]:
    """Return each provider's defaults, and those with one option changed."""
    options = [(space, start, name) for space in spaces for start in space.starts() for name in space.axes]
    moves = ((space, space.moved(start, name, value)) for space, start, name in options for value in space.axes[name])
    return [candidate for space, config in moves if (candidate := space.candidate(config))]


def _most_replicas(setup: Setup) -> int:
    """One caller has no use for a second replica."""
    tuner, cpus, load = setup.tuner, len(setup.job.machine.allowed), setup.prepared.workload.load
    if Ability.LOAD in setup.job.target.lacks:
        return 1
    shared = load.rate or any(metric.is_throughput for metric in tuner.criteria.wanted)
    fitting = int(setup.job.target.room_for_workers_mb() / max(1.0, tuner.pilot.memory_mb))
    most = max(cpus * setup.prepared.workload.replicas_per_cpu, len(setup.baseline.plan.launch.replicas))
    # `bench capacity` sets a rate, and finds the number of streams itself.
    streams = most if setup.job.source.scenario.load.rate else load.streams or most
    return max(1, min(load.clients or (most if shared else 1), most, fitting, streams))


class ProviderSearch:
    def __init__(self, setup: Setup, writer: RunWriter, logs_study: bool) -> None:
        self._setup, self._job, self._writer = setup, setup.job, writer
        self.spaces = {space.provider.name: space for space in open_spaces(setup)}
        self.trials = Trials(setup.tuner, self._record)
        name, providers = self._job.source.name, list(self._job.requested.registry.providers)
        self._study = StudyLog(writer.folder / STUDY, name, providers, self.spaces) if logs_study else None
        self._front: list[Trial] = []
        self._save_status()

    def restore(self, trials: Sequence[Trial]) -> None:
        """Take up the trials of an interrupted run, which the run folder has already."""
        for trial in trials:
            candidate = self._candidate(trial)
            if candidate is None or candidate.plan.launch.runtime.label != trial.runtime:
                now = f"it would run in {candidate.plan.launch.runtime.label}" if candidate else "it cannot run here"
                message = f"Trial {trial.number} ran on {trial.config.get('provider')} in {trial.runtime}; now {now}."
                raise BenchError("runtime_changed", f"{message} Pass that --runtime, or start a new run.")
            self.trials.restore(trial, candidate)
            self._track(trial)
        self._save_status()

    def _candidate(self, trial: Trial) -> Candidate | None:
        if not trial.number:
            return self._setup.baseline
        if (space := self.spaces.get(str(trial.config.get("provider")))) is None:
            return None
        options = space.provider.options
        try:
            settings = {name: options[name].parse(value) for name, value in trial.config.items() if name != "provider"}
        except (KeyError, ValueError):
            return None
        return space.candidate(complete(space.provider, settings))

    def require_a_trial(self) -> None:
        """The baseline alone is no answer to a question about other providers."""
        statuses = {provider.name: self._status(provider) for provider in self._job.requested.providers}
        if not any(status.status is ProviderState.MEASURED for status in statuses.values()):
            message = "\n".join(f"{name} gave no result. {status.reason}" for name, status in statuses.items())
            raise could_not_run("provider_failed", message)

    def announce_builds(self, others: Sequence[Candidate]) -> None:
        """Say how long the variants of the search, and those of `others`, may take to build."""
        spaces = self.spaces.values()
        listed = [space.axes[name] for space in spaces for name in space.named(*BUILT) if space.is_limited(name)]
        lists_some = any(len(values) > 1 for values in listed)
        plans = [candidate.plan for candidate in (*near_starts([*spaces]), *others)]
        self._setup.tuner.preparer.announce(plans, is_asked_for=lists_some or bool(self._setup.prepared.gate))

    @property
    def needs_every_provider(self) -> bool:
        """Another provider seldom loads sooner or in less memory, and is slow to try. The user can still ask for it."""
        return self._setup.tuner.criteria.times_calls or "provider" in self._job.source.scenario.search

    def likely_s(self) -> float:
        """Estimate the time for a trial of each provider and each likely change, and then for a race."""
        tuner, spaces = self._setup.tuner, self.spaces.values()
        changes = max(len(likely.untried(space, tuner.criteria.wanted, self.trials.all)) for space in spaces)
        return tuner.require_time(self._setup.baseline, len(spaces) + changes, candidates=2)

    def warn_of_untried(self) -> None:
        untried: list[tuple[str, Value]] = []
        tried: set[tuple[str, Value]] = set()
        for space in self.spaces.values():
            own = space.untried(self.trials.all)
            untried += own.keys()
            tried |= space.listed.keys() - own.keys()
        if items := dict.fromkeys(describe({name: value}) for name, value in untried if (name, value) not in tried):
            message = f"The budget ran out before these values under `search` were tried: {', '.join(items)}."
            self._job.notices.add("values_not_tried", f"{message} Give a larger --budget, or list fewer.")

    def _record(self, trial: Trial) -> None:
        self._writer.add_trial(trial)
        self._track(trial)
        self._save_status()
        self._job.progress.trial(trial)

    def _track(self, trial: Trial) -> None:
        if self._study:
            self._study.record(trial)
        # What is beaten stays beaten.
        front = pareto_front([*self._front, trial], paced=bool(self._setup.tuner.workload.load.rate))
        self._front = [self.trials.all[number] for number in front]

    def _save_status(self) -> None:
        requested = self._job.requested
        self._writer.update(
            providers={name: self._status(provider) for name, provider in requested.registry.providers.items()},
            pareto=tuple(trial.number for trial in self._front),
            warnings=tuple(self._job.notices.all),
            measured_s=self._setup.tuner.budget.spent_s,
        )

    def _status(self, provider: Provider) -> ProviderStatus:
        own = [trial for trial in self.trials.all if trial.config["provider"] == provider.name]
        if ranked(own) or any(trial.rejection is Rejection.UNPROVEN for trial in own):
            return ProviderStatus(status=ProviderState.MEASURED, runtime=own[0].runtime)
        if own:
            return ProviderStatus(status=ProviderState.FAILED, reason=own[0].cause, runtime=own[0].runtime)
        if provider not in self._job.requested.providers:
            return ProviderStatus(status=ProviderState.SKIPPED, reason="It was not requested.")
        space = self.spaces.get(provider.name)
        if space is None:
            found = self._setup.planners.availability(provider)
            is_absent = found.is_absent and "provider" not in self._job.source.scenario.search
            return ProviderStatus(status=ProviderState.UNAVAILABLE, reason=found.reason, is_absent=is_absent)
        reason = f"It has no trial: {space.conflict or 'the budget has not reached it'}."
        return ProviderStatus(status=ProviderState.SKIPPED, reason=reason)


def screen_all(
    tuner: Tuner,
    trials: Trials,
    baseline: Candidate,
    spaces: Sequence[Space],
    make_sampler: MakeSampler,
    needs_every_provider: bool = True,
) -> None:
    """Unless it `needs_every_provider`, the others get what time the baseline's likely changes leave."""
    budget, affordable = tuner.budget, tuner.preparer.affordable

    def only_likely() -> bool:
        return has_clear_gain(trials.all) or budget.spent_s > UNLIKELY_SHARE * budget.seconds

    goal = Goal(tuner.criteria.wanted, tuner.criteria.threshold, tuner.gate, only_likely)
    studies = [ProviderStudy(space, goal, make_sampler, affordable) for space in spaces if space.starts()]
    # An interrupted run has used some of the share.
    racing_s = (1 - SCREENING_SHARE) * (budget.left_s + sum(trial.duration_s for trial in trials.all))
    if not trials.all:
        trials.screen(baseline)
    for study in studies:
        for trial in study.space.own_trials(trials.all):
            study.add(trial)
    while studies:
        started = []
        if not tuner.criteria.times_calls:
            started = [each for each in studies if each.space.own_trials(trials.all) and each.has_likely_changes()]
        first = studies if needs_every_provider else started or studies
        study = next_study(first, trials.all)
        must_start = needs_every_provider and not study.space.own_trials(trials.all)
        reserve_s = _reserve_s(tuner, trials, study, racing_s, is_preferred=study in started)
        is_late = budget.left_s <= reserve_s + trials.all[-1].duration_s / 2
        if is_late and not must_start and len(trials.all) >= LEAST_TRIALS:
            break
        tuner.progress.stage("Searching")
        tuner.log.show_leader(trials.selection(ranked(trials.all)[:MOST_CANDIDATES]))
        if not study.screen_next(trials.screen):
            studies.remove(study)


def _reserve_s(tuner: Tuner, trials: Trials, study: ProviderStudy, racing_s: float, is_preferred: bool) -> float:
    """The time that must be left for this study to get another trial. The races are meant to have `racing_s`."""
    leaders = ranked(trials.all[1:])[:1]
    least_s = tuner.least_cost_s(trials.with_baseline(leaders or trials.all[:1]))
    if is_preferred:
        return least_s
    if not study.space.own_trials(trials.all):
        return max(racing_s, least_s) + NEW_PROVIDER_TRIALS * trials.all[0].duration_s
    # A value that the user lists, or a likely change, is worth more than the time of a selection.
    is_urgent = study.required() or study.has_likely_changes()
    return max(racing_s / 2 if is_urgent else racing_s, least_s)
