"""Share the replicas' places among the workers of a server. deploy/session.py gets a copy of this class."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import zlib
from pathlib import Path
from typing import Any

from .placement import allowed_cpus, set_cpus, set_memory_policy
from .session import place_process


class Slots:
    """Each process takes a place that no other holds. A slot is a lock, which the OS frees when its process ends."""

    # A program that this one starts inherits its CPUs. This variable tells it what they were before.
    PINNED = "ORT_REPLICA_PINNED"

    def __init__(self, places: list[dict[str, Any]], measured_cpus: list[int], folder: Path) -> None:
        """`place` is then this process's. It has no CPUs where no slot is free, or these are not the measured ones."""
        self._places, self._measured_cpus = places, measured_cpus
        # All deployments share one file, in which each has its own range of bytes.
        self._first_byte = (zlib.crc32(os.fsencode(folder)) >> 14) << 12
        self._file: int | None = None
        self._slot: int | None = None
        pinned, _, before = os.environ.pop(self.PINNED, "").partition(" of ")
        if pinned == str(allowed_cpus()):
            set_cpus([int(cpu) for cpu in before.split(",")])
        self._take()
        if hasattr(os, "register_at_fork"):
            # A server that loads its models and then forks serves nothing itself.
            os.register_at_fork(before=self._give_up, after_in_child=self._take)

    @property
    def place(self) -> dict[str, Any]:
        return {"cpus": [], "pins": [], "memory": None} if self._slot is None else self._places[self._slot]

    def _take(self) -> None:
        log = logging.getLogger("bench.session")
        if allowed_cpus() != self._measured_cpus:
            log.warning("Pinned nothing: this was measured on CPUs %s, not %s.", self._measured_cpus, allowed_cpus())
            return
        self._slot = next((slot for slot in range(len(self._places)) if self._lock(slot, is_taken=True)), None)
        if self._slot is None:
            log.warning("Pinned nothing in this process: none of the %d replica slots is free.", len(self._places))
            return
        try:
            place_process(self.place)
        except OSError as error:
            log.warning("Pinned nothing in this process: %s", error)
            self._give_up()
            return
        os.environ[self.PINNED] = f"{allowed_cpus()} of {','.join(map(str, self._measured_cpus))}"

    def _give_up(self) -> None:
        if self._slot is None:
            return
        if self.place["memory"]:
            with contextlib.suppress(OSError):
                set_memory_policy("default", [])
        set_cpus(self._measured_cpus)
        self._lock(self._slot, is_taken=False)
        self._slot = None

    def _lock(self, slot: int, is_taken: bool) -> bool:
        """Lock or unlock a slot's byte. The file stays open, since to close it would free every lock in it."""
        import tempfile

        try:
            if self._file is None:
                path = Path(tempfile.gettempdir(), f"ort-replica-slots-{getattr(os, 'getuid', int)()}")
                self._file = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
            if sys.platform == "win32":
                import msvcrt

                os.lseek(self._file, self._first_byte + slot, os.SEEK_SET)
                msvcrt.locking(self._file, msvcrt.LK_NBLCK if is_taken else msvcrt.LK_UNLCK, 1)
            else:
                import fcntl

                command = fcntl.LOCK_EX | fcntl.LOCK_NB if is_taken else fcntl.LOCK_UN
                fcntl.lockf(self._file, command, 1, self._first_byte + slot)
        except OSError:
            return False
        return True
