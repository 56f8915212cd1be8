"""Sampling a cache's rows one at a time, at a cost that does not grow with a video's length.

Reading a long video's footage and working out its positions take a while, so they are remembered.
That needs little memory: videos of one frame rate share their tables, and a short segment is
sampled afresh each time. Each helper process imports this file, so it should import little.
"""

import contextlib
from collections import OrderedDict
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from vidpack.dataset.cache.footage import Footage
from vidpack.dataset.ledger import Entry
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe
from vidpack.recipe.sampling import RowView, Sample
from vidpack.recipe.segment import are_centred
from vidpack.recipe.shapes import Shape
from vidpack.recipe.timeline import FrameNumbers

_MOST_FRAMES_IF_SHORT, _MOST_CHARACTERS_IF_BRIEF = 2048, 2048
# Short videos are quick to sample again, so few are kept.
_MOST_SHORT_VIDEOS, _MOST_BYTES_OF_LONG_VIDEOS = 2048, 192 * 2**20


class SegmentPick(NamedTuple):
    """A `Pick` whose row is counted within its segment."""

    segment: int
    row: int
    repeat: int


class ForgottenError(Exception):
    """A video came without its footage, and the memo no longer has that."""


def has_long_footage(video: Entry) -> bool:
    """If so, a memo that has met the video can do without that text."""
    return video.footage is None or len(video.footage) > _MOST_CHARACTERS_IF_BRIEF


@dataclass
class _Known:
    footage: Footage
    samples: dict[int, Sample] = field(default_factory=dict)
    """By segment. Each is of that segment alone."""
    nbytes: int = 0


class SampleMemo:
    """Threads may share it. It has no lock, since a DataLoader may fork at any time."""

    def __init__(self, recipe: Recipe, kept_rate: Fraction | None) -> None:
        self.recipe, self._kept_rate = recipe, kept_rate
        self._short: OrderedDict[object, _Known] = OrderedDict()
        self._long: OrderedDict[object, _Known] = OrderedDict()
        self._long_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleMemo, (self.recipe, self._kept_rate)

    def footage(self, video: Entry) -> Footage:
        return self._known(video).footage

    def row(
        self, video: Entry, pick: SegmentPick, draws: Draws
    ) -> tuple[Footage, RowView, FrameNumbers]:
        sample = self._sample(video, known := self._known(video), pick.segment)
        before = sample.nbytes
        row = sample.row(video.path, pick.row, draws, pick.repeat, first_segment=pick.segment)
        # A stride that is drawn for the first time has tables of its own.
        if pick.segment in known.samples and sample.nbytes != before:
            self._count(video, known, sample.nbytes - before)
        return known.footage, *row

    def shape(self, video: Entry, segment: int) -> Shape:
        known = self._known(video)
        return self._sample(video, known, segment).shape(0, known.footage.first_format(segment))

    def _known(self, video: Entry) -> _Known:
        key = _key(video)
        if known := self._short.get(key) or self._long.get(key):
            return known
        if video.footage is None:
            raise ForgottenError
        footage = Footage.of(video, self._kept_rate)
        is_short = len(footage.timeline) <= _MOST_FRAMES_IF_SHORT
        known = (self._short if is_short else self._long).setdefault(key, _Known(footage))
        self._count(video, known, footage.nbytes)
        return known

    def _sample(self, video: Entry, known: _Known, number: int) -> Sample:
        if (sample := known.samples.get(number)) is not None:
            return sample
        footage = known.footage
        alone = footage.segments[number : number + 1]
        sample = footage._replace(segments=alone).sample(self.recipe)
        is_long = len(alone[0].frames(footage.timeline)) > _MOST_FRAMES_IF_SHORT
        if len(footage.segments) == 1 or (is_long and not are_centred(alone)):
            known.samples[number] = sample
            self._count(video, known, sample.nbytes)
        return sample

    def _count(self, video: Entry, known: _Known, nbytes: int) -> None:
        """Notes that a video holds so many more bytes, and forgets the oldest ones to make room."""
        if self._long.get(_key(video)) is known:
            known.nbytes += nbytes
            self._long_bytes += nbytes
        with contextlib.suppress(KeyError):  # Another thread has forgotten it first.
            while len(self._short) > _MOST_SHORT_VIDEOS:
                self._short.popitem(last=False)
            while self._long_bytes > _MOST_BYTES_OF_LONG_VIDEOS and len(self._long) > 1:
                freed = self._long.popitem(last=False)[1].nbytes
                self._long_bytes -= freed


def _key(video: Entry) -> object:
    """Short videos often have the same footage, and then share their sample."""
    return video.id if has_long_footage(video) else video.footage
