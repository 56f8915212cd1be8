"""The memory in which a loader's workers leave their clips."""

import contextlib
import mmap
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import VideoError
from vidpack.recipe.describe import size_in_words
from vidpack.recipe.recipe import Recipe, clip_bytes, clip_shape
from vidpack.transform.batch import SlotFile

_MADV_POPULATE_WRITE = 23
_SLACK_BYTES, _LARGEST_SLOT_BYTES = 16 * 2**20, 8 * 2**30


class Slots(Protocol):
    @property
    def pinnable(self) -> SlotFile | None:
        """The slots, if a GPU's process may pin them and write to them."""

    def clip(self, slot: int, recipe: Recipe) -> NDArray[Any]:
        """The slot's memory, for a clip of this recipe, which has one shape."""


class Arena:
    """Shared memory with a slot for each clip. Its pages take no memory until they are used."""

    def __init__(self, descriptor: int, recipe: Recipe) -> None:
        self._stride = self.slot_bytes(recipe)
        self._memory = mmap.mmap(descriptor, 0)
        self._mapped: dict[int, int] = {}
        # Pinning would commit the whole of a slot that clips of several shapes seldom fill.
        self.pinnable = SlotFile(descriptor, self._stride) if recipe.has_one_shape else None

    @staticmethod
    def slot_bytes(recipe: Recipe) -> int:
        count = clip_bytes(recipe)
        if not recipe.has_one_shape:
            # Rounding to whole patches can take a narrow picture past its budget.
            count = min(2 * count + _SLACK_BYTES, _LARGEST_SLOT_BYTES)
        return -(-count // mmap.PAGESIZE) * mmap.PAGESIZE

    def bytes(self, slot: int, count: int) -> NDArray[np.uint8]:
        if count > self._stride:
            raise VideoError(
                f"its clip would take {size_in_words(count)}, which is too much: "
                "lower max_frames, min_pixels or max_pixels"
            )
        if self._mapped.get(slot, 0) < count:
            self._mapped[slot] = count
            # From Linux 5.14 on, this one call saves a page fault for every page of the slot.
            with contextlib.suppress(OSError):
                self._memory.madvise(_MADV_POPULATE_WRITE, slot * self._stride, count)
        return np.frombuffer(self._memory, np.uint8, count, slot * self._stride)

    def clip(self, slot: int, recipe: Recipe) -> NDArray[Any]:
        return self.bytes(slot, clip_bytes(recipe)).view(recipe.dtype).reshape(clip_shape(recipe))
