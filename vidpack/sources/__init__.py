"""The `Source` seam: the videos of one INPUT, by name, each with its stamp."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath

from vidpack.errors import UsageError
from vidpack.file import File, Stamp
from vidpack.sources.kinds import Search
from vidpack.sources.video import Video
from vidpack.storage import Location

_MOST_NAMED = 10


class NoVideosError(UsageError):
    """All of INPUT could be listed, and it holds no video for this run."""


class Source(ABC):
    """The videos of one INPUT, as they were when it was listed."""

    search: Search | None = None
    """How the videos were searched for. None for a source that has a list of its own."""

    def __init__(self, root: Location, *, is_one_video: bool) -> None:
        self.is_one_video = is_one_video
        self.root = root
        """Where label files are looked for."""
        self.videos: dict[str, Stamp] = {}
        """Each video's stamp by its relative path, in sorted order."""
        self.unseen: dict[str, str | None] = {}
        """Folders and archives that were not entered, each with its warning or None."""
        self.passed_over: Counter[str] = Counter()
        """Counts of what is no video: files by extension, and system folders by name."""
        self.listings: dict[str, bytes | None] = {}
        """The archives' listings to keep for reruns, by file name. None if one is kept already."""

    @abstractmethod
    def video(self, path: str) -> Video: ...

    def is_frame_folder(self, path: str) -> bool:
        """The name does not tell, since the frames of a.mp4 often lie in a folder named a.mp4."""
        return False

    def as_unpacked(self) -> dict[str, str]:
        """The path that each member would have if its archive were unpacked in its own folder."""
        return {}

    def member_classes(self) -> dict[str, str]:
        """What the .cls files of WebDataset shards say, by video."""
        return {}

    def sidecars(self, path: str) -> list[File]:
        """The .txt and .json files that are named after a video, the closest names first."""
        return []

    @abstractmethod
    def require_present(self) -> None:
        """Raises if the source as a whole has gone away since it was listed."""

    @property
    def warnings(self) -> list[str]:
        return [warning for _, warning in sorted(self.unseen.items()) if warning]

    @property
    def unreadable(self) -> list[str]:
        """The folders, archives, and links to what may be either, that were not listed in full."""
        return sorted(name for name, warning in self.unseen.items() if warning)

    @property
    def failures(self) -> dict[str, str]:
        """Where videos may be missing from `videos`, each with the cause."""
        return {name: self.unseen[name] or "" for name in self.unreadable}

    def has_table(self, path: str) -> bool:
        """Whether there is a .csv, .json, .jsonl or .parquet file at this path."""
        return os.path.isfile(str(self.root / path))

    def packed_tables(self) -> list[str]:
        """The paths of the label files that lie inside archives."""
        return []

    def location(self, path: str) -> Location:
        """Where a label file lies, which may be inside an archive."""
        return self.root / path

    def has_dropped(self, path: str) -> bool:
        """Whether it left out a video that still exists, as a cache does when one has moved."""
        return False

    def lacks(self, path: str) -> bool:
        """Whether `path` is known to be absent, and not just inside a folder that is unseen."""
        if self.is_one_video or path in self.videos:
            return False
        return not any(str(folder) in self.unseen for folder in PurePosixPath(path).parents)


def by_count(counts: Mapping[str, int]) -> str:
    """Lists the largest counts first, as in "3 .txt, 1 .webp"."""
    ranked = sorted(counts.items(), key=lambda each: (-each[1], each[0]))
    rest = sum(count for _, count in ranked[_MOST_NAMED:])
    named = [*ranked[:_MOST_NAMED], *([("others", rest)] if rest else [])]
    return ", ".join(f"{count:,} {kind}" for kind, count in named)
