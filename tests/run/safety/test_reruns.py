import json
import os
import shutil
import time

import pytest
import zarr

import vidpack
from tests.run.safety.support import Project, every_kind, plain_rows, read_plainly, touch, tree
from vidpack.file import File

pytestmark = pytest.mark.usefixtures("decoded")

ALL = [10, 12, 20, 22, 30, 32, 34]


@pytest.fixture
def made(project, decoded):
    project.fill().convert()
    decoded.clear()
    return project


@every_kind
def test_a_rerun_starts_no_worker_opens_no_video_and_writes_nothing(made, monkeypatch):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in made.out.rglob("*")}

    before = stamps()
    monkeypatch.setattr("vidpack.run.convert.LocalPool", None)
    monkeypatch.setattr("vidpack.run.changes.fingerprint_like", None)
    report = made.convert(device="cuda")
    assert (report.videos_unchanged, report.clips_added, report.clips) == (3, 0, 7)
    assert stamps() == before


def test_new_videos_and_classes_come_after_the_old(made, decoded):
    made.put("ant/z.mp4", 40)
    made.convert()
    assert decoded == ["ant/z.mp4"]
    assert vidpack.open(made.out).classes == ["cat", "dog", "ant"]
    assert made.rows()[-2:] == [(34, "dog"), (40, "ant")]


@pytest.mark.parametrize("clips", [1, 2, 5])
def test_a_changed_video_is_replaced_in_place(made, decoded, clips):
    made.put("cat/b.mp4", 60, clips)
    report = made.convert()
    assert decoded == ["cat/b.mp4"]
    assert (report.clips_added, report.clips_removed) == (clips, 2)
    assert made.numbers() == [10, 12, *range(60, 60 + 2 * clips, 2), 30, 32, 34]
    assert made.faults() == []


def test_a_change_that_keeps_the_size_is_noticed(made, decoded):
    path = made.videos / "cat/a.mp4"
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Lavg"))
    made.convert()
    assert decoded == ["cat/a.mp4"]


def test_a_touched_video_is_read_once_and_not_redone(made, decoded, monkeypatch):
    for _ in range(12):
        touch(made.videos / "cat/a.mp4")
        assert made.convert().videos_unchanged == 3
    monkeypatch.setattr("vidpack.run.changes.fingerprint_like", None)
    made.convert()
    assert decoded == []
    assert len(next(made.out.rglob("videos.jsonl")).read_text().splitlines()) <= 6


def test_several_rebuilds_give_the_rows_of_one(made):
    for number, path in enumerate(["cat/a.mp4", "cat/b.mp4", "dog/c.mp4"]):
        made.put(path, 100 + 10 * number, 4 - number)
    made.put("ant/z.mp4", 40)
    shutil.copytree(made.out, made.root / "at-once")
    vidpack.convert(made.videos, made.root / "at-once", device="cpu")
    for path in ["cat/a.mp4", "cat/b.mp4", "dog/c.mp4", "ant/z.mp4"]:
        made.convert(include=path)
    assert plain_rows(made.out) == plain_rows(made.root / "at-once")


def test_a_deleted_video_stays_until_it_is_pruned(made):
    (made.videos / "cat/b.mp4").unlink()
    assert made.convert().videos_gone == 1
    assert made.numbers() == ALL
    report = made.convert(prune=True)
    assert (report.videos_pruned, report.clips_removed, report.videos_gone) == (1, 2, 0)
    assert made.numbers() == [10, 12, 30, 32, 34]
    assert read_plainly(made.out)["video"].tolist() == [0, 0, 2, 2, 2]


def test_pruning_spares_videos_that_are_only_filtered_out(made):
    made.convert(prune=True, exclude="cat")
    assert made.numbers() == ALL


@pytest.mark.parametrize("state", ["missing", "empty", "dangling"])
def test_pruning_is_refused_when_the_disk_is_away(made, state):
    before = tree(made.out)
    shutil.rmtree(made.videos)
    if state != "missing":
        made.videos.mkdir()
    if state == "dangling":
        (made.videos / "a.mp4").symlink_to("away/a.mp4")
    with pytest.raises(vidpack.UsageError):
        made.convert(prune=True)
    assert tree(made.out) == before


def test_a_failed_video_is_reported_once(made, decoded):
    made.put("cat/bad.mp4")
    assert list(made.convert().failures) == ["cat/bad.mp4"]
    touch(made.videos / "cat/bad.mp4")
    report = made.convert()
    assert (report.videos_failed, report.videos_failed_before, len(decoded)) == (0, 1, 1)
    assert made.convert(retry_failed=True).videos_failed == 1
    made.put("cat/bad.mp4", 40)
    made.convert()
    assert made.numbers() == [*ALL, 40]


@every_kind
@pytest.mark.parametrize("runs", [[{}, {"prune": True}], [{"prune": True}]])
@pytest.mark.parametrize("retry", [False, True])
def test_a_video_that_now_fails_keeps_its_clips_until_pruned(made, runs, retry):
    made.put("cat/b.mp4")
    for options in runs:
        assert made.numbers() == ALL
        made.convert(**options, retry_failed=retry)
    assert made.numbers() == [10, 12, 30, 32, 34]
    assert made.ledger()["cat/b.mp4"]["status"] == "failed"
    assert "--prune" not in made.ledger()["cat/b.mp4"]["reason"]


def test_min_age_leaves_new_and_changed_files(made):
    for path in ("cat/b.mp4", "cat/new.mp4"):
        made.put(path, 60)
        os.utime(made.videos / path)
    assert made.convert(min_age="10m", prune=True).videos_waiting == 2
    assert made.numbers() == ALL
    os.utime(made.videos / "cat/new.mp4", (time.time() - 601,) * 2)
    assert made.convert(min_age="10m").videos_waiting == 1
    assert made.numbers() == [*ALL, 60]


def test_a_file_dated_in_the_future_ages_from_its_arrival(made, monkeypatch):
    now = time.time()
    made.put("cat/new.mp4", 60)
    os.utime(made.videos / "cat/new.mp4", (now + 10**8,) * 2)
    assert made.convert(min_age="10m").videos_waiting == 1
    monkeypatch.setattr(time, "time", lambda: now + 3600)
    assert made.convert(min_age="10m").clips_added == 1


@every_kind
@pytest.mark.parametrize("path", ["cat/b.mp4", "cat/new.mp4"])
def test_a_file_that_changes_while_it_is_read_is_left(made, monkeypatch, path):
    made.put(path, 60)
    with monkeypatch.context() as patch:
        patch.setattr(File, "fingerprint", lambda *_: made.put(path, 70))
        report = made.convert()
    assert (report.videos_waiting, report.videos_failed) == (1, 0)
    assert made.numbers() == ALL
    made.convert()
    assert made.numbers().count(70) == 1


def test_input_and_dataset_may_move_or_be_copied(made, decoded):
    made.videos = shutil.copytree(made.videos, made.root / "copy", copy_function=shutil.copyfile)
    made.out = made.out.rename(made.root / "moved")
    made.put("dog/d.mp4", 40)
    made.convert(prune=True)
    assert decoded == ["dog/d.mp4"]
    assert made.numbers() == [*ALL, 40]


def test_another_folder_needs_append(made):
    first, made.videos = made.videos, made.root / "other"
    made.put("owl/a.mp4", 40)
    with pytest.raises(vidpack.UsageError, match="--append"):
        made.convert(prune=True)
    assert made.convert(append=True).videos_gone == 0
    made.videos = first
    made.convert(append=True)
    assert made.numbers() == [*ALL, 40]


def test_append_refuses_another_video_of_the_same_name(made):
    made.videos = made.root / "other"
    made.put("cat/a.mp4", 40)
    with pytest.raises(vidpack.UsageError, match=r"different video named cat/a\.mp4"):
        made.convert(append=True)


def test_each_source_may_change_its_own_videos_and_no_others(made):
    first, made.videos = made.videos, made.root / "other"
    made.put("owl/a.mp4", 40)
    made.convert(append=True)
    made.put("cat/a.mp4", 50)
    with pytest.raises(vidpack.UsageError, match=r"different video named cat/a\.mp4"):
        made.convert(append=True)
    made.videos = made.videos.rename(made.root / "moved")
    made.put("owl/b.mp4", 60)
    made.convert(append=True, exclude="cat")
    made.put("owl/a.mp4", 70)
    made.convert(append=True, exclude="cat")
    made.videos = first
    made.put("dog/c.mp4", 80)
    made.convert(append=True)
    assert made.numbers() == [*ALL[:4], 80, 70, 60]


def test_a_source_prunes_only_its_own_videos(made):
    first, made.videos = made.videos, made.root / "other"
    made.put("owl/a.mp4", 40)
    made.convert(append=True)
    made.videos = first
    (first / "dog/c.mp4").unlink()
    assert made.convert().videos_gone == 1
    made.convert(prune=True)
    assert made.numbers() == [*ALL[:4], 40]


def test_a_dry_run_foretells_the_pruning_of_a_failed_videos_earlier_clips(made):
    made.put("dog/c.mp4")
    made.convert()
    for dry_run in (True, False):
        report = made.convert(prune=True, dry_run=dry_run)
        assert (report.clips, report.clips_removed, report.videos_pruned) == (4, 3, 1)


def test_a_broken_file_in_common_does_not_make_two_folders_one(made):
    made.put("cat/broken.mp4")
    made.convert()
    made.videos = made.root / "other"
    made.put("cat/broken.mp4")
    made.put("cat/a.mp4", 40)
    with pytest.raises(vidpack.UsageError, match="--append"):
        made.convert()
    assert made.numbers() == ALL


def test_options_left_out_take_their_stored_values(made):
    made.put("dog/d.mp4", 40)
    vidpack.convert(made.videos, made.out, device="cpu")
    assert made.numbers() == [*ALL, 40]


def test_another_recipe_is_refused_with_both_values(made):
    before = tree(made.out.parent)
    with pytest.raises(vidpack.UsageError, match=r"seq.*\b2\b.*\b7\b"):
        made.convert(seq=7)
    assert tree(made.out.parent) == before


def test_a_newer_format_is_refused(made):
    marker = made.out / ("zarr.json" if made.options["format"] == "zarr" else "manifest.json")
    marker.write_text(marker.read_text().replace('"format_version": 3', '"format_version": 4'))
    before = tree(made.out)
    with pytest.raises(vidpack.DatasetError, match=r"format_version 4.*upgrade"):
        made.convert()
    assert tree(made.out) == before


def test_a_reader_outlasts_a_touch_of_every_file_but_not_a_rebuild(made):
    reader = vidpack.open(made.out)
    for file in made.out.rglob("*"):
        touch(file)
    assert reader[6][1] == 1
    for number in (60, 70):
        made.put("cat/a.mp4", number, 2)
        made.convert()
    with pytest.raises(vidpack.DatasetError, match="open it again"):
        reader[0]


def test_added_attributes_outlast_appends_and_rebuilds(tmp_path):
    project = Project(tmp_path, "zarr").fill()
    project.convert()
    for name in ("", "clips"):
        zarr.open(project.out / name).attrs["owner"] = "me"
    for path in ("dog/d.mp4", "cat/a.mp4"):
        project.put(path, 40)
        project.convert()
        assert [zarr.open(project.out / name).attrs["owner"] for name in ("", "clips")] == [
            "me"
        ] * 2
    assert project.faults() == []


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_consolidated_metadata_does_not_hide_an_append(tmp_path):
    project = Project(tmp_path, "zarr").fill()
    project.convert()
    zarr.open_group(project.out).attrs["owner"] = "me"
    zarr.consolidate_metadata(project.out)
    project.put("dog/d.mp4", 40)
    project.convert()
    assert project.numbers() == [*ALL, 40]
    assert json.loads((project.out / "zarr.json").read_text())["attributes"]["owner"] == "me"
