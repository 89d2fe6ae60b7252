"""The changes that may gain more than any option, but have a trade-off. `opportunities` measures them."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.core.candidate import Candidate
from bench.core.config import Value, describe
from bench.core.disk import hash_files
from bench.core.metric import Metric
from bench.core.models import settings_of
from bench.core.provider import complete
from bench.core.quality import Doubt
from bench.core.result import Trial
from bench.core.secrets import public_name
from bench.core.text import counted
from bench.core.variant import INT8, REPAIRS, TradeOff, repair_value, repairs_in
from bench.core.workload import Workload
from bench.jobs.tuning.eligibility import doubt_of
from bench.jobs.tuning.selection import answer_options
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Setup
from bench.race.ranking import rank
from bench.requests.feeds import batch_axes, batch_dim, stacked
from bench.scenario.flags import needs_permission
from bench.scenario.schema import Batch
from bench.search import layouts
from bench.search.job_spec import JobSpec
from bench.search.space import Space
from bench.targets.target import Ability

BATCH = 8
ANY_INT8 = (*INT8, "int8_weights")
# Spinning costs most where a session is idle. This load keeps it busy for this share of the time, at this rate at most.
LIGHT_LOAD, LIGHT_RATE = 0.25, 20.0


@dataclass(frozen=True)
class Alternative:
    code: str
    change: str
    metric: Metric
    candidate: Candidate
    against: Candidate
    """The recommendation, under the load at which the two are compared."""
    next_step: str = ""
    """It is empty for a lossy alternative, whose next step follows from its accuracy."""
    doubt: Doubt | None = None
    """It is set where the search found the change, and withheld it because its answers are unproven."""


def alternatives(
    setup: Setup, spaces: Mapping[str, Space], own: Candidate, leaders: Sequence[Candidate]
) -> list[Alternative]:
    """List the alternatives to `own`, largest likely gain first. `leaders` are the trials, best first.

    An option that the scenario fixes or limits is left as the user wants it.
    """
    space = spaces.get(str(own.config["provider"]))
    found = [*_repairs(setup, space, own)] if space else []
    if not (setup.prepared.gate or own.plan.lossy):
        found += _lower_precision(setup, spaces, leaders, own)
    if space and setup.tuner.criteria.objective.is_latency:
        if not own.workload.load.rate:
            found += [*_replicas(setup, space, own), *_batching(setup, space, own)]
        if Ability.LOAD not in setup.job.target.lacks:
            found += _no_spinning(setup, space, own)
    return found


def withheld(setup: Setup, spaces: Mapping[str, Space], trials: Trials, own: Trial) -> list[Alternative]:
    """Offer the fastest trial that could not be recommended, with the other options of `own`."""
    doubts = {trial.number: doubt for trial in trials.all if (doubt := doubt_of(setup.tuner, trials, trial))}
    trial = min((trials.all[number] for number in doubts), key=rank, default=None)
    if trial is None:
        return []
    best, space = trials.candidate(own), spaces[str(trial.config["provider"])]
    candidate, settings = trials.candidate(trial), trial.changes
    if trial.config["provider"] == own.config["provider"]:
        settings = answer_options(space, trial.config)
        candidate = _changed(space, best, settings, best.workload) or candidate
    if candidate.plan.arithmetic == best.plan.arithmetic:
        return []
    code = "lower_precision" if candidate.plan.lossy else "model_change"
    if any(value in ANY_INT8 for value in settings.values()):
        code = "int8"
    doubt, objective = doubts[trial.number], setup.tuner.criteria.objective
    return [Alternative(code, describe(settings), objective, candidate, best, doubt.next_step, doubt)]


def _repairs(setup: Setup, space: Space, best: Candidate) -> Iterator[Alternative]:
    """Offer the repairs that the search may not try."""
    job, objective = setup.job, setup.tuner.criteria.objective
    for model, own in setup.prepared.models.items():
        option = f"{model}.repair" if best.plan.has_names else "repair"
        if space.is_limited(option, "repair"):
            continue
        barred = [TradeOff.CALLS] if job.source.parts[model].scenario.accuracy else [TradeOff.CALLS, TradeOff.ACCURACY]
        done = repairs_in(settings_of(model, best.config)["repair"])
        command = f"bench convert {shlex.quote(str(own.path))}" if best.plan.has_names else _command(job, "convert")
        for name in (name for name in own.patterns if REPAIRS[name] in barred and name not in done):
            settings = {option: repair_value([*done, name])}
            if new := _changed(space, best, settings, best.workload):
                step = f"{command} --set repair={settings[option]} --out repaired"
                yield Alternative(name, describe(settings), objective, new, best, step)


def _lower_precision(
    setup: Setup, spaces: Mapping[str, Space], leaders: Sequence[Candidate], best: Candidate
) -> Iterator[Alternative]:
    """Offer the likeliest int8 variant, and each provider's own lower precision."""
    objective, has_int8 = setup.tuner.criteria.objective, False
    sampled = best.workload.with_each_model(_calibrated_on_feeds)
    for name, space in spaces.items():
        base = next((each for each in leaders if each.config["provider"] == name and _is_plain(each)), None)
        choices = space.planner.choices()
        for option in (space.provider.options[axis] for axis in space.axes):
            # The approximation of Gelu gains a few percent, which is too little to be offered.
            if option.plain_name == "gelu_approximation" or space.is_limited(option.name, option.plain_name):
                continue
            lossy = [value for value in choices.get(option.name, ()) if value in option.lossy]
            values = [value for value in lossy if value != space.usual(option.plain_name)]
            is_int8 = bool(values) and values[0] in ANY_INT8
            if not (base and values) or (is_int8 and has_int8):
                continue
            reduce_range = option.name.replace(option.plain_name, "reduce_range")
            settings = {option.name: values[0], reduce_range: any(choices.get(reduce_range, ()))}
            if candidate := _changed(space, base, settings, sampled):
                has_int8 |= is_int8
                change = describe({option.name: values[0]})
                yield Alternative("int8" if is_int8 else "lower_precision", change, objective, candidate, best)


def _is_plain(candidate: Candidate) -> bool:
    """Whether its model is the user's, or only repaired."""
    return all(stage.settings.get("repair", "none") != "none" for stage in candidate.plan.variant)


def _calibrated_on_feeds(workload: Workload) -> Workload:
    if workload.accuracy_feeds:
        return workload
    return workload.replace(accuracy_feeds=tuple(workload.feeds), data_sha256=hash_files(map(Path, workload.feeds)))


def _replicas(setup: Setup, space: Space, best: Candidate) -> Iterator[Alternative]:
    machine, load = setup.job.machine, best.workload.load
    most = min(len(machine.allowed), int(setup.job.target.room_for_workers_mb() / 2 / max(1.0, best.pilot.memory_mb)))
    if not space.provider.computes_on_cpu or space.is_limited("replicas") or load.clients or most < 2:
        return
    layout = next((layout for layout in layouts.suggested(machine, most) if layout.replicas > 1), None)
    if layout and (candidate := _changed(space, best, layout._asdict(), best.workload)):
        change = f"{layout.replicas} replicas of {counted(layout.intra_threads, 'thread')}"
        step = f"{_command(setup.job)} --objective throughput"
        yield Alternative("replicas", change, Metric.THROUGHPUT, candidate, best, step)


def _batching(setup: Setup, space: Space, best: Candidate) -> Iterator[Alternative]:
    if not best.workload.is_one_call:
        return
    source, model = setup.job.source, setup.prepared.model
    dim = batch_dim(source.scenario, model)
    if not dim or best.workload.items != 1 or best.workload.feeds[1:] or space.is_limited("max_batch"):
        return
    feed = str(setup.tuner.executor.scratch / "batch.npz")
    np.savez(feed, *stacked(best.workload.shapes[0], batch_axes(Batch(dim=dim), model), BATCH).values())
    shape = best.workload.shapes[0].replace(feeds=(feed,), items=BATCH)
    if candidate := _changed(space, best, {"fixed_dims": False}, best.workload.replace(shapes=(shape,))):
        pilot = replace(best.pilot, call_s=BATCH * best.pilot.call_s, per_s=None)
        step = f"{_command(setup.job, 'sweep')} --vary {shlex.quote(f'{dim}=1,2,4,{BATCH},{2 * BATCH}')}"
        change = f"batches of {BATCH}"
        yield Alternative("batching", change, Metric.ITEM_THROUGHPUT, replace(candidate, pilot=pilot), best, step)


def _no_spinning(setup: Setup, space: Space, best: Candidate) -> Iterator[Alternative]:
    if not (space.provider.uses_ort_threads and best.config.get("spinning")) or False not in space.axes["spinning"]:
        return
    load = best.workload.load
    if load.streams and not load.rate:
        return
    rate = load.rate or float(f"{min(LIGHT_RATE, LIGHT_LOAD / best.pilot.call_s):.2g}")
    paced = best.workload.replace(load=load.replace(rate=rate))
    against = replace(best, name=f"{best.name} at {rate:g}/s", workload=paced, block_s=max(0.4, 5 / rate))
    if candidate := _changed(space, against, {"spinning": False}, paced):
        step = f"{_command(setup.job)} --objective cpu_time"
        if not load.streams:
            step += f" --rate {rate:g}"
        change = f"spinning=false, at {paced.load.offered}"
        yield Alternative("spinning_off", change, Metric.CPU_TIME, candidate, against, step)


def _changed(space: Space, like: Candidate, settings: Mapping[str, Value], workload: Workload) -> Candidate | None:
    config = complete(space.provider, {**like.config, **settings})
    try:
        plan = replace(space.planner, context=replace(space.planner.context, workload=workload)).plan(config)
    except ValueError:
        return None
    return replace(like, plan=plan, config=config, workload=workload)


def _command(job: JobSpec, name: str = "run") -> str:
    """Return a command line of bench for the same model and requests."""
    flags, source = job.flags, job.source
    words = ["bench", name, str(source.origin.file or public_name(source.scenario.model))]
    for flag, given in {"--dim": flags.dims, "--shape": flags.shapes, "--value": flags.values}.items():
        for key, value in given.items():
            words += [flag, f"{key}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"]
    revision = flags.revision if source.origin.file else source.scenario.revision
    if revision:
        words += ["--revision", revision]
    if flags.target and name != "convert":
        words += ["--target", flags.target]
    if needs_permission(source):
        words.append("--allow-code")
    return shlex.join(words)
