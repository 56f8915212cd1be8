"""Listing a zip from its directory, or from its members' own headers if it is cut short."""

import functools
import io
import itertools
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import BinaryIO
from zipfile import ZipInfo

from vidpack.errors import VideoError
from vidpack.sources.archives.members import (
    DEFLATE64,
    EXPANDS,
    LINK,
    ZIP_HEADER,
    ZIP_MARK,
    Cut,
    Member,
    MemberStream,
    as_link,
    expands_too_far,
    with_text,
    zip_header,
)
from vidpack.sources.kinds import MOST_NAME_LENGTH, Search
from vidpack.text import decode_text

_IS_ENCRYPTED, _SIZES_FOLLOW = 0x1, 0x8
_IN_ZIP64, _ZIP64_EXTRA = 0xFFFFFFFF, 0x0001
_BLOCK_BYTES = 2**16
_IS_UTF8 = 0x800
_UNICODE_PATH = 0x7075
_DOS_CODE_PAGES = "cp437", "cp850", "cp866"
_SPANNED_MARK, _DIRECTORY_MARK, _END_MARK = b"PK\x07\x08", b"PK\x01\x02", b"PK\x05\x06"
_END_BYTES, _WRAP = 22, 2**32
_ENTRY = struct.Struct("<28x3H4xI4x")
"""Of a directory entry: the lengths of its name, extra field and comment, and its attributes."""
_MOST_BYTES_AROUND_A_MEMBER = 2**18


def zip_members(
    stream: BinaryIO,
    size: int,
    search: Search,
    checked: Callable[[Iterable[Member]], Iterator[Member]],
    stored_names: Collection[str],
) -> Iterator[Member]:
    """The files and links. All of them go through `checked` before any text is read."""
    stream.seek(0)
    # A spanned zip's directory counts from the start of each part, so the headers are read instead.
    is_spanned = stream.read(len(_SPANNED_MARK)) == _SPANNED_MARK
    directory = None if is_spanned else _directory(stream, size)
    infos, is_last_cut, is_whole = directory or [], False, directory is not None
    if directory is None:
        infos, end = _from_headers(stream, len(_SPANNED_MARK) * is_spanned, size)
        stream.seek(end or 0)
        is_last_cut = end is None
        is_whole = is_spanned and stream.read(len(_DIRECTORY_MARK)) == _DIRECTORY_MARK
        if is_whole:
            _add_modes(stream, end or 0, infos)
    names = _member_names(infos, search.encoding, stored_names)
    members = []
    for number, info in enumerate(infos[:-1] if is_last_cut else infos):
        if not (name := names[number]).endswith("/"):
            where = info.file_size, info.header_offset, number
            members.append(Member(name, *where, info.CRC, info.compress_type, _fault(info)))
    targeted = (_with_target(stream, each) if each.fault == LINK else each for each in members)
    for member in list(checked(targeted)):
        yield with_text(member, functools.partial(_read, stream, member), search)
    if not is_whole:
        raise Cut("it is cut short", names[-1] if is_last_cut else None)


def is_last_part(stream: BinaryIO, size: int) -> bool:
    """Whether this is the .zip of a spanned zip, whose other parts end in .z01, .z02 and so on."""
    stream.seek(max(size - _END_BYTES, 0))
    end = stream.read(_END_BYTES)
    return end.startswith(_END_MARK) and any(end[4:6])


def _directory(stream: BinaryIO, size: int) -> list[ZipInfo] | None:
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        # zipfile reports a failed read as a bad file, so read again to raise the real error.
        stream.seek(max(size - _BLOCK_BYTES, 0))
        stream.read(_BLOCK_BYTES)
        return None
    infos = archive.infolist()
    if infos and infos[0].header_offset > 0 and infos[0].header_offset % _WRAP == 0:
        _unwrap_offsets(infos, archive.start_dir)
    # In a cut zip, zipfile may find the directory of a member that is itself a zip, such as a .npz.
    stream.seek(0)
    has_first_member = stream.read(len(ZIP_MARK)) == ZIP_MARK
    return None if has_first_member and all(info.header_offset for info in infos) else infos


def _add_modes(stream: BinaryIO, start: int, infos: Sequence[ZipInfo]) -> None:
    """Only the directory, which begins at `start`, says which members are links."""
    by_name = {_bytes_of(info): info for info in infos}
    stream.seek(start)
    while len(entry := stream.read(_ENTRY.size)) == _ENTRY.size and entry[:4] == _DIRECTORY_MARK:
        name_bytes, extra_bytes, comment_bytes, attributes = _ENTRY.unpack(entry)
        if info := by_name.get(stream.read(name_bytes + extra_bytes + comment_bytes)[:name_bytes]):
            info.external_attr = attributes


def _with_target(stream: BinaryIO, link: Member) -> Member:
    """A link's bytes are the path that it leads to."""
    try:
        return as_link(link, posixpath.dirname(link.name), _read(stream, link, MOST_NAME_LENGTH))
    except Cut:
        return link


def _unwrap_offsets(infos: Sequence[ZipInfo], directory_start: int) -> None:
    """Without zip64, as macOS has written large zips, the offsets start again at each 4 GiB."""
    end = 0
    for info in infos:
        info.header_offset = end + (info.header_offset - end) % _WRAP
        end = info.header_offset + info.compress_size
    if not 0 <= directory_start - end < _MOST_BYTES_AROUND_A_MEMBER:
        raise Cut("it has a member over 4 GiB without zip64: unpack it, or pack it with zip64")


def _fault(info: ZipInfo) -> str | None:
    if stat.S_ISLNK(info.external_attr >> 16):
        return LINK
    if info.flag_bits & _IS_ENCRYPTED:
        return "its zip is encrypted: unpack it with its password"
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, DEFLATE64):
        return f"its zip packs it by method {info.compress_type}, which is not deflate: unpack it"
    return EXPANDS if expands_too_far(info.file_size, info.compress_size) else None


def _read(stream: BinaryIO, member: Member, count: int) -> bytes:
    try:
        return io.BufferedReader(MemberStream(stream, member)).read(count)
    except VideoError:
        raise Cut("it is damaged") from None


def _from_headers(stream: BinaryIO, position: int, size: int) -> tuple[list[ZipInfo], int | None]:
    """The members up to the cut, and where they end: None if the cut goes through the last."""
    infos = list[ZipInfo]()
    while header := zip_header(stream, position):
        flags, method, crc, packed, full, name_bytes, extra_bytes = header
        name = stream.read(name_bytes).decode("utf-8" if flags & _IS_UTF8 else "cp437", "replace")
        info = ZipInfo(name)
        info.header_offset, info.flag_bits, info.compress_type = position, flags, method
        info.extra = stream.read(extra_bytes)
        wide = _extra_field(info.extra, _ZIP64_EXTRA)
        wide_sizes = struct.unpack_from("<QQ", wide) if len(wide) >= 16 else None
        start = position + ZIP_HEADER.size + name_bytes + extra_bytes
        if wide_sizes and _IN_ZIP64 in (packed, full):
            full, packed = wide_sizes
        end = start + packed
        if flags & _SIZES_FOLLOW:
            if not (found := _descriptor(stream, start, is_wide=bool(wide_sizes))):
                return [*infos, info], None
            crc, packed, full, end = found
        if end > size:
            return [*infos, info], None
        info.CRC, info.compress_size, info.file_size = crc, packed, full
        infos.append(info)
        position = end
    if not infos:
        raise Cut("it is not a zip")
    return infos, position


def _descriptor(stream: BinaryIO, start: int, *, is_wide: bool) -> tuple[int, int, int, int] | None:
    """Finds the descriptor after a member's bytes, and returns its CRC, its sizes and its end.

    The bytes may hold the descriptor's mark too, so the packed size must match its position.
    """
    layout = struct.Struct("<4xIQQ" if is_wide else "<4xIII")
    for position in itertools.count(start, _BLOCK_BYTES):
        stream.seek(position)
        if len(block := stream.read(_BLOCK_BYTES + layout.size)) < layout.size:
            break
        at = -1
        while 0 <= (at := block.find(b"PK\x07\x08", at + 1)) <= len(block) - layout.size:
            crc, packed, full = layout.unpack_from(block, at)
            if packed == position + at - start:
                return crc, packed, full, position + at + layout.size
    return None


def _member_names(
    infos: Sequence[ZipInfo], encoding: str | None, stored_names: Collection[str]
) -> list[str]:
    """`stored_names` are the non-ASCII names in the paths of the dataset's videos."""
    names = [_utf8_name(info) for info in infos]
    if unknown := [_bytes_of(i) for i, name in zip(infos, names, strict=True) if name is None]:
        try:
            _, encoding = decode_text(b"\n".join(unknown), encoding, _DOS_CODE_PAGES)
            decoded = (name.decode(encoding) for name in unknown)
            names = [next(decoded) if name is None else name for name in names]
        except UnicodeError:
            names = []
    # After decoding, since a backslash's byte can be half of a Japanese or Chinese character.
    found = [name.replace("\\", "/") for name in names if name is not None]
    if stored_names:
        # A dataset that stored these names as cp437 keeps them, or it would get the videos twice.
        as_cp437 = [_plain_name(info).replace("\\", "/") for info in infos]
        if not (non_ascii_names(as_cp437) - non_ascii_names(found)).isdisjoint(stored_names):
            return as_cp437
    if len(found) < len(infos):
        raise Cut("its members' names can't be read as text: give their --encoding")
    return found


def non_ascii_names(paths: Iterable[str]) -> set[str]:
    names = (name for path in paths if not path.isascii() for name in path.split("/"))
    return {name for name in names if not name.isascii()}


def _extra_field(extra: bytes, wanted: int) -> bytes:
    """The data of the extra field of this kind, or no bytes if there is none."""
    start = 0
    while start + 4 <= len(extra):
        kind, size = struct.unpack_from("<HH", extra, start)
        if kind == wanted:
            return extra[start + 4 : start + 4 + size]
        start += 4 + size
    return b""


def _bytes_of(info: ZipInfo) -> bytes:
    name = info.orig_filename.partition("\0")[0]
    return name.encode("utf-8" if info.flag_bits & _IS_UTF8 else "cp437")


def _utf8_name(info: ZipInfo) -> str | None:
    """Linux and macOS write UTF-8 without saying so, and other tools put it in an extra field."""
    name, field = _bytes_of(info), _extra_field(info.extra, _UNICODE_PATH)
    is_current = len(field) > 5 and field.startswith(struct.pack("<BI", 1, zlib.crc32(name)))
    return _as_utf8(field[5:] if is_current else name)


def _plain_name(info: ZipInfo) -> str:
    return _as_utf8(name := _bytes_of(info)) or name.decode("cp437")


def _as_utf8(name: bytes) -> str | None:
    try:
        return name.decode()
    except UnicodeError:
        return None
