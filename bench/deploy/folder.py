"""Write `deploy/`: a folder that can be moved, and needs nothing of bench."""

import shutil
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from bench.core.errors import could_not_run
from bench.core.plan import Plan
from bench.core.result import Measured
from bench.deploy.packages import requirements
from bench.deploy.python import session_source
from bench.deploy.readme import readme_text
from bench.files.disk import link_or_copy
from bench.store.record import INPUTS, RUN, ModelFacts, RunRecord
from bench.variants.stages import companions

MODEL_DIR, LIBRARY_DIR, CACHE_DIR = "model", "lib", "cache"
VERIFY_DIR, ORIGINAL_DIR, BASELINE_DIR = "verify", "original", "baseline"


def write_deploy(folder: Path, record: RunRecord, best: Measured) -> None:
    assert record.model
    plan = _gather(folder, best.plan, record.model)
    files = {
        "session.py": session_source(
            plan,
            best.config,
            record.machine,
            record.model,
            folder,
            record.workload.generation if record.workload else None,
        ),
        "plan.json": plan.model_dump_json(indent=1, exclude={"launch": {"runtime": {"python"}}}) + "\n",
        "requirements.txt": "".join(f"{requirement}\n" for requirement in requirements(plan)),
        "README.md": readme_text(plan, record, best),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def write_for_verifying(folder: Path, record: RunRecord, inputs: Path) -> None:
    """What `bench verify` needs: the record, the requests, and the original and baseline models where they differ."""
    assert record.model and record.workload and record.result and record.result.best
    home, best, baseline = folder / VERIFY_DIR, record.result.best.plan, record.result.baseline.plan
    workload = record.workload if best.lossy else record.workload.without_scored()
    for name in {Path(file).name for file in workload.files}:
        link_or_copy(inputs / name, home / INPUTS / name)
    (home / RUN).write_text(record.replace(workload=workload).model_dump_json(indent=1), encoding="utf-8")
    if best.variant:
        _copy_models(home / ORIGINAL_DIR, with_originals(best, record.model), record.model)
    if baseline.variant:
        _copy_models(home / BASELINE_DIR, baseline, record.model)


def relative_plan(measured: Plan) -> Plan:
    """With its files as they lie in a deploy folder.

    A plug-in provider stays where it is installed, since it needs the libraries beside it.
    """
    return _relocated(measured, lambda relative: relative)


def read_plan(folder: Path, measured: Plan) -> Plan:
    plan = _relocated(measured, lambda relative: str(folder.absolute() / relative))
    for model in (part.session.model for part in plan.parts.values()):
        if not Path(model).is_file():
            raise could_not_run("no_model", f"{model} is missing.")
    return plan


def _relocated(plan: Plan, place: Callable[[str], str]) -> Plan:
    def of(name: str, part: Plan) -> Plan:
        session, own = part.session, f"/{name}" * bool(plan.models)
        return part.changed(
            "session",
            # Windows' rules know both separators.
            model=place(f"{MODEL_DIR}{own}/{PureWindowsPath(session.model).name}"),
            custom_ops=tuple(place(f"{LIBRARY_DIR}/{PureWindowsPath(path).name}") for path in session.custom_ops),
            cache_dir=session.cache_dir and place(CACHE_DIR + own),
        )

    return plan.mapped(of)


def _gather(folder: Path, plan: Plan, original: ModelFacts) -> Plan:
    """Copy the files that the Plan loads, and return it with paths relative to the folder."""
    relative = relative_plan(plan)
    _copy_models(folder, plan, original)
    for own, moved in zip(plan.parts.values(), relative.parts.values(), strict=True):
        for source, name in zip(own.session.custom_ops, moved.session.custom_ops, strict=True):
            _copy(Path(source), folder / name)
        if own.session.cache_dir and moved.session.cache_dir:
            shutil.copytree(own.session.cache_dir, folder / moved.session.cache_dir, dirs_exist_ok=True)
    return relative


def _copy_models(folder: Path, plan: Plan, original: ModelFacts) -> None:
    relative = relative_plan(plan).parts
    for name, part in plan.parts.items():
        model, target = Path(part.session.model), folder / relative[name].session.model
        for file in (model.name, *companions(part, original.parts[name].external)):
            _copy(model.parent / file, target.parent / file)


def with_originals(plan: Plan, original: ModelFacts) -> Plan:
    """With the user's own files in place of any variant."""
    return plan.mapped(lambda name, part: part.replace(variant=()).changed("session", model=original.parts[name].path))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
