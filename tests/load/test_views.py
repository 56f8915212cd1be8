"""Several views of a row, one row of each video, the table of rows, and reading a single row."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

import vidpack
from tests.load.support import AUGMENT, from_, keys_of, rows_in
from vidpack import Augment, UsageError, VideoError
from vidpack.load.feeds.videos import _by_video
from vidpack.load.row_reader import RowReader
from vidpack.recipe.draws import Draws

MIRROR = Augment(flip=1)


@pytest.fixture
def make(stored):
    def make(**options):
        usual = {"batch": 4, "augment": AUGMENT, "shuffle": True, "device": "cpu", "workers": 1}
        return vidpack.loader(stored[0], **stored[1] | usual | options)

    return make


def test_a_rows_views_are_one_job_for_the_video_decoder(make):
    (picks,) = make(batch=48, views=3)._order.share(Draws(views=3)).batches()
    assert all(len(job) % 3 == 0 for _, job in _by_video(iter(picks)))


@from_("folder")
def test_views_come_whole_from_videos_with_more_rows_than_slots(make, monkeypatch):
    expected = keys_of(make(batch=6, views=3, shuffle=False))
    monkeypatch.setattr("vidpack.load.feeds.video_stream._MOST_SLOTS", 1)
    assert keys_of(make(batch=24, views=3, shuffle=False, workers=2)) == expected


def test_all_views_of_a_failed_video_are_replaced_by_those_of_one_other(with_broken):
    options = {"seq": 4, "size": 16, "clips": 1, "device": "cpu", "workers": 1}
    rows = rows_in(vidpack.loader(with_broken, 6, views=3, drop_last=True, **options))
    assert len(rows) == 12
    assert rows[::3] == rows[1::3] == rows[2::3]
    assert "jump/b.mp4" not in dict(rows)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"views": 3}, "a multiple of 3, such as 6, not 4"),
        ({"views": 0}, "views must be"),
        ({"views": 4, "augment": [AUGMENT] * 2}, "augment has 2 items and views is 4"),
        ({"augment": []}, "augment has 0 items"),
        ({"augment": [AUGMENT, "flip"]}, "a list of them"),
        ({"augment": [None, Augment(jitter=True)]}, "jitter needs"),
        ({"augment": [None, Augment(jitter=True)], "same_frames": True}, "same stride and jitter"),
        ({"one_per_video": True, "weights": "balanced"}, "could not make the classes"),
        ({"one_per_video": True, "weights": lambda rows: 1 + rows.labels}, "same within each"),
        ({"weights": lambda rows: rows.labels[:3]}, "each of the 16 rows"),
    ],
)
def test_what_makes_no_sense_is_refused_at_once(make, options, cause):
    with pytest.raises(UsageError, match=cause):
        make(**options)


def test_with_one_per_video_weights_choose_among_a_videos_rows(make):
    order = make(one_per_video=True, weights=[0, 1, 3] + [0] * 5 + [5] * 8)._order
    shares = (order.share(Draws(epoch=epoch)) for epoch in range(1000))
    seen = Counter(pick[:2] for share in shares for picks in share.batches() for pick in picks)
    assert Counter(video for video, _ in seen.elements()) == {0: 1000, 2: 1000, 3: 1000}
    expected = {(0, 1): 250, (0, 2): 750} | {(2, n): 200 for n in range(5)}
    assert seen == pytest.approx(expected | {(3, n): 333 for n in range(3)}, rel=0.2)


@pytest.mark.parametrize("options", [{"views": 2}, {"views": 2, "one_per_video": True}])
def test_resuming_on_other_ranks_gives_the_rest_of_the_epoch(make, options):
    whole, first = keys_of(make(**options)), make(**options, batch=2, rank=0, world_size=2)
    list(islice(first, 1))
    rest = []
    for rank in range(3):
        resumed = make(**options, rank=rank, world_size=3)
        resumed.load_state_dict(first.state_dict())
        rest.append(keys_of(resumed))
    assert len({len(own) for own in rest}) == 1
    in_turn = [key for n in range(0, len(rest[0]), 2) for own in rest for key in own[n : n + 2]]
    assert in_turn == (whole * 2)[4 : 4 + len(in_turn)]
    assert len(in_turn) >= len(whole) - 4


def test_a_state_is_refused_under_other_views_or_rows(make):
    changes = [{}, {"views": 2}, {"views": 2, "same_frames": True}, {"one_per_video": True}]
    changes += [{"augment": [AUGMENT, MIRROR]}, {"augment": [MIRROR, AUGMENT]}]
    states = [make(**options).state_dict() for options in changes]
    assert len({state["settings"] for state in states}) == len(changes)
    with pytest.raises(UsageError, match="views"):
        make().load_state_dict(states[1])


def test_seek_skips_whole_batches(make):
    loader = make(views=2, rank=1, world_size=2)
    loader.set_epoch(3)
    whole = keys_of(loader)
    loader.seek(3, 1)
    assert keys_of(loader) == whole[4:]


@pytest.mark.parametrize("way", [None, vidpack.cache, vidpack.convert])
def test_the_table_of_rows_says_what_the_batches_will(folder, tmp_path, way):
    (table := tmp_path / "labels.csv").write_text(
        "path,label,start,end,caption\n"
        "jump/a.mp4,up,0,0.35,one\njump/a.mp4,down,0.35,0.55,two\nwalk/d.mp4,up,0,0.5,three\n"
    )
    source, machine = folder, {"device": "cpu", "workers": 1}
    labels, recipe = {"labels": table, "keep": "caption"}, {"seq": 4, "size": 16}
    if way:
        source = tmp_path / "made"
        way(folder, source, **labels, **machine, **recipe if way is vidpack.convert else {})
    loader = vidpack.loader(source, 8, **recipe, **machine, **{} if way else labels)
    (batch,), rows = loader, loader.rows
    assert rows.columns == {"caption": ["one"] * 2 + ["two"] + ["three"] * 3}
    assert rows.columns["caption"] == [info.extra["caption"] for info in batch.info]
    assert rows.paths.tolist() == [info.path for info in batch.info]
    assert rows.segments.tolist() == [info.view[0] for info in batch.info] == [0, 0, 1, 0, 0, 0]
    np.testing.assert_array_equal(rows.labels, batch.labels, strict=True)
    np.testing.assert_array_equal(rows.videos, batch.videos, strict=True)


def test_a_single_row_that_fails_is_replaced_only_in_training(with_broken, caplog):
    options = {"seq": 4, "size": 16, "clips": 1}
    reader = RowReader(with_broken, options)
    assert reader.read(1, 3)[1][0].info.path != "jump/b.mp4"
    assert "jump/b.mp4" in caplog.text
    with pytest.raises(VideoError, match=r"jump/b\.mp4"):
        reader.read(1, None)
    with pytest.raises(VideoError, match=r"jump/b\.mp4"):
        RowReader(with_broken, options | {"strict": True}).read(1, 3)
