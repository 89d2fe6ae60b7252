"""The base of everything that is stored or sent as JSON."""

import hashlib
import json
from typing import Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable. Unknown keys are ignored, so that a stored object may gain keys."""

    model_config = ConfigDict(frozen=True)

    def replace(self, **fields: object) -> Self:
        """A copy with these fields, whose values are not validated."""
        if unknown := fields.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown.pop()}")
        return self.model_copy(update=fields)


def fingerprint(*parts: object) -> str:
    """A short, stable name for JSON-like content, fit for a file name."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]
