"""Serve the worker's pages, ORT and the models of one job, and carry the messages of its workers.

Every address starts with a token that nobody can guess, and only files that were published by name can be fetched.
"""

import asyncio
import secrets
import ssl
import threading
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from aiohttp import WSMsgType, web

from bench.core.disk import WORKER_DIR
from bench.core.errors import could_not_run
from bench.core.record import fingerprint

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
# Without these a page has no SharedArrayBuffer, and so no threads.
ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
HEADERS = ISOLATION | {"Referrer-Policy": "no-referrer", "Cache-Control": "private, max-age=86400, immutable"}
TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm", ".html": "text/html"}


class Listener(Protocol):
    """bench's end of one WebSocket. Its methods are called from the server's thread."""

    def on_open(self, socket: "Socket", query: dict[str, str]) -> bool:
        """Return whether this socket is taken."""

    def on_message(self, socket: "Socket", data: bytes | str) -> None: ...

    def on_close(self, socket: "Socket") -> None: ...


class Socket:
    def __init__(self, response: web.WebSocketResponse, loop: asyncio.AbstractEventLoop) -> None:
        self._response, self._loop = response, loop

    def send(self, data: bytes | str) -> None:
        """Send it from any thread, without waiting. If the socket is lost, its Listener hears of that."""
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._send(data), self._loop)

    async def _send(self, data: bytes | str) -> None:
        with suppress(ConnectionError):
            await (self._response.send_str(data) if isinstance(data, str) else self._response.send_bytes(data))


class PageServer:
    def __init__(self, host: str = LOOPBACK, tls: ssl.SSLContext | None = None) -> None:
        self.listeners: dict[str, Listener] = {}
        """Each is reached at `socket/NAME`."""
        self._token = secrets.token_urlsafe(16)
        self._files = {file.name: file for file in (WORKER_DIR / "js").iterdir() if file.suffix in TYPES}
        self._responses: set[web.WebSocketResponse] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            port = self._call(self._start(host, tls))
        except OSError as error:
            step = "Name an address of this machine, or use browser://network."
            raise could_not_run("no_network", f"bench cannot listen on {host}: {error.strerror}. {step}") from None
        self.address = f"{'https' if tls else 'http'}://{host}:{port}/{self._token}/"
        """Below it, each name is that of a visit. All visits have the same files, and a browser caches each apart."""

    def publish(self, folder: Path, names: Iterable[str], place: str | None = None) -> str:
        """Serve these files of a folder, and return where they are, relative to a page."""
        files = {name: folder / name for name in names}
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files.values()]
        place = place or f"files/{fingerprint(stamps)}"
        self._files |= {f"{place}/{name}": file for name, file in files.items()}
        return place

    def size_at(self, place: str) -> int:
        """The bytes of the files that were published together with the one at this relative address."""
        folder = "/".join(place.split("/")[:2])
        return sum(file.stat().st_size for name, file in self._files.items() if name.startswith(f"{folder}/"))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, host: str, tls: ssl.SSLContext | None) -> int:
        app = web.Application()
        app.router.add_get("/{token}/{visit}/socket/{name}", self._socket)
        app.router.add_get("/{token}/{visit}/{name:.*}", self._file)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 0, ssl_context=tls).start()
        return int(self._runner.addresses[0][1])

    async def _stop(self) -> None:
        await asyncio.gather(*(response.close() for response in [*self._responses]))
        await self._runner.cleanup()

    def _name_in(self, request: web.Request) -> str:
        if not secrets.compare_digest(quote(request.match_info["token"], errors="replace"), self._token):
            raise web.HTTPNotFound
        return request.match_info["name"]

    async def _file(self, request: web.Request) -> web.StreamResponse:
        file = self._files.get(self._name_in(request) or "index.html")
        if file is None:
            raise web.HTTPNotFound
        kind = TYPES.get(file.suffix, "application/octet-stream")
        return web.FileResponse(file, headers=HEADERS | {"Content-Type": kind})

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        listener = self.listeners.get(self._name_in(request))
        if listener is None:
            raise web.HTTPNotFound
        response = web.WebSocketResponse(max_msg_size=0, compress=False, timeout=0.2)
        await response.prepare(request)
        socket = Socket(response, self._loop)
        if not listener.on_open(socket, dict(request.query)):
            await response.close()
            return response
        self._responses.add(response)
        try:
            async for message in response:
                if message.type in (WSMsgType.BINARY, WSMsgType.TEXT):
                    listener.on_message(socket, message.data)
        finally:
            self._responses.discard(response)
            listener.on_close(socket)
        return response
