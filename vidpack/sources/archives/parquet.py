"""A Parquet file with videos in its rows, which is read like a compressed tar.

Its members are the videos, end to end, and a metadata.parquet that is made of its other columns.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, BinaryIO, NamedTuple

from vidpack.file import END_BYTES, fingerprint_of, fingerprint_of_ends
from vidpack.sources.archives.members import Member
from vidpack.sources.kinds import SYSTEM_FOLDERS, VIDEO_SUFFIXES, suffix_of

_OF_STORED_VIDEOS = b"vidpack.of_stored_videos"
_TABLE = "metadata.parquet"
_BUFFER_BYTES, _SIGNATURE_BYTES = 2**20, 12
_FAR_FOLDER = re.compile(r"\A(?:[./]|[^/]*:).*/")
"""The folder of a URL, of an absolute path, or of one that starts with a dot."""
_SIGNATURES = {
    "mp4": re.compile(rb"....ftyp(?!M4A |avif|hei[cx]|mif1)", re.DOTALL),
    "mkv": re.compile(rb"\x1a\x45\xdf\xa3"),
    "avi": re.compile(rb"RIFF....AVI ", re.DOTALL),
}


class _Cell(NamedTuple):
    row: int
    number: str
    """The row's number, and the file's place if the row has a list."""
    path: str
    data: bytes | None

    @property
    def name(self) -> str:
        return _FAR_FOLDER.sub("", self.path.replace("\\", "/"))

    def numbered_name(self, usual_suffix: str) -> str:
        own = suffix_of(self.path)
        return f"{self.number}.{own if own in VIDEO_SUFFIXES else usual_suffix}"


def features(schema: Any) -> dict[str, Any]:
    """The types of the columns, if Hugging Face's `datasets` wrote the file."""
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


def is_of_stored_videos(schema: Any) -> bool:
    """Whether this is the table that `parquet_members` makes of a file's other columns."""
    return _OF_STORED_VIDEOS in (schema.metadata or ())


def parquet_members(raw: BinaryIO, stop: threading.Event) -> Iterator[Member]:
    """Gives nothing for a table without videos."""
    file, offset = _opened(raw), 0
    columns = _video_columns(file)
    rows: list[int] = []
    paths: list[str] = []
    for column, suffix in columns.items():
        has_own_names = _has_own_names(file, column)
        for cell in _cells(file, column):
            if stop.is_set():
                raise CancelledError
            if cell.path or cell.data is not None:
                name = cell.name if has_own_names else cell.numbered_name(suffix)
                rows.append(cell.row)
                paths.append(f"{column}/{name}" if len(columns) > 1 else name)
            if (data := cell.data) is not None:
                whole = fingerprint_of(hashlib.sha256(data))
                ends = fingerprint_of_ends(len(data), data[:END_BYTES], data[-END_BYTES:])
                member = Member(paths[-1], len(data), offset, len(rows))
                yield member._replace(fingerprint=whole, partial_fingerprint=ends)
                offset += len(data)
    if offset:
        table = _other_columns(file, rows, paths)
        yield Member(_TABLE, len(table), offset, 0, text=table.decode("latin-1"))


def _opened(raw: BinaryIO) -> Any:
    import pyarrow.parquet

    # With a buffer, a page at a time is in memory, and not a whole row group.
    return pyarrow.parquet.ParquetFile(raw, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _field_names(column_type: Any) -> list[str]:
    import pyarrow

    return [each.name for each in column_type] if pyarrow.types.is_struct(column_type) else []


def _is_binary(column_type: Any) -> bool:
    return str(column_type) in ("binary", "large_binary", "binary_view")


def _holds_bytes(column_type: Any) -> bool:
    inner = (column_type.field(n).type for n in range(column_type.num_fields))
    return _is_binary(column_type) or any(map(_holds_bytes, inner))


def _is_list(column_type: Any) -> bool:
    return hasattr(column_type, "value_field")


def _cells(file: Any, column: str) -> Iterator[_Cell]:
    """The files in a column of bytes, of Hugging Face's {bytes, path}, or of lists of either."""
    batches = (
        batch
        for group in range(file.num_row_groups)
        for batch in file.iter_batches(1, [group], [column], use_threads=False)
    )
    for row, batch in enumerate(batches):
        yield from _files_in(row, batch.column(0)[0].as_py())


def _files_in(row: int, value: Any) -> Iterator[_Cell]:
    is_list = isinstance(value, list)
    for place, each in enumerate(value if is_list else [value]):
        own = each if isinstance(each, dict) else {"bytes": each}
        number = f"{row:06}_{place}" if is_list else f"{row:06}"
        yield _Cell(row, number, own.get("path") or "", own.get("bytes"))


def _declared_kind(feature: Any) -> str | None:
    """The type of a column, or of the items of its lists."""
    match feature:
        case [inner] | {"feature": inner}:
            return _declared_kind(inner)
        case {"_type": str(kind)}:
            return kind
    return None


def _video_columns(file: Any) -> dict[str, str]:
    """The columns that are declared as videos or begin with one, each with its usual suffix."""
    declared, columns = features(file.schema_arrow), {}
    for each in file.schema_arrow:
        kind = _declared_kind(declared.get(each.name))
        item = each.type.value_type if _is_list(each.type) else each.type
        has_files = _is_binary(item.field("bytes").type if "bytes" in _field_names(item) else item)
        if not has_files or kind not in (None, "Value", "Video"):
            continue
        if first := next((cell for cell in _cells(file, each.name) if cell.data), None):
            start = (first.data or b"")[:_SIGNATURE_BYTES]
            suffix = next((end for end, mark in _SIGNATURES.items() if mark.match(start)), None)
            if suffix or kind == "Video" or suffix_of(first.path) in VIDEO_SUFFIXES:
                columns[each.name] = suffix or "mp4"
    return columns


def _has_own_names(file: Any, column: str) -> bool:
    """Whether the files' names tell them apart. It reads the names without the files."""
    path_field = re.compile(rf"{re.escape(column)}(?:\.list\.\w+)?\.path")
    if not (fields := [each.path for each in file.schema if path_field.fullmatch(each.path)]):
        return False
    values = file.read(fields, use_threads=False).column(0).to_pylist()
    names = [cell.name for row, value in enumerate(values) for cell in _files_in(row, value)]
    are_videos = all(suffix_of(name) in VIDEO_SUFFIXES and not _is_hidden(name) for name in names)
    return are_videos and len(set(names)) == len(names)


def _is_hidden(name: str) -> bool:
    return any(not part or part[0] == "." or part in SYSTEM_FOLDERS for part in name.split("/"))


def _other_columns(file: Any, rows: Sequence[int], paths: Sequence[str]) -> bytes:
    """A Parquet table with a row for each video, whose column `path` names it."""
    import pyarrow.parquet

    schema = file.schema_arrow
    names = [each.name for each in schema if not _holds_bytes(each.type)]
    columns = [each.take(rows) for each in file.read(names, use_threads=False).columns]
    names = ["original_path" if name.casefold() == "path" else name for name in names]
    noted = json.dumps({"info": {"features": features(schema) | {"path": {}}}})
    notes = {b"huggingface": noted, _OF_STORED_VIDEOS: ""}
    table = pyarrow.table([paths, *columns], ["path", *names], metadata=notes)
    pyarrow.parquet.write_table(table, out := io.BytesIO(), compression="zstd")
    return out.getvalue()


class VideosEndToEnd(io.RawIOBase):
    """The stream in which the members' offsets count. Going back starts it again."""

    def __init__(self, raw: BinaryIO) -> None:
        self._file, self._position = _opened(raw), 0
        self._columns = _video_columns(self._file)
        self._rewind()

    def _rewind(self) -> None:
        cells = (cell for column in self._columns for cell in _cells(self._file, column))
        self._later = (cell.data for cell in cells if cell.data)
        self._start, self._video = 0, b""

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position)[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        """Stops at the end of a video."""
        if self._position < self._start:
            self._rewind()
        while self._position >= self._start + len(self._video):
            self._start, self._video = self._start + len(self._video), next(self._later, b"")
            if not self._video:
                return b""
        first = self._position - self._start
        data = self._video[first : None if count < 0 else first + count]
        self._position += len(data)
        return data
