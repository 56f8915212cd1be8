"""A worker process: how it is forked, its loop over tasks, and its calls to the GPU."""

import contextlib
import ctypes
import gc
import importlib
import mmap
import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.children import Channel, die_with, readable
from vidpack.decode.decoding import Decoding
from vidpack.decode.nvdec.hardware import HardwareFrames, RawPacket, Setup
from vidpack.errors import PeerGone
from vidpack.executors import Notice
from vidpack.executors.local.watchdog import Pulse
from vidpack.extract.convert import do_task
from vidpack.extract.monitor import Monitor, Stage, Writes
from vidpack.extract.tasks import GPU_GONE, Interim, Settings, Tools
from vidpack.transform.batch import BatchRenderer, Launch
from vidpack.transform.cpu import CpuRenderer
from vidpack.transform.cpu_threads import ThreadedRenderer

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DYING_SECONDS = 5
# Otherwise each worker would import these during its first task.
_IMPORTED_LATE = (
    "av.subtitles.stream",
    "numpy.ma",
    "vidpack.decode.outlined",
    "vidpack.sources.folder",
)


def work(
    settings: Settings, uses_nvdec: bool, pool_end: int, memory: int, gpu_end: int | None = None
) -> None:
    pool, pulse = Channel(pool_end), Pulse(memory)
    monitor = Monitor(pulse.cells)
    writes = OverlappedWrites(monitor) if uses_nvdec else Writes(monitor)
    gpu = None if gpu_end is None else GpuClient(Channel(gpu_end), monitor, writes)
    renderer = BatchRenderer(gpu, settings.batch) if gpu else CpuRenderer()
    decoding = Decoding(settings.batch, gpu if uses_nvdec else None, monitor.tick)

    def ask(interim: Interim) -> Any:
        pool.send(interim)
        # The loader's caller may pause for any length of time.
        while not readable([pool_end], min(settings.timeout / 4, 1)):
            monitor.tick()
        return pool.receive()

    tools = Tools(settings.recipe, renderer, decoding, monitor, writes, ask, gpu)
    # A video's pieces go to the idle workers, so only a whole video gets their cores.
    for_whole = tools._replace(decoding=decoding._replace(threads=settings.threads))
    if settings.threads > 1 and not gpu:
        for_whole = for_whole._replace(renderer=ThreadedRenderer(settings.threads))
    while True:
        task = pool.receive()
        task = replace(task, item=task.item._replace(video=task.item.video.watched(pulse)))
        monitor.take_seconds()
        try:
            result = do_task(task, settings, tools if task.piece else for_whole)
        except PeerGone:
            pool.send(GPU_GONE)
            return
        notices = list(gpu.notices) if gpu else []
        if isinstance(renderer, BatchRenderer) and renderer.shrank_to:
            notices.append(Notice("the GPU ran short of memory, so batches were made smaller"))
        pool.send((result, monitor.take_seconds(), notices))


class OverlappedWrites(Writes):
    """Writes in order on a thread, so that the worker can feed NVDEC in the meantime."""

    def __init__(self, monitor: Monitor) -> None:
        super().__init__(monitor)
        # A plain queue costs less than a future for each frame.
        self._due: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._errors: list[BaseException] = []
        self._may_be_writing = False
        threading.Thread(target=self._write_all, daemon=True).start()

    def _write_all(self) -> None:
        while True:
            try:
                self._due.get()()
            except BaseException as error:
                self._errors.append(error)

    def start(self, write: Callable[[], None]) -> None:
        if self._errors:
            self.finish()
        self._may_be_writing = True
        self._due.put(write)

    def wait(self) -> None:
        if not self._may_be_writing:
            return
        written = threading.Event()
        self._due.put(written.set)
        with self._monitor.during(Stage.WRITE):
            written.wait()
        self._may_be_writing = False

    def finish(self) -> None:
        self.wait()
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]


class GpuClient:
    """Has the GPU's process run batches and NVDEC. The pixels travel in shared memory."""

    def __init__(self, channel: Channel, monitor: Monitor, writes: Writes) -> None:
        self._channel, self._monitor, self._writes = channel, monitor, writes
        self._buffer: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._is_connected = False
        self._unsent: Setup | None = None
        self.notices: set[Notice] = set()

    def buffer(self, count: int) -> NDArray[np.uint8]:
        # The last batch's frames lie in this memory until they are written.
        self._writes.wait()
        if len(self._buffer) < count:
            # Unlike /dev/shm, this memory has no size limit of its own and no name to leave behind.
            descriptor = os.memfd_create("vidpack-batch")
            try:
                size = -(-(count + count // 4) // mmap.PAGESIZE) * mmap.PAGESIZE
                os.ftruncate(descriptor, size)
                memory = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
                if not self._call(Stage.GPU, "share", size, descriptors=[descriptor]):
                    self.notices.add(Notice("memory can't be pinned, so GPU copies are slower"))
            finally:
                os.close(descriptor)
            self._buffer = np.frombuffer(memory, np.uint8)
        return self._buffer

    def run(self, launch: Launch) -> None:
        self._call(Stage.GPU, "run", launch)

    def begin(self, setup: Setup) -> None:
        """The setup goes with the first packets, because each exchange wakes two processes."""
        self._unsent = setup

    def decode(self, packets: list[RawPacket | None], keep: set[int]) -> HardwareFrames:
        setup, self._unsent = self._unsent, None
        frames: HardwareFrames = self._call(Stage.NVDEC, "decode", setup, packets, keep)
        return frames

    def end(self, *, is_reusable: bool) -> None:
        self._channel.send(("end", is_reusable))

    def _call(self, stage: Stage, *request: Any, descriptors: Sequence[int] = ()) -> Any:
        if not self._is_connected:
            with self._monitor.during(Stage.GPU_START):
                self._is_connected = self._channel.receive()
        with self._monitor.during(stage):
            self._channel.send(request, descriptors)
            reply = self._channel.receive()
        if isinstance(reply, Exception):
            raise reply
        return reply


def _end(worker: int) -> int:
    # The worker has not been waited for, so its id can't have passed to another process.
    os.kill(worker, signal.SIGKILL)
    # A process that waits for a dead disk may not even die.
    deadline = time.monotonic() + _DYING_SECONDS
    while time.monotonic() < deadline:
        ended, status = os.waitpid(worker, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        time.sleep(0.002)
    return -signal.SIGKILL


def fork_workers(channel: Channel) -> None:
    """The forker's loop. It has imported the decoders, so a worker starts in milliseconds."""
    for module in _IMPORTED_LATE:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    gc.freeze()
    # This stops glibc from returning frame buffers to the kernel, only to ask for them again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
    forker = os.getpid()
    while True:
        request, argument = channel.receive()
        if request == "end":
            channel.send(_end(argument))
        elif worker := os.fork():
            for descriptor in channel.descriptors:
                os.close(descriptor)
            channel.send(worker)
        else:
            try:
                channel.close()
                die_with(forker)
                with contextlib.suppress(PeerGone):
                    work(*argument, *channel.descriptors)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
