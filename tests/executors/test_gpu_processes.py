"""The processes around the GPU, and their faults, on a stand-in for the card."""

from pathlib import Path

import numpy as np
import pytest

from tests import videos
from tests.command import array_bytes, arrays, report_of, vidpack
from tests.executors import stand_in
from vidpack.executors.devices import Gpu
from vidpack.executors.local.processes import Pipeline
from vidpack.recipe.resolve import resolve_recipe
from vidpack.run.options import RunOptions

RECIPE = "--seq", 4, "--size", "20x28", "--norm", "none", "--workers", 2, "--json"

pytestmark = [stand_in.needs_compiler, pytest.mark.slow]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_in")
    (folder / "videos").mkdir()
    for number in range(5):
        videos.write(folder / "videos" / f"{number}.mp4", 8 + 4 * number)
    return folder


@pytest.fixture(scope="module")
def command(stand_in_env):
    switches = dict(stand_in_env)

    def run(*arguments, gpus=1, **faults):
        Path(switches["STAND_IN_FOLDER"], "struck").unlink(missing_ok=True)
        env = switches | {"STAND_IN_GPUS": gpus}
        env |= {f"STAND_IN_{name.upper()}": value for name, value in faults.items()}
        return vidpack(*arguments, env=env)

    return run


@pytest.fixture(scope="module")
def convert(folder, command):
    def run(output, *options, **machine):
        return command("convert", folder / "videos", "-o", output, *RECIPE, *options, **machine)

    return run


@pytest.fixture(scope="module")
def undisturbed(folder, convert):
    report = report_of(convert(folder / "clean.zarr", "--decoder", "software"))
    assert (report["device"], report["device_names"]) == ("cuda:0", ["Stand-in"])
    return array_bytes(folder / "clean.zarr")


@pytest.mark.parametrize("options", [(), ("--rotate", 20)])
def test_the_kernels_get_the_same_work_as_the_cpu(convert, tmp_path, options):
    report_of(convert(tmp_path / "gpu", *options))
    report_of(convert(tmp_path / "cpu", *options, "--device", "cpu"))
    on_gpu, on_cpu = arrays(tmp_path / "gpu"), arrays(tmp_path / "cpu")
    np.testing.assert_allclose(on_gpu.pop("clips"), on_cpu.pop("clips"), atol=0.02, rtol=0)
    np.testing.assert_equal(on_gpu, on_cpu)


def test_nvdec_gives_the_bytes_of_software(convert, undisturbed, tmp_path):
    report = report_of(convert(tmp_path, "--decoder", "nvdec", "--batch", 3, decodes=1))
    assert (report["videos_on_nvdec"], report["nvdec_refusals"]) == (5, {})
    assert array_bytes(tmp_path) == undisturbed


def test_what_nvdec_refuses_goes_to_software_and_is_reported(convert, undisturbed, tmp_path):
    report = report_of(convert(tmp_path, "--decoder", "nvdec"))
    assert report["nvdec_refusals"] == {"the stand-in refuses": 5}
    assert array_bytes(tmp_path) == undisturbed


@pytest.mark.parametrize(("fault", "word"), [("hang-once", "hung"), ("crash-once", "crashed")])
def test_a_failed_gpu_process_is_replaced(convert, undisturbed, tmp_path, fault, word):
    run = convert(tmp_path, "--decoder", "nvdec", "--timeout", 2, fault=fault)
    assert f"NVDEC {word}" in report_of(run)["nvdec_refusals"]
    assert f"GPU 0 {word}, and was started again" in run.stderr
    assert array_bytes(tmp_path) == undisturbed


@pytest.mark.parametrize(("fault", "restarts"), [("crash", 3), ("error", 1)])
def test_a_broken_gpu_ends_the_run_and_no_video_is_blamed(convert, tmp_path, fault, restarts):
    run = convert(tmp_path, fault=fault)
    assert run.returncode == 1
    assert "GPU 0 can't be used" in run.stderr
    assert 1 <= run.stderr.count("was started again") <= restarts
    assert ".mp4 failed" not in run.stderr
    assert "Traceback" not in run.stderr


def test_a_video_that_keeps_crashing_the_gpu_is_blamed(command, tmp_path):
    for number in range(4):
        videos.write(tmp_path / "in" / f"{number}.mp4", 4, size=(64, 128 if number == 1 else 96))
    run = command("convert", tmp_path / "in", "-o", tmp_path / "out", *RECIPE, fatal_width=128)
    report = report_of(run, 3)
    assert (report["clips"], list(report["failures"])) == (3, ["1.mp4"])
    assert "the GPU's process crashed on it" in report["failures"]["1.mp4"]


def test_any_number_of_such_videos_leaves_the_gpu_in_use(command, tmp_path):
    for number in range(5):
        videos.write(tmp_path / "in" / f"{number}.mp4", 4, size=(64, 128 if number < 4 else 96))
    line = "convert", tmp_path / "in", "-o", tmp_path / "out", *RECIPE
    for added in (1, 0):
        report = report_of(command(*line, "--decoder", "software", fatal_width=128), 3)
        assert list(report["failures"]) == [f"{number}.mp4" for number in range(4)]
        assert (report["clips_added"], report["device"]) == (added, "cuda:0")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_sound_gpu_passes_the_test_of_a_restart(dtype):
    settings = RunOptions().settings(resolve_recipe({"seq": 1, "size": 16, "dtype": dtype}))
    pipeline = Pipeline(0, settings, is_restart=True)
    try:
        greeting = pipeline.channel.receive()
    finally:
        pipeline.stop_gpu_process()
        pipeline.wait_for_gpu_process()
    assert isinstance(greeting, Gpu), greeting


def test_a_run_with_nothing_to_do_never_starts_the_gpu(folder, convert, undisturbed):
    run = convert(folder / "clean.zarr", "--quiet", must_not_start=1)
    assert (report_of(run)["videos_unchanged"], run.stderr) == (5, "")


def test_a_full_gpu_shrinks_the_batch(convert, undisturbed, tmp_path):
    run = convert(tmp_path, memory=50_000)
    assert run.returncode == 0
    assert "batches were made smaller" in run.stderr
    assert array_bytes(tmp_path) == undisturbed


def test_memory_that_cannot_be_pinned_gives_the_same_clips(convert, undisturbed, tmp_path):
    run = convert(tmp_path, no_pinning=1)
    assert run.returncode == 0
    assert "memory can't be pinned" in run.stderr
    assert array_bytes(tmp_path) == undisturbed


def test_a_gpu_with_no_room_at_all_is_an_error(convert, tmp_path):
    run = convert(tmp_path, memory=100)
    assert run.returncode == 1
    assert "no memory for even one frame" in run.stderr


@pytest.mark.parametrize(("device", "used"), [("auto", "cuda:0,1,2"), ("cuda:0,2", "cuda:0,2")])
def test_every_gpu_gets_a_pipeline(convert, undisturbed, tmp_path, device, used):
    report = report_of(convert(tmp_path, "--device", device, gpus=3))
    # These videos are too small to be offered to NVDEC, which would refuse them.
    assert (report["device"], report["nvdec_refusals"]) == (used, {})
    assert array_bytes(tmp_path) == undisturbed


@pytest.mark.parametrize(("full", "used"), [("1", "cuda:0,2"), ("01", "cuda:2")])
def test_auto_passes_over_gpus_that_others_have_filled(convert, undisturbed, tmp_path, full, used):
    run = convert(tmp_path, gpus=3, full=full)
    assert report_of(run)["device"] == used
    assert all(f"GPU {number} can't be used: out of memory" in run.stderr for number in full)
    assert array_bytes(tmp_path) == undisturbed


def test_the_cpu_takes_over_only_when_every_gpu_is_full(convert, tmp_path):
    run = convert(tmp_path, gpus=2, full="01")
    assert report_of(run)["device"] == "cpu"
    assert "warning: running on the CPU: out of memory" in run.stderr


def test_doctor_tests_the_gpus_beside_a_full_one(command):
    verdicts = report_of(command("doctor", "--json", gpus=2, full="0"), 1)["self_test"]
    assert verdicts["cuda:0"].startswith("out of memory")
    assert verdicts["cuda:1"] == "ok"


def test_a_gpu_that_is_not_there_is_an_error(convert, tmp_path):
    run = convert(tmp_path, "--device", "cuda:1")
    assert run.returncode == 1
    assert "there is no GPU 1" in run.stderr


def test_a_broken_driver_is_a_warning_even_when_quiet(convert, tmp_path):
    run = convert(tmp_path, "--quiet", gpus=0)
    assert report_of(run)["device"] == "cpu"
    assert run.stderr == "warning: running on the CPU: the driver is broken\n"


def test_frames_written_late_are_not_overwritten_by_the_next_batch(convert, undisturbed, tmp_path):
    report_of(convert(tmp_path, "--decoder", "nvdec", "--batch", 2, slow_writes=1))
    assert array_bytes(tmp_path) == undisturbed


def test_a_refusal_is_reported_though_another_worker_does_the_video(command, tmp_path):
    for number in range(12):
        videos.write(tmp_path / "in" / f"{number}.mp4", 4, size=(240, 320))
    run = command("convert", tmp_path / "in", "-o", tmp_path / "out", *RECIPE)
    report = report_of(run)
    assert (report["clips"], list(report["nvdec_refusals"])) == (12, ["the stand-in refuses"])
