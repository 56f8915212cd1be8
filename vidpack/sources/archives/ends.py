"""Knowing an archive by its end, for parts whose start is lost and whose names don't tell.

Numbered files are often no archive at all, so each test needs a structure that chance can't give.
"""

import contextlib
import os
import re
import struct
import zlib
from typing import BinaryIO

from vidpack.sources.archives.tar import BLOCK, USUAL_RECORD, is_tar, member_size

_TAIL_BYTES = 2**19
_MOST_BYTES_SEARCHED = 2**28
_TAR_END = bytes(2 * BLOCK)
_PROGRAMS = b"#!", b"\x7fELF", b"MZ"
_ZIP_END_MARK, _IN_ZIP64 = b"PK\x05\x06\0\0\0\0", 0xFFFFFFFF
_ZIP_END = struct.Struct("<12xIIH")
"""The directory's size and start, and the length of the comment that follows."""
_BZIP2_END = f"{0x177245385090:048b}"
# A gzip ends in the tar's size, a multiple of 512, of which any last zeros are stripped here.
_GZIP_END = re.compile(b"\0[%b].{0,2}\\Z" % re.escape(bytes(range(0, 256, 2))), re.DOTALL)
_GZIP_END_BYTES, _FEWEST_RANDOM_BYTES = 8, 256
# The first byte of a deflate block whose own codes include the longest match, as zeros need.
_LONG_BLOCK = re.compile(rb"[\xec\xed]")
_MOST_SHORT_BLOCK_BYTES, _FIXED_CODES, _WINDOW = 2048, 1, bytes(2**15)


def ends_an_archive(stream: BinaryIO) -> bool:
    """Whether this ends as a zip or a tar does, and is no installer that carries one."""
    stream.seek(0)
    if (head := stream.read(BLOCK)).startswith(_PROGRAMS):
        return False
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(size - _TAIL_BYTES, 0))
    tail = stream.read(_TAIL_BYTES)
    # Some tars pad even a compressed stream with zeros.
    if not (used := len(tail.rstrip(b"\0"))):
        return False
    return (
        _ends_zip(tail, size if any(head) else 0)
        or _ends_xz(tail[:used])
        or _ends_bzip2(tail[:used])
        or _ends_gzipped_tar(tail[:used])
        or (size < _TAIL_BYTES and _ends_small_gzipped_tar(tail))
        or (tail.endswith(_TAR_END) and _ends_tar(stream, size, size - len(tail) + used))
    )


def _ends_zip(tail: bytes, size: int) -> bool:
    """Whether it is the end of a zip longer than `size`, and not a whole one after other data."""
    end = tail[at:] if (at := tail.rfind(_ZIP_END_MARK)) >= 0 else b""
    if len(end) < _ZIP_END.size:
        return False
    length, start, comment = _ZIP_END.unpack_from(end)
    is_longer: bool = start == _IN_ZIP64 or start + length + len(end) > size
    return is_longer and len(end) - _ZIP_END.size == int(comment)


def _ends_xz(tail: bytes) -> bool:
    checksum = zlib.crc32(tail[-8:-2]).to_bytes(4, "little")
    return tail.endswith(b"YZ") and tail[-12:-8] == checksum


def _ends_bzip2(tail: bytes) -> bool:
    """Its end mark comes before a checksum, at any bit."""
    return _BZIP2_END in f"{int.from_bytes(tail[-11:]):088b}"


def _ends_gzipped_tar(tail: bytes) -> bool:
    """A gzip has no end mark, so this looks for a last block, which may start at any bit."""
    if not _GZIP_END.search(tail[-4:]):
        return False
    bits = int.from_bytes(tail, "little")
    for shift in range(8):
        data = memoryview((bits >> shift).to_bytes(len(tail), "little"))
        near_end = range(len(data))[-_MOST_SHORT_BLOCK_BYTES:]
        starts = [at for at in near_end if data[at] >> 1 & 3 == _FIXED_CODES]
        starts += [found.start() for found in _LONG_BLOCK.finditer(data)]
        if any(_inflates_to_tar_end(data[start:]) for start in starts):
            return True
    return False


def _ends_small_gzipped_tar(rest: bytes) -> bool:
    """Even the last block's start may be lost, which leaves only the size of the tar.

    Bytes that don't compress are near random, and one such file in ten million ends in such a size.
    """
    sizes = range(USUAL_RECORD, 8 * _TAIL_BYTES, USUAL_RECORD)
    stated = int.from_bytes(rest[-4:], "little")
    is_size = stated in sizes and _FEWEST_RANDOM_BYTES <= len(rest) < stated
    return is_size and len(zlib.compress(rest)) > 0.9 * len(rest)


def _inflates_to_tar_end(data: memoryview) -> bool:
    """Zeros stand in for the earlier bytes that the block refers to."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS, _WINDOW)
    with contextlib.suppress(zlib.error):
        text = inflater.decompress(data, 16 * _TAIL_BYTES)
        # One byte more may be left, since the bits were shifted.
        is_last = inflater.eof and len(inflater.unused_data) <= _GZIP_END_BYTES + 1
        return is_last and text.endswith(_TAR_END)
    return False


def _ends_tar(stream: BinaryIO, size: int, used: int) -> bool:
    """Whether the last header's member reaches the final zeros, which begin at `used`."""
    first = max(size - _MOST_BYTES_SEARCHED, size % BLOCK)
    for stop in range(size, first, -_TAIL_BYTES):
        stream.seek(start := max(stop - _TAIL_BYTES, first))
        data = stream.read(stop - start)
        for at in reversed(range(0, len(data), BLOCK)):
            if data.startswith(b"ustar", at + 257) and is_tar(header := data[at : at + BLOCK]):
                return used <= start + at + BLOCK + member_size(header) <= size - len(_TAR_END)
    return False
