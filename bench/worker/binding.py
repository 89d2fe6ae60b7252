"""Call a session the way a Plan says. deploy/session.py gets copies of these functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import onnxruntime as ort


def create_runner(session: Any, call: dict[str, Any], lock: Any) -> Any:
    """A function from a feed to the finished outputs, for one calling thread."""
    if call["graph_capture"]:
        run = captured_runner(session, call)
    elif call["io_binding"]:
        run = bound_runner(session, call)
    else:
        run = partial(session.run, None)

    def run_alone(feed: dict[str, Any]) -> Any:
        with lock:
            return run(feed)

    return run_alone if call["one_at_a_time"] else run


def to_device(feed: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    """Copy a feed of arrays to the accelerator."""
    device = call["device_type"], call["device_id"]
    return {name: ort.OrtValue.ortvalue_from_numpy(array.copy(), *device) for name, array in feed.items()}


def bound_runner(session: Any, call: dict[str, Any]) -> Any:
    binding = session.io_binding()
    on_device = call["tensors_on_device"]
    bind_input = binding.bind_ortvalue_input if on_device else binding.bind_cpu_input
    device = (call["device_type"], call["device_id"]) if on_device else ("cpu", 0)
    outputs = [output.name for output in session.get_outputs()]

    def run(feed: dict[str, Any]) -> Any:
        # Binding is what copies an input to the device, so it belongs to every call.
        for name, value in feed.items():
            bind_input(name, value)
        for name in outputs:
            binding.bind_output(name, *device)
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()  # DirectML returns before the work is done.
        return binding.get_outputs() if on_device else binding.copy_outputs_to_cpu()

    return run


def captured_runner(session: Any, call: dict[str, Any]) -> Any:
    """A captured graph replays on the buffers of its first call, so later inputs must be written into those."""
    binding = session.io_binding()
    on_device = call["tensors_on_device"]
    buffers: dict[str, Any] = {}
    for output in session.get_outputs():
        binding.bind_output(output.name, call["device_type"], call["device_id"])

    def run(feed: dict[str, Any]) -> Any:
        if not buffers:
            buffers.update(feed if on_device else to_device(feed, call))
            for name, value in buffers.items():
                binding.bind_ortvalue_input(name, value)
        elif not on_device:
            for name, array in feed.items():
                buffers[name].update_inplace(array)
        elif any(feed[name] is not value for name, value in buffers.items()):
            raise ValueError("A captured graph reads the tensors of its first call: write new inputs into those.")
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding.get_outputs() if on_device else binding.copy_outputs_to_cpu()

    return run
