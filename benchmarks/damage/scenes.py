"""Pictures of coloured rectangles, and small convolutional networks that are fitted to find them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from benchmarks.damage.judges.judge import Arrays

SIDE, STRIDE = 96, 8
GRID = SIDE // STRIDE
COLOURS = np.array([(0.9, 0.1, 0.1), (0.1, 0.9, 0.1), (0.1, 0.1, 0.9), (0.9, 0.9, 0.1)])
CLASSES = len(COLOURS)
SPOT_CLASS = CLASSES + 1
CENTRES = (np.stack(np.meshgrid(np.arange(GRID), np.arange(GRID))) + 0.5) * STRIDE

DETECTOR_TRUNK = """
    sum1 = Conv<strides=[4, 4]>(images, weight1, bias1) features1 = Relu(sum1)
    sum2 = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(features1, weight2, bias2) features2 = Relu(sum2)
    sum3 = Conv<pads=[1, 1, 1, 1]>(features2, weight3, bias3) features3 = Relu(sum3)
    sum4 = Conv<pads=[1, 1, 1, 1]>(features3, weight4, bias4) features4 = Relu(sum4)
    head = Conv(features4, weight5, bias5)
"""
SEGMENTER_TRUNK = """
    sum1 = Conv<pads=[1, 1, 1, 1]>(images, weight1, bias1) features1 = Relu(sum1)
    sum2 = Conv(features1, weight2, bias2) features2 = Relu(sum2)
    head = Conv(features2, weight3, bias3)
"""


@dataclass(frozen=True)
class Scene:
    pixels: NDArray[Any]
    objects: NDArray[Any]
    """Rows of left, top, right, bottom, opacity and class."""
    pixel_classes: NDArray[Any]
    """The background is 0, and `SPOT_CLASS` is one small white spot."""


def _scene(rng: np.random.Generator) -> Scene:
    """One to four objects, each somewhere in a quarter of its own."""
    pixels, pixel_classes = np.full((SIDE, SIDE, 3), rng.uniform(0.3, 0.55)), np.zeros((SIDE, SIDE), np.int64)
    objects, half = [], SIDE // 2
    for quarter in rng.permutation(4)[: rng.integers(1, 5)]:
        size, label, opacity = rng.integers(16, 34, 2), rng.integers(CLASSES), rng.uniform(0.55, 0.95)
        left, top = half * np.array(divmod(quarter, 2)) + rng.integers(2, half - size - 1)
        area = np.s_[top : top + size[1], left : left + size[0]]
        pixels[area] += opacity * (COLOURS[label] - pixels[area])
        pixel_classes[area] = label + 1
        objects.append((left, top, left + size[0], top + size[1], opacity, label))
    row, column = rng.integers(SIDE - 5, size=2)
    spot = np.s_[row : row + 5, column : column + 5]
    pixels[spot], pixel_classes[spot] = 0.95, SPOT_CLASS
    pixels += rng.normal(0, 0.03, pixels.shape)
    return Scene(pixels.clip(0, 1).transpose(2, 0, 1).astype(np.float32), np.array(objects), pixel_classes)


def scenes(seed: int, count: int) -> list[Scene]:
    rng = np.random.default_rng(seed)
    return [_scene(rng) for _ in range(count)]


def pictures() -> list[Arrays]:
    """The samples, which no network was fitted on."""
    return [{"images": scene.pixels[None]} for scene in scenes(seed=1, count=96)]


def _fit(
    shapes: list[tuple[int, int, int, int, int]],
    images: NDArray[Any],
    targets: NDArray[Any],
    loss: Callable[[Any, Any], Any],
    steps: int,
) -> Arrays:
    """Fits convolutions with a ReLU between them. A shape is channels in and out, kernel, stride and padding."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    layers = [torch.nn.Conv2d(*shape) for shape in shapes]
    network = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.ReLU())))[:-1]
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for batch in np.random.default_rng(0).integers(len(images), size=(steps, 16)):
        optimizer.zero_grad()
        loss(network(torch.from_numpy(images[batch])), torch.from_numpy(targets[batch])).backward()
        optimizer.step()
        schedule.step()
    numbered = enumerate(layers, start=1)
    return {f"{name}{n}": array.detach().numpy() for n, layer in numbered for name, array in layer.named_parameters()}


def _anchor_targets(scene: Scene) -> NDArray[Any]:
    """Several anchors answer for each object, as in YOLO, and its score falls with their distance from its centre."""
    targets = np.zeros((5 + CLASSES, GRID, GRID), np.float32)
    for *corners, opacity, label in scene.objects:
        start, end = np.reshape(corners, (2, 2, 1, 1))
        distance = np.linalg.norm(CENTRES - (start + end) / 2, axis=0) / STRIDE
        near = distance < 1.3
        targets[:4, near] = np.concatenate([CENTRES - start, end - CENTRES])[:, near] / STRIDE
        targets[4, near] = targets[5 + int(label), near] = opacity * np.exp(-0.6 * distance[near] ** 2)
    return targets


def _detector_loss(head: Any, targets: Any) -> Any:
    box_error = (head[:, :4] - targets[:, :4]).abs().mean(1)[targets[:, 4] > 0].mean()
    return box_error + 20 * functional.binary_cross_entropy_with_logits(head[:, 4:], targets[:, 4:])


@cache
def detector_weights() -> Arrays:
    """The channels of `head` are the distances to a box's four sides, the objectness, and the classes."""
    training = scenes(seed=0, count=600)
    shapes = [(3, 16, 4, 4, 0), (16, 24, 3, 2, 1), (24, 32, 3, 1, 1), (32, 32, 3, 1, 1), (32, 5 + CLASSES, 1, 1, 0)]
    images, targets = np.stack([each.pixels for each in training]), np.stack(list(map(_anchor_targets, training)))
    return _fit(shapes, images, targets, _detector_loss, steps=1500)


@cache
def segmenter_weights() -> Arrays:
    training = scenes(seed=0, count=200)
    shapes = [(3, 12, 3, 1, 1), (12, 12, 1, 1, 0), (12, SPOT_CLASS + 1, 1, 1, 0)]
    images = np.stack([each.pixels[:, ::2, ::2] for each in training])
    targets = np.stack([each.pixel_classes[::2, ::2] for each in training])
    return _fit(shapes, images, targets, functional.cross_entropy, steps=1000)
