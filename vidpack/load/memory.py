"""The memory of batches, on the host or on a GPU."""

import contextlib
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vidpack.errors import DeviceError
from vidpack.executors import devices
from vidpack.transform.context import on_gpu
from vidpack.transform.cuda import import_cupy


class BatchBuffer:
    """The place where a batch is rendered. Work on the batch may begin before it has memory."""

    def __init__(self, rows: int, pause: Callable[[], None] = lambda: None) -> None:
        """Whoever waits for the memory calls `pause` before going on."""
        self.rows, self._pause = rows, pause
        self.free_after: Any = None
        """A CUDA event that must be waited for before the memory is written, or None."""
        self._clips: Any = None
        self._is_settled = threading.Event()

    def attach(self, clips: Any, free_after: Any = None) -> None:
        self._clips, self.free_after = clips, free_after
        self._is_settled.set()

    def wait(self) -> Any:
        """Returns the array once there is one. Raises CancelledError if it has been released."""
        self._is_settled.wait()
        self._pause()
        if (clips := self._clips) is None:
            raise CancelledError
        return clips

    def release(self) -> Any:
        """Returns the array and forgets it, as an idle thread may still refer to the buffer."""
        clips, self._clips = self._clips, None
        self._is_settled.set()
        return clips


class _GpuBlock:
    """A batch's memory on a GPU. Make it with that GPU current; any thread may drop it."""

    def __init__(self, gpu: int, count: int) -> None:
        cuda = import_cupy().cuda
        try:
            memory = cuda.Memory(count)
        except cuda.runtime.CUDARuntimeError as error:
            if "cudaErrorMemoryAllocation" not in str(error):
                raise
            raise DeviceError(
                f"GPU {gpu} has no room for another batch of {count / 1e6:,.0f} MB: "
                "hold fewer batches, lower batch, or give dtype='float16'"
            ) from None
        self.address, self._owned = memory.ptr, [memory, cuda.Event(disable_timing=True)]
        weakref.finalize(self, _free_on, gpu, self._owned).atexit = False

    def after_queued_work(self) -> Any:
        """An event that follows all the work now queued on the GPU, or None if that is done.

        torch drops a batch as soon as its kernels are queued, which is before they have read it.
        """
        event = self._owned[1]
        with contextlib.suppress(DeviceError):
            devices.record_all_streams(event.ptr)
            # Only the block holds the event, so that it is destroyed on the right GPU.
            return SimpleNamespace(ptr=event.ptr)
        import_cupy().cuda.Device().synchronize()
        return None


def _free_on(gpu: int, owned: list[Any]) -> None:
    """Without `on_gpu`, a thread that has no current GPU would start a context on GPU 0."""
    with contextlib.suppress(DeviceError), on_gpu(gpu):
        owned.clear()


class _Lease:
    """Lives for as long as any array uses the block of GPU memory."""

    def __init__(self, block: _GpuBlock) -> None:
        self.block = block


class BatchMemory:
    """Makes arrays of up to `batch` clips, and reuses an array's memory once it has been dropped.

    Fresh memory is slow: the host clears it page by page, and freeing it stalls a GPU.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        batch: int,
        gpu: int | None,
        *,
        is_private: bool = False,
        most_idle: int | None = None,
    ) -> None:
        """`shape` is a clip's. Private arrays stay in the loader, where no model reads them.

        Memory that is dropped while `most_idle` arrays' memory is waiting for reuse is freed.
        """
        self._shape, self._dtype, self._gpu = shape, np.dtype(dtype), gpu
        self._bytes, self._is_private = batch * math.prod(shape) * self._dtype.itemsize, is_private
        self._free: deque[Any] = deque(maxlen=most_idle)
        self._cupy: Any = None if gpu is None else import_cupy()

    def allocate(self, buffer: BatchBuffer) -> None:
        """Call it on the caller's thread. That one can't be capturing a CUDA graph meanwhile."""
        self.allocate_as(buffer, self._shape, self._dtype)

    def allocate_as(self, buffer: BatchBuffer, clip: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        """For clips of another shape and type, which must fit."""
        shape = buffer.rows, *clip
        if self._gpu is None:
            block = self._free.pop() if self._free else np.empty(self._bytes, np.uint8)
            # `flat` wraps a memoryview, so every view of it keeps `flat` itself alive.
            flat = np.frombuffer(block.data, dtype, math.prod(shape))
            self._reuse(block, after=flat)
            buffer.attach(flat.reshape(shape))
            return
        cupy = self._cupy
        with on_gpu(self._gpu):
            is_used = bool(self._free)
            lease = _Lease(self._free.pop() if is_used else _GpuBlock(self._gpu, self._bytes))
            self._reuse(lease.block, after=lease)
            memory = cupy.cuda.UnownedMemory(lease.block.address, self._bytes, lease, self._gpu)
            clips = cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
            may_be_read = is_used and not self._is_private
            buffer.attach(clips, lease.block.after_queued_work() if may_be_read else None)

    def close(self) -> None:
        """An array that is still held stays valid, and frees its memory when it goes."""
        self._free = deque()

    def _reuse(self, block: Any, after: object) -> None:
        weakref.finalize(after, _append, weakref.ref(self._free), block).atexit = False


def _append(free: "weakref.ref[deque[Any]]", block: Any) -> None:
    if (blocks := free()) is not None:
        blocks.append(block)
