"""Divides one video's GOPs among the cores and NVDEC's engines, so that all finish soonest."""

import math
from typing import NamedTuple

import numpy as np

from vidpack.recipe.timeline import FrameNumbers

# Seconds for a packet of H.264, and for each of its pixels, on an H200 and on a Xeon's core.
_ENGINE_SECONDS, _CORE_SECONDS = (0.15e-3, 0.55e-9), (0.15e-3, 5e-9)
# Frames depend on each other, so N threads decode a GOP only about N ** 0.6 times as fast as one.
_THREAD_GAIN = 0.6
# What a share costs that no other core can overlap: mostly opening its decoder under Python's lock.
_SHARE_SECONDS = 8e-3


class Gop(NamedTuple):
    frames: FrameNumbers
    packets: int
    """About how many must be decoded to get those frames."""


class DecoderFrames(NamedTuple):
    frames: FrameNumbers
    threads: int
    on_nvdec: bool


def share_out(gops: list[Gop], pixels: int, cores: int, engines: int) -> list[DecoderFrames]:
    """NVDEC takes the longest GOPs. With no `cores`, it takes all of them."""
    gops = sorted(gops, key=lambda gop: -gop.packets)
    on_engine, on_core = (base + each * pixels for base, each in (_ENGINE_SECONDS, _CORE_SECONDS))
    ends = np.cumsum([0, *(gop.packets for gop in gops)]).tolist()

    def counts(taken: int) -> tuple[int, int]:
        """The numbers of shares, for NVDEC and for the cores."""
        rest = ends[-1] - ends[taken]
        return (
            min(taken, engines, _worthwhile_shares(on_engine * ends[taken])),
            min(len(gops) - taken, max(cores, 1), _worthwhile_shares(on_core * rest)),
        )

    def seconds(taken: int) -> float:
        for_nvdec, for_cores = counts(taken)
        nvdec = software = 0.0
        if for_nvdec:
            nvdec = on_engine * max(gops[0].packets, ends[taken] / for_nvdec)
        if rest := ends[-1] - ends[taken]:
            longest = max(gops[taken].packets, rest / for_cores)
            software = on_core * longest / max(cores * longest / rest, 1) ** _THREAD_GAIN
        return max(nvdec, software) + _SHARE_SECONDS * (for_nvdec + for_cores)

    taken = len(gops) if engines else 0
    if engines and cores:
        taken = min(range(len(gops) + 1), key=seconds)
    for_nvdec, for_cores = counts(taken)
    shares = [DecoderFrames(gop.frames, 1, True) for gop in _joined(gops[:taken], for_nvdec)]
    for gop in _joined(gops[taken:], for_cores):
        threads = math.ceil(max(cores, 1) * gop.packets / (ends[-1] - ends[taken]))
        shares.append(DecoderFrames(gop.frames, threads, False))
    return shares


def _worthwhile_shares(seconds: float) -> int:
    """N shares take about seconds / N + N * _SHARE_SECONDS, which is least at this N."""
    return max(round(math.sqrt(seconds / _SHARE_SECONDS)), 1)


def _joined(gops: list[Gop], count: int) -> list[Gop]:
    """`count` groups of about equal work. The GOPs come longest first."""
    groups = gops[:count]
    for gop in gops[len(groups) :]:
        least = min(range(len(groups)), key=lambda place: groups[place].packets)
        frames, packets = groups[least]
        groups[least] = Gop(np.union1d(frames, gop.frames), packets + gop.packets)
    return groups
