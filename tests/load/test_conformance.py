"""What every kind of `Feed` must do. Each test runs on each kind, and each gives sixteen rows."""

import dataclasses
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

import vidpack
from tests.load.support import (
    AUGMENT,
    FRAME_COUNTS,
    again,
    assert_same_facts,
    from_,
    host,
    keys_of,
    rows_in,
    rows_of,
)
from vidpack import Augment, DeviceError, UsageError
from vidpack.load import stages
from vidpack.load.row_reader import RowReader
from vidpack.recipe.colour import normalization

pytestmark = from_("dataset", "cache", "folder", "mixed")
MIRROR = Augment(flip=1)


@pytest.fixture
def make(stored):
    def make(epoch=0, **options):
        usual = {"batch": 4, "augment": AUGMENT, "shuffle": True, "device": "cpu", "workers": 1}
        loader = vidpack.loader(stored[0], **stored[1] | usual | options)
        loader.set_epoch(epoch)
        return loader

    return make


@pytest.fixture
def drawing_frames(request):
    """Options under which each draw chooses its own frames."""
    has_dataset = request.node.callspec.params["stored"] in ("dataset", "mixed")
    return {"seq": 2} if has_dataset else {"sample": "random", "clips": 4}


def test_the_table_of_rows_describes_the_clips(make):
    loader = make(batch=16, shuffle=False)
    (batch,), rows = loader, loader.rows
    assert rows.paths.tolist() == [info.path for info in batch.info]
    np.testing.assert_array_equal([rows.labels, rows.videos], [batch.labels, batch.videos])
    names = [loader.classes[label].rpartition("/")[2] for label in batch.labels]
    assert names == [info.path.partition("/")[0] for info in batch.info]


def test_a_rank_resumes_its_share_whatever_its_batch_and_workers(make, device):
    options = {"weights": "balanced", "device": device}
    whole = make(2, batch=1, **options)
    batches = iter(whole)
    first = keys_of(islice(batches, 3))
    rank = make(batch=2, workers=2, rank=1, world_size=3, **options)
    rank.load_state_dict(whole.state_dict())
    # Several inputs sort each batch by input.
    assert sorted(keys_of(rank)) == sorted([*keys_of(batches), *first][1:15:3])


def test_an_epoch_has_every_row_once_in_an_order_and_with_draws_of_its_own(make):
    plain, first = keys_of(make(shuffle=False)), keys_of(make())
    assert first != plain == sorted(first)
    assert len(first) == 16
    for other in map(keys_of, (make(1), make(seed=1))):
        assert [key[:2] for key in other] != [key[:2] for key in first]
        assert [key[:2] for key in sorted(other)] == [key[:2] for key in plain]
        assert not {key[-1] for key in other} & {key[-1] for key in first}


def test_any_input_s_state_knows_its_videos(make):
    assert make().state_dict() == make().state_dict() != make(exclude="*/b.mp4").state_dict()


def test_every_input_checks_its_options(make):
    with pytest.raises(UsageError, match="smaller than size"):
        make(augment=vidpack.Augment(short_side=(4, 30)))
    with pytest.raises(UsageError, match="prune has no effect"):
        make(prune=True)


def test_a_row_that_comes_again_gets_new_draws(make):
    rows = keys_of(make(weights=np.eye(16)[9]))
    usual = keys_of(make(shuffle=False))[9]
    assert usual in rows
    assert {key[:2] for key in rows} == {usual[:2]}
    assert len({key[-1] for key in rows}) == 16


@pytest.mark.slow
def test_a_loader_works_in_another_process_and_imports_no_torch(make):
    loader = make(4)
    expected = keys_of(loader)
    loader.set_epoch(4)
    script = (
        "import pickle, sys; from tests.load.support import keys_of;"
        "pickle.dump(keys_of(pickle.load(sys.stdin.buffer)), sys.stdout.buffer);"
        "assert 'torch' not in sys.modules"
    )
    line = [sys.executable, "-c", script]
    result = subprocess.run(line, input=pickle.dumps(loader), stdout=subprocess.PIPE, check=True)
    assert pickle.loads(result.stdout) == expected


def test_it_renders_in_the_type_and_layout_that_it_is_asked_for(
    stored, device, monkeypatch, with_helpers
):
    layout = "thwc"

    def load_levels(feed, work, bfloat16):
        recipe = dataclasses.replace(feed.recipe, dtype="uint8", layout=layout, channels="bgr")
        asking = SimpleNamespace(recipe=recipe, machine=feed.machine, classes=feed.classes)
        return stages.load_batches(asking, work)

    loader = vidpack.loader(
        stored[0], 5, augment=AUGMENT, device=device, **stored[1] | {"workers": 1}
    )
    expected = rows_of(loader)
    monkeypatch.setattr("vidpack.load.stream.load_batches", load_levels)
    loader.set_epoch(0)
    gain, bias = (each[:, None, None, None] for each in normalization(loader.recipe))
    for (levels, info), (clip, facts) in zip(rows_of(loader), expected, strict=True):
        assert levels.dtype == np.uint8
        assert_same_facts(info, facts)
        as_loaded = levels.transpose([layout.index(axis) for axis in "cthw"])[::-1]
        assert np.abs(as_loaded - (clip - bias) / gain).max() < 0.51


def test_a_row_has_the_key_of_its_draws(stored, monkeypatch):
    def finish(batch, *others):
        rows.extend(batch.wait())
        return finish_batch(batch, *others)

    rows, finish_batch = [], stages.finish_batch
    monkeypatch.setattr(stages, "finish_batch", finish)
    list(vidpack.loader(stored[0], 5, weights=[1] + [0] * 15, device="cpu", **stored[1]))
    assert len({row.repeat for row in rows}) == len(rows) == 16


def test_any_view_of_a_batch_keeps_it_valid(make, device):
    expected = [host(batch.clips)[:, 1:] for batch in make(batch=1, device=device)]
    held = [batch.clips[:, 1:] for batch in make(batch=1, device=device)]
    for view, clips in zip(held, expected, strict=True):
        np.testing.assert_array_equal(host(view), clips)


@pytest.mark.slow
def test_a_loader_works_after_a_fork(make, with_helpers):
    loader = make(batch=16)
    expected = keys_of(loader)
    if not (child := os.fork()):
        try:
            os._exit(keys_of(again(loader)) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert keys_of(again(loader)) == expected


def test_without_a_gpu_the_cpu_takes_over_loudly(make, monkeypatch, caplog):
    monkeypatch.setattr("vidpack.executors.devices.gpu_obstacle", lambda: "there is none")
    assert type(next(iter(make(device="auto"))).clips) is np.ndarray
    assert "running on the CPU: there is none" in caplog.text
    with pytest.raises(DeviceError, match="no GPU can be used: there is none"):
        make(device="cuda")


def test_views_are_side_by_side_with_frames_and_crops_of_their_own(make, drawing_frames):
    loader = make(views=2, batch=6, **drawing_frames)
    batches = list(loader)
    assert [len(batch.clips) for batch in batches] == [6] * 5 + [2]
    assert (len(loader), loader.clip_count) == (6, 32)
    rows, keys = rows_in(batches), keys_of(batches)
    assert rows[::2] == rows[1::2]
    assert len(set(rows)) == 16
    pairs = list(zip(keys[::2], keys[1::2], strict=True))
    assert all(one[3] != other[3] for one, other in pairs)
    assert any(one[2] != other[2] for one, other in pairs)


def test_each_view_may_have_its_own_augment_on_the_same_frames(make, drawing_frames, device):
    loader = make(augment=[None, MIRROR], same_frames=True, device=device, **drawing_frames)
    for batch in loader:
        frames, clips = [info.frames.tolist() for info in batch.info], host(batch.clips)
        assert frames[::2] == frames[1::2]
        np.testing.assert_allclose(clips[::2], clips[1::2, ..., ::-1], atol=0.02)


def test_one_per_video_draws_each_videos_row_afresh(make):
    loader = make(one_per_video=True, shuffle=False, augment=None)
    epochs = [rows_in(loader) for _ in range(2)]
    assert all([path for path, _ in rows] == list(FRAME_COUNTS) for rows in epochs)
    assert len({tuple(rows) for rows in epochs}) > 1
    assert (len(loader), loader.clip_count, len(loader.rows)) == (1, 4, 16)


def test_a_single_row_is_the_loaders_and_needs_no_thread_or_process(make, stored, monkeypatch):
    loader = make(views=2, shuffle=False)
    loader.set_epoch(7)
    expected = np.concatenate([batch.clips for batch in loader])
    reader = RowReader(*stored, AUGMENT, views=2)
    reader.read(0, 0)
    reader = pickle.loads(pickle.dumps(reader))
    monkeypatch.delattr(threading.Thread, "start")
    monkeypatch.delattr(subprocess.Popen, "__init__")
    clips = [reader.read(row, 7)[0] for row in range(len(reader))]
    np.testing.assert_array_equal(np.concatenate(clips), expected)
    with pytest.raises(IndexError):
        reader.read(16, 7)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_single_row_can_be_read_in_a_forked_daemon(stored):
    reader, context = RowReader(*stored, AUGMENT), multiprocessing.get_context("fork")
    expected, (ours, theirs) = reader.read(5, 2**62)[0], context.Pipe()
    child = context.Process(target=lambda: theirs.send(reader.read(5, 2**62)[0]), daemon=True)
    child.start()
    theirs.close()
    np.testing.assert_array_equal(ours.recv(), expected)
    child.join()
