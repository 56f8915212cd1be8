"""Frames with nothing to see."""

from vidpack.shots.measures import Measures
from vidpack.shots.reduction import Array

BLANK_CONTRAST = 2.5
VISIBLE_CONTRAST = 3 * BLANK_CONTRAST
BLACK_LEVEL = 24


def is_blank(measures: Measures) -> Array:
    """Which frames are of one shade. A dark scene has some contrast left."""
    return measures.contrast <= BLANK_CONTRAST


def is_black(measures: Measures) -> Array:
    return is_blank(measures) & (measures.brightness <= BLACK_LEVEL)
