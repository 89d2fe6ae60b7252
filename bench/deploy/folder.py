"""Write `deploy/`: a folder that can be moved, and needs nothing of bench."""

import shutil
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from bench.core.disk import WORKER_DIR, hash_files
from bench.core.errors import could_not_run
from bench.core.model_facts import ModelFacts
from bench.core.plan import Plan
from bench.core.result import Measured, Result
from bench.deploy import stand_ins
from bench.deploy.packages import requirements
from bench.deploy.python import session_source
from bench.deploy.readme import readme_text
from bench.model.variant_stages import companions
from bench.store.layout import RUN, STAND_INS
from bench.store.record import RunRecord
from bench.store.run import RunFolder

MODEL_DIR, LIBRARY_DIR, CACHE_DIR, HOOK_DIR = "model", "lib", "cache", "hook"
VERIFY_DIR, ORIGINAL_DIR, BASELINE_DIR = "verify", "original", "baseline"
# The fields of a run's record that are shipped as they are.
IDENTITY_FIELDS = ("command", "name", "label", "commit", "started_at")
SETUP_FIELDS = ("objective", "limits", "threshold", "budget_s", "machine", "libraries", "model")


def write_deploy(folder: Path, record: RunRecord, best: Measured) -> None:
    assert record.model
    write_python(folder, record, best, gather(folder, best.plan, record.model))


def write_python(folder: Path, record: RunRecord, best: Measured, plan: Plan) -> None:
    """Write the files for Python. The paths of `plan` start from `folder`."""
    assert record.model and record.workload
    loop_code = record.workload.loop_code()
    files = {
        "session.py": session_source(plan, best.config, record.machine, record.model, folder, loop_code),
        "plan.json": plan_text(plan),
        "requirements.txt": "".join(f"{requirement}\n" for requirement in requirements(plan)),
        "README.md": readme_text(plan, record, best),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    _copy(WORKER_DIR / "site" / "sitecustomize.py", folder / HOOK_DIR / "sitecustomize.py")


def write_for_verifying(folder: Path, run: RunFolder) -> None:
    """Write what `bench verify` needs: the record, the inputs' shapes, and any other original or baseline."""
    record = run.record
    assert record.model and record.result and record.result.best
    home, best, baseline = folder / VERIFY_DIR, record.result.best.plan, record.result.baseline.plan
    described = stand_ins.describe(run).replace(variants=lossy_hashes(read_plan(folder, best)))
    home.mkdir()
    (home / STAND_INS).write_text(described.model_dump_json(exclude_none=True), encoding="utf-8")
    (home / RUN).write_text(_shipped(record).model_dump_json(indent=1), encoding="utf-8")
    if best.variant:
        _copy_models(home / ORIGINAL_DIR, with_originals(best, record.model), record.model)
    if baseline.variant:
        _copy_models(home / BASELINE_DIR, baseline, record.model)


def _shipped(record: RunRecord) -> RunRecord:
    """Keep only the fields that `verify` reads, since a scenario, a warning or a generated text can quote a sample."""
    assert record.workload and record.result and record.result.best
    result = record.result
    baseline, best = (each.replace(quality=None, accuracy=None) for each in (result.baseline, record.result.best))
    return RunRecord(
        **{name: getattr(record, name) for name in IDENTITY_FIELDS + SETUP_FIELDS},
        scenario={key: value for key, value in record.scenario.items() if key == "tolerance"},
        workload=stand_ins.without_samples(record.workload),
        warnings=tuple(each.replace(message="") for each in record.warnings if each.code == "no_reference"),
        result=Result(verdict=result.verdict, improvement=result.improvement, baseline=baseline, best=best),
    )


def lossy_hashes(plan: Plan) -> dict[str, str]:
    """Hash each lossy model with its weights, by the name of its session."""
    lossy = {name: Path(part.session.model) for name, part in plan.parts.items() if part.lossy}
    return {name: hash_files([model, *sorted(model.parent.glob("*.data"))]) for name, model in lossy.items()}


def relative_plan(measured: Plan) -> Plan:
    """Return the Plan with the paths that its files have inside a deploy folder.

    A plug-in provider stays where it is installed, since it needs the libraries beside it.
    """
    return _relocated(measured, lambda relative: relative)


def plan_text(plan: Plan) -> str:
    return plan.model_dump_json(indent=1, exclude={"launch": {"runtime": {"python"}}}) + "\n"


def read_plan(folder: Path, measured: Plan) -> Plan:
    plan = _relocated(measured, lambda relative: str(folder.absolute() / relative))
    for model in (part.session.model for part in plan.parts.values()):
        if not Path(model).is_file():
            raise could_not_run("no_model", f"{model} is missing. Restore it, or tune the model again.")
    return plan


def _relocated(plan: Plan, place: Callable[[str], str]) -> Plan:
    def of(name: str, part: Plan) -> Plan:
        session = part.session
        return part.with_session(  # Windows' rules know both separators.
            model=place(f"{plan.folder_of(name, MODEL_DIR)}/{PureWindowsPath(session.model).name}"),
            custom_ops=tuple(place(f"{LIBRARY_DIR}/{PureWindowsPath(path).name}") for path in session.custom_ops),
            cache_dir=session.cache_dir and place(plan.folder_of(name, CACHE_DIR)),
        )

    return plan.mapped(of)


def gather(folder: Path, plan: Plan, original: ModelFacts) -> Plan:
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
    """Return the Plan with the user's own files in place of any variant."""
    return plan.mapped(lambda name, part: part.with_each(variant=()).with_session(model=original.parts[name].path))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
