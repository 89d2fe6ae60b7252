"""Keep passwords and tokens out of whatever is stored or shown."""

import re
from typing import Any


def public_name(text: str) -> str:
    """Without the parts of a URL that hold passwords and signatures."""
    url = re.match(r"(\w+://)(?:[^/?#]*@)?([^?#]*)", text.strip())
    return url[1] + url[2] if url else text


def public_scenario(written: dict[str, Any]) -> dict[str, Any]:
    """Any argument of a `command` can be a token, so only the program is kept."""
    public: dict[str, Any] = _public(written)
    for section in (public, *(public.get("models") or {}).values()):
        if command := section.get("command"):
            section["command"] = [(command.split() if isinstance(command, str) else command)[0].strip("'\""), "..."]
    return public


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_public(item) for item in value]
    return public_name(value) if isinstance(value, str) else value


def public_text(text: str) -> str:
    """With each address in it made public."""
    return re.sub(r"\w+://\S+", lambda url: public_name(url[0]), text)
