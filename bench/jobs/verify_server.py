"""`bench verify` with --url: the recommendation is timed in the user's server, and not in workers."""

from dataclasses import replace

from bench.core.candidate import Candidate
from bench.core.errors import BenchError
from bench.core.interval import Interval
from bench.core.progress import Notices
from bench.core.result import Application
from bench.core.workload import Workload
from bench.jobs.compare_sides import Sides
from bench.jobs.tuning.program_outputs import UserCommand
from bench.jobs.tuning.server import open_service, try_server
from bench.quality.tolerance import Tolerance
from bench.race.executor import Executor
from bench.requests.call import Calls
from bench.requests.server import served
from bench.requests.server_errors import require_server_command
from bench.scenario.flags import Flags
from bench.scenario.loader import Origin, source_of
from bench.scenario.schema import ServerSpec
from bench.store.comparison import Comparison
from bench.targets.schedule import pilot_timing


def server_of(flags: Flags) -> ServerSpec | None:
    server = source_of({"model": "unknown.onnx"}, Origin(), flags.overrides()).scenario.server
    if server:
        require_server_command(flags.command)
    return server


def as_served(workload: Workload, server: ServerSpec, cpus: int) -> Workload:
    """The calls of any run can be those of a server. Its load stays the one that was tuned for."""
    assert isinstance(workload, Calls)
    if not workload.parts_run_alone or workload.has_chunks or workload.scores:
        raise BenchError("usage", "This run is of a generation or a stream. Tune its server with `bench run --url`.")
    load = workload.load
    return served(workload.under(load if load.rate else load.replace(clients=load.clients or 1)), server, cpus)


def start_timing(
    sides: Sides,
    server: ServerSpec,
    command: UserCommand,
    tolerance: Tolerance,
    notices: Notices,
    both: list[Candidate],
) -> list[Candidate]:
    """From now on the sides race in the server, which runs as it is for the first. Return them with its costs."""
    old = both[0]
    service = open_service(server, command, sides.target, tolerance, notices, lambda plan: plan == old.plan)
    workers = Executor(sides.target, sides.scratch, pilot_timing(command.budget_s))
    timed = sides.timed = try_server(workers, service, old, sides.progress)
    return [replace(each, pilot=timed.timed_pilot(each.pilot)) for each in both]


def application_of(comparison: Comparison, new: Candidate) -> Application:
    objective, change = comparison.objective, comparison.changes.get(comparison.objective)
    gain: Interval | None = change.ratio.inverse() if change else None
    return Application(
        improvement=gain,
        difference=change.verdict if change else None,
        metric=objective,
        before=comparison.old.metrics.of(objective),
        after=comparison.new.metrics.of(objective),
        runs=comparison.pairs,
        workers=len(new.plan.launch.replicas),
        metrics=comparison.new.metrics,
    )
