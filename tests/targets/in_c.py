"""What the tests of the C worker and of devices share. They run in one process, so that the worker is compiled once."""

import platform
import shutil
import sys

import pytest

from benchmarks.ssh_server import SSHD

CAN_COMPILE = sys.platform == "linux" and platform.machine() == "x86_64" and shutil.which("g++")
IN_C = [
    pytest.mark.slow,
    pytest.mark.xdist_group("c"),
    pytest.mark.skipif(not CAN_COMPILE, reason="needs g++ on x86-64 Linux"),
]
OVER_SSH = [*IN_C, pytest.mark.network, pytest.mark.skipif(not SSHD, reason="needs tests/platforms/sshd.sh")]
