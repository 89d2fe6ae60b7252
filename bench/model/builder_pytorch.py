"""Export a PyTorch module to ONNX, and check the result against PyTorch."""

import inspect
from pathlib import Path
from typing import Any

import onnxruntime as ort
import torch

from bench.quality.own_metric import user_function
from bench.quality.tolerance import Tolerance

OPSET = 18
TASK_HEADS = ("Classification", "QuestionAnswering", "ForCTC")
Inputs = dict[str, torch.Tensor]
Axes = dict[str, dict[int, str]]
"""For each input, the names of its dynamic axes."""


def from_function(location: str) -> tuple[torch.nn.Module, Inputs, Axes]:
    """The user's function returns a module, example inputs and, if not only the first axis is dynamic, the axes."""
    returned = user_function(location)()
    if not isinstance(returned, tuple) or not isinstance(returned[0], torch.nn.Module) or len(returned) not in (2, 3):
        raise ValueError(f"{location} must return (module, example_inputs) or (module, example_inputs, dynamic_axes)")
    module, inputs, *axes = returned
    if not isinstance(inputs, dict):
        values = inputs if isinstance(inputs, tuple | list) else [inputs]
        inputs = dict(zip(inspect.signature(module.forward).parameters, values, strict=False))
    return module, inputs, axes[0] if axes else {name: {0: "batch"} for name, value in inputs.items() if value.ndim}


def from_checkpoint(repo: str, revision: str, offline: bool) -> tuple[torch.nn.Module, Inputs, Axes]:
    """Load a checkpoint from safetensors only, and run no code from its repository."""
    import transformers

    where = {"revision": revision, "local_files_only": offline, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(repo, **where)
    config.use_cache = False
    # A head that was there only for pretraining is left off.
    heads = [name for name in config.architectures or () if name.endswith(TASK_HEADS)]
    kind = getattr(transformers, heads[0]) if heads else transformers.AutoModel
    module = kind.from_pretrained(repo, config=config, use_safetensors=True, dtype=torch.float32, **where)
    if module.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 224)
        pixels = torch.rand(2, config.num_channels, side, side)
        return module, {"pixel_values": pixels}, {"pixel_values": {0: "batch_size"}}
    if module.main_input_name == "input_values" and not config.is_encoder_decoder:
        return module, {"input_values": torch.rand(2, 16_000)}, {"input_values": {0: "batch_size", 1: "samples"}}
    if config.is_encoder_decoder:
        raise ValueError("it is an encoder-decoder. Add `generate: {new_tokens: 32}` to a scenario that names it")
    if module.main_input_name != "input_ids":
        raise ValueError(f"bench has no inputs for {type(module).__name__}. Give a FILE.py:FUNCTION that makes them")
    inputs = {"input_ids": torch.randint(config.vocab_size, (2, 16)), "attention_mask": torch.ones(2, 16).long()}
    inputs["attention_mask"][1, 12:] = 0
    if getattr(config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = torch.zeros(2, 16).long()
    return module, inputs, {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}


def export(module: torch.nn.Module, inputs: Inputs, axes: Axes, target: Path) -> dict[str, Any]:
    # The exporter takes an axis of size 1 for a constant.
    inputs = _grown(inputs, axes, lambda size: max(size, 2))
    wrapped = _Positional(module, list(inputs)).eval()
    with torch.no_grad():
        names = list(_named(module(**inputs)))
        shapes = tuple(axes.get(name, {}) for name in inputs)
        interface = {"input_names": list(inputs), "output_names": names, "dynamic_shapes": (shapes,)}
        example = tuple(inputs.values())
        program = torch.onnx.export(wrapped, example, opset_version=OPSET, dynamo=True, verbose=False, **interface)
        assert program
        program.save(target)
        session, check = ort.InferenceSession(target, providers=["CPUExecutionProvider"]), Tolerance()
        # At other sizes too, since a traced graph can have the example's sizes baked in.
        for feed in (inputs, _grown(inputs, axes, lambda size: size + 1)):
            expected = {name: value.numpy() for name, value in _named(module(**feed)).items()}
            outputs = session.run(names, {entry.name: feed[entry.name].numpy() for entry in session.get_inputs()})
            if problem := check.difference(expected, dict(zip(names, outputs, strict=True)), {}):
                raise ValueError(f"the exported model's outputs differ from PyTorch's: {problem}")
    return {}


class _Positional(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, inner: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.inner, self._names = inner, names

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_named(self.inner(**dict(zip(self._names, values, strict=True)))).values())


def _named(result: Any) -> Inputs:
    if isinstance(result, torch.Tensor):
        return {"output": result}
    named = result.items() if hasattr(result, "items") else ((f"output_{n}", value) for n, value in enumerate(result))
    return {name: value for name, value in named if isinstance(value, torch.Tensor)}


def _grown(inputs: Inputs, axes: Axes, resize: Any) -> Inputs:
    """Each dynamic axis is made longer by repeating its entries."""
    grown = {}
    for name, value in inputs.items():
        for axis in axes.get(name, {}):
            value = value.index_select(axis, torch.arange(resize(value.shape[axis])) % value.shape[axis])
        grown[name] = value
    return grown
