"""A program written against the first release keeps working: all that its user docs show is still offered."""

import json
from pathlib import Path

import pytest

import bench
from bench.scenario.json_schema import json_schema
from bench.scenario.providers import Registry
from tests.promises import surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_bytes())


def broken(released, now, path=""):
    """Where `now` no longer offers what was released."""
    if not isinstance(released, dict):
        became_optional = path.endswith(".required") and not now
        return [] if released == now or became_optional else [f"{path}: {released} is now {now}"]
    found = [f"{path}.{key} is gone" for key in released if key not in now]
    found += [f"{path}.{key} is new and required" for key in now.keys() - released if now[key] == {"required": True}]
    for key in released.keys() & now.keys():
        check = broken_parameters if key == "parameters" else broken
        found += check(released[key], now[key], f"{path}.{key}")
    return found


def broken_parameters(released, now, path):
    """A function may gain parameters that have defaults, after those that go by position, and defaults for others."""
    now = [[*p[:2], ""] if [*p[:2], ""] in released else p for p in now]
    positional = [[p for p in side if p[1] == "POSITIONAL_OR_KEYWORD"] for side in (released, now)]
    needed = [p for p in now if p not in released and p[2:] == [""] and not p[1].startswith("VAR_")]
    kept = all(p in now for p in released) and positional[1][: len(positional[0])] == positional[0]
    return [] if kept and not needed else [f"{path}: {released} is now {now}"]


def test_the_check_finds_each_kind_of_break():
    one, two = ["a", "POSITIONAL_OR_KEYWORD", ""], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    released = {"f": {"parameters": [one]}, "value": 1}
    assert not broken(released, {"f": {"parameters": [one, two]}, "value": 1, "more": 2})
    optional = {"f": {"parameters": [[*one[:2], "None"]]}, "value": 1}
    assert not broken(released, optional)
    assert broken(optional, released)
    for now in ({"value": 1}, released | {"value": 2}, released | {"f": {"parameters": [two, one]}}):
        assert broken(released, now)
    assert broken(released, released | {"field": {"required": True}})
    assert broken({"required": False}, {"required": True})
    assert not broken({"required": True}, {"required": False})


def test_every_name_is_importable_from_where_it_was_and_takes_what_it_took():
    assert broken(RELEASED["python"], surface.python_names()) == []
    assert {name.removeprefix("bench.") for name in RELEASED["python"] if name.count(".") == 1} <= {*bench.__all__}


def test_every_flag_is_there():
    assert broken(RELEASED["flags"], surface.flags()) == []


def test_every_scenario_key_is_there():
    schema = json_schema(Registry().providers.values())
    assert set(RELEASED["scenario"]) - surface.scenario_keys(schema) == set()


@pytest.mark.slow
@pytest.mark.network
def test_every_json_key_and_table_column_is_there(cli, tmp_path):
    answers = surface.answers(cli, tmp_path)
    assert answers.keys() == RELEASED["json"].keys()
    for command, released in RELEASED["json"].items():
        now = surface.key_paths(answers[command])
        # What is null or empty in this run has no keys to show.
        present = {"", *(path.rpartition(".")[0] for path in now)}
        gone = [path for path in released if path not in now and path.rpartition(".")[0] in present]
        assert (command, gone) == (command, [])
    now = surface.columns(tmp_path)
    assert [(name, c) for name, own in RELEASED["columns"].items() for c in own if c not in now[name]] == []
