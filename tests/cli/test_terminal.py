"""Closed pipes, an early Ctrl-C, narrow terminals and control codes."""

import io
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from rich.console import Console

import bench
from bench.cli import output
from bench.cli.summary import print_summary
from bench.core.disk import spreadsheet_text
from bench.core.text import markdown_prose, markdown_text
from bench.deploy.readme import readme_text
from tests.conftest import SMALL

HOSTILE = "<img src=x>\x1b[2J\u202e"


def unread(*arguments):
    """The exit code of a command whose stdout and stderr go to a reader that has left."""
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        return subprocess.run([sys.executable, "-m", "bench", *arguments], stdout=pipe, stderr=pipe).returncode


@pytest.mark.slow
def test_a_reader_that_leaves_changes_neither_the_work_nor_the_exit_code(scenario, tmp_path):
    assert unread("measure", scenario(**SMALL), "--out", tmp_path / "out") == 0
    assert bench.load(next((tmp_path / "out").iterdir())).record.status == "finished"
    assert (unread("--help"), unread("nonsense")) == (0, 2)


# Each stands for a way in which an interrupt gets lost or changed while a module is imported.
DURING_AN_IMPORT = {
    "plain": "os.kill(os.getpid(), signal.SIGINT)",
    "turned into an ImportError": """
        try:
            os.kill(os.getpid(), signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("the extension failed to load") from None""",
    "in a destructor": """
        type("Lock", (), {"__del__": lambda _: os.kill(os.getpid(), signal.SIGINT)})()
        [time.sleep(0.01) for _ in range(1000)]""",
}


@pytest.mark.parametrize(
    ("module", "way"), [("typer", "plain"), ("pydantic", "turned into an ImportError"), ("pydantic", "in a destructor")]
)
def test_an_early_interrupt_prints_one_line(module, way):
    program = f"""
import os, signal, sys, time
def interrupt():
        {DURING_AN_IMPORT[way]}
sys.addaudithook(lambda event, arguments: event == "import" and arguments[0] == "{module}" and interrupt())
from bench.cli.main import main
main()"""
    said = subprocess.run([sys.executable, "-c", program, "doctor"], capture_output=True, text=True)
    assert (said.returncode, said.stderr) == (128 + signal.SIGINT, "error: Interrupted.\n")


@pytest.mark.parametrize("width", [30, 40, 60, 80])
def test_no_number_is_split_in_a_narrow_terminal(improved_run, monkeypatch, width):
    def numbers_on_screen(columns):
        screen = io.StringIO()
        monkeypatch.setattr(sys, "stdout", screen)
        monkeypatch.setattr(output, "STDOUT", Console(force_terminal=True, color_system=None, width=columns))
        monkeypatch.chdir(improved_run.run_dir)
        print_summary(improved_run)
        rows = [line[n : n + columns] for line in screen.getvalue().splitlines() for n in range(0, len(line), columns)]
        words = (word.strip("(),.:x%") for row in rows for word in row.split())
        return {word for word in words if word.replace(".", "", 1).replace(",", "").isdigit()}

    whole = numbers_on_screen(1000)
    assert len(whole) > 20
    assert whole <= numbers_on_screen(width)


def test_a_name_stays_text_in_markdown_and_csv(improved_run):
    best, record = improved_run.best.replace(notes=(f"Node {HOSTILE} stays float.",)), improved_run.record
    plan = best.plan.with_each(variant=({"graph": {}},))
    readme = readme_text(plan, record.replace(machine=record.machine.replace(cpu_model=HOSTILE)), best)
    assert readme.count("&lt;img src=x&gt;") == 2
    for text in readme, markdown_text(HOSTILE), markdown_prose(f"`{HOSTILE}`"):
        assert not {"<", "\x1b", "\u202e"} & set(text.replace("<<", ""))
    assert markdown_prose("Set `intra_threads` for a_b") == r"Set `intra_threads` for a\_b"
    assert spreadsheet_text(pd.DataFrame({"\t=a": [HOSTILE]})) == "\\t=a\n<img src=x>\\x1b[2J\\u202e\n"
