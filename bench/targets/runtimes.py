"""Ask an interpreter which ORT it holds."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.options import MARKS
from bench.core.plan import Runtime
from bench.core.progress import Progress
from bench.core.secrets import with_output
from bench.targets.channel import START_TIMEOUT_S
from bench.targets.environments import ensure, is_official, locate, requirements_for
from bench.targets.local_worker import LocalWorker
from bench.targets.target import Target
from bench.worker.protocol import RuntimeFacts


def describe(python: str, requirements: tuple[str, ...] = ()) -> Runtime:
    try:
        with LocalWorker(python) as worker:
            facts = worker.ask("describe", RuntimeFacts, START_TIMEOUT_S, config_keys=list(MARKS.values()))
    except WorkerFailure as failure:
        step = "It needs Python 3.9+, numpy and an ORT wheel."
        if requirements:
            step = f"It may be damaged: after `bench runtimes remove {requirements[0]}` the next run reinstalls it."
        message = f"{python} cannot run ONNX Runtime: {failure.cause}. {step}"
        raise with_output(could_not_run("runtime_broken", message), failure.last_words) from None
    wheels = facts["distributions"]
    if len(wheels) > 1:
        message = f"{python} has {' and '.join(wheels)}, which overwrite each other. Uninstall all, then install one."
        raise could_not_run("runtime_broken", message)
    name = wheels[0] if wheels else "onnxruntime"
    return Runtime.model_validate({**facts, "python": python, "distribution": name, "requirements": requirements})


def holds_ort(python: str) -> bool:
    try:
        return bool(describe(python))
    except BenchError:
        return False


def open_runtime(spec: str, offline: bool, progress: Progress) -> Runtime:
    """`spec` is `DIST==VERSION` or an interpreter."""
    if python := shutil.which(str(Path(spec).expanduser())):
        # Not resolved: a venv's interpreter is a link to one that lacks the venv's packages.
        return describe(str(Path(python).absolute()))
    return open_environment(requirements_for(spec), offline, progress)


def own_if_installed(spec: str) -> str:
    """Return bench's own interpreter if it holds that very wheel, so that nothing is installed twice."""
    distribution, _, version = spec.partition("==")
    is_installed = any(each.version == version for each in metadata.distributions(name=distribution))
    return sys.executable if is_installed else spec


def open_environment(requirements: tuple[str, ...], offline: bool, progress: Progress) -> Runtime:
    return describe(str(ensure(requirements, offline, progress).python), requirements)


def open_recorded(target: Target, recorded: Runtime, offline: bool, progress: Progress) -> Runtime:
    """Open the release that a run folder names. Its interpreter is not started: a folder can come from anywhere."""
    require_its_stack(target, recorded)
    if recorded.is_own_build:
        raise could_not_run(
            "runtime_missing", "This was tuned with a build of your own. Name its library with --runtime."
        )
    if not recorded.is_python:
        return target.runtime(recorded.label, offline, progress)
    host = target.runtime(None, offline, progress)
    if host.label == recorded.label and not recorded.requirements and {*recorded.plugins} <= {*host.plugins}:
        return host
    if recorded.requirements and locate(recorded.requirements).ready:
        return target.install(recorded.requirements, offline, progress)
    if unofficial := [wheel for wheel in (recorded.label, *recorded.plugins) if not is_official(wheel)]:
        message = f"{unofficial[0]} is not one of ORT's own wheels. If you trust it, pass it as --runtime."
        raise could_not_run("runtime_missing", message)
    return target.install((*requirements_for(recorded.label), *recorded.plugins), offline, progress)


def usual_target(recorded: Runtime) -> str:
    """The name of a target like the one that it was measured on. A stored name could have bench listen on a network."""
    if recorded.stack == "cpp" and recorded.target != "native":
        step = "Name the device to check it on with --target, which on the device itself is `native`."
        raise BenchError("usage", f"This was tuned on {recorded.target}. {step}")
    return {"python": "local", "cpp": "native", "node": "node", "web": "browser"}[recorded.stack]


def require_its_stack(target: Target, recorded: Runtime) -> None:
    if recorded.stack != target.stack:
        problem = f"This was tuned for {recorded.stack}, and its figures say nothing of the target {target.name}."
        step = f"Use a target like {recorded.target}, or tune there with `bench run --target {target.name}`."
        raise BenchError("usage", f"{problem} {step}")
