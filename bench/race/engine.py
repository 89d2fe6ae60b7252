"""The one race: heats of fresh processes, until a question is settled or the time is up."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Protocol

from bench.core.candidate import Candidate
from bench.core.failure import Failure, WorkerFailure
from bench.race.constants import ALPHA, LOOK_SHARES, MOST_REPEATS
from bench.race.evidence import Evidence
from bench.race.heat import Heat, HeatSize
from bench.race.log import HeatLog
from bench.race.questions import Question
from bench.race.sizing import RaceSize, next_heat


class HeatRunner(Protocol):
    def heat(self, candidates: Sequence[Candidate], size: HeatSize) -> Heat: ...

    def close(self) -> None: ...


def run_race(
    executor: HeatRunner,
    log: HeatLog,
    candidates: Sequence[Candidate],
    size: RaceSize,
    question: Question,
    may_fail: Sequence[Candidate] = (),
) -> Evidence:
    """Race the candidates, or go on with the race that an interrupted run had started.

    It goes on without one that `may_fail` and does. Raises WorkerFailure where any other fails, or none is left.
    """
    number, size, earlier = log.begin(candidates, size, question)
    running = {each.name: each for each in candidates if all(each.name in heat.samples for heat in earlier)}
    heats = list(earlier) if question.is_selection else _only(running, earlier)
    failures, killed = dict[str, str](), set[str]()
    names = ", ".join(running)
    log.progress.stage(f"Measuring {names if len(names) < 60 else f'{len(running)} configurations'} in fresh processes")
    log.show_status()
    with closing(executor):
        while not (evidence := _look(heats, size, question)):
            if heats and (standings := question.standings(heats, failures)):
                log.show_leader(standings)
                left = standings.survivors(size.seconds - sum(heat.seconds for heat in heats))
                running = {name: each for name, each in running.items() if name in left}
            if question.is_selection and len(running) < 2:
                evidence = Evidence(heats, least_heats=size.least)
                break
            heat_size = next_heat(size, heats, size.least - _counted(heats), question.objective)
            try:
                heats.append(executor.heat(list(running.values()), heat_size))
            except WorkerFailure as failure:
                # Each candidate has run before, so one kill can be the machine's doing.
                if failure.kind is Failure.KILLED and failure.owner not in killed:
                    killed.add(failure.owner)
                    continue
                if len(running) == 1 or all(each.name != failure.owner for each in may_fail):
                    raise
                failures[failure.owner] = failure.cause
                del running[failure.owner]
                heats = _only([each.name for each in candidates if each.name not in failures], heats)
            else:
                log.add(number, heats[-1])
                log.progress.advance(len(heats), max(len(heats), size.planned))
    return replace(evidence, race=number, failures=failures)


def _counted(heats: Sequence[Heat]) -> int:
    """Count the heats, without the few disturbed ones that are repeated."""
    return len(heats) - min(MOST_REPEATS, sum(heat.disturbed for heat in heats))


def _look(heats: Sequence[Heat], size: RaceSize, question: Question) -> Evidence | None:
    """Return the evidence if the race ends here. The looks are planned beforehand, and share one error rate."""
    done, spent_s = _counted(heats), sum(heat.seconds for heat in heats)
    if len(heats) > 1 and question.is_futile(heats):
        return Evidence(list(heats), least_heats=size.least)
    is_too_late_to_repeat = len(heats) >= size.least and 0 < size.seconds < spent_s
    if done < size.least and not is_too_late_to_repeat:
        return None
    looks = {times * size.least: share for times, share in LOOK_SHARES.items()} if question.stops_early else {}
    if done >= size.most or spent_s + heats[-1].seconds / 2 >= size.seconds:
        spent = sum(share for count, share in looks.items() if count < done)
        return Evidence(list(heats), ALPHA * (1 - spent), size.least)
    if done in looks:
        evidence = Evidence(list(heats), ALPHA * looks[done], size.least)
        if question.is_settled(replace(evidence, allows_for_drift=False)):
            return evidence
    return None


def _only(names: Collection[str], heats: Sequence[Heat]) -> list[Heat]:
    return [heat.of({name: name for name in names}) for heat in heats]
