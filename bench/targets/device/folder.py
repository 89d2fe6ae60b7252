"""bench's folder on a device. It has an entry for each file that was copied, by content, and a folder for each job.

The agent runs in its job's folder, and all paths are relative to that, so they hold on the next connection too.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path, PurePosixPath

from bench.core.disk import hash_of
from bench.core.failure import WorkerFailure
from bench.core.progress import filling_cache
from bench.core.record import fingerprint
from bench.targets.device.agent import Agent
from bench.targets.device.link import PART_BYTES, AgentError, Link, LinkLost, Message, as_tensors
from bench.targets.spoiling import Spoiled

# What a copy must leave free, so that the device's own programs can still write.
SPARE_BYTES = 32e6
# This many parts are sent before bench waits until they are on the disk.
WINDOW = 16
ENTRY = re.compile(r"\.\./([0-9a-f]{20})/(.+)", re.DOTALL)


@dataclass(frozen=True)
class Entry:
    key: str
    sizes: dict[str, int]
    """The size of each of its files, by their relative names."""
    unused_for: timedelta
    """By the device's own clock, which on a board with no network can be years off."""


def list_entries(link: Link) -> tuple[dict[str, Entry], float]:
    """Return the entries by their keys, and the bytes that are free."""
    reply, found = link.ask("list", path=".."), defaultdict[str, dict[str, list[int]]](dict)
    for path, facts in reply["files"].items():
        if own := ENTRY.fullmatch(path):
            found[own[1]][own[2]] = facts
    entries = {
        key: Entry(key, {name: size for name, (size, _) in files.items()}, _since(reply["time_s"], files.values()))
        for key, files in found.items()
    }
    return entries, reply["free_bytes"]


def _since(now_s: int, files: Iterable[list[int]]) -> timedelta:
    return timedelta(seconds=max(0, now_s - max(changed_s for _, changed_s in files)))


class DeviceFolder:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._keys: dict[object, str] = {}
        self._received: dict[str, dict[str, Path]] = {}
        """For each key, its files on this machine by their relative names."""
        self._work_folders: dict[str, Link] = {}
        """The connection on which each was last asked for."""

    def receive(self, file: Path, companions: Iterable[str]) -> str:
        """Copy the files unless the device has them. Raises WorkerFailure where they do not fit."""
        facts = file.stat()
        stamp = file, facts.st_size, facts.st_mtime_ns
        if stamp not in self._keys:
            files = {PurePosixPath(name).as_posix(): file.parent / name for name in (file.name, *companions)}
            key = fingerprint({name: hash_of(path) for name, path in files.items()})
            self._agent.persistently(lambda link: self._ensure(link, {key: files}))
            self._keys[stamp], self._received[key] = key, files
        return f"../{self._keys[stamp]}/{file.name}"

    def size_at(self, path: str) -> int:
        """The bytes of a file that it has received, with those that lie beside it."""
        return sum(file.stat().st_size for file in self._received[PurePosixPath(path).parts[1]].values())

    def work_folder(self, folder: Path) -> str:
        """It starts empty, since no provider of the C worker keeps a cache."""
        name = f"work-{fingerprint(folder)}"
        link = self._work_folders[name] = self._agent.link()
        link.tell("folder", path=name)
        return name

    def send_back(self, folder: Path) -> None:
        name = f"work-{fingerprint(folder)}"
        link = self._work_folders[name]
        try:
            for path, (size, _) in link.ask("list", path=name)["files"].items():
                # ORT writes no folders, and a name from the device must not lead out of this one.
                _download(link, path, size, folder / Path(PurePosixPath(path).name).name)
                link.tell("remove", path=path)
        except LinkLost:
            raise Spoiled from None

    def restore(self, link: Link) -> None:
        """Make again what a job needs. A reboot empties a folder that is in memory."""
        for name in self._work_folders:
            link.tell("folder", path=name)
        if self._received:
            self._ensure(link, self._received)

    def forget(self) -> None:
        for known in (self._keys, self._received, self._work_folders):
            known.clear()

    def _ensure(self, link: Link, wanted: dict[str, dict[str, Path]]) -> None:
        held, free_bytes = list_entries(link)
        for key, files in wanted.items():
            sizes, first = {name: path.stat().st_size for name, path in files.items()}, next(iter(files))
            if key in held and held[key].sizes == sizes:
                link.tell("touch", path=f"../{key}/{first}")
                continue
            size = sum(sizes.values())
            if size + SPARE_BYTES > free_bytes:
                room = f"it needs {(size + SPARE_BYTES) / 1e6:,.0f} MB, and {free_bytes / 1e6:,.0f} MB are free"
                raise self._no_room(first, room)
            free_bytes -= size
            with filling_cache(self._agent.progress, f"Copying {first} ({size / 1e6:,.1f} MB) to {self._agent.name}"):
                self._upload(link, key, files, size)

    def _upload(self, link: Link, key: str, files: dict[str, Path], size: int) -> None:
        """The entry gets its name only once it is whole."""
        parts, sent = (part for name, path in files.items() for part in _parts(path, f"{key}/{name}")), 0
        try:
            while window := [*islice(parts, WINDOW)]:
                link.ask_all([*window[:-1], window[-1] | {"syncs": True}])
                sent += sum(part["tensors"][0].size for part in window)
                self._agent.progress.advance(sent, max(1, size))
            link.tell("remove", path=f"../{key}")
            link.ask("move", path=key, to=f"../{key}")
        except AgentError as error:
            link.tell("remove", path=key)
            raise self._no_room(next(iter(files)), str(error)) from None

    def _no_room(self, name: str, cause: str) -> WorkerFailure:
        step = f"`bench cache prune --all --target {self._agent.name}` removes what bench keeps there"
        return WorkerFailure(f"{name} does not fit on the device's disk: {cause}. {step}")


def _parts(file: Path, path: str) -> Iterator[Message]:
    size = file.stat().st_size
    with file.open("rb") as content:
        for offset in range(0, max(1, size), PART_BYTES):
            tensors, is_last = as_tensors(content.read(PART_BYTES)), offset + PART_BYTES >= size
            yield {"op": "put", "path": path, "offset": offset, "tensors": tensors, "syncs": is_last}


def _download(link: Link, path: str, size: int, file: Path) -> None:
    asked = ({"op": "get", "path": path, "offset": start, "size": PART_BYTES} for start in range(0, size, PART_BYTES))
    with file.open("wb") as content:
        while window := [*islice(asked, WINDOW)]:
            content.writelines(reply["tensors"][0].tobytes() for reply in link.ask_all(window))
