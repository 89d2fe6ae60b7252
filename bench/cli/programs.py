"""The user's own program, whose words follow `--`."""

import re
import shutil
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

FLAG = "--command-word"
Words = Annotated[list[str] | None, Option(FLAG, hidden=True)]


class TakingProgram(TyperCommand):
    """A command that gets the words after `--` as `Words`, apart from its own arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args and (words := args[args.index("--") + 1 :]) and _is_program(words[0]):
            args = [*args[: args.index("--")], *(part for word in words for part in (FLAG, word))]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def _is_program(word: str) -> bool:
    """`--` also lets the name of a scenario, a model or a folder start with a dash."""
    is_scenario = re.search(r"\.(ya?ml|json|onnx)$|://|\.py:\w+$", word, re.IGNORECASE)
    if is_scenario or (Path(word).is_dir() and not shutil.which(word)):
        return False
    return word.endswith(".py") or bool(shutil.which(word)) or not Path(word).is_file()
