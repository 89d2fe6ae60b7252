"""The model and its requests, ready to be measured."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bench.core.accuracy import Gate
from bench.core.config import show
from bench.core.errors import suggest
from bench.core.progress import Notices, Progress
from bench.core.request import MAIN_SESSION
from bench.core.workload import Workload
from bench.execution.accuracy import user_function
from bench.files.secrets import public_name
from bench.scenario.feeds import Feeds
from bench.scenario.fields import resolve_path
from bench.scenario.loader import Source
from bench.scenario.model import Model, read_model
from bench.scenario.requests import joint_workload
from bench.scenario.shapes import format_shape
from bench.scenario.sources import Fetch, open_source
from bench.store.record import ModelFacts
from bench.variants.exports import produce

# ORT takes these for on and off.
SWITCHES = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class PreparedModel:
    models: dict[str, Model]
    """By the name of their session."""
    workload: Workload
    gate: Gate | None
    input_hint: str
    """What to tell the user if the model rejects these inputs."""

    @property
    def model(self) -> Model:
        """For the commands that take one."""
        (only,) = self.models.values()
        return only

    def facts(self, source: Source) -> ModelFacts:
        def of(model: Model, own: Source) -> ModelFacts:
            named = public_name(str(own.written["model"]))
            return ModelFacts(
                source=named, path=str(model.path), external=model.external, sha256=model.sha256, size_mb=model.size_mb
            )

        parts = {name: of(self.models[name], own) for name, own in source.parts.items()}
        if not source.scenario.models:
            return parts[MAIN_SESSION]
        return ModelFacts(
            source=", ".join(parts),
            path="",
            sha256=hashlib.sha256("".join(part.sha256 for part in parts.values()).encode()).hexdigest(),
            size_mb=sum(part.size_mb for part in parts.values()),
            models=parts,
        )


def read_models(source: Source, offline: bool, progress: Progress) -> dict[str, Model]:
    parts = source.parts.items()
    return {name: with_session_keys(read_model(locate_model(own, offline, progress)), own) for name, own in parts}


def with_session_keys(model: Model, source: Source) -> Model:
    """With what its scenario gives each session of it."""
    typed = {key: show(value) for key, value in source.scenario.session_config.items()}
    entries = tuple((key, SWITCHES.get(value.lower(), value)) for key, value in typed.items())
    return replace(model, custom_ops=libraries_of(source), config_entries=entries)


def prepare_model(
    source: Source,
    folder: Path,
    offline: bool,
    notices: Notices,
    progress: Progress,
    models: dict[str, Model] | None = None,
) -> PreparedModel:
    """The requests are saved in `folder`. `models` are the scenario's, where they have been read already."""
    models, is_joint = models or read_models(source, offline, progress), bool(source.scenario.models)
    feeds, guesses = {}, dict[str, str]()
    for name, own in (with_sizes(source, models) if is_joint else source.parts).items():
        tokenizer = own.scenario.tokenizer
        fetch = open_source(tokenizer, None, source.origin.folder, offline, progress) if tokenizer else None
        feeds[name] = Feeds(own, models[name], folder, fetch(None) if fetch else None, f"{name}." * is_joint)
    workload = joint_workload(source, feeds, folder) if is_joint else feeds[MAIN_SESSION].workload()
    progress.workload(workload)
    for name, made in feeds.items():
        prefix = f"{name}." * is_joint
        guesses |= {flag.replace(" ", f" {prefix}", 1): prefix + guess for flag, guess in made.guesses.items()}
    given = ", ".join(f"'{note.name}' {format_shape(note.shape)} ({note.values})" for note in workload.shapes[0].inputs)
    hint = f"The inputs were {given}. Set them with --dim, --shape and --value, or under `inputs` in a scenario."
    if guesses:
        sizes, flags = ", ".join(guesses.values()), " ".join(guesses)
        hint = f"These sizes were guessed: {sizes}. Set them with {flags}. The inputs were {given}."
    warn_of_guesses(guesses, notices)
    return PreparedModel(models, workload, gate_of(source), hint)


def dim_names(source: Source, models: Mapping[str, Model]) -> list[str]:
    """Those that `dims` can set at the top of the scenario."""
    return _names(source, {name: model.dim_names for name, model in models.items()})


def _names(source: Source, own: Mapping[str, list[str]]) -> list[str]:
    qualified = [f"{model}.{name}" for model in source.scenario.models for name in own[model]]
    return [*dict.fromkeys(name for names in own.values() for name in names), *qualified]


def with_sizes(source: Source, models: Mapping[str, Model]) -> dict[str, Source]:
    """Each of `models`, with those of the `dims` and `inputs` at the top that it has or that carry its name."""
    parts = source.parts
    dims = {name: model.dim_names for name, model in models.items()}
    inputs = {name: [entry.name for entry in model.inputs] for name, model in models.items()}
    for key, known in {"dims": dims, "inputs": inputs}.items():
        given, names = getattr(source.scenario, key), _names(source, known)
        for unknown in (name for name in given if name not in names):
            raise source.origin.error((key, unknown), f"no model has this. {suggest(unknown, names)}")
        for model, part in parts.items():
            own = {name: given[at] for name in known[model] for at in (name, f"{model}.{name}") if at in given}
            scenario = part.scenario.model_copy(update={key: getattr(part.scenario, key) | own})
            parts[model] = replace(part, scenario=scenario)
    return parts


def libraries_of(source: Source) -> tuple[str, ...]:
    for index, library in enumerate(source.scenario.custom_ops):
        if not library.is_file():
            raise source.origin.error(("custom_ops", index), f"there is no file {library}. Check the path.")
    return tuple(map(str, source.scenario.custom_ops))


def gate_of(source: Source) -> Gate | None:
    if source.scenario.models:
        gates = {name: gate for name, own in source.parts.items() if (gate := gate_of(own))}
        return Gate(models=gates) if gates else None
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
    require_one_model(source)
    location = produce(source, offline, progress)
    progress.stage("Reading the model")
    return open_source(location, scenario.revision, source.origin.folder, offline, progress)


def require_one_model(source: Source) -> None:
    for first in [*source.scenario.models.values()][:1]:
        problem = f"this command takes one model. Name its file, such as {public_name(first.model)}."
        raise source.origin.error(("models",), problem)


def warn_of_guesses(guesses: Mapping[str, str], notices: Notices) -> None:
    if guesses:
        message = f"The result holds only for these sizes: set yours with {' '.join(guesses)}."
        notices.add("guessed_shape", f"Guessed {', '.join(guesses.values())}. {message}")
