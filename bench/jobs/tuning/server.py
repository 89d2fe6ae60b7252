"""Time candidates in the user's own server. Their outputs are still checked, and their profiles taken, in workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from bench.core.candidate import Candidate, Pilot
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.model_facts import ModelFacts
from bench.core.plan import Plan
from bench.core.progress import Notices, Progress, filling_cache
from bench.core.quality import Quality
from bench.core.text import counted
from bench.jobs.tuning.program_outputs import UserCommand
from bench.jobs.tuning.server_heat import RunningServer, Service
from bench.quality.calls import ProgramCalls
from bench.quality.check import QualityCheck
from bench.quality.tolerance import Tolerance
from bench.race.executor import Entrant, Executor
from bench.requests.server_bodies import read_requests
from bench.requests.server_errors import fails_as_it_is, require_no_failure, require_server_command
from bench.requests.server_process import WORKERS, CallCount
from bench.scenario.schema import ServerSpec
from bench.search.job_spec import JobSpec
from bench.targets.schedule import BlockSpec
from bench.targets.target import Ability, Target

# The first pass over the bodies may take this share of the budget, and sends at least this many.
FIRST_PASS_SHARE, LEAST_BODIES = 0.05, 32
# Starting takes a first server at most the budget or this long, and a later one this many times as long as the first.
LEAST_START_TIMEOUT_S, HUNG = 30.0, 10


@dataclass
class ServerExecutor(Executor):
    service: Service = field(kw_only=True)
    costs: Pilot = field(kw_only=True)

    def timed_pilot(self, pilot: Pilot) -> Pilot:
        own = {name: getattr(self.costs, name) for name in ("call_s", "ready_s", "memory_mb", "per_s", "calls_overlap")}
        return replace(pilot, **own)

    def _entrant(self, candidate: Candidate) -> RunningServer:
        return RunningServer(self.service, candidate, self.timing.idle_s)

    def _prepare_next(self, candidates: Sequence[Candidate]) -> None:
        """A server cannot be started before its Plan is known."""

    def _read_back(self, replicas: Entrant) -> None:
        assert isinstance(replicas, RunningServer)
        replicas.read_back()


def unchanged_plans(job: JobSpec, baseline: Candidate | None) -> Callable[[Plan], bool]:
    """Which Plans stand for the command as it is: a search's baseline, or else all where the user sets no option."""
    return lambda plan: plan == baseline.plan if baseline else not job.changes_options


def open_executor(
    executor: Executor, job: JobSpec, model: ModelFacts, baseline: Candidate, is_unchanged: Callable[[Plan], bool]
) -> Executor:
    """Return the executor that times the job's requests. A server runs as it is for a Plan that `is_unchanged`."""
    server = job.source.scenario.server
    if server is None:
        return executor
    require_server_command(job.flags.command)
    command = UserCommand(job.flags.command, model, job.machine, executor.scratch, job.source.scenario.budget)
    service = open_service(server, command, job.target, job.tolerance, job.notices, is_unchanged)
    return try_server(executor, service, baseline, job.progress)


def open_service(
    server: ServerSpec,
    command: UserCommand,
    target: Target,
    tolerance: Tolerance,
    notices: Notices,
    is_unchanged: Callable[[Plan], bool],
) -> Service:
    target.require(Ability.COMMANDS, "Run bench on the server's own machine.")
    timeout_s = max(LEAST_START_TIMEOUT_S, command.budget_s)
    return Service(command, read_requests(server), tolerance, notices, is_unchanged, timeout_s, timeout_s)


def try_server(executor: Executor, service: Service, baseline: Candidate, progress: Progress) -> ServerExecutor:
    """Learn what the unchanged server answers, and what it costs. Raises BenchError where it does not work."""
    progress.stage("Trying the server")
    try:
        costs = _first_look(service, baseline)
        if not service.is_unchanged(baseline.plan):
            # No later heat has the unchanged server, to show what differs from one start to the next.
            with RunningServer(service, baseline, is_unchanged=True) as server:
                server.start(is_loading=False)
    except WorkerFailure as failure:
        raise fails_as_it_is(failure) from None
    service.start_timeout_s = max(LEAST_START_TIMEOUT_S, HUNG * costs.ready_s)
    if executor.check:
        executor.check.on_the_command = _ServerCheck(service, executor.check, progress)
    return ServerExecutor(
        executor.target, executor.scratch, executor.timing, executor.check, service=service, costs=costs
    )


def _first_look(service: Service, baseline: Candidate) -> Pilot:
    requests, workers = service.requests, len(baseline.plan.launch.replicas)
    under_clients = baseline.workload.under(baseline.workload.load.replace(rate=None))
    with RunningServer(service, replace(baseline, workload=under_clients), is_unchanged=True) as server:
        server.begin_load()
        load = server.await_answer()
        before = server.calls_so_far()
        first = load.by_clients(range(min(LEAST_BODIES, len(requests.bodies))), 1, service.request_timeout_s)
        require_no_failure(first, requests, server.process)
        call_s = first.wall_s / len(first.latency_ms)
        rest = range(len(first.latency_ms), len(requests.bodies))
        more = load.by_clients(rest, 1, FIRST_PASS_SHARE * service.command.budget_s)
        require_no_failure(more, requests, server.process)
        sent, calls = len(first.latency_ms) + len(more.latency_ms), server.calls_so_far() - before
        service.requests = replace(requests, bodies=requests.bodies[:sent])
        service.responses.learn([*first.responses, *more.responses], service.tolerance, is_under_load=False)
        service.request_timeout_s = max(10.0, 10 * call_s * (under_clients.load.clients or 1))
        if not server.process.calls():
            problem = "The server answered, but bench saw it call no model. It must use ONNX Runtime's Python API"
            raise BenchError("no_calls", f"{problem}, in a Python that reads PYTHONPATH. Check --url too.")
        _require_workers(service, server, workers)

        server.warm_up()
        per_s, calls_overlap = _under_clients(service, server, calls / sent)
        server.read_back()
    if service.responses.is_all_varying:
        message = "The server's responses to one request differ, so they cannot be compared."
        service.notices.add("responses_vary", f"{message} Only the outputs of its models are checked.")
    if sent < len(requests.bodies):
        service.notices.add(
            "fewer_bodies", f"The budget has time for {sent} of the bodies, which were drawn at random."
        )
    ready_s, memory_mb = (
        server.process.ready_s + server.warming_s + server.ending_s,
        server.sample.peak_memory_mb / workers,
    )
    return Pilot(call_s=call_s, ready_s=ready_s, memory_mb=memory_mb, per_s=per_s, calls_overlap=calls_overlap)


def _under_clients(service: Service, server: RunningServer, calls_per_request: float) -> tuple[float, bool]:
    """Return the requests a second of one block, and whether a worker made calls at the same time in it."""
    before = server.process.calls()
    block = server.run_block(BlockSpec(None, 0.0, long=True))
    after = [(own, before.get(name, CallCount())) for name, own in server.process.calls().items()]
    if sum(own.calls - earlier.calls for own, earlier in after) / len(block.latency_ms) < calls_per_request / 2:
        message = "The server calls its models less often once bodies repeat, so it seems to cache its answers."
        service.notices.add("cached_responses", f"{message} The figures are those of its cache. Turn that off.")
    return block.per_s, any(own.ns - earlier.ns > 1e9 * block.wall_s for own, earlier in after)


def _require_workers(service: Service, server: RunningServer, expected: int) -> None:
    if any(WORKERS in word for word in service.command.words):
        return
    found = server.process.warm_workers(server.load, len(service.requests.bodies), None)
    if found and found != expected:
        step = f"Pass --workers {found}, or write {WORKERS} in the command so that their number is searched."
        raise could_not_run("other_workers", f"The server has {counted(found, 'worker')}, and not {expected}. {step}")


@dataclass(frozen=True)
class _ServerCheck:
    """The samples are a few of the server's calls. A change to a model is also checked in the server, on every body."""

    service: Service
    check: QualityCheck
    progress: Progress

    def __call__(self, candidate: Candidate, replayed: Quality) -> Quality:
        try:
            with filling_cache(self.progress, "Comparing the answers in the server"):
                return (
                    self._by_the_gate(candidate, replayed)
                    if candidate.plan.lossy
                    else self._exactly(candidate, replayed)
                )
        except WorkerFailure as failure:
            return replayed.replace(problem=f"the server fails with it: {failure.cause}")

    def _exactly(self, candidate: Candidate, replayed: Quality) -> Quality:
        with RunningServer(self.service, candidate, is_unchanged=False) as server:
            problem = server.send_each_body()
        bodies = counted(len(self.service.requests.bodies), "body", "bodies")
        found = f"The server's responses to {bodies} are within the tolerance."
        return replayed.replace(problem=problem) if problem else replayed.replace(on_the_command=found)

    def _by_the_gate(self, candidate: Candidate, replayed: Quality) -> Quality:
        """Each call goes to the program's own session too. The samples have shown what batches do to the answers."""
        single = replace(candidate, plan=candidate.plan.with_call(max_batch=1, batcher=False))
        with RunningServer(self.service, single, is_unchanged=False, compares_calls=True) as server:
            calls = ProgramCalls(self.check, candidate.plan, server.process.folder)
            problem = server.send_each_body(while_waiting=calls.compare_waiting)
        return replayed.replace(problem=problem) if problem else calls.added_to(replayed)
