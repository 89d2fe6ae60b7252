"""Workers that start Python ahead of their heat, while nothing is being timed."""

from collections.abc import Iterable

from bench.core.plan import Launch
from bench.targets.connection import Connection
from bench.targets.target import Target


class Spares:
    def __init__(self) -> None:
        self._workers: list[tuple[object, Connection]] = []

    def start(self, target: Target, launches: Iterable[Launch]) -> None:
        for launch in launches:
            for _ in launch.replicas:
                self._workers.append((_kind(launch), target.start_worker(launch)))

    def take(self, target: Target, launch: Launch, owner: str) -> Connection:
        """A new one, where there is no spare."""
        for spare in self._workers:
            kind, worker = spare
            if kind == _kind(launch) and worker.is_alive:
                self._workers.remove(spare)
                worker.owner = owner
                return worker
        return target.start_worker(launch, owner)

    def close(self) -> None:
        while self._workers:
            self._workers.pop()[1].close()


def _kind(launch: Launch) -> object:
    return launch.runtime.python, launch.environment
