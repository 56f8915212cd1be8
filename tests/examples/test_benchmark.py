"""The side-by-side benchmark's own parts. Nothing here needs a peer, or is timed."""

import contextlib
import json
import sys

import av
import numpy as np
import pytest
import zarr

from examples.benchmarks.harness import agreement, corpus, options, report
from examples.benchmarks.harness.contenders import VidpackRun
from examples.benchmarks.harness.memory import PeakMemory
from examples.benchmarks.harness.peers import OTHER_FILTER, SAME_FILTER, recipe
from examples.benchmarks.harness.peers.trial import steady_rate
from examples.benchmarks.harness.process import RunError, run_timed
from examples.benchmarks.harness.results import PeerResult, RowResult
from examples.benchmarks.harness.sizing import next_count
from examples.benchmarks.harness.storage import Scratch, Written

MACHINE = {"gpus": [], "cores": 2, "cpu": "a processor", "memory_bytes": 2**30, "versions": {}}


def pictures(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray()) for frame in container.decode(video=0)]


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    path = tmp_path_factory.mktemp("footage") / "drift.mp4"
    rows, columns = np.mgrid[:48, :64]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=64, height=48)
        for number in range(25):
            wave = 128 + 60 * np.sin((columns + number) / 6) * np.cos(rows / 9)
            frame = av.VideoFrame.from_ndarray(wave.astype(np.uint8), "gray")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def small_corpus(footage, tmp_path_factory):
    built = corpus.Corpus(tmp_path_factory.mktemp("corpus"), [footage], distinct=13, frames=8)
    built.build(["340x256"])
    return built


def test_corpus_mixes_encodings_but_not_colours(small_corpus):
    profiles, parameter_sets, contents = set(), set(), set()
    for video in small_corpus.videos("340x256"):
        with av.open(str(video.path)) as container:
            context = container.streams.video[0].codec_context
            assert (context.width, context.height, context.sample_aspect_ratio) == (340, 256, 1)
            assert (context.colorspace, context.color_range) == (6, 1)
            assert len(list(container.decode(video=0))) == 8
            profiles.add(context.profile)
            parameter_sets.add(context.extradata)
        contents.add(video.path.read_bytes())
    assert len(profiles) == 3
    assert len(parameter_sets) == len(corpus.ENCODINGS)
    assert len(contents) == 13


def test_long_video_is_its_pieces_evenly_timed(small_corpus):
    videos = small_corpus.videos("340x256")
    expected = [planes for number in (0, 12, 0) for _, planes in pictures(videos[number].path)]
    times, joined = zip(*pictures(small_corpus.long_video("340x256", 3)), strict=True)
    np.testing.assert_array_equal(joined, expected)
    np.testing.assert_allclose(times, np.arange(24) / corpus.FRAME_RATE)


def test_frame_numbers():
    assert recipe.frame_numbers("uniform", 300)[0][::15] == [9, 290]
    assert recipe.frame_numbers("middle", 300) == [list(range(119, 180, 4))]
    assert [clip[0] for clip in recipe.frame_numbers("windows", 48)] == [0, 16, 32]
    assert len(recipe.frame_numbers("windows", 47)) == 2


class TestAgreement:
    @pytest.fixture
    def check(self, tmp_path):
        """Compares with a dataset of two videos, after changing the peer's second one."""
        position, _, column = np.mgrid[: recipe.SEQ, : recipe.SIDE, : recipe.SIDE]
        levels = 128 + 100 * np.sin(column / 3 + position)
        clip = (levels * recipe.SCALE + recipe.SHIFT).astype(np.float32)
        numbers = list(range(recipe.SEQ))
        dataset = zarr.open_group(tmp_path / "dataset", mode="w")
        dataset.create_array("clips", data=np.stack([clip, clip]), compressors=None)
        dataset.create_array("frames", data=np.array([numbers, numbers]))
        reference = agreement.read_reference(tmp_path / "dataset", videos=2, distinct=1)

        def check(change, gate=SAME_FILTER, frames=numbers, videos=2):
            for video, (values, named) in enumerate([(clip, numbers), (change(clip), frames)]):
                values.tofile(recipe.clips_file(tmp_path, video))
                recipe.frames_file(tmp_path, video).write_text(json.dumps([named]))
            return agreement.compare(reference, tmp_path, videos, gate)

        return check

    def test_one_level_dark_passes(self, check):
        found = check(lambda clip: clip - recipe.SCALE)
        assert found.fault is None
        assert found.mean == pytest.approx(1, abs=1e-3)

    @pytest.mark.parametrize("gate", [SAME_FILTER, OTHER_FILTER])
    @pytest.mark.parametrize("axis", [1, 3], ids=["frame", "pixel"])
    def test_a_shift_by_one_fails(self, check, gate, axis):
        found = check(lambda clip: np.roll(clip, 1, axis), gate)
        assert found.fault == "other pixels in videos [1]"

    def test_other_faults(self, check):
        assert "other pixels" in check(lambda clip: clip * np.nan).fault
        assert "another size" in check(lambda clip: clip[:2]).fault
        assert "frame numbers" in check(np.copy, frames=list(range(1, 17))).fault


def test_steady_rate_takes_whole_passes_and_ignores_work_in_flight():
    times = np.zeros((100, 2))
    times[:7] = [(1, 9), (1, 2), (2, 5), (5, 6), (6, 9), (9, 10), (9, 0)]
    assert steady_rate(times, workers=4, first=1, distinct=2, seconds=8) == 4 / 2
    assert steady_rate(times, workers=4, first=1, distinct=2, seconds=9) is None
    assert steady_rate(times, workers=4, first=1, distinct=6, seconds=0) is None


@pytest.mark.parametrize("start_up", [0.5, 3])
@pytest.mark.parametrize("rate", [3, 25, 70, 400])
def test_sizing_reaches_the_length_without_going_far_past_it(start_up, rate):
    runs, videos = [], 24
    while (seconds := start_up + videos / rate) < 15:
        runs.append((videos, seconds))
        videos = next_count(runs, 15, 24)
    assert len(runs) <= 3
    assert seconds < 18 + 24 / rate
    assert videos % 24 == 0


def test_a_run_that_hangs_or_fails_says_so():
    hanging = run_timed([sys.executable, "-c", "import time; time.sleep(600)"], 0.2)
    assert hanging.failure == "stopped after 0.2 s"
    with pytest.raises(RunError, match="status 1: no luck"):
        run_timed([sys.executable, "-c", "raise SystemExit('no luck')"], 60).check()


def test_peak_memory_counts_grandchildren():
    holder = "import time; held = b'x' * 100_000_000; time.sleep(1)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {holder!r}])"
    peak = PeakMemory()
    run_timed([sys.executable, "-c", parent], 60, watcher=peak.watch).check()
    assert 100e6 < peak.host_bytes < 200e6


def test_scratch_counts_what_it_writes_and_removes_only_its_own(tmp_path):
    (tmp_path / "other").write_text("kept")
    with contextlib.closing(Scratch(tmp_path, in_memory=False, limit_bytes=1000)) as scratch:
        assert scratch.room_bytes() == 1000
        written = scratch.write(recipe.CLIP_BYTES + 1, 60, threads=2, direct=False)
        assert written.bytes == 2 * recipe.CLIP_BYTES
        assert not any(scratch.folder.iterdir())
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_ratios_use_the_fastest_full_run_and_never_a_trial():
    def run(clips, seconds):
        return [VidpackRun([], 100, seconds, {"clips": clips, "device": "cuda"})]

    wrong = agreement.Agreement(fault="no clips for video 3")
    peers = {
        "decord": PeerResult([], trial_videos_per_second=1000),
        "torchcodec-cpu": PeerResult([], seconds=40),
        "torchcodec-cuda": PeerResult([], seconds=25, agreement=wrong),
    }
    results = {
        "windows-720p": RowResult(run(1800, 10), peers),
        "long": RowResult(run(900, 10)),
        "disk": RowResult(run(800, 10), disk=Written(4, False, 100 * recipe.CLIP_BYTES, 1)),
    }
    table = report.markdown(MACHINE, results)
    assert "torchcodec-cuda: 4.0 videos/s (clips differ) | 2.50 x |" in table
    assert "short videos: 180 clips/s | 50% |" in table
    assert "MB/s | 80% |" in table
    assert results["windows-720p"].faulty


def test_options(footage):
    words = ["--smoke", "--frames", "80", "--peers", "none", "--variant=--workers 2"]
    settings = options.parse(None, [str(footage), *words])
    assert (settings.distinct, settings.frames, settings.peers) == (4, 80, [])
    assert settings.variants == [["--workers", "2"]]
    with pytest.raises(SystemExit):
        options.parse(None, [str(footage), "--videos", "uniform-720p=0"])
