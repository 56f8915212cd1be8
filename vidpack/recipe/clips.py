"""Where the clips of one segment lie: one class for each way of sampling.

A loader asks for one clip at a time, thousands of times a second. Most NumPy functions release the
GIL however small their arrays are, so what a segment's clips share is worked out once, and the cost
of one clip does not grow with the segment's length.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from vidpack.errors import VideoError
from vidpack.recipe.draws import Draws, random_starts
from vidpack.recipe.lengths import SPREADS, Extent, Spread
from vidpack.recipe.positions import lost_positions, positions_of, wanted_positions
from vidpack.recipe.recipe import BaseRecipe, Recipe
from vidpack.recipe.shapes import AUTO
from vidpack.recipe.timeline import (
    LONG_GAP_SECONDS,
    FrameNumbers,
    Mask,
    Timeline,
    are_among,
    owned_bytes,
)

MAX_SAMPLED_FRAMES = 50_000_000
_MOST_POSITIONS_LISTED = 1024
_LISTED_NUMBER = 5
"""A number in a list takes as much memory as so many in an array."""

Which = int | slice
"""One of a segment's clips, which gives (seq,) frames, or several, which give (clips, seq)."""


class DrawKey(NamedTuple):
    """Everything that the random choices for a segment's clips depend on."""

    draws: Draws
    path: str
    segment: int
    repeat: int


class SegmentClips(ABC):
    """The clips of one segment, none of which needs a lost frame. Raises VideoError."""

    def __init__(self, recipe: BaseRecipe, timeline: Timeline, within: range) -> None:
        self._recipe, self._timeline, self._within = recipe, timeline, within
        self.seq = recipe.seq
        self.positions = positions = positions_of(recipe, timeline, within)
        # A video briefer than one resampled frame still has its first picture to repeat.
        self._length = max(positions.length, 1)
        self._offsets = np.arange(recipe.seq, dtype=np.int64) * positions.stride
        span = (recipe.seq - 1) * positions.stride + 1
        self._last_start = max(self._length - span, 0)
        self._span = Fraction(span)
        if recipe.clip_rule == "pyslowfast":
            self._span = max(recipe.seq * positions.stride * positions.pace, Fraction(1))
            self._offsets = self._pyslowfast_positions(1)[0]
        self.is_short = positions.length < self._span
        self.numbers: Sequence[int] = range(self._count())
        """The numbers of its clips. A window keeps its number when others are left out."""
        self._intact: FrameNumbers | None = None
        """If frames are lost, the positions that are left for clips to choose from."""
        self._with_stride: dict[int, SegmentClips] = {}
        self._bytes_of_strides = 0
        had_clips = bool(self.numbers)
        # Damage may have cut the video short, and padding would then stand in for lost frames.
        may_be_cut = timeline.is_damaged and within.stop == len(timeline)
        if may_be_cut and self.is_short and recipe.short == "pad":
            self.numbers = ()
        elif had_clips and (lost := lost_positions(recipe, positions, timeline)) is not None:
            self._avoid(lost)
        self.is_lost = had_clips and not self.numbers

    @property
    def long_gap(self) -> float:
        return long_gap(self._recipe, self._timeline, self._within)

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds once it has been used."""
        listed = self._length if self._length <= _MOST_POSITIONS_LISTED else 0
        numbers = listed + self._numbers_a_clip() * len(self.numbers)
        tables = owned_bytes(self.positions.table, self._intact)
        return 3000 + 8 * numbers + tables + self._bytes_of_strides

    def with_stride(self, stride: int) -> "SegmentClips":
        if stride not in self._with_stride:
            recipe = replace(Recipe.narrow(self._recipe), stride=stride)
            self._with_stride[stride] = type(self)(recipe, self._timeline, self._within)
            self._bytes_of_strides += self._with_stride[stride].nbytes
        return self._with_stride[stride]

    def _numbers_a_clip(self) -> int:
        """How many 8-byte numbers it remembers for each clip, at most."""
        return max(self.seq, _LISTED_NUMBER)

    @abstractmethod
    def frames(self, which: Which, key: DrawKey) -> FrameNumbers:
        """The frames of the clips `numbers[which]`. Callers must not change the array."""

    @abstractmethod
    def _avoid(self, lost: Mask) -> None:
        """Keeps the clips off the `lost` positions, and drops those that find no room."""

    def _count(self) -> int:
        recipe = self._recipe
        if recipe.short == "skip" and self.is_short:
            return 0
        windows = self._last_start // self.positions.hop + 1
        clips = windows if isinstance(recipe.clips, str) else recipe.clips
        if clips * recipe.crops * recipe.seq > MAX_SAMPLED_FRAMES:
            raise VideoError(
                f"it would give {clips * recipe.crops:,} clips, over the limit of "
                f"{MAX_SAMPLED_FRAMES:,} sampled frames a video"
            )
        return clips

    def _pyslowfast_positions(self, clips: int) -> FrameNumbers:
        """Spreads `seq` positions over each clip's fractional span. No clip reaches the end."""
        between_clips = max(self._length - self._span, Fraction(0)) / clips
        between_frames = (self._span - 1) / max(self._recipe.seq - 1, 1)
        unit = math.lcm(between_clips.denominator, between_frames.denominator)
        starts = np.arange(clips, dtype=object)[:, None] * int(between_clips * unit)
        offsets = np.arange(self._recipe.seq, dtype=object) * int(between_frames * unit)
        return np.asarray((starts + offsets) // unit, dtype=np.int64)

    def _intact_starts(self, lost: Mask, hop: int) -> FrameNumbers:
        """The multiples of `hop` at which a clip can start and need no lost frame."""
        starts = np.arange(0, max(self._length - int(self._offsets[-1]), 1), hop)
        for offset in self._offsets.tolist():
            starts = starts[~lost[self._padded(starts + offset)]]
        lasts = np.minimum(starts + self._offsets[-1], self._length - 1)
        ends = map(self.positions.frames_at, (starts, lasts))
        return starts[~self._timeline.skips_hole(*ends)]

    def _from(self, starts: int | Sequence[int]) -> FrameNumbers:
        """The frames of the clip, or clips, that start at these positions."""
        column = starts if isinstance(starts, int) else np.array(starts, np.int64)[:, None]
        return self._frames_at(self._padded(column + self._offsets))

    def _padded(self, positions: FrameNumbers) -> FrameNumbers:
        """Replaces the positions past the end of a short segment, as `recipe.short` says."""
        if not self.is_short:
            return positions
        if self._recipe.short == "loop":
            return positions % self._length
        return np.minimum(positions, self._length - 1)

    def _frames_at(self, positions: FrameNumbers) -> FrameNumbers:
        # Listing a short segment's frames once is cheaper than looking up each clip's.
        if self._length > _MOST_POSITIONS_LISTED:
            return self._look_up(positions)
        return self._listed[positions]

    def _look_up(self, positions: FrameNumbers) -> FrameNumbers:
        return self._timeline.stand_ins(self.positions.frames_at(positions), self._within)

    @functools.cached_property
    def _listed(self) -> FrameNumbers:
        return self._look_up(np.arange(self._length))


class Windows(SegmentClips):
    """A clip at every hop. Those that would need a lost frame are left out."""

    def frames(self, which: Which, key: DrawKey) -> FrameNumbers:
        numbers, hop = self.numbers[which], self.positions.hop
        return self._from(numbers * hop if isinstance(numbers, int) else [n * hop for n in numbers])

    def _numbers_a_clip(self) -> int:
        return 0 if isinstance(self.numbers, range) else _LISTED_NUMBER

    def _avoid(self, lost: Mask) -> None:
        hop = self.positions.hop
        self.numbers = (self._intact_starts(lost, hop) // hop).tolist()


class Runs(SegmentClips):
    """A fixed number of runs that start at random. If one needs a lost frame, all move."""

    _drawn: tuple[str, Sequence[int]] | None = None
    """The last starts and their key. An epoch asks for a long video's many clips far apart."""

    def frames(self, which: Which, key: DrawKey) -> FrameNumbers:
        text = key.draws.start_key(key.path, key.segment, key.repeat)
        if not (drawn := self._drawn) or drawn[0] != text:
            self._drawn = drawn = text, self._starts(key)
        return self._from(drawn[1][which])

    def _choose(self, last: int, key: DrawKey) -> Sequence[int]:
        """A start from 0 to `last` for each clip."""
        text = key.draws.start_key(key.path, key.segment, key.repeat)
        return random_starts(self._recipe.seed, text, len(self.numbers), last)

    def _starts(self, key: DrawKey) -> Sequence[int]:
        starts = self._choose(self._last_start, key)
        if self._intact is None or are_among(self._intact, np.array(starts)).all():
            return starts
        return [int(self._intact[place]) for place in self._choose(len(self._intact) - 1, key)]

    def _avoid(self, lost: Mask) -> None:
        self._intact = self._intact_starts(lost, 1)
        if not len(self._intact):
            self.numbers = ()


class EvenRuns(Runs):
    """Runs of frames whose starts are evenly spaced, by the formula of `recipe.clip_rule`."""

    _all: FrameNumbers | None = None

    def frames(self, which: Which, key: DrawKey) -> FrameNumbers:
        if self._all is None:
            # This rule's steps differ from clip to clip, so it can't be steered around lost frames.
            if self._recipe.clip_rule == "pyslowfast" and self._intact is None:
                positions = self._pyslowfast_positions(len(self.numbers))
                self._all = self._frames_at(self._padded(positions))
            else:
                self._all = self._from(self._starts(key))
        return self._all[which]

    def _choose(self, last: int, key: DrawKey) -> Sequence[int]:
        rule, clips = self._recipe.clip_rule, len(self.numbers)
        if rule == "torchvision":
            return [clip * last // max(clips - 1, 1) for clip in range(clips)]
        if rule == "tao":
            starts = max(last + 2 - self.positions.stride, 0)
            return [(2 * clip + 1) * starts // (2 * clips) for clip in range(clips)]
        if clips == 1:
            return [last // 2]
        return [round(Fraction(clip * last, clips - 1)) for clip in range(clips)]


class UniformClips(SegmentClips):
    """Clips that take one frame from each of `seq` equal parts of the segment.

    If one would need a lost frame, they are all spread over the frames that are left.
    """

    def frames(self, which: Which, key: DrawKey) -> FrameNumbers:
        if not ((augment := key.draws.augment_for(key.repeat)) and augment.jitter):
            return self._middles[which]
        clips = self.numbers[which]
        if isinstance(clips, int):
            return self._jittered(clips, key)
        return np.array([self._jittered(clip, key) for clip in clips])

    def _avoid(self, lost: Mask) -> None:
        self._intact = np.flatnonzero(~lost)
        if len(self._intact) < min(self._recipe.seq, len(lost)):
            self.numbers = ()

    @functools.cached_property
    def _middles(self) -> FrameNumbers:
        recipe, timeline, intact = self._recipe, self._timeline, self._intact
        if timeline.kept_rate and intact is None:
            # A cache gives the frames nearest to the video's own, unless that doubles one.
            wanted = wanted_positions(recipe, timeline, self._within)
            frames = wanted.frames_at(self._spread(max(wanted.length, 1)))
            nearest = timeline.stand_ins(frames, self._within)
            if (np.diff(nearest) > 0).all():
                return self._snapped(nearest)
        positions = self._spread(self._length)
        if intact is not None and not are_among(intact, positions).all():
            positions = intact[self._spread(len(intact))]
        return self._snapped(self._look_up(positions))

    def _spread(self, count: int) -> FrameNumbers:
        """(clips, seq) positions from 0 up to `count`."""
        clips, seq = len(self.numbers), self._recipe.seq
        to_centre = self._recipe.clip_rule != "transformers"
        halves = 2 * (np.arange(seq) * clips + np.arange(clips)[:, None]) + to_centre
        return np.asarray(halves * count // (2 * clips * seq))

    def _jittered(self, clip: int, key: DrawKey) -> FrameNumbers:
        """A random frame from each of the clip's parts."""
        clips, seq, intact = len(self.numbers), self._recipe.seq, self._intact
        shares = key.draws.shares("jitter", key.path, (key.segment, clip), key.repeat, seq)
        count, parts = self._length if intact is None else len(intact), clips * seq
        choices = []
        for part, share in zip(range(clip, parts, clips), shares.tolist(), strict=True):
            first, stop = part * count // parts, (part + 1) * count // parts
            choices.append(first + int(share * (stop - first)))
        positions = np.array(choices) if intact is None else intact[choices]
        frames: FrameNumbers = self._snapped(self._frames_at(positions)[None])[0]
        return frames

    def _snapped(self, clips: FrameNumbers) -> FrameNumbers:
        """Moves frames to keyframes within `recipe.snap`. Each keyframe takes only its closest."""
        timeline, within = self._timeline, self._within
        if not self._recipe.snap or (keyframes := timeline.keyframes) is None:
            return clips
        keyframes = keyframes[slice(*keyframes.searchsorted((within.start, within.stop)))]
        keyframes = keyframes[~timeline.is_lost(keyframes)]
        if not len(keyframes):
            return clips
        times, places = timeline.ticks[clips], keyframes.searchsorted(clips)
        before, after = keyframes.take(places - 1, mode="clip"), keyframes.take(places, mode="clip")
        since, until = abs(times - timeline.ticks[before]), abs(timeline.ticks[after] - times)
        nearest, distances = np.where(since <= until, before, after), np.minimum(since, until)
        moves = distances <= math.floor(self._recipe.snap / timeline.tick)
        is_shared = nearest[:, 1:] == nearest[:, :-1]
        is_closer = distances[:, 1:] < distances[:, :-1]
        moves[:, :-1] &= ~(is_shared & is_closer)
        moves[:, 1:] &= ~(is_shared & ~is_closer)
        moves &= (np.diff(clips) > 0).all(axis=1, keepdims=True)
        return np.where(moves, nearest, clips)


class SpreadClip(UniformClips):
    """One clip, whose length may follow the segment's duration, as video-language models want."""

    def __init__(self, recipe: BaseRecipe, timeline: Timeline, within: range) -> None:
        self._rule = SPREADS.get(recipe.clip_rule, Spread)(recipe, Extent.of(timeline, within))
        own = recipe.for_length(self._rule.length()) if recipe.lengths else recipe
        super().__init__(own, timeline, within)

    def _spread(self, count: int) -> FrameNumbers:
        return self._rule.positions(self.seq, count)[None]


def long_gap(recipe: BaseRecipe, timeline: Timeline, within: range) -> float:
    """The seconds of the longest gap that resampling by time would fill with one frame, or 0."""
    if not recipe.fps or recipe.fps_rule != "time" or recipe.clip_rule == "pyslowfast":
        return 0
    gaps = timeline.gaps[(timeline.gaps >= within.start) & (timeline.gaps < within.stop)]
    seconds = float(timeline.frame_seconds()[gaps].max()) if len(gaps) else 0
    return seconds if seconds > LONG_GAP_SECONDS else 0


def segment_clips(recipe: BaseRecipe, timeline: Timeline, within: range) -> SegmentClips:
    """The clips that the recipe takes from the frames `within`, of which there must be some."""
    if recipe.lengths and isinstance(recipe.lengths, tuple):
        for seq in reversed(recipe.lengths):
            clips = segment_clips(recipe.for_length(seq), timeline, within)
            if clips.numbers and not clips.is_short:
                break
        return clips
    if recipe.lengths == AUTO or recipe.clip_rule in SPREADS:
        return SpreadClip(recipe, timeline, within)
    kinds: dict[str, type[SegmentClips]] = {
        "window": Windows if recipe.clips == "all" else EvenRuns,
        "random": Runs,
        "uniform": UniformClips,
    }
    return kinds[recipe.sample](recipe, timeline, within)
