"""When each frame of a video is shown."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
"""Offsets, sizes, indices or timestamps."""
FrameNumbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

LONG_GAP_SECONDS = 10
"""A longer step between two frames means that the recording stopped. FFmpeg has the same limit."""
_FRAMES_IN_A_GAP = 4
"""A gap also has to last longer than this many usual frames."""
_BOUND_TOLERANCE_SECONDS = Fraction(1, 2000)
_TO_STOP = np.array([0, 1])
_FEWEST_NUMBERS_SHARED, _MOST_TABLES_SHARED = 1024, 32
_tables: dict[bytes, Integers] = {}
"""By their first numbers."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Frame n is shown from `ticks[n] * tick` seconds; the last one until `end * tick`."""

    ticks: Integers
    tick: Fraction
    end: int
    time_base: Fraction
    """The container's resolution, which says how far its timestamps may have been rounded."""
    decodable: FrameNumbers | None = None
    """The frames that decode, if some were lost."""
    kept: FrameNumbers | None = None
    """The frames that a cache has, if not all of them."""
    keyframes: FrameNumbers | None = None
    """The frames at which decoding can start. None if each frame is stored on its own."""
    kept_rate: Fraction | None = None
    """The `fps` of the cache that the video is read from."""
    is_damaged: bool = False
    """If so, frames may be missing from any gap, and from the end."""

    def __len__(self) -> int:
        return len(self.ticks)

    @classmethod
    def regular(cls, count: int, rate: Fraction, time_base: Fraction) -> "Timeline":
        return cls(np.arange(count, dtype=np.int64), 1 / rate, count, time_base)

    def seconds(self, frames: FrameNumbers) -> NDArray[np.float64]:
        return self.ticks[frames].astype(np.float64) * self.tick.numerator / self.tick.denominator

    def first_from(self, seconds: Fraction) -> int:
        """The number of frames that are shown before `seconds`.

        Floats and timestamps are rounded, so a bound just after a frame's time means that time.
        """
        bound = seconds / self.tick
        count = int(np.searchsorted(self.ticks, max(min(math.ceil(bound), self.end), 0)))
        if not count:
            return 0
        last = int(self.ticks[count - 1])
        quarter = Fraction(self._start_of(count) - last, 4)
        return count - (bound - last <= min(_BOUND_TOLERANCE_SECONDS / self.tick, quarter))

    def unrounded(self, seconds: Fraction) -> Fraction:
        """The start of a frame if `seconds` is just before it, as rounded times are."""
        if (frame := self.first_from(seconds)) in (0, len(self)):
            return seconds
        before, start = (self._start_of(each) * self.tick for each in (frame - 1, frame))
        is_near = start - seconds <= min(_BOUND_TOLERANCE_SECONDS, (start - before) / 4)
        return start if is_near else seconds

    def frame_seconds(self) -> NDArray[np.float64]:
        return np.diff(self.ticks, append=self.end) * float(self.tick)

    @functools.cached_property
    def gaps(self) -> FrameNumbers:
        """The frames after which the recording stopped, or some were lost."""
        seconds = self.frame_seconds()
        least = 0 if self.is_damaged else LONG_GAP_SECONDS
        if seconds.max() <= least:
            return np.empty(0, np.int64)
        return np.flatnonzero(seconds > max(least, _FRAMES_IN_A_GAP * float(np.median(seconds))))

    def skips_hole(self, firsts: FrameNumbers, lasts: FrameNumbers) -> Mask:
        """For each pair of frames, whether damage took frames and their timestamps in between."""
        holes = self.gaps if self.is_damaged else self.gaps[:0]
        return np.asarray(holes.searchsorted(firsts) < holes.searchsorted(lasts))

    def is_lost(self, frames: FrameNumbers) -> Mask:
        if self.decodable is None:
            return np.zeros(frames.shape, bool)
        return ~are_among(self.decodable, frames)

    def part(self, first: int, stop: int) -> "Timeline":
        """Frames `first` to `stop`, as a video of their own."""
        origin, ticks = int(self.ticks[first]), self.ticks[first:stop]
        ticks = ticks - origin if origin else ticks
        return Timeline(ticks, self.tick, self._start_of(stop) - origin, self.time_base)

    def count_at(self, rate: Fraction) -> int:
        """The number of positions after resampling to `rate`."""
        return math.ceil(self.end * self.tick * rate)

    def frames_at(self, positions: FrameNumbers, rate: Fraction) -> FrameNumbers:
        """The frame on screen at each position's time."""
        step, slack = 1 / (rate * self.tick), self.time_base / (2 * self.tick)
        latest = _floored(positions, step, slack)
        return np.asarray(np.searchsorted(self.ticks, latest, side="right") - 1, np.int64)

    def shown_at(self, rate: Fraction) -> FrameNumbers:
        """The frames that `frames_at` gives for all the positions, each once."""
        firsts = -_floored(self.ticks, -rate * self.tick, rate * self.time_base / 2)
        count = max(self.count_at(rate), 1)
        return np.flatnonzero(np.diff(firsts.clip(0, count), append=count))

    def stand_ins(self, frames: FrameNumbers, segment: range | None = None) -> FrameNumbers:
        """Each frame itself, or the nearest that decodes and was kept (the earlier of two).

        No kept frame from outside the `segment` stands in for one inside it.
        """
        if self.decodable is None and (self.kept is None or are_among(self.kept, frames).all()):
            return frames
        ends = np.array([segment[0], segment[-1]] if segment else [0, len(self) - 1])
        if self.decodable is not None:
            frames, ends = _nearest(self.decodable, frames), _nearest(self.decodable, ends)
        if self.kept is None:
            return frames
        first, stop = self.kept.searchsorted(ends + _TO_STOP)
        return _nearest(self.kept[first:stop] if first < stop else self.kept, frames)

    def _start_of(self, frame: int) -> int:
        return int(self.ticks[frame]) if frame < len(self) else self.end


def are_among(rising: FrameNumbers, numbers: FrameNumbers) -> Mask:
    """`np.isin`, in a time that hardly grows with the length of `rising`."""
    return np.asarray(rising.take(rising.searchsorted(numbers), mode="clip") == numbers)


def shared(numbers: Integers) -> Integers:
    """The same numbers, read-only. If a recent long table begins with them, it is a view of that.

    Videos of one frame rate differ only in where their tables of frames and timestamps end.
    """
    numbers.flags.writeable = False
    if len(numbers) < _FEWEST_NUMBERS_SHARED:
        return numbers
    key = numbers[:_FEWEST_NUMBERS_SHARED].tobytes()
    if np.array_equal(view := _tables.get(key, numbers[:0])[: len(numbers)], numbers):
        return view
    if len(_tables) >= _MOST_TABLES_SHARED:
        _tables.clear()
    _tables[key] = numbers
    return numbers


def owned_bytes(*tables: Integers | None) -> int:
    """The memory of those that are no views."""
    return sum(each.nbytes for each in tables if each is not None and each.flags.owndata)


def _floored(numbers: Integers, factor: Fraction, offset: Fraction) -> Integers:
    """`numbers * factor + offset`, rounded down exactly."""
    unit = math.lcm(factor.denominator, offset.denominator)
    gain, bias = int(factor * unit), int(offset * unit)
    largest = (int(abs(numbers).max(initial=0)) + 1) * abs(gain) + abs(bias) + unit
    exact = numbers.astype(np.int64 if largest < 2**63 else object)
    return np.asarray((exact * gain + bias) // unit, np.int64)


def _nearest(present: FrameNumbers, frames: FrameNumbers) -> FrameNumbers:
    place = present.searchsorted(frames)
    before, after = present.take(place - 1, mode="clip"), present.take(place, mode="clip")
    return np.where(frames - before <= after - frames, before, after)
