"""The HTTP requests that a server is sent. They stay in memory, and no message quotes them."""

import json
import mimetypes
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from bench.core import limits
from bench.core.errors import BenchError
from bench.core.secrets import WITHHELD
from bench.requests.samples.files import files_under, natural_key
from bench.requests.samples.rows import open_text
from bench.scenario.schema import ServerSpec

T = TypeVar("T")
JSON = "application/json"
JSON_LINES = (".jsonl", ".ndjson")


class Body(NamedTuple):
    name: str
    """Where it comes from, for messages. A file in a folder is given by its number, since its name can be private."""
    content: bytes | None
    content_type: str | None = None


@dataclass(frozen=True)
class HttpRequests:
    method: str
    path: str
    """With the query, and `{port}` and `{workers}` still in it."""
    headers: dict[str, str]
    bodies: list[Body]
    """They are in a random order that is always the same, so that the first few stand for all."""

    def headers_of(self, body: Body) -> dict[str, str]:
        is_given = any(name.lower() == "content-type" for name in self.headers)
        return self.headers if is_given or not body.content_type else self.headers | {"Content-Type": body.content_type}


def read_requests(server: ServerSpec) -> HttpRequests:
    if server.url is None:
        raise BenchError("usage", "Say where the requests go, as in --url 'http://127.0.0.1:{port}/embed'.")
    if server.url.endswith(f"?{WITHHELD}"):
        raise BenchError(
            "usage", "The query of the address is not stored, since it can hold a token. Pass --url again."
        )
    if withheld := [name for name, value in server.headers.items() if value == WITHHELD]:
        raise BenchError("usage", f"The values of headers are not stored. Pass --header '{withheld[0]}: VALUE' again.")
    if server.form_field and not server.body:
        raise BenchError("usage", "--form-field uploads the files of --body. Give both.")
    bodies = _bodies(server.body, server.form_field) if server.body else [Body("the request", None)]
    return HttpRequests(server.verb, server.url.partition("{port}")[2], dict(server.headers), bodies)


def _bodies(path: Path, form_field: str | None) -> list[Body]:
    if not path.exists():
        raise BenchError("bad_data", f"`body` names {path}, which does not exist. Give a file or a folder.")
    if path.is_dir():
        files = [path / name for name in sorted(files_under(path), key=natural_key)]
        chosen = _drawn([*enumerate(files, 1)])
        _require_room(path, sum(file.stat().st_size for _, file in chosen))
        bodies = [
            _of_file(file, f"file {number} of {path.name}, in order of name", form_field) for number, file in chosen
        ]
    else:
        _require_room(path, path.stat().st_size)
        is_json = path.suffix.lower() in (*JSON_LINES, ".json", ".txt", "") and not form_field
        bodies = _drawn([*_of_json(path)]) if is_json else [_of_file(path, path.name, form_field)]
    if not bodies:
        raise BenchError("bad_data", f"`body` names {path}, which is empty. Put some requests in it.")
    return bodies


def _require_room(path: Path, size: int) -> None:
    limits.require_within(limits.BODY_BYTES, size, str(path), "bytes of bodies", "Give fewer.")


def _drawn(items: list[T]) -> list[T]:
    return random.Random(0).sample(items, min(len(items), limits.BODIES))


def _of_json(path: Path) -> Iterator[Body]:
    """Yield a body for each line, or one for the whole file where that is a single value over several lines."""
    with open_text(path) as file:
        lines = [(file.line, line.strip()) for line in file if line.strip()]
    broken = next((number for number, line in lines if not _is_json(line)), None)
    if broken is None:
        yield from (Body(f"line {number} of {path.name}", line.encode(), JSON) for number, line in lines)
    elif path.suffix.lower() not in JSON_LINES and _is_json(whole := "\n".join(line for _, line in lines)):
        yield Body(path.name, whole.encode(), JSON)
    else:
        step = "Write one whole JSON body on each line, or give a folder with one body in each file."
        raise BenchError("bad_data", f"Line {broken} of {path} is not JSON. {step}")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _of_file(file: Path, name: str, form_field: str | None) -> Body:
    content_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
    if content_type == JSON:
        with open_text(file) as text:
            content = text.read().encode()
    else:
        content = file.read_bytes()
    if not form_field:
        return Body(name, content, content_type)
    boundary = uuid.uuid4().hex
    disposition = f'form-data; name="{quote(form_field)}"; filename="{quote(file.name)}"'
    head = f"--{boundary}\r\nContent-Disposition: {disposition}\r\nContent-Type: {content_type}\r\n\r\n"
    form = head.encode() + content + f"\r\n--{boundary}--\r\n".encode()
    return Body(name, form, f"multipart/form-data; boundary={boundary}")
