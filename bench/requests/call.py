"""The plain kind of request: one call of one model. Its class also says how any kind is made from a scenario."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from bench.core.accuracy import Gate
from bench.core.candidate import Candidate
from bench.core.progress import Progress
from bench.core.request import MAIN_SESSION
from bench.core.result import Decoding, Measured
from bench.core.workload import Workload
from bench.quality.own_metric import user_function
from bench.requests.feeds import Feeds, Reading, check_names
from bench.requests.generation_files import is_language_model
from bench.requests.samples.model_files import ModelFiles
from bench.scenario.decoders import cache_outputs
from bench.scenario.fields import resolve_path
from bench.scenario.loader import Source
from bench.scenario.model import Model
from bench.scenario.schema import Scenario
from bench.scenario.state import has_state
from bench.targets.launcher import Launcher

Models = Mapping[str, Model]
"""The models, by the name of their session."""


class Prepared(NamedTuple):
    workload: "Calls"
    guesses: dict[str, str]
    """Maps the flag that would set each guessed size to the guess."""


class Calls(Workload):
    """To add a kind of request, subclass this and name the subclass in `bench.requests.kinds.KINDS`."""

    @classmethod
    def is_asked_for(cls, scenario: Scenario) -> bool:
        return True

    @classmethod
    def prepare(cls, source: Source, models: Models, folder: Path, reading: Reading) -> Prepared:
        """Make the scenario's requests, and save them in `folder`."""
        feeds = Feeds(source, models[MAIN_SESSION], folder, reading)
        workload = cls.like(feeds.workload())
        _warn_of_loops(source, models[MAIN_SESSION], reading)
        return Prepared(workload, feeds.guesses)

    @classmethod
    def sections(cls, source: Source, models: Models) -> dict[str | None, Source]:
        """The sections of the scenario that give inputs and data, by their model's name. None is the top level."""
        return {None: source}

    @classmethod
    def check_names(cls, source: Source, models: Models) -> None:
        """Raise BenchError for a dimension or an input that the models do not have, without reading any data."""
        for name, section in cls.sections(source, models).items():
            check_names(section, models[name or MAIN_SESSION])

    @classmethod
    def dim_names(cls, source: Source, models: Models) -> list[str]:
        """The names that `dims` can set at the top of the scenario."""
        return [*models[MAIN_SESSION].dim_names]

    @classmethod
    def gate_of(cls, source: Source) -> Gate | None:
        accuracy = source.scenario.accuracy
        if accuracy is None:
            return None
        fields = accuracy.model_dump(exclude_none=True, exclude={"metric"}) | {"task_metric": accuracy.task_metric}
        if accuracy.function:
            name, _, function = accuracy.function.rpartition(":")
            file = resolve_path(name, source.origin.folder)
            user_function(f"{file}:{function}")  # Now, so that a mistake in it costs no measuring.
            digest = hashlib.sha256(function.encode() + file.read_bytes()).hexdigest()
            fields |= {"metric": f"{file}:{function}", "metric_sha256": digest}
        return Gate(**fields)

    def decoding(
        self, launcher: Launcher, shown: Measured, original: Candidate, files: ModelFiles, models: Models
    ) -> Decoding | None:
        """What a configuration writes, for a kind whose answer is a text. Raises WorkerFailure."""
        return None


def _warn_of_loops(source: Source, model: Model, reading: Reading) -> None:
    """Warn where a decoder or a stateful model is timed by single calls, unless the scenario chose that."""
    if source.written.keys() & {"generate", "stream"}:
        return
    step = "Add `{}` to a scenario to measure it as it really runs."
    if cache_outputs(model) or (source.scenario.is_checkpoint and is_language_model(source, True, Progress())):
        problem = "This is a decoder, and only a single call is being timed, not a whole generation."
        key = "generate: {prompt_tokens: 128, new_tokens: 32}"
        reading.notices.add("not_generating", f"{problem} {step.format(key)}")
    elif has_state(model):
        problem = "This model is stateful, but every call here gets the same state."
        reading.notices.add("not_streaming", f"{problem} {step.format('stream: {every: 32ms}')}")
