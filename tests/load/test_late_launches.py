"""A launch outlives the worker that asked for it, and must not write to another video's slots."""

import os
import signal
import threading
from types import SimpleNamespace

import pytest

import vidpack
from tests import videos
from tests.load.support import keys_of
from vidpack import DeviceError
from vidpack.executors.local import loading
from vidpack.executors.local.processes import Worker
from vidpack.extract.monitor import Stage
from vidpack.transform.cuda import BatchLauncher

pytestmark = pytest.mark.gpu

OPTIONS = {"seq": 4, "size": 16, "sample": "uniform", "device": "cuda", "workers": 1}

# Python imports this into the GPU's processes. The first launch of all never ends.
STALL = """
import time
from pathlib import Path
from vidpack.transform.cuda import BatchLauncher

run, MARK = BatchLauncher.run, Path(__file__).with_name("stalled")

def stalling(self, launch, buffer):
    if launch.slots and not MARK.exists():
        MARK.touch()
        time.sleep(3600)
    run(self, launch, buffer)

BatchLauncher.run = stalling
"""


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    videos.write(folder / "a.mp4", 8, size=(240, 320))
    return folder


@pytest.fixture(scope="module")
def expected(footage):
    return keys_of(vidpack.loader(footage, decoder="software", **OPTIONS))


@pytest.fixture
def given(monkeypatch):
    """The workers, as they are given tasks."""
    workers, give = [], Worker.give
    monkeypatch.setattr(Worker, "give", lambda own, task: (workers.append(own), give(own, task)))
    return workers


@pytest.fixture
def stall(monkeypatch, given, expected):
    """The first launch kills its worker and waits. Then it notes how many tasks were given."""

    def stalling(launcher, count):
        if not stall.has_begun:
            stall.has_begun, stall.had_mapped_slots = True, bool(launcher._slots)
            os.kill(given[0]._id, signal.SIGKILL)
            stall.over.wait(stall.seconds)
            stall.tasks = len(given)
        return reserve(launcher, count)

    stall = SimpleNamespace(has_begun=False, over=threading.Event(), seconds=60)
    reserve = BatchLauncher.reserve
    monkeypatch.setattr(BatchLauncher, "reserve", stalling)
    yield stall
    stall.over.set()
    for thread in threading.enumerate():
        if thread.name == "vidpack-gpu":
            thread.join()


def test_a_killed_worker_s_video_waits_for_its_launch(footage, expected, stall):
    stall.seconds = 0.5
    assert keys_of(vidpack.loader(footage, decoder="software", **OPTIONS)) == expected
    assert stall.tasks == 1


def test_a_launch_that_never_ends_is_an_error(footage, stall, monkeypatch):
    monkeypatch.setattr(loading, "_MOST_LAUNCH_SECONDS", 0)
    monkeypatch.setattr(loading, "_ENDING_SECONDS", 0)
    with pytest.raises(DeviceError, match="GPU 0 has hung"):
        list(vidpack.loader(footage, decoder="software", **OPTIONS))
    assert stall.had_mapped_slots, "their descriptor is closed by now"


def test_a_gpu_s_process_ends_with_a_worker_that_it_writes_for(
    footage, expected, given, tmp_path, monkeypatch
):
    def listening(pool, seconds):
        if (tmp_path / "stalled").exists() and not survived:
            assert given[0].pulse.stage == Stage.GPU
            os.kill(given[0]._id, signal.SIGKILL)
            while given[0] in given[0].pipeline.workers:
                listen(pool, seconds)
            survived.append(given[0].pipeline._gpu_process.poll() is None)
        listen(pool, seconds)

    survived, listen = [], loading.LoadingPool._listen
    monkeypatch.setattr(loading.LoadingPool, "_listen", listening)
    (tmp_path / "sitecustomize.py").write_text(STALL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("STAND_IN_DECODES", "1")
    assert keys_of(vidpack.loader(footage, decoder="nvdec", **OPTIONS)) == expected
    assert survived == [False]
