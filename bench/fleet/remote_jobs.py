"""One job on one host: send what it lacks, have it measure, and bring the result back."""

import threading
from collections.abc import Callable
from itertools import groupby
from tempfile import TemporaryFile
from typing import Any
from zipfile import ZipFile

from bench.core.disk import staging_folder
from bench.core.errors import BenchError, Exit, could_not_run
from bench.core.ownership import move_in, remove_own
from bench.core.progress import Progress
from bench.core.record import fingerprint
from bench.fleet import host
from bench.fleet.cluster import Cluster
from bench.fleet.host_cache import PIECE_BYTES
from bench.fleet.job_files import FileCollector
from bench.fleet.local import show_failure
from bench.report import verdicts
from bench.scenario.flags import Flags
from bench.store.comparison import Comparison
from bench.store.layout import RUN_LAYOUT, run_files
from bench.store.overview import JobState
from bench.store.suite import Job, Suite

# Each holds a few copies of a piece in memory.
MOST_TRANSFERS = 8


class RemoteJobs:
    def __init__(self, cluster: Cluster, suite: Suite, flags: Flags, progress: Progress) -> None:
        """Collect the files of each unfinished task into `orders`. A task for which that fails gets no order."""
        self._cluster, self._suite, self._collector = cluster, suite, FileCollector(flags, progress)
        self._transfers = threading.Semaphore(MOST_TRANSFERS)
        self.topic = f"bench-{suite.record.id}"
        self.orders: dict[int, dict[str, Any]] = {}
        shared = {"flags": flags.as_json(), "faults": suite.record.faults, "pairs": len(suite.jobs)}
        shared["command"] = suite.record.command
        for number, jobs in groupby(suite.unfinished, lambda job: job.task):
            task = suite.record.tasks[number]
            try:
                sides = [self._collector.collect(target).model_dump(mode="json") for target in task.targets]
                self.orders[number] = {"sides": sides, **shared}
            except Exception as error:  # Whatever it is, the other scenarios still run.
                failure = show_failure(error, f"{task.name} failed", progress)
                for job in jobs:
                    suite.fail(job, failure)

    def run(self, job: Job, address: str, name: str, say: Callable[[str], None]) -> None:
        """Run the job on the worker at `address`. Raises Lost if that worker is gone."""
        order = self.orders[job.task]
        digests = sorted({digest for side in order["sides"] for digest in side["files"].values()})
        for digest in self._cluster.call(address, host.missing, digests):
            say(f"Receiving {self._collector.paths[digest].name}")
            self._send(address, digest)
        # A scenario that has changed since is another job.
        key = fingerprint(self._suite.record.id, job, order)
        reply = self._cluster.call(address, host.carry_out, key, order, self.topic)
        if "failed" in reply:
            code, message, exit_code = reply["failed"]
            raise BenchError(code, message, Exit(exit_code))
        done = reply["done"]
        comparison = Comparison.model_validate(done["comparison"]) if "comparison" in done else None
        if comparison is None:
            self._fetch(address, key, job)
        self._suite.note(job, state=JobState.DONE, host=name, exit_code=Exit.DONE, comparison=comparison)
        say(verdicts.headline(comparison) if comparison else done["said"])
        self._cluster.call(address, host.forget, key)

    def _send(self, address: str, digest: str) -> None:
        path = self._collector.paths[digest]
        with self._transfers, path.open("rb") as file:
            last = False
            while not last:
                offset, piece = file.tell(), file.read(PIECE_BYTES)
                last = len(piece) < PIECE_BYTES
                if not self._cluster.call(address, host.receive, digest, offset, piece, last):
                    raise could_not_run("file_changed", f"{path} changed while the suite ran. Resume it.")

    def _fetch(self, address: str, key: str, job: Job) -> None:
        home = self._suite.home(job)
        with staging_folder(home.parent) as staging:
            with self._transfers, TemporaryFile(dir=staging) as archive:
                while archive.write(self._cluster.call(address, host.send_back, key, archive.tell())) == PIECE_BYTES:
                    pass
                with ZipFile(archive) as opened:
                    opened.extractall(staging / home.name)
            for record in run_files(home):
                remove_own(record.parent, RUN_LAYOUT)
            move_in(staging / home.name, home)
