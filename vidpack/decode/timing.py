"""From a stream's timestamps to its timeline, whether they can be believed or not."""

from fractions import Fraction

import numpy as np

from vidpack.decode.container import Container
from vidpack.recipe.timeline import Numbers, Timeline

NO_PTS = -(2**63)
_LONGEST_STEP = 100
"""In usual steps. A longer one is taken for a jump of the clock, as where streams were joined."""
_STATED_RATE_TOLERANCE = Fraction(1, 10)


def is_sound(pts: Numbers) -> bool:
    return bool(pts[0] != NO_PTS and (pts[1:] > pts[:-1]).all())


def stamped_timeline(pts: Numbers, last_duration: int, container: Container) -> Timeline:
    ticks = pts - pts[0]
    if last_duration <= 0:
        usual = Fraction(int(ticks[-1] - ticks[-2])) if len(pts) > 1 else None
        last_duration = max(round(usual or 1 / (container.rates[0] * container.time_base)), 1)
    return Timeline(ticks, container.time_base, int(ticks[-1]) + last_duration, container.time_base)


def average_rate(container: Container, dts: Numbers, frames_a_packet: Fraction) -> Fraction:
    """A stated rate, if the packets' clock bears it out: headers often give that clock's own."""
    stamped = np.flatnonzero(dts != NO_PTS)
    ticks, packets = np.diff(dts[stamped]), np.diff(stamped)
    steps = ticks / packets
    if container.is_raw or not (steps > 0).any():
        return container.rates[0]
    is_even = (steps >= 0) & (steps <= _LONGEST_STEP * np.median(steps[steps > 0]))
    seconds = int(ticks[is_even].sum()) * container.time_base
    measured = int(packets[is_even].sum()) * frames_a_packet / seconds
    close = (rate for rate in container.rates if abs(rate / measured - 1) <= _STATED_RATE_TOLERANCE)
    return next(close, measured)
