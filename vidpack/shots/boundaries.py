"""Runs the detectors of transitions, and joins what they find."""

from vidpack.shots.cuts import find_cuts
from vidpack.shots.dissolves import find_dissolves
from vidpack.shots.fades import find_dark_dissolves, find_fades
from vidpack.shots.measures import Measures
from vidpack.shots.transition import NO_SHOT, Transition
from vidpack.shots.wipes import find_wipes

# From the surest to the least sure. Each is told what the earlier ones found.
GRADUAL_DETECTORS = find_fades, find_dissolves, find_dark_dissolves, find_wipes


def find_transitions(measures: Measures) -> list[Transition]:
    found = find_cuts(measures)
    for detector in GRADUAL_DETECTORS:
        found += detector(measures, found)
    joined: list[Transition] = []
    for each in sorted(found):
        if joined and each.start - joined[-1].end <= NO_SHOT:
            joined[-1] = Transition(joined[-1].start, max(joined[-1].end, each.end))
        else:
            joined.append(each)
    return joined
