"""A cache's helper processes render straight into batches that lie in shared memory."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import vidpack
from tests.load.support import AUGMENT, keys_of
from tests.load.test_lifetime import address, allocated, children
from vidpack.load.memory import BatchMemory
from vidpack.load.shared_blocks import find_block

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


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_batch_that_a_fork_holds_is_not_overwritten():
    memory = BatchMemory((4,), "uint8", 1, None, is_shared=True)
    place = address(allocated(memory, 1).array)
    held = allocated(memory, 1).array
    assert address(held) == place
    held[:] = 1
    waiting, done = os.pipe()
    if not (child := os.fork()):
        os.close(done)
        os.read(waiting, 1)
        os._exit(int(np.any(held != 1)))
    del held
    try:
        allocated(memory, 1).array[:] = 2
    finally:
        os.close(done)
        os.close(waiting)
    assert os.waitpid(child, 0)[1] == 0
