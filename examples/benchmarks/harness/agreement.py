"""Checks that a peer made the same clips as vidpack."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray

from .machine import core_count
from .peers import Gate
from .peers.recipe import CLIP_BYTES, CLIP_SHAPE, SCALE, SEQ, SIDE, Clip, clips_file, frames_file


@dataclass(frozen=True)
class Reference:
    """What is kept of vidpack's dataset, so that it can be deleted before a peer runs."""

    frames: NDArray[np.int64]  # by video, clip and position
    clips: list[Clip]  # of distinct video n, clip n modulo its number of clips


@dataclass(frozen=True)
class Agreement:
    """The worst clip's figures, in 8-bit levels."""

    mean: float | None = None
    percentile_99: float | None = None
    fault: str | None = None


def read_reference(dataset: Path, videos: int, distinct: int) -> Reference:
    frames = np.asarray(zarr.open_array(dataset / "frames", mode="r")[:]).reshape(videos, -1, SEQ)
    clips = zarr.open_array(dataset / "clips", mode="r")
    per_video = frames.shape[1]
    rows = [v * per_video + n % per_video for n, v in enumerate(_last_repeats(videos, distinct))]
    return Reference(frames, [np.asarray(clips[row]) for row in rows])


def _last_repeats(videos: int, distinct: int) -> list[int]:
    """Each distinct video's last turn, when a fault of a reused decoder would show."""
    return [range(first, videos, distinct)[-1] for first in range(min(distinct, videos))]


def difference(ours: Clip, theirs: Clip, block: int) -> tuple[float, float]:
    """The mean and the 99th percentile, in 8-bit levels."""
    levels = (theirs - ours) / SCALE
    if block > 1:
        levels = levels.reshape(-1, block, SIDE // block, block).mean(axis=(1, 3))
    levels = np.abs(levels)
    return float(levels.mean()), float(np.percentile(levels, 99))


def compare(reference: Reference, output: Path, videos: int, gate: Gate) -> Agreement:
    """Frame numbers and sizes of every video, and the pixels of a clip of each distinct one."""
    for video in range(videos):
        expected = reference.frames[video].tolist()
        try:
            if json.loads(frames_file(output, video).read_text()) != expected:
                return Agreement(fault=f"other frame numbers in video {video}")
            if clips_file(output, video).stat().st_size != len(expected) * CLIP_BYTES:
                return Agreement(fault=f"clips of another size for video {video}")
        except FileNotFoundError:
            return Agreement(fault=f"no clips for video {video}")

    def measure(number: int, video: int) -> tuple[float, float]:
        offset = number % reference.frames.shape[1] * CLIP_BYTES
        theirs = np.memmap(clips_file(output, video), np.float32, "r", offset, CLIP_SHAPE)
        return difference(reference.clips[number], theirs, gate.block)

    chosen = _last_repeats(videos, len(reference.clips))
    with ThreadPoolExecutor(core_count()) as pool:
        figures = np.array(list(pool.map(measure, range(len(chosen)), chosen)))
    # Written so that a NaN fails.
    within = figures <= (gate.mean, gate.percentile_99)
    failed = [video for video, both in zip(chosen, within, strict=True) if not both.all()]
    mean, percentile_99 = figures.max(axis=0).tolist()
    return Agreement(mean, percentile_99, f"other pixels in videos {failed}" if failed else None)
