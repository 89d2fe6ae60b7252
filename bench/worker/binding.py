"""Call a session the way a Plan says. deploy/session.py gets copies of these functions."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime as ort


def create_runner(session: Any, call: dict[str, Any], lock: Any) -> Any:
    """A function from a feed to the finished outputs, for one calling thread.

    It also takes the names of the `outputs` that are wanted, and RunOptions as `options`.
    """
    if call["graph_capture"]:
        run = captured_runner(session, call)
    elif call["io_binding"]:
        run = bound_runner(session, call)
    else:
        run = plain_runner(session)
    if call["shrinks_arena"]:
        run = shrinking_runner(run)

    def run_alone(feed: dict[str, Any], outputs: Any = None, options: Any = None) -> Any:
        with lock:
            return run(feed, outputs, options)

    return run_alone if call["one_at_a_time"] else run


def plain_runner(session: Any) -> Any:
    def run(feed: dict[str, Any], outputs: Any = None, options: Any = None) -> Any:
        return session.run(outputs, feed, options)

    return run


def shrinking_runner(run: Any) -> Any:
    """Wrap a runner so that its calls shrink the CPU's arena, unless they are given RunOptions of their own."""
    shrinking = ort.RunOptions()
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def run_and_shrink(feed: dict[str, Any], outputs: Any = None, options: Any = None) -> Any:
        return run(feed, outputs, options or shrinking)

    return run_and_shrink


def to_device(feed: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    """Copy a feed of arrays to the accelerator."""
    device = call["device_type"], call["device_id"]
    return {name: ort.OrtValue.ortvalue_from_numpy(array.copy(), *device) for name, array in feed.items()}


def finisher(binding: Any, call: dict[str, Any]) -> Any:
    """A function that returns a bound call's outputs once the device has done its work."""
    marker = to_device({"": np.zeros(1, np.float32)}, call)[""] if call["waits_by"] == "read_back" else None

    def finish() -> Any:
        if call["waits_by"] == "synchronize":
            binding.synchronize_outputs()
        if not call["tensors_on_device"]:
            return binding.copy_outputs_to_cpu()
        if marker is not None:
            marker.numpy()  # This copy is queued behind the work.
        return binding.get_outputs()

    return finish


def allocate_outputs(session: Any, binding: Any, feed: dict[str, Any], call: dict[str, Any]) -> None:
    """Bind a buffer for each output, as capture needs. A call that is not captured gives their shapes."""
    uncaptured, device = ort.RunOptions(), (call["device_type"], call["device_id"])
    uncaptured.add_run_config_entry("gpu_graph_id", "-1")
    names, first = [output.name for output in session.get_outputs()], session.io_binding()
    for name, value in feed.items():
        first.bind_ortvalue_input(name, value)
    for name in names:
        first.bind_output(name, *device)
    session.run_with_iobinding(first, uncaptured)
    for name, value in to_device(dict(zip(names, first.copy_outputs_to_cpu())), call).items():
        binding.bind_ortvalue_output(name, value)


def bound_runner(session: Any, call: dict[str, Any]) -> Any:
    binding = session.io_binding()
    on_device = call["tensors_on_device"]
    # `bind_cpu_input` does not know the inputs that have an initializer.
    initializers = {entry.name for entry in session.get_overridable_initializers()}
    device = (call["device_type"], call["device_id"]) if on_device else ("cpu", 0)
    every, finish = [output.name for output in session.get_outputs()], finisher(binding, call)

    def run(feed: dict[str, Any], outputs: Any = None, options: Any = None) -> Any:
        # Binding is what copies an input to the device, so it belongs to every call.
        for name, value in feed.items():
            if on_device:
                binding.bind_ortvalue_input(name, value)
            elif name in initializers:
                binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(value))
            else:
                binding.bind_cpu_input(name, value)
        binding.clear_binding_outputs()
        for name in outputs or every:
            binding.bind_output(name, *device)
        session.run_with_iobinding(binding, options)
        return finish()

    return run


def captured_runner(session: Any, call: dict[str, Any]) -> Any:
    """A captured graph replays on the buffers of its first call, so later inputs must be written into those."""
    binding = session.io_binding()
    on_device = call["tensors_on_device"]
    buffers: dict[str, Any] = {}
    every, finish = [output.name for output in session.get_outputs()], finisher(binding, call)

    def run(feed: dict[str, Any], outputs: Any = None, options: Any = None) -> Any:
        if not buffers:
            buffers.update(feed if on_device else to_device(feed, call))
            for name, value in buffers.items():
                binding.bind_ortvalue_input(name, value)
            allocate_outputs(session, binding, buffers, call)
        elif not on_device:
            for name, array in feed.items():
                buffers[name].update_inplace(array)
        elif any(feed[name] is not value for name, value in buffers.items()):
            raise ValueError("A captured graph reads the tensors of its first call: write new inputs into those.")
        session.run_with_iobinding(binding, options)
        if not outputs:
            return finish()
        # The graph writes all of its outputs, so they stay bound, and only the wanted ones are fetched.
        values = dict(zip(every, finish() if on_device else binding.get_outputs()))
        return [values[name] if on_device else values[name].numpy() for name in outputs]

    return run
