"""A worker on a device. When the connection is lost, a new process is brought to the same state and takes over."""

import os
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any

from bench.core.failure import Failure, WorkerFailure
from bench.targets.channel import START_TIMEOUT_S, Channel
from bench.targets.connection import Log, cause_of_death, read_replies
from bench.targets.device.agent import MOST_LOSSES, Agent
from bench.targets.device.link import PART_BYTES, AgentError, Link, LinkLost, Message, as_tensors
from bench.targets.local_worker import HIDDEN
from bench.worker.wire import write_message

# The messages that give a worker its state.
LASTING = ("load", "first_call")
# A device that reboots this often while it works on one message is taken to reboot because of it.
MOST_REBOOTS = 2
# A reply is still on its way while its last bytes are no older than this.
ARRIVING_S = 2.0


class Process(Channel):
    """One process on the device, which ends with its connection."""

    def __init__(self, link: Link, command: list[str], environment: Mapping[str, str], owner: str) -> None:
        super().__init__(owner)
        self.link, self._number = link, link.new_number()
        self._log = Log()
        self._exit_code: int | None = None
        self._heard = 0.0
        replies, relayed = os.pipe()
        self._relayed, self._relaying = os.fdopen(relayed, "wb"), threading.Lock()
        stream = os.fdopen(replies, "rb")
        threading.Thread(target=read_replies, args=(stream, self._deliver, self._log), daemon=True).start()
        link.listeners[self._number] = self._on_event
        try:
            link.ask("start", worker=self._number, command=command, environment=dict.fromkeys(HIDDEN) | {**environment})
        except LinkLost:
            self._on_event(None)
        except AgentError as error:
            self.close()
            raise self._failure(f"the device cannot start a worker: {error}") from None

    @property
    def is_alive(self) -> bool:
        return self._exit_code is None and not self.link.is_lost

    @property
    def was_cut_off(self) -> bool:
        return self._exit_code is None and self.link.is_lost

    @property
    def log(self) -> str:
        return self._log.text

    def signal(self, action: str) -> None:
        self.link.tell("signal", worker=self._number, action=action)

    def close(self) -> None:
        self.signal("kill")
        self.link.listeners.pop(self._number, None)
        self._on_event(None)

    def _on_event(self, event: Message | None) -> None:
        with self._relaying, suppress(OSError, ValueError):
            if event is None or "exit" in event:
                self._exit_code = event["exit"] if event else self._exit_code
                self._relayed.close()
            elif event["names"] == ["log"]:
                self._log.add(event["tensors"][0].tobytes())
            else:
                self._heard = time.monotonic()
                self._relayed.write(event["tensors"][0])
                self._relayed.flush()

    def _write(self, message: dict[str, Any]) -> None:
        """Wait until a large message has arrived, since a slow link is no part of the time that its reply may take."""
        write_message(buffer := BytesIO(), message)
        content = buffer.getbuffer()
        parts = [content[start : start + PART_BYTES] for start in range(0, len(content), PART_BYTES)]
        for part in parts:
            self.link.tell("write", worker=self._number, tensors=as_tensors(part))
        if len(parts) > 1:
            with suppress(LinkLost):
                self.link.ask("ping")

    def _await_reply(self, timeout_s: float) -> dict[str, Any] | None:
        """A worker has timed out only if the link is alive, and brings nothing from it."""
        try:
            return super()._await_reply(timeout_s)
        except WorkerFailure:
            while True:
                with suppress(LinkLost):
                    self.link.ask("ping")
                with suppress(queue.Empty):
                    return self._replies.get(timeout=ARRIVING_S / 4)
                if not self.link.is_lost and time.monotonic() - self._heard > ARRIVING_S:
                    raise

    def _death(self) -> WorkerFailure:
        return self._failure(*cause_of_death(self._exit_code or 0, self.log))


class DeviceWorker(Channel):
    def __init__(
        self, agent: Agent, start: Callable[[Link], Process], check: Callable[[Message], None], owner: str
    ) -> None:
        """`check` raises WorkerFailure for a `load` message that the device has no room for."""
        super().__init__(owner)
        self._agent, self._start, self._check = agent, start, check
        self._history: list[tuple[Message, float]] = []
        """The messages that have made its state, with the time that each may take."""
        self._unanswered: Message | None = None
        self._process = start(agent.link())

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive

    @property
    def log(self) -> str:
        return self._process.log

    def on_its_clock(self, moment_ns: int) -> int:
        return self._process.link.on_its_clock(moment_ns)

    def freeze(self) -> None:
        self._process.signal("freeze")

    def thaw(self) -> None:
        self._process.signal("thaw")

    def close(self) -> None:
        self._process.close()

    def receive(self, timeout_s: float) -> dict[str, Any]:
        try:
            return super().receive(timeout_s)
        except OSError as error:  # It is not bench's own disk that is full.
            raise self._failure(f"the device's disk is full: {os.strerror(error.errno or 0)}", Failure.RAISED) from None

    def _write(self, message: dict[str, Any]) -> None:
        if message["op"] == "load":
            self._check(message)
        self._unanswered = message
        self._process._write(message)

    def _await_reply(self, timeout_s: float) -> dict[str, Any] | None:
        self._process.owner = self.owner
        reply, boots = self._process._await_reply(timeout_s), {self._agent.boot}
        for _ in range(MOST_LOSSES):
            if reply is not None or not self._process.was_cut_off:
                break
            link = self._agent.link()
            boots.add(self._agent.boot)
            if len(boots) > MOST_REBOOTS:
                cause = f"the device rebooted {MOST_REBOOTS} times while it ran this, for lack of memory or of power"
                raise self._failure(cause)
            reply = self._take_over(link, timeout_s)
        else:
            raise self._agent.lost(f"{MOST_LOSSES} times in a row")
        if reply and self._unanswered and self._unanswered["op"] in LASTING:
            self._history.append((self._unanswered, timeout_s))
        self._unanswered = None
        return reply

    def _take_over(self, link: Link, timeout_s: float) -> dict[str, Any] | None:
        """Start a new process, and return its reply to the message that the old one has not answered."""
        self.is_spoiled = True
        self._process.close()
        self._process = self._start(link)
        self._process.owner = self.owner
        reply = self._process._await_reply(START_TIMEOUT_S)
        # The moment at which a block was to start has passed.
        unanswered = [(self._unanswered | {"start_ns": 0}, timeout_s)] if self._unanswered else []
        for message, limit_s in [*self._history, *unanswered]:
            if reply is None or "error" in reply:
                break
            self._process._write(message)
            reply = self._process._await_reply(limit_s)
        return reply

    def _death(self) -> WorkerFailure:
        return self._process._death()
