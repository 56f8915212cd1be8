import errno
import gzip
import io
import os
import random
import shutil
import subprocess
import tarfile
import threading
import tracemalloc
import zipfile

import pytest

import vidpack
from tests.command import array_bytes
from tests.sources.support import SMALL, convert, frame_files, lay_out, listed, pack, rows
from vidpack.run.merge import merge_parts
from vidpack.sources.archives import members
from vidpack.sources.folder import LocalFile

pytestmark = pytest.mark.usefixtures("decoded")
NAMES = ["a.tar", "a.tar.gz", "a.zip"]
every_kind = pytest.mark.parametrize("name", NAMES)


@pytest.fixture
def files(footage):
    """Not in the order of their paths."""
    return {f"{'sit' if n < 3 else 'run'}/{n}.mp4": data for n, data in enumerate(footage)}


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def firsts(out):
    """Each video's path inside its archive, its class, and the first number that it shows."""
    found = [(path.partition("/")[2], label, shown[0]) for path, label, shown in rows(out)]
    return sorted(each for each in found if each[2] % 100 == 0)


def expected(files):
    return sorted((path, path[:3], 100 * int(path[4])) for path in files)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        *((name, {}) for name in (*NAMES, "a.tar.bz2", "a.tar.xz")),
        ("a.zip", {"deflates": True}),
        ("a.tar", {"format": tarfile.GNU_FORMAT}),
        ("a.tar", {"format": tarfile.USTAR_FORMAT}),
    ],
)
def test_an_archive_gives_the_bytes_of_its_loose_files(tmp_path, source, out, files, name, how):
    files |= frame_files("run/frames", 5) | {f"{'é' * 60}/sit/long.mp4": files["sit/0.mp4"]}
    convert(lay_out(tmp_path / "loose", files), tmp_path / "expected", read="videos,frames")
    pack(source / name, files, **how)
    assert convert(source).videos_converted == 8
    ours, theirs = vidpack.open(out), vidpack.open(tmp_path / "expected")
    assert (ours.paths, ours.classes) == ([f"{name}/{at}" for at in theirs.paths], theirs.classes)
    ours, theirs = array_bytes(out), array_bytes(tmp_path / "expected")
    assert [name for name in ours if ours[name] != theirs[name]] == []
    assert os.listdir(source) == [name]
    assert sorted(os.listdir(tmp_path)) == ["expected", "in", "loose", "out"]


@every_kind
def test_a_rerun_opens_no_unchanged_archive(source, out, footage, name, opened):
    pack(
        source / name, {"a.cls": b"3\n", "a.mp4": footage[0], "b.x.mp4": footage[1], "b.cls": b"1"}
    )
    assert convert(source, clips=1).labels_format == "webdataset"
    lay_out(source, {"loose.mp4": footage[2]})
    convert(source, read="videos,archives")
    (source / "loose.mp4").unlink()
    assert convert(source, prune=True).videos_pruned == 1  # A rebuild keeps the listings.
    opened.clear()
    report = convert(source, prune=True)
    assert (report.videos_unchanged, report.videos_relabelled, opened) == (2, 0, [])
    assert vidpack.open(out).labels.tolist() == [3, 1]


def test_a_damaged_listing_is_made_again(source, out, files):
    convert(pack(source / "a.tar", files).parent)
    (listing,) = (out / "video/archive-listings").iterdir()
    whole = listing.read_bytes()
    listing.write_bytes(whole[:-9])
    assert (convert(source).videos_unchanged, listing.read_bytes()) == (6, whole)


def test_an_archive_is_no_class_and_no_split(source, out, footage):
    pack(source / "train/run/part.tar", {"a.mp4": footage[0]})
    pack(source / "all.zip", {"train/sit/b.mp4": footage[1], "val/sit/c.mp4": footage[2]})
    pack(source / "train/flat.tar", {"d.mp4": footage[3], "d.jpg": b"", "d2.jpg": b""})
    convert(source, split="train", clips=1)
    assert [row[:2] for row in rows(out)] == [
        ("all.zip/train/sit/b.mp4", "sit"),
        ("train/flat.tar/d.mp4", None),
        ("train/run/part.tar/a.mp4", "run"),
    ]


def test_a_label_file_names_members_with_or_without_their_archive(source, out, footage):
    pack(source / "train/p.tar.gz", dict(zip(["a.mp4", "b.mp4", "c.mp4"], footage, strict=False)))
    (source / "list.txt").write_text("a.mp4 2\ntrain/b.mp4 1\ntrain/p.tar.gz/c.mp4 0\n")
    convert(source, labels=source / "list.txt", clips=1)
    assert vidpack.open(out).labels.tolist() == [2, 1, 0]


def test_a_shards_thumbnails_are_no_frame_folder(source, out, footage, caplog):
    shard = {f"{n}.{suffix}": footage[n] for n in (0, 1) for suffix in ("jpg", "mp4")}
    report = convert(pack(source / "s.tar", shard | {"0.cls": b"cat"}).parent, clips=1)
    assert [row[:2] for row in rows(out)] == [("s.tar/0.mp4", "cat"), ("s.tar/1.mp4", None)]
    assert report.passed_over == {".jpg": 2}
    assert "no .cls file get -1 (1, such as s.tar/1.mp4)" in caplog.text


@every_kind
def test_input_may_be_one_archive(source, out, files, name):
    convert(pack(source / name, files), out)
    convert(pack(source / f"other{name}", {"run/3.mp4": files["run/3.mp4"]}), out, append=True)
    del files["sit/0.mp4"]
    assert convert(pack(source / name, files), out, prune=True).videos_pruned == 1
    assert len(firsts(out)) == 6


@every_kind
def test_a_repacked_archive_redoes_only_what_differs(source, out, footage, name, decoded):
    size = max(map(len, footage))
    same = [data.ljust(size + 8, b"\0") for data in footage]
    convert(pack(source / name, {"a.mp4": same[0], "b.mp4": same[1], "c.mp4": same[2]}).parent)
    decoded.clear()
    pack(source / name, {"d.mp4": same[4], "a.mp4": same[0], "b.mp4": same[3]})
    assert convert(source, prune=True).videos_pruned == 1
    assert set(decoded) == {f"{name}/b.mp4", f"{name}/d.mp4"}
    assert firsts(out) == [("a.mp4", None, 0), ("b.mp4", None, 300), ("d.mp4", None, 400)]


def test_narrowing_read_prunes_no_member(source, files):
    pack(lay_out(source, {"v.mp4": files["sit/0.mp4"]}) / "a.tar.gz", files)
    assert convert(source).passed_over == {".tar.gz": 1}
    assert convert(source, read="archives,videos").videos_converted == 6
    assert convert(source, read="videos", prune=True).videos_pruned == 0


@every_kind
def test_names_are_only_names(tmp_path, source, out, footage, name):
    names = ["../../up.mp4", f"{tmp_path}/abs.mp4", "./x//y.mp4", "__MACOSX/z.mp4", "x/._y.mp4"]
    pack(source / name, dict(zip(names, footage, strict=False)))
    convert(source, no_labels=True)
    assert {path for path, _, _ in firsts(out)} == {"up.mp4", names[1][1:], "x/y.mp4"}
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


@pytest.mark.parametrize("name", NAMES[:2])
def test_links_out_of_an_archive_are_not_followed(tmp_path, source, out, footage, name, caplog):
    outside = str(lay_out(tmp_path, {"outside.mp4": footage[1]}) / "outside.mp4")
    links = {"s.mp4": (tarfile.SYMTYPE, outside), "h.mp4": (tarfile.LNKTYPE, outside)}
    convert(pack(source / name, links | {"a.mp4": footage[0]}).parent)
    assert firsts(out) == [("a.mp4", None, 0)]
    assert "links in archives lead to no file there (2)" in caplog.text


@every_kind
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_the_last_of_two_namesakes_is_taken(source, out, footage, name, caplog):
    same = [data.ljust(max(map(len, footage)) + 8, b"\0") for data in footage]
    convert(
        pack(source / name, zip(["a.mp4", "b.mp4", "c.mp4", "a.mp4"], same, strict=False)).parent
    )
    assert firsts(out) == [("a.mp4", None, 300), ("b.mp4", None, 100), ("c.mp4", None, 200)]
    assert f"more than once (1, such as {name}/a.mp4)" in caplog.text
    assert convert(source).videos_unchanged == 3


@every_kind
def test_a_cut_archive_gives_what_is_whole_and_spares_the_rest(source, out, files, name, caplog):
    convert(pack(source / name, files).parent)
    whole = (source / name).read_bytes()
    (source / name).write_bytes(whole[: len(whole) // 2])
    for _ in range(2):
        caplog.clear()
        assert convert(source, prune=True).videos_pruned == 0
        assert f"{name} gives only what is whole: it is cut short" in caplog.text
    assert firsts(out) == expected(files)
    report = convert(source, overwrite=True)
    assert (list(report.failures), report.videos_damaged) == ([name], 0)
    assert 0 < len(found := firsts(out)) < 6
    assert found == expected(list(files)[: len(found)])


@pytest.mark.parametrize("how", ["tar", "tar.gz", "zip", "deflated", "streamed"])
def test_wherever_it_is_cut_no_video_is_partial(source, how):
    files = {"1.mp4": b"x" * 700} | {f"{at}/{n}.jpg": b"y" * 300 for at in "ab" for n in range(3)}
    path = source / ("a." + how if "." in how or len(how) == 3 else "a.zip")
    whole = pack(path, files, deflates=how == "deflated").read_bytes()
    if how == "streamed":
        pipe = type("Pipe", (io.BytesIO,), {"seek": property()})()
        with zipfile.ZipFile(pipe, "w") as archive:
            for member, data in files.items():
                archive.writestr(member, data)
        whole = pipe.getvalue()
    lay_out(source, {"b.mp4": b""})
    seen = set()
    for size in range(0, len(whole), 1 + len(whole) // 150):
        path.write_bytes(whole[:size])
        found = listed(source, read=frozenset(["archives", "videos"]))
        sizes = tuple(stamp.size for at, stamp in found.videos.items() if at != "b.mp4")
        assert bool(found.warnings) or sizes == (700, 900, 900)
        seen.add(sizes)
    assert {(), (700,), (700, 900)} <= seen <= {(), (700,), (700, 900), (700, 900, 900)}


def test_names_with_dots_keep_their_own_cls_files(source):
    classes = {"a.1": "1", "a.2": "2", "b": "3", "c.out": "4", "d.x": "5", "d.y": "6", "e.1": "7"}
    names = ["a.1", "a.2", "a.3", "b", "b.left", "c.in", "d"]
    files = {f"{name}.mp4": b"" for name in names} | {"e.1/1.jpg": b"", "e.1/2.jpg": b""}
    files |= {f"{name}.cls": text.encode() for name, text in (classes | {"e.2": "8"}).items()}
    found = listed(pack(source / "s.tar", files).parent).member_classes()
    assert {path[6:].removesuffix(".mp4"): text for path, text in found.items()} == {
        "a.1": "1",
        "a.2": "2",
        "b": "3",
        "b.left": "3",
        "c.in": "4",
        "d": "",
        "e.1": "7",
    }


def test_a_cut_takes_no_label_off_a_video(source, out, footage):
    pack(source / "a.tar", {"0.mp4": footage[0], "0.cls": b"2"})
    shard = {"1.mp4": footage[1], "2.mp4": footage[2], "1.cls": b"1", "2.cls": b"0"}
    convert(pack(source / "b.tar", shard).parent, clips=1)
    os.truncate(source / "b.tar", (source / "b.tar").read_bytes().index(b"1.cls"))
    convert(source, prune=True)
    assert vidpack.open(out).labels.tolist() == [2, 1, 0]


@every_kind
def test_a_cut_in_a_subfolder_leaves_no_half_of_the_folder_above(source, name):
    files = dict.fromkeys(["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"], b"")
    files |= {"b/flow/1.jpg": random.Random(0).randbytes(200_000), "b/3.jpg": b""}
    os.truncate(pack(source / name, files), 150_000)
    assert list(listed(source).videos) == [f"{name}/a"]


def test_a_cut_zip_is_not_taken_for_a_zip_inside_it(tmp_path, source):
    inner = pack(tmp_path / "inner.zip", {"x.npy": b"x"}).read_bytes()
    path = pack(source / "a.zip", {"a.mp4": b"a", "a.npz": inner, "b.mp4": b"b" * 9000})
    os.truncate(path, 5000)
    found = listed(source)
    assert (list(found.videos), found.lacks("a.zip/b.mp4")) == (["a.zip/a.mp4"], False)


@pytest.mark.parametrize("name", NAMES[:2])
def test_what_has_become_a_link_is_not_pruned(source, footage, name):
    frames = frame_files("f", 4)
    names = ["a.mp4", "b.mp4", "c/c.mp4", "gone.mp4"]
    convert(pack(source / name, frames | dict.fromkeys(names, footage[0])).parent)
    links = dict.fromkeys([*frames, "b.mp4"], (tarfile.LNKTYPE, "a.mp4"))
    pack(source / name, {"a.mp4": footage[0], "c": (tarfile.SYMTYPE, ".")} | links)
    assert [convert(source, prune=True).videos_pruned for _ in range(2)] == [1, 0]


def test_an_incremental_tar(tmp_path, source):
    loose = lay_out(tmp_path / "loose", {"run/a.mp4": b"a"})
    source.mkdir()
    command = ["tar", "-cf", source / "a.tar", "-g", tmp_path / "state", "-C", loose, "."]
    subprocess.run(command, check=True)
    assert list(listed(source).videos) == ["a.tar/run/a.mp4"]


def test_a_failed_checksum_is_not_called_whole(tmp_path, source, footage, caplog):
    tar = pack(tmp_path / "a.tar", {"a.mp4": footage[0], "b.mp4": b"sound"}).read_bytes()
    convert(lay_out(source, {"a.tgz": gzip.compress(tar, 0).replace(b"sound", b"wrong")}))
    assert "a.tgz can't be trusted: it fails its checksum" in caplog.text


def test_gzip_in_several_pieces_is_one_tar(tmp_path, source, footage, caplog):
    tar = pack(tmp_path / "a.tar", {"a.mp4": footage[0], "b.mp4": footage[1]}).read_bytes()
    pieces = gzip.compress(tar[:700]) + gzip.compress(tar[700:])
    assert convert(lay_out(source, {"a.tgz": pieces})).videos_converted == 2
    assert "a.tgz" not in caplog.text


def test_archives_are_listed_side_by_side(source, monkeypatch):
    for name in "ab":
        pack(source / f"{name}.tar", {"v.mp4": b""})
    both, real = threading.Barrier(2, timeout=30), LocalFile.open
    monkeypatch.setattr(LocalFile, "open", lambda file: (both.wait(), real(file))[1])
    assert list(listed(source).videos) == ["a.tar/v.mp4", "b.tar/v.mp4"]


@pytest.mark.parametrize("content", [b"", b"<html>" * 200, b"\x28\xb5\x2f\xfd" + bytes(600)])
def test_an_archive_that_does_not_open_spares_what_it_hid(source, files, content, caplog):
    pack(source / "b.tar", files)
    convert(pack(source / "a.tar", files).parent)
    (source / "a.tar").write_bytes(content)
    assert convert(source, prune=True).videos_pruned == 0
    assert "the archive a.tar is passed over: it is" in caplog.text
    (source / "a.tar").unlink()
    assert convert(source, prune=True).videos_pruned == 6


@every_kind
def test_a_failed_read_is_not_remembered(source, files, name, monkeypatch, caplog):
    class Failing(io.FileIO):
        def read(self, count=-1):
            if self.tell() and str(self.name).endswith(name):
                raise OSError(errno.EIO, "Input/output error")
            return super().read(min(count, 512))

    pack(source / name, files)
    convert(pack(source / "b.tar", files).parent)
    os.utime(source / name, (1, 1))
    with monkeypatch.context() as patch:
        patch.setattr(LocalFile, "open", lambda file: Failing(file.path))
        assert convert(source, prune=True).videos_pruned == 0
    assert "can't be read (Input/output error)" in caplog.text
    assert convert(source).videos_unchanged == 12


def test_a_zip_member_that_cannot_be_read_fails_alone_and_once(source, footage):
    source.mkdir()
    with zipfile.ZipFile(source / "a.zip", "w") as archive:
        for name in ("good", "secret", "flipped"):
            archive.writestr(f"{name}.mp4", footage[0])
        archive.writestr("lzma.mp4", footage[0], zipfile.ZIP_LZMA)
        archive.getinfo("secret.mp4").flag_bits |= 1
        archive.getinfo("flipped.mp4").CRC ^= 1
    failures = {path[6:-4]: reason for path, reason in convert(source).failures.items()}
    assert failures.keys() == {"secret", "flipped", "lzma"}
    assert "encrypted" in failures["secret"]
    assert "archive is damaged" in failures["flipped"]
    assert "not deflate" in failures["lzma"]
    assert convert(source).videos_failed_before == 3


@pytest.mark.parametrize("dialect", ["gnu", "pax"])
def test_what_the_tar_command_writes(tmp_path, source, out, footage, dialect):
    long = "x" * 150 + "/\udcff.mp4"
    loose = lay_out(tmp_path / "loose", {long: footage[0], "z.mp4": footage[1]})
    with (loose / "holes.mp4").open("wb") as file:
        for at in range(30):
            file.seek(at * 2**16)
            file.write(b"x")
    source.mkdir()
    command = ["tar", "-cS", f"--format={dialect}", "--sort=name", "-C", loose, "."]
    (source / "a.tar").write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    report = convert(source, no_labels=True)
    assert list(report.failures) == ["a.tar/holes.mp4"]
    assert firsts(out) == [(long, None, 0), ("z.mp4", None, 100)]


def test_a_deflated_member_can_be_read_anywhere(source, monkeypatch):
    monkeypatch.setattr(members, "_BYTES_A_CHECKPOINT", 20_000)
    chance = random.Random(0)
    data = b"".join(chance.randbytes(3000) + bytes(chance.randrange(40_000)) for _ in range(40))
    found = listed(pack(source / "a.zip", {"a.mp4": data}, deflates=True).parent)
    with found.video("a.zip/a.mp4").file.open() as stream:
        for _ in range(200):
            start, count = stream.seek(chance.randrange(len(data))), chance.randrange(90_000)
            assert stream.read(count) == data[start : start + count]


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_member_that_expands_too_far_is_refused(source, footage, name, monkeypatch):
    monkeypatch.setattr(members, "FREE_EXPANSION_BYTES", 2**20)
    pack(source / name, {"bomb.mp4": bytes(2**24), "good.mp4": footage[0]}, deflates=True)
    report = convert(source)
    assert "expands to over 100 times" in report.failures[f"{name}/bomb.mp4"]
    assert report.videos_converted == 1


def test_a_compressed_tar_is_not_read_through_an_endless_member(source, footage, caplog):
    bomb = tarfile.TarInfo("bomb.bin")
    bomb.size = 2**40
    good = pack(source / "a.tar.gz", {"a.mp4": footage[0]}).read_bytes()
    start = gzip.decompress(good)[: 512 + -(-len(footage[0]) // 512) * 512] + bomb.tobuf()
    (source / "a.tar.gz").write_bytes(gzip.compress(start) + gzip.compress(bytes(2**24)) * 64)
    assert convert(source).videos_converted == 1
    assert "bomb.bin is too large to pass" in caplog.text


@every_kind
def test_parts_merge_and_keep_their_listings(tmp_path, source, out, files, name, opened):
    pack(source / name, files)
    for part in range(2):
        convert(source, tmp_path / f"{part}", part=(part, 2))
    merge_parts([tmp_path / "0", tmp_path / "1"], out)
    opened.clear()
    assert (firsts(out), convert(source).videos_unchanged, opened) == (expected(files), 6, [])


@every_kind
def test_a_cache_is_made_from_it(tmp_path, source, out, files, name):
    vidpack.cache(pack(source / name, files).parent, tmp_path / "cache", device="cpu")
    convert(tmp_path / "cache")
    assert firsts(out) == expected(files)


def test_a_loader_reads_in_place(source, out, files):
    pack(source / "a.tar", files)
    convert(pack(source / "b.zip", files | frame_files("run/f", 4), deflates=True).parent)
    clips = b"".join(batch.clips.tobytes() for batch in vidpack.loader(source, **SMALL))
    assert clips == array_bytes(out)["clips"]


@pytest.mark.parametrize("name", NAMES[:2])
def test_memory_does_not_follow_the_number_of_images(source, name):
    peaks = []
    for count in (10, 50):
        shutil.rmtree(source, ignore_errors=True)
        pack(source / name, ((f"{at}/{n}.jpg", b"") for at in range(count) for n in range(100)))
        tracemalloc.start()
        try:
            assert len(listed(source).videos) == count
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 4000 < 64
