"""The C worker on this machine as a Target, for times without Python's binding."""

import platform
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from bench.core.errors import BenchError
from bench.core.machine import Machine
from bench.core.progress import Progress
from bench.targets.detect import detect
from bench.targets.local import OnThisMachine
from bench.targets.local_worker import LocalProcess
from bench.targets.native.base import ENGINE, CTarget
from bench.targets.native.compiler import worker_for
from bench.targets.native.libraries import Library, installed_library
from bench.targets.native.platforms import PLATFORMS, Platform, platform_of


class NativeTarget(CTarget, OnThisMachine):
    def __init__(self, name: str) -> None:
        if name != "native":
            raise BenchError(
                "usage", f"There is no target '{name}'. Write `native`, and name a library with --runtime."
            )
        super().__init__(name)

    def connect(self, progress: Progress) -> None:
        self._program = worker_for(self.platform, progress)

    @cached_property
    def platform(self) -> Platform:
        loaders = [own.loader for own in PLATFORMS if Path(own.loader).exists()]
        return platform_of("This machine", platform.system(), platform.machine(), loaders)

    @cached_property
    def machine(self) -> Machine:
        return detect().replace(engine=ENGINE)

    def _library(self, spec: str | None, offline: bool, progress: Progress) -> Library:
        return installed_library(spec) or super()._library(spec, offline, progress)

    def _start(self, library: Path, environment: Mapping[str, str], owner: str) -> LocalProcess:
        return LocalProcess([str(self._program), "serve", str(library)], environment, owner)
