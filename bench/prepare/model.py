"""The model and its requests, ready to be measured."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench.core import clock
from bench.core.accuracy import Gate
from bench.core.errors import BenchError, suggest
from bench.core.options import entry_text
from bench.core.progress import Notices, Progress
from bench.core.request import MAIN_SESSION
from bench.core.workload import Workload
from bench.data.changing_chunks import ChangingChunks
from bench.data.feeds import Feeds, Reading
from bench.data.model_files import ModelFiles
from bench.data.prompts import Prompts, size_names
from bench.data.requests import joint_workload
from bench.execution.process import WorkerFailure, ask_builder
from bench.files.secrets import public_name
from bench.machine.detect import detect, room_for_workers_mb
from bench.prepare.rehearsal import detect_languages, follow_stream
from bench.quality.own_metric import user_function
from bench.repairs.registry import find_patterns
from bench.scenario.decoder_config import read_config
from bench.scenario.decoders import cache_outputs
from bench.scenario.fields import resolve_path
from bench.scenario.loader import Source
from bench.scenario.model import Model, read_with_graph
from bench.scenario.shapes import format_shape
from bench.scenario.sources import Fetch, folder_of, open_source
from bench.scenario.state import has_state
from bench.store.record import ModelFacts
from bench.variants.exports import produce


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
    return {name: open_model(locate_model(own, offline, progress), own) for name, own in source.parts.items()}


def open_model(fetch: Fetch, source: Source) -> Model:
    model, proto = read_with_graph(fetch)
    return with_session_keys(replace(model, findings=tuple(find_patterns(proto, model.path.parent))), source)


def with_session_keys(model: Model, source: Source) -> Model:
    """With what its scenario gives each session of it."""
    fixed = {key: values[0] for key, values in source.scenario.session_config.items() if not values[1:]}
    given = source.scenario.provider_options
    return replace(
        model.feeding(source.scenario.inputs),
        provider_options={name: {key: str(v) for key, v in own.items()} for name, own in given.items()},
        only_session=source.scenario.only_session,
        custom_ops=libraries_of(source),
        config_entries=tuple((key, entry_text(value)) for key, value in fixed.items()),
    )


def prepare_model(
    source: Source,
    folder: Path,
    offline: bool,
    notices: Notices,
    progress: Progress,
    models: dict[str, Model] | None = None,
    with_labels: bool = False,
) -> PreparedModel:
    """The requests are saved in `folder`. `models` are the scenario's, where they have been read already.

    `with_labels` is for a job that reports the task metric.
    """
    scenario, models = source.scenario, models or read_models(source, offline, progress)
    is_joint, guesses = bool(scenario.models and not scenario.generate), dict[str, str]()
    feeds = {}
    for name, own in (with_sizes(source, models) if is_joint else {MAIN_SESSION: source}).items():
        reading = Reading(ModelFiles(own, offline, progress), notices, with_labels)
        feeds[name] = _feeds(
            own, models if scenario.generate else {name: models[name]}, folder, f"{name}." * is_joint, reading
        )
    with clock.stopped():
        workload = joint_workload(source, feeds, folder) if is_joint else feeds[MAIN_SESSION].workload()
    for file in {feed.file for own in feeds.values() for feed in own.saved} - workload.files:
        Path(file).unlink()
    if scenario.generate and (languages := read_config(scenario.generate.config).start.lang_to_id):
        detect_languages(models, workload, [*languages.values()], progress)
    if workload.generation and workload.generation.encoder and (scenario.is_scored or workload.task):
        _continue_as_the_original(source, models, workload, progress)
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
    warn_of_loops(source, models, notices)
    return PreparedModel(models, workload, gate_of(source), hint)


def _feeds(source: Source, models: Mapping[str, Model], folder: Path, prefix: str, reading: Reading) -> Feeds:
    first = next(iter(models.values()))
    if source.scenario.generate:
        return Prompts(source, models, folder, reading, room_for_workers_mb(detect()))
    if source.scenario.stream:
        follow = partial(follow_stream, first, room_for_workers_mb(detect()))
        return ChangingChunks(source, first, folder, reading, follow)
    return Feeds(source, first, folder, reading, prefix)


def _continue_as_the_original(
    source: Source, models: Mapping[str, Model], workload: Workload, progress: Progress
) -> None:
    """The samples of an encoder-decoder come with no true text, so they are scored along the original's own."""
    assert source.scenario.generate
    progress.stage("Generating reference texts with the original model")
    try:
        ask_builder(
            "continuations",
            models={name: str(model.path) for name, model in models.items()},
            custom_ops=[library for model in models.values() for library in model.custom_ops],
            workload=workload.model_dump(mode="json"),
            end_tokens=read_config(source.scenario.generate.config).end_tokens,
        )
    except WorkerFailure as failure:
        raise BenchError("trial_call_failed", f"The first inference failed: {failure.cause.rstrip('.')}.") from None


def warn_of_loops(source: Source, models: Mapping[str, Model], notices: Notices) -> None:
    scenario = source.scenario
    if source.written.keys() & {"generate", "stream"} or scenario.models:
        return
    model, where = models[MAIN_SESSION], "Add `{}` to a scenario to measure it as it really runs."
    if cache_outputs(model) or (scenario.is_checkpoint and is_language_model(source, True, Progress())):
        problem = "This is a decoder, and only a single call is being timed, not a whole generation."
        notices.add("not_generating", f"{problem} {where.format('generate: {prompt_tokens: 128, new_tokens: 32}')}")
    elif has_state(model):
        problem = "This model is stateful, but every call here gets the same state."
        notices.add("not_streaming", f"{problem} {where.format('stream: {every: 32ms}')}")


def is_language_model(source: Source, offline: bool, progress: Progress) -> bool:
    """Of a checkpoint, or of an export on the Hub."""
    scenario = source.scenario
    config = folder_of(scenario.model, False, scenario.revision, Path(), offline, progress).beside("config.json")
    return bool(
        config
        and re.search(rb'(CausalLM|LMHeadModel|VisionEncoderDecoderModel|ConditionalGeneration)"', config.read_bytes())
    )


def dim_names(source: Source, models: Mapping[str, Model]) -> list[str]:
    """Those that `dims` can set at the top of the scenario."""
    if source.scenario.generate:
        return size_names(models)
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
            raise source.origin.error((key, unknown), f"none of the models has this name. {suggest(unknown, names)}")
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
    if source.scenario.models and not source.scenario.generate:
        gates = {name: gate for name, own in source.parts.items() if (gate := gate_of(own))}
        return Gate(models=gates) if gates else None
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
