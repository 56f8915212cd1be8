"""A table of any file type: its headings, its records, and the values that --keep carries."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from vidpack.errors import UsageError
from vidpack.labels.cells import Numbers
from vidpack.labels.names import column_name
from vidpack.labels.rows import Annotations, Kept, LineOrKey, fault, shown, some
from vidpack.labels.text import HEAD_LINES
from vidpack.recipe.extra import ALL, extended_extra, pack_extra
from vidpack.recipe.options import suggestion
from vidpack.storage import Location

Cells = Sequence[Any]
"""Text, and from JSON or Parquet also lists and objects of text. An absent value is ""."""
Records = Iterator[tuple[LineOrKey, Cells]]
Verbatim = Callable[[Sequence[int], Sequence[LineOrKey]], Iterator[list[Any]]]
"""Given some columns and the places of some records, yields the values as the file has them."""

T = TypeVar("T")
_MOST_COLUMNS_NAMED = 100


def column_numbers(count: int) -> list[str]:
    """The headings of a table that has no header."""
    return [str(number) for number in range(1, count + 1)]


class Table:
    def __init__(
        self,
        path: Location,
        headings: list[str],
        records: Records,
        verbatim: Verbatim,
        sep: str = "",
    ) -> None:
        first = list(itertools.islice(records, HEAD_LINES))
        self.path, self.headings, self._verbatim = path, headings, verbatim
        self.columns = [*map(column_name, headings)]
        self.head = [cells for _, cells in first]
        """The first records, to tell what a column holds. `records` starts with them too."""
        self.records: Iterable[tuple[LineOrKey, Cells]] = itertools.chain(first, records)
        self.numbers = Numbers(path, sep)
        self.separator = sep
        self.keep: Sequence[str] = ()
        self.class_names: dict[int | None, Sequence[str]] = {}
        """The names of the ids in a column, by its position, where the file declares them."""
        self.video_columns: list[str] = []
        """The columns that the file declares to hold videos."""
        self.is_of_stored_videos = False
        """Whether each row came with its video's bytes, so that it may describe a cut clip."""

    @property
    def is_numbered(self) -> bool:
        return self.headings == column_numbers(len(self.headings))

    @cached_property
    def kept(self) -> dict[str, int]:
        """The columns that --keep names. Its other names may be in the files beside the videos."""
        found = (n for n in self.keep if n in self.headings or self.has(column_name(n) or n))
        return {name: self.position_of(name) for name in found if name != ALL}

    def has(self, *names: str) -> bool:
        return all(name in self.columns for name in names)

    def find(self, *names: str) -> int | None:
        """The position of the first of `names` that is a column."""
        for name in names:
            if self.columns.count(name) > 1:
                raise UsageError(f"{self.path} has two columns named {name!r}; rename one")
            if name in self.columns:
                return self.columns.index(name)
        return None

    def require(self, *names: str) -> int:
        if (position := self.find(*names)) is None:
            there = some(self.headings, _MOST_COLUMNS_NAMED)
            mend = "rename one, or give --column or another --labels-format"
            raise UsageError(f"{self.path} has no {names[0]!r} column, only {there}; {mend}")
        return position

    def position_of(self, name: str) -> int:
        """Finds a column that the user names: by its exact heading, or else loosely."""
        found = [at for at, heading in enumerate(self.headings) if heading == name]
        if not found and (plain := column_name(name)):
            found = [at for at, column in enumerate(self.columns) if column == plain]
        if len(found) > 1:
            raise UsageError(f"{self.path} has two columns named {shown(name)}; rename one")
        if found:
            return found[0]
        there = f"its columns go by name: {some(self.headings, _MOST_COLUMNS_NAMED)}"
        if self.is_numbered:
            there = f"it has no header, so its columns go by number, 1 to {len(self.headings)}"
        hint = suggestion(name, self.headings)
        raise UsageError(f"{self.path} has no column {shown(name)}{hint}; {there}")

    def sample(self, position: int) -> list[str]:
        """The first texts of a column, without the empty ones."""
        cells = (record[position] for record in self.head)
        return [cell for cell in cells if cell and isinstance(cell, str)]

    def unread(self, used: Collection[int | None]) -> list[str]:
        """The columns that are neither used nor named by --keep."""
        taken = {*used, *self.kept.values()}
        return [name for at, name in enumerate(self.columns) if name and at not in taken]

    def read(self, rows_of: Callable[[LineOrKey, Cells], Iterable[T]]) -> list[T]:
        """Turns every record into rows, and adds the file and line to any error."""
        rows: list[T] = []
        for place, cells in self.records:
            try:
                rows += rows_of(place, cells)
            except UsageError as error:
                raise fault(self.path, place, error) from None
        self.numbers.check()
        return rows

    def add_kept_values(self, annotations: Annotations) -> None:
        """Gives the rows that were read from this table the values that --keep asks for."""
        positions, rows = dict(self.kept), annotations.rows
        taken = {*annotations.used, *positions.values()}
        spare = [name for at, name in enumerate(self.headings) if name and at not in taken]
        if ALL in self.keep:
            positions, spare = positions | {name: self.position_of(name) for name in spare}, []
        annotations.kept = Kept([*positions], spare, [*filter(None, self.headings)])
        if not positions:
            return
        places = list(dict.fromkeys(row.place for row in rows))
        found, extra = self._verbatim([*positions.values()], places), {}
        for place in places:
            try:
                extra[place] = pack_extra(dict(zip(positions, next(found), strict=True)))
            except UsageError:
                raise
            except (TypeError, ValueError, RecursionError) as error:
                raise fault(self.path, place, f"{error}; leave that column out of --keep") from None
        rows[:] = [row._replace(extra=extended_extra(row.extra, extra[row.place])) for row in rows]
