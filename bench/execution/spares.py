"""Workers that start Python ahead of their heat, while nothing is being timed."""

from collections.abc import Iterable

from bench.core.plan import Launch
from bench.execution.process import WorkerProcess


class Spares:
    def __init__(self) -> None:
        self._workers: list[tuple[object, WorkerProcess]] = []

    def start(self, launches: Iterable[Launch]) -> None:
        for launch in launches:
            for _ in launch.replicas:
                self._workers.append((_kind(launch), WorkerProcess(launch.runtime.python, launch.environment)))

    def take(self, launch: Launch, owner: str) -> WorkerProcess:
        """A new one, where there is no spare."""
        for spare in self._workers:
            kind, worker = spare
            if kind == _kind(launch) and worker.is_alive:
                self._workers.remove(spare)
                worker.owner = owner
                return worker
        return WorkerProcess(launch.runtime.python, launch.environment, owner)

    def close(self) -> None:
        while self._workers:
            self._workers.pop()[1].close()


def _kind(launch: Launch) -> object:
    return launch.runtime.python, launch.environment
