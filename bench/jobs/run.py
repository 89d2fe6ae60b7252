"""`bench run`: search, confirm, and write the deployment. With --resume it goes on where a run stopped."""

import copy
import shlex
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from optuna.samplers import BaseSampler

from bench.core import clock
from bench.core.errors import BenchError, CommandFailed
from bench.core.machine import Machine
from bench.core.progress import Progress
from bench.core.result import Result, Trial
from bench.core.text import counted
from bench.jobs.record import name_of, record, recording_words
from bench.jobs.record_server import with_server
from bench.jobs.tuning.confirmation import confirm, with_headroom
from bench.jobs.tuning.isolation import with_loss_without_isolation
from bench.jobs.tuning.opportunities import reserve_time, with_opportunities
from bench.jobs.tuning.program import RUN_OFTEN, open_program
from bench.jobs.tuning.program_outputs import UserCommand
from bench.jobs.tuning.run_folder import closed_at_the_end, finish, new_run, set_up_run
from bench.jobs.tuning.search import LEAST_TRIALS, ProviderSearch, near_starts, screen_all
from bench.jobs.tuning.selection import select_best, with_shown_answers
from bench.jobs.tuning.tuner import Setup
from bench.jobs.tuning.untried import with_untried
from bench.jobs.tuning.worth import weigh_options
from bench.model.prepared import PreparedModel, open_model
from bench.report.dashboard import write_report
from bench.report.notebook import Run, load
from bench.requests.call import Calls
from bench.requests.kinds import kind_of
from bench.scenario.flags import Flags
from bench.scenario.loader import Origin, Source, source_of
from bench.scenario.sources import open_source
from bench.search import samplers
from bench.search.job_spec import JobSpec, read_job, require_a_provider
from bench.search.planners import BASELINE
from bench.search.samplers import MakeSampler
from bench.store.folders import free_folder, sole_writer
from bench.store.identity import first_difference, machine_identity
from bench.store.journal import Journal
from bench.store.layout import JOURNAL, REPORT, Status, trial_name
from bench.store.record import ResumeSettings
from bench.store.repair import repair
from bench.store.run import RunFolder, read_run
from bench.store.writer import RunWriter
from bench.targets.environments import is_official
from bench.targets.registry import new_target
from bench.targets.runtimes import holds_ort
from bench.targets.target import Ability

CAN_CHANGE = (
    "budget",
    "runtimes",
    "offline",
    "allow_code",
    "command",
    "url",
    "body",
    "method",
    "headers",
    "form_field",
)


def run(
    scenario: str | Path | Source | None = None,
    *,
    out: str | Path = "results",
    progress: Progress | None = None,
    sampler: str | BaseSampler | None = None,
    duration: str | float | None = None,
    output_to_stderr: bool = False,
    **flags: Any,
) -> Run:
    """Tune a scenario file or a bare model, and return the run folder that holds the answer.

    With `command`, the words of a Python program, a gain is also confirmed on that program. Without a scenario it is
    recorded first, as by `record`, which takes `duration` and `output_to_stderr`.
    `sampler` is the name of an Optuna sampler, or an instance of one.
    `flags` are those of the command line: `dims`, `shapes`, `values`, `revision`, `budget`, `objective`, `threshold`,
    `rate`, `clients`, `providers`, `runtimes`, `target`, `offline`, `label`, `allow_code`, `stack` and `constraints`.
    With `url` the command is a server, and `body`, `method`, `headers`, `form_field` and `workers` apply.
    Raises BenchError where the input is bad or the work cannot be done.
    """
    name = None if sampler is None or isinstance(sampler, BaseSampler) else str(sampler)
    asked, progress = Flags(**flags, sampler=name), progress or Progress()
    if duration and (scenario or asked.url):
        raise BenchError(
            "usage", "--duration ends the recording of a program that has no scenario and no --url. Remove it."
        )
    with with_server(scenario, asked, out, progress) as found:
        if found.scenario is None:
            job = _record_job(asked, Path(out).expanduser(), duration, output_to_stderr, progress)
        else:
            job = found.job(progress)
        make_sampler = samplers.of_instance(sampler) if isinstance(sampler, BaseSampler) else _sampler_of(job)
        require_a_provider(job)
        with new_run("run", job, out) as writer, set_up_run(job, writer) as setup:
            finish(setup, writer, tune(setup, writer, make_sampler))
    return load(writer.folder)


def _record_job(flags: Flags, out: Path, duration: str | float | None, to_stderr: bool, progress: Progress) -> JobSpec:
    if not flags.command:
        raise BenchError("usage", "Name a scenario, or give a `command`.")
    # Now, so that a mistake in a flag does not cost a recording.
    new_target(flags.target).require(Ability.COMMANDS, "Name a model in place of `-- COMMAND`, or leave out --target.")
    source_of({"model": "unknown.onnx"}, Origin(), flags.overrides())
    folder = free_folder(out, f"{name_of(flags.command)[:30]}-recording", datetime.now(UTC))
    progress.note(RUN_OFTEN)
    with clock.stopped():
        progress.extra_time("Recording the command")
        found = record(flags.command, folder, duration=duration, progress=progress, output_to_stderr=to_stderr)
    kept = f"The recording is kept. Tune it with: bench run {shlex.quote(found.scenario)}"
    if found.was_interrupted:
        raise KeyboardInterrupt(kept)
    if found.exit_code:
        message = f"The command ended with code {found.exit_code}, so it cannot be timed. {kept}"
        raise CommandFailed(message, found.exit_code)
    for line in recording_words(found):
        progress.note(line)
    # The program is the user's own word, and so is its interpreter.
    runtimes = flags.runtimes
    if not runtimes and found.python != sys.executable and holds_ort(found.python):
        runtimes = [found.python]
    flags = replace(flags, runtimes=runtimes, allow_code=True, command=flags.command if found.ends else ())
    job = replace(read_job(found.scenario, flags, progress), command_s=found.wall_s)
    job.notices.extend(found.warnings)
    if not found.ends:
        step = "Check it with `bench verify RUN -- COMMAND`, on a command that does some work and ends."
        job.notices.add("not_confirmed", f"The command does not end, so only its replay is timed. {step}")
    return job


def _sampler_of(job: JobSpec) -> MakeSampler:
    try:
        return samplers.by_name(job.source.scenario.sampler)
    except ValueError as error:
        raise job.source.origin.error(("sampler",), str(error)) from None


def tune(setup: Setup, writer: RunWriter, make_sampler: MakeSampler, earlier: Sequence[Trial] = ()) -> Result:
    """Run the stages of a search. `earlier` are the trials that the run had finished before it was interrupted."""
    tuner, job, budget = setup.tuner, setup.job, setup.tuner.budget
    facts, scratch = setup.prepared.facts(job.source), tuner.executor.scratch
    command = UserCommand(job.program_words, facts, job.machine, scratch, budget.seconds, job.command_s)
    program = open_program(command, job.target, job.notices, job.progress)
    search = ProviderSearch(setup, writer, logs_study=True)
    spaces, trials = search.spaces, search.trials

    # Take up what an interrupted run had done. The trials that weighed its winner's options come after confirmation.
    screened = Journal(writer.folder / JOURNAL).screened if earlier else None
    if earlier:
        budget.spend((screened.spent_s if screened else writer.record.measured_s) - budget.spent_s)
    before = screened.trials if screened and tuner.log.entered(is_selection=False) else len(earlier)
    search.restore(earlier[:before])

    # Plan the time.
    least_s = tuner.require_time(setup.baseline, 0 if earlier else max(LEAST_TRIALS, len(spaces)), candidates=2)
    program.reserve_time(budget, least_s)
    budget.warn_unless_fits(least_s, job.notices)
    first = [tuner.enter(BASELINE, each) for each in (setup.baseline, *near_starts([*spaces.values()]))]
    search.announce_builds(reserve_time(setup, spaces, first, search.likely_s()))

    if not screened:
        screen_all(tuner, trials, setup.baseline, list(spaces.values()), make_sampler, search.needs_every_provider)
        tuner.log.end_screening(len(trials.all))
    search.require_a_trial()
    reserve_time(setup, spaces, trials.leaders() or first, tuner.require_time(setup.baseline, trials=0, candidates=2))

    program.join(setup.check)
    selected = with_shown_answers(tuner, trials, spaces, select_best(tuner, trials, spaces))
    result = confirm(tuner, trials, selected)
    search.restore(earlier[before:])
    result = with_headroom(weigh_options(tuner, trials, result, spaces), trials, selected.selection)
    search.warn_of_untried()
    result = with_untried(program.confirm(setup, trials, result), tuner, trials, spaces)
    return with_loss_without_isolation(with_opportunities(setup, spaces, trials, result), tuner, trials)


def resume(run_dir: str | Path, *, progress: Progress | None = None, source: Source | None = None, **flags: Any) -> Run:
    """Finish a run that was interrupted, killed or failed. A finished one is returned as it is.

    `flags` are `budget`, which is the new total, `runtimes`, `offline`, `allow_code`, `command`, and a server's.
    Raises BenchError where the model or the machine has changed.
    """
    require_unchanged(Flags(**flags), CAN_CHANGE)
    run = load(run_dir)
    if run.record.status is Status.FINISHED:
        if not (run.run_dir / REPORT).is_file():
            write_report(run)
        return run
    if run.record.command != "run":
        raise BenchError("usage", f"`bench {run.record.command}` made {run_dir}, and cannot be resumed. Run it again.")
    with sole_writer(run.run_dir):
        _continue_run(read_run(run_dir), Flags(**flags), source, progress or Progress())
    return load(run_dir)


def require_unchanged(flags: Flags, free: Collection[str]) -> None:
    if fixed := [name for name, value in asdict(flags).items() if value and name not in free]:
        raise BenchError("usage", f"A run keeps its {fixed[0]} when it is resumed. Start a new run to change that.")


def _continue_run(run: RunFolder, flags: Flags, source: Source | None, progress: Progress) -> None:
    record, request = run.record, run.record.request or ResumeSettings(folder=".")
    runtimes = flags.runtimes or request.runtimes
    if request.has_command and not flags.command and (not record.result or record.scenario.get("server")):
        raise BenchError("usage", "The run times your command, which is not stored. Add `-- COMMAND` again.")
    if source is None:
        source = _stored_source(run, request, flags)
        named = [f"the runtime {spec}" for spec in runtimes if not (flags.runtimes or is_official(spec))]
        named += [f"`{'.'.join(key)}`" for key in source.scenario.code if key[-1] != "model" or not record.model]
        if named and not flags.allow_code:
            raise BenchError(
                "needs_code", f"The run uses {named[0]}, which would run as you. To allow it, pass --allow-code."
            )
    offline = flags.offline or request.offline
    flags = replace(flags, runtimes=runtimes, stack=request.stack, target=request.target, offline=offline)
    job = read_job(source, flags, progress)
    _require_same_machine(record.machine, job.machine)
    prepared = _reopen_model(run, job) if record.model else None
    job.notices.extend(record.warnings)

    journal, trials = Journal(run.run_dir / JOURNAL), run.trial_records
    repair(run, journal, trial_name(len(trials)))
    writer = RunWriter(run.run_dir, record, resumed=True)
    writer.update(status=Status.RUNNING, error=None, finished_at=None)
    if source.scenario.budget != record.budget_s:
        journal.clear()
        writer.update(budget_s=source.scenario.budget, scenario=record.scenario | {"budget": source.written["budget"]})
    progress.stage(f"Resuming after {counted(len(trials), 'trial')}")

    with closed_at_the_end(writer, job), set_up_run(job, writer, prepared) as setup:
        if record.result:  # It stopped while it wrote `deploy/`, or while it profiled.
            setup.tuner.budget.spend(record.measured_s - setup.tuner.budget.spent_s)
        finish(setup, writer, record.result or tune(setup, writer, _sampler_of(job), trials))


def _stored_source(run: RunFolder, request: ResumeSettings, flags: Flags) -> Source:
    written = copy.deepcopy(run.record.scenario)
    commands = [section.pop("command", None) for section in (written, *(written.get("models") or {}).values())]
    if any(commands) and not run.record.model:
        raise BenchError("bad_run", f"{run.run_dir} stopped before its model was made. Start the run again.")
    return source_of(written, Origin(base=Path(request.folder)), flags.overrides())


def _require_same_machine(then: Machine, now: Machine) -> None:
    sides = [
        machine_identity(machine.model_dump(mode="json")) | {"allowed": machine.allowed, "hostname": machine.hostname}
        for machine in (then, now)
    ]
    if difference := first_difference("machine", *sides):
        step = "Resume it where it began (a container needs the same --hostname), or start a new run."
        raise BenchError("machine_changed", f"The machine has changed: {difference}. {step}")


def _reopen_model(run: RunFolder, job: JobSpec) -> PreparedModel:
    facts, source = run.record.model, job.source
    assert facts
    job.progress.stage("Reading the model")
    models, gate = {}, kind_of(source.scenario).gate_of(source)
    for name, own in facts.parts.items():
        models[name] = open_model(open_source(own.path, None, Path(), True, job.progress), source.parts[name])
        if models[name].sha256 != own.sha256:
            message = f"The model has changed: {own.path} has another hash. Put the old one back, or start a new run."
            raise BenchError("model_changed", message)
    if gate != run.record.gate:
        raise BenchError("model_changed", "`accuracy.metric` has changed. Put the old one back, or start a new run.")
    assert isinstance(run.workload, Calls)
    return PreparedModel(models, run.workload, gate, "Its inputs/ may be damaged: start again.")
