"""What every Target with the C worker does: it opens ORT's libraries, and starts the worker on one of them."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.core.errors import could_not_run
from bench.core.failure import WorkerFailure
from bench.core.options import CONFIG_ENTRIES, MARKS
from bench.core.plan import Launch, Runtime, Session
from bench.core.progress import Progress
from bench.core.secrets import with_output
from bench.targets.binaries import held_texts, unknown_keys
from bench.targets.channel import START_TIMEOUT_S, Channel
from bench.targets.native.libraries import Library, library_for
from bench.targets.native.platforms import Platform
from bench.targets.target import Ability, Target
from bench.worker.protocol import RuntimeFacts

ENGINE = "ORT's C API"
# Only a minimal build holds this text.
MINIMAL_BUILD = "ONNX format model is not supported in this build"


class CTarget(Target):
    lacks = frozenset({Ability.COMMANDS, Ability.PAGES})
    stack = "cpp"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._runtimes: dict[str | None, Runtime] = {}
        self._libraries: dict[str, Path] = {}
        """By the labels of their Runtimes."""
        self._unreduced: dict[str, Runtime] = {}

    @property
    @abstractmethod
    def platform(self) -> Platform: ...

    @abstractmethod
    def _start(self, library: Path, environment: Mapping[str, str], owner: str) -> Channel: ...

    def _library(self, spec: str | None, offline: bool, progress: Progress) -> Library:
        return library_for(self.platform, spec, offline, progress)

    def runtime(self, spec: str | None, offline: bool, progress: Progress) -> Runtime:
        if spec not in self._runtimes:
            library = self._library(spec, offline, progress)
            runtime = self._describe(library)
            if runtime.is_minimal:
                self._unreduced[runtime.label] = self.runtime(runtime.version, offline, progress)
            self._libraries[runtime.label] = library.path
            self._runtimes[spec] = self._runtimes[runtime.label] = runtime
        return self._runtimes[spec]

    def unreduced(self, runtime: Runtime) -> Runtime:
        return self._unreduced.get(runtime.label, runtime)

    def for_saving(self, launch: Launch, session: Session) -> tuple[Target, Launch, Session]:
        """ORT lays a graph out for the CPU that it runs on, so the target itself saves it."""
        return self, launch.replace(runtime=self.unreduced(launch.runtime)), session

    def unknown_entries(self, runtime: Runtime, keys: Sequence[str]) -> list[str]:
        return unknown_keys(self._libraries[runtime.label], keys)

    def start_worker(self, launch: Launch, owner: str = "") -> Channel:
        return self._start(self._libraries[launch.runtime.label], launch.environment, owner)

    def _describe(self, library: Library) -> Runtime:
        try:
            with self._start(library.path, {}, "") as worker:
                facts = worker.ask("describe", RuntimeFacts, START_TIMEOUT_S, config_keys=[])
        except WorkerFailure as failure:
            step = "Name another build with --runtime."
            if "GLIBC" in failure.cause:
                step = "Its system is older than that build needs. Name a build for that system with --runtime."
            message = f"{self.name} cannot run {library.distribution}: {failure.cause.rstrip('.')}. {step}"
            raise with_output(could_not_run("runtime_broken", message), failure.last_words) from None
        return Runtime(
            python="",
            distribution=library.distribution,
            version=facts["version"],
            providers=tuple(facts["providers"]),
            # Only Python's binding has ever lacked a global pool.
            config_keys=(*held_texts(library.path, CONFIG_ENTRIES.values()), MARKS["global_thread_pool"]),
            target=self.name,
            stack="cpp",
            is_minimal=bool(held_texts(library.path, [MINIMAL_BUILD])),
        )
