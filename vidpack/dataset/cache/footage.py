"""What a cache's ledger records about a video, so that it can be sampled like the original."""

import base64
import functools
import json
import zlib
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from vidpack.dataset.clip_info import VideoFacts
from vidpack.dataset.ledger import Entry
from vidpack.recipe.lengths import Extent
from vidpack.recipe.picture import Crop, Original, PictureFormat
from vidpack.recipe.recipe import Recipe
from vidpack.recipe.reduced import jpeg_format, original_of
from vidpack.recipe.sampling import OffPicture, Sample, find_off_picture, sample_video
from vidpack.recipe.segment import Segment, ShotSpan, are_centred
from vidpack.recipe.timeline import FrameNumbers, Timeline, owned_bytes, shared

Formats = tuple[tuple[int, PictureFormat], ...]
"""Each format of a video's JPEGs, with the first frame that has it."""


class Footage(NamedTuple):
    timeline: Timeline
    """The source video's timeline. Its `kept` is None if the cache has every frame."""
    formats: Formats
    segments: tuple[Segment, ...] = (Segment(),)
    """Their labels are not stored here, but in the ledger's `labels`."""
    damage: str | None = None

    @property
    def kept(self) -> FrameNumbers:
        """The source frame of each of the video's rows, in rising order."""
        kept = self.timeline.kept
        return np.arange(len(self.timeline)) if kept is None else kept

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds, without what it shares with other videos."""
        timeline = self.timeline
        tables = owned_bytes(timeline.ticks, timeline.kept, timeline.decodable)
        return 2000 + 500 * (len(self.segments) + len(self.formats)) + tables

    def places_of(self, frames: FrameNumbers) -> FrameNumbers:
        """Which of the video's rows hold these frames, all of which were kept."""
        kept = self.timeline.kept
        places = frames if kept is None else kept.searchsorted(frames)
        if kept is None:
            is_kept = not len(frames) or 0 <= frames.min() <= frames.max() < len(self.timeline)
        else:
            is_kept = bool((kept.take(places, mode="clip") == frames).all())
        if not is_kept:
            raise ValueError(f"not all of the frames {frames} were kept")
        return places

    def format_of(self, frames: FrameNumbers) -> PictureFormat | list[PictureFormat]:
        """A single format if the video has only one, or else one for each frame."""
        return self.formats[0][1] if len(self.formats) == 1 else self.formats_of(frames)

    def formats_of(self, frames: FrameNumbers) -> list[PictureFormat]:
        runs = np.searchsorted([first for first, _ in self.formats], frames, side="right") - 1
        return [self.formats[run][1] for run in runs.tolist()]

    def first_format(self, segment: int) -> PictureFormat:
        """The format in which a segment that has frames begins."""
        return self._formats_in(self.segments[segment])[0]

    def sample(self, recipe: Recipe) -> Sample:
        return sample_video(recipe, self.timeline, self.segments, self.off_picture(recipe))

    def off_picture(self, recipe: Recipe) -> OffPicture:
        boxed = (number for number, segment in enumerate(self.segments) if segment.box)
        shown = ((n, picture) for n in boxed for picture in self._formats_in(self.segments[n]))
        return find_off_picture(recipe, self.segments, shown)

    def _formats_in(self, segment: Segment) -> list[PictureFormat]:
        if not (within := segment.frames(self.timeline)):
            return []
        firsts = [first for first, _ in self.formats]
        first, last = np.searchsorted(firsts, [within[0], within[-1]], side="right").tolist()
        return [picture for _, picture in self.formats[max(first - 1, 0) : last]]

    def text(self) -> str:
        timeline, is_centred = self.timeline, are_centred(self.segments)
        segments = [] if is_centred else list(map(_segment_as_list, self.segments))
        document = {
            "ticks": _packed(timeline.ticks),
            "end": int(timeline.end),
            "tick": _pair(timeline.tick),
            "time_base": _pair(timeline.time_base),
            "decodable": None if timeline.decodable is None else _packed(timeline.decodable),
            "kept": None if timeline.kept is None else _packed(timeline.kept),
            "formats": [_format_as_list(*run) for run in self.formats],
            "segments": None if is_centred or segments == [[None] * 4] else segments,
            "centres": [_pair(each.centre) for each in self.segments] if is_centred else None,
            "damage": self.damage,
        }
        present = {key: value for key, value in document.items() if value is not None}
        return json.dumps(present, separators=(",", ":"))

    @staticmethod
    def text_with(video: Entry, segments: Iterable[Segment]) -> str:
        """The video's `text`, with other segments that are not centred."""
        document = json.loads(video.footage or "") | {
            "segments": [*map(_segment_as_list, segments)]
        }
        return json.dumps(document, separators=(",", ":"))

    @staticmethod
    def has_segments(video: Entry) -> bool:
        """Whether labels divide or crop the video. Searching the text is faster than parsing."""
        text = video.footage or ""
        return '"segments":' in text or '"centres":' in text

    @staticmethod
    def has_centres(video: Entry) -> bool:
        return '"centres":' in (video.footage or "")

    @staticmethod
    def is_damaged(video: Entry) -> bool:
        return '"damage":' in (video.footage or "")

    @staticmethod
    def is_steady(video: Entry) -> bool:
        """Whether its frames are equally far apart."""
        return (video.footage or "").startswith('{"ticks":[')

    @staticmethod
    def framing_text(video: Entry) -> str:
        """A key that is equal for videos with the same formats, boxes and points."""
        text = video.footage or ""
        if not Footage.has_segments(video):
            return text.partition('"formats":')[2]
        document = json.loads(text)
        framings = {str(segment[2:4]) for segment in document.get("segments", ())}
        return str((document["formats"], sorted(framings)))

    @classmethod
    def of(cls, video: Entry, kept_rate: Fraction | None = None) -> "Footage":
        """Parses a ledger line. To sample clips from it, give the cache's `fps` as `kept_rate`."""
        assert video.footage
        footage = cls.parse(video.footage)
        if kept_rate is None or footage.timeline.kept is None:
            return footage
        return footage._replace(timeline=replace(footage.timeline, kept_rate=kept_rate))

    @classmethod
    def parse(cls, text: str) -> "Footage":
        document = json.loads(text)
        timeline = Timeline(
            _unpacked(document["ticks"]),
            Fraction(*document["tick"]),
            document["end"],
            Fraction(*document["time_base"]),
            decodable=_unpacked(document["decodable"]) if "decodable" in document else None,
            kept=_unpacked(document["kept"]) if "kept" in document else None,
            is_damaged="damage" in document,
        )
        formats = tuple(_format_from_list(*run) for run in document["formats"])
        segments = tuple(_segment_from_list(*each) for each in document.get("segments", ()))
        segments += tuple(_centred_on(*pair) for pair in document.get("centres", ()))
        return cls(timeline, formats, segments or (Segment(),), document.get("damage"))


@functools.lru_cache(maxsize=1024)
def video_facts(text: str, segment: int) -> VideoFacts:
    """What a clip's metadata says of the video that has this footage."""
    footage = Footage.parse(text)
    extent = Extent.of(footage.timeline, footage.segments[segment].frames(footage.timeline))
    (_, height), (_, width) = original_of(footage.first_format(segment)).shown()
    return VideoFacts(*extent, height, width)


def format_runs(formats: Iterable[tuple[int, PictureFormat]]) -> Formats:
    """Sorts the formats by frame, and keeps only those that differ from the one before."""
    runs: list[tuple[int, PictureFormat]] = []
    for frame, picture in sorted(formats, key=lambda each: each[0]):
        if not runs or runs[-1][1] != picture:
            runs.append((frame, picture))
    return tuple(runs)


def _packed(numbers: FrameNumbers) -> list[int] | str:
    steps = np.diff(numbers, prepend=0)
    if len(numbers) > 1 and (steps[1:] == steps[1]).all():
        return [int(steps[0]), int(steps[1]), len(numbers)]
    return base64.b64encode(zlib.compress(steps.astype("<i8").tobytes(), 9)).decode()


def _unpacked(packed: list[int] | str) -> FrameNumbers:
    """The array is read-only, because videos that are alike share it."""
    if not isinstance(packed, str):
        first, step, count = packed
        # A view of a shared series costs the same time and memory for a video of any length.
        return _series(first, step, 1 << count.bit_length())[:count]
    return shared(np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<i8").cumsum())


@functools.lru_cache(maxsize=32)
def _series(first: int, step: int, count: int) -> FrameNumbers:
    numbers = first + step * np.arange(count, dtype=np.int64)
    numbers.flags.writeable = False
    return numbers


def _pair(value: Fraction | None) -> list[int] | None:
    return None if value is None else [value.numerator, value.denominator]


def _format_as_list(frame: int, picture: PictureFormat) -> list[Any]:
    height, width, aspect, crop, matrix = original_of(picture)
    return [frame, picture.height, picture.width, height, width, _pair(aspect), crop, matrix]


def _format_from_list(frame: int, rows: int, columns: int, *of: Any) -> tuple[int, PictureFormat]:
    height, width, aspect, crop, matrix = of
    original = Original(height, width, Fraction(*aspect), Crop(*crop), matrix)
    return frame, jpeg_format(rows, columns, original)


@functools.lru_cache(maxsize=2**14)
def _centred_on(numerator: int, denominator: int) -> Segment:
    """Cached, since AVA's films share their keyframe times and a loader parses them very often."""
    return Segment(centre=Fraction(numerator, denominator))


def _segment_as_list(segment: Segment) -> list[Any]:
    frames = [segment.start_frame, segment.end_frame]
    listed = [_pair(segment.start), _pair(segment.end), segment.box, segment.points]
    if segment.shots:
        shots = [
            [*shot[:2], _pair(shot.start), _pair(shot.end), shot.box] for shot in segment.shots
        ]
        return [*listed, *frames, *shots]
    return listed if frames == [None, None] else [*listed, *frames]


def _segment_from_list(start: Any, end: Any, box: Any, points: Any, *more: Any) -> Segment:
    times = start and Fraction(*start), end and Fraction(*end)
    box, points = box and tuple(box), points and tuple(map(tuple, points))
    first, stop, *listed = more or (None, None)
    shots = tuple(_shot_from_list(*each) for each in listed)
    return Segment((), *times, box, points, first, stop, shots=shots)


def _shot_from_list(first: Any, stop: Any, start: Any, end: Any, box: Any) -> ShotSpan:
    times = start and Fraction(*start), end and Fraction(*end)
    return ShotSpan(first, stop, *times, box and tuple(box))
