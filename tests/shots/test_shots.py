import numpy as np
import pytest

from tests.shots.made import (
    add_luma,
    barred,
    find_shots,
    fixed,
    measured,
    panning,
    recorded,
    scene,
    with_clock,
    with_walker,
)
from vidpack.errors import UsageError
from vidpack.recipe.picture import Orientation
from vidpack.recipe.scan import ScanRecipe
from vidpack.shots.meter import Meter
from vidpack.shots.shots import thumbnail
from vidpack.shots.view import UprightView


def shots_of(frames, **how):
    return find_shots(measured(frames, **how))


def test_rows_and_their_reasons():
    black = np.full((30, 96, 128), 16.0)
    measures = measured(np.r_[panning(1, 40), black, fixed(2, 30), panning(3, 10), panning(4, 25)])
    assert [(s.start_frame, s.end_frame, s.begins, s.drop) for s in find_shots(measures)] == [
        (0, 40, "start", ""),
        (40, 70, "cut", "black"),
        (70, 100, "cut", "still"),
        (100, 110, "cut", "short"),
        (110, 135, "cut", ""),
    ]
    assert find_shots(measures)[-1].end == pytest.approx(5.4)
    lenient = find_shots(measures, ScanRecipe(min_motion=0, min_seconds=0.3))
    assert [shot.drop for shot in lenient] == ["", "black", "", "", ""]
    only_short = find_shots(measures, ScanRecipe(min_seconds=1.3, drop=("short",)))
    assert [shot.drop for shot in only_short] == ["", "short", "short", "short", "short"]


def test_a_dissolve_is_in_no_row():
    share = np.clip((np.arange(80) - 30) / 20, 0, 1)[:, None, None]
    first, second = shots_of(fixed(1, 80) * (1 - share) + fixed(2, 80) * share)
    assert (first.end_frame, second.start_frame) == pytest.approx((31, 50), abs=1)
    assert second.begins == "gradual"


@pytest.mark.parametrize("count", [0, 1, 2, 5, 9])
@pytest.mark.parametrize("side", [1, 96])
def test_tiny_videos(count, side):
    measures = measured(panning(1, 9)[:count, :side, :side])
    shots = find_shots(measures)
    assert [(shot.start_frame, shot.end_frame) for shot in shots] == [(0, count)] * (count > 0)
    assert all(thumbnail(measures, shot).shape == (48, 64) for shot in shots)


def test_a_thumbnail_is_the_one_nearest_the_middle():
    measures = measured(np.r_[panning(1, 30), panning(2, 46), panning(3, 10)])
    shot = find_shots(measures)[1]
    assert (shot.start_frame, shot.end_frame, measures.detail_frames[2]) == (30, 76, 50)
    assert np.array_equal(thumbnail(measures, shot), measures.posters[2])


@pytest.mark.parametrize("wrong", [{"min_motion": -1}, {"min_seconds": np.nan}, {"drop": ("x",)}])
def test_wrong_rules_name_their_flag(wrong):
    with pytest.raises(UsageError, match="--" + next(iter(wrong)).replace("_", "-")):
        ScanRecipe.of(wrong)


@pytest.mark.parametrize("noise", [0, 5])
@pytest.mark.parametrize(("rows", "columns"), [(0, 0), (13, 0), (0, 31), (9, 20)])
def test_bars_are_exact(rows, columns, noise):
    [shot] = shots_of(barred(panning(1, 30), rows, columns), noise=noise)
    assert shot.box == (columns, rows, columns + 128, rows + 96)


def test_a_dark_scene_has_no_bars_but_those_of_its_video():
    y, x = np.mgrid[-1:1:96j, -1:1:128j]
    dark = 16 + (panning(2, 30) - 16) * np.exp(-8 * (x**2 + y**2))
    assert shots_of(dark)[0].box == (0, 0, 128, 96)
    boxes = [shot.box for shot in shots_of(barred(np.r_[panning(1, 30), dark], 12))]
    assert boxes == [(0, 12, 128, 108)] * 2


def test_a_black_sky_is_no_bar():
    frames = panning(1, 30)
    frames[:, :25] = 16
    assert shots_of(frames)[0].box == (0, 0, 128, 96)


def test_a_logo_or_subtitle_in_a_bar_is_cropped():
    frames = barred(panning(1, 80), 16)
    frames[:, 4:10, 100:120] = frames[20:60, -10:-4, 20:108] = 235
    assert shots_of(frames)[0].box == (0, 16, 128, 112)


def test_each_shot_has_its_own_bars():
    frames = np.r_[barred(panning(1, 30)[:, :70], 13), panning(2, 30)]
    assert [shot.box for shot in shots_of(frames)] == [(0, 13, 128, 83), (0, 0, 128, 96)]


def test_boxes_and_thumbnails_are_upright():
    frames = np.pad(panning(1, 5), ((0, 0), (10, 12), (0, 0)), constant_values=16)
    view = UprightView(Orientation(reverse_rows=True, transpose=True), sizes=((0, (118, 256)),))
    measures = measured(frames)
    [shot] = find_shots(measures, view=view)
    assert shot.box == (12, 0, 108, 256)
    assert thumbnail(measures, shot, view).shape == (64, 48)


def test_a_change_of_size_begins_a_row_of_the_same_shot():
    meter = Meter()
    for number, luma in enumerate(recorded(panning(1, 60))):
        add_luma(meter, luma.repeat(2, 0).repeat(2, 1) if number >= 33 else luma, number / 25)
    rows = [(shot.start_frame, shot.begins, shot.box) for shot in find_shots(meter.take())]
    assert rows == [(0, "start", (0, 0, 128, 96)), (33, "same", (0, 0, 256, 192))]


def test_noise_flicker_and_a_clock_are_still():
    flicker = 1 + 0.02 * np.sin(np.arange(200))[:, None, None]
    assert [shot.drop for shot in shots_of(with_clock(fixed(1, 200) * flicker), noise=5)] == [
        "still"
    ]


@pytest.mark.parametrize("y", [50, 82])
def test_one_small_person_is_motion(y):
    frames = with_walker(with_clock(fixed(1, 150)), 20 + np.arange(150) / 4, y)
    assert [shot.drop for shot in shots_of(frames, noise=5)] == [""]


def test_a_long_still_stretch_is_a_row_of_its_own():
    xs = 10 + np.r_[np.arange(60), np.full(125, 60), 60 + np.arange(60)] / 1.5
    shots = shots_of(with_walker(with_clock(fixed(1, len(xs))), xs), noise=3)
    assert [(s.begins, s.drop) for s in shots] == [("start", ""), ("same", "still"), ("same", "")]
    assert (shots[1].start_frame, shots[1].end_frame) == pytest.approx((60, 185), abs=5)


def test_measures_do_not_depend_on_size_or_rate():
    wide = scene(1, 384, 640)
    large = np.stack([wide[:, n : n + 512] for n in range(60)])
    small = large[::2].reshape(30, 192, 2, 256, 2).mean((2, 4))
    [one], [two] = shots_of(large, rate=30, noise=0), shots_of(small, rate=15, noise=0)
    for name in "motion", "brightness", "sharpness":
        assert getattr(one, name) == pytest.approx(getattr(two, name), rel=0.1)
    blurred = sum(np.roll(small, (y, x), (1, 2)) for y, x in np.ndindex(3, 3)) / 9
    assert shots_of(blurred, noise=0)[0].sharpness < two.sharpness / 2


def test_combing_is_interlaced_and_noise_is_not():
    frames = panning(1, 20, speed=4)
    woven = frames[::2].copy()
    woven[:, 1::2] = frames[1::2, 1::2]
    assert shots_of(woven)[0].interlaced == 1
    assert shots_of(frames, noise=12)[0].interlaced == 0
