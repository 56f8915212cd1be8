"""The members of archives: what a listing records about each, their limits, and their bytes."""

import bisect
import functools
import io
import json
import os
import posixpath
import struct
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from vidpack.errors import UsageError, VideoError
from vidpack.file import File
from vidpack.sources.kinds import (
    LABEL_FILE,
    LARGE_SIDECAR,
    MOST_SIDECAR_BYTES,
    SIDECAR_SUFFIXES,
    TABLE_SUFFIXES,
    Search,
    suffix_of,
)
from vidpack.text import decode_text

MOST_EXPANSION, FREE_EXPANSION_BYTES = 100, 64 * 2**20
EXPANDS = (
    f"it expands to over {MOST_EXPANSION} times its packed size, which is refused beyond "
    f"{FREE_EXPANSION_BYTES // 2**20} MiB: unpack it if it is really a video"
)
ZEROS = "it has zeros where members should be, as an unfinished download has: get it again"
MOST_CLASS_BYTES, _MOST_TEXT_EXPANSION = 1024, 10
LINK = "it is a link"
ZIP_HEADER = struct.Struct("<4s2xHH4xIIIHH")
"""The mark, flags, method, CRC, packed size, full size, and lengths of the name and extra field."""
ZIP_MARK = b"PK\x03\x04"
DAMAGED = "its archive is damaged where it lies: get the archive again"
DEFLATE64 = 9
_BLOCK_BYTES = 2**16
# inflate64 has no limit on its output, and this much input gives at most about 30 MB.
_DEFLATE64_BLOCK_BYTES, _MOST_BYTES_IN_MEMORY = 2**10, 16 * 2**20
_BYTES_A_CHECKPOINT, _MOST_CHECKPOINTS = 2**20, 256


class Cut(Exception):  # noqa: N818
    """An archive is cut short or damaged, and can be read no further."""

    def __init__(self, cause: str, member: str | None = None) -> None:
        self.cause, self.member = cause, member
        """The name of the member that the cut goes through, if that is known."""


class Member(NamedTuple):
    name: str
    size: int
    offset: int
    """Where its bytes start in the decompressed tar, or where its header starts in the zip."""
    number: int
    """Its position among the archive's entries, which tells members of one name apart."""
    crc: int | None = None
    """Only a zip's members have one."""
    method: int = 0
    """The zip compression method. 0 means that the bytes are stored as they are."""
    fault: str | None = None
    """Why it can't be read."""
    text: str | None = None
    """The class in a .cls file, a sidecar or label file as Latin-1, or the target of a link."""
    fingerprint: str | None = None
    """Noted for a compressed tar's videos, so that planning a run need not decompress them."""
    partial_fingerprint: str | None = None


def pack(members: Iterable[Member]) -> bytes:
    """Shrinks members to a few bytes each, since an archive may have millions."""
    return zlib.compress(json.dumps(list(members)).encode(), 1)


def unpack(packed: bytes) -> list[Member]:
    return list(map(Member._make, json.loads(zlib.decompress(packed))))


def expands_too_far(size: int, packed: int) -> bool:
    return size > max(FREE_EXPANSION_BYTES, MOST_EXPANSION * packed)


def as_link(member: Member, folder: str, target: bytes) -> Member:
    path = posixpath.join(folder, target.decode(errors="surrogateescape"))
    return member._replace(fault=LINK, text=posixpath.normpath(path))


def with_text(member: Member, read: Callable[[int], bytes], search: Search) -> Member:
    """Adds the text of a .cls file, sidecar or label file, so that a rerun need not read it."""
    if not _is_text(member, search):
        return member
    if member.size > MOST_SIDECAR_BYTES:
        return member._replace(fault=LARGE_SIDECAR)
    if (data := read(member.size)) and not data[-4:].strip(b"\0"):
        raise Cut(ZEROS)
    if suffix_of(member.name) != "cls":
        return member._replace(text=data.decode("latin-1"))
    try:
        return member._replace(text=class_text(data, search.encoding))
    except UnicodeError:
        raise Cut(f"its {member.name} can't be read as text: give its --encoding") from None


def _is_text(member: Member, search: Search) -> bool:
    suffix = suffix_of(member.name)
    is_class = suffix == "cls" and member.size <= MOST_CLASS_BYTES
    is_sidecar = search.takes_sidecars and suffix in SIDECAR_SUFFIXES
    is_table = suffix in TABLE_SUFFIXES and member.size <= MOST_SIDECAR_BYTES
    return not member.fault and (
        is_class or is_sidecar or (is_table and bool(LABEL_FILE.search(member.name)))
    )


@functools.lru_cache(2**15)
def class_text(data: bytes, encoding: str | None) -> str:
    return decode_text(data, encoding)[0].lstrip("\ufeff").strip()


class TextLimit:
    """Limits the memory that members' names and texts take, for all archives together."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._excess: dict[str, int] = {}

    def checked(self, members: Iterable[Member], file: File, size: int) -> Iterator[Member]:
        """Passes the members on. It counts their stated sizes, so no text need have been read."""
        excess = -_MOST_TEXT_EXPANSION * size
        for member in members:
            is_text = _is_text(member, self._search)
            excess += len(member.name) + (member.size if is_text else len(member.text or ""))
            if excess > 0:
                self._excess[str(file)] = excess
                # A copy, because other threads are listing other archives.
                if sum(self._excess.copy().values()) > FREE_EXPANSION_BYTES:
                    raise UsageError(
                        f"the names and the .cls, .txt and .json members of {file} expand to over "
                        f"{_MOST_TEXT_EXPANSION} times its size, and the limit on that is "
                        f"{FREE_EXPANSION_BYTES // 2**20} MiB for all archives together: unpack "
                        "it, or take it out of INPUT"
                    )
            yield member


class MemberStream(io.RawIOBase):
    """A member's bytes in `stream`. A zip's member has its CRC checked if it is read in order."""

    def __init__(
        self, stream: BinaryIO, member: Member, on_close: Callable[[], None] = lambda: None
    ) -> None:
        self._stream, self._member, self._on_close = stream, member, on_close
        self._start = member.offset
        self._inflater: _Inflater | _Inflater64 | None = None
        self._position = self._checked = self._crc = 0
        if member.crc is not None:
            if not (header := zip_header(stream, member.offset)):
                raise VideoError(DAMAGED)
            self._start += ZIP_HEADER.size + sum(header[-2:])
        if member.method == DEFLATE64:
            self._inflater = _Inflater64(stream, self._start)
        elif member.method:
            self._inflater = _Inflater(stream, self._start, member.size)
        self._read = self._inflater.read if self._inflater else self._raw

    def _raw(self, start: int, most: int) -> bytes:
        self._stream.seek(self._start + start)
        return self._stream.read(most)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._inflater:
            self._inflater.close()
        self._on_close()
        super().close()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._member.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, member = self._position, self._member
        if (count := min(len(buffer), member.size - start)) <= 0:
            return 0
        if not (data := self._read(start, count)):
            raise VideoError(DAMAGED)
        buffer[: len(data)] = data
        self._position += len(data)
        if member.crc is not None and start == self._checked:
            self._crc, self._checked = zlib.crc32(data, self._crc), self._position
            if self._checked == member.size and self._crc != member.crc:
                raise VideoError(DAMAGED)
        return len(data)


def zip_header(stream: BinaryIO, offset: int) -> tuple[int, ...] | None:
    """The fields of ZIP_HEADER after the mark, or None if no member starts at `offset`."""
    stream.seek(offset)
    header = stream.read(ZIP_HEADER.size)
    is_header = len(header) == ZIP_HEADER.size and header.startswith(ZIP_MARK)
    return ZIP_HEADER.unpack(header)[1:] if is_header else None


class _Inflater:
    """Seeks in deflated bytes by keeping checkpoints of the decompressor's state."""

    def __init__(self, stream: BinaryIO, start: int, size: int) -> None:
        self._stream = stream
        self._spacing = max(_BYTES_A_CHECKPOINT, size // _MOST_CHECKPOINTS)
        self._made, self._taken, self._state = 0, start, zlib.decompressobj(-zlib.MAX_WBITS)
        self._checkpoints = [(0, start, self._state.copy())]

    def read(self, start: int, most: int) -> bytes:
        nearest = bisect.bisect(self._checkpoints, start, key=lambda each: each[0]) - 1
        made, taken, state = self._checkpoints[nearest]
        if not made <= self._made <= start:
            self._made, self._taken, self._state = made, taken, state.copy()
        while self._made < start:
            if not self._next(min(start - self._made, self._spacing)):
                return b""
        return self._next(most)

    def close(self) -> None:
        self._checkpoints.clear()

    def _next(self, most: int) -> bytes:
        if self._made >= self._checkpoints[-1][0] + self._spacing:
            self._checkpoints.append((self._made, self._taken, self._state.copy()))
        while not self._state.eof:
            if not (packed := self._state.unconsumed_tail):
                self._stream.seek(self._taken)
                packed = self._stream.read(_BLOCK_BYTES)
                self._taken += len(packed)
            try:
                data = self._state.decompress(packed, most)
            except zlib.error:
                raise VideoError(DAMAGED) from None
            if data or not packed:
                self._made += len(data)
                return data
        return b""


class _Input(threading.local):
    """inflate64 never lets go of an object that it is given, so it always gets the same one."""

    def __init__(self) -> None:
        self.block = bytearray(_DEFLATE64_BLOCK_BYTES)


_input = _Input()


class _Inflater64:
    """Seeks in Deflate64 by keeping what it has made, since its state can't be copied."""

    def __init__(self, stream: BinaryIO, start: int) -> None:
        import inflate64

        self._stream, self._taken, self._state = stream, start, inflate64.Inflater()
        self._made = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115

    def read(self, start: int, most: int) -> bytes:
        self._made.seek(0, os.SEEK_END)
        self._stream.seek(self._taken)
        while self._made.tell() < start + most and not self._state.eof:
            if not (packed := self._stream.read(_DEFLATE64_BLOCK_BYTES)):
                break
            self._taken += len(packed)
            try:
                _input.block[:] = packed.ljust(_DEFLATE64_BLOCK_BYTES, b"\0")
                self._made.write(self._state.inflate(_input.block))
            except ValueError:
                raise VideoError(DAMAGED) from None
        self._made.seek(start)
        return self._made.read(most)

    def close(self) -> None:
        self._made.close()
