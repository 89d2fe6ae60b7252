"""What a page loses where its host cannot send the headers that give it threads."""

from dataclasses import replace

from bench.core.failure import WorkerFailure
from bench.core.machine import WASM
from bench.core.metric import Metric
from bench.core.result import Result
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race.constants import FEWEST_HEATS
from bench.race.engine import run_race
from bench.race.questions import Question
from bench.race.sizing import size_race
from bench.report.words import ratio

THREADS = "intra_op_num_threads"


def with_loss_without_isolation(result: Result, tuner: Tuner, trials: Trials) -> Result:
    """Note how the recommendation does on the one thread that a page has when it is not cross-origin isolated."""
    best, machine, metric = result.best, tuner.executor.machine, Metric.LATENCY_P50
    if best is None or machine.arch != WASM or not machine.has_threads:
        return result
    note = "It uses one thread, so the page loses nothing where it cannot be cross-origin isolated."
    if int(best.plan.session.options.get(THREADS, machine.default_threads)) > 1:
        note = "A page that is not cross-origin isolated has only one thread."
        own = trials.candidate(trials.named(best.name))
        both = [own, replace(own, name="one thread", plan=own.plan.with_options({THREADS: 1}))]
        size = size_race(both, tuner.executor.timing, None, 0.0, FEWEST_HEATS, FEWEST_HEATS, times_startup=False)
        try:
            evidence = run_race(replace(tuner.executor, check=None), tuner.log, both, size, Question())
        except WorkerFailure as failure:
            tuner.notices.add("no_isolation_loss", f"One thread could not be measured: {failure.cause}.")
        else:
            gain = evidence.gain(own.name, "one thread", metric)
            if gain:
                note += f" In a short race of the two, its {metric.label} was then {ratio(gain.measured)} as long."
    return result.replace(best=best.replace(notes=(*best.notes, note)))
