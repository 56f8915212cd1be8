"""Loading a cache."""

import os
import shutil
from fractions import Fraction

import numpy as np
import pytest

import vidpack
from tests import oracle, videos
from tests.dataset.made_cache import CachedVideo, make_cache, make_huge_cache, noise, regular
from tests.load.support import (
    AUGMENT,
    COLOUR,
    again,
    assert_same_facts,
    host,
    keys_of,
    real_gpu,
    rows_of,
)
from tests.tolerances import assert_close
from tests.transform.support import named
from tests.transform.test_jpegs import decoded
from vidpack import Augment, DatasetError, DeviceError, UsageError
from vidpack.dataset.cache.footage import Footage
from vidpack.recipe.draws import Draws
from vidpack.recipe.picture import Original
from vidpack.recipe.reduced import jpeg_format
from vidpack.recipe.segment import Segment

POINTS = ((2, 2, 0, 0), (20, 3, 7, 0), (3, 12, 0, 7))


def numbered(frames, size=(48, 64)):
    return [videos.numbered(number, *size) for number in frames]


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy") / "cache"
    wide = CachedVideo("wide.mp4", noise(6, 45, 71), original=Original(100, 158))
    tall = CachedVideo("tall.mp4", noise(5, 50, 33, seed=1))
    return folder, {"wide.mp4": wide, "tall.mp4": tall}, make_cache(folder, [wide, tall])


@pytest.mark.parametrize(
    "augment",
    [
        Augment(scale=(0.1, 1), flip=0.5),
        Augment(short_side=(20, 60), flip=0.5, **COLOUR),
        Augment(scale=(0.3, 1), rotate=30, brightness=0.4),
        Augment(flip=1),
    ],
    ids=["resized", "short side", "rotated", "mirrored"],
)
def test_augmented_clips_are_what_their_affines_say(noisy, device, augment):
    folder, made, jpegs = noisy
    options = {"size": (16, 20), "fill": 40}
    sampling = {"seq": 2, "stride": 2, "sample": "random", "clips": 3, "shuffle": True, "seed": 5}
    loader = vidpack.loader(folder, 4, augment=augment, device=device, **sampling, **options)
    loader.set_epoch(3)
    rows = rows_of(loader)
    assert len(rows) == 6
    for clip, info in rows:
        video = made[info.path]
        picture = jpeg_format(*video.pictures.shape[1:3])
        for step, frame in enumerate(info.frames):
            planes = decoded(device, jpegs[info.path][frame], picture).planes
            expected = oracle.frame_by_affine(
                oracle.Source(planes, full_range=True),
                info.affine[step],
                is_cropped=bool(augment.scale),
                colour=Draws(5, 3, (augment,)).augmentation(info.path, info.view, 0).colour,
                original=video.original and video.original[:2],
                **options,
            )
            assert_close(clip[:, step], expected, oracle.level(**options))


@pytest.fixture(scope="module")
def real_cache(folder):
    vidpack.cache(folder, folder.with_name("real.frames"), quality=100, device="cpu", workers=1)
    return folder.with_name("real.frames")


@pytest.fixture(
    scope="module",
    params=[
        {"seq": 4, "hop": 9, "fps": 20, "short": "skip"},
        {"seq": 3, "stride": 2, "sample": "random", "clips": 2, "crops": 3, "seed": 7},
    ],
    ids=named,
)
def converted(request, folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("converted") / "clips.zarr"
    vidpack.convert(folder, output, size=16, norm="none", device="cpu", workers=1, **request.param)
    return output


def test_epoch_0_is_what_convert_makes_of_the_videos(real_cache, converted, device):
    expected = vidpack.open(converted)
    batches = list(vidpack.loader(real_cache, 5, device=device, **expected.recipe))
    assert batches[0].classes == expected.classes
    assert len(rows_of(batches)) == len(expected)
    for row, (clip, info) in enumerate(rows_of(batches)):
        assert_same_facts(info, expected.info(row))
        assert np.abs(clip - expected[row][0]).mean() < 1.5


def test_a_cache_and_a_dataset_of_the_same_videos_have_the_same_order(real_cache, converted):
    options = {"shuffle": True, "device": "cpu", **vidpack.open(converted).recipe}
    (one,), (other,) = (vidpack.loader(each, 99, **options) for each in (real_cache, converted))
    assert one.videos.tolist() == other.videos.tolist()
    assert [info.view for info in one.info] == [info.view for info in other.info]


@pytest.mark.gpu
@real_gpu
def test_full_batches_on_a_gpu_are_those_of_the_cpu(tmp_path, own_nvjpeg):
    make_huge_cache(tmp_path / "c", 270, 70, shards=3, pictures=numbered(range(9), (256, 455)))
    options = {"stride": 4, "sample": "random", "shuffle": True, "norm": "none", "augment": AUGMENT}
    loaders = (
        vidpack.loader(tmp_path / "c", 32, device=d, workers=2, **options) for d in ("cuda", "cpu")
    )
    for on_gpu, on_cpu in zip(*loaders, strict=True):
        assert on_gpu.videos.tolist() == on_cpu.videos.tolist()
        error = np.abs(host(on_gpu.clips) - on_cpu.clips)
        assert error.mean() < 0.5
        assert error.max() < 6


def test_segments_labels_and_kept_frames_count_in_the_source(tmp_path, device, caplog):
    cuts = (
        Segment((0, 2), Fraction(1, 25), Fraction(10, 25)),
        Segment((1,), Fraction(9)),
        Segment((), Fraction(12, 25), box=(8, 0, 40, 16)),
    )
    cached = [
        CachedVideo("z.mp4", numbered(range(0, 18, 2)), cuts, regular(18, every=2)),
        CachedVideo("lost.mp4", numbered(range(4)), (Segment((1,), box=(70, 0, 90, 9)),)),
        CachedVideo("a.mp4", numbered(range(3)) + numbered([3], (24, 32)), (Segment((1,)),)),
    ]
    make_cache(tmp_path / "c", cached)
    options = {"seq": 4, "size": (48, 64), "fit": "stretch", "dtype": "uint8", "layout": "thwc"}
    (batch,) = vidpack.loader(tmp_path / "c", device=device, **options)
    assert "lost.mp4: the box" in caplog.text
    assert "z.mp4: no frame lies in 1 segment" in caplog.text
    assert batch.videos.tolist() == [2, 0, 0, 0]
    assert batch.labels.tolist() == [[0, 1, 0], [1, 0, 1], [1, 0, 1], [0, 0, 0]]
    assert [info.view for info in batch.info] == [(0, 0, 0), (0, 0, 0), (0, 1, 0), (2, 0, 0)]
    frames = [[0, 1, 2, 3], [2, 2, 2, 4], [4, 6, 6, 8], [12, 12, 14, 14]]
    assert [info.frames.tolist() for info in batch.info] == frames
    assert [list(map(videos.number_in, clip)) for clip in host(batch.clips)[:3]] == frames[:3]
    np.testing.assert_allclose([info.times for info in batch.info], np.divide(frames, 25))
    assert batch.info[0].affine[:, 0, 0].tolist() == [1, 1, 1, 2]
    assert batch.info[3].affine[0].tolist() == [[2, 0, -15.5], [0, 3, 1]]


def test_changing_a_batch_s_facts_changes_no_later_epoch(cache):
    loader = vidpack.loader(cache, 99, seq=4, size=4, device="cpu")
    expected = keys_of(loader)
    for info in next(iter(loader)).info:
        info.frames[:] = 0
    assert keys_of(loader) == expected


@pytest.mark.parametrize(
    ("options", "parsed"), [({"sample": "random"}, 1), ({}, 2), ({"fps": 9}, 6)]
)
def test_rows_are_counted_without_reading_every_video_s_footage(
    tmp_path, monkeypatch, options, parsed
):
    shapes = [(count, width) for count in (4, 9) for width in (8, 10, 12)] * 2
    cached = [CachedVideo(f"{n}.mp4", noise(c, 8, w)) for n, (c, w) in enumerate(shapes)]
    make_cache(tmp_path / "c", cached)
    texts, parse = [], Footage.parse
    monkeypatch.setattr(Footage, "parse", lambda text: texts.append(text) or parse(text))
    loader = vidpack.loader(tmp_path / "c", 1, seq=2, size=4, device="cpu", **options)
    assert len(texts) == parsed + 3  # and one of each shape, for its size
    assert len(list(loader)) == len(loader) == {1: 12, 2: 36, 6: 18}[parsed]


@pytest.mark.parametrize("damage", ["a byte", "the end"])
def test_a_damaged_frame_names_repair(cache, tmp_path, device, damage):
    shard = shutil.copytree(cache, tmp_path / "c") / "jpegs-00000.npy"
    middle = np.load(cache / "offsets.npy")[22, 1] + 900
    if damage == "the end":
        os.truncate(shard, middle)
    else:
        np.memmap(shard)[middle] ^= 1
    options = {"seq": 8, "stride": 2, "hop": 1, "size": 4, "device": device, "workers": 1}
    cause = {"a byte": r"^jump/a\.mp4 is damaged, as row 22 ", "the end": "00000.npy is cut short"}
    with pytest.raises(DatasetError, match=f"{cause[damage]}.*vidpack cache with --repair"):
        list(vidpack.loader(tmp_path / "c", 64, **options))


@pytest.fixture(scope="module")
def with_damage(tmp_path_factory):
    """Two videos and their cache. One of the videos has lost some frames."""
    folder = tmp_path_factory.mktemp("damage") / "videos"
    videos.write(folder / "a.mp4", 12)
    path = videos.write(folder / "b.mp4", 40, options={"g": "10"})
    videos.overwrite_packet(path, 14, lambda data: bytes(len(data)))
    vidpack.cache(folder, folder.with_name("cache"), device="cpu", workers=1)
    return folder, folder.with_name("cache")


def test_a_damaged_video_is_reported_as_a_loader_of_videos_reports_it(with_damage, caplog):
    heard = []
    for source in with_damage:
        caplog.clear()
        rows = rows_of(vidpack.clips(source, seq=4, size=8, device="cpu", workers=1))
        heard.append((caplog.messages, [(info.path, info.frames.tolist()) for _, info in rows]))
    assert heard[0] == heard[1]
    (message,), _ = heard[1]
    assert message.startswith("b.mp4: it is damaged (")


@pytest.mark.parametrize("load", [vidpack.loader, vidpack.clips])
@pytest.mark.parametrize("sample", ["window", "random"])
def test_strict_refuses_a_cache_with_a_damaged_video(with_damage, caplog, load, sample):
    options = {"seq": 4, "size": 8, "sample": sample, "device": "cpu"}
    with pytest.raises(vidpack.VideoError, match=r"^b\.mp4: it is damaged"):
        load(with_damage[1], strict=True, **options)
    assert list(load(with_damage[1], strict=True, exclude="b.mp4", **options))
    assert not caplog.messages
    assert list(load(with_damage[1], **options))
    assert caplog.text.count("b.mp4: it is damaged") == 1


@pytest.fixture(params=["threads", "helpers"])
def either_way(request):
    if request.param == "helpers":
        request.getfixturevalue("with_helpers")


def test_a_frame_that_is_no_jpeg_names_its_video(tmp_path, monkeypatch, device, either_way):
    make_cache(tmp_path / "c", [CachedVideo("a.mp4", noise(2))])
    monkeypatch.setattr("tests.dataset.made_cache.encode_jpeg", lambda *_: bytes(700))
    make_cache(tmp_path / "c", [CachedVideo("b.mp4", noise(2))])
    with pytest.raises(DatasetError, match=r"b\.mp4 is damaged .*--repair"):
        list(vidpack.loader(tmp_path / "c", seq=2, size=4, device=device, workers=1))


def test_a_cache_that_grows_or_is_replaced_does_not_disturb_a_loader(cache, tmp_path, either_way):
    folder, options = shutil.copytree(cache, tmp_path / "c"), {"seq": 4, "size": 6, "device": "cpu"}
    loader = vidpack.loader(folder, 1, shuffle=True, workers=1, **options)
    expected, batches = keys_of(loader), iter(again(loader))
    head = [next(batches)]
    make_cache(folder, [CachedVideo("a.mp4", noise(8))])
    assert keys_of([*head, *batches]) == expected
    assert len(vidpack.loader(folder, 1, **options)) == len(loader) + 2
    shutil.rmtree(folder)
    make_cache(folder, [CachedVideo("b.mp4", noise(8))])
    assert keys_of(again(loader)) == expected
    loader.close()
    assert keys_of(again(loader)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augment": AUGMENT}, "points place the picture"),
        ({"crops": 3}, "every crop would be alike"),
        ({"augment": Augment(jitter=True)}, "needs sample='uniform'"),
        ({"split": "val"}, "a cache of its own"),
        ({"labels": "train.csv"}, "give it to the run that makes it"),
    ],
)
def test_what_can_t_be_is_refused_at_once(tmp_path, options, message):
    make_cache(tmp_path / "c", [CachedVideo("a.mp4", noise(2), (Segment(points=POINTS),))])
    with pytest.raises(UsageError, match=message):
        vidpack.loader(tmp_path / "c", size=8, device="cpu", **options)


def test_hdr_values_are_refused_where_a_video_may_have_had_them(cache, real_cache, caplog):
    options = {"seq": 4, "size": 8, "hdr": "keep", "device": "cpu"}
    with pytest.raises(UsageError, match="a cache has only SDR"):
        vidpack.loader(cache, **options)
    list(vidpack.loader(real_cache, **options))
    assert caplog.text.count("a cache has only SDR") == 1


def test_wanting_keyframes_warns_once(cache, caplog):
    list(vidpack.loader(cache, seq=4, size=8, sample="uniform", snap=1, device="cpu"))
    assert caplog.text.count("--snap has no effect") == 1


def test_without_nvjpeg_the_cpu_takes_over_loudly(cache, monkeypatch, caplog):
    def load_nvjpeg():
        raise DeviceError("nvJPEG is not installed")

    monkeypatch.setattr("vidpack.executors.devices.gpu_obstacle", lambda: None)
    monkeypatch.setattr("vidpack.load.feeds.cache.load_nvjpeg", load_nvjpeg)
    assert type(next(iter(vidpack.loader(cache, size=4))).clips) is np.ndarray
    assert "running on the CPU: nvJPEG is not installed" in caplog.text
    with pytest.raises(DeviceError, match="nvJPEG is not installed"):
        vidpack.loader(cache, device="cuda")


def test_spare_helpers_and_their_larger_chunks_change_no_clip(cache, monkeypatch, request):
    options = {"seq": 8, "hop": 1, "size": 9, "augment": AUGMENT, "device": "cpu", "workers": 1}
    expected = keys_of(vidpack.loader(cache, 7, **options))
    request.getfixturevalue("with_helpers")
    monkeypatch.setattr("vidpack.load.feeds.cache._CPU_WORKERS_A_SPARE_HELPER", 1)
    loader = vidpack.loader(cache, 7, **options)
    assert keys_of(loader) == expected
    assert loader._feed._idle_pools[0].helpers._count == 2
