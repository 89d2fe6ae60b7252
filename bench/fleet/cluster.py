"""The coordinator's side of Dask: which workers are connected, and calls on one worker that fail when it is lost."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import Any, TypeVar
from urllib.parse import urlsplit

from distributed import Client, KilledWorker, Security

from bench.core.cpulist import format_list
from bench.core.errors import BenchError, could_not_run
from bench.core.machine import Machine
from bench.core.progress import Notices
from bench.fleet import host
from bench.fleet.access import Access
from bench.fleet.kinds import host_of
from bench.store.suite import Host

T = TypeVar("T")

CONNECT_S, FIRST_WORKER_S, ANSWER_S, LOOK_S = 5, 3, 30, 0.5


def own_version() -> str:
    return metadata.version("ortbench")


class Lost(Exception):
    """The worker, or the whole cluster, is gone."""


class Cluster:
    def __init__(self, client: Client, address: str) -> None:
        self._client, self.address = client, address
        self.hosts: dict[str, Host] = {}
        """Each host is listed under the address of its worker."""
        self._cpu_sets: dict[str, object] = {}
        self._refused: set[str] = set()
        self.closed = False

    def require_bench_on_scheduler(self) -> None:
        """The scheduler needs bench, since it unpickles each task that it passes on."""
        try:
            self._ask(self._client.run_on_scheduler, metadata.version, "ortbench")
        except ImportError:
            message = f"The scheduler at {self.address} lacks bench. Install it as on the workers, and restart it."
            raise could_not_run("version_differs", message) from None

    def survey(self, known: Sequence[Host], notices: Notices | None = None) -> list[str]:
        """Forget the workers that have left, and return the new ones. Without `notices`, a refusal is an error."""
        present = set(self._ask(self._client.nthreads))
        for address in self.hosts.keys() - present:
            del self.hosts[address], self._cpu_sets[address]
            self._refused.clear()  # One that shared its CPUs can take its place.
        joined = []
        for address, facts in self._facts(sorted(present - self.hosts.keys() - self._refused)).items():
            if isinstance(facts, BenchError):
                if notices is None:
                    raise facts
                notices.add(facts.code, facts.message)
            elif self._admit(address, facts, known):
                joined.append(address)
                continue
            self._refused.add(address)
        self._slow_timers(joined, quiet=True)
        return joined

    def _facts(self, addresses: list[str]) -> dict[str, dict[str, Any] | BenchError]:
        """Ask for the version first, through the standard library: another bench may lack what this one calls."""
        own, versions = own_version(), self._on_each(addresses, metadata.version, "ortbench")
        found = self._on_each([address for address in versions if versions[address] == own], host.describe)
        checked: dict[str, dict[str, Any] | BenchError] = {}
        for address, version in versions.items():
            facts = found.get(address)
            if isinstance(version, OSError) or isinstance(facts, OSError):
                continue  # It left in between.
            if isinstance(facts, dict) and facts["code"] == host.code_digest():
                checked[address] = facts
                continue
            has = f"bench {version}" if isinstance(version, str) else "no bench"
            if isinstance(facts, Exception):
                has += f", which fails ({facts!r})"
            elif facts:
                has += " built from different code"
            message = f"The worker {address} has {has}, and this is bench {own}. Install the same one, and restart it."
            checked[address] = could_not_run("version_differs", message)
        return checked

    def _admit(self, address: str, facts: dict[str, Any], known: Sequence[Host]) -> bool:
        """Workers that have the same CPUs of one machine are one host."""
        machine, ip = Machine.model_validate(facts["machine"]), urlsplit(address).hostname
        cpu_set = (ip, machine.hostname, machine.allowed)
        if cpu_set in self._cpu_sets.values():
            return False
        name = facts["name"] or machine.hostname
        if machine.restricted and not facts["name"]:
            name += f":{format_list(machine.allowed)}"
        if any(other.name == name for other in self.hosts.values()):
            name = f"{name}@{ip}"
        self.hosts[address] = host_of(name, machine, facts["kind"], [*known, *self.hosts.values()])
        self._cpu_sets[address] = cpu_set
        return True

    def call(self, address: str, function: Callable[..., T], *arguments: object) -> T:
        """Call a function on a worker, or raise Lost. Dask would wait for a worker that never comes back."""
        try:
            future = self._client.submit(function, *arguments, workers=[address], pure=False)
            while not self.closed and address in self.hosts:
                with suppress(TimeoutError):
                    failure = future.exception(timeout=LOOK_S)
                    if failure is None or isinstance(failure, KilledWorker | CancelledError):
                        return future.result(timeout=ANSWER_S)  # type: ignore[no-any-return]
                    break
            else:
                raise Lost
        except (OSError, CancelledError, KilledWorker, RuntimeError):
            raise Lost from None
        raise failure

    def listen(self, topic: str, handler: Callable[[str, tuple[str, bool]], None]) -> None:
        """`handler` takes a worker's address, its words and whether they are of a trial, on Dask's own thread."""
        self._client.subscribe_topic(topic, lambda event: handler(event[1]["address"], event[1]["said"]))

    def stop_jobs(self, topic: str) -> None:
        self.closed = True
        with suppress(BenchError):
            self._on_each(list(self.hosts), host.stop, topic)

    def release(self) -> None:
        self.closed = True
        with suppress(BenchError):
            self._slow_timers(list(self.hosts), quiet=False)

    def _slow_timers(self, addresses: list[str], quiet: bool) -> None:
        self._on_each(addresses, host.slow_timers, quiet=quiet)
        workers = self._ask(self._client.scheduler.identity, n_workers=-1)["workers"] if addresses else {}
        nannied = [address for address in addresses if workers.get(address, {}).get("nanny")]
        self._on_each(nannied, host.slow_timers, quiet=quiet, nanny=True)

    def _on_each(self, addresses: list[str], function: object, *arguments: object, **more: Any) -> dict[str, Any]:
        """Call a function on each worker at once, even on a busy one. An exception is returned as a result."""
        if not addresses:
            return {}
        return dict(self._ask(self._client.run, function, *arguments, workers=addresses, on_error="return", **more))

    def _ask(self, method: Callable[..., Any], *arguments: object, **more: object) -> Any:
        async def ask() -> Any:
            return await method(*arguments, **more)

        try:
            if self._client.status != "running":
                raise OSError
            return self._client.sync(ask, callback_timeout=ANSWER_S)
        except (OSError, CancelledError, RuntimeError, AttributeError):
            message = f"The cluster at {self.address} no longer answers. Check its scheduler and workers."
            raise could_not_run("cluster_lost", message) from None


@contextmanager
def connect(access: Access, known: Sequence[Host], notices: Notices) -> Iterator[Cluster]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    client = _client(access)
    if not access.is_protected:
        step = "Anyone who can reach it can run code on its workers: use TLS, or loopback and a tunnel."
        notices.add("cluster_unprotected", f"The scheduler at {access.address} has no TLS. {step}")
    cluster = Cluster(client, access.address)
    try:
        cluster.require_bench_on_scheduler()
        deadline = time.monotonic() + FIRST_WORKER_S
        while not cluster.survey(known):
            if time.monotonic() > deadline:
                step = f"On each machine to be measured, start `dask worker {access.address}`."
                raise could_not_run("cluster_empty", f"The cluster has no worker. {step}")
            time.sleep(LOOK_S)
        yield cluster
    finally:
        cluster.release()
        with suppress(OSError):
            client.close(timeout=CONNECT_S)


def _client(access: Access) -> Client:
    files = {"tls_ca_file": access.ca_file, "tls_client_cert": access.cert, "tls_client_key": access.key}
    given = {name: str(file) for name, file in files.items() if file}
    try:
        security = Security(require_encryption=True, **given) if given else None
        options = {"timeout": CONNECT_S, "set_as_default": False, "direct_to_workers": False}
        with warnings.catch_warnings(action="ignore"):
            return Client(access.address, security=security, **options)
    except (ValueError, TypeError, RuntimeError) as error:
        step = "Write tcp://HOST:8786, or tls://HOST:8786 with --tls-ca-file, --tls-cert and --tls-key."
        raise BenchError("usage", f"Cannot use the cluster {access.address}: {error}. {step}") from None
    except OSError as error:
        cause = str(error.__cause__ or error).rstrip(".").rpartition(">: ")[2]
        step = "Check that `dask scheduler` runs there, and the port and the certificates."
        message = f"Cannot reach the scheduler at {access.address} ({cause}). {step}"
        raise could_not_run("cluster_unreachable", message) from None
