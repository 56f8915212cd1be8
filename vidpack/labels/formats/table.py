"""The reader of plain tables, whose columns get their roles from --column or from their names."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from vidpack.errors import UsageError
from vidpack.labels.advice import label_doubts, mostly, region_doubts, time_doubts
from vidpack.labels.cells import (
    coordinates,
    labels_of,
    name_of,
    text_of,
    with_class_names,
    with_vectors_as_ids,
)
from vidpack.labels.classes import class_number, numbering_from
from vidpack.labels.columns import END_FRAME, START_FRAME, split_role, usual_roles
from vidpack.labels.label_file import LabelFile
from vidpack.labels.names import STANDARD_SPLITS, VIDEO_SUFFIX, split_key, video_stem
from vidpack.labels.options import BOXES, POINTS, Roles, numbered_point_roles
from vidpack.labels.rows import Annotations, Doubt, LabelRow, LineOrKey, fault, shown, some
from vidpack.labels.situation import UndecidedError
from vidpack.labels.splits import Listing
from vidpack.labels.table import Cells, Table
from vidpack.recipe.affine import fit_points
from vidpack.recipe.segment import Box, PointPair
from vidpack.storage import Location

_OF_ANOTHER_VIDEO = re.compile(r"orig|source|parent|raw|preview|thumb")
_OF_THE_VIDEO = re.compile(r"((video|vid|clip|media|file|mp4|url|uri|link|path|name)_?)+")

_FIT_BATCH = 4096
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)


def read_table(file: LabelFile) -> Annotations:
    table = file.table
    if named := {role: table.position_of(name) for role, name in file.options.columns.items()}:
        if "path" not in named:
            mend = f"add --column path=NAME, with one of {some(table.headings)}"
            raise UsageError(f"{file.path}: --column gives no path, and none is guessed; {mend}")
        # A split column is read even if it is not named, so that splits are never mixed unawares.
        annotations = read_records(file, split_role(table, named.values()) | named)
        return replace(annotations, used=set(named.values()))
    roles = usual_roles(table, file.warnings)
    first, roles["path"] = roles["path"], _path_column(table, roles["path"], file.videos)
    if table.is_of_stored_videos:
        roles = _without_times(table, roles)
    annotations = read_records(file, roles, notes_frames=not table.is_of_stored_videos)
    unread = table.unread({*annotations.used, first})
    for doubts in (label_doubts, time_doubts, region_doubts):
        file.warnings.extend(doubts(table, roles, unread))
    return annotations


def _without_times(table: Table, roles: Roles) -> Roles:
    """A stored clip's times often tell where it was cut from, so the user says what they are."""
    times = {role: at for role, at in roles.items() if role.startswith(("start", "end", "dur"))}
    if not set(times.values()) <= set(table.kept.values()):
        names = [table.headings[at] for at in times.values()]
        keep = shlex.quote(",".join(dict.fromkeys([*table.keep, *names])))
        cut = (shlex.quote(f"{role}={table.headings[at]}") for role, at in roles.items())
        raise UndecidedError(
            f"{table.path}: {some(names)} may be times in the stored videos, or in the films that "
            f"they were cut from; give --keep {keep} to take the videos whole, or cut them with "
            f"--column {' --column '.join(cut)}"
        )
    return {role: at for role, at in roles.items() if role not in times}


def _path_column(table: Table, path: int, videos: Listing) -> int:
    """Chooses between ids at `path` and another column's file names, if those are under INPUT."""
    samples = enumerate(map(table.sample, range(len(table.columns))))
    with_files = [at for at, cells in samples if mostly(VIDEO_SUFFIX.search, cells)]
    if table.columns[path] == "path" or path in with_files or not with_files:
        return path
    table.records = list(table.records)
    rival, present = with_files[0], set(map(video_stem, videos.paths))
    chosen, other = table.columns[path], table.columns[rival]
    pairs = [(at, str(cells[path]), str(cells[rival])) for at, cells in table.records]
    # 'id' and 'name' often number or describe a row, whereas 'video_id' can only mean the video.
    gives_way = chosen in ("id", "name") and not _OF_ANOTHER_VIDEO.search(other)
    # If the ids name videos too, a column such as 'mask' or 'depth' holds their companions.
    if any(video_stem(own) in present for _, own, _ in pairs):
        gives_way = gives_way and bool(_OF_THE_VIDEO.fullmatch(other))
    for place, own, name in pairs:
        if video_stem(name) in present and video_stem(name) != video_stem(own):
            if gives_way:
                return rival
            either = f"{shown(own)} under {chosen!r} or {shown(name)} under {other!r}"
            raise fault(table.path, place, f"the video could be {either}; call one 'path'")
    return path


def read_records(file: LabelFile, roles: Roles, *, notes_frames: bool = False) -> Annotations:
    """`notes_frames` also reads any columns that give the times again as frame numbers."""
    reader = _RowReader(file.table, roles, notes_frames)
    rows = file.table.read(reader.rows_of)
    _check_fits(file.path, rows)
    if reader.flags and not _are_split_by(reader.flags, file, rows):
        rows = [row._replace(split="") for row in rows]
    if numbering := numbering_from(file.path, reader.numbered):
        annotations = Annotations(rows, numbering)
    elif names := file.table.class_names.get(reader.label):
        annotations = with_class_names(file.path, rows, names)
    else:
        annotations = with_vectors_as_ids(file.path, rows, file.warnings)
    return replace(annotations, used={*roles.values(), *reader.flags})


def frame_noter(table: Table) -> Callable[[LabelRow, Cells], LabelRow] | None:
    """Makes a function that notes a row's times as frame numbers too, if columns give those.

    Only frame folders need them, so a time that lacks its frame number is no error here.
    """
    first, last = table.find(*START_FRAME), table.find(*END_FRAME)
    if first is None or last is None:
        return None
    includes_last = table.columns[last] == "last_frame"

    def with_frames(row: LabelRow, cells: Cells) -> LabelRow:
        start, stop = class_number(str(cells[first])), class_number(str(cells[last]))
        lacks_one = (start is None and row.start) or (stop is None and row.end is not None)
        if lacks_one or (start or 0) < 0:
            return row
        return row._replace(frames=(start, None if stop is None else max(stop + includes_last, 0)))

    return with_frames


class _RowReader:
    def __init__(self, table: Table, roles: Roles, notes_frames: bool) -> None:
        def first(*names: str) -> int | None:
            return next((roles[role] for role in names if role in roles), None)

        def all_of(ways: Iterable[Sequence[str]]) -> list[int]:
            return [roles[role] for way in ways for role in way if role in roles]

        self._at, self._numbers = roles, table.numbers
        self._with_frames = frame_noter(table) if notes_frames else None
        self.label = first("label", "labels", "label_id")
        self._label_id = None if first("label", "labels") is None else first("label_id")
        self._times = [first(role, f"{role}_ms") for role in ("start", "end", "duration")]
        self._in_milliseconds = {at for role, at in roles.items() if role.endswith("_ms")}
        self._frame_bounds = first("start_frame"), first("end_frame", "last_frame")
        self._box_columns = all_of(BOXES)
        self._point_columns = all_of([*POINTS, numbered_point_roles(roles)])
        self.flags = {} if "split" in roles else _split_flags(table, roles)
        self.numbered: dict[tuple[int, str], LineOrKey] = {}
        """Each pair of an id and a class name, with the first row that has it."""

    def rows_of(self, place: LineOrKey, cells: Cells) -> tuple[LabelRow]:
        label = "" if self.label is None else cells[self.label]
        labels = labels_of(label, commas_separate="labels" in self._at)
        if self._label_id is not None:
            self._note_ids(place, labels, cells[self._label_id])
        start, end, duration = [self._time(place, cells, at) for at in self._times]
        if duration is not None:
            end = (start or 0) + duration
        box = self._box(place, cells) if self._box_columns else None
        points = self._points(place, cells) if self._point_columns else None
        if box and points:
            raise UsageError("the row has both a box and point pairs; keep one")
        split = text_of(cells[self._at["split"]]) if "split" in self._at else ""
        split = _flagged_split(self.flags, cells) if self.flags else split
        name, frames = name_of(cells[self._at["path"]]), self._frames(place, cells)
        row = LabelRow(place, name, labels, split, start, end, box, points, *frames)
        return (self._with_frames(row, cells) if self._with_frames else row,)

    def _frames(self, place: LineOrKey, cells: Cells) -> tuple[int | None, int | None]:
        first, last = self._frame_bounds
        start = None if first is None else self._numbers.frame(cells[first], place)
        end = None if last is None else self._numbers.frame(cells[last], place)
        stop = None if end is None else end + ("last_frame" in self._at)
        if stop is not None and stop <= (start or 0):
            mend = "correct them, or give an end that belongs to the segment as last_frame"
            raise UsageError(f"no frame lies from frame {start or 0} to frame {end}; {mend}")
        return start, stop

    def _time(self, place: LineOrKey, cells: Cells, position: int | None) -> Fraction | None:
        if position is None:
            return None
        value = self._numbers.time(cells[position], place)
        is_in_ms = position in self._in_milliseconds and ":" not in cells[position]
        return value / 1000 if value and is_in_ms else value

    def _note_ids(self, place: LineOrKey, names: tuple[str, ...], cell: Any) -> None:
        ids = [class_number(text) for text in labels_of(cell, commas_separate=True)]
        numbers = [number for number in ids if number is not None and number >= 0]
        if None in ids or len(numbers) != len(names):
            raise UsageError(
                f"the labels {shown(list(names))} don't pair up with the ids {shown(cell)}; "
                "give a whole number for each, or remove one of the two columns"
            )
        for pair in zip(numbers, names, strict=True):
            self.numbered.setdefault(pair, place)

    def _box(self, place: LineOrKey, cells: Cells) -> Box | None:
        (values,) = self._lists(place, cells, self._box_columns, lambda counts: counts == [4])
        if not values:
            return None
        if len(values) != 4:
            raise UsageError(f"the box has {len(values)} numbers; give four, or none")
        left, top, right, bottom = values
        if "w" in self._at or "box_xywh" in self._at:
            right, bottom = left + right, top + bottom
        box = (left, top, right, bottom)
        if right <= max(left, 0) or bottom <= max(top, 0):
            raise UsageError(f"the box {box} holds no pixels; give left, top, right, bottom")
        if max(values) <= 1:
            raise UsageError(f"the box {box} seems to be in fractions of the picture; give pixels")
        return box

    def _points(self, place: LineOrKey, cells: Cells) -> tuple[PointPair, ...] | None:
        if not any(lists := self._lists(place, cells, self._point_columns, _are_pairs)):
            return None
        if not _are_pairs(counts := [*map(len, lists)]):
            cause = f"the points have {' and '.join(map(str, counts))} numbers"
            raise UsageError(f"{cause}; a fit needs three point pairs or more, each x, y, x, y")
        step = 4 // len(lists)
        return tuple(zip(*(each[at::step] for each in lists for at in range(step)), strict=True))

    def _lists(
        self, place: LineOrKey, cells: Cells, at: Sequence[int], fits: Callable[[list[int]], bool]
    ) -> list[list[float]]:
        """One or two columns each hold a list of numbers. More columns make one list together."""
        own = [cells[position] for position in at]
        lists = [own] if len(at) > 2 else coordinates(own, fits)
        while len(at) > 2 and own and own[-1] == "":
            own.pop()
        return [[float(self._numbers.number(text, place)) for text in texts] for texts in lists]


def _are_pairs(counts: list[int]) -> bool:
    return len(set(counts)) == 1 and sum(counts) % 4 == 0 and sum(counts) >= 12


def _check_fits(path: Location, rows: Sequence[LabelRow]) -> None:
    """Fits the point pairs in batches, because a large file would take minutes row by row."""

    def check(batch: Sequence[LabelRow]) -> None:
        pairs = np.array([row.points for row in batch])
        try:
            fit_points(pairs[..., :2], pairs[..., 2:])
        except UsageError as error:
            if len(batch) == 1:
                raise fault(path, batch[0].place, error) from None
            for row in batch:
                check([row])

    for count in {len(row.points) for row in rows if row.points}:
        alike = [row for row in rows if row.points and len(row.points) == count]
        for first in range(0, len(alike), _FIT_BATCH):
            check(alike[first : first + _FIT_BATCH])


def _split_flags(table: Table, roles: Roles) -> dict[int, str]:
    """The columns such as is_train, each with its split."""
    return {
        position: split
        for position, name in enumerate(table.columns)
        if name.startswith("is_")
        and position not in roles.values()
        and (split := split_key(name.removeprefix("is_"))) in STANDARD_SPLITS
        and all(value.casefold() in _TRUTH for value in table.sample(position)[:1])
    }


def _flagged_split(flags: dict[int, str], cells: Cells) -> str:
    texts = {at: text.casefold() for at in flags if (text := text_of(cells[at]))}
    if odd := [text for text in texts.values() if text not in _TRUTH]:
        raise UsageError(f"{some(odd)} stands where a split is marked; write true or false")
    marked = [flags[at] for at, text in texts.items() if _TRUTH[text]]
    if len(marked) > 1:
        raise UsageError(f"the row is marked as each of {some(marked)}; mark one split")
    unmarked = "train" if "train" not in flags.values() else "test" if len(flags) == 1 else ""
    return marked[0] if marked else unmarked if texts else ""


def _are_split_by(flags: dict[int, str], file: LabelFile, rows: list[LabelRow]) -> bool:
    """fastai's test.csv has is_valid false throughout, which doesn't make it the training set."""
    counts, names = Counter(row.split for row in rows), [file.table.columns[at] for at in flags]
    if len(counts) > 1 and names == ["is_valid"] and counts["val"] > 2 * counts["train"]:
        if flags.keys() & file.table.kept.values():
            return False
        cause = f"{file.path}: most rows have 'is_valid', so it may mean usable"
        mend = "name it 'is_val' if it marks a split, and otherwise give --keep is_valid"
        file.warnings.append(Doubt(f"{cause}; {mend}"))
    return len(counts) > 1
