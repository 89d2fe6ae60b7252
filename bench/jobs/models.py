"""Get a scenario's model."""

from collections.abc import Mapping

from bench.core.progress import Notices, Progress
from bench.scenario.loader import Source
from bench.scenario.sources import Fetch, open_source
from bench.variants.exports import produce


def locate_model(source: Source, offline: bool, progress: Progress) -> Fetch:
    scenario = source.scenario
    location = produce(source, offline, progress)
    progress.stage("Reading the model")
    return open_source(location, scenario.revision, source.origin.folder, offline, progress)


def warn_of_guesses(guesses: Mapping[str, str], notices: Notices) -> None:
    if guesses:
        message = f"The result holds only for these sizes: set yours with {' '.join(guesses)}."
        notices.add("guessed_shape", f"Guessed {', '.join(guesses.values())}. {message}")
