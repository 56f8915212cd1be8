from pathlib import Path

import numpy as np
import pytest

from tests.shots.made import barred, fixed, measured, panning
from vidpack.shots.boundaries import find_transitions
from vidpack.shots.cuts import find_cuts


def found(frames, rate=25):
    return find_transitions(measured(frames, rate))


def rising(length, side=30):
    share = np.r_[np.zeros(side), np.arange(1, length + 1) / (length + 1), np.ones(side)]
    return share[:, None, None]


@pytest.mark.parametrize("gain", [1, 0.15])
@pytest.mark.parametrize("bars", [(0, 0), (16, 0), (0, 100)])
def test_cuts_are_exact(gain, bars):
    frames = np.r_[panning(1, 20), panning(2, 6, speed=4), fixed(3, 20)]
    assert found(barred(16 + (frames - 16) * gain, *bars)) == [(20, 20), (26, 26)]


def test_a_jump_cut_in_front_of_one_background():
    frames = fixed(1, 40)
    frames[:20, 10:, 10:50], frames[20:, 10:, 70:110] = (fixed(2, 20)[:, 10:, :40],) * 2
    assert found(frames) == [(20, 20)]


@pytest.mark.parametrize(("length", "rate"), [(3, 25), (12, 25), (50, 25), (60, 60)])
def test_a_dissolve_is_found_from_end_to_end(length, rate):
    old, new = (panning(seed, 60 + length, speed=0.2) for seed in (1, 2))
    [transition] = found(old + (new - old) * rising(length), rate)
    assert transition == pytest.approx((30, 30 + length), abs=2 + length / 10)


@pytest.mark.parametrize("shade", [16, 235])
def test_a_fade_out_and_in_is_one_transition(shade):
    share = np.r_[1 - rising(15)[:-27], rising(15)[30:]]
    frames = np.r_[panning(1, 48), panning(2, 45)]
    [transition] = found(shade + (frames - shade) * share)
    assert transition == pytest.approx((30, 63), abs=2)


def test_a_wipe():
    old, new = fixed(1, 80), fixed(2, 80)
    [transition] = found(np.where(np.arange(128) < 128 * rising(20), new, old))
    assert transition == pytest.approx((30, 50), abs=2)


@pytest.mark.parametrize("glow", [[1], [1, 1, 1], [1, 0.6, 0.3, 0.1], [1, 0, 1, 1, 0, 0.5]])
def test_a_flash_is_no_transition(glow):
    frames = panning(1, 60)
    frames[30 : 30 + len(glow)] += 200 * np.array(glow)[:, None, None]
    assert found(frames) == []


def test_a_cut_with_a_flash_is_a_transition():
    frames = np.r_[panning(1, 30), panning(2, 30)]
    frames[30] += 200
    assert found(frames) == [(30, 31)]


def test_a_sudden_fast_pan_is_no_transition():
    frames = panning(1, 12, speed=24)
    assert found(frames[np.clip(np.arange(60) - 25, 0, 11)]) == []


def test_held_frames_hide_no_cut_and_make_none():
    frames = np.r_[panning(1, 10, speed=9), panning(2, 10, speed=9)]
    assert found(frames.repeat(4, axis=0)) == [(40, 40)]


def churning(amounts, seed=1):
    """Each frame replaces so much of the one before, in a way that no motion explains."""
    frames = [fixed(seed, 1)[0] - 125]
    for number, amount in enumerate(amounts):
        fresh = fixed(100 + number, 1)[0] - 125
        frames.append(np.sqrt(1 - amount) * frames[-1] + np.sqrt(amount) * fresh)
    return np.stack(frames) + 125


def test_dark_noisy_held_frames_make_no_cut():
    frames = 16 + (churning([0.5] * 14) - 16) * 0.2
    assert find_transitions(measured(frames.repeat(4, axis=0), noise=2)) == []


@pytest.mark.parametrize(("hold", "rate"), [(5, 25), (6, 25), (12, 25), (24, 60)])
def test_long_holds_make_no_cut_and_hide_none(hold, rate):
    frames = np.r_[churning([0.5] * 6), panning(2, 6, speed=9)]
    assert found(frames.repeat(hold, axis=0), rate) == [(7 * hold, 7 * hold)]


@pytest.mark.parametrize("hold", [2, 3, 6])
def test_a_sudden_movement_of_two_held_pictures_is_no_cut(hold):
    frames = churning([0.05] * 5 + [0.6, 0.6] + [0.05] * 5)
    assert find_cuts(measured(frames.repeat(hold, axis=0))) == []


@pytest.mark.parametrize("hold", [4, 6, 10, 25])
def test_each_picture_of_a_montage_is_a_shot(hold):
    frames = np.concatenate([fixed(seed, hold) for seed in range(6)])
    assert found(frames) == [(n * hold, n * hold) for n in range(1, 6)]


@pytest.mark.parametrize("hold", [2, 4, 6])
def test_a_fade_of_held_frames_is_in_no_shot(hold):
    share = np.r_[1 - rising(23, 37)[:-37], [[[0]]] * 12, rising(23, 37)[37:]]
    frames = 16 + (np.r_[panning(1, 66), panning(2, 66)] - 16) * share
    [transition] = found(frames[::hold].repeat(hold, axis=0))
    assert transition == pytest.approx((37, 95), abs=hold + 1)


def test_a_cut_to_black_from_violent_motion():
    frames, rng = np.full((40, 96, 128), 16.0), np.random.default_rng(0)
    for frame in frames[:20]:
        frame[:] = 120
        for y, x in rng.integers(0, (90, 122), (20, 2)):
            frame[y : y + 6, x : x + 6] = 20
    assert found(frames) == [(20, 20)]


def test_a_lunge_at_the_camera_is_no_cut():
    frames = churning([0, 1, 1])[[0] * 20 + [1, 2] + [3] * 20]
    frames[20:] = np.roll(frames[20:], 6, axis=2)
    assert found(frames) == []


def test_a_burst_of_white_flashes_is_no_fade():
    frames = panning(1, 70)
    frames[36:42] += np.array([140, 0, 112, 170, 0, 110])[:, None, None]
    assert found(frames) == []


def test_a_restless_scene_whose_parts_change_places_is_no_wipe():
    frames = churning([0.01] * 79)
    assert found(np.where(np.arange(128) < 128 * rising(20), frames[:, ::-1, ::-1], frames)) == []


def test_a_dissolve_out_of_a_dark_scene_is_left_out_from_its_start():
    old = 16 + (panning(1, 110, speed=0.1) - 16) * 0.25
    lights = np.interp(np.arange(110), [55, 85], [0.25, 2.2])[:, None, None]
    new = 16 + (panning(2, 110, speed=0.1) - 70) * lights
    [transition] = found(old + (new - old) * np.r_[rising(24), np.ones((26, 1, 1))])
    assert transition.start <= 32
    assert transition.end >= 52


def test_lights_that_come_up_on_a_dark_scene_are_no_fade():
    lights = np.interp(np.arange(90), [30, 55], [0.1, 1])[:, None, None]
    assert found(16 + (panning(1, 90, speed=0.1) - 16) * lights) == []


def test_a_fade_in_behind_a_logo():
    frames = 16 + (panning(1, 80, speed=0.1) - 16) * rising(20)
    frames[:, 4:8, 110:114] = 120
    assert found(frames) == [pytest.approx((30, 50), abs=2)]


@pytest.mark.parametrize("length", [41, 52, 70])
def test_a_long_dissolve_is_placed_to_the_frame(length):
    old, new = fixed(1, 60 + length), fixed(2, 60 + length)
    assert found(old + (new - old) * rising(length)) == [(30, 30 + length)]


@pytest.mark.slow
def test_accuracy_on_edited_videos(real_data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "benchmarks")
    import scan_accuracy

    assert scan_accuracy.f1(scan_accuracy.labelled(real_data), scan_accuracy.middle) >= 0.96
