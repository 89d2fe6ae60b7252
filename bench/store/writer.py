"""Write a run folder as the run goes, so that whatever ends the run, what was measured is there."""

import json
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from bench.core.disk import atomic
from bench.core.model_facts import ModelFacts
from bench.core.result import Trial
from bench.core.sample import Sample
from bench.core.workload import Workload
from bench.explain.profile import Trace
from bench.race.heat import Heat
from bench.race.metrics import latencies
from bench.store import layout as names
from bench.store.folders import append_lines, new_folder, write_record
from bench.store.record import RunRecord


class RunWriter:
    def __init__(self, out: Path, record: RunRecord, resumed: bool = False) -> None:
        """Make a folder in `out`. If the run is `resumed`, `out` is its folder."""
        self.record = record
        self.folder = out if resumed else new_folder(out, record.name, record.started_at, names.RUN, record)
        self._heats: Counter[int] = Counter()
        for race, heat in names.stored_heats(self.folder):
            self._heats[race] = max(self._heats[race], heat + 1)

    @property
    def has_measurements(self) -> bool:
        return bool(self._heats)

    @property
    def last_race(self) -> int:
        return max(self._heats, default=0)

    def update(self, **fields: object) -> None:
        self.record = self.record.replace(**fields)
        write_record(self.folder / names.RUN, self.record)

    def describe(self, model: ModelFacts, workload: Workload, **fields: object) -> None:
        relative = workload.relocated(lambda file: f"{names.INPUTS}/{Path(file).name}")
        self.update(model=model, workload=relative, **fields)

    def add_trial(self, trial: Trial) -> None:
        append_lines(self.folder / names.TRIALS, [trial.model_dump_json()])

    def add_heat(self, race: int, heat: Heat) -> None:
        keys = {"race": race, "heat": self._heats[race]}
        self._heats[race] += 1
        calls = pd.concat([_calls(sample).assign(name=name) for name, sample in heat.samples.items()]).assign(**keys)
        with atomic(self.folder / names.heat_file(race, keys["heat"])) as partial:
            calls.to_parquet(partial, index=False, compression="zstd")
        facts = {"foreign_cores": heat.foreign_cores, "disturbed": heat.disturbed}
        rows = [keys | {"name": name} | facts | heat.reported(name) for name in heat.samples]
        append_lines(self.folder / names.PROCESSES, map(json.dumps, rows))

    def add_traces(self, traces: Mapping[str, Trace]) -> None:
        with atomic(self.folder / names.PROFILE) as partial:
            nodes = pd.concat([trace.nodes.assign(name=name) for name, trace in traces.items()])
            nodes.to_parquet(partial, index=False)
        for name, trace in traces.items():
            for model, path in trace.paths.items():
                with atomic(self.folder / names.trace_file(name, model)) as partial:
                    shutil.move(path, partial)


def _calls(sample: Sample) -> pd.DataFrame:
    blocks = sample.blocks
    sizes = [len(block.latency_ms) for block in blocks]
    labels = np.array([shape.label for shape in sample.candidate.workload.shapes], dtype=object)
    calls = pd.DataFrame([(-1 if b.round is None else b.round, b.long) for b in blocks], columns=["round", "long"])
    shapes = labels[np.concatenate([block.shape for block in blocks])]
    return calls.loc[calls.index.repeat(sizes)].assign(shape=shapes, latency_ms=latencies(blocks))
