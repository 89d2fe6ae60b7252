import pytest
import typer

from bench.cli.commands import COMMANDS
from bench.cli.main import app

OF_ONE_MODEL = ("run", "measure", "capacity", "convert", "bisect", "history", "inspect", "layers", "init")


def flags_of(name):
    command = typer.main.get_command(app).commands[name]
    return {flag for parameter in command.params for flag in parameter.opts}


def test_the_help_names_every_command_and_imports_none(cli):
    said = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert [line.split()[0] for line in said.out.partition("Commands:\n")[2].splitlines()] == list(COMMANDS)
    assert ("typer" in said.err, "pydantic" in said.err) == (True, False)


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"schema"}))
def test_flags_agree_across_commands(name):
    flags = flags_of(name)
    assert "--json" in flags
    assert ("--out" in flags) == ("-o" in flags)
    assert name not in OF_ONE_MODEL or {"--dim", "--shape", "--value", "--revision", "--offline"} <= flags


def test_a_mistyped_command_gets_the_nearest(cli):
    said = cli("comapre", "run")
    assert (said.code, "compare" in said.err) == (2, True)
