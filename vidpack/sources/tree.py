"""Finding the videos in a tree of folders, on a disk or in a bucket."""

import contextlib
import errno
import functools
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from pathlib import PurePosixPath
from typing import NamedTuple

from vidpack.errors import UsageError, VideoError, VidpackError
from vidpack.file import UNREACHABLE, File, Stamp
from vidpack.sources import NoVideosError, Source, by_count
from vidpack.sources.archives.formats import has_lost_its_start, starts_an_archive
from vidpack.sources.archives.members import MOST_CLASS_BYTES, class_text
from vidpack.sources.archives.parts import JoinedFile, Parts, find_parts, joined_stamp
from vidpack.sources.archives.search import ArchiveSearch, Candidate
from vidpack.sources.found import Found, sample_key
from vidpack.sources.frames import FrameFolder, find_series, summed_up
from vidpack.sources.kinds import (
    ARCHIVE_OR_PARQUET,
    ARCHIVE_SUFFIX,
    ARCHIVES,
    FRAMES,
    IMAGE_SUFFIXES,
    LEFTOVERS,
    SIDECAR_SUFFIXES,
    VIDEO_SUFFIXES,
    VIDEOS,
    Search,
    kind_of,
    leftovers,
    sidecar_key,
    suffix_of,
)
from vidpack.sources.video import Video, VideoFile
from vidpack.storage import Location
from vidpack.storage.packed import PackedLocation

_SIDECAR_WITH_A_WORD = re.compile(r"(.+)\.[A-Za-z]\w*\.(\w+)")
_READING_THREADS = 16
_MPEG_MARK = b"\0\0\1\xba"


class FolderFiles(NamedTuple):
    """The files that lie directly in one folder, without the hidden ones."""

    prefix: str
    """The folder's path and a slash, or "" for the top."""
    names: Collection[str]
    stamp: Callable[[str], Stamp]
    """Gives a file's stamp by its name, but only until the walk moves on to the next folder."""


@dataclass(frozen=True)
class Tree(ABC):
    """Files by relative path. Like a File, it can be hashed and sent to another process."""

    top: str
    """An absolute path or a URL, with a slash at its end."""

    @abstractmethod
    def file(self, path: str) -> File: ...

    @abstractmethod
    def listing(self, prefix: str) -> FolderFiles:
        """One folder as it is now. Raises OSError if it is out of reach."""


@dataclass(frozen=True)
class LooseFrames(FrameFolder):
    """A frame folder whose images are files of a tree."""

    tree: Tree
    prefix: str
    pattern: str
    rate: Fraction
    digest: str
    numbers: tuple[int, ...] = ()

    def __str__(self) -> str:
        return (self.tree.top + self.prefix).rstrip("/")

    def images(self) -> Sequence[File]:
        names = find_series(self.tree.listing(self.prefix).names, self.pattern).names
        if not names:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return [self.tree.file(self.prefix + name) for name in names]

    def stamp(self, *, uncached: bool = False) -> Stamp:
        try:
            with self.reading:
                listing = self.tree.listing(self.prefix)
                names = find_series(listing.names, self.pattern).names
                stamps = list(map(listing.stamp, names))
        except OSError:
            return UNREACHABLE
        return summed_up(names, stamps, self.rate)[0] if names else UNREACHABLE


class TreeSource(Source):
    """Decides which files and folders are videos. A subclass lists them."""

    def __init__(self, given: Location, root: Location, tree: Tree, *, is_folder: bool) -> None:
        super().__init__(root, is_one_video=not is_folder)
        self._name, self.tree = str(given), tree
        self.search: Search = Search()
        """After `find_videos`, its `read` has the kinds of video that were taken."""
        self._archives: dict[str, Candidate] = {}
        self._loose: dict[str, Stamp] = {}
        self._found = Found()
        self._only_archive: str | None = None
        self._sidecars: dict[str, str] = {}
        self._class_files: list[str] = []

    def __str__(self) -> str:
        return self._name

    def gone(self, cause: str | None) -> VidpackError:
        return VidpackError(
            f"{self} went away during the run ({cause}): bring it back, and run the same "
            "command again"
        )

    @abstractmethod
    def walk(self) -> Iterator[FolderFiles]:
        """Lists each folder once, or only INPUT if that is a file. It also fills in `unseen`."""

    def video(self, path: str) -> Video:
        found = self._found.videos.get(path)
        return found[0] if found else VideoFile(self.tree.file(path))

    @property
    def warnings(self) -> list[str]:
        own = self._found.warnings(timed_by_numbers=self.search.timed_by_numbers)
        return [*super().warnings, *own]

    @property
    def failures(self) -> dict[str, str]:
        return self._found.failures | super().failures

    def lacks(self, path: str) -> bool:
        """A video that this run's options only hide is not lacking, so it is never pruned."""
        is_outside = self._only_archive and self._archive_of(path) != self._only_archive
        is_hidden = path in self.unseen or path in self._found.not_taken
        return not (is_outside or is_hidden) and super().lacks(path)

    def is_frame_folder(self, path: str) -> bool:
        return path in self._found.videos and self.video(path).is_rate_assumed

    def as_unpacked(self) -> dict[str, str]:
        inside = ((path, self._archive_of(path)) for path in self._found.videos)
        return {
            path: archive[: archive.rfind("/") + 1] + path[len(archive) + 1 :]
            for path, archive in inside
            if archive and archive != path
        }

    def member_classes(self) -> dict[str, str]:
        return self._found.classes_of(self.videos)

    def sidecars(self, path: str) -> list[File]:
        is_folder = suffix_of(path) not in VIDEO_SUFFIXES and not self.is_one_video
        stems = [path if is_folder else path.rpartition(".")[0] or path]
        if self.is_one_video:
            self._note_sidecars(self.tree.listing(""))
        elif not is_folder and path in self._found.videos:
            stems.append(sample_key(path))
        files: list[File] = []
        for end in SIDECAR_SUFFIXES:
            # yt-dlp writes a.info.json.
            keys = [[f"{stem}{word}.{end}" for stem in stems] for word in ("", ".info")]
            named = [
                file for own in keys if (file := next(filter(None, map(self._sidecar, own)), None))
            ]
            files += named or [
                file for key in dict.fromkeys(keys[0]) for file in self._worded.get(key, ())
            ]
        return files

    @functools.cached_property
    def _worded(self) -> dict[str, list[File]]:
        """WebDataset's members such as a.meta.json, under a.json, unless a.meta is a video."""
        videos, worded = self._found.videos, defaultdict(list)
        taken = {path if self.is_frame_folder(path) else path.rpartition(".")[0] for path in videos}
        for key, file in self._found.sidecars.items():
            stem, found = key.rpartition(".")[0], _SIDECAR_WITH_A_WORD.fullmatch(key)
            if found and stem not in taken:
                worded[f"{found[1]}.{found[2]}"].append(file)
        return worded

    def packed_tables(self) -> list[str]:
        return [f"{archive}/{name}" for archive, own in self._found.tables.items() for name in own]

    def location(self, path: str) -> Location:
        archive = self._archive_of(path)
        if not archive or isinstance(outer := self.root / archive, PackedLocation):
            return self.root / path
        key = PurePosixPath(path[len(archive) + 1 :])
        return PackedLocation(outer, key, self._found.tables.get(archive, {}))

    def _sidecar(self, key: str) -> File | None:
        loose = self._sidecars.get(key)
        return self.tree.file(loose) if loose else self._found.sidecars.get(key)

    def _note_sidecars(self, listing: FolderFiles) -> None:
        paths = (listing.prefix + n for n in listing.names if suffix_of(n) in SIDECAR_SUFFIXES)
        self._sidecars.update((sidecar_key(path), path) for path in paths)

    def find_videos(self, search: Search) -> None:
        self.search, archives = search, self._archives
        for listing in self.walk():
            self._take(listing)
        found = self._found
        frames = found.videos or found.doubts or found.stills
        held = {VIDEOS: self._loose, FRAMES: frames, ARCHIVES: archives}
        if search.may_widen and not any(map(held.get, search.read)):
            self.search = search = search._replace(read=search.read.union(filter(held.get, held)))
        if FRAMES not in search.read:
            self._found = found = Found(not_taken={*found.not_taken, *found.videos})
        if VIDEOS not in search.read:
            self.passed_over.update(map(kind_of, self._loose))
            found.not_taken.update(self._loose)
            self._loose = {}
        if self.is_one_video and archives:
            self.is_one_video, self._only_archive = False, min(archives)
        if ARCHIVES in search.read:
            self.unseen = {path: why for path, why in self.unseen.items() if path not in archives}
            ArchiveSearch(self, search, found).run(dict(sorted(archives.items())))
        else:
            for path, (_, _, parts) in archives.items():
                self.passed_over.update(map(kind_of, parts.names if parts else [path]))
            self.unseen, self._archives = dict.fromkeys(archives) | self.unseen, {}
        videos = self._loose | {path: stamp for path, (_, stamp) in found.videos.items()}
        unwanted = set(leftovers(videos))
        self.videos = {path: videos[path] for path in sorted(videos) if path not in unwanted}
        self.passed_over[LEFTOVERS] = len(unwanted)
        self._read_class_files()
        self.passed_over += found.passed_over
        if not self.videos:
            raise (UsageError if self.warnings else NoVideosError)(self._no_videos())
        if search.refuses_doubts and (doubt := next(found.unread_images(), None)):
            raise UsageError(f"{doubt}; or give --frame-pattern '*' to go on without them")

    def _read_class_files(self) -> None:
        """Reads the loose .cls files that belong to videos, as an unpacked shard has them."""
        samples = set(map(sample_key, self.videos)) if self._class_files else set()
        paths = [path for path in self._class_files if sample_key(path) in samples]
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            for path, text in zip(paths, pool.map(self._class_in, paths), strict=True):
                if text is not None:
                    self._found.classes[path.rpartition(".")[0]] = text
                    self.passed_over[".cls"] -= 1

    def _class_in(self, path: str) -> str | None:
        """None for a file that is too large to be a class."""
        try:
            with self.tree.file(path).open() as stream:
                data = stream.read(MOST_CLASS_BYTES + 1)
            return class_text(data, self.search.encoding) if len(data) <= MOST_CLASS_BYTES else None
        except UnicodeError:
            raise UsageError(f"{path} can't be read as text: give its --encoding") from None
        except (OSError, VideoError) as error:
            raise UsageError(f"{path} can't be read ({error}): restore or remove it") from None

    def _take(self, listing: FolderFiles) -> None:
        prefix, names, stamp = listing
        if self.is_one_video and self._take_given_part(min(names)):
            return
        images, archives, others = [], [], []
        for name in names:
            if (suffix := suffix_of(name)) in IMAGE_SUFFIXES and not self.is_one_video:
                images.append(name)
                self.passed_over[f".{suffix}"] += 1
            elif suffix not in VIDEO_SUFFIXES and ARCHIVE_OR_PARQUET.search(name):
                self._archives[prefix + name] = Candidate(
                    self.tree.file(prefix + name), stamp(name)
                )
                archives.append(name)
            elif self.is_one_video or (
                suffix in VIDEO_SUFFIXES and not self._is_module(prefix + name)
            ):
                self._loose[prefix + name] = stamp(name)
            else:
                others.append(name)
        # a.zip.264 and a.zip.265 look like raw videos, but after a.zip.263 they are parts.
        starts = [name[:-1] for name in others if name.endswith(".263")]
        later = [start + digit for start in starts for digit in "45" if start + digit in names]
        joined: set[str] = set()
        for parts in find_parts(others + later, archives):
            self._take_parts(listing, parts)
            joined.update(parts.names)
        self.passed_over.update(kind_of(name) for name in others if name not in joined)
        labels = [name for name in others if suffix_of(name) == "cls"]
        self._class_files += [prefix + name for name in labels]
        if images:
            self._take_images(listing, images, labels)
        if self.search.takes_sidecars:
            self._note_sidecars(listing)

    def _is_module(self, path: str) -> bool:
        """Go, Fortran and Linux also write .mod files. A camcorder's .MOD needs no check."""
        if path.endswith(".mod") and path not in self.search.stored:
            with contextlib.suppress(OSError, VideoError), self.tree.file(path).open() as stream:
                return stream.read(len(_MPEG_MARK)) != _MPEG_MARK
        return False

    def _take_parts(self, listing: FolderFiles, parts: Parts) -> None:
        file, prefix = self._joined(listing, parts), listing.prefix
        self._archives[prefix + parts.whole] = Candidate(file, joined_stamp(file.listed), parts)
        for name in parts.names:
            self._loose.pop(prefix + name, None)

    def _joined(self, listing: FolderFiles, parts: Parts) -> JoinedFile:
        files = tuple(self.tree.file(listing.prefix + name) for name in parts.names)
        stamps = tuple(map(listing.stamp, parts.names))
        return JoinedFile(self.tree.top + listing.prefix + parts.whole, files, stamps)

    def _take_given_part(self, name: str) -> bool:
        """If INPUT is one part of an archive, it stands for all of them."""
        if suffix_of(name) != "zip" and (
            ARCHIVE_SUFFIX.search(name) or not any(find_parts([name], ()))
        ):
            return False
        try:
            beside = self.tree.listing("")
        except OSError:
            return False
        archives = [each for each in beside.names if suffix_of(each) == "zip"]
        for parts in find_parts(beside.names, archives):
            if name not in parts.names:
                continue
            file = self._joined(beside, parts)
            if not parts.is_bare or starts_an_archive(file) or has_lost_its_start(file):
                self._take_parts(beside, parts)
                return True
        return False

    def _take_images(self, listing: FolderFiles, names: list[str], labels: list[str]) -> None:
        prefix, search, found = listing.prefix, self.search, self._found
        path = prefix[:-1] or os.path.basename(os.path.abspath(str(self)))
        has_videos = VIDEOS in search.read and self._loose
        if FRAMES not in search.read and (has_videos or not search.may_widen):
            found.not_taken.add(path)
            return
        pattern, rate = search.frame_pattern, search.frame_rate
        series = found.accept(path, find_series(names, pattern), labels, search)
        if series.doubt and set(map(sample_key, labels)).intersection(map(sample_key, names)):
            found.hints.append(f"if {path} is an unpacked WebDataset shard, give its .tar file")
        if frames := series.names:
            stamp, digest = summed_up(frames, list(map(listing.stamp, frames)), rate)
            video = LooseFrames(self.tree, prefix, pattern, rate, digest, series.numbers)
            found.videos[path] = video, stamp
            found.passed_over[kind_of(frames[0])] -= len(frames)

    def _archive_of(self, path: str) -> str | None:
        while path and path not in self._archives:
            path = path.rpartition("/")[0]
        return path or None

    def _no_videos(self) -> str:
        sought = {
            VIDEOS: f"names that end in {', '.join(sorted(VIDEO_SUFFIXES))}, in any letter case, "
            "and are not hidden",
            FRAMES: "folders of two or more images that are numbered alike"
            + (f" and match {glob}" if (glob := self.search.frame_pattern) != "*" else ""),
            ARCHIVES: "tar, zip and Parquet files with videos or frame folders inside",
        }
        search, counts = self.search, self.passed_over
        kinds = [kind for kind in sought if search.may_widen or kind in search.read]
        texts = [*self.warnings[:2], *self._found.hints[:1]]
        texts.append(f"looked for {', and for '.join(sought[kind] for kind in kinds)}")
        texts += [f"found {by_count(counts)}"] if counts else []
        if others := [kind for kind in sought if kind not in kinds and counts]:
            texts.append(f"--read can add {' and '.join(others)}")
        return f"there are no videos in {self} or below it: " + "; ".join(texts)


def unreadable_warning(what: str, error: OSError) -> str:
    return f"{what} can't be read ({error.strerror}), so any videos in it are passed over"
