"""A run on a cluster ends as a local run does, whatever is lost on the way."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import vidpack
from tests.cluster.support import (
    RECIPE,
    VIDEOS,
    Watcher,
    command,
    contents,
    descendants,
    finish,
    run_on,
)

KILLED_DRIVER = """
import os, signal, sys
import vidpack
from tests.cluster.support import Watcher, run_on, wait_for

class Dying(Watcher):
    def progress(self, videos_done, videos, clips):
        if videos_done >= 16:
            wait_for(lambda: len(vidpack.open(sys.argv[3])))
            os.kill(os.getpid(), signal.SIGKILL)

run_on(*sys.argv[1:], Dying())
"""


def test_two_nodes_give_the_bytes_of_a_local_run(nodes, source, expected, tmp_path):
    nodes.add()
    nodes.add()
    code, out, err = finish(source, "-o", tmp_path / "out", "--ray", nodes.address, "--quiet")
    assert (code, out, err) == (0, "", "")
    assert contents(tmp_path / "out") == expected

    shutil.copytree(source, tmp_path / "videos")
    (tmp_path / "videos" / "a" / "broken.mp4").write_bytes(b"no video")
    ends = [
        finish(tmp_path / "videos", "-o", tmp_path / name, "--format=npy", "--json", *where)
        for name, where in {"here": [], "there": ["--ray", nodes.address]}.items()
    ]
    assert [code for code, _, _ in ends] == [3, 3]
    here, there = (json.loads(out) for _, out, _ in ends)
    for key in ("clips", "videos_converted", "failures", "device"):
        assert there[key] == here[key]
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_a_node_killed_midway_has_its_videos_redone(nodes, source, expected, tmp_path):
    doomed, _ = nodes.add(), nodes.add()
    watcher = Watcher(lambda: nodes.kill(doomed))
    report = run_on(nodes.address, source, tmp_path / "out", watcher)
    assert (report.videos_converted, report.videos_failed) == (VIDEOS, 0)
    assert f"({doomed.node_id[:8]}) was lost" in watcher.warnings[0]
    assert contents(tmp_path / "out") == expected


def test_a_node_that_joins_late_is_used(nodes, source, expected, tmp_path):
    first = nodes.add()
    run_on(
        nodes.address, source, tmp_path / "out", Watcher(lambda: (nodes.add(), nodes.kill(first)))
    )
    assert contents(tmp_path / "out") == expected


def test_an_actor_is_replaced_when_it_or_its_pool_dies(nodes, source, expected, tmp_path):
    nodes.add()
    for name in ("ray::VidpackActor", "vidpack.work.forker"):

        def kill(name=name):
            victims = [process for process, line in descendants().items() if name in line]
            victims[0].kill()

        watcher = Watcher(kill)
        run_on(nodes.address, source, tmp_path / "out", watcher, overwrite=True)
        assert len(watcher.warnings) == 1
        assert "was lost" in watcher.warnings[0]
        assert contents(tmp_path / "out") == expected


def test_a_killed_driver_is_resumed(nodes, source, expected, tmp_path):
    nodes.add()
    nodes.add()
    line = [sys.executable, "-c", KILLED_DRIVER, nodes.address, source, tmp_path / "out"]
    killed = subprocess.run(line, cwd=Path(__file__).parents[2], check=False)
    assert killed.returncode == -signal.SIGKILL
    report = run_on(nodes.address, source, tmp_path / "out")
    assert 0 < report.videos_unchanged < VIDEOS
    assert contents(tmp_path / "out") == expected


def test_a_signal_ends_a_run_that_waits_for_nodes(nodes, source, tmp_path):
    with command(source, "-o", tmp_path / "out", "--ray", nodes.address) as process:
        assert "waiting for a Ray node" in process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate()
    assert (process.returncode, out) == (128 + signal.SIGTERM, "")
    assert err == "vidpack: stopped by SIGTERM; run it again to go on\n"


def test_the_callers_session_is_used_and_left_running(nodes, source, expected, tmp_path):
    import ray

    nodes.add()
    ray.init(nodes.address)
    try:
        kept, handler = ray.put("kept"), signal.getsignal(signal.SIGTERM)
        vidpack.convert(source, tmp_path / "out", ray="auto", **RECIPE)
        assert signal.getsignal(signal.SIGTERM) is handler
        assert ray.get(kept) == "kept"
        assert ray.get(ray.remote(lambda: "the core is free").remote()) == "the core is free"
    finally:
        ray.shutdown()
    assert contents(tmp_path / "out") == expected
