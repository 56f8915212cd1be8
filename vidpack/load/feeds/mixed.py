"""Several inputs as one feed. Each keeps its own feed, which fills its part of every batch."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import UsageError, VidpackError
from vidpack.load.batch import Row
from vidpack.load.buffer import BatchBuffer
from vidpack.load.epochs import Catalogue, Pick, Share
from vidpack.load.feeds.feed import Feed, Filler, SegmentRows, Work
from vidpack.load.feeds.kinds import open_feed
from vidpack.load.feeds.mixed_work import MixedWork
from vidpack.load.request import LoadRequest
from vidpack.recipe.augment import Augment
from vidpack.recipe.describe import spell
from vidpack.recipe.draws import Draws
from vidpack.recipe.options import to_float
from vidpack.recipe.recipe import Recipe

Input = str | os.PathLike[str]
Inputs = Input | Mapping[str, Input | Mapping[str, Any]]

_ALIKE_IN_A_BATCH = "seq", "size", "channels", "layout", "dtype", "norm", "mean", "std", "scale"
_ONLY_FOR_ALL = "device", "seed", "part"


def open_inputs(inputs: Inputs, request: LoadRequest) -> Feed:
    feed = MixedFeed(inputs, request) if isinstance(inputs, Mapping) else open_feed(inputs, request)
    for augment in feed.augments:
        augment.flipped_ids(feed.classes)  # Refuses an unknown class before the first batch.
    return feed


def shares_of(mix: Any, inputs: Inputs) -> tuple[float, ...]:
    """The loader's `mix`, in the order of the inputs."""
    if not isinstance(inputs, Mapping):
        raise UsageError('mix is for several inputs, such as {"k400": a, "ssv2": b}: drop it')
    if not isinstance(mix, Mapping) or mix.keys() != inputs.keys():
        raise UsageError(f"mix must be a dict with a share for each of {list(inputs)}, not {mix!r}")
    with contextlib.suppress(ValueError, TypeError, ArithmeticError):
        shares = tuple(to_float(mix[name]) for name in inputs)
        if any(shares) and min(shares) >= 0:
            return shares
    raise UsageError(f"mix's shares must be 0 or more, and at least one above 0, not {mix!r}")


class _Part(NamedTuple):
    """One of the inputs."""

    name: str
    feed: Feed
    request: LoadRequest
    first_class: int


class MixedFeed(Feed):
    def __init__(self, inputs: Mapping[str, Any], request: LoadRequest) -> None:
        if not inputs or not all(isinstance(name, str) and name for name in inputs):
            raise UsageError('several inputs need a name each, as in {"k400": a, "ssv2": b}')
        self._parts: list[_Part] = []
        self.classes, augments = [], []
        for name, given in inputs.items():
            with _naming(name):
                source, own = _own_request(given, request)
                feed = open_feed(source, own)
                is_own = isinstance(given, Mapping) and "augment" in given
                for each in feed.augments or (Augment(),) * request.views:
                    augments.append(
                        _with_mixed_ids(each, feed, len(self.classes)) if is_own else each
                    )
            self._parts.append(_Part(name, feed, own, len(self.classes)))
            self.classes += [f"{name}/{each}" for each in feed.classes]
            _require_alike(self._parts[0], self._parts[-1])
        feeds = [part.feed for part in self._parts]
        self.recipe, self.has_boxes = feeds[0].recipe, feeds[0].has_boxes
        self.multi_label = any(feed.multi_label for feed in feeds)
        if any(feed.augments for feed in feeds):
            self.augments = tuple(augments)
        self._agree_on_machine()

    def choose_machine(self, request: LoadRequest) -> None:
        for number, part in enumerate(self._parts):
            own = part.request._replace(host=request.host, world_size=request.world_size)
            self._parts[number] = part._replace(request=own)
            part.feed.choose_machine(own)
        self._agree_on_machine()

    def close(self) -> None:
        for part in self._parts:
            part.feed.close()

    def settings(self) -> dict[str, Any]:
        return {part.name: part.feed.settings() for part in self._parts}

    def catalogue(self) -> Catalogue:
        catalogues = {}
        for name, feed, request, _ in self._parts:
            with _naming(name):
                catalogues[name] = feed.catalogue()
                request.require_rows(len(catalogues[name]))
        self._catalogue = Catalogue.joined(catalogues)
        return self._catalogue

    def runs(self) -> Iterator[SegmentRows]:
        for number, (name, feed, _, first) in enumerate(self._parts):
            for video_id, path, segment, rows, labels, extra, _ in feed.runs():
                ids = [first + each for each in labels]
                yield SegmentRows(
                    self._video_id(number, video_id), path, segment, rows, ids, extra, name
                )

    @contextlib.contextmanager
    def epoch(self, share: Share) -> Iterator[Work]:
        with contextlib.ExitStack() as begun:
            works = [
                begun.enter_context(part.feed.epoch(self._share_of(number, share)))
                for number, part in enumerate(self._parts)
            ]
            yield MixedWork(self, works).of(share)

    def open_local_filler(self, recipe: Recipe) -> Filler:
        recipes = (self.own_recipe(number, recipe) for number in range(len(self._parts)))
        fillers = [part.feed.open_local_filler(next(recipes)) for part in self._parts]
        return _LocalFiller(self, self._catalogue, fillers)

    def own_recipe(self, number: int, asked: Recipe) -> Recipe:
        """The input's recipe, changed as `asked` changes the feed's."""
        usual = vars(self.recipe)
        changes = {name: value for name, value in vars(asked).items() if value != usual[name]}
        return dataclasses.replace(self._parts[number].feed.recipe, **changes)

    def relabelled(self, number: int, row: Row) -> Row:
        """A row of one input, with the class ids and the video id that it has among them all."""
        part, info = self._parts[number], row.info
        label, box_labels = info.label, info.box_labels
        if isinstance(label, np.ndarray):
            label = self._widened(part, label)
        elif self.multi_label:
            label = self._widened(part, np.arange(len(part.feed.classes)) == label)
        elif label >= 0:
            label += part.first_class
        if box_labels is not None:
            box_labels = self._widened(part, box_labels)
        info = dataclasses.replace(info, label=label, box_labels=box_labels, source=part.name)
        return row._replace(video_id=self._video_id(number, row.video_id), info=info)

    def _widened(self, part: _Part, multi_hot: NDArray[Any]) -> NDArray[np.uint8]:
        wide = np.zeros((*multi_hot.shape[:-1], len(self.classes)), np.uint8)
        wide[..., part.first_class : part.first_class + multi_hot.shape[-1]] = multi_hot
        return wide

    def _video_id(self, number: int, own_id: int) -> int:
        return own_id * len(self._parts) + number

    def _agree_on_machine(self) -> None:
        """If one input can't use the GPU, it has said why, and all use the CPU."""
        if len({part.feed.machine.gpu for part in self._parts}) > 1:
            for _, feed, request, _ in self._parts:
                options = dataclasses.replace(request.options, device="cpu")
                feed.choose_machine(request._replace(options=options))
        self.machine = self._parts[0].feed.machine

    def _share_of(self, number: int, share: Share) -> Share:
        """The input's part of every batch, which may be empty."""
        videos = self._catalogue.inputs[number]

        def batches() -> Iterator[list[Pick]]:
            return (_among(videos, picks) for picks in share.batches())

        def spares(failed: Pick) -> Iterator[list[Pick]]:
            assert share.spares
            found = share.spares(failed._replace(video=videos[failed.video]))
            return (_among(videos, views) for views in found)

        return share._replace(batches=batches, spares=spares if share.spares else None)


class _LocalFiller(NamedTuple):
    feed: MixedFeed
    catalogue: Catalogue
    fillers: list[Filler]

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        number = self.catalogue.input_of(picks[0].video)
        own = _among(self.catalogue.inputs[number], picks)
        rows = self.fillers[number].fill(own, draws, buffer, first_row)
        return [self.feed.relabelled(number, row) for row in rows]

    def close(self) -> None:
        """Local fillers hold nothing but memory."""


def _among(videos: range, picks: Sequence[Pick]) -> list[Pick]:
    """The picks of one input's videos, numbered as that input numbers them."""
    return [Pick(video - videos.start, *rest) for video, *rest in picks if video in videos]


def _own_request(given: Any, shared: LoadRequest) -> tuple[Input, LoadRequest]:
    options = dict(given) if isinstance(given, Mapping) else {"input": given}
    if not isinstance(source := options.pop("input", None), str | os.PathLike):
        raise UsageError('give a path, or a dict such as {"input": path, "labels": "train.csv"}')
    if name := next((name for name in _ONLY_FOR_ALL if name in options), None):
        raise UsageError(f"{name} is the same for all inputs: give it to the loader itself")
    return source, shared.changed(options)


def _with_mixed_ids(augment: Augment, feed: Feed, first_class: int) -> Augment:
    """The `flip_labels` of an input's own Augment speak of that input's own classes."""
    pairs = augment.flipped_ids(feed.classes).items()
    moved = {first_class + one: first_class + other for one, other in pairs}
    return dataclasses.replace(augment, flip_labels=moved)


def _require_alike(first: _Part, other: _Part) -> None:
    ours, theirs = first.feed.recipe, other.feed.recipe
    if name := next((name for name in _ALIKE_IN_A_BATCH if ours[name] != theirs[name]), None):
        raise UsageError(
            f"the inputs' clips can't share a batch, as {name} is {spell(ours[name])} for "
            f"{first.name} and {spell(theirs[name])} for {other.name}: give all the same {name}"
        )
    if first.feed.has_boxes != other.feed.has_boxes:
        raise UsageError(
            f"only one of {first.name} and {other.name} has boxes: give each a loader of its own"
        )


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except VidpackError as error:
        error.args = (f"input {name}: {error}",)
        raise
