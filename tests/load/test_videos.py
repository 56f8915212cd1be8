"""Loading straight from videos, with `loader` and `clips`."""

import gc
import logging
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import vidpack
from tests import videos
from tests.executors import stand_in
from tests.load.support import AUGMENT, COLOUR, assert_same_facts, keys_of, real_gpu, rows_of
from tests.load.test_lifetime import resources
from vidpack import Augment, VideoError
from vidpack.executors.local import loading
from vidpack.load.feeds import video_stream
from vidpack.load.feeds.video_job import _rows_in_a_pass

SMALL = {"seq": 4, "size": (18, 22), "device": "cpu", "workers": 2}

# Python imports this into the workers. It notes each decoding pass, and a video's name is its fate.
SPY = """
import os, signal, time
from pathlib import Path
from vidpack.load.feeds import video_job

make_rows, hand_over = video_job.make_rows, video_job._SlotSink._hand_over
video_job._MOST_UNFINISHED_BYTES = int(os.environ.get("UNFINISHED_BYTES", 2**31))
LOG = Path(__file__).with_name("passes")

def watched(pictures, choose, segments, sink, *others):
    with LOG.open("a") as log:
        print(name := sink._item.path, file=log)
    if name == "crash.mp4":
        os.kill(os.getpid(), signal.SIGSEGV)
    if name == "hang.mp4":
        time.sleep(3600)
    return make_rows(pictures, choose, segments, sink, *others)

def interrupted(sink):
    hand_over(sink)
    struck = LOG.with_name("struck")
    if sink._item.path == "crash-midway.mp4" and sink._job.done > 5 and not struck.exists():
        struck.touch()
        os.kill(os.getpid(), signal.SIGSEGV)

video_job.make_rows, video_job._SlotSink._hand_over = watched, interrupted
"""


@pytest.fixture
def passes(tmp_path_factory, monkeypatch):
    """How often each video was decoded."""
    folder = tmp_path_factory.mktemp("spy")
    (folder / "sitecustomize.py").write_text(SPY)
    (folder / "passes").touch()
    monkeypatch.syspath_prepend(folder)
    return lambda: Counter((folder / "passes").read_text().split())


@pytest.fixture
def few_slots(monkeypatch):
    monkeypatch.setattr(video_stream, "_MOST_SLOTS", 12)


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    return videos.write(path, 1300, options={"g": "50", "preset": "ultrafast"})


@pytest.fixture(scope="module")
def large_frames(tmp_path_factory):
    """NVDEC is offered these."""
    folder = tmp_path_factory.mktemp("large")
    for number in range(3):
        videos.write(folder / f"{number}.mp4", range(number, number + 20), size=(240, 320))
    return folder


def converted(source, tmp_path, **options):
    vidpack.convert(source, tmp_path / "converted", **options)
    return vidpack.open(tmp_path / "converted", normalize=False)


def assert_are_its_rows(batches, dataset):
    rows = rows_of(batches)
    assert len(rows) == len(dataset)
    for number, (clip, info) in enumerate(rows):
        assert_same_facts(info, dataset.info(number))
        np.testing.assert_array_equal(clip, dataset[number][0], f"row {number}", strict=True)


@pytest.mark.parametrize(
    "recipe",
    [
        {"hop": 3, "crops": 3, "short": "skip", "layout": "cthw"},
        {"sample": "random", "clips": 2, "fps": 10, "seed": 5, "dtype": "uint8", "layout": "thwc"},
    ],
    ids=["windows", "random"],
)
def test_epoch_0_is_what_convert_writes(folder, tmp_path, device, recipe):
    options = SMALL | recipe | {"device": device}
    dataset, loader = converted(folder, tmp_path, **options), vidpack.loader(folder, 5, **options)
    batches = list(loader)
    assert (len(batches), loader.classes) == (len(loader), dataset.classes)
    assert_are_its_rows(batches, dataset)
    stored = next(iter(vidpack.loader(tmp_path / "converted", 100, device="cpu")))
    assert np.concatenate([batch.videos for batch in batches]).tolist() == stored.videos.tolist()


def test_segments_and_several_labels_are_those_of_convert(folder, tmp_path):
    rows = "jump/a.mp4,0.6,1.2,x", "jump/a.mp4,0,0.5,x|y", "jump/c.mp4,5,6,y"
    (tmp_path / "labels.csv").write_text("\n".join(["path,start,end,label", *rows]))
    options = SMALL | {"labels": tmp_path / "labels.csv", "clips": 2}
    loader = vidpack.loader(folder, 1, **options)
    assert len(loader) == 4
    assert_are_its_rows(loader, converted(folder, tmp_path, **options))


@pytest.mark.parametrize(
    ("sample", "augment"),
    [("random", Augment(scale=(0.3, 1), flip=0.5, **COLOUR)), ("uniform", Augment(jitter=True))],
)
def test_videos_and_their_cache_give_the_same_clips(folder, tmp_path, sample, augment):
    vidpack.cache(folder, tmp_path, quality=100, device="cpu", workers=1)
    options = SMALL | {"sample": sample, "clips": 2, "dtype": "uint8", "augment": augment}
    loaders = [vidpack.loader(each, weights="balanced", **options) for each in (folder, tmp_path)]
    for loader in loaders:
        loader.set_epoch(3)
    for (clip, info), (cached, expected) in zip(*map(rows_of, loaders), strict=True):
        assert_same_facts(info, expected)
        assert np.abs(clip - cached.astype(int)).mean() < 2


def test_clips_reads_any_input_and_takes_no_rank(cache, dataset, folder, monkeypatch):
    sources = cache, dataset, folder
    expected = [keys_of(vidpack.loader(each, **SMALL)) for each in sources]
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert [keys_of(vidpack.clips(each, **SMALL)) for each in sources] == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, real_gpu])])
def test_clips_gathers_a_large_batch_in_parts(folder, monkeypatch, device):
    options = SMALL | {"device": device}
    expected = keys_of(vidpack.clips(folder, **options))
    monkeypatch.setattr("vidpack.load.feeds.videos._MOST_BYTES_A_PART", 60_000)
    for batch, sizes in (7, [7, 7, 2]), (10**5, [16]):
        batches = list(vidpack.clips(folder, batch, **options))
        assert ([len(batch.videos) for batch in batches], keys_of(batches)) == (sizes, expected)


@pytest.mark.parametrize("load", [vidpack.clips, vidpack.loader])
def test_more_rows_than_slots_take_one_pass_a_video(tmp_path, passes, few_slots, load):
    for name, count in {"a.avi": 40, "b.mp4": 9, "c.mp4": 30, "d.avi": 5, "e.mp4": 12}.items():
        videos.write(tmp_path / "in" / name, count, "mpeg4" if "avi" in name else "libx264")
    options = SMALL | {"hop": 1, "stride": 2, "workers": 3}
    assert_are_its_rows(
        load(tmp_path / "in", 5, **options), converted(tmp_path / "in", tmp_path, **options)
    )
    assert list(passes().values()) == [1] * 5


def test_rows_that_all_overlap_take_several_passes(folder, tmp_path, passes, monkeypatch):
    monkeypatch.setenv("UNFINISHED_BYTES", str(3 * 4 * 3 * 18 * 22 * 4))
    options = SMALL | {"sample": "uniform", "clips": 7, "include": "a.mp4"}
    assert_are_its_rows(vidpack.clips(folder, **options), converted(folder, tmp_path, **options))
    assert passes() == {"jump/a.mp4": 3}
    windows = np.arange(50)[:, None] + np.arange(4)
    assert [_rows_in_a_pass(windows, most) for most in (3, 4)] == [3, 50]


@pytest.mark.parametrize("load", [vidpack.clips, vidpack.loader])
def test_a_long_video_is_divided_among_the_workers(long_video, tmp_path, passes, few_slots, load):
    options = SMALL | {"hop": 20}
    assert_are_its_rows(load(long_video, **options), converted(long_video, tmp_path, **options))
    assert passes()["long.mp4"] >= 3


def test_damage_in_one_piece_costs_no_row(long_video, tmp_path, few_slots, caplog):
    path = Path(shutil.copy(long_video, tmp_path))
    videos.overwrite_packet(path, 700, lambda data: data[:40] + bytes(len(data) - 40))
    infos = [info for _, info in rows_of(vidpack.clips(path, hop=20, **SMALL))]
    assert [info.view[1] for info in infos] == list(range(65))
    assert caplog.text.count("long.mp4: it is damaged") == 1


@pytest.mark.slow
def test_a_worker_that_dies_within_a_video_repeats_no_row(tmp_path, passes, few_slots):
    path = videos.write(tmp_path / "crash-midway.mp4", 30)
    options = SMALL | {"hop": 1}
    assert_are_its_rows(vidpack.clips(path, **options), converted(path, tmp_path, **options))
    assert passes() == {"crash-midway.mp4": 2}


@pytest.mark.slow
def test_work_waits_for_a_caller_that_pauses(tmp_path, passes, few_slots, caplog):
    videos.write(tmp_path / "00.mp4", 40)
    for number in range(1, 30):
        shutil.copy(videos.write(tmp_path / "01.mp4", 4), tmp_path / f"{number:02}-copy.mp4")
    batches = vidpack.clips(tmp_path, 1, hop=1, timeout=3, **SMALL)
    next(batches)
    time.sleep(4)
    assert len(passes()) <= 12
    assert len(list(batches)) == 36 + 30
    assert not caplog.text


@pytest.fixture
def mixed(tmp_path):
    for name in ("a", "crash", "hang", "z"):
        videos.write(tmp_path / f"{name}.mp4", 8)
    (tmp_path / "empty.mp4").touch()
    return tmp_path


@pytest.mark.slow
def test_bad_videos_are_passed_over_and_not_waited_for_again(mixed, passes, caplog):
    loader = vidpack.loader(mixed, 2, clips=2, timeout=2, **SMALL)
    for _ in range(2):
        caplog.clear()
        assert [batch.videos.tolist() for batch in loader] == [[0, 0], [4, 4]]
        assert caplog.messages == [
            "crash.mp4: the decoder crashed on it (SIGSEGV)",
            "empty.mp4: the file is empty",
            "hang.mp4: the decoder made no progress on it for 2 s (--timeout)",
        ]
    assert (passes()["hang.mp4"], passes()["crash.mp4"]) == (1, 2)


def test_under_drop_last_other_videos_fill_in(mixed):
    options = SMALL | {"clips": 2, "augment": AUGMENT, "drop_last": True, "shuffle": True}
    whole = keys_of(vidpack.loader(mixed, 5, **options))
    assert len({key[-1] for key in whole}) == 10
    for rank in range(2):
        loader = vidpack.loader(mixed, 2, rank=rank, world_size=2, **options)
        assert keys_of(loader) == whole[rank:8:2]
    with pytest.raises(VideoError, match=r"no video was found to fill.*empty\.mp4"):
        list(vidpack.loader(mixed, 2, include="empty.mp4", **options))


def test_strict_raises_while_counting_or_loading(mixed):
    gc.collect()
    before = resources()
    with pytest.raises(VideoError, match=r"empty\.mp4: the file is empty"):
        vidpack.loader(mixed, strict=True, **SMALL)
    batches = iter(vidpack.loader(mixed, 2, strict=True, clips=1, **SMALL))
    assert next(batches).videos.tolist() == [0, 1]
    with pytest.raises(VideoError, match=r"empty\.mp4: the file is empty") as _kept:
        next(batches)
    assert resources() == before


def test_a_rank_that_can_t_read_a_video_refuses_to_count_without_it(mixed):
    (mixed / "lost.mp4").symlink_to("nowhere.mp4")
    options = SMALL | {"batch": 1, "rank": 0, "world_size": 2}
    with pytest.raises(VideoError, match=r"^lost\.mp4: .*out of step: mend that, or exclude it"):
        vidpack.loader(mixed, **options)
    assert len(vidpack.loader(mixed, exclude="lost.mp4", **options)) == 4
    assert len(vidpack.loader(mixed, **options | {"world_size": 1})) == 8


def test_a_long_count_and_a_video_that_shrank_since_are_logged(mixed, monkeypatch, caplog):
    monkeypatch.setattr("vidpack.load.feeds.videos._LONG_COUNT_SECONDS", 0)
    loader = vidpack.loader(mixed, **SMALL)
    assert "opening 5 videos to count their clips" in caplog.text
    assert "empty.mp4: the file is empty" in caplog.text
    videos.write(mixed / "a.mp4", 4)
    assert [batch.videos.tolist() for batch in loader] == [[0, 1, 1, 3, 3, 4, 4]]
    assert "a.mp4: it has fewer clips than when they were counted" in caplog.text


@pytest.mark.slow
def test_leaving_does_not_wait_for_a_video_that_hangs(mixed, passes):
    gc.collect()
    before = resources()
    batches = vidpack.clips(mixed, 2, include=["a.mp4", "hang.mp4"], timeout="1h", **SMALL)
    next(batches)
    batches.close()
    assert resources() == before


def test_workers_suit_the_work_and_the_rank_s_share_of_the_cores(folder, monkeypatch):
    def note(pool, settings, *others, **named):
        counts.append(settings.workers)
        start(pool, settings, *others, **named)

    counts, start = [], loading.LoadingPool.__init__
    monkeypatch.setattr(loading.LoadingPool, "__init__", note)
    monkeypatch.setattr("vidpack.executors.devices.default_workers", lambda: 64)
    for ranks in ("1", "32"):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        list(vidpack.loader(folder, clips=4, shuffle=True, **SMALL | {"workers": None}))
    assert counts == [4, 2]


def test_a_pause_between_batches_shows_that_the_workers_keep_up(monkeypatch):
    lag = video_stream.Lag()
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(video_stream, "time", clock)
    now, seen = 0, []
    for pause in (0, 0, 1, 0):
        now += pause
        with lag.filling():
            now += 2
            seen.append(lag.seconds())
    assert [*seen, lag.seconds()] == [2, 4, 2, 4, 0]


@pytest.mark.slow
def test_a_daemon_s_script_needs_no_guard(folder, tmp_path):
    (tmp_path / "train.py").write_text(
        "import multiprocessing, vidpack\n"
        f"count = lambda: print(len(list(vidpack.clips({str(folder)!r}, 1, **{SMALL}))))\n"
        "process = multiprocessing.get_context('fork').Process(target=count, daemon=True)\n"
        "process.start(), process.join()\n"
    )
    result = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True)
    assert (result.stdout, result.stderr) == (b"16\n", b"")


@pytest.fixture
def heard(monkeypatch):
    """The facts that workers send. NVDEC starts without delay."""

    def note(stream, outcome):
        facts.extend(filter(None, [getattr(outcome.result, "facts", None)]))
        hear(stream, outcome)

    facts, hear = [], video_stream.VideoStream._take_outcome
    monkeypatch.setattr(video_stream.VideoStream, "_take_outcome", note)
    monkeypatch.setattr(loading, "_SECONDS_BEFORE_NVDEC", 0)
    return facts


@pytest.mark.gpu
def test_nvdec_gives_the_clips_of_software(large_frames, monkeypatch, few_slots, heard, caplog):
    options = SMALL | {"device": "cuda", "augment": AUGMENT, "hop": 1}
    expected = keys_of(vidpack.loader(large_frames, decoder="software", **options))
    gc.collect()
    before = resources()
    monkeypatch.setenv("STAND_IN_DECODES", "1")
    caplog.set_level(logging.INFO)
    assert keys_of(vidpack.loader(large_frames, decoder="nvdec", **options)) == expected
    assert sum(facts.on_hardware for facts in heard) == 3, (heard, caplog.text)
    assert keys_of(vidpack.loader(large_frames, decoder="auto", **options)) == expected
    assert resources() == before


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options",
    [
        {"layout": "cthw", "hop": 1},
        {"layout": "tchw", "dtype": "float16", "channels": "gray"},
        {"layout": "thwc", "dtype": "uint8", "seq": 40, "short": "loop"},
        {"layout": "cthw", "sample": "uniform", "seq": 40, "crops": 3, "fit": "crop"},
    ],
    ids=lambda options: options["layout"],
)
def test_the_gpu_writes_each_frame_to_its_place_in_a_slot(large_frames, tmp_path, options):
    options = SMALL | {"device": "cuda", "decoder": "software"} | options
    dataset = converted(large_frames, tmp_path, **options)
    assert_are_its_rows(vidpack.loader(large_frames, **options), dataset)


@pytest.mark.gpu
@real_gpu
def test_cores_and_nvdec_together_give_the_clips_of_software(large_frames, tmp_path, heard):
    for number in range(600):
        shutil.copy(large_frames / f"{number % 3}.mp4", tmp_path / f"{number}.mp4")
    options = {"seq": 8, "size": 16, "sample": "random", "augment": AUGMENT, "device": "cuda"}
    software = vidpack.loader(tmp_path, 32, decoder="software", shuffle=True, clips=8, **options)
    expected = keys_of(software)
    both = vidpack.loader(tmp_path, 32, shuffle=True, clips=8, workers=4, **options)
    assert keys_of(both) == expected
    assert any(facts.on_hardware for facts in heard), Counter(facts.refusal for facts in heard)


@pytest.fixture(scope="module")
def on_stand_in(stand_in_env, large_frames):
    def run(decoder, **settings):
        options = SMALL | {"device": "cuda", "decoder": decoder, "timeout": 2}
        script = (
            "import logging, vidpack; logging.basicConfig(level='INFO');"
            f"print(len(list(vidpack.clips({str(large_frames)!r}, 1, **{options}))))"
        )
        line = [sys.executable, "-c", script]
        return subprocess.run(line, env=stand_in_env | settings, capture_output=True, text=True)

    return run


@pytest.mark.slow
@stand_in.needs_compiler
def test_a_gpu_that_admits_one_process_is_fed_from_the_caller_s(on_stand_in, tmp_path):
    run = on_stand_in("nvdec", STAND_IN_EXCLUSIVE=str(tmp_path / "context"), STAND_IN_DECODES="1")
    assert (run.stdout, "exclusive-process mode" in run.stderr) == ("15\n", True), run.stderr


@pytest.mark.slow
@stand_in.needs_compiler
def test_a_hang_in_nvdec_costs_no_clip(on_stand_in):
    run = on_stand_in("nvdec", STAND_IN_FAULT="hang-once")
    assert (run.stdout, "GPU 0 hung" in run.stderr) == ("15\n", True), run.stderr


@pytest.mark.slow
@stand_in.needs_compiler
def test_an_error_of_the_caller_s_gpu_is_raised(on_stand_in):
    run = on_stand_in("software", STAND_IN_FAULT="error")
    assert "DeviceError: GPU 0 failed: CUDARuntimeError('cudaErrorECC" in run.stderr
