"""A batch while it is being made, and the one place where it is finished."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from vidpack.dataset.clip_info import ClipInfo
from vidpack.load.buffer import BatchBuffer
from vidpack.load.shared_blocks import hand_over
from vidpack.recipe.draws import Draws
from vidpack.run.report import ClipBatch
from vidpack.transform.context import on_gpu
from vidpack.transform.cuda import import_cupy


class Row(NamedTuple):
    """What is known of a clip that has been rendered."""

    video_id: int
    info: ClipInfo
    repeat: int
    """That of its `Pick`. With the info's path and view, it decides all that is drawn for it."""


class PendingBatch(NamedTuple):
    buffer: BatchBuffer
    chunks: list[Future[list[Row]]]
    """Each is done once its rows are in the buffer. In order, they fill it from the first row."""
    source: BatchBuffer | None = None
    """The buffer of an earlier stage that the chunks read."""
    draws: Draws | None = None
    """Those that the fillers were given."""

    def is_ready(self) -> bool:
        return all(chunk.done() for chunk in self.chunks)

    def wait(self) -> list[Row]:
        return [row for chunk in self.chunks for row in chunk.result()]


def finish_batch(
    batch: PendingBatch, classes: Sequence[str], relabelled: Callable[[Row], Row]
) -> ClipBatch | None:
    """Hands the buffer's memory over to the result. Returns None if every row has failed."""
    rows, clips = batch.wait(), batch.buffer.release()
    if batch.source:
        batch.source.release()
    if not rows:
        return None
    assert clips
    infos = [relabelled(row).info for row in rows]
    labels = np.array([info.label for info in infos])
    videos = np.array([row.video_id for row in rows], np.int64)
    hand_over(filled := clips.filled(len(rows)))
    return ClipBatch(filled, labels, infos, list(classes), videos)


def join_batches(batches: list[ClipBatch], gpu: int | None) -> ClipBatch:
    """Empties the list, so that only the result keeps any memory."""
    if len(batches) == 1:
        return batches.pop()
    joined = ClipBatch(
        _concatenate([batch.clips for batch in batches], gpu),
        np.concatenate([batch.labels for batch in batches]),
        [info for batch in batches for info in batch.info],
        batches[0].classes,
        np.concatenate([batch.videos for batch in batches]),
    )
    batches.clear()
    return joined


def _concatenate(arrays: list[Any], gpu: int | None) -> Any:
    if len({clip.shape for each in arrays for clip in each}) > 1:
        return [clip for each in arrays for clip in each]
    if gpu is None:
        return np.concatenate(arrays)
    cupy = import_cupy()
    with on_gpu(gpu):
        joined = cupy.concatenate(arrays)
        cupy.cuda.get_current_stream().synchronize()
    return joined
