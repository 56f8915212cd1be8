"""Batches whose clips may differ in shape.

A clip's shape is known only once its video is open. So the fillers give each row memory of its own,
and this stage makes one array of the batch if they turn out alike, or else a list.
"""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vidpack.load.batch import PendingBatch, Row
from vidpack.load.finisher import Finisher
from vidpack.load.machine import Machine
from vidpack.load.memory import BatchBuffer, BatchMemory
from vidpack.load.pixels import BackEnd, open_back_end
from vidpack.load.threads import ChunkThreads, Pause
from vidpack.recipe.pixel_draw import PixelDraw
from vidpack.recipe.recipe import Recipe, clip_shape
from vidpack.transform.cuda import BatchLauncher
from vidpack.transform.pixels.target import ClipFormat


def row_shape(recipe: Recipe) -> tuple[int, ...]:
    """The shape of a row of the fillers' batches. Rows with memory of their own leave it unused."""
    return clip_shape(recipe) if recipe.has_one_shape else (1,)


class ShapedMemory:
    """Arrays of any shape, for one thread. Blocks come in few sizes, so that they are reused."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._by_size: dict[int, BatchMemory] = {}

    def take(self, rows: int, shape: tuple[int, ...], dtype: DTypeLike) -> BatchBuffer:
        count = rows * math.prod(shape) * np.dtype(dtype).itemsize
        size = 1 << (count - 1).bit_length()
        if size not in self._by_size:
            self._by_size[size] = BatchMemory((size,), np.uint8, 1, self._gpu)
        self._by_size[size].allocate_as(buffer := BatchBuffer(rows), shape, np.dtype(dtype))
        return buffer


class _Copier:
    """Takes the pixel stage's place when no pixel changes."""

    def __init__(self, gpu: int | None) -> None:
        self._cuda = None if gpu is None else BatchLauncher(gpu)

    def run(
        self, target: ClipFormat, levels: Any, draws: Sequence[PixelDraw], out: Any, after: Any
    ) -> None:
        if not self._cuda:
            out[:] = levels
            return
        self._cuda.follow(after)
        out.data.copy_from_device_async(levels.data, levels.nbytes, self._cuda.stream)
        self._cuda.wait()

    def close(self) -> None:
        self._cuda = None


class ShapeStage:
    def __init__(self, finisher: Finisher, machine: Machine, pause: Pause) -> None:
        self._finisher, self._machine = finisher, machine
        self._memory = ShapedMemory(machine.gpu)
        self._threads: ChunkThreads[BackEnd] = ChunkThreads(self._open, 1, pause)

    def start(self, batch: PendingBatch) -> PendingBatch:
        out = self._threads.new_buffer(batch.buffer.rows)
        chunk = self._threads.submit(functools.partial(self._finish, batch, out))
        return PendingBatch(out, [chunk], source=batch.buffer)

    def stop(self) -> None:
        self._threads.stop()
        self._memory = ShapedMemory(self._machine.gpu)

    def _open(self) -> BackEnd:
        finisher, gpu = self._finisher, self._machine.gpu
        return open_back_end(finisher.target, gpu) if finisher.changes_pixels else _Copier(gpu)

    def _finish(self, batch: PendingBatch, out: BatchBuffer, back_end: BackEnd) -> list[Row]:
        rows = batch.wait()
        is_alike = len({row.shape for row in rows}) == 1
        groups = [rows] if is_alike else [[row] for row in rows]
        arrays: list[Any] = []
        jobs: list[Callable[[], None]] = []
        finished: list[Row] = []
        for group in groups:
            finisher = self._finisher.for_row(group[0])
            target, draws = finisher.target, list(map(finisher.draw, group))
            finished += finisher.moved(group, draws)
            if len(group) == 1 and not finisher.changes_pixels:
                arrays.append(group[0].clip)
                continue
            buffer = self._memory.take(len(group), target.shape, target.stored_type)
            arrays.append(clips := buffer.release())
            for n, (row, draw) in enumerate(zip(group, draws, strict=True)):
                arguments = target, row.clip, [draw], clips[n : n + 1], buffer.free_after
                jobs.append(functools.partial(back_end.run, *arguments))
        self._run(jobs)
        out.attach(arrays[0] if is_alike else [array[0] for array in arrays])
        # The fillers' results would keep the rendered clips for as long as the batch is pending.
        for chunk in batch.chunks:
            chunk.result().clear()
        return [row._replace(clip=None) for row in finished]

    def _run(self, jobs: list[Callable[[], None]]) -> None:
        if self._machine.gpu is not None:
            for job in jobs:
                job()
            return
        with ThreadPoolExecutor(self._machine.workers) as threads:
            for result in list(map(threads.submit, jobs)):
                result.result()
