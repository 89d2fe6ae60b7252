"""Find the file that says how a model's images or audio are prepared, and call transformers' processor for it."""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from bench.core.errors import BenchError, could_not_run
from bench.requests.samples.items import Item
from bench.requests.samples.model_files import CONFIG, PREPROCESSOR, PROCESSOR, ModelFiles, read_json
from bench.requests.samples.reader import Arrays, Destination, repeated
from bench.requests.samples.tensors import fit
from bench.scenario.model import ModelInput
from bench.scenario.schema import Preprocess
from bench.scenario.values import Array

Media = Literal["images", "audio"]
# Where a processor_config.json nests the settings of each.
SECTIONS = {"images": ("image_processor",), "audio": ("feature_extractor", "audio_processor")}
ENOUGH_KEYS = {"images": "`size`, `mean` and `std`", "audio": "`sample_rate` and `normalize`"}
PYTORCH = frozenset({"torch", "torchvision", "torchaudio"})
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def find_processor(files: ModelFiles, kind: Media) -> "Processor | None":
    """Use the file that the scenario names, else the model's own, unless the scenario's keys leave nothing to it."""
    asked = files.source.scenario.preprocess or Preprocess()
    if asked.config:
        path: Path | None = files.fetch(asked.config)
    else:
        path = None if _says_all(asked, kind) else _find_file(files.find, SECTIONS[kind])
    if path is None:
        return None
    whole = read_json(path)
    beside = files.find_beside(asked.config, CONFIG) if asked.config else None
    model_config = read_json(beside) if beside else files.settings(CONFIG)
    return Processor(path, kind, _section(whole, SECTIONS[kind]) or whole, model_config)


def _find_file(find: Callable[[str], Path | None], sections: tuple[str, ...]) -> Path | None:
    """Search in transformers' order: the settings nested in a processor_config.json come first."""
    nested = find(PROCESSOR)
    if nested and _section(read_json(nested), sections):
        return nested
    return find(PREPROCESSOR) or nested


def with_file_named(asked: Preprocess | None, find: Callable[[str], Path | None]) -> dict[str, Any]:
    """The scenario's keys, with `config` set to the file that is found, for a model that will not lie beside it."""
    asked = asked or Preprocess()
    keys = asked.model_dump(mode="json", exclude_none=True)
    if asked.config or _says_all(asked, "images") or _says_all(asked, "audio"):
        return keys
    path = _find_file(find, (*SECTIONS["images"], *SECTIONS["audio"]))
    return keys | {"config": str(path)} if path else keys


def origin(asked: Preprocess, processor: "Processor | None") -> str:
    """Where the preparation comes from, as the end of a clause."""
    sources = [processor.path.name] if processor else []
    if asked.model_dump(exclude_none=True, exclude={"config"}):
        sources.append("`preprocess`" if processor else "`preprocess` alone")
    return f", by {' and '.join(sources)}" if sources else ""


def _section(whole: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any] | None:
    return next((whole[name] for name in names if isinstance(whole.get(name), dict)), None)


def _says_all(asked: Preprocess, kind: Media) -> bool:
    if kind == "audio":
        return asked.sample_rate is not None and asked.normalize is not None
    return bool(asked.mean and asked.std and (asked.size or asked.resize or asked.fit))


class Server:
    """The child process. It ends with the last Processor that uses it."""

    def __init__(self, hidden: frozenset[str]) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("processor_server.py")), *sorted(hidden)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=os.environ | OFFLINE
        )
        self._lock = threading.Lock()
        self.stop = weakref.finalize(self, _stop, self._process)

    def ask(self, operation: str, arguments: tuple[object, ...]) -> dict[str, Any]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with self._lock:
            try:
                pickle.dump((operation, arguments), requests)
                requests.flush()
                return dict(pickle.load(replies))
            except (EOFError, OSError, pickle.UnpicklingError):
                self.stop()
                problem = f"The process that runs transformers ended with code {self._process.returncode}."
                raise could_not_run("processor_died", f"{problem} Check that it has enough memory.") from None
            except KeyboardInterrupt:
                # Its late reply would be taken for that of the next request.
                self.stop()
                raise


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


_running: weakref.WeakValueDictionary[frozenset[str], Server] = weakref.WeakValueDictionary()


def server_without(hidden: frozenset[str]) -> Server:
    """Return a running server. The models of a scenario share it, since transformers is slow to import."""
    server = _running.get(hidden)
    if server is None or not server.stop.alive:
        server = _running[hidden] = Server(hidden)
    return server


class Processor:
    def __init__(self, path: Path, kind: Media, settings: dict[str, Any], model_config: dict[str, Any]) -> None:
        """`model_config` is the config.json, which names the processor where the file does not."""
        keys = f"{ENOUGH_KEYS[kind]} under `preprocess`, with no `config`"
        self.way_around = f"To do without the file, give {keys}, or save the prepared samples as .npz files."
        if not find_spec("transformers"):
            problem = f"{path} is read by transformers, which needs `ortbench[processors]`."
            raise could_not_run("missing_extra", f"{problem} Install it. {self.way_around}")
        self.path, self._file_settings, self._hidden = path, settings, PYTORCH
        self._server = server_without(self._hidden)
        found = self._ask(f"Cannot use {path}", "describe", kind, settings, model_config)
        self.name: str = found["name"]
        self.settings: dict[str, Any] = found["settings"]
        """The settings of the file, with the defaults of the class."""
        self.main: str = found["main"]
        """The name of the output that holds the pixels, the waveform or the features."""

    def prepare(self, sample: object, name: str, changed: dict[str, Any], **options: object) -> Arrays:
        """Run the processor on a Pillow image or a waveform, with some of the file's settings changed."""
        failed = f"{self.name} cannot prepare {name} by {self.path}"
        made: Arrays = self._ask(failed, "prepare", self.name, self._file_settings | changed, sample, options)
        if not made:
            raise BenchError("bad_data", f"{failed}: it returns no arrays. {self.way_around}")
        if self.main not in made:
            self.main = max(made, key=lambda key: made[key].size)
        return made

    def _ask(self, failed: str, operation: str, *arguments: object) -> Any:
        """Where the processor cannot do without one of PyTorch's libraries, it is asked again with that one in view."""
        reply = self._server.ask(operation, arguments)
        if "result" in reply:
            return reply["result"]
        problem = reply["failure"]["problem"]
        said = f"{failed}: {problem[:300].rstrip('.')}."
        if not reply["failure"]["lacks_library"]:
            raise BenchError("bad_data", f"{said} {self.way_around}")
        needed = {library for library in self._hidden if library in problem.lower()}
        if missing := " and ".join(f"`{library}`" for library in sorted(needed) if not find_spec(library)):
            said = f"{failed}: transformers needs {missing} for this processor."
        if missing or not needed:
            raise could_not_run("missing_extra", f"{said} Install that beside bench. {self.way_around}")
        self._hidden -= needed
        self._server = server_without(self._hidden)
        return self._ask(failed, operation, *arguments)


def as_input(target: Destination, entry: ModelInput, values: Array, item: Item) -> Array:
    """An array for one sample, with the rank, the batch and the type of its input."""
    wanted = target.wanted(entry)
    if wanted is not None:
        while values.ndim > len(wanted) and len(values) == 1:
            values = values[0]
        values = values.reshape([1] * (len(wanted) - values.ndim) + [*values.shape])
        values = repeated(values, wanted[0] if wanted[1:] else None)
    return fit(values, entry, item.name)


def other_inputs(target: Destination, made: Arrays, item: Item) -> Arrays:
    """A processor's other outputs, such as its masks, for which the model has inputs."""
    entries = [entry for entry in target.open_inputs if entry.name in made]
    return {entry.name: as_input(target, entry, made[entry.name], item) for entry in entries}
