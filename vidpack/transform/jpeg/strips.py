"""Joins JPEGs into strips: tall JPEGs that hold several pictures, one below another.

nvJPEG makes four copies on the GPU for every JPEG, whatever its size. Thousands of them for each
batch hold up a model that shares the GPU. A restart marker puts a decoder in the state that it
begins a JPEG in, so scans that are joined by such markers give the pixels that they give alone.
"""

import itertools
import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.recipe.timeline import Integers
from vidpack.transform.jpeg.codec import BLOCK, FRAME_AT, SCAN_AT, SCAN_HEADER_AT, SIZE_AT

_MOST_PICTURES, _MOST_ROWS = 8, 8192
_LONGEST_RESTART_INTERVAL = 2**16 - 1
_BASELINE, _START_OF_SCAN, _RESTART_INTERVAL, _END = b"\xff\xc0", b"\xff\xda", 0xFFDD, b"\xff\xd9"
_RESTARTS = [bytes([0xFF, 0xD0 + n]) for n in range(8)]


class Strips(NamedTuple):
    """JPEGs that together hold every picture. A picture that joins no other is its own strip."""

    offsets: Integers
    lengths: Integers
    firsts: Integers
    """The number of each one's first picture."""


def join_jpegs(
    data: NDArray[np.uint8], offsets: Integers, lengths: Integers, spare: int
) -> tuple[Strips, int]:
    """Joins neighbours that have the same header. They must have passed `check_jpegs`.

    The strips are written to `data` from `spare` on, and are shorter than their JPEGs. In a strip,
    each picture takes a whole number of blocks. Also returns where the last strip ends.
    """
    view, strips, first = data.data, [], 0
    jpegs = [view[at : at + n] for at, n in zip(offsets.tolist(), lengths.tolist(), strict=True)]
    for header, group in itertools.groupby(jpegs, lambda jpeg: jpeg[:SCAN_AT].tobytes()):
        alike, most = list(group), _most_pictures(header)
        for start in range(0, len(alike), most):
            if len(own := alike[start : start + most]) == 1:
                strips.append((offsets[first], lengths[first], first))
            else:
                end = _write_strip(view, spare, header, own)
                strips.append((spare, end - spare, first))
                spare = end
            first += len(own)
    return Strips(*np.array(strips, np.int64).T.copy()), spare


def _blocks(header: bytes) -> tuple[int, int]:
    height, width = struct.unpack_from(">HH", header, SIZE_AT)
    return -(-height // BLOCK), -(-width // BLOCK)


def _most_pictures(header: bytes) -> int:
    if not (
        len(header) == SCAN_AT
        and header.startswith(_BASELINE, FRAME_AT)
        and header.startswith(_START_OF_SCAN, SCAN_HEADER_AT)
    ):
        return 1
    down, across = _blocks(header)
    if down * across > _LONGEST_RESTART_INTERVAL:
        return 1
    return max(min(_MOST_ROWS // (down * BLOCK), _MOST_PICTURES), 1)


def _write_strip(view: memoryview, at: int, header: bytes, jpegs: list[memoryview]) -> int:
    down, across = _blocks(header)
    parts: list[bytes | memoryview] = [
        header[:SIZE_AT],
        struct.pack(">H", len(jpegs) * down * BLOCK),
        header[SIZE_AT + 2 : SCAN_HEADER_AT],
        struct.pack(">HHH", _RESTART_INTERVAL, 4, down * across),
        header[SCAN_HEADER_AT:],
    ]
    for jpeg, marker in zip(jpegs, itertools.cycle(_RESTARTS)):
        parts += jpeg[SCAN_AT : -len(_END)], marker
    for part in [*parts[:-1], _END]:
        view[at : at + len(part)] = part
        at += len(part)
    return at
