"""The videos of a loader's INPUT, which may be touched or go away in the days that it runs."""

import contextlib
from collections.abc import Callable

from vidpack.dataset.clip_info import clip_info
from vidpack.dataset.ledger import CONTENT, SURROUNDINGS
from vidpack.errors import UsageError, VideoError
from vidpack.extract.notes import Remark, remarks
from vidpack.extract.tasks import Facts, Failed, Item, Result
from vidpack.file import UNREACHABLE, Stamp
from vidpack.load.batch import Row
from vidpack.load.feeds.video_job import SlotClip
from vidpack.recipe.extra import unpack_extra
from vidpack.recipe.sampling import Dropped
from vidpack.run.inputs import Inputs
from vidpack.sources import Source
from vidpack.sources.archives.read_ahead import Unpacked
from vidpack.sources.video import Video

_MOST_FAILURES_IN_A_ROW = 50
_MOST_OUTLINE_BYTES = 256 * 2**20


class VideoInput:
    """A video is named by its index in `paths`."""

    def __init__(self, inputs: Inputs, list_again: Callable[[], Source], *, strict: bool) -> None:
        self.paths, self.labelling = inputs.paths, inputs.labelling
        self.dropped: dict[int, Dropped] = {}
        """What sampling dropped from each video that was opened to count its rows."""
        self.decoder_faults: dict[int, str] = {}
        """How videos hung or crashed the decoder. Those videos are not decoded again."""
        self._first_listing = self._latest_listing = inputs.source
        self._list_again, self._is_strict = list_again, strict
        self._unpacked = Unpacked()
        self._outlines: dict[int, bytes] = {}
        self._outline_bytes = 0
        self.begin_pass()

    def in_archives(self) -> list[Video]:
        """All the videos if INPUT has archives, whose videos may need copies. Otherwise none."""
        source = self._first_listing
        return list(map(source.video, self.paths)) if source.listings else []

    def unpack(self) -> None:
        """Copies the videos of compressed tars, so that they can be read in any order."""
        self._unpacked = Unpacked(self.in_archives())

    def begin_pass(self) -> None:
        """Forgets the failures of the last pass over the videos."""
        self._failures: dict[str, str] = {}
        """Why each video could not be reached, since the last one that could."""
        self._was_any_read = self._was_listed_again = False

    def item(self, video: int, copy: Video | None = None) -> Item:
        path = self.paths[video]
        segments = self.labelling.segments[path]
        listed, stamp = self._find(path)
        readable = copy or self._unpacked.copy_of(video) or listed
        return Item(path, readable, stamp, segments, dropped=self.dropped.get(video))

    def outline(self, video: int) -> bytes | None:
        """Its `Decoding.outline`. None if it has none, and there is no room for one."""
        return self._outlines.get(video, b"" if self._outline_bytes < _MOST_OUTLINE_BYTES else None)

    def keep_outline(self, video: int, outline: bytes) -> None:
        self._outline_bytes += len(outline) - len(self._outlines.get(video, b""))
        self._outlines[video] = outline

    def row(self, video: int, clip: SlotClip) -> Row:
        path, labelling = self.paths[video], self.labelling
        segment = labelling.segments[path][clip.facts.view[0]]
        info = clip_info(
            path,
            segment.labels,
            unpack_extra(segment.extra),
            clip.facts,
            size=clip.shape.size,
            classes=len(labelling.classes),
            multi_label=labelling.multi_label,
        )
        return Row(video, info, clip.repeat)

    def remarks(self, video: int, found: Facts | Failed) -> list[Remark]:
        return remarks(self.paths[video], found, strict=self._is_strict)

    def is_worth_retrying(self, item: Item, result: Result) -> bool:
        """Whether the video failed because its archive has changed, and is still in that archive.

        An archive that was only touched can't be told from one that was packed anew, with its
        members in other places. So INPUT is listed again to find out.
        """
        if not isinstance(result, Failed) or result.fault != SURROUNDINGS:
            return False
        # This comes first, or asking for the stamp would wait out a bucket's outage a second time.
        self._latest_listing.require_present()
        if item.video.stamp(uncached=True) in (item.stamp, UNREACHABLE):
            return False
        is_known_gone = self._was_listed_again and not self._is_still_listed(item.path)
        if self._find(item.path)[1] == item.stamp and not is_known_gone:
            self._was_listed_again = True
            with contextlib.suppress(UsageError):
                self._latest_listing = self._list_again()
        return self._is_still_listed(item.path) and self._find(item.path)[1] != item.stamp

    def check(self, path: str, result: Result) -> None:
        """Notes a video's result. Raises if INPUT has gone, or too many videos are out of reach."""
        if not isinstance(result, Failed) or result.fault == CONTENT:
            self._was_any_read = True
            self._failures.clear()
            return
        self._latest_listing.require_present()
        self._failures[path] = result.reason
        if len(self._failures) >= _MOST_FAILURES_IN_A_ROW:
            raise VideoError(
                f"{len(self._failures)} videos in a row failed through no fault of their own, the "
                f"last being {path}: {result.reason}; mend that, or exclude them"
            )

    def require_any(self) -> None:
        """Raises if this pass has tried some videos and could read none."""
        if self._failures and not self._was_any_read:
            path, reason = self._failures.popitem()
            raise VideoError(f"none of the videos can be read, such as {path}: {reason}")

    def _find(self, path: str) -> tuple[Video, Stamp]:
        source = self._latest_listing if self._is_still_listed(path) else self._first_listing
        return source.video(path), source.videos[path]

    def _is_still_listed(self, path: str) -> bool:
        """A file of another size does not count: it may be a video that the labels don't fit."""
        now = self._latest_listing.videos.get(path)
        return now is not None and now.size == self._first_listing.videos[path].size
