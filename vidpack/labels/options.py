"""The options that say how videos are labelled, and the roles that --column can give."""

import codecs
import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from vidpack.errors import UsageError
from vidpack.recipe.fields import LABELS
from vidpack.recipe.options import (
    FILE,
    SWITCH,
    TEXT,
    Kind,
    Remembered,
    choice,
    flag,
    option,
    options_of,
    require,
    suggestion,
    to_float,
)
from vidpack.text import check_encoding

Roles = dict[str, int]
"""The position of the column that has each role."""

CORNERS, CORNER_AND_SIZE = ("x1", "y1", "x2", "y2"), ("x", "y", "w", "h")
BOXES = (CORNERS, CORNER_AND_SIZE, ("box",), ("box_xywh",))
POINTS = (("points",), ("src_points", "dst_points"))
_POINT_PARTS = ("src_x", "src_y", "dst_x", "dst_y")
_NUMBERED_POINT = re.compile(r"(?:src|dst)_[xy]([0-9]+)")

# For each fact, the alternative ways to give it. Each way lists the roles that it needs.
_WAYS = (
    (("label",), ("labels",)),
    (("start",), ("start_ms",), ("start_frame",)),
    (("end",), ("end_ms",), ("duration",), ("duration_ms",), ("end_frame",), ("last_frame",)),
    BOXES,
    POINTS,
)
ROLES = (
    *("path", "label_id", "split"),
    *(role for ways in _WAYS for way in ways for role in way),
)


def columns_by_role(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for role, name in pairs:
        if role not in ROLES and not _NUMBERED_POINT.fullmatch(role):
            swapped = f" (did you mean {name}={role}?)" if name in ROLES else ""
            hint = suggestion(role, ROLES) or swapped
            raise UsageError(f"--column has no role {role!r}{hint}; give one of {', '.join(ROLES)}")
        if columns.setdefault(role, name) != name:
            raise UsageError(
                f"--column gives {role} twice, as {columns[role]!r} and as {name!r}; keep one"
            )
    numbered = numbered_point_roles(columns)
    for ways in (*_WAYS, (*POINTS, numbered)):
        _require_one_whole_way(columns, ways)
    if "start_frame" in columns and columns.keys() & {"duration", "duration_ms"}:
        raise UsageError("--column can't add a duration to start_frame; give end_frame")
    return columns


def numbered_point_roles(roles: Iterable[str]) -> tuple[str, ...]:
    """Completes roles such as src_x1 to all four roles of their point pair."""
    numbers = {match[1] for match in map(_NUMBERED_POINT.fullmatch, roles) if match}
    return tuple(part + number for number in sorted(numbers, key=int) for part in _POINT_PARTS)


def _require_one_whole_way(given: Collection[str], ways: Iterable[tuple[str, ...]]) -> None:
    taken = {way: own[0] for way in ways if (own := [role for role in way if role in given])}
    if len(taken) > 1:
        raise UsageError("--column gives both {} and {}; keep one".format(*taken.values()))
    for way, role in taken.items():
        if lacking := [other for other in way if other not in given]:
            raise UsageError(f"--column gives {role} without {', '.join(lacking)}; give them all")


def _columns(value: Any) -> tuple[tuple[str, str], ...]:
    if isinstance(value, Mapping):
        value = [f"{role}={TEXT.convert(name)}" for role, name in value.items()]
    texts = map(TEXT.convert, [value] if isinstance(value, str) else value)
    pairs = [text.split("=", 1) for text in texts]
    columns = tuple((role.strip().lower().replace("-", "_"), name.strip()) for role, name in pairs)
    require(all(map(all, columns)))
    return columns


def _names(value: Any) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str | int) else list(value)
    require(all(type(text) in (str, int) for text in texts))
    names = (name.strip() for text in texts for name in str(text).split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def _encoding(value: Any) -> str:
    check_encoding(value)
    return codecs.lookup(value).name


def _score(value: Any) -> float:
    require(0 <= to_float(value) <= 1)
    return to_float(value)


@dataclass(frozen=True)
class LabelOptions:
    labels: str | None = option(
        None,
        FILE,
        LABELS,
        "A label file, or HMDB51's folder of lists. Without one, a class is a folder's name.",
    )
    labels_format: str | None = option(
        None,
        Kind(lambda value: TEXT.convert(value).lower(), "a name, such as kinetics", "NAME"),
        LABELS,
        "Settles what the label file is, such as table, list, kinetics-untrimmed or ava.",
        remembered=Remembered(per_label_file=True),
    )
    column: tuple[tuple[str, str], ...] = option(
        (),
        Kind(_columns, "a role and a column, such as path=video or label=2", "ROLE=NAME", True),
        LABELS,
        "The column, by name or by number from 1, that holds the path, label, split, start, end, "
        "start_frame, end_frame, box and so on. May be repeated.",
        remembered=Remembered(dict, per_label_file=True, key="columns"),
    )
    strip_prefix: str | None = option(
        None,
        Kind(os.fsdecode, "text", "TEXT"),
        LABELS,
        "Take this off the front of each row's path.",
        remembered=Remembered(per_label_file=True),
    )
    time_offset: float | None = option(
        None,
        Kind(to_float, "a number of seconds, such as 900", "SECONDS"),
        LABELS,
        "Take this off every time in the label file: 900 for AVA's usual cuts.",
        remembered=Remembered(per_label_file=True, cleared_by="0"),
    )
    min_score: float | None = option(
        None,
        Kind(_score, "a number from 0 to 1", "SCORE"),
        LABELS,
        "Leave out AVA's detected boxes that score less; 0.8 by default.",
        remembered=Remembered(per_label_file=True, keeps_zero=True),
    )
    encoding: str | None = option(
        None,
        Kind(_encoding, "the name of a text encoding, such as cp1252 or shift_jis", "NAME"),
        LABELS,
        "Of label files, captions and names in a zip that are not UTF-8. Detected by default.",
        remembered=Remembered(),
    )
    keep: tuple[str, ...] | None = option(
        None,
        Kind(_names, "names such as caption,score, or all", "NAME,...|all", repeats=True),
        LABELS,
        "Carry these columns to each row unchanged. A video's .txt file counts as text, and "
        "its .json file as its keys.",
        remembered=Remembered(list),
    )
    no_labels: bool = option(
        False, SWITCH, LABELS, "Folders are not classes.", remembered=Remembered()
    )
    class_folder: str | None = option(
        None,
        choice("top", "parent"),
        LABELS,
        "Which folder names a video's class: the top one, or the one that holds it (the default).",
        remembered=Remembered(),
    )
    classes: str | None = option(
        None, FILE, LABELS, "A label map, or another dataset, that fixes the class ids."
    )
    shots: str | None = option(
        None,
        replace(FILE, metavar="SCAN|CSV"),
        LABELS,
        "Use only the kept shots of this scan, or of an edited copy of its shots.csv, each "
        "without its black bars.",
    )

    @property
    def columns(self) -> dict[str, str]:
        """The name or number of the column that --column gives each role."""
        return columns_by_role(self.column)

    def flags(self, names: Iterable[str]) -> str:
        """Those of the named options that are set, as they are typed in a shell."""
        words = []
        for name in names:
            value = LABEL_FILE_OPTIONS[name].saved(getattr(self, name))
            if isinstance(value, dict):
                words += [word for pair in value.items() for word in (flag(name), "=".join(pair))]
            elif value is not None:
                words += [flag(name), value if isinstance(value, str) else f"{value:.15g}"]
        return shlex.join(words)


LABEL_OPTIONS = options_of(LabelOptions)
LABEL_FILE_OPTIONS = {
    name: each.remembered
    for name, each in LABEL_OPTIONS.items()
    if each.remembered and each.remembered.per_label_file
}
"""The options that say how one label file is read."""
