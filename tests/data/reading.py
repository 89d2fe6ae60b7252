"""Small models that take real data, and what bench makes of a scenario's data."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from onnx import TensorProto

from bench.core.progress import Notices, Progress
from bench.core.workload import Workload
from bench.scenario.loader import Origin, source_of
from tests import models
from tests.conftest import prepare
from tests.models import FLOAT, INT64, node, tensor

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", ","]


@dataclass
class Read:
    workload: Workload
    warnings: dict

    @property
    def feeds(self):
        """In the order of the data."""
        files = sorted(self.workload.scored_feeds or self.workload.feeds)
        return [dict(zip(self.workload.input_names, np.load(file).values(), strict=True)) for file in files]

    @property
    def arrays(self):
        return [next(iter(feed.values())) for feed in self.feeds]

    @property
    def labels(self):
        return [label for _, label in sorted(zip(self.workload.scored_feeds, self.workload.task.labels, strict=True))]

    @property
    def said(self):
        return " ".join(self.workload.preparation)


def read(model, **keys):
    notices, folder = Notices(Progress()), model.parent
    source = source_of({"model": model.name, **keys}, Origin(base=folder))
    inputs = Path(mkdtemp(dir=folder, prefix="."))
    prepared = prepare(source, inputs, notices, with_labels=True)
    return Read(prepared.workload, {notice.code: notice.message for notice in notices.all})


def taking(folder, classes=3, **inputs):
    """A model with these inputs, each a shape or a shape and a type. It is only read."""
    entries = [tensor(name, *(own if isinstance(own, tuple) else (own, FLOAT))) for name, own in inputs.items()]
    return models.save(
        folder / "m.onnx", [node("Identity", [entries[0].name], ["y"])], entries, [tensor("y", ["n", classes])]
    )


def text_model(folder, length="s"):
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    shape = (["b", length], INT64)
    return taking(folder, 2, input_ids=shape, attention_mask=shape, token_type_ids=shape)


def colour_classifier(folder):
    """Red, green or blue: whichever an image has most of."""
    weight = np.zeros((16, 3, 3, 3), np.float32)
    weight[range(3), range(3)] = 1 / 9
    nodes = [
        node("Conv", ["pixels", "w"], ["c"]),
        node("GlobalAveragePool", ["c"], ["p"]),
        node("Flatten", ["p"], ["f"]),
    ]
    nodes.append(node("MatMul", ["f", "pick"], ["logits"]))
    (folder / "config.json").write_text(json.dumps({"id2label": {0: "red", 1: "green, verdant", 2: "blue"}}))
    weights = {"w": weight, "pick": np.eye(16, 3, dtype=np.float32)}
    return models.save(
        folder / "m.onnx", nodes, [tensor("pixels", ["n", 3, 16, 16])], [tensor("logits", ["n", 3])], weights
    )


STRING = TensorProto.STRING
