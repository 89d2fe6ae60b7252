"""The Node, Java and C# exports are installed by npm, Maven and dotnet, and give Python's answers on a real model.

Node's package comes from npm. For Java and C#, ONNXRUNTIME_BINDINGS is either `published`, for the packages of Maven
Central and NuGet, or the folder in which `build_bindings.sh` built ORT's own bindings from their source.
"""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

import bench
from bench.core.progress import Progress
from bench.core.provider import Stack
from bench.deploy.stacks import export
from bench.targets.environments import ensure
from tests import models
from tests.application.test_models import SHARING
from tests.conftest import SMALL, needs_two_cpus
from tests.deploy.exporting import EVIL, ON_A_PHONE, export_of, pinned_threads
from tests.machines import RUNTIME

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.xdist_group("languages"), needs_two_cpus]

BINDINGS = os.environ.get("ONNXRUNTIME_BINDINGS")
PROGRAMS = Path(__file__).with_name("programs")
TOKENS = ["101", "1996", "4937", "2938", "2006", "1996", "13523", "102"]
# No registry will have this release for a long time.
UNPUBLISHED = RUNTIME.replace(version="1.999.0")
QUIET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "true",
    "DOTNET_NOLOGO": "1",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "npm_config_update_notifier": "false",
}
PYTHON = """
import sys, numpy as np
sys.path.insert(0, sys.argv[1])
from session import create_session
ids = np.array([sys.argv[2:]]).astype(np.int64)
feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
np.savetxt("embeddings.txt", create_session().run(None, feed)[0].ravel())
"""


def call(*command, cwd, **variables):
    environment = os.environ | QUIET | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def require(program, bindings=True):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    if bindings and not BINDINGS:
        pytest.skip("needs ONNXRUNTIME_BINDINGS: `published`, or the folder that build_bindings.sh made")


class Node:
    """Each language installs an export, and gives the command that starts its program in `programs/` on it."""

    def __init__(self, scratch):
        require("npm", bindings=False)

    def install(self, folder):
        call("npm", "install", cwd=folder)

    def command(self, folder):
        return ["node", PROGRAMS / "main.js"]


class Java:
    def __init__(self, scratch):
        require("mvn")
        self.maven = ["mvn", "--batch-mode", "--quiet", f"-Dmaven.repo.local={scratch / 'maven'}"]
        if BINDINGS != "published":
            mirror = f"<id>built</id><mirrorOf>*</mirrorOf><url>{Path(BINDINGS, 'maven').as_uri()}</url>"
            (scratch / "settings.xml").write_text(f"<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>")
            self.maven += ["--settings", scratch / "settings.xml"]

    def install(self, folder):
        copy_jars = "org.apache.maven.plugins:maven-dependency-plugin:3.5.0:copy-dependencies"
        call(*self.maven, "compile", copy_jars, cwd=folder)

    def command(self, folder):
        return ["java", "--class-path", f"{folder}/target/classes:{folder}/target/dependency/*", PROGRAMS / "Main.java"]


class CSharp:
    def __init__(self, scratch):
        require("dotnet")
        self.options = ["--disable-build-servers", "--packages", scratch / "nuget", "-p:NuGetAudit=false"]
        if BINDINGS != "published":
            self.options += ["--source", Path(BINDINGS, "nuget")]

    def install(self, folder):
        call("dotnet", "build", *self.options, cwd=folder)

    def command(self, folder):
        program = shutil.copytree(PROGRAMS, folder.with_name("program"))
        call("dotnet", "build", *self.options, f"-p:Export={folder}", "--output", "built", cwd=program)
        return ["dotnet", program / "built/Main.dll"]


LANGUAGES = {"node": Node, "java": Java, "csharp": CSharp}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A run of the sentence encoder that the project ships a scenario for."""
    folder = tmp_path_factory.mktemp("encoder")
    scenario = YAML().load(models.SCENARIOS / "bert.yaml") | SMALL | {"dims": {"batch_size": 1, "sequence_length": 8}}
    (folder / "s.json").write_text(json.dumps(scenario))
    return bench.run(folder / "s.json", out=folder / "results")


@pytest.fixture(scope="module")
def from_python(encoder, tmp_path_factory):
    """The Python export's answer, in a new environment that holds only its `requirements.txt`."""
    scratch = tmp_path_factory.mktemp("python")
    folder = export_of(encoder, scratch, "python")
    needed = (folder / "requirements.txt").read_text().split()
    assert needed == [f"onnxruntime=={encoder.result.baseline.plan.launch.runtime.version}"]
    call(ensure(needed, False, Progress()).python, "-c", PYTHON, folder, *TOKENS, cwd=scratch)
    return np.loadtxt(scratch / "embeddings.txt")


@pytest.mark.parametrize("stack", LANGUAGES)
def test_it_installs_while_its_registry_trails_and_answers_as_python_does(stack, request, downloads, tmp_path):
    language = LANGUAGES[stack](downloads)
    fixed_dims = {} if stack == "node" else {EVIL: 1, "batch_size": 1}
    encoder = request.getfixturevalue("encoder")
    folder = export_of(encoder, tmp_path, stack, pinned=True, runtime=UNPUBLISHED, fixed_dims=fixed_dims)
    language.install(folder)
    done = call(*language.command(folder), folder, *TOKENS, cwd=tmp_path)

    embeddings = np.loadtxt(tmp_path / "embeddings.txt")
    assert embeddings.shape == (len(TOKENS) * 384,)
    np.testing.assert_allclose(embeddings, request.getfixturevalue("from_python"), atol=1e-4)
    assert f"measured with ONNX Runtime 1.999.0, not {(tmp_path / 'release.txt').read_text()}." in done.stderr
    status = (tmp_path / "threads.txt").read_text().splitlines()
    assert pinned_threads("\n".join(line for line in status if line.startswith("Cpus_allowed_list")))
    assert not list(folder.rglob("*providers_cuda*"))


def test_node_takes_the_measured_release_where_npm_has_it_and_does_not_warn(request, downloads, tmp_path):
    node = Node(downloads)
    folder = export_of(request.getfixturevalue("encoder"), tmp_path, "node", runtime=RUNTIME.replace(version="1.24.2"))
    node.install(folder)
    done = call(*node.command(folder), folder, *TOKENS, cwd=tmp_path)
    assert ((tmp_path / "release.txt").read_text(), "measured with" in done.stderr) == ("1.24.2", False)


@pytest.mark.parametrize(("measured", "taken"), [("1.30.0", "1.30.0"), ("1.31.0", "1.30.0"), ("1.33.0", "1.32.0")])
def test_nuget_takes_the_newest_release_up_to_the_measured_one(improved_run, tmp_path, measured, taken):
    """The feed holds empty packages, since only the choice among them is tested."""
    require("dotnet", bindings=False)
    (tmp_path / "feed").mkdir()
    for version in ("1.21.0", "1.30.0", "1.32.0"):
        about = f"<id>Microsoft.ML.OnnxRuntime</id><version>{version}</version><description>Empty</description>"
        with zipfile.ZipFile(tmp_path / f"feed/Microsoft.ML.OnnxRuntime.{version}.nupkg", "w") as package:
            package.writestr("Microsoft.ML.OnnxRuntime.nuspec", f"<package><metadata>{about}</metadata></package>")
    folder = export_of(improved_run, tmp_path, "csharp", runtime=RUNTIME.replace(version=measured))
    call("dotnet", "restore", "--source", tmp_path / "feed", "--packages", tmp_path / "packages", cwd=folder)
    assert [path.name for path in tmp_path.glob("packages/*/*")] == [taken]


@pytest.fixture(scope="module")
def joint_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joint")
    models.matmuls(folder / "m.onnx")
    scenario = {"models": {"a": {"model": "m.onnx"}, "b": {"model": "m.onnx"}}} | SMALL
    scenario["search"] = SMALL["search"] | SHARING
    (folder / "s.json").write_text(json.dumps(scenario))
    return bench.run(folder / "s.json", out=folder / "results")


def test_several_models_share_one_install_of_node(joint_run, downloads, tmp_path):
    node, folder = Node(downloads), tmp_path / "node"
    export(joint_run, Stack.NODE, folder)
    node.install(folder)
    script = """for (const model of ["a", "b"])
        require(`./tuned_${model}/session.js`).createSession().then(session => console.log(...session.inputNames))"""
    assert call("node", "-e", script, cwd=folder).stdout.split() == ["x", "x"]


@pytest.mark.parametrize(
    ("stack", "suffix", "built"),
    [("java", ".java", "target/classes/*/TunedSession.class"), ("csharp", ".cs", "bin/*/*/TunedSession.dll")],
)
def test_several_models_and_the_code_for_each_gpu_compile(
    joint_run, improved_run, downloads, tmp_path, stack, suffix, built
):
    """The CPU package declares every provider's calls, so the code for a GPU joins the project as further models."""
    language, folder = LANGUAGES[stack](downloads), tmp_path / stack
    export(joint_run, Stack(stack), folder)
    providers = {"cuda": {}, "tensorrt": {}, "directml": {"directml.adapter": "0"}}
    for provider, settings in (providers | ON_A_PHONE if stack == "java" else providers).items():
        source = export_of(improved_run, tmp_path, stack, provider, settings) / f"TunedSession{suffix}"
        scope = f"package {provider};\n" if stack == "java" else f"namespace {provider};\n"
        (folder / provider).mkdir()
        (folder / provider / source.name).write_text(scope + source.read_text())
    language.install(folder)
    assert len(list(folder.glob(built))) == (7 if stack == "java" else 1)
