import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from bench.cli.commands import COMMANDS, application

OF_ONE_MODEL = ("run", "measure", "capacity", "convert", "bisect", "history", "inspect", "layers", "init")


def flags_of(name):
    command = typer.main.get_command(application(COMMANDS)).commands[name]
    return {flag for parameter in command.params for flag in parameter.opts}


def test_the_help_names_every_command_and_imports_none(cli):
    said = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    sections = dict(re.findall(r"^(\w.*):\n((?:  .*\n)+)", said.out, re.MULTILINE))
    assert re.findall(r"^  (\w+)", sections["Track regressions"], re.MULTILINE) == ["compare", "bisect", "history"]
    assert re.findall(r"^  ([a-z]+)", "".join(sections.values()), re.MULTILINE) == list(COMMANDS)
    assert "..." not in "".join(sections.values())
    assert ("typer" in said.err, "pydantic" in said.err) == (True, False)


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"schema", "exec"}))
def test_flags_agree_across_commands(name):
    flags = flags_of(name)
    assert "--json" in flags
    assert ("--out" in flags) == ("-o" in flags)
    assert name not in OF_ONE_MODEL or {"--dim", "--shape", "--value", "--revision", "--offline"} <= flags


def test_a_mistyped_command_gets_the_nearest(cli):
    said = cli("comapre", "run")
    assert (said.code, "compare" in said.err) == (2, True)


def test_bash_completes_commands_flags_and_their_values():
    lines = ["bench ca", "bench run --bud", "bench run --objective latency_p9", "bench measure --set intra"]
    script = 'eval "$(_BENCH_COMPLETE=source_bash bench)"'
    for line in lines:
        script += (
            f"; COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}; _bench_completion bench; echo ${{COMPREPLY[@]}}"
        )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    said = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert said.stdout.splitlines() == ["capacity cache", "--budget", "latency_p95 latency_p99", "intra_threads="]
