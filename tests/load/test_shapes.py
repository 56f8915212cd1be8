"""Buckets, native sizes and lengths by duration, in the loaders."""

import itertools
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest

import vidpack
from tests import videos
from tests.load.support import host
from vidpack.errors import UsageError
from vidpack.load.buckets import BucketOrder
from vidpack.load.choice import Choice
from vidpack.load.epochs import Catalogue
from vidpack.recipe.draws import Draws

WIDE, TALL = (48, 64), (64, 48)
VIDEOS = {
    f"{name}{n}.mp4": (frames + n, size)
    for name, count, frames, size in [
        ("a/long_wide", 5, 12, WIDE),
        ("a/long_tall", 3, 12, TALL),
        ("b/brief_wide", 2, 5, WIDE),
        ("b/brief_tall", 1, 5, TALL),
        ("b/tiny", 1, 3, WIDE),
    ]
    for n in range(count)
}
BUCKETS = {"size": [(12, 16), (16, 12)], "seq": [4, 8], "clips": 1, "layout": "tchw", "workers": 2}
OWN = {"size": "native", "patch": 8, "max_pixels": 800, "seq": "auto", "fps": 12, "layout": "tchw"}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes") / "videos"
    for path, (frames, size) in VIDEOS.items():
        videos.write(folder / path, frames, size=size, rate=24)
    return folder


@pytest.fixture(scope="module")
def cached(raw):
    vidpack.cache(raw, raw.with_name("videos.frames"), device="cpu", workers=1)
    return raw.with_name("videos.frames")


@pytest.fixture(params=["raw", "cached"])
def source(request):
    return request.getfixturevalue(request.param)


def bucket_of(path):
    frames, size = VIDEOS[path]
    return (8 if frames >= 8 else 4, 3, size[0] // 4, size[1] // 4)


def paths_of(batches):
    return [[info.path for info in batch.info] for batch in batches]


def clips_of(batches):
    return {
        i.path: host(c) for batch in batches for c, i in zip(batch.clips, batch.info, strict=True)
    }


def test_a_batch_is_from_one_bucket_and_has_that_shape_s_own_clips(source, device, caplog):
    loader = vidpack.loader(source, 2, shuffle=True, device=device, **BUCKETS)
    assert "b/tiny0.mp4" in caplog.text
    batches = list(loader)
    assert len(batches) == len(loader) == 7
    assert sorted(itertools.chain(*paths_of(batches))) == sorted(set(VIDEOS) - {"b/tiny0.mp4"})
    for batch in batches:
        assert {bucket_of(info.path) for info in batch.info} == {batch.clips.shape[1:]}
    one = BUCKETS | {"seq": 4, "size": (16, 12), "fit": "crop", "include": "*brief_tall*"}
    ((path, clip),) = clips_of(vidpack.clips(source, device=device, **one)).items()
    np.testing.assert_array_equal(clips_of(batches)[path], clip)


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"weights": "balanced"}])
def test_ranks_stay_in_step_and_resume_exactly(cached, options):
    def loader(rank, batch=2):
        ranks = {"rank": rank, "world_size": 2, "augment": vidpack.Augment(flip=0.5)}
        return vidpack.loader(
            cached, batch, shuffle=True, device="cpu", **ranks, **BUCKETS, **options
        )

    def keys(batches):
        return [(paths_of([batch]), batch.clips.tobytes()) for batch in batches]

    ranks = [loader(0), loader(1)]
    for each in ranks:
        each.set_epoch(3)
    lengths, epochs = list(map(len, ranks)), list(map(list, ranks))
    assert lengths == list(map(len, epochs))
    assert [b.clips.shape for b in epochs[0]] == [b.clips.shape for b in epochs[1]]
    if not options:
        assert len(set(itertools.chain(*paths_of(epochs[0] + epochs[1])))) == 11
    for done in range(1, lengths[0] + 1):
        ranks[0].set_epoch(3)
        list(itertools.islice(ranks[0], done))
        state = ranks[0].state_dict()
        for rank, whole in enumerate(epochs):
            resumed = loader(rank)
            resumed.load_state_dict(state)
            resumed.set_epoch(3)
            assert keys(resumed) == keys(whole[done:])
            resumed.seek(3, done)
            assert keys(resumed) == keys(whole[done:])


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("drawn", ["weights", "mix", "one_per_video"])
def test_epochs_of_drawn_rows_have_equally_many_steps(drawn, world_size, drop_last):
    catalogue = Catalogue.joined(
        {n: Catalogue([*"abcdefghij"], [3] * 10, [], np.arange(30) ** 2 % 7) for n in "xy"}
    )
    options = {"weights": np.arange(60.0), "mix": (0.7, 0.3), "one_per_video": True}
    choice = Choice(catalogue, shuffle=True, **{drawn: options[drawn]})
    order, lengths = BucketOrder(choice, 3, drop_last), set()
    for epoch in range(20):
        draws = Draws(epoch=epoch)
        orders = [order.of(rank, world_size, draws) for rank in range(world_size)]
        steps = list(zip(*(each.share(draws).batches() for each in orders), strict=True))
        lengths |= {len(steps), *(each.batch_count() for each in orders)}
        for batches in steps:
            rows = [3 * pick.video + pick.row for batch in batches for pick in batch]
            assert len(set(catalogue.buckets[rows])) == 1
            assert {len(batch) for batch in batches} == {3 if drop_last else len(batches[0])}
        if not drop_last:
            taken = {pick for batches in steps for batch in batches for pick in batch}
            assert taken == set(choice.picks(draws, *choice.turns(draws)))
    assert len(lengths) == 1


def test_an_epoch_can_t_be_resumed_with_another_step(cached):
    first, other = (
        vidpack.loader(cached, n, shuffle=True, device="cpu", **BUCKETS) for n in (2, 3)
    )
    other.load_state_dict(first.state_dict())
    next(iter(first))
    with pytest.raises(UsageError, match="2 rows a step"):
        other.load_state_dict(first.state_dict())


def test_validation_gives_each_row_once_on_any_number_of_ranks(cached):
    ranks = [
        vidpack.loader(cached, 1, rank=n, world_size=3, device="cpu", **BUCKETS) for n in range(3)
    ]
    seen = Counter(path for each in ranks for batch in paths_of(each) for path in batch)
    assert (len(seen), set(seen.values())) == (11, {1})


def test_drop_last_tells_of_buckets_that_it_never_uses(cached, caplog):
    assert len(vidpack.loader(cached, 3, drop_last=True, device="cpu", **BUCKETS)) == 2
    assert "leaves out 3 rows" in caplog.text


def test_a_video_that_fails_is_replaced_from_its_bucket(raw, tmp_path):
    folder = shutil.copytree(raw, tmp_path / "videos")
    loader = vidpack.loader(folder, 3, drop_last=True, device="cpu", **BUCKETS)
    (folder / "a/long_tall1.mp4").write_bytes(b"gone")
    assert sorted(batch.clips.shape for batch in loader) == [(3, 8, 3, 12, 16), (3, 8, 3, 16, 12)]


def test_clips_of_their_own_shapes_come_as_a_list(source, device):
    batches = list(vidpack.clips(source, 5, device=device, workers=2, **OWN))
    assert [type(batch.clips) for batch in batches] == [list] * 3
    clips = clips_of(batches)
    for path, (frames, size) in VIDEOS.items():
        assert clips[path].shape == (round(frames / 2), 3, size[0] // 2, size[1] // 2)
    one = {"seq": 6, "sample": "uniform", "size": (32, 24), "fit": "stretch", "layout": "tchw"}
    ((path, clip),) = clips_of(
        vidpack.clips(source, include="*long_tall0*", device=device, **one)
    ).items()
    np.testing.assert_array_equal(clips[path], clip)


@pytest.mark.parametrize("options", [OWN, BUCKETS])
def test_pixel_augmentations_are_those_of_one_shape(cached, device, options):
    augment = vidpack.Augment(flip=0.5, randaugment="rand-m7-n2", erase=1)
    several = clips_of(vidpack.loader(cached, 3, augment=augment, device=device, **options))
    clip = several["a/long_tall0.mp4"]
    one = {"seq": len(clip), "size": clip.shape[2:], "clips": 1, "layout": "tchw", "fit": "crop"}
    one |= {"sample": "uniform"} if options is OWN else {}
    alone = vidpack.loader(cached, augment=augment, include="*long_tall0*", device=device, **one)
    np.testing.assert_array_equal(clips_of(alone)["a/long_tall0.mp4"], clip)


def test_several_inputs_share_buckets(raw, cached, device):
    batches = list(
        vidpack.loader({"x": raw, "y": cached}, 4, shuffle=True, device=device, **BUCKETS)
    )
    assert sum(len(batch.clips) for batch in batches) == 22
    for batch in batches:
        assert {bucket_of(info.path) for info in batch.info} == {batch.clips.shape[1:]}


def test_a_video_that_fails_leaves_no_gap_among_several_inputs(raw, cached, tmp_path, device):
    folder, options = shutil.copytree(raw, tmp_path / "videos"), OWN | {"device": device}
    expected = clips_of(vidpack.clips(cached, **options))
    loader = vidpack.loader({"x": folder, "y": cached}, 24, workers=2, **options)
    (folder / "a/long_tall1.mp4").write_bytes(b"gone")
    (batch,) = loader
    assert [info.source for info in batch.info] == ["x"] * 11 + ["y"] * 12
    for clip, info in zip(batch.clips[11:], batch.info[11:], strict=True):
        np.testing.assert_array_equal(host(clip), expected[info.path])


def test_segments_have_their_own_shapes_and_metadata(raw, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(
        "path,label,start,end,x1,y1,x2,y2\n"
        "a/long_wide4.mp4,x,0,0.2,0,0,64,48\na/long_wide4.mp4,x,0.25,0.66,20,0,44,48\n"
    )
    vidpack.cache(raw, tmp_path / "cache", labels=labels, device="cpu", workers=1)
    for source, more in (raw, {"labels": labels}), (tmp_path / "cache", {}):
        (batch,) = vidpack.clips(source, device="cpu", **BUCKETS, **more)
        assert [clip.shape for clip in batch.clips] == [(4, 3, 12, 16), (8, 3, 16, 12)]
        info = pickle.loads(pickle.dumps(batch.info[1]))
        assert (info.frames.tolist(), len(info.affine)) == (list(range(7, 15)), 8)
        assert info.metadata == {
            "fps": 24,
            "duration": 10 / 24,
            "total_num_frames": 10,
            "width": 64,
            "height": 48,
            "frames_indices": list(range(1, 9)),
        }


def test_a_dataset_gives_the_metadata_that_it_knows_and_refuses_other_shapes(raw, tmp_path):
    out = tmp_path / "out.zarr"
    vidpack.convert(raw / "a/long_wide0.mp4", out, seq=4, size=8, device="cpu", workers=1)
    metadata = next(iter(vidpack.loader(out, device="cpu"))).info[1].metadata
    assert (metadata["fps"], metadata["duration"]) == pytest.approx((24, 0.5))
    assert (metadata["frames_indices"], metadata["width"]) == ([4, 5, 6, 7], None)
    with pytest.raises(UsageError, match="one shape"):
        vidpack.loader(out, size="native")


def test_a_cache_that_lacks_the_pixels_or_the_frames_is_refused(raw, tmp_path):
    out = tmp_path / "small.frames"
    vidpack.cache(raw, out, short_side=24, fps=6, include="*long*", device="cpu", workers=1)
    assert len(vidpack.loader(out, 1, device="cpu", **OWN | {"fps": 4})) == 8
    with pytest.raises(UsageError, match="lower --max-pixels"):
        vidpack.loader(out, device="cpu", **OWN | {"fps": 4, "max_pixels": 4000})
    with pytest.raises(UsageError, match="too few frames"):
        vidpack.loader(out, device="cpu", **OWN)


def test_a_long_video_s_pieces_keep_their_rows_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr("vidpack.load.feeds.video_stream._MOST_SLOTS", 16)
    videos.write(tmp_path / "videos/long.mp4", 1600, rate=25, options={"g": "50"})
    (labels := tmp_path / "labels.csv").write_text(
        "path,label,start,end\nlong.mp4,x,0,0.2\nlong.mp4,x,1,64\n"
    )
    options = BUCKETS | {"clips": "all", "hop": 45, "labels": labels, "device": "cpu"}
    (batch,) = vidpack.clips(tmp_path / "videos", 100, **options)
    assert [len(clip) for clip in batch.clips] == [4] + [8] * 35
    assert batch.info[-1].metadata["frames_indices"] == list(range(34 * 45, 34 * 45 + 8))
    assert batch.info[-1].metadata["width"] == 64
