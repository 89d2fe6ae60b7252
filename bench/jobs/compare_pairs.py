"""Pair the arguments of `bench compare` into old and new sides."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.core.errors import BenchError
from bench.core.result import Notice
from bench.scenario.flags import Flags
from bench.scenario.folders import SCENARIO_SUFFIXES, is_model_folder, scenarios_in
from bench.scenario.loader import Source
from bench.store.layout import is_run_folder

Pair = tuple[tuple[str | Source, list[str]], ...]
"""The target and the runtimes of the old side and of the new. A scenario that is new has only the second."""


class Pairing(NamedTuple):
    pairs: list[Pair]
    warnings: list[Notice]


def places_of(flags: Flags) -> list[str]:
    """The Targets that were named: none, one for both sides, or the old side's and the new side's."""
    return flags.target.split(",") if flags.target else []


def pair_up(targets: list[str], runtimes: list[str], places: Sequence[str] = ()) -> Pairing:
    if len(runtimes) > 2 or len(places) > 2:
        raise BenchError("usage", "A comparison has two sides, so give --runtime and --target at most twice.")
    if 2 in (len(runtimes), len(places)) and targets:
        files = [file for target in targets for file in _scenarios(target).values()]
        return Pairing([((file, runtimes[:1]), (file, runtimes[-1:])) for file in files], [])
    if len(targets) % 2 or not targets:
        raise BenchError("usage", "Give OLD and NEW, or a scenario with two --runtime or two --target options.")
    found = Pairing([], [])
    for old_target, new_target in zip(targets[::2], targets[1::2], strict=True):
        new = _scenarios(new_target)
        old = {} if _is_only_in_the_new_checkout(Path(old_target), Path(new_target)) else _scenarios(old_target)
        if old and ("" in old) != ("" in new):
            odd = old.get("") or new[""]
            raise BenchError("usage", f"{odd} has no counterpart on the other side. Name the pairs one by one.")
        for name, file in new.items():
            found.pairs.append(((old[name], runtimes), (file, runtimes)) if name in old else ((file, runtimes),))
        for name in sorted(old.keys() - new.keys()):
            message = f"{old[name]} is not on the new side, so nothing guards its speed any more."
            found.warnings.append(Notice(code="scenario_removed", message=message))
    return found


def _is_only_in_the_new_checkout(old: Path, new: Path) -> bool:
    """Whether `old/perf` is missing beside `new/perf`. A path that is merely mistyped must not pass the gate."""
    holds_scenarios = new.suffix.lower() in SCENARIO_SUFFIXES or (new.is_dir() and "" not in _scenarios(str(new)))
    if old.exists() or not new.exists() or not holds_scenarios or old.name != new.name:
        return False
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    return old.is_dir() and any(old.iterdir())


def _scenarios(target: str) -> dict[str, str]:
    """Map the file names in a folder of scenarios to their paths. Any other target stands for itself."""
    path = Path(target)
    if not path.is_dir() or is_run_folder(path) or is_model_folder(path):
        return {"": target}
    files = scenarios_in(path)
    if not files:
        raise BenchError("usage", f"{target} holds no run, no scenario and no .onnx file. Check the path.")
    return {file.name: str(file) for file in files}
