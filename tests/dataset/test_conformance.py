"""Every format holds what is documented, for readers that know nothing of vidpack."""

import io
import json
import re
import shutil
import struct
import zlib
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import vidpack
from tests.dataset.made import CLASSES, KINDS, VIDEOS, Video, flip_clip, make
from tests.dataset.made_cache import CachedVideo, make_cache, regular
from tests.videos import number_in, numbered, write
from vidpack.dataset.formats import open_store
from vidpack.dataset.formats import zarr as zarr_store
from vidpack.dataset.formats.zarr_clips import shard_rows
from vidpack.dataset.ledger import Ledger
from vidpack.dataset.verify import find_faults

pytestmark = pytest.mark.filterwarnings("error")

DTYPES = {
    "labels": "int64",
    "video": "int64",
    "view": "int32",
    "frames": "int64",
    "times": "float64",
    "affine": "float32",
    "multi_hot": "uint8",
}


def with_zarr(folder):
    return {name: array[:] for name, array in zarr.open_group(folder, mode="r").members()}


def with_xarray(folder):
    with xarray.open_zarr(folder, consolidated=False, chunks=None) as dataset:
        return {name: array.values for name, array in dataset.variables.items()}


def with_tensorstore(folder):
    def read(path):
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
        return tensorstore.open(spec).result().read().result()

    return {path.parent.name: read(path.parent) for path in folder.glob("*/zarr.json")}


def with_numpy(folder):
    shards = {}
    for path in sorted(folder.glob("*.npy")):
        shards.setdefault(path.stem.split("-")[0], []).append(np.load(path, mmap_mode="r"))
    return {name: np.concatenate(parts) for name, parts in shards.items()}


ZARR_READERS = (with_zarr, with_xarray, with_tensorstore)
ZARR_KINDS = [kind for kind in KINDS if KINDS[kind]["format"] == "zarr"]
CONTENTS = {
    "default": {},
    "half": {"dtype": "float16", "layout": "tchw", "channels": "gray"},
    "levels": {"dtype": "uint8", "layout": "thwc"},
    "multi-label": {"videos": (*VIDEOS, Video("both.mp4", 2, (2, 0)))},
    "empty": {"videos": ()},
}


def assert_holds(found, made):
    assert found.keys() == made.arrays.keys()
    for name, expected in made.arrays.items():
        assert found[name].dtype == DTYPES.get(name, made.recipe.dtype)
        np.testing.assert_array_equal(found[name], expected, err_msg=name, strict=True)


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize("kind", KINDS)
def test_plain_readers_find_every_array_after_a_move(tmp_path, kind, content):
    made = make(tmp_path / "data", kind, **CONTENTS[content])
    moved = shutil.move(made.folder, tmp_path / "moved")
    for reader in ZARR_READERS if kind in ZARR_KINDS else [with_numpy]:
        assert_holds(reader(moved), made)


@pytest.mark.parametrize(("kind", "reader"), [("zarr", with_tensorstore), ("npy", with_numpy)])
def test_a_commit_may_straddle_the_small_arrays_chunks(tmp_path, kind, reader):
    videos = (Video("a.mp4", 2040, (0,)), Video("b.mp4", 20, (1,)))
    made = make(tmp_path / "data", kind, videos, seq=1, size=2)
    assert_holds(reader(made.folder), made)


@pytest.mark.parametrize("kind", KINDS)
def test_metadata_and_ledger(tmp_path, kind):
    made = make(tmp_path / "data", kind)
    if KINDS[kind]["format"] == "zarr":
        about, meta_folder = (
            zarr.open_group(made.folder, mode="r").attrs["vidpack"],
            made.folder / "video",
        )
        assert about.keys() == {"format_version", "recipe", "classes"}
    else:
        about, meta_folder = json.loads((made.folder / "manifest.json").read_text()), made.folder
    assert (about["format_version"], about["classes"]) == (3, list(CLASSES))
    assert about["recipe"].items() >= {"seq": 4, "layout": "cthw", "norm": "imagenet"}.items()
    lines = [json.loads(line) for line in (meta_folder / "videos.jsonl").read_text().splitlines()]
    assert [(e["id"], e["path"], e["status"], e["reason"], e["frames"]) for e in lines] == [
        (number, video.path, video.status, video.reason, 4 * video.rows)
        for number, video in enumerate(VIDEOS)
    ]
    assert lines[0].keys() >= {"size", "mtime_ns", "fingerprint"}
    files = (path for path in made.folder.rglob("*") if path.is_file())
    assert not [path for path in files if bytes(tmp_path) in path.read_bytes()]


@pytest.mark.parametrize("kind", ZARR_KINDS)
def test_zarr_has_one_checksummed_chunk_a_clip_and_named_axes(tmp_path, kind):
    made = make(tmp_path / "data", kind, layout="thwc")
    group = zarr.open_group(made.folder, mode="r")
    assert group.metadata.zarr_format == 3
    assert group["clips"].chunks == (1, 4, 6, 8, 3)
    assert group["clips"].metadata.dimension_names == ("row", "time", "height", "width", "channel")
    for name, array in group.arrays():
        assert all(array.metadata.dimension_names)
        assert name == "clips" or array.chunks[0] >= 2000
    assert group["clips"].shards == ((3, 4, 6, 8, 3) if kind.startswith("sharded") else None)
    flip_clip(made, 3)
    np.testing.assert_array_equal(group["clips"][4], made.arrays["clips"][4])
    with pytest.raises(ValueError, match="checksum"):
        group["clips"][3]


def test_clips_that_do_not_compress_still_fit_their_shard(tmp_path):
    made = make(tmp_path / "data", "sharded zstd", dtype="uint8")
    size = (made.folder / "clips" / "c.0.0.0.0.0").stat().st_size
    assert size > 3 * (made.arrays["clips"][0].nbytes + 20)
    assert shard_rows(open_store(made.folder).header, size - 1) < 3


def test_the_small_arrays_have_fewer_files_than_there_are_shards(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "long", {"format": "zarr", "shard_rows": 70})
    videos = (Video("a.mp4", 2100, (0,)), Video("b.mp4", 200, (1,)))
    made = make(tmp_path / "data", "long", videos, seq=1, size=2)
    assert_holds(with_tensorstore(made.folder), made)
    assert zarr.open_array(made.folder / "labels", mode="r").chunks == (32 * 70,)
    assert len([*made.folder.glob("*/c.*")]) == 33 + 2 * 6


def test_zstd_shrinks_plain_clips(tmp_path):
    clips = np.ones((8, 3, 4, 6, 8))
    made = make(tmp_path / "data", "zstd", clips=clips)
    chunk = made.folder / "clips" / "c.0.0.0.0.0"
    assert chunk.stat().st_size < made.arrays["clips"][0].nbytes / 10


def test_each_shard_is_a_full_set_that_the_manifest_counts(tmp_path):
    made = make(tmp_path / "data", "shards")
    manifest = json.loads((made.folder / "manifest.json").read_text())
    assert [shard["rows"] for shard in manifest["shards"]] == [3, 3, 2]
    for name in made.arrays:
        assert [len(np.load(made.folder / f"{name}-0000{n}.npy")) for n in range(3)] == [3, 3, 2]


def test_very_long_clips_get_fewer_rows_a_chunk(tmp_path, monkeypatch):
    # Clips of 500 frames then get the chunks that clips of 5,000 would.
    monkeypatch.setattr(zarr_store, "_MOST_CHUNK_BYTES", zarr_store._MOST_CHUNK_BYTES // 10)
    videos = [Video(f"{number}.mp4", 30, (0,)) for number in range(3)]
    made = make(tmp_path / "data", "zarr", videos, seq=500, size="1x1", layout="thwc")
    group, store = zarr.open_group(made.folder, mode="r"), open_store(made.folder)
    assert [group[name].chunks[0] for name in ("view", "frames", "affine")] == [2048, 209, 69]
    np.testing.assert_equal(with_zarr(made.folder), made.arrays)
    np.testing.assert_equal(vidpack.open(made.folder).info(89).affine, made.arrays["affine"][89])
    assert find_faults(store, Ledger(store.meta_folder, store.rows), range(store.rows)) == []


CACHED = (
    CachedVideo("a.mp4", [numbered(n) for n in range(4)]),
    CachedVideo("b.mp4", [numbered(n, 36, 50) for n in (0, 3, 6)], timeline=regular(8, every=3)),
)


@pytest.mark.parametrize("shard_bytes", [1, 5000, 10**9])
def test_plain_readers_find_a_caches_frames_after_a_move(tmp_path, shard_bytes):
    stored = make_cache(tmp_path / "data", CACHED, shard_bytes=shard_bytes)
    folder, jpegs = (
        shutil.move(tmp_path / "data", tmp_path / "moved"),
        [*stored["a.mp4"], *stored["b.mp4"]],
    )
    shards = [np.load(path) for path in sorted(folder.glob("jpegs-*.npy"))]
    offsets = np.load(folder / "offsets.npy")
    assert [shards[shard][start:stop].tobytes() for shard, start, stop in offsets] == jpegs
    assert sum(map(len, shards)) == sum(map(len, jpegs))
    frames = np.array([0, 1, 2, 3, 0, 3, 6])
    expected = {"video": np.array([0] * 4 + [1] * 3), "frames": frames, "times": frames / 25}
    for name, values in expected.items():
        np.testing.assert_array_equal(np.load(folder / f"{name}.npy"), values, strict=True)
    checksums = np.fromfile(folder / "checksums.bin", "<u4")[::2]
    assert checksums.tolist() == [google_crc32c.value(jpeg) for jpeg in jpegs]

    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format"], manifest["format_version"]) == ("cache", 3)
    recipe = {"short_side": 256, "fps": None, "quality": 90, "split": None, "deinterlace": False}
    assert manifest["recipe"] == recipe
    counts = np.bincount(offsets[:, 0])
    assert manifest["shards"] == [
        {"rows": n, "bytes": len(s)} for n, s in zip(counts, shards, strict=True)
    ]
    for number, shard in enumerate(shards):
        assert len(shard) <= shard_bytes or counts[number] == 1
        following = offsets[offsets[:, 0] == number + 1, 2]
        assert not len(following) or len(shard) + following[0] > shard_bytes


def test_the_documented_lines_read_a_cached_frame(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    lines = re.search(r"## The cache.*?```python\n(.*?)```", page, re.DOTALL)[1]
    make_cache(tmp_path / "videos.frames", CACHED, shard_bytes=5000)
    monkeypatch.chdir(tmp_path)
    exec(lines, names := {})
    assert (names["picture"].size, number_in(np.asarray(names["picture"]))) == ((50, 36), 3)


def test_plain_readers_find_cut_videos_after_a_move(tmp_path):
    write(tmp_path / "in/cat/a.mp4", 6)
    vidpack.cut(tmp_path / "in", tmp_path / "data", seq=3, device="cpu", workers=1)
    folder = shutil.move(tmp_path / "data", tmp_path / "moved")
    metadata = (folder / "metadata.jsonl").read_bytes()
    files = [
        (folder / json.loads(line)["file_name"]).read_bytes() for line in metadata.splitlines()
    ]
    checksums = np.fromfile(folder / "checksums.bin", "<u4")[::2]
    assert checksums.tolist() == [google_crc32c.value(file) for file in files]
    manifest = json.loads((folder / "manifest.json").read_text())
    expected = {"format": "cut", "format_version": 3, "classes": ["cat"], "rows": 2}
    expected |= {"bytes": sum(map(len, files)), "metadata_crc32c": google_crc32c.value(metadata)}
    assert manifest.items() >= expected.items()
    store = open_store(folder)
    assert find_faults(store, Ledger(store.meta_folder, store.rows), range(store.rows)) == []


def test_plain_readers_find_a_scans_records_after_a_move(tmp_path):
    counts = [6, 30]
    for count in counts:
        write(tmp_path / f"in/{count:02}.mp4", count)
    vidpack.scan(tmp_path / "in", tmp_path / "data", device="cpu", workers=1)
    folder = shutil.move(tmp_path / "data", tmp_path / "moved")
    shards = [np.load(path) for path in sorted(folder.glob("records-*.npy"))]
    offsets = np.load(folder / "offsets.npy")
    records = [shards[shard][start:stop].tobytes() for shard, start, stop in offsets]
    checksums = np.fromfile(folder / "checksums.bin", "<u4")[::2]
    assert checksums.tolist() == [google_crc32c.value(record) for record in records]
    for record, count in zip(records, counts, strict=True):
        length, checksum = struct.unpack_from("<II", record)
        findings, measures = record[8 : 8 + length], np.load(io.BytesIO(record[8 + length :]))
        head = json.loads(findings.partition(b"\n")[0])
        assert (zlib.crc32(findings), len(head["lengths"])) == (checksum, 7)
        assert (head["seconds"], measures["frames"].shape[1]) == (count / 25, count)
    assert [np.load(folder / f"{n}.npy").tolist() for n in ("video", "frames")] == [[0, 1], counts]
    assert not (folder / "times.npy").exists()
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format"], manifest["format_version"]) == ("scan", 3)
    store = open_store(folder)
    assert find_faults(store, Ledger(store.meta_folder, store.rows), range(store.rows)) == []
