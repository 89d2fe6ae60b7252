"""A worker in a browser: one page, whose WebSocket carries the protocol."""

import uuid
from abc import abstractmethod
from io import BytesIO
from pathlib import Path
from typing import Any

from bench.core.failure import Failure
from bench.core.plan import CPU_PROVIDER
from bench.targets.browser.server import PageServer, Socket
from bench.targets.channel import Channel
from bench.worker.wire import read_message, write_message

WASM_BYTES = 2**32


class Page(Channel):
    def __init__(self, server: PageServer, release: str, owner: str) -> None:
        """`release` is that of onnxruntime-web, which the server must have."""
        super().__init__(owner)
        self._server, self._release = server, release
        # Its files have addresses of their own, so that its first visit finds nothing in the browser's cache.
        self._visit = uuid.uuid4().hex
        self._name = ""
        self._socket: Socket | None = None
        self._sessions: dict[str, Any] = {}

    def _next_address(self) -> str:
        """Forget any page that it has had, and return the address of the next, relative to the server's."""
        self._stop_listening()
        self._name, self._pid = uuid.uuid4().hex, None
        self._clock_offsets_ns.clear()
        self._server.listeners[self._name] = self
        return f"{self._visit}/frame.html?worker={self._name}&ort={self._release}"

    def _stop_listening(self) -> None:
        self._server.listeners.pop(self._name, None)
        self._socket = None

    def revisit(self) -> None:
        socket, address = self._socket, self._next_address()
        if socket:
            socket.send(_encoded({"op": "revisit", "page": f"../{address}"}))
        else:
            self._deliver(None)
        self.await_greeting()

    def send(self, op: str, **arguments: Any) -> None:
        if op == "load":
            self._sessions = {name: own["session"] for name, own in arguments["sessions"].items()}
            self._require_room()
        super().send(op, **arguments)

    def receive(self, timeout_s: float) -> dict[str, Any]:
        reply = super().receive(timeout_s)
        # A page cannot write a file, so it sends ORT's profiles as text.
        for name, text in reply.pop("profiles", {}).items():
            file = Path(f"{self._sessions[name]['options']['profile_file_prefix']}.json")
            file.write_text(text, encoding="utf-8")
            reply.setdefault("files", {})[name] = file.name
        return reply

    def close(self) -> None:
        self._stop_listening()
        self._end()

    @abstractmethod
    def _end(self) -> None:
        """End whatever shows the page."""

    def on_open(self, socket: Socket, query: dict[str, str]) -> bool:
        if self._server.listeners.pop(self._name, None) is None:
            return False
        self._socket = socket
        return True

    def on_message(self, socket: Socket, data: bytes | str) -> None:
        if socket is not self._socket:
            return
        try:
            self._deliver(read_message(BytesIO(data)))  # type: ignore[arg-type]
        except (ValueError, TypeError, KeyError, MemoryError) as error:
            self._deliver({"error": f"the worker's reply cannot be read: {error!r}"})

    def on_close(self, socket: Socket) -> None:
        if socket is self._socket:
            self._socket = None
            self._deliver(None)

    def _write(self, message: dict[str, Any]) -> None:
        if socket := self._socket:
            socket.send(_encoded(message))

    def _require_room(self) -> None:
        """The page would find this out only after it had fetched gigabytes."""
        on_cpu = [own["model"] for own in self._sessions.values() if own["providers"][0]["name"] == CPU_PROVIDER]
        if (size := sum(map(self._server.size_at, on_cpu))) >= WASM_BYTES:
            cause = f"it does not fit in WebAssembly's memory of 4 GB: its files have {size / 2**30:.1f} GB"
            raise self._failure(cause, Failure.RAISED)


def _encoded(message: dict[str, Any]) -> bytes:
    buffer = BytesIO()
    write_message(buffer, message)
    return buffer.getvalue()
