"""A GIF's chain of blocks. Where it breaks, FFmpeg drops frames without an error."""

from pathlib import Path
from typing import BinaryIO

from vidpack.decode.container import CUT_SHORT

_HEADER_BYTES, _HEADER_FLAGS = 13, 10
_IMAGE_HEADER_BYTES, _IMAGE_FLAGS = 9, 8
_EXTENSION, _IMAGE, _TRAILER = b"!", b",", b";"
_SMALLEST_IMAGE_BYTES = 14


def gif_damage(path: Path) -> str | None:
    with path.open("rb") as file:
        try:
            _skip_palette(file, _take(file, _HEADER_BYTES)[_HEADER_FLAGS])
            while (mark := _take(file, 1)) in (_EXTENSION, _IMAGE):
                if mark == _IMAGE:
                    _skip_palette(file, _take(file, _IMAGE_HEADER_BYTES)[_IMAGE_FLAGS])
                _take(file, 1)
                while length := _take(file, 1)[0]:
                    _take(file, length)
        except EOFError:
            return CUT_SHORT
        end = file.tell()
        # Some writers put stray bytes before the trailer, too few to have been a frame.
        rest = mark + file.read(_SMALLEST_IMAGE_BYTES)
    is_whole = mark == _TRAILER or (_TRAILER in rest and len(rest) <= _SMALLEST_IMAGE_BYTES)
    return None if is_whole else f"its data is corrupt at byte {end:,}"


def _skip_palette(file: BinaryIO, flags: int) -> None:
    if flags & 0x80:
        _take(file, 3 * 2 ** ((flags & 7) + 1))


def _take(file: BinaryIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise EOFError
    return data
