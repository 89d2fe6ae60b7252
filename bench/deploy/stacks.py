"""Print a Plan for another stack. Every value goes through that language's quoting, so a user's text stays text."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.core.config import Value, show
from bench.core.disk import TEMPORARY, files_in
from bench.core.errors import BenchError, could_not_run
from bench.core.options import ORT_DEFAULTS
from bench.core.plan import CACHE_DIR, CPU_PROVIDER, Plan
from bench.core.provider import Stack
from bench.core.request import folded
from bench.core.result import Measured
from bench.deploy.folder import CACHE_DIR as CACHE_FOLDER
from bench.deploy.folder import (
    HOOK_DIR,
    LIBRARY_DIR,
    MODEL_DIR,
    gather,
    plan_text,
    relative_plan,
    write_deploy,
    write_python,
)
from bench.deploy.packages import needs_cuda, package_for, requirements
from bench.deploy.python import TEMPLATES, needs_runner
from bench.deploy.readme import affinity_strings, launch_lines, notes_for
from bench.deploy.triton import tensors_of
from bench.deploy.web import write_web
from bench.search.stacks import inexpressible, is_foreign
from bench.store.contents import files_to_export, require_files
from bench.store.layout import DEPLOY
from bench.store.record import RunRecord
from bench.store.run import RunFolder

# The files of each stack that every model has, each from the template of the same name.
FILES = {
    Stack.CPP: ["session.hpp"],
    Stack.CSHARP: ["TunedSession.cs"],
    Stack.JAVA: ["TunedSession.java"],
    Stack.NODE: ["session.js"],
    Stack.TRITON: ["config.pbtxt"],
    Stack.AZUREML: ["score.py", "conda.yaml", "deployment.yaml"],
}
# The files that install ORT. The models share them, since a process loads it once.
PROJECT_FILES = {
    Stack.CSHARP: ["TunedSession.csproj"],
    Stack.JAVA: ["pom.xml"],
    Stack.NODE: ["package.json", ".npmrc"],
}
NNAPI_FLAGS = ("use_fp16", "use_nchw", "cpu_disabled", "cpu_only")
# ORT's name for each level, to those of C#, Java, Node and Triton.
LEVELS = {
    "ORT_DISABLE_ALL": {"java": "NO_OPT", "node": "disabled", "triton": 2},
    "ORT_ENABLE_BASIC": {"java": "BASIC_OPT", "node": "basic", "triton": -1},
    "ORT_ENABLE_EXTENDED": {"java": "EXTENDED_OPT", "node": "extended", "triton": 1},
    "ORT_ENABLE_ALL": {"java": "ALL_OPT", "node": "all", "triton": 0},
}


def c_string(text: str) -> str:
    """Quote text for C++ and protobuf, as UTF-8 with octal escapes."""
    plain = re.compile(rb"[ !#->@-\[\]-~]")
    return '"' + "".join(chr(b) if plain.match(bytes([b])) else f"\\{b:03o}" for b in text.encode()) + '"'


TEMPLATES.filters |= {"c": c_string, "show": show}


def export(run: RunFolder, stack: Stack, out: Path) -> list[str]:
    """Write the recommendation for a stack into `out`, and return the names of the files."""
    best, source = run.require_result().best, run.run_dir / DEPLOY
    if best is None:
        raise BenchError("nothing_to_export", f"{run.run_dir} found nothing that meets its constraints. Loosen them.")
    plan = relative_plan(best.plan)
    options = {name for part in plan.parts.values() for name in part.session.options}
    lacking = inexpressible(stack, plan)
    if stack in FILES:
        lacking = lacking + [f"the option {name}" for name in options - {*ORT_DEFAULTS, "use_per_session_threads"}]
    if lacking:
        step = f"`bench run --for {stack}` searches only what it can."
        if stack is Stack.WEB:
            step = "Advice from elsewhere misleads in a browser, so tune there: `bench run --target browser`."
        elif is_foreign(stack, plan.launch.runtime):
            step = f"Export it with --to {plan.launch.runtime.stack}, or tune again without --target."
        raise could_not_run("not_expressible", f"{stack} cannot express {', or '.join(lacking)}. {step}")
    require_files(run.run_dir, [f"{DEPLOY}/{name}" for name in files_to_export(run.record)])
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BenchError("exists", f"{out} exists. Name a new or empty folder with --out.")

    if link := next((path for path in (source, *source.rglob("*")) if path.is_symlink()), None):
        raise BenchError("bad_run", f"{link} is a link, and bench writes none. Copy the run folder again.")

    # Whole or not at all. An empty folder that exists may be somebody's working folder, so it is kept.
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=TEMPORARY, dir=out) as scratch:
        _write(run, best, plan, stack, Path(scratch))
        for path in list(Path(scratch).iterdir()):
            path.rename(out / path.name)
    return sorted(path.relative_to(out).as_posix() for path in files_in(out))


def write_deployment(folder: Path, record: RunRecord, best: Measured) -> None:
    """Write `deploy/`, for the stack that the recommendation was measured in."""
    runtime = best.plan.launch.runtime
    if runtime.is_python:
        write_deploy(folder, record, best)
        return
    assert record.model
    _write_sources(record, best, gather(folder, best.plan, record.model), Stack(runtime.stack), folder, folder)


def _write(run: RunFolder, best: Measured, plan: Plan, stack: Stack, out: Path) -> None:
    source = run.run_dir / DEPLOY
    if stack is not Stack.TRITON:
        shutil.copytree(source / MODEL_DIR, out / MODEL_DIR)
    for folder in (LIBRARY_DIR, CACHE_FOLDER, *([HOOK_DIR] if stack is Stack.PYTHON else [])):
        if (source / folder).is_dir():
            shutil.copytree(source / folder, out / folder)
    copied = {Stack.PYTHON: ["session.py", "requirements.txt", "README.md"], Stack.AZUREML: ["session.py"]}
    if plan.launch.runtime.is_python:
        for file in copied.get(stack, ()):
            shutil.copyfile(source / file, out / file)
    elif stack in copied:
        write_python(out, run.record, best, plan)
    _write_sources(run.record, best, plan, stack, source, out)


def _write_sources(record: RunRecord, best: Measured, plan: Plan, stack: Stack, source: Path, out: Path) -> None:
    """Write the files that are made for the stack. `source` is the folder that the paths of `plan` start from."""
    name = re.sub(r"[^a-z0-9]+", "-", record.name.lower()).strip("-")[:24].strip("-")
    name = name if name[:1].isalpha() and len(name) > 2 else "model"
    is_triton = stack is Stack.TRITON
    (out / "plan.json").write_text(plan_text(plan), encoding="utf-8")
    if stack is Stack.WEB:
        write_web(out, name, plan, record, best)
        return
    packages = {model: f"tuned_{folded(model)}" for model in plan.sessions if plan.has_names}
    about = {"best": best, "record": record, "models": [*packages]}
    for model, part in plan.parts.items():
        own = model if packages else name
        home = out / packages.get(model, "")
        if is_triton:
            # Triton wants a repository: a folder for each model, and in it one for each version.
            home = out / own
            shutil.copytree((source / part.session.model).parent, home / "1")
        content = _content(part, stack, own) | about | {"package": packages.get(model)}
        content["tensors"] = tensors_of(part, source) if is_triton else []
        for file in FILES.get(stack, ()):
            _render(file, content, home / file)
    if stack not in FILES:
        return
    content = _content(plan, stack, name) | about | {"notes": notes_for(plan, record)}
    _render("stack.md", content, out / "README.md")
    for file in PROJECT_FILES.get(stack, ()):
        _render(file.removeprefix("."), content, out / file)


def _render(template: str, content: dict[str, object], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(TEMPLATES.get_template(f"{template}.jinja").render(content), encoding="utf-8")


def _content(plan: Plan, stack: Stack, name: str) -> dict[str, object]:
    session, options = plan.session, ORT_DEFAULTS | plan.session.options

    def filled(value: Value) -> str:
        """Write a value as Python's binding hands it to ORT, except that the C API takes booleans as 1 and 0."""
        text = str(int(value) if isinstance(value, bool) else value)
        return text.replace(CACHE_DIR, session.cache_dir or CACHE_FOLDER)

    return {
        "stack": stack,
        "name": name,
        "plan": plan,
        "session": session,
        "file": Path(session.model).name,
        "options": options,
        "level": LEVELS[str(options["graph_optimization_level"])],
        "parallel": options["execution_mode"] == "ORT_PARALLEL",
        "providers": [
            (entry.name.removesuffix("ExecutionProvider"), {key: filled(value) for key, value in entry.options.items()})
            for entry in session.providers
            if entry.name != CPU_PROVIDER
        ],
        "replicas": len(plan.launch.replicas),
        "nnapi_flags": [flag.upper() for flag in NNAPI_FLAGS if session.providers[0].options.get(flag) == "1"],
        # An Android app cannot be started under `taskset`.
        "masks": [own.cpus for own in plan.launch.replicas if own.cpus and plan.launch.runtime.is_for_android],
        "pins": affinity_strings(plan),
        "lines": launch_lines(plan),
        "requirements": requirements(plan),
        "dependency": package_for(stack, plan),
        "needs_cuda": needs_cuda(plan),
        "release": plan.launch.runtime.version,
        "runner": needs_runner(plan),
    }
