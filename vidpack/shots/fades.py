"""Fades: contrast falls steadily to almost nothing, or rises from it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vidpack.shots import matching
from vidpack.shots.black import BLANK_CONTRAST, VISIBLE_CONTRAST, is_blank
from vidpack.shots.dissolves import find_dissolves
from vidpack.shots.flashes import unlikeness_across
from vidpack.shots.holds import Holds
from vidpack.shots.measures import THUMB_RATE, Measures
from vidpack.shots.reduction import Array
from vidpack.shots.series import runs
from vidpack.shots.spans import differ
from vidpack.shots.transition import NO_SHOT, Transition

# A fade takes contrast down to this share of what it was.
FADED = 0.15
# A ramp ends where it is this much flatter than it has been so far.
LEVELLED = 0.3
LOOK_SECONDS = 0.15
# A shorter pause between a fade out and a fade in belongs to the transition.
PAUSE_SECONDS = 0.5
FLASH_SECONDS, SAME_PICTURE = 1.0, 0.25


def find_fades(measures: Measures, cuts: list[Transition]) -> list[Transition]:
    return _fades(measures, cuts, at_dark_scenes=False)


def find_dark_dissolves(measures: Measures, known: list[Transition]) -> list[Transition]:
    """A dissolve between a dark scene and a bright one looks like a fade, but so does a dimmer."""
    cuts = [each for each in known if each.start == each.end]
    if not (ramps := _fades(measures, cuts, at_dark_scenes=True)):
        return []
    # So great a change of light draws a dissolve's ends to itself, so look beside it as well.
    apart = [each for each in known if not _meets(each, ramps)]
    found = find_dissolves(measures, cuts + apart + ramps)
    for ramp in ramps:
        inside = measures.thumbs_in(*ramp)
        ends = max(inside.start - 1, 0), min(inside.stop, len(measures.thumbs) - 1)
        if _meets(ramp, found) or differ(measures, *ends):
            found.append(ramp)
    return found


def _meets(one: Transition, others: list[Transition]) -> bool:
    return any(max(one.start, start) - min(one.end, end) <= NO_SHOT for start, end in others)


def _fades(measures: Measures, cuts: list[Transition], *, at_dark_scenes: bool) -> list[Transition]:
    contrast, times = measures.contrast, measures.times
    near = np.pad(contrast[measures.thumb_frames], 2 * THUMB_RATE, "edge")
    highest = sliding_window_view(near, 4 * THUMB_RATE + 1).max(1)
    faint = is_blank(measures) | (
        contrast < FADED * highest[measures.frames["has_thumb"].cumsum() - 1]
    )
    # A cut stops a ramp, unless it is only the picture coming out of the noise.
    stops = np.zeros(len(measures) + 1, bool)
    stops[[cut.end for cut in cuts]] = True
    stops[1:-1] &= ~(faint[1:] | faint[:-1])
    count, across, fades = len(measures), unlikeness_across(measures), []
    holds = Holds(measures).lengths()
    backwards = contrast[::-1], -times[-2::-1], stops[::-1], holds[::-1]
    for start, end in runs(faint):
        if _is_dark_scene(measures, start, end) != at_dark_scenes:
            continue
        rise = _ramp(contrast, times[:-1], stops, holds, start, end)
        fall = _ramp(*backwards, count - end, count - start)
        fall = fall and Transition(count - fall.end, count - fall.start)
        whole = Transition(fall.start if fall else start, rise.end if rise else end)
        if not (rise or fall) or _is_flash(measures, whole, start, across):
            continue
        if times[rise.start if rise else end] - times[fall.end if fall else start] < PAUSE_SECONDS:
            fades.append(whole)
        else:
            fades += [each for each in (fall, rise) if each]
    return fades


def _is_dark_scene(measures: Measures, start: int, end: int) -> bool:
    """Whether faint frames last and all show a picture, not one shade with a logo or a title."""
    thumbs = measures.thumbs[measures.thumbs_in(start, end)]
    if (
        len(thumbs) < PAUSE_SECONDS * THUMB_RATE
        or measures.contrast[start:end].min() <= BLANK_CONTRAST
    ):
        return False
    # The middle is clear of bars.
    height, width = thumbs.shape[1:]
    middles = thumbs[:, height // 4 : -height // 4, width // 4 : -width // 4]
    low, high = np.percentile(middles, [25, 75], axis=(1, 2))
    return bool((high - low > BLANK_CONTRAST).all())


def _ramp(
    contrast: Array, times: Array, stops: Array, holds: Array, start: int, end: int
) -> Transition | None:
    """The rise out of the faint frames from `start` to `end`, if it is a fade."""
    if end == len(contrast):
        return None
    top = end
    while top + 1 < len(contrast) and not stops[top + 1]:
        slope = (contrast[top] - contrast[end - 1]) / (top - end + holds[top])
        ahead = top + 1
        # Held frames make a staircase, so look a little further, and at least to the next picture.
        while contrast[ahead] - contrast[top] <= LEVELLED * slope * (ahead - top):
            ahead += 1
            if ahead == len(contrast) or stops[ahead]:
                return _checked(contrast, start, end, top)
            if times[ahead] - times[top] > LOOK_SECONDS and ahead - top > holds[top]:
                return _checked(contrast, start, end, top)
        top = ahead
    return _checked(contrast, start, end, top)


def _checked(contrast: Array, start: int, end: int, top: int) -> Transition | None:
    low, high = contrast[start:end].min(), contrast[top]
    foot = start + int(np.flatnonzero(contrast[start:end] <= low + 0.03 * high)[-1]) + 1
    between = (contrast[foot:top] > low + 0.1 * high) & (contrast[foot:top] < 0.8 * high)
    is_fade = high > VISIBLE_CONTRAST and low <= max(BLANK_CONTRAST, FADED * high)
    return Transition(foot, top) if is_fade and between.any() else None


def _is_flash(measures: Measures, span: Transition, faintest: int, across: Array) -> bool:
    inside = measures.thumbs_in(*span)
    if inside.start == 0 or inside.stop == len(measures.thumbs):
        return False
    light, times = measures.brightness, measures.times
    is_brief = times[span.end] - times[span.start] < FLASH_SECONDS
    if not is_brief or light[faintest] <= light[span.start - 1]:
        return False
    # In a burst, the thumbnails on either side may have caught other flashes.
    before, after = measures.thumbs[[inside.start - 1]], measures.thumbs[[inside.stop]]
    unlike = matching.unlikeness_in_motion(before, after)[0]
    return bool(min(unlike, across[[span.start, faintest]].max()) < SAME_PICTURE)
