"""A cache of long videos: what its loader remembers of them, and that this changes no clip."""

import tracemalloc
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import vidpack
from tests.dataset.made_cache import make_huge_cache
from tests.load.support import again, keys_of
from tests.transform.support import named
from vidpack import Augment
from vidpack.dataset.cache.footage import Footage
from vidpack.dataset.ledger import Entry
from vidpack.load.feeds import cache_samples
from vidpack.load.feeds.cache_helpers import HelperProcess
from vidpack.load.feeds.cache_samples import SampleMemo, SegmentPick
from vidpack.recipe.draws import Draws
from vidpack.recipe.reduced import jpeg_format
from vidpack.recipe.resolve import resolve_recipe
from vidpack.recipe.segment import Segment
from vidpack.recipe.timeline import Timeline, shared

FPS, MILLISECOND = Fraction(15), Fraction(1, 1000)
WAYS = [
    {"sample": "random", "stride": 4, "clips": 3},
    {"sample": "uniform", "clips": 2, "crops": 3},
    {"sample": "random", "fps": 5},
    {"sample": "random", "fps": 7, "fps_rule": "thin"},
    {"clips": 2, "stride": 2},
]
DRAWS = Draws(epoch=1, augments=(Augment(stride=(2, 4)),))


@pytest.fixture(autouse=True)
def _nothing_shared_yet(monkeypatch):
    monkeypatch.setattr("vidpack.recipe.timeline._tables", {})


def thinned(ticks):
    timeline = Timeline(ticks[:-1], MILLISECOND, int(ticks[-1]), MILLISECOND)
    return replace(timeline, kept=timeline.shown_at(FPS))


def ntsc(frames):
    return thinned((np.arange(frames + 1) * 1001 + 15) // 30)


def uneven(frames):
    return thinned(np.r_[0, np.random.default_rng(frames).integers(25, 42, frames).cumsum()])


def entry(number, timeline, segments=None):
    text = Footage(timeline, ((0, jpeg_format(18, 32)),), segments or (Segment(),)).text()
    return Entry(number, "a.mp4", 1, 1, None, "ok", None, 0, 0, 0, [], None, footage=text)


@pytest.mark.parametrize("options", [*WAYS, "centred"], ids=str)
def test_a_segment_alone_gives_the_rows_of_the_whole_video(options):
    bounds = [(0, 2), (1, 90), (500, 600), (Fraction(91, 2), 50)]
    segments = [Segment(start=Fraction(start), end=Fraction(end)) for start, end in bounds]
    if options == "centred":
        options, segments = {}, [Segment(centre=Fraction(n)) for n in (1, 50, 99)]
    video, recipe = entry(0, ntsc(3000), tuple(segments)), resolve_recipe(options)
    whole, memo = Footage.of(video, FPS).sample(recipe), SampleMemo(recipe, FPS)
    places = [(n, row) for n, count in enumerate(whole.counts) for row in range(count)]
    assert len({n for n, _ in places}) == 3
    for draws in (Draws(epoch=1), Draws(epoch=2), DRAWS):
        for number, place in enumerate(places):
            view, frames = whole.row("a.mp4", number, draws, 5)
            _, own_view, own = memo.row(video, SegmentPick(*place, 5), draws)
            assert (own_view, own.tolist()) == (view, frames.tolist())


@pytest.mark.parametrize("options", WAYS, ids=named)
def test_videos_of_one_rate_take_no_memory_for_their_frames_and_are_parsed_once(
    options, monkeypatch
):
    frames, memo = 20_000, SampleMemo(resolve_recipe(options), FPS)
    longest, *others = (entry(n, ntsc(frames - 7 * n)) for n in range(6))
    memo.row(longest, SegmentPick(0, 0, 0), Draws())
    tracemalloc.start()
    try:
        for video in others:
            memo.row(video, SegmentPick(0, 0, 0), Draws())
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < frames * len(others)
    monkeypatch.delattr(Footage, "parse")
    monkeypatch.delattr(Timeline, "part")
    for video in others:
        memo.row(video, SegmentPick(0, 0, 0), Draws(epoch=1))


def test_tables_are_shared_only_as_far_as_they_agree():
    first = shared(np.arange(5000) * 7)
    assert np.shares_memory(shared(np.arange(4000) * 7), first)
    for other in (np.r_[first[:3000], first[3000:] + 1], np.arange(6000) * 7):
        np.testing.assert_array_equal(shared(other.copy()), other)


def test_videos_that_share_nothing_are_forgotten_at_the_limit(monkeypatch):
    monkeypatch.setattr(cache_samples, "_MOST_BYTES_OF_LONG_VIDEOS", limit := 200_000)
    monkeypatch.setattr("vidpack.recipe.timeline._MOST_TABLES_SHARED", 1)
    memo = SampleMemo(resolve_recipe({"sample": "random", "fps": 5}), FPS)
    videos = [entry(n, uneven(3000 + n)) for n in range(20)]
    tracemalloc.start()
    try:
        for video in videos:
            memo.row(video, SegmentPick(0, 0, 0), DRAWS)
        assert limit / 2 < tracemalloc.get_traced_memory()[0] < 1.5 * limit
    finally:
        tracemalloc.stop()


def test_a_helper_is_sent_a_long_footage_once_and_again_if_it_has_forgotten(
    tmp_path, monkeypatch, request
):
    make_huge_cache(tmp_path / "c", 2, 1600, timelines=[uneven(3000), uneven(3001)], fps=FPS)
    options = {"seq": 2, "size": 4, "sample": "random", "clips": 3, "device": "cpu", "workers": 1}
    expected = keys_of(vidpack.loader(tmp_path / "c", 1, **options))
    request.getfixturevalue("with_helpers")
    sent, shorten = [], HelperProcess._shortened

    def shortened(helper, video):
        # The first time, this is what a helper that has forgotten the video gets.
        video = shorten(helper, video if sent else video._replace(footage=None))
        sent.append(video.footage is not None)
        return video

    monkeypatch.setattr(HelperProcess, "_shortened", shortened)
    loader = vidpack.loader(tmp_path / "c", 1, **options)
    assert keys_of(loader) == keys_of(again(loader)) == expected
    assert sent == [False, True, False, False, True] + [False] * 8
