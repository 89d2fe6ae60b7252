"""The model and its requests, ready to be measured."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.core.accuracy import Gate
from bench.core.progress import Notices, Progress
from bench.core.workload import Workload
from bench.execution.accuracy import user_function
from bench.files.secrets import public_name
from bench.scenario.feeds import Feeds
from bench.scenario.loader import Source
from bench.scenario.model import Model, read_model
from bench.scenario.schema import resolve_path
from bench.scenario.shapes import format_shape
from bench.scenario.sources import Fetch, open_source
from bench.store.record import ModelFacts
from bench.variants.exports import produce


@dataclass(frozen=True)
class PreparedModel:
    model: Model
    workload: Workload
    custom_ops: tuple[str, ...]
    gate: Gate | None
    input_hint: str
    """What to tell the user if the model rejects these inputs."""

    def facts(self, source: Source) -> ModelFacts:
        model, named = self.model, public_name(str(source.written["model"]))
        return ModelFacts(
            source=named, path=str(model.path), external=model.external, sha256=model.sha256, size_mb=model.size_mb
        )


def prepare_model(
    source: Source, folder: Path, offline: bool, notices: Notices, progress: Progress, model: Model | None = None
) -> PreparedModel:
    """The requests are saved in `folder`. `model` is the scenario's, where it has been read already."""
    custom_ops = libraries_of(source)
    model = model or read_model(locate_model(source, offline, progress))
    tokenizer = source.scenario.tokenizer
    fetch = open_source(tokenizer, None, source.origin.folder, offline, progress) if tokenizer else None
    feeds = Feeds(source, model, folder, fetch(None) if fetch else None)
    workload = feeds.workload()
    progress.workload(workload)

    flags, guesses = " ".join(feeds.guesses), ", ".join(feeds.guesses.values())
    given = ", ".join(f"'{note.name}' {format_shape(note.shape)} ({note.values})" for note in workload.shapes[0].inputs)
    hint = f"The inputs were {given}. Set them with --dim, --shape and --value, or under `inputs` in a scenario."
    if guesses:
        hint = f"These sizes were guessed: {guesses}. Set them with {flags}. The inputs were {given}."
    warn_of_guesses(feeds.guesses, notices)
    return PreparedModel(model, workload, custom_ops, gate_of(source), hint)


def libraries_of(source: Source) -> tuple[str, ...]:
    for index, library in enumerate(source.scenario.custom_ops):
        if not library.is_file():
            raise source.origin.error(("custom_ops", index), f"there is no file {library}. Check the path.")
    return tuple(map(str, source.scenario.custom_ops))


def gate_of(source: Source) -> Gate | None:
    accuracy = source.scenario.accuracy
    if accuracy is None:
        return None
    fields = accuracy.model_dump(exclude_none=True)
    if accuracy.metric:
        name, _, function = accuracy.metric.rpartition(":")
        file = resolve_path(name, source.origin.folder)
        user_function(f"{file}:{function}")  # Now, so that a mistake in it costs no measuring.
        digest = hashlib.sha256(function.encode() + file.read_bytes()).hexdigest()
        fields |= {"metric": f"{file}:{function}", "metric_sha256": digest}
    return Gate(**fields)


def locate_model(source: Source, offline: bool, progress: Progress) -> Fetch:
    scenario = source.scenario
    location = produce(source, offline, progress)
    progress.stage("Reading the model")
    return open_source(location, scenario.revision, source.origin.folder, offline, progress)


def warn_of_guesses(guesses: Mapping[str, str], notices: Notices) -> None:
    if guesses:
        message = f"The result holds only for these sizes: set yours with {' '.join(guesses)}."
        notices.add("guessed_shape", f"Guessed {', '.join(guesses.values())}. {message}")
