"""Resolve a Config to a Plan, in the runtime where its provider works. Configs that do the same get equal Plans."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.core.accuracy import Gate
from bench.core.config import Config, Value
from bench.core.options import CONFIG_ENTRIES, GRAPH_LEVELS, ORT_DEFAULTS
from bench.core.plan import Launch, Plan, Session
from bench.core.provider import Context, Provider, Stack, complete
from bench.core.record import fingerprint
from bench.core.variant import Stage
from bench.execution.candidate import Candidate
from bench.files.disk import cache_dir
from bench.machine.layouts import layout_of, place, suggested
from bench.prepare.job import JobSpec, unavailable
from bench.prepare.model import PreparedModel
from bench.prepare.stacks import inexpressible
from bench.runtimes.availability import Availability, Prober
from bench.scenario.model import Model
from bench.variants.stages import file_of, stages_for

BASELINE = "baseline"


@dataclass(frozen=True)
class Planner:
    provider: Provider
    context: Context
    model: Model
    custom_ops: tuple[str, ...] = ()
    gate: Gate | None = None
    stack: Stack = Stack.PYTHON

    def plan(self, config: Config) -> Plan:
        """Raises ValueError where the Config cannot be run truthfully here."""
        provider, context = self.provider, self.context
        threads, replicas = place(layout_of(config), context.machine)
        if not provider.uses_ort_threads:
            replicas = tuple(replica.replace(pins=()) for replica in replicas)
        config = complete(provider, config | {"intra_threads": threads})
        # One inter-op thread is sequential to ORT, except that it stops the default pool from pinning itself.
        if config.get("inter_threads") == 1 and threads:
            config = complete(provider, config | {"execution_mode": "sequential"})
        if conflict := provider.conflict(config, context) or self._unknown_entry(config):
            raise ValueError(conflict)

        launch = Launch(
            runtime=context.runtime,
            device=provider.device(config, context),
            environment=provider.environment(config, context),
            replicas=replicas,
        )
        max_batch = config["max_batch"] if context.workload.load.rate else 1
        variant = stages_for(config, self.model.sha256, context, self.gate)
        plan = Plan(
            variant=variant,
            launch=launch,
            session=self._session(config, launch, variant),
            call=provider.call(config, context).replace(max_batch=max_batch),
            lossy=any(config.get(name) in option.lossy for name, option in provider.options.items()),
        )
        if lacking := inexpressible(self.stack, plan):
            raise ValueError(f"{self.stack} cannot express {lacking[0]}")
        return plan

    def _unknown_entry(self, config: Config) -> str | None:
        runtime = self.context.runtime
        unknown = [name for name, key in CONFIG_ENTRIES.items() if config.get(name) and key not in runtime.config_keys]
        return f"{runtime.label} does not have `{unknown[0]}`" if unknown else None

    def _session(self, config: Config, launch: Launch, variant: tuple[Stage, ...]) -> Session:
        own, machine = self.provider.session(config, self.context), self.context.machine
        # In these formats the optimizations are baked into the file, and are not run again when it loads.
        level = "disabled" if config["format"] in ("optimized", "ort") else str(config["graph_optimization"])
        session = own.replace(
            model=str(file_of(variant[-1]) if variant else self.model.path),
            from_bytes=config.get("load_from") == "bytes",
            options=_session_options(config, level) | own.options,
            config_entries=_config_entries(config) | own.config_entries,
            custom_ops=self.custom_ops,
        )
        if not session.uses_cache:
            return session
        device = (launch.device.model_dump(), launch.environment, machine.nvidia.driver, machine.cpu_model)
        runtime = (launch.runtime.label, launch.runtime.requirements)
        key = fingerprint(self.model.sha256, session.model_dump(), runtime, device)
        return session.replace(cache_dir=str(cache_dir("engines") / key))


def _session_options(config: Config, level: str) -> dict[str, Value]:
    options = {"intra_op_num_threads": config["intra_threads"], "inter_op_num_threads": config.get("inter_threads", 0)}
    options["execution_mode"] = f"ORT_{str(config['execution_mode']).upper()}"
    options |= {"graph_optimization_level": GRAPH_LEVELS[level], "enable_cpu_mem_arena": config["memory_arena"]}
    options["enable_mem_pattern"] = config.get("memory_pattern", True)
    return {name: value for name, value in options.items() if value != ORT_DEFAULTS[name]}


def _config_entries(config: Config) -> dict[str, str]:
    entries = {key: str(int(config[name])) for name, key in CONFIG_ENTRIES.items() if config.get(name)}
    if config["format"] == "ort_runtime":
        entries["session.enable_saved_runtime_optimizations"] = "1"
    if config.get("spinning") is False:
        entries["session.intra_op.allow_spinning"] = "0"
        if config["execution_mode"] == "parallel":
            entries["session.inter_op.allow_spinning"] = "0"
    return entries


class Planners:
    def __init__(self, job: JobSpec, prepared: PreparedModel, scratch: Path, install: bool = True) -> None:
        self._job, self._prepared, self._install = job, prepared, install
        self._prober = Prober(job.machine, job.flags.runtimes, job.flags.offline, scratch, job.progress)
        self.operators = prepared.model.operators
        self._found: dict[str, Availability] = {}

    def for_job(self, job: JobSpec, prepared: PreparedModel) -> Self:
        """For other options or requests on the same model. It knows already which providers work."""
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
            self._found[provider.name] = self._prober.check(provider, needed, self._install)
        return self._found[provider.name]

    def of(self, provider: Provider) -> Planner:
        found, prepared = self.availability(provider), self._prepared
        if found.runtime is None:
            raise unavailable({provider.name: found.reason})
        model = prepared.model
        graph = model.tensor_outputs, model.control_flow, model.operators, model.opset
        context = Context(self._job.machine, found.runtime, prepared.workload, found.devices, *graph)
        return Planner(provider, context, model, prepared.custom_ops, prepared.gate)

    def baseline(self) -> Candidate:
        requested = self._job.requested
        try:
            plan = self.of(requested.baseline_provider).plan(requested.baseline)
        except ValueError as error:
            raise self._job.source.origin.error(("baseline",), f"{error}. Change it.") from None
        return Candidate(BASELINE, plan, self._prepared.workload, requested.baseline)

    def original(self, level: str) -> Candidate:
        """The model as it is, on the CPU and within the allowed CPUs, at one level of graph optimization."""
        provider, layout = self._job.requested.registry.default, suggested(self._job.machine, 1)[0]
        config = complete(provider, layout._asdict() | {"graph_optimization": level})
        return Candidate("the original", self.of(provider).plan(config), self._prepared.workload, config)
