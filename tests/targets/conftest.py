import subprocess
import time

import pytest

from bench.core.progress import Progress
from bench.race.executor import Executor
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.search.planners import Planners
from bench.targets.device import agent
from bench.targets.native import compiler, here
from bench.targets.native.platforms import X86_64
from bench.targets.registry import open_target
from bench.targets.schedule import Timing
from benchmarks.ssh_server import Board

# ORT throws exceptions, which the sanitizer can follow only if it sees the C++ library from the start.
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wl,--no-as-needed", "-lstdc++"]


@pytest.fixture(scope="module")
def targets():
    opened = {}
    yield lambda name: opened.get(name) or opened.setdefault(name, open_target(name))
    for target in opened.values():
        target.close()


@pytest.fixture
def planned(targets, scenario, tmp_path):
    """Gives a launcher on a target, a scenario's baseline there, and the facts of its model."""

    def of(name, **keys):
        target = targets(name) if isinstance(name, str) else name
        job = read_job(scenario(**keys), Flags(), Progress(), target=target)
        prepared = job.prepare_model(tmp_path / "inputs")
        baseline = Planners(job, prepared, tmp_path).baseline()
        return Executor(job.target, tmp_path, Timing()), baseline, prepared.facts(job.source)

    return of


@pytest.fixture(scope="session")
def sanitized_worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    options = "".join(
        f'const char *__{name}_default_options(void) {{ return "log_path={folder}/report"; }}\n'
        for name in ("asan", "ubsan")
    )
    (folder / "options.c").write_text(options)
    sources, program = [*compiler.SOURCES.glob("*.c"), folder / "options.c"], folder / compiler.PROGRAM
    subprocess.run(["gcc", *compiler.FLAGS, *sources, *SANITIZED, *compiler.LIBRARIES, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def sanitized(sanitized_worker):
    """Every C worker and agent of the module runs under the sanitizers, and none of them may report."""

    def worker_for(platform, progress):
        return sanitized_worker if platform is X86_64 else compiler.worker_for(platform, progress)

    with pytest.MonkeyPatch.context() as patch:
        for module in (here, agent):
            patch.setattr(module, "worker_for", worker_for)
        yield sanitized_worker
    assert [report.read_text() for report in sanitized_worker.parent.glob("report*")] == []


@pytest.fixture(scope="module")
def running_board(tmp_path_factory, sanitized):
    board = Board(tmp_path_factory.mktemp("board"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", board.environment["PATH"])
        yield board
    board.close()


@pytest.fixture
def board(running_board):
    """After the test, nothing of bench may run on it."""
    yield running_board
    running_board.delay_s, running_board.is_silent, running_board.is_down = 0.0, False, False
    deadline = time.monotonic() + 10
    while running_board.processes() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert running_board.processes() == []
