"""What the detectors of cuts, fades, dissolves and wipes report."""

from typing import NamedTuple

# So few frames between two transitions are a part of them.
NO_SHOT = 2


class Transition(NamedTuple):
    """The old shot ends before `start`, and the new one begins at `end`. A cut has both equal."""

    start: int
    end: int
