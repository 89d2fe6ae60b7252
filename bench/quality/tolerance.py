"""The comparison for a change that should be exact: every element within a tolerance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.core.outputs import Outputs
from bench.core.plan import Plan
from bench.core.text import counted
from bench.quality.parts import Part, fitting
from bench.quality.tensors import Tensors, base_name, finite, has_other_nans, paired
from bench.scenario.values import Array

# The default rtol, and the default atol as a share of the scale.
USUAL, FOR_FLOAT16 = (1e-3, 1e-4), (1e-2, 1e-2)
# Small values are often what is left of larger ones, and carry their rounding errors.
LEAST_SCALE = 0.1
# The shares of their span and of their size, within the larger of which values around a large offset must stay.
OF_THE_SPAN, OF_THE_OFFSET = 1e-2, 1e-5


@dataclass(frozen=True)
class Tolerance:
    """Rounding errors follow the size of the values around an element, so the default atol grows with its part."""

    rtol: float | None = None
    atol: float | None = None
    is_for_half: bool = False
    """Whether floats of any type were computed with no more digits than float16 has, as they are in TF32."""

    def of(self, *plans: Plan) -> "Tolerance":
        """The tolerance between these Plans. A reduced precision that all have, or that is ORT's default, may round."""
        is_shared = all(plan.keeps_reduced_precision for plan in plans)
        return replace(self, is_for_half=is_shared or any(plan.rounds_by_default for plan in plans))

    def difference(self, want: Tensors, got: Tensors, parts: Mapping[str, list[Part]]) -> str | None:
        """How the first output that is beyond the tolerance differs."""
        for name in {**want, **got}:
            if problem := self.tensor_difference(want.get(name), got.get(name), parts.get(name, [])):
                return f"output '{name}' {problem}"
        return None

    def tensor_difference(self, want: Array | None, got: Array | None, parts: Sequence[Part] = ()) -> str | None:
        if want is None or got is None:
            return "is missing on one side"
        if want.shape != got.shape:
            return f"has shape {list(got.shape)}, not {list(want.shape)}"
        if want.dtype.kind != "f" or got.dtype.kind != "f":
            wrong = int(np.sum(want != got))
            return f"differs in {wrong} of {counted(want.size, 'element')}" if wrong else None
        if np.array_equal(want, got, equal_nan=True):
            return None
        if has_other_nans(want, got):
            return "has NaN or infinity in other places than the original"
        usual = self._usual(want)
        want, got = finite(want)[None], finite(got)[None]
        for part in fitting([*parts], want.shape[1:]):
            a, b = part.of(want), part.of(got)
            rtol, atol = self._limits(a, part, usual)
            if not np.allclose(b, a, rtol=rtol, atol=atol):
                where = f" in {part.where}" if part.channels else ""
                return f"differs by up to {np.abs(b - a).max():.3g}{where} (rtol {rtol:g}, atol {atol:.3g})"
        return None

    def _limits(self, values: Array, part: Part, usual: tuple[float, float]) -> tuple[float, float]:
        """Return the rtol and the atol for one part of one sample."""
        rtol, atol_share = usual
        scale = max(float(np.abs(values).max(initial=0.0)), part.typical, LEAST_SCALE)
        is_default = self.rtol is None and self.atol is None and usual == USUAL
        if is_default and 0 < OF_THE_SPAN * part.span < rtol * part.typical:
            return 0.0, max(OF_THE_SPAN * part.span, OF_THE_OFFSET * scale)
        return rtol if self.rtol is None else self.rtol, atol_share * scale if self.atol is None else self.atol

    def varying(self, first: Outputs, second: Outputs) -> set[str]:
        """The outputs that differ between these two calls with equal inputs. The items of a sequence vary together."""
        one, other = paired(first, second)
        differing = (name for name in {**one, **other} if self.tensor_difference(one.get(name), other.get(name)))
        return {base_name(name).removesuffix(".values") for name in differing}

    def tells_from_zero(self, array: Array) -> bool:
        """Whether it holds any value that a comparison could not miss the loss of."""
        if array.dtype.kind != "f":
            return bool(array.size)
        least = self._usual(array)[1] if self.atol is None else self.atol
        return bool(np.abs(finite(array)).max(initial=0.0) > least)

    def _usual(self, array: Array) -> tuple[float, float]:
        return FOR_FLOAT16 if self.is_for_half or array.dtype == np.float16 else USUAL


def largest_difference(want: Tensors, got: Tensors) -> float:
    """The largest difference over the float outputs, which must have the same shapes."""
    floats = [name for name in want if want[name].dtype.kind == "f"]
    return max((float(np.abs(finite(want[n]) - finite(got[n])).max(initial=0.0)) for n in floats), default=0.0)
