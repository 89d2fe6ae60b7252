"""The Planner of each provider that works here, and the Plans that every job starts from."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

from bench.core.candidate import Candidate
from bench.core.config import Config
from bench.core.errors import suggest
from bench.core.metric import Metric
from bench.core.passing import CAPTURE_KEYS
from bench.core.plan import CPU_PROVIDER
from bench.core.provider import Context, Provider, Stack, complete
from bench.model.prepared import PreparedModel
from bench.search.availability import Availability, Prober
from bench.search.job_spec import JobSpec, unavailable
from bench.search.joint_planner import JointPlanner
from bench.search.layouts import suggested
from bench.search.planner import Planner, context_for

BASELINE = "baseline"


class Planners:
    def __init__(self, job: JobSpec, prepared: PreparedModel, scratch: Path, install: bool = True) -> None:
        self._job, self._prepared, self._install = job, prepared, install
        self._prober = Prober(job.target, job.runtimes, job.flags.offline, scratch, job.progress)
        self.operators = {operator for model in prepared.models.values() for operator in model.operators}
        self._found: dict[str, Availability] = {}

    def for_job(self, job: JobSpec, prepared: PreparedModel) -> Self:
        """Return Planners for other options or requests on the same model, which know which providers work."""
        other = copy.copy(self)
        other._job, other._prepared = job, prepared
        return other

    def availability(self, provider: Provider) -> Availability:
        if provider.name not in self._found:
            requested = self._job.requested
            settings: Config = {name: own[0] for name, own in requested.limits.get(provider.name, {}).items() if own}
            own = requested.baseline if provider is requested.baseline_provider else settings
            # An option that has no default, such as QNN's backend, may be what the provider needs in order to start.
            needed = {name: own[name] for name, each in provider.options.items() if name in own and each.default == ""}
            # The probe calls it plainly, which a captured graph does not allow.
            needed = {name: value for name, value in needed.items() if name.partition(".")[2] not in CAPTURE_KEYS}
            found = self._found[provider.name] = self._prober.check(provider, needed, self._install)
            if found.runtime:
                self._warn_of_options(provider, found)
        return self._found[provider.name]

    def _warn_of_options(self, provider: Provider, found: Availability) -> None:
        prefix = f"{provider.name}."
        unchecked = {prefix + key for key in provider.unchecked_keys()}
        known = [name for name in provider.options if name.startswith(prefix) and name not in unchecked]
        for name in (prefix + key for key in found.unknown_keys):
            problem = f"{provider.ort_name} does not seem to know `{name}`, and may silently ignore it."
            step = suggest(name, known) if known else "Check it."
            self._job.notices.add("unknown_provider_option", f"{problem} {step}")

    def of(self, provider: Provider) -> Planner:
        found, prepared = self.availability(provider), self._prepared
        if found.runtime is None:
            raise unavailable({provider.name: found.reason})
        job, first = self._job, next(iter(prepared.models.values()))
        wanted = tuple(job.source.scenario.wanted)
        context = Context(job.machine, found.runtime, prepared.workload, found.devices, wanted=wanted)
        context = context_for(first, context)
        self._warn_of_device(provider, context)
        is_applied, baseline = bool(job.flags.command), job.requested.baseline
        planner = Planner(provider, context, first, prepared.gate, Stack(found.runtime.stack), is_applied, baseline)
        if not job.source.model_names:
            return planner
        return JointPlanner(**vars(planner), models=prepared.models, fallback=job.requested.registry.default)

    def _warn_of_device(self, provider: Provider, context: Context) -> None:
        config, notices = complete(provider, {}), self._job.notices
        device, call = provider.device(config, context), provider.call(config, context)
        if device.is_software:
            problem = f"{provider.name} runs on a software adapter, which is the CPU. Its times do not predict a GPU's."
            notices.add("software_adapter", problem)
        if Metric.MEMORY in context.wanted and device.kind != "cpu" and not device.nvml_uuid:
            problem = f"The device memory of {provider.name} cannot be read, so only host memory is counted."
            notices.add("no_device_memory", problem)
        if context.workload.io == "device" and provider.ort_name != CPU_PROVIDER and not call.tensors_on_device:
            problem = f"`io: device` does not apply to {provider.name}, so its times include any copies."
            step = "If ORT has a name for its device type, set it as `device_type` under `providers`."
            notices.add("io_on_host", f"{problem} {step}")

    def baseline(self) -> Candidate:
        requested = self._job.requested
        try:
            plan = self.of(requested.baseline_provider).plan(requested.baseline)
        except ValueError as error:
            raise self._job.source.origin.error(("baseline",), f"{error}. Change it.") from None
        return Candidate(BASELINE, plan, self._prepared.workload, requested.baseline)

    def original(self, level: str) -> Candidate:
        """Return the model as it is, on the CPU and within the allowed CPUs, at one level of graph optimization."""
        provider, layout = self._job.requested.registry.default, suggested(self._job.machine, 1)[0]
        config = complete(provider, layout._asdict() | {"graph_optimization": level})
        # A program's RunOptions can name a device that this Plan does not have.
        workload = self._prepared.workload.called_plainly()
        planner = self.of(provider)
        context = replace(planner.context, runtime=self._job.target.unreduced(planner.context.runtime))
        return Candidate("the original", replace(planner, context=context).plan(config), workload, config)
