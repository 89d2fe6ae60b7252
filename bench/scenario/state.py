"""Which outputs of a recurrent model feed which of its inputs."""

import re
from collections.abc import Mapping

from onnx import TensorProto

from bench.core.errors import suggest
from bench.scenario.model import Model, ModelInput
from bench.scenario.shapes import format_shape

STATE_LIKE = r"state|cache|hidden|memory|past|^(init(ial)?_)?[hc](_?(in|\d+))*$"
# These say which end of a call a tensor is at, and not which tensor it is.
ENDS = {"in", "input", "out", "output", "new", "next", "prev", "previous", "past", "present", "old", "updated", "n"}
ENDS |= {"init", "initial", "final", "last", "y", "i", "o"}


def pair_state(model: Model, given: Mapping[str, str]) -> dict[str, str]:
    """Map each state input to the output that feeds it. Raises ValueError where `given` is wrong, or leaves doubt."""
    inputs, outputs = ({entry.name: entry for entry in own} for own in (model.inputs, model.outputs))
    for name, output in given.items():
        for each, known, kind in ((name, inputs, "input"), (output, outputs, "output")):
            if each not in known:
                raise ValueError(f"the model has no {kind} '{each}'. {suggest(each, known)}")
        if not _fits(inputs[name], outputs[output]):
            found = f"the output '{output}' is {_described(outputs[output])}, and the input '{name}' that it feeds"
            raise ValueError(f"the state does not match: {found} is {_described(inputs[name])}. Check `stream.state`.")
    pairs = dict(given) or _inferred_pairs(model)
    if not pairs:
        names = f"The inputs are {', '.join(inputs)}, and the outputs {', '.join(outputs)}."
        raise ValueError(f"no output has the name and shape of an input. {names} Write `state: {{INPUT: OUTPUT}}`.")
    return pairs


def has_state(model: Model) -> bool:
    try:
        return any(re.search(STATE_LIKE, name.lower()) for name in _inferred_pairs(model))
    except ValueError:
        return False


def _inferred_pairs(model: Model) -> dict[str, str]:
    pairs: dict[str, str] = {}
    states = [entry for entry in model.inputs if re.search(STATE_LIKE, entry.name.lower())]
    # The chunk often comes out again in the same shape, as from a denoiser.
    chunk = next((entry for entry in model.inputs if entry not in states), None)
    for entry in (entry for entry in model.inputs if entry is not chunk):
        named = [out.name for out in model.outputs if _stem(entry.name) and _is_named_alike(entry.name, out.name)]
        if len(named) == 1 and _fits(entry, next(out for out in model.outputs if out.name == named[0])):
            pairs[entry.name] = named[0]
    for entry in (entry for entry in states if entry.name not in pairs):
        fitting = [out for out in model.outputs if out.name not in pairs.values() and _fits(entry, out)]
        others = [each for each in states if each.name not in pairs and any(_fits(each, out) for out in fitting)]
        if len(fitting) != 1 or others[1:]:
            could = ", ".join(out.name for out in fitting)
            problem = f"could be fed by {could}" if could else "matches no output in its shape and type"
            raise ValueError(f"'{entry.name}' {problem}. Write `state: {{{entry.name}: OUTPUT}}`, for each state.")
        pairs[entry.name] = fitting[0].name
    return pairs if len({*pairs.values()}) == len(pairs) else {}


def _stem(name: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", re.sub("past_key_values", "past", name))
    return [word for word in map(str.lower, words) if word not in ENDS]


def _is_named_alike(name: str, output: str) -> bool:
    """PyTorch's h0 or h comes out as hn."""
    stem = _stem(name)
    return _stem(output) in ([stem, stem[:1], [stem[0] + "n"]] if stem[1:] in ([], ["0"]) else [stem])


def _fits(entry: ModelInput, output: ModelInput) -> bool:
    if entry.dims is None or output.dims is None:
        return entry.elem_type == output.elem_type
    fixed = [(a, b) for a, b in zip(entry.dims, output.dims, strict=False) if isinstance(a, int) and isinstance(b, int)]
    return entry.elem_type == output.elem_type and len(entry.dims) == len(output.dims) and all(a == b for a, b in fixed)


def _described(entry: ModelInput) -> str:
    return f"{TensorProto.DataType.Name(entry.elem_type).lower()} {format_shape(entry.dims or ())}"
