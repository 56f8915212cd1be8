"""Reads a Parquet file as a table, with the same cells as it would have in JSON."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from vidpack.errors import UsageError
from vidpack.labels.cells import is_stored_file
from vidpack.labels.rows import LineOrKey
from vidpack.labels.table import Records, Table
from vidpack.sources.archives.parquet import features, is_of_stored_videos
from vidpack.storage import Location

_SIGNATURE = b"PAR1"
_BATCH_ROWS = 4096


def is_parquet(path: Location) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(len(_SIGNATURE) + 1)
            # A text file may start with a video that is called PAR1.
            return start[:-1] == _SIGNATURE and start[-1:] < b" " and not start[-1:].isspace()
    return False


def parquet_table(path: Location) -> Table:
    with _opened(path) as file:
        schema = file.schema_arrow
    names, declared = schema.names, features(schema)
    table = Table(path, names, _records(path), functools.partial(_verbatim, path, names))
    table.is_of_stored_videos = is_of_stored_videos(schema)
    for position, name in enumerate(names):
        match declared.get(name):
            case {"_type": "Video"}:
                table.video_columns.append(table.columns[position])
            case (
                {"names": [*classes]} | {"feature": {"names": [*classes]}} | [{"names": [*classes]}]
            ):
                table.class_names[position] = classes
    return table


@contextlib.contextmanager
def _opened(path: Location) -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError:
        mend = "install it with pip install 'vidpack[parquet]', or save the table as CSV"
        raise UsageError(f"{path} is a Parquet file, which needs pyarrow; {mend}") from None
    with _faults_of(path), path.open("rb") as stream:
        yield pyarrow.parquet.ParquetFile(stream)


def _verbatim(
    path: Location, names: list[str], positions: Sequence[int], places: Sequence[LineOrKey]
) -> Iterator[list[Any]]:
    wanted, columns = set(places), []
    with _opened(path) as file:
        for name in (names[at] for at in positions):
            try:
                columns.append(file.read([name]).column(name).to_pylist())
            except (ValueError, OverflowError) as error:
                cause = f"{path} has a value under {name!r} that Python can't hold ({error})"
                raise UsageError(f"{cause}; leave that column out of --keep") from None
    rows = enumerate(zip(*columns, strict=True), 1)
    return (list(values) for number, values in rows if f"row {number}" in wanted)


@contextlib.contextmanager
def _faults_of(path: Location) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} can't be read as Parquet ({error}); save it again") from None


def _records(path: Location) -> Records:
    numbers = itertools.count(1)
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, columns=_without_bytes(file.schema_arrow)):
            column = functools.cache(functools.partial(_column, path, batch))
            for row in range(batch.num_rows):
                yield f"row {next(numbers)}", _Record(column, row, batch.num_columns)


def _without_bytes(schema: Any) -> list[str] | None:
    """The columns to read, so that of a stored file only the path is read. None for all."""
    names = [f"{each.name}.path" if _holds_files(each.type) else each.name for each in schema]
    return names if names != schema.names and len(set(names)) == len(names) else None


def _holds_files(column_type: Any) -> bool:
    import pyarrow

    return pyarrow.types.is_struct(column_type) and is_stored_file(f.name for f in column_type)


class _Record(Sequence[Any]):
    """Converts only the columns that are asked for: others may hold embeddings or whole videos."""

    def __init__(self, column: Callable[[int], list[Any]], row: int, width: int) -> None:
        self._column, self._row, self._width = column, row, width

    def __len__(self) -> int:
        return self._width

    def __getitem__(self, at: Any) -> Any:
        return self._column(at)[self._row]


def _column(path: Location, batch: Any, position: int) -> list[Any]:
    import pyarrow

    values = batch.column(position)
    with _faults_of(path):
        if _holds_files(values.type):
            values = values.flatten()[values.type.get_field_index("path")]
        # Arrow spells a float32 as 0.1, where Python would make it 0.10000000149.
        if pyarrow.types.is_floating(values.type) or pyarrow.types.is_timestamp(values.type):
            texts = values.cast(pyarrow.string()).to_pylist()
            return ["" if text in (None, "nan") else text for text in texts]
        if pyarrow.types.is_duration(values.type):
            values = values.cast(pyarrow.duration("us"), safe=False)
        return [_cell(value) for value in values.to_pylist()]


def _cell(value: Any) -> Any:
    match value:
        case str():
            return value.strip()
        case None:
            return ""
        case bool():
            return str(value).lower()
        case list():
            return [_cell(item) for item in value]
        case dict():
            return {key: _cell(item) for key, item in value.items()}
        case bytes():
            return value.decode(errors="surrogateescape")
        case timedelta():
            return f"{value.total_seconds():.6f}"
    return str(value)
