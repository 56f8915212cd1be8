"""Held frames: animation on twos or sixes, or a low frame rate that is stored at a high one.

Such footage moves in steps, with repeats of one picture between them.
"""

import numpy as np

from vidpack.shots.measures import Measures
from vidpack.shots.reduction import Array

# A frame that is this like the one before only repeats it.
HELD = 0.02
# Noise makes dark repeats less alike, but they change by few levels, and far less than a step does.
NOISE_LEVELS, STEP_TIMES = 2.0, 2.0
# A dark scene that moves changes by few levels too, but its frames are more unlike than this.
NOISE_UNLIKENESS = 0.15
# A picture that stays longer than this is a still shot, and no part of a motion.
LONGEST_HOLD_SECONDS = 0.5


class Holds:
    """Divides a video at its steps: frames that bring a new picture and lie next to a repeat."""

    def __init__(self, measures: Measures) -> None:
        # The first frame has no change, since nothing comes before it.
        change = measures.change[1:]
        beside = np.minimum(np.r_[np.inf, change][:-1], np.r_[change, np.inf][1:])
        stands_out = (beside < NOISE_LEVELS) & (change > STEP_TIMES * beside)
        is_new = (measures.unmoved[1:] > HELD) | (change > NOISE_LEVELS)
        self._steps = np.flatnonzero(stands_out & is_new) + 1
        edges = np.r_[0, self._steps, len(measures)]
        self._counts = np.diff(edges)
        moves = (measures.change >= NOISE_LEVELS) | (measures.unmoved > NOISE_UNLIKENESS)
        changes = np.cumsum(moves)
        # Part n ends at step n. It is held if it is brief and nothing but noise changes within it.
        self._is_held = changes[edges[1:] - 1] == changes[edges[:-1]]
        self._is_held &= np.diff(measures.times[edges]) <= LONGEST_HOLD_SECONDS

    def lengths(self) -> Array:
        """For each frame, how many frames show its picture, or 1 if that is not held."""
        return np.where(self._is_held, self._counts, 1).repeat(self._counts)

    def steps_around(self, frame: int, count: int) -> list[Array]:
        """Up to `count` steps on each side of a step, nearest first, with only holds between."""
        steps, at = self._steps, int(np.searchsorted(self._steps, frame))
        if at == len(steps) or steps[at] != frame:
            return [steps[:0], steps[:0]]
        before = np.arange(at - 1, max(at - count, 0) - 1, -1)
        after = np.arange(at + 1, min(at + count + 1, len(steps)))
        return [
            steps[side[np.logical_and.accumulate(self._is_held[parts])]]
            for side, parts in ((before, before + 1), (after, after))
        ]
