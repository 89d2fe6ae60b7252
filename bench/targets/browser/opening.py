"""Which kind of browser Target a name means."""

import ipaddress
import socket
from contextlib import suppress

import psutil

from bench.core.errors import BenchError, could_not_run, suggest
from bench.targets.browser.headless import HeadlessBrowser
from bench.targets.browser.programs import PROGRAMS
from bench.targets.browser.server import LOOPBACK
from bench.targets.browser.visited import VisitedBrowser
from bench.targets.target import Target


def open_browser(name: str) -> Target:
    which = name.partition("://")[2].strip("/").lower()
    if not which or which in PROGRAMS:
        return HeadlessBrowser(name, which)
    if which == "link":
        return VisitedBrowser(name, LOOPBACK)
    if which == "network":
        return VisitedBrowser(name, _private_address())
    with suppress(ValueError):
        if str(ipaddress.IPv4Address(which)) not in _own_addresses():
            problem = f"{which} is not an address of this machine, and bench can listen only on its own."
            raise BenchError("usage", f"{problem} Write browser://network, and open what it prints on the device.")
        return VisitedBrowser(name, which)
    raise BenchError("usage", f"There is no browser '{which}'. {suggest(which, [*PROGRAMS, 'link', 'network'])}")


def _own_addresses() -> list[str]:
    up = [name for name, state in psutil.net_if_stats().items() if state.isup]
    found = psutil.net_if_addrs()
    return [each.address for name in up for each in found.get(name, ()) if each.family == socket.AF_INET]


def _private_address() -> str:
    """Home and office networks are mostly in 192.168, and containers' bridges in 172."""
    addresses = [ipaddress.IPv4Address(address) for address in _own_addresses()]
    private = [str(own) for own in addresses if own.is_private and not (own.is_loopback or own.is_link_local)]
    if not private:
        step = "Join the device's network, or name an address of this machine, as in browser://10.0.0.5."
        raise could_not_run("no_network", f"This machine has no address in a private network. {step}")
    return min(private, key=lambda address: (not address.startswith("192.168."), address.startswith("172.")))
