"""Where a suite runs, and how to reach a Dask scheduler."""

import shlex
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Access:
    address: str
    ca_file: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    """Without these files, Dask's own configuration counts."""

    @property
    def is_protected(self) -> bool:
        url = urlsplit(self.address if "://" in self.address else f"tcp://{self.address}")
        return url.scheme in ("tls", "wss") or url.hostname in ("localhost", "127.0.0.1", "::1")

    @property
    def flags(self) -> str:
        names = ("--cluster", "--tls-ca-file", "--tls-cert", "--tls-key")
        typed = zip(names, astuple(self), strict=True)
        return shlex.join(word for flag, value in typed if value for word in (flag, str(value)))


@dataclass(frozen=True)
class Where:
    """Where a suite runs: on this machine, unless there is a cluster."""

    cluster: Access | None = None
    each_host: bool = False
    prices: Mapping[str, float | str] = field(default_factory=dict)
    """The price of an hour, by machine kind or by host."""
