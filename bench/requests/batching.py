"""Which requests the batcher can serve, and which of their inputs it may pad."""

from collections.abc import Sequence

from bench.core.workload import Batching, Workload
from bench.scenario.model import Model
from bench.scenario.schema import Scenario


def needs_batcher(scenario: Scenario) -> bool:
    """Whether its batches cannot be stacked beforehand, since its requests differ or come from clients."""
    if scenario.stream:
        return False
    has_clients = (scenario.load.clients or 1) > 1 and not scenario.load.rate
    return bool(scenario.data or scenario.workloads or scenario.server or has_clients)


def batching_of(workload: Workload, model: Model, sizes: Sequence[int]) -> Batching | None:
    """Return None unless every input is a tensor that can have any number of rows."""
    has_rows = all(own.kind == "tensor" and (own.dims is None or own.dims[:1]) for own in model.inputs)
    if not (has_rows and model.tensor_outputs and workload.takes_run_options):
        return None
    if any(own.dims and isinstance(own.dims[0], int) for own in model.inputs):
        return None
    padded = [name for name, (smallest, largest) in workload.bounds.items() if smallest[1:2] != largest[1:2]]
    # Without a mask a model would take the padding for part of the input.
    masks = [name for name in padded if "mask" in name.lower() and len(workload.bounds[name][0]) == 2]
    batching = Batching(sizes=tuple(sorted({*sizes} - {1})))
    if not masks:
        return batching
    smallest, largest = workload.bounds[masks[0]]
    return batching.replace(padded=tuple(padded), padded_lengths=(smallest[1], largest[1]))
