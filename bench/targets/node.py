"""Node on this machine as a Target, with onnxruntime-node."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bench.core.disk import WORKER_DIR
from bench.core.errors import BenchError, could_not_run
from bench.core.machine import Machine
from bench.core.options import MARKS
from bench.core.plan import CPU_PROVIDER, Launch, Runtime
from bench.core.progress import Progress
from bench.targets import npm
from bench.targets.binaries import held_texts, unknown_keys
from bench.targets.detect import detect
from bench.targets.local import OnThisMachine
from bench.targets.local_worker import LocalProcess
from bench.targets.target import Ability

OLDEST_NODE = 18
ASK_NODE = "JSON.stringify([parseInt(process.versions.node), process.platform, process.arch])"


class Node(NamedTuple):
    program: str
    major: int
    platform: str
    arch: str


class NodeTarget(OnThisMachine):
    lacks = frozenset({Ability.COMMANDS, Ability.LOAD, Ability.STREAMS, Ability.LIBRARIES, Ability.PAGES})
    stack = "node"
    least_warm_up_s = 0.15

    def __init__(self, name: str) -> None:
        if name != "node":
            raise BenchError("usage", f"There is no target '{name}'. Write `node`, which is the one on the PATH.")
        super().__init__(name)
        self._runtimes: dict[str | None, Runtime] = {}

    @cached_property
    def machine(self) -> Machine:
        cannot_place = {"can_pin": False, "memory_policy_problem": "Node cannot set a memory policy"}
        return detect().replace(engine=f"Node {self._node.major}", **cannot_place)

    def runtime(self, spec: str | None, offline: bool, progress: Progress) -> Runtime:
        if spec not in self._runtimes:
            version = self._package.release(spec, offline)
            self._package.ensure(version, offline, progress)
            self._runtimes[spec] = Runtime(
                python="",
                distribution=self._package.name,
                version=version,
                providers=(CPU_PROVIDER,),
                config_keys=tuple(held_texts(self._library(version), MARKS.values())),
                target=self.name,
                stack="node",
            )
        return self._runtimes[spec]

    def unknown_entries(self, runtime: Runtime, keys: Sequence[str]) -> list[str]:
        return unknown_keys(self._library(runtime.version), keys)

    def start_worker(self, launch: Launch, owner: str = "") -> LocalProcess:
        script, package = WORKER_DIR / "js" / "node.js", self._package.folder(launch.runtime.version)
        return LocalProcess([self._node.program, str(script), str(package)], launch.environment, owner)

    @cached_property
    def _node(self) -> Node:
        if not (program := shutil.which("node")):
            raise could_not_run("no_node", f"There is no `node` on the PATH. {npm.GET_NODE}")
        asked = subprocess.run([program, "--print", ASK_NODE], capture_output=True, check=False)
        if asked.returncode:
            raise could_not_run("no_node", f"{program} does not start. Check it, and NODE_OPTIONS.")
        node = Node(program, *json.loads(asked.stdout.splitlines()[-1]))
        if node.major < OLDEST_NODE:
            raise could_not_run("no_node", f"{program} is Node {node.major}, which is too old. {npm.GET_NODE}")
        return node

    @cached_property
    def _package(self) -> npm.Package:
        binaries = rf"bin/napi-v\d+/{self._node.platform}/{self._node.arch}/[\w.-]+"
        return npm.Package("onnxruntime-node", rf"package\.json|dist/[\w-]+\.js|{binaries}", needs_common=True)

    def _library(self, version: str) -> Path:
        files = self._package.folder(version).glob("bin/*/*/*/*onnxruntime.*")
        if library := max(files, key=lambda file: file.stat().st_size, default=None):
            return library
        message = f"onnxruntime-node {version} has no build for {self._node.platform} on {self._node.arch}."
        raise could_not_run("runtime_missing", f"{message} Name another release with --runtime.")
