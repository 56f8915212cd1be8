"""The loop that every output and loader shares: decode, transform, and hand frames to a sink."""

import contextlib
import functools
import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence

import numpy as np

from vidpack.dataset.schema import Columns
from vidpack.dataset.staging import Places
from vidpack.decode import Numbered, StartAgain
from vidpack.extract.monitor import Stage
from vidpack.extract.tasks import Tools
from vidpack.recipe.augment import Draw
from vidpack.recipe.boxes import box_affine
from vidpack.recipe.geometry import Framing
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.recipe import BaseRecipe, Recipe
from vidpack.recipe.segment import Segment, are_centred
from vidpack.recipe.shapes import Shape
from vidpack.recipe.timeline import FrameNumbers
from vidpack.transform.view import Rendered, View, ViewedPicture, make_view

Pictures = Callable[[FrameNumbers], Generator[Numbered, None, None]]
"""Decodes the frames with these numbers."""


class Sink(ABC):
    """Receives the transformed frames of a video."""

    checksummed_blocks = 0
    """The number of equal parts of each frame that it wants a checksum of, or 0."""

    @abstractmethod
    def begin(self, columns: Columns) -> Columns:
        """Starts a pass. It drops unfinished rows, and returns those of `columns` that it needs."""

    @abstractmethod
    def put(self, rendered: Rendered, places: list[Places]) -> None:
        """Takes some frames, each with the rows and time steps at which it belongs."""

    def render(self, jobs: list[ViewedPicture], places: list[Places], tools: Tools) -> None:
        """Transforms the pictures, and puts their frames."""
        for rendered in tools.renderer.render(jobs, self.checksummed_blocks):
            count = len(rendered.frames)
            tools.writes.start(functools.partial(self.put, rendered, places[:count]))
            places = places[count:]


def make_rows(
    pictures: Pictures,
    choose: Callable[[], Columns],
    segments: Sequence[Segment],
    sink: Sink,
    tools: Tools,
    draws: Callable[[Columns], Iterable[Draw]] = lambda _: itertools.repeat(Draw()),
) -> Columns:
    """Gives the sink the frames of the rows that `choose` returns, and returns their columns.

    Decoding may correct the video's timeline. So `choose` is called again after each pass, and the
    pass is repeated if the choice has changed. If rows differ in shape, the column "shape" has each
    one's length, height and width. A column "picture" gets the size of each row's picture.
    """
    made: Columns | None = None
    while True:
        columns = choose()
        if made and all(np.array_equal(columns[name], made[name]) for name in ("view", "frames")):
            return made | columns
        made = columns | {"affine": np.zeros((*columns["frames"].shape, 2, 3), np.float32)}
        if are_centred(segments):
            made["box_affine"] = np.zeros((len(columns["frames"]), 2, 3), np.float32)
        due = sink.begin(made)
        framings = [
            Framing(crop, segments[segment].box, segments[segment].points, draw)
            for (segment, _, crop), draw in zip(due["view"].tolist(), draws(due), strict=False)
        ]
        try:
            _render(pictures(np.unique(due["frames"])), due, framings, sink, tools)
        except StartAgain:
            made = None


def _view(
    recipe: BaseRecipe, picture: PictureFormat, shape: Shape | None, framing: Framing
) -> View:
    return make_view(Recipe.narrow(recipe).for_shape(shape) if shape else recipe, picture, framing)


def _render(
    pictures: Generator[Numbered, None, None],
    columns: Columns,
    framings: Sequence[Framing],
    sink: Sink,
    tools: Tools,
) -> None:
    """Transforms each frame once for each way it is framed, and fills in the matrices."""
    seq, frames = columns["frames"].shape[1], columns["frames"].ravel()
    order = np.argsort(frames, kind="stable")
    shapes: list[Shape | None] = [None] * len(framings)
    if "shape" in columns:
        shapes = [Shape(length, (h, w)) for length, h, w in columns["shape"].tolist()]
        order = order[order % seq < columns["shape"][order // seq, 0]]
    looks, sizes = list(zip(shapes, framings, strict=True)), columns.get("picture")
    in_order, affine, boxes = frames[order], columns["affine"], columns.get("box_affine")

    def jobs_for(batch: Numbered) -> tuple[list[ViewedPicture], list[Places]]:
        jobs, destinations = [], []
        for alike, group in itertools.groupby(batch, lambda numbered: numbered[1].format):
            # Hashing a recipe and a format for each frame would take longer than all the rest.
            view_of = functools.cache(functools.partial(_view, tools.recipe, alike))
            for number, picture in group:
                first, stop = in_order.searchsorted((number, number + 1)).tolist()
                by_look = defaultdict(list)
                for use in order[first:stop].tolist():
                    by_look[looks[use // seq]].append(divmod(use, seq))
                for look, places in by_look.items():
                    jobs.append((picture, view := view_of(*look)))
                    destinations.append(places)
                    for row, step in places:
                        affine[row, step] = view.matrix
                        if sizes is not None and not step:
                            sizes[row] = alike.upright_size
                        if boxes is not None and step == seq // 2:
                            boxes[row] = box_affine(view.recipe, alike, affine[row, step])
        return jobs, destinations

    with contextlib.ExitStack() as ending:
        ending.callback(tools.writes.finish)
        # Close now, even after an error. Left to the garbage collector, this could end the
        # decoder's session when the next video is using it.
        ending.callback(pictures.close)
        for batch in pictures:
            with tools.monitor.during(Stage.TRANSFORM):
                sink.render(*jobs_for(batch), tools)
