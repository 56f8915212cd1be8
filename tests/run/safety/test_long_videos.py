"""Runs that read only a part of a video, or take it in pieces."""

import contextlib
import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import vidpack
from tests import videos
from tests.command import arrays, report_of
from tests.command import vidpack as command
from tests.run.safety.support import InlinePool, touch
from vidpack.decode.container import Container
from vidpack.extract import convert as extraction
from vidpack.file import File
from vidpack.inspect.comparison import compare
from vidpack.inspect.kinds import open_target
from vidpack.run.merge import merge_parts

pytestmark = pytest.mark.usefixtures("decoded")

PLAIN = {"device": "cpu", "size": (48, 64), "dtype": "uint8", "layout": "thwc"}
FEW = PLAIN | {"seq": 4, "sample": "uniform"}
SPREAD = PLAIN | {"seq": 2, "hop": 35}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return videos.write(tmp_path_factory.mktemp("long") / "a.mp4", 4000, gop=70)


@pytest.fixture
def video(original, tmp_path, monkeypatch):
    monkeypatch.setattr("vidpack.decode.listed._FEWEST_BYTES", 0)
    (tmp_path / "in").mkdir()
    return tmp_path / shutil.copy(original, tmp_path / "in")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def fingerprint(out):
    return json.loads((out / "video/videos.jsonl").read_text().splitlines()[-1])["fingerprint"]


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


def shown(clips):
    return [[videos.number_in(frame) for frame in clip] for clip in clips]


@pytest.mark.parametrize("options", [FEW, PLAIN | {"seq": 1, "hop": 75}], ids=["whole", "divided"])
def test_a_few_frames_do_not_cost_a_digest_of_the_file(video, out, monkeypatch, options):
    monkeypatch.setattr("vidpack.extract.pieces._PACKETS_A_PIECE", 50)
    monkeypatch.setattr(File, "fingerprint", None)
    assert vidpack.convert(video.parent, out, **options).videos_converted == 1
    assert fingerprint(out).startswith("ends:")
    assert shown(arrays(out)["clips"]) == arrays(out)["frames"].tolist()
    assert vidpack.convert(video.parent, out).videos_unchanged == 1


@pytest.mark.parametrize("options", [FEW | {"strict": True}, FEW | {"seq": 150}])
def test_a_file_that_is_mostly_read_has_its_digest(video, out, options):
    vidpack.convert(video.parent, out, **options)
    assert fingerprint(out) == digest(video)


def test_a_change_between_its_ends_is_noticed(video, out):
    vidpack.convert(video.parent, out, **FEW)
    videos.overwrite_packet(video, 2450, lambda data: b"\x7f" + data[1:])
    touch(video)
    report = vidpack.convert(video.parent, out)
    assert (report.videos_unchanged, report.videos_failed) == (0, 1)


def test_a_touched_video_is_redone_once(video, out):
    vidpack.convert(video.parent, out, **FEW)
    for converted in (1, 0, 0):
        touch(video)
        assert vidpack.convert(video.parent, out).videos_converted == converted
        assert fingerprint(out) == digest(video)


def test_a_moved_folder_is_known_and_another_is_not(video, out, tmp_path):
    vidpack.convert(video.parent, out, **FEW)
    moved = video.parent.rename(tmp_path / "moved")
    assert vidpack.convert(moved, out).videos_unchanged == 1
    other = shutil.copytree(moved, tmp_path / "other")
    (other / "a.mp4").write_bytes((moved / "a.mp4").read_bytes().replace(b"Lavf", b"Lavg"))
    with pytest.raises(vidpack.UsageError, match="none of its videos"):
        vidpack.convert(other, out)


@pytest.mark.parametrize("strict", [False, True])
def test_a_repair_keeps_the_fingerprint_and_so_added_arrays(video, out, strict):
    vidpack.convert(video.parent, out, strict=strict, **FEW)
    before = fingerprint(out)
    np.save(out / "video" / "weights.npy", np.ones(1))
    next((out / "clips").glob("c.*")).unlink()
    assert vidpack.convert(video.parent, out, repair=True).videos_repaired == 1
    assert fingerprint(out) == before


def test_merged_parts_and_a_copy_of_their_folder(video, out, tmp_path):
    parts = [tmp_path / "0", tmp_path / "1"]
    videos.write(video.with_name("b.mp4"), 8)
    for index, part in enumerate(parts):
        vidpack.convert(video.parent, part, part=(index, 2), **FEW)
    merge_parts(parts, out)
    assert "ends:" in (out / "video/videos.jsonl").read_text()
    assert vidpack.convert(video.parent, out).videos_unchanged == 2
    assert report_of(command("inspect", out, "--verify", "--json"))["verify"]["ok"]
    copied = shutil.copytree(video.parent, tmp_path / "copied", copy_function=shutil.copy)
    assert [vidpack.convert(copied, out).videos_converted for _ in range(2)] == [1, 0]
    assert shown(arrays(out)["clips"]) == [[500, 1500, 2500, 3500], [1, 3, 5, 7]]


def test_against_finds_a_video_however_much_of_it_was_read(video, out, tmp_path):
    def shared(ours, theirs):
        return compare(open_target(ours), open_target(theirs))["videos"]

    whole, other = tmp_path / "whole", tmp_path / "other"
    vidpack.convert(video, out, **FEW)
    vidpack.convert(video.rename(video.with_name("b.mp4")), whole, strict=True, **FEW)
    longer = videos.remux(video.with_name("b.mp4"), video, movflags="frag_keyframe")
    vidpack.convert(longer, other, strict=True, **FEW)
    assert shared(out, out) == [{"path": "a.mp4", "other_path": "a.mp4"}]
    assert shared(out, whole) == [{"path": "a.mp4", "other_path": "b.mp4"}]
    assert shared(whole, out) == [{"path": "b.mp4", "other_path": "a.mp4"}]
    assert shared(out, other) == shared(other, out) == []


def test_strict_and_a_dry_run_find_damage_that_no_frame_needs(video, out):
    videos.overwrite_packet(video, 2001, lambda data: b"\x7f" + data[1:])
    oddities = vidpack.convert(video.parent, out, dry_run=True, **FEW).oddities
    assert oddities["a.mp4"][-1].startswith("it is damaged")
    assert vidpack.convert(video.parent, out, strict=True, **FEW).videos_failed == 1
    with pytest.raises(vidpack.VidpackError, match="damaged"):
        list(vidpack.clips(video.parent, strict=True, **FEW))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "fragments.mp4"])
def test_pieces_do_not_each_open_the_file(video, out, monkeypatch, decoded, name):
    options = {"movflags": "frag_keyframe+empty_moov"} if name == "fragments.mp4" else {}
    path = videos.remux(video, video.parent / f"b{name}", **options)
    opened, opening, submit = [], Container.__init__, InlinePool.submit

    def as_a_worker_gets_it(pool, task):
        watched = task.item.video.watched(contextlib.nullcontext())
        submit(pool, replace(task, item=task.item._replace(video=watched)))

    monkeypatch.setattr(InlinePool, "submit", as_a_worker_gets_it)
    monkeypatch.setattr("vidpack.extract.pieces._PACKETS_A_PIECE", 70)
    monkeypatch.setattr(Container, "__init__", lambda *a, **k: opened.append(opening(*a, **k)))
    vidpack.convert(path, out, **SPREAD)
    assert shown(arrays(out)["clips"]) == [[n, n + 1] for n in range(0, 3999, 35)]
    assert len(opened) < 8 < len(decoded) / 2


def test_a_piece_notices_a_file_that_was_replaced_while_it_was_open(video, out, monkeypatch):
    def convert_then_replace(*arguments):
        result = convert_piece(*arguments)
        if len(done := [*pieces, result]) == 2:
            shutil.move(shutil.copy(video, video.with_suffix(".new")), video)
        pieces[:] = done
        return result

    pieces, convert_piece = [], extraction._convert_piece
    monkeypatch.setattr(extraction, "_convert_piece", convert_then_replace)
    report = vidpack.convert(video.parent, out, **SPREAD)
    assert (report.videos_waiting, report.clips) == (1, 0)


def test_snap_takes_the_same_keyframes_however_the_video_is_read(video, out, tmp_path):
    videos.remux(video, video.with_name("b.mkv"))
    videos.write(video.with_name("c.avi"), 40, "mpeg4")
    options, expected = FEW | {"snap": 1}, [[490, 1500, 2520, 3500]] * 2 + [[5, 15, 25, 35]]
    assert vidpack.convert(video.parent, out, dry_run=True, **options).clips_added == 3
    for folder, strict in (out, False), (tmp_path / "strict", True):
        vidpack.convert(video.parent, folder, strict=strict, **options)
        stored = arrays(folder)
        assert shown(stored["clips"]) == stored["frames"].tolist() == expected
        assert stored["times"] == pytest.approx(np.array(expected) / 25)
    (batch,) = vidpack.clips(video.parent, batch=3, **options)
    assert shown(batch.clips) == [info.frames.tolist() for info in batch.info] == expected
    assert vidpack.convert(video.parent, out).recipe.snap == 1


def test_snap_finds_keyframes_of_each_codec_and_past_damage(video, out):
    codecs = {"hevc.mp4": "libx265", "vp8.webm": "libvpx", "vp9.mp4": "libvpx-vp9"}
    for name, codec in (codecs | {"av1.mp4": "libsvtav1"}).items():
        videos.write(video.with_name(name), 80, codec, gop=16)
    videos.overwrite_packet(video, 100, lambda data: b"\x7f" + data[1:])
    report = vidpack.convert(video.parent, out, strict=False, snap=1, **FEW)
    expected = [[490, 1500, 2520, 3500]] + [[16, 32, 48, 64]] * 4
    assert (arrays(out)["frames"].tolist(), report.videos_damaged) == (expected, 0)
    videos.overwrite_packet(video, 1480, lambda data: b"\x7f" + data[1:])
    touch(video)
    report = vidpack.convert(video.parent, out, overwrite=True, snap=1, **FEW)
    assert (arrays(out)["frames"].tolist(), report.videos_damaged) == (expected, 1)


@pytest.mark.parametrize("name", ["a.mp4", "b.mkv"])
def test_snap_stays_within_segments_and_follows_jitter(video, out, tmp_path, name):
    videos.remux(video, video.with_name("b.mkv"))
    labels = tmp_path / "labels.csv"
    labels.write_text(f"path,label,start,end\n{name},x,2.84,14.04\n{name},y,28.04,30.76\n")
    options = FEW | {"snap": 5, "labels": labels}
    vidpack.convert(video.parent, out, **options)
    expected = [[140, 210, 280, 350], [709, 726, 743, 760]]
    assert shown(arrays(out)["clips"]) == arrays(out)["frames"].tolist() == expected
    augment = vidpack.Augment(jitter=True)
    (batch,) = vidpack.loader(video.with_name(name), augment=augment, snap=5, **FEW)
    (frames,) = shown(batch.clips)
    assert frames == batch.info[0].frames.tolist() != [490, 1470, 2520, 3500]
    assert [frame % 70 for frame in frames] == [0] * 4


def test_snap_moves_nothing_in_a_cache_or_a_frame_folder(tmp_path, caplog):
    vidpack.cache(videos.write(tmp_path / "a.mp4", 40), tmp_path / "cache", device="cpu")
    (tmp_path / "images/a").mkdir(parents=True)
    for number in range(40):
        Image.fromarray(videos.numbered(number)).save(tmp_path / f"images/a/{number}.png")
    for name in ("cache", "images"):
        vidpack.convert(tmp_path / name, tmp_path / f"{name}.zarr", snap=5, **FEW)
        stored = arrays(tmp_path / f"{name}.zarr")
        assert shown(stored["clips"]) == stored["frames"].tolist() == [[5, 15, 25, 35]]
    assert caplog.text.count("--snap has no effect") == 1
