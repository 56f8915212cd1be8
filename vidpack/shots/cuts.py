"""Cuts: a frame is far less like the one before it than its neighbours are like theirs."""

import numpy as np

from vidpack.shots.black import VISIBLE_CONTRAST, is_black
from vidpack.shots.flashes import unlikeness_across
from vidpack.shots.measures import Measures
from vidpack.shots.reduction import Array
from vidpack.shots.spans import WHIPPED
from vidpack.shots.transition import Transition

# In calm footage a cut must reach LEAST plus RATIO times the usual. MARGIN above it always does.
LEAST, RATIO, MARGIN = 0.15, 3.0, 0.25
NEIGHBOURS, REACH_SECONDS = 3, 0.4
# A frame that is this like the one before only repeats it, and says nothing of the usual motion.
HELD = 0.02
# Noise makes dark repeats less alike, though they change by fewer levels than this. Between such
# frames, those further off count too if they change by this share of the supposed cut.
NOISE_LEVELS, LIKE_STEP = 2.0, 0.5
# Across a flash, pictures are alike: compared with the supposed cut, and with any two scenes.
FLASH, SAME_SCENE = 0.6, 0.4


def find_cuts(measures: Measures) -> list[Transition]:
    unlike, unmoved = measures.unlike, measures.unmoved
    is_flash = unlikeness_across(measures) < np.minimum(FLASH * unlike, SAME_SCENE)
    suspects = np.flatnonzero((unlike > LEAST) & ~is_flash)
    black, visible = is_black(measures), measures.contrast > VISIBLE_CONTRAST
    cuts = []
    for frame in suspects.tolist():
        neighbours = _neighbours(measures, frame)
        usual = max(_usual(unlike[neighbours]), _burst(measures, frame))
        is_cut = unlike[frame] > min(LEAST + RATIO * usual, MARGIN + usual)
        # After a jump cut much is still there, but it has leapt to another place.
        is_jump = unmoved[frame] > MARGIN + RATIO * _usual(unmoved[neighbours])
        # No motion, however violent, puts out a whole picture at once.
        is_blackout = black[frame - 1 : frame + 1].any() and visible[frame - 1 : frame + 1].any()
        if is_cut or is_jump or is_blackout:
            cuts.append(Transition(frame, frame))
    return cuts


def _neighbours(measures: Measures, frame: int) -> Array:
    times = measures.times[:-1]
    first, last = np.searchsorted(times, times[frame] + np.array([-REACH_SECONDS, REACH_SECONDS]))
    before = np.arange(frame - 1, max(min(first, frame - NEIGHBOURS), 1) - 1, -1)
    after = np.arange(frame + 1, min(max(last, frame + NEIGHBOURS + 1), len(times)))
    sides = [side[measures.unmoved[side] > HELD] for side in (before, after)]
    change, adjacent = measures.change, np.r_[before[:1], after[:1]]
    if ((measures.unmoved[adjacent] > HELD) & (change[adjacent] < NOISE_LEVELS)).all():
        sides += [side[change[side] > LIKE_STEP * change[frame]] for side in sides]
    return np.unique(np.concatenate([side[:NEIGHBOURS] for side in sides]))


def _burst(measures: Measures, frame: int) -> float:
    """The unlikeness next to a frame, if three in a row leave nothing in place.

    A cut takes one frame, or two with a flash. More is motion, and none of them is another cut.
    """
    first = max(frame - 2, 0)
    whipped = measures.unmoved[first : frame + 3] > WHIPPED
    if not (whipped[:-2] & whipped[1:-1] & whipped[2:]).any():
        return 0.0
    return float(np.delete(measures.unlike[frame - 1 : frame + 2], 1).max())


def _usual(values: Array) -> float:
    """The second highest value, since one of the neighbours may be another cut."""
    return float(np.sort(values)[-2]) if len(values) > 1 else 0.0
