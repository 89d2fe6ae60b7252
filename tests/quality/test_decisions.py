"""What users decide from the outputs can be lost while the values stay alike."""

import numpy as np
import pytest

import bench
from bench.core.accuracy import Gate
from bench.core.workload import InputNote, Samples, Shape, Workload
from bench.quality.scoring import Scorer
from tests import models
from tests.models import node, tensor
from tests.quality import cases
from tests.quality.judging import changed, miss, noisy, score, structure_of
from tests.quality.test_detections import ROWS, anchors, scenes
from tests.quality.test_tolerance import difference


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_end_of_an_answer_must_agree_as_its_start_does(rng):
    def answer(start):
        first, last = rng.normal(-6, 1, (2, 1, 96))
        first[0, start], last[0, [start + 2, start + 7]] = 6, (6, 5.5)
        return {"begins": first, "ends": last}

    expected = [answer(start) for start in range(40)]
    actual = changed(expected, lambda ends: np.minimum(ends, 11 - ends), "ends")
    assert miss(expected, actual, min_top1=0.99) == "top-1 agreement 0.0% in 'ends' is below 99.0%"
    assert miss(expected, noisy(expected, rng), min_top1=0.99) is None


def test_padding_does_not_count_as_agreement(rng, tmp_path):
    feeds = [str(tmp_path / "feed.npz")] * 20
    np.savez(feeds[0], (np.arange(100) < 10)[None].astype(int))
    mask = InputNote(name="attention_mask", dtype="int64", shape=(1, 100), values="")
    workload = Workload(shapes=(Shape(label="", inputs=(mask,), feeds=tuple(feeds)),))
    expected = [{"y": rng.normal(size=(1, 100, 5))} for _ in feeds]
    scorer = Scorer(Gate(min_top1=0.99), structure_of(expected, workload), Samples(feeds, feeds))
    for sample in expected:
        other = sample["y"].copy()
        other[0, 0] = np.roll(other[0, 0], 1)
        scorer.add(sample, {"y": other})
    assert scorer.score().top1 == pytest.approx(0.9)


def test_a_multi_label_model_must_keep_its_lesser_labels(rng):
    expected = [{"y": rng.permutation([0.99, 0.65, 0.62, *[0.01] * 17])[None]} for _ in range(40)]
    lesser_lost = changed(expected, lambda y: np.where(y < 0.9, 0.75 * y, y))
    assert "the F1 of the scores above 0.5 in 'y' is 0.5000" in miss(expected, lesser_lost, min_top1=0.99)
    assert miss(expected, noisy(expected, rng, 0.002), min_top1=0.99) is None


def test_large_objects_do_not_hide_the_loss_of_small_ones_in_other_pictures(rng):
    def picture(side, margin):
        lead = rng.normal(-4, 0.2, (64, 64))
        lead[8 : 8 + side, 8 : 8 + side] = margin
        return {"y": np.stack([-lead, lead])[None]}

    expected = [picture(36, 4) for _ in range(10)] + [picture(5, 0.4) for _ in range(30)]
    fainter = changed(expected, lambda y: y + np.reshape([0.5, -0.5], (2, 1, 1)))
    assert "the share of the regions of 'y' that stay is 0.2500" in miss(expected, fainter, min_top1=0.99)


def test_keypoints_are_judged_at_the_scale_of_their_box(rng):
    def pose(objects, reach):
        boxes, scores = anchors(objects)
        shares = np.random.default_rng(3).uniform(-reach, reach, (ROWS, 6, 2))
        points = boxes[:, None, :2] + shares * boxes[:, None, 2:]
        return {"output0": np.c_[boxes, scores, points.reshape(ROWS, -1)].T[None]}

    expected, nearly, collapsed = ([pose(objects, reach) for objects in scenes()] for reach in (0.5, 0.47, 0))
    assert "the share of the keypoints that stay in place" in miss(expected, collapsed, min_detections=0.95)
    assert miss(expected, nearly, min_detections=0.95) is None


def test_classes_that_are_each_too_rare_to_judge_are_judged_together():
    def rows(rare):
        return {"output0": np.array([[[50 * n, 20, 50 * n + 40, 60, 0.9 - n / 99, 0] for n in range(12)] + rare])}

    expected = [rows([[10, 200, 60, 260, 0.7, 1 + picture]]) for picture in range(20)]
    actual = [rows([]) for _ in expected]
    assert "the F1 of the rare classes of 'output0' is 0.0000" in miss(expected, actual, min_detections=0.95)
    assert "largest error 0 in the matched rows" in str(score(expected, actual, min_detections=0.95))


@pytest.mark.parametrize(("mean", "spread", "bias", "least"), [(288, 6, 2, 0.999), (0.05, 0.01, 0.006, 0.98)])
def test_a_bias_is_judged_beside_the_variation(rng, mean, spread, bias, least):
    expected = [{"y": value} for value in rng.normal(mean, spread, (100, 1, 1))]
    assert "around its mean" in miss(expected, changed(expected, lambda y: y + bias), min_cosine=least)
    assert miss(expected, changed(expected, lambda y: y + bias / 10), min_cosine=least) is None


def test_pixels_in_uint8_are_measures_and_a_map_of_classes_is_not(rng):
    for levels, passes in ((250, True), (20, False)):
        expected = [{"y": rng.integers(levels, size=(1, 3, 32, 32), dtype=np.uint8)} for _ in range(8)]
        assert (miss(expected, changed(expected, lambda y: y | 1), max_error=2) is None) == passes


def test_the_tolerance_follows_the_range_of_values_around_a_large_offset(rng):
    anomaly = rng.normal(0, 20, 50).astype("f")
    assert difference(101325 + anomaly, 101325 + anomaly / 2)
    assert difference(101325 + anomaly, 101325.05 + anomaly) is None


def test_compare_holds_outputs_to_a_gate_that_is_stricter_than_the_tolerance(scenario, tmp_path):
    def side(name, factor):
        shapes = [tensor("x", [32, 128])], [tensor("y", [32, 128])]
        model = models.save(tmp_path / f"{name}.onnx", [node("Mul", ["x", "k"], ["y"])], *shapes, {"k": factor})
        return scenario(f"{name}.json", model=model, data=data, accuracy={"max_error": 0.1})

    data = cases.samples(tmp_path, 32, cases.rows)
    found = bench.compare(side("old", np.float32(1000)), side("new", np.float32(1000.5)))
    assert not found.outputs.changed and "is above 0.1" in found.quality.problem
