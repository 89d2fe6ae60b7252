"""`bench exec`: run an unchanged program with a recommendation. It imports little, since a container starts with it."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from bench.core.errors import BenchError
from bench.requests.command_process import applying, cannot_start

# The file by which the deploy folder of another target is known.
OTHER_LANGUAGES = {"package.json": "JavaScript", "session.hpp": "C++"}


def exec_with(deploy: Path, command: Sequence[str]) -> NoReturn:
    """Replace this process with the command. `deploy` is a deploy folder, or the run folder around one."""
    if not command:
        raise BenchError("usage", "Give the command after --, as in: bench exec DEPLOY -- uvicorn app:app")
    if any("{port}" in word for word in command):
        raise BenchError("usage", "`bench exec` fills in only {workers}. Write the port that the server is to use.")
    folder = deploy / "deploy" if (deploy / "deploy" / "plan.json").is_file() else deploy
    for file, language in OTHER_LANGUAGES.items():
        if (folder / file).is_file():
            raise BenchError("usage", f"{folder} is for {language}, and `bench exec` tunes Python. See its README.md.")
    try:
        launch, source = json.loads((folder / "plan.json").read_bytes())["launch"], (folder / "session.py").read_bytes()
        replicas, environment = launch["replicas"], applying(folder / "session.py") | launch["environment"]
    except (OSError, ValueError, KeyError, TypeError):
        raise BenchError(
            "bad_run", f"{deploy} has no whole plan.json and session.py. Name a run's deploy/ folder."
        ) from None
    if any(own["cpus"] or own["memory"] for own in replicas) and b"class Slots" not in source:
        problem = f"{folder} is from an earlier release, whose apply() would pin every worker to the same CPUs."
        raise BenchError("old_deployment", f"{problem} Tune again with this one.")
    words = [word.replace("{workers}", str(len(replicas))) for word in command]
    try:
        _become(words, environment)
    except OSError as error:
        raise cannot_start(words, error) from None


def _become(words: list[str], environment: dict[str, str]) -> NoReturn:
    if sys.platform == "win32":
        # No process can replace itself there. The console sends Ctrl-C to the program too.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(words, env=environment))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(words[0], words, environment)
