"""How far an unfinished run has come beyond its trials: whether screening is over, and the heats of each race.

The folder is deleted when the run ends. What cannot be read of it is measured again.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from bench.core.files import atomic, remove
from bench.core.record import Record
from bench.measure.sample import Entrant, Heat
from bench.measure.track import Design

T = TypeVar("T")


@dataclass(frozen=True)
class Screened:
    trials: int
    exhausted: bool
    spent_s: float


@dataclass
class Begun:
    number: int
    names: list[str]
    design: Design
    seconds: float = 0.0
    heats: list[Heat] = field(default_factory=list)


class Journal:
    def __init__(self, folder: Path | None = None) -> None:
        """Without a folder it keeps nothing."""
        self._folder = folder
        self.screened = self._read("screened", Screened)
        names = sorted(path.name for path in folder.glob("race-????")) if folder else []
        self.races = [self._with_heats(begun) for name in names if (begun := self._read(name, Begun))]
        """Those of the interrupted run that have not been taken up again."""

    def end_screening(self, screened: Screened) -> None:
        self._write("screened", screened)

    def recall(self, entrants: Sequence[Entrant]) -> Begun | None:
        now = {entrant.name: entrant for entrant in entrants}
        for index, begun in enumerate(self.races):
            if begun.names == list(now):
                for sample in (sample for heat in begun.heats for sample in heat.samples.values()):
                    sample.entrant = now[sample.entrant.name]
                return self.races.pop(index)
        return None

    def begin(self, number: int, entrants: Sequence[Entrant], design: Design) -> Begun:
        begun = Begun(number, [entrant.name for entrant in entrants], design)
        self._write(f"race-{number:04}", begun)
        return begun

    def add(self, begun: Begun, heat: Heat, seconds: float) -> None:
        """`seconds` is the time that the race has taken so far."""
        self._write(f"race-{begun.number:04}-{len(begun.heats):04}", (heat, seconds))
        begun.heats.append(heat)

    def clear(self) -> None:
        self.screened, self.races = None, []
        if self._folder:
            remove(self._folder)

    def _with_heats(self, begun: Begun) -> Begun:
        begun = replace(begun, heats=[])
        while stored := self._read(f"race-{begun.number:04}-{len(begun.heats):04}", tuple[Heat, float]):
            begun.heats.append(stored[0])
            begun.seconds = stored[1]
        return begun

    def _write(self, name: str, content: object) -> None:
        if self._folder:
            with atomic(self._folder / name) as partial:
                partial.write_bytes(msgspec.msgpack.encode(content, enc_hook=_encode))

    def _read(self, name: str, kind: type[T]) -> T | None:
        if self._folder:
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.msgpack.decode((self._folder / name).read_bytes(), type=kind, dec_hook=_decode)
        return None


def _encode(value: Any) -> object:
    if isinstance(value, Record):
        return value.model_dump(mode="json")
    return (value.dtype.str, value.tobytes()) if isinstance(value, np.ndarray) else value.item()


def _decode(kind: Any, stored: Any) -> object:
    if isinstance(kind, type) and issubclass(kind, Record):
        return kind.model_validate(stored)
    return np.frombuffer(stored[1], stored[0])
