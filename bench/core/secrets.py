"""Keep passwords and tokens out of whatever is stored or shown."""

import re
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from bench.core.errors import BenchError

LINES_SHOWN = 10
WITHHELD = "..."


def public_name(text: str) -> str:
    """Remove the parts of a URL that hold passwords and signatures."""
    url = re.match(r"(\w+://)(?:[^/?#]*@)?([^?#]*)", text.strip())
    return url[1] + url[2] if url else text


def public_scenario(written: dict[str, Any]) -> dict[str, Any]:
    """Any argument of a `command` can be a token, so only the program is kept."""
    public: dict[str, Any] = _public(written)
    for section in (public, *(public.get("models") or {}).values()):
        if command := section.get("command"):
            section["command"] = [public_program(command.split() if isinstance(command, str) else command), "..."]
    if server := written.get("server"):
        public["server"] = public_server(server)
    return public


def public_server(server: Mapping[str, Any]) -> dict[str, Any]:
    """Put WITHHELD in place of each header's value and of the address's query."""
    public = dict(server)
    if "?" in (url := str(server.get("url"))):
        public["url"] = f"{url.partition('?')[0]}?{WITHHELD}"
    if headers := server.get("headers"):
        public["headers"] = dict.fromkeys(headers, WITHHELD)
    return public


def public_program(command: Sequence[str]) -> str:
    """The first word, without what a mistake can have put in it: arguments in the same quotes, or NAME=VALUE."""
    word = str(command[0]).strip("'\"") if command else ""
    return word if shutil.which(word) else re.sub(r"[\s=].*", " ...", public_name(word), flags=re.DOTALL)


def with_output(error: BenchError, output: str) -> BenchError:
    """What a program prints can repeat a token. Messages are stored, so it goes in a note, which is only shown."""
    if printed := last_lines(output):
        error.add_note(printed)
    return error


def last_lines(output: str) -> str:
    """The last lines of a program's output, for the terminal only. Empty where nothing was printed."""
    lines = output.strip().splitlines()[-LINES_SHOWN:]
    return "\n".join(["It ended with:", *lines]) if lines else ""


def output_of(error: BenchError) -> list[str]:
    """The output that `with_output` attached to an error, for the terminal only."""
    return list(getattr(error, "__notes__", ()))


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_public(item) for item in value]
    return public_name(value) if isinstance(value, str) else value


def public_text(text: str) -> str:
    return re.sub(r"\w+://\S+", lambda url: public_name(url[0]), text)
