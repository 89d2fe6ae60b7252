"""One side of a race, tried once before it."""

from dataclasses import dataclass

from bench.core.comparison import OutputChange
from bench.core.config import Config
from bench.core.plan import Plan
from bench.core.workload import Workload
from bench.measure.outputs import OutputCheck
from bench.measure.pilot import Pilot


@dataclass(frozen=True)
class Contender:
    label: str
    config: Config
    plan: Plan
    workload: Workload
    pilot: Pilot
    check: OutputCheck
    """What it returned in its pilot."""


def output_change(old: Contender, new: Contender) -> OutputChange:
    if old.workload.feeds != new.workload.feeds:
        return OutputChange(detail="The two sides take other inputs, so their outputs were not compared.")
    varying = old.check.varying | new.check.varying
    check = OutputCheck(old.check.rtol, old.check.atol, varying=varying)
    for feed, expected in old.check.expected.items():
        actual = new.check.expected.get(feed, expected)
        # An exporter may name the outputs anew.
        if len(actual) == len(expected) and actual.keys() != expected.keys() and not varying:
            actual = dict(zip(expected, actual.values(), strict=True))
        if problem := check.difference(expected, actual):
            return OutputChange(changed=True, detail=f"The outputs changed: {problem}.")
    if not varying:
        return OutputChange(changed=False, detail="The outputs are equal, within the tolerance.")
    steady = any(name not in varying for outputs in old.check.expected.values() for name in outputs)
    detail = f"These outputs differ from call to call, and were not compared: {', '.join(sorted(varying))}."
    return OutputChange(changed=False if steady else None, detail=detail)
