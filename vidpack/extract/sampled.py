"""An open video with its sample, which is taken again whenever decoding corrects the timeline."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from vidpack.dataset.schema import Columns
from vidpack.decode import Frames, StartAgain
from vidpack.errors import OffPictureError
from vidpack.extract import notes
from vidpack.extract.outputs import output_for
from vidpack.extract.tasks import Facts, Item
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.recipe import BaseRecipe
from vidpack.recipe.sampling import OffPicture, Sample, find_off_picture, sample_video
from vidpack.recipe.shapes import Shape
from vidpack.recipe.timeline import FrameNumbers, Timeline

T = TypeVar("T")


class SampledVideo:
    """The rows that a recipe takes from a video, by what is known of that video so far."""

    def __init__(self, recipe: BaseRecipe, video: Frames, item: Item) -> None:
        video.require_times(item.segments, has_fps=bool(recipe.fps))
        self._recipe, self._video, self._item = recipe, video, item
        self._output = output = output_for(recipe)
        self._off_picture = item.dropped.off_picture if item.dropped else ()
        self._listed = max((s.end_frame or 0 for s in item.segments if s.is_counted), default=0)

        @functools.cache
        def sample(timeline: Timeline, is_damaged: bool, off_picture: OffPicture) -> Sample:
            timeline = replace(timeline, is_damaged=True) if is_damaged else timeline
            return sample_video(recipe, timeline, item.segments, off_picture)

        self._sample = sample
        self._first_pictures: list[PictureFormat] = []
        self._rows = functools.cache(lambda sample: output.rows(sample, item.path))

    @property
    def sample(self) -> Sample:
        """It stays the same object until something new is learnt of the video."""
        return self._sample(self._video.timeline, bool(self._damage), self._off_picture)

    def usable_sample(self) -> Sample:
        """Raises VideoError if damage or its labels leave the video without any row."""
        notes.require_rows(sample := self.sample, self._damage)
        return sample

    def columns(self) -> Columns:
        """The view, frames and times of every row that the output stores."""
        shapes = self._shape_columns() if self._output.rows_have_shapes else {}
        rows = self._rows(self.usable_sample())
        return self._output.columns(self._video.timeline, *rows) | shapes

    def _shape_columns(self) -> Columns:
        def work_out() -> Columns:
            view, _ = self._rows(sample := self.usable_sample())
            return self._output.shape_columns(sample, view, self.shapes(view[:, 0].tolist()))

        self.see_pictures()
        return self.checking_boxes_on_error(work_out)

    def see_pictures(self) -> None:
        """Decodes what `shapes` needs, which may change the sample.

        That is the video's first picture or, if its size may change, each segment's.
        """
        while not self._first_pictures:
            with contextlib.suppress(StartAgain):
                timeline, is_steady = self._video.timeline, self._video.is_seekable
                spans = (each.frames(timeline) for each in self._item.segments)
                firsts = [0 if is_steady or not span else span.start for span in spans]
                frames = timeline.stand_ins(np.array(firsts))
                formats = self._formats(np.unique(frames))
                self._first_pictures = [formats[frame] for frame in frames.tolist()]

    def shapes(self, segments: Iterable[int]) -> dict[int, Shape]:
        """The shape of the clips of each of these segments. Call `see_pictures` first."""
        return {n: self.sample.shape(n, self._first_pictures[n]) for n in set(segments)}

    def facts(self) -> Facts:
        facts = Facts.of(self.sample, self._damage)._replace(refusal=self._video.refusal)
        return facts._replace(on_hardware=self._video.on_hardware and len(self.sample) > 0)

    def check_boxes(self, *, trusts_first_picture: bool = True) -> bool:
        """Decodes pictures to drop the segments whose box lies off them. True if there are any.

        With `trusts_first_picture`, a box that lies on the video's first picture passes unchecked.
        """
        boxed = [number for number, segment in enumerate(self._item.segments) if segment.box]
        if not boxed or not self._output.applies_boxes or self._item.dropped is not None:
            return False
        while True:
            with contextlib.suppress(StartAgain):
                suspects = self._off_first_picture(boxed) if trusts_first_picture else boxed
                self._off_picture = self._off_own_pictures(suspects) if suspects else ()
                return bool(self._off_picture)

    def checking_boxes_on_error(self, make_rows: Callable[[], T]) -> T:
        """Calls `make_rows`. Checking costs decoding, so it waits until a box turns out wrong."""
        for trusts_first_picture in (True, False):
            with contextlib.suppress(OffPictureError):
                return make_rows()
            self.check_boxes(trusts_first_picture=trusts_first_picture)
        return make_rows()

    @property
    def _damage(self) -> str | None:
        found = len(self._video.timeline)
        if self._video.damage or found >= self._listed:
            return self._video.damage
        return f"it is cut short: the list counts {self._listed:,} frames, and there are {found:,}"

    def _off_first_picture(self, boxed: list[int]) -> list[int]:
        (first,) = self._formats(self._video.timeline.stand_ins(np.array([0]))).values()
        shown = ((number, first) for number in boxed)
        return [number for number, _ in find_off_picture(self._recipe, self._item.segments, shown)]

    def _off_own_pictures(self, suspects: list[int]) -> OffPicture:
        """A video may change its size, so each box is held against the frames of its own clips."""
        view, frames = self._rows(self._sample(self._video.timeline, bool(self._damage), ()))
        rows = np.isin(view[:, 0], suspects)
        formats = self._formats(np.unique(frames[rows]))
        clips = zip(view[rows, 0].tolist(), frames[rows].tolist(), strict=True)
        shown = {(number, formats[frame]) for number, clip in clips for frame in clip}
        return find_off_picture(self._recipe, self._item.segments, shown)

    def _formats(self, frames: FrameNumbers) -> dict[int, PictureFormat]:
        with contextlib.closing(self._video.pictures(frames)) as batches:
            return {number: picture.format for batch in batches for number, picture in batch}
