"""`inspect --against`: whether two datasets can serve as a training and a validation set."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from vidpack.dataset.cache.source import is_frame_folder
from vidpack.dataset.formats import open_store
from vidpack.dataset.ledger import FAILED, Entry, Ledger, read_origin
from vidpack.dataset.store import Store
from vidpack.errors import DatasetError, UsageError, VideoError, VidpackError
from vidpack.file import is_partial
from vidpack.inspect.target import Facts, StoreTarget, Target
from vidpack.paths import is_url
from vidpack.run.remembered import made_with
from vidpack.sources import Source
from vidpack.sources.folder import discover
from vidpack.sources.kinds import DEFAULT_FRAME_RATE, VIDEOS, Search
from vidpack.sources.video import Video

WHOLE, ENDS, IMAGES = "whole", "ends", "images"
"""What a fingerprint covers: a whole file, its ends, or a frame folder's names and stamps."""
# For each kind of fingerprint, the kind that a copy may have without the two being equal.
_UNLIKE = {WHOLE: ENDS, ENDS: WHOLE, IMAGES: IMAGES}
_OUT_OF_REACH = "only the original files could tell, and they are out of reach or have changed"
_OTHER_FORM = "a frame folder can't be compared with the video files on the other side"
_EARLIER_VERSION = "the version of its file that gave its clips has no fingerprint"

Paths = dict[str, None]
"""An ordered set."""


def compare(target: Target, other: Target) -> Facts:
    ours, theirs = target.stored_rows("--against"), other.stored_rows("--against")
    if ours.comparable_as != theirs.comparable_as:
        raise UsageError(
            f"--against can't compare a {ours.comparable_as} with a {theirs.comparable_as}: give "
            "two of a kind"
        )
    found = _overlap(_Side(ours), _Side(theirs)) | ours.clashes_with(theirs)
    return {"path": str(theirs.path), "ok": not any(found.values()), **found}


@dataclass
class _Original:
    path: str
    fingerprint: str | None
    kind: str
    frames: int
    size: int | None
    """None if only a cache knew the size, and that cache is out of reach."""
    find: Callable[[], Video | None]

    @functools.cached_property
    def content(self) -> str | None:
        """A digest of all its bytes. None if the video is needed for that, and gone or changed."""
        if self.kind == WHOLE:
            return self.fingerprint
        with contextlib.suppress(OSError, VideoError):
            video = self.find()
            if video and video.partial_fingerprint(self.size or 0) == self.fingerprint:
                return video.content_digest()
        return None


class _Originals:
    """Finds a store's videos. It lists INPUT only on need, and never a bucket: none was named."""

    def __init__(self, store: Store) -> None:
        self._origin = read_origin(store.meta_folder)
        self._source = functools.cache(self._list)
        self._cache = functools.cache(self._read_cache)

    def of(self, entry: Entry) -> _Original:
        # A video that has failed keeps its earlier rows, but not their fingerprint.
        if entry.status == FAILED or not entry.fingerprint:
            return _Original(entry.path, None, WHOLE, 0, None, lambda: None)
        path, fingerprint = entry.path, entry.original_fingerprint
        kind = IMAGES if is_frame_folder(entry) else WHOLE
        if fingerprint == entry.fingerprint:
            kind = ENDS if is_partial(fingerprint) else kind
            find = functools.partial(self._video, entry)
            return _Original(path, fingerprint, kind, entry.frames, entry.size, find)
        if cached := self._cache(entry.source).get(fingerprint):
            return replace(cached, path=path)
        return _Original(path, fingerprint, kind, entry.frames, None, lambda: None)

    def _video(self, entry: Entry) -> Video | None:
        source = self._source(entry.source)
        return source.video(entry.path) if source and entry.path in source.videos else None

    def _input(self, number: int) -> Path | None:
        name = dict(enumerate(self._origin.sources or [self._origin.input])).get(number)
        return Path(name) if name and not is_url(name) else None

    def _list(self, number: int) -> Source | None:
        options = made_with(self._origin)
        search = Search(
            read=frozenset(options.read or [VIDEOS]),
            frame_rate=Fraction(options.frame_rate or DEFAULT_FRAME_RATE),
            frame_pattern=options.frame_pattern or "*",
        )
        with contextlib.suppress(OSError, VidpackError):
            return discover(given, search=search) if (given := self._input(number)) else None
        return None

    def _read_cache(self, number: int) -> dict[str | None, _Original]:
        """A cache's originals by fingerprint. A cache made from a cache is not followed further."""
        with contextlib.suppress(OSError, VidpackError):
            if folder := self._input(number):
                cache = open_store(folder)
                originals = _Originals(cache)
                entries = Ledger(cache.meta_folder, cache.rows).entries.values()
                own = (each for each in entries if each.fingerprint == each.original_fingerprint)
                return {each.fingerprint: originals.of(each) for each in own}
        return {}


class _Side:
    def __init__(self, target: StoreTarget) -> None:
        if target.ledger.unowned_rows():
            raise DatasetError(f"the ledger of {target.path} is damaged: {target.remedy}")
        entries = (entry for entry in target.videos() if entry.rows)
        self.name, self.videos = str(target.path), list(map(_Originals(target.store).of, entries))
        self.has_files = any(video.kind != IMAGES for video in self.videos)
        self._by_fingerprint = defaultdict[str | None, Paths](dict)
        self._groups = defaultdict[object, list[_Original]](list)
        for video in (video for video in self.videos if video.fingerprint):
            self._by_fingerprint[video.fingerprint][video.path] = None
            self._groups[video.kind, "size", video.size].append(video)
            self._groups[video.kind, video.size is None, video.frames].append(video)
        self._contents = functools.cache(self._contents_of)

    def copies_of(self, video: _Original) -> Paths | None:
        """The copies of `video` on this side, or None if it can't be told whether there are any."""
        if not video.fingerprint or video.fingerprint in self._by_fingerprint:
            return self._by_fingerprint.get(video.fingerprint, {})
        # A copy has the same size or, where a size is not known, as many frames.
        kind, is_in_doubt = _UNLIKE[video.kind], False
        sized = (kind, False, video.frames) if video.size is None else (kind, "size", video.size)
        for key in filter(self._groups.__contains__, (sized, (kind, True, video.frames))):
            contents = self._contents(key) if video.content else {None: {}}
            if copies := contents.get(video.content):
                return copies
            if None in contents and kind != IMAGES and key[1] == "size":
                # Long files with the same size and frame count are almost certainly copies.
                twins = (each for each in self._groups[key] if each.frames == video.frames)
                if copies := {e.path: None for e in twins if not (video.content and e.content)}:
                    return copies
            is_in_doubt |= None in contents
        return None if is_in_doubt else {}

    def _contents_of(self, key: object) -> dict[str | None, Paths]:
        found = defaultdict[str | None, Paths](dict)
        for video in self._groups[key]:
            found[video.content][video.path] = None
        return found

    def blind_spots(self, other: "_Side", found: set[str]) -> dict[str, str]:
        """This side's videos that no video on the other could match, each with the reason."""
        return {
            video.path: _OTHER_FORM if video.fingerprint else _EARLIER_VERSION
            for video in self.videos
            if other.videos and video.path not in found
            if not video.fingerprint or (video.kind == IMAGES and other.has_files)
        }


def _overlap(here: _Side, there: _Side) -> Facts:
    """Compares contents: a copy may have another name, and two videos may have the same one."""
    shared, doubts, found_there = [], {}, set[str]()
    for video in here.videos:
        if (paths := there.copies_of(video)) is None:
            doubts[video.path] = _OUT_OF_REACH
        elif paths:
            other_path = video.path if video.path in paths else next(iter(paths))
            shared.append({"path": video.path, "other_path": other_path})
            found_there.update(paths)
    doubts |= here.blind_spots(there, {each["path"] for each in shared})
    uncompared = [
        {"dataset": side.name, "path": path, "reason": reason}
        for side, reasons in ((here, doubts), (there, there.blind_spots(here, found_there)))
        for path, reason in reasons.items()
    ]
    return {"videos": shared, "uncompared": uncompared}
