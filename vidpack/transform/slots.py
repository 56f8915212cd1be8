"""Shared memory with a slot for each clip, as a process that holds a GPU sees it."""

import contextlib
import mmap
import os
import threading
import weakref

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import DeviceError
from vidpack.transform.context import on_gpu, pin, unpin


class PinnedSlots:
    """Pins each slot when it is first used, until this is dropped. Threads may share it."""

    def __init__(self, descriptor: int, slot_bytes: int, device: int) -> None:
        memory = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
        self._start, self._slot_bytes = memory.ctypes.data, slot_bytes
        self._is_pinned: dict[int, bool] = {}
        self._lock = threading.Lock()
        self.has_failed = False
        """Whether some slot could not be pinned. Copies still work then, but more slowly."""
        weakref.finalize(self, _unpin, os.getpid(), device, memory, self._is_pinned).atexit = False

    def address(self, slot: int) -> int:
        """The GPU must be current."""
        address = self._start + slot * self._slot_bytes
        with self._lock:
            if address not in self._is_pinned:
                self._is_pinned[address] = pin(address, self._slot_bytes)
                self.has_failed |= not self._is_pinned[address]
        return address


_open: weakref.WeakValueDictionary[tuple[int, int], PinnedSlots] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def pinned_slots(descriptor: int, slot_bytes: int, device: int) -> PinnedSlots:
    """Pinning is slow, so all the threads of a process get the same object for a file."""
    key = os.fstat(descriptor).st_ino, device
    with _opening:
        if not (slots := _open.get(key)):
            slots = _open[key] = PinnedSlots(descriptor, slot_bytes, device)
    return slots


def _unpin(pid: int, device: int, memory: NDArray[np.uint8], is_pinned: dict[int, bool]) -> None:
    """It holds `memory`, which must stay mapped until it is unpinned."""
    if pid == os.getpid():
        with contextlib.suppress(DeviceError), on_gpu(device):
            for address in filter(is_pinned.get, is_pinned):
                unpin(address)
