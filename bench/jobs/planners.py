"""A planner for each provider that works here, in the runtime where it does."""

from pathlib import Path

from bench.core.config import Config
from bench.core.provider import Context, Provider
from bench.jobs.brief import Brief, unavailable
from bench.jobs.subject import Subject
from bench.runtimes.availability import Availability, Prober
from bench.search.planner import Planner
from bench.search.space import Candidate


class Planners:
    def __init__(self, brief: Brief, subject: Subject, scratch: Path, install: bool = True) -> None:
        self._brief, self._subject, self._install = brief, subject, install
        self._prober = Prober(brief.machine, brief.flags.runtimes, brief.flags.offline, scratch, brief.progress)
        self._found: dict[str, Availability] = {}

    def availability(self, provider: Provider) -> Availability:
        if provider.name not in self._found:
            wishes = self._brief.wishes
            settings: Config = {name: own[0] for name, own in wishes.limits.get(provider.name, {}).items() if own}
            own = wishes.baseline if provider is wishes.baseline_provider else settings
            # An option that has no default, such as QNN's backend, may be what the provider needs in order to start.
            needed = {
                name: own[name] for name, option in provider.options.items() if name in own and option.default == ""
            }
            self._found[provider.name] = self._prober.check(provider, needed, self._install)
        return self._found[provider.name]

    def of(self, provider: Provider) -> Planner:
        found, subject = self.availability(provider), self._subject
        if found.runtime is None:
            raise unavailable({provider.name: found.reason})
        model = subject.model
        context = Context(
            self._brief.machine,
            found.runtime,
            subject.workload,
            found.devices,
            model.tensor_outputs,
            model.control_flow,
            model.operators,
            model.opset,
        )
        return Planner(provider, context, model, subject.custom_ops, subject.gate)

    def baseline(self) -> Candidate:
        wishes = self._brief.wishes
        try:
            return Candidate(wishes.baseline, {}, self.of(wishes.baseline_provider).plan(wishes.baseline))
        except ValueError as error:
            raise self._brief.source.origin.error(("baseline",), f"{error}. Change it.") from None
