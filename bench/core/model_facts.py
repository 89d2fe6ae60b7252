"""What a run folder keeps of the models that were measured."""

from pydantic import Field

from bench.core.record import Record
from bench.core.request import MAIN_SESSION, ModelName


class ModelFacts(Record):
    source: str
    path: str
    external: tuple[str, ...] = ()
    sha256: str
    size_mb: float
    models: dict[ModelName, "ModelFacts"] = Field(default_factory=dict)
    """Each model of a scenario with `models`. The other fields then cover them all, and the path is empty."""

    @property
    def parts(self) -> dict[str, "ModelFacts"]:
        return self.models or {MAIN_SESSION: self}
