"""Cuts: a frame is far less like the one before it than its neighbours are like theirs."""

import numpy as np

from vidpack.shots.black import VISIBLE_CONTRAST, is_black
from vidpack.shots.flashes import unlikeness_across
from vidpack.shots.holds import HELD, Holds
from vidpack.shots.measures import Measures
from vidpack.shots.reduction import Array
from vidpack.shots.spans import WHIPPED
from vidpack.shots.transition import Transition

# In calm footage a cut must reach LEAST plus RATIO times the usual. MARGIN above it always does.
LEAST, RATIO, MARGIN = 0.15, 3.0, 0.25
NEIGHBOURS, REACH_SECONDS = 3, 0.4
# Two different scenes are seldom less unlike than this, and two steps of one motion seldom more.
UNRELATED = 0.55
# So many cuts in a row between held pictures are a montage, though none of them stands out.
MONTAGE = 4
# Across a flash, pictures are alike: compared with the supposed cut, and with any two scenes.
FLASH, SAME_SCENE = 0.6, 0.4


def find_cuts(measures: Measures) -> list[Transition]:
    unlike = measures.unlike
    is_flash = unlikeness_across(measures) < np.minimum(FLASH * unlike, SAME_SCENE)
    suspects = np.flatnonzero((unlike > LEAST) & ~is_flash)
    black, visible = is_black(measures), measures.contrast > VISIBLE_CONTRAST
    holds = Holds(measures)
    cuts = []
    for frame in suspects.tolist():
        neighbours = _neighbours(measures, frame)
        is_cut = _stands_out(measures, frame, neighbours, _burst(measures, frame))
        sides = holds.steps_around(frame, NEIGHBOURS)
        if unlike[frame] > UNRELATED:
            row = sum(np.logical_and.accumulate(unlike[side] > UNRELATED).sum() for side in sides)
            is_cut |= row + 1 >= MONTAGE
        elif len(others := np.concatenate(sides)) > 1:
            # Among held frames a sudden movement takes only two steps, so the nearest counts too.
            nearest = np.concatenate([side[:1] for side in sides])
            is_cut &= _stands_out(measures, frame, others, nearest)
        # No motion, however violent, puts out a whole picture at once.
        is_blackout = black[frame - 1 : frame + 1].any() and visible[frame - 1 : frame + 1].any()
        if is_cut or is_blackout:
            cuts.append(Transition(frame, frame))
    return cuts


def _stands_out(measures: Measures, frame: int, others: Array, nearest: Array) -> bool:
    """Whether a frame changes far more than the `others` mostly do, and any `nearest` does."""
    unlike, unmoved = measures.unlike, measures.unmoved
    usual = max(_usual(unlike[others]), unlike[nearest].max(initial=0))
    # After a jump cut much is still there, but it has leapt to another place.
    leap = MARGIN + max(RATIO * _usual(unmoved[others]), unmoved[nearest].max(initial=0))
    is_jump = unmoved[frame] > leap
    return bool(is_jump or unlike[frame] > min(LEAST + RATIO * usual, MARGIN + usual))


def _neighbours(measures: Measures, frame: int) -> Array:
    """The nearest frames on either side, less the repeats, which say nothing of the motion."""
    times = measures.times[:-1]
    first, last = np.searchsorted(times, times[frame] + np.array([-REACH_SECONDS, REACH_SECONDS]))
    before = np.arange(frame - 1, max(min(first, frame - NEIGHBOURS), 1) - 1, -1)
    after = np.arange(frame + 1, min(max(last, frame + NEIGHBOURS + 1), len(times)))
    sides = (side[measures.unmoved[side] > HELD] for side in (before, after))
    return np.concatenate([side[:NEIGHBOURS] for side in sides])


def _burst(measures: Measures, frame: int) -> Array:
    """The frames next to this one, if three in a row leave nothing in place.

    A cut takes one frame, or two with a flash. More is motion, and none of them is another cut.
    """
    first = max(frame - 2, 0)
    whipped = measures.unmoved[first : frame + 3] > WHIPPED
    if not (whipped[:-2] & whipped[1:-1] & whipped[2:]).any():
        return np.zeros(0, int)
    return np.delete(np.arange(frame - 1, min(frame + 2, len(measures))), 1)


def _usual(values: Array) -> float:
    """The second highest value, since one of the neighbours may be another cut."""
    return float(np.sort(values)[-2]) if len(values) > 1 else 0.0
