import numpy as np
import pytest

from tests.shots.made import barred, find_shots, fixed, measured, panning, with_clock, with_walker
from vidpack.recipe.picture import Orientation
from vidpack.recipe.scan import ScanRecipe
from vidpack.shots.copies import find_matches, mark_duplicates
from vidpack.shots.fingerprint import fingerprint
from vidpack.shots.index import MOST_PER_KEY
from vidpack.shots.view import UprightView

FOOTAGE = panning(1, 125)


def halved(frames):
    return frames.reshape(len(frames), 48, 2, 64, 2).mean((2, 4))


def with_logo(frames):
    frames = frames.copy()
    frames[:, 5:20, 95:122] = 235
    return frames


def marked(**videos):
    shots = {path: find_shots(measures) for path, measures in videos.items()}
    prints = {path: fingerprint(measures) for path, measures in videos.items()}
    rows = mark_duplicates(shots, prints, ScanRecipe())
    return {path: [shot.duplicate_of for shot in each] for path, each in rows.items()}


@pytest.fixture(scope="module")
def original():
    return measured(FOOTAGE)


@pytest.mark.parametrize(
    ("change", "rate"),
    [
        (halved, 25),
        (lambda frames: frames[17:95], 25),
        (lambda frames: barred(halved(frames), 0, 30), 25),
        (lambda frames: with_logo(frames * 0.8 + 20)[:-3], 25),
        (lambda frames: frames[::2], 12.5),
    ],
)
def test_the_lesser_copy_is_marked(original, change, rate):
    copy = measured(change(FOOTAGE), rate, noise=4, seed=1)
    rows = marked(a=copy, b=original, c=measured(panning(2, 50)))
    assert rows == {"a": ["b"], "b": [""], "c": [""]}


def test_two_takes_from_a_fixed_camera_are_not_copies():
    room, steps = with_clock(fixed(1, 150)), np.arange(150)
    lamp = np.where(steps < 70, 0.6, 1)[:, None, None]
    takes = [
        room,
        room,
        room * lamp,
        room * lamp,
        with_walker(room, 10 + steps * 0.6, size=(20, 8)),
        with_walker(room, 100 - steps * 0.6, size=(20, 8)),
        with_walker(room, 30 + steps * 0.3, y=40, size=(20, 8)),
    ]
    prints = {str(n): fingerprint(measured(each, noise=3, seed=n)) for n, each in enumerate(takes)}
    assert find_matches(prints) == []
    copy = {"copy": fingerprint(measured(halved(takes[4])[11:], noise=2))}
    assert [match.other for match in find_matches(copy, prints)] == ["4"]


def test_only_the_shared_shot_of_a_compilation_is_marked(original):
    compilation = halved(np.r_[panning(2, 50), FOOTAGE, panning(3, 50)])
    assert marked(a=measured(compilation), b=original) == {"a": ["", "b", ""], "b": [""]}


def test_a_sharp_excerpt_gives_way_to_the_whole():
    rows = marked(whole=measured(halved(FOOTAGE)), excerpt=measured(FOOTAGE[30:80]))
    assert rows == {"whole": [""], "excerpt": ["whole"]}


def test_of_very_many_copies_one_remains(original):
    names = [f"{number:02}" for number in range(3 * MOST_PER_KEY)]
    rows = marked(**dict.fromkeys(names, original))
    assert list(rows.values()) == [[""]] + [["00"]] * (len(names) - 1)


def test_exact_copies_of_a_lesser_video_name_the_best(original):
    lesser = measured(halved(FOOTAGE))
    assert marked(a=lesser, b=lesser, c=original) == {"a": ["c"], "b": ["c"], "c": [""]}


def test_comparing_two_scans_says_where_the_footage_is(original):
    view = UprightView(Orientation(reverse_columns=True, transpose=True))
    turned = fingerprint(measured(np.rot90(FOOTAGE[25:], -1, (1, 2))), view)
    [match] = find_matches({"same name": turned}, {"same name": fingerprint(original)})
    assert (match.lead, match.seconds) == (8, 4)


def test_empty_and_very_short_videos_match_nothing():
    videos = {str(count): measured(FOOTAGE[:count]) for count in (0, 1, 12)}
    assert marked(**videos) == {"0": [], "1": [""], "12": [""]}
    assert find_matches({}) == []


def test_a_leap_in_time_costs_no_memory():
    late = measured(FOOTAGE)
    late.frames["time"][100:] += 10**15
    assert len(fingerprint(late).changes) < 130
