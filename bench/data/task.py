"""From labels and a model's output to a Task: which metric applies, and which class each label is."""

import math
from collections import defaultdict
from collections.abc import Sequence

import onnx

from bench.core.errors import BenchError, first_few, suggest
from bench.core.request import GENERATED
from bench.core.task import TASK_METRICS, Task
from bench.data.labels import Labels
from bench.data.model_files import CONFIG, VOCABULARY, ModelFiles
from bench.data.rows import as_number, folded
from bench.scenario.model import ModelInput

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
# More scores than this, with no names and fewer labels than a tenth of them, are more likely an embedding.
EMBEDDING_WIDTH = 63


def task_of(labels: Labels, outputs: Sequence[ModelInput], files: ModelFiles) -> tuple[Task, str]:
    """And how the labels were read, in words. Raises BenchError where they do not fit the model."""
    scenario = files.source.scenario
    asked = scenario.accuracy.task_metric if scenario.accuracy else None
    if scenario.generate:
        return _of_texts(labels, asked, GENERATED, ()), "are texts"
    output = next((entry for entry in outputs if entry.name == "logits"), outputs[0])
    is_float, inner = output.elem_type in FLOATS, [dim for dim in (output.dims or ())[1:] if dim != 1]
    if is_float and len(inner) == 2 and not scenario.tokenizer and (tokens := _vocabulary(files)):
        return _of_texts(labels, asked, output.name, tokens), f"are texts, decoded by {VOCABULARY}"
    if output.elem_type == onnx.TensorProto.STRING or (
        output.kind == "sequence" and as_number(labels.values[0]) is None
    ):
        if asked == "wer":
            return _of_texts(labels, asked, output.name, ()), "are texts"
        names = tuple(map(folded, labels.values))
        return Task(metric=asked or "accuracy", output=output.name, labels=names), "are the model's own names"
    if asked == "wer" or (is_float and inner[1:]):
        held = "text, or scores for the tokens of a vocab.json" if asked == "wer" else "one class or number per sample"
        raise _misfit(
            labels, f"output '{output.name}' is not {held}", "Score it with `accuracy.metric: FILE.py:FUNCTION`"
        )
    numbers = [as_number(label) for label in labels.values]
    odd = [
        label
        for label, number in zip(labels.values, numbers, strict=True)
        if number is None or not math.isfinite(number)
    ]
    if 0 < len(odd) < len(numbers) / 2:
        raise _misfit(labels, f"most are numbers, and one is {odd[0]!r}", "Correct it")
    are_numbers = not odd
    is_single = is_float and output.dims is not None and not inner and not _is_bare_row(output)
    are_classes = are_numbers and all(
        number in (0, 1) if is_single else number == int(number or 0) for number in numbers
    )
    if asked == "mae" or (not asked and are_numbers and not are_classes):
        if not are_numbers or (inner and isinstance(inner[0], int)):
            raise _misfit(labels, "mean absolute error needs one number per sample, on both sides", "Check `labels`")
        return Task(metric="mae", output=output.name, labels=tuple(map(str, numbers))), "are numbers"
    last = (output.dims or [None])[-1] if _is_bare_row(output) else next(iter(inner), None)
    count = 2 if is_single else last if is_float and isinstance(last, int) else None
    classes, how = _numbered(labels, count, is_float) if are_classes else _named(labels, count, files)
    if not (asked or scenario.labels) and (count or 0) > EMBEDDING_WIDTH and are_classes and max(classes) < count // 10:  # type: ignore[operator]
        raise _misfit(labels, f"output '{output.name}' has {count:,} values", "Name them as `labels` if they do fit")
    task = Task(metric=asked or "accuracy", output=output.name, labels=tuple(map(str, classes)), classes=count)
    return task.replace(is_probability=output.is_probability), how


def _is_bare_row(output: ModelInput) -> bool:
    """Scores with no batch axis."""
    return output.dims is not None and len(output.dims) == 1 and isinstance(output.dims[0], int) and output.dims[0] > 1


def _misfit(labels: Labels, problem: str, step: str) -> BenchError:
    return BenchError("bad_labels", f"The labels ({labels.origin}) do not fit the model: {problem}. {step}.")


def _of_texts(labels: Labels, asked: str | None, output: str, vocabulary: tuple[str, ...]) -> Task:
    if asked not in (None, "wer"):
        raise _misfit(labels, f"it writes text, which has no {TASK_METRICS[asked or ''].label}", "Use `metric: wer`")
    return Task(metric="wer", output=output, labels=tuple(labels.values), vocabulary=vocabulary)


def _vocabulary(files: ModelFiles) -> tuple[str, ...]:
    """Of a CTC model: what each token writes. Special ones, the blank among them, write nothing."""
    tokens = {index: token for token, index in files.settings(VOCABULARY).items() if isinstance(index, int)}
    if (
        not {"|", " ", "\N{LOWER ONE EIGHTH BLOCK}"} & {*tokens.values()}
        or "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}" in tokens.values()
    ):
        return ()
    written = (tokens.get(index, "") for index in range(len(tokens)))
    spaces = str.maketrans("|\N{LOWER ONE EIGHTH BLOCK}", "  ")
    return tuple("" if token[1:] and token[0] in "<[" else token.translate(spaces) for token in written)


def _numbered(labels: Labels, count: int | None, are_positions: bool) -> tuple[list[int], str]:
    classes = [int(as_number(label) or 0) for label in labels.values]
    if are_positions and (odd := [own for own in classes if not 0 <= own < (count or math.inf)]):
        has = f"its classes are 0 to {count - 1}" if count else "its classes count from 0"
        raise _misfit(labels, f"one is {odd[0]}, and {has}", "Number them as the model does")
    return classes, "are the classes' numbers"


def _named(labels: Labels, count: int | None, files: ModelFiles) -> tuple[list[int], str]:
    known, names = _class_numbers(files), labels.names or tuple(sorted({*labels.values}))
    unknown = [name for name in dict.fromkeys(labels.values) if folded(name) not in known]
    if not unknown:
        for name in (name for name in labels.values if len(known[folded(name)]) > 1):
            raise _misfit(
                labels, f"'{name}' names classes {first_few(map(str, known[folded(name)]))}", "Use its number"
            )
        return [known[folded(name)][0] for name in labels.values], "are names from the model's id2label"
    # The order of torchvision's ImageFolder and of scikit-learn's LabelEncoder.
    if len(names) == count and not any(folded(name) in known for name in names):
        order = first_few(f"{name} is {number}" for number, name in enumerate(names))
        return [names.index(name) for name in labels.values], f"are numbered in sorted order: {order}"
    if known:
        hint = suggest(folded(unknown[0]), known).partition("Choose from")[0] or f"It has {first_few(known)}."
        raise _misfit(labels, f"its id2label has no '{unknown[0]}'", hint.rstrip(".?").replace("Did you mean", "Try"))
    step = f"Use the classes' numbers, or put a {CONFIG} with `id2label` beside the model"
    raise _misfit(labels, f"the class number of '{unknown[0]}' is unknown", step)


def _class_numbers(files: ModelFiles) -> dict[str, list[int]]:
    """By a class's whole name, or else by one of the names that it lists, as in 'tench, Tinca tinca'."""
    listed = files.settings(CONFIG).get("id2label")
    whole, parts = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for number, name in listed.items() if isinstance(listed, dict) else ():
        if number.isdecimal():
            whole[folded(str(name))].append(int(number))
            for part in dict.fromkeys(map(folded, str(name).split(","))):
                parts[part].append(int(number))
    return {**parts, **whole}
