"""Describe what bench offers to programs, as plain JSON. `released.json` is this description of the first release."""

import dataclasses
import enum
import inspect
import json
import re
import shutil
import typing
from importlib import import_module

import typer
from pydantic import BaseModel

import bench
from bench.cli.commands import COMMANDS, application
from tests import models
from tests.store.test_run import STORED

# The names that the user docs show: the functions, and what docs/providers.md uses of the provider contract.
IMPORTABLE = {
    "bench.core.provider": ["Provider", "Context"],
    "bench.core.config": ["Option"],
    "bench.core.plan": ["Session", "ProviderEntry", "Device"],
    "bench": bench.__all__,
}
# Objects whose keys are names from a model or a machine.
DATA_KEYS = re.compile(r"\.(masks|pages_by_node|matrix|appeared|vanished|added|removed|runtimes|nodes|operators)\.")


def parameters(function):
    own = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, "" if p.default is p.empty else repr(p.default)] for p in own]


def describe(thing):
    if inspect.isfunction(thing):
        return {"parameters": parameters(thing)}
    if not inspect.isclass(thing):
        return {}
    inherited = {*dir(BaseModel), *dir(str), *dir(int), *dir(Exception)}
    members = {name: getattr(thing, name) for name in dir(thing) if name[0] != "_" and name not in inherited}
    found = {name: describe(member) if inspect.isfunction(member) else {} for name, member in members.items()}
    if issubclass(thing, enum.Enum):
        found |= {member.name: {"value": member.value} for member in thing}
    elif issubclass(thing, BaseModel):
        stored = {name: field for name, field in thing.model_fields.items() if not field.exclude}
        found |= {name: {"required": field.is_required()} for name, field in stored.items()}
    elif dataclasses.is_dataclass(thing):
        found["__init__"] = {"parameters": [p[:2] for p in parameters(thing)]}
    return found


def python_names():
    named = [(module, name) for module, names in IMPORTABLE.items() for name in names]
    return {f"{module}.{name}": describe(getattr(import_module(module), name)) for module, name in named}


def choices(annotation):
    kind = (*typing.get_args(annotation), annotation)[0]
    return {member.value: True for member in kind} if isinstance(kind, enum.EnumType) else {}


def flags(command=None):
    command = command or typer.main.get_command(application(COMMANDS))
    found = {
        name: {"repeats": p.multiple or p.nargs == -1, "required": p.required, "default": str(p.default)}
        | {"choices": choices(p.type_descriptor.annotation)}
        for p in command.params
        for name in (p.opts if p.opts[0][0] == "-" else ["ARGUMENT"])
    }
    return found | {name: flags(inner) for name, inner in getattr(command, "commands", {}).items()}


def key_paths(value, path=""):
    """`.best.metrics`, with `[]` for the items of a list."""
    if isinstance(value, list):
        return {inner for item in value for inner in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {inner for key, item in value.items() for inner in (f"{path}.{key}", *key_paths(item, f"{path}.{key}"))}
    return {each for each in paths if not DATA_KEYS.search(each)}


def columns(folder):
    run = bench.load(STORED)
    trace = bench.read_trace(next(folder.glob("results/*/traces/baseline.json")))
    inspection = bench.inspect(folder / "slow.onnx", static=True)
    tables = {f"run.{name}": getattr(run, name) for name in ("trials", "samples", "processes", "profile", "operators")}
    tables |= {f"trace.{name}": getattr(trace, name) for name in ("nodes", "operators", "providers", "inferences")}
    tables |= {"trace.events": trace.events, "inspect.nodes": inspection.nodes}
    tables |= {"inspect.operators": inspection.operators}
    tables["diff.changes"] = bench.diff(folder / "slow.onnx", folder / "fast.onnx").changes
    tables["layers.tensors"] = bench.layers(folder / "fast.onnx", against="intra_threads=1").tensors
    return {name: list(table.columns) for name, table in tables.items()}


def answers(cli, folder):
    """What each command prints with --json, on real runs."""
    models.foldable(folder / "slow.onnx")
    models.matmuls(folder / "fast.onnx", name="in:0")
    defaults = {name: option.default for name, option in bench.core.provider.Provider().options.items()}
    one_thread = {"intra_threads": 1, "graph_optimization": "disabled"}
    search = defaults | {"provider": "cpu", "intra_threads": 1}
    scenario = {"model": "slow.onnx", "baseline": one_thread, "search": search, "budget": "1s"}
    (folder / "s.json").write_text(json.dumps(scenario | {"constraints": {"latency_p50": "200ms"}}))
    shutil.copytree(STORED.with_name("suite-format-1"), folder / "suite")
    found = {"run": cli("run", "s.json", "--json").json}
    run_dir = found["run"]["run_dir"]
    commands = {
        "measure": ["s.json", "--label", "1.0"],
        "capacity": ["s.json", "--demand", "10"],
        "compare": ["fast.onnx", "slow.onnx", "--budget", "1s", "--set", "intra_threads=1"],
        "bisect": ["s.json", "--good", "1.20.1", "--bad", "1.21.0", "--budget", "1s"],
        "history": [],
        "verify": [f"{run_dir}/deploy", "--budget", "1s"],
        "report": [run_dir],
        "report suite": [],
        "export": [run_dir, "--to", "cpp"],
        "convert": ["slow.onnx", "--set", "format=ort", "--out", "converted"],
        "inspect": ["slow.onnx"],
        "diff": ["slow.onnx", "fast.onnx"],
        "layers": ["fast.onnx", "--against", "intra_threads=1"],
        "trace": [f"{run_dir}/traces/baseline.json"],
        "init": ["fast.onnx"],
        "doctor": [],
        "cache": [],
        "runtimes": [],
        "run absent.yaml": [],
    }
    return found | {name: cli(*name.split(), *more, "--json").json for name, more in commands.items()}


def scenario_keys(schema):
    """Each key, and each word that a key can take."""
    sections = {"": schema, **schema["$defs"]}
    keys = {f"{name}.{key}" for name, section in sections.items() for key in section.get("properties", ())}
    options = {f"search.{name}" for name in schema["properties"]["search"]["properties"]}
    return keys | options | {word for section in sections.values() for word in section.get("enum", ())}
