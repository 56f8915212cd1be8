"""The formats of archive. A new one implements `Format`, and joins `format_of`."""

import functools
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from typing import Any, BinaryIO, NamedTuple

from vidpack.errors import VideoError
from vidpack.file import File
from vidpack.lfs import LFS_POINTER
from vidpack.sources.archives import parquet
from vidpack.sources.archives.ends import ends_an_archive
from vidpack.sources.archives.listing import ArchiveListing
from vidpack.sources.archives.members import ZEROS, Cut, Member, TextLimit
from vidpack.sources.archives.parts import JoinedFile
from vidpack.sources.archives.tar import (
    BLOCK,
    compressed_members,
    damage_as_cut,
    decompressor,
    is_tar,
    tar_members,
)
from vidpack.sources.archives.zip import is_last_part, zip_members
from vidpack.sources.kinds import Search, suffix_of

NO_ARCHIVE = "it is neither a tar nor a zip"
NOT_ARCHIVES = NO_ARCHIVE, "it is not a tar", "it is not a zip", ZEROS, LFS_POINTER
"""The faults of a file that may never have been an archive."""
NO_START = "its start is lost"
_ZSTD_MARK = b"\x28\xb5\x2f\xfd"
_BAD_PARQUET = "it is cut short, damaged or not Parquet: download it again"


class Context(NamedTuple):
    """What the listings of all of a source's archives share."""

    search: Search
    limit: TextLimit
    stop: threading.Event
    stored_names: Collection[str]
    """The non-ASCII names in the paths of the dataset's videos."""


class Opened(NamedTuple):
    file: File
    raw: BinaryIO
    head: bytes
    size: int


class Format(ABC):
    def lack(self) -> str | None:
        """What must be installed before such a file can be read."""
        return None

    @abstractmethod
    def is_compressed(self, head: bytes) -> bool:
        """Whether only reading in order is fast, in a file with these first bytes."""

    @abstractmethod
    def members(self, archive: Opened, context: Context) -> Iterator[Member]:
        """Gives those that can be used, and then raises `Cut` if there were more."""

    @abstractmethod
    def decompressed(self, raw: BinaryIO, head: bytes) -> Any:
        """The stream in which the members' offsets count, if the file `is_compressed`."""

    def passed_over(self, listing: ArchiveListing) -> Counter[str]:
        """What the archive adds to the counts of files that are no videos."""
        return listing.passed_over


class _TarOrZip(Format):
    """The bytes tell which, because downloads are often misnamed."""

    def is_compressed(self, head: bytes) -> bool:
        return bool(decompressor(head))

    def members(self, archive: Opened, context: Context) -> Iterator[Member]:
        file, raw, head, size = archive
        search, limit, stop, stored_names = context
        checked = functools.partial(limit.checked, file=file, size=size)
        if self.is_compressed(head):
            yield from checked(compressed_members(self.decompressed(raw, head), raw, search, stop))
        elif is_tar(head):
            for member in checked(tar_members(raw, search)):
                if member.offset + member.size > size:
                    raise Cut("it is cut short", member.name)
                yield member
        elif head.startswith(b"PK"):
            yield from zip_members(raw, size, search, checked, stored_names)
        elif is_last_part(raw, size):
            first = str(file).rpartition("/")[2].rpartition(".")[0] + ".z01"
            raise Cut(f"its part {first} is missing: download it")
        elif head.startswith(_ZSTD_MARK):
            raise Cut("it is compressed with zstd, which vidpack can't read")
        elif isinstance(file, JoinedFile) and has_lost_its_start(file):
            raise Cut(NO_START)
        else:
            raise Cut(ZEROS if head and not any(head) else NO_ARCHIVE)

    def decompressed(self, raw: BinaryIO, head: bytes) -> Any:
        decompress = decompressor(head)
        return decompress(raw) if decompress else raw


class _Parquet(Format):
    def lack(self) -> str | None:
        mend = "pip install 'vidpack[parquet]'"
        return None if find_spec("pyarrow") else f"videos in Parquet files need pyarrow: {mend}"

    def is_compressed(self, head: bytes) -> bool:
        return True

    def members(self, archive: Opened, context: Context) -> Iterator[Member]:
        """Even the whole videos of a damaged file are left out: they would lack their labels."""
        try:
            with damage_as_cut():
                return iter(list(parquet.parquet_members(archive.raw, context.stop)))
        except Cut:
            raise Cut(_BAD_PARQUET) from None

    def decompressed(self, raw: BinaryIO, head: bytes) -> Any:
        return parquet.VideosEndToEnd(raw)

    def passed_over(self, listing: ArchiveListing) -> Counter[str]:
        """Its table is a member that vidpack made. A file without videos is passed over itself."""
        return Counter({".parquet": -1 if listing.folders else int(not listing.fault)})


def format_of(name: str) -> Format:
    return _Parquet() if suffix_of(name) == "parquet" else _TarOrZip()


def head_of(raw: BinaryIO) -> bytes:
    """The first bytes of a stream that is at its start, and stays there."""
    head = raw.read(BLOCK)
    raw.seek(0)
    return head


def starts_an_archive(file: File) -> bool:
    try:
        with file.open() as stream:
            head = stream.read(BLOCK)
    except (OSError, VideoError):
        return False
    return bool(decompressor(head)) or is_tar(head) or head.startswith(b"PK")


def has_lost_its_start(parts: JoinedFile) -> bool:
    """Whether the parts end an archive, which is not simply the last of them."""
    try:
        with parts.open() as stream:
            return ends_an_archive(stream) and not starts_an_archive(parts.files[-1])
    except (OSError, VideoError, ValueError):
        return False
