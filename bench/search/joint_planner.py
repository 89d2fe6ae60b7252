"""Resolve the Config of a scenario with `models`: each model is planned on its own, and they share a process."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bench.core.config import Config, Value
from bench.core.machine import count_cores
from bench.core.models import config_of, settings_of
from bench.core.options import SHARING_OPTIONS
from bench.core.plan import Plan
from bench.core.provider import Choices, Provider
from bench.core.variant import BUILT
from bench.scenario.model import Model
from bench.search.planner import Planner, context_for

# What a session sets for a pool of its own.
POOL_TUNING = ("spin_duration_us", "spin_backoff_max", "dynamic_block_base")
POOL_OPTIONS = ("intra_threads", "execution_mode", "inter_threads", "spinning", *POOL_TUNING)


@dataclass(frozen=True)
class JointPlanner(Planner):
    models: dict[str, Model] = field(kw_only=True)
    fallback: Provider = field(kw_only=True)

    def choices(self) -> Choices:
        """A variant suits one model, and so is never tried on all at once."""
        options, cores = self.provider.options, count_cores(self.context.machine.usable)
        found: dict[str, Sequence[Value]] = {option.name: (True,) for option in SHARING_OPTIONS}
        for model in self.models:
            providers = () if self.provider is self.fallback else (self.fallback.name,)
            own = {"provider": providers, **self._planner_of(model, self.provider).choices()}
            own["intra_threads"] = sorted({1, max(1, cores // 2), cores}) if self.provider.computes_on_cpu else ()
            for name, values in own.items():
                found[f"{model}.{name}"] = values
                if name in options and name not in (*BUILT, "intra_threads") and not options[name].lossy:
                    found.setdefault(name, values)
        return found

    def remedies(self) -> list[tuple[str, Value]]:
        """The first session of a process decides whether its calling thread flushes denormals, so all must."""
        own = ((model, *each) for model in self.models for each in self._planner_of(model, self.provider).remedies())
        return [(f"{model}.{name}" if name in BUILT else name, value) for model, name, value in own]

    def plan(self, config: Config) -> Plan:
        own = [name for name in config if name != "provider" and self.provider.options[name].model]
        pooled = [name for name in own if self.provider.options[name].plain_name in POOL_OPTIONS]
        if pooled and config.get("global_thread_pool"):
            raise ValueError(f"`{pooled[0]}` needs a per-session thread pool, and `global_thread_pool` is set")
        if config.get("global_thread_pool") and any(map(config.get, POOL_TUNING)):
            raise ValueError("ORT's Python API can set only the size of a global thread pool")
        parts = {}
        for model in self.models:
            is_moved = settings_of(model, config)["provider"] != self.provider.name
            provider = self.fallback if is_moved else self.provider
            parts[model] = self._planner_of(model, provider).plan(config_of(model, provider, config))
        launch = max(parts.values(), key=lambda part: part.can_fall_back).launch
        plan = Plan(launch=launch, sessions={name: part.leading for name, part in parts.items()}, has_names=True)
        if plan.provider != self.provider.ort_name:
            raise ValueError(f"no model is left on {self.provider.name}")
        shared = [(part.launch.replicas, part.launch.global_threads) for part in parts.values()]
        if shared.count(shared[0]) < len(shared):
            raise ValueError("models that share CPUs under `affinity` need the same `intra_threads`")
        # A variable holds for the whole process, so one model's must not turn off another's TF32.
        wanted = [part.launch.environment.items() for part in parts.values() if part.provider == plan.provider]
        environment = dict(item for item in wanted[0] if all(item in own for own in wanted))
        return self._expressible(plan.with_launch(environment=environment))

    def _planner_of(self, model: str, provider: Provider) -> Planner:
        workload = self.context.workload
        context = replace(self.context, workload=workload.parts[model].replace(load=workload.load))
        gate = self.gate.models.get(model) if self.gate and self.gate.models else self.gate
        own = self.models[model]
        is_deployed_here = settings_of(model, self.baseline).get("provider") == provider.name
        baseline = config_of(model, provider, self.baseline) if is_deployed_here else {}
        return Planner(provider, context_for(own, context), own, gate, self.stack, self.is_applied, baseline)
