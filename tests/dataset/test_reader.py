import json
import pickle

import numpy as np
import pytest

from tests.dataset.made import CLASSES, KINDS, MEAN, STD, VIDEOS, Video, clip_file, flip_clip, make
from vidpack.dataset.reader import Dataset
from vidpack.errors import DatasetError


@pytest.fixture(params=KINDS)
def made(request, tmp_path):
    return make(tmp_path / "data", request.param)


def test_each_row_has_its_clip_label_and_facts(made):
    dataset, arrays = Dataset(made.folder), made.arrays
    assert (len(dataset), dataset.classes, dataset.recipe) == (8, list(CLASSES), made.recipe)
    for row, (clip, label) in zip(range(8), dataset, strict=True):
        np.testing.assert_array_equal(clip, arrays["clips"][row], strict=True)
        assert clip.flags.writeable
        assert type(label) is int
        info = dataset.info(row)
        assert (info.path, info.label, label) == (made.paths[row], *[arrays["labels"][row]] * 2)
        for name in ("view", "frames", "times", "affine"):
            np.testing.assert_array_equal(getattr(info, name), arrays[name][row])


def test_rows_are_chosen_as_in_numpy(made):
    dataset = Dataset(made.folder)
    slices = [slice(1, 7), slice(None, None, -3), slice(5, 99), slice(4, 4)]
    lists = [[6, 0, 6, -1], [], np.array([2, 3], np.uint8), range(2, 5), np.arange(8) % 3 == 0]
    for rows in (-1, np.int32(3), *slices, *lists):
        clips, labels = dataset[rows]
        np.testing.assert_array_equal(clips, made.arrays["clips"][rows], strict=True)
        np.testing.assert_array_equal(labels, made.arrays["labels"][rows])


def test_rows_that_are_not_there_are_refused(tmp_path):
    dataset = Dataset(make(tmp_path / "data").folder)
    for rows in (8, -9, [0, 8]):
        with pytest.raises(IndexError, match="in a dataset of 8 clips"):
            dataset[rows]
    for rows in (1.0, "0", (0, 1), [[0, 1]]):
        with pytest.raises(TypeError, match="a row number, a slice or a list"):
            dataset[rows]


def test_changing_a_result_leaves_the_dataset_alone(made):
    dataset = Dataset(made.folder)
    for values in (*dataset[:2], dataset.info(0).frames):
        values += 1
    np.testing.assert_array_equal(dataset[:2][0], made.arrays["clips"][:2])
    assert (dataset[0][1], dataset.info(0).frames[0]) == (0, 0)


@pytest.mark.parametrize("layout", ["cthw", "tchw", "thwc"])
@pytest.mark.parametrize(
    ("options", "normalize"),
    [
        ({}, lambda x: (x / 255 - MEAN) / STD),
        ({"channels": "bgr"}, lambda x: (x / 255 - MEAN[::-1]) / STD[::-1]),
        ({"channels": "gray"}, lambda x: (x / 255 - MEAN.mean()) / STD.mean()),
        ({"mean": "1,2,3", "scale": 0.5}, lambda x: (x - np.array([1, 2, 3])) * 0.5),
    ],
)
def test_uint8_is_normalized_unless_asked_raw(tmp_path, layout, options, normalize):
    made = make(tmp_path / "data", "npy", VIDEOS[:1], dtype="uint8", layout=layout, **options)
    stored, axis = made.arrays["clips"], 1 + layout.index("c")
    expected = np.moveaxis(normalize(np.moveaxis(stored, axis, -1)), -1, axis).astype("f4")
    dataset = Dataset(made.folder)
    np.testing.assert_allclose(dataset[:][0], expected, atol=1e-5, strict=True)
    np.testing.assert_allclose(dataset[1][0], expected[1], atol=1e-5, strict=True)
    raw = Dataset(made.folder, normalize=False)
    np.testing.assert_array_equal(raw[:][0], stored, strict=True)


@pytest.mark.parametrize("kind", ["zarr", "shards"])
def test_multi_label_data_gives_the_vector(tmp_path, kind):
    dataset = Dataset(make(tmp_path / "data", kind, (*VIDEOS, Video("x.mp4", 1, (2, 0)))).folder)
    assert dataset[8][1].tolist() == dataset.info(8).label.tolist() == [1, 0, 1]
    assert dataset[6:8][1].tolist() == [[0, 1, 0], [0, 0, 0]]


def test_a_pickled_dataset_reads_from_any_folder(made, monkeypatch):
    monkeypatch.chdir(made.folder.parent)
    pickled = pickle.dumps(Dataset("data"))
    monkeypatch.chdir("/")
    dataset = pickle.loads(pickled)
    np.testing.assert_array_equal(dataset[:][0], made.arrays["clips"])
    assert dataset.info(7).path == "loose.mp4"


def test_a_missing_clip_raises(made):
    clip_file(made, 4)[0].unlink()
    with pytest.raises(DatasetError, match="is missing: run convert with --repair"):
        Dataset(made.folder)[4]


def test_an_altered_clip_raises_and_spares_the_others(made):
    flip_clip(made, 4)
    dataset = Dataset(made.folder)
    with pytest.raises(DatasetError, match="checksum: run convert with --repair"):
        dataset[3:6]
    np.testing.assert_array_equal(dataset[[3, 5]][0], made.arrays["clips"][[3, 5]])


def test_missing_labels_raise_on_opening(made):
    for name in ("labels/c.0", "labels-00000.npy"):
        (made.folder / name).unlink(missing_ok=True)
    with pytest.raises(DatasetError, match="is missing: run convert with --repair"):
        Dataset(made.folder)


@pytest.mark.parametrize("kind", ["zarr", "npy"])
def test_a_replacement_is_noticed_even_with_the_same_clips(tmp_path, kind):
    dataset = Dataset(make(tmp_path / "data", kind).folder)
    make(tmp_path / "data", kind, [video._replace(labels=(2,)) for video in VIDEOS])
    for read in (dataset.__getitem__, dataset.info):
        with pytest.raises(DatasetError, match="open it again"):
            read(0)


def test_other_folders_and_newer_formats_are_refused(tmp_path):
    with pytest.raises(DatasetError, match="does not exist"):
        Dataset(tmp_path / "data")
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(DatasetError, match="not a vidpack dataset"):
        Dataset(tmp_path)
    manifest = make(tmp_path / "data", "npy").folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 4}))
    with pytest.raises(DatasetError, match="upgrade vidpack"):
        Dataset(manifest.parent)
