"""A worker's part in loading videos: it renders rows of one video into the loader's memory."""

import functools
import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.clip_info import ClipFacts, VideoFacts
from vidpack.dataset.schema import Columns
from vidpack.dataset.staging import Places
from vidpack.decode import Numbered
from vidpack.decode.bitstream import Unplannable
from vidpack.extract.convert import last_divided
from vidpack.extract.pieces import divide
from vidpack.extract.rows import Sink, make_rows
from vidpack.extract.sampled import SampledVideo
from vidpack.extract.tasks import (
    Divided,
    Indivisible,
    Interim,
    Loaded,
    LoadTask,
    Result,
    Tools,
)
from vidpack.load.epochs import Pick
from vidpack.load.feeds.arena import Arena, Slots
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe, clip_bytes, clip_shape
from vidpack.recipe.sampling import Sample, filled_up
from vidpack.recipe.shapes import Shape
from vidpack.recipe.timeline import FrameNumbers
from vidpack.transform.batch import BatchRenderer
from vidpack.transform.view import Rendered, ViewedPicture

FEWER_CLIPS = "it has fewer clips than when they were counted"
_MOST_UNFINISHED_BYTES = 2 * 2**30


_inherited_arena = functools.cache(Arena)


class SlotClip(NamedTuple):
    """A finished clip in a slot of the arena."""

    slot: int
    repeat: int
    facts: ClipFacts
    shape: Shape


class _Postponed(Exception):  # noqa: N818
    """The loader has no slots for this job yet."""


class VideoJob(NamedTuple):
    draws: Draws
    picks: Sequence[Pick] | None
    """The rows to make, in rising order. None means all of the video's rows."""
    arena: int = -1
    """The arena's file descriptor."""
    most_rows: int = 0
    """A job with more rows than this is divided among the workers, if the video can be."""
    done: int = 0
    """How many of the rows have been handed over."""
    slots: Sequence[int] = ()
    """The slots for the next rows."""
    clips: Slots | None = None
    """In the loader's own process, what replaces the arena."""
    outline: bytes | None = None
    """The video's `Decoding.outline`."""

    def __call__(self, task: LoadTask, tools: Tools) -> Result:
        sink = _SlotSink(self, task, tools)
        try:
            return (self._load_piece if task.piece else self._load)(task, tools, sink)
        except _Postponed:
            return Loaded([], is_postponed=True)

    def _load(self, task: LoadTask, tools: Tools, sink: "_SlotSink") -> Result:
        with task.item.video.open(tools.decoding._replace(outline=self.outline)) as video:
            # A row that has been handed over can't be taken back, so the timeline must be certain.
            video.survey()
            sampled = SampledVideo(tools.recipe, video, task.item)
            sampled.check_boxes(trusts_first_picture=video.planner is not None)
            see_shapes(sampled, Recipe.narrow(tools.recipe))
            counted = sampled.usable_sample()

            @functools.cache
            def columns_of(sample: Sample) -> Columns:
                picks = self.picks
                if picks and sample is not counted:
                    # Decoding has shown damage, which takes windows away.
                    picks = _renumbered(picks, counted, sample)
                return described(sampled, _columns(sample, task.item.path, picks, self.draws))

            columns = columns_of(counted)
            is_long = len(columns["frames"]) > self.most_rows and not self.done
            if is_long and task.may_divide and video.planner:
                pieces = divide(video.planner, columns)
                numbers = [n for piece in pieces for n in piece.columns["number"].tolist()]
                parts_views = any(len(p.columns["number"]) % self.draws.views for p in pieces)
                if pieces and numbers == sorted(numbers) and not parts_views:
                    return Divided(pieces, sampled.facts())
            rows = sink.fill(video.pictures, lambda: columns_of(sampled.usable_sample()))
            return Loaded(rows, sampled.facts(), outline=video.outline())

    def _load_piece(self, task: LoadTask, tools: Tools, sink: "_SlotSink") -> Result:
        assert task.piece
        chosen, plan = task.piece.columns, task.piece.plan
        columns = chosen | {"number": np.arange(len(chosen["frames"]))}
        reader = last_divided.reader(task.item, tools.decoding)
        try:
            return Loaded(sink.fill(lambda _: reader.follow(plan, []), lambda: columns))
        except Unplannable:
            return Indivisible()


def _columns(sample: Sample, path: str, picks: Sequence[Pick] | None, draws: Draws) -> Columns:
    picks = [Pick(0, row) for row in range(len(sample))] if picks is None else picks
    picks = [pick for pick in picks if pick.row < len(sample)]
    rows = [sample.row(path, pick.row, draws, pick.repeat) for pick in picks]
    frames = filled_up([frames[None] for _, frames in rows], sample.recipe.seq)
    return {
        "number": np.arange(len(picks)),
        "repeat": np.array([pick.repeat for pick in picks], np.int64),
        "view": np.array([view for view, _ in rows], np.int64).reshape(-1, 3),
        "frames": frames,
        "times": sample.timeline.seconds(frames),
    }


def see_shapes(sampled: SampledVideo, recipe: Recipe) -> None:
    """Decodes any pictures that `described` needs, which may change the sample."""
    if not recipe.has_one_shape:
        sampled.see_pictures()


def described(sampled: SampledVideo, columns: Columns) -> Columns:
    """Adds the columns that `facts_of` and a recipe of several shapes need."""
    sample, segments = sampled.sample, columns["view"][:, 0].tolist()
    extents = np.array(list(map(functools.cache(sample.extent), segments))).reshape(-1, 3)
    added = {"extent": extents, "picture": np.zeros((len(segments), 2), np.int64)}
    if not Recipe.narrow(sample.recipe).has_one_shape:
        shapes = {n: (seq, *size) for n, (seq, size) in sampled.shapes(segments).items()}
        added["shape"] = np.array([shapes[n] for n in segments], np.int64).reshape(-1, 3)
    return columns | added


def facts_of(columns: Columns, row: int) -> ClipFacts:
    """The facts of a row that `make_rows` has made from `described` columns."""
    seq = columns["shape"][row, 0] if "shape" in columns else None
    frames, times, affine = (columns[name][row, :seq] for name in ("frames", "times", "affine"))
    to_boxes = columns["box_affine"][row] if "box_affine" in columns else None
    first, count, fps = columns["extent"][row].tolist()
    video = VideoFacts(int(first), int(count), fps, *columns["picture"][row].tolist())
    return ClipFacts(tuple(columns["view"][row].tolist()), frames, times, affine, to_boxes, video)


def _renumbered(picks: Sequence[Pick], before: Sample, now: Sample) -> list[Pick]:
    """The picks that have the same views in the new sample. Those that are gone drop out."""
    rows = {now.view(row): row for row in range(len(now))}
    views = ((pick, before.view(pick.row)) for pick in picks if pick.row < len(before))
    return [pick._replace(row=rows[view]) for pick, view in views if view in rows]


class _SlotSink(Sink):
    """Collects frames into clips, and finishes the clips in order.

    A clip that has no slot yet is begun in the worker's own memory, and copied later.
    """

    def __init__(self, job: VideoJob, task: LoadTask, tools: Tools) -> None:
        self._job, self._item, self._tools = job, task.item, tools
        self._recipe = Recipe.narrow(tools.recipe)
        self._slots = job.clips or _inherited_arena(job.arena, self._recipe)
        self._time_axis = self._recipe.layout.index("t")
        self._finished: list[SlotClip] = []
        self._count = self._first = 0
        """The job's number of rows, and the first row of the current decoding pass."""
        self._is_postponed = False

    def fill(
        self,
        pictures: Callable[[FrameNumbers], Generator[Numbered, None, None]],
        choose: Callable[[], Columns],
    ) -> list[SlotClip]:
        """Makes the rows that `choose` gives. Returns those that were not handed over earlier."""
        job, tools, path = self._job, self._tools, self._item.path
        most_unfinished = max(_MOST_UNFINISHED_BYTES // clip_bytes(self._recipe), 1)

        def one_pass() -> Columns:
            columns = choose()
            self._count = len(columns["frames"])
            stop = self._first + _rows_in_a_pass(columns["frames"][self._first :], most_unfinished)
            return {name: values[self._first : stop] for name, values in columns.items()}

        def draws(columns: Columns) -> Any:
            views, repeats = columns["view"].tolist(), columns["repeat"].tolist()
            return map(job.draws.augmentation, itertools.repeat(path), views, repeats)

        self._count = len(choose()["frames"])
        if self._count - job.done > len(job.slots):
            self._hand_over()
        while self._next < self._count:
            self._first = self._next
            make_rows(pictures, one_pass, self._item.segments, self, tools, draws)
        return self._finished

    def begin(self, columns: Columns) -> Columns:
        del self._finished[max(self._first - self._job.done, 0) :]
        self._origin = self._next
        self._due = {name: values[self._origin - self._first :] for name, values in columns.items()}
        self._recipes = [self._recipe] * len(self._due["frames"])
        if "shape" in self._due:
            shapes = (Shape(seq, (h, w)) for seq, h, w in self._due["shape"].tolist())
            self._recipes = list(map(self._recipe.for_shape, shapes))
        self._missing = [recipe.seq for recipe in self._recipes]
        self._early: dict[int, NDArray[Any]] = {}
        """The clips that were begun before they had slots."""
        return self._due

    def render(self, jobs: list[ViewedPicture], places: list[Places], tools: Tools) -> None:
        if jobs and (slots := self._slots.pinnable) and isinstance(tools.renderer, BatchRenderer):
            tools.writes.finish()
            rows = {row for uses in places for row, _ in uses}
            found = {row: slot for row in rows if (slot := self._slot_of(row)) is not None}
            if len(found) == len(rows):
                in_slots = [[(found[row], step) for row, step in uses] for uses in places]
                tools.renderer.render_into(slots, jobs, in_slots)
                for uses in places:
                    self._count_frame(uses)
                return
        super().render(jobs, places, tools)

    def put(self, rendered: Rendered, places: list[Places]) -> None:
        for frame, uses in zip(rendered.frames, places, strict=True):
            for row, step in uses:
                self._memory_for(row).swapaxes(0, self._time_axis)[step] = frame
            self._count_frame(uses)

    def _count_frame(self, places: Places) -> None:
        self._tools.monitor.tick()
        for row, _ in places:
            self._missing[row] -= 1
        while (row := self._next - self._origin) < len(self._missing) and not self._missing[row]:
            self._finish(row)

    @property
    def _next(self) -> int:
        return self._job.done + len(self._finished)

    def _slot_of(self, row: int) -> int | None:
        """The slot that the row's frames go to, if they go to one."""
        place = self._origin + row - self._job.done
        has_slot = place < len(self._job.slots) and row not in self._early
        return self._job.slots[place] if has_slot else None

    def _memory_for(self, row: int) -> NDArray[Any]:
        recipe = self._recipes[row]
        if (slot := self._slot_of(row)) is not None:
            return self._slots.clip(slot, recipe)
        if row not in self._early:
            self._early[row] = np.empty(clip_shape(recipe), recipe.dtype)
        return self._early[row]

    def _finish(self, row: int) -> None:
        if len(self._finished) == len(self._job.slots):
            self._hand_over()
        slot = self._job.slots[len(self._finished)]
        recipe, repeat = self._recipes[row], int(self._due["repeat"][row])
        if row in self._early:
            self._slots.clip(slot, recipe)[:] = self._early.pop(row)
        shape = Shape(recipe.seq, recipe.size)
        self._finished.append(SlotClip(slot, repeat, facts_of(self._due, row), shape))

    def _hand_over(self) -> None:
        """Sends the finished rows and all the slots back to the loader, and waits for new slots."""
        assert self._tools.ask
        # Writes that were queued on a thread still run after one has raised. They must not ask too.
        if not self._is_postponed:
            rest = self._job._replace(done=self._next, slots=())
            job = self._tools.ask(Interim(self._finished, self._count - self._next, rest))
            if isinstance(job, VideoJob):
                self._job, self._finished = job, []
                return
        self._is_postponed = True
        raise _Postponed


def _rows_in_a_pass(frames: FrameNumbers, most: int) -> int:
    """How many of these rows one decoding pass can make with at most `most` unfinished at once."""
    if len(frames) <= most:
        return len(frames)
    ends = np.maximum.accumulate(frames.max(axis=1))
    is_early = frames.min(axis=1)[most:] <= ends[:-most]
    return most + int(is_early.argmax()) if is_early.any() else len(frames)
