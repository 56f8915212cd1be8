"""The host's work on a chunk of a cache's batch, in a thread or in a helper process.

Each helper process imports this file, so it should import little.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.cache.footage import Footage
from vidpack.dataset.cache.reader import Buffer, CacheFiles, ChecksumError, Scratch
from vidpack.dataset.clip_info import ClipFacts
from vidpack.dataset.ledger import Entry
from vidpack.errors import DatasetError
from vidpack.load.feeds.cache_samples import SampleMemo, SegmentPick
from vidpack.recipe.boxes import box_affine
from vidpack.recipe.draws import Draws
from vidpack.recipe.geometry import Framing
from vidpack.recipe.recipe import Recipe, clip_bytes, clip_shape
from vidpack.recipe.segment import are_centred
from vidpack.recipe.timeline import FrameNumbers, Integers
from vidpack.storage import Location
from vidpack.transform.jpeg.codec import JpegError
from vidpack.transform.jpeg.renderers import CpuJpegRenderer, GpuPlan, GpuPlanner, JpegClip

_MOST_BACK_ENDS = 8


class Chunk(NamedTuple):
    """Some neighbouring rows of a batch, with all that a helper process must know of them."""

    videos: list[Entry]
    """One for each pick."""
    picks: Sequence[SegmentPick]
    draws: Draws
    recipe: Recipe
    """The recipe to render them with."""

    def damage(self, error: JpegError, offsets: Integers, folder: Location) -> DatasetError:
        path = self.videos[np.argwhere(offsets == error.offset)[0, 0]].path
        return DatasetError(
            f"{path} is damaged in {folder} ({error}): run vidpack cache with --repair"
        )


class Prepared(NamedTuple):
    """A prepared chunk. Bytes come with it: its JPEGs for a GPU, or else its rendered clips."""

    views: list[tuple[int, int, int]]
    frames: FrameNumbers
    times: NDArray[np.float64]
    affines: NDArray[np.float32]
    box_affines: list[NDArray[np.float32] | None]
    offsets: Integers
    """Where each frame's JPEG starts among the JPEGs that were read."""
    plan: GpuPlan | None

    def facts(self) -> Iterator[ClipFacts]:
        """The facts travel as whole arrays, which are faster to pickle than many small ones."""
        return map(ClipFacts, self.views, self.frames, self.times, self.affines, self.box_affines)


class _SampledRow(NamedTuple):
    footage: Footage
    view: tuple[int, int, int]
    frames: FrameNumbers
    stored: Integers
    """The cache's rows that hold those frames."""
    framing: Framing


def clips_in(data: NDArray[np.uint8], recipe: Recipe) -> NDArray[Any]:
    return data.view(recipe.dtype).reshape(-1, *clip_shape(recipe))


class Preparer:
    """Samples a chunk's rows and reads their JPEGs. Then it renders them, or plans that for a GPU.

    Only one thread may use it.
    """

    def __init__(
        self, samples: SampleMemo, files: CacheFiles, for_gpu: bool, out: Buffer | None = None
    ) -> None:
        self._samples, self._files, self._recipe = samples, files, samples.recipe
        self._out = out or Scratch()
        self._jpegs = self._out if for_gpu else Scratch()
        self._room = 2 if for_gpu else 1
        """The `GpuPlanner` needs as many spare bytes as the JPEGs take."""
        self._new_back_end: type[GpuPlanner | CpuJpegRenderer] = (
            GpuPlanner if for_gpu else CpuJpegRenderer
        )
        self._back_ends: dict[Recipe, GpuPlanner | CpuJpegRenderer] = {}

    def prepare(
        self, chunk: Chunk, into: NDArray[Any] | None = None
    ) -> tuple[Prepared, NDArray[np.uint8]]:
        """The bytes are valid until the next call. With `into`, the clips go there instead."""
        rows = [
            self._sampled(*each, chunk.draws)
            for each in zip(chunk.videos, chunk.picks, strict=True)
        ]
        stored = np.array([row.stored for row in rows])
        try:
            jpegs = self._files.read(stored.ravel(), lambda n: self._jpegs(n * self._room)[:n])
        except ChecksumError as error:
            video = chunk.videos[np.argwhere(stored == error.row)[0, 0]]
            raise DatasetError(f"{video.path} is damaged, as {error}") from None
        offsets, lengths = (each.reshape(stored.shape) for each in jpegs)
        data = self._jpegs(int((offsets + lengths).max()) * self._room)
        clips = [
            JpegClip(offsets[n], lengths[n], row.footage.format_of(row.frames), row.framing)
            for n, row in enumerate(rows)
        ]
        if not (back_end := self._back_ends.get(chunk.recipe)):
            if len(self._back_ends) >= _MOST_BACK_ENDS:
                self._back_ends.clear()
            back_end = self._back_ends[chunk.recipe] = self._new_back_end(chunk.recipe)
        try:
            if isinstance(back_end, GpuPlanner):
                plan, affines = back_end.plan(data, clips)
            else:
                out = self._out(len(clips) * clip_bytes(chunk.recipe) if into is None else 0)
                into = clips_in(out, chunk.recipe) if into is None else into
                affines = back_end.render(data, clips, into)
                plan, data = None, out
        except JpegError as error:
            raise chunk.damage(error, offsets, self._files.folder) from None
        views, frames = [row.view for row in rows], np.array([row.frames for row in rows])
        times = np.array([row.footage.timeline.seconds(row.frames) for row in rows])
        to_boxes = list(map(self._box_affine, rows, affines))
        return Prepared(views, frames, times, affines, to_boxes, offsets, plan), data

    def _box_affine(
        self, row: _SampledRow, affine: NDArray[np.float32]
    ) -> NDArray[np.float32] | None:
        if not are_centred(row.footage.segments):
            return None
        step = self._recipe.seq // 2
        (picture,) = row.footage.formats_of(row.frames[[step]])
        return box_affine(self._recipe, picture, affine[step]).astype(np.float32)

    def _sampled(self, video: Entry, pick: SegmentPick, draws: Draws) -> _SampledRow:
        footage, view, frames = self._samples.row(video, pick, draws)
        segment = footage.segments[view[0]]
        drawn = draws.augmentation(video.path, view, pick.repeat)
        framing = Framing(view[2], segment.box, segment.points, drawn)
        kept = footage.timeline.kept
        places = frames if kept is None else kept.searchsorted(frames)
        return _SampledRow(footage, view, frames, places + video.first_row, framing)
