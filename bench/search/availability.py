"""Which providers work here, and in which runtime. Being compiled in proves nothing, so each runs a tiny model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench.core.candidate import Candidate
from bench.core.config import Config
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure, gist
from bench.core.passing import PassingProvider
from bench.core.plan import CPU_PROVIDER, Device, Launch, Plan, Runtime
from bench.core.progress import Progress
from bench.core.provider import Context, Provider
from bench.core.workload import Workload
from bench.targets.channel import START_TIMEOUT_S
from bench.targets.environments import locate
from bench.targets.launcher import Launcher
from bench.targets.one_node import one_node
from bench.targets.schedule import Timing
from bench.targets.target import Target
from bench.worker.protocol import ProviderFacts


@dataclass(frozen=True)
class Availability:
    runtime: Runtime | None = None
    devices: tuple[str, ...] = ()
    reason: str | None = None
    """Why it cannot be used, and how to fix that."""
    untried: bool = False
    """Whether it may well work: all that it lacks is an environment that bench can make, or a try."""
    is_absent: bool = False
    """Whether it was not even started, for lack of its hardware or of a build that holds it."""
    unknown_keys: tuple[str, ...] = ()
    """The scenario's options for it that its binaries do not hold."""

    @property
    def status(self) -> str:
        if self.runtime:
            return "usable"
        return "untried" if self.untried else "unavailable"


class Prober:
    def __init__(self, target: Target, specs: Sequence[str], offline: bool, scratch: Path, progress: Progress) -> None:
        """Only the runtimes in `specs` are tried. With none, bench's own is, and then one made for the provider."""
        self._target, self._machine = target, target.machine
        self._offline, self._scratch, self._progress = offline, scratch, progress
        self._given = [target.runtime(spec, offline, progress) for spec in specs]

    @cached_property
    def host(self) -> Runtime:
        return self._target.runtime(None, self._offline, self._progress)

    def check(self, provider: Provider, settings: Config | None = None, install: bool = True) -> Availability:
        """Find a runtime in which the provider works. `settings` are options that it may need in order to start."""
        if (reason := provider.ruled_out(self._machine)) and not provider.is_tried_anyway:
            return Availability(reason=reason, is_absent=True)
        config = {name: option.default for name, option in provider.options.items()} | (settings or {})
        for runtime in self._given or [self.host]:
            if (found := self._try(provider, config, runtime)).runtime:
                return found
        requirements = () if self._given or reason else provider.requirements(self._machine)
        if not requirements:
            return Availability(reason=reason) if reason else found
        if not install and not locate(requirements).ready:
            step = f"`bench runtimes prepare {provider.name}` installs it, and so does the first run"
            wheels = " and ".join(each for each in requirements if each.startswith("onnxruntime")) or requirements[0]
            return Availability(reason=f"It needs {wheels}: {step}.", untried=True)
        try:
            return self._try(provider, config, self._target.install(requirements, self._offline, self._progress))
        except BenchError as error:
            return Availability(reason=f"{error.message} {provider.install_remedy}".strip())

    def _try(self, provider: Provider, config: Config, runtime: Runtime) -> Availability:
        if provider.ort_name == CPU_PROVIDER:
            return Availability(runtime)
        model, workload = self._probe_model
        context = Context(self._machine, runtime, workload)
        session = provider.session(config, context)
        entry = session.providers[0]
        if isinstance(provider, PassingProvider) and provider.plugin and entry.module:
            if not any(installed.startswith(provider.plugin[0]) for installed in runtime.plugins):
                step = f"Install {provider.requirements(self._machine)[-1]} beside it, or leave out --runtime."
                return Availability(reason=f"{runtime.label} has no plug-in for {provider.ort_name}. {step}")
        elif provider.ort_name not in runtime.providers and not entry.library:
            wheels = provider.requirements(self._machine)
            step = f"Add --runtime '{wheels[0]}'." if wheels else provider.remedy("", self._machine)
            reason = f"{runtime.label} does not include {provider.ort_name}. {step}"
            return Availability(reason=reason, is_absent=not wheels)
        if runtime.is_minimal:  # It cannot load the probe's model, so the first trial has to tell.
            return Availability(runtime)
        session = session.replace(model=str(model), cache_dir=str(self._scratch / "probe-cache"))
        launch = Launch(runtime=runtime, environment=provider.environment(config, context))
        # A browser is started with its GPU only for a Plan that needs it.
        plan = Plan.of_session(launch.replace(device=Device(kind="accelerator")), session)
        launcher = Launcher(self._target, self._scratch, Timing(load_timeout_s=START_TIMEOUT_S))
        self._progress.stage(f"Trying {provider.name} in {runtime.label}")
        try:
            with launcher.started(Candidate(provider.name, plan, workload)) as replicas:
                asked = {"query": provider.device_query, "keys": [*provider.unchecked_keys()]}
                facts = replicas.ask("describe_provider", ProviderFacts, entry=entry.model_dump(), **asked)
        except WorkerFailure as failure:
            # Where a library is missing, ORT only logs that, and goes on without the provider.
            logged = [line for line in failure.log.splitlines() if "[E:" in line]
            cause = gist(logged[0].partition("] ")[2] if logged else failure.cause).rstrip(".")
            step = provider.remedy(f"{failure.log}\n{failure.cause}", self._machine)
            return Availability(reason=f"It did not start in {runtime.label}: {cause}. {step}")
        return Availability(runtime, tuple(facts["devices"]), unknown_keys=tuple(facts["unknown_keys"]))

    @cached_property
    def _probe_model(self) -> tuple[Path, Workload]:
        """The probe's model is a convolution, since cuDNN is loaded only when one runs."""
        return one_node(self._scratch, "Conv", (1, 1, 4, 4), (1, 1, 1, 1))
