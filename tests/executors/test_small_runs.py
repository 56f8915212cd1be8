"""Runs of few videos: they use the idle cores, and import little."""

import subprocess
import sys

import pytest

import vidpack
from tests import videos
from tests.command import array_bytes
from tests.load.support import host
from vidpack.executors.local.pool import LocalPool
from vidpack_cli import guess

RECIPE = {"seq": 4, "stride": 2, "size": 20}


@pytest.fixture
def threads(monkeypatch):
    """The threads for each video, in each pool that is made."""
    counts, begin = [], LocalPool.__init__

    def note(self, settings, **others):
        counts.append(settings.threads)
        begin(self, settings, **others)

    monkeypatch.setattr(LocalPool, "__init__", note)
    return counts


def test_idle_cores_become_threads_and_change_no_byte(tmp_path, threads, device):
    folder, machine = tmp_path / "in", {"device": device, "decoder": "software"}
    videos.write(folder / "a.mp4", 60)
    videos.overwrite_packet(videos.write(folder / "b.mp4", 40), 14, lambda p: p[:9].ljust(len(p)))
    reports = [
        vidpack.convert(folder, tmp_path / str(workers), workers=workers, **machine, **RECIPE)
        for workers in (2, 8)
    ]
    (batch,) = vidpack.clips(folder / "a.mp4", workers=3, **machine, **RECIPE)
    assert threads == [1, 4, 3]
    assert [report.videos_damaged for report in reports] == [1, 1]
    assert array_bytes(tmp_path / "2") == array_bytes(tmp_path / "8")
    assert host(batch.clips).tobytes() == vidpack.open(tmp_path / "2")[:7][0].tobytes()


@pytest.mark.parametrize(
    ("module", "slow"),
    [
        ("vidpack_cli.__main__", {"numpy", "typer"}),
        ("vidpack.executors.local.gpu", {"numpy"}),
        ("vidpack_cli.main", {"av", "zarr", "chardet", "PIL"}),
    ],
)
def test_the_command_imports_slow_libraries_only_when_it_needs_them(module, slow):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not slow & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_a_run_s_flags_are_parsed_without_pydantic(tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "vidpack_cli", "convert", tmp_path]
    run = subprocess.run([*line, "--seq", "many", "--flip"], capture_output=True, text=True)
    assert "vidpack: --seq" in run.stderr
    assert "pydantic" not in run.stderr


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("convert new.mp4", 0),
        ("convert old -o new.zarr --device cuda:2,1", 2),
        ("scan new.mp4 --device=cuda:1", 1),
        ("convert old --overwrite", 0),
        ("convert old", None),
        ("convert old/", None),
        ("convert --seq 4 old", None),
        ("convert new.mp4 -o old.zarr", None),
        ("convert new.mp4 -oold.zarr", None),
        ("convert new.mp4 --output=old.zarr", None),
        ("convert new.mp4 --config a.toml", None),
        ("convert new.mp4 --device tpu", None),
        ("convert", None),
    ],
)
def test_a_gpu_is_started_early_only_for_a_run_that_will_use_it(line, gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new.mp4").touch()
    for name in ("old", "old.zarr"):
        (tmp_path / name).mkdir()
    assert guess.may_use_gpu(line.split())
    assert guess.first_gpu(line.split()) == gpu


@pytest.mark.parametrize("line", ["", "inspect a", "cut a --device CPU", "scan a --ray=auto"])
def test_other_commands_start_no_process_early(line):
    assert not guess.may_use_gpu(line.split())


def test_every_public_name_is_there():
    assert all(getattr(vidpack, name) for name in dir(vidpack))
    assert not hasattr(vidpack, "Listener")
