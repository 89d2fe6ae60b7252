"""The base of everything that is stored or sent as JSON."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable. Unknown keys are ignored, so that a stored object may gain keys."""

    model_config = ConfigDict(frozen=True)


def fingerprint(*parts: object) -> str:
    """A short, stable name for JSON-like content, fit for a file name."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]
