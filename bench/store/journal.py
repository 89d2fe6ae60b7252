"""How far an unfinished run has come beyond its trials: whether the search is over, and the heats of each race.

The folder is deleted when the run ends. What cannot be read of it is measured again.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from bench.core.candidate import Candidate
from bench.core.disk import atomic
from bench.core.ownership import remove_own
from bench.core.record import Record
from bench.core.sample import Sample
from bench.race.heat import Heat
from bench.race.sizing import RaceSize
from bench.store.layout import JOURNAL_LAYOUT
from bench.store.migrations import migrate_race, migrate_sample

T = TypeVar("T")


@dataclass(frozen=True)
class EndOfScreening:
    trials: int
    spent_s: float


@dataclass
class StartedRace:
    number: int
    names: list[str]
    size: RaceSize
    is_selection: bool = False
    heats: list[dict[str, Any]] = field(default_factory=list)
    """The fields of each Heat, and of each of its Samples but the candidate."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.screened = self._read("screened", partial(msgspec.convert, type=EndOfScreening))
        names = sorted(path.name for path in folder.glob("race-????"))
        self.races = [race for name in names if (race := self._read(name, self._race))]
        """The races of the interrupted run that have not been taken up again."""

    def end_screening(self, screened: EndOfScreening) -> None:
        self._write("screened", screened)

    def entered(self, is_selection: bool) -> list[str] | None:
        """Who was in the interrupted run's selection, or in its confirmation. None where it had not come so far."""
        own = (race.names for race in self.races if race.is_selection == is_selection)
        return next(own, [] if is_selection and self.races else None)

    def recall(self, candidates: Sequence[Candidate], is_selection: bool) -> tuple[StartedRace, list[Heat]] | None:
        now = {candidate.name: candidate for candidate in candidates}
        race = next((own for own in self.races if own.names == list(now) and own.is_selection == is_selection), None)
        if race is None:
            return None
        self.races.remove(race)
        heats = [dict(heat) for heat in race.heats]
        for heat in heats:
            heat["samples"] = {name: Sample(now[name], **own) for name, own in heat["samples"].items()}
        return race, [Heat(**heat) for heat in heats]

    def start(self, number: int, candidates: Sequence[Candidate], size: RaceSize, is_selection: bool) -> StartedRace:
        race = StartedRace(number, [candidate.name for candidate in candidates], size, is_selection)
        self._write(f"race-{number:04}", race)
        return race

    def add(self, race: StartedRace, heat: Heat) -> None:
        samples = {name: _fields_of(sample) for name, sample in heat.samples.items()}
        self._write(f"race-{race.number:04}-{len(race.heats):04}", [_fields_of(heat) | {"samples": samples}])
        race.heats.append({})

    def clear(self) -> None:
        self.screened, self.races = None, []
        remove_own(self._folder, JOURNAL_LAYOUT)

    def _race(self, stored: Any) -> StartedRace:
        race = msgspec.convert(migrate_race(stored), StartedRace)
        while heat := self._read(f"race-{race.number:04}-{len(race.heats):04}", _heat):
            race.heats.append(heat)
        return race

    def _write(self, name: str, content: object) -> None:
        with atomic(self._folder / name) as unfinished:
            unfinished.write_bytes(msgspec.msgpack.encode(content, enc_hook=_encode))

    def _read(self, name: str, parse: Callable[[Any], T]) -> T | None:
        with suppress(OSError, msgspec.DecodeError, LookupError, TypeError, AttributeError):
            return parse(msgspec.msgpack.decode((self._folder / name).read_bytes()))
        return None


def _heat(stored: Any) -> dict[str, Any]:
    samples = {name: _typed(migrate_sample(own), Sample) for name, own in stored[0]["samples"].items()}
    return _typed(stored[0], Heat) | {"samples": samples}


def _fields_of(value: Heat | Sample) -> dict[str, Any]:
    """Return every field but the first, which holds the candidates."""
    return {each.name: getattr(value, each.name) for each in fields(value)[1:]}


def _typed(stored: dict[str, Any], kind: type[Heat | Sample]) -> dict[str, Any]:
    present = [each for each in fields(kind)[1:] if each.name in stored]
    return {each.name: msgspec.convert(stored[each.name], each.type, dec_hook=_decode) for each in present}


def _encode(value: Any) -> object:
    if isinstance(value, Record):
        return value.model_dump(mode="json")
    return (value.dtype.str, value.tobytes()) if isinstance(value, np.ndarray) else value.item()


def _decode(kind: Any, stored: Any) -> object:
    if isinstance(kind, type) and issubclass(kind, Record):
        return kind.model_validate(stored)
    return np.frombuffer(stored[1], stored[0])
