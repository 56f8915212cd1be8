"""Wipes: in the middle of a span, each part of the picture is like one end or like the other."""

import numpy as np

from vidpack.shots.measures import Measures
from vidpack.shots.reduction import Array
from vidpack.shots.spans import HALVES, ScoredSpan, chunks, confirm
from vidpack.shots.transition import Transition

LONGEST_HALF = 8
# How far the parts may be from their nearer ends, as a share of the ends' difference.
RESIDUAL = 0.33
OFF_MIDDLE = 0.2
LEAST_CHANGE = 0.5
# Motion only moves a picture's levels about. Unless the ends' sorted levels differ by this share of
# the contrast, as two scenes' mostly do, the wipe must be a clean one.
OTHER_LEVELS, CLEAN_RESIDUAL = 0.2, 0.15


def find_wipes(measures: Measures, known: list[Transition]) -> list[Transition]:
    spans = []
    for at, thumbs in chunks(measures.thumbs):
        for half in HALVES:
            if half > LONGEST_HALF or len(thumbs) <= 2 * half:
                break
            near, far = _distances(thumbs, half), _distances(thumbs, 2 * half)
            from_old, from_new = near[:-half], near[half:]
            whole = far.sum(1) + 1
            residual = np.minimum(from_old, from_new).sum(1) / whole
            share = (far * (from_new < from_old)).sum(1) / whole
            change = whole / thumbs[0].size
            contrast = measures.contrast[measures.thumb_frames[at + half :][: len(far)]]
            is_wipe = (residual < RESIDUAL) & (abs(share - 0.5) < OFF_MIDDLE)
            for n in np.flatnonzero(is_wipe & (change > LEAST_CHANGE * contrast)).tolist():
                old, new = (np.sort(thumbs[end].astype(int), None) for end in (n, n + 2 * half))
                has_other_levels = abs(new - old).mean() > OTHER_LEVELS * contrast[n]
                if has_other_levels or residual[n] < CLEAN_RESIDUAL:
                    score = (1 - residual[n]) * change[n]
                    spans.append(ScoredSpan(score, at + n, at + n + 2 * half))
    return confirm(measures, spans, known)


def _distances(thumbs: Array, lag: int) -> Array:
    """The difference of each 4x4 block from the same block `lag` thumbnails later."""
    old, new = thumbs[:-lag], thumbs[lag:]
    difference = np.maximum(old, new) - np.minimum(old, new)
    bands = difference.reshape(len(new), -1, 4, new.shape[2]).sum(2, dtype=np.uint16)
    blocks: Array = bands[..., 0::4] + bands[..., 1::4] + bands[..., 2::4] + bands[..., 3::4]
    return blocks.reshape(len(new), -1)
