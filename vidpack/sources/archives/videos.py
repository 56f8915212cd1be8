"""The files and videos inside an archive, which are read where they lie."""

import contextlib
import errno
import io
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import BinaryIO, NamedTuple

from vidpack.errors import VideoAccessError, VideoError
from vidpack.file import UNREACHABLE, File, Span, Stamp, Tick
from vidpack.sources.archives.formats import format_of, head_of
from vidpack.sources.archives.members import Member, MemberStream, pack, unpack
from vidpack.sources.frames import FrameFolder, summed_up
from vidpack.sources.kinds import derived_stamp
from vidpack.sources.video import Video, VideoFile


class Archive(NamedTuple):
    file: File
    stamp: Stamp
    """The stamp that it had when it was listed."""
    is_compressed: bool
    """Whether only reading in order is fast, as in a compressed tar."""
    copy: str | Exception | None = None
    """The scratch file that holds one video's members, or the reason why it couldn't be made."""

    def open(self, opened: contextlib.ExitStack) -> BinaryIO:
        """The stream in which the members' offsets count. Closing `opened` closes it."""
        if isinstance(self.copy, str):
            return opened.enter_context(open(self.copy, "rb"))
        raw = opened.enter_context(self.file.open())
        if not self.is_compressed:
            return raw
        stream: BinaryIO = format_of(str(self.file)).decompressed(raw, head_of(raw))
        return opened.enter_context(stream)

    def stamp_of(self, member: Member) -> Stamp:
        """Derived from the archive's stamp, since many tools give all members the same time."""
        return derived_stamp(member.size, self.stamp.mtime_ns, f"{self.stamp} {member.number}")

    def require_unchanged(self) -> None:
        """The offsets hold only for the archive as it was listed, or for a copy made from that."""
        if isinstance(self.copy, Exception):
            raise self.copy.with_traceback(None)
        if self.copy:
            return
        if (now := self.file.stamp()) == UNREACHABLE:
            self.file.open().close()  # This raises the error that says why.
        elif now != self.stamp:
            raise OSError(errno.ESTALE, "its archive has changed since it was listed")


@dataclass(frozen=True)
class MemberFile(File):
    archive: Archive
    member: Member
    is_image: bool = False
    """A frame folder checks once, for all its images, that the archive is unchanged."""

    def __str__(self) -> str:
        return f"{self.archive.file}/{self.member.name}"

    def open(self) -> BinaryIO:
        if self.member.fault:
            raise VideoError(self.member.fault)
        if self.member.text is not None:
            return io.BytesIO(self.member.text.encode("latin-1"))
        if not self.is_image:
            self.archive.require_unchanged()
        opened = contextlib.ExitStack()
        try:
            stream = MemberStream(self.archive.open(opened), self.member, opened.close)
        except BaseException:
            opened.close()
            raise
        return io.BufferedReader(stream)

    def read_spans(self, spans: Sequence[Span]) -> Generator[bytes, None, None]:
        member, size, offset = self.member, self.member.size, self.member.offset
        if member.fault or member.crc is not None or self.archive.is_compressed:
            return super().read_spans(spans)
        self.archive.require_unchanged()
        inside = [Span(offset + start, max(min(count, size - start), 0)) for start, count in spans]
        return self.archive.file.read_spans(inside)

    def stamp(self, *, uncached: bool = False) -> Stamp:
        now = self.archive.file.stamp(uncached=uncached)
        return now if now == UNREACHABLE else self.archive._replace(stamp=now).stamp_of(self.member)

    def explain(self, error: OSError) -> VideoAccessError:
        return self.archive.file.explain(error)


def end_to_end(members: Iterable[Member], start: int) -> Iterator[Member]:
    """The members with their offsets in a copy. Those that can't be read take no room there."""
    for member in members:
        yield member._replace(offset=start)
        start += 0 if member.fault else member.size


@dataclass(frozen=True)
class PackedVideo(VideoFile):
    file: MemberFile

    @property
    def archive(self) -> Archive:
        return self.file.archive

    def members(self) -> Sequence[Member]:
        return [self.file.member]

    def read_from(self, copy: str | Exception, start: int) -> Video:
        member = self.file.member._replace(offset=start)
        return replace(self, file=MemberFile(self.archive._replace(copy=copy), member))

    def fingerprint(self, tick: Tick = lambda: None) -> str | None:
        return self.file.member.fingerprint or super().fingerprint(tick)

    def partial_fingerprint(self, size: int) -> str:
        return self.file.member.partial_fingerprint or super().partial_fingerprint(size)


@dataclass(frozen=True)
class PackedFrames(FrameFolder):
    archive: Archive
    folder: str
    packed_images: bytes
    rate: Fraction
    digest: str
    numbers: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.archive.file}/{self.folder}".rstrip("/")

    def members(self) -> Sequence[Member]:
        return unpack(self.packed_images)

    def read_from(self, copy: str | Exception, start: int) -> Video:
        moved = pack(end_to_end(self.members(), start))
        return replace(self, archive=self.archive._replace(copy=copy), packed_images=moved)

    def images(self) -> Sequence[File]:
        self.archive.require_unchanged()
        return [MemberFile(self.archive, member, is_image=True) for member in self.members()]

    def stamp(self, *, uncached: bool = False) -> Stamp:
        with self.reading:
            now = self.archive.file.stamp(uncached=uncached)
        return now if now == UNREACHABLE else stamp_and_digest(now, self.members(), self.rate)[0]

    def explain(self, error: OSError) -> VideoAccessError:
        with self.reading:
            return self.archive.file.explain(error)


Packed = PackedVideo | PackedFrames
"""`read_from` gives the same video in a copy that has its members `end_to_end` from `start` on."""


def stamp_and_digest(archive: Stamp, images: Sequence[Member], rate: Fraction) -> tuple[Stamp, str]:
    """The stamp and digest of a frame folder, given the stamp of its archive."""
    names = [f"{image.number} {image.name}" for image in images]
    stamps = [Stamp(image.size, archive.mtime_ns) for image in images]
    return summed_up([*names, str(archive.size)], stamps, rate)
