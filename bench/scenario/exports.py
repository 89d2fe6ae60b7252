"""Models that do not start as ONNX files: a Hugging Face checkpoint, a PyTorch module, or the product of a command."""

import importlib.util
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from bench.core import cache
from bench.core.disk import cache_dir, files_in, hash_files, require_room, staging_folder
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.progress import Progress, filling_cache
from bench.core.record import fingerprint
from bench.core.secrets import public_program, with_output
from bench.scenario.fields import resolve_path
from bench.scenario.loader import Source
from bench.scenario.sources import Folder, as_choices, open_source
from bench.targets.family import tied
from bench.targets.local_worker import ask_builder

EXTRA = ("torch", "onnxscript", "transformers")


def produce(source: Source, offline: bool, progress: Progress) -> str:
    """Where the scenario's ONNX model is, once it has been made."""
    scenario, folder = source.scenario, source.origin.folder
    if scenario.command:
        run_command(scenario.command, folder, progress)
    if scenario.is_checkpoint:
        return str(_from_checkpoint(scenario.model, scenario.revision, offline, progress))
    if scenario.is_module:
        file, _, function = scenario.model.rpartition(":")
        return str(_from_module(f"{resolve_path(file, folder)}:{function}", progress))
    return scenario.model


def run_command(command: list[str], folder: Path, progress: Progress) -> None:
    program = public_program(command)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        with filling_cache(progress, f"Running {program}"), tied(command, os.environ, cwd=folder, **streams) as process:
            output = process.communicate()[0].decode(errors="replace")
    except OSError as error:
        raise BenchError("bad_command", f"Cannot start {program}: {error.strerror}. Check `command`.") from None
    if process.returncode:
        require_room(folder)
        message = f"`command` ended with code {process.returncode}. Run it by hand to see why."
        raise with_output(could_not_run("command_failed", message), output)


def _from_checkpoint(model: str, revision: str | None, offline: bool, progress: Progress) -> Path:
    _require(EXTRA, model, lambda: _ready_made(Folder(model.rstrip("/"), revision, offline, progress)))
    repo = model.removeprefix("hf://").strip("/")
    # The cache names a snapshot's folder after its commit.
    commit = open_source(f"hf://{repo}/config.json", revision, Path(), offline, progress)(None).parent.name
    folder = cache_dir("exports") / fingerprint(repo, commit, [metadata.version(name) for name in (*EXTRA, "ortbench")])
    with FileLock(folder.with_suffix(".lock")):
        if not (cache.use(folder) and (folder / "model.onnx").is_file()):
            with _exported("export_checkpoint", model, progress, repo=repo, revision=commit, offline=offline) as made:
                cache.replace(folder, made)
    return folder / "model.onnx"


def _from_module(location: str, progress: Progress) -> Path:
    """Export a module each time, since nobody can tell what its code reads. Equal results are cached once."""
    _require(EXTRA[:2], location)
    with _exported("export_module", location, progress, location=location) as made:
        folder = cache_dir("exports") / hash_files(files_in(made))[:20]
        with FileLock(folder.with_suffix(".lock")):
            if not (cache.use(folder) and (folder / "model.onnx").is_file()):
                cache.replace(folder, made)
    return folder / "model.onnx"


@contextmanager
def _exported(op: str, name: str, progress: Progress, **arguments: object) -> Iterator[Path]:
    with staging_folder(cache_dir("exports")) as scratch:
        (scratch / "export").mkdir()
        try:
            with filling_cache(progress, f"Exporting {name} to ONNX"):
                ask_builder(op, target=str(scratch / "export" / "model.onnx"), **arguments)
        except WorkerFailure as failure:
            message = f"{name} could not be exported: {failure.cause.rstrip('.')}. You can also export it yourself."
            raise with_output(could_not_run("export_failed", message), failure.last_words) from None
        yield scratch / "export"


def _require(packages: tuple[str, ...], name: str, alternative: Callable[[], str] = str) -> None:
    if missing := [package for package in packages if not importlib.util.find_spec(package)]:
        message = f"{name} is a PyTorch model, and exporting it needs {', '.join(missing)}. Install `ortbench[torch]`."
        raise could_not_run("missing_extra", message + alternative())


def _ready_made(repository: Folder) -> str:
    with suppress(BenchError):
        if names := repository.onnx_files():
            return f" Or name one of its ONNX files:{as_choices([*map(repository.location, names)])}"
    return ""
