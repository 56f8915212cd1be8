"""Where fillers put a batch's clips: in one array or, if their shapes may differ, each apart."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, Protocol

from numpy.typing import DTypeLike

from vidpack.recipe.recipe import Recipe, clip_shape
from vidpack.transform.cuda import BatchLauncher


class Clips(Protocol):
    """The rows of a batch. Threads may work on different rows at once."""

    def place(self, recipe: Recipe, first: int, rows: int) -> "StackedClips":
        """The memory to render these rows in, with a recipe of one shape."""

    def part(self, first: int, rows: int) -> "Clips":
        """These rows as a batch of their own."""

    def move(self, source: int, target: int, rows: int) -> None:
        """Moves complete rows towards the start, and waits for that."""

    def filled(self, rows: int) -> Any:
        """The first rows, as an array or a list of clips."""


class StackedClips(NamedTuple):
    array: Any
    gpu: int | None = None
    free_after: Any = None
    """A CUDA event that must be waited for before the array is written, or None."""

    def place(self, recipe: Recipe, first: int, rows: int) -> "StackedClips":
        return self.part(first, rows)

    def part(self, first: int, rows: int) -> "StackedClips":
        return StackedClips(self.array[first : first + rows], self.gpu, self.free_after)

    def move(self, source: int, target: int, rows: int) -> None:
        array = self.array
        if self.gpu is None:
            array[target : target + rows] = array[source : source + rows]
            return
        # A copy on a GPU must not overlap itself, so it takes a row at a time.
        cuda, size = BatchLauncher(self.gpu), array.nbytes // len(array)
        for row in range(rows):
            to, origin = (array.data + (first + row) * size for first in (target, source))
            to.copy_from_device_async(origin, size, cuda.stream)
        cuda.wait()

    def filled(self, rows: int) -> Any:
        return self.array[:rows]


class SeparateClips(NamedTuple):
    """A row gets memory when it is placed, as its shape is known only once its video is open."""

    take: Callable[[int, tuple[int, ...], DTypeLike], StackedClips]
    arrays: dict[int, Any]
    """For each row, an array that holds only its clip. The parts of a batch share it."""
    first: int = 0

    def place(self, recipe: Recipe, first: int, rows: int) -> StackedClips:
        own = self.take(rows, clip_shape(recipe), recipe.dtype)
        for row in range(rows):
            self.arrays[self.first + first + row] = own.array[row : row + 1]
        return own

    def part(self, first: int, rows: int) -> "SeparateClips":
        return self._replace(first=self.first + first)

    def move(self, source: int, target: int, rows: int) -> None:
        for row in range(self.first, self.first + rows):
            self.arrays[target + row] = self.arrays.pop(source + row)

    def filled(self, rows: int) -> list[Any]:
        return [self.arrays[self.first + row][0] for row in range(rows)]


class BatchBuffer:
    """Work on a batch may begin before it has memory, and waits for that here."""

    def __init__(self, rows: int, pause: Callable[[], None] = lambda: None) -> None:
        """Whoever waits for the memory calls `pause` before going on."""
        self.rows, self._pause = rows, pause
        self._clips: Clips | None = None
        self._is_settled = threading.Event()

    def attach(self, clips: Clips) -> None:
        self._clips = clips
        self._is_settled.set()

    def wait(self) -> Clips:
        """Returns the clips once they are attached. Raises CancelledError if they are released."""
        self._is_settled.wait()
        self._pause()
        if (clips := self._clips) is None:
            raise CancelledError
        return clips

    def release(self) -> Clips | None:
        """Returns the clips and forgets them, as an idle thread may still refer to the buffer."""
        clips, self._clips = self._clips, None
        self._is_settled.set()
        return clips
