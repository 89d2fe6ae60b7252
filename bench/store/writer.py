"""Write a run folder as the run goes, so that whatever ends the run, what was measured is there."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from bench.core.errors import BenchError
from bench.core.files import atomic
from bench.core.result import Trial
from bench.core.workload import Workload
from bench.measure import metrics
from bench.measure.profile import Trace
from bench.measure.sample import Heat, Sample
from bench.store import record as names
from bench.store.record import ModelFacts, RunRecord


class RunWriter:
    def __init__(self, out: Path, record: RunRecord) -> None:
        self.folder, self.record = _new_folder(out, record), record
        self._heats: Counter[int] = Counter()
        self.update()

    @property
    def has_measurements(self) -> bool:
        return bool(self._heats)

    def update(self, **fields: object) -> None:
        self.record = self.record.model_copy(update=fields)
        with atomic(self.folder / names.RUN) as partial:
            partial.write_text(self.record.model_dump_json(indent=1), encoding="utf-8")

    def describe(self, model: ModelFacts, workload: Workload) -> None:
        self.update(model=model, workload=workload.relocated(lambda file: f"{names.INPUTS}/{Path(file).name}"))

    def add_trial(self, trial: Trial) -> None:
        self._append(names.TRIALS, trial.model_dump_json())

    def add_heat(self, race: int, heat: Heat) -> None:
        keys = {"race": race, "heat": self._heats[race]}
        self._heats[race] += 1
        calls = pd.concat([_calls(sample).assign(name=name) for name, sample in heat.samples.items()]).assign(**keys)
        with atomic(self.folder / names.SAMPLES / f"{race:02}-{keys['heat']:04}.parquet") as partial:
            calls.to_parquet(partial, index=False, compression="zstd")
        for name, sample in heat.samples.items():
            facts = {"name": name, "foreign_cores": heat.foreign_cores, "disturbed": heat.disturbed}
            self._append(names.PROCESSES, json.dumps(keys | facts | metrics.estimates(sample)))

    def add_traces(self, traces: Mapping[str, Trace]) -> None:
        with atomic(self.folder / names.PROFILE) as partial:
            nodes = pd.concat([trace.nodes.assign(name=name) for name, trace in traces.items()])
            nodes.to_parquet(partial, index=False)
        (self.folder / names.TRACES).mkdir(exist_ok=True)
        for name, trace in traces.items():
            shutil.move(trace.path, self.folder / names.trace_file(name))

    def _append(self, name: str, line: str) -> None:
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(line + "\n")


def _new_folder(out: Path, record: RunRecord) -> Path:
    name = re.sub(r"[^\w.]+", "-", record.name).strip("-.")[:40] or "run"
    stem = f"{name}-{record.started_at.astimezone():%Y%m%d-%H%M%S}"
    try:
        out.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            folder = out / (stem if attempt == 1 else f"{stem}-{attempt}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        raise BenchError("bad_out", f"Cannot make a run folder in {out}: {error.strerror}. Pass --out DIR.") from None
    return folder.absolute()


def _calls(sample: Sample) -> pd.DataFrame:
    blocks = sample.blocks
    sizes = [len(block.latency_ms) for block in blocks]
    labels = np.array([shape.label for shape in sample.entrant.workload.shapes], dtype=object)
    return pd.DataFrame(
        {
            "round": np.repeat([-1 if block.round is None else block.round for block in blocks], sizes),
            "long": np.repeat([block.long for block in blocks], sizes),
            "shape": labels[np.concatenate([block.shape for block in blocks])],
            "latency_ms": np.concatenate([block.latency_ms for block in blocks]),
        }
    )
