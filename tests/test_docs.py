"""The manual's links lead somewhere, its task pages and its notebook run, and it shows each command."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from plotly.graph_objects import Figure

import bench
from bench.cli.commands import COMMANDS
from benchmarks.ssh_server import SSHD, Board
from docs import reference

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def anchors(text):
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or anchor not in anchors(PAGES.get(target, "")):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_every_command_has_an_example_with_its_output():
    assert set(re.findall(r"\$ bench (\w+).*\n *[^$\s]", "\n".join(PAGES.values()))) == set(COMMANDS)


def test_the_api_is_listed_and_each_command_that_measures_has_its_function():
    measuring = {"run", "measure", "sweep", "capacity", "compare", "bisect", "history", "verify", "convert", "record"}
    assert measuring <= set(dir(bench))
    assert all(callable(getattr(bench, name)) for name in dir(bench))


def test_the_reference_is_that_of_the_code_and_describes_every_entry():
    written = reference.files()
    assert [path.name for path, text in written.items() if path.read_text(encoding="utf-8") != text] == []
    assert [line for text in written.values() for line in text.splitlines() if line.endswith(" None")] == []


def opening(line):
    """The first words of a line, whatever its figures are."""
    return re.sub(r"\d[\d.,-]*", "0", " ".join(line.split()[:3]))


def run_page(name, folder, environment=os.environ):
    """Run each command with the least budget. The verdict depends on the machine, so any line that is shown will do."""
    page = PAGES[ROOT / "docs" / f"{name}.md"]
    for part in ("scenarios", "examples"):
        shutil.copytree(ROOT / part, folder / part)
    if script := re.search(r"Save this as `(.*?)`.*?```python\n(.*?)```", page, re.DOTALL):
        (folder / script[1]).write_text(script[2])
    environment = {**environment, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"}
    examples = re.findall(r"^    \$ (.*)\n((?:(?:    (?!\$).*)?\n)*)", page, re.MULTILINE)
    assert page.split("\n")[2] == f"    $ {examples[0][0]}"
    for command, shown in examples:
        # A sweep refuses a budget that is far too small.
        if "sweep" not in command:
            command = re.sub(r" --budget \w+", "", command)
            command = re.sub(r"^bench (run|measure|compare|verify)", r"\g<0> --budget 1s", command)
        done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        said = done.stdout + done.stderr
        has_failed_a_check = re.search("^(Slower|The recommendation does not hold)", said, re.MULTILINE)
        assert done.returncode == (1 if has_failed_a_check else 0), said
        lines = {*map(opening, shown.splitlines())} - {"", "..."}
        assert not lines or lines & {*map(opening, said.splitlines())}, said


NEEDS_THE_HUB = [pytest.param(name, marks=pytest.mark.network) for name in ("quantize", "choose", "servers")]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tune", "programs", "gate", "slow", *NEEDS_THE_HUB])
def test_the_commands_of_a_task_page_print_what_it_shows(name, tmp_path):
    run_page(name, tmp_path)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.skipif(not (shutil.which("npm") and shutil.which("chromium")), reason="needs npm and Chromium")
def test_so_do_those_for_a_browser(tmp_path):
    run_page("browsers", tmp_path)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.skipif(not SSHD, reason="needs tests/platforms/sshd.sh")
def test_so_do_those_for_a_board(tmp_path, tmp_path_factory):
    with closing(Board(tmp_path_factory.mktemp("board"))) as board:
        run_page("devices", tmp_path, os.environ | board.environment)


@pytest.mark.slow
def test_the_notebook_shows_a_summary_and_gets_the_figures(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path / "docs")
    cells, names, shown = json.loads((ROOT / "docs/notebook.ipynb").read_bytes())["cells"], {}, []
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        *statements, last = "".join(cell["source"]).splitlines()
        exec("\n".join(statements), names)
        shown.append(eval(last, names))
    assert re.search(r'class="verdict">\w.*median latency \(ms\)', shown[0]._repr_html_(), re.DOTALL)
    assert any(isinstance(each, Figure) and each.data for each in shown)
