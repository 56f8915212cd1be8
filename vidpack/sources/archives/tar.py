"""Listing a tar. A compressed one can be listed only by decompressing all of it.

`tarfile` is not used: it is slower, takes a cut for the end, and reads headers of any size.
"""

import bz2
import contextlib
import functools
import gzip
import hashlib
import itertools
import lzma
import posixpath
import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, BinaryIO

from vidpack.errors import UsageError
from vidpack.file import END_BYTES, fingerprint_of, fingerprint_of_ends
from vidpack.sources.archives.members import (
    EXPANDS,
    ZEROS,
    Cut,
    Member,
    as_link,
    expands_too_far,
    with_text,
)
from vidpack.sources.kinds import VIDEO_SUFFIXES, Search, suffix_of

FAILS_CHECKSUM = "it fails its checksum, so any of its videos may be damaged: get it again"
PADDED = "it ends in zeros where the dataset has more of it: get it again"
"""The cause of a cut at zeros that `tar -b` may have written. It counts only if videos are gone."""
BLOCK = 512
_ZEROS = bytes(BLOCK)
_MOST_HEADER_BYTES = 4 * 2**20
_END_MARK, USUAL_RECORD = 2 * BLOCK, 20 * BLOCK
# Any number of zeros is the padding of some record size, so only usual sizes count as padding.
_ROUND_NUMBERS = (digit * unit for digit in range(1, 11) for unit in (1000, 10_000))
_OTHER_RECORDS = [blocks * BLOCK for blocks in (126, *_ROUND_NUMBERS, *(2**n for n in range(19)))]
_OTHER_RECORDS += [mebibytes * 2**20 for mebibytes in range(1, 128)]
# Small records would explain most zeros in a short tar, so they count only in a longer one.
_SMALL_RECORDS = [digit * unit * BLOCK for digit in range(1, 11) for unit in (1, 10, 100)]
_FEWEST_SMALL_RECORDS = 10
_MAY_BE_PADDED = f"{ZEROS}, or if `tar -b` padded it so, pack it without -b"
UNUSUAL_ENDS = PADDED, _MAY_BE_PADDED
_USED_KEYS = b"path", b"linkpath", b"size", b"GNU.sparse.name"
_HAS_HOLES = b"GNU.sparse."
_FILES, _HARD_LINK, _SYMLINK, _SPARSE = b"0\x007", b"1", b"2", b"S"
_LONG_NAME, _LONG_LINK, _PAX, _GLOBAL_PAX = b"L", b"K", b"xX", b"g"
_WITHOUT_BYTES = b"123456"
"""Links, devices, folders and pipes have no bytes, whatever size their headers state."""
_IS_SPARSE = "it is stored as a sparse file: unpack it"
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_READ_BYTES = 2**20
_MOST_BYTES_SKIPPED = 4 * 2**30


def is_tar(head: bytes) -> bool:
    """Whether a header's checksum holds. Some old tars summed its bytes as signed."""
    block = head[:BLOCK]
    try:
        stated = int(block[148:156].strip(b"\0 "), 8)
    except ValueError:
        return False
    blanked = block[:148] + b" " * 8 + block[156:]
    return len(block) == BLOCK and (
        stated == sum(blanked) or stated == sum(struct.unpack(f"{BLOCK}b", blanked))
    )


@contextlib.contextmanager
def damage_as_cut() -> Iterator[None]:
    """Turns the errors that damaged bytes cause into a Cut. A failed read stays an OSError."""
    try:
        yield
    except UsageError:
        raise
    except EOFError:
        raise Cut("it is cut short") from None
    except (zlib.error, lzma.LZMAError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        is_late = isinstance(error, gzip.BadGzipFile) and "CRC" in str(error)
        raise Cut(FAILS_CHECKSUM if is_late else "it is damaged") from None


def tar_members(stream: BinaryIO, search: Search) -> Iterator[Member]:
    """The files and links. `stream` only moves forwards, and is at each one's bytes in turn."""
    position, overrides, read = 0, dict[bytes, bytes](), functools.partial(_read, stream)
    start, kind = 0, b""
    for number in itertools.count():
        stream.seek(position)
        if (block := _read(stream, BLOCK)) == _ZEROS:
            if not position or kind in _LONG_NAME + _LONG_LINK + _PAX:
                raise Cut(ZEROS)
            zeros, block = _pass_zeros(stream)
            _require_end(position - start, zeros, is_last=not block)
            if not block:
                return
            start = position = position + zeros  # Another tar is joined on, as by cat.
        if not is_tar(block):
            raise Cut("it is damaged" if position else "it is not a tar")
        kind, size, position = block[156:157], member_size(block), position + BLOCK
        if kind in _LONG_NAME + _LONG_LINK + _PAX + _GLOBAL_PAX:
            if size > _MOST_HEADER_BYTES:
                raise Cut(f"a name or header is over the limit of {_MOST_HEADER_BYTES >> 20} MiB")
            overrides |= _overrides(kind, _read(stream, size))
        else:
            size = 0 if kind in _WITHOUT_BYTES else int(overrides.get(b"size", size))
            if size < 0:
                raise ValueError
            has_map = kind == _SPARSE and block[482]
            while has_map:
                has_map, position = _read(stream, BLOCK)[504], position + BLOCK
            if kind in _FILES + _HARD_LINK + _SYMLINK + _SPARSE:
                member = Member(_name(block, overrides), size, position, number)
                yield with_text(_with_fault(member, block, overrides), read, search)
            overrides = {}
        position += -(-size // BLOCK) * BLOCK


def _pass_zeros(stream: BinaryIO) -> tuple[int, bytes]:
    """Counts the zeros, with the block just read. Also returns the block after them, if any."""
    for count in range(BLOCK, max(_OTHER_RECORDS) + 2 * _END_MARK, BLOCK):
        # Reading to the end also makes a decompressor compare its checksum.
        if (block := stream.read(BLOCK)) != _ZEROS:
            return (count, block) if block.strip(b"\0") else (count + len(block), b"")
    raise Cut(ZEROS)


def _require_end(used: int, zeros: int, *, is_last: bool) -> None:
    """Raises unless the zeros are a tar's end mark and padding. Others have replaced members."""

    def fills(record: int) -> bool:
        return zeros == _END_MARK + -(used + _END_MARK) % record

    if fills(USUAL_RECORD) or (is_last and zeros <= _END_MARK):
        return
    if not is_last:
        raise Cut("it goes on after zeros: get it again, or if it joins tars, give each on its own")
    small = [record for record in _SMALL_RECORDS if used >= _FEWEST_SMALL_RECORDS * record]
    raise Cut(PADDED if any(map(fills, _OTHER_RECORDS + small)) else _MAY_BE_PADDED)


def _read(stream: BinaryIO, count: int) -> bytes:
    if count < 0:
        raise ValueError
    if len(data := stream.read(count)) < count:
        raise EOFError
    return data


def member_size(block: bytes) -> int:
    if block[124] == 0x80:
        return int.from_bytes(block[125:136])
    return int(block[124:136].strip(b"\0 ") or b"0", 8)


def _overrides(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    """What a long-name or pax header says about the next member."""
    if kind in _LONG_NAME + _LONG_LINK:
        return {b"path" if kind == _LONG_NAME else b"linkpath": data.partition(b"\0")[0]}
    overrides, start = {}, 0
    while kind in _PAX and start < len(data) and data[start]:
        space = data.index(b" ", start)
        if (end := start + int(data[start:space])) <= space:
            raise ValueError
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        if key in _USED_KEYS:
            overrides[key] = value
        elif key.startswith(_HAS_HOLES):
            overrides[_HAS_HOLES] = value
        start = end
    return overrides


def _name(block: bytes, overrides: dict[bytes, bytes]) -> str:
    name = block[:100].partition(b"\0")[0]
    if block[345] and block[257:263] == b"ustar\0":
        name = block[345:500].partition(b"\0")[0] + b"/" + name
    name = overrides.get(b"GNU.sparse.name") or overrides.get(b"path") or name
    return name.decode(errors="surrogateescape")


def _with_fault(member: Member, block: bytes, overrides: dict[bytes, bytes]) -> Member:
    if (kind := block[156:157]) in _HARD_LINK + _SYMLINK:
        target = overrides.get(b"linkpath") or block[157:257].partition(b"\0")[0]
        folder = posixpath.dirname(member.name) if kind == _SYMLINK else ""
        return as_link(member, folder, target)
    is_sparse = kind == _SPARSE or _HAS_HOLES in overrides
    return member._replace(fault=_IS_SPARSE) if is_sparse else member


def decompressor(head: bytes) -> Callable[[BinaryIO], Any] | None:
    """The function that opens a file with these first bytes. None if it is not compressed."""
    found = (each for mark, each in _DECOMPRESSORS.items() if head.startswith(mark))
    return None if is_tar(head) else next(found, None)


def read_blocks(stream: BinaryIO, count: int, stop: threading.Event) -> Iterator[bytes]:
    """The next `count` bytes. They may take minutes, so setting `stop` raises CancelledError."""
    while count:
        if stop.is_set():
            raise CancelledError
        if not (block := stream.read(min(count, _READ_BYTES))):
            raise EOFError
        count -= len(block)
        yield block


def compressed_members(
    stream: BinaryIO, raw: BinaryIO, search: Search, stop: threading.Event
) -> Iterator[Member]:
    """Each member is given once all its bytes were read. `stream` decompresses `raw`."""
    for member in tar_members(stream, search):
        try:
            with damage_as_cut():
                whole = _read_through(member, stream, raw, stop) if member.text is None else member
        except Cut as cut:
            raise Cut(cut.cause, member.name) from None
        yield whole


def _read_through(member: Member, stream: BinaryIO, raw: BinaryIO, stop: threading.Event) -> Member:
    """The member with its fingerprints if it is a video, or with a fault if it expands too far."""
    is_video = suffix_of(member.name) in VIDEO_SUFFIXES
    start, count, digest, head, tail = raw.tell(), 0, hashlib.sha256(), b"", b""
    for block in read_blocks(stream, member.size, stop):
        count += len(block)
        if expands_too_far(count, raw.tell() - start):
            if member.size - count > _MOST_BYTES_SKIPPED:
                raise Cut(f"{member.name} is too large to pass, as {EXPANDS}")
            member = member._replace(fault=EXPANDS)
        if is_video:
            digest.update(block)
            head, tail = head or block[:END_BYTES], (tail + block[-END_BYTES:])[-END_BYTES:]
    if member.fault or not is_video:
        return member
    partial = fingerprint_of_ends(member.size, head, tail)
    return member._replace(fingerprint=fingerprint_of(digest), partial_fingerprint=partial)
