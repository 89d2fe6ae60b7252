"""The files that make up a Plan's model."""

from collections.abc import Sequence
from pathlib import Path

from bench.core.plan import Plan
from bench.variants.formats import required_operators
from bench.variants.stages import RECIPE


def companions(plan: Plan, external: Sequence[str]) -> list[str]:
    """Those beside the model file that must go with it, by their relative names. `external` are the original's."""
    if not plan.variant:
        return list(external)
    model = Path(plan.session.model)
    operators = [required_operators(model).name] if model.suffix == ".ort" else []
    return [RECIPE, *operators, *(path.name for path in model.parent.glob("*.data"))]
