import numpy as np
import pytest

from bench.core.accuracy import Gate
from bench.core.errors import BenchError
from tests.quality.judging import CALLS, STREAMS, changed, miss, noisy, score, scorer_of

GOOD = {"y": np.array([[3.0, 1.0, 0.0]])}
NEAR, FLIPPED = {"y": np.array([[3.0, 1.1, 0.0]])}, {"y": np.array([[1.0, 3.0, 0.0]])}


@pytest.mark.parametrize(
    ("limits", "said"),
    [
        ({"min_cosine": 0.9}, "worst cosine 0.6000 is below 0.9"),
        ({"max_error": 0.5}, "largest error 2 is above 0.5"),
        ({"min_top1": 0.95}, "top-1 agreement 90.0% is below 95.0%"),
    ],
)
def test_one_bad_sample_in_ten_misses_each_kind_of_gate(limits, said):
    assert miss([GOOD] * 10, [NEAR] * 10, **limits) is None
    assert miss([GOOD] * 10, [NEAR] * 9 + [FLIPPED], **limits) == said


def test_a_limit_that_is_just_met_passes():
    assert miss([GOOD] * 10, [NEAR] * 9 + [FLIPPED], min_top1=0.9) is None


def test_what_cannot_be_judged_does_not_pass():
    assert "NaN" in miss([GOOD], [{"y": np.array([[np.nan, 1, 0]])}], min_cosine=0.1)
    assert "not float" in miss([{"label": np.array([1])}], [{"label": np.array([2])}], min_cosine=0.1)
    assert "is missing" in miss([GOOD | {"z": GOOD["y"]}], [GOOD], min_cosine=0.1)


def test_the_users_metric_may_drop_only_so_far(tmp_path):
    (tmp_path / "m.py").write_text(
        "def right(outputs, samples):\n"
        "    assert type(outputs[0]) is dict and len(outputs[1:]) == len(samples) - 1\n"
        "    return sum(o['y'].argmax() == 0 for o in outputs) / len(samples)\n"
        "def broken(outputs, samples):\n"
        "    return None\n"
    )
    limits = {"metric": f"{tmp_path}/m.py:right", "max_drop": 0.1}
    assert miss([GOOD] * 10, [NEAR] * 9 + [FLIPPED], **limits) is None
    assert "drops by 0.2" in miss([GOOD] * 10, [NEAR] * 8 + [FLIPPED] * 2, **limits)
    with pytest.raises(BenchError, match="returns a number"):
        miss([GOOD], [NEAR], metric=f"{tmp_path}/m.py:broken")


def joined(rng, axis):
    """Four large channels beside eight small ones."""
    return [
        {"y": np.moveaxis(np.concatenate([rng.normal(0, 300, (1, 4, 40)), rng.normal(0, 0.1, (1, 8, 40))], 1), 1, axis)}
        for _ in range(20)
    ]


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("limits", [{"min_cosine": 0.99}, {"max_error": 50}, {"min_top1": 0.2}, {}])
@pytest.mark.parametrize("factor", [0, 0.3, -1, 4])
def test_large_channels_cannot_hide_the_loss_of_small_ones_under_any_gate(axis, limits, factor):
    rng = np.random.default_rng(0)
    samples = joined(rng, axis)

    def damage(y):
        np.moveaxis(y, axis, 1)[:, 4:] *= factor

    assert miss(samples, noisy(samples, rng), **limits) is None
    assert "similarity of channels 4 to 11 of 'y'" in miss(samples, changed(samples, damage), **limits)
    assert score(samples, changed(samples, damage), **limits).worst_cosine > 0.9999


def test_a_few_scattered_large_channels_cannot_hide_the_rest():
    rng, scales = np.random.default_rng(0), np.where(np.arange(256) % 90 == 7, 500.0, 1.0)
    samples = [{"y": rng.normal(0, scales, (1, 256))} for _ in range(20)]
    assert "similarity" in miss(samples, changed(samples, lambda y: 4 * np.round(y / 4)), min_cosine=0.99)
    assert miss(samples, changed(samples, lambda y: y + rng.normal(0, 0.03, y.shape)), min_cosine=0.99) is None


def test_a_large_constant_cannot_hide_the_loss_of_the_signal():
    rng = np.random.default_rng(0)
    samples = [{"y": np.array([[1000.0, 2000.0]]) + rng.normal(size=(1, 2))} for _ in range(32)]
    assert "around its mean" in miss(samples, changed(samples, lambda y: np.round(y, -1)), min_cosine=0.99)
    assert miss(samples, changed(samples, lambda y: np.round(y, 1)), min_cosine=0.99) is None


def test_masked_logits_cannot_hide_the_others():
    rng = np.random.default_rng(0)
    samples = [{"y": np.where(rng.random((1, 50)) < 0.3, -1e9, rng.normal(size=(1, 50)))} for _ in range(20)]
    assert miss(samples, changed(samples, lambda y: np.where(y < -100, -65504, y)), min_cosine=0.99) is None
    assert "cosine" in miss(samples, changed(samples, lambda y: np.where(y < -100, y, -y)), min_cosine=0.99)


def test_one_lost_position_among_many_is_seen():
    rng = np.random.default_rng(0)
    samples = [{"y": rng.normal(size=(1, rng.integers(200, 300), 32))} for _ in range(10)]
    without_the_first = changed(samples, lambda y: y[:, 0].fill(0))
    texts = CALLS.replace(bounds={"input_ids": ((1, 200), (1, 300))})
    assert "at index 0 of axis 1" in miss(samples, without_the_first, texts, min_cosine=0.99)


def test_noise_in_what_nobody_reads_is_no_loss():
    """Classes that never come near winning, channels that are dead, and samples that are silent."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (40, 1, 200)) + 16 * (np.arange(200) == rng.integers(3, size=(40, 1, 1)))
    samples = [{"y": np.exp(own) / np.exp(own).sum()} for own in logits]
    assert miss(samples, changed(samples, lambda y: np.round(y * 255) / 255), min_cosine=0.99) is None

    scales = np.where(np.arange(64) % 20 == 3, 1e-9, 1.0)
    samples = [{"y": rng.normal(0, scales, (1, 64))} for _ in range(20)]
    assert miss(samples, changed(samples, lambda y: y + rng.normal(0, 1e-3, y.shape)), min_cosine=0.99) is None

    loudness = np.where(np.arange(100) % 2, 1.0, 1e-3)[:, None, None]
    streams = [{"y": loudness * rng.normal(size=(100, 1, 64))} for _ in range(4)]
    hissing = changed(streams, lambda y: y + rng.normal(0, 0.02, y.shape))
    assert miss(streams, hissing, STREAMS, min_cosine=0.99) is None


def test_an_output_that_the_gate_does_not_read_is_guarded():
    rng = np.random.default_rng(0)
    samples = [{"y": rng.normal(size=(1, 10)), "age": rng.normal(size=(1, 8)), "id": np.array([n])} for n in range(20)]
    assert miss(samples, samples, min_top1=0.99) is None
    assert "similarity of 'age'" in miss(samples, changed(samples, lambda a: 0.7 * a, "age"), min_top1=0.99)
    assert "top-1 agreement 0.0%" in miss(samples, changed(samples, lambda a: a + 1, "id"), min_top1=0.99)


@pytest.mark.parametrize("channels_first", [True, False])
def test_a_segmenter_is_judged_by_the_class_of_each_pixel_and_a_small_class_counts(channels_first):
    rng = np.random.default_rng(0)
    classes = rng.choice(4, (10, 1, 48, 64), p=[0.6, 0.3, 0.095, 0.005])

    def logits(classes):
        scores = 5.0 * np.eye(4)[classes]
        return [{"y": np.moveaxis(own, -1, 1) if channels_first else own} for own in scores]

    without_the_small = logits(np.where(classes == 3, 0, classes))
    # Its scores lose to the background's, which is too little to move their cosine.
    faint = logits(classes)
    for own, own_classes in zip(faint, classes, strict=True):
        np.moveaxis(own["y"], 1 if channels_first else -1, -1)[own_classes == 3] = [3, 0, 0, 2.9]
    assert score(logits(classes), without_the_small, min_top1=0.99).top1 == pytest.approx(np.mean(classes != 3))
    for limits in ({"min_top1": 0.99}, {"min_cosine": 0.98}):
        assert miss(logits(classes), noisy(logits(classes), rng, 0.1), **limits) is None
        assert "class 3 of 'y' is 0.0000" in miss(logits(classes), faint, **limits)


def test_a_streams_bad_end_cannot_hide_behind_its_good_start():
    rng = np.random.default_rng(0)
    streams = [{"y": rng.random((400, 1, 1)), "next_state": rng.normal(size=(1, 1, 8))} for _ in range(4)]
    late = changed(streams, lambda y: np.concatenate([y[:-20], 1 - y[-20:]]))
    assert "80.0% in the last quarter of the streams" in miss(streams, late, STREAMS, min_top1=0.9)

    streams = [{"y": rng.normal(size=(400, 1, 16))} for _ in range(4)]
    assert "worst similarity of 'y'" in miss(
        streams, changed(streams, lambda y: y[-1].fill(0)), STREAMS, min_cosine=0.99
    )


def test_neighbours_are_those_of_the_pooled_embeddings():
    rng = np.random.default_rng(0)
    samples = [{"y": rng.normal(size=(1, rng.integers(3, 9), 16))} for _ in range(50)]
    rough = changed(samples, lambda y: y + rng.normal(0, 0.3, y.shape))

    def nearest(side):
        vectors = np.array([sample["y"][0].mean(0) / np.linalg.norm(sample["y"][0].mean(0)) for sample in side])
        return [set(np.argsort(-row)[1:11]) for row in vectors @ vectors.T]

    overlap = np.mean([len(a & b) / 10 for a, b in zip(nearest(samples), nearest(rough), strict=True)])
    assert score(samples, rough, min_neighbors=0.9).neighbors == pytest.approx(overlap) and overlap < 0.9
    assert "neighbour overlap" in miss(samples, rough, min_neighbors=0.9)
    assert score(samples[:10] * 5, noisy(samples[:10] * 5, rng, 1e-4), min_neighbors=0.9).neighbors == 1


def test_rows_of_varying_number_are_compared_by_what_they_hold():
    rng = np.random.default_rng(0)
    counts = rng.integers(40, 60, 12)
    samples = [{"points": rng.uniform(0, 640, (1, n, 2)), "y": rng.normal(size=(1, n, 32))} for n in counts]

    def kept(share):
        orders = [rng.permutation(n)[: round(share * n)] for n in counts]
        return [{name: a[:, order] for name, a in own.items()} for own, order in zip(samples, orders, strict=True)]

    assert miss(samples, noisy(kept(0.97), rng), min_cosine=0.99) is None
    assert miss(samples, noisy(kept(1), rng), min_cosine=0.99) is None
    assert "the share of the rows" in miss(samples, kept(0.6), min_cosine=0.99)
    assert miss(samples, changed(kept(0.97), lambda y: y + rng.normal(0, 0.5, y.shape)), min_cosine=0.99)


def test_speech_of_another_length_is_compared_by_its_spectra_and_tokens_by_their_edits():
    def tones(pitch, length):
        return [{"y": np.sin(np.arange(length + 100 * n) * (pitch + 0.01 * n))[None]} for n in range(4)]

    assert miss(tones(0.3, 8000), tones(0.3, 8130), min_cosine=0.98) is None
    assert miss(tones(0.3, 8000), tones(0.5, 8130), min_cosine=0.98)
    tokens = [{"y": np.arange(20)[None]}]
    assert score(tokens, changed(tokens, lambda y: y[:, 1:]), min_top1=0.9).top1 == 0.95


@pytest.mark.parametrize(("limits", "most"), [({"min_cosine": 0.99}, 1), ({"min_top1": 0.99}, 8)])
def test_a_clear_failure_ends_the_comparison(limits, most):
    scorer = scorer_of([GOOD] * 200, Gate(**limits))
    while not scorer.has_failed:
        scorer.add(GOOD, FLIPPED)
    assert scorer.seen == most and Gate(**limits).miss(scorer.score())
