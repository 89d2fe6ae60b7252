"""bench works where there is no checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests import models
from tests.conftest import SMALL

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.network


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_bench_runs_when_installed_from(source, tmp_path):
    copy, uv = tmp_path / "source", find_uv_bin()
    for folder in ("bench", "providers"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    if source == "wheel":
        call(uv, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", cwd=copy)
        requirement = next((tmp_path / "dist").glob("*.whl"))
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            call("git", *arguments, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    call(uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    call(uv, "pip", "install", "--python", "env", "--constraint", ROOT / "constraints.txt", requirement, cwd=tmp_path)
    copy.rename(tmp_path / "gone")

    command = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin") / "bench"
    (tmp_path / "s.json").write_text(json.dumps({"model": str(models.matmuls(tmp_path / "m.onnx")), **SMALL}))
    if source == "git":  # It is built into the same wheel.
        assert json.loads(call(command, "measure", "s.json", "--json", cwd=tmp_path))["processes"] >= 5
        return
    answer = json.loads(call(command, "run", ".", "--json", cwd=tmp_path))
    run_dir = Path(answer["jobs"][0]["run_dir"])
    assert len(json.loads((run_dir / "run.json").read_bytes())["providers"]) == 11
    assert {"report.html", "deploy"} <= {path.name for path in run_dir.iterdir()}
    refused = subprocess.run([command, "run", ".", "--cluster", "tcp://127.0.0.1:1"], cwd=tmp_path, capture_output=True)
    assert b"needs `ortbench[fleet]`" in refused.stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_for_other_platforms_is_valid():
    workflow = Path(__file__).parents[1] / ".github/workflows/platforms.yml"
    checked = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
