"""An epoch of several inputs. Each input's own threads render straight into the shared batch."""

import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Protocol

from vidpack.load.batch import PendingBatch, Row
from vidpack.load.buffer import BatchBuffer
from vidpack.load.epochs import Pick, Share
from vidpack.load.feeds.feed import Work
from vidpack.load.threads import FillerThreads
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe

# `fill` takes whole batches. With more threads, each batch would be divided among them.
_THREADS = 2


class Mixer(Protocol):
    """Translates between the mix and the input that has a number."""

    def own_recipe(self, number: int, asked: Recipe) -> Recipe: ...

    def relabelled(self, number: int, row: Row) -> Row: ...


class MixedWork:
    """It is the filler of every thread. A batch holds the inputs' clips one input after another."""

    def __init__(self, mixer: Mixer, works: Sequence[Work]) -> None:
        """Each of the works has a batch, which may be empty, for every batch of the mix."""
        self._mixer, self._works = mixer, works
        self._batches = enumerate(zip(*(work.batches for work in works), strict=True))
        self._threads: list[FillerThreads] = []
        self._started: dict[int, list[PendingBatch]] = {}
        self._lock, self._is_stopped = threading.RLock(), False

    def of(self, share: Share) -> Work:
        threads = sum(work.threads + work.early_threads for work in self._works)
        return Work(
            # The inputs' works say which rows come, so `fill` needs only the batch's number.
            ([Pick(number, 0)] * len(picks) for number, picks in enumerate(share.batches())),
            share.batch_size,
            share.draws,
            self._open,
            most_chunk_rows=share.batch_size,
            threads=_THREADS,
            early_threads=1 + threads // max(share.batch_size, 1),
            interrupt=self._stop,
            abandon=self._abandon,
        )

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        parts = self._start(picks[0].video)
        firsts = list(itertools.accumulate((part.buffer.rows for part in parts), initial=first_row))
        try:
            clips = buffer.wait()
            for part, first in zip(parts, firsts, strict=False):
                part.buffer.attach(clips.part(first, part.buffer.rows))
            made = [part.wait() for part in parts]
        finally:
            for part in parts:
                part.buffer.release()
        rows: list[Row] = []
        for number, own in enumerate(made):
            # Rows that have failed leave a gap.
            if own and (free := first_row + len(rows)) < firsts[number]:
                clips.move(firsts[number], free, len(own))
            rows += [self._mixer.relabelled(number, row) for row in own]
        return rows

    def close(self) -> None:
        """The inputs' fillers are closed when their threads stop."""

    def _open(self, recipe: Recipe) -> "MixedWork":
        with self._lock:
            if not self._threads:
                self._threads = [
                    _threads_for(work, self._mixer.own_recipe(number, recipe))
                    for number, work in enumerate(self._works)
                ]
        return self

    def _start(self, number: int) -> list[PendingBatch]:
        """Whichever thread comes first, the inputs get their batches in order."""
        with self._lock:
            if self._is_stopped:
                raise CancelledError
            while number not in self._started:
                due, picks = next(self._batches)
                self._started[due] = list(map(FillerThreads.start, self._threads, picks))
            return self._started.pop(number)

    def _abandon(self) -> None:
        for each in self._threads or self._works:
            each.abandon()

    def _stop(self) -> None:
        with self._lock:
            self._is_stopped = True
        for threads in self._threads:
            threads.stop()


def _threads_for(work: Work, recipe: Recipe) -> FillerThreads:
    chunk_rows = min(work.most_chunk_rows, -(-work.batch_size // work.threads))
    return FillerThreads(work, recipe, work.threads + work.early_threads, chunk_rows)
