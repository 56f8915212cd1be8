"""Chooses how many videos make a run last as long as asked."""

import math
from collections.abc import Sequence

# Falling just short costs a whole further run.
_MARGIN = 1.15
_BLIND_GROWTH = 5
_LIKELY_START_SECONDS = 3
_SMALLEST_TRUSTED_SECONDS = 0.8


def next_count(runs: Sequence[tuple[int, float]], wanted_seconds: float, distinct: int) -> int:
    """From the (videos, seconds) so far, a greater count, in whole passes over the corpus."""
    videos, seconds = runs[-1]
    aim = _MARGIN * wanted_seconds
    if len(runs) > 1 and seconds - runs[-2][1] >= _SMALLEST_TRUSTED_SECONDS:
        # The slope between two runs leaves the start-up out.
        rate = (videos - runs[-2][0]) / (seconds - runs[-2][1])
        count = videos + rate * (aim - seconds)
    else:
        working_seconds = max(seconds - _LIKELY_START_SECONDS, 0.1)
        count = videos * min(_BLIND_GROWTH, 1 + (aim - seconds) / working_seconds)
    return distinct * math.ceil(count / distinct)
