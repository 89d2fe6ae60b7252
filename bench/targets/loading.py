"""Get the sessions of a Plan onto a Target, and bring back the files that they write."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from bench.core.external_data import external_files
from bench.core.plan import Launch, Plan, Session
from bench.targets.connection import BUILD_TIMEOUT_S
from bench.targets.spoiling import until_unspoiled
from bench.targets.target import Target
from bench.worker.protocol import Loaded

# The options and config entries that name a file for ORT to write.
WRITTEN_FILES = ("profile_file_prefix", "optimized_model_filepath", "ep.context_file_path")


def load_message(target: Target, plan: Plan) -> dict[str, Any]:
    """The `load` message of a Plan, with paths on the target, which receives the files."""
    sessions = {
        name: {"session": _on_target(target, own.session).model_dump(), "call": own.call.model_dump()}
        for name, own in plan.sessions.items()
    }
    return {"launch": plan.launch.model_dump(), "sessions": sessions}


def collect_files(target: Target, plan: Plan) -> None:
    """Bring back the profiles, saved models and engines that the sessions of a Plan have written."""
    for session in (own.session for own in plan.sessions.values()):
        settings = {**session.options, **session.config_entries}
        for key in settings.keys() & WRITTEN_FILES:
            target.send_back(Path(str(settings[key])).parent)
        if session.cache_dir:
            target.send_back(Path(session.cache_dir))


def load_once(target: Target, launch: Launch, session: Session) -> Loaded:
    """Load a session to see that it loads, or for the file that its options have ORT save."""
    target = target.named(launch.runtime.target)
    if "optimized_model_filepath" in session.options:
        target, launch, session = target.for_saving(launch, session)
    plan = Plan.of_session(Launch(runtime=launch.runtime, environment=launch.environment), session)

    def attempt() -> Loaded:
        with target.start_worker(plan.launch) as worker:
            loaded = worker.ask("load", Loaded, BUILD_TIMEOUT_S, **load_message(target, plan), replica=0)
        collect_files(target, plan)
        return loaded

    return until_unspoiled(target, attempt)


def _on_target(target: Target, session: Session) -> Session:
    def with_written_files(settings: dict[str, Any]) -> dict[str, Any]:
        files = {key: Path(settings[key]) for key in settings.keys() & WRITTEN_FILES}
        return settings | {key: f"{target.work_folder(file.parent)}/{file.name}" for key, file in files.items()}

    model = Path(session.model)
    return session.replace(
        model=target.receive(model, weight_files(model)),
        custom_ops=tuple(target.receive(Path(library), ()) for library in session.custom_ops),
        cache_dir=session.cache_dir and target.work_folder(Path(session.cache_dir)),
        options=with_written_files(session.options),
        config_entries=with_written_files(session.config_entries),
    )


def weight_files(model: Path) -> Iterator[str]:
    """Yield the model's weight files. As a generator, it parses the model only if the target asks for them."""
    if model.suffix != ".ort":
        proto = onnx.load(model, format="protobuf", load_external_data=False)
        yield from external_files(proto, model, lambda name: model.parent / name)
