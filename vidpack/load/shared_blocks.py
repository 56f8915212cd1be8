"""Memory for batches that helper processes render into, which saves copying each clip."""

import ctypes
import itertools
import mmap
import os
import resource
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import UsageError

_MAP_FIXED = 0x10
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]

# Each block has two descriptors open for as long as its batch is kept, even after its epoch.
_MOST_BLOCKS, _ALLOWED_DESCRIPTORS_A_BLOCK = 24, 32

_numbers = itertools.count()
_blocks: "weakref.WeakSet[SharedBlock]" = weakref.WeakSet()
_handed_over: "weakref.WeakSet[SharedBlock]" = weakref.WeakSet()
_no_fork = threading.RLock()


class SharedBlock(mmap.mmap):
    """Its `descriptor` lets another process map it, and is closed when the block is dropped.

    Once its batch has been handed over, a fork makes it copy-on-write, like any other memory.
    Until then it stays shared, or this process might miss what the helpers write.
    """

    descriptor: int
    number: int
    address: int
    pid: int
    is_private = False

    @classmethod
    def of_size(cls, count: int) -> "SharedBlock":
        descriptor = os.memfd_create("vidpack-batch")
        try:
            os.ftruncate(descriptor, count)
            block = cls(descriptor, count)
        except BaseException:
            os.close(descriptor)
            raise
        block.descriptor, block.number, block.pid = descriptor, next(_numbers), os.getpid()
        block.address = np.frombuffer(block, np.uint8).ctypes.data
        weakref.finalize(block, os.close, descriptor).atexit = False
        _blocks.add(block)
        return block

    def take_back(self) -> bool:
        """Returns whether it may take a further batch. Not so if a fork may hold its last one."""
        with _no_fork:
            _handed_over.discard(self)
            return not self.is_private


def has_room_for_block() -> bool:
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return len(_blocks) < min(_MOST_BLOCKS, allowed // _ALLOWED_DESCRIPTORS_A_BLOCK)


def _make_blocks_private() -> None:
    """Each is remapped only once, as doing so again would lose what was written since."""
    _no_fork.acquire()
    for block in list(_handed_over):
        _handed_over.remove(block)
        block.is_private = True
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        if _mmap(block.address, len(block), access, flags, block.descriptor, 0) != block.address:
            raise OSError(ctypes.get_errno(), "a batch's memory can't be made private")


os.register_at_fork(
    before=_make_blocks_private, after_in_parent=_no_fork.release, after_in_child=_no_fork.release
)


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
    return owner, BlockPart(owner.number, array.ctypes.data - owner.address, array.nbytes)


def hand_over(clips: Any) -> None:
    """Call it when a batch is complete, before the caller gets it."""
    if found := find_block(clips):
        if found[0].pid != os.getpid():
            raise UsageError("an epoch can't go on in a forked process: start a new one there")
        with _no_fork:
            _handed_over.add(found[0])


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
