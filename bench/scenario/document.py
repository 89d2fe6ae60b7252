"""A YAML or JSON file as built-in types, with the line of each key."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from bench.core import limits
from bench.core.errors import BenchError

KeyPath = tuple[str | int, ...]

TAG = "tag:yaml.org,2002:"
# YAML would take the revision 1.10 for 1.1, and the shape 0x3 for 3.
TEXT_KEYS = {("name",), ("model",), ("revision",), ("data",), ("tokenizer",), ("labels",)}
TOO_DEEP = f"it is nested more than {limits.SCENARIO_DEPTH} deep, or an alias holds itself. Flatten it."


def read_document(file: Path) -> tuple[Any, dict[KeyPath, int]]:
    try:
        with file.open("rb") as stream:
            content = stream.read(limits.SCENARIO_BYTES + 1)
    except OSError as error:
        hint = "Check the path, or write one with `bench init MODEL`."
        raise BenchError("no_scenario", f"Cannot read the scenario {file}: {error.strerror}. {hint}") from None
    if len(content) > limits.SCENARIO_BYTES:
        message = f"{file} is over the limit of {limits.SCENARIO_BYTES:,} bytes. Give long inputs as a `file`."
        raise BenchError("too_large", message)
    reader = _Reader(file)
    return reader.read(content), reader.lines


class _Reader:
    def __init__(self, file: Path) -> None:
        self._file, self._yaml = file, YAML(typ="safe", pure=True)
        self._yaml.max_depth = 2 * limits.SCENARIO_DEPTH
        self._values = self._characters = 0
        self.lines: dict[KeyPath, int] = {}

    def read(self, content: bytes) -> Any:
        try:
            root = self._yaml.compose(content)
        except MarkedYAMLError as error:
            raise self._error(error.problem_mark, _explained(error, content)) from None
        except (YAMLError, ValueError, OverflowError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            message = f"{self._file} cannot be read as text ({cause}). Save it as UTF-8."
            raise BenchError("bad_scenario", message) from None
        document = self._plain(root, (), 0) if root else None
        if document is None:
            raise BenchError("bad_scenario", f"{self._file} is empty. It needs at least `model: PATH`.")
        return document

    def _plain(self, node: Node, path: KeyPath, depth: int) -> Any:
        self._count(node, depth)
        if not str(node.tag).startswith(TAG) or "python" in str(node.tag):
            raise self._error(node.start_mark, f"the tag {node.tag} is not supported. Remove it, or add quotes.")
        if isinstance(node, MappingNode):
            return self._mapping(node, path, depth)
        if isinstance(node, SequenceNode):
            self.lines |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._plain(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        return self._scalar(node, path)

    def _count(self, node: Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if depth > limits.SCENARIO_DEPTH:
            raise self._error(node.start_mark, TOO_DEEP)
        if self._values > limits.SCENARIO_VALUES or self._characters > limits.SCENARIO_CHARACTERS:
            bounds = f"{limits.SCENARIO_VALUES:,} values or {limits.SCENARIO_CHARACTERS:,} characters"
            raise BenchError("too_large", f"{self._file} expands past the limit of {bounds}. Use fewer aliases.")

    def _mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            self._count(key, depth)
            if not isinstance(key, ScalarNode):
                raise self._error(key.start_mark, "a key must be a word. Put it in quotes.")
            name = _text(key)
            if key.tag == f"{TAG}merge":
                merged = self._merged(value, path, depth) | merged
            elif name.isdecimal() and node.flow_style and own and value.value == "":
                step = "Write a list as [1, 3], and 1000 with no comma."
                raise self._error(key.start_mark, f"in braces a comma starts a new key, here {name}. {step}")
            elif name in own:
                problem = f'found duplicate key "{name}", which is on line {lines[name]} too. Keep one of the two.'
                raise self._error(key.start_mark, problem)
            else:
                lines[name] = key.start_mark.line + 1
                own[name] = self._plain(value, (*path, name), depth + 1)
        self.lines |= {(*path, name): line for name, line in lines.items()}
        return merged | own

    def _merged(self, node: Node, path: KeyPath, depth: int) -> dict[str, Any]:
        """The pairs that `<<` brings in. Of several mappings, the first wins."""
        merged: dict[str, Any] = {}
        for part in node.value if isinstance(node, SequenceNode) else [node]:
            if not isinstance(part, MappingNode):
                raise self._error(node.start_mark, "`<<` takes `key: value` pairs. Put the anchor on those.")
            merged = self._plain(part, path, depth + 1) | merged
        return merged

    def _scalar(self, node: Node, path: KeyPath) -> Any:
        kind, text = str(node.tag).removeprefix(TAG), _text(node)
        if kind == "null":
            return None
        path = path[2:] if path[:1] == ("models",) else path
        is_text = path in TEXT_KEYS or path[:1] in (("command",), ("session_config",), ("columns",))
        is_shape = path[-1:] == ("shape",) and "x" in text
        if is_text or is_shape or kind not in ("bool", "int", "float"):
            return text
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self._error(node.start_mark, f"cannot read '{text[:40]}' as a number. Check it.") from None

    def _error(self, mark: Any, problem: str) -> BenchError:
        return BenchError("bad_scenario", f"{self._file}, line {mark.line + 1}: {problem}")


def _text(node: Node) -> str:
    """JSON writes a character beyond 16 bits as two escapes, which YAML leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _explained(error: MarkedYAMLError, content: bytes) -> str:
    if "depth" in str(error.problem):
        return TOO_DEEP
    if "'\\t'" in str(error.problem):
        return "YAML does not allow a tab here. Use spaces."
    if "\N{NO-BREAK SPACE}".encode() in content:
        return f"{error.problem}. The file has a no-break space, as pasted text can. Type a plain one."
    if re.search(rb"(?m)^\s*```", content):
        return "the file has a code fence, as text that is copied from Markdown can. Remove the lines with ```."
    if re.search(rb"(?m)^\s*(//|/\*)", content):
        return f"{error.problem}. The file has a comment that starts with a slash. Start it with #, or remove it."
    if "double-quoted" in str(error.context):
        return f"{error.problem}. Put a Windows path in single quotes, or use forward slashes."
    if "single document" in str(error.context):
        return "a second document begins here. Give each scenario a file of its own."
    return f"{error.problem}. Check the indentation, brackets and quotes here and just above."
