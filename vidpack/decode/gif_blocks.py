"""A GIF's chain of blocks. Where it breaks, FFmpeg drops frames without an error."""

from pathlib import Path
from typing import BinaryIO

from vidpack.decode.container import CUT_SHORT

_HEADER_BYTES, _HEADER_FLAGS = 13, 10
_IMAGE_HEADER_BYTES, _IMAGE_FLAGS = 9, 8
_EXTENSION, _IMAGE, _TRAILER = b"!", b",", b";"
_MOST_STRAY_BYTES = 4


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
        # Some writers put zeros before the trailer, where they cost no frame.
        is_whole = (mark + file.read(_MOST_STRAY_BYTES)).lstrip(b"\0").startswith(_TRAILER)
    return None if is_whole else f"its data is corrupt at byte {end:,}"


def _skip_palette(file: BinaryIO, flags: int) -> None:
    if flags & 0x80:
        _take(file, 3 * 2 ** ((flags & 7) + 1))


def _take(file: BinaryIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise EOFError
    return data
