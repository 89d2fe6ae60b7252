"""Find a server's models, options and calls by recording it, and make the scenario of a job on it."""

import copy
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from bench.core import clock
from bench.core.config import Config
from bench.core.disk import scratch_folder
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.progress import Notices, Progress
from bench.core.result import Notice
from bench.core.secrets import public_server
from bench.jobs.record import name_of, record_into
from bench.jobs.record_scenario import RecordedLoad
from bench.jobs.tuning.server import LEAST_START_TIMEOUT_S
from bench.requests.command_process import Ended, hooked
from bench.requests.server_bodies import HttpRequests, read_requests
from bench.requests.server_errors import fails_as_it_is, require_no_failure, require_server_command
from bench.requests.server_process import WORKERS, ServerProcess
from bench.scenario.document import read_document
from bench.scenario.flags import Flags, permitted
from bench.scenario.loader import Origin, Source, read_written, source_of
from bench.search.job_spec import JobSpec, read_job, require_abilities, with_files
from bench.store.folders import free_folder
from bench.targets.registry import new_target
from bench.targets.runtimes import holds_ort
from bench.targets.target import Target

T = TypeVar("T")
# Each trial starts a server, so a search needs more time than one of calls.
USUAL_BUDGET_S = 180
# The recorder keeps 64 calls of each model. It is sent this many bodies, or those that it answers in this time.
RECORDED_BODIES, RECORDING_S = 64, 20.0


class Asked(NamedTuple):
    scenario: str | Path | Source | None
    flags: Flags
    warnings: Sequence[Notice] = ()

    def job(self, progress: Progress, times_programs: bool = True, target: Target | None = None) -> JobSpec:
        """Read the job. Only one that `times_programs` takes a command that is no server."""
        if self.scenario is None:
            raise BenchError("usage", "Name a scenario or a model, or give --url and a server's command after --.")
        job = read_job(self.scenario, self.flags, progress, target=target)
        if job.program_words and not times_programs:
            raise BenchError("usage", "This command takes only a server after --. Add --url, or use `bench record`.")
        job.notices.extend(self.warnings)
        return job


@contextmanager
def with_server(
    scenario: str | Path | Source | None, flags: Flags, out: str | Path | None, progress: Progress
) -> Iterator[Asked]:
    """Yield the scenario of a job. Where that is a server's and names no model, the server is recorded first.

    The recording is kept in `out`, or without one only for the block.
    """
    if isinstance(scenario, Source):
        yield Asked(scenario, flags)
        return
    written, origin = read_written(scenario) if scenario else ({}, Origin())
    if not (flags.url or (isinstance(written, dict) and "server" in written)):
        _refuse_server_flags(flags)
        yield Asked(scenario, flags)
        return
    require_server_command(flags.command)
    flags = replace(flags, settings=_with_replicas(flags.settings), vary=_with_replicas(flags.vary))
    names_models = _prepare(written, origin, flags)
    # First without the models, so that a mistake does not cost a recording.
    trial = copy.deepcopy(written) if names_models else {"model": "unknown.onnx", **copy.deepcopy(written)}
    source, notices = permitted(source_of(trial, origin, flags.overrides()), flags), Notices(progress)
    require_abilities(new_target(flags.target or source.scenario.target), source.scenario, has_command=True)
    with ExitStack() as stack:
        if not names_models:
            home = Path(out).expanduser().absolute() if out else stack.enter_context(scratch_folder())
            file, python = _record(source, flags.command, home, notices, progress)
            written, origin = _merged(file, written, origin)
            if not flags.runtimes and not _is_own(python) and holds_ort(python):
                flags = replace(flags, runtimes=[python])
        source = _with_defaults(source_of(written, origin, flags.overrides()), flags.command)
        yield Asked(with_files(source, flags.offline, progress), flags, notices.all)


def _is_own(python: str) -> bool:
    """Whether it is bench's interpreter, perhaps by another of the names that a virtual environment gives it."""
    other, own = Path(python), Path(sys.executable)
    return other.parent == own.parent and other.resolve() == own.resolve()


def _refuse_server_flags(flags: Flags) -> None:
    if flags.body or flags.method or flags.headers or flags.form_field or flags.workers:
        raise BenchError("usage", "These flags are for a server. Add --url 'http://127.0.0.1:{port}/PATH'.")


def _with_replicas(options: Mapping[str, T]) -> dict[str, T]:
    """A server's workers are its replicas."""
    return {"replicas" if name == "workers" else name: value for name, value in options.items()}


def _prepare(written: Any, origin: Origin, flags: Flags) -> bool:
    """Rename `workers` in place, refuse what a server's scenario cannot say, and return whether it names its models."""
    if not isinstance(written, dict):
        return True
    for key in ("baseline", "search", "vary"):
        if isinstance(written.get(key), dict):
            written[key] = _with_replicas(written[key])
    if "model" in flags.vary or "model" in (written.get("vary") or ()):
        raise BenchError("usage", "A server loads its own model, so `model` cannot be varied. Leave out --url.")
    names_models = bool(written.get("model") or written.get("models"))
    if not names_models and (options := [name for name in written.get("baseline") or () if name != "replicas"]):
        raise origin.error(("baseline", options[0]), "a server's baseline is its command as it is. Remove this key.")
    return names_models


def _record(
    source: Source, command: Sequence[str], home: Path, notices: Notices, progress: Progress
) -> tuple[Path, str]:
    """Return the recording's scenario file, and the server's interpreter."""
    assert source.scenario.server
    server = _RecordedServer(source, command, read_requests(source.scenario.server))
    folder = free_folder(home, f"{name_of(command)[:30]}-recording", datetime.now(UTC))
    with clock.stopped():
        progress.stage("Recording the server")
        progress.extra_time("Recording the server")
        found = record_into(folder, command, server.run, server.load, notices)
    notices.extend(found.warnings)
    return Path(found.scenario), found.python


class _RecordedServer:
    def __init__(self, source: Source, command: Sequence[str], requests: HttpRequests) -> None:
        self._source, self._command, self._requests = source, command, requests
        self._has_workers = any(WORKERS in word for word in command)
        self._workers = 1

    def run(self, folder: Path) -> Ended:
        """Send some bodies, one at a time. Without `{workers}` it also counts the workers that the command has."""
        requests, environment = self._requests, hooked(folder, "meter", "record")
        timeout_s = max(LEAST_START_TIMEOUT_S, self._source.scenario.budget)
        try:
            with ServerProcess(self._command, 1, environment, folder, "") as process:
                process.start()
                load, began = process.await_answer(requests, timeout_s, timeout_s), time.monotonic()
                # The first body has been sent already, but not looked at.
                bodies = range(min(RECORDED_BODIES, len(requests.bodies)))
                require_no_failure(load.by_clients(bodies, 1, RECORDING_S), requests, process)
                if not self._has_workers and process.calls():
                    self._workers = max(1, process.warm_workers(load, len(requests.bodies), None))
                return Ended(0, time.monotonic() - began, was_stopped=True)
        except WorkerFailure as failure:
            raise fails_as_it_is(failure) from None

    def load(self, calls: pd.DataFrame, is_joint: bool) -> RecordedLoad:
        assert self._source.scenario.server
        given = self._source.scenario.server.model_dump(mode="json", exclude_defaults=True)
        lines = [f"server: {json.dumps(public_server(given))}"]
        # A pool from before a fork has no threads after it.
        search: Config = {"global_thread_pool": False} if is_joint else {}
        baseline: Config = {"replicas": self._workers} if self._workers > 1 else {}
        return RecordedLoad(lines, baseline, search | {"fixed_dims": False}, f"{USUAL_BUDGET_S}s")


def _merged(recorded: Path, written: dict[str, Any], origin: Origin) -> tuple[dict[str, Any], Origin]:
    """Lay the user's scenario, if there is one, over that of the recording."""
    found, lines = read_document(recorded)
    del found["server"]
    if origin.file is None:
        return found, Origin(recorded, lines)
    for section in found["models"].values() if "models" in found else [found]:
        section |= {key: str(recorded.parent / section[key]) for key in ("model", "data")}
    del found["name"]
    both = {key: found.get(key, {}) | (written.get(key) or {}) for key in ("baseline", "search")}
    return found | written | both, origin


def _with_defaults(source: Source, command: Sequence[str]) -> Source:
    written, scenario = copy.deepcopy(source.written), source.scenario
    written.setdefault("budget", f"{USUAL_BUDGET_S}s")
    if not (scenario.load.rate or "rate" in scenario.vary):
        written.setdefault("objective", Metric.THROUGHPUT.value)
    if not any(WORKERS in word for word in command):
        if "replicas" in scenario.vary or scenario.search.get("replicas", [])[1:]:
            raise BenchError("usage", f"To try other numbers of workers, write {WORKERS} in the command.")
        written["search"] = (written.get("search") or {}) | {"replicas": scenario.baseline.get("replicas", 1)}
    return source_of(written, source.origin)
