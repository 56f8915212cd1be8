"""What runs on a node: an actor that holds a local pool."""

import platform
import time
from importlib import metadata
from typing import Any

from vidpack.errors import VidpackError
from vidpack.job.cluster_messages import Reply, Sights, look_at
from vidpack.work.pool import LocalPool
from vidpack.work.tasks import Changed, Failed, Outcome, Settings, Task

_CALL_SECONDS = 0.1


def actor_class() -> type:
    """Made in a function so that Ray sends its code, and a node without vidpack can say so.

    Its calls run one at a time on the actor's main thread, which the pool's processes die with.
    """

    class VidpackActor:
        _station: Any = None

        def version(self) -> str:
            try:
                import vidpack
            except ImportError as error:
                return f"no usable vidpack ({error})"
            return f"vidpack {getattr(vidpack, '__version__', 'of an unknown version')}"

        def exchange(self, settings: Any, tasks: Any, sights: Any) -> Any:
            from vidpack.job.cluster_actor import Station

            self._station = self._station or Station(settings)
            return self._station.exchange(tasks, sights)

        def close(self) -> None:
            if self._station:
                self._station.close()

    return VidpackActor


class Station:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool: LocalPool | None = None
        self._held = 0
        versions = (f"{name} {metadata.version(name)}" for name in ("av", "numpy"))
        self._build = ", ".join([platform.machine(), *versions])

    def exchange(self, tasks: list[Task], sights: Sights) -> Reply | VidpackError:
        """Takes tasks, works for a moment, and gives back whatever has finished."""
        try:
            pool = self._pool = self._pool or LocalPool(self._settings)
            for task in tasks:
                pool.submit(task)
            self._held += len(tasks)
            outcomes = self._collect(pool)
        except VidpackError as error:
            return error
        # A video may seem gone or changed only because this node has another view of INPUT.
        doubted = [each.task for each in outcomes if isinstance(each.result, Failed | Changed)]
        sights = sights | {task.file: task.stamp for task in doubted}
        notices, pool.notices = pool.notices, []
        return Reply(
            [(each.task.number, each.result, each.seconds) for each in outcomes],
            notices,
            {path: stamp for path, stamp in sights.items() if look_at(path) != stamp},
            pool.slots if pool.is_ready else 0,
            pool.device_names,
            self._build,
        )

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _collect(self, pool: LocalPool) -> list[Outcome]:
        outcomes: list[Outcome] = []
        end = time.monotonic() + _CALL_SECONDS
        enough = max(min(pool.slots, self._held), 1)
        while len(outcomes) < enough and (left := end - time.monotonic()) > 0:
            outcomes += pool.poll(left)
        self._held -= len(outcomes)
        return outcomes
