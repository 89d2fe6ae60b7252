"""The model and its requests, ready to be measured."""

from dataclasses import dataclass
from pathlib import Path

from bench.core.progress import Notices, Progress
from bench.core.workload import Workload
from bench.scenario.feeds import Feeds
from bench.scenario.loader import Source
from bench.scenario.model import Model, read_model
from bench.scenario.shapes import format_shape
from bench.scenario.sources import open_source


@dataclass(frozen=True)
class Subject:
    model: Model
    workload: Workload
    custom_ops: tuple[str, ...]
    input_hint: str
    """What to tell the user if the model rejects these inputs."""


def fetch_model(source: Source, offline: bool, progress: Progress) -> Model:
    scenario = source.scenario
    progress.stage("Reading the model")
    return read_model(open_source(scenario.model, scenario.revision, source.origin.folder, offline, progress))


def open_subject(source: Source, folder: Path, offline: bool, notices: Notices, progress: Progress) -> Subject:
    """The requests are saved in `folder`."""
    for index, library in enumerate(source.scenario.custom_ops):
        if not library.is_file():
            raise source.origin.error(("custom_ops", index), f"there is no file {library}. Check the path.")
    model = fetch_model(source, offline, progress)
    feeds = Feeds(source, model, folder)
    workload = feeds.workload()
    progress.workload(workload)

    flags, guesses = " ".join(feeds.guesses), ", ".join(feeds.guesses.values())
    given = ", ".join(f"'{note.name}' {format_shape(note.shape)} ({note.values})" for note in workload.shapes[0].inputs)
    hint = f"The inputs were {given}. Set them with --dim, --shape and --value, or under `inputs` in a scenario."
    if guesses:
        hint = f"These sizes were guessed: {guesses}. Set them with {flags}. The inputs were {given}."
        notices.add(
            "guessed_shape", f"Guessed {guesses}. The result holds only for these sizes: set yours with {flags}."
        )
    return Subject(model, workload, tuple(map(str, source.scenario.custom_ops)), hint)
