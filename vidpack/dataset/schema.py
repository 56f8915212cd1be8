"""What a dataset holds, in any format: its header, and the arrays with one entry a row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.cut.records import metadata_lines
from vidpack.dataset.files import checksum
from vidpack.dataset.ledger import Entry
from vidpack.errors import DatasetError
from vidpack.recipe.recipe import BaseRecipe, Recipe, clip_shape
from vidpack.recipe.resolve import stored_recipe
from vidpack.storage import Location

FORMAT_VERSION = 3
"""The version that is written. Earlier ones are still read."""

Columns = dict[str, NDArray[Any]]
Checksums = NDArray[np.uint32]

_AXIS_NAMES = {"c": "channel", "t": "time", "h": "height", "w": "width"}


class ArraySpec(NamedTuple):
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    axes: tuple[str, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def empty(self, rows: int) -> NDArray[Any]:
        return np.empty((rows, *self.row_shape), self.dtype)


@dataclass(frozen=True)
class Header:
    """What a dataset is, apart from its rows."""

    format: str
    recipe: BaseRecipe
    classes: tuple[str, ...]
    multi_label: bool = False
    compress: str = "none"
    shard_rows: int = 0
    """The most clips in a shard, or 0 where there are no such shards."""
    shard_bytes: int = 0
    has_extra: bool = False
    """Whether its ledger may hold kept values, in `extra`."""
    has_boxes: bool = False
    """Whether its segments are centred, and have annotated boxes in their `extra`."""
    version: int = field(default=FORMAT_VERSION, compare=False)
    """The format version that it was read with."""

    @property
    def schema(self) -> dict[str, "RowArray"]:
        return _SCHEMAS[self.recipe.command]

    def arrays(self) -> dict[str, ArraySpec]:
        """The arrays of the schema that this dataset has."""
        return {name: spec for name, array in self.schema.items() if (spec := array.spec(self))}

    def attributes(self) -> dict[str, Any]:
        recipe, classes = dict(self.recipe), list(self.classes)
        attributes = {"format_version": FORMAT_VERSION, "recipe": recipe, "classes": classes}
        marks = {"extra": self.has_extra, "boxes": self.has_boxes}
        return attributes | {name: True for name, is_set in marks.items() if is_set}


def stored_header(
    folder: Location,
    format: str,
    attributes: Mapping[str, Any],
    parse_recipe: Callable[[Mapping[str, Any]], BaseRecipe] = stored_recipe,
    **layout: Any,
) -> Header:
    """The header whose `attributes` were stored, with the fields that its format keeps itself."""
    version = attributes["format_version"]
    if version > FORMAT_VERSION:
        raise DatasetError(
            f"{folder} has format_version {version} and this vidpack reads up to "
            f"{FORMAT_VERSION}: upgrade vidpack"
        )
    layout |= {"has_extra": "extra" in attributes, "has_boxes": "boxes" in attributes}
    recipe, classes = parse_recipe(attributes["recipe"]), tuple(attributes["classes"])
    return Header(format, recipe, classes, version=version, **layout)


class RowArray(NamedTuple):
    spec: Callable[[Header], ArraySpec | None]
    """Gives the array's type and shape, or None if a dataset does not have the array."""
    from_ledger: Callable[[Header, Entry], NDArray[Any]] | None = None
    """Gives a value for each of a video's segments. If it is None, workers make the values."""
    is_by_row: bool = False
    """Whether `from_ledger` gives a value for each row instead."""


def _spec(dtype: str, **axes: int) -> ArraySpec:
    return ArraySpec(np.dtype(dtype), tuple(axes.values()), tuple(axes))


def _clips(header: Header) -> ArraySpec:
    recipe = Recipe.narrow(header.recipe)
    axes = tuple(_AXIS_NAMES[axis] for axis in recipe.layout)
    return ArraySpec(np.dtype(recipe.dtype), clip_shape(recipe), axes)


def _first_labels(_: Header, entry: Entry) -> NDArray[np.int64]:
    return np.array([labels[0] if labels else -1 for labels in entry.labels], np.int64)


def _multi_hot(header: Header, entry: Entry) -> NDArray[np.uint8]:
    hot = np.zeros((len(entry.labels), len(header.classes)), np.uint8)
    for segment, labels in enumerate(entry.labels):
        hot[segment, labels] = 1
    return hot


_VIDEO = RowArray(lambda _: _spec("<i8"), lambda _, entry: np.full(len(entry.labels), entry.id))

SCHEMA = {
    "labels": RowArray(lambda _: _spec("<i8"), _first_labels),
    "video": _VIDEO,
    "view": RowArray(lambda _: _spec("<i4", segment_clip_crop=3)),
    "frames": RowArray(lambda header: _spec("<i8", time=header.recipe.seq)),
    "times": RowArray(lambda header: _spec("<f8", time=header.recipe.seq)),
    "affine": RowArray(lambda header: _spec("<f4", time=header.recipe.seq, xy=2, xy1=3)),
    "box_affine": RowArray(lambda header: _spec("<f4", xy=2, xy1=3) if header.has_boxes else None),
    "multi_hot": RowArray(
        lambda h: _spec("u1", **{"class": len(h.classes)}) if h.multi_label else None, _multi_hot
    ),
    "clips": RowArray(_clips),
}
"""Arrays are published in this order. `clips` is last, since readers count its rows."""

CACHE_SCHEMA = {
    "video": _VIDEO,
    "frames": RowArray(lambda _: _spec("<i8")),
    "times": RowArray(lambda _: _spec("<f8")),
}
"""A frame may lie in several segments, so a cache's labels are in its ledger alone."""

SCAN_SCHEMA = {"video": _VIDEO, "frames": RowArray(lambda _: _spec("<i8"))}
"""A row is a whole video, and `frames` is how many it has."""


def _metadata(header: Header, entry: Entry) -> NDArray[Any]:
    lines = metadata_lines(entry, header.classes, multi_label=header.multi_label)
    return np.array([*lines], object)


CUT_SCHEMA = {
    "view": SCHEMA["view"],
    "frames": RowArray(lambda _: _spec("<i8", first_last=2)),
    "metadata": RowArray(lambda _: _spec("O"), _metadata, is_by_row=True),
}
"""Of these, a folder of cut videos has only the lines of its metadata outside its ledger."""

_SCHEMAS = {"convert": SCHEMA, "cache": CACHE_SCHEMA, "cut": CUT_SCHEMA, "scan": SCAN_SCHEMA}

FACTS = tuple(name for name, array in SCHEMA.items() if not array.from_ledger and name != "clips")
"""The small arrays that come with the clips. A row's facts share one checksum."""


def ledger_columns(header: Header, entry: Entry, facts: Columns) -> Columns:
    """The arrays that follow from the ledger, for the rows that have these facts."""
    segments = facts["view"][:, 0] if "view" in facts else np.zeros(len(facts["frames"]), int)
    return {
        name: array.from_ledger(header, entry)[slice(None) if array.is_by_row else segments]
        for name, array in header.schema.items()
        if array.from_ledger and array.spec(header)
    }


def fact_checksums(columns: Columns) -> Checksums:
    facts = [columns[name] for name in FACTS if name in columns]
    if not (count := len(facts[0])):
        return np.empty(0, np.uint32)
    rows = np.hstack([values.reshape(count, -1).view(np.uint8) for values in facts])
    return np.array([checksum(row) for row in rows], np.uint32)
