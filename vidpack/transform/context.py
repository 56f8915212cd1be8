"""Choosing a thread's GPU without disturbing the program that vidpack runs in."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from vidpack.errors import DeviceError

_NOT_INITIALIZED, _DEVICE_UNAVAILABLE = 3, 46
_RELAXED_CAPTURE_MODE = 2


@functools.cache
def driver() -> ctypes.CDLL:
    """The CUDA driver's library. Raises OSError if it is not installed."""
    return ctypes.CDLL("libcuda.so.1")


def call_driver(function: str, *arguments: Any) -> None:
    if status := getattr(driver(), function)(*arguments):
        text = ctypes.c_char_p()
        driver().cuGetErrorString(status, ctypes.byref(text))
        cause = (text.value or b"an unknown CUDA error").decode()
        if status == _DEVICE_UNAVAILABLE:
            cause += "; in exclusive-process mode, a GPU serves one process at a time"
        if status == _NOT_INITIALIZED:
            cause += "; a process that was forked after CUDA started can't use it, so spawn it"
        raise DeviceError(cause)


@functools.cache
def primary_context(number: int) -> ctypes.c_void_p:
    """The context that CuPy and torch use for that GPU."""
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    call_driver("cuInit", 0)
    call_driver("cuDeviceGet", ctypes.byref(handle), number)
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    return context


def use_gpu(number: int) -> None:
    """Makes the GPU this thread's current one for good. Call it only on vidpack's own threads.

    It also relaxes the thread's capture mode. In the default mode, the thread's allocations and
    waits would ruin a CUDA graph that the program is capturing on another thread.
    """
    call_driver("cuCtxSetCurrent", primary_context(number))
    _swap_capture_mode(_RELAXED_CAPTURE_MODE)


@contextlib.contextmanager
def on_gpu(number: int) -> Iterator[None]:
    """Makes the GPU current within the block only, as the program's own threads need.

    `with cupy.cuda.Device(number)` won't do: on leaving, it starts a context on GPU 0.
    """
    call_driver("cuCtxPushCurrent_v2", primary_context(number))
    mode = _swap_capture_mode(_RELAXED_CAPTURE_MODE)
    try:
        yield
    finally:
        _swap_capture_mode(mode)
        call_driver("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def pin(address: int, count: int) -> bool:
    """Pins host memory for the current GPU, which speeds up copies. Returns whether it could."""
    return not driver().cuMemHostRegister_v2(ctypes.c_void_p(address), ctypes.c_size_t(count), 0)


def unpin(address: int) -> None:
    call_driver("cuMemHostUnregister", ctypes.c_void_p(address))


def _swap_capture_mode(mode: int) -> int:
    swapped = ctypes.c_int(mode)
    call_driver("cuThreadExchangeStreamCaptureMode", ctypes.byref(swapped))
    return swapped.value
