"""Write a folder of results so that it can be read whenever the writer is killed."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock, Timeout

from bench.core import limits
from bench.core.disk import NO_ROOM, atomic, remove
from bench.core.errors import BenchError, Exit
from bench.core.record import Record
from bench.store.layout import PARTIAL


def slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-.")[:40] or "run"


def free_folder(out: Path, name: str, started_at: datetime) -> Path:
    stem = f"{slug(name)}-{started_at.astimezone():%Y%m%d-%H%M%S}"
    folders = (out / (f"{stem}-{attempt}" if attempt > 1 else stem) for attempt in count(1))
    return next(folder for folder in folders if not os.path.lexists(folder))


def new_folder(out: Path, name: str, started_at: datetime, file: str, record: Record) -> Path:
    """Make a folder that holds its record from the moment that it has its name."""
    partial = out / f"{PARTIAL}{uuid.uuid4().hex}"
    try:
        write_record(partial / file, record)
        while True:
            folder = free_folder(out, name, started_at)
            try:
                partial.rename(folder)
                return folder.absolute()
            except OSError:
                if not folder.exists():
                    raise
    except OSError as error:
        with suppress(OSError):
            remove(partial)
        cause = f"the disk is full ({error.strerror})" if error.errno in NO_ROOM else error.strerror
        message = f"Cannot make a run folder in {out}: {cause}. Pass --out DIR."
        raise BenchError("bad_out", message, Exit.COULD_NOT_RUN if error.errno in NO_ROOM else Exit.BAD_INPUT) from None


def write_record(path: Path, record: Record) -> None:
    with atomic(path) as partial:
        partial.write_text(record.model_dump_json(indent=1), encoding="utf-8")


@contextmanager
def opening(path: Path, newest_format: int, if_damaged: str) -> Iterator[Any]:
    """Yield a record as plain JSON. Whatever fails while that is taken apart is the folder's damage."""
    try:
        stored = read_record(path)
        if stored["format"] > newest_format:
            message = f"{path} has format {stored['format']}, and this bench reads up to {newest_format}."
            raise BenchError("bad_run", f"{message} Upgrade bench.")
        yield stored
    except OSError as error:
        raise BenchError("bad_run", f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except (ValueError, KeyError, TypeError):
        raise BenchError("bad_run", f"{path} is damaged, or was not written by bench. {if_damaged}") from None


def read_record(path: Path) -> Any:
    """Read a record as plain JSON. Raises OSError or ValueError."""
    if (size := path.stat().st_size) > limits.RECORD_BYTES:
        raise ValueError("too large")
    try:
        with path.open("rb") as file:
            return json.loads(file.read(size), parse_constant=_refuse)
    except RecursionError:
        raise ValueError("too deep") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"bench writes no {constant}")


def append_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("ab") as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def whole_lines(path: Path) -> list[bytes]:
    """A writer that was killed can leave a last line unfinished, which is no damage."""
    return path.read_bytes().split(b"\n")[:-1] if path.is_file() else []


def replace_lines(path: Path, lines: Iterable[bytes]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(b"".join(line + b"\n" for line in lines))


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise BenchError("still_running", f"{folder} is still running. Wait for it, or stop it first.") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()
