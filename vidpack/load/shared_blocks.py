"""Memory for batches that helper processes render into, which saves copying each clip."""

import itertools
import mmap
import os
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_numbers = itertools.count()
_fork_marks: list[object] = [object()]


def _mark_fork() -> None:
    _fork_marks[0] = object()


# Another thread may make a block between the first of these calls and the fork.
os.register_at_fork(before=_mark_fork, after_in_parent=_mark_fork)


class SharedBlock(mmap.mmap):
    """Its `descriptor` lets another process map it, and is closed when the block is dropped."""

    descriptor: int
    number: int
    _fork_mark: object

    @classmethod
    def of_size(cls, count: int) -> "SharedBlock":
        mark, descriptor = _fork_marks[0], os.memfd_create("vidpack-batch")
        try:
            os.ftruncate(descriptor, count)
            block = cls(descriptor, count)
        except BaseException:
            os.close(descriptor)
            raise
        block.descriptor, block.number, block._fork_mark = descriptor, next(_numbers), mark
        weakref.finalize(block, os.close, descriptor).atexit = False
        return block

    @property
    def is_inherited(self) -> bool:
        """Whether a fork has it too. That one may be holding the batch that is in it."""
        return self._fork_mark is not _fork_marks[0]


class BlockPart(NamedTuple):
    number: int
    offset: int
    nbytes: int


def find_block(array: NDArray[Any]) -> tuple[SharedBlock, BlockPart] | None:
    """Where a contiguous array lies, if that is in a shared block."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if not isinstance(owner, SharedBlock):
        return None
    offset = array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
    return owner, BlockPart(owner.number, offset, array.nbytes)


def map_block(descriptor: int, first: int) -> NDArray[np.uint8]:
    """Maps a block in another process, and closes the descriptor."""
    try:
        data = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
    finally:
        os.close(descriptor)
    # A fault maps 16 pages when it reads, and one when it writes. Each process begins at the byte
    # that it will write `first`, so that they clear a new block's pages side by side.
    for part in data[first:], data[:first]:
        part[:: mmap.PAGESIZE].sum()
    return data
