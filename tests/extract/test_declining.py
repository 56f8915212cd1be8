"""Under --decoder auto, a worker that feeds NVDEC never decodes a video in software."""

from unittest.mock import Mock

import pytest

from tests import videos
from vidpack.dataset.formats.zarr_clips import StagedChunks
from vidpack.dataset.staging import Staging
from vidpack.decode.decoding import Decoding
from vidpack.decode.nvdec.hardware import HardwareError
from vidpack.extract.convert import do_task
from vidpack.extract.monitor import Monitor, Writes
from vidpack.extract.tasks import ConvertTask, Declined, Item, Settings, Tools
from vidpack.recipe.resolve import resolve_recipe
from vidpack.recipe.segment import Segment
from vidpack.sources.folder import LocalFile
from vidpack.sources.video import VideoFile
from vidpack.transform.cpu import CpuRenderer

RECIPE = resolve_recipe({"seq": 4, "size": 16})
LARGE = (240, 320)


def offer(file, decoder="auto", **task):
    staging = Staging(file.parent / "staging", StagedChunks)
    staging.folder.mkdir(exist_ok=True)
    hardware, monitor = Mock(begin=Mock(side_effect=HardwareError("refused"))), Monitor()
    tools = Tools(RECIPE, CpuRenderer(), Decoding(4, hardware), monitor, Writes(monitor))
    item = Item(file.name, VideoFile(LocalFile(file)), LocalFile(file).stamp(), (Segment(),))
    task = ConvertTask(0, item, staging, **task)
    return do_task(task, Settings(RECIPE, decoder=decoder), tools)


@pytest.mark.parametrize(
    ("name", "encoding", "refusal"),
    [
        ("small.mp4", {}, None),
        ("old.avi", {"codec": "mpeg4", "size": LARGE}, None),
        ("odd.webm", {"codec": "libvpx-vp9", "size": (240, 427)}, None),
        ("unplanned.avi", {"size": LARGE}, "AVI has no timestamps"),
        ("444.mp4", {"size": LARGE, "pix_fmt": "yuv444p"}, "only 8 and 10 bit 4:2:0 goes to NVDEC"),
        ("refused.mp4", {"size": LARGE}, "refused"),
    ],
)
def test_it_passes_the_video_on_unless_there_is_no_other_worker(tmp_path, name, encoding, refusal):
    file = videos.write(tmp_path / name, 8, **encoding)
    assert offer(file) == Declined(refusal)
    assert not any((tmp_path / "staging").iterdir())
    assert len(offer(file, "nvdec").rows.clips) == 2


def test_it_passes_on_what_nvdec_failed_on_before(tmp_path):
    file = videos.write(tmp_path / "a.mp4", 8, size=LARGE)
    assert offer(file, hardware_fault="NVDEC hung") == Declined("NVDEC hung")


def test_it_passes_on_a_piece_of_a_long_video(tmp_path):
    file = videos.write(tmp_path / "long.mp4", 1300, size=LARGE, gop=50)
    assert offer(file, piece=offer(file).pieces[1]) == Declined("refused")
