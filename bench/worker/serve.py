"""Answer the messages of bench. docs/protocol.md describes each."""

from __future__ import annotations

import copy
import random
import threading
import time
from collections.abc import Callable
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from . import protocol, readback, timing
from .batched import Batched
from .binding import to_device
from .caller import Caller
from .loops import Loops
from .session import build_session, library_of, place_process, require_provider, share_between_sessions
from .wire import answer, unpack_input

Json = dict[str, Any]
Block = TypeVar("Block", protocol.Times, protocol.PacedTimes)


class Worker:
    """Each public method answers the message of its name."""

    def describe(self, config_keys: list[str]) -> protocol.RuntimeFacts:
        return readback.runtime(config_keys)

    def describe_provider(self, entry: Json, query: str | None, keys: list[str]) -> protocol.ProviderFacts:
        library, devices = library_of(entry), []
        if query:
            devices = readback.devices(query)
        elif library:
            devices = readback.plugin_devices(entry["name"])
        return {"devices": devices, "unknown_keys": readback.unknown_keys(keys, library)}

    def load(self, launch: Json, sessions: dict[str, Json], replica: int) -> protocol.Loaded:
        self._specs = {name: own["session"] for name, own in sessions.items()}
        self._call_specs = {name: own["call"] for name, own in sessions.items()}
        self._feeds: dict[str, Json] = {}
        self._litter = _litter_the_heap()
        place = launch["replicas"][replica]
        began = time.perf_counter()
        place_process(place)
        share_between_sessions(launch["global_threads"], launch["shared_arena"])
        self._sessions = {name: build_session(spec, place["pins"]) for name, spec in self._specs.items()}
        seconds = time.perf_counter() - began
        shapes = {name: readback.output_shapes(session) for name, session in self._sessions.items()}
        return {"seconds": seconds, "output_shapes": shapes}

    def first_call(
        self, requests: list[Json], feeds: Json, tensors: list[Any], streams: list[int], first: int
    ) -> protocol.Duration:
        self._requests, self._feeds = requests, self._unpacked(requests, feeds, tensors)
        locks = {name: threading.Lock() for name in self._sessions}
        self._loops = [Loops(Caller(self._sessions, self._call_specs, locks, count)) for count in streams]
        batching = [name for name, call in self._call_specs.items() if call["batcher"]]
        held = [*self._feeds.values()]
        self._batched = {name: Batched(self._sessions[name], self._call_specs[name], held) for name in batching}
        for own in self._loops:
            own.caller.runners |= {name: batched.run for name, batched in self._batched.items()}
        self._calls = [[own.bind(request, self._feeds) for request in requests] for own in self._loops]
        began = time.perf_counter()
        self._calls[0][first]()
        seconds = time.perf_counter() - began
        self._loops[0].of(requests[first]).check_first_call()
        return {"seconds": seconds}

    def back_to_back(self, order: list[int], stride: int, seconds: float, warm: int, start_ns: int) -> protocol.Times:
        return self._with_tokens(timing.back_to_back(self._calls, order, stride, seconds, warm, start_ns))

    def paced(
        self,
        arrivals_ns: list[int],
        order: list[int],
        batches: list[int],
        seconds: float,
        give_up_s: float,
        tickets: str,
        start_ns: int,
        owned: list[tuple[int, list[int]]] | None,
    ) -> protocol.PacedTimes:
        block = timing.paced(self._calls, arrivals_ns, order, batches, seconds, give_up_s, tickets, start_ns, owned)
        return self._with_tokens(block)

    def time_sessions(self) -> protocol.SessionTimes:
        seconds = dict.fromkeys(self._sessions, 0.0)

        def timed(name: str, run: Callable[..., Any], feed: Json, **options: Any) -> Any:
            began = time.perf_counter()
            outputs = run(feed, **options)
            seconds[name] += time.perf_counter() - began
            return outputs

        runners = self._loops[0].caller.runners
        loops = self._loops_with({name: partial(timed, name, run) for name, run in runners.items()})
        for request in self._requests:
            loops.bind(request, self._feeds)()
        return {"seconds": seconds}

    def bandwidth(self, size: int, threads: int) -> protocol.Bandwidth:
        return {"bytes_per_s": timing.read_speed(size, threads)}

    def outputs(self, request: Json, feeds: Json, tensors: list[Any]) -> protocol.NamedTensors:
        loops = self._loops[0]
        if self._batched:
            loops = self._loops_with({name: batched.run_checked for name, batched in self._batched.items()})
        arrays = loops.outputs(request, self._feeds | self._unpacked([request], feeds, tensors))
        return {"names": [*arrays], "tensors": [*arrays.values()]}

    def read_back(self) -> protocol.ProcessFacts:
        calls = [call for request in self._requests for call in request["calls"] if not call["earlier"]]
        for name, feed in {call["session"]: call["feed"] for call in calls}.items():
            if self._call_specs[name]["tensors_on_device"]:
                readback.require_waiting(self._loops[0].caller.runners[name], self._feeds[feed])
        return readback.process(self._assignment())

    def end_profiling(self) -> protocol.Profiles:
        files = {name: Path(session.end_profiling()).name for name, session in self._sessions.items()}
        return {"files": files, "assignment": self._assignment()}

    def _loops_with(self, runners: Json) -> Loops:
        caller = copy.copy(self._loops[0].caller)
        caller.runners = runners
        return Loops(caller)

    def _assignment(self) -> list[list[str]]:
        """The provider and the operator of each node. It raises where a session has fallen back since it was made."""
        nodes = []
        for name, session in self._sessions.items():
            require_provider(session, self._specs[name]["providers"][0]["name"])
            if "session.record_ep_graph_assignment_info" in self._specs[name]["config_entries"]:
                nodes += readback.assignment(session)
        return nodes

    def _with_tokens(self, block: Block) -> Block:
        """Add the time of each token after the first. Requests that only warmed up come before the timed ones."""
        for loops, record in zip(self._loops, block["callers"]):
            token_ns = loops.caller.token_ns
            timed = token_ns[len(token_ns) - len(record["latency_ns"]) :]
            record["token_ns"] = [int(step) for moments in timed for step in np.diff(moments)]
            token_ns.clear()
        return block

    def _unpacked(self, requests: list[Json], feeds: Json, tensors: list[Any]) -> dict[str, Json]:
        """The feeds of a message as the sessions take them, by their ids."""
        calls = {call["feed"]: call for request in requests for call in request["calls"]}
        unpacked = {}
        for key, values in feeds.items():
            feed = {name: unpack_input(value, tensors) for name, value in zip(calls[key]["inputs"], values)}
            spec = self._call_specs[calls[key]["session"]]
            unpacked[key] = to_device(feed, spec) if spec["tensors_on_device"] else feed
        return unpacked


def _litter_the_heap() -> list[Any]:
    """Leave a few small blocks and holes of random sizes in the C heap. The caller must keep what is returned.

    Without ORT's arena, a peak of memory can differ by half with what lies in the heap already. That is the same in
    every worker and different in the user's program, so the workers would all agree on a figure that means nothing.
    """
    blocks = [np.empty(random.randint(1024, 4096), np.uint8) for _ in range(random.randint(1, 64))]
    return random.sample(blocks, random.randint(1, len(blocks)))


def serve(messages: BufferedIOBase, channel: BufferedIOBase) -> None:
    answer(Worker(), messages, channel)
