"""What the user asks for, checked as far as it can be before anything is downloaded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
from bench.scenario.schema import Scenario
from bench.search.requested import RequestedOptions, read_requested
from bench.targets.registry import new_target
from bench.targets.runtimes import own_if_installed
from bench.targets.target import Ability, Target

NEEDED_FOR = {
    Metric.CPU_TIME: Ability.CPU_TIME,
    Metric.MEMORY: Ability.MEMORY,
    Metric.DOWNLOAD: Ability.PAGES,
    Metric.WARM_START: Ability.PAGES,
}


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


def read_job(
    scenario: str | Path | Source,
    flags: Flags,
    progress: Progress | None,
    one_call: bool = False,
    target: Target | None = None,
) -> JobSpec:
    """Read a scenario and its flags. With `one_call`, a request is a single call even under `generate` or `stream`.

    `target` is given where it is open already.
    """
    progress, began = progress or Progress(), clock.start_job()
    source = open_scenario(scenario, flags, progress)
    if one_call:
        source = source.as_one_call()
    target = target or new_target(flags.target or source.scenario.target)
    require_abilities(target, source.scenario, bool(flags.command))
    if target.usual_budget_s and "budget" not in source.written:
        with_budget = source.scenario.model_copy(update={"budget": target.usual_budget_s})
        source = replace(
            source, scenario=with_budget, written=source.written | {"budget": f"{target.usual_budget_s:g}s"}
        )
    target.connect(progress)
    progress = target.showing(progress)
    notices = Notices(progress)
    notices.extend(target.warnings)
    requested = read_requested(source, target.machine, notices, target.stack)
    return JobSpec(source, flags, target, requested, notices, progress, began)


def require_abilities(target: Target, scenario: Scenario, has_command: bool) -> None:
    """Refuse what the target cannot run or measure."""
    for metric in scenario.wanted:
        if ability := NEEDED_FOR.get(metric):
            step = "Add --target browser" if ability is Ability.PAGES else "Choose another objective"
            target.require(ability, f"{step}, or remove `{metric}`.")
    if has_command or scenario.server:
        target.require(Ability.COMMANDS, "Leave out `-- COMMAND`, or the target.")
    if scenario.stream:
        target.require(Ability.STREAMS, "Remove `stream` to time single calls, or leave out the target.")
    if scenario.load.rate or (scenario.load.clients or 1) > 1:
        target.require(Ability.LOAD, "Remove `load`, --rate and --clients, or leave out the target.")
    if scenario.custom_ops or any(own.custom_ops for own in scenario.models.values()):
        target.require(Ability.LIBRARIES, "Export the model without them, or leave out the target.")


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
    # A provider's own keys can lie in another library than ORT's.
    asked = [key for key in keys if not key.startswith("ep.")]
    if asked and (unknown := job.target.unknown_entries(runtime, asked)):
        problem = f"ORT ignores keys that it does not know, and {runtime.label} does not seem to know"
        step = "Check the spelling under `session_config`."
        job.notices.add("unknown_config_entry", f"{problem} {', '.join(unknown)}. {step}")
