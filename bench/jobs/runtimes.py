"""`bench runtimes`: environments by the names that users know."""

from collections.abc import Sequence
from pathlib import Path

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.scenario.providers import Registry
from bench.targets import environments
from bench.targets.detect import detect
from bench.targets.environments import Environment


def prepare(names: Sequence[str], wheels: Path | None, progress: Progress) -> list[Environment]:
    """A provider that is named is prepared even where this machine lacks its device: an image is built elsewhere."""
    if wheels and not wheels.is_dir():
        raise BenchError("usage", f"--from takes a folder of wheels, and {wheels} is not a folder. Check the path.")
    machine = detect()
    names = names or [name for name, provider in Registry().providers.items() if not provider.ruled_out(machine)]
    made = []
    for name, requirements in zip(names, [*map(_requirements, names)], strict=True):
        try:
            if requirements:
                made.append(environments.ensure(requirements, False, progress, wheels))
        except BenchError as error:
            remedy = "" if "=" in name else Registry().find(name).install_remedy
            raise BenchError(error.code, f"{error.message} {remedy}".strip(), error.exit_code) from None
    return made


def remove(names: Sequence[str], everything: bool) -> list[Environment]:
    if bool(names) == everything:
        raise BenchError("usage", "Name the environments to remove, or pass --all.")
    installed = environments.installed()
    chosen = installed if everything else [environments.locate(_requirements(name) or (name,)) for name in names]
    for environment in chosen:
        if environment not in installed:
            step = "`bench runtimes list` shows the installed ones."
            raise BenchError("no_runtime", f"No environment holds {environment.requirements[0]}. {step}")
    for environment in chosen:
        environments.remove(environment)
    return chosen


def _requirements(name: str) -> tuple[str, ...]:
    if "=" in name:
        return environments.requirements_for(name)
    try:
        return Registry().find(name).requirements(detect())
    except ValueError as error:
        raise BenchError("usage", f"{error} Name a wheel as DIST==VERSION.") from None
