"""The only step of a scan that touches a full-size picture.

It is integer arithmetic on the luma plane as it is stored, so a GPU can give the same numbers.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

GRID = 48, 64
FINE_GRID = 192, 256
GRID_TAPS = 4
SEGMENTS = 8
SEGMENT_TAPS = 16
COMB_BANDS = 48
COMB_STEP = 8


class Luma(NamedTuple):
    """The format of a luma plane. Its values lie in the low `depth` bits."""

    width: int
    height: int
    depth: int = 8
    full_range: bool = False


class Detail(NamedTuple):
    """The sums that bars, sharpness and combing need, which are taken once a second."""

    fine: Array  # FINE_GRID
    rows: Array  # height x SEGMENTS
    columns: Array  # width x SEGMENTS
    zigzags: Array  # how many run down, how many run across, and how many vertical steps there are


@functools.lru_cache(maxsize=64)
def spread(count: int, size: int) -> Array:
    """The middles of `count` equal parts of `size` pixels."""
    return (2 * np.arange(count) + 1) * size // (2 * count)


@functools.lru_cache(maxsize=64)
def _starts(count: int, size: int) -> Array:
    return np.arange(count) * size // count


def fine_taps(height: int) -> int:
    return -(-height // FINE_GRID[0])


def _band_sums(luma: Array, count: int, taps: int) -> Array:
    """Spreads `count` times `taps` rows evenly, and adds up each `taps` of them."""
    first, *others = spread(count * taps, len(luma)).reshape(count, taps).T
    # One row of each band at a time stays in the CPU's cache.
    sums: Array = luma[first].astype(np.uint16 if luma.itemsize == 1 else np.uint32)
    for rows in others:
        sums += luma[rows]
    return sums


def cell_sums(luma: Array, shape: tuple[int, int] = GRID, taps: int = GRID_TAPS) -> Array:
    """Each cell's sum over all of its columns in `taps` evenly spread rows."""
    width = luma.shape[1]
    bands = _band_sums(luma, shape[0], taps)
    if luma.itemsize == 1 and not width % shape[1]:
        # A matrix product is several times faster, and float32 holds these sums exactly.
        cells = bands.astype(np.float32).reshape(-1, width // shape[1])
        return np.asarray(cells @ np.ones(cells.shape[1], np.float32), np.uint32).reshape(shape)
    return np.add.reduceat(bands, _starts(shape[1], width), axis=1, dtype=np.uint32)


def detail_sums(luma: Array, depth: int = 8) -> Detail:
    return Detail(
        cell_sums(luma, FINE_GRID, fine_taps(len(luma))),
        _band_sums(luma.T, SEGMENTS, SEGMENT_TAPS).T.astype(np.uint32),
        _band_sums(luma, SEGMENTS, SEGMENT_TAPS).T.astype(np.uint32),
        _count_zigzags(luma, COMB_STEP << (depth - 8)),
    )


def _count_zigzags(luma: Array, step: int) -> Array:
    height, width = luma.shape
    if min(height, width) < 5:
        return np.zeros(3, np.uint32)
    tops = spread(COMB_BANDS, height - 4)
    bands = luma[np.arange(5)[:, None] + tops].astype(np.int16 if luma.itemsize == 1 else np.int32)
    down, sideways = np.diff(bands, axis=0), np.diff(bands[0], axis=1)
    up, low = (down > step)[:, :, :-4], (down < -step)[:, :, :-4]
    across = (
        [steps[:, n : width - 4 + n] for n in range(4)]
        for steps in (sideways > step, sideways < -step)
    )

    def zigzags(up: Array | list[Array], low: Array | list[Array]) -> int:
        found = up[0] & low[1] & up[2] & low[3] | low[0] & up[1] & low[2] & up[3]
        return int(np.count_nonzero(found))

    steps = np.count_nonzero(up[0] | low[0])
    return np.array([zigzags(up, low), zigzags(*across), steps], np.uint32)


def levels(sums: Array, count: Array | int, picture: Luma) -> Array:
    """Sums of `count` pixels as mean levels, from 0 for black to 255 for white."""
    unit = 1 << (picture.depth - 8)
    black, span = (0, 256 * unit - 1) if picture.full_range else (16 * unit, 219 * unit)
    scaled = sums.astype(np.float32)
    scaled *= np.asarray(255 / span / count, np.float32)
    scaled -= np.float32(black * 255 / span)
    return np.clip(scaled, 0, 255, out=scaled)


def cell_levels(sums: Array, taps: int, picture: Luma) -> Array:
    widths = np.diff(_starts(sums.shape[-1], picture.width), append=picture.width)
    return levels(sums, np.maximum(widths, 1) * taps, picture)


def halve(pictures: Array) -> Array:
    rows = pictures[:, ::2].astype(np.uint16) + pictures[:, 1::2]
    halved: Array = ((rows[:, :, ::2] + rows[:, :, 1::2] + 2) >> 2).astype(np.uint8)
    return halved
