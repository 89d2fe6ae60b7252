"""Run or compare many scenarios, go on past those that fail, and summarize them."""

import importlib.util
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from bench.core.errors import BenchError, Interrupted, could_not_run, kept_in
from bench.core.progress import Notices, Progress
from bench.core.secrets import public_name
from bench.core.text import counted
from bench.fleet.access import Access, Where
from bench.fleet.kinds import host_of, prices_by_kind
from bench.fleet.local import run_here
from bench.fleet.overview import sum_up
from bench.jobs.compare_pairs import pair_up, places_of
from bench.jobs.run import require_unchanged
from bench.scenario.fields import resolve_path
from bench.scenario.flags import Flags
from bench.scenario.folders import is_model_folder, scenarios_in
from bench.store.comparison import Fault
from bench.store.folders import sole_writer
from bench.store.layout import is_run_folder
from bench.store.overview import Command, Overview
from bench.store.suite import SUITE, Host, Subject, Suite, SuiteRecord, Task, is_suite, load_suite, new_suite
from bench.targets.detect import detect
from bench.targets.environments import is_official

Targets = list[list[Subject]]
Runner = Callable[[Suite, Flags], None]


def run_suite(
    *targets: str | Path,
    out: str | Path = "results",
    cluster: str | Access | None = None,
    each_host: bool = False,
    prices: Mapping[str, float | str] | None = None,
    progress: Progress | None = None,
    **flags: Any,
) -> Overview:
    """Tune scenarios, and folders of them: here, or on each kind of machine that a Dask scheduler has.

    `flags` are those of `run`. A scenario that fails is a job with an `error`, and raises nothing.
    """
    files = [file for target in map(str, targets) for file in _scenarios(target)]
    where = Where(Access(cluster) if isinstance(cluster, str) else cluster, each_host, prices or {})
    name = Path(targets[0]).absolute().stem if len(targets) == 1 and "://" not in str(targets[0]) else "suite"
    suite_run = _SuiteRun(Flags(**flags), where, progress or Progress())
    return suite_run.begin("run", name, [[Subject(path=file)] for file in files], (), Path(out))


def compare_suite(
    targets: Sequence[str], flags: Flags, faults: Sequence[Fault], where: Where, out: Path, progress: Progress
) -> Overview:
    pairs, warnings = pair_up(list(targets), list(flags.runtimes), places_of(flags))
    subjects = [[Subject(path=str(path), runtimes=tuple(on)) for path, on in pair] for pair in pairs]
    suite_run = _SuiteRun(flags, where, progress)
    suite_run.notices.extend(warnings)
    return suite_run.begin("compare", "compare", subjects, faults, out)


def resume_suite(folder: Path, command: Command, flags: Flags, where: Where, progress: Progress) -> Overview:
    """Jobs that failed or were not done are tried again. The cluster is never taken from the folder."""
    suite = load_suite(folder)
    record = suite.record
    require_unchanged(flags, ("offline", "allow_code"))
    if record.command != command or record.on_cluster != bool(where.cluster):
        cluster = " --cluster ADDRESS" if record.on_cluster else ""
        raise BenchError("usage", f"Resume this suite with: bench {record.command}{cluster} --resume {folder}")
    try:
        stored = Flags(**record.flags)
    except TypeError:
        raise BenchError("bad_run", f"{folder / SUITE} is damaged. Copy it again.") from None
    runtimes = {*stored.runtimes, *(spec for task in record.tasks for each in task.targets for spec in each.runtimes)}
    named = [spec for spec in runtimes if not is_official(spec)]
    named += [each.path for task in record.tasks for each in task.targets if ".py:" in each.path]
    if named and not flags.allow_code:
        message = f"The suite uses {named[0]}, which runs code with your permissions. Pass --allow-code again."
        raise BenchError("needs_code", message)
    flags = replace(stored, offline=stored.offline or flags.offline, allow_code=flags.allow_code, command=())
    suite_run = _SuiteRun(flags, where, progress)
    with sole_writer(suite.folder), suite_run.hosts(record.hosts) as (hosts, runner):
        if not record.on_cluster and hosts[0].kind_key != record.hosts[0].kind_key:
            raise BenchError("machine_changed", f"This suite began on {record.hosts[0].description}. Resume it there.")
        suite.repair()
        suite.update(prices=record.prices | prices_by_kind(where.prices, record.hosts))
        return suite_run.run_to_end(suite, runner)


class _SuiteRun:
    def __init__(self, flags: Flags, where: Where, progress: Progress) -> None:
        self._flags, self._where, self._progress = flags, where, progress
        self.notices = Notices(progress)

    def begin(self, command: Command, name: str, targets: Targets, faults: Sequence[Fault], out: Path) -> Overview:
        tasks = _tasks(targets)
        if self._flags.command:
            raise BenchError("usage", "A command confirms one scenario, and is never stored. Run that scenario alone.")
        if self._where.each_host and not self._where.cluster:
            raise BenchError("usage", "--each-host needs --cluster. Give the scheduler's address too.")
        with self.hosts(known=()) as (hosts, runner):
            record = SuiteRecord(
                id=uuid.uuid4().hex,
                command=command,
                name=name,
                started_at=datetime.now(UTC),
                tasks=tuple(_public(task) for task in tasks),
                flags=replace(self._flags, allow_code=False).as_json(),
                faults=tuple(faults),
                hosts=tuple(hosts),
                on_cluster=bool(self._where.cluster),
                each_host=self._where.each_host,
                prices=prices_by_kind(self._where.prices, hosts),
            )
            suite = new_suite(out.expanduser(), record)
            # A signed address is used, and never stored.
            suite.record = record.replace(tasks=tasks)
            with sole_writer(suite.folder):
                return self.run_to_end(suite, runner)

    def run_to_end(self, suite: Suite, runner: Runner) -> Overview:
        resume_with = f"bench {suite.record.command} {self._where.cluster.flags if self._where.cluster else ''}".strip()
        kept = kept_in(suite.folder, resume_with)
        try:
            runner(suite, self._flags)
        except (KeyboardInterrupt, BenchError) as error:
            with suppress(OSError):
                sum_up(suite, self.notices.all)
            if isinstance(error, BenchError):
                raise BenchError(error.code, f"{error.message} {kept}", error.exit_code) from None
            raise Interrupted(suite.folder, resume_with) from None
        if suite.unfinished:
            count = f"No result for {len(suite.unfinished)} of {counted(len(suite.jobs), 'job')}."
            self.notices.add("jobs_unfinished", f"{count} {kept}")
        return sum_up(suite, self.notices.all)

    @contextmanager
    def hosts(self, known: Sequence[Host]) -> Iterator[tuple[list[Host], Runner]]:
        if self._where.cluster is None:
            machine = detect()
            yield [host_of(machine.hostname, machine, None, known)], partial(run_here, progress=self._progress)
            return
        if not importlib.util.find_spec("distributed"):
            raise could_not_run("missing_extra", "--cluster needs `ortbench[fleet]`. Install it.")
        from bench.fleet.cluster import connect
        from bench.fleet.dispatch import Dispatcher

        self._progress.stage(f"Connecting to {self._where.cluster.address}")
        with connect(self._where.cluster, known, self.notices) as cluster:
            hosts = sorted(cluster.hosts.values(), key=lambda host: (host.kind, host.name))
            for host in hosts:
                self._progress.host(host.name, f"machine kind {host.kind}: {host.description}")
            yield hosts, lambda suite, flags: Dispatcher(cluster, suite, flags, self.notices, self._progress).run()


def _scenarios(target: str) -> list[str]:
    path = Path(target)
    if not path.is_dir() or is_model_folder(path):
        return [target]
    if is_run_folder(path) or is_suite(path):
        raise BenchError("usage", f"{target} holds results. To continue that run, pass --resume {target}.")
    if not (files := scenarios_in(path)):
        step = "Write a scenario with `bench init MODEL`."
        raise BenchError("usage", f"{target} holds no scenario and no .onnx file. {step}")
    return [*map(str, files)]


def _tasks(targets: Targets) -> tuple[Task, ...]:
    if not targets:
        raise BenchError("usage", "Name at least one scenario.")
    seen, tasks = Counter[str](), []
    for sides in targets:
        name = Path(public_name(sides[-1].path)).stem
        seen[name] += 1
        absolute = [s if "://" in s.path else s.replace(path=str(resolve_path(s.path, Path()))) for s in sides]
        tasks.append(Task(name=name if seen[name] == 1 else f"{name} ({seen[name]})", targets=tuple(absolute)))
    return tuple(tasks)


def _public(task: Task) -> Task:
    return task.replace(targets=tuple(target.replace(path=public_name(target.path)) for target in task.targets))
