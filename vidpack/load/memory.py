"""The memory of batches, on the host or on a GPU."""

import contextlib
import itertools
import math
import weakref
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vidpack.errors import DeviceError
from vidpack.executors import devices
from vidpack.load.buffer import BatchBuffer, SeparateClips, StackedClips
from vidpack.load.shared_blocks import SharedBlock, has_room_for_block
from vidpack.transform.context import on_gpu
from vidpack.transform.cuda import import_cupy

# Every helper must map each of an epoch's shared blocks. Further blocks are private.
_MOST_SHARED_BLOCKS = 12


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
        is_shared: bool = False,
        most_idle: int | None = None,
    ) -> None:
        """`shape` is a clip's. Private arrays stay in the loader, where no model reads them.

        Shared arrays lie in a `SharedBlock`, unless the caller keeps very many.
        Memory that is dropped while `most_idle` arrays' memory is waiting for reuse is freed.
        """
        self._shape, self._dtype, self._gpu = shape, np.dtype(dtype), gpu
        self._bytes, self._is_private = batch * math.prod(shape) * self._dtype.itemsize, is_private
        self._free: deque[Any] = deque(maxlen=most_idle)
        self._is_shared, self._host_blocks = is_shared, itertools.count()
        self._cupy: Any = None if gpu is None else import_cupy()

    def allocate(self, buffer: BatchBuffer) -> None:
        """Call it on the caller's thread. That one can't be capturing a CUDA graph meanwhile."""
        buffer.attach(self.take(buffer.rows, self._shape, self._dtype))

    def take(self, rows: int, clip: tuple[int, ...], dtype: DTypeLike) -> StackedClips:
        """Clips of any shape and type that fit. Several threads may call it at once."""
        shape = rows, *clip
        try:
            used = self._free.pop()
        except IndexError:
            used = None
        if self._gpu is None:
            is_usable = used.take_back() if isinstance(used, SharedBlock) else used is not None
            block = used if is_usable else self._new_host_block()
            # `flat` wraps a memoryview, so every view of it keeps `flat` itself alive.
            flat = np.frombuffer(memoryview(block), dtype, math.prod(shape))
            self._reuse(block, after=flat)
            return StackedClips(flat.reshape(shape))
        cupy = self._cupy
        with on_gpu(self._gpu):
            lease = _Lease(used or _GpuBlock(self._gpu, self._bytes))
            self._reuse(lease.block, after=lease)
            memory = cupy.cuda.UnownedMemory(lease.block.address, self._bytes, lease, self._gpu)
            clips = cupy.ndarray(shape, np.dtype(dtype), cupy.cuda.MemoryPointer(memory, 0))
            free_after = used.after_queued_work() if used and not self._is_private else None
            return StackedClips(clips, self._gpu, free_after)

    def close(self) -> None:
        """An array that is still held stays valid, and frees its memory when it goes."""
        self._free = deque()

    def _new_host_block(self) -> Any:
        if (
            self._is_shared
            and has_room_for_block()
            and next(self._host_blocks) < _MOST_SHARED_BLOCKS
        ):
            # Limits on open files and on a file's size apply to shared memory too.
            with contextlib.suppress(OSError):
                return SharedBlock.of_size(self._bytes)
        return np.empty(self._bytes, np.uint8)

    def _reuse(self, block: Any, after: object) -> None:
        weakref.finalize(after, _append, weakref.ref(self._free), block).atexit = False


class ShapedMemory:
    """Arrays of any shape, for any thread. Blocks come in few sizes, so that they are reused."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._by_size: dict[int, BatchMemory] = {}

    def allocate(self, buffer: BatchBuffer) -> None:
        buffer.attach(SeparateClips(self.take, {}))

    def take(self, rows: int, clip: tuple[int, ...], dtype: DTypeLike) -> StackedClips:
        count = rows * math.prod(clip) * np.dtype(dtype).itemsize
        size = 1 << (count - 1).bit_length()
        memory = self._by_size.setdefault(size, BatchMemory((size,), np.uint8, 1, self._gpu))
        return memory.take(rows, clip, dtype)

    def close(self) -> None:
        self._by_size = {}


def _append(free: "weakref.ref[deque[Any]]", block: Any) -> None:
    if (blocks := free()) is not None:
        blocks.append(block)
