"""Order, ranks, weights and resuming."""

import json
from collections import Counter
from itertools import chain, islice
from types import SimpleNamespace

import numpy as np
import pytest

import vidpack
from tests.load.support import AUGMENT, from_, keys_of
from vidpack import UsageError
from vidpack.load.choice import Choice
from vidpack.load.epochs import Catalogue, Pick
from vidpack.load.feeds.feed import SegmentRows
from vidpack.load.order import Order
from vidpack.load.rows import Rows
from vidpack.recipe.draws import Draws


@pytest.fixture
def make(stored):
    def make(epoch=0, **options):
        usual = {"batch": 3, "augment": AUGMENT, "shuffle": True, "device": "cpu", "workers": 1}
        loader = vidpack.loader(stored[0], **stored[1] | usual | options)
        loader.set_epoch(epoch)
        return loader

    return make


def choice(counts, **options):
    return Choice(Catalogue([f"{n}.mp4" for n in range(len(counts))], counts, counts), **options)


def balanced_weights(labelled):
    runs = [SegmentRows(0, "", 0, rows, labels, "{}") for labels, rows in labelled]
    return Rows(SimpleNamespace(runs=lambda: runs)).weights("balanced")


def picks_of(order, epoch=0):
    return [pick for batch in order.share(Draws(epoch=epoch)).batches() for pick in batch]


@pytest.mark.parametrize(
    ("stored", "weights"),
    [("cache", None), ("cache", "balanced"), ("dataset", "balanced")],
    indirect=["stored"],
)
def test_ranks_batch_sizes_and_workers_change_no_clip(make, device, weights):
    options = {"epoch": 2, "weights": weights, "device": device}
    whole = keys_of(make(**options))
    for world_size, batch, workers in [(1, 16, 3), (2, 1, 2), (3, 5, 1)]:
        for rank in range(world_size):
            loader = make(**options, batch=batch, workers=workers, rank=rank, world_size=world_size)
            batches = list(loader)
            assert len(batches) == len(loader)
            assert keys_of(batches) == (whole * 2)[rank : 16 + -16 % world_size : world_size]


@pytest.mark.parametrize(
    "draws", [{"shuffle": True}, {"augment": AUGMENT}, {"weights": "balanced"}]
)
def test_iterating_again_gives_the_next_epoch(make, draws):
    options = {"shuffle": False, "augment": None} | draws
    loader, epochs = make(**options), [keys_of(make(n, **options)) for n in range(4)]
    assert [keys_of(loader), keys_of(loader)] == epochs[:2]
    assert keys_of(islice(loader, 1)) == epochs[2][:3]
    assert (keys_of(loader), loader.epoch) == (epochs[3], 3)
    loader.set_epoch(3)
    assert keys_of(loader) == epochs[3]
    loader.set_epoch(1)
    assert [keys_of(loader), keys_of(loader)] == epochs[1:3]


def test_a_loader_for_validation_repeats_its_epoch(make, caplog):
    loader = make(shuffle=False, augment=None, sample="random")
    assert keys_of(loader) == keys_of(loader) != keys_of(make(1, shuffle=False, augment=None))
    assert (loader.epoch, caplog.text) == (0, "")


@from_("cache")
def test_random_starts_that_repeat_unasked_are_mentioned_once(stored, caplog):
    loader = vidpack.loader(stored[0], device="cpu", **stored[1] | {"sample": "random"})
    assert keys_of(loader) == keys_of(loader) == keys_of(loader)
    assert caplog.text.count("the same random starts") == 1


def test_the_epoch_is_fixed_at_the_first_batch(make):
    loader = make()
    iter(loader)
    assert keys_of(loader) == keys_of(make())
    batches = iter(loader)
    loader.set_epoch(4)
    assert keys_of(batches) == keys_of(make(4))


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_state_from_an_epoch_s_end_resumes_with_the_next(make, drop_last):
    loader, resumed = make(2, drop_last=drop_last), make(drop_last=drop_last)
    states = [loader.state_dict() for _ in loader]
    at_last_batch, after_loop, following = states[-1], loader.state_dict(), keys_of(loader)
    for state, epoch in [(at_last_batch, 2), (after_loop, 3)]:
        resumed.load_state_dict(state)
        assert (resumed.epoch, keys_of(resumed)) == (epoch, following)


@pytest.mark.parametrize(("rows", "ranks", "batch"), [(9, 2, 2), (16, 5, 3), (1, 4, 2), (6, 3, 4)])
def test_shuffled_ranks_get_equally_many_rows_and_others_each_row_once(rows, ranks, batch):
    def shares(world_size, **options):
        orders = (
            Order(choice([1] * rows, **options), batch, False, n, world_size) for n in range(ranks)
        )
        return [[pick.video for pick in picks_of(order)] for order in orders]

    for options in ({"shuffle": True}, {"weights": np.ones(rows)}):
        assert {len(own) for own in shares(world_size=ranks, **options)} == {-(-rows // ranks)}
    assert set(chain(*shares(world_size=ranks, shuffle=True))) == set(range(rows))
    assert sorted(chain(*shares(world_size=ranks))) == list(range(rows))


@from_("dataset", "cache")
def test_other_videos_change_no_clip_and_no_turn(make):
    assert keys_of(make(exclude="*/a.mp4")) == [k for k in keys_of(make()) if k[0] != "jump/a.mp4"]
    parts = [key for n in range(2) for key in keys_of(make(part=(n, 2)))]
    assert sorted(parts) == sorted(keys_of(make()))


def test_drop_last_gives_all_ranks_equally_many_whole_batches(make):
    for rank in range(3):
        loader = make(batch=2, drop_last=True, rank=rank, world_size=3)
        assert [len(batch.clips) for batch in loader] == [2] * len(loader) == [2, 2]
    with pytest.raises(UsageError, match=r"would give no batch.*drop_last=False"):
        make(batch=17, drop_last=True)


def test_ranks_come_from_the_environment(make, monkeypatch):
    whole = keys_of(make())
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(UsageError, match="RANK is not set"):
        make()
    monkeypatch.setenv("RANK", "3")
    assert keys_of(make()) == whole[3::4]
    assert keys_of(make(world_size=1)) == whole
    monkeypatch.setenv("RANK", "three")
    with pytest.raises(UsageError, match="environment's RANK"):
        make()


@pytest.mark.parametrize(("taken", "weights"), [(0, None), (2, None), (2, "balanced"), (6, None)])
@from_("dataset", "cache")
def test_a_resumed_epoch_gives_the_rest(make, taken, weights):
    loader = make(5, weights=weights, workers=2)
    batches = iter(loader)
    head = keys_of(islice(batches, taken))
    state = json.dumps(loader.state_dict())
    assert len(state) < 200
    tail = keys_of(batches)
    resumed = make(weights=weights)
    resumed.load_state_dict(json.loads(state))
    assert resumed.state_dict() == json.loads(state)
    resumed.set_epoch(resumed.epoch)
    assert keys_of(resumed) == tail
    assert keys_of(resumed) == keys_of(make(6, weights=weights)) != head + tail
    resumed.load_state_dict(json.loads(state))
    resumed.set_epoch(6)
    assert len(keys_of(resumed)) == 16


def test_one_rank_s_state_resumes_any_number_of_ranks_again_and_again(make):
    whole, loader = keys_of(make(1)), make(1, batch=2, rank=1, world_size=2)
    next(iter(loader))
    for rank in range(3):
        resumed = make(batch=1, rank=rank, world_size=3)
        resumed.load_state_dict(loader.state_dict())
        assert keys_of(islice(resumed, 2)) == whole[4 + rank : 10 : 3]
    last = make(batch=4, drop_last=True)
    last.load_state_dict(resumed.state_dict())
    assert keys_of(last) == whole[10:14]


def test_an_iteration_that_was_left_behind_does_not_move_the_state(make):
    loader = make()
    old = iter(loader)
    next(old)
    loader.set_epoch(1)
    list(old)
    assert loader.state_dict() == make(1).state_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "another recipe, seed"),
        ({"shuffle": False}, "another recipe, seed"),
        ({"augment": None}, "another recipe, seed"),
        ({"size": 9}, "another recipe, seed"),
        ({"weights": "balanced"}, "another recipe, seed"),
        ({"exclude": "*/b.mp4"}, r"other videos.*set_epoch\(3\)"),
    ],
)
def test_the_state_of_another_loader_is_refused(make, options, message):
    with pytest.raises(UsageError, match=message):
        make().load_state_dict(make(3, **options).state_dict())


@pytest.mark.parametrize("state", [None, {}, {"epoch": 1}])
def test_what_is_no_state_is_refused(make, state):
    with pytest.raises(UsageError, match="not a loader's"):
        make().load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 0}, "batch must be"),
        ({"epoch": -1}, "epoch must be"),
        ({"shuffle": "no"}, "shuffle must be"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"augment": {"flip": 1}}, "vidpack.Augment"),
        ({"weights": "even"}, '"balanced", or a number for each of the 16 rows'),
        ({"weights": [1, 2]}, r"shape \(2,\)"),
        ({"weights": [0] * 16}, "at least one above 0"),
        ({"weights": [-1] + [1] * 15}, "0 or more"),
        ({"weights": [np.nan] * 16}, "finite"),
        ({"shufle": True}, "no option 'shufle'"),
        ({"flip": 0.5}, r"True or False.*Augment\(flip="),
        ({"scale": (0.3, 1)}, r"one or three numbers.*Augment\(scale="),
        ({"short_side": (256, 320)}, r"no option 'short_side'.*Augment\(short_side="),
        ({"device": "cuda:0,1"}, "one GPU"),
    ],
)
def test_wrong_arguments_are_refused(make, options, message):
    with pytest.raises(UsageError, match=message):
        make(**options)


@from_("dataset", "cache")
def test_balanced_weights_are_one_over_the_class_s_rows(make):
    assert keys_of(make(weights="balanced")) == keys_of(make(weights=[1 / 13] * 13 + [1 / 3] * 3))
    weights = balanced_weights([([0], 3), ([0, 1], 1), ([], 2)])
    assert weights.tolist() == [1 / 4] * 3 + [1 / 4 + 1] + [1 / 2] * 2
    with pytest.raises(UsageError, match="needs labels"):
        balanced_weights([([], 5)])


def test_rows_come_as_often_as_their_weights_say():
    weights = np.repeat([1.0, 0, 3, 6], 5000)
    picks = picks_of(Order(choice([5000] * 4, weights=weights), 999))
    shares = np.bincount([pick.video for pick in picks]) / len(picks)
    np.testing.assert_allclose(shares, [0.1, 0, 0.3, 0.6], rtol=0.06)
    assert len(set(picks)) == len(picks)


def test_every_order_is_equally_likely():
    order = Order(choice([2, 0, 1, 1], shuffle=True), 4)
    seen = Counter(tuple(picks_of(order, epoch)) for epoch in range(4800))
    assert len(seen) == 24
    assert sum((count - 200) ** 2 / 200 for count in seen.values()) < 50  # chi-squared, p = 0.001


def test_spares_come_from_each_other_video_that_can_be_drawn():
    rows = choice([2, 0, 1, 3, 1], weights=np.array([1.0] * 6 + [0]))
    spares = list(chain(*rows.spares(Draws(), Pick(2, 0))))
    assert sorted(pick.video for pick in spares) == [0, 3]
    assert all(pick.repeat and pick.row < rows.catalogue.counts[pick.video] for pick in spares)
