"""`simulated_hosts.py ADDRESS COUNT RUN`: real Dask workers in one process, whose measuring returns a copy of RUN."""

import asyncio
import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from distributed import Worker

from bench.fleet import host
from bench.fleet.host_cache import ARCHIVE, job_folder
from bench.targets.detect import detect

KINDS = 8


async def main(address: str, count: int, run: Path) -> None:
    machine = detect()
    archive = shutil.make_archive(str(Path(mkdtemp(dir="."), "run")), "zip", run.parent, run.name)

    def describe(dask_worker: Any) -> dict[str, Any]:
        own = {"hostname": f"host-{dask_worker.name}", "cpu_model": f"simulated {dask_worker.name % KINDS}"}
        facts = machine.model_copy(update=own).model_dump(mode="json")
        return {"name": own["hostname"], "kind": None, "code": host.code_digest(), "machine": facts}

    def measure(key: str, order: dict[str, Any], topic: str) -> dict[str, Any]:
        job_folder(key).mkdir()
        shutil.copyfile(archive, job_folder(key) / ARCHIVE)
        return {"done": {"said": "simulated"}}

    host.describe, host._run = describe, measure
    quiet = {
        "nthreads": 1,
        "host": "127.0.0.1",
        "memory_limit": 0,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    for number in range(count):
        host.slow_timers(await Worker(address, name=number, **quiet), quiet=True)
    host._usual_ms.clear()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])))
