"""How to reach a Dask scheduler."""

import shlex
from dataclasses import dataclass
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
        typed = {
            "--cluster": self.address,
            "--tls-ca-file": self.ca_file,
            "--tls-cert": self.cert,
            "--tls-key": self.key,
        }
        return shlex.join(word for flag, value in typed.items() if value for word in (flag, str(value)))
