"""Load a model in ORT: which releases can, which nodes each provider takes, and what each level changes."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.core.candidate import Candidate
from bench.core.config import Value
from bench.core.disk import scratch_folder
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.progress import Notices, Progress
from bench.core.provider import Provider, complete
from bench.core.request import MAIN_SESSION
from bench.explain.events import observed_nodes
from bench.explain.profile import take_trace
from bench.model.prepared import PreparedModel, with_session_keys
from bench.scenario.flags import Flags
from bench.scenario.index_limits import all_nodes
from bench.scenario.model import Model, parse_model
from bench.search.job_spec import JobSpec, read_job
from bench.search.planners import Planners
from bench.targets.launcher import Launcher
from bench.targets.loading import load_once
from bench.targets.schedule import pilot_timing


def ask_runtimes(
    target: str | Path, flags: Flags, notices: Notices, progress: Progress, observe: bool, model: Model
) -> dict[str, Any]:
    """Return what ORT says of the model. With `observe`, `observed` has each node's shapes from a real call."""
    job = read_job(target, flags, progress, one_call=True)
    known = {MAIN_SESSION: with_session_keys(model, job.source)}
    quiet = replace(job, notices=Notices(Progress()), progress=Progress())
    with scratch_folder() as scratch:
        try:
            prepared = quiet.prepare_model(scratch, models=known)
        except BenchError as error:
            notices.add("runtimes_not_asked", f"The model was not loaded in ORT. {error.message}")
            return {}
        planners, loader = Planners(job, prepared, scratch, install=False), _Loader(job, prepared, scratch)
        runtimes = [job.target.runtime(spec, flags.offline, progress) for spec in flags.runtimes]
        runtimes = runtimes or [planners.of(job.requested.registry.default).context.runtime]
        errors = {runtime.label: loader.load_error(runtime) for runtime in runtimes}
        able = next((runtime for runtime in runtimes if not errors[runtime.label]), None)
        return {
            "runtimes": {label: {"loads": reason is None, "reason": reason} for label, reason in errors.items()},
            "providers": {provider.name: loader.placement(planners, provider) for provider in job.requested.providers},
            "levels": loader.levels(able) if able else {},
            "observed": loader.observed_shapes(able) if able and observe else {},
        }


def save_optimized(target: str | Path, flags: Flags, folder: Path, progress: Progress) -> Path:
    job = read_job(target, flags, progress, one_call=True)
    prepared = job.prepare_model(folder / "inputs")
    runtime = Planners(job, prepared, folder).of(job.requested.registry.default).context.runtime
    if error := _Loader(job, prepared, folder).load_error(runtime, "all", folder / "optimized.onnx"):
        raise BenchError("bad_model", f"{runtime.label} cannot load the model: {error}")
    return folder / "optimized.onnx"


class _Loader:
    def __init__(self, job: JobSpec, prepared: PreparedModel, scratch: Path) -> None:
        self._job, self._model, self._workload = job, prepared.model, prepared.workload
        self._launcher = Launcher(job.target, scratch, pilot_timing(0.0))

    def load_error(self, runtime: Runtime, level: str = "disabled", saved: Path | None = None) -> str | None:
        session = self._session(level)
        if saved:
            session.options["optimized_model_filepath"] = str(saved)
            session.config_entries["session.optimized_model_external_initializers_file_name"] = f"{saved.name}.data"
        try:
            load_once(self._job.target, Launch(runtime=runtime), session)
        except WorkerFailure as failure:
            return failure.cause
        return None

    def placement(self, planners: Planners, provider: Provider) -> dict[str, Any]:
        found = planners.availability(provider)
        if found.runtime is None:
            return {"status": found.status, "reason": found.reason}
        self._job.progress.stage(f"Loading the model on {provider.name}")
        try:
            plan = planners.of(provider).plan(complete(provider, {}))
            placement = take_trace(self._launcher, Candidate(provider.name, plan, self._workload), 0).placement
        except (WorkerFailure, ValueError) as failure:
            return {"status": "failed", "runtime": found.runtime.label, "reason": str(failure)}
        taken = placement.nodes.get(provider.ort_name, 0)
        return {"status": "usable", "runtime": found.runtime.label, "taken": taken, **placement.model_dump()}

    def observed_shapes(self, runtime: Runtime) -> dict[str, Any]:
        plan = Plan.of_session(Launch(runtime=runtime), self._session("disabled"))
        try:
            return observed_nodes(take_trace(self._launcher, Candidate("shapes", plan, self._workload), 0).path)
        except WorkerFailure:  # The CPU provider's own entry gives the cause.
            return {}

    def levels(self, runtime: Runtime) -> dict[str, Any]:
        """Compare the nodes of each optimization level with those of the level below it, on the CPU provider."""
        self._job.progress.stage("Trying each optimization level")
        saved = self._launcher.scratch / "level.onnx"
        found, below = {}, None
        for level in GRAPH_LEVELS:
            if not self.load_error(runtime, level, saved):
                own = Counter(node.op_type for node in all_nodes(parse_model(saved).graph))
                below = own if below is None else below
                found[level] = {"nodes": own.total(), "added": dict(own - below), "removed": dict(below - own)}
                below = own
            saved.with_name(f"{saved.name}.data").unlink(missing_ok=True)
        return found

    def _session(self, level: str) -> Session:
        options: dict[str, Value] = {"graph_optimization_level": GRAPH_LEVELS[level]}
        return Session(model=str(self._model.path), options=options, custom_ops=self._model.custom_ops)
