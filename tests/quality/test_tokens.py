import numpy as np

from bench.requests.generation_scores import TOKEN_LOSS, TOKEN_STEP, TOP_TOKEN, TokenScores


def test_a_pruned_head_is_compared_on_the_positions_that_it_gives():
    whole = {TOP_TOKEN: np.arange(400)[None], TOKEN_LOSS: np.linspace(1, 3, 400)[None], TOKEN_STEP: np.zeros(400, int)}
    pruned, tokens = {name: array[..., -257:] for name, array in whole.items()}, TokenScores()
    tokens.add(whole, pruned)
    assert (tokens.figures()["top1"], tokens.figures()["perplexity_rise"]) == (1, 0)
