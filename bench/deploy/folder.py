"""Write `deploy/`: a folder that can be moved, and needs nothing of bench."""

import shutil
from pathlib import Path, PureWindowsPath

from bench.core.errors import BenchError, Exit
from bench.core.plan import Plan
from bench.core.result import Measured
from bench.deploy.python import session_source
from bench.deploy.readme import readme_text, requirements
from bench.store.record import ModelFacts, RunRecord
from bench.variants.files import companions

MODEL_DIR, LIBRARY_DIR, CACHE_DIR = "model", "lib", "cache"


def write_deploy(folder: Path, record: RunRecord, best: Measured) -> None:
    assert record.model
    plan = _gather(folder, best.plan, record.model)
    files = {
        "session.py": session_source(plan, best.config, record.machine, (folder / plan.session.model).stat().st_size),
        "plan.json": plan.model_dump_json(indent=1, exclude={"launch": {"runtime": {"python"}}}) + "\n",
        "requirements.txt": "".join(f"{requirement}\n" for requirement in requirements(plan)),
        "README.md": readme_text(plan, record, best),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def read_plan(folder: Path, measured: Plan) -> Plan:
    """The Plan that was measured, on the files as they lie in this folder now."""
    session = measured.session
    moved = {
        "model": str(folder / MODEL_DIR / PureWindowsPath(session.model).name),
        "custom_ops": tuple(str(folder / LIBRARY_DIR / PureWindowsPath(path).name) for path in session.custom_ops),
        "cache_dir": session.cache_dir and str(folder / CACHE_DIR),
    }
    if not Path(str(moved["model"])).is_file():
        raise BenchError("no_model", f"{moved['model']} is missing.", Exit.COULD_NOT_RUN)
    return measured.model_copy(update={"session": session.model_copy(update=moved)})


def _gather(folder: Path, plan: Plan, model: ModelFacts) -> Plan:
    """Copy the files that the Plan loads, and return it with paths relative to the folder."""

    def bring(source: str | Path, relative: str) -> str:
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / relative)
        return relative

    def library(path: str) -> str:
        return bring(path, f"{LIBRARY_DIR}/{Path(path).name}")

    session, source = plan.session, Path(plan.session.model)
    for name in companions(plan, model.external):
        bring(source.parent / name, f"{MODEL_DIR}/{name}")
    if session.cache_dir:
        shutil.copytree(session.cache_dir, folder / CACHE_DIR, dirs_exist_ok=True)
    moved = {
        "model": bring(source, f"{MODEL_DIR}/{source.name}"),
        "custom_ops": tuple(map(library, session.custom_ops)),
        "cache_dir": session.cache_dir and CACHE_DIR,
    }
    # A plug-in provider stays where it is installed, since it needs the libraries beside it.
    return plan.model_copy(update={"session": session.model_copy(update=moved)})
