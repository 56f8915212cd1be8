"""Shards that are damaged, packed again or unpacked, and the times in their rows."""

import os
import zipfile

import pytest

import vidpack

OPTIONS = {"seq": 2, "size": 16, "clips": 1, "device": "cpu", "workers": 1}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def write_shard(path, videos, **columns):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.table({"video": videos, **columns}), path)
    return path


@pytest.mark.parametrize("size", [0, 500])
def test_a_truncated_parquet_shard_fails_and_keeps_its_clips(source, footage, tmp_path, size):
    write_shard(source / "a.parquet", [footage[0]], label=["cat"])
    shard = write_shard(source / "b.parquet", [footage[1]], label=["dog"])
    vidpack.convert(source, tmp_path / "out.zarr", **OPTIONS)
    os.truncate(shard, size)
    report = vidpack.convert(source, tmp_path / "out.zarr", prune=True, **OPTIONS)
    assert (report.videos_failed, report.videos_pruned) == (1, 0)
    assert "cut short" in report.failures["b.parquet"]
    assert len(vidpack.open(tmp_path / "out.zarr")) == 2


def test_parquet_in_a_zip_is_named_as_the_cause(source, footage, tmp_path):
    with zipfile.ZipFile(source / "a.zip", "w") as archive:
        archive.write(write_shard(tmp_path / "a.parquet", [footage[0]]), "data/a.parquet")
    with pytest.raises(vidpack.UsageError, match=r"parquet files in an archive .* unpack a\.zip"):
        vidpack.convert(source, tmp_path / "out.zarr", **OPTIONS)


def test_times_beside_stored_videos_need_a_choice(source, footage, tmp_path):
    write_shard(source / "a.parquet", [footage[0]], start=[0.2], end=[60.0])
    with pytest.raises(vidpack.UsageError, match=r"--keep start,end .* --column start=start"):
        vidpack.convert(source, tmp_path / "out.zarr", **OPTIONS)

    def first_frame(**choice):
        options = {"seq": 2, "size": 16, "stride": 1, "clips": "all", "device": "cpu"}
        return next(iter(vidpack.clips(source, batch=1, **options, **choice))).info[0].frames[0]

    assert first_frame(keep="start,end") == 0
    assert first_frame(column=["path=path", "start=start", "end=end"]) > 0


def test_an_unpacked_shard_has_the_classes_of_its_cls_files(source, footage, tmp_path):
    files = {"0.mp4": footage[0], "0.cls": b"3\n", "1.left.mp4": footage[1], "1.cls": b"1"}
    for name, data in (files | {"thesis.cls": b"\\relax"}).items():
        (source / name).write_bytes(data)
    report = vidpack.convert(source, tmp_path / "out.zarr", **OPTIONS)
    assert list(vidpack.open(tmp_path / "out.zarr").labels[:]) == [3, 1]
    assert report.passed_over == {".cls": 1}
