"""A classifier of the handwritten digits that scikit-learn ships, with logits or with probabilities."""

from functools import cache

import numpy as np
from onnx import ModelProto
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from benchmarks.damage import conversions, graphs
from benchmarks.damage.judges.judge import Arrays
from benchmarks.damage.judges.single_call import TOP1_AGREEMENT
from benchmarks.damage.kind import COSINE, Kind

SAMPLES = 256
TOP1 = {"min_top1": "98%"}
NETWORK = """
    product = MatMul(pixels, weight1) summed = Add(product, bias1) hidden = Relu(summed)
    votes = MatMul(hidden, weight2) scores = Add(votes, bias2)
"""


@cache
def _weights_and_samples() -> tuple[Arrays, list[Arrays]]:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.data))
    pixels, labels = (digits.data[order] / 16).astype(np.float32), digits.target[order]
    fitted = MLPClassifier((64,), learning_rate_init=0.01, random_state=0).fit(pixels[SAMPLES:], labels[SAMPLES:])
    weights = dict(zip(("weight1", "weight2", "bias1", "bias2"), fitted.coefs_ + fitted.intercepts_, strict=True))
    return weights, [{"pixels": pixels[row : row + 1], "label": np.array(labels[row])} for row in range(SAMPLES)]


def _classifier(output: str, last_operator: str) -> tuple[ModelProto, list[Arrays]]:
    weights, samples = _weights_and_samples()
    body = f"{NETWORK} {output} = {last_operator}(scores)"
    return graphs.parse("float[1, 64] pixels", f"float[1, 10] {output}", body, **weights), samples


def logit_classifier() -> Kind:
    model, samples = _classifier("logits", "Identity")
    good = {"int8_dynamic": conversions.int8_dynamic(model), "int8": conversions.int8_static(model, samples)}
    limit = np.quantile([sample["pixels"].mean() for sample in samples], 0.88)
    overflow = """
        ink = ReduceMean(pixels) heavy = Greater(ink, limit)
        wrapped = Neg(before) after = Where(heavy, wrapped, before)"""
    damaged = {
        "swapped_classes": graphs.reordered(model, "scores", 1, [0, 1, 2, 8, 4, 5, 6, 7, 3, 9]),
        "clipped_logits": graphs.splice(model, "scores", "after = Min(before, ceiling)", ceiling=-1.0),
        "overflow_in_heavy_digits": graphs.splice(model, "scores", overflow, limit=limit),
        "weights_of_2_bits": graphs.rounded(model, 2),
    }
    return Kind(model, samples, TOP1_AGREEMENT, [TOP1, COSINE], good, damaged)


def probability_classifier() -> Kind:
    model, samples = _classifier("probabilities", "Softmax")
    good = {"int8_weights": conversions.weight_only(model, 8), "fp16": conversions.fp16(model)}
    damaged = {
        "class_lost": graphs.shifted(model, "scores", -40 * (np.arange(10) == 5)),
        "noisy_weights": graphs.noisy(model, 0.7),
        "clipped_activations": graphs.clipped(model, "hidden", 0.3),
    }
    return Kind(model, samples, TOP1_AGREEMENT, [TOP1, {"metric": "accuracy", "max_drop": "2%"}], good, damaged)
