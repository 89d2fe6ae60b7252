"""The Python worker's outputs, as the reference for the other workers."""

from dataclasses import replace

from bench.core.progress import Progress
from bench.targets.launcher import Launcher
from bench.targets.local import LocalTarget
from bench.targets.schedule import Timing


def in_python(candidate, scratch, feed):
    target = LocalTarget()
    plan = candidate.plan.with_launch(runtime=target.runtime(None, True, Progress()))
    return Launcher(target, scratch, Timing()).outputs(replace(candidate, plan=plan), [feed])[feed]
