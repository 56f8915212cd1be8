"""What release 2.0.0 wrote. It is never made again: later releases must cope.

The dataset, the cache and the cut videos were made with --shots, --column and --keep.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import vidpack
from tests.run.safety.support import Project, plain_rows
from vidpack.dataset.scan.reader import Scan

FIXTURES = Path(__file__).parents[2] / "fixtures" / "version-3"
SHOTS = [("cat/a.mp4", 0, 4), ("dog/c.mp4", 0, 8), ("dog/c.mp4", 8, 16)]
LABELS = [("cat", "a cat"), ("dog", "two dogs"), ("dog", "two dogs")]


@pytest.fixture
def old(tmp_path):
    """Gives the project of each folder, as if all had been written here."""
    shutil.copytree(FIXTURES, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for origin in tmp_path.glob("*/origin.json"):
        origin.write_text(origin.read_text().replace('"/data/', f'"{tmp_path}/'))

    def project_of(kind):
        project = Project(tmp_path, kind)
        project.out, project.options = tmp_path / kind, {"device": "cpu"}
        return project

    return project_of


def listed_shots(scan):
    rows = csv.DictReader((scan.out / "shots.csv").read_text(encoding="utf-8-sig").splitlines())
    return [(row["path"], int(row["start_frame"]), int(row["end_frame"])) for row in rows]


def test_the_scan_opens(old):
    scan = Scan.open(old("scan").out)
    shots = [(path, shot) for path, each in scan.shots().items() for shot in each]
    assert [(path, shot.start_frame, shot.end_frame) for path, shot in shots] == SHOTS
    assert [len(scan.measures(path)) for path in scan.videos] == [4, 16]
    assert old("scan").faults() == []


@pytest.mark.parametrize(
    ("kind", "frames"),
    [("npy", [[1, 2], [3, 4], [11, 12]]), ("cache", [[0], [4], [12]]), ("cut", [[2], [4], [4]])],
)
def test_every_shot_loads_with_its_class_and_caption(old, kind, frames):
    recipe = {} if kind == "npy" else {"seq": 1, "sample": "uniform", "size": "12x16"}
    (batch,) = vidpack.loader(old(kind).out, device="cpu", workers=1, **recipe)
    classes = [batch.classes[label] for label in batch.labels]
    assert list(zip(classes, (each.extra["caption"] for each in batch.info), strict=True)) == LABELS
    assert [each.frames.tolist() for each in batch.info] == frames
    assert old(kind).faults() == []


def test_the_scan_grows_and_shrinks(old, decoded):
    scan = old("scan")
    scan.put("ant/d.mp4", 40)
    assert scan.convert().videos_failed_before == 1
    assert (decoded, listed_shots(scan)) == (["ant/d.mp4"], [("ant/d.mp4", 0, 2), *SHOTS])
    (scan.videos / "cat/a.mp4").unlink()
    scan.convert(prune=True)
    assert (listed_shots(scan), scan.faults()) == ([("ant/d.mp4", 0, 2), *SHOTS[1:]], [])


@pytest.mark.parametrize("kind", ["npy", "cache", "cut"])
def test_it_grows_and_shrinks_with_the_options_that_it_remembers(old, decoded, kind):
    project, scan = old(kind), old("scan")
    before = plain_rows(project.out)
    scan.put("ant/d.mp4", 40)
    with (project.videos / "labels.csv").open("a") as labels:
        labels.write("ant/d.mp4,ant,an ant\n")
    scan.convert()
    decoded.clear()
    project.convert()
    assert (decoded, plain_rows(project.out)[:-1]) == (["ant/d.mp4"], before)
    added = project.ledger()["ant/d.mp4"]
    assert (added["labels"], json.loads(*added["extra"])) == ([[2]], {"caption": "an ant"})
    assert (project.numbers()[-1], project.faults()) == (40, [])
    rows = project.read()
    (project.videos / "cat/a.mp4").unlink()
    project.convert(prune=True)
    assert (project.read(), project.faults()) == (rows[1:], [])


@pytest.mark.parametrize(
    ("folder", "kind"),
    [
        ("version-1/zarr", "zarr"),
        ("version-1/npy", "npy"),
        ("version-2/zarr-shards", "sharded"),
        ("version-2/cache", "cache"),
    ],
)
def test_a_run_marks_an_older_folder_so_that_its_release_asks_for_an_upgrade(
    tmp_path, decoded, folder, kind
):
    project = Project(tmp_path, kind)
    shutil.copytree(FIXTURES.parent / "version-1/videos", project.videos)
    shutil.copy(FIXTURES.parent / "version-2/labels.csv", project.videos)
    shutil.copytree(FIXTURES.parent / folder, project.out)
    project.options = {"device": "cpu"}
    (marker,) = [*project.out.glob("zarr.json"), *project.out.glob("manifest.json")]
    written, before = marker.read_text(), project.read()
    project.convert(dry_run=True)
    assert marker.read_text() == written
    project.convert()
    assert '"format_version": 3' in marker.read_text()
    assert (decoded, project.read(), project.faults()) == ([], before, [])
