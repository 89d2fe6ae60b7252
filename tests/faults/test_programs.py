"""The user's program ends with bench and has a time limit, and its own failures are not blamed on the options."""

import os
import sys

import psutil
import pytest

from bench.core.failure import WorkerFailure
from bench.requests.command import UNCHANGED, CommandExecutor, Hung
from bench.targets.detect import detect
from tests.commands import are_gone, eventually, started

# Its children leave in every way: by their session, their environment, and their parent's end.
FAMILY = """
import os, subprocess, sys, time
sleep = [sys.executable, "-S", "-c", "import time; time.sleep(100)"]
children = [subprocess.Popen(sleep, env={}, start_new_session=True).pid, subprocess.Popen(sleep).pid]
orphaning = f"import subprocess as s; print(s.Popen({sleep}, stdout=s.DEVNULL, start_new_session=True).pid)"
children.append(int(subprocess.check_output([sys.executable, "-S", "-c", orphaning])))
with open(sys.argv[1] + "~", "w") as file:
    print(os.getpid(), *children, file=file)
os.rename(sys.argv[1] + "~", sys.argv[1])
time.sleep(100)
"""


@pytest.fixture
def family(tmp_path):
    """The command, and what waits until it has started its children."""
    (tmp_path / "family.py").write_text(FAMILY)
    found = []

    def members():
        eventually((tmp_path / "pids").exists)
        found.extend(psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split())
        return found

    yield [sys.executable, str(tmp_path / "family.py"), str(tmp_path / "pids")], members
    for process in (process for process in found if process.is_running()):
        process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["recording", "scenario", "comparison"])
def test_a_program_and_its_children_end_when_bench_is_killed(family, stage, scenario, tmp_path, request):
    command, members = family
    arguments = ["record", "--out", tmp_path / "out", "--", *command]
    if stage == "scenario":
        arguments = ["measure", scenario(command=command), "--allow-code", "--out", tmp_path / "out"]
    if stage == "comparison":
        arguments = ["verify", request.getfixturevalue("improved_run").run_dir, "--budget", "1s", "--", *command]
    with started(*arguments) as process:
        running = members()
        process.kill()
        assert len(running) == 4 and eventually(lambda: are_gone(running), 20)


def executor(command, tmp_path, budget_s=0.0):
    environments = {UNCHANGED: os.environ, "tuned": os.environ | {"TUNED": "1"}}
    return CommandExecutor(command, environments, detect(), tmp_path, False, budget_s)


def test_a_first_run_has_a_time_limit_which_ends_its_children_too(family, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.requests.command.LEAST_FIRST_TIMEOUT_S", 0.1)
    command, members = family
    running = []
    with pytest.raises(Hung, match="did not end"):
        executor(command, tmp_path).run_as(UNCHANGED, lambda: not running.extend(members()) and False)
    assert running and are_gone(running)


COUNTING = """
import os, sys
with open(sys.argv[1], "a") as file:
    run = file.write("x") and file.tell()
sys.exit("a reason" if eval(sys.argv[2], {"run": run, "tuned": "TUNED" in os.environ}) else 0)
"""


def after_one_run(fails_when, tmp_path):
    found = executor([sys.executable, "-S", "-c", COUNTING, str(tmp_path / "runs"), fails_when], tmp_path)
    found.run_as(UNCHANGED)
    return found


@pytest.mark.parametrize(
    ("fails_when", "owner"), [("run > 1", UNCHANGED), ("run % 2 == 0", UNCHANGED), ("tuned", "tuned")]
)
def test_the_options_are_blamed_only_where_the_unchanged_command_works(tmp_path, fails_when, owner):
    with pytest.raises(WorkerFailure) as raised:
        after_one_run(fails_when, tmp_path).run_as("tuned")
    assert (raised.value.owner, raised.value.cause) == (owner, "it ended with code 1")
    assert raised.value.last_words.strip() == "a reason"


def test_one_failure_that_does_not_repeat_is_noted_and_a_second_is_blamed(tmp_path):
    found = after_one_run("run in (2, 6)", tmp_path)
    found.run_as("tuned")
    assert found.lone_failure.owner == "tuned"
    with pytest.raises(WorkerFailure) as raised:
        found.run_as("tuned")
    assert raised.value.owner == "tuned"
