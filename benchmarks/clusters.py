"""A real Dask scheduler and real workers on loopback, as the docs start them. The tests use it too."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from distributed import Client, Security

DASK = [sys.executable, "-m", "dask"]


class Loopback:
    def __init__(self, folder: Path, tls: Mapping[str, Path] | None = None) -> None:
        """`tls` has the files `ca-file`, `cert` and `key`."""
        self.folder, self.processes, self._tls = folder, dict[str, subprocess.Popen[bytes]](), tls or {}
        self.tls_flags = [word for name, file in self._tls.items() for word in (f"--tls-{name}", str(file))]
        self.address = ""

    def start_scheduler(self) -> None:
        file, protocol = self.folder / "scheduler.json", "tls" if self._tls else "tcp"
        where = ["--protocol", protocol, "--host", "127.0.0.1", "--port", "0", "--scheduler-file", str(file)]
        self.start(
            "scheduler", [*DASK, "scheduler", *where, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"], {}
        )
        deadline = time.monotonic() + 60
        while not self.address and time.monotonic() < deadline:
            time.sleep(0.1)
            with suppress(OSError, ValueError):
                self.address = json.loads(file.read_bytes())["address"]

    def start_worker(self, name: str, cpu: int, more: Sequence[str] = ("--no-nanny",), **environment: str) -> None:
        """It has its own CPU and its own cache."""
        options = ["--name", name, "--host", "127.0.0.1", "--nthreads", "1", "--no-dashboard", *more]
        command = [
            "taskset",
            "-c",
            str(cpu),
            *DASK,
            "worker",
            self.address,
            *options,
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        self.start(name, command, {"BENCH_CACHE_DIR": str(self.folder / name)} | environment)

    def client(self) -> Client:
        files = [str(self._tls[name]) for name in ("ca-file", "cert", "key") if self._tls]
        security = Security(**dict(zip(("tls_ca_file", "tls_client_cert", "tls_client_key"), files, strict=False)))
        return Client(self.address, security=security, set_as_default=False)

    def await_workers(self, count: int) -> None:
        with self.client() as client:
            client.wait_for_workers(count, timeout=90)

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def start(self, name: str, command: list[str], environment: Mapping[str, str]) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [*command, *self.tls_flags],
                cwd=self.folder,
                env=os.environ | dict(environment),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


@contextmanager
def loopback(folder: Path, tls: Mapping[str, Path] | None = None) -> Iterator[Loopback]:
    cluster = Loopback(folder, tls)
    try:
        cluster.start_scheduler()
        yield cluster
    finally:
        for name in list(cluster.processes):
            cluster.kill(name)
