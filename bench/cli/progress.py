"""Live progress on stderr. It is drawn only between measurements: a refreshing thread would disturb them."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from bench.cli.output import STDERR, plain, say, say_each
from bench.core.progress import Progress
from bench.core.result import Notice, Trial
from bench.core.text import counted
from bench.core.workload import Workload
from bench.report import words

MOST_HOSTS, MOST_INPUTS = 20, 12


class TerminalProgress(Progress):
    def __init__(self, live: Live) -> None:
        self._live = live
        self._stage = self._status = ""
        self._has_trials = False
        self._share: float | None = None
        self._said: set[str] = set()
        self._on_top: set[str] = set()
        self._hosts: dict[str, str] = {}

    def stage(self, text: str) -> None:
        if text != self._stage:
            self._stage, self._share = text, None
            self._draw()
            if not STDERR.is_terminal and text not in self._said:
                self._said.add(text)
                say(text, stderr=True)

    def advance(self, done: float, total: float) -> None:
        self._share = done / total if total else None
        self._draw()

    def status(self, left_s: float, leader: str | None) -> None:
        self._status = f"{left_s:.0f} s left" + (f". In the lead: {leader}" if leader else "")
        self._draw()

    def extra_time(self, activity: str) -> None:
        if activity in self._on_top:
            return
        self._on_top.add(activity)
        is_said = activity == self._stage and not STDERR.is_terminal
        say(f"{'  That' if is_said else activity} does not count against the budget.", "dim", stderr=True)

    def note(self, text: str) -> None:
        say(text, stderr=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        try:
            yield
        finally:
            self._live.start()

    def _draw(self) -> None:
        if STDERR.is_terminal:
            line = Table.grid(padding=(0, 1))
            stage = plain(f"{self._stage} ...", "dim")
            if self._share is None:
                line.add_row(stage)
            else:
                line.add_row(ProgressBar(1, self._share, width=24), f"{self._share:4.0%}", stage)
            self._live.update(Group(line, plain(self._status)) if self._status else line, refresh=True)

    def workload(self, workload: Workload) -> None:
        inputs = words.inputs(workload)
        say_each((f"  data  {line}" for line in words.preparation(workload)), "dim", stderr=True)
        say_each((f"  input {line}" for line in inputs[:MOST_INPUTS]), "dim", stderr=True)
        if len(inputs) > MOST_INPUTS:
            say(f"  and {counted(len(inputs) - MOST_INPUTS, 'more input')}", "dim", stderr=True)

    def trial(self, trial: Trial) -> None:
        if not self._has_trials and trial.ratio:
            self._has_trials = True
            say("Each trial's gain over the baseline, from one short timing (above 1 is better):", "dim", stderr=True)
        line = f"{words.outcome(trial):<6} {words.changes(trial)}"
        if trial.cause:
            line = f"{words.changes(trial)}: {words.outcome(trial)}"
        say(f"  trial {trial.number:<3} {line}", "yellow" if trial.cause else "", stderr=True)

    def notice(self, notice: Notice) -> None:
        # The others can wait for the summary.
        if notice.code.startswith("guessed_") or notice.code in ("accuracy_unproven", "over_budget", "near_chance"):
            say(f"warning: {notice.message}", "yellow", stderr=True)

    def scenario(self, name: str, number: int, count: int) -> None:
        self._said.clear()
        self._status = ""
        say(f"{name}, {number} of {count}", "bold", stderr=True)

    def host(self, name: str, text: str) -> None:
        say(f"[{name}] {text}", stderr=True)
        if STDERR.is_terminal:
            self.host_trial(name, text)

    def host_trial(self, name: str, text: str) -> None:
        """In a terminal, a trial only replaces its host's line."""
        if not STDERR.is_terminal:
            self.host(name, text)
            return
        self._hosts.pop(name, None)
        self._hosts[name] = text
        lines = Table.grid(padding=(0, 2))
        for host in sorted(list(self._hosts)[-MOST_HOSTS:]):
            lines.add_row(plain(host, "bold"), plain(self._hosts[host][: max(20, STDERR.width - 30)], "dim"))
        self._live.update(lines, refresh=True)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    with Live(console=STDERR, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False) as live:
        yield TerminalProgress(live)
