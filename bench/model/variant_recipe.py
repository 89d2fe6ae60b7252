"""How a variant was made, and what a child process needs in order to make one."""

from pathlib import Path
from typing import Any

from pydantic import Field

from bench.core.accuracy import Gate
from bench.core.record import Record
from bench.core.variant import Stage
from bench.requests.stored import AnyWorkload


class Step(Record):
    """A Stage that was carried out."""

    stage: Stage
    seconds: float
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = Field(default_factory=dict)
    useless: str | None = None
    """Why it gave no model worth timing."""


class Recipe(Record):
    """How a variant was made. It is kept beside the model as `recipe.json`."""

    source_sha256: str
    tools: dict[str, str]
    steps: tuple[Step, ...] = ()

    @property
    def notes(self) -> list[str]:
        return [note for step in self.steps for note in step.notes]


class Job(Record):
    """All that a child process needs in order to carry out a Stage."""

    source: Path
    external: tuple[str, ...]
    output: Path
    settings: dict[str, Any]
    large: bool
    """Whether the weights must go in a file of their own, as protobuf holds 2 GB at most."""
    custom_ops: tuple[str, ...]
    workload: AnyWorkload
    gate: Gate | None
    session: str
    others: dict[str, Path] = Field(default_factory=dict)
    """The other models that a request cannot do without, by the name of their session."""
