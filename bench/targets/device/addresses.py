"""From the name of a device to the command that opens a shell on it. That command holds no path and no script."""

import re
import shutil
from dataclasses import dataclass

from bench.core.errors import BenchError, could_not_run

SSH = re.compile(
    r"(?:(?P<user>\w[\w.@\\+-]*)@)?(?:\[(?P<ipv6>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<host>\w[\w.-]*))"
    r"(?::(?P<port>\d{1,5})?)?(?P<folder>(?:/|(?<=:)~)[^\0]*)?"
)
ADB = re.compile(r"(?P<serial>[\w\[][\w.:%\[\] ()-]*)?(?P<folder>/[^\0]*)?")


@dataclass(frozen=True)
class Address:
    command: tuple[str, ...]
    folder: str
    """The folder on the device that bench's own is made in. Empty is the usual one, and `~/` starts at home."""
    check: str
    """How the user can see whether the device answers."""


def address_of(name: str) -> Address:
    scheme, _, rest = name.partition("://")
    return _ssh(rest) if scheme == "ssh" else _adb(rest)


def _ssh(rest: str) -> Address:
    if re.match(r"[^@/:\[]*:[^/]*@", rest):
        raise BenchError("usage", "bench takes no password in an address. Use a key, or type it when ssh asks.")
    found = SSH.fullmatch(rest)
    if not found or not 0 < int(found["port"] or 22) < 2**16:
        step = "Write ssh://HOST, or as much as you need of ssh://USER@HOST:PORT/FOLDER."
        raise BenchError("usage", f"'ssh://{rest}' is not the address of a host. {step}")
    options = [word for flag, key in (("-l", "user"), ("-p", "port")) if found[key] for word in (flag, found[key])]
    host = found["ipv6"] or found["host"]
    program = _program("ssh", "Install OpenSSH's client.")
    return Address(
        (program, "-T", *options, "--", host, "sh"), _folder(found), " ".join(["ssh", *options, host, "true"])
    )


def _adb(rest: str) -> Address:
    if not (found := ADB.fullmatch(rest)):
        step = "Write adb://SERIAL as `adb devices` lists it, or `adb` for the only one."
        raise BenchError("usage", f"'adb://{rest}' is not the address of a device. {step}")
    serial = ["-s", found["serial"]] if found["serial"] else []
    program = _program("adb", "Install Android's platform tools, or Debian's `adb`.")
    return Address((program, *serial, "shell", "-T", "-e", "none", "sh"), _folder(found), "adb devices")


def _folder(found: re.Match[str]) -> str:
    folder = (found["folder"] or "").rstrip("/")
    return f"{folder.lstrip('/')}/" if re.match(r"/?~(/|$)", folder) else folder


def _program(name: str, step: str) -> str:
    if not (path := shutil.which(name)):
        raise could_not_run(f"no_{name}", f"There is no `{name}` on the PATH. {step}")
    return path
