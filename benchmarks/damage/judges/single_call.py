"""The metrics of segmenters, embedders, classifiers and regressions, which answer a sample in one call."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper

from benchmarks.damage.judges.judge import Arrays, Judge, run_all

NEIGHBOURS = 10


def _first_outputs(model: ModelProto, samples: list[Arrays]) -> list[NDArray[Any]]:
    return [outputs[model.graph.output[0].name][0] for outputs in run_all(model, samples)]


def _pixel_classes(model: ModelProto, samples: list[Arrays]) -> NDArray[Any]:
    maps = np.stack(_first_outputs(model, samples))
    return np.asarray(maps[:, 0] > 0.5 if maps.shape[1] == 1 else maps.argmax(1))


def _mean_iou(original: ModelProto, variant: ModelProto, samples: list[Arrays]) -> float:
    expected, found = _pixel_classes(original, samples), _pixel_classes(variant, samples)
    masks = [(expected == label, found == label) for label in np.unique(expected)]
    return float(np.mean([(one & other).sum() / (one | other).sum() for one, other in masks]))


def _neighbours(model: ModelProto, samples: list[Arrays]) -> list[set[int]]:
    """Each sample's nearest others by cosine. Token outputs are pooled by their mean."""
    vectors = np.stack([np.atleast_2d(output).mean(0) for output in _first_outputs(model, samples)]).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -np.inf)
    return [set(row[:NEIGHBOURS]) for row in np.argsort(-similarity)]


def _neighbour_recall(original: ModelProto, variant: ModelProto, samples: list[Arrays]) -> float:
    pairs = zip(_neighbours(original, samples), _neighbours(variant, samples), strict=True)
    return float(np.mean([len(expected & found) for expected, found in pairs])) / NEIGHBOURS


def _top1_agreement(original: ModelProto, variant: ModelProto, samples: list[Arrays]) -> float:
    expected, found = (np.argmax(_first_outputs(model, samples), axis=1) for model in (original, variant))
    return float(np.mean(expected == found))


def _worst_head_error(original: ModelProto, variant: ModelProto, samples: list[Arrays]) -> float:
    """The worst of the predicted quantities' RMS errors, each over its standard deviation among the samples."""
    expected, found = (
        np.array([np.concatenate(list(outputs.values()), axis=None) for outputs in run_all(model, samples)], float)
        for model in (original, variant)
    )
    return float(np.max(np.sqrt(np.mean((found - expected) ** 2, axis=0)) / expected.std(0)))


def _seeded(model: ModelProto) -> ModelProto:
    copy = deepcopy(model)
    for node in copy.graph.node:
        if node.op_type.startswith("Random"):
            node.attribute.append(helper.make_attribute("seed", 1.0))
    return copy


def _waveform_error(original: ModelProto, variant: ModelProto, samples: list[Arrays]) -> float:
    """The RMS error over the signal's, where both models draw the same random numbers."""
    expected, found = (np.concatenate(_first_outputs(_seeded(model), samples)) for model in (original, variant))
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


MEAN_IOU = Judge("mean IoU", _mean_iou, good=0.97, damaged=0.85)
NEIGHBOUR_RECALL = Judge("neighbour recall", _neighbour_recall, good=0.97, damaged=0.85)
TOP1_AGREEMENT = Judge("top-1 agreement", _top1_agreement, good=0.99, damaged=0.92)
HEAD_ERROR = Judge("worst head's error", _worst_head_error, good=0.03, damaged=0.25)
WAVEFORM_ERROR = Judge("waveform error", _waveform_error, good=0.03, damaged=0.25)
