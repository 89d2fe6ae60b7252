"""Hold lossy Plans against the accuracy gate: on the tuning samples in screening, and on the others at the end."""

from bench.core.accuracy import Gate, Score
from bench.execution.accuracy import score
from bench.execution.candidate import Candidate
from bench.race.executor import Executor


class AccuracyCheck:
    def __init__(self, executor: Executor, gate: Gate) -> None:
        self._executor, self.gate = executor, gate
        self._scores: dict[tuple[str, bool], Score] = {}

    def score(self, candidate: Candidate, held_out: bool) -> Score:
        key, workload, check = (candidate.plan.arithmetic, held_out), candidate.workload, self._executor.check
        if key not in self._scores:
            feeds = workload.held_out_feeds if held_out else workload.accuracy_feeds
            actual = self._executor.outputs(candidate, feeds)
            sides = ([outputs[feed] for feed in feeds] for outputs in (check.expected, actual))
            self._scores[key] = score(
                self.gate, next(sides), next(sides), workload.sample_names[held_out::2], check.varying
            )
        return self._scores[key]
