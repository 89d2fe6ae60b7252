"""The `bench` command. It imports nothing slow until Ctrl-C is handled."""

import sys
from typing import Any, NoReturn

from bench.cli import signals, streams


def __getattr__(name: str) -> Any:
    """`app` has every command, for a program that embeds them."""
    if name != "app":
        raise AttributeError(name)
    from bench.cli.commands import COMMANDS, application

    return application(COMMANDS)


def main() -> NoReturn:
    interrupts = signals.Interrupts()
    streams.prepare()
    from bench.cli.dispatch import dispatch

    sys.exit(dispatch(sys.argv[1:], interrupts))
