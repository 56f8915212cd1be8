"""What the detectors of dissolves and wipes share.

Each looks at three evenly spaced thumbnails and suggests spans. A span is a transition if its ends
show different scenes and nothing else explains that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vidpack.shots import matching
from vidpack.shots.flashes import unlikeness_across
from vidpack.shots.measures import Measures
from vidpack.shots.reduction import Array
from vidpack.shots.transition import Transition

# Half of each span's length, in thumbnails: spans last from a quarter of a second to four.
HALVES = 1, 2, 3, 4, 6, 8, 11, 16
CHUNK = 1024
OTHER_SCENE = 0.4
# Motion may explain this much unlikeness in a whole span, and this many times what it leaves.
MOVED, MOVED_TIMES = 4.0, 2.0
# Mixing changes a picture little by little. Two frames as unlike as this are a fast pan.
WHIPPED = 0.65
FLASH = 0.3
# How far the mix may stray from a steady pace. One that stays half done strays by 0.29.
UNSTEADY = 0.18
# A transition's ends are first sought among this many frames, and then to the frame.
STEPS = 32


class ScoredSpan(NamedTuple):
    score: float
    first: int  # thumbnails
    last: int


def chunks(thumbs: Array) -> Iterator[tuple[int, Array]]:
    """Overlapping stretches that hold every span between them, so that memory stays flat."""
    for at in range(0, len(thumbs), CHUNK):
        yield at, thumbs[at : at + CHUNK + 2 * max(HALVES) + 2]


def edges(thumbs: Array) -> Array:
    """Each picture's gradients as a vector. Those of unrelated pictures are nearly orthogonal."""
    levels = thumbs.astype(np.float32)
    return np.hstack([np.diff(levels, axis=axis).reshape(len(levels), -1) for axis in (1, 2)])


def confirm(
    measures: Measures, spans: list[ScoredSpan], known: list[Transition]
) -> list[Transition]:
    """The best spans that are transitions, and overlap neither each other nor a known one."""
    taken = np.zeros(len(measures) + 1, bool)
    for start, end in known:
        taken[start : end + 1] = True
    explained = np.maximum(measures.unmoved - measures.unlike, 0)
    in_flash = unlikeness_across(measures) < FLASH
    found = []
    for _, first, last in sorted(spans, reverse=True):
        start, end = measures.thumb_frames[[first, last]].tolist()
        if taken[start + 1 : end + 1].any() or in_flash[start] or in_flash[end]:
            continue
        inside = slice(start + 1, end + 1)
        most_moved = min(MOVED, MOVED_TIMES * measures.unlike[inside].sum())
        if explained[inside].sum() > most_moved or (measures.unmoved[inside] > WHIPPED).sum() > 1:
            continue
        if not (_is_steady(measures.thumbs[first : last + 1]) and differ(measures, first, last)):
            continue
        transition = _extent(measures, first, last, taken)
        taken[min(start + 1, transition.start) : max(end, transition.end) + 1] = True
        found.append(transition)
    return found


def _is_steady(thumbs: Array) -> bool:
    vectors = edges(thumbs).astype(np.float64)
    progress = (vectors - vectors[0]) @ (vectors[-1] - vectors[0])
    error = progress / max(progress[-1], 1) - np.linspace(0, 1, len(thumbs))
    return len(thumbs) <= 3 or bool(np.sqrt(np.mean(error**2)) < UNSTEADY)


def differ(measures: Measures, first: int, last: int) -> bool:
    """Whether the ends are different scenes, and still are a moment later, unlike a flash's."""
    outer = max(first - 2, 0), min(last + 2, len(measures.thumbs) - 1)
    old, new = measures.thumbs[[first, outer[0]]], measures.thumbs[[last, outer[1]]]
    return bool(matching.unlikeness_in_motion(old, new).min() > OTHER_SCENE)


def _extent(measures: Measures, first: int, last: int, taken: Array) -> Transition:
    """The start and end of the steady mixing that best explains the signals around a span."""
    at = measures.thumb_frames
    margin = (last - first) // 2 + 2
    low, high = at[max(first - margin, 0)], at[min(last + margin, len(at) - 1)]
    low += np.flatnonzero(taken[low : at[first] + 1]).max(initial=0)
    high = at[last] + np.flatnonzero(taken[at[last] + 1 : high + 1]).min(initial=high - at[last])
    frames, thumbs = np.arange(low, high + 1), measures.thumbs_in(low, high + 1)
    vectors = edges(measures.thumbs[thumbs]).astype(np.float64)
    span = slice(first - thumbs.start, last - thumbs.start + 1)
    ends = vectors[span][[0, -1]]
    # How much each thumbnail holds of either end.
    old, new = np.linalg.solve(ends @ ends.T + np.eye(2), ends @ vectors.T)
    energy = (vectors**2).sum(1)
    # A change of light nearby may fit better, but the mixing is where the pictures trade places.
    progress = np.maximum.accumulate(vectors[span] @ (ends[1] - ends[0]))
    halfway = int(np.interp(progress[[0, -1]].mean(), progress, at[first : last + 1]))
    shortest = (at[last] - at[first]) / 6

    def best(befores: Array, afters: Array) -> tuple[int, int]:
        before, after = (each.ravel() for each in np.meshgrid(befores, afters))
        possible = (after - before > shortest) & (before <= halfway) & (after >= halfway)
        before, after = before[possible, None], after[possible, None]
        share = np.clip((frames - before) / (after - before), 0, 1)
        sampled = share[:, at[thumbs] - low]
        mixing = (frames > before) & (frames <= after)
        pace = [each[:, 1:] for each in (1 - share, share, mixing)]
        misfit = (
            _misfit([old, new], [1 - sampled, sampled])
            + _misfit([energy], [1 - sampled, sampled, sampled * (1 - sampled)])
            + _misfit([measures.brightness[frames]], [1 - share, share])
            + _misfit([measures.change[frames[1:]], measures.unlike[frames[1:]]], pace)
        )
        return int(before[misfit.argmin(), 0]), int(after[misfit.argmin(), 0])

    steps = np.unique(np.linspace(low, high, STEPS).round().astype(int))
    rough, reach = best(steps, steps), np.diff(steps).max()
    before, after = best(*(frames[abs(frames - each) <= reach] for each in rough))
    return Transition(before + 1, after)


def _misfit(signals: list[Array], terms: list[Array]) -> Array:
    """The logarithm of what least squares leaves, so that a cleaner signal counts for more."""
    design, values = np.stack(terms, axis=1).astype(np.float64), np.stack(signals, axis=1)
    square = design @ design.transpose(0, 2, 1) + 1e-9 * np.eye(len(terms))
    weights = np.linalg.solve(square, design @ values)
    left = (weights.transpose(0, 2, 1) @ design - values.T).var(2)
    misfit: Array = np.log(left + 1e-3 * values.var(0) + 1e-9).sum(1).round(6)
    return misfit
