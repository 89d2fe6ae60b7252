"""The manual's links lead somewhere, its tutorial and notebook run, and it shows each command."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from plotly.graph_objects import Figure

import bench
from bench.cli.commands import COMMANDS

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


@pytest.mark.slow
@pytest.mark.race
def test_the_tutorial_ends_in_a_verified_deployment(tmp_path):
    tutorial = PAGES[ROOT / "docs/tutorial.md"]
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    (tmp_path / "serve.py").write_text(re.search(r"```python\n(.*?)```", tutorial, re.DOTALL)[1])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    said = ""
    for command in re.findall(r"^    \$ (.*)", tutorial, re.MULTILINE):
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        said += done.stdout
    # The verdict depends on the machine. `verify` has exited 0, so no check of the deployment failed.
    for line in ("Deploy  results/tutorial/ranker-", "Output shape: (1, 8)", "with the original's on"):
        assert (line in tutorial, line in said) == (True, True), said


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
