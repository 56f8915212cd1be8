"""Where tasks run: in local processes, or on a Ray cluster."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from vidpack.extract.tasks import Result, Task


@dataclass
class Outcome:
    """A finished task, with the seconds that its worker spent in each stage."""

    task: Task
    result: Result
    seconds: dict[str, float] = field(default_factory=dict)


class Notice(NamedTuple):
    """A message for the user about the machine. The scheduler shows each one once."""

    text: str
    is_warning: bool = False


class Executor(Protocol):
    """Somewhere that tasks run. Every task that is submitted gets exactly one outcome."""

    notices: list[Notice]

    @property
    def device(self) -> str: ...

    @property
    def device_names(self) -> list[str]: ...

    @property
    def room(self) -> int:
        """How many more tasks it can take now."""

    @property
    def is_ready(self) -> bool: ...

    def submit(self, task: Task) -> None: ...

    def poll(self, seconds: float) -> list[Outcome]: ...

    def close(self) -> None: ...
