"""The stages of a loader: how far they run ahead, and what they may ask of any feed."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from vidpack.load import stages
from vidpack.load.batch import PendingBatch
from vidpack.load.feeds.feed import Work
from vidpack.load.machine import Machine
from vidpack.load.memory import BatchMemory
from vidpack.load.threads import ChunkThreads, Pause
from vidpack.recipe.draws import Draws
from vidpack.recipe.resolve import resolve_recipe


class EmptyFiller:
    def __init__(self, recipe):
        pass

    def fill(self, picks, draws, buffer, first_row):
        buffer.wait()
        return []

    def close(self):
        pass


@pytest.mark.parametrize(("step_seconds", "ahead"), [(0.001, 2), (1, 3)])
def test_one_more_batch_is_kept_only_if_a_long_step_had_to_wait(monkeypatch, step_seconds, ahead):
    clock, taken, allocate = SimpleNamespace(now=0), [], BatchMemory.allocate
    monkeypatch.setattr(stages, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(PendingBatch, "is_ready", lambda _: False)
    monkeypatch.setattr(BatchMemory, "allocate", lambda *given: taken.append(allocate(*given)))
    recipe = resolve_recipe({"seq": 1, "size": 4})
    feed = SimpleNamespace(recipe=recipe, machine=Machine(None, 1), classes=[])
    work = Work(iter([[None]] * 20), 1, Draws(), EmptyFiller, 1, threads=1, early_threads=4)
    with closing(stages.load_batches(feed, work)) as batches:
        for _ in range(10):
            next(batches)
            clock.now += step_seconds
    assert len(taken) - 9 == ahead


@pytest.mark.parametrize(
    ("step_seconds", "is_ready", "expected"),
    [
        (0.01, True, []),
        (0.2, True, [0.05] * 3),
        (9, True, [0.1] * 3),
        (0.2, False, [0.05, 0.025, 0.0125]),
    ],
)
def test_a_long_step_gets_a_head_start_that_shrinks_if_it_must_wait(
    monkeypatch, step_seconds, is_ready, expected
):
    clock, pauses = SimpleNamespace(now=0), []
    monkeypatch.setattr(stages, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(PendingBatch, "is_ready", lambda _: is_ready)
    monkeypatch.setattr(Pause, "begin", lambda _, seconds: pauses.append(seconds))
    recipe = resolve_recipe({"seq": 1, "size": 4})
    feed = SimpleNamespace(recipe=recipe, machine=Machine(None, 1), classes=[])
    work = Work(iter([[None]] * 3), 1, Draws(), EmptyFiller, 1, threads=1)
    for _ in stages.load_batches(feed, work):
        clock.now += step_seconds
    assert pauses == pytest.approx(expected)


def test_a_head_start_grows_back_and_ignores_one_longer_step(monkeypatch):
    clock, pauses, late = SimpleNamespace(now=0), [], iter([True, False])
    monkeypatch.setattr(stages, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(PendingBatch, "is_ready", lambda _: next(late, True))
    monkeypatch.setattr(Pause, "begin", lambda _, seconds: pauses.append(seconds))
    recipe = resolve_recipe({"seq": 1, "size": 4})
    feed = SimpleNamespace(recipe=recipe, machine=Machine(None, 1), classes=[])
    work = Work(iter([[None]] * 50), 1, Draws(), EmptyFiller, 1, threads=1)
    for step, _ in enumerate(stages.load_batches(feed, work)):
        clock.now += 60 if step == 45 else 0.2
    assert pauses[1] == pytest.approx(0.025)
    assert pauses[40:] == pytest.approx([0.05] * 10)


def test_paused_threads_begin_no_chunk_until_the_pause_is_lifted():
    pause = Pause()
    threads = ChunkThreads(lambda: EmptyFiller(None), 1, pause)
    pause.begin(600)
    result = threads.submit(lambda _: ["row"])
    with pytest.raises(TimeoutError):
        result.result(0.02)
    pause.lift()
    assert result.result() == ["row"]
    threads.stop()
