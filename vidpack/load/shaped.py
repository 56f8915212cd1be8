"""Batches whose clips may differ in shape.

The fillers give each row memory of its own. This stage makes one array of the batch if the clips
turn out alike, or else a list.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vidpack.load.batch import PendingBatch, Row
from vidpack.load.buffer import BatchBuffer, SeparateClips, StackedClips
from vidpack.load.finisher import Finisher
from vidpack.load.machine import Machine
from vidpack.load.memory import ShapedMemory
from vidpack.load.pixels import BackEnd, open_back_end
from vidpack.load.threads import ChunkThreads, Pause
from vidpack.recipe.pixel_draw import PixelDraw
from vidpack.transform.cuda import BatchLauncher
from vidpack.transform.pixels.target import ClipFormat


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
        return PendingBatch(out, [chunk])

    def stop(self) -> None:
        self._threads.stop()
        self._memory.close()

    def _open(self) -> BackEnd:
        finisher, gpu = self._finisher, self._machine.gpu
        return open_back_end(finisher.target, gpu) if finisher.changes_pixels else _Copier(gpu)

    def _finish(self, batch: PendingBatch, out: BatchBuffer, back_end: BackEnd) -> list[Row]:
        rows, rendered = batch.wait(), batch.buffer.wait()
        assert isinstance(rendered, SeparateClips)
        batch.buffer.release()
        levels = [rendered.arrays[n] for n in range(len(rows))]
        is_alike = len({each.shape for each in levels}) == 1
        arrays: list[Any] = []
        jobs: list[Callable[[], None]] = []
        count = len(rows) if is_alike else 1
        for first in range(0, len(rows), count):
            if count == 1 and not self._finisher.changes_pixels:
                arrays.append(levels[first])
                continue
            finisher = self._finisher.for_clip(levels[first].shape[1:])
            target, group = finisher.target, slice(first, first + count)
            draws = list(map(finisher.draw, rows[group]))
            rows[group] = finisher.moved(rows[group], draws)
            clips, _, free_after = self._memory.take(count, target.shape, target.stored_type)
            arrays.append(clips)
            for n, draw in enumerate(draws):
                arguments = target, levels[first + n], [draw], clips[n : n + 1], free_after
                jobs.append(functools.partial(back_end.run, *arguments))
        self._run(jobs)
        if is_alike:
            out.attach(StackedClips(arrays[0], self._machine.gpu))
        else:
            out.attach(rendered._replace(arrays=dict(enumerate(arrays))))
        return rows

    def _run(self, jobs: list[Callable[[], None]]) -> None:
        if self._machine.gpu is not None:
            for job in jobs:
                job()
            return
        with ThreadPoolExecutor(self._machine.workers) as threads:
            for result in list(map(threads.submit, jobs)):
                result.result()
