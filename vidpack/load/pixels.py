"""The pixel stage: it takes batches of uint8 clips, changes them, and writes the final type."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

from vidpack.load.batch import PendingBatch, Row
from vidpack.load.buffer import BatchBuffer, StackedClips
from vidpack.load.finisher import Finisher
from vidpack.load.machine import Machine
from vidpack.load.memory import BatchMemory
from vidpack.load.threads import ChunkThreads, Pause
from vidpack.recipe.pixel_draw import PixelDraw
from vidpack.transform.cuda import BatchLauncher, gpu_memory
from vidpack.transform.pixels.cpu import finish_clip
from vidpack.transform.pixels.cuda import PixelLaunch, pixel_kernels
from vidpack.transform.pixels.target import ClipFormat


class BackEnd(Protocol):
    def run(
        self, target: ClipFormat, levels: Any, draws: Sequence[PixelDraw], out: Any, after: Any
    ) -> None:
        """Writes a clip for each draw, after the CUDA event `after`, and waits for that."""

    def close(self) -> None: ...


class _OnCpu:
    def run(
        self, target: ClipFormat, levels: Any, draws: Sequence[PixelDraw], out: Any, after: Any
    ) -> None:
        for row, draw in enumerate(draws):
            finish_clip(levels[row], draw, target, out[row])

    def close(self) -> None:
        """It holds nothing."""


class _OnGpu:
    def __init__(self, target: ClipFormat, gpu: int) -> None:
        self._cuda = BatchLauncher(gpu, is_urgent=True)
        # Compiling now overlaps with the rendering of the first batch.
        for kernel in pixel_kernels(target):
            kernel.compile()

    def run(
        self, target: ClipFormat, levels: Any, draws: Sequence[PixelDraw], out: Any, after: Any
    ) -> None:
        cuda, launch = self._cuda, PixelLaunch(target, draws)
        with gpu_memory():
            scratch = cuda.reserve(launch.scratch_bytes)
        try:
            cuda.follow(after)
            launch.enqueue(levels.data.ptr, scratch, out.data.ptr, cuda.stream)
        finally:
            cuda.wait()

    def close(self) -> None:
        self._cuda.release()
        del self._cuda


def open_back_end(target: ClipFormat, gpu: int | None) -> BackEnd:
    return _OnCpu() if gpu is None else _OnGpu(target, gpu)


class PixelStage:
    """A GPU takes each batch whole. On the CPU, the workers share it."""

    def __init__(self, finisher: Finisher, machine: Machine, batch: int, pause: Pause) -> None:
        target, (gpu, workers) = finisher.target, machine
        self._finisher, self._parts = finisher, workers if gpu is None else 1
        self._memory = BatchMemory(target.shape, target.stored_type, batch, gpu)
        self._threads: ChunkThreads[BackEnd] = ChunkThreads(
            lambda: open_back_end(target, gpu), self._parts, pause
        )

    def start(self, batch: PendingBatch) -> PendingBatch:
        """Queues the work on a batch that is being rendered. Call it on the caller's thread."""
        rows = batch.buffer.rows
        self._memory.allocate(out := self._threads.new_buffer(rows))
        count = -(-rows // self._parts)
        firsts = range(0, rows, count)
        chunks = (functools.partial(self._finish, batch, out, first, count) for first in firsts)
        return PendingBatch(out, list(map(self._threads.submit, chunks)), source=batch.buffer)

    def stop(self) -> None:
        """Call it once the fillers have been stopped."""
        self._threads.stop()
        self._memory.close()

    def _finish(
        self, batch: PendingBatch, out: BatchBuffer, first: int, count: int, back_end: BackEnd
    ) -> list[Row]:
        rows, finisher = batch.wait()[first : first + count], self._finisher.for_batch(batch)
        if draws := list(map(finisher.draw, rows)):
            levels, clips = (each.wait().part(first, count) for each in (batch.buffer, out))
            assert isinstance(levels, StackedClips)
            assert isinstance(clips, StackedClips)
            back_end.run(finisher.target, levels.array, draws, clips.array, clips.free_after)
        return finisher.moved(rows, draws)
