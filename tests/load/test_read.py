"""`vidpack.read`: the bytes of `convert`, from any thread or process."""

import contextlib
import gc
import io
import json
import mmap
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import vidpack
from tests import videos
from tests.executors import stand_in
from tests.load.support import host
from vidpack import UsageError, VideoError
from vidpack.decode import container
from vidpack.decode.shares import Gop, share_out
from vidpack.decode.video import VideoFrames
from vidpack.load import read_devices
from vidpack.run.options import RunOptions

SPREAD = {"seq": 8, "sample": "uniform", "size": (20, 28)}
PLAIN = {"size": (48, 64), "dtype": "uint8", "layout": "thwc", "device": "cpu"}
LARGE = 192, 256
KINDS = {
    "gops.mp4": {"frames": 120, "gop": 30, "size": LARGE},
    "one_gop.mp4": {"frames": 60, "gop": 250, "size": LARGE, "turns": 1},
    "open_gops.mkv": {"frames": 96, "gop": 24, "codec": "libx265"},
    "vp9.webm": {"frames": 80, "gop": 40, "codec": "libvpx-vp9"},
    "full_chroma.mp4": {"frames": 12, "size": LARGE, "pix_fmt": "yuv444p"},
    "old.avi": {"frames": 30, "codec": "mpeg4"},
    "short.mp4": {"frames": 3},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("read")
    for name, settings in KINDS.items():
        videos.write(folder / name, **settings)
    videos.cut(videos.write(folder / "cut.mkv", 60), 0.7)
    return folder


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return videos.write(tmp_path_factory.mktemp("one") / "a.mp4", 100, gop=25)


@pytest.fixture(autouse=True)
def cheap_shares(monkeypatch):
    """Otherwise the tests' small videos would not be worth dividing."""
    monkeypatch.setattr("vidpack.decode.shares._SHARE_SECONDS", 1e-4)


@pytest.fixture
def threads_opened(monkeypatch):
    """The thread count of each container that is opened."""
    counts, begin = [], container.Container.__init__

    def note(self, file, **settings):
        counts.append(settings.get("threads", 1))
        begin(self, file, **settings)

    monkeypatch.setattr(container.Container, "__init__", note)
    return counts


def numbers(clip):
    return [videos.number_in(frame) for frame in clip]


@pytest.mark.parametrize(
    "recipe", [SPREAD, {"seq": 5, "stride": 3, "size": 24, "crops": 3, "layout": "tchw"}]
)
def test_it_gives_the_first_row_of_convert(folder, tmp_path, device, recipe):
    vidpack.convert(folder, tmp_path, device=device, workers=1, **recipe)
    dataset, firsts = vidpack.open(tmp_path), {}
    for row in reversed(range(len(dataset))):
        firsts[dataset.info(row).path] = row
    assert len(firsts) == len(KINDS) + 1
    decoders = ["auto", "software", "nvdec"] if device == "cuda" else ["auto"]
    for path, row in firsts.items():
        for machine in [{"workers": 1}, *({"workers": 6, "decoder": each} for each in decoders)]:
            clip, info = vidpack.read(folder / path, device=device, **machine, **recipe)
            assert (type(clip) is np.ndarray) == (device == "cpu")
            assert host(clip).tobytes() == dataset[row][0].tobytes(), (path, machine)
            for name in ("path", "view", "frames", "times", "affine"):
                np.testing.assert_array_equal(getattr(info, name), getattr(dataset.info(row), name))


@pytest.mark.parametrize(
    "recipe",
    [
        SPREAD,
        {"preset": "qwen3_vl", "max_pixels": 40_000, "dtype": "uint8"},
        {"size": [(16, 24), (24, 16)], "seq": [2, 40]},
    ],
)
def test_shapes_and_metadata_are_those_of_clips(folder, device, recipe):
    batches = vidpack.clips(folder, 1, device=device, workers=2, **recipe)
    firsts = {batch.info[0].path: batch for batch in reversed(list(batches))}
    assert len(firsts) == len(KINDS) + 1
    for path, batch in firsts.items():
        clip, info = vidpack.read(folder / path, device=device, workers=4, **recipe)
        np.testing.assert_array_equal(host(clip), host(batch.clips[0]), strict=True)
        assert info.metadata == batch.info[0].metadata


@pytest.mark.parametrize(
    ("choice", "seconds", "indices"),
    [({"start": 1, "end": 3}, 2, [0, 16, 33, 49]), ({"frames": [70, 7]}, 4, [70, 7])],
)
def test_metadata_describes_the_video_or_the_part_of_it(video, choice, seconds, indices):
    clip, info = vidpack.read(video, preset="qwen3_vl", device="cpu", **choice)
    assert clip.shape == (len(indices), 3, 64, 64)
    sizes = {"fps": 25, "width": 64, "height": 48, "total_num_frames": 25 * seconds}
    assert info.metadata == sizes | {"duration": seconds, "frames_indices": indices}


def test_paths_bytes_and_files_give_the_same_clip(video, tmp_path):
    expected, _ = vidpack.read(video, device="cpu", **SPREAD)
    (written := io.BytesIO()).write(data := video.read_bytes())
    (bare := tmp_path / "upload").write_bytes(data)
    with video.open("rb") as file:
        stream = SimpleNamespace(read=lambda: data)
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        buffers = data, memoryview(data), mapped, mapped
        for source in (str(video), bare, *buffers, file, written, stream):
            np.testing.assert_array_equal(vidpack.read(source, device="cpu", **SPREAD)[0], expected)
        assert vidpack.read(file, device="cpu", **SPREAD)[1].path == "a.mp4"


def test_it_reads_a_frame_folder(tmp_path):
    from PIL import Image

    for number in range(6):
        Image.fromarray(videos.numbered(number)).save(tmp_path / f"{number:03d}.png")
    assert numbers(vidpack.read(tmp_path, seq=3, stride=2, **PLAIN)[0]) == [0, 2, 4]


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({"start": 1, "seq": 3}, [25, 26, 27]),
        ({"start": 0.4, "end": 2.0, "seq": 4, "sample": "uniform"}, [15, 25, 35, 45]),
        ({"end": 0.1, "seq": 4}, [0, 1, 2, 2]),
        ({"frames": [99, 3, 3, 60]}, [99, 3, 3, 60]),
        ({"frames": np.arange(0, 100, 40), "like": vidpack.Recipe(stride=4)}, [0, 40, 80]),
    ],
)
def test_times_and_numbers_choose_the_frames(video, options, frames):
    clip, info = vidpack.read(video, workers=4, **PLAIN, **options)
    assert numbers(clip) == info.frames.tolist() == frames
    assert info.times.tolist() == pytest.approx([frame / 25 for frame in frames])


def test_like_takes_a_dataset_a_recipe_or_a_saved_one(video, tmp_path):
    recipe = vidpack.convert(video, tmp_path, device="cpu", norm="clip", **SPREAD).recipe
    for like in (tmp_path, vidpack.open(tmp_path), recipe, json.loads(json.dumps(dict(recipe)))):
        clip, _ = vidpack.read(video, like=like, device="cpu")
        np.testing.assert_array_equal(clip, vidpack.open(tmp_path)[0][0])
    assert vidpack.read(video, like=recipe, seq=2, device="cpu")[0].shape == (3, 2, 20, 28)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"frames": [100]}, VideoError, "a.mp4: it has no frame 100, only 100 frames"),
        ({"start": 9}, VideoError, "no frame lies between start and end; it lasts 4.00 s"),
        ({"start": 3.9, "short": "skip"}, VideoError, "2 frames between start and end"),
        ({"frames": b"12"}, UsageError, "a list of frame numbers"),
        ({"frames": [-1]}, UsageError, "counted from 0"),
        ({"device": "cuda:0,1"}, UsageError, "read uses one GPU"),
        ({"seq": 200, "short": "skip"}, VideoError, "shorter than a clip"),
        ({"frames": []}, UsageError, "a list of frame numbers"),
        ({"frames": [1.5]}, UsageError, "a list of frame numbers"),
        ({"frames": [1], "stride": 2}, UsageError, "stride has no effect"),
        ({"frames": [1], "start": 0}, UsageError, "start has no effect"),
        ({"start": 2, "end": 1}, UsageError, "end must be after start"),
        ({"start": "soon"}, UsageError, "a number of seconds"),
        ({"labels": "a.csv"}, UsageError, "labels has no effect"),
        ({"like": {"sek": 1}}, UsageError, "no option 'sek'"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(video, options, error, words):
    with pytest.raises(error, match=words):
        vidpack.read(video, **PLAIN | options)


def test_bad_input_says_why(video, folder, tmp_path):
    for source, error, words in [
        (b"", VideoError, "the file is empty"),
        (b"no video at all" * 99, VideoError, "not a video"),
        (video.read_bytes()[:2000], VideoError, "cut short"),
        (tmp_path / "absent.mp4", VideoError, "does not exist"),
        (folder, UsageError, "use vidpack.clips"),
        (io.StringIO(), UsageError, "'rb'"),
        (None, UsageError, "must be a path"),
        ({"bytes": b"0" * 999}, UsageError, "or a binary file, not of type dict$"),
        (tmp_path / ("a" * 999), VideoError, "name too long"),
    ]:
        with pytest.raises(error, match=words):
            vidpack.read(source, **PLAIN)


def test_a_file_that_gives_no_bytes_says_why(tmp_path):
    class Upload:
        async def read(self):
            return b""

    class Dropped(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, _):
            raise ConnectionResetError(104, "reset by peer")

    (closed := io.BytesIO()).close()
    with tempfile.NamedTemporaryFile("w+") as text, open(tmp_path / "a", "wb") as written:
        for source, error, words in [
            (Upload(), UsageError, "await file.read"),
            (closed, UsageError, "is closed"),
            (text, UsageError, "open as text"),
            (written, UsageError, "only for writing"),
            (Dropped(), VideoError, r"video: it can't be read \(reset by peer"),
        ]:
            with pytest.raises(error, match=words):
                vidpack.read(source, **PLAIN)


def test_damage_is_a_warning_or_under_strict_an_error(folder, caplog):
    vidpack.read(folder / "cut.mkv", seq=4, **PLAIN)
    assert "cut.mkv: it is damaged" in caplog.text
    with pytest.raises(VideoError, match="it is damaged"):
        vidpack.read(folder / "cut.mkv", seq=4, strict=True, **PLAIN)


@pytest.mark.parametrize("place", [0, 7, 26, 51])
def test_threads_judge_a_damaged_packet_as_one_thread_does(tmp_path, caplog, place):
    path = videos.write(tmp_path / "a.mp4", 75, gop=25, size=(96, 128))
    videos.overwrite_packet(path, place, lambda data: data[:-24] + b"\xff\x01" * 12)
    found = []
    for workers in (1, 8):
        caplog.clear()
        clip, info = vidpack.read(path, seq=75, workers=workers, **PLAIN)
        found.append((clip.tobytes(), info.frames.tolist(), caplog.messages))
    assert found[0] == found[1]


def test_a_bad_slice_of_hevc_gives_the_bytes_of_convert_on_any_cores(tmp_path):
    path = videos.write(tmp_path / "a.mp4", 75, gop=25, codec="libx265", size=(96, 128))
    videos.overwrite_packet(path, 25, lambda data: data[:8].ljust(len(data), b"\xff"))
    recipe = {"seq": 25, "sample": "uniform", **PLAIN}
    vidpack.convert(path, tmp_path / "out", workers=1, **recipe)
    expected = vidpack.open(tmp_path / "out", normalize=False)[0][0]
    for workers in (1, 2, 3, 8):
        np.testing.assert_array_equal(vidpack.read(path, workers=workers, **recipe)[0], expected)


def test_calls_at_the_same_time_share_the_cores_and_the_engines(monkeypatch):
    device = SimpleNamespace(cores=16, engines=7)
    monkeypatch.setattr(read_devices, "_open", lambda *_: device)
    with contextlib.ExitStack() as calls:
        shares = [calls.enter_context(read_devices.using_device(RunOptions())) for _ in range(8)]
    assert [shares[n][1:] for n in (0, 1, 7)] == [(16, 7), (8, 4), (2, 1)]


def test_gops_are_decoded_side_by_side_and_leave_no_thread(video, threads_opened, monkeypatch):
    vidpack.read(video, seq=16, sample="uniform", **PLAIN)
    monkeypatch.setattr(VideoFrames, "pictures", None)
    monkeypatch.setattr(subprocess, "Popen", None)
    before, threads_opened[:] = set(os.listdir("/proc/self/task")), []
    gc.disable()
    try:
        clip, info = vidpack.read(video, seq=50, sample="uniform", workers=16, **PLAIN)
        left = set(os.listdir("/proc/self/task")) - before
    finally:
        gc.enable()
    assert numbers(clip) == info.frames.tolist()
    assert len(threads_opened[1:]) > 1
    assert sum(threads_opened[1:]) >= 16
    # A thread that has been joined may stay listed for a moment, but it has a name of Python's.
    assert not [each for each in left if thread_name(each).startswith("av:")]


@pytest.mark.parametrize("name", ["gops.mp4", "old.avi", "cut.mkv"])
def test_a_call_keeps_neither_the_video_nor_the_clip(folder, name):
    data = (folder / name).read_bytes()
    vidpack.read(folder / name, **PLAIN)
    before = sys.getrefcount(data)
    gc.disable()
    try:
        clip = weakref.ref(vidpack.read(data, workers=1, **PLAIN)[0])
        assert (clip(), sys.getrefcount(data)) == (None, before)
    finally:
        gc.enable()


def thread_name(number):
    try:
        with open(f"/proc/self/task/{number}/comm") as file:
            return file.read()
    except OSError:
        return ""


def test_a_dataloader_s_worker_takes_one_core(video, threads_opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(get_worker_info=object))
    assert isinstance(vidpack.read(video, **SPREAD)[0], np.ndarray)
    assert threads_opened == [1, 1]


def test_many_threads_get_their_own_clips(folder, device):
    def read(name):
        return host(vidpack.read(folder / name, device=device, workers=3, **SPREAD)[0]).tobytes()

    expected = list(map(read, KINDS))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, [*KINDS] * 3)) == expected * 3


def read_on_cpu(path):
    return vidpack.read(path, device="cpu", workers=4, **SPREAD)[0].tobytes()


def test_a_child_can_read_that_was_forked_beside_a_call(video):
    expected, stop = read_on_cpu(video), threading.Event()

    def read_on():
        while not stop.is_set():
            assert read_on_cpu(video) == expected

    def child():
        os._exit(read_on_cpu(video) != expected)

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_on)
        try:
            for _ in range(4):
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(60)
                assert process.exitcode == 0
        finally:
            stop.set()
        reading.result()


@pytest.mark.parametrize(
    ("packets", "pixels", "cores", "engines", "expected"),
    [
        ([180], 1280 * 720, 16, 0, [(16, False)]),
        ([150, 50], 1280 * 720, 16, 0, [(12, False), (4, False)]),
        ([90, 90], 1920 * 1080, 16, 7, [(1, True), (1, True)]),
        ([90, 90], 1280 * 720, 16, 1, [(1, True), (16, False)]),
        ([180], 200 * 200, 16, 7, [(16, False)]),
        ([180], 200 * 200, 0, 7, [(1, True)]),
        ([30] * 8, 1280 * 720, 2, 0, [(1, False), (1, False)]),
        ([20] * 8, 340 * 256, 16, 0, [(6, False), (6, False), (4, False)]),
        ([20] * 8, 340 * 256, 16, 7, [(1, True), (1, True)]),
        ([20] * 8, 1280 * 720, 16, 0, [(2, False)] * 8),
    ],
)
def test_gops_go_to_the_decoders_that_finish_soonest(
    packets, pixels, cores, engines, expected, monkeypatch
):
    monkeypatch.undo()
    gops = [Gop(np.array([number]), count) for number, count in enumerate(packets)]
    shares = share_out(gops, pixels, cores, engines)
    assert [(share.threads, share.on_nvdec) for share in shares] == expected
    assert sorted(n for share in shares for n in share.frames) == list(range(len(packets)))


ON_A_GPU = """
import sys, vidpack
from vidpack.decode.nvdec import pool

made, make = [], pool.Decoder
pool.Decoder = lambda *arguments: made.append(0) or make(*arguments)
folder, output = sys.argv[1:]
recipe = {"seq": 4, "sample": "uniform", "size": 12, "device": "cuda"}
vidpack.convert(folder, output, include=["gops.mp4", "full*"], decoder="software", **recipe)
dataset = vidpack.open(output)
for row in 0, 1:
    for choice in "nvdec", "software", "auto", "nvdec":
        clip, _ = vidpack.read(f"{folder}/{dataset.info(row).path}", decoder=choice, **recipe)
        assert clip.get().tobytes() == dataset[row][0].tobytes(), (row, choice)
import cupy, weakref
blocks, allocate = weakref.WeakSet(), cupy.cuda.Memory
cupy.cuda.Memory = lambda size: blocks.add(block := allocate(size)) or block
clips = [vidpack.read(f"{folder}/short.mp4", **recipe)[0] for _ in range(40)]
held = len(blocks)
del clips
assert len(blocks) <= held - 8
print(len(made))
"""


@pytest.mark.slow
@stand_in.needs_compiler
def test_a_gpu_gives_the_bytes_of_convert_and_keeps_its_decoder(folder, tmp_path, stand_in_env):
    command = [sys.executable, "-c", ON_A_GPU, folder, tmp_path]
    env = stand_in_env | {"STAND_IN_DECODES": "1"}
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.stdout == "1\n", run.stderr
