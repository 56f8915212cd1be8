"""The sampler: which frames go into which of a video's rows, and what gives no row, and why.

`convert`, the cache and every loader go through `sample_video`.
"""

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import OffPictureError
from vidpack.recipe.clips import DrawKey, long_gap, segment_clips
from vidpack.recipe.draws import Draws
from vidpack.recipe.geometry import require_on_picture
from vidpack.recipe.lengths import Extent
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.positions import nearest_step
from vidpack.recipe.recipe import BaseRecipe, Recipe
from vidpack.recipe.segment import Segment, are_centred
from vidpack.recipe.shapes import Shape
from vidpack.recipe.timeline import FrameNumbers, Timeline, are_among

T = TypeVar("T")
RowView = tuple[int, int, int]
"""A row's segment, clip and crop."""
RowTable = tuple[NDArray[np.int32], FrameNumbers]
"""The (rows, 3) views and (rows, seq) frames of a video's rows. If their lengths differ, the
shorter ones are filled up with their last frame: see `Sample.length`."""
OffPicture = tuple[tuple[int, str], ...]
"""The segments whose box lies off the picture, in order, each with the error that says so."""

CACHED_SECONDS = 30
"""A cache keeps this many seconds before and after each moment that a clip is centred on."""
_STRIDE_TRIES = 16


class Dropped(NamedTuple):
    """What gives no row, by reason. The numbers count segments."""

    short: int = 0
    """Shorter than a clip, under `short="skip"` or as a shot."""
    empty: int = 0
    """No frame lies between their bounds."""
    outside: int = 0
    """Centred on a moment that lies outside the video."""
    lost: int = 0
    """Every clip would need a lost frame, or would freeze across a gap."""
    off_picture: OffPicture = ()
    gap_seconds: float = 0
    """The longest gap in the timestamps that the clips of `fps` leave out."""


class Sample(ABC):
    """A video's rows, in order of segment, clip and crop.

    It does not depend on the path, so videos with equal timelines and segments can share it.
    """

    padded = 0
    """How many segments are shorter than a clip, and are padded or looped."""
    step_error: float = 0
    """On a cache made with `fps`: by what share its frames miss the step that was asked for."""

    def __init__(
        self,
        recipe: BaseRecipe,
        timeline: Timeline,
        segments: Sequence[Segment],
        clips: Sequence[Sequence[int]],
        dropped: Dropped,
    ) -> None:
        """`clips` has the numbers of each segment's clips."""
        self.recipe, self.timeline, self.segments = recipe, timeline, segments
        self.dropped, self._clips = dropped, clips
        self.counts = [len(numbers) * recipe.crops for numbers in clips]
        """The number of rows of each segment."""
        self._firsts = [0, *itertools.accumulate(self.counts)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def length(self, segment: int) -> int:
        """The number of frames in each clip of a segment that has some."""
        return self.recipe.seq

    def shape(self, segment: int, picture: PictureFormat) -> Shape:
        """The shape of that segment's clips, if it shows such a picture."""
        seq = self.length(segment)
        return Shape(seq, self.recipe.for_length(seq).size_for(picture, self.segments[segment].box))

    def extent(self, segment: int) -> Extent:
        return Extent.of(self.timeline, self.segments[segment].frames(self.timeline))

    def view(self, row: int) -> RowView:
        segment, place, crop = self._locate(row)
        return segment, self._clips[segment][place], crop

    def row(
        self, path: str, row: int, draws: Draws, repeat: int = 0, *, first_segment: int = 0
    ) -> tuple[RowView, FrameNumbers]:
        """One row's view and (seq,) frames. Other rows may share that array.

        If only some of a video's segments were sampled, `first_segment` is the number of the first.
        """
        segment, place, crop = self._locate(row)
        key = DrawKey(draws, path, first_segment + segment, draws.frames_repeat(repeat))
        view = key.segment, self._clips[segment][place], crop
        return view, self._drawn_clip(segment, place, key)

    def rows(self, path: str) -> RowTable:
        """Every row, as `convert` writes them."""
        crops = self.recipe.crops
        segments = np.arange(len(self.counts)).repeat(self.counts)
        clips = np.fromiter(itertools.chain(*self._clips), np.int64).repeat(crops)
        view = np.stack([segments, clips, np.arange(len(self)) % crops], axis=1)
        return view.astype(np.int32), self._every_clip(path).repeat(crops, axis=0)

    def frames_to_keep(self, path: str) -> FrameNumbers:
        """The frames that a cache stores so that it can serve these segments, each once."""
        return np.unique(self._every_clip(path))

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds once it has been used, without its timeline."""
        return 1000 + 64 * len(self.segments)

    def reaches_past_cache(self) -> bool:
        """Whether clips want frames from a stretch of the video that its cache left out."""
        return False

    @abstractmethod
    def _one_clip(self, segment: int, place: int, key: DrawKey) -> FrameNumbers: ...

    @abstractmethod
    def _clip_at_stride(
        self, segment: int, place: int, key: DrawKey, stride: int, *, may_pad: bool
    ) -> FrameNumbers | None:
        """None if the segment has no room for such a clip."""

    @abstractmethod
    def _every_clip(self, path: str) -> FrameNumbers: ...

    def _drawn_clip(self, segment: int, place: int, key: DrawKey) -> FrameNumbers:
        """A random stride is any of those that the segment has room for, with equal chances."""
        augment = key.draws.augment_for(key.repeat)
        if augment and augment.stride:
            (least, most), view = augment.stride, (key.segment, place)
            shares = key.draws.shares("stride", key.path, view, key.repeat, _STRIDE_TRIES)
            for share in *shares.tolist(), 0:
                stride = least + int(share * (most - least + 1))
                frames = self._clip_at_stride(segment, place, key, stride, may_pad=stride == least)
                if frames is not None:
                    return frames
                if (most := stride - 1) < least:
                    break
        return self._one_clip(segment, place, key)

    def _locate(self, row: int) -> tuple[int, int, int]:
        """The row's segment, its clip's place among that segment's, and its crop."""
        segment = bisect.bisect_right(self._firsts, row) - 1
        return segment, *divmod(row - self._firsts[segment], self.recipe.crops)


def sample_video(
    recipe: BaseRecipe,
    timeline: Timeline,
    segments: Sequence[Segment],
    off_picture: OffPicture = (),
) -> Sample:
    """Raises VideoError if the video would give more than a limit allows."""
    if are_centred(segments):
        return _CentredSample(recipe, timeline, segments)
    return _BoundedSample(recipe, timeline, segments, off_picture)


def filled_up(tables: Sequence[FrameNumbers], seq: int) -> FrameNumbers:
    """Joins (clips, frames) tables, and fills shorter clips up. With none it is (0, seq)."""
    seq = max((each.shape[1] for each in tables), default=seq)
    steps = np.arange(seq)
    full = (each if each.shape[1] == seq else each.take(steps, 1, mode="clip") for each in tables)
    return np.concatenate([np.empty((0, seq), np.int64), *full])


def evenly_chosen(items: Sequence[T], most: int) -> list[T]:
    """At most `most` of the items, taken at even steps from the first."""
    count = min(len(items), most)
    return [items[place * len(items) // count] for place in range(count)]


def find_off_picture(
    recipe: BaseRecipe, segments: Sequence[Segment], shown: Iterable[tuple[int, PictureFormat]]
) -> OffPicture:
    """`shown` pairs the numbers of segments with pictures that they show."""
    causes: dict[int, str] = {}
    for number, picture in shown:
        try:
            require_on_picture(recipe.for_picture(picture), picture, segments[number].box)
        except OffPictureError as error:
            causes.setdefault(number, str(error))
    return tuple(sorted(causes.items()))


class _BoundedSample(Sample):
    """Each segment has a start and an end, and is sampled as a video of its own."""

    def __init__(
        self, recipe: BaseRecipe, timeline: Timeline, segments: Sequence[Segment], off: OffPicture
    ) -> None:
        left_out = dict(off)
        spans = {n: each.frames(timeline) for n, each in enumerate(segments) if n not in left_out}
        self._parts = parts = {
            number: segment_clips(recipe, timeline, span) for number, span in spans.items() if span
        }
        short = sum(part.is_short for part in parts.values())
        skips = recipe.short == "skip"
        skipped = {n for n, part in parts.items() if part.is_short and (skips or segments[n].shots)}
        dropped = Dropped(
            short=len(skipped),
            empty=len(spans) - len(parts),
            lost=sum(parts[n].is_lost for n in parts.keys() - skipped),
            off_picture=off,
            gap_seconds=max((part.long_gap for part in parts.values()), default=0),
        )
        for number in skipped:
            parts[number].numbers = ()
        clips = [parts[n].numbers if n in parts else () for n in range(len(segments))]
        super().__init__(recipe, timeline, segments, clips, dropped)
        errors = sorted(part.positions.step_error for part in parts.values()) or [0]
        self.padded, self.step_error = short - len(skipped), errors[len(errors) // 2]

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(part.nbytes for part in self._parts.values())

    def length(self, segment: int) -> int:
        return self._parts[segment].seq

    def _one_clip(self, segment: int, place: int, key: DrawKey) -> FrameNumbers:
        return self._parts[segment].frames(place, key)

    def _clip_at_stride(
        self, segment: int, place: int, key: DrawKey, stride: int, *, may_pad: bool
    ) -> FrameNumbers | None:
        part = self._parts[segment].with_stride(stride)
        may_pad = may_pad and not self.segments[segment].shots
        return part.frames(place, key) if part.numbers and (may_pad or not part.is_short) else None

    def _every_clip(self, path: str) -> FrameNumbers:
        clips = [
            part.frames(slice(None), DrawKey(Draws(), path, number, 0))
            for number, part in self._parts.items()
            if part.numbers
        ]
        return filled_up(clips, self.recipe.seq)


class _CentredSample(Sample):
    """Each segment is a moment, such as an AVA keyframe, with one clip around it.

    The moment is the clip's frame `seq // 2`. The video's first and last frames repeat as needed.
    """

    def __init__(self, recipe: BaseRecipe, timeline: Timeline, segments: Sequence[Segment]) -> None:
        self.timeline, seconds = timeline, timeline.end * timeline.tick
        self._centres = centres = [each.centre for each in segments if each.centre is not None]
        first, stop = bisect.bisect_left(centres, 0), bisect.bisect_left(centres, seconds)
        self._inside, self._own_rate = centres[first:stop], len(timeline) / seconds
        own, kept, stride = self._own_rate, timeline.kept_rate, recipe.stride
        fps = None if recipe.fps and recipe.fps_rule == "thin" and recipe.fps > own else recipe.fps
        if kept and kept < own and not (fps and fps <= kept * stride):
            # The video's own steps would double frames of this cache, so count its kept frames.
            stride, error = nearest_step(float(stride * kept / (fps or own)))
            fps, self.step_error = kept, error if recipe.seq > 1 else 0
        self._fps, self._steps = fps, (np.arange(recipe.seq) - recipe.seq // 2) * stride
        is_lost = self._find_lost(holds_frames=bool(recipe.fps))
        clips: list[Sequence[int]] = [()] * len(segments)
        clips[first:stop] = [() if each else (0,) for each in is_lost]
        gap = long_gap(recipe, timeline, range(len(timeline))) if any(is_lost) else 0
        dropped = Dropped(outside=len(segments) - len(is_lost), lost=sum(is_lost), gap_seconds=gap)
        super().__init__(recipe, timeline, segments, clips, dropped)

    def frames_to_keep(self, path: str) -> FrameNumbers:
        reach = math.ceil(CACHED_SECONDS * (self.recipe.fps or self._own_rate))
        steps, is_kept = np.arange(-reach, reach + 1), np.zeros(len(self.timeline), bool)
        for centre in self._inside:
            is_kept[self._around([centre], steps, self.recipe.fps)] = True
        return np.unique(self.timeline.stand_ins(np.flatnonzero(is_kept)))

    def reaches_past_cache(self) -> bool:
        timeline, inside = self.timeline, self._inside
        if timeline.kept is None or not inside:
            return False
        # Exact times are slow to work out, so a few of a film's keyframes stand for the rest.
        some = [*inside[:: len(inside) // 8 + 1], inside[-1]]
        times = timeline.seconds(wanted := self._around(some, self._steps, self._fps))
        is_far = abs(times - times[:, [self.recipe.seq // 2]]) > CACHED_SECONDS
        return not are_among(timeline.kept, wanted[is_far & ~timeline.is_lost(wanted)]).all()

    def _one_clip(self, segment: int, place: int, key: DrawKey) -> FrameNumbers:
        wanted = self._around([self._centres[segment]], self._steps, self._fps)
        return self.timeline.stand_ins(wanted[0])

    def _clip_at_stride(
        self, segment: int, place: int, key: DrawKey, stride: int, *, may_pad: bool
    ) -> FrameNumbers | None:
        recipe = replace(Recipe.narrow(self.recipe), stride=stride)
        alone = _CentredSample(recipe, self.timeline, [self.segments[segment]])
        return alone._every_clip(key.path)[0] if len(alone) else None

    def _every_clip(self, path: str) -> FrameNumbers:
        centres = itertools.compress(self._centres, self.counts)
        return self.timeline.stand_ins(self._around(centres, self._steps, self._fps))

    def _find_lost(self, *, holds_frames: bool) -> list[bool]:
        """For each centre inside, whether its clip needs a lost frame or holds one across a gap."""
        timeline = self.timeline
        gaps = timeline.gaps if holds_frames or timeline.is_damaged else np.empty(0, np.int64)
        if timeline.is_damaged:
            gaps = np.append(gaps, len(timeline) - 1)
        if not self._inside or (timeline.decodable is None and not len(gaps)):
            return [False] * len(self._inside)
        frames = self._around(self._inside, self._steps, self._fps)
        lost = timeline.is_lost(frames)
        lost[:, 1:] |= (np.diff(frames) == 0) & np.isin(frames[:, 1:], gaps)
        lost[:, 0] |= timeline.skips_hole(frames[:, 0], frames[:, -1])
        return [any(clip) for clip in lost.tolist()]

    def _around(
        self, centres: Iterable[Fraction], steps: FrameNumbers, fps: Fraction | None
    ) -> FrameNumbers:
        """The frames that are `steps` from each centre, where resampling to `fps` starts."""
        timeline = self.timeline
        centres = [each if each.denominator == 1 else timeline.unrounded(each) for each in centres]
        # Counted in 1 / `rate` seconds, every time is a whole number, so nothing is rounded.
        rate = math.lcm(fps.numerator if fps else 1, *(each.denominator for each in centres))
        times = np.array([each.numerator * (rate // each.denominator) for each in centres], object)
        if fps:
            times = times[:, None] + steps.astype(object) * int(rate / fps)
            frames = timeline.frames_at(times, Fraction(rate))
        else:
            frames = timeline.frames_at(times, Fraction(rate))[:, None] + steps
        return frames.clip(0, len(timeline) - 1)
