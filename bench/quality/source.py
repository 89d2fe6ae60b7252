"""The outputs of one Plan, read from a worker as they are asked for."""

import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from bench.core.candidate import Candidate
from bench.core.disk import remove
from bench.core.outputs import Outputs
from bench.core.plan import Plan
from bench.quality.seeding import seeded_copy
from bench.targets.launcher import Launcher
from bench.targets.replicas import Replicas


class OutputSource:
    """Use it in a `with` block. Its worker starts with the first request that needs one, and ends with the block."""

    def __init__(
        self, launcher: Launcher, candidate: Candidate, keeps: bool, known: Mapping[str, Outputs] | None = None
    ) -> None:
        """One that `keeps` its outputs has them on disk. `known` are those that another process of it gave."""
        self._launcher, self._keeps = launcher, keeps
        self._folder = launcher.scratch / f"seeded-{uuid.uuid4().hex}"
        self.candidate, self._seeded = candidate, candidate.plan.mapped(self._with_fixed_noise)
        self.seeded_models = {name for name in candidate.plan.parts if (self._folder / name).exists()}
        self.is_seeded = bool(self.seeded_models)
        self._kept = {} if self.is_seeded else dict(known or {})
        self._stack = ExitStack()
        self._worker: Replicas | None = None

    def _with_fixed_noise(self, name: str, part: Plan) -> Plan:
        if copy := seeded_copy(Path(part.session.model), self._folder / name):
            # An engine that was cached for the model must not serve a changed one.
            engines = str(self._folder / f"{name}-engines") if part.session.cache_dir else None
            return part.with_session(model=str(copy), cache_dir=engines)
        return part

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker = None
        self._stack.close()
        if self.is_seeded and not self._keeps:
            remove(self._folder)

    def of(self, feed: str) -> Outputs:
        """Raises WorkerFailure."""
        if feed in self._kept:
            return self._kept[feed]
        outputs = self.run(feed)
        if self._keeps:
            self._kept[feed] = outputs
        return outputs

    def run(self, feed: str) -> Outputs:
        """Run a feed anew, even if its outputs are known."""
        if self._worker is None:
            seeded = replace(self.candidate, plan=self._seeded).alone()
            self._worker = self._stack.enter_context(self._launcher.started(seeded))
        return self._worker.outputs(feed)
