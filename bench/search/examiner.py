"""Hold lossy Plans against the accuracy gate: on the tuning samples in screening, and on the others at the end."""

from dataclasses import replace

from bench.core.accuracy import Gate, Score
from bench.core.plan import Plan
from bench.core.record import fingerprint
from bench.core.workload import Load
from bench.measure.accuracy import score
from bench.measure.sample import Entrant
from bench.measure.track import Track


class Examiner:
    def __init__(self, track: Track, gate: Gate) -> None:
        self._track, self.gate = track, gate
        self._scores: dict[tuple[str, bool], Score] = {}

    def score(self, entrant: Entrant, held_out: bool) -> Score:
        key = arithmetic(entrant.plan), held_out
        if key not in self._scores:
            workload, check = entrant.workload, self._track.check
            feeds = workload.held_out_feeds if held_out else workload.accuracy_feeds
            launch = entrant.plan.launch.model_copy(update={"replicas": entrant.plan.launch.replicas[:1]})
            plan = entrant.plan.model_copy(update={"launch": launch})
            with self._track.crew(
                replace(entrant, plan=plan, workload=workload.model_copy(update={"load": Load()}))
            ) as crew:
                crew.await_ready()
                crew.load()
                crew.first_call()
                actual = [crew.outputs(feed) for feed in feeds]
            expected, names = [check.expected[feed] for feed in feeds], workload.sample_names[held_out::2]
            self._scores[key] = score(self.gate, expected, actual, names, check.varying)
        return self._scores[key]


def arithmetic(plan: Plan) -> str:
    """Equal for Plans that compute the same, whatever their threads and memory."""
    session = plan.session.model_dump(include={"model", "providers", "fixed_dims"})
    level = plan.session.options.get("graph_optimization_level")
    return fingerprint(session, level, plan.launch.runtime.label, plan.launch.environment, plan.call.model_dump())
