"""Account for all of an inference's time on the host, inside nodes and outside them, and for its time on a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from bench.core.metric import figure
from bench.core.result import Finding
from bench.explain.events import Profile
from bench.explain.parts import LABELS, Part
from bench.targets.node_placement import is_copy

# A share of a call, from which time that is no node's computation gets a finding.
LARGE = 0.3
ON_DEVICE = (Part.DEVICE_KERNELS, Part.DEVICE_COPIES)
OUTSIDE_NODES = (Part.BEFORE, Part.BETWEEN, Part.AFTER, Part.UNRECORDED)
HOST_PART = {"cpu": Part.CPU, "fused": Part.COMPILED, "launch": Part.LAUNCH, "device": Part.LAUNCH}

FIRST_RUN = (
    "the first run, in which ORT allocates memory and a provider loads kernels and chooses algorithms",
    "Profile several inferences, and leave the first out with `--warm-up 1`.",
)
PROFILER = (
    "ORT's own work for each node, most of it the profiler's",
    "Without profiling the call is shorter: `bench measure` times it.",
)
# The likely cause of each part and the next step, for a model that uses an accelerator.
ACCELERATED = {
    Part.BEFORE: ("copying the inputs to the device", "Keep the inputs on the device with I/O binding."),
    Part.BETWEEN: PROFILER,
    Part.AFTER: (
        "waiting for the device to finish, and copying the outputs back",
        "Nsight Systems or the device's own profiler tells the two apart. I/O binding avoids the copies.",
    ),
}
ON_CPU = {
    Part.BEFORE: ("checking and preparing the inputs", "It matters less for a larger batch."),
    Part.BETWEEN: PROFILER,
    Part.AFTER: ("handing over the outputs and freeing memory", "I/O binding avoids allocating the outputs."),
}
REPLAYED = (
    "the replay of a captured CUDA graph, or ORT's limit on events",
    "Profile without `enable_cuda_graph`, or fewer inferences.",
)
WAITING = ("waiting for the GPU to finish its kernels", "Only faster kernels shorten that: try fp16 or TensorRT.")
COPYING = ("copying the outputs back from the GPU", "Keep the outputs on the device with I/O binding.")
LAUNCHING = (
    "the cost of each launch, or nodes that wait for the GPU",
    "A CUDA graph (`enable_cuda_graph`) or a larger batch spreads that cost.",
)


@dataclass(frozen=True)
class Breakdown:
    ms: dict[Part, float]
    """Means for one inference. Those on the host add up to `call_ms`, and those on the device overlap them."""
    call_ms: float
    is_first_run: bool
    """Whether the session's first inference holds most of the time that was counted."""
    is_accelerated: bool

    def table(self) -> pd.DataFrame:
        where = dict.fromkeys(ON_DEVICE, "device")
        rows = [(part.value, where.get(part, "host"), ms, ms / self.call_ms) for part, ms in self.ms.items() if ms > 0]
        return pd.DataFrame(rows, columns=["part", "where", "ms", "share"])

    def findings(self) -> Iterator[Finding]:
        outside_ms = sum(self.ms[part] for part in OUTSIDE_NODES)
        if outside_ms > LARGE * self.call_ms:
            part = max(OUTSIDE_NODES, key=self.ms.__getitem__)
            share = f"{outside_ms / self.call_ms:.0%} of a call of {figure(self.call_ms)} ms"
            seen = f"{share} lies outside any node, with {figure(self.ms[part])} ms {LABELS[part]}"
            yield _finding("outside_nodes", seen, *self._explanation(part))
        launch_ms, kernel_ms = self.ms[Part.LAUNCH], self.ms[Part.DEVICE_KERNELS]
        if kernel_ms and launch_ms > max(LARGE * self.call_ms, 2 * kernel_ms):
            seen = f"The host spends {figure(launch_ms)} ms on GPU nodes whose kernels take {figure(kernel_ms)} ms"
            yield _finding("launch_bound", seen, *(FIRST_RUN if self.is_first_run else LAUNCHING))

    def _explanation(self, part: Part) -> tuple[str, str]:
        if part is Part.UNRECORDED:
            return REPLAYED
        kernel_ms, copy_ms = (self.ms[each] for each in ON_DEVICE)
        if part is Part.AFTER and kernel_ms + copy_ms > self.ms[part] / 2:
            return WAITING if kernel_ms > copy_ms else COPYING
        if self.is_first_run and not (part is Part.BEFORE and copy_ms > self.ms[part] / 2):
            return FIRST_RUN
        return (ACCELERATED if self.is_accelerated else ON_CPU)[part]


def _finding(code: str, seen: str, cause: str, remedy: str) -> Finding:
    return Finding(code=code, cause=f"{seen}. The likely cause is {cause}.", remedy=remedy)


def break_down(profile: Profile, warm_up_runs: int) -> Breakdown:
    """Break down the inferences after the warm-up. Where none has finished, every part is 0."""
    calls = profile.inferences.set_index("run").iloc[warm_up_runs:]
    events, kernels = (table[table["run"].isin(calls.index)] for table in (profile.events, profile.kernels))
    ms = dict.fromkeys(Part, 0.0)
    if not calls["total_ms"].sum() > 0:
        return Breakdown(ms, 0.0, is_first_run=False, is_accelerated=False)
    ms |= _on_host(events, calls)
    ms[Part.DEVICE_KERNELS] = kernels.loc[~kernels["is_copy"], "total_ms"].sum()
    ms[Part.DEVICE_COPIES] = kernels.loc[kernels["is_copy"], "total_ms"].sum()
    return Breakdown(
        # ORT records whole microseconds, so what is smaller than a nanosecond is rounding error.
        {part: round(float(total) / len(calls), 6) for part, total in ms.items()},
        float(calls["total_ms"].mean()),
        is_first_run=bool(calls["total_ms"].get(0, 0.0) > calls["total_ms"].sum() / 2),
        is_accelerated=bool((profile.events["timing"] != "cpu").any()),
    )


def host_parts(events: pd.DataFrame) -> pd.Series:
    """What the host does during each node's span."""
    return events["timing"].map(HOST_PART).mask(events["op_type"].map(is_copy).astype(bool), Part.COPY)


def _on_host(events: pd.DataFrame, calls: pd.DataFrame) -> dict[Part, float]:
    """Sum each part of the host's time over the calls. `events` are in the order in which they start."""
    run, call_end = events["run"], calls["start_ms"] + calls["total_ms"]
    start = events["start_ms"]
    end = (start + events["total_ms"]).clip(upper=run.map(call_end))
    reached = end.groupby(run).cummax()
    first, last = start.groupby(run).min(), reached.groupby(run).max()
    between = (start - reached.groupby(run).shift()).clip(lower=0).sum()
    # Nodes overlap in parallel execution mode, so they share the time that they cover together.
    kinds = events["host_ms"].groupby(host_parts(events)).sum()
    kinds *= ((last - first).sum() - between) / (kinds.sum() or 1.0)
    return {
        **{Part(str(part)): ms for part, ms in kinds.items()},
        Part.BEFORE: (first - calls["start_ms"]).sum(),
        Part.BETWEEN: between,
        Part.AFTER: (call_end - last).sum(),
        Part.UNRECORDED: calls["total_ms"].drop(first.index).sum(),
    }
