"""A cache and Zarr shards as first written. They are never made again: later releases must cope."""

import shutil
from pathlib import Path

import pytest

import vidpack
from tests.run.safety.support import Project, plain_rows
from tests.videos import number_in

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def old(tmp_path):
    project = Project(tmp_path, "cache")
    shutil.copytree(FIXTURES / "version-1/videos", project.videos, copy_function=shutil.copyfile)
    shutil.copy(FIXTURES / "version-2/labels.csv", project.videos)
    shutil.copytree(FIXTURES / "version-2/cache", project.out)
    project.options = {"device": "cpu"}
    return project


def test_it_stands_for_its_videos(old):
    assert (old.numbers(), old.faults()) == ([10, 12, 31, 34], [])
    recipe = {"seq": 1, "clips": 1, "size": "12x16", "dtype": "uint8", "layout": "thwc"}
    (batch,) = vidpack.loader(old.out, device="cpu", **recipe)
    assert [(each.path, each.view[0], each.frames.item()) for each in batch.info] == [
        ("cat/a.mp4", 0, 0),
        ("dog/c.mp4", 0, 1),
        ("dog/c.mp4", 1, 4),
    ]
    assert [batch.classes[label] for label in batch.labels] == ["cat", "dog", "cat"]
    assert [number_in(clip[0]) for clip in batch.clips[:2]] == [10, 31]
    assert batch.info[2].affine[0].tolist() == [[0.5, 0, -4.25], [0, 0.5, -2.25]]


def test_training_resumes_from_a_state_that_its_release_saved(old):
    recipe = {"seq": 1, "stride": 2, "size": "12x16"}
    loader = vidpack.loader(old.out, batch=2, shuffle=True, device="cpu", **recipe)
    identity = {"data": "5c84b732b6e56083", "settings": "17e8f706c07edcb7"}
    loader.load_state_dict({"epoch": 3, "position": 2, **identity})
    (batch,) = loader
    rest = [(each.path, each.frames.item()) for each in batch.info]
    assert rest == [("cat/a.mp4", 0), ("dog/c.mp4", 1)]


def test_shards_open_grow_and_shrink(tmp_path, decoded):
    old = Project(tmp_path, "sharded")
    shutil.copytree(FIXTURES / "version-1/videos", old.videos, copy_function=shutil.copyfile)
    shutil.copytree(FIXTURES / "version-2/zarr-shards", old.out)
    old.options = {"device": "cpu"}
    assert (old.numbers(), old.faults()) == ([10, 12, 20, 22, 30, 32, 34], [])
    old.put("ant/d.mp4", 40)
    old.convert()
    (old.videos / "cat/b.mp4").unlink()
    old.convert(prune=True)
    assert (decoded, old.numbers(), old.faults()) == (["ant/d.mp4"], [10, 12, 30, 32, 34, 40], [])


def test_it_can_be_extended_and_pruned(old, decoded):
    before = plain_rows(old.out)
    old.put("ant/d.mp4", 40)
    with (old.videos / "labels.csv").open("a") as labels:
        labels.write("ant/d.mp4,ant,0,1,0,0,64,48\n")
    assert old.convert().videos_failed_before == 1
    assert (decoded, plain_rows(old.out)[:-1]) == (["ant/d.mp4"], before)
    (old.videos / "cat/a.mp4").unlink()
    old.convert(prune=True)
    assert (old.numbers(), old.faults()) == ([31, 34, 40], [])
