"""Something worth knowing about a model or a result."""

from bench.core.record import Record


class Finding(Record):
    code: str
    cause: str
    """The observation, with its evidence."""
    remedy: str
