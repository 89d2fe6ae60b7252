"""What the user asks for, checked as far as it can be before anything is downloaded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.core import clock
from bench.core.errors import BenchError, could_not_run
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.plan import Runtime
from bench.core.progress import Notices, Progress
from bench.core.provider import Provider
from bench.model.prepared import PreparedModel, prepare_model
from bench.quality.tolerance import Tolerance
from bench.race.criteria import Criteria
from bench.requests.feeds import Reading
from bench.requests.generation_files import with_decoder_files
from bench.requests.samples.model_files import ModelFiles
from bench.scenario.fields import resolve_path
from bench.scenario.flags import Flags, read_source
from bench.scenario.loader import Source
from bench.scenario.model import Model
from bench.scenario.model_folders import with_model_files
from bench.search.requested import RequestedOptions, read_requested
from bench.targets.registry import open_target
from bench.targets.runtimes import own_if_installed, unknown_entries
from bench.targets.target import Ability, Target


@dataclass(frozen=True)
class JobSpec:
    source: Source
    flags: Flags
    target: Target
    requested: RequestedOptions
    notices: Notices
    progress: Progress
    began: float
    """This is when the job began, by the clock that budgets run on."""
    command_s: float | None = None
    """What the user's command took when it was recorded."""

    @property
    def machine(self) -> Machine:
        return self.target.machine

    def prepare_model(
        self, folder: Path, with_labels: bool = False, models: dict[str, Model] | None = None
    ) -> PreparedModel:
        """Read the model and save its requests in `folder`. `with_labels` is for a job that reports the task metric."""
        files = ModelFiles(self.source, self.flags.offline, self.progress)
        return prepare_model(self.source, folder, Reading(files, self.notices, with_labels, self.target), models)

    @property
    def runtimes(self) -> Sequence[str]:
        """If any runtimes are named, these are the only ones to use."""
        named = self.source.scenario.runtime
        if self.flags.runtimes or not named:
            return self.flags.runtimes
        is_path = bool(re.search(r"[/\\]", named))
        return [str(resolve_path(named, self.source.origin.folder)) if is_path else own_if_installed(named)]

    @property
    def program_words(self) -> Sequence[str]:
        """The command on whose whole runs a result is confirmed. A server is not one: it is what the job times."""
        return () if self.source.scenario.server else self.flags.command

    @property
    def changes_options(self) -> bool:
        """Whether it sets or varies an option, beside the number of replicas."""
        return bool({*self.flags.settings, *self.source.scenario.vary} - {"replicas", "rate", "clients"})

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(**dict(self.source.scenario.tolerance))

    @property
    def criteria(self) -> Criteria:
        scenario = self.source.scenario
        return Criteria(scenario.objective, scenario.threshold, scenario.constraints.limits)


def read_job(scenario: str | Path | Source, flags: Flags, progress: Progress | None, one_call: bool = False) -> JobSpec:
    """Read a scenario and its flags. With `one_call`, a request is a single call even under `generate` or `stream`."""
    progress, began = progress or Progress(), clock.start_job()
    target, source, notices = open_target(flags.target), open_scenario(scenario, flags, progress), Notices(progress)
    if one_call:
        source = source.as_one_call()
    if Metric.CPU_TIME in source.scenario.wanted:
        target.require(Ability.CPU_TIME, "Choose another objective, or remove that constraint.")
    return JobSpec(source, flags, target, read_requested(source, target.machine, notices), notices, progress, began)


def open_scenario(scenario: str | Path | Source, flags: Flags, progress: Progress) -> Source:
    """Read a scenario with its model's files. A Source has been read and permitted already."""
    if isinstance(scenario, Source):
        return scenario
    return with_files(read_source(scenario, flags), flags.offline, progress)


def with_files(source: Source, offline: bool, progress: Progress) -> Source:
    """Write a model's folder out as the files that it stands for."""
    return with_decoder_files(with_model_files(source, offline, progress), offline, progress)


def unavailable(reasons: Mapping[str, str | None]) -> BenchError:
    message = "\n".join(f"{name} cannot be used here. {reason}" for name, reason in reasons.items())
    return could_not_run("provider_unavailable", message)


def require_a_provider(job: JobSpec, searched: bool = True) -> None:
    """Refuse providers that the hardware alone rules out, so that nothing is downloaded in vain."""
    baseline: Sequence[Provider] = [job.requested.baseline_provider]
    groups = [job.requested.providers, baseline] if searched else [baseline]
    for group in groups:
        reasons = {provider.name: provider.ruled_out(job.machine) for provider in group}
        if all(reasons.values()) and not any(provider.is_tried_anyway for provider in group):
            raise unavailable(reasons)


def warn_of_unknown_entries(job: JobSpec, runtime: Runtime) -> None:
    keys = dict.fromkeys(key for own in job.source.parts.values() for key in own.scenario.session_config)
    if unknown := unknown_entries(job.target, runtime, [*keys]):
        problem = f"ORT ignores keys that it does not know, and {runtime.label} does not seem to know"
        step = "Check the spelling under `session_config`."
        job.notices.add("unknown_config_entry", f"{problem} {', '.join(unknown)}. {step}")
