"""Make a Plan's variant, stage by stage, in child processes. A stage that is in the cache is not made again."""

import errno
import os
import shutil
import time
from collections.abc import Mapping

from filelock import FileLock

from bench.core import clock
from bench.core.accuracy import Gate
from bench.core.config import describe
from bench.core.plan import Plan
from bench.core.progress import Progress
from bench.core.request import MAIN_SESSION
from bench.core.variant import Stage
from bench.core.workload import Workload
from bench.execution.process import WorkerFailure, ask_builder
from bench.files import cache
from bench.scenario.model import Model
from bench.variants import formats
from bench.variants.recipe import Job, Recipe, Step
from bench.variants.stages import RECIPE, file_of, folder_of, tools


def read_recipe(stage: Stage) -> Recipe | None:
    """None where the stage has not been made, or its files are no longer whole."""
    try:
        recipe = Recipe.model_validate_json((folder_of(stage) / RECIPE).read_bytes())
    except (OSError, ValueError):
        return None
    return recipe if cache.use(folder_of(stage)) and (recipe.steps[-1].useless or file_of(stage).is_file()) else None


def build_variant(
    plan: Plan, models: Mapping[str, Model], name: str, workload: Workload, gate: Gate | None, progress: Progress
) -> Recipe:
    """Of the model of this name. Raises WorkerFailure where it cannot be made, or is no different from the model."""
    model, session = models[name], name if workload.generation else MAIN_SESSION
    recipe = Recipe(source_sha256=model.sha256, tools=tools())
    source, external = model.path, model.external
    for stage in plan.variant:
        job = Job(
            source=source,
            external=external,
            target=folder_of(stage).with_suffix(".partial") / file_of(stage).name,
            settings=stage.settings,
            large=model.is_large,
            custom_ops=plan.session.custom_ops,
            workload=workload,
            gate=gate,
            session=session,
            others={other: models[other].path for other in workload.parts if other != session},
        )
        with FileLock(folder_of(stage).with_suffix(".lock")):
            if (built := read_recipe(stage)) is None:
                with clock.stopped():
                    built = _carry_out(stage, job, plan, recipe, progress)
            recipe = built
        if useless := recipe.steps[-1].useless:
            raise WorkerFailure(f"not built: {useless}")
        source, external = file_of(stage), tuple(path.name for path in folder_of(stage).glob("*.data"))
    return recipe


def _carry_out(stage: Stage, job: Job, plan: Plan, before: Recipe, progress: Progress) -> Recipe:
    """Under another name until it is whole."""
    chosen = {
        name: True if isinstance(value, dict) else value
        for name, value in stage.settings.items()
        if value and value != "none"
    }
    progress.stage(f"Building {describe(chosen)}")
    folder, partial, began = folder_of(stage), job.target.parent, time.monotonic()
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        if stage.kind == "format":
            made = formats.convert(job, plan)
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
