"""A folder of videos, or one video, on a mounted file system. Listing opens no file."""

import contextlib
import os
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

from vidpack.errors import UsageError, VideoAccessError, VideoError
from vidpack.file import UNREACHABLE, File, Span, Stamp
from vidpack.paths import on_disk, relative_name
from vidpack.sources import NoVideosError
from vidpack.sources.bucket import Bucket
from vidpack.sources.kinds import (
    ARCHIVE_OR_PARQUET,
    ARCHIVE_SUFFIX,
    ARCHIVES,
    IMAGE_SUFFIXES,
    SYSTEM_FOLDERS,
    VIDEO_SUFFIXES,
    Search,
    suffix_of,
)
from vidpack.sources.tree import FolderFiles, Tree, TreeSource, unreadable_warning
from vidpack.storage import Location
from vidpack.storage.bucket import BucketLocation
from vidpack.storage.packed import PackedLocation

_ANY_FOLDER = Stamp(0, 0)
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]*\Z")
_FILE_SUFFIXES = IMAGE_SUFFIXES | {"txt", "json", "jsonl", "csv", "tsv", "md"}

Identity = tuple[int, int]


@dataclass(frozen=True)
class LocalFile(File):
    path: str | Path

    def __str__(self) -> str:
        return str(self.path)

    def open(self) -> BinaryIO:
        # Opening a pipe would wait for a writer.
        if not S_ISREG(os.stat(self.path).st_mode):
            raise VideoError("it is not a regular file")
        return Path(self.path).open("rb")

    def read_spans(self, spans: Sequence[Span]) -> Generator[bytes, None, None]:
        with self.open() as stream:
            descriptor = stream.fileno()
            if hasattr(os, "posix_fadvise"):
                # The disk then fetches these spans, and no others, while the first is in use.
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
                for start, size in spans:
                    os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_WILLNEED)
            for start, size in spans:
                stream.seek(start)
                yield stream.read(size)

    def stamp(self, *, uncached: bool = False) -> Stamp:
        if not uncached:
            return _stamp(Path(self.path))
        try:
            # NFS answers a plain stat from its cache.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return UNREACHABLE
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        is_folder = S_ISDIR(status.st_mode)
        return _ANY_FOLDER if is_folder else Stamp(status.st_size, status.st_mtime_ns)

    def arrival_time(self) -> float:
        return os.stat(self.path).st_ctime

    def explain(self, error: OSError) -> VideoAccessError:
        if isinstance(error, FileNotFoundError) and os.path.islink(self.path):
            return VideoAccessError("it is a dangling link")
        return super().explain(error)


class LocalTree(Tree):
    def file(self, path: str) -> File:
        return LocalFile(self.top + path)

    def listing(self, prefix: str) -> FolderFiles:
        entries = os.scandir(self.top + prefix)
        files = {each.name: each for each in entries if each.name[0] != "." and not each.is_dir()}
        return FolderFiles(prefix, files, lambda name: _stamp(files[name]))


class Folder(TreeSource):
    """Follows links, but not into a folder that it is already inside, nor into `skipped`."""

    def __init__(self, given: Path, skipped: Path | None = None) -> None:
        self._given, self._skipped = given, skipped
        self._dangling: set[str] = set()
        self._identity = _identity(given) if given.is_dir() else None
        root = given if self._identity else given.parent
        tree = LocalTree(os.path.join(root.absolute(), ""))
        super().__init__(given, root, tree, is_folder=bool(self._identity))

    @property
    def unreadable(self) -> list[str]:
        """Leaves out dangling links that look like files, since a file can't be a class folder."""
        names = super().unreadable
        with_videos = {path.rpartition("/")[0] for path in self.videos} - {""} if names else set()

        def is_file(name: str) -> bool:
            is_beside_videos = name.rpartition("/")[0] in with_videos
            has_extension = bool(_EXTENSION.search(name)) and not ARCHIVE_SUFFIX.search(name)
            return suffix_of(name) in _FILE_SUFFIXES or (is_beside_videos and has_extension)

        links = self._dangling - self._archives.keys()
        return [name for name in names if not (name in links and is_file(name))]

    def walk(self) -> Iterator[FolderFiles]:
        if not self._identity:
            yield FolderFiles("", [self._given.name], lambda _: _stamp(self._given))
            return
        real, skipped = self._given.resolve(), self._skipped
        closed = [real, *real.parents, *([skipped] if skipped and skipped.exists() else [])]
        pending = [("", frozenset(map(_identity, closed)))]
        while pending:
            prefix, inside = pending.pop()
            try:
                folders = yield from self._scan(prefix)
            except OSError as error:
                if not prefix:
                    raise UsageError(f"{self} can't be read: {error.strerror}") from None
                self.unseen[prefix[:-1]] = unreadable_warning(f"the folder {prefix}", error)
                continue
            for name, identity in folders:
                if identity in inside:
                    self.unseen[prefix + name] = None
                else:
                    pending.append((f"{prefix}{name}/", inside | {identity}))
        self.require_present()

    def _scan(self, prefix: str) -> Generator[FolderFiles, None, list[tuple[str, Identity]]]:
        """Yields one folder's files, and returns its subfolders."""
        folders, files = [], {}
        # Through a descriptor, the kernel looks up one name for each file instead of a whole path.
        descriptor = os.open(self._given / prefix, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # A folder of mode 744 can be listed, but not entered.
            os.stat(".", dir_fd=descriptor)
            for entry in list(os.scandir(descriptor)):
                name = entry.name
                if name[0] == ".":
                    continue
                if name in SYSTEM_FOLDERS:
                    self.passed_over[f"{name} folder"] += 1
                    continue
                try:
                    if entry.is_dir() or (entry.is_symlink() and S_ISDIR(entry.stat().st_mode)):
                        folders.append((name, _identity(entry)))
                        continue
                except OSError as error:
                    # An entry with a video's name needs no warning: it is reported when it fails.
                    path, is_video = prefix + name, suffix_of(name) in VIDEO_SUFFIXES
                    self.unseen[path] = None if is_video else unreadable_warning(path, error)
                    self._dangling.add(path)
                files[name] = entry
            yield FolderFiles(prefix, files, lambda name: _stamp(files[name]))
        finally:
            os.close(descriptor)
        return folders

    def require_present(self) -> None:
        """Compares inodes, since an unmounted disk leaves an empty folder of the same name."""
        try:
            identity = _identity(self._given)
        except OSError as error:
            raise self.gone(error.strerror) from None
        if self._identity not in (None, identity):
            raise self.gone("another folder is in its place")


def discover(
    given: Location, skipped: Path | None = None, search: Search | None = None
) -> TreeSource:
    if not given.exists():
        raise UsageError(f"{given} does not exist: give a folder of videos, or one video")
    source = _source_of(given, skipped)
    source.find_videos(search or Search())
    return source


def _source_of(given: Location, skipped: Path | None = None) -> TreeSource:
    return Bucket(given) if isinstance(given, BucketLocation) else Folder(on_disk(given), skipped)


def through_archive(location: Location) -> Location:
    """The same location, with an archive in its path opened as a folder of label files."""
    if isinstance(location, PackedLocation):
        return location
    archive: Location = location
    while not (ARCHIVE_OR_PARQUET.search(archive.name) and archive.is_file()):
        if archive.parent == archive:
            return location
        archive = archive.parent
    source = _source_of(archive)
    with contextlib.suppress(NoVideosError):
        source.find_videos(Search(frozenset([ARCHIVES]), takes_tables=True))
    return source.location(relative_name(location, archive.parent) or archive.name)


def _identity(folder: Path | os.DirEntry[str]) -> Identity:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _stamp(path: Path | os.DirEntry[str]) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return UNREACHABLE
    return Stamp(status.st_size, status.st_mtime_ns)
