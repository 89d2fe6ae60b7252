"""Answer the parent's requests. Each imports only the tools that it needs, as they take seconds to load."""

import contextlib
import shutil
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.core.disk import atomic
from bench.model.builder_models import Made, load, save, with_custom_ops
from bench.model.variant_recipe import Job
from bench.worker.wire import answer


class Builder:
    def graph(self, job: dict[str, Any]) -> dict[str, Any]:
        from bench.model.builder_graph import rewrite

        return _build(Job.model_validate(job), rewrite)

    def precision(self, job: dict[str, Any]) -> dict[str, Any]:
        from bench.model.builder_selection import reduce_precision

        return _build(Job.model_validate(job), reduce_precision)

    def operators(self, models: list[str], target: str) -> dict[str, Any]:
        from onnxruntime.tools.ort_format_model import create_config_from_models

        with atomic(Path(target)) as partial:
            create_config_from_models([*map(Path, models)], partial, enable_type_reduction=False)
            # Its comments name the files in the cache.
            partial.write_text("".join(line for line in partial.read_text().splitlines(True) if line[0] != "#"))
        return {}

    def export_checkpoint(self, repo: str, revision: str, offline: bool, target: str) -> dict[str, Any]:
        from bench.model.builder_pytorch import export, from_checkpoint

        return export(*from_checkpoint(repo, revision, offline), Path(target))

    def export_module(self, location: str, target: str) -> dict[str, Any]:
        from bench.model.builder_pytorch import export, from_function

        return export(*from_function(location), Path(target))


def _build(job: Job, make: Callable[[Any, Job], Made]) -> dict[str, Any]:
    """ORT's tools write beside their input and into the working folder, so they get a copy in a folder of their own."""
    with_custom_ops(job.custom_ops)
    with TemporaryDirectory(dir=job.output.parent) as scratch, contextlib.chdir(scratch):
        for name in (job.source.name, *job.external):
            Path("source", name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(job.source.parent / name, Path("source", name))
        made = make(load(Path("source", job.source.name)), job)
        if made.model is not None:
            save(made.model, job.output, job.large)
    return {"notes": made.notes, "details": made.details, "useless": made.useless}


def serve(requests: BufferedIOBase, channel: BufferedIOBase) -> None:
    answer(Builder(), requests, channel)
