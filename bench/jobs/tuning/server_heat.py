"""One fresh server of a candidate, as it takes part in a heat."""

import math
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, Self

import numpy as np
import psutil

from bench.core.block import Block
from bench.core.candidate import Candidate
from bench.core.plan import Plan
from bench.core.progress import Notices
from bench.core.sample import Sample
from bench.core.text import counted
from bench.jobs.tuning.program_outputs import UserCommand
from bench.quality.responses import Responses
from bench.quality.tolerance import Tolerance
from bench.requests.command_process import Task, hooked
from bench.requests.server_bodies import HttpRequests
from bench.requests.server_load import NO_ANSWER, REFUSALS, Failed, LoadGenerator, Response, Traffic
from bench.requests.server_process import ServerProcess
from bench.targets.schedule import BlockSpec, arrivals

# Requests that are sent one at a time, to learn what varies in a response and what the server's own code takes.
ALONE, ALONE_S = 16, 0.2
# To find the most that a server answers, clients keep it busy for this long.
SATURATING_S, CLIENTS_PER_WORKER, LEAST_CLIENTS = 1.0, 4, 16
# A server's workers share its connections by chance, and often unevenly. Clients renew theirs, as real ones do.
REQUESTS_PER_CONNECTION = 16


@dataclass
class Service:
    """What all the starts of one server share."""

    command: UserCommand
    requests: HttpRequests
    tolerance: Tolerance
    notices: Notices
    is_unchanged: Callable[[Plan], bool]
    start_timeout_s: float
    request_timeout_s: float
    responses: Responses = field(default_factory=Responses)


class RunningServer:
    """Use it in a `with` block. Its methods raise WorkerFailure."""

    def __init__(
        self,
        service: Service,
        candidate: Candidate,
        idle_s: float = 0.0,
        is_unchanged: bool | None = None,
        compares_calls: bool = False,
    ) -> None:
        self.candidate, self.sample, self._service, self._idle_s = candidate, Sample(candidate), service, idle_s
        self._is_unchanged = service.is_unchanged(candidate.plan) if is_unchanged is None else is_unchanged
        launch, folder = candidate.plan.launch, service.command.folder_for(candidate)
        task: Task = "compare" if compares_calls else "apply"
        environment = (
            hooked(folder, "meter") if self._is_unchanged else hooked(folder, "meter", task) | launch.environment
        )
        self.process = ServerProcess(service.command.words, len(launch.replicas), environment, folder, candidate.name)
        self._responses: dict[Response, None] = {}
        self._failures, self._answered = Counter[Failed](), 0
        self.warming_s = self.ending_s = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        began = time.monotonic()
        self.process.__exit__(*details)
        self.ending_s = time.monotonic() - began
        if self.process.left_children:
            message = "The server or some of its processes did not end on SIGTERM, so bench killed them."
            self._service.notices.add("left_children", f"{message} In production they would outlive a restart.")

    @property
    def cpu_s(self) -> float:
        return self.process.cpu_s

    def calls_so_far(self) -> int:
        return sum(own.calls for own in self.process.calls().values())

    def await_ready(self) -> None:
        """Nothing runs until `begin_load`."""

    def begin_load(self) -> None:
        self.process.start()

    def await_answer(self) -> LoadGenerator:
        service = self._service
        self.load = self.process.await_answer(service.requests, service.start_timeout_s, service.request_timeout_s)
        return self.load

    def start(self, is_loading: bool) -> None:
        """If `is_loading`, it has started beside others, and so gives no start-up time."""
        if not is_loading:
            self.begin_load()
        self.await_answer()
        self.warm_up()
        self.sample.startup_ms = 0.0 if is_loading else 1e3 * self.process.ready_s
        self.sample.ready_s = self.process.ready_s + self.warming_s + ALONE_S

    def warm_up(self) -> None:
        began, service = time.monotonic(), self._service
        self.process.warm_workers(self.load, len(service.requests.bodies), self.process.workers)
        if self._is_unchanged:
            alone = self.load.by_clients(range(min(ALONE, len(service.requests.bodies))), 1, ALONE_S)
            service.responses.learn(alone.responses, service.tolerance, is_under_load=False)
        elif not any(self.process.folder.glob("applied-*")):
            raise self.process.failure("it created no session for a tuned model")
        self.process.await_idle()
        self.warming_s = time.monotonic() - began

    def run_block(self, spec: BlockSpec) -> Block:
        time.sleep(self._idle_s)
        workload, order = self.candidate.workload, self._order(spec.seed)
        seconds, (rate, clients) = (
            max(spec.seconds, workload.least_block_s),
            (workload.load.rate, workload.load.clients),
        )
        cpu_before, ort_before = self.cpu_s, self._ort_s()
        if rate:
            traffic = self.load.at_rate(order, *arrivals(rate, BlockSpec(None, seconds, True, spec.seed), 1), clients)
        else:
            traffic = self.load.by_clients(order, clients or 1, seconds, REQUESTS_PER_CONNECTION)
        cpu_s, ort_s = self.cpu_s - cpu_before, self._ort_s() - ort_before
        # Under a rate these mean that the server cannot keep up.
        refused = [each for each in traffic.failures if rate and each.cause in (*REFUSALS, NO_ANSWER)]
        self.process.require_answers(traffic)
        unserved = traffic.unsent + sum(traffic.failures.pop(each) for each in refused)
        self._note(traffic)
        self.process.await_idle()
        latency_ms = np.array(traffic.latency_ms)
        shape = np.zeros(len(latency_ms), np.intp)
        figures = latency_ms, shape, traffic.per_s, cpu_s, traffic.wall_s, unserved
        block = Block(spec.round, True, *figures, ort_s=ort_s, generator_s=traffic.generator_s)
        self.sample.blocks.append(block)
        return block

    def read_back(self) -> None:
        """Take the figures that need it alone, and judge what it has answered."""
        sample, before = self.sample, self._ort_s()
        alone = self.load.by_clients(self._order(0), 1, ALONE_S)
        self.process.require_answers(alone)
        sample.own_code_ms = max(0.0, (sum(alone.latency_ms) - 1e3 * (self._ort_s() - before)) / len(alone.latency_ms))
        if self.candidate.workload.load.rate:
            sample.most_per_s = self._most_per_s()
        sample.peak_memory_mb = self.process.peak_memory_mb()
        sample.escaped = self._escaped()
        sample.failed_requests, sample.wrong_outputs = self._failed(), self._wrong_response()
        self.process.await_idle()

    def send_each_body(self, while_waiting: Callable[[], object] | None = None) -> str | None:
        """Start it, send every body under its load, and return what was wrong with the responses."""
        self.begin_load()
        load = self.await_answer()
        load.while_waiting = while_waiting
        bodies = range(len(self._service.requests.bodies))
        traffic = load.by_clients(
            bodies, 1 if while_waiting else self.candidate.workload.load.clients or LEAST_CLIENTS, math.inf
        )
        self.process.require_answers(traffic)
        self._note(traffic)
        return self._failed() or self._wrong_response()

    def _order(self, seed: int) -> Iterator[int]:
        bodies = range(len(self._service.requests.bodies))
        return cycle(random.Random(seed).sample(bodies, len(bodies)))

    def _ort_s(self) -> float:
        return sum(own.ns for own in self.process.calls().values()) / 1e9

    def _most_per_s(self) -> float:
        batch = self.candidate.plan.call.max_batch
        clients = max(LEAST_CLIENTS, max(CLIENTS_PER_WORKER, 2 * batch) * self.process.workers)
        clients = min(clients, self.candidate.workload.load.clients or clients)
        traffic = self.load.by_clients(self._order(0), clients, SATURATING_S, REQUESTS_PER_CONNECTION)
        self.process.require_answers(traffic)
        return traffic.per_s

    def _note(self, traffic: Traffic) -> None:
        self._failures += traffic.failures
        self._answered += len(traffic.latency_ms)
        self._responses |= traffic.responses
        if self._is_unchanged:
            self._service.responses.learn(traffic.responses, self._service.tolerance, is_under_load=True)

    def _failed(self) -> str | None:
        if not self._failures:
            return None
        count, cause = self._failures.total(), self._failures.most_common(1)[0][0].cause
        return f"{count:,} of {counted(count + self._answered, 'request')} failed, with {cause}"

    def _wrong_response(self) -> str | None:
        """It is judged last, when the unchanged server of the same heat has shown what varies."""
        service, plan = self._service, self.candidate.plan
        is_lossy = plan.lossy and not self._is_unchanged
        found = service.responses.first_difference(self._responses, service.tolerance.of(plan), is_lossy)
        if found is None:
            return None
        other = "its own response without load" if self._is_unchanged else "the unchanged server's"
        return f"its response to {service.requests.bodies[found[0]].name} differs from {other}: {found[1]}"

    def _escaped(self) -> tuple[int, ...]:
        """The CPUs outside the allowed ones on which a thread may run."""
        used = set[int]()
        for process in self.process.processes() if hasattr(os, "sched_getaffinity") else ():
            with suppress(psutil.Error, OSError):
                used.update(*(os.sched_getaffinity(thread.id) for thread in process.threads()))
        return tuple(sorted(used - {*self._service.command.machine.allowed}))
