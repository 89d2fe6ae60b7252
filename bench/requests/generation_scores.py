"""What a decoder predicts along a given text, in its prompt and in its cached steps."""

import math
from typing import Any

import numpy as np

from bench.core.outputs import Outputs
from bench.core.workload import RequestScores
from bench.quality.stages import LAST_SHARE, StagedMean

# The outputs that are checked. For each position: the likeliest token and its logit, the negative log likelihood of the
# true token, or NaN beyond the text, and the number of the decoding step, which is 0 in the prompt.
TOP_TOKEN, TOP_LOGIT, TOKEN_LOSS, TOKEN_STEP = "top_token", "top_logit", "token_loss", "token_step"
# Beyond this its exponential is no float.
MOST_LOSS = 700


def _last(outputs: Outputs, positions: int) -> Outputs:
    return {name: outputs[name][..., -positions:] for name in (TOP_TOKEN, TOKEN_LOSS, TOKEN_STEP)}


class TokenScores(RequestScores):
    def __init__(self) -> None:
        self._misses, self._rises = StagedMean(), StagedMean()

    def add(self, want: Outputs, got: Outputs) -> None:
        """Steps beyond the end of the text have no true token, and so count only among the last steps."""
        # A head that is pruned to the last position gives only the end of a long prompt.
        shared = min(want[TOP_TOKEN].shape[-1], got[TOP_TOKEN].shape[-1])
        want, got = _last(want, shared), _last(got, shared)
        differs, before, after = want[TOP_TOKEN] != got[TOP_TOKEN], want[TOKEN_LOSS], got[TOKEN_LOSS]
        step, has_truth = np.broadcast_to(want[TOKEN_STEP], differs.shape), ~np.isnan(before)
        is_late = step > (1 - LAST_SHARE) * step.max()
        stages = {None: has_truth, "the prompts": step == 0, "the decoding steps": has_truth & (step > 0)}
        for stage, positions in (stages | {"the last decoding steps": is_late}).items():
            scored = positions & has_truth
            self._misses.add(differs[positions], stage)
            self._rises.add(after[scored].astype(np.float64) - before[scored], stage, after[scored])

    def figures(self) -> dict[str, Any]:
        misses, rise = self._misses.worst(), self._rises.worst()
        if not (misses and rise):
            return {}
        if not max(rise.beside, rise.beside - rise.loss) < MOST_LOSS:
            return {"problem": "its perplexity is not finite"}
        stages = {"top1": misses.stage, "perplexity": rise.stage}
        return {
            "top1": 1 - misses.loss,
            "perplexity": math.exp(rise.beside),
            "perplexity_rise": math.expm1(rise.loss),
            "stages": {figure: stage for figure, stage in stages.items() if stage},
        }
