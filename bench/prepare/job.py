"""What the user asks for, checked as far as it can be before anything is downloaded."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.core import clock
from bench.core.errors import BenchError, could_not_run
from bench.core.machine import Machine
from bench.core.plan import Runtime
from bench.core.progress import Notices, Progress
from bench.machine.detect import detect
from bench.prepare.decoder_files import with_decoder_files
from bench.prepare.model import PreparedModel, prepare_model
from bench.prepare.model_folders import with_model_files
from bench.prepare.requested import RequestedOptions, read_requested
from bench.race.criteria import Criteria
from bench.runtimes.describe import own_if_installed, unknown_entries
from bench.scenario.fields import resolve_path
from bench.scenario.flags import Flags, read_source
from bench.scenario.loader import Source


@dataclass(frozen=True)
class JobSpec:
    source: Source
    flags: Flags
    machine: Machine
    requested: RequestedOptions
    notices: Notices
    progress: Progress
    began: float
    """By the clock that budgets run on."""
    command_s: float | None = None
    """What the user's command took when it was recorded."""

    def prepare_model(self, folder: Path, with_labels: bool = False) -> PreparedModel:
        """Its requests are saved in `folder`."""
        return prepare_model(self.source, folder, self.flags.offline, self.notices, self.progress, None, with_labels)

    @property
    def runtimes(self) -> Sequence[str]:
        """The only ones to use, if any are named."""
        named = self.source.scenario.runtime
        if self.flags.runtimes or not named:
            return self.flags.runtimes
        is_path = bool(re.search(r"[/\\]", named))
        return [str(resolve_path(named, self.source.origin.folder)) if is_path else own_if_installed(named)]

    @property
    def criteria(self) -> Criteria:
        scenario = self.source.scenario
        return Criteria(scenario.objective, scenario.threshold, scenario.constraints.limits)


def read_job(target: str | Path | Source, flags: Flags, progress: Progress | None, one_call: bool = False) -> JobSpec:
    """With `one_call`, a request is a single call also under `generate` or `stream`."""
    progress, began = progress or Progress(), clock.start_job()
    source, machine, notices = open_scenario(target, flags, progress), detect(), Notices(progress)
    source = source.as_one_call() if one_call else source
    return JobSpec(source, flags, machine, read_requested(source, machine, notices), notices, progress, began)


def open_scenario(target: str | Path | Source, flags: Flags, progress: Progress) -> Source:
    """A Source has been read and permitted already."""
    if isinstance(target, Source):
        return target
    source = with_model_files(read_source(target, flags), flags.offline, progress)
    return with_decoder_files(source, flags.offline, progress)


def unavailable(reasons: Mapping[str, str | None]) -> BenchError:
    message = "\n".join(f"{name} cannot be used here. {reason}" for name, reason in reasons.items())
    return could_not_run("provider_unavailable", message)


def require_a_provider(job: JobSpec, searched: bool = True) -> None:
    """From the hardware alone, so that nothing is downloaded in vain."""
    for group in (*[job.requested.providers] * searched, [job.requested.baseline_provider]):
        reasons = {provider.name: provider.ruled_out(job.machine) for provider in group}
        if all(reasons.values()) and not any(provider.is_tried_anyway for provider in group):
            raise unavailable(reasons)


def warn_of_unknown_entries(job: JobSpec, runtime: Runtime) -> None:
    keys = dict.fromkeys(key for own in job.source.parts.values() for key in own.scenario.session_config)
    if unknown := unknown_entries(runtime, [*keys]):
        problem = (
            f"ORT ignores keys that it does not know, and {runtime.label} does not seem to know {', '.join(unknown)}."
        )
        job.notices.add("unknown_config_entry", f"{problem} Check the spelling under `session_config`.")
