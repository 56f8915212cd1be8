"""CuPy as a way to the GPU: devices, streams and small transfers."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import DeviceError, UsageError
from vidpack.ops._view import View
from vidpack.transform.kernels import keep_cache_in_memory_without_a_home


@functools.cache
def cupy() -> Any:
    keep_cache_in_memory_without_a_home()
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            "arrays on a GPU need CuPy: install vidpack[cuda12] or vidpack[cuda13]"
        ) from error
    return cupy


def device_of(pointer: int, name: str) -> int:
    runtime = cupy().cuda.runtime
    attributes = runtime.pointerGetAttributes(pointer)
    if attributes.type == runtime.memoryTypeUnregistered:
        raise UsageError(f"the address in the __cuda_array_interface__ of {name} is not on a GPU")
    return int(attributes.device)


def launch(kernel: Any, grid: tuple[int, ...], threads: int, job: bytes, *arrays: View) -> None:
    """Runs `kernel` on the first array's stream, with `job` as its one argument.

    The other arrays' streams are joined on both sides: the kernel sees what they have queued, and
    nothing that they queue later, such as the reuse of freed memory, can overtake it.
    """
    first = arrays[0]
    stream = _stream(first.stream)
    others = [_stream(other) for other in {array.stream for array in arrays} - {first.stream}]
    argument = np.frombuffer(job, f"V{len(job)}")
    with cupy().cuda.Device(first.device):
        for other in others:
            _wait(stream, other)
        kernel(grid, (threads,), (argument,), stream=stream)
        for other in others:
            _wait(other, stream)


def upload(values: NDArray[Any], target: View) -> None:
    """Queues a copy to dense `target`. CUDA has staged `values` by the time that this returns."""
    cuda = cupy().cuda
    dense = np.array(values, order="C")  # a new array is never pinned, so CUDA does stage it
    with cuda.Device(target.device):
        if cuda.runtime.streamIsCapturing(target.stream):
            raise UsageError("a CUDA graph can't record matrices on the host: put them on the GPU")
        direction = cuda.runtime.memcpyHostToDevice
        cuda.runtime.memcpyAsync(
            target.pointer, dense.ctypes.data, dense.nbytes, direction, target.stream
        )


def download(view: View) -> NDArray[Any]:
    cuda = cupy().cuda
    low, high = view.extent()
    memory = np.empty(high - low, np.uint8)
    with cuda.Device(view.device):
        direction = cuda.runtime.memcpyDeviceToHost
        cuda.runtime.memcpyAsync(memory.ctypes.data, low, high - low, direction, view.stream)
        cuda.runtime.streamSynchronize(view.stream)
    return np.ndarray(view.shape, view.dtype, memory, view.pointer - low, view.strides)


@dataclass(frozen=True)
class _ForeignStream:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@functools.lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    return cupy().cuda.Stream.from_external(_ForeignStream(handle))


def _wait(waiting: Any, running: Any) -> None:
    waiting.wait_event(running.record(cupy().cuda.Event(disable_timing=True)))
