"""What a Dask worker is asked to do. It takes one request at a time, so no file moves while it measures."""

import functools
import hashlib
import json
import os
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import get_worker
from filelock import FileLock

from bench.core import cache
from bench.core.disk import TEMPORARY, atomic, hash_of, remove
from bench.core.errors import Exit
from bench.core.failure import WorkerFailure
from bench.core.record import fingerprint
from bench.fleet.host_cache import ANSWER, ARCHIVE, CONTENT, PIECE_BYTES, job_folder, received
from bench.targets.detect import detect
from bench.targets.local_worker import LocalWorker

# A job reports only between measurements, and has its own time-outs.
SILENCE_S = 1e6
# Dask's timers, some of which wake a hundred times a second.
FREQUENT_TIMERS, QUIET_MS = ("tick", "profile", "monitor", "memory_monitor"), 2000

# Workers in different containers can share a cache, and have the same process id.
_WORKER_ID = uuid.uuid4().hex

_one_at_a_time = threading.Lock()
_running: dict[str, LocalWorker] = {}
_usual_ms: dict[tuple[int, str], float] = {}


@functools.cache
def code_digest() -> str:
    """Hash bench's source, which can differ under one version. Reading as text makes Windows' line ends equal."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"), key=Path.as_posix)
    return hashlib.sha256("".join(file.read_text(encoding="utf-8") for file in files).encode()).hexdigest()


def describe(dask_worker: Any) -> dict[str, Any]:
    name = None if isinstance(dask_worker.name, int) or "://" in str(dask_worker.name) else str(dask_worker.name)
    facts = {"name": name, "kind": os.environ.get("BENCH_KIND"), "code": code_digest()}
    return facts | {"machine": detect().model_dump(mode="json")}


def slow_timers(dask_worker: Any, quiet: bool) -> None:
    """Slow the timers of a worker or a nanny, or set them back unless a job is still running."""
    for name, timer in dask_worker.periodic_callbacks.items():
        if name in FREQUENT_TIMERS and (quiet or not _running):
            usual_ms = _usual_ms.setdefault((id(dask_worker), name), timer.callback_time)
            timer.callback_time = max(usual_ms, QUIET_MS) if quiet else usual_ms


def missing(digests: list[str]) -> list[str]:
    with _one_at_a_time:
        return [digest for digest in digests if not _holds(digest)]


def _holds(digest: str) -> bool:
    file = received(digest) / CONTENT
    return cache.use(file.parent) and file.is_file() and hash_of(file) == digest


def receive(digest: str, offset: int, piece: bytes, last: bool) -> bool:
    """Store one piece of a file. Returns False if the whole file does not have that hash."""
    with _one_at_a_time:
        entry = received(digest)
        partial = entry.with_name(f"{TEMPORARY}{_WORKER_ID}.{digest}")
        partial.mkdir(exist_ok=True)
        with (partial / CONTENT).open("ab") as file:
            file.truncate(offset)
            file.write(piece)
        if not last:
            return True
        if whole := hash_of(partial / CONTENT) == digest:
            with FileLock(cache.beside(entry, ".lock")):
                if not _holds(digest):
                    cache.replace(entry, partial)
        remove(partial)
        return whole


def carry_out(key: str, order: dict[str, Any], topic: str) -> dict[str, Any]:
    """A job that has been done is not done again, and one that was stopped goes on."""
    with _one_at_a_time:
        answer = _own_folder(key) / ANSWER
        if not answer.is_file():
            reply = _run(key, order, topic)
            if "done" not in reply:
                return reply
            with atomic(answer) as partial:
                partial.write_text(json.dumps(reply), encoding="utf-8")
        return dict(json.loads(answer.read_bytes()))


def _own_folder(key: str) -> Path:
    """Hosts can share a cache. Each keeps its own attempt at a job, since trials from two machines cannot be mixed."""
    return job_folder(key) / _machine_key()


@functools.cache
def _machine_key() -> str:
    machine = detect()
    return fingerprint(machine.hostname, machine.allowed)


def _run(key: str, order: dict[str, Any], topic: str) -> dict[str, Any]:
    worker = get_worker()
    try:
        with LocalWorker(sys.executable, serve="bench.fleet.runner") as runner:
            _running[topic] = runner
            runner.send("job", folder=str(_own_folder(key)), order=order, unset=_set_by_dask())
            while "said" in (reply := runner.receive(SILENCE_S)):
                worker.log_event(topic, {"address": worker.address, "said": reply["said"]})
            return reply
    except WorkerFailure as failure:
        message = f"bench's own process on the host {failure.cause}. Check its free memory, and resume."
        return {"failed": ["host_failed", message, int(Exit.COULD_NOT_RUN)]}
    finally:
        _running.pop(topic, None)


def _set_by_dask() -> list[str]:
    """A nanny sets MALLOC_TRIM_THRESHOLD_ and thread counts, which would change what is measured."""
    own = dask.config.get("distributed.nanny.pre-spawn-environ") | dask.config.get("distributed.nanny.environ")
    return [name for name, value in own.items() if os.environ.get(name) == str(value)] if get_worker().nanny else []


def stop(topic: str) -> None:
    """End the job of a coordinator that was interrupted. Its trials stay here for when it resumes."""
    if runner := _running.get(topic):
        runner.kill()


def send_back(key: str, offset: int) -> bytes:
    with _one_at_a_time, (_own_folder(key) / ARCHIVE).open("rb") as file:
        file.seek(offset)
        return file.read(PIECE_BYTES)


def forget(key: str) -> None:
    """Delete the job's folder, with what lost hosts have left of it in a shared cache."""
    with _one_at_a_time, suppress(OSError):
        cache.discard(job_folder(key))
