"""The stages that every batch passes through, whatever its feed and device.

1. The feed's `Work` says which rows are due, a batch at a time.
2. `start` queues those rows for the filler threads, which sample, read and decode them.
3. `allocate` gives the batch its memory, and the fillers render their rows into it.
4. If the pixels are to change, those rows are uint8, and the `PixelStage` makes the final ones.
   If their shapes may differ, the `ShapeStage` does that, and puts the batch together.
5. `finish_batch` waits for the rows, and makes the `ClipBatch` that the caller gets.

Each stage runs on the caller's thread, some batches ahead of the next stage. All but the last
return at once, and leave the work to other threads.
"""

import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import islice

from vidpack.load.batch import PendingBatch, finish_batch
from vidpack.load.feeds.feed import Feed, Work
from vidpack.load.finisher import Finisher
from vidpack.load.machine import Machine
from vidpack.load.memory import BatchMemory, ShapedMemory
from vidpack.load.pixels import PixelStage
from vidpack.load.shaped import ShapeStage
from vidpack.load.threads import FillerThreads, Pause
from vidpack.recipe.recipe import Recipe, clip_bytes, clip_shape
from vidpack.run.report import ClipBatch

_FEWEST_BATCHES_AHEAD, _MOST_BYTES_AHEAD = 2, 640 * 2**20
_LONG_STEP_SECONDS = 0.05
_HEAD_START_SHARE, _LONGEST_HEAD_START_SECONDS = 0.25, 0.1
_HEAD_START_REGROWTH = 1.02


class UnwantedError(Exception):
    """Thrown into `load_batches` between two epochs, to end it without abandoning its work."""


def load_batches(
    feed: Feed, work: Work, *, bfloat16: bool = False
) -> Generator[ClipBatch | None, None, None]:
    """Yields one item for each batch of the work: None if all of that batch's rows have failed.

    Closing the generator frees its threads and memory.
    """
    if not work.batch_size:
        return
    work = work._replace(open_filler=work.open_sharing_filler or work.open_filler)
    finisher = Finisher(feed.recipe, feed.classes, work.draws, bfloat16=bfloat16)
    pace = _Pace(work, feed.recipe)
    memory, pixels = _memory_and_stage(finisher, feed.machine, work, pace.pause)
    threads = FillerThreads(work, finisher.rendered, pace.threads, pace.chunk_rows, pace.pause)

    def start() -> Iterator[PendingBatch]:
        yield from map(threads.start, work.batches)
        for share in work.later:
            for picks in share.batches():
                yield threads.start(picks, share.draws)

    def allocate(started: Iterator[PendingBatch]) -> Iterator[PendingBatch]:
        waiting: deque[PendingBatch] = deque()
        while batch := waiting.popleft() if waiting else next(started, None):
            # The decoders may be idle until they get this memory, so later batches start after.
            memory.allocate(batch.buffer)
            waiting.extend(islice(started, max(pace.unallocated - len(waiting), 0)))
            yield batch

    def stop_threads() -> None:
        threads.stop()
        if pixels:
            pixels.stop()

    # If the program ends first, this stops the threads at exit, while they can still run.
    stop = weakref.finalize(memory, stop_threads)
    try:
        batches = allocate(start())
        if pixels:
            # One more batch is rendered meanwhile, so that the fillers never wait for this stage.
            batches = map(pixels.start, _ahead(batches, lambda: 2))
        for batch in pace.watch(_ahead(batches, lambda: pace.allocated)):
            yield finish_batch(batch, feed.classes, finisher.relabelled)
    except UnwantedError:
        pass
    except BaseException:
        threads.abandon()
        raise
    finally:
        stop()
        memory.close()


def _memory_and_stage(
    finisher: Finisher, machine: Machine, work: Work, pause: Pause
) -> tuple[BatchMemory | ShapedMemory, PixelStage | ShapeStage | None]:
    """The memory that the fillers render into, and the stage that must follow them, if any."""
    recipe, gpu, batch = finisher.rendered, machine.gpu, work.batch_size
    if not recipe.has_one_shape:
        return ShapedMemory(gpu), ShapeStage(finisher, machine, pause)
    stage = PixelStage(finisher, machine, batch, pause) if finisher.changes_pixels else None
    shape, is_shared = clip_shape(recipe), bool(work.open_sharing_filler)
    memory = BatchMemory(
        shape, recipe.dtype, batch, gpu, is_private=bool(stage), is_shared=is_shared
    )
    return memory, stage


def _ahead(batches: Iterator[PendingBatch], count: Callable[[], int]) -> Iterator[PendingBatch]:
    """Takes `count()` batches from an earlier stage before passing the first of them on.

    It takes more only when it is asked again. By then the caller has dropped the batch before
    last, so that batch's memory can be used again.
    """
    taken: deque[PendingBatch] = deque()
    while True:
        taken.extend(islice(batches, count() - len(taken)))
        if not taken:
            return
        yield taken.popleft()


class _Pace:
    """How batches are divided among the threads, how far ahead those work, and when."""

    def __init__(self, work: Work, recipe: Recipe) -> None:
        size, threads = work.batch_size, work.threads
        chunks = max(-(-size // work.most_chunk_rows), min(threads // _FEWEST_BATCHES_AHEAD, size))
        self.chunk_rows = -(-size // chunks)
        wanted = -(-threads // chunks) + 1
        fitting = _MOST_BYTES_AHEAD // (size * clip_bytes(recipe))
        self.allocated = max(min(wanted, fitting), _FEWEST_BATCHES_AHEAD)
        """The batches that have memory."""
        self.unallocated = -(-work.early_threads // chunks)
        """The further batches that are started, and have no memory yet."""
        if work.open_sharing_filler:
            self.allocated, self.unallocated = self.allocated + self.unallocated, 0
        chunks_started = (self.allocated + self.unallocated) * chunks
        self.threads = min(threads + work.early_threads, chunks_started)
        self.pause = Pause()

    def watch(self, batches: Iterator[PendingBatch]) -> Iterator[PendingBatch]:
        """Gives each long training step a head start on the threads.

        A step begins with an idle GPU. If the threads began then too, they would compete with it
        for Python's lock, the cores and the driver, and each delay would leave the GPU idle for
        longer. A little later the step has queued enough kernels for that not to matter.

        The caller may have to wait even after a long step, as the model's kernels hold up the
        loader's. Then one batch more is allocated, and if that is not enough, head starts shrink.
        They grow back slowly, or a long run's rare delays would leave nothing of them.
        """
        may_grow, was_long_step, share = self.unallocated > 0, False, _HEAD_START_SHARE
        last_long_step = math.inf
        for batch in batches:
            if batch.is_ready():
                share = min(share * _HEAD_START_REGROWTH, _HEAD_START_SHARE)
            else:
                self.pause.lift()
                if was_long_step and may_grow:
                    self.allocated, self.unallocated = self.allocated + 1, self.unallocated - 1
                    may_grow = False
                elif was_long_step:
                    share /= 2
            batch.wait()
            handed_over = time.monotonic()
            yield batch
            step = time.monotonic() - handed_over
            if was_long_step := step >= _LONG_STEP_SECONDS:
                # One step may have included validation or a checkpoint.
                usual, last_long_step = min(step, last_long_step), step
                self.pause.begin(min(share * usual, _LONGEST_HEAD_START_SECONDS))
            else:
                self.pause.lift()
