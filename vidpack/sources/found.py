"""The frame folders and archive members that a search finds, and the warnings about them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from vidpack.file import File, Stamp
from vidpack.sources.frames import Series
from vidpack.sources.kinds import LINKS, LONG_NAMES, MOST_DEPTH, MOST_NAME_LENGTH, Search
from vidpack.sources.video import Video


@dataclass
class Found:
    """Everything that a search finds besides loose video files, by path."""

    videos: dict[str, tuple[Video, Stamp]] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)
    """What .cls files say, by their path without that suffix."""
    sidecars: dict[str, File] = field(default_factory=dict)
    tables: dict[str, dict[str, File]] = field(default_factory=dict)
    """The label files of each archive, by their path in it."""
    hints: list[str] = field(default_factory=list)
    """Why files that may be archives were not read. They are shown only if there is no video."""
    gaps: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    stills: dict[str, str] = field(default_factory=dict)
    """These three give the names that a warning about a folder of images shows."""
    not_taken: set[str] = field(default_factory=set)
    """What other options would make a video. A run must not prune its clips."""
    failures: dict[str, str] = field(default_factory=dict)
    """The members that may be videos and can't be had, each with its cause."""
    repeated: list[str] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)

    def accept(self, path: str, series: Series, labels: Iterable[str], search: Search) -> Series:
        """The series that becomes the folder's video. `labels` are the label files beside it."""
        by_stem = {name.rpartition(".")[0]: name for name in labels}
        if by_stem and search.frame_pattern == "*" and path not in search.stored:
            labelled = [name for name in series.names if name.rpartition(".")[0] in by_stem]
            # If most of the images have their own label, the folder is an image dataset.
            if 2 * len(labelled) > len(series.names):
                label = by_stem[labelled[0].rpartition(".")[0]]
                self.stills[path], series = f"with {labelled[0]} and {label}", Series()
        if series.gap:
            self.gaps[path] = f"after {series.gap}"
        if series.doubt:
            self.doubts[path] = f"with {series.doubt}"
        if not series.names:
            self.not_taken.add(path)
        return series if search.timed_by_numbers else series._replace(numbers=())

    def classes_of(self, videos: Collection[str]) -> dict[str, str]:
        """A .cls file labels the video that it is named after, or else those of its sample."""
        if not (classes := self.classes):
            return {}
        found, unclaimed, of_sample = {}, dict(classes), defaultdict(set)
        for path in videos:
            keys = path, path.rpartition(".")[0], sample_key(path)
            if key := next((key for key in keys if key in classes), None):
                found[path] = classes[key]
                unclaimed.pop(key, None)
        for key, text in unclaimed.items():
            of_sample[sample_key(key)].add(text)
        for path in videos:
            if path not in found and (texts := of_sample.get(sample_key(path))):
                found[path] = "" if len(texts) > 1 else min(texts)
        return found

    def unread_images(self) -> Iterator[str]:
        """Warnings about images that are not read until --frame-pattern names them as frames."""
        if self.doubts:
            yield (
                f"folders with several series of images are not read ({_such_as(self.doubts)}): "
                "choose one with --frame-pattern"
            )
        if self.stills:
            yield (
                "images that each have their own label are taken for stills, and are not read "
                f"({_such_as(self.stills)}): if they are a video's frames, name them with "
                "--frame-pattern, such as '*.jpg'"
            )

    def warnings(self, *, timed_by_numbers: bool) -> Iterator[str]:
        yield from self.unread_images()
        if self.gaps:
            result = (
                "the numbers give the times, at --frame-rate numbers a second"
                if timed_by_numbers
                else "this dataset takes their images as consecutive frames; --overwrite times "
                "them by their numbers"
            )
            yield f"frame folders have a gap in their numbers ({_such_as(self.gaps)}): {result}"
        if self.repeated:
            yield (
                f"archives hold names more than once ({len(self.repeated):,}, such as "
                f"{min(self.repeated)}): the last of each is taken, as when they are unpacked"
            )
        if links := self.passed_over[LINKS]:
            yield (
                f"links in archives lead to no file there ({links:,}), and a frame folder that "
                "needs one is passed over: pack the files themselves"
            )
        if count := self.passed_over[LONG_NAMES]:
            yield (
                f"members of archives are refused ({count:,}): a name's limit is "
                f"{MOST_DEPTH} folders deep and {MOST_NAME_LENGTH:,} characters"
            )


def _such_as(examples: Mapping[str, str]) -> str:
    return f"{len(examples):,}, such as {min(examples)} {examples[min(examples)]}"


def sample_key(path: str) -> str:
    """The part of a path that, in WebDataset, a video shares with the files that describe it."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]
