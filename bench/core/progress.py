"""How the library tells its caller what is going on. This base class tells nobody."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bench.core import clock
from bench.core.result import Notice, Trial
from bench.core.workload import Workload


class Progress:
    def stage(self, text: str) -> None:
        """A new activity began."""

    def advance(self, done: float, total: float) -> None:
        """The current activity got this far."""

    def status(self, left_s: float, leader: str | None) -> None:
        """A heat ended, with this much of the budget left and this configuration in the lead."""

    def extra_time(self, activity: str) -> None:
        """This will come on top of the budget."""

    def note(self, text: str) -> None:
        """Something that the user should know now."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The user's program has the terminal."""
        yield

    def workload(self, workload: Workload) -> None:
        """The inputs were made."""

    def trial(self, trial: Trial) -> None:
        """A trial ended."""

    def notice(self, notice: Notice) -> None:
        """A warning was raised."""

    def scenario(self, name: str, number: int, count: int) -> None:
        """A suite went on to its next scenario."""

    def host(self, name: str, text: str) -> None:
        """Something happened on a host of a fleet."""

    def host_trial(self, name: str, text: str) -> None:
        """A trial ended on a host of a fleet."""
        self.host(name, text)


@contextmanager
def filling_cache(progress: Progress, activity: str) -> Iterator[None]:
    """Announce work that the budget does not count: a download, an install, an export, or scoring many samples."""
    progress.stage(activity)
    progress.extra_time(activity)
    with clock.stopped():
        yield


class Notices:
    """The warnings of one job, each kept once and passed on as it arises."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.all: list[Notice] = []

    def add(self, code: str, message: str) -> None:
        self.extend([Notice(code=code, message=message)])

    def extend(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            if notice not in self.all:
                self.all.append(notice)
                self._progress.notice(notice)
