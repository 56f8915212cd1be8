"""The rows of shots.csv for one video.

`outline_of` does the slow work, which no threshold affects. `shots_in` then applies the thresholds.
"""

import bisect
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from vidpack.recipe.scan import REASONS, ScanRecipe
from vidpack.shots import quality
from vidpack.shots.bars import Bars, Box
from vidpack.shots.black import is_black
from vidpack.shots.boundaries import find_transitions
from vidpack.shots.measures import Measures
from vidpack.shots.motion import activity
from vidpack.shots.reduction import Array
from vidpack.shots.series import runs
from vidpack.shots.transition import Transition
from vidpack.shots.view import AS_STORED, UprightView, crop

# A still stretch gets a row of its own from this length, and a briefer stir doesn't end one.
STILL_SECONDS, STIR_SECONDS = 3.0, 0.75
BLACK_SECONDS = 0.5

BEGINS = "start", "cut", "gradual", "same"
PART = np.dtype([("begins", "u1"), ("box", "<u4", 4), ("steps", "<u4")])
STEP = np.dtype(
    [
        ("frame", "<u4"),
        ("time", "<f8"),
        ("motion", "<f4"),
        ("least_motion", "<f4"),
        ("brightness", "<f4"),  # summed over the step's frames
        ("black", "<u4"),  # how many of them are black
    ]
)
SAMPLE = np.dtype([("frame", "<u4"), ("sharpness", "<f4"), ("combing", "<f4")])


class ShotParts(NamedTuple):
    """A video's shots, divided where the picture's size changes and around black stretches."""

    parts: Array  # PART
    steps: Array  # STEP: each part's, from one thumbnail to the next, and then one for its end
    samples: Array  # SAMPLE, one a second


@dataclass(frozen=True, slots=True)
class Shot:
    """A row of shots.csv, without its path."""

    start_frame: int
    end_frame: int
    start: float
    end: float
    begins: str
    box: Box
    motion: float
    brightness: float
    sharpness: float
    interlaced: float
    black: bool
    still: bool
    duplicate_of: str = ""
    drop: str = ""

    def judged(self, recipe: ScanRecipe, duplicate_of: str = "") -> "Shot":
        # Times are stored to the microsecond, which must not make a whole second too short.
        short = self.end - self.start < recipe.min_seconds - 1e-3
        holds = zip(REASONS, (self.black, self.still, duplicate_of, short), strict=True)
        drop = next((reason for reason, is_so in holds if is_so and reason in recipe.drop), "")
        if (duplicate_of, drop) == (self.duplicate_of, self.drop):
            return self
        return replace(self, duplicate_of=duplicate_of, drop=drop)


def thumbnail(measures: Measures, shot: Shot, view: UprightView = AS_STORED) -> Array:
    """A small, grey, upright picture from within a shot, to be shown in the video's shape."""
    posters = measures.details_for(shot.start_frame, shot.end_frame)
    thumbs = measures.thumbs_in(shot.start_frame, shot.end_frame)
    if measures.detail_frames[posters.start] >= shot.start_frame:
        off_middle = abs(measures.detail_frames[posters] - (shot.start_frame + shot.end_frame) / 2)
        return view.pictures(measures.posters[posters.start + off_middle.argmin()])
    middle = min((thumbs.start + thumbs.stop) // 2, len(measures.thumbs) - 1)
    return view.pictures(measures.thumbs[middle])


def outline_of(measures: Measures, view: UprightView = AS_STORED) -> ShotParts:
    bars, black = Bars(measures.details), is_black(measures)
    parts, steps = [], [np.zeros(0, STEP)]
    for start, end, begins in _parts(measures, black, view):
        details = measures.details[measures.details_for(start, end)]
        box, size = bars.box(details), tuple(details["size"][0].tolist())
        inside = measures.thumbs_in(start, end)
        at = measures.thumb_frames[inside]
        steps.append(own := np.zeros(max(len(at), 1) + 1, STEP))
        own["frame"] = edges = np.concatenate([[start], at[1:], [end]])
        own["time"] = measures.times[edges]
        for name, values in ("brightness", measures.brightness), ("black", black):
            own[name][:-1] = np.add.reduceat(values[start:end], edges[:-1] - start, dtype=float)
        if len(at) > 1:
            thumbs = view.pictures(crop(measures.thumbs[inside], box, size))
            own["motion"][:-1], own["least_motion"][:-1] = activity(thumbs, measures.times[at])
        elif end - start > 1:
            own["motion"] = measures.change[start + 1 : end].mean()
        parts.append((BEGINS.index(begins), view.box(box, size, start), len(own)))
    samples = np.zeros(len(measures.details), SAMPLE)
    samples["frame"] = measures.detail_frames
    samples[["sharpness", "combing"]] = measures.details[["sharpness", "combing"]]
    return ShotParts(np.array(parts, PART), np.concatenate(steps), samples)


def _parts(measures: Measures, black: Array, view: UprightView) -> Iterator[tuple[int, int, str]]:
    times, sizes = measures.times, measures.details["size"]
    resized = measures.detail_frames[1:][(sizes[1:] != sizes[:-1]).any(1)]
    resized = np.union1d(resized, [frame for frame, _ in view.sizes])
    ends = [Transition(0, 0), *find_transitions(measures), Transition(len(measures), len(measures))]
    is_first = True
    for before, after in pairwise(ends):
        if (start := before.end) >= (end := after.start):
            continue
        begins = "start" if is_first else "cut" if before.start == before.end else "gradual"
        edges = {start, end, *resized[slice(*resized.searchsorted([start, end]))]}
        for first, last in runs(black[start:end]):
            if times[start + last] - times[start + first] >= BLACK_SECONDS:
                edges |= {start + first, start + last}
        for first, last in pairwise(sorted(map(int, edges))):
            yield first, last, begins
            begins, is_first = "same", False


def shots_in(outline: ShotParts, recipe: ScanRecipe) -> Iterator[Shot]:
    """The parts, divided again around their long still stretches."""
    # A run does this for every video of a scan, and on so few values lists are faster than arrays.
    frames, times, motion, least, brightness, black = (
        outline.steps[name].tolist() for name in STEP.names or ()
    )
    sampled, sharpness, combing = (outline.samples[name].tolist() for name in SAMPLE.names or ())
    end = -1
    for begins, box, count in zip(
        *(outline.parts[n].tolist() for n in PART.names or ()), strict=True
    ):
        start, end = end + 1, end + count
        stills = _still_stretches(least, times, range(start, end), recipe.min_motion)
        for low, high in pairwise(sorted({start, end}.union(*stills))):
            first, last = frames[low], frames[high]
            stop = bisect.bisect_left(sampled, last)
            own = slice(min(bisect.bisect_left(sampled, first), stop - 1), stop)
            # The median keeps a brief stir, or the motion next door, out of a still stretch.
            average = statistics.median if (low, high) in stills else statistics.fmean
            amount = average(motion[low:high])
            yield Shot(
                first,
                last,
                times[low],
                times[high],
                BEGINS[begins] if low == start else "same",
                tuple(box),
                motion=amount,
                brightness=sum(brightness[low:high]) / (last - first),
                sharpness=statistics.median(sharpness[own]),
                interlaced=quality.interlaced(combing[own]),
                black=sum(black[low:high]) > 0.9 * (last - first),
                still=amount < recipe.min_motion,
            ).judged(recipe)


def _still_stretches(
    motion: list[float], times: list[float], steps: range, min_motion: float
) -> set[tuple[int, int]]:
    """The first and last edge of each long run of quiet steps."""
    edges, start = [steps.start], steps.start
    for is_quiet, run in groupby(motion[steps.start : steps.stop], lambda each: each < min_motion):
        end = start + len(list(run))
        if not is_quiet and times[end] - times[start] >= STIR_SECONDS:
            edges += start, end
        start = end
    between = zip(edges[::2], [*edges[1::2], steps.stop], strict=True)
    return {(low, high) for low, high in between if times[high] - times[low] >= STILL_SECONDS}
