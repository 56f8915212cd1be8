"""Positions: the units in which `stride` and `hop` count.

They are a segment's frames, or its frames after resampling to `fps`, or those that a cache kept.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from vidpack.errors import VideoError
from vidpack.recipe.recipe import BaseRecipe
from vidpack.recipe.timeline import FrameNumbers, Mask, Timeline, shared

_MOST_LISTED = 20_000_000
_NTSC = Fraction(1000, 1001)


class Positions(NamedTuple):
    length: int
    frames_at: Callable[[FrameNumbers], FrameNumbers]
    """The frame at each position, numbered in the whole video. A cache may lack some of them."""
    stride: int
    hop: int
    pace: Fraction = Fraction(1)
    """The video's rate over the recipe's, by which PySlowFast's rule stretches its clips."""
    step_error: float = 0
    """By what share the step between a cache's frames misses the one that was asked for."""
    table: FrameNumbers | None = None
    """The long array that `frames_at` holds on to, if there is one."""

    def every_frame(self) -> FrameNumbers:
        if self.length > _MOST_LISTED:
            raise VideoError(f"--fps gives it {self.length:,} frames, over the limit of 20,000,000")
        return self.frames_at(np.arange(max(self.length, 1)))


def positions_of(recipe: BaseRecipe, timeline: Timeline, within: range) -> Positions:
    """On a cache made with `fps` these are the kept frames, if the video's would double some."""
    wanted = wanted_positions(recipe, timeline, within)
    if timeline.kept_rate is None:
        return wanted
    if recipe.fps == timeline.kept_rate and recipe.fps_rule != "index" and wanted.pace == 1:
        # A shot that the cache was not made with may start between two of its frames.
        frames = wanted.every_frame() if len(within) < len(timeline) else np.empty(0, np.int64)
        if (_served(frames, timeline, within) == frames).all():
            return wanted
    if recipe.fps and (length := _length_undoubled(wanted, timeline, within)) is not None:
        return wanted._replace(length=length)
    return _kept_positions(recipe, wanted, timeline, within)


def wanted_positions(recipe: BaseRecipe, timeline: Timeline, within: range) -> Positions:
    """The positions that the recipe would have on the video itself."""
    first, rate, hop = within.start, recipe.fps, recipe.hop or recipe.seq * recipe.stride
    plain = Positions(len(within), lambda places: first + places, recipe.stride, hop)
    if rate is None:
        return plain
    part = timeline.part(first, within.stop)
    if recipe.clip_rule == "pyslowfast":
        return plain._replace(pace=average_rate(part) / rate)
    if recipe.fps_rule == "thin":
        frames = shared(first + part.shown_at(rate))
        return plain._replace(length=len(frames), frames_at=frames.take, table=frames)
    if recipe.fps_rule == "time":
        timed = plain._replace(length=part.count_at(rate), table=part.ticks)
        return timed._replace(frames_at=lambda at: first + part.frames_at(at, rate))
    # This is torchvision's resampling. It uses the same float types, as rounding decides frames.
    count, own_rate = len(part), float(average_rate(part))
    if (step := own_rate / float(rate)).is_integer():
        whole = min(int(step), count)
        return plain._replace(length=-(-count // whole), frames_at=lambda at: first + at * whole)

    def by_index(places: FrameNumbers) -> FrameNumbers:
        frames = (places.astype(np.float32) * np.float32(step)).astype(np.int64)
        return np.asarray(first + np.minimum(frames, count - 1))

    return plain._replace(length=math.floor(count * float(rate) / own_rate), frames_at=by_index)


def average_rate(timeline: Timeline) -> Fraction:
    """The frame rate, as a container would declare it.

    Millisecond timestamps make 30 look like 29.997, which would move every resampled frame, so a
    usual rate that explains all the timestamps wins over the measured one.
    """
    count, elapsed = len(timeline), timeline.ticks - timeline.ticks[0]
    if elapsed[-1] > 0:
        measured = (count - 1) / (int(elapsed[-1]) * timeline.tick)
        if np.ptp(np.diff(elapsed)) == 0:
            return measured
        resolution = float(timeline.time_base / timeline.tick)
        for usual in (Fraction(round(2 * measured), 2), round(measured / _NTSC) * _NTSC):
            expected = np.arange(count) / float(usual * timeline.tick) if usual else math.inf
            if abs(elapsed - expected).max() < 0.99 * resolution:
                return usual
    return count / (max(timeline.end - int(timeline.ticks[0]), 1) * timeline.tick)


def lost_positions(recipe: BaseRecipe, positions: Positions, timeline: Timeline) -> Mask | None:
    """Which positions have a frame that is lost or held across a gap. None if all is well."""
    holds_frames = recipe.fps and recipe.fps_rule == "time"
    has_gaps = (holds_frames or timeline.is_damaged) and len(timeline.gaps)
    if timeline.decodable is None and not has_gaps:
        return None
    frames = positions.every_frame()
    lost = timeline.is_lost(frames)
    if holds_frames:
        lost[1:] |= (np.diff(frames) == 0) & np.isin(frames[1:], timeline.gaps)
    return lost if lost.any() or (timeline.is_damaged and has_gaps) else None


def nearest_step(wanted: float) -> tuple[int, float]:
    """The whole step of kept frames that is nearest to `wanted`, and its relative error."""
    step = max(round(wanted), 1)
    return step, abs(step / wanted - 1)


def _served(frames: FrameNumbers, timeline: Timeline, within: range) -> FrameNumbers:
    """The nearest kept frames. Lost frames stay as they are, so that clips still avoid them."""
    return np.where(timeline.is_lost(frames), frames, timeline.stand_ins(frames, within))


def _length_undoubled(wanted: Positions, timeline: Timeline, within: range) -> int | None:
    """How many of the wanted positions a cache can serve with no frame twice in a clip.

    Positions after the last kept frame may be cut off. It is None if any others double a frame.
    """
    frames, step = wanted.every_frame(), max(math.floor(wanted.stride * wanted.pace), 1)
    served = _served(frames, timeline, within)
    is_doubled = (frames[step:] != frames[:-step]) & (served[step:] == served[:-step])
    if not is_doubled.any():
        return wanted.length
    first = int(is_doubled.argmax()) + step
    return first if served[0] < served[-1] < frames[first] else None


def _kept_positions(
    recipe: BaseRecipe, wanted: Positions, timeline: Timeline, within: range
) -> Positions:
    """A position for each kept frame, with the whole steps nearest to the wanted ones."""
    assert timeline.kept_rate
    # `timeline.kept` won't do: it also has the frames of any segment that overlaps this one.
    shown = within.start + timeline.part(within.start, within.stop).shown_at(timeline.kept_rate)
    if (kept := timeline.kept) is not None and np.array_equal(shown, kept):
        frames = kept[:]
    else:
        frames = shared(np.unique(_served(shown, timeline, within)))
    apart = int(frames[-1] - frames[0]) / (len(frames) - 1) if len(frames) > 1 else len(within)
    kept_per_position = float(wanted.pace) * len(within) / max(wanted.length, 1) / apart
    stride, error = nearest_step(recipe.stride * kept_per_position)
    hop = nearest_step(recipe.hop * kept_per_position)[0] if recipe.hop else recipe.seq * stride
    if recipe.sample == "uniform":
        stride, error = 1, math.inf if len(frames) < recipe.seq <= wanted.length else 0
    error = error if recipe.seq > 1 else 0
    return Positions(len(frames), frames.take, stride, hop, step_error=error, table=frames)
