from pathlib import Path
from typing import Annotated

from typer import Argument

DEPLOY = Argument(metavar="DEPLOY_DIR", help="The deploy/ folder of a run, or the run's own.")
COMMAND = Argument(metavar="-- COMMAND...", help="A Python program. {workers} becomes the number that was measured.")


def exec(deploy: Annotated[Path, DEPLOY], command: Annotated[list[str] | None, COMMAND] = None) -> None:
    from bench.jobs.exec import exec_with

    exec_with(deploy, command or [])
