"""Warnings about how a race went."""

import statistics

from bench.core.cpulist import format_list
from bench.core.progress import Notices, Progress
from bench.core.result import Notice
from bench.core.text import counted
from bench.race.constants import CLOCK_SPREAD
from bench.race.evidence import Evidence
from bench.race.generator import generator_cores, is_the_limit, slowdown_by_generator

# The load generator is named where it may have slowed a server by this much.
NOTABLE_SLOWDOWN = 1.03


def race_warnings(evidence: Evidence) -> tuple[Notice, ...]:
    heats, notices = evidence.heats, Notices(Progress())
    if disturbed := [heat for heat in heats if heat.disturbed]:
        when = f"in {len(disturbed)} of {counted(len(heats), 'round')} of fresh processes, which affects the figures."
        if cause := next((heat.throttled for heat in disturbed if heat.throttled), None):
            notices.add("throttled", f"{cause} {when} Remove the cause, and run again.")
        else:
            cores = statistics.median(heat.foreign_cores or 0.0 for heat in disturbed)
            step = "Stop it, or restrict bench to idle CPUs with `taskset`, and run again"
            guest = "In a virtual machine the load can come from another guest: `bench doctor` shows that steal time"
            notices.add("busy_machine", f"Other work used about {cores:.1f} CPUs {when} {step}. {guest}.")
    if any(heat.foreign_cores is None for heat in heats):
        message = "bench cannot read other load here, or on two machines at once, so it could sway the figures unseen."
        notices.add("load_unknown", f"{message} Keep each machine idle while it measures.")
    for name in evidence.names:
        samples = evidence.samples(name)
        if escaped := {cpu for sample in samples for cpu in sample.escaped}:
            seen = f"Threads of {name} ran on CPU {format_list(escaped)}, outside the allowed ones"
            cause = "ORT's default pool ignores the CPU mask. Its figures rely on CPUs outside the mask"
            notices.add("threads_escaped", f"{seen}: {cause}. Set `intra_threads`.")
        if any(sample.overloaded for sample in samples):
            seen = f"At {samples[0].candidate.workload.load.offered} the queue of {name} keeps growing"
            step = "`bench capacity` finds the rate that this machine can sustain"
            notices.add("overload", f"{seen}, so it has no steady latency. {step}.")
        if any(sample.gpu_shared for sample in samples):
            step = "Find it with `nvidia-smi`, stop it, and run again"
            notices.add("gpu_shared", f"Another process was using the GPU. {step}.")
        clocks = [clock for sample in samples for clock in sample.gpu_clocks_mhz]
        if clocks and max(clocks) > CLOCK_SPREAD * min(clocks):
            seen = f"The GPU's clock moved between {min(clocks)} and {max(clocks)} MHz under {name}"
            step = "Fix it with `nvidia-smi --lock-gpu-clocks`"
            notices.add("gpu_clocks", f"{seen}, from thermal or power limits. {step}.")
    return (*notices.all, *_of_the_generator(evidence))


def _of_the_generator(evidence: Evidence) -> list[Notice]:
    blocks = [[block for sample in evidence.samples(name) for block in sample.blocks] for name in evidence.names]
    slowdowns = [slowdown_by_generator(own, evidence.heats[0].cpus).most for own in blocks]
    slowdown, worst = max(slowdowns), blocks[slowdowns.index(max(slowdowns))]
    if slowdown < NOTABLE_SLOWDOWN:
        return []
    seen = f"The load generator used {generator_cores(worst):.2f} CPUs that the server could have used"
    if is_the_limit(worst):
        seen = "The load generator was the limit, since it could not send requests faster"
    effect = (
        f"Without it the server may be up to {slowdown:.2f}x faster, and bench claims no gain that this could explain"
    )
    return [Notice(code="load_generator", message=f"{seen}. {effect}.")]
