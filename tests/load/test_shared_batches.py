"""A cache's helper processes render straight into batches that lie in shared memory."""

import contextlib
import functools
import os
import resource
import shutil
import socket
import time
import warnings
from pathlib import Path

import pytest

import vidpack
from tests.load.support import AUGMENT, keys_of
from tests.load.test_lifetime import allocated, children
from vidpack.load.memory import BatchMemory
from vidpack.load.shared_blocks import find_block, hand_over, map_block

OPTIONS = {"seq": 4, "size": 9, "augment": AUGMENT, "device": "cpu", "workers": 1}


@pytest.fixture
def from_threads(cache):
    return keys_of(vidpack.loader(cache, 2, **OPTIONS))


@pytest.mark.parametrize(
    ("limit", "value", "shared"),
    [
        ("memory._MOST_SHARED_BLOCKS", 1000, slice(None)),
        ("memory._MOST_SHARED_BLOCKS", 2, slice(2)),
        ("feeds.cache._FEWEST_BATCHES_A_HELPER_TO_SHARE", 1000, slice(0)),
    ],
)
def test_kept_batches_are_right_in_shared_and_in_private_memory(
    cache, from_threads, with_helpers, monkeypatch, limit, value, shared
):
    monkeypatch.setattr(f"vidpack.load.{limit}", value)
    batches = list(vidpack.loader(cache, 2, **OPTIONS))
    numbers = list(range(len(batches)))
    assert len(batches) > 2
    assert [n for n in numbers if find_block(batches[n].clips)] == numbers[shared]
    assert keys_of(batches) == from_threads


@contextlib.contextmanager
def limited(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def test_a_batch_may_be_larger_than_the_limit_on_a_file_s_size():
    memory = BatchMemory((5000,), "uint8", 1, None, is_shared=True)
    with limited(resource.RLIMIT_FSIZE, 4096):
        clips = allocated(memory, 1).array
    assert clips.shape == (1, 5000)
    assert not find_block(clips)


@pytest.mark.parametrize(("allowed", "most"), [(1024, 48), (256, 16)])
def test_batches_kept_from_many_epochs_hold_few_descriptors(allowed, most):
    before = len(os.listdir("/proc/self/fd"))
    with limited(resource.RLIMIT_NOFILE, allowed):
        epochs = (BatchMemory((4,), "uint8", 1, None, is_shared=True) for _ in range(40))
        kept = [allocated(memory, 1) for memory in epochs]
    assert len(os.listdir("/proc/self/fd")) - before <= most
    kept.clear()
    assert find_block(allocated(BatchMemory((4,), "uint8", 1, None, is_shared=True), 1).array)


def test_helpers_let_go_of_an_epoch_s_memory(cache, with_helpers):
    others, loader = set(children()), vidpack.loader(cache, 2, **OPTIONS)
    next(batches := iter(loader))
    (helper,) = set(children()) - others
    maps = Path(f"/proc/{helper}/maps")
    assert "vidpack-batch" in maps.read_text()
    list(batches)
    deadline = time.monotonic() + 30
    while "vidpack-batch" in maps.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert helper in children()


@contextlib.contextmanager
def forked(first=lambda: None, last=lambda: True):
    """The new process calls `first` before the block, and `last`, which must be true, after it."""
    ours, theirs = socket.socketpair()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            ours.close()
            first()
            theirs.send(b"+")
            theirs.recv(1)
            os._exit(0 if last() else 1)
        finally:
            os._exit(2)
    theirs.close()
    with ours:
        ours.recv(1)
        yield
    assert os.waitpid(child, 0)[1] == 0


def test_after_a_fork_each_process_has_its_own_copy_of_a_batch():
    held = allocated(BatchMemory((3, 5000), "uint8", 1, None, is_shared=True), 1).array[0]
    assert find_block(held)
    hand_over(held)
    held[:] = 1
    with forked(lambda: held[0].fill(2), lambda: (held.T == [2, 1, 1]).all()):
        held[2] = 3
        assert (held.T == [1, 1, 3]).all()
    with forked(last=lambda: (held.T == [1, 1, 3]).all()):
        held[1] = 4
    assert (held.T == [1, 4, 3]).all()


def test_a_batch_that_a_fork_holds_is_not_used_again():
    memory = BatchMemory((4,), "uint8", 1, None, is_shared=True)
    number = find_block(allocated(memory, 1).array)[1].number
    held = allocated(memory, 1).array
    assert find_block(held)[1].number == number
    hand_over(held)
    with forked():
        del held
        assert find_block(allocated(memory, 1).array)[1].number != number


def test_a_fork_leaves_an_unfinished_batch_shared():
    """After `mlockall`, a private mapping is copied at once, so it would miss later rows."""
    memory = BatchMemory((4,), "uint8", 1, None, is_shared=True)
    hand_over(allocated(memory, 1).array)
    unfinished = allocated(memory, 1).array
    in_helper = map_block(os.dup(find_block(unfinished)[0].descriptor), 0)

    def is_refused():
        with pytest.raises(vidpack.UsageError, match="forked process"):
            hand_over(unfinished)
        return True

    with forked(last=is_refused):
        unfinished[0, :2] = 1
        in_helper[2:] = 2
    assert unfinished.tolist() == [[1, 1, 2, 2]]


def test_forks_and_writes_during_an_epoch_change_no_later_batch(cache, from_threads, with_helpers):
    keys = []
    for batch in vidpack.loader(cache, 2, **OPTIONS):
        with forked(functools.partial(batch.clips.fill, 7)):
            keys += keys_of([batch])
            batch.clips.fill(9)
    assert keys == from_threads


def test_helpers_let_go_of_a_batch_that_a_fork_has_ended(cache, with_helpers):
    others, batches = set(children()), iter(vidpack.loader(cache, 1, **OPTIONS))
    first = next(batches)
    (helper,) = set(children()) - others
    inode = str(os.fstat(find_block(first.clips)[0].descriptor).st_ino)
    maps = Path(f"/proc/{helper}/maps")
    assert inode in maps.read_text().split()
    with forked():
        del first
    for _ in range(8):
        next(batches)
    assert inode not in maps.read_text().split()


def test_a_mix_has_private_batches(cache, with_helpers, tmp_path):
    inputs = {"a": cache, "b": shutil.copytree(cache, tmp_path / "other.frames")}
    assert not find_block(next(iter(vidpack.loader(inputs, 2, **OPTIONS))).clips)
