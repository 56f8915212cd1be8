"""The one queue, and which kind of worker gets its next task."""

from collections import deque

from vidpack.work.tasks import Task

_NEWEST_WEIGHT = 0.1


class TaskQueue:
    def __init__(self) -> None:
        self._any: deque[Task] = deque()
        self._declined: deque[Task] = deque()
        self._usual_seconds: dict[bool, float] = {}

    def __len__(self) -> int:
        return len(self._any) + len(self._declined)

    def add(self, task: Task) -> None:
        self._any.append(task)

    def put_back(self, task: Task, *, for_software: bool = False) -> None:
        if for_software:
            self._declined.append(task)
        else:
            self._any.appendleft(task)

    def note_time(self, uses_nvdec: bool, seconds: float) -> None:
        usual = self._usual_seconds.get(uses_nvdec, seconds)
        self._usual_seconds[uses_nvdec] = usual + _NEWEST_WEIGHT * (seconds - usual)

    def has_task_for(self, uses_nvdec: bool, streams: int, cores: int) -> bool:
        if uses_nvdec:
            # While NVDEC declines most videos, it only looks a little way ahead for one that suits.
            return bool(self._any) and len(self._declined) < max(cores, 1)
        return bool(self._declined) or len(self._any) > self._kept_for_nvdec(streams, cores)

    def take(self, uses_nvdec: bool) -> Task:
        return (self._declined if self._declined and not uses_nvdec else self._any).popleft()

    def _kept_for_nvdec(self, streams: int, cores: int) -> float:
        """The queue's end, which NVDEC would finish before a core had done one more video."""
        if len(self._usual_seconds) < 2:
            return 0
        rounds = self._usual_seconds[False] / self._usual_seconds[True]
        return min(max(streams * (rounds - 1), 0), 3 * (streams + cores))
