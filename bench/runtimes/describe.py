"""Ask an interpreter which ORT it holds."""

import re
import shutil
import sys
from pathlib import Path

from bench.core.errors import could_not_run
from bench.core.options import CONFIG_ENTRIES
from bench.core.plan import Runtime
from bench.core.progress import Progress
from bench.execution.process import START_TIMEOUT_S, WorkerFailure, WorkerProcess
from bench.runtimes.environments import ensure, locate, requirements_for


def describe(python: str, requirements: tuple[str, ...] = ()) -> Runtime:
    try:
        with WorkerProcess(python) as worker:
            facts = worker.ask("describe", START_TIMEOUT_S, config_keys=list(CONFIG_ENTRIES.values()))
    except WorkerFailure as failure:
        step = "It needs Python 3.9+, numpy and an ORT wheel."
        if requirements:
            step = f"It may be damaged: after `bench runtimes remove {requirements[0]}` the next run makes it anew."
        message = f"{python} cannot run ONNX Runtime: {failure.cause}. {step}"
        raise could_not_run("runtime_broken", message) from None
    wheels = facts.pop("distributions")
    if len(wheels) > 1:
        message = f"{python} has {' and '.join(wheels)}, which overwrite each other. Uninstall all, then install one."
        raise could_not_run("runtime_broken", message)
    return Runtime(python=python, distribution=[*wheels, "onnxruntime"][0], requirements=requirements, **facts)


def open_runtime(spec: str, offline: bool, progress: Progress) -> Runtime:
    """`spec` is `DIST==VERSION` or an interpreter."""
    if python := shutil.which(Path(spec).expanduser()):
        # Not resolved: a venv's interpreter is a link to one that lacks the venv's packages.
        return describe(str(Path(python).absolute()))
    return open_environment(requirements_for(spec), offline, progress)


def open_environment(requirements: tuple[str, ...], offline: bool, progress: Progress) -> Runtime:
    return describe(str(ensure(requirements, offline, progress).python), requirements)


def is_official(spec: str) -> bool:
    """Anybody can publish a wheel whose name starts like these."""
    return bool(re.fullmatch(r"onnxruntime(-(gpu|openvino|directml|qnn|training))?==[\w.]+", spec))


def open_recorded(recorded: Runtime, offline: bool, progress: Progress) -> Runtime:
    """The release that a run folder names. Its interpreter is not started: a folder can come from anywhere."""
    host = describe(sys.executable)
    if host.label == recorded.label and not recorded.requirements:
        return host
    if recorded.requirements and locate(recorded.requirements).ready:
        return open_environment(recorded.requirements, offline, progress)
    if not is_official(recorded.label):
        message = f"{recorded.label} is not one of ORT's own wheels. If you trust it, pass it as --runtime."
        raise could_not_run("runtime_missing", message)
    return open_environment(requirements_for(recorded.label), offline, progress)
