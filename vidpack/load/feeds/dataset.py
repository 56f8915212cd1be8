"""Loading a dataset of clips: as they are stored, or cropped and coloured afresh."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.clip_info import moved_infos
from vidpack.dataset.ledger import Entry, Ledger
from vidpack.dataset.reader import ROW_FACTS, Dataset
from vidpack.errors import DatasetError, UsageError
from vidpack.load.batch import Row
from vidpack.load.buffer import BatchBuffer
from vidpack.load.epochs import Catalogue, Pick, Share
from vidpack.load.feeds.feed import Feed, Filler, SegmentRows, Work, runs_of
from vidpack.load.machine import choose_machine
from vidpack.load.request import STORED_OPTIONS, LoadRequest
from vidpack.paths import storage_of
from vidpack.recipe.augment import Augment, check_augment
from vidpack.recipe.describe import spell
from vidpack.recipe.draws import Draws
from vidpack.recipe.geometry import Framing
from vidpack.recipe.recipe import Recipe, clip_bytes, clip_shape
from vidpack.recipe.resolve import resolve_recipe
from vidpack.storage import Location
from vidpack.transform.stored import CpuStoredRenderer, GpuStoredRenderer, StoredRenderer

# The recipe options that a loader may change for clips that are already stored.
_OWN_OPTIONS = "seq", "size", "dtype", "seed"
# The options that also apply when stored clips are rendered again. The others chose frames and
# placed the video's picture, which is done.
_KEPT_OPTIONS = (
    *("seq", "size", "fill", "interp", "antialias", "norm", "mean", "std", "scale"),
    *("channels", "layout", "dtype"),
)
_GPU_WORKERS, _BYTES_A_CHUNK = 8, 16 * 2**20


class _Reader(Dataset):
    def __init__(self, folder: Location) -> None:
        super().__init__(folder, normalize=False)
        self.header = self._store.header
        self._held_facts: list[NDArray[Any]] = []
        if storage_of(folder).is_remote:
            # Reading the facts of all the rows now saves five requests for each clip.
            with ThreadPoolExecutor() as threads:
                self._held_facts = list(threads.map(self._whole, ROW_FACTS))

    def _facts(self, row: int) -> list[Any]:
        return [each[row].copy() for each in self._held_facts] or super()._facts(row)

    def entries(self) -> list[Entry]:
        """The videos that have rows, in their order."""
        with self._reading():
            ledger = Ledger(self._store.meta_folder, len(self))
            if unowned := ledger.unowned_rows():
                raise DatasetError(f"the ledger has no video for row {unowned[0].start}")
        self._entries = ledger.entries
        entries = (entry for entry in ledger.entries.values() if entry.rows)
        return sorted(entries, key=lambda entry: entry.first_row)

    def segments(self) -> NDArray[Any]:
        with self._reading():
            return self._store.read("view", 0, len(self))[:, 0]

    def read_into(self, row: int, clip: NDArray[Any]) -> None:
        self._read([row], clip[None])


class DatasetFeed(Feed):
    def __init__(self, folder: Location, request: LoadRequest) -> None:
        request.allow_only(STORED_OPTIONS, "a dataset")
        self.reader = _Reader(folder)
        self.classes, self.augments = self.reader.classes, request.augments
        self.multi_label = self.reader.header.multi_label
        self.has_boxes = self.reader.header.has_boxes
        self.recipe = _asked_recipe(self.reader.recipe, request.layers)
        for augment in self.augments or [Augment()]:
            _check(augment, self.reader.recipe, _second_pass(self.recipe))
        self.entries = request.chosen(self.reader.entries())
        self._folder = folder
        self.choose_machine(request)

    def choose_machine(self, request: LoadRequest) -> None:
        self.machine = choose_machine(request, _GPU_WORKERS).reading(self._folder, request)

    def catalogue(self) -> Catalogue:
        return Catalogue(
            [entry.path for entry in self.entries],
            (entry.rows for entry in self.entries),
            ((entry.fingerprint, entry.segments) for entry in self.entries),
        )

    def runs(self) -> Iterator[SegmentRows]:
        segments = functools.cache(self.reader.segments)
        for entry in self.entries:
            own, counts = slice(entry.first_row, entry.first_row + entry.rows), [entry.rows]
            if len(entry.labels) > 1:
                counts = np.bincount(segments()[own]).tolist()
            yield from runs_of(entry, counts)

    def open_local_filler(self, recipe: Recipe) -> Filler:
        return _DatasetFiller(self, recipe)

    @contextlib.contextmanager
    def epoch(self, share: Share) -> Iterator[Work]:
        yield Work(
            share.batches(),
            share.batch_size,
            share.draws,
            functools.partial(_DatasetFiller, self),
            most_chunk_rows=max(_BYTES_A_CHUNK // clip_bytes(self.reader.recipe), 1),
            threads=self.machine.workers,
        )


def _asked_recipe(stored: Recipe, layers: Sequence[Mapping[str, Any]]) -> Recipe:
    given = {name: value for layer in layers for name, value in layer.items()}
    others = [{n: v for n, v in layer.items() if n not in _OWN_OPTIONS} for layer in layers]
    asked = resolve_recipe(stored, *others)
    if differing := [name for name in stored if stored[name] != asked[name]]:
        name = differing[0]
        raise UsageError(
            f"the dataset's clips were made with {name} {spell(stored[name])}, not "
            f"{spell(asked[name])}: drop it, or load the videos or a cache of them"
        )
    # As vidpack.open does, uint8 clips are normalized unless they are asked for as they are.
    usual = {"dtype": "float32"} if stored.dtype == "uint8" else {}
    kept = {name: stored[name] for name in _KEPT_OPTIONS}
    own = resolve_recipe(kept, usual, {n: v for n, v in given.items() if n in _OWN_OPTIONS})
    if not own.has_one_shape:
        raise UsageError(
            "a dataset's clips have one shape: for several, load the videos or a cache of them"
        )
    if own.seq > stored.seq:
        raise UsageError(f"the dataset's clips have {stored.seq} frames: lower seq from {own.seq}")
    if own.dtype == "uint8" != stored.dtype:
        raise UsageError(f"the dataset's clips are normalized {stored.dtype}: drop dtype='uint8'")
    return dataclasses.replace(stored, **{name: getattr(own, name) for name in _OWN_OPTIONS})


def _second_pass(recipe: Recipe) -> Recipe:
    """The recipe that renders a stored clip, taken as a picture, into a row of the batch."""
    kept: dict[str, Any] = {name: getattr(recipe, name) for name in _KEPT_OPTIONS}
    return Recipe(**kept, fit="stretch")


def _check(augment: Augment, stored: Recipe, second_pass: Recipe) -> None:
    if augment.jitter or augment.stride:
        name = "jitter" if augment.jitter else "stride"
        raise UsageError(
            f"Augment's {name} needs frames that a dataset of clips has not kept: "
            "drop it, or load the videos or a cache of them"
        )
    check_augment(augment, second_pass)
    if second_pass.size != stored.size and not augment.crop:
        height, width = stored.size
        raise UsageError(
            f"the dataset's clips are {height}x{width}, and another size is for a random crop: "
            "drop size, or give Augment a scale or a short_side"
        )


class _DatasetFiller:
    def __init__(self, feed: DatasetFeed, recipe: Recipe) -> None:
        self._feed, self._stored, self._recipe = feed, feed.reader.recipe, recipe
        gpu, recipes = feed.machine.gpu, (self._stored, _second_pass(recipe))
        self._renderer: StoredRenderer = (
            CpuStoredRenderer(*recipes) if gpu is None else GpuStoredRenderer(*recipes, gpu)
        )
        self._clip = np.empty(clip_shape(self._stored), self._stored.dtype)

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        rows = enumerate(picks, first_row)
        return [self._fill_row(pick, draws, buffer, row) for row, pick in rows]

    def close(self) -> None:
        self._renderer.close()

    def _fill_row(self, pick: Pick, draws: Draws, buffer: BatchBuffer, row: int) -> Row:
        feed, entry = self._feed, self._feed.entries[pick.video]
        info = feed.reader.info(entry.first_row + pick.row)
        key = info.path, info.view, pick.repeat
        (share,) = draws.shares("window", info.path, info.view, draws.frames_repeat(pick.repeat), 1)
        begin = int(share * (self._stored.seq - feed.recipe.seq + 1))
        if info.boxes is not None:
            # The boxes belong to the middle frame, so it must stay in the middle.
            begin = self._stored.seq // 2 - feed.recipe.seq // 2
        window = slice(begin, begin + feed.recipe.seq)
        frames, times, affine = info.frames[window], info.times[window], info.affine[window]
        info = dataclasses.replace(info, frames=frames, times=times, affine=affine)
        feed.reader.read_into(entry.first_row + pick.row, self._clip)
        clip = self._clip[(slice(None),) * self._stored.layout.index("t") + (window,)]
        framing = Framing(draw=draws.augmentation(*key))
        out, _, free_after = buffer.wait().place(self._recipe, row, 1)
        if framing == Framing() and self._renderer.can_copy:
            self._renderer.copy(clip, out, free_after)
        else:
            matrix = self._renderer.render(clip, framing, out, free_after)
            (info,) = moved_infos([info], matrix[None], feed.recipe.size)
        return Row(entry.id, info, pick.repeat)
