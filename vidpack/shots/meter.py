"""Turns each frame's reduction into its stored measures, many frames at a time."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from vidpack.shots import bars, flashes, matching, quality
from vidpack.shots.measures import (
    DETAIL,
    FRAME,
    LAGS,
    LEVEL_UNIT,
    THUMB_RATE,
    TIME_UNIT,
    UNLIKE_UNIT,
    UNMEASURED,
    Measures,
)
from vidpack.shots.reduction import GRID, GRID_TAPS, Array, Detail, Luma, cell_levels, halve

# How many frames before its own a piece of a video must be given.
OVERLAP = max(LAGS)
BATCH = 256
# Following motion is most of the work, and changes no verdict on frames more alike than this.
WORTH_A_SEARCH = 0.15
FLASH_REACH = 3


class Frame(NamedTuple):
    time: float  # in seconds from the start of the video, not of the piece
    picture: Luma


def _is_due(before: Frame | None, frame: Frame, rate: int) -> bool:
    if before is None or before.picture != frame.picture:
        return True
    old, new = round(before.time * TIME_UNIT), round(frame.time * TIME_UNIT)
    return old * rate // TIME_UNIT != new * rate // TIME_UNIT


def needs_detail(before: Frame | None, frame: Frame) -> bool:
    """Whether `frame` needs `detail_sums`: the first of each second and of each format does."""
    return _is_due(before, frame, 1)


class Meter:
    """Measures consecutive frames. The first `lead_in` only serve to compare later ones with."""

    def __init__(self, lead_in: int = 0) -> None:
        self._lead_in = lead_in
        self._last: Frame | None = None
        self._waiting: list[tuple[Frame, Array, bool, bool]] = []
        self._details: list[tuple[object, ...]] = []
        self._past_grids = np.zeros((0, *GRID), np.uint8)
        self._past = np.zeros(0, FRAME)
        self._done: list[Measures] = []

    def add(self, frame: Frame, sums: Array, detail: Detail | None = None) -> None:
        """Takes a frame that is already reduced. `sums` is kept, so it must not be overwritten."""
        is_own = len(self._waiting) >= self._lead_in
        has_detail = is_own and needs_detail(self._last, frame)
        if has_detail:
            assert detail is not None, "needs_detail() asks for this frame's detail"
            dark, step = bars.dark_borders(detail, frame.picture)
            sharpness = quality.sharpness(detail, frame.picture, dark)
            self._details.append(
                (frame.picture[:2], dark, step, sharpness, quality.combing(detail, frame.picture))
            )
        has_thumb = is_own and _is_due(self._last, frame, THUMB_RATE)
        self._waiting.append((frame, sums, has_thumb, has_detail))
        self._last = frame
        if len(self._waiting) >= BATCH:
            self._measure()

    def take(self) -> Measures:
        """Hands over the measures of the frames added since the last call, and forgets them."""
        if self._waiting:
            self._measure()
        done, self._done = self._done, []
        return Measures.join(done)

    def _measure(self) -> None:
        waiting, self._waiting = self._waiting, []
        levels = np.concatenate(
            [
                cell_levels(np.stack([each[1] for each in run]), GRID_TAPS, picture)
                for picture, run in groupby(waiting, lambda each: each[0].picture)
            ]
        )
        past = len(self._past)
        grids = np.concatenate([self._past_grids, np.rint(levels, out=levels).astype(np.uint8)])
        frames = np.concatenate([self._past, np.zeros(len(waiting), FRAME)])
        new = frames[past:]
        new["time"] = [round(each[0].time * TIME_UNIT) for each in waiting]
        new["has_thumb"] = [each[2] for each in waiting]
        new["has_detail"] = [each[3] for each in waiting]
        new["brightness"], new["contrast"] = _light(grids[past:])
        _compare_neighbours(frames[max(past - 1, 0) :], grids[max(past - 1, 0) :])
        _compare_across_flashes(frames, grids, past)

        thumbs = halve(grids[past:][new["has_thumb"]])
        # Posters are only looked at, and 32 greys take half the room.
        posters = grids[past:][new["has_detail"]] & 0xF8
        details, self._details = np.array(self._details, DETAIL), []
        self._done.append(Measures(new[self._lead_in :], thumbs, details, posters))
        self._lead_in = max(self._lead_in - len(waiting), 0)
        self._past, self._past_grids = frames[-OVERLAP:].copy(), grids[-OVERLAP:].copy()


def _light(grids: Array) -> tuple[Array, Array]:
    rows, columns = matching.lit_lines(grids)
    inside = (grids * (rows[:, :, None] & columns[:, None])).reshape(len(grids), -1)
    count = rows.sum(1) * columns.sum(1)
    mean = inside.sum(1, dtype=np.uint32) / count
    square = np.square(inside, dtype=np.uint16).sum(1, dtype=np.uint32) / count
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return np.rint(mean * LEVEL_UNIT), np.rint(deviation * LEVEL_UNIT)


def _stored(unlikeness: Array) -> Array:
    steps: Array = np.clip(np.rint(unlikeness * UNLIKE_UNIT), 0, UNMEASURED - 1)
    return steps


def _compare_neighbours(frames: Array, grids: Array) -> None:
    old, new = grids[:-1], grids[1:]
    difference = (np.maximum(old, new) - np.minimum(old, new)).sum((1, 2), dtype=np.uint32)
    frames["change"][1:] = np.rint(difference * (LEVEL_UNIT / grids[0].size))
    unlike = matching.unlikeness(old, new)
    frames["unmoved"][1:] = _stored(unlike)
    moved = np.flatnonzero(unlike > WORTH_A_SEARCH)
    unlike[moved] = matching.unlikeness_in_motion(old[moved], new[moved])
    frames["unlike"][1:] = _stored(unlike)


def _compare_across_flashes(frames: Array, grids: Array, first: int) -> None:
    ends = [flashes.possible_flashes(frames, lag, first) for lag in LAGS]
    at, column = np.concatenate(ends), np.arange(len(LAGS)).repeat([len(each) for each in ends])
    unlike = matching.unlikeness(grids[at - np.take(LAGS, column)], grids[at], FLASH_REACH)
    frames["lagged"][first:] = UNMEASURED
    frames["lagged"][at, column] = _stored(unlike)
