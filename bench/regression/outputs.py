"""Whether two sides return the same, by what each returned in its pilot."""

from bench.execution.candidate import Candidate
from bench.execution.outputs import OutputCheck
from bench.store.comparison import OutputChange


def output_change(old: Candidate, new: Candidate) -> OutputChange:
    if old.workload.feeds != new.workload.feeds:
        return OutputChange(detail="The two sides take other inputs, so their outputs were not compared.")
    before, after = old.pilot.outputs, new.pilot.outputs
    varying = before.varying | after.varying
    check = OutputCheck(before.rtol, before.atol, varying=varying)
    for feed, expected in before.expected.items():
        actual = after.expected.get(feed, expected)
        # An exporter may name the outputs anew.
        if len(actual) == len(expected) and actual.keys() != expected.keys() and not varying:
            actual = dict(zip(expected, actual.values(), strict=True))
        if problem := check.difference(expected, actual):
            return OutputChange(changed=True, detail=f"The outputs changed: {problem}.")
    if not varying:
        return OutputChange(changed=False, detail="The outputs are equal, within the tolerance.")
    steady = any(name not in varying for outputs in before.expected.values() for name in outputs)
    detail = f"These outputs differ from call to call, and were not compared: {', '.join(sorted(varying))}."
    return OutputChange(changed=False if steady else None, detail=detail)
