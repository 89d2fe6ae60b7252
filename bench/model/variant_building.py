"""Make a Plan's variant, stage by stage, in child processes. A stage that is in the cache is not made again."""

import errno
import os
import shutil
import time
from collections.abc import Mapping

from filelock import FileLock

from bench.core import cache
from bench.core.accuracy import Gate
from bench.core.candidate import Candidate
from bench.core.config import describe
from bench.core.failure import WorkerFailure
from bench.core.plan import Plan
from bench.core.progress import Progress
from bench.core.variant import Stage, file_of, folder_of
from bench.model import variant_formats
from bench.model.variant_recipe import Job, Recipe, Step
from bench.model.variant_stages import RECIPE, tools
from bench.scenario.model import Model
from bench.targets.local_worker import ask_builder
from bench.targets.target import Target


def read_recipe(stage: Stage) -> Recipe | None:
    """Read a stage's recipe, or return None where it has not been made or its files are no longer whole."""
    try:
        recipe = Recipe.model_validate_json((folder_of(stage) / RECIPE).read_bytes())
    except (OSError, ValueError):
        return None
    return recipe if cache.use(folder_of(stage)) and (recipe.steps[-1].useless or file_of(stage).is_file()) else None


def build_variant(
    target: Target, candidate: Candidate, models: Mapping[str, Model], gate: Gate | None, progress: Progress
) -> Recipe:
    """Build the model of a candidate with one session. Raises WorkerFailure if that fails or changes nothing."""
    plan, workload, (session,) = candidate.plan, candidate.workload, candidate.plan.sessions
    model = models[session]
    recipe = Recipe(source_sha256=model.sha256, tools=tools())
    source, external = model.path, model.external
    for stage in plan.variant:
        job = Job(
            source=source,
            external=external,
            output=folder_of(stage).with_suffix(".partial") / file_of(stage).name,
            settings=stage.settings,
            large=model.is_large,
            custom_ops=plan.session.custom_ops,
            workload=workload,
            gate=gate,
            session=session,
            others={other: models[other].path for other in workload.parts if other != session},
        )
        with FileLock(folder_of(stage).with_suffix(".lock")):
            if cached := read_recipe(stage):
                recipe = cached
            else:
                recipe = _build_stage(target, stage, job, plan, recipe, progress)
        if useless := recipe.steps[-1].useless:
            raise WorkerFailure(f"not built: {useless}")
        source, external = file_of(stage), tuple(path.name for path in folder_of(stage).glob("*.data"))
    return recipe


def _build_stage(target: Target, stage: Stage, job: Job, plan: Plan, before: Recipe, progress: Progress) -> Recipe:
    """Build one stage, in a folder that has another name until it is whole."""
    chosen = {
        name: True if isinstance(value, dict) else value
        for name, value in stage.settings.items()
        if value and value != "none"
    }
    progress.stage(f"Building {describe(chosen)}")
    folder, partial, began = folder_of(stage), job.output.parent, time.monotonic()
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        if stage.kind == "format":
            made = variant_formats.convert(target, job, plan)
        else:
            made = ask_builder(stage.kind, job=job.model_dump(mode="json"))
        step = Step(stage=stage, seconds=time.monotonic() - began, **made)
        recipe = before.replace(steps=(*before.steps, step))
        (partial / RECIPE).write_text(recipe.model_dump_json(indent=1), encoding="utf-8")
        cache.replace(folder, partial)
    except WorkerFailure as failure:
        # ORT's own writers do not say why they failed.
        if shutil.disk_usage(partial).free < 1 << 16:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from None
        raise WorkerFailure(f"not built: {failure.cause}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return recipe
