"""Export a checkpoint with its cache, through optimum-onnx. Its pins conflict with bench's, so it runs apart."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from filelock import FileLock

from bench.core import cache
from bench.core.disk import cache_dir, hash_of, staging_folder
from bench.core.errors import BenchError, could_not_run
from bench.core.progress import Progress, filling_cache
from bench.core.record import fingerprint
from bench.scenario.sources import Folder
from bench.targets import environments

# From 2.9 PyTorch exports in another way by default, which this release of optimum-onnx does not expect.
EXPORTER = ("optimum-onnx[onnxruntime]==0.1.0", "torch==2.8.0")
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SETTINGS = ("config.json", "generation_config.json", "preprocessor_config.json")
SEEING, HEARING = ("vision-encoder-decoder", "pix2struct"), ("whisper", "speech_to_text", "moonshine")
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def has_weights(checkpoint: Folder) -> bool:
    return bool(checkpoint.find(SETTINGS[0]) and (checkpoint.find(INDEX) or checkpoint.find(WEIGHTS)))


def export_decoder(checkpoint: Folder, offline: bool, progress: Progress) -> Folder:
    """The exporter sees only the settings and the safetensors: no pickle, and no code of the checkpoint."""
    files = {name: path for name in (*SETTINGS, *_weights(checkpoint)) if (path := checkpoint.find(name))}
    folder = cache_dir("exports") / fingerprint({name: hash_of(path) for name, path in files.items()}, EXPORTER)
    with FileLock(folder.with_suffix(".lock")):
        if not (cache.use(folder) and any(folder.glob("*.onnx"))):
            python = environments.ensure(EXPORTER, offline, progress).python
            with staging_folder(folder.parent) as scratch:
                with filling_cache(progress, f"Exporting {checkpoint.path} to ONNX"):
                    _export(python, files, Path(scratch), checkpoint.path)
                cache.replace(folder, Path(scratch, "export"))
    return Folder(str(folder), None, offline, progress)


def _weights(checkpoint: Folder) -> list[str]:
    if (index := checkpoint.find(INDEX)) is None:
        return [WEIGHTS]
    parts = {str(name) for name in _read(index).get("weight_map", {}).values()}
    return [INDEX, *sorted(name for name in parts if name.endswith(".safetensors") and Path(name).name == name)]


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise BenchError("bad_model", f"{path} is not a JSON object. Download the checkpoint again.") from None


def export_task(config: dict[str, Any]) -> str:
    """optimum-onnx has one such task for each type of model."""
    if config.get("model_type") in SEEING:
        return "image-to-text-with-past"
    if config.get("model_type") in HEARING:
        return "automatic-speech-recognition-with-past"
    return "text2text-generation-with-past" if config.get("is_encoder_decoder") else "text-generation-with-past"


def _export(python: Path, files: dict[str, Path], scratch: Path, name: str) -> None:
    (scratch / "checkpoint").mkdir()
    for file, path in files.items():
        shutil.copyfile(path, scratch / "checkpoint" / file)
    task = export_task(_read(files[SETTINGS[0]]))
    options = ["--model", "checkpoint", "--library-name", "transformers", "--task", task]
    command = [str(python), "-I", "-m", "optimum.exporters.onnx", *options, "export"]
    done = subprocess.run(command, cwd=scratch, env=os.environ | QUIET, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:400].rstrip(".")
        message = f"optimum-onnx could not export {name}: {said or f'it ended with code {done.returncode}'}."
        raise could_not_run("export_failed", f"{message} You can also export it yourself.")
