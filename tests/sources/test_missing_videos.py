"""Whatever may hide videos from a run counts as a failure, and costs no earlier rows."""

import errno
import os
import random
import shutil
import subprocess
import tarfile

import pytest

import vidpack
from tests.sources.support import convert, frame_files, lay_out, listed, pack, rows
from vidpack import UsageError, VideoError
from vidpack.sources.folder import Folder

pytestmark = pytest.mark.usefixtures("decoded")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def locked(monkeypatch):
    """The names of folders that can't be read. Permissions would not stop root."""
    names, real = set(), Folder._scan

    def scan(self, prefix):
        if prefix[:-1] in names:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return real(self, prefix)

    monkeypatch.setattr(Folder, "_scan", scan)
    return names


def test_a_strict_loader_refuses_a_cut_archive(source, footage):
    pack(source / "a.tar", {"0.mp4": footage[0]})
    whole = pack(source / "b.zip", {"1.mp4": footage[1]}).read_bytes()
    lay_out(source, {"b.zip": whole[: len(whole) // 2]})
    with pytest.raises(VideoError, match=r"b\.zip"):
        vidpack.loader(source, strict=True, device="cpu")


@pytest.mark.parametrize("name", ["b.tar", "b.tar.gz", "b.zip"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_cut_archive_fails_every_run_until_it_is_mended(source, tmp_path, footage, name, share):
    pack(source / "a.tar", {"0.mp4": footage[0]})
    whole = pack(source / name, {f"{n}.mp4": footage[n] for n in range(1, 6)}).read_bytes()
    assert convert(source).failures == {}
    before = rows(tmp_path / "out")
    lay_out(source, {name: whole[: int(len(whole.rstrip(b"\0")) * share)]})
    for prune in (False, True):
        report = convert(source, prune=prune)
        assert (list(report.failures), report.videos_failed) == ([name], 1)
        assert rows(tmp_path / "out") == before
    assert convert(source, exclude=[name]).failures == {}
    assert convert(lay_out(source, {name: whole})).failures == {}


@pytest.mark.parametrize("name", ["walk", "run/take.v2", "run/notes.json"])
def test_an_unreadable_folder_fails(source, tmp_path, footage, locked, name):
    convert(lay_out(source, {"run/a.mp4": footage[0], f"{name}/b.mp4": footage[1]}))
    before = rows(tmp_path / "out")
    locked.add(name)
    report = convert(source, prune=True)
    assert (list(report.failures), report.videos_failed) == ([name], 1)
    assert "Permission denied" in report.failures[name]
    assert rows(tmp_path / "out") == before


def test_a_dangling_link_fails_if_it_may_be_a_folder(source, footage):
    lay_out(source, {"run/a.mp4": footage[0]})
    for name in ("walk", "notes.txt", "run/a.srt"):
        (source / name).symlink_to("unmounted/x")
    assert list(convert(source).failures) == ["walk"]


@pytest.mark.parametrize(
    ("options", "fails"),
    [
        ({"include": ["*.mp4"]}, True),
        ({"include": ["run", "walk/b.mp4"]}, True),
        ({"include": ["run", "walk"]}, True),
        ({"exclude": ["walk/b.mp4"]}, True),
        ({"include": ["run"]}, False),
        ({"include": ["run/*"]}, False),
        ({"exclude": ["walk"]}, False),
        ({"exclude": ["walk/*"]}, False),
    ],
)
def test_a_folder_that_the_run_leaves_out_is_no_failure(source, footage, locked, options, fails):
    locked.add("walk")
    lay_out(source, {"run/a.mp4": footage[0], "walk/b.mp4": footage[1]})
    assert convert(source, **options).videos_failed == fails


def test_allow_empty_does_not_excuse_an_unreadable_folder(source, footage, locked):
    locked.add("walk")
    lay_out(source, {"run/a.mp4": footage[0], "walk/b.mp4": footage[1]})
    with pytest.raises(UsageError, match="walk/ can't be read"):
        convert(source, include=["walk"], allow_empty=True)


def test_a_link_that_leaves_its_archive_fails_if_a_video_needs_it(source, footage):
    outside = tarfile.SYMTYPE, "/elsewhere"
    files = {"a.mp4": footage[0], "b.mp4": outside, "README": outside} | frame_files("f", 2)
    pack(source / "a.tar", files | {"f/00003.jpg": outside})
    assert sorted(convert(source).failures) == ["a.tar/b.mp4", "a.tar/f"]


@pytest.mark.skipif(not shutil.which("zip"), reason="needs the zip program")
@pytest.mark.parametrize("flags", ["-q0y", "-q0ys64k"], ids=["whole", "spanned"])
def test_links_in_a_zip_are_followed(source, tmp_path, footage, flags):
    files = {"0.mp4": footage[1], "0.cls": b"cat", "z.bin": bytes(150_000)}
    links = {"more/1.mp4": "../0.mp4", "more/1.cls": "../0.cls", "2.mp4": "/elsewhere.mp4"}
    (lay_out(loose := tmp_path / "loose", files) / "more").mkdir()
    for name, target in links.items():
        (loose / name).symlink_to(target)
    source.mkdir()
    subprocess.run(["zip", flags, source / "x.zip", *links, *files], cwd=loose, check=True)
    assert (source / "x.z01").exists() == ("s" in flags)
    assert list(convert(source, clips=1).failures) == ["x.zip/2.mp4"]
    first, second = rows(tmp_path / "out")
    assert (first[:2], second) == (("x.zip/0.mp4", "cat"), ("x.zip/more/1.mp4", *first[1:]))


@pytest.mark.parametrize("lost", ["00", "01", "02"])
@pytest.mark.parametrize("members", range(10, 19))
def test_a_missing_part_is_named_though_the_parts_end_between_members(source, lost, members):
    files = {f"{n}.mp4": b"x" * 512 for n in range(members)}
    whole = pack(source.with_name("x.tar"), files, format=tarfile.GNU_FORMAT).read_bytes()
    parts = {"00": whole[:4096], "01": whole[4096:8192], "02": whole[8192:]}
    lay_out(source, {f"x.tar.{end}": data for end, data in parts.items() if end != lost})
    with pytest.raises(UsageError, match=f"x.tar.{lost} (is )?missing"):
        listed(source)


def test_a_new_archive_that_lacks_a_part_fails_a_nightly_run(source, footage):
    convert(pack(source / "a.tar", {"0.mp4": footage[0]}).parent)
    whole = pack(source.with_name("b.tar"), {"1.mp4": footage[1]}).read_bytes()
    report = convert(lay_out(source, {"b.tar.aa": whole[:600], "b.tar.ac": whole[1200:]}))
    assert "b.tar.ab is missing" in report.failures["b.tar"]


def bare_parts(source, footage, kind, filler=30_000):
    """Writes v-00, v-01 and v-02."""
    files = {"z.bin": random.Random(0).randbytes(filler), "1.mp4": footage[1]}
    whole = pack(source.with_name(f"whole.{kind}"), files).read_bytes()
    step = min(len(whole) // 3, 9001)
    parts = {"v-00": whole[:step], "v-01": whole[step : 2 * step], "v-02": whole[2 * step :]}
    return lay_out(source, parts)


@pytest.mark.parametrize("kind", ["tar", "zip", "tar.gz", "tar.bz2", "tar.xz"])
def test_parts_without_an_extension_are_known_by_their_end(source, footage, kind):
    pack(source / "a.tar", {"0.mp4": footage[0]})
    first = bare_parts(source, footage, kind) / "v-00"
    first.write_bytes(bytes(first.stat().st_size))
    with pytest.raises(UsageError, match="download v-00 again"):
        listed(source)
    first.unlink()
    for given in (source, source / "v-01"):
        with pytest.raises(UsageError, match="v-00 is missing"):
            listed(given)


@pytest.mark.parametrize(
    ("filler", "padding"), [(0, 0), *((n, n % 2 * 700) for n in range(30_000, 50_000, 997))]
)
def test_a_gzip_is_known_wherever_its_last_block_starts(source, footage, filler, padding):
    pack(source / "a.tar", {"0.mp4": footage[0]})
    (bare_parts(source, footage, "tar.gz", filler) / "v-00").unlink()
    lay_out(source, {"v-02": (source / "v-02").read_bytes() + bytes(padding)})
    with pytest.raises(UsageError, match="v-00 is missing"):
        listed(source)


def test_the_rows_of_parts_that_show_no_archive_are_not_pruned(source, tmp_path, footage):
    pack(source / "a.tar", {"0.mp4": footage[0]})
    convert(bare_parts(source, footage, "tar.gz"))
    before = rows(tmp_path / "out")
    for name in ("v-00", "v-02"):
        (source / name).unlink()
    with pytest.raises(UsageError, match="v-00 is missing"):
        convert(source, prune=True)
    assert rows(tmp_path / "out") == before


def test_other_numbered_files_are_not_taken_for_parts(source, footage):
    noise = random.Random(0).randbytes(20_480)
    tar = pack(source / "a.tar", {"0.mp4": footage[0]}).read_bytes()
    zipped = pack(source.with_name("x.zip"), {"notes.md": b"text"}).read_bytes()
    files = {
        "log.1": b"text",
        "log.2": b"text",
        "empty-01": b"",
        "zeros-01": bytes(4096),
        "noise-01": noise,
        "noise-02": noise,
        "sized-01": noise + b"\0\x28\0\0",
        "padded-01": noise + bytes(2048),
        "disk-01": noise + tar + noise + bytes(2048),
        "setup-1": b"#!/bin/sh\n" + tar,
        "report-1": b"text",
        "report-2": zipped,
        "table-01": bytes(range(256)) * 8 + b"\0\x28\0\0",
        "model-1": noise + zipped,
    }
    found = listed(lay_out(source, files))
    assert (list(found.videos), found.warnings, found.failures) == (["a.tar/0.mp4"], [], {})
