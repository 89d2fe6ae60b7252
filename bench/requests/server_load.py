"""Send requests to a server and time them. It follows no redirect, and uses no proxy."""

import asyncio
import gc
import selectors
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import aiohttp

from bench.requests.server_bodies import HttpRequests

# A server gives these when it has more than it can take.
REFUSALS = ("HTTP 429", "HTTP 503")
NO_ANSWER, NO_CONNECTION = "no answer in time", "no connection"
# Under a rate, where `clients` sets no other limit.
MOST_IN_FLIGHT = 256
# Of the distinct responses of one block, which are kept to be compared after it.
MOST_RESPONSE_BYTES = 200_000_000
# An older connection is not used again, since a server may close it at that moment. gunicorn does so after 2 s.
MOST_IDLE_S = 0.5
POLL_S = 0.02


class Response(NamedTuple):
    body: int
    """The position of the request's body."""
    content: bytes


class Failed(NamedTuple):
    body: int
    cause: str


@dataclass
class Traffic:
    """What one block of requests gave. Only a request that was answered with a status of 2xx has a latency."""

    latency_ms: list[float] = field(default_factory=list)
    responses: dict[Response, None] = field(default_factory=dict)
    """The distinct ones, in order."""
    failures: Counter[Failed] = field(default_factory=Counter)
    error_text: str = ""
    """The start of the first response that had another status. It is for the terminal only."""
    unsent: int = 0
    per_s: float = 0.0
    wall_s: float = 0.0
    generator_s: float = 0.0
    """The CPU time that sending them took."""
    response_bytes: int = 0


async def _without_retry(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would send a GET again after these errors, and a request that was dropped would count as answered."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
        raise aiohttp.ClientError from error


class LoadGenerator:
    def __init__(self, requests: HttpRequests, url: str, timeout_s: float) -> None:
        self._method, self._url, self._timeout_s = requests.method, url, timeout_s
        self._bodies = [(body.content, requests.headers_of(body)) for body in requests.bodies]
        self.while_waiting: Callable[[], object] | None = None
        """It is called again and again while requests are sent."""

    def by_clients(
        self, order: Iterable[int], clients: int, seconds: float, per_connection: int | None = None
    ) -> Traffic:
        """Each client sends a request as soon as it has an answer, until the time is up or `order` ends.

        It opens a new connection after `per_connection` requests, which another worker may then accept.
        """
        traffic, bodies = Traffic(), iter(order)

        async def client(began: float) -> None:
            answered, is_over = 0, False
            while not is_over:
                is_over = True
                # A session for each connection, since a server need not say that it closes one when it is asked to.
                async with self._session(1) as session:
                    for count, body in enumerate(islice(bodies, per_connection), 1):
                        failure = await self._send(session, body, time.perf_counter(), traffic, count == per_connection)
                        answered += failure is None
                        if is_over := failure == NO_CONNECTION or time.perf_counter() > began + seconds:
                            break
            traffic.per_s += answered / (time.perf_counter() - began)

        async def all_clients(began: float) -> None:
            await asyncio.gather(*(client(began) for _ in range(clients)))

        return self._run(all_clients, traffic, selectors.DefaultSelector)

    def at_rate(self, order: Iterator[int], arrivals_ns: Sequence[int], seconds: float, clients: int | None) -> Traffic:
        """Send each request when it is due, whether or not the last was answered. Its latency counts from then."""
        traffic, most = Traffic(), clients or MOST_IN_FLIGHT

        async def on_schedule(began: float) -> None:
            free, give_up = asyncio.Semaphore(most), began + 1.5 * seconds
            async with self._session(most) as session, asyncio.TaskGroup() as tasks:
                for sent, (arrival_ns, body) in enumerate(zip(arrivals_ns, order, strict=False)):
                    due = began + arrival_ns / 1e9
                    await asyncio.sleep(max(0.0, due - time.perf_counter()))
                    await free.acquire()
                    if time.perf_counter() > give_up:
                        traffic.unsent = len(arrivals_ns) - sent
                        break
                    tasks.create_task(self._send(session, body, due, traffic)).add_done_callback(
                        lambda _: free.release()
                    )
            await asyncio.sleep(max(0.0, began + seconds - time.perf_counter()))
            traffic.per_s = len(traffic.latency_ms) / (time.perf_counter() - began)

        # epoll sleeps in whole milliseconds, which would add half of one to every latency.
        return self._run(
            on_schedule, traffic, selectors.SelectSelector if most <= MOST_IN_FLIGHT else selectors.DefaultSelector
        )

    def _session(self, connections: int) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections, keepalive_timeout=MOST_IDLE_S, happy_eyeballs_delay=None),
            timeout=aiohttp.ClientTimeout(total=self._timeout_s),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding",),
            trust_env=False,
            middlewares=[_without_retry],
        )

    async def _send(
        self, session: aiohttp.ClientSession, body: int, due: float, traffic: Traffic, closes: bool = False
    ) -> str | None:
        """Note one request in `traffic`, and return the cause if it fails."""
        try:
            status, content = await self._exchange(session, body, closes)
        except TimeoutError:
            cause = NO_ANSWER
        except aiohttp.ClientConnectorError:
            cause = NO_CONNECTION
        except aiohttp.ClientError:
            cause = "a broken connection"
        else:
            if 200 <= status < 300:
                traffic.latency_ms.append(1e3 * (time.perf_counter() - due))
                if traffic.response_bytes < MOST_RESPONSE_BYTES and Response(body, content) not in traffic.responses:
                    traffic.responses[Response(body, content)] = None
                    traffic.response_bytes += len(content)
                return None
            cause = f"HTTP {status}"
            traffic.error_text = traffic.error_text or content[:500].decode(errors="replace")
        traffic.failures[Failed(body, cause)] += 1
        return cause

    async def _exchange(self, session: aiohttp.ClientSession, body: int, closes: bool) -> tuple[int, bytes]:
        content, headers = self._bodies[body]
        if closes:
            headers = headers | {"Connection": "close"}
        async with session.request(
            self._method, self._url, data=content, headers=headers, allow_redirects=False
        ) as got:
            return got.status, await got.read()

    def _run(
        self, send: Callable[[float], Awaitable[None]], traffic: Traffic, selector: Callable[[], selectors.BaseSelector]
    ) -> Traffic:
        """Send from a thread of its own, since the caller's may have an event loop, as a notebook's does."""

        async def timed() -> None:
            began, cpu_before = time.perf_counter(), time.thread_time()
            await send(began)
            traffic.wall_s, traffic.generator_s = time.perf_counter() - began, time.thread_time() - cpu_before

        def in_a_new_loop() -> None:
            with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector())) as runner:
                runner.run(timed())

        thread = ThreadPoolExecutor(1)
        # A full collection of bench's own objects would stall every request in flight.
        gc.freeze()
        try:
            sending = thread.submit(in_a_new_loop)
            while wait([sending], POLL_S if self.while_waiting else 0.5).not_done:
                if self.while_waiting:
                    self.while_waiting()
            sending.result()
        finally:
            gc.unfreeze()
            thread.shutdown(wait=False)
        return traffic
