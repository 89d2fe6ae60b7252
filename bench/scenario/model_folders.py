"""A folder or a repository stands for its one ONNX file. Where it has several, the error lists them."""

import copy
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.scenario.fields import resolve_path
from bench.scenario.loader import Source, source_of
from bench.scenario.sources import Folder, as_choices, folder_of


def with_model_files(source: Source, offline: bool, progress: Progress) -> Source:
    """The scenario as if its user had named those files. The one `model` of a generation is resolved elsewhere."""
    if source.scenario.generate and not source.scenario.models:
        return source
    files = {name: file for name, part in source.parts.items() if (file := _only_file(part, offline, progress))}
    if not files:
        return source
    written: dict[str, Any] = copy.deepcopy(source.written) | {"name": source.name}
    for name, file in files.items():
        (written["models"][name] if source.scenario.models else written)["model"] = file
        progress.note(f"Using {file}")
    return replace(source_of(written, source.origin), commit=source.commit)


def may_be_folder(model: str, home: Path) -> bool:
    if re.match(r"hf://[^/]+/[^/]", model):
        return not model.lower().endswith(".onnx")
    return "://" not in model and resolve_path(model, home).is_dir()


def _only_file(source: Source, offline: bool, progress: Progress) -> str | None:
    """The folder's one ONNX file, or None where the model is a file, a checkpoint or the product of a command."""
    scenario, home = source.scenario, source.origin.folder
    if scenario.command:
        return None
    if not may_be_folder(scenario.model, home):
        refuse_bare_repository(source)
        return None
    folder = folder_of(scenario.model, False, scenario.revision, home, offline, progress)
    names = _on_the_hub(source, folder) if folder.is_remote else folder.onnx_files()
    if names is None:
        return None
    if len(names) != 1:
        raise _not_one_model(source, folder, names)
    return f"{scenario.model.rstrip('/')}/{names[0]}"


def _on_the_hub(source: Source, folder: Folder) -> list[str] | None:
    """A repository of safetensors is exported, whatever ONNX files its owner has added."""
    files = folder.hub_files()
    names = [name for name in files if name.lower().endswith(".onnx")]
    if not source.scenario.is_checkpoint:
        # Nothing lies below a file, which can have any name. Its download also names a path that does not exist.
        return names if files else None
    has_weights = any(re.fullmatch(r"[^/]+\.safetensors", name) for name in files)
    return None if "config.json" in files and (has_weights or not names) else names


def refuse_bare_repository(source: Source) -> None:
    """OWNER/REPO is never looked up unasked, since it can be a mistyped private path."""
    model = source.scenario.model
    is_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not re.search(r"\.[a-z]{2,11}$", model, re.IGNORECASE)
    if is_like_one and not resolve_path(model, source.origin.folder).parent.exists():
        message = f"There is no file or folder {model}. For the Hugging Face repository, write hf://{model}"
        raise BenchError("no_model", message)


def list_of_models(source: Source, names: list[str]) -> str:
    """List the files, each after the folder as the user wrote it."""
    return as_choices([f"{source.scenario.model.rstrip('/')}/{name}" for name in names])


def _not_one_model(source: Source, folder: Folder, names: list[str]) -> BenchError:
    model = source.scenario.model
    generate = f"A language model needs `generate`: write its scenario with `bench init {shlex.quote(model)}`."
    if names:
        is_decoder = any("decoder" in name for name in names)
        step = f"{generate} Otherwise name one of them:" if is_decoder else "Name one of them:"
        return BenchError("no_model", f"{model} holds {len(names)} ONNX files. {step}{list_of_models(source, names)}")
    if not folder.is_remote and any(Path(folder.path).glob("*.safetensors")):
        step = "Export any other model to ONNX first, or name its repository as hf://OWNER/REPO."
        return BenchError("no_model", f"{model} holds a PyTorch checkpoint and no ONNX file. {generate} {step}")
    return BenchError("no_model", f"{model} holds no .onnx file. Name a model, or the folder that holds it.")
