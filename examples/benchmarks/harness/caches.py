"""Synthetic caches that are large, long or on a cold disk, and what loading from them costs."""

import contextlib
import itertools
import json
import mmap
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from vidpack.dataset.formats.jpegs import JpegStore
from vidpack.dataset.formats.npy import HEADER_BYTES, npy_header
from vidpack.dataset.formats.packed import OFFSETS_SPEC
from vidpack.dataset.schema import ArraySpec
from vidpack.recipe.timeline import Timeline

from . import feeders
from .storage import disk_bytes_read, evict

sys.path.append(str(Path(__file__).parents[3]))
from tests.dataset.made_cache import make_huge_cache

# Not all, since the batches that are not counted may have been read before their epoch began.
LEAST_COLD_SHARE = 0.75
_FPS, _FRAMES_A_VIDEO = 15, 150
_MANY_VIDEOS, _MANY_SHARDS = 240_000, 1300
_LONG_VIDEOS, _LONG_SHARDS = 100, 160
_SHARD_BYTES = 10**9
# More than the loader ever works ahead.
_UNCOUNTED_BATCHES = 9
_TIMED_EPOCHS, _MOST_SECONDS_OF_EPOCHS = 4, 2.5
_READER_PROCESSES, _MOST_READER_SECONDS, _BLOCK = 4, 0.8, 4096
_SETTLING_SECONDS, _MOST_COSTED_SECONDS = 1.5, 2
_FORK = multiprocessing.get_context("fork")

Pictures = Sequence[np.ndarray]
Epoch = np.ndarray
"""For each clip and frame, its JPEG's shard, first byte and end in that file."""


def pictures_of(path: Path, width: int) -> Pictures:
    with av.open(path) as video:
        frames = itertools.islice(video.decode(video=0), _FRAMES_A_VIDEO)
        return [each.to_ndarray(width=width, height=256, format="rgb24") for each in frames]


def _thinned(timeline: Timeline) -> Timeline:
    return replace(timeline, kept=timeline.shown_at(Fraction(_FPS)))


def _steady(frames: int) -> Timeline:
    return _thinned(Timeline.regular(frames, Fraction(30), Fraction(1, 15360)))


def _in_milliseconds(frames: int) -> Timeline:
    ticks, tick = (np.arange(frames + 1) * 1001 + 15) // 30, Fraction(1, 1000)
    return _thinned(Timeline(ticks[:-1], tick, int(ticks[-1]), tick))


def _each_its_own(kind: Callable[[int], Timeline], frames: int) -> list[Timeline]:
    """The loader shares its work among videos whose timelines are equal, so none are."""
    return [kind(frames + number - _LONG_VIDEOS // 2) for number in range(_LONG_VIDEOS)]


LENGTHS = {
    "10 s": partial(_each_its_own, _steady, 300),
    "an hour": partial(_each_its_own, _steady, 108_000),
    "an hour, uneven": partial(_each_its_own, _in_milliseconds, 108_000),
}


def make_large(folder: Path, pictures: Pictures) -> None:
    make_linked(folder, pictures, [_steady(2 * _FRAMES_A_VIDEO)], _MANY_VIDEOS, _MANY_SHARDS)


def make_linked(
    folder: Path,
    pictures: Pictures,
    timelines: Sequence[Timeline],
    videos: int = _LONG_VIDEOS,
    shards: int = _LONG_SHARDS,
) -> None:
    frames = max(len(each.kept) for each in timelines)
    options = {"shards": shards, "pictures": pictures, "timelines": timelines, "fps": _FPS}
    make_huge_cache(folder, videos, frames, **options)


def make_of_each_length(parent: Path, pictures: Pictures) -> dict[str, Path]:
    folders = {name: parent / f"length-{n}.frames" for n, name in enumerate(LENGTHS)}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: make_linked(folders[name], pictures, LENGTHS[name]()), LENGTHS))
    return folders


def make_on_disk(folder: Path, pictures: Pictures, videos: int) -> int:
    """Every video has bytes of its own, in shards of the usual size. Returns how many bytes."""
    make_linked(folder, pictures, [_steady(2 * len(pictures))], videos, shards=1)
    video = np.load(folder / JpegStore.shard_name(0))
    places = np.load(folder / "offsets.npy")[: len(pictures)]
    counts = np.bincount(np.arange(videos) // (_SHARD_BYTES // len(video))).tolist()

    def write(shard: int, count: int) -> None:
        with (folder / JpegStore.shard_name(shard)).open("wb") as file:
            file.write(npy_header(ArraySpec(video.dtype, (), ()), count * len(video)))
            file.writelines(itertools.repeat(video.data, count))
            file.flush()
            os.fsync(file.fileno())

    with ThreadPoolExecutor(len(counts)) as pool:
        list(pool.map(write, itertools.count(), counts))
    with (folder / "offsets.npy").open("wb") as index:
        index.write(npy_header(OFFSETS_SPEC, videos * len(places)))
        for shard, count in enumerate(counts):
            for start in range(0, count * len(video), len(video)):
                index.write((places + np.array([shard, start, start])).tobytes())
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["shards"] = [{"rows": n * len(places), "bytes": n * len(video)} for n in counts]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return videos * len(video)


class Reading(NamedTuple):
    clips: int
    seconds: float
    jpeg_bytes: int
    disk_share: float
    """What the machine read from its disks, as a share of the JPEGs that were asked for."""

    @property
    def clips_a_second(self) -> float:
        return self.clips / self.seconds

    def __str__(self) -> str:
        megabytes = self.jpeg_bytes / self.seconds / 1e6
        return (
            f"{self.clips_a_second:,.0f} clips a second, {megabytes:,.0f} MB a second, "
            f"{self.disk_share:.0%} from the disk"
        )


def _bytes_in(epoch: Epoch) -> int:
    return int((epoch[..., 2] - epoch[..., 1]).sum())


def _evict(folder: Path) -> None:
    evict(path for path in folder.iterdir() if path.is_file())


def warm_and_cold(folder: Path, device: str) -> tuple[Reading, Reading, Epoch]:
    """The loader's rates, and what it read in its last epoch."""
    loader = feeders.make_loader(folder, device, clips=1)
    places = np.load(folder / "offsets.npy") + np.array([0, HEADER_BYTES, HEADER_BYTES])
    frames_a_video = len(places) // len(loader.rows)
    uncounted = min(_UNCOUNTED_BATCHES, len(loader) // 2)

    def epochs(prepare: Callable[[], None]) -> tuple[Reading, Epoch]:
        counted, seconds, from_disk, wanted = [], 0.0, 0, 0
        while len(counted) < _TIMED_EPOCHS and seconds < _MOST_SECONDS_OF_EPOCHS:
            prepare()
            before, infos, times = disk_bytes_read(), [], []
            for batch in loader:
                infos += batch.info
                times.append(time.monotonic())
            from_disk += disk_bytes_read() - before
            rows = [int(Path(each.path).stem) * frames_a_video + each.frames // 2 for each in infos]
            epoch = places[np.array(rows)]
            counted.append(epoch[uncounted * feeders.BATCH :])
            seconds += times[-1] - times[uncounted - 1]
            wanted += _bytes_in(epoch)
        clips = np.concatenate(counted)
        return Reading(len(clips), seconds, _bytes_in(clips), from_disk / wanted), epoch

    # A first epoch starts the loader's processes and decoders.
    for _ in loader:
        pass
    return epochs(lambda: None)[0], *epochs(partial(_evict, folder))


class PlainReader(NamedTuple):
    threads: int
    is_direct: bool
    reads_spans: bool = False
    """Whether one read takes a whole clip, with the frames that its stride skips."""

    def __str__(self) -> str:
        kind = "O_DIRECT" if self.is_direct else "buffered"
        return f"plain, {kind}, {self.threads} threads{', whole spans' * self.reads_spans}"

    def time(self, folder: Path, epoch: Epoch) -> Reading:
        """Raises RuntimeError if it fails, as it does where there is no O_DIRECT."""
        _evict(folder)
        shares = [epoch[n::_READER_PROCESSES] for n in range(_READER_PROCESSES)]
        ready, results = _FORK.Barrier(len(shares), timeout=20), _FORK.SimpleQueue()

        def serve(share: Epoch) -> None:
            try:
                results.put(self._read(folder, share, ready.wait))
            except Exception as error:
                ready.abort()
                results.put(repr(error))

        before = disk_bytes_read()
        children = [_FORK.Process(target=serve, args=[share]) for share in shares]
        for child in children:
            child.start()
        found = [results.get() for _ in children]
        for child in children:
            child.join()
        if errors := [each for each in found if isinstance(each, str)]:
            raise RuntimeError(errors[0])
        starts, ends, clips, sizes = zip(*found, strict=True)
        from_disk = disk_bytes_read() - before
        return Reading(sum(clips), max(ends) - min(starts), sum(sizes), from_disk / sum(sizes))

    def _read(
        self, folder: Path, clips: Epoch, wait_for_others: Callable[[], object]
    ) -> tuple[float, float, int, int]:
        flags, unit = (os.O_RDONLY | os.O_DIRECT, _BLOCK) if self.is_direct else (os.O_RDONLY, 1)
        shards = np.unique(clips[..., 0]).tolist()
        files = {n: os.open(folder / JpegStore.shard_name(n), flags) for n in shards}
        for file in files.values():
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
        reads = np.dstack([clips[:, :1, :2], clips[:, -1:, 2:]]) if self.reads_spans else clips
        reads = (reads + np.array([0, 0, unit - 1])) // [1, unit, unit] * [1, unit, unit]
        most = int((reads[..., 2] - reads[..., 1]).max())
        due, done = enumerate(reads.tolist()), []

        def read_some(_: int) -> None:
            # An anonymous map is aligned as O_DIRECT requires.
            buffer = memoryview(mmap.mmap(-1, most))
            for number, clip in due:
                for shard, first, end in clip:
                    os.preadv(files[shard], [buffer[: end - first]], first)
                done.append(number)
                if time.monotonic() - started > _MOST_READER_SECONDS:
                    return

        threads = self.threads // _READER_PROCESSES
        wait_for_others()
        started = time.monotonic()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(read_some, range(threads)))
        return started, time.monotonic(), len(done), _bytes_in(clips[done])


PLAIN_READERS = [
    *(PlainReader(threads, is_direct) for is_direct in (False, True) for threads in (16, 64, 192)),
    PlainReader(32, is_direct=True, reads_spans=True),
]


class Cost(NamedTuple):
    cpu_seconds: float
    """For each clip."""
    clips_a_second: float
    first_batch_seconds: float

    def __str__(self) -> str:
        return (
            f"{1000 * self.cpu_seconds:.2f} CPU ms a clip, {self.clips_a_second:,.0f} a second, "
            f"first batch after {self.first_batch_seconds:.1f} s"
        )


def cost(folder: Path, device: str, seconds: float) -> Cost:
    started, deliveries = time.monotonic(), feeders.vidpack_loader(folder, device)
    next(deliveries)
    first_batch = time.monotonic() - started
    _take_for(_SETTLING_SECONDS, deliveries)
    busy, started = _own_seconds(), time.monotonic()
    clips = _take_for(min(seconds, _MOST_COSTED_SECONDS), deliveries)
    spent = time.monotonic() - started
    return Cost((_own_seconds() - busy) / clips, clips / spent, first_batch)


def _take_for(seconds: float, deliveries: Iterator[int]) -> int:
    count, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        count += next(deliveries)
    return count


def _own_seconds() -> float:
    """The processor time of this process and its children."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if os.getpid() in (int(path.parent.name), int(fields[1])):
                ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")
