"""Keep every host of a fleet busy with one job.

A job is handed to Dask only once a host is free for it. Dask's own queues would move files to a worker while it
measures, and would hold them in its memory.
"""

import queue
import threading
import time
from collections import Counter
from typing import NamedTuple

from bench.core.errors import as_failure
from bench.core.progress import Notices, Progress
from bench.core.result import Notice
from bench.fleet.cluster import LOOK_S, Cluster, Lost
from bench.fleet.remote_jobs import RemoteJobs
from bench.scenario.flags import Flags
from bench.store.overview import JobState
from bench.store.suite import Job, Suite

# If three workers die while they run one job, the job is the likely cause.
MOST_LOSSES = 3
# A nanny restarts a worker within this time.
COMEBACK_S = 10.0


class StatusLine(NamedTuple):
    text: str
    is_trial: bool = False


class Dispatcher:
    def __init__(self, cluster: Cluster, suite: Suite, flags: Flags, notices: Notices, progress: Progress) -> None:
        self._cluster, self._suite, self._notices, self._progress = cluster, suite, notices, progress
        self._remote = RemoteJobs(cluster, suite, flags, progress)
        jobs = [job for job in suite.unfinished if job.task in self._remote.orders]
        self._waiting = {place: [job for job in jobs if job.place == place] for place in suite.places}
        self._busy: dict[str, Job] = {}
        self._losses: Counter[Job] = Counter()
        self._seen_at = dict.fromkeys(suite.places, time.monotonic())
        self._events: queue.SimpleQueue[tuple[str, StatusLine | Exception | None]] = queue.SimpleQueue()
        """A worker's address with a line of its progress, or with what ended its job."""
        self._names: dict[str, str] = {}

    def run(self) -> None:
        self._cluster.listen(self._remote.topic, lambda address, said: self._events.put((address, StatusLine(*said))))
        try:
            while self._busy or any(self._waiting.values()):
                self._cluster.survey(self._suite.record.hosts, self._notices)
                self._give_up_on_missing_hosts()
                self._work_for(LOOK_S)
        except BaseException:
            self._cluster.stop_jobs(self._remote.topic)
            raise

    def _work_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._hand_out()
        while (self._busy or any(self._waiting.values())) and (left_s := deadline - time.monotonic()) > 0:
            try:
                address, event = self._events.get(timeout=left_s)
            except queue.Empty:
                return
            if isinstance(event, StatusLine):
                if job := self._busy.get(address):
                    tell = self._progress.host_trial if event.is_trial else self._progress.host
                    tell(self._names[address], f"{self._suite.record.tasks[job.task].name}: {event.text}")
                continue
            self._end(self._busy.pop(address), self._names[address], event)
            if isinstance(event, Lost):
                return  # The survey must see that it is gone before it gets another job.
            self._hand_out()

    def _hand_out(self) -> None:
        for address, host in self._cluster.hosts.items():
            waiting = self._waiting.get(self._suite.record.place_of(host), [])
            if waiting and address not in self._busy and (job := self._next_for(host.name, waiting)):
                waiting.remove(job)
                self._busy[address], self._names[address] = job, host.name
                self._suite.note(job, host=host.name)
                threading.Thread(target=self._run_job, args=(job, address, host.name), daemon=True).start()

    def _next_for(self, name: str, waiting: list[Job]) -> Job | None:
        """A job that a host has begun waits for that host, which holds its trials or even its result."""
        begun_on = {job: self._suite.outcomes[job].host for job in waiting}
        if own := next((job for job in waiting if begun_on[job] == name), None):
            return own
        present = {host.name for host in self._cluster.hosts.values()} if any(begun_on.values()) else set()
        return next((job for job in waiting if begun_on[job] not in present), None)

    def _run_job(self, job: Job, address: str, name: str) -> None:
        try:
            self._remote.run(job, address, name, lambda said: self._events.put((address, StatusLine(said))))
        except Exception as error:  # The main thread decides what it means.
            self._events.put((address, error))
        else:
            self._events.put((address, None))

    def _end(self, job: Job, name: str, error: Exception | None) -> None:
        task = self._suite.record.tasks[job.task].name
        if error is None or self._suite.outcomes[job].state is JobState.DONE:
            return
        if not isinstance(error, Lost):
            self._suite.fail(job, as_failure(error), name)
            self._progress.host(name, f"{task} failed: {as_failure(error).message}")
            return
        self._notices.add("worker_lost", f"{name} was lost while it ran {task}.")
        self._progress.host(name, f"{task}: the worker was lost")
        self._losses[job] += 1
        if self._losses[job] < MOST_LOSSES:
            self._waiting[job.place].insert(0, job)
        else:
            why = f"{MOST_LOSSES} workers were lost while they ran it. Check their free memory, and resume."
            self._not_done(job, why)

    def _give_up_on_missing_hosts(self) -> None:
        now = time.monotonic()
        self._seen_at |= dict.fromkeys(map(self._suite.record.place_of, self._cluster.hosts.values()), now)
        for place, waiting in self._waiting.items():
            while waiting and now - self._seen_at[place] > COMEBACK_S:
                self._not_done(waiting.pop(), f"No worker is left for {place}. Start one, and resume the suite.")

    def _not_done(self, job: Job, why: str) -> None:
        self._suite.note(job, host=self._suite.outcomes[job].host, error=Notice(code="no_host", message=why))
