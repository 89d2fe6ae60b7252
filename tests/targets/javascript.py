"""What the tests of Node and of browsers share. They run in one process, so that each npm package is fetched once."""

import os
import shutil
from contextlib import suppress

import psutil
import pytest

MARKS = [
    pytest.mark.slow,
    pytest.mark.network,
    pytest.mark.xdist_group("javascript"),
    pytest.mark.skipif(not (shutil.which("npm") and shutil.which("chromium")), reason="needs npm and chromium"),
]
JAVASCRIPT = [pytest.param(name, marks=MARKS) for name in ("node", "browser://chromium")]


def in_javascript(test):
    for mark in MARKS:
        test = mark(test)
    return test


def family_of(page):
    """The live processes of a browser that bench started."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) == page._browser.pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
