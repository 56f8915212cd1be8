"""Listing a source's archives, and finding the videos and frame folders in them."""

import hashlib
import threading
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from vidpack.errors import UsageError, VideoError
from vidpack.file import File, Stamp
from vidpack.lfs import LFS_POINTER, is_lfs_pointer
from vidpack.sources import Source
from vidpack.sources.archives.formats import (
    NO_ARCHIVE,
    NO_START,
    NOT_ARCHIVES,
    Context,
    Opened,
    format_of,
    head_of,
)
from vidpack.sources.archives.listing import ArchiveListing, read_listing
from vidpack.sources.archives.members import LINK, Cut, Member, TextLimit, pack
from vidpack.sources.archives.parts import Parts
from vidpack.sources.archives.samples import frame_samples
from vidpack.sources.archives.tar import (
    FAILS_CHECKSUM,
    PADDED,
    UNUSUAL_ENDS,
    damage_as_cut,
)
from vidpack.sources.archives.videos import (
    Archive,
    MemberFile,
    PackedFrames,
    PackedVideo,
    stamp_and_digest,
)
from vidpack.sources.archives.zip import non_ascii_names
from vidpack.sources.found import Found
from vidpack.sources.frames import Series, find_series
from vidpack.sources.kinds import (
    ARCHIVE_OR_PARQUET,
    FRAMES,
    LONG_NAMES,
    SIDECAR_SUFFIXES,
    VIDEO_SUFFIXES,
    Search,
    is_table,
    kind_of,
    sidecar_key,
    suffix_of,
)

_VERSION = 7
_LISTING_THREADS = 8
_DEAD_LINK = "it needs a link that leads to no file in its archive"


class Candidate(NamedTuple):
    """A file whose name says that it is an archive, or may be one."""

    file: File
    stamp: Stamp
    parts: Parts | None = None


class ArchiveSearch:
    """Adds the videos of a source's archives to `found`."""

    def __init__(self, source: Source, search: Search, found: Found) -> None:
        self._source, self._search, self._found = source, search, found
        self._stored, names = sorted(search.stored), non_ascii_names(search.stored)
        self._context = Context(search, TextLimit(search), threading.Event(), names)
        self._cut: tuple[str, ...] = ()

    def run(self, files: Mapping[str, Candidate]) -> None:
        """Lists archives side by side, since listing mostly waits for storage or decompresses."""
        with ThreadPoolExecutor(_LISTING_THREADS) as pool:
            try:
                listings = pool.map(lambda path: self._list(path, *files[path][:2]), files)
                for path, listed in zip(files, listings, strict=True):
                    file, stamp, parts = files[path]
                    if isinstance(listed, VideoError):
                        self._pass_over(path, str(listed))
                    elif not parts or self._are_whole(path, parts, listed):
                        self._take(path, Archive(file, stamp, listed.is_compressed), listed)
            finally:
                # After an error or Ctrl-C, the other threads must not read on for minutes.
                self._context.stop.set()
        # In a cut archive, a video without a class may have lost its .cls file to the cut.
        if (found := self._found).classes and self._cut:
            for path in found.videos.keys() - found.classes_of(found.videos).keys():
                if f"{path}/".startswith(self._cut):
                    del found.videos[path]

    def _pass_over(self, path: str, cause: str) -> None:
        self._source.unseen[path] = f"the archive {path} is passed over: {cause}"

    def _are_whole(self, path: str, parts: Parts, listing: ArchiveListing) -> bool:
        """A missing part refuses the run, unless an existing dataset has none of its videos."""
        missing, is_archive = parts.missing, listing.fault not in NOT_ARCHIVES
        if listing.fault in (NO_ARCHIVE, NO_START):
            missing = missing or parts.before
        if parts.is_bare and not (listing.folders or is_archive or self._stored_in(path)):
            self._found.passed_over.update(map(kind_of, parts.names))
            hint = f"if {parts.names[0]} is a part of an archive, then {missing} is missing"
            self._found.hints += [hint] if missing else []
            return False
        # One whole archive may have a name such as backup-2024.
        if missing and (listing.fault or len(parts.names) > 1 or not parts.is_bare):
            cause = f"its part {missing} is missing: download it"
        elif not listing.fault or (listing.fault == PADDED and not parts.before):
            return True
        elif listing.fault in (NO_START, *NOT_ARCHIVES):
            cause = f"{listing.fault}: download {parts.names[0]} again"
        elif parts.before and listing.fault in UNUSUAL_ENDS:
            # A tar that has lost its start may begin at a member. Only its length then shows it.
            mend = "If not, join the parts with cat"
            cause = f"its length is unusual (is {parts.before} missing? {mend})"
        else:
            cause = f"{listing.fault} (is {parts.after} missing, or a part incomplete?)"
        if not self._stored or self._stored_in(path):
            raise UsageError(f"the archive {path} can't be joined, since {cause}")
        self._pass_over(path, cause)
        return False

    def _list(self, path: str, file: File, stamp: Stamp) -> ArchiveListing | VideoError:
        search = self._search
        key = ascii((_VERSION, path, *stamp, search.takes_sidecars, search.encoding))
        name = hashlib.sha256(key.encode()).hexdigest()[:32] + ".json.gz"
        if search.listings and (listing := read_listing(search.listings / name)):
            self._source.listings[name] = None
            return listing
        listing, links, format = ArchiveListing(), [], format_of(path)
        if lack := format.lack():
            self._found.hints.append(lack)
            return listing
        try:
            with file.open() as stream, damage_as_cut():
                if is_lfs_pointer(head := head_of(stream)):
                    raise Cut(LFS_POINTER)
                listing.is_compressed = format.is_compressed(head)
                for member in format.members(Opened(file, stream, head, stamp.size), self._context):
                    if member.fault == LINK:
                        links.append(member)
                    else:
                        listing.add(member, search)
        except Cut as cut:
            listing.end_at(cut)
        except OSError as error:
            return file.explain(error)
        except VideoError as error:
            return error
        listing.follow(links, search)
        self._source.listings[name] = listing.to_bytes()
        return listing

    def _take(self, path: str, archive: Archive, listing: ArchiveListing) -> None:
        for folder in listing.folders:
            self._take_folder(path, archive, listing, folder)
        self._found.passed_over.update(format_of(path).passed_over(listing))
        if inner := [*filter(ARCHIVE_OR_PARQUET.match, listing.passed_over)]:
            self._found.hints.append(f"{inner[0]} files in an archive are not read: unpack {path}")
        if listing.passed_over[LONG_NAMES]:
            self._found.failures[path] = "it has members whose names are too long"
        for name in listing.linked:
            if suffix_of(name) in VIDEO_SUFFIXES or name in listing.folders:
                self._found.failures[f"{path}/{name}".rstrip("/")] = _DEAD_LINK
        self._source.unseen.update((f"{path}/{name}".rstrip("/"), None) for name in listing.linked)
        if listing.fault and (listing.fault != PADDED or self._has_lost_videos(path)):
            self._cut += (f"{path}/",)
            given = "gives only what is whole" if listing.folders else "is passed over"
            given = "can't be trusted" if listing.fault == FAILS_CHECKSUM else given
            self._source.unseen[path] = f"the archive {path} {given}: {listing.fault}"

    def _stored_in(self, path: str) -> list[str]:
        """The dataset's videos of this archive."""
        stored = self._stored
        # "0" is the character after "/", so the slice has the paths inside the archive.
        own = stored[bisect_left(stored, f"{path}/") : bisect_left(stored, f"{path}0")]
        return own + [path] * (path in self._search.stored)

    def _has_lost_videos(self, path: str) -> bool:
        return any(video not in self._found.videos for video in self._stored_in(path))

    def _take_folder(
        self, path: str, archive: Archive, listing: ArchiveListing, folder: str
    ) -> None:
        search, found, members, images = self._search, self._found, {}, {}
        videos_before = len(found.videos)
        for member in listing.members(folder):
            if member.name in members:
                found.repeated.append(f"{path}/{member.name}")
            members[member.name] = member
        for name, member in members.items():
            is_sidecar, is_label_file = suffix_of(name) in SIDECAR_SUFFIXES, is_table(name, search)
            if is_sidecar:
                found.sidecars[sidecar_key(f"{path}/{name}")] = MemberFile(archive, member)
            if is_label_file:
                found.tables.setdefault(path, {})[name] = MemberFile(archive, member)
            if is_sidecar or is_label_file:
                found.passed_over[kind_of(name)] += 1
            elif member.text is not None:
                found.classes[f"{path}/{name}".rpartition(".")[0]] = member.text
            elif suffix_of(name) in VIDEO_SUFFIXES:
                packed = PackedVideo(MemberFile(archive, member))
                found.videos[f"{path}/{name}"] = packed, archive.stamp_of(member)
            else:
                images[name.rpartition("/")[2]] = member
        if not images:
            return
        video, series = f"{path}/{folder}".rstrip("/"), find_series(images, search.frame_pattern)
        are_thumbnails = FRAMES not in search.read and len(found.videos) > videos_before
        is_left_out = are_thumbnails or folder in listing.linked
        samples = {} if video in search.stored else frame_samples(listing, folder, members, series)
        # A cut may go through the last sample, and through any that reaches into that one.
        last = max(samples.values(), key=lambda own: own[-1].number, default=[])
        for key, own in samples.items():
            names = [each.name.rpartition("/")[2] for each in own]
            series = find_series(names, search.frame_pattern)
            may_be_cut = own[-1].number >= last[0].number and self._may_be_cut(
                listing, folder, f"{path}/{key}", [images[name] for name in series.names]
            )
            series = Series() if is_left_out or may_be_cut else series
            self._take_frames(path, archive, key, images, series, [])
        if not samples:
            frames = [images[name] for name in series.names]
            if is_left_out or self._may_be_cut(listing, folder, video, frames):
                series = Series()
            labels = _image_labels(listing, folder, members, series)
            self._take_frames(path, archive, folder, images, series, labels)
        found.passed_over.update(map(kind_of, images))

    def _may_be_cut(
        self, listing: ArchiveListing, folder: str, video: str, frames: list[Member]
    ) -> bool:
        if listing.fault != PADDED or not listing.may_be_cut(folder):
            return listing.may_be_cut(folder)
        return sum(frame.size for frame in frames) < self._search.stored.get(video, 0)

    def _take_frames(
        self,
        path: str,
        archive: Archive,
        name: str,
        images: dict[str, Member],
        series: Series,
        labels: list[str],
    ) -> None:
        """Moves the images of the series from `images` into a video."""
        video, rate = f"{path}/{name}".rstrip("/"), self._search.frame_rate
        series = self._found.accept(video, series, labels, self._search)
        if frames := [images.pop(each) for each in series.names]:
            stamp, digest = stamp_and_digest(archive.stamp, frames, rate)
            own = PackedFrames(archive, name, pack(frames), rate, digest, series.numbers)
            self._found.videos[video] = own, stamp


def _image_labels(
    listing: ArchiveListing, folder: str, names: Iterable[str], series: Series
) -> list[str]:
    """The .cls files of a folder, and the captions of a shard that has one for each image."""
    labels = [name.rpartition("/")[2] for name in names if suffix_of(name) == "cls"]
    # Captions count only at the top. In a subfolder they more likely describe a video's frames.
    suffixes = [end for end, count in listing.captions.items() if count >= len(series.names)]
    stems = [] if folder else [name.rpartition(".")[0] for name in series.names]
    return [stem + end for stem in stems for end in suffixes] + labels
