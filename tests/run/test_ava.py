"""AVA's keyframes as clips, whose boxes must frame the bright rectangles in the tensor."""

import json
import re
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vidpack
from tests import videos
from tests.cli.running import run
from tests.run.safety.support import InlinePool
from vidpack import Augment, UsageError
from vidpack.executors import schedule
from vidpack.recipe.boxes import box_affine
from vidpack.recipe.geometry import Framing, place
from vidpack.recipe.picture import Crop
from vidpack.recipe.reduced import jpeg_format
from vidpack.recipe.resolve import resolve_recipe
from vidpack.recipe.sampling import sample_video
from vidpack.recipe.segment import Segment
from vidpack.recipe.timeline import Timeline

MACHINE = {"device": "cpu", "workers": 1}
PLAIN = {"seq": 3, "size": 64, "layout": "thwc", "dtype": "uint8", **MACHINE}
# By channel: the fractions of the picture that are bright in it, and the actions there.
RECTANGLES = {0: ((1 / 16, 1 / 12, 1 / 4, 1 / 2), [1, 12]), 1: ((3 / 8, 1 / 3, 3 / 4, 5 / 6), [80])}


@pytest.fixture(autouse=True)
def _inline(monkeypatch):
    monkeypatch.setattr("vidpack.run.convert.LocalPool", lambda each: InlinePool(each, []))


def picture(height=96, width=128):
    rgb = np.zeros((height, width, 3), np.uint8)
    for channel, (box, _) in RECTANGLES.items():
        x1, y1, x2, y2 = np.multiply(box, [width, height] * 2).round().astype(int)
        rgb[y1:y2, x1:x2, channel] = 255
    return rgb


def annotate(file, keyframes, rectangles=RECTANGLES):
    lines = [
        f"{name},{900 + second:04},{','.join(map(str, box))},{action},{person}\n"
        for name, second in keyframes
        for person, (box, actions) in rectangles.items()
        for action in actions
    ]
    file.write_text("".join(lines))
    return {"labels": file, "labels_format": "ava", "time_offset": 900}


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """Their folder, and the options that label it."""
    folder = tmp_path_factory.mktemp("films")
    kinds = {
        "plain": (picture(), {}),
        "anamorphic": (picture(96, 64), {"sar": Fraction(2)}),
        "turned": (np.rot90(picture(), -1), {"turns": 1}),
    }
    for name, (stored, settings) in kinds.items():
        frames = [np.ascontiguousarray(stored)] * 12
        settings |= {"size": stored.shape[:2], "rate": 4, "pix_fmt": "yuv444p"}
        videos.write(folder / f"in/{name}.mp4", frames, **settings)
    return folder / "in", annotate(folder / "ava.csv", [(n, s) for n in kinds for s in (1, 2)])


@pytest.fixture(scope="module")
def cache(films):
    vidpack.cache(films[0], path := films[0].with_name("cache"), quality=100, **films[1], **MACHINE)
    return path


@pytest.fixture(scope="module")
def dataset(films):
    vidpack.convert(films[0], path := films[0].with_name("dataset"), **films[1], **PLAIN)
    return path


def assert_framed(clip, info):
    """Returns the number of boxes."""
    assert (info.boxes.dtype, info.box_labels.shape) == ("f4", (len(info.boxes), 81))
    assert info.extra == {}
    assert ((info.boxes >= 0) & (info.boxes <= clip.shape[2:0:-1] * 2)).all()
    found = {
        tuple(np.flatnonzero(hot)): box
        for box, hot in zip(info.boxes, info.box_labels, strict=True)
    }
    for channel, (_, actions) in RECTANGLES.items():
        ys, xs = np.nonzero(clip[len(clip) // 2, ..., channel] > 127)
        box = found.pop(tuple(actions), None)
        if len(xs):
            # The tips of a turned rectangle are too thin to fill a pixel.
            is_turned = info.affine[0, 0, :2].all()
            bright = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
            np.testing.assert_allclose(box, bright, atol=4 if is_turned else 0.75)
        else:
            assert box is None or min(box[2:] - box[:2]) < 1.5
    assert not found
    return len(info.boxes)


def stored(path):
    dataset = vidpack.open(path, normalize=False)
    return [(dataset[row][0], dataset.info(row)) for row in range(len(dataset))]


def loaded(batches):
    return [row for batch in batches for row in zip(batch.clips.copy(), batch.info, strict=True)]


@pytest.mark.parametrize(
    "options",
    [
        {"format": "npy"},
        {"fit": "stretch", "size": (48, 80), "flip": True, "seq": 4},
        {"fit": "crop", "sar": "ignore"},
        {"resize": 96, "crops": 10, "size": 48},
        {"rotate": 90},
        {"rotate": 30, "fit": "crop"},
        {"affine": (0.5, 0, -8, 0, 0.75, 4)},
    ],
    ids=str,
)
def test_boxes_follow_the_picture_through_every_fit(films, cache, tmp_path, options):
    vidpack.convert(films[0], tmp_path / "a", **films[1], **PLAIN | options)
    vidpack.convert(cache, tmp_path / "b", **PLAIN | options)
    recipe = {name: value for name, value in (PLAIN | options).items() if name != "format"}
    expected = stored(tmp_path / "a")
    counts = [assert_framed(*row) for row in expected]
    assert len(counts) == 6 * options.get("crops", 1)
    assert set(counts) == ({0, 1} if "crops" in options else {2})
    others = [stored(tmp_path / "b"), loaded(vidpack.loader(cache, **recipe))]
    # Loading videos starts a process, and places boxes with the same code as convert.
    if "crops" in options:
        others.append(loaded(vidpack.clips(films[0], **films[1], **recipe)))
    for rows in others:
        for (clip, info), (_, same) in zip(rows, expected, strict=True):
            assert_framed(clip, info)
            np.testing.assert_allclose(info.boxes, same.boxes, atol=1e-3)
            assert (info.view, info.frames.tolist()) == (same.view, same.frames.tolist())
            assert np.flatnonzero(info.label).tolist() == [1, 12, 80]


@pytest.mark.parametrize("feed", ["videos", "cache", "dataset"])
@pytest.mark.parametrize(
    "augment",
    [Augment(scale=(0.15, 0.6), flip=0.5), Augment(short_side=(64, 90), flip=0.5, rotate=40)],
    ids=["crop", "turn"],
)
def test_boxes_follow_the_loaders_augmentation(films, cache, dataset, feed, augment):
    source = {"videos": films[0], "cache": cache, "dataset": dataset}[feed]
    options = PLAIN | {"size": 40} | (films[1] if feed == "videos" else {})
    loader = vidpack.loader(source, augment=augment, shuffle=True, **options)
    counts = []
    for epoch in range(3):
        loader.set_epoch(epoch)
        counts += [assert_framed(*row) for row in loaded(loader)]
    assert len(counts) == 18
    assert {1, 2} <= set(counts)


@pytest.mark.parametrize(
    ("sar", "expected"), [("display", [0, 0, 100, 50]), ("ignore", [20, 5, 100, 45])]
)
def test_fractions_are_of_what_the_containers_crop_leaves(sar, expected):
    recipe = resolve_recipe({"sar": sar, "size": (50, 100), "fit": "stretch"})
    cropped = jpeg_format(100, 200)._replace(crop=Crop(top=10, bottom=10, left=40))
    matrix = box_affine(recipe, cropped, place(recipe, cropped, Framing()).matrix)
    np.testing.assert_allclose((matrix @ [[0, 1], [0, 1], [1, 1]]).T.ravel(), expected, atol=1e-9)


def test_a_shorter_clip_from_a_dataset_stays_centred(dataset):
    rows = loaded(vidpack.loader(dataset, seq=1, **MACHINE))
    assert [info.frames.tolist() for _, info in rows] == [[4], [8]] * 3


@pytest.mark.parametrize(
    ("options", "second", "expected"),
    [
        ({"seq": 4, "stride": 2}, 2, [56, 58, 60, 62]),
        ({"seq": 5, "stride": 3}, 2, [54, 57, 60, 63, 66]),
        ({"seq": 4, "stride": 2}, Fraction(1, 30), [0, 0, 1, 3]),
        ({"seq": 6, "stride": 20}, 3, [30, 50, 70, 90, 99, 99]),
        ({"seq": 4, "fps": 7.5}, 1, [22, 26, 30, 34]),
        ({"seq": 4, "fps": 10, "stride": 4}, 3, [66, 78, 90, 99]),
        ({"seq": 4, "fps": 60}, 0, [0, 0, 0, 0]),
        ({"seq": 1}, Fraction("0.333"), [10]),
        ({"seq": 1}, Fraction("0.33"), [9]),
    ],
)
def test_the_keyframe_is_at_half_the_clip(options, second, expected):
    timeline = Timeline.regular(100, Fraction(30), Fraction(1, 90_000))
    segments = [Segment(centre=Fraction(each)) for each in (-1, second, 4)]
    sample = sample_video(resolve_recipe(options), timeline, segments)
    assert [each.tolist() for each in sample.rows("")] == [[[1, 0, 0]], [expected]]
    assert sample.dropped.outside == 2


@pytest.mark.parametrize(
    "options",
    [{"sample": "random"}, {"clips": 2}, {"hop": 3}, {"short": "loop"}, {"preset": "slowfast"}],
    ids=str,
)
def test_options_that_would_move_the_clip_are_refused_with_a_mend(films, cache, tmp_path, options):
    with pytest.raises(UsageError, match="centred on it"):
        vidpack.loader(cache, **options)
    with pytest.raises(UsageError, match="centred on it") as refusal:
        vidpack.convert(films[0], tmp_path / "out", **films[1], **options)
    if "preset" in options:
        flags = re.findall(r"--(\S+) (\S+)", str(refusal.value).partition("dataset with")[2])
        mend = {name.replace("-", "_"): value for name, value in flags}
        assert len(vidpack.loader(cache, batch=1, **options | mend, **MACHINE)) == 6 * 3


def test_a_long_film_is_divided_and_its_cache_keeps_what_the_clips_need(
    tmp_path, monkeypatch, caplog
):
    videos.write(tmp_path / "in/film.mp4", 2600, gop=50)
    seconds = range(1, 61)
    labels = annotate(tmp_path / "ava.csv", [("film", second) for second in seconds])
    pieces, join = [], schedule.join
    monkeypatch.setattr(schedule, "join", lambda *own: pieces.append(own[0].pieces) or join(*own))
    recipe = PLAIN | {"seq": 8, "fps": 2.5, "fit": "stretch", "size": (48, 64), "workers": 2}
    vidpack.convert(tmp_path / "in", tmp_path / "out", **labels, **recipe)
    assert len(pieces[0]) >= 3
    assert sum(len(piece.plan.places) for piece in pieces[0]) < 1.25 * 25 * len(seconds)
    vidpack.cache(tmp_path / "in", tmp_path / "cache", fps=2.5, **labels, **MACHINE)
    assert np.load(tmp_path / "cache/frames.npy").tolist() == [*range(0, 2231, 5), 2240, 2250]
    expected = [[max(25 * second + 10 * step, 0) for step in range(-4, 4)] for second in seconds]
    for rows in (
        stored(tmp_path / "out"),
        loaded(vidpack.clips(tmp_path / "in", **labels, **recipe)),
        loaded(vidpack.loader(tmp_path / "cache", **recipe)),
    ):
        assert [list(map(videos.number_in, clip)) for clip, _ in rows] == expected
        assert all(info.boxes[1].tolist() == pytest.approx([24, 16, 48, 40]) for _, info in rows)
    assert "the cache" not in caplog.text
    with pytest.raises(UsageError, match="over 30 s from a keyframe"):
        vidpack.loader(tmp_path / "cache", **recipe | {"stride": 100})


@pytest.mark.parametrize("format", ["zarr", "npy", "cache"])
def test_boxes_survive_edits_pruning_and_merging(films, tmp_path, capsys, format):
    folder = Path(shutil.copytree(films[0], tmp_path / "in"))
    keyframes = [(name, 1) for name in ("anamorphic", "plain", "turned")]
    labels = annotate(tmp_path / "ava.csv", keyframes, {0: ((0, 0, 1, 1), [5])})
    make, options = (
        (vidpack.cache, MACHINE)
        if format == "cache"
        else (vidpack.convert, PLAIN | {"format": format})
    )

    def counts(path):
        assert run(capsys, "inspect", path, "--verify").code == 0
        return [assert_framed(*row) for row in loaded(vidpack.loader(path, **PLAIN))]

    make(folder, out := tmp_path / "out", **labels, **options)
    annotate(labels["labels"], keyframes)
    report = make(folder, out)
    assert (report.videos_relabelled, report.videos_converted, counts(out)) == (3, 0, [2] * 3)
    assert make(folder, out).videos_unchanged == 3
    (folder / "anamorphic.mp4").unlink()
    annotate(labels["labels"], [*keyframes, ("turned", 2)])
    report = make(folder, out, prune=True, **MACHINE)
    assert (report.videos_pruned, report.videos_converted, counts(out)) == (1, 1, [2] * 3)
    for part in range(2):
        make(folder, tmp_path / str(part), part=(part, 2), **labels, **options)
    assert run(capsys, "merge", tmp_path / "0", tmp_path / "1", "-o", tmp_path / "merged").code == 0
    assert counts(tmp_path / "merged") == [2] * 3


def test_verify_notices_a_changed_box_affine_and_repair_mends_it(films, tmp_path, capsys):
    vidpack.convert(films[0], out := tmp_path / "out", format="npy", **films[1], **PLAIN)
    assert json.loads((out / "manifest.json").read_text())["format_version"] == 3
    np.load(out / "box_affine-00000.npy", mmap_mode="r+")[2] += 9
    assert run(capsys, "inspect", out, "--verify").code == 1
    assert vidpack.convert(films[0], out, repair=True, **MACHINE).videos_repaired == 1
    assert [assert_framed(*row) for row in stored(out)] == [2] * 6


def test_actions_keep_their_boxes_when_a_caches_classes_get_other_ids(cache, tmp_path):
    (tmp_path / "classes.txt").write_text("80\n12\n1\n")
    vidpack.convert(cache, tmp_path / "out", classes=tmp_path / "classes.txt", **PLAIN)
    assert vidpack.open(tmp_path / "out").info(0).box_labels.tolist() == [[0, 1, 1], [1, 0, 0]]


def test_a_wrong_offset_is_named_and_costs_no_clips(films, dataset, tmp_path, caplog):
    out = shutil.copytree(dataset, tmp_path / "out")
    report = vidpack.convert(films[0], out, time_offset=0, **MACHINE)
    assert "from 901 to 902 s: check --time-offset" in report.failures["plain.mp4"]
    assert [assert_framed(*row) for row in stored(out)] == [2] * 6
    assert vidpack.convert(films[0], out, time_offset=900).videos_unchanged == 3
    assert vidpack.convert(films[0], out, time_offset=899, **MACHINE).clips == 3
    assert "plain.mp4: no frame lies at 1 keyframe: check --time-offset" in caplog.text


def test_rows_with_and_without_boxes_are_not_mixed(films, dataset, tmp_path):
    (tmp_path / "table.csv").write_text("path,label\nplain.mp4,3\n")
    with pytest.raises(UsageError, match="made with --labels-format ava"):
        vidpack.convert(films[0], dataset, labels=tmp_path / "table.csv", time_offset=0)


def test_the_documented_snippet_reads_the_same_boxes(films, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    snippet = page.partition("## AVA's boxes")[2].split("```")[1].removeprefix("python")
    monkeypatch.chdir(tmp_path)
    options = PLAIN | {"resize": 96, "crops": 10, "size": (40, 48)}
    vidpack.convert(films[0], "ava-train.zarr", **films[1], **options)
    exec(snippet, names := {})
    assert vidpack.open("ava-train.zarr").columns == {}
    for row, (_, info) in enumerate(stored("ava-train.zarr")):
        found = list(names["boxes_of"](row))
        np.testing.assert_allclose([box for box, _ in found], info.boxes.tolist(), atol=1e-3)
        assert [ids for _, ids in found] == [list(np.flatnonzero(hot)) for hot in info.box_labels]


def test_inspect_lists_and_draws_the_boxes(dataset, cache, tmp_path, capsys):
    assert "24.0 24.0 48.0 48.0: 80" in run(capsys, "inspect", dataset, "--clip", 2).out
    for source in (dataset, cache):
        assert run(capsys, "inspect", source, "--preview", tmp_path / "sheet.png").code == 0
        sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
        green = np.argwhere((sheet[..., 1] > 200) & (sheet[..., 0] < 9) & (sheet[..., 2] < 9))
        outline = np.argwhere((sheet == (0, 229, 255)).all(axis=2))
        np.testing.assert_allclose(outline[:, 1].min(), green[:, 1].min(), atol=3)
        np.testing.assert_allclose(outline.max(axis=0), green.max(axis=0), atol=3)
