"""The model and its requests, ready to be measured."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bench.core.accuracy import Gate
from bench.core.model_facts import ModelFacts
from bench.core.options import entry_text
from bench.core.progress import Notices, Progress
from bench.core.request import MAIN_SESSION
from bench.core.secrets import public_name
from bench.model.repair_registry import find_patterns
from bench.requests.call import Calls
from bench.requests.feeds import Reading
from bench.requests.kinds import kind_of
from bench.scenario.exports import produce
from bench.scenario.loader import Source
from bench.scenario.model import Model, read_with_graph
from bench.scenario.shapes import format_shape
from bench.scenario.sources import Fetch, open_source


@dataclass(frozen=True)
class PreparedModel:
    models: dict[str, Model]
    """The models, by the name of their session."""
    workload: Calls
    gate: Gate | None
    input_hint: str
    """What to tell the user if the model rejects these inputs."""

    @property
    def model(self) -> Model:
        """The only model, for the commands that take one."""
        (only,) = self.models.values()
        return only

    def facts(self, source: Source) -> ModelFacts:
        parts = {}
        for name, own in source.parts.items():
            model, named = self.models[name], public_name(str(own.written["model"]))
            parts[name] = ModelFacts(
                source=named, path=str(model.path), external=model.external, sha256=model.sha256, size_mb=model.size_mb
            )
        if not source.model_names:
            return parts[MAIN_SESSION]
        return ModelFacts(
            source=", ".join(parts),
            path="",
            sha256=hashlib.sha256("".join(part.sha256 for part in parts.values()).encode()).hexdigest(),
            size_mb=sum(part.size_mb for part in parts.values()),
            models=parts,
        )


def read_models(source: Source, offline: bool, progress: Progress) -> dict[str, Model]:
    return {name: open_model(locate_model(own, offline, progress), own) for name, own in source.parts.items()}


def open_model(fetch: Fetch, source: Source) -> Model:
    model, proto = read_with_graph(fetch)
    return with_session_keys(replace(model, findings=tuple(find_patterns(proto, model.path.parent))), source)


def with_session_keys(model: Model, source: Source) -> Model:
    """Add to a model what its scenario gives each session of it."""
    for index, library in enumerate(source.scenario.custom_ops):
        if not library.is_file():
            raise source.origin.error(("custom_ops", index), f"there is no file {library}. Check the path.")
    fixed = {key: values[0] for key, values in source.scenario.session_config.items() if len(values) == 1}
    given = source.scenario.provider_options
    return replace(
        model.feeding(source.scenario.inputs),
        provider_options={name: {key: str(v) for key, v in own.items()} for name, own in given.items()},
        only_session=source.scenario.only_session,
        custom_ops=tuple(map(str, source.scenario.custom_ops)),
        config_entries=tuple((key, entry_text(value)) for key, value in fixed.items()),
    )


def prepare_model(
    source: Source, folder: Path, reading: Reading, models: dict[str, Model] | None = None
) -> PreparedModel:
    """The requests are saved in `folder`. `models` are the scenario's, where they have been read already."""
    kind, progress = kind_of(source.scenario), reading.files.progress
    models = models or read_models(source, reading.files.offline, progress)
    workload, guesses = kind.prepare(source, models, folder, reading)
    progress.workload(workload)
    given = ", ".join(f"'{note.name}' {format_shape(note.shape)} ({note.values})" for note in workload.shapes[0].inputs)
    given = given or "none, since an optional one is left out"
    hint = f"The inputs were {given}. Set them with --dim, --shape and --value, or under `inputs` in a scenario."
    if guesses:
        sizes, flags = ", ".join(guesses.values()), " ".join(guesses)
        hint = f"These sizes were guessed: {sizes}. Set them with {flags}. The inputs were {given}."
    warn_of_guesses(guesses, reading.notices)
    return PreparedModel(models, workload, kind.gate_of(source), hint)


def locate_model(source: Source, offline: bool, progress: Progress) -> Fetch:
    scenario = source.scenario
    require_one_model(source)
    location = produce(source, offline, progress)
    progress.stage("Reading the model")
    return open_source(location, scenario.revision, source.origin.folder, offline, progress)


def require_one_model(source: Source) -> None:
    if source.model_names:
        first = source.parts[source.model_names[0]].scenario.model
        problem = f"this command takes one model. Name its file, such as {public_name(first)}."
        raise source.origin.error(("models",), problem)


def warn_of_guesses(guesses: Mapping[str, str], notices: Notices) -> None:
    if guesses:
        message = f"The result holds only for these sizes: set yours with {' '.join(guesses)}."
        notices.add("guessed_shape", f"Guessed {', '.join(guesses.values())}. {message}")
