"""Streams, memory and kernel launches on a GPU."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import DeviceError
from vidpack.transform.batch import KernelCall, Launch
from vidpack.transform.context import use_gpu
from vidpack.transform.kernels import CUDA_TYPES, load_kernel
from vidpack.transform.slots import PinnedSlots, pinned_slots

AT_ONCE_BYTES = 2**16
"""CUDA takes up to this much from ordinary memory at once, without waiting for the stream."""
_DEVICE_TO_HOST = 2


@functools.cache
def import_cupy() -> Any:
    # CuPy stores compiled kernels under the home folder, which a cron job may not have.
    cache = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    with contextlib.suppress(OSError):
        os.makedirs(cache, exist_ok=True)
    if not os.access(cache, os.W_OK):
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    import cupy

    return cupy


def load_compiler() -> None:
    """Loads NVRTC, a large library that CuPy needs even for cached kernels. It needs no GPU."""
    # If it is missing, compiling says so.
    with contextlib.suppress(Exception):
        import_cupy().cuda.nvrtc.getVersion()


def frame_kernel(name: str, dtype: str) -> Any:
    return load_kernel(f"{name}.cu", name, f"OUTPUT={CUDA_TYPES[dtype]}")


def enqueue(calls: Iterable[KernelCall], dtype: str, batch: int, output: int, stream: Any) -> None:
    """Launches kernels that read descriptors at the address `batch`, and write `dtype` values."""
    with stream:
        for call in calls:
            arguments = np.uint64(batch), np.int32(call.first), np.uint64(output)
            kernel = frame_kernel(call.name, dtype)
            kernel(call.grid, call.block, arguments, shared_mem=call.shared_bytes)


@contextlib.contextmanager
def gpu_memory() -> Iterator[None]:
    """Turns running out of GPU memory into an error that says what to do."""
    try:
        yield
    except MemoryError:
        raise DeviceError(
            "the GPU has no memory left to make clips: free some, or use device='cpu'"
        ) from None


class BatchLauncher:
    """A CUDA stream and its scratch memory, for one thread at a time."""

    def __init__(self, device: int, *, is_urgent: bool = False) -> None:
        """With `is_urgent`, its kernels run before those of a model that keeps the GPU busy."""
        self._cupy, self._device = import_cupy(), device
        use_gpu(device)
        self.stream = self._cupy.cuda.Stream(non_blocking=True, priority=-1 if is_urgent else None)
        self._finished = self._cupy.cuda.Event(block=True, disable_timing=True)
        self._memory: Any = None
        self._slots: PinnedSlots | None = None
        self._staging: NDArray[np.uint8] = np.empty(0, np.uint8)

    def follow(self, event: Any) -> None:
        """Makes the stream's later work wait for a CUDA event, unless that is None."""
        if event is not None:
            self.stream.wait_event(event)

    def run(self, launch: Launch, buffer: NDArray[np.uint8]) -> None:
        """Replaces the batch in `buffer` with its frames, or writes them to the launch's slots.

        Raises MemoryError if the GPU is full.
        """
        # This comes first, since the descriptor is closed if the GPU stalls past the epoch's end.
        if launch.slots and not self._slots:
            self._slots = pinned_slots(*launch.slots, self._device)
        output_offset = -(-launch.input_bytes // 256) * 256
        batch = self.reserve(output_offset + launch.output_bytes)
        batch.copy_from_host_async(buffer.ctypes.data, launch.input_bytes, self.stream)
        output = batch + output_offset
        enqueue(launch.calls, launch.dtype, batch.ptr, output.ptr, self.stream)
        if launch.slots and self._slots:
            copy = self._cupy.cuda.runtime.memcpy2DAsync
            for slot, target, source, pitch, part_bytes, parts in launch.copies:
                ends = self._slots.address(slot) + target, part_bytes, output.ptr + source, pitch
                copy(*ends, part_bytes, parts, _DEVICE_TO_HOST, self.stream.ptr)
        else:
            output.copy_to_host_async(buffer.ctypes.data, launch.output_bytes, self.stream)
        self.wait()

    def reserve(self, count: int) -> Any:
        """A pointer to `count` bytes on the GPU, valid until the next call."""
        if self._memory is None or self._memory.size < count:
            self._memory = None
            try:
                # Freeing memory stalls the whole GPU, so leave room for slightly larger batches.
                self._memory = self._cupy.cuda.Memory(count + count // 4)
            except self._cupy.cuda.runtime.CUDARuntimeError as error:
                if "cudaErrorMemoryAllocation" in str(error):
                    raise MemoryError from error
                raise
        return self._cupy.cuda.MemoryPointer(self._memory, 0)

    def staging(self, count: int) -> NDArray[np.uint8]:
        """`count` bytes of pinned host memory, valid until the next call."""
        if len(self._staging) < count:
            cuda, size = self._cupy.cuda, count + count // 4
            # It is not from CuPy's pool, so that it is freed along with the array.
            memory = cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0)
            self._staging = np.frombuffer(memory, np.uint8, size)
        return self._staging[:count]

    def release(self) -> None:
        self._memory = None
        self._staging = np.empty(0, np.uint8)

    def wait(self) -> None:
        """Sleeps until the stream's work is done."""
        self._finished.record(self.stream)
        self._finished.synchronize()
