"""Reading a cache: its videos as they were when it was opened, and many JPEGs at a time."""

import contextlib
import fcntl
import functools
import itertools
import operator
import os
import resource
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.cache.footage import Footage
from vidpack.dataset.files import allow_descriptors, required
from vidpack.dataset.formats import CACHE_FORMAT, STORES, open_store, store_type
from vidpack.dataset.formats.jpegs import JpegStore
from vidpack.dataset.formats.npy import HEADER_BYTES
from vidpack.dataset.formats.packed import OFFSETS, OFFSETS_SPEC
from vidpack.dataset.ledger import Entry, Ledger
from vidpack.dataset.reader import load_despite_swaps
from vidpack.dataset.store import CHECKSUMS
from vidpack.dataset.swap_detector import SwapDetector, swap_detector_of
from vidpack.errors import DatasetError, UsageError
from vidpack.paths import storage_of
from vidpack.recipe.reduced import CacheRecipe
from vidpack.recipe.segment import Segment
from vidpack.recipe.timeline import Integers
from vidpack.storage import Location, Read
from vidpack.storage.ranges import join_range_arrays

Buffer = Callable[[int], NDArray[np.uint8]]
"""Takes a number of bytes, and gives an array of at least that many to read into."""

_MOST_ROWS_SKIPPED = 256
_LARGEST_JPEG, _LARGEST_SHARD = 2**30, 2**46
# select() fails on higher descriptors, so the lower ones are left to the rest of the program.
_SELECT_LIMIT = 1024
_FEW_FILES = 64
_MEND = "run vidpack cache with --repair"


def is_cache(folder: Location) -> bool:
    return store_type(folder) is STORES[CACHE_FORMAT]


class ChecksumError(DatasetError):
    row: int


class Jpegs(NamedTuple):
    """Where the JPEGs that were read lie in their buffer."""

    offsets: Integers
    lengths: Integers


class Scratch:
    """A `Buffer` that keeps its memory from one read to the next."""

    def __init__(self) -> None:
        self.data: NDArray[np.uint8] = np.empty(0, np.uint8)

    def __call__(self, count: int) -> NDArray[np.uint8]:
        if len(self.data) < count:
            self.data = np.empty(count, np.uint8)
        return self.data[:count]


class FrameCache:
    """A snapshot, which later runs on the cache don't disturb. Threads may share it."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder.absolute()
        load_despite_swaps(self._load)

    def _load(self) -> None:
        swap_detector, store = swap_detector_of(self.folder), open_store(self.folder)
        if store.header.format != CACHE_FORMAT:
            raise UsageError(f"{self.folder} is not a cache: make one with vidpack cache")
        self.recipe, self.classes = CacheRecipe.narrow(store.header.recipe), store.header.classes
        self.multi_label, self.has_boxes = store.header.multi_label, store.header.has_boxes
        self.swap_detector, self.files = swap_detector, CacheFiles(self.folder, swap_detector)
        self.files.hold(len(store.shards))
        ledger = Ledger(store.meta_folder, store.rows)
        swap_detector.require_unreplaced()
        if ledger.unowned_rows():
            raise DatasetError(f"the ledger of {self.folder} is damaged: {_MEND}")
        stored = (entry for entry in ledger.entries.values() if entry.rows)
        self.videos: list[Entry] = sorted(stored, key=operator.attrgetter("path"))
        """The videos that have frames, in order of path."""

    def segments(self, video: Entry) -> tuple[Segment, ...]:
        """The video's segments, with their labels and kept values."""
        segments: tuple[Segment, ...] = (Segment(tuple(video.labels[0])),)
        if Footage.has_segments(video):
            pairs = zip(Footage.of(video).segments, video.labels, strict=True)
            segments = tuple(replace(segment, labels=tuple(own)) for segment, own in pairs)
        if not video.extra:
            return segments
        return tuple(replace(s, extra=own) for s, own in zip(segments, video.extra, strict=True))

    def close(self) -> None:
        """Call it only when no thread is reading."""
        self.files.close()


class LentFiles(NamedTuple):
    """The arguments of `CacheFiles` in a process that inherits the descriptors in `held`."""

    folder: Location
    swap_detector: SwapDetector
    held: dict[str, int]


class CacheFiles:
    """Reads a cache's JPEGs by row. The files that it holds open survive a swap of the folder."""

    def __init__(
        self, folder: Location, swap_detector: SwapDetector, held: dict[str, int] | None = None
    ) -> None:
        self.folder, self._swap_detector = folder, swap_detector
        self._storage, self._held = storage_of(folder), held or {}
        self._shards = 0
        weakref.finalize(self, _close_all, self._held)

    def __getstate__(self) -> tuple[Location, SwapDetector, int]:
        return self.folder, self._swap_detector, self._shards

    def __setstate__(self, state: tuple[Location, SwapDetector, int]) -> None:
        CacheFiles.__init__(self, *state[:2])
        self.hold(state[2])
        self._swap_detector.require_unreplaced()

    def hold(self, shards: int) -> None:
        """Opens as many of the files as the limit on descriptors leaves room for."""
        self._shards = shards
        names = [f"{OFFSETS}.npy", CHECKSUMS, *map(JpegStore.shard_name, range(shards))]
        if len(names) > _FEW_FILES:
            allow_descriptors(2 * _SELECT_LIMIT + 2 * len(names))
        room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 2 * _SELECT_LIMIT
        for place, name in enumerate(names[: max(room, _FEW_FILES)]):
            # A file that can't be opened is reported when it is read.
            with contextlib.suppress(OSError):
                if (descriptor := self._storage.keep_open(f"{self.folder}/{name}")) is not None:
                    self._held[name] = descriptor if place < _FEW_FILES else _moved_up(descriptor)

    def lend(self) -> LentFiles:
        return LentFiles(self.folder, self._swap_detector, self._held)

    def close(self) -> None:
        _close_all(self._held)

    def jpeg(self, row: int) -> bytes:
        buffer = Scratch()
        return buffer(self.read(np.array([row]), buffer).lengths[0]).tobytes()

    def read(self, rows: Integers, buffer: Buffer) -> Jpegs:
        """Reads and verifies these rows' JPEGs. A row that is asked for twice is read once."""
        distinct, place_of = np.unique(rows, return_inverse=True)
        places, checksums = self._look_up(distinct)
        shards, starts, stops = places.T
        lengths = stops - starts
        if places.min() < 0 or lengths.min() <= 0 or lengths.max() > _LARGEST_JPEG:
            raise self._damage(f"{self.folder}/{OFFSETS}.npy is damaged")
        bounds = np.concatenate([[0], lengths.cumsum()])
        data = buffer(int(bounds[-1]))
        # Each shard gets addresses of its own, so that no read spans two of them.
        addresses = shards * _LARGEST_SHARD + starts
        firsts, ends = join_range_arrays(addresses, addresses + lengths)
        reads = _reads(data, bounds[firsts], bounds[ends], HEADER_BYTES + starts[firsts])
        by_shard: dict[int, list[Read]] = {}
        for shard, each in zip(shards[firsts].tolist(), reads, strict=True):
            by_shard.setdefault(shard, []).append(each)
        steps: list[Callable[[], None]] = []
        for shard, own in by_shard.items():
            steps += self._begin(JpegStore.shard_name(shard), own)
        # A file that is not held open may belong to a rebuilt cache. The checksums were read
        # before this check and the JPEGs must match them, so it need not wait for the JPEGs.
        if any(JpegStore.shard_name(shard) not in self._held for shard in by_shard):
            steps.append(self._swap_detector.require_unreplaced)
        self._storage.run_small(steps)
        edges = bounds.tolist()
        found = [google_crc32c.value(data[first:end]) for first, end in itertools.pairwise(edges)]
        if found != checksums.tolist():
            row = distinct[np.flatnonzero(found != checksums)[0]]
            error = ChecksumError(
                f"row {row} of {self.folder} does not match its checksum: {_MEND}"
            )
            error.row = row
            raise error
        return Jpegs(bounds[place_of], lengths[place_of])

    def _look_up(self, rows: Integers) -> tuple[Integers, NDArray[np.uint32]]:
        """The entries in `offsets`, and the checksums, of rows that are in rising order."""
        firsts, ends = join_range_arrays(rows, rows + 1, _MOST_ROWS_SKIPPED - 1)
        counts = rows[ends - 1] + 1 - rows[firsts]
        lows = counts.cumsum() - counts
        places, checksums = OFFSETS_SPEC.empty(counts.sum()), np.empty((counts.sum(), 2), "<u4")
        readers = []
        tables = (places, f"{OFFSETS}.npy", HEADER_BYTES), (checksums, CHECKSUMS, 0)
        for table, name, start in tables:
            size, data = table.strides[0], table.reshape(-1).view(np.uint8)
            reads = _reads(data, lows * size, (lows + counts) * size, start + rows[firsts] * size)
            readers += self._begin(name, reads)
        self._storage.run_small(readers)
        wanted = rows + (lows - rows[firsts]).repeat(ends - firsts)
        return places[wanted], checksums[wanted, 0]

    def _begin(self, name: str, reads: list[Read]) -> list[Callable[[], None]]:
        """Has the disk start on the reads, and returns the functions that complete them."""
        self._storage.announce(reads, self._held.get(name))
        count = self._storage.reads_a_reader
        parts = (reads[first : first + count] for first in range(0, len(reads), count))
        return [functools.partial(self._fill, name, part) for part in parts]

    def _fill(self, name: str, reads: list[Read]) -> None:
        try:
            with required(file := f"{self.folder}/{name}"):
                self._storage.read_into(file, reads, self._held.get(name))
        except DatasetError as error:
            raise self._damage(error) from None
        except OSError as error:
            self._swap_detector.require_unreplaced()
            raise DatasetError(f"{file} can't be read: {error.strerror}") from error

    def _damage(self, cause: object) -> DatasetError:
        """The error to raise, unless a swap explains what would otherwise look like damage."""
        self._swap_detector.require_unreplaced()
        return DatasetError(f"{cause}: {_MEND}")


def _reads(
    data: NDArray[np.uint8], firsts: Integers, ends: Integers, offsets: Integers
) -> list[Read]:
    """A read for each `data[first:end]`, from its offset in a file."""
    view, parts = data.data, zip(firsts.tolist(), ends.tolist(), offsets.tolist(), strict=True)
    return [(offset, view[first:end]) for first, end, offset in parts]


def _moved_up(descriptor: int) -> int:
    """Trades the descriptor for one above those that select() can take."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _SELECT_LIMIT)
    finally:
        os.close(descriptor)


def _close_all(held: dict[str, int]) -> None:
    while held:
        os.close(held.popitem()[1])
