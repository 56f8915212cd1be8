"""The threads that work on batches. Each has a tool of its own, and takes a chunk at a time."""

import contextlib
import functools
import queue
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Generic, Protocol, TypeVar

from vidpack.load.batch import PendingBatch, Row
from vidpack.load.buffer import BatchBuffer
from vidpack.load.epochs import Pick
from vidpack.load.feeds.feed import Filler, Work
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe


class _Closable(Protocol):
    def close(self) -> None: ...


Tool = TypeVar("Tool", bound=_Closable)


class Pause:
    """Holds the threads back for a time that the caller's thread sets."""

    def __init__(self) -> None:
        self._until, self._is_lifted = 0.0, threading.Event()

    def begin(self, seconds: float) -> None:
        self._until = time.monotonic() + seconds
        self._is_lifted.clear()

    def lift(self) -> None:
        self._is_lifted.set()

    def wait(self) -> None:
        if (seconds := self._until - time.monotonic()) > 0:
            self._is_lifted.wait(seconds)


class ChunkThreads(Generic[Tool]):
    """Unlike a ThreadPoolExecutor, it can be stopped from any thread and at exit."""

    def __init__(self, open_tool: Callable[[], Tool], most_threads: int, pause: Pause) -> None:
        self._open_tool, self._most_threads, self._pause = open_tool, most_threads, pause
        self._queue: queue.SimpleQueue[
            tuple[Callable[[Tool], list[Row]], Future[list[Row]]] | None
        ] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._buffers: weakref.WeakSet[BatchBuffer] = weakref.WeakSet()
        self._results: weakref.WeakSet[Future[list[Row]]] = weakref.WeakSet()
        self._is_stopped = False

    def new_buffer(self, rows: int) -> BatchBuffer:
        """It has no memory yet."""
        self._buffers.add(buffer := BatchBuffer(rows, self._pause.wait))
        return buffer

    def submit(self, chunk: Callable[[Tool], list[Row]]) -> Future[list[Row]]:
        result: Future[list[Row]] = Future()
        self._results.add(result)
        self._queue.put((chunk, result))
        if len(self._threads) < self._most_threads:
            thread = threading.Thread(target=self._run, name="vidpack-loader", daemon=True)
            self._threads.append(thread)
            thread.start()
        return result

    def stop(self) -> None:
        """Cancels all unfinished chunks, and waits for those that have been begun."""
        self._is_stopped = True
        for result in self._results:
            result.cancel()
        for buffer in self._buffers:
            buffer.release()
        self._pause.lift()
        self._interrupt()
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            # The garbage collector may close a forgotten epoch on any thread, even one of these.
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()

    def _interrupt(self) -> None:
        """Wakes the tools that are waiting for something else."""

    def _run(self) -> None:
        tool, failure = None, None
        try:
            while queued := self._queue.get():
                chunk, result = queued
                self._pause.wait()
                if self._is_stopped:
                    result.cancel()
                    continue
                # Trying again would wait out the same outage once for every queued chunk.
                if not failure:
                    try:
                        tool = tool or self._open_tool()
                        rows = chunk(tool)
                    except BaseException as error:
                        _forget_locals(failure := error)
                with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
                    if failure:
                        result.set_exception(failure)
                    else:
                        result.set_result(rows)
        finally:
            # Its traceback refers to this frame, and the cycle would keep the tool's feed alive.
            del failure
            if tool:
                tool.close()


class FillerThreads(ChunkThreads[Filler]):
    def __init__(
        self,
        work: Work,
        recipe: Recipe,
        most_threads: int,
        chunk_rows: int,
        pause: Pause | None = None,
    ) -> None:
        super().__init__(
            functools.partial(work.open_filler, recipe), most_threads, pause or Pause()
        )
        self._work, self._chunk_rows = work, chunk_rows

    def start(self, picks: list[Pick], later: Draws | None = None) -> PendingBatch:
        """Queues a batch's rows. Its buffer has no memory yet. A later epoch gives its draws."""
        buffer, count = self.new_buffer(len(picks)), self._chunk_rows
        draws = later or self._work.draws

        def fill(first: int, filler: Filler) -> list[Row]:
            return filler.fill(picks[first : first + count], draws, buffer, first)

        firsts = range(0, len(picks), count)
        chunks = [self.submit(functools.partial(fill, n)) for n in firsts]
        return PendingBatch(buffer, chunks, draws=draws)

    def abandon(self) -> None:
        """Call it before `stop` if the epoch is left early."""
        self._is_stopped = True
        self._work.abandon()

    def _interrupt(self) -> None:
        self._work.interrupt()


def _forget_locals(error: BaseException | None) -> None:
    """A notebook keeps its last error, whose frames would otherwise keep a batch's memory."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
