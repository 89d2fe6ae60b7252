"""The Targets, by the word that their names start with."""

import re
from collections.abc import Callable, Iterable

from bench.core.errors import BenchError, suggest
from bench.core.progress import Progress
from bench.targets.browser.programs import PROGRAMS
from bench.targets.device.target import DeviceTarget
from bench.targets.local import LocalTarget
from bench.targets.native.here import NativeTarget
from bench.targets.node import NodeTarget
from bench.targets.side_by_side import SideBySide
from bench.targets.target import Target


def _browser(name: str) -> Target:
    """Its web server takes a quarter of a second to import."""
    from bench.targets.browser.opening import open_browser

    return open_browser(name)


TARGETS: dict[str, Callable[[str], Target]] = {
    "local": LocalTarget,
    "native": NativeTarget,
    "ssh": DeviceTarget,
    "adb": DeviceTarget,
    "node": NodeTarget,
    "browser": _browser,
}
# What users may write, and what they should.
OTHER_WORDS = {name: f"browser://{name}" for name in PROGRAMS} | {
    "web": "browser",
    "phone": "adb for an Android app, or browser://network for a page",
    "android": "adb",
    **dict.fromkeys(("c", "cpp", "c++"), "native"),
}


def plain_name(typed: str | None) -> str:
    scheme, sign, address = (typed or "local").strip().partition("://")
    if (scheme := scheme.lower()) not in TARGETS:
        step = suggest(scheme, TARGETS)
        if scheme in OTHER_WORDS:
            step = f"Write {OTHER_WORDS[scheme]}."
        if re.search(r"[@.]|^ssh\b", scheme):
            step = "Write a host as ssh://USER@HOST."
        if "," in scheme:
            step = "For several, use `bench sweep --vary target=` or `bench compare`."
        raise BenchError("usage", f"There is no target '{scheme}'. {step}")
    return scheme + sign + address


def new_target(name: str | None) -> Target:
    """Return the target of this name, which is still to be connected."""
    name = plain_name(name)
    return TARGETS[name.partition("://")[0]](name)


def open_target(name: str | None, progress: Progress | None = None) -> Target:
    target = new_target(name)
    target.connect(progress or Progress())
    return target


def open_targets(names: Iterable[str | None], progress: Progress) -> Target:
    """Open them as one, whose `named` gives each."""
    targets = [open_target(name, progress) for name in dict.fromkeys(map(plain_name, names))]
    return SideBySide(targets) if targets[1:] else targets[0]
