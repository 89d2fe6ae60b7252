"""What every browser Target does: it runs onnxruntime-web in pages that bench serves."""

import gzip
import re
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from pathlib import Path
from urllib.parse import quote

import msgspec

from bench.core.errors import could_not_run
from bench.core.failure import WorkerFailure
from bench.core.machine import WASM, Machine, Nvidia
from bench.core.options import GRAPH_LEVELS, MARKS
from bench.core.plan import CPU_PROVIDER, Launch, Plan, Runtime, Session
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.core.secrets import with_output
from bench.targets import npm
from bench.targets.binaries import held_texts
from bench.targets.browser.page import Page
from bench.targets.browser.server import PageServer
from bench.targets.channel import START_TIMEOUT_S
from bench.targets.loading import weight_files
from bench.targets.local import LocalTarget
from bench.targets.schedule import Pace
from bench.targets.target import Ability, Target

WEBGPU_PROVIDER = "WebGpuExecutionProvider"
PACKAGE = npm.Package("onnxruntime-web", r"dist/ort(\.(wasm|webgpu)\.min\.mjs|-wasm-simd-threaded[a-z.]*\.(mjs|wasm))")
NEVER = frozenset({Ability.CPU_TIME, Ability.COMMANDS, Ability.LOAD, Ability.STREAMS, Ability.LIBRARIES})
# The words of a user agent that name a browser. Most browsers also name those after their own.
BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "FxiOS": "Firefox", "Chrome": "Chrome", "CriOS": "Chrome"}
BROWSERS |= {"Version": "Safari"}
GZIP_LEVEL, GZIP_PART_BYTES = 6, 1 << 22


class Adapter(msgspec.Struct):
    name: str
    is_software: bool


class BrowserFacts(msgspec.Struct):
    user_agent: str
    cpus: int
    is_isolated: bool
    adapter: Adapter | None

    @property
    def engine(self) -> str:
        versions = ((name, re.search(rf"{word}[A-Za-z]*/(\d+)", self.user_agent)) for word, name in BROWSERS.items())
        engine = next((f"{name} {found[1]}" for name, found in versions if found), "an unknown browser")
        return engine if self.is_isolated else f"{engine}, not cross-origin isolated"


class Browser(Target):
    stack = "web"
    # A browser first compiles WebAssembly quickly, and then again what turns out to be hot. That takes a CPU from ORT.
    least_warm_up_s = 1.5
    usual_budget_s = 180.0

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._server: PageServer | None = None
        self._runtimes: dict[str | None, Runtime] = {}

    @property
    def pace(self) -> Pace:
        """Just after a browser is thawed, two threads are slower than one, where in a steady loop they are faster."""
        return Pace(least_block_s=0.4)

    @property
    def server(self) -> PageServer:
        if self._server is None:
            self._server = self._new_server()
            # A job can fail before it has reserved the target. The collector can run in the server's own thread.
            closing = threading.Thread(target=self._server.close, daemon=True)
            weakref.finalize(self, closing.start).atexit = False
        return self._server

    @abstractmethod
    def _new_server(self) -> PageServer: ...

    @abstractmethod
    def _open_page(self, release: str, uses_gpu: bool, owner: str) -> Page: ...

    @abstractmethod
    def _hardware(self) -> Machine:
        """The machine that the browser runs on, as far as bench can tell."""

    @cached_property
    def facts(self) -> BrowserFacts:
        try:
            with self._open_page("", uses_gpu=True, owner="") as page:
                return page.ask("describe_browser", BrowserFacts, START_TIMEOUT_S)
        except WorkerFailure as failure:
            self.close()
            message = f"The browser did not run bench's page: {failure.cause}. Update it, or name another."
            raise with_output(could_not_run("browser_broken", message), failure.last_words) from None

    @cached_property
    def machine(self) -> Machine:
        adapter = self.facts.adapter
        return self._hardware().replace(
            arch=WASM,
            instruction_sets=("simd128",),
            engine=self.facts.engine,
            has_threads=self.facts.is_isolated,
            can_pin=False,
            memory_policy_problem="a browser cannot set a memory policy",
            nvidia=Nvidia(),
            accelerators=(adapter.name,) if adapter and not adapter.is_software else (),
        )

    @property
    def warnings(self) -> Sequence[Notice]:
        if self.facts.is_isolated:
            return ()
        problem = "The page is not cross-origin isolated, so all was measured on one thread, with a coarse clock."
        step = "Threads and WebGPU need a secure context: HTTPS, or localhost. docs/browsers.md says how to get one."
        return [Notice(code="not_isolated", message=f"{problem} {step}")]

    def runtime(self, spec: str | None, offline: bool, progress: Progress) -> Runtime:
        if spec not in self._runtimes:
            version = PACKAGE.release(spec, offline)
            PACKAGE.ensure(version, offline, progress)
            self._runtimes[spec] = Runtime(
                python="",
                distribution=PACKAGE.name,
                version=version,
                providers=(CPU_PROVIDER, WEBGPU_PROVIDER),
                config_keys=tuple(held_texts(runtime_files(version, False)[-1], MARKS.values())),
                target=self.name,
                stack="web",
            )
        return self._runtimes[spec]

    def unknown_entries(self, runtime: Runtime, keys: Sequence[str]) -> list[str]:
        known = held_texts(runtime_files(runtime.version, False)[-1], keys)
        return [key for key in keys if key not in known]

    def for_saving(self, launch: Launch, session: Session) -> tuple[Target, Launch, Session]:
        """A page cannot save a file. Level `all` would lay the graph out for this CPU, which no browser can load."""
        host, key = LocalTarget(), "graph_optimization_level"
        if session.options.get(key, GRAPH_LEVELS["all"]) == GRAPH_LEVELS["all"]:
            session = session.replace(options=session.options | {key: GRAPH_LEVELS["extended"]})
        return host, Launch(runtime=host.runtime(None, True, Progress())), session

    def download_mb(self, plan: Plan) -> float:
        models = [Path(part.session.model) for part in plan.parts.values()]
        size = sum(_gzipped_model(model, model.stat().st_mtime_ns) for model in models)
        return (size + _gzipped_runtime(plan.launch.runtime.version, plan.can_fall_back)) / 1e6

    def receive(self, file: Path, companions: Iterable[str]) -> str:
        """Return the file's address. The names of those beside it follow as its fragment."""
        names = [*companions]
        place = self.server.publish(file.parent, [file.name, *names])
        return f"{place}/{quote(file.name)}#{','.join(quote(name, safe='') for name in names)}"

    def work_folder(self, folder: Path) -> str:
        return str(folder)

    def send_back(self, folder: Path) -> None:
        pass

    def start_worker(self, launch: Launch, owner: str = "") -> Page:
        release, folder = launch.runtime.version, PACKAGE.folder(launch.runtime.version) / "dist"
        self.server.publish(folder, [file.name for file in folder.iterdir()], f"packages/{release}")
        return self._open_page(release, launch.device.kind != "cpu", owner)

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None


def runtime_files(release: str, uses_gpu: bool) -> list[Path]:
    """The files of ORT that a page fetches: its module, the module that this names, and the WebAssembly."""
    module = PACKAGE.folder(release) / "dist" / f"ort.{'webgpu' if uses_gpu else 'wasm'}.min.mjs"
    glue = module.with_name(re.findall(r"ort-wasm-simd-threaded[a-z.]*\.mjs", module.read_text(encoding="utf-8"))[0])
    return [module, glue, glue.with_suffix(".wasm")]


@cache
def _gzipped_runtime(release: str, uses_gpu: bool) -> int:
    return _gzipped(runtime_files(release, uses_gpu))


@cache
def _gzipped_model(model: Path, changed_ns: int) -> int:
    return _gzipped([model, *(model.parent / name for name in weight_files(model))])


def _gzipped(files: Sequence[Path]) -> int:
    """Their size under gzip. Parts are compressed side by side, which adds less than a thousandth."""

    def size_of(file: Path, start: int) -> int:
        with file.open("rb") as content:
            content.seek(start)
            return len(gzip.compress(content.read(GZIP_PART_BYTES), GZIP_LEVEL))

    with ThreadPoolExecutor() as pool:
        return sum(
            size
            for file in files
            for size in pool.map(partial(size_of, file), range(0, file.stat().st_size, GZIP_PART_BYTES))
        )
