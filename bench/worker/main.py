"""The script that bench starts. It loads this folder as a package of its own, as bench may not be installed here."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import os
import signal
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.platform == "linux":
        # SIGKILL, since a suspended process ignores anything else. If the parent is dead already, this process has
        # never been suspended, and ends at its first use of the channel.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        # When memory runs out, the kernel should end this process, and not bench or the user's other work.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")

    # The channel gets a descriptor of its own, and whatever ORT prints goes to the log.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("bench_worker", here / "__init__.py")
    assert spec is not None
    sys.modules["bench_worker"] = importlib.util.module_from_spec(spec)
    importlib.import_module(sys.argv[1] or "bench_worker.serve").serve(sys.stdin.buffer, channel)


if __name__ == "__main__":
    main()
