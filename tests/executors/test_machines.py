"""Old cards, containers and exclusive-process mode, on a stand-in for the driver."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from tests import videos
from tests.command import report_of
from tests.executors import stand_in

DOCKER_HINT = "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"
EXTRA_HINT = "pip uninstall cupy-cuda13x, then install vidpack with its [cuda12] extra"

pytestmark = [stand_in.needs_compiler, pytest.mark.slow]
without_real_extras = pytest.mark.skipif(
    any(any(metadata.distributions(name=name)) for name in ("cupy-cuda12x", "nvidia-cuda-nvrtc")),
    reason="the CUDA packages that are really installed would be seen",
)


class Machine:
    def __init__(self, folder, switches):
        self.folder, self.env = folder, os.environ | switches
        self.env["PATH"] = f"{folder}{os.pathsep}{self.env['PATH']}"
        self.env["PYTHONPATH"] = f"{folder}{os.pathsep}{self.env['PYTHONPATH']}"
        self.video = videos.write(folder / "in" / "0.mp4", 4)

    def set(self, **faults):
        self.env |= {f"STAND_IN_{name.upper()}": str(value) for name, value in faults.items()}

    def install(self, name):
        (info := self.folder / f"{name.replace('-', '_')}-14.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 14.0\n")

    def add_nvidia_smi(self, driver, capabilities):
        (self.folder / "nvidia-smi").write_text(
            f"#!/bin/sh\nfor card in {capabilities}; do case $1 in\n"
            f"--query-gpu=driver_version) echo {driver}.1.2;;\n"
            '--query-gpu=compute_cap) echo "$card";;\n'
            "*) exit 2;; esac; done\n"
        )
        (self.folder / "nvidia-smi").chmod(0o755)

    def run(self, *line):
        return subprocess.run([*map(str, line)], capture_output=True, text=True, env=self.env)

    def vidpack(self, *arguments):
        return self.run(sys.executable, "-m", "vidpack_cli", *arguments)

    def convert(self, *options):
        out, recipe = self.folder / "out", ("--seq", 4, "--size", 16, "--workers", 2)
        return self.vidpack("convert", self.video.parent, "-o", out, *recipe, *options)

    def clips(self, **options):
        code = f"import vidpack; vidpack.clips({str(self.video)!r}, **{options})"
        return self.run(sys.executable, "-c", code)


@pytest.fixture
def machine(tmp_path, stand_in_env):
    return Machine(tmp_path, stand_in_env)


@pytest.mark.parametrize(
    ("driver", "cards", "extra"),
    [
        (580, "7.0", "cuda12"),
        (580, "9.0 6.1", "cuda12"),
        (580, "7.5", "cuda13"),
        (595, "10.0 12.0", "cuda13"),
        (570, "9.0", "cuda12"),
    ],
)
def test_the_script_names_the_extra_that_fits(machine, driver, cards, extra):
    machine.add_nvidia_smi(driver, cards)
    script = Path(__file__).parents[2] / "examples" / "environment.sh"
    assert machine.run("sh", "-euc", '. "$0"; cuda_extra', script).stdout == f"{extra}\n"


@pytest.mark.parametrize(
    ("cuda", "extra"),
    [(13000, "[cuda13] extra, or [cuda12] for a V100 or older card"), (12080, "[cuda12] extra")],
)
def test_the_hint_names_the_extras_that_fit_the_driver(machine, cuda, extra):
    machine.set(cuda=cuda, no_cupy=1, must_not_start=1)
    assert f"with its {extra})" in machine.clips(device="cuda").stderr


@without_real_extras
def test_cuda13_on_a_v100_is_named_with_its_mend(machine):
    machine.install("cupy-cuda13x")
    machine.set(capability=70)
    cause = f"CUDA 13 does not support a card of compute capability 7.0 ({EXTRA_HINT})"
    run = machine.convert("--quiet")
    assert (run.returncode, run.stderr) == (0, f"warning: running on the CPU: {cause}\n")
    assert f"no GPU can be used: {cause}" in machine.clips(device="cuda").stderr
    assert report_of(machine.vidpack("doctor", "--json"))["gpu_obstacle"] == cause


@without_real_extras
def test_cuda13_on_an_old_driver_is_named_with_its_mend(machine):
    machine.install("cupy-cuda13x")
    machine.set(cuda=12080)
    assert f"driver 580 or later ({EXTRA_HINT})" in machine.clips(device="cuda").stderr


@without_real_extras
@pytest.mark.parametrize("cupy", [["cupy-cuda12x"], ["cupy-cuda13x", "cupy-cuda12x"]])
def test_cuda_13_s_libraries_must_go_with_its_cupy(machine, cupy):
    libraries = ["nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-nvjpeg"]
    for name in cupy + libraries:
        machine.install(name)
    machine.set(capability=70)
    named = machine.clips(device="cuda").stderr.split("pip uninstall ")[1].split(",")[0]
    assert set(named.split()) == {*libraries, *(cupy if "cupy-cuda13x" in cupy else [])}


@without_real_extras
@pytest.mark.parametrize(("cupy", "capability"), [("cupy-cuda12x", 70), ("cupy-cuda13x", 75)])
def test_an_extra_that_fits_is_used(machine, cupy, capability):
    machine.install(cupy)
    machine.set(capability=capability)
    run = machine.clips(device="cuda")
    assert (run.returncode, run.stderr) == (0, "")


def test_a_missing_nvdec_library_brings_the_docker_hint(machine):
    machine.set(no_nvcuvid=1)
    runs = [machine.convert("--decoder", "nvdec"), machine.clips(decoder="nvdec")]
    runs += [machine.convert(), machine.clips(), machine.vidpack("doctor")]
    assert [run.returncode for run in runs] == [1, 1, 0, 0, 0]
    assert [DOCKER_HINT in run.stdout + run.stderr for run in runs] == [True] * 5
    assert machine.clips(decoder="software").stderr == ""


def test_doctor_leaves_an_exclusive_gpu_to_its_self_test(machine):
    machine.set(exclusive=machine.folder / "context")
    facts = report_of(machine.vidpack("doctor", "--json"), 1)
    assert facts["gpus"][0]["nvdec_obstacle"] is None
    assert facts["self_test"] == {
        "cpu": "ok",
        "cuda:0": "ok",
        "cuda:0 with NVDEC": "the stand-in refuses",
    }


def test_the_context_is_made_before_the_run_asks_for_it(machine):
    # The command only waits for the context, which shows as the card's lock file.
    context = machine.folder / "context"
    machine.set(exclusive=context)
    code = f"""if True:
        import os, time, vidpack_cli.__main__, vidpack_cli.main

        def wait():
            while not os.path.exists({str(context)!r}):
                time.sleep(0.01)

        vidpack_cli.main.main = wait
        vidpack_cli.__main__.start()
    """
    line = [sys.executable, "-c", code, "convert", "in", "-o", machine.folder / "out"]
    subprocess.run(line, env=machine.env, timeout=60, check=True)
    assert context.exists()


def test_without_cupy_no_process_is_left_holding_a_context(machine):
    machine.set(no_cupy=1)
    # Waiting raises only in a process that has no children.
    code = """if True:
        import os, vidpack_cli.__main__, vidpack_cli.main

        vidpack_cli.main.main = lambda: os.waitpid(-1, os.WNOHANG)
        vidpack_cli.__main__.start()
    """
    run = machine.run(sys.executable, "-c", code, "convert", "in", "-o", machine.folder / "out")
    assert "ChildProcessError" in run.stderr


def test_a_run_on_an_exclusive_gpu_does_without_further_processes(machine):
    for number in range(1, 7):
        videos.write(machine.video.with_name(f"{number}.mp4"), 4)
    gate = machine.folder / "gate"
    machine.set(exclusive=machine.folder / "context", engines=3, nvdec_waits_for=gate)
    line = [sys.executable, "-m", "vidpack_cli", "convert", "in", "-o", "out", "--json"]
    line += ["--seq=4", "--size=16", "--workers=2", "--decoder=nvdec"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, cwd=machine.folder, env=machine.env, **pipes) as run:
        notice = next((text for text in run.stderr if "GPU 0" in text), "")
        gate.touch()
        report = json.loads(run.communicate()[0])
    assert "GPU 0 decodes fewer streams: busy; in exclusive-process mode" in notice
    assert (run.returncode, report["device"], report["clips"]) == (0, "cuda:0", 7)
