"""Resolve a Config to a Plan, in the runtime where its provider works. Configs that do the same get equal Plans."""

from dataclasses import dataclass, field, replace

from bench.core.accuracy import Gate
from bench.core.config import Config, Value
from bench.core.disk import cache_dir
from bench.core.options import CONFIG_ENTRIES, GRAPH_LEVELS, MARKS, ORT_DEFAULTS, SPINNING_ENTRIES, EntryOption
from bench.core.plan import Call, Launch, Plan, ProviderEntry, Session
from bench.core.provider import Choices, Context, Provider, Stack, complete, is_kept_from_baseline
from bench.core.record import fingerprint
from bench.core.variant import BAKED_FORMATS, COMPILED, REPAIRS, Stage, TradeOff, file_of, repair_value
from bench.model.variant_stages import stages_for
from bench.scenario.model import Model
from bench.search.layouts import layout_of, place
from bench.search.stacks import inexpressible


@dataclass(frozen=True)
class Planner:
    provider: Provider
    context: Context
    model: Model
    gate: Gate | None = None
    stack: Stack = Stack.PYTHON
    is_applied: bool = False
    """Whether the user's program goes on calling its sessions in its own way."""
    baseline: Config = field(default_factory=dict)
    """What is deployed today."""

    def choices(self) -> Choices:
        own: Choices = {"selective": (self.gate is not None,), "repair": self._repairs()}
        return {**own, **self.provider.choices(self.context)}

    def remedies(self) -> list[tuple[str, Value]]:
        """List the changes that the provider and the model's slow patterns call for, to be tried before any other."""
        flushes = "denormal_weights" in self.model.patterns and "denormal_as_zero" in self.choices()
        repairs = [("repair", value) for value in self._repairs() if not flushes or value != "denormal_weights"]
        flushing: list[tuple[str, Value]] = [("denormal_as_zero", True)] if flushes else []
        return [*self.provider.first_tries(self.context), *flushing, *repairs]

    def _repairs(self) -> list[str]:
        """List the exact repairs together, then with each lossy one, and then alone, in case one does harm."""
        found = [name for name in self.model.patterns if name != "signed_activations" or self.context.machine.is_x86]
        exact = [name for name in found if REPAIRS[name] is TradeOff.NONE]
        lossy = [name for name in found if REPAIRS[name] is TradeOff.ACCURACY]
        sets = [exact, *([*exact, name] for name in lossy), *([name] for name in exact)]
        return [*dict.fromkeys(repair_value(names) for names in sets if names)]

    def plan(self, config: Config) -> Plan:
        """Resolve a Config. Raises ValueError where it cannot be run as written here."""
        provider, context = self.provider, self.context
        threads, replicas = place(layout_of(config), context.machine)
        if not provider.uses_ort_threads:
            replicas = tuple(replica.replace(pins=()) for replica in replicas)
        config = complete(provider, config | {"intra_threads": threads} | self._loadable(config))
        # One inter-op thread is sequential to ORT, except that it stops the default pool from pinning itself.
        if config.get("inter_threads") == 1 and threads:
            config = complete(provider, config | {"execution_mode": "sequential"})
        if conflict := provider.conflict(config, context):
            raise ValueError(conflict)
        for name, key in MARKS.items():
            if config.get(name) and key not in context.runtime.config_keys:
                raise ValueError(f"{context.runtime.label} does not have `{name}`")

        launch = Launch(
            runtime=context.runtime,
            device=provider.device(config, context),
            environment=provider.environment(config, context),
            replicas=replicas,
            global_threads=threads if config.get("global_thread_pool") else None,
            shared_arena=bool(config.get("shared_arena")),
        )
        shrinks_arena = bool(config.get("arena_shrinkage"))
        if shrinks_arena and not context.workload.takes_run_options:
            raise ValueError("`arena_shrinkage` cannot be combined with `run_options` or `generate`")
        variant = stages_for(config, self.model.sha256, context, self.gate, self._compiler(config, launch))
        reduced = [option for name, option in provider.options.items() if option.is_lossy(config.get(name))]
        kept = [option for option in reduced if is_kept_from_baseline(option, config[option.name], self.baseline)]
        defaults = provider.ort_defaults(config)
        plan = Plan.of_session(
            launch,
            self._session(config, launch, variant),
            variant=variant,
            call=self._batched(provider.call(config, context).replace(shrinks_arena=shrinks_arena), config),
            lossy=reduced != kept,
            keeps_reduced_precision=bool(kept),
            rounds_by_default=bool(kept) and all(config[own.name] == defaults.get(own.name) for own in kept),
        )
        if conflict := context.workload.conflict(config, plan.call):
            raise ValueError(conflict)
        if self.is_applied and not self._calls_as_the_program(plan.call):
            raise ValueError("apply() cannot change how a program calls its sessions")
        return self._expressible(plan)

    def _loadable(self, config: Config) -> Config:
        """A minimal build of ORT loads only ORT format, so there that takes the place of the plain file."""
        if not self.context.runtime.is_minimal or config["format"] in ("ort", "ort_runtime"):
            return {}
        if config["format"] != "onnx":
            raise ValueError("a minimal build of ORT loads only ORT format")
        return {"format": "ort"}

    def _batched(self, call: Call, config: Config) -> Call:
        workload, size = self.context.workload, int(config["max_batch"])
        if size == 1 or not (workload.load.rate or workload.batching):
            return call
        if workload.batching is None:
            if config["max_wait_us"] or workload.needs_command:
                raise ValueError("the batcher needs one model, whose inputs all start with a batch dimension")
            return call.replace(max_batch=size, stacks_rows=workload.stacks_rows)
        if call.io_binding or call.shrinks_arena or config["fixed_dims"]:
            raise ValueError("the batcher cannot be combined with I/O binding, `arena_shrinkage` or `fixed_dims`")
        padding = {"padded": workload.batching.padded, "padded_lengths": workload.batching.padded_lengths}
        return call.replace(
            max_batch=size, stacks_rows=True, batcher=True, max_wait_us=config["max_wait_us"], **padding
        )

    @property
    def _is_the_baselines_provider(self) -> bool:
        return self.baseline.get("provider") == self.provider.name

    def _calls_as_the_program(self, call: Call) -> bool:
        """A program that captures a graph binds its tensors itself."""
        captures = self._is_the_baselines_provider and self.provider.call(self.baseline, self.context).graph_capture
        has_own_batches = call.max_batch > 1 and not call.batcher
        return not (has_own_batches or call.shrinks_arena) and call.io_binding == call.graph_capture == captures

    def _entries(self, own: Session) -> tuple[ProviderEntry, ...]:
        """Add the scenario's `provider_options`. A Config overrides them only for the first provider."""
        given = {name: dict[str, Value](options) for name, options in self.model.provider_options.items()}
        first, *behind = own.providers
        first = first.replace(options=given.get(first.name, {}) | first.options)
        if self._is_the_baselines_provider:
            deployed = self.provider.session(self.baseline, self.context).providers[0]
            first = first.replace(unset=tuple(key for key in deployed.options if key not in first.options))
        return first, *(entry.replace(options=entry.options | given.get(entry.name, {})) for entry in behind)

    def _compiler(self, config: Config, launch: Launch) -> object:
        """Return all that a compiled model is tied to, beside the runtime and the CPU."""
        if config["format"] != COMPILED:
            return None
        own = self.provider.session(config, self.context)
        if own.uses_cache:
            raise ValueError("`format: compiled` cannot be combined with the provider's own cache")
        return own.replace(providers=self._entries(own)).model_dump(), launch.device.model_dump(), launch.environment

    def _expressible(self, plan: Plan) -> Plan:
        if lacking := inexpressible(self.stack, plan):
            raise ValueError(f"{self.stack} cannot express {lacking[0]}")
        return plan

    def _session(self, config: Config, launch: Launch, variant: tuple[Stage, ...]) -> Session:
        own, machine = self.provider.session(config, self.context), self.context.machine
        level = "disabled" if config["format"] in BAKED_FORMATS else str(config["graph_optimization"])
        entries = [option.name for option in self.provider.options.values() if isinstance(option, EntryOption)]
        listed = {name: str(config[name]) for name in entries if config.get(name)}
        session = own.replace(
            model=str(file_of(variant[-1]) if variant else self.model.path),
            providers=self._entries(own),
            only_session=self.model.only_session,
            from_bytes=config.get("load_from") == "bytes",
            options=_session_options(config, level) | own.options,
            config_entries=dict(self.model.config_entries) | listed | _config_entries(config) | own.config_entries,
            custom_ops=self.model.custom_ops,
        )
        if not session.uses_cache:
            return session
        device = (launch.device.model_dump(), launch.environment, machine.nvidia.driver, machine.cpu_model)
        runtime = (launch.runtime.label, launch.runtime.requirements, *launch.runtime.plugins)
        key = fingerprint(self.model.sha256, session.model_dump(), runtime, device)
        return session.replace(cache_dir=str(cache_dir("engines") / key))


def _session_options(config: Config, level: str) -> dict[str, Value]:
    options = {"intra_op_num_threads": config["intra_threads"], "inter_op_num_threads": config.get("inter_threads", 0)}
    options["execution_mode"] = f"ORT_{str(config['execution_mode']).upper()}"
    options |= {"graph_optimization_level": GRAPH_LEVELS[level], "enable_cpu_mem_arena": config["memory_arena"]}
    options["enable_mem_pattern"] = config.get("memory_pattern", True)
    if config.get("global_thread_pool"):
        options |= {"use_per_session_threads": False, "intra_op_num_threads": 0}
    return {name: value for name, value in options.items() if value != ORT_DEFAULTS.get(name)}


def _config_entries(config: Config) -> dict[str, str]:
    entries = {key: str(int(config[name])) for name, key in CONFIG_ENTRIES.items() if config.get(name)}
    if config["format"] == "ort_runtime":
        entries["session.enable_saved_runtime_optimizations"] = "1"
    if config.get("spinning") is False:
        keys = SPINNING_ENTRIES if config["execution_mode"] == "parallel" else SPINNING_ENTRIES[:1]
        entries |= dict.fromkeys(keys, "0")
    return entries


def context_for(model: Model, context: Context) -> Context:
    facts = ("tensor_outputs", "control_flow", "operators", "opset", "patterns", "weight_bits")
    return replace(context, **{name: getattr(model, name) for name in facts})
