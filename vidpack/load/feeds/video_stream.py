"""Keeps a pool of workers busy with an epoch's videos, and passes their rows on in order.

A clip occupies a slot of shared memory from when its worker starts on it until it has been copied
to a batch, so the number of slots limits how far the workers run ahead. Some slots are reserved for
the oldest job. That job can therefore always go on, however many rows it has.
"""

import contextlib
import itertools
import math
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from vidpack.dataset.ledger import CONTENT
from vidpack.errors import VideoError
from vidpack.executors import Outcome
from vidpack.executors.devices import Gpu, host_memory
from vidpack.executors.local.loading import LoadingPool
from vidpack.extract.tasks import (
    Divided,
    Failed,
    Fatal,
    Indivisible,
    Interim,
    Loaded,
    LoadTask,
    Piece,
    Settings,
    Task,
)
from vidpack.load.epochs import MOST_SPARES, Pick, Spares
from vidpack.load.feeds.arena import Arena
from vidpack.load.feeds.video_input import VideoInput
from vidpack.load.feeds.video_job import FEWER_CLIPS, SlotClip, VideoJob
from vidpack.load.ranks import find_host
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe, clip_bytes
from vidpack.run.report import Listener
from vidpack.sources.archives.read_ahead import ReadAhead
from vidpack.transform.slots import PinnedSlots, pinned_slots

_BYTES_A_WORKER, _FEWEST_BYTES = 128 * 2**20, 512 * 2**20
_FEWEST_SLOTS, _MOST_SLOTS = 4, 1024
_SHAPED_SLOTS_A_WORKER, _MEMORY_FRACTION = 3, 1 / 4
_RESERVED_FRACTION = 1 / 8
_JOBS_A_WORKER = 8
_POLL_SECONDS = 0.1
_SHORTEST_PAUSE_SECONDS = 0.01


class LoadedClip(NamedTuple):
    video: int
    clip: SlotClip


class Mark(Enum):
    GAP = auto()
    """It stands for a pick that failed."""
    END = auto()


Message = LoadedClip | Mark | BaseException
Wanted = tuple[int, Sequence[Pick] | None]
"""A video, and picks of its rows in rising order, or None for all its rows."""


class _State(Enum):
    WAITING = auto()
    RUNNING = auto()
    FINISHED = auto()


@dataclass(eq=False)
class _PendingJob:
    """A job, from when it is queued until all its messages have been passed on."""

    video: int
    job: VideoJob
    rows: int
    """How many rows it has yet to make. For a whole video that is not open yet, this is a guess."""
    piece: Piece | None = None
    may_divide: bool = True
    spares: Iterator[list[Pick]] | None = None
    state: _State = _State.WAITING
    asking: Task | None = None
    """Its task, while the worker waits for more slots."""
    messages: list[Message | str] = field(default_factory=list)
    """They are held until this is the oldest job. A string is a warning."""


class Lag:
    """Measures for how long the workers have not kept up with the batches."""

    def __init__(self) -> None:
        self._since = self._filled_at = -math.inf

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """Encloses the filling of a batch. A pause since the last batch means there is no lag."""
        if time.monotonic() - self._filled_at > _SHORTEST_PAUSE_SECONDS:
            self._since = time.monotonic()
        self._filled_at = math.inf
        try:
            yield
        finally:
            self._filled_at = time.monotonic()

    def seconds(self) -> float:
        now = time.monotonic()
        return now - self._since if now < self._filled_at else 0


def _slot_count(recipe: Recipe, workers: int) -> int:
    slots = max(workers * _BYTES_A_WORKER, _FEWEST_BYTES) // clip_bytes(recipe)
    if not recipe.has_one_shape:
        # Such clips can be so large that this would leave most workers idle.
        fitting = host_memory() * _MEMORY_FRACTION / find_host().ranks / clip_bytes(recipe)
        slots = max(slots, min(workers * _SHAPED_SLOTS_A_WORKER, int(fitting)))
    return min(max(slots, _FEWEST_SLOTS), _MOST_SLOTS)


class VideoStream:
    """Puts the wanted rows in `messages`, in order, from a thread of its own.

    With `has_gaps`, a pick that fails gives a `Mark.GAP`, so that each pick has one message. With
    `spares`, the first of the pick's spares that works takes its place instead. `read_ahead` is
    for a stream that wants each video once, in order.
    """

    def __init__(
        self,
        videos: VideoInput,
        settings: Settings,
        gpu: Gpu | None,
        draws: Draws,
        wanted: Iterator[Wanted],
        *,
        has_gaps: bool = False,
        spares: Spares | None = None,
        read_ahead: ReadAhead | None = None,
    ) -> None:
        self._read_ahead = read_ahead or ReadAhead()
        self.messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.lag = Lag()
        self._videos, self._settings, self._gpu = videos, settings, gpu
        self._draws, self._wanted, self._has_gaps, self._spares = draws, wanted, has_gaps, spares
        self._returned_slots: deque[int] = deque()
        self._jobs: deque[_PendingJob] = deque()
        self._running: dict[int, _PendingJob] = {}
        self._task_numbers = itertools.count()
        self._logged: set[str] = set()
        self._lock = threading.RLock()
        self._waker: int | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="vidpack-videos", daemon=True)

    def start(self, recipe: Recipe) -> tuple[Arena, PinnedSlots | None]:
        """Starts rendering clips of `recipe`, and returns the memory that they will be in."""
        self._settings = self._settings._replace(recipe=recipe)
        slots = _slot_count(recipe, self._settings.workers or 1)
        # Slots are given out for all of a row's views at once, so that they come or fail together.
        views = self._draws.views
        slots = max(slots, _FEWEST_SLOTS * views)
        self._free_slots = list(reversed(range(slots)))
        self._reserved = self._usual_rows = math.ceil(slots * _RESERVED_FRACTION / views) * views
        if isinstance(recipe.clips, int):
            self._usual_rows = min(recipe.clips * recipe.crops, self._reserved)
        with self._lock, contextlib.ExitStack() as opened:
            self._descriptor = os.memfd_create("vidpack-clips")
            opened.callback(os.close, self._descriptor)
            os.ftruncate(self._descriptor, slots * Arena.slot_bytes(recipe))
            arena = Arena(self._descriptor, recipe)
            pinned = (
                self._gpu and arena.pinnable and pinned_slots(*arena.pinnable, self._gpu.number)
            )
            if not self._stopped.is_set():
                self._waker = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
                self._thread.start()
                opened.pop_all()
        return arena, pinned

    def give_back(self, slots: Sequence[int]) -> None:
        self._returned_slots.extend(slots)
        with self._lock:
            if self._waker is not None:
                os.eventfd_write(self._waker, 1)

    def stop(self) -> None:
        self._stopped.set()
        self.give_back(())
        self.messages.put(Mark.END)
        # The garbage collector may close a forgotten epoch on any thread, even the stream's own.
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        waker = self._waker
        assert waker is not None
        try:
            pool = LoadingPool(
                self._settings,
                self._gpu,
                self._descriptor,
                waker,
                self.lag.seconds,
                is_stopped=self._stopped.is_set,
            )
            with contextlib.closing(pool):
                while not self._stopped.is_set() and self._advance(pool):
                    for outcome in pool.poll(_POLL_SECONDS):
                        self._take_outcome(outcome)
                    while pool.notices:
                        self._log_once(*pool.notices.pop(0))
                    with contextlib.suppress(BlockingIOError):
                        os.eventfd_read(waker)
                self.messages.put(Mark.END)
        except BaseException as error:
            self.messages.put(error)
        finally:
            with self._lock:
                self._waker = None
                os.close(waker)
            os.close(self._descriptor)

    def _advance(self, pool: LoadingPool) -> bool:
        """Passes on what is finished, and submits what has slots. Returns whether work is left."""
        while self._returned_slots:
            self._free_slots.append(self._returned_slots.popleft())
        while self._jobs:
            self._read_ahead.release_before(self._jobs[0].video)
            self._pass_on(self._jobs[0])
            if self._jobs[0].state is not _State.FINISHED:
                break
            self._jobs.popleft()
        has_slots = True
        for pending in self._jobs:
            if pending.asking:
                self._answer(pool, pending, pending.asking)
            elif has_slots and pending.state is _State.WAITING:
                has_slots = self._submit(pool, pending)
        most = _JOBS_A_WORKER * max(pool.slots, 1)
        while has_slots and len(self._jobs) < most and (wanted := next(self._wanted, None)):
            self._jobs.append(self._new_job(*wanted))
            has_slots = self._submit(pool, self._jobs[-1])
        return bool(self._jobs)

    def _new_job(self, video: int, picks: Sequence[Pick] | None) -> _PendingJob:
        job = VideoJob(self._draws, picks, self._descriptor, self._reserved)
        # A long job starts with few slots, as its worker may only divide it into pieces.
        return _PendingJob(
            video, job, min(len(picks), self._reserved) if picks else self._usual_rows
        )

    def _pass_on(self, pending: _PendingJob) -> None:
        for message in pending.messages:
            if isinstance(message, str):
                self._log_once(message, True)
            elif isinstance(message, BaseException):
                raise message
            else:
                self.messages.put(message)
        pending.messages.clear()

    def _log_once(self, text: str, is_warning: bool) -> None:
        if text not in self._logged:
            self._logged.add(text)
            (Listener().warn if is_warning else Listener().note)(text)

    def _slots_for(self, pending: _PendingJob) -> list[int]:
        is_oldest, count = pending is self._jobs[0], pending.rows
        if is_oldest and count > len(self._free_slots):
            count = self._reserved
        if count > len(self._free_slots) - (0 if is_oldest else self._reserved):
            return []
        return [self._free_slots.pop() for _ in range(count)]

    def _submit(self, pool: LoadingPool, pending: _PendingJob) -> bool:
        if not (self._read_ahead.is_ready(pending.video) and (slots := self._slots_for(pending))):
            return False
        pending.job, pending.state = pending.job._replace(slots=slots), _State.RUNNING
        # Only a single pass has no picks, and it never comes back to a video.
        outline = self._videos.outline(pending.video) if pending.job.picks else None
        task = LoadTask(
            next(self._task_numbers),
            self._videos.item(pending.video, self._read_ahead.copy_of(pending.video)),
            job=pending.job._replace(outline=outline),
            piece=pending.piece,
            may_divide=pending.may_divide,
            decoder_fault=self._videos.decoder_faults.get(pending.video),
        )
        self._running[task.number] = pending
        pool.submit(task)
        return True

    def _answer(self, pool: LoadingPool, pending: _PendingJob, task: Task) -> None:
        """Gives a waiting worker its slots, or postpones its job if there are none.

        Only the oldest job keeps its worker waiting. Otherwise later jobs could hold every worker.
        """
        slots = self._slots_for(pending)
        if slots or pending is not self._jobs[0]:
            pending.asking, job = None, pending.job._replace(slots=slots)
            if pool.answer(task, job if slots else None):
                pending.job = job
            else:
                self._free_slots += slots

    def _take_outcome(self, outcome: Outcome) -> None:
        task, result = outcome.task, outcome.result
        if isinstance(result, Fatal):
            raise result.error
        pending = self._running[task.number]
        if self._videos.is_worth_retrying(task.item, result):
            del self._running[task.number]
            self._take_rows(pending, [])
            pending.state, pending.asking = _State.WAITING, None
            return
        self._videos.check(task.item.path, result)
        if isinstance(result, Loaded) and result.outline:
            self._videos.keep_outline(pending.video, result.outline)
        if isinstance(result, Loaded | Divided):
            pending.messages += self._videos.remarks(pending.video, result.facts)
        self._take_rows(pending, result.rows if isinstance(result, Loaded | Interim) else [])
        if isinstance(result, Interim):
            pending.rows, pending.asking, pending.may_divide = result.rows_left, task, False
            return
        del self._running[task.number]
        pending.state, pending.asking = _State.FINISHED, None
        if isinstance(result, Divided):
            self._divide(pending, result.pieces)
        elif isinstance(result, Failed):
            if task.decoder_fault:
                self._videos.decoder_faults[pending.video] = task.decoder_fault
            self._fail(pending, result)
        elif isinstance(result, Indivisible):
            pending.state, pending.piece = _State.WAITING, None
        elif isinstance(result, Loaded) and result.is_postponed:
            pending.state = _State.WAITING
        elif pending.job.picks is None:
            self._usual_rows = min(max(pending.job.done, 1), self._reserved)
        else:
            self._require_rows(pending)

    def _take_rows(self, pending: _PendingJob, rows: list[SlotClip]) -> None:
        job = pending.job
        pending.messages += [LoadedClip(pending.video, row) for row in rows]
        self._free_slots += job.slots[len(rows) :]
        pending.job = job._replace(done=job.done + len(rows), slots=())

    def _divide(self, pending: _PendingJob, pieces: list[Piece]) -> None:
        job, parts = pending.job, []
        for piece in pieces:
            numbers = piece.columns["number"].tolist()
            picks = [job.picks[n] if job.picks else Pick(pending.video, n) for n in numbers]
            parts.append(
                _PendingJob(pending.video, job._replace(picks=picks), len(picks), piece, False)
            )
        if job.picks:
            pending.job = job._replace(done=sum(part.rows for part in parts))
            self._require_rows(pending)
        self._insert(parts, pending, 0)

    def _require_rows(self, pending: _PendingJob) -> None:
        if pending.job.done < len(pending.job.picks or ()):
            self._fail(pending, Failed(FEWER_CLIPS, CONTENT))

    def _fail(self, pending: _PendingJob, failure: Failed) -> None:
        pending.messages += self._videos.remarks(pending.video, failure)
        lost = (pending.job.picks or ())[pending.job.done :]
        if not self._spares:
            pending.messages += [Mark.GAP] * (len(lost) if self._has_gaps else 0)
            return
        replacements = []
        for pick in lost[:: self._draws.views]:
            spares = pending.spares or itertools.islice(self._spares(pick), MOST_SPARES)
            if not (spare := next(spares, None)):
                path = self._videos.paths[pending.video]
                text = f"no video was found to fill a failed one's place; {path}: {failure.reason}"
                pending.messages.append(VideoError(text))
                break
            replacements.append(self._new_job(spare[0].video, spare))
            replacements[-1].spares = spares
        self._insert(replacements, pending, 1)

    def _insert(self, jobs: list[_PendingJob], beside: _PendingJob, offset: int) -> None:
        for place, pending in enumerate(jobs, self._jobs.index(beside) + offset):
            self._jobs.insert(place, pending)
