"""Ctrl-C, and the signals that mean the same, at any moment of a command."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

RETRY_S = 0.02


class Interrupts:
    """Notes these signals from its creation on. Only inside `raising` do they become a KeyboardInterrupt."""

    def __init__(self) -> None:
        self.received = self._raises = False
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            # Under nohup a hang-up is ignored, and stays so.
            if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
                signal.signal(getattr(signal, name), self._receive)
        sys.unraisablehook = self._raise_again

    @contextmanager
    def raising(self) -> Iterator[None]:
        self._raises = True
        try:
            if self.received:
                raise KeyboardInterrupt
            yield
        finally:
            self._raises = False

    def _receive(self, number: int, frame: object) -> None:
        self.received = True
        if self._raises:
            raise KeyboardInterrupt

    def _raise_again(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops an interrupt that arrives in a destructor or a weak reference's callback."""
        if issubclass(lost.exc_type, KeyboardInterrupt):
            threading.Timer(RETRY_S, signal.raise_signal, [signal.SIGINT]).start()
        else:
            sys.__unraisablehook__(lost)
