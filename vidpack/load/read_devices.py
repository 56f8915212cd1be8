"""What `vidpack.read` decodes and transforms with. It is kept from one call to the next."""

import contextlib
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.decode.decoding import Decoding
from vidpack.decode.nvdec.decoder import Nvdec
from vidpack.decode.nvdec.pool import DecoderPool
from vidpack.errors import DeviceError, UsageError
from vidpack.executors.devices import Gpu, listed_gpus, open_gpu
from vidpack.load.machine import choose_machine, own_cores
from vidpack.load.memory import BatchMemory
from vidpack.load.ranks import Host, find_host
from vidpack.load.request import LoadRequest
from vidpack.run.options import RunOptions
from vidpack.transform.batch import BatchRenderer, Launch
from vidpack.transform.context import on_gpu
from vidpack.transform.cpu import one_blas_thread
from vidpack.transform.cpu_threads import ThreadedRenderer
from vidpack.transform.cuda import BatchLauncher
from vidpack.transform.view import Renderer

_SHAPES_KEPT, _CLIPS_KEPT = 4, 32


class Device:
    """The CPU, and the base of the GPU."""

    engines = 0
    """How many GOPs NVDEC can decode at once."""

    def __init__(self, cores: int) -> None:
        self.cores = cores

    @contextlib.contextmanager
    def lane(self, threads: int, *, on_nvdec: bool = False) -> Iterator[tuple[Renderer, Decoding]]:
        """The means for one thread to work on a share of a video."""
        with one_blas_thread:
            # Each frame is transformed at once, while the decoder's threads go on.
            yield ThreadedRenderer(threads), Decoding(batch=1, threads=threads)

    def deliver(self, clip: NDArray[Any]) -> Any:
        return clip


class _Lane:
    """A stream and a session of NVDEC, with their memory."""

    def __init__(self, decoders: DecoderPool) -> None:
        self.cuda, self.nvdec = BatchLauncher(decoders.device), Nvdec(decoders)

    def buffer(self, count: int) -> NDArray[np.uint8]:
        self._buffer = self.cuda.staging(count)
        return self._buffer

    def run(self, launch: Launch) -> None:
        self.cuda.run(launch, self._buffer)


class _GpuDevice(Device):
    def __init__(self, cores: int, gpu: Gpu) -> None:
        super().__init__(cores)
        self.gpu, self.engines = gpu, min(gpu.nvdec_engines, gpu.nvdec_streams)
        self._decoders = DecoderPool(gpu.number, gpu.decoder_bytes)
        self._idle: deque[_Lane] = deque()
        memory = functools.partial(BatchMemory, most_idle=_CLIPS_KEPT)
        self._memory = functools.lru_cache(_SHAPES_KEPT)(memory)

    @contextlib.contextmanager
    def lane(self, threads: int, *, on_nvdec: bool = False) -> Iterator[tuple[Renderer, Decoding]]:
        with self._taken() as lane:
            decoding = Decoding(hardware=lane.nvdec if on_nvdec else None, threads=threads)
            yield BatchRenderer(lane, decoding.batch), decoding

    def deliver(self, clip: NDArray[Any]) -> Any:
        memory = self._memory(clip.shape, clip.dtype, 1, self.gpu.number)
        clips, _, free_after = memory.take(1, clip.shape, clip.dtype)
        with self._taken() as lane:
            lane.cuda.follow(free_after)
            clips.data.copy_from_host_async(clip.ctypes.data, clip.nbytes, lane.cuda.stream)
            lane.cuda.wait()
            return clips[0]

    @contextlib.contextmanager
    def _taken(self) -> Iterator[_Lane]:
        with on_gpu(self.gpu.number):
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = _Lane(self._decoders)
            try:
                yield lane
            finally:
                self._idle.append(lane)


class _Calls:
    """Counts the calls in progress. A fork waits for them, or the child could inherit a lock."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(
            before=self._drain, after_in_parent=self._resume, after_in_child=self._reset
        )

    @contextlib.contextmanager
    def one(self) -> Iterator[int]:
        """Yields the number of calls, with this one."""
        with self._gate, self._ended:
            self._count += 1
        try:
            yield self._count
        finally:
            with self._ended:
                self._count -= 1
                self._ended.notify()

    def _reset(self) -> None:
        self._gate, self._ended, self._count = threading.Lock(), threading.Condition(), 0

    def _drain(self) -> None:
        self._gate.acquire()
        with self._ended:
            self._ended.wait_for(lambda: not self._count)

    def _resume(self) -> None:
        self._gate.release()


_calls, _opening = _Calls(), threading.Lock()


@contextlib.contextmanager
def using_device(options: RunOptions) -> Iterator[tuple[Device, int, int]]:
    """The device for one call, and that call's share of the cores and of NVDEC's engines."""
    if len(listed_gpus(options.device) or ()) > 1:
        raise UsageError("read uses one GPU: name one, as in device='cuda:0'")
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info():
        # The DataLoader has a worker for each core that it may use, and collates on the host.
        wants_gpu = options.device != "auto" or options.decoder == "nvdec"
        options = replace(options, device=options.device if wants_gpu else "cpu")
        options = replace(options, workers=options.workers or 1)
    with _calls.one() as calls:
        with _opening:
            device = _open(os.getpid(), options.device, options.decoder == "nvdec", find_host())
        # Each share has memory that is kept, so more shares than engines would only waste it.
        yield device, options.workers or -(-device.cores // calls), -(-device.engines // calls)


@functools.cache
def _open(process: int, name: str, needs_nvdec: bool, host: Host) -> Device:
    """A forked child can't use its parent's GPU, so each process opens its own."""
    options = RunOptions(device=name, decoder="nvdec" if needs_nvdec else "auto")
    number = choose_machine(LoadRequest([], options, {}, host=host), 0).gpu
    if number is None:
        return Device(own_cores())
    device = _open_gpu(process, number)
    if needs_nvdec and (lack := device.gpu.nvdec_obstacle):
        raise DeviceError(f"{lack}: drop decoder='nvdec'")
    return device


@functools.cache
def _open_gpu(process: int, number: int) -> _GpuDevice:
    with on_gpu(number):
        return _GpuDevice(own_cores(), open_gpu(number))
