"""How each Metric is taken from the blocks of one process. A kind of request takes its own metrics itself."""

from collections.abc import Callable, Sequence

import numpy as np

from bench.core.block import Block, Floats, count_requests, per_second
from bench.core.metric import Metric, Sampling
from bench.core.sample import Sample

Sampler = Callable[[Sample, Sequence[Block]], float | None]

# Some systems count CPU time in ticks, so that a short block can show none.
TINY = 1e-9


def figure_of(metric: Metric, sample: Sample, blocks: Sequence[Block]) -> float | None:
    """Compute one figure from the blocks, or None where this process or its kind of request has no such figure."""
    if metric in SAMPLERS:
        return SAMPLERS[metric](sample, blocks)
    if metric.is_tail:
        return float(np.quantile(latencies(blocks), metric.quantile or 0))
    if metric.sampling is Sampling.SHORT_BLOCKS:
        return _median_ms(metric, sample, blocks)
    return sample.candidate.workload.own_figure(metric, blocks, sample.candidate.busiest_share)


def latencies(blocks: Sequence[Block], shape: int | None = None) -> Floats:
    """The time of each request, or of each that has this shape."""
    times = [block.latency_ms if shape is None else block.latency_ms[block.shape == shape] for block in blocks]
    return np.concatenate([np.empty(0), *times])


def median_of_shape(metric: Metric, sample: Sample, blocks: Sequence[Block], shape: int) -> float | None:
    found = [np.empty(0)]
    for block in blocks:
        times = sample.candidate.workload.times_ms(block, metric)
        if times is None:
            return None
        found.append(times[block.shape == shape])
    every = np.concatenate(found)
    return float(np.median(every)) if every.size else None


def _median_ms(metric: Metric, sample: Sample, blocks: Sequence[Block]) -> float | None:
    weights = sample.candidate.workload.weights
    return of_the_mix([median_of_shape(metric, sample, blocks, shape) for shape in range(len(weights))], weights)


def of_the_mix(medians: Sequence[float | None], weights: Sequence[float]) -> float | None:
    """Average the shapes' medians by their weights, since the median of a mix would ignore every shape but one."""
    total = total_weight = 0.0
    for median, weight in zip(medians, weights, strict=True):
        if median is not None:
            total += median * weight
            total_weight += weight
    return total / total_weight if total_weight else None


def _cpu_ms(sample: Sample, blocks: Sequence[Block]) -> float | None:
    seconds = [block.cpu_s for block in blocks if block.cpu_s is not None]
    return max(TINY, 1e3 * sum(seconds) / count_requests(blocks)) if seconds else None


SAMPLERS: dict[Metric, Sampler] = {
    Metric.THROUGHPUT: lambda sample, blocks: per_second(blocks),
    Metric.ITEM_THROUGHPUT: lambda sample, blocks: sample.candidate.workload.items * per_second(blocks),
    Metric.CPU_TIME: _cpu_ms,
    Metric.MEMORY: lambda sample, blocks: sample.peak_memory_mb + (sample.peak_device_memory_mb or 0.0),
    Metric.DEVICE_MEMORY: lambda sample, blocks: sample.peak_device_memory_mb,
    Metric.STARTUP: lambda sample, blocks: sample.startup_ms,
    Metric.COLD_START: lambda sample, blocks: sample.cold_start_ms,
    Metric.WARM_START: lambda sample, blocks: sample.warm_start_ms,
    Metric.DOWNLOAD: lambda sample, blocks: sample.download_mb,
}
