import os
import shutil

import pytest

import vidpack
from tests.dataset.made_cache import CachedVideo, make_cache, noise
from tests.load.support import FRAME_COUNTS, write_videos
from vidpack.recipe.segment import Segment


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("RANK", "WORLD_SIZE")) or name.startswith("SLURM_"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _few_nvjpeg_starts(request):
    if "own_nvjpeg" not in request.fixturenames:
        request.getfixturevalue("reused_nvjpeg")


@pytest.fixture
def own_nvjpeg():
    """The test starts and ends nvJPEG as a program does."""


@pytest.fixture
def with_helpers(monkeypatch):
    """However small an epoch is."""
    for name in (
        "_FEWEST_BATCHES_A_HELPER_TO_SHARE",
        "_FEWEST_CPU_HELPERS",
        "_FEWEST_FRAMES_A_CPU_HELPER",
        "_FEWEST_FRAMES_FOR_GPU_HELPERS",
    ):
        monkeypatch.setattr(f"vidpack.load.feeds.cache.{name}", 0)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_videos(tmp_path_factory.mktemp("load") / "videos")


@pytest.fixture(scope="session")
def dataset(folder):
    """Sixteen rows."""
    output = folder.with_name("clips.zarr")
    vidpack.convert(folder, output, seq=4, size=(18, 22), device="cpu", workers=1)
    return output


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    output = tmp_path_factory.mktemp("load") / "videos.frames"
    videos = [
        CachedVideo(path, noise(count, 24, 32, count), (Segment((int("walk" in path),)),))
        for path, count in FRAME_COUNTS.items()
    ]
    make_cache(output, videos, classes=("jump", "walk"))
    return output


@pytest.fixture
def mixed(cache, dataset):
    """Two of the videos from each."""
    return {
        "a": {"input": cache, "include": "jump/[ab].mp4", "sample": "random", "clips": 4},
        "b": {"input": dataset, "include": "*/[cd].mp4"},
    }


@pytest.fixture
def stored(request):
    """The cache, or the place that `from_` names, and options that make it give sixteen rows."""
    place = getattr(request, "param", "cache")
    # With a fixed number of clips, no process is started to count the videos' rows.
    fixed = {"clips": 4, "workers": 1} if place == "folder" else {}
    return request.getfixturevalue(place), {"seq": 4, "size": (18, 22)} | fixed


@pytest.fixture
def with_broken(folder, tmp_path):
    """The folder, with a file that is no video in the place of its second."""
    shutil.copytree(folder, tmp_path / "videos")
    (tmp_path / "videos/jump/b.mp4").write_bytes(b"no video")
    return tmp_path / "videos"
