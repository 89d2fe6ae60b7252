"""What every search over providers shares: which of them take part, and what became of each."""

from collections.abc import Callable, Sequence

from bench.core.errors import BenchError, Exit
from bench.core.provider import Provider
from bench.core.result import ProviderState, ProviderStatus, Trial
from bench.jobs.brief import Brief, unavailable
from bench.jobs.workshop import Workshop
from bench.search.pareto import pareto_front
from bench.search.screen import Screening
from bench.search.space import Candidate, Space
from bench.search.standings import ranked
from bench.search.wishes import complete
from bench.store.writer import RunWriter


def require_a_provider(brief: Brief) -> None:
    """From the hardware alone, so that nothing is downloaded in vain."""
    for group in (brief.wishes.providers, [brief.wishes.baseline_provider]):
        reasons = {provider.name: provider.ruled_out(brief.machine) for provider in group}
        if all(reasons.values()):
            raise unavailable(reasons)


class Sweep:
    def __init__(self, brief: Brief, workshop: Workshop, writer: RunWriter) -> None:
        self._brief, self._workshop, self._writer = brief, workshop, writer
        self.baseline = workshop.baseline()
        self.spaces = {space.provider.name: space for space in workshop.spaces()}
        self.screening = Screening(workshop.rig, self._record)
        self.listeners: list[Callable[[Trial], None]] = []
        self._front: list[Trial] = []
        self._update()

    def restore(self, trials: Sequence[Trial]) -> None:
        """Take up the trials of an interrupted run. The listeners hear of them, and the folder has them already."""
        for trial in trials:
            candidate = self._candidate(trial)
            if candidate is None or candidate.plan.launch.runtime.label != trial.runtime:
                now = f"it would run in {candidate.plan.launch.runtime.label}" if candidate else "it cannot run here"
                message = (
                    f"Trial {trial.number} ran on {trial.config.get('provider')} in {trial.runtime}, and now {now}."
                )
                raise BenchError("runtime_changed", f"{message} Pass that --runtime, or start a new run.")
            self.screening.restore(trial, candidate)
            self._tell(trial)
        self._update()

    def _candidate(self, trial: Trial) -> Candidate | None:
        if not trial.number:
            return self.baseline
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
        statuses = {provider.name: self._status(provider) for provider in self._brief.wishes.providers}
        if not any(status.status is ProviderState.MEASURED for status in statuses.values()):
            message = "\n".join(f"{name} gave no result. {status.reason}" for name, status in statuses.items())
            raise BenchError("provider_failed", message, Exit.COULD_NOT_RUN)

    def _record(self, trial: Trial) -> None:
        self._writer.add_trial(trial)
        self._tell(trial)
        self._update()
        self._brief.progress.trial(trial)

    def _tell(self, trial: Trial) -> None:
        for listener in self.listeners:
            listener(trial)
        # What is beaten stays beaten.
        front = pareto_front([*self._front, trial], paced=bool(self._workshop.rig.workload.load.rate))
        self._front = [self.screening.trials[number] for number in front]

    def _update(self) -> None:
        rig, wishes = self._workshop.rig, self._brief.wishes
        self._writer.update(
            providers={name: self._status(provider) for name, provider in wishes.registry.providers.items()},
            pareto=tuple(trial.number for trial in self._front),
            warnings=tuple(self._brief.notices.all),
            measured_s=rig.budget.spent_s,
        )

    def _status(self, provider: Provider) -> ProviderStatus:
        own = [trial for trial in self.screening.trials if trial.config["provider"] == provider.name]
        if ranked(own):
            return ProviderStatus(status=ProviderState.MEASURED, runtime=own[0].runtime)
        if own:
            return ProviderStatus(status=ProviderState.FAILED, reason=own[0].cause, runtime=own[0].runtime)
        if provider not in self._brief.wishes.providers:
            return ProviderStatus(status=ProviderState.SKIPPED, reason="It was not asked for.")
        space: Space | None = self.spaces.get(provider.name)
        if space is None:
            return ProviderStatus(
                status=ProviderState.UNAVAILABLE, reason=self._workshop.planners.availability(provider).reason
            )
        return ProviderStatus(status=ProviderState.SKIPPED, reason=f"No trial was made: {space.conflict or 'not yet'}.")
