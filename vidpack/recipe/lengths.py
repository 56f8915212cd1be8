"""How many frames a segment gives under `seq="auto"`, and which ones, by each `clip_rule`.

The models' rules use their processors' float types, since rounding decides frames.
"""

import math
from typing import NamedTuple

import numpy as np

from vidpack.recipe.positions import average_rate
from vidpack.recipe.recipe import BaseRecipe
from vidpack.recipe.timeline import FrameNumbers, Timeline


class Extent(NamedTuple):
    """A video, or a segment of it."""

    first: int
    frames: int
    fps: float

    @classmethod
    def of(cls, timeline: Timeline, within: range) -> "Extent":
        rate = average_rate(timeline.part(within.start, within.stop))
        return cls(within.start, len(within), float(rate))

    @property
    def seconds(self) -> float:
        return self.frames / self.fps


class Spread:
    """One frame from the middle of each of `seq` equal parts."""

    def __init__(self, recipe: BaseRecipe, extent: Extent) -> None:
        self._least, self._most, self._extent = recipe.min_frames, recipe.max_frames, extent
        self._rate = float(recipe.fps or 0)

    def length(self) -> int:
        """No frame comes twice, so a video may give fewer than `min_frames`."""
        return max(min(max(self._wanted(), self._least), self._most, self._extent.frames), 1)

    def positions(self, seq: int, count: int) -> FrameNumbers:
        """`seq` positions from 0 up to `count`."""
        return (2 * np.arange(seq, dtype=np.int64) + 1) * count // (2 * seq)

    def _wanted(self) -> int:
        return round(self._extent.seconds * self._rate)


class _Qwen3(Spread):
    """Evenly from the first frame to the last."""

    def positions(self, seq: int, count: int) -> FrameNumbers:
        return np.linspace(0, count - 1, seq).round().astype(np.int64)

    def _wanted(self) -> int:
        return int(self._extent.seconds * self._rate)


class _Qwen2(_Qwen3):
    """An even number of frames, each from the start of its part."""

    def length(self) -> int:
        return max(super().length() // 2 * 2, 1)

    def positions(self, seq: int, count: int) -> FrameNumbers:
        # On x86, torch's arange fills pairs of vectors of 8, each from a start rounded to float32.
        step, numbers = count / seq, np.arange(seq)
        lanes = np.where(numbers < math.ceil(count / step) // 16 * 16, numbers % 8, 0)
        starts = ((numbers - lanes) * step).astype(np.float32)
        places = (starts + lanes * step).astype(np.float32)
        return np.minimum(places.astype(np.int64), count - 1)


class _SmolVlm(Spread):
    """Evenly from the first frame to the last, or in a long video without a second at each end."""

    def positions(self, seq: int, count: int) -> FrameNumbers:
        first, last, seconds = 0, count - 1, self._extent.seconds
        if self._rate and seconds - 2 > self._most * self._rate:
            second = self._extent.fps * (count / self._extent.frames)
            if last - 2 * second >= seq:
                first, last = int(second), min(int(count - second), last)
        return np.linspace(first, last, seq).astype(np.int64)


SPREADS: dict[str, type[Spread]] = {"qwen2_vl": _Qwen2, "qwen3_vl": _Qwen3, "smolvlm": _SmolVlm}
