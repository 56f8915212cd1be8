"""A loader indexes each short MP4 once."""

import numpy as np
import pytest

import vidpack
from tests import videos
from tests.load.support import AUGMENT, assert_same_facts, keys_of, rows_of
from vidpack.executors.local import loading
from vidpack.executors.local.pool import TaskQueue
from vidpack.load.feeds.video_input import VideoInput


def test_later_epochs_index_no_short_mp4_again(tmp_path, device, monkeypatch):
    for number in range(3):
        videos.write(tmp_path / f"{number}.mp4", range(number, number + 20), size=(240, 320))
    outlines, submit = [], loading.LoadingPool.submit

    def watched(pool, task):
        outlines.append(task.job.outline)
        submit(pool, task)

    monkeypatch.setattr(loading.LoadingPool, "submit", watched)
    decoder = "software" if device == "cpu" else "nvdec"
    options = {"seq": 4, "size": 16, "sample": "uniform", "device": device, "decoder": decoder}
    loader = vidpack.loader(tmp_path, 3, **options)
    first, second = rows_of(loader), rows_of(loader)
    assert list(map(bool, outlines)) == [False] * 3 + [True] * 3
    for (clip, info), (again, same) in zip(first, second, strict=True):
        assert_same_facts(info, same)
        np.testing.assert_array_equal(clip, again)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "sampling", [{"sample": "random", "clips": 2}, {"hop": 3}], ids=["random", "windows"]
)
def test_nvdec_gives_the_clips_of_software_from_outlines(tmp_path, monkeypatch, sampling):
    kinds = [{"turns": 1}, {"codec": "libx265"}, {"codec": "libvpx-vp9"}, {"sar": 2}]
    for number, kind in enumerate(kinds):
        videos.write(tmp_path / f"{number}.mp4", 20, size=(240, 320), gop=6, **kind)
    options = {"seq": 4, "size": 16, "augment": AUGMENT, "device": "cuda", "workers": 1} | sampling
    software = vidpack.loader(tmp_path, decoder="software", **options)
    expected = [keys_of(software) for _ in range(2)]
    # Clips are counted in software, so that must be done before the cores are left out.
    assert len(loader := vidpack.loader(tmp_path, **options)) == len(software)

    def prefers_nvdec(queue, uses_nvdec, decoders):
        return bool(queue._any if uses_nvdec else queue._declined)

    def noted(own, video, facts):
        on_hardware.append(facts.on_hardware)
        return remarks(own, video, facts)

    on_hardware, remarks = [], VideoInput.remarks
    monkeypatch.setattr(VideoInput, "remarks", noted)
    monkeypatch.setattr(TaskQueue, "has_task_for", prefers_nvdec)
    monkeypatch.setattr(loading, "_SECONDS_BEFORE_NVDEC", 0)
    monkeypatch.setenv("STAND_IN_DECODES", "1")
    assert [keys_of(loader) for _ in range(2)] == expected
    assert on_hardware == [True] * 8
