"""`python tasks.py run` or `test`, on any OS and with no `make`. It sets `.venv` up first."""

import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / ("Scripts" if sys.platform == "win32" else "bin")
READY = ROOT / ".venv/ready"
C_FILES = " ".join(sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("bench/worker/c/**/*.[ch]")))
LINT = ["ruff check .", "ruff format --check .", "mypy --platform linux", "lint-imports"]
LINT.append(f"clang-format --dry-run --Werror {C_FILES}")
SIDE_BY_SIDE = "pytest --numprocesses 2 --dist loadgroup"
PLATFORM = ["pytest tests/platforms"]
QUICK = [f"{SIDE_BY_SIDE} -m 'not race and not slow'", "pytest -m 'race and not slow'"]
TASKS = {
    "set-up": [],
    "run": ["bench run scenarios/bert.yaml"],
    "reference": ["python docs/reference.py"],
    "lint": LINT,
    # Most tests read /proc or send Linux's signals. Elsewhere, those run that are written for every OS.
    "test": LINT + (QUICK if sys.platform == "linux" else PLATFORM),
    "test-slow": [f"{SIDE_BY_SIDE} -m 'slow and not race'", "pytest -m 'slow and race'"],
    "test-platform": PLATFORM,
}


def call(command: str) -> None:
    program, *arguments = shlex.split(command)
    print(command, flush=True)
    subprocess.run([BIN / program, *arguments], cwd=ROOT, check=True)


def set_up() -> None:
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if not READY.exists() or READY.stat().st_mtime < changed:
        subprocess.run([sys.executable, "-m", "venv", BIN.parent], check=True)
        call("python -m pip install --quiet --constraint constraints.txt uv")
        call("uv pip install --python .venv --compile-bytecode --constraint constraints.txt --editable .[dev]")
        READY.touch()


def main(names: list[str]) -> int | str:
    if sys.version_info < (3, 11):  # noqa: UP036
        return "bench needs Python 3.11 or later. Run this with one."
    if not names or not set(names) <= set(TASKS):
        return f"Usage: python tasks.py {' | '.join(TASKS)}"
    try:
        set_up()
        for name in names:
            for command in TASKS[name]:
                call(command)
    except subprocess.CalledProcessError as failure:
        return failure.returncode
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
