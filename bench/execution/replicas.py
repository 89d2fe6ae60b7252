"""The worker processes of one candidate, one for each replica, driven as one."""

import time
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from bench.core.machine import Machine
from bench.core.plan import Replica
from bench.core.result import ThreadPlacement
from bench.execution.candidate import Candidate
from bench.execution.nodes import RECORD_ASSIGNMENT, count_nodes
from bench.execution.outputs import Outputs, SavedArrays
from bench.execution.process import WorkerProcess, load_message
from bench.execution.sample import Block, Sample
from bench.execution.schedule import BlockSpec, Timing, arrivals, chunk_arrivals, request_order
from bench.execution.spares import Spares
from bench.files import limits
from bench.machine.cpulist import format_list
from bench.machine.nvidia import GpuState, gpu_state

# The first call after a resume takes twice as long on a 0.1 ms model, and no longer than the others from about here.
COLD_CALL_BELOW_MS = 5.0
WARM_UP_S = {"cpu": 0.04, "accelerator": 1.0}
# The longest stream, in a graph that is not optimized.
STREAM_CALLS = 3 * limits.CHUNKS


class Replicas:
    """Its workers are frozen except while one of its methods runs, since idle ORT threads spin."""

    def __init__(self, candidate: Candidate, timing: Timing, machine: Machine, scratch: Path, spares: Spares) -> None:
        self.candidate, self._timing, self._machine, self._scratch = candidate, timing, machine, scratch
        self._spares = spares
        self.sample = Sample(candidate)
        self._call_ms = float("inf")
        self._batch_sizes = sorted(size for size in candidate.workload.batches if size <= candidate.plan.call.max_batch)
        self._gpu_before = self._gpu()
        self._began = time.monotonic()
        self._workers: list[WorkerProcess] = []

    def __enter__(self) -> Self:
        launch = self.candidate.plan.launch
        try:
            for _ in launch.replicas:
                self._workers.append(self._spares.take(launch, self.candidate.name))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    @property
    def cpu_s(self) -> float:
        """All that the workers have used so far: loading, warming up and spinning between blocks included."""
        return sum(worker.cpu_s for worker in self._workers)

    def await_ready(self) -> None:
        self.ask_all("ready")
        self.sample.ready_s = time.monotonic() - self._began

    def load(self) -> float:
        self.begin_load()
        return self.end_load()

    def begin_load(self) -> None:
        message = load_message(self.candidate.plan)
        for name, part in self.candidate.plan.parts.items():
            if part.can_fall_back:
                message["models"][name]["session"]["config_entries"][RECORD_ASSIGNMENT] = "1"
        self._send("load", [message | {"replica": replica} for replica in range(len(self._workers))])

    def end_load(self) -> float:
        replies = self._receive(len(self._workers), self._timing.load_timeout_s)
        seconds: float = max(reply["seconds"] for reply in replies)
        self.sample.startup_ms = 1e3 * seconds
        return seconds

    def first_call(self) -> float:
        workload = self.candidate.workload
        feeds = [*workload.feeds, *(workload.batches[size] for size in self._batch_sizes)]
        requests = [workload.request(feed).model_dump() for feed in feeds]
        # A generation is warm after its second token. These short ones come last.
        short = [workload.shortened().request(feed).model_dump() for feed in feeds if workload.generation]
        message = {"requests": requests + short, "first": len(short)}
        messages = [message | {"streams": [len(own) or 1 for own in each]} for each in self.candidate.streams]
        # Providers that compile do much of it in the first call.
        timeout_s = self._timing.load_timeout_s if self.candidate.plan.can_fall_back else self._timing.call_timeout_s
        seconds: float = max(reply["seconds"] for reply in self._ask("first_call", messages, timeout_s))
        self.sample.startup_ms += 1e3 * seconds
        return seconds

    def warm_up(self, is_whole: bool = False) -> Block:
        """Every feed once, since ORT plans memory for a shape on its second call, and then until clocks settle."""
        count = len(self.candidate.workload.feeds) + len(self._batch_sizes)
        first = count if self.candidate.workload.generation and not is_whole else 0
        shapes = [index for index, shape in enumerate(self.candidate.workload.shapes) for _ in shape.feeds]
        spec = BlockSpec(None, WARM_UP_S[self.candidate.plan.launch.device.kind], long=False)
        block = self._back_to_back(spec, shapes + [0] * len(self._batch_sizes), [*range(first, first + count)], count)
        self._call_ms = max(float(np.median(block.latency_ms)), 1e3 * self.candidate.pilot.call_s * bool(first))
        self._note_clock()
        return block

    def start(self, is_loading: bool) -> None:
        """One that `is_loading` already has done so beside others, and so has no start-up time."""
        self.end_load() if is_loading else self.load()
        self.first_call()
        self.sample.ready_s += self.sample.startup_ms / 1e3 + self.warm_up().wall_s
        self.sample.startup_ms *= not is_loading

    def run_block(self, spec: BlockSpec) -> Block:
        time.sleep(self._timing.idle_s)
        spec = replace(spec, seconds=self.candidate.block_s or spec.seconds)
        rate, order = self.candidate.workload.load.rate, request_order(self.candidate.workload, spec)
        block = self._paced(rate, spec, *order) if rate else self._back_to_back(spec, *order)
        self.sample.blocks.append(block)
        return block

    def read_back(self) -> None:
        """Note what the OS says of the workers, and whether that is what the Plan asked for."""
        if self.candidate.plan.call.tensors_on_device:
            self.ask_all("check_waiting")
        sample, replies = self.sample, self.ask_all("read_back")
        peaks = [
            reply["peak_bytes"] or getattr(worker.process.memory_info(), "peak_wset", 0)
            for reply, worker in zip(replies, self._workers, strict=True)
        ]
        sample.peak_memory_mb = sum(peaks) / 1e6
        sample.replicas = tuple(
            ThreadPlacement(**reply | {"masks": Counter(map(format_list, reply["masks"]))}) for reply in replies
        )
        used = {cpu for reply in replies for mask in reply["masks"] for cpu in mask}
        sample.escaped = tuple(sorted(used - set(self._machine.allowed)))
        for asked, reply in zip(self.candidate.plan.launch.replicas, replies, strict=True):
            sample.misplacement = sample.misplacement or misplacement(asked, reply["masks"], reply["memory_policy"])
        if replies[0]["assignment"]:
            sample.placement = count_nodes(replies[0]["assignment"], self.candidate.plan.provider)
        self._read_gpu()

    def outputs(self, feed: str) -> Outputs:
        path = self._scratch / f"{uuid.uuid4().hex}.npz"
        message = {"request": self.candidate.workload.request(feed).model_dump(), "path": str(path)}
        # A whole stream takes as long as all its chunks.
        stream_s = STREAM_CALLS * self.candidate.pilot.call_s if self.candidate.workload.stream else 0.0
        names = self._ask("save_outputs", [message], self._timing.load_timeout_s + stream_s)[0]["names"]
        return SavedArrays(path, names).deleted_after_use()

    def generated(self, feed: str) -> list[int]:
        """The new tokens of its first sequence."""
        message = {"request": self.candidate.workload.request(feed).model_dump()}
        return [*self._ask("generate", [message], self._timing.load_timeout_s)[0]["tokens"]]

    def ask_all(self, op: str, **arguments: object) -> list[dict[str, Any]]:
        return self._ask(op, [arguments] * len(self._workers), self._timing.load_timeout_s)

    def _ask(self, op: str, messages: Sequence[dict[str, Any]], timeout_s: float) -> list[dict[str, Any]]:
        self._send(op, messages)
        return self._receive(len(messages), timeout_s)

    def _send(self, op: str, messages: Sequence[dict[str, Any]]) -> None:
        for worker, message in zip(self._workers, messages, strict=False):
            worker.thaw()  # First, or a message that is larger than the pipe would never be read.
            worker.send(op, **message)

    def _receive(self, count: int, timeout_s: float) -> list[dict[str, Any]]:
        workers = self._workers[:count]
        replies = [worker.receive(timeout_s) for worker in workers]
        for worker in workers:
            worker.freeze()
        return replies

    def _start_at(self, lead_s: float = 0.0) -> float:
        """A moment by which every replica will have its message."""
        return time.time() + lead_s + 0.002 * len(self._workers) if len(self._workers) > 1 else 0.0

    def _back_to_back(self, spec: BlockSpec, shapes: list[int], order: list[int], stride: int) -> Block:
        warm = int(self._call_ms < COLD_CALL_BELOW_MS)
        message = {"order": order, "stride": stride, "seconds": spec.seconds, "warm": warm}
        message["start_at"] = self._start_at(self._call_ms / 1e3 if warm else 0.0)
        timeout_s = spec.seconds + self._timing.call_timeout_s * max(1, stride * sum(self.candidate.callers) / 10)
        replies = self._ask("back_to_back", [message] * len(self._workers), timeout_s)
        callers = [caller for reply in replies for caller in reply["callers"]]
        return Block(
            round=spec.round,
            long=spec.long,
            latency_ms=np.concatenate([caller["latency_ns"] for caller in callers]) / 1e6,
            shape=np.concatenate([np.resize(shapes, len(caller["latency_ns"])) for caller in callers]),
            per_s=sum(len(caller["latency_ns"]) / caller["elapsed_s"] for caller in callers),
            cpu_s=sum(reply["cpu_s"] for reply in replies),
            wall_s=max(caller["elapsed_s"] for caller in callers),
            token_ms=np.concatenate([caller["token_ns"] for caller in callers]) / 1e6,
        )

    def _paced(self, rate: float, spec: BlockSpec, shapes: list[int], order: list[int], stride: int) -> Block:
        streams = self.candidate.workload.load.streams
        arrivals_ns, seconds = chunk_arrivals(streams, rate, spec) if streams else arrivals(rate, spec, stride)
        # A batch is padded up to the next size that was prepared.
        sizes, first = self._batch_sizes, len(self.candidate.workload.feeds)
        batches = [first + int(np.searchsorted(sizes, count)) for count in range(2, max(sizes, default=1) + 1)]
        tickets = self._scratch / uuid.uuid4().hex if len(self._workers) > 1 and not streams else None
        message = {
            "arrivals_ns": arrivals_ns,
            "order": np.resize(order, len(arrivals_ns)).tolist(),
            "batches": batches,
            "seconds": seconds,
            "give_up_s": 1.5 * seconds + self._call_ms / 100,
            "tickets": str(tickets or ""),
            "start_at": self._start_at(2e-6 * len(arrivals_ns) * len(self._workers)),
        }
        messages = [
            message | {"owned": streams and [(len(own), _chunks(own, len(arrivals_ns))) for own in each]}
            for each in self.candidate.streams
        ]
        replies = self._ask("paced", messages, 2 * seconds + self._timing.call_timeout_s)
        if tickets:
            tickets.unlink(missing_ok=True)
        callers = [caller for reply in replies for caller in reply["callers"]]
        served = np.array([index for caller in callers for index in caller["served"]], dtype=np.intp)
        wall_s = max(caller["elapsed_s"] for caller in callers)
        return Block(
            round=spec.round,
            long=True,
            latency_ms=np.concatenate([caller["latency_ns"] for caller in callers]) / 1e6,
            shape=np.resize(shapes, len(arrivals_ns))[served],
            per_s=len(served) / wall_s,
            cpu_s=sum(reply["cpu_s"] for reply in replies),
            wall_s=wall_s,
            unserved=len(arrivals_ns) - len(served),
            full_s=sum(caller["full_s"] for caller in callers),
            full_requests=sum(caller["full_requests"] for caller in callers),
            busy_s=sum(caller["busy_s"] for caller in callers),
            token_ms=np.concatenate([caller["token_ns"] for caller in callers]) / 1e6,
        )

    def _gpu(self) -> GpuState:
        gpu = self.candidate.plan.launch.device.nvml_uuid
        return gpu_state(gpu) if gpu else GpuState()

    def _note_clock(self) -> GpuState:
        state = self._gpu()
        self.sample.gpu_clocks_mhz += [state.clock_mhz] if state.clock_mhz else []
        return state

    def _read_gpu(self) -> None:
        """ORT's arena never shrinks, so what the workers hold at the end is their peak."""
        before, now = self._gpu_before, self._note_clock()
        own = [size for worker in self._workers if (size := now.processes.get(worker.process.pid))]
        self.sample.gpu_shared = before.is_used or len(now.processes) > len(self._workers)
        if own:
            self.sample.peak_device_memory_mb = sum(own)
        elif now.used_mb and before.used_mb is not None and now.used_mb > before.used_mb and not self.sample.gpu_shared:
            # In a container NVML knows the workers by other ids, and on Windows it gives no figure per process.
            self.sample.peak_device_memory_mb = now.used_mb - before.used_mb


def _chunks(own: range, count: int) -> list[int]:
    """Of a schedule of this many, those of one caller's streams."""
    return [period + stream for period in range(0, count, own.stop) for stream in own]


def misplacement(asked: Replica, masks: list[list[int]], memory_policy: str | None) -> str | None:
    """How the threads and memory of a replica differ from its Plan. `masks` is empty where the OS does not tell."""
    if asked.cpus and (strays := {cpu for mask in masks for cpu in mask} - set(asked.cpus)):
        return f"threads may run on CPUs {format_list(strays)}, outside the mask {format_list(asked.cpus)}"
    if masks and (unpinned := [cpu for cpu in asked.pins if [cpu] not in masks]):
        return f"no thread was pinned to CPUs {format_list(unpinned)}"
    if asked.memory and memory_policy != (wanted := f"{asked.memory.mode}:{format_list(asked.memory.nodes)}"):
        return f"the memory policy is {memory_policy}, not {wanted}"
    return None
