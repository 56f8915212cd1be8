"""What every kind of storage, and its locations, must do."""

import os
import pickle
import threading
import time

import pytest

from vidpack.paths import absolute, as_path, on_disk, relative_name, storage_of

DATA = bytes(range(256)) * 4
FILES = {"a/b c.tar.csv": DATA, "a/d/e.txt": b"12345", "a/.hidden/f": b"67", "a/empty": b""}


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.slow)])
def root(request, tmp_path):
    if request.param == "bucket":
        bucket = request.getfixturevalue("bucket")
        bucket.put(FILES)
        return as_path(bucket.url)
    for name, data in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return tmp_path


def read(file, ranges, descriptor=None):
    reads = [(start, memoryview(bytearray(stop - start))) for start, stop in ranges]
    storage_of(file).read_into(file, reads, descriptor)
    return [bytes(out) for _, out in reads]


def test_names(root):
    file = as_path(f"{root}/a/") / "" / "b c.tar.csv"
    assert (file.name, file.stem, file.suffix) == ("b c.tar.csv", "b c.tar", ".csv")
    assert (str(file), str(file.with_name("x"))) == (f"{root}/a/b c.tar.csv", f"{root}/a/x")
    same = as_path(str(file)), absolute(file), file.absolute(), file.resolve()
    assert {*same, pickle.loads(pickle.dumps(file))} == {file}
    assert (relative_name(file, root), relative_name(root, file)) == ("a/b c.tar.csv", None)
    assert file.parent.parent == root
    for _ in str(file):
        file = file.parent
    assert file.parent == file
    assert str(root).startswith(str(file))


def test_what_is_there(root):
    places = root / "a", root / "a/empty", root / "a/em"
    found = [(each.exists(), each.is_dir(), each.is_file()) for each in places]
    assert found == [(True, True, False), (True, False, True), (False, False, False)]
    names = {each.name for each in (root / "a").iterdir()}
    assert names == {"b c.tar.csv", "d", ".hidden", "empty"}
    assert list((root / "a").glob("*.[ct][sx][vt]")) == [root / "a/b c.tar.csv"]
    assert not storage_of(root).is_special(root / "a/empty")


def test_sizes(root):
    file, total_bytes = root / "a/b c.tar.csv", storage_of(root).total_bytes
    assert file.stat().st_size == total_bytes(file) == len(DATA)
    assert total_bytes(root / "a") == len(DATA) + 5


def test_whole_files(root):
    assert {name: (root / name).read_bytes() for name in FILES} == FILES
    with (root / "a/b c.tar.csv").open("rb") as stream:
        assert stream.seek(-4, os.SEEK_END) == len(DATA) - 4
        assert stream.read() == DATA[-4:]


@pytest.mark.parametrize("ranges", [[], [(5, 5)], [(3, 900)], [(9, 12), (12, 20), (0, 10), (0, 0)]])
def test_ranges(root, ranges, monkeypatch):
    monkeypatch.setattr("vidpack.storage.bucket.LARGEST_REQUEST", 400)
    assert read(root / "a/b c.tar.csv", ranges) == [DATA[start:stop] for start, stop in ranges]


def test_what_is_missing_or_too_short(root):
    gone = root / "a/gone"
    for attempt in (gone.stat, gone.read_bytes, lambda: read(gone, [(0, 1)])):
        with pytest.raises(FileNotFoundError):
            attempt()
    assert storage_of(gone).keep_open(gone) is None
    for ranges in ([(3, 6)], [(5, 6)], [(0, 1), (70, 80)]):
        with pytest.raises(EOFError):
            read(root / "a/d/e.txt", ranges)


@pytest.mark.parametrize("method", ["run_all", "run_small"])
def test_all_readers_run_and_a_failure_is_raised(root, method):
    done, run_all = [], getattr(storage_of(root), method)
    run_all([lambda number=number: done.append(number) for number in range(40)])
    assert sorted(done) == list(range(40))
    with pytest.raises(FileNotFoundError):
        run_all([(root / "a/empty").read_bytes, (root / "gone").read_bytes])


def test_small_reads_that_prove_slow_are_done_side_by_side(root):
    together, run_small = threading.Barrier(8, timeout=30), storage_of(root).run_small
    slow = [lambda: time.sleep(0.001)] * 3
    run_small([*slow, *[together.wait] * 8])
    with pytest.raises(FileNotFoundError):
        run_small([*slow, (root / "gone").read_bytes, lambda: None])


def test_a_file_that_is_kept_open_outlives_its_name(tmp_path):
    (file := tmp_path / "a").write_bytes(DATA)
    descriptor = storage_of(file).keep_open(file)
    file.unlink()
    assert read(file, [(1, 3)], descriptor) == read(file, [(1, 3)], descriptor) == [DATA[1:3]]
    os.close(descriptor)


def test_a_pipe_is_special(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert storage_of(pipe).is_special(pipe)


def test_a_url_is_never_taken_for_a_path():
    with pytest.raises(TypeError):
        os.fspath(as_path("s3://bucket/a"))
    with pytest.raises(ValueError, match="can only be read"):
        on_disk(as_path("s3://bucket/a"))
