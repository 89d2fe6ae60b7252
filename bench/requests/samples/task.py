"""From labels and a model's output to a Task: which metric applies, and which class each label is."""

import math
from collections.abc import Sequence
from difflib import get_close_matches

import onnx

from bench.core.errors import BenchError, first_few
from bench.core.task import GENERATED, TASK_METRICS, Task
from bench.requests.samples.class_names import ClassNames, loose, plain
from bench.requests.samples.labels import Labels
from bench.requests.samples.model_files import CONFIG, VOCABULARY, ModelFiles
from bench.requests.samples.numbers import is_finite, is_number
from bench.scenario.model import ModelInput

FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
# More scores than this, with no names and fewer labels than a tenth of them, are more likely an embedding.
EMBEDDING_WIDTH = 63


def task_of(labels: Labels, outputs: Sequence[ModelInput], files: ModelFiles) -> tuple[Task, str]:
    """Make the Task, and say how the labels were read. Raises BenchError where they do not fit the model."""
    scenario = files.source.scenario
    asked = scenario.accuracy.task_metric if scenario.accuracy else None
    if scenario.generate:
        return _of_texts(labels, asked, GENERATED, ()), "are texts"
    output = next((entry for entry in outputs if entry.name == "logits"), outputs[0])
    is_float, inner = output.elem_type in FLOATS, [dim for dim in (output.dims or ())[1:] if dim != 1]
    if is_float and len(inner) == 2 and not scenario.tokenizer and (tokens := _vocabulary(files)):
        return _of_texts(labels, asked, output.name, tokens), f"are texts, decoded by {VOCABULARY}"
    has_named_scores = output.kind == "sequence" and (output.class_names or not is_number(labels.values[0]))
    if output.elem_type == onnx.TensorProto.STRING or has_named_scores:
        if asked == "wer":
            return _of_texts(labels, asked, output.name, ()), "are texts"
        names, how = _as_the_model_spells(labels, output.class_names)
        return Task(metric=asked or "accuracy", output=output.name, labels=names), how
    if asked == "wer" or (is_float and inner[1:]):
        held = "text, or scores for the tokens of a vocab.json" if asked == "wer" else "one class or number per sample"
        step = "Score it with `accuracy.metric: FILE.py:FUNCTION`"
        raise _misfit(labels, f"output '{output.name}' is not {held}", step)
    known = _id2label(files)
    odd = [label for label in labels.values if not is_finite(label)]
    if 0 < len(odd) < len(labels.each) / 2 and not all(map(known.find, {*labels.values})):
        raise _misfit(labels, f"most are numbers, and one is {odd[0]!r}", "Correct it")
    are_numbers = not odd
    numbers = [label.number() for label in labels.each] if are_numbers else []
    is_single = is_float and output.dims is not None and not inner and not _is_bare_row(output)
    are_classes = are_numbers and all(number in (0, 1) if is_single else number == int(number) for number in numbers)
    if asked == "mae" or (not asked and are_numbers and not are_classes):
        if not are_numbers or (inner and isinstance(inner[0], int)):
            raise _misfit(labels, "mean absolute error needs one number per sample, on both sides", "Check `labels`")
        return Task(metric="mae", output=output.name, labels=tuple(map(str, numbers))), "are numbers"
    width = (output.dims or [None])[-1] if _is_bare_row(output) else next(iter(inner), None)
    count = width if is_float and isinstance(width, int) else None
    if is_single:
        count = 2
    offset: int | None = scenario.label_offset or 0
    if are_classes and not _are_names(labels, count, known, scenario.label_offset):
        classes, how = _numbered(labels, count, is_float, offset or 0)
    elif all(map(known.find, {*labels.values})):
        classes = [int(_one_class(labels, label, known) or 0) for label in labels.values]
        how, offset = "are names from the model's id2label", None
    else:
        classes, how = _in_sorted_order(labels, _unlisted_names(labels, count, known, offset or 0), offset or 0)
    if (
        not (asked or scenario.labels)
        and count
        and count > EMBEDDING_WIDTH
        and are_classes
        and max(classes) < count // 10
    ):
        raise _misfit(labels, f"output '{output.name}' has {count:,} values", "Name them as `labels` if they do fit")
    task = Task(metric=asked or "accuracy", output=output.name, labels=tuple(map(str, classes)), classes=count)
    return task.replace(is_probability=output.is_probability, label_offset=offset), how


def _is_bare_row(output: ModelInput) -> bool:
    """Whether the output is a row of scores with no batch axis."""
    return output.dims is not None and len(output.dims) == 1 and isinstance(output.dims[0], int) and output.dims[0] > 1


def _misfit(labels: Labels, problem: str, step: str) -> BenchError:
    return BenchError("bad_labels", f"The labels ({labels.origin}) do not fit the model: {problem}. {step}.")


def _of_texts(labels: Labels, asked: str | None, output: str, vocabulary: tuple[str, ...]) -> Task:
    if asked not in (None, "wer"):
        raise _misfit(labels, f"it writes text, which has no {TASK_METRICS[asked or ''].label}", "Use `metric: wer`")
    return Task(metric="wer", output=output, labels=tuple(labels.values), vocabulary=vocabulary)


def _vocabulary(files: ModelFiles) -> tuple[str, ...]:
    """What each token of a CTC model writes. Special tokens, the blank among them, write nothing."""
    tokens = {index: token for token, index in files.settings(VOCABULARY).items() if isinstance(index, int)}
    has_separator = {"|", " ", "\N{LOWER ONE EIGHTH BLOCK}"} & {*tokens.values()}
    if not has_separator or "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}" in tokens.values():
        return ()
    written = (tokens.get(index, "") for index in range(len(tokens)))
    spaces = str.maketrans("|\N{LOWER ONE EIGHTH BLOCK}", "  ")
    return tuple("" if token[1:] and token[0] in "<[" else token.translate(spaces) for token in written)


def _as_the_model_spells(labels: Labels, class_names: Sequence[str]) -> tuple[tuple[str, ...], str]:
    """Spell the labels as the model names its classes. A label that is none of its names stays as it is."""
    known = ClassNames((name, name) for name in class_names)
    found = {label: _one_class(labels, label, known) for label in dict.fromkeys(labels.values)}
    how = "are the model's own names"
    if class_names and (unknown := [repr(label) for label, name in found.items() if name is None]):
        how += f", but for {first_few(unknown)}, which it does not have and so never gets right"
    return tuple(found[label] or label for label in labels.values), how


def _one_class(labels: Labels, label: str, known: ClassNames) -> str | None:
    found = known.find(label)
    if len(found) > 1:
        step = "Spell it exactly as the model does, or use its number"
        raise _misfit(labels, f"'{label}' could be any of the classes {first_few(found)}", step)
    return found[0] if found else None


def _are_names(labels: Labels, count: int | None, known: ClassNames, offset: int | None) -> bool:
    """Whether labels that are whole numbers are the names of classes, as 1 to 5 stars can be."""
    found = {label: known.find(label) for label in dict.fromkeys(labels.values)}
    numbers = {label.text: int(label.number()) for label in labels.each}
    moved = [label for label, own in found.items() if own != [str(numbers[label])]]
    if offset is not None or not all(found.values()) or not moved:
        return False
    if all(0 <= number < (count or math.inf) for number in numbers.values()):
        named = f"the name that id2label has for class {found[moved[0]][0]}"
        problem = f"{moved[0]} could be that class's number, or {named}"
        raise _misfit(labels, problem, "Use the classes' numbers, and give `label_offset: 0` to say so")
    return True


def _numbered(labels: Labels, count: int | None, are_positions: bool, offset: int) -> tuple[list[int], str]:
    classes = [int(label.number()) + offset for label in labels.each]
    end = count or math.inf
    if are_positions and (odd := [own for own in classes if not 0 <= own < end]):
        has = f"its classes are 0 to {count - 1}" if count else "its classes count from 0"
        step = "Number them as the model does"
        if all(1 <= own <= end for own in classes):
            step += f", or give `label_offset: {offset - 1}` if they are off by one"
        moved = f" with `label_offset: {offset}`" if offset else ""
        raise _misfit(labels, f"one is {odd[0]}{moved}, and {has}", step)
    return classes, f"are the classes' numbers, moved by {offset:+}" if offset else "are the classes' numbers"


def _unlisted_names(labels: Labels, count: int | None, known: ClassNames, offset: int) -> list[str]:
    """The labels' names in sorted order, if the model has none of them and as many classes."""
    names = [*map(plain, labels.names or sorted({*labels.values}))]
    if offset >= 0 and len(names) + offset == count and not any(map(known.find, names)):
        return names
    unknown = [label for label in labels.values if not known.find(label)]
    if known.exact:
        close = get_close_matches(loose(unknown[0]), {loose(name): name for name in known.exact}, n=1)
        step = f"Try '{close[0]}'" if close else f"It has {first_few(known.exact)}"
        raise _misfit(labels, f"its id2label has no '{unknown[0]}'", step)
    step = f"Use the classes' numbers, or put a {CONFIG} with `id2label` beside the model"
    if len(names) + 1 == count:
        step += ". If its class 0 is a background and the others are in sorted order, give `label_offset: 1`"
    raise _misfit(labels, f"the class number of '{unknown[0]}' is unknown", step)


def _in_sorted_order(labels: Labels, names: list[str], offset: int) -> tuple[list[int], str]:
    """Number the classes in sorted order, as torchvision's ImageFolder and scikit-learn's LabelEncoder do."""
    spelled: dict[str, str] = {}
    for name in names:
        if not labels.names and (other := spelled.setdefault(loose(name), name)) != name:
            step = "Spell each class in one way, or use the classes' numbers"
            raise _misfit(labels, f"'{other}' and '{name}' could be one class or two", step)
    numbers = {name: number for number, name in enumerate(names, offset)}
    order = first_few(f"{name} is {number}" for name, number in numbers.items())
    return [numbers[label] for label in labels.values], f"are numbered in sorted order: {order}"


def class_order(first: ModelFiles, other: ModelFiles) -> list[int] | None:
    """For each class of the first model, its number in another that has the same ones in another order."""
    numbers = [{loose(name): int(number) for name, number in _listed_classes(files)} for files in (first, other)]
    are_whole = all(sorted(own.values()) == [*range(len(own))] for own in numbers)
    if not are_whole or numbers[0].keys() != numbers[1].keys() or numbers[0] == numbers[1]:
        return None
    return [numbers[1][name] for name in sorted(numbers[0], key=numbers[0].__getitem__)]


def _listed_classes(files: ModelFiles) -> list[tuple[str, str]]:
    listed = files.settings(CONFIG).get("id2label")
    entries = listed.items() if isinstance(listed, dict) else ()
    return [(str(name), number) for number, name in entries if number.isdecimal()]


def _id2label(files: ModelFiles) -> ClassNames:
    """Find a class by its whole name, or else by one of the names that it lists, as in 'tench, Tinca tinca'."""
    whole = _listed_classes(files)
    taken = {loose(name) for name, _ in whole}
    parts = [(part, number) for name, number in whole for part in name.split(",") if loose(part) not in taken]
    return ClassNames([*whole, *parts])
