"""Caches of known frames, written through the store's writer with no video involved."""

import itertools
import json
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from vidpack.dataset.cache.footage import Footage, format_runs
from vidpack.dataset.files import checksum
from vidpack.dataset.formats.jpegs import JpegStore
from vidpack.dataset.formats.npy import npy_header
from vidpack.dataset.formats.packed import OFFSETS_SPEC
from vidpack.dataset.ledger import Entry, Ledger, Origin
from vidpack.dataset.schema import ArraySpec, Header, fact_checksums
from vidpack.dataset.staging import ClipLocation, StagedRows
from vidpack.dataset.writer import Writer
from vidpack.recipe.picture import Original
from vidpack.recipe.reduced import CacheRecipe, jpeg_format
from vidpack.recipe.segment import Segment
from vidpack.recipe.timeline import Timeline
from vidpack.transform.jpeg.codec import encode_jpeg

CLASSES = ("cat", "dog", "owl")


class CachedVideo(NamedTuple):
    path: str
    pictures: np.ndarray | list
    """(height, width, 3) uint8, one for each kept frame."""
    segments: tuple[Segment, ...] = (Segment(),)
    timeline: Timeline | None = None
    """By default every frame was kept, at 25 a second."""
    original: Original | None = None
    """By default the source was as large as the JPEG."""


def regular(count, every=1, rate=25):
    """The timeline of a video of which every so many frames were kept."""
    timeline = Timeline.regular(count, Fraction(rate), Fraction(1, 1000 * rate))
    return replace(timeline, kept=np.arange(0, count, every)) if every > 1 else timeline


def noise(count, height=16, width=24, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, height, width, 3), np.uint8)


def make_cache(folder, videos, *, classes=CLASSES, shard_bytes=10**9, **options):
    """One commit for each video, after those that are there. Returns each path's JPEGs."""
    recipe, jpegs = CacheRecipe.of(options), {}
    is_multi = any(len(each.labels) > 1 for video in videos for each in video.segments)
    with Writer(folder) as writer:
        if writer.exists:
            writer.open()
        else:
            header = Header("cache", recipe, tuple(classes), is_multi, shard_bytes=shard_bytes)
            writer.rebuild(header, Origin())
        staging = writer.staging(outlives_rebuilds=False).folder
        for video in videos:
            own = jpegs[video.path] = [encode_jpeg(each, recipe.quality) for each in video.pictures]
            footage = _footage(video)
            entry = _entry(writer.ledger.take_id(), video.path, footage, footage.text())
            writer.append([(entry, _staged(staging / str(entry.id), own, footage))])
    return jpegs


def make_huge_cache(
    folder, videos, frames_a_video, *, shards=1, pictures=None, timelines=None, **options
):
    """Only the ledger and the index are large: the shards are links to one of a few pictures.

    The videos take the `timelines` in turn, none of which keeps more than `frames_a_video` frames.
    """
    pictures = noise(4) if pictures is None else pictures
    jpegs = make_cache(folder, [CachedVideo("0.mp4", pictures)], **options)["0.mp4"]
    rows = videos * frames_a_video
    few, size = np.load(folder / "offsets.npy"), sum(map(len, jpegs))
    counts = np.diff(np.linspace(0, rows, shards + 1).astype(int))
    checksums = np.array([(checksum(jpeg), 0) for jpeg in jpegs], "<u4")
    with (
        (folder / "offsets.npy").open("wb") as index,
        (folder / "checksums.bin").open("wb") as sums,
    ):
        index.write(npy_header(OFFSETS_SPEC, rows))
        for number, count in enumerate(counts):
            chosen = np.arange(count) % len(jpegs)
            index.write((few[chosen] + [number, 0, 0]).tobytes())
            sums.write(checksums[chosen].tobytes())
            if number:
                (folder / JpegStore.shard_name(number)).hardlink_to(
                    folder / JpegStore.shard_name(0)
                )
    for name, dtype in {"video": "<i8", "frames": "<i8", "times": "<f8"}.items():
        with (folder / f"{name}.npy").open("wb") as file:
            file.write(npy_header(ArraySpec(np.dtype(dtype), (), ()), rows))
            file.truncate(file.tell() + 8 * rows)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["shards"] = [{"rows": int(count), "bytes": size} for count in counts]
    (folder / "manifest.json").write_text(json.dumps(manifest))

    footages = (
        _footage(CachedVideo("", pictures[:1], timeline=timeline))
        for timeline in timelines or [regular(frames_a_video)]
    )
    kinds = [_entry(0, "", each, each.text())._replace(rows=frames_a_video) for each in footages]
    entries = [
        kind._replace(id=n, path=f"{n:07}.mp4", first_row=n * frames_a_video, labels=[[n % 3]])
        for n, kind in zip(range(videos), itertools.cycle(kinds))
    ]
    (folder / "videos.jsonl").write_bytes(b"")
    Ledger(folder, 0).append(entries, rows)


def _footage(video):
    timeline = video.timeline or regular(len(video.pictures))
    kept = Footage(timeline, ()).kept.tolist()
    formats = (
        jpeg_format(*each.shape[:2], video.original or Original(*each.shape[:2]))
        for each in video.pictures
    )
    return Footage(timeline, format_runs(zip(kept, formats, strict=False)), video.segments)


def _entry(number, path, footage, text):
    labels = [list(segment.labels) for segment in footage.segments]
    count, digest = len(footage.timeline), f"{number:032x}"
    return Entry(number, path, 1, 1, digest, "ok", None, count, 0, 0, labels, None, footage=text)


def _staged(path, jpegs, footage):
    path.write_bytes(b"".join(jpegs))
    starts = np.cumsum([0, *map(len, jpegs)]).tolist()
    places = [
        ClipLocation(str(path), True, starts[n], 0, len(jpeg)) for n, jpeg in enumerate(jpegs)
    ]
    facts = {"frames": footage.kept, "times": footage.timeline.seconds(footage.kept)}
    return StagedRows(
        places, facts, np.c_[[checksum(jpeg) for jpeg in jpegs], fact_checksums(facts)]
    )
