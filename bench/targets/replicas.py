"""The worker processes of one candidate, one for each replica, driven as one."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from bench.core.block import Block
from bench.core.candidate import Candidate
from bench.core.cpulist import format_list
from bench.core.outputs import Outputs, SavedArrays, read_feed
from bench.core.plan import Replica
from bench.core.request import Request, SessionCall
from bench.core.result import ThreadPlacement
from bench.core.sample import Sample
from bench.targets.channel import Channel, Reply
from bench.targets.loading import collect_files, load_message
from bench.targets.node_placement import RECORD_ASSIGNMENT, count_nodes
from bench.targets.nvidia import GpuState
from bench.targets.schedule import BlockSpec, Timing, arrivals, chunk_arrivals, request_order
from bench.targets.spoiling import Spoiled
from bench.targets.target import Ability, Target
from bench.worker import protocol
from bench.worker.wire import pack_input

# The first call after a resume takes twice as long on a 0.1 ms model, and no longer than the others from about here.
COLD_CALL_BELOW_MS = 5.0
WARM_UP_S = {"cpu": 0.04, "accelerator": 1.0}
# The time that the CPU takes to load a model says nothing of a provider that compiles it.
COMPILING_TIMEOUT_S = 900.0


class Replicas:
    """Its workers are frozen except while one of its methods runs, since idle ORT threads spin."""

    def __init__(
        self, candidate: Candidate, timing: Timing, target: Target, scratch: Path, start: Callable[[], Channel]
    ) -> None:
        self.candidate, self._timing, self._target, self._scratch = candidate, timing, target, scratch
        self._start_worker = start
        if candidate.plan.can_fall_back:
            self._timing = replace(timing, load_timeout_s=max(timing.load_timeout_s, COMPILING_TIMEOUT_S))
        self.sample = Sample(candidate)
        self._call_ms = float("inf")
        self._batch_sizes = sorted(size for size in candidate.workload.batches if size <= candidate.plan.call.max_batch)
        self._gpu_before = self._gpu()
        self._began = time.monotonic()
        self._workers: list[Channel] = []
        self._held_feeds = set[str]()

    def __enter__(self) -> Self:
        try:
            for _ in self.candidate.plan.launch.replicas:
                self._workers.append(self._start_worker())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    @property
    def cpu_s(self) -> float:
        """The CPU time that the workers have used so far, with loading, warming up and spinning between blocks."""
        return sum(worker.cpu_s for worker in self._workers)

    def await_ready(self) -> None:
        for worker in self._workers:
            worker.await_greeting()
            worker.freeze()
        if self._timing.times_imports:
            self.sample.imports_ms = self.sample.imports_ms or self._workers[0].opened_ms
        self.sample.ready_s = self.sample.ready_s or time.monotonic() - self._began

    def load(self) -> float:
        self.begin_load()
        return self.end_load()

    def begin_load(self) -> None:
        message = load_message(self._target, self.candidate.plan)
        for name, part in self.candidate.plan.parts.items():
            if part.can_fall_back:
                message["sessions"][name]["session"]["config_entries"][RECORD_ASSIGNMENT] = "1"
        self._send("load", [message | {"replica": replica} for replica in range(len(self._workers))])

    def end_load(self) -> float:
        replies = self._receive(protocol.Loaded, len(self._workers), self._timing.load_timeout_s)
        seconds = max(reply["seconds"] for reply in replies)
        self.sample.startup_ms = 1e3 * seconds
        if self.sample.imports_ms:
            self.sample.imports_ms += 1e3 * replies[0].get("environment_seconds", 0.0)
        return seconds

    def first_call(self) -> float:
        workload = self.candidate.workload
        feeds = [*workload.feeds, *(workload.batches[size] for size in self._batch_sizes)]
        requests = [workload.request(feed) for feed in feeds]
        first = 0
        if short := workload.short_form():
            first = len(requests)
            requests += map(short.request, feeds)
        calls = [call for request in requests for call in request.calls]
        message = {"requests": [request.model_dump() for request in requests], "first": first, **_with_tensors(calls)}
        self._held_feeds = {call.feed for call in calls}
        messages = [message | {"streams": [len(own) or 1 for own in each]} for each in self.candidate.streams]
        # Providers that compile do much of it in the first call.
        timeout_s = self._timing.load_timeout_s if self.candidate.plan.can_fall_back else self._timing.call_timeout_s
        seconds = max(reply["seconds"] for reply in self._ask("first_call", protocol.Duration, messages, timeout_s))
        self.sample.startup_ms += 1e3 * seconds
        return seconds

    def warm_up(self, is_whole: bool = False) -> Block:
        """Call every feed once, since ORT plans memory for a shape on its second call, and then until clocks settle."""
        workload = self.candidate.workload
        count = len(workload.feeds) + len(self._batch_sizes)
        is_short = not is_whole and workload.short_form() is not None
        order = range(count, 2 * count) if is_short else range(count)
        shapes = [index for index, shape in enumerate(workload.shapes) for _ in shape.feeds]
        seconds = max(WARM_UP_S[self.candidate.plan.launch.device.kind], self._target.least_warm_up_s)
        spec = BlockSpec(None, seconds, long=False)
        block = self._back_to_back(spec, shapes + [0] * len(self._batch_sizes), [*order], count)
        self._call_ms = float(np.median(block.latency_ms))
        if is_short:
            self._call_ms = max(self._call_ms, 1e3 * self.candidate.pilot.call_s)
        self._note_clock()
        return block

    def start(self, is_loading: bool) -> None:
        """Load and warm up. If `is_loading`, the load already runs beside others, and so gives no start-up time."""
        if not is_loading:
            self.begin_load()
        self.end_load()
        self.first_call()
        self.sample.ready_s += self.sample.startup_ms / 1e3 + self.warm_up().wall_s
        if is_loading:
            self.sample.startup_ms = 0.0

    def run_block(self, spec: BlockSpec) -> Block:
        time.sleep(self._timing.idle_s)
        spec = replace(spec, seconds=self.candidate.block_s or spec.seconds)
        rate = self.candidate.workload.load.rate
        order = request_order(self.candidate.workload, spec)
        block = self._paced(rate, spec, *order) if rate else self._back_to_back(spec, *order)
        self.sample.blocks.append(block)
        return block

    def read_back(self) -> None:
        """Note what the OS says of the workers, and whether that is what the Plan asked for."""
        sample = self.sample
        replies = self._ask("read_back", protocol.ProcessFacts, [{}] * len(self._workers), self._timing.load_timeout_s)
        peaks = [reply["peak_bytes"] or own.peak_bytes() for reply, own in zip(replies, self._workers, strict=True)]
        sample.peak_memory_mb = sum(peaks) / 1e6
        sample.replicas = tuple(
            ThreadPlacement.model_validate({**reply, "masks": Counter(map(format_list, reply["masks"]))})
            for reply in replies
        )
        used = {cpu for reply in replies for mask in reply["masks"] for cpu in mask}
        sample.escaped = tuple(sorted(used - set(self._target.machine.allowed)))
        for asked, reply in zip(self.candidate.plan.launch.replicas, replies, strict=True):
            sample.misplacement = sample.misplacement or misplacement(asked, reply["masks"], reply["memory_policy"])
        if replies[0]["assignment"]:
            sample.placement = count_nodes(replies[0]["assignment"], self.candidate.plan.provider)
        self._read_gpu()

    def read_page(self) -> None:
        """For a page, note its download. Where starts are timed, open it again for its start with a warm cache."""
        if Ability.PAGES in self._target.lacks:
            return
        self.sample.download_mb = self._target.download_mb(self.candidate.plan)
        if self._timing.times_imports:
            (worker,), first_visit_ms = self._workers, self.sample.startup_ms
            worker.thaw()
            worker.revisit()
            session_s = self.load() + self.first_call()
            self.sample.warm_start_ms = (worker.opened_ms or 0.0) + 1e3 * session_s
            self.sample.startup_ms = first_visit_ms
            self.warm_up()

    def outputs(self, feed: str) -> Outputs:
        return self.outputs_of(self.candidate.workload.request(feed))

    def outputs_of(self, request: Request) -> Outputs:
        """Make the request and return its outputs. They stay on disk, so that memory does not grow with the samples."""
        new_calls = [call for call in request.calls if call.feed not in self._held_feeds]
        message = {"request": request.model_dump(), **_with_tensors(new_calls)}
        checking_s = self.candidate.workload.requests_in_a_check * self.candidate.pilot.call_s
        (reply,) = self._ask("outputs", protocol.NamedTensors, [message], self._timing.load_timeout_s + checking_s)
        path = self._scratch / f"{uuid.uuid4().hex}.npz"
        np.savez(path, *(array.astype(str) if array.dtype == object else array for array in reply["tensors"]))
        return SavedArrays(path, reply["names"]).deleted_after_use()

    def end_profiling(self) -> protocol.Profiles:
        """Bring back the first replica's profiles, and any engines that it has built."""
        profiles = self.ask("end_profiling", protocol.Profiles)
        if self.sample.is_spoiled:
            raise Spoiled
        collect_files(self._target, self.candidate.plan)
        return profiles

    def ask(self, op: str, kind: type[Reply], **arguments: object) -> Reply:
        """Ask the first replica."""
        return self._ask(op, kind, [arguments], self._timing.load_timeout_s)[0]

    def _ask(self, op: str, kind: type[Reply], messages: Sequence[Mapping[str, Any]], timeout_s: float) -> list[Reply]:
        self._send(op, messages)
        return self._receive(kind, len(messages), timeout_s)

    def _send(self, op: str, messages: Sequence[Mapping[str, Any]]) -> None:
        for worker, message in zip(self._workers, messages, strict=False):
            worker.thaw()  # First, or a message that is larger than the pipe would never be read.
            worker.send(op, **message)

    def _receive(self, kind: type[Reply], count: int, timeout_s: float) -> list[Reply]:
        workers = self._workers[:count]
        replies = [worker.receive_as(kind, timeout_s) for worker in workers]
        for worker in workers:
            worker.freeze()
            self.sample.is_spoiled |= worker.is_spoiled
        return replies

    def _common_start(self, lead_s: float) -> list[int]:
        """Choose one moment by which all replicas will have their messages, and give it on each one's clock."""
        if len(self._workers) == 1:
            return [0]
        moment_ns = time.perf_counter_ns() + int(1e9 * (lead_s + 0.002 * len(self._workers)))
        return [worker.on_its_clock(moment_ns) for worker in self._workers]

    def _back_to_back(self, spec: BlockSpec, shapes: list[int], order: list[int], stride: int) -> Block:
        warm = int(self._call_ms < COLD_CALL_BELOW_MS)
        message = {"order": order, "stride": stride, "seconds": spec.seconds, "warm": warm}
        messages = [message | {"start_ns": start} for start in self._common_start(self._call_ms / 1e3 if warm else 0.0)]
        timeout_s = spec.seconds + self._timing.call_timeout_s * max(1, stride * sum(self.candidate.callers) / 10)
        replies = self._ask("back_to_back", protocol.Times, messages, timeout_s)
        callers = [caller for reply in replies for caller in reply["callers"]]
        shape = np.concatenate([np.resize(shapes, len(caller["latency_ns"])) for caller in callers])
        per_s = sum(len(caller["latency_ns"]) / caller["elapsed_s"] for caller in callers)
        return self._block(spec, replies, long=spec.long, shape=shape, per_s=per_s)

    def _paced(self, rate: float, spec: BlockSpec, shapes: list[int], order: list[int], stride: int) -> Block:
        streams = self.candidate.workload.load.streams
        arrivals_ns, seconds = chunk_arrivals(streams, rate, spec) if streams else arrivals(rate, spec, stride)
        # A batch is padded up to the next size that was prepared.
        sizes, first = self._batch_sizes, len(self.candidate.workload.feeds)
        batches = [first + int(np.searchsorted(sizes, count)) for count in range(2, max(sizes, default=1) + 1)]
        message = {
            "arrivals_ns": arrivals_ns,
            "order": np.resize(order, len(arrivals_ns)).tolist(),
            "batches": batches,
            "seconds": seconds,
            "give_up_s": 1.5 * seconds + self._call_ms / 100,
            "tickets": "",
        }
        if len(self._workers) > 1 and not streams:
            message["tickets"] = f"{self._target.work_folder(self._scratch / 'queues')}/{uuid.uuid4().hex}"
        owned = [_owned_chunks(ranges, len(arrivals_ns)) if streams else None for ranges in self.candidate.streams]
        starts = self._common_start(2e-6 * len(arrivals_ns) * len(self._workers))
        messages = [message | {"owned": own, "start_ns": start} for own, start in zip(owned, starts, strict=True)]
        replies = self._ask("paced", protocol.PacedTimes, messages, 2 * seconds + self._timing.call_timeout_s)
        callers = [caller for reply in replies for caller in reply["callers"]]
        served = np.array([index for caller in callers for index in caller["served"]], dtype=np.intp)
        return self._block(
            spec,
            replies,
            long=True,
            shape=np.resize(shapes, len(arrivals_ns))[served],
            per_s=len(served) / max(caller["elapsed_s"] for caller in callers),
            unserved=len(arrivals_ns) - len(served),
            full_s=sum(caller["full_s"] for caller in callers),
            full_requests=sum(caller["full_requests"] for caller in callers),
            busy_s=sum(caller["busy_s"] for caller in callers),
        )

    def _block(self, spec: BlockSpec, replies: Sequence[protocol.Times | protocol.PacedTimes], **fields: Any) -> Block:
        callers = [caller for reply in replies for caller in reply["callers"]]
        return Block(
            round=spec.round,
            latency_ms=np.concatenate([caller["latency_ns"] for caller in callers]) / 1e6,
            token_ms=np.concatenate([caller["token_ns"] for caller in callers]) / 1e6,
            cpu_s=None if Ability.CPU_TIME in self._target.lacks else sum(reply["cpu_s"] or 0.0 for reply in replies),
            wall_s=max(caller["elapsed_s"] for caller in callers),
            **fields,
        )

    def _gpu(self) -> GpuState:
        gpu = self.candidate.plan.launch.device.nvml_uuid
        return self._target.gpu_state(gpu) if gpu else GpuState()

    def _note_clock(self) -> GpuState:
        state = self._gpu()
        if state.clock_mhz:
            self.sample.gpu_clocks_mhz.append(state.clock_mhz)
        return state

    def _read_gpu(self) -> None:
        """Note the device memory. ORT's arena never shrinks, so what the workers hold at the end is their peak."""
        before, now = self._gpu_before, self._note_clock()
        own = [size for worker in self._workers if (size := now.processes.get(worker.await_greeting()))]
        self.sample.gpu_shared = before.is_used or len(now.processes) > len(self._workers)
        if own:
            self.sample.peak_device_memory_mb = sum(own)
        elif now.used_mb and before.used_mb is not None and now.used_mb > before.used_mb and not self.sample.gpu_shared:
            # In a container NVML knows the workers by other ids, and on Windows it gives no figure per process.
            self.sample.peak_device_memory_mb = now.used_mb - before.used_mb


def _with_tensors(calls: Iterable[SessionCall]) -> dict[str, Any]:
    """The `feeds` and `tensors` of a message that carries the inputs of these calls."""
    tensors: list[Any] = []
    distinct = {call.feed: call for call in calls}
    feeds = {key: [pack_input(value, tensors) for value in read_feed(call).values()] for key, call in distinct.items()}
    return {"feeds": feeds, "tensors": tensors}


def _owned_chunks(callers: Iterable[range], count: int) -> list[tuple[int, list[int]]]:
    """Give each caller's number of streams, and which of the `count` chunks of a schedule belong to them."""
    return [(len(own), [period + stream for period in range(0, count, own.stop) for stream in own]) for own in callers]


def misplacement(asked: Replica, masks: list[list[int]], memory_policy: str | None) -> str | None:
    """How the threads and memory of a replica differ from its Plan. `masks` is empty where the OS does not tell."""
    if asked.cpus and (strays := {cpu for mask in masks for cpu in mask} - set(asked.cpus)):
        return f"threads may run on CPUs {format_list(strays)}, outside the mask {format_list(asked.cpus)}"
    if masks and (unpinned := [cpu for cpu in asked.pins if [cpu] not in masks]):
        return f"no thread was pinned to CPUs {format_list(unpinned)}"
    if asked.memory and memory_policy != (wanted := f"{asked.memory.mode}:{format_list(asked.memory.nodes)}"):
        return f"the memory policy is {memory_policy}, not {wanted}"
    return None
