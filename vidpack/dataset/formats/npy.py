"""Shards of .npy files. A shard grows at its end, and a new header then publishes the rows."""

import bisect
import contextlib
import itertools
import json
import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from vidpack.dataset import files
from vidpack.dataset.files import PRIVATE, read_into, read_json, sync, write_into
from vidpack.dataset.ledger import LEDGER, ORIGIN
from vidpack.dataset.schema import SCHEMA, ArraySpec, Columns, Header, stored_header
from vidpack.dataset.staging import ClipLocation, StagedClips
from vidpack.dataset.store import BEYOND_REPAIR, CHECKSUMS, Fault, Store
from vidpack.errors import DatasetError, UsageError, VidpackError
from vidpack.paths import on_disk
from vidpack.storage import Location

MANIFEST = "manifest.json"
BESIDE_THE_ARRAYS = f"{MANIFEST}|{LEDGER}|{CHECKSUMS}|{ORIGIN}"
HEADER_BYTES = 128
_SHARD_NAME = re.compile(rf"({'|'.join(SCHEMA)})-(\d{{5}})\.npy")
SHARD_BYTES, MOST_SHARDS = 10**9, 100_000
_JOURNAL = f"{PRIVATE}manifest"


class NpyFile(NamedTuple):
    """A .npy file whose header has a fixed length, so that it can grow in place."""

    path: Location
    spec: ArraySpec

    def offset(self, row: int) -> int:
        return HEADER_BYTES + row * self.spec.row_bytes

    def stated_rows(self) -> int:
        """The rows that its header promises, or -1 if that is not the header it should be."""
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            header = file.read(HEADER_BYTES)
            stated = re.search(rb"'shape': \((\d+),", header)
            if stated and header == npy_header(self.spec, int(stated[1])):
                return int(stated[1])
        return -1

    def holds(self, rows: int) -> bool:
        """Whether it states at least so many rows, and has them."""
        return self.stated_rows() >= rows >= 0 and self.path.stat().st_size >= self.offset(rows)

    def trim(self, rows: int) -> None:
        # In a hard-linked copy of the dataset, the surplus bytes may be committed rows.
        if self.path.stat().st_size > self.offset(rows) and not files.is_shared(self.path):
            os.truncate(on_disk(self.path), self.offset(rows))


class ManifestStore(Store):
    """Shards of any length, which a manifest lists."""

    marker = MANIFEST

    def _count(self, shards: Sequence[int]) -> None:
        self.shards, self._firsts = list(shards), [0, *itertools.accumulate(shards)]
        self.rows = self._firsts[-1]

    def _shard_of(self, row: int) -> int:
        return bisect.bisect_right(self._firsts, row) - 1

    def _shard_range(self, number: int) -> range:
        return range(self._firsts[number], self._firsts[number + 1])

    def _write_manifest(self, name: str, layout: dict[str, Any]) -> None:
        # Every commit writes this, and json is several times slower when it indents.
        items = (self.header.attributes() | layout).items()
        text = ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in items)
        files.replace_files({self.folder / name: f"{{\n{text}\n}}\n".encode()}, self.folder)


class NamedStore(ManifestStore):
    """A format that its manifest names. That of npy shards names none."""

    format: ClassVar[str]

    @classmethod
    @abstractmethod
    def telltale_files(cls) -> Sequence[str]:
        """The files that show the format if the manifest is damaged."""

    @classmethod
    def claims(cls, folder: Location) -> bool:
        if not super().claims(folder):
            return False
        try:
            return bool(files.read_json(folder / MANIFEST)["format"] == cls.format)
        except (DatasetError, LookupError, TypeError):
            return all((folder / name).exists() for name in cls.telltale_files())


class NpyStore(ManifestStore):
    suffix = "-npy"
    own_files = re.compile(f"{_SHARD_NAME.pattern}|{BESIDE_THE_ARRAYS}")
    stager = StagedClips

    def __init__(self, folder: Location, header: Header, shards: Sequence[int] = (0,)) -> None:
        super().__init__(folder, header)
        self._count(shards)
        self._written = list(shards)

    @classmethod
    def configured(cls, header: Header, shard_size: float | None, *, is_new: bool) -> Header:
        if header.compress != "none":
            raise UsageError("--compress is for Zarr: drop it, or drop --format npy")
        if not (is_new or shard_size):
            return header
        rows = int(shard_size or SHARD_BYTES) // cls.row_bytes(header)
        return replace(header, shard_rows=max(rows, 1))

    @classmethod
    def open(cls, folder: Location) -> "NpyStore":
        manifest = read_json(folder / MANIFEST, BEYOND_REPAIR)
        layout = {name: manifest[name] for name in ("multi_label", "shard_rows")}
        return cls(folder, stored_header(folder, "npy", manifest, **layout), _shard_rows(manifest))

    def create(self) -> None:
        empty = (self._file(name, 0) for name in self.arrays)
        files.replace_files({path: npy_header(spec, 0) for path, spec in empty}, self.folder)
        self.write_header()

    def write_header(self) -> None:
        self._write_manifest(MANIFEST, self._layout(self.shards))

    def shard_contents(self, file: Location) -> tuple[str, range]:
        name, number = file.stem.split("-")
        if name not in self.arrays or int(number) >= len(self.shards):
            raise DatasetError(
                f"{file} is not in its dataset's manifest, and would mislead a plain reader: "
                "move it out of the folder"
            )
        return name, self._shard_range(int(number))

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        out, row = self.arrays[name].empty(stop - start), start
        while row < stop:
            number, path, offset = self._locate(name, row)
            until = min(stop, self._firsts[number + 1])
            read_into(path, out[row - start : until - start], offset)
            row = until
        return out

    def read_clip(self, row: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
        out = self.arrays["clips"].empty(1) if out is None else out
        _, path, offset = self._locate("clips", row)
        read_into(path, out, offset)
        return out

    def locate_clips(self, start: int, stop: int) -> list[ClipLocation]:
        clips = []
        for number, path, offset in (self._locate("clips", row) for row in range(start, stop)):
            is_linkable = offset == HEADER_BYTES and self._is_whole("clips", number)
            clips.append(ClipLocation(path, False, offset, self.shards[number] * is_linkable))
        return clips

    def clip_files(self) -> Iterator[tuple[range, str]]:
        for number, rows in enumerate(self.shards):
            if rows:
                yield self._shard_range(number), str(self._file("clips", number).path)

    def _extend(self, clips: Sequence[ClipLocation], columns: Columns) -> None:
        last = len(self.shards) - 1
        if not all(self._is_whole(name, last) for name in self.arrays):
            raise DatasetError(f"shard {last} of {self.folder} is damaged")
        shards, done = self._written, 0
        # A shard that is hard-linked elsewhere must not change. A new one is cheaper than a copy.
        is_closed = files.is_shared(self._file("clips", last).path)
        while done < len(clips):
            count = linked = whole_file_at(clips, done)
            is_full = shards[-1] >= self.header.shard_rows or is_closed
            if shards[-1] and (linked or is_full):
                shards.append(0)
            if len(shards) > MOST_SHARDS:
                raise VidpackError(f"a dataset holds {MOST_SHARDS:,} shards: raise --shard-size")
            number, first = len(shards) - 1, shards[-1]
            if linked:
                files.link_or_copy(clips[done].path, self._draft("clips", number).path)
            else:
                count = copy_count(clips, done, done + self.header.shard_rows - first)
                self._copy_clips(clips[done : done + count], self._growing("clips", number), first)
            for name, values in columns.items():
                file = self._growing(name, number)
                write_into(file.path, values[done : done + count].tobytes(), file.offset(first))
            is_closed = bool(linked)
            shards[-1] += count
            done += count
        written = itertools.product(self.arrays, range(last, len(shards)))
        files.sync_all(
            [self.folder, *(self._current(name, number).path for name, number in written)]
        )

    def publish(self) -> None:
        if self._written != self.shards:
            # Several files change, so the new manifest is first written down as a journal.
            self._write_manifest(_JOURNAL, self._layout(self._written))
            self._follow_journal(self._written)

    def mend(self) -> None:
        if (self.folder / _JOURNAL).exists():
            self._follow_journal(_shard_rows(read_json(self.folder / _JOURNAL)))
        for name in self.arrays:
            if self._is_whole(name, last := len(self.shards) - 1):
                self._file(name, last).trim(self.shards[last])

    def structure_faults(self) -> list[Fault]:
        faults = []
        for name, number in itertools.product(self.arrays, range(len(self.shards))):
            file, known = self._file(name, number), self.shards[number]
            stated = file.stated_rows()
            if stated < known or (stated > known and stated > self._latest_rows(number)):
                problem = f"{file.path.name} is missing or has a wrong header"
                faults.append(Fault(self._shard_range(number), problem))
        names = sorted(file.name for file in self.folder.iterdir())
        for shard in filter(None, map(_SHARD_NAME.fullmatch, names)):
            if int(shard[2]) >= len(self.shards) and not self._latest_rows(int(shard[2])):
                faults.append(Fault(range(0), f"{shard[0]} is not in {MANIFEST}"))
        return faults

    def _latest_rows(self, number: int) -> int:
        """The shard's length now: a run may have appended to it since this store was opened."""
        for name in (_JOURNAL, MANIFEST):
            with contextlib.suppress(DatasetError, LookupError):
                return _shard_rows(read_json(self.folder / name))[number]
        return 0

    def _follow_journal(self, shards: list[int]) -> None:
        changed = range(len(self.shards) - 1, len(shards))
        for name, number in itertools.product(self.arrays, changed):
            file, final = self._current(name, number), self._file(name, number)
            if file.stated_rows() != shards[number]:
                write_into(file.path, npy_header(file.spec, shards[number]), 0)
                sync(file.path)
            if file != final:
                os.replace(on_disk(file.path), on_disk(final.path))
                sync(self.folder)
        os.replace(on_disk(self.folder / _JOURNAL), on_disk(self.folder / MANIFEST))
        sync(self.folder)
        self._count(shards)
        self._written = list(shards)

    def _layout(self, shards: Sequence[int]) -> dict[str, Any]:
        layout = {"multi_label": self.header.multi_label, "shard_rows": self.header.shard_rows}
        return layout | {"shards": [{"rows": rows} for rows in shards]}

    def _is_whole(self, name: str, number: int) -> bool:
        file, rows = self._file(name, number), self.shards[number]
        return file.stated_rows() == rows and file.holds(rows)

    def _file(self, name: str, number: int) -> NpyFile:
        return NpyFile(self.folder / f"{name}-{number:05}.npy", self.arrays[name])

    def _draft(self, name: str, number: int) -> NpyFile:
        return NpyFile(self.folder / f"{PRIVATE}{name}-{number:05}", self.arrays[name])

    def _current(self, name: str, number: int) -> NpyFile:
        draft = self._draft(name, number)
        return draft if draft.path.exists() else self._file(name, number)

    def _growing(self, name: str, number: int) -> NpyFile:
        return self._file(name, number) if number < len(self.shards) else self._draft(name, number)

    def _locate(self, name: str, row: int) -> tuple[int, str, int]:
        """The row's shard, with its path and the offset in it."""
        number = self._shard_of(row)
        offset = HEADER_BYTES + (row - self._firsts[number]) * self.arrays[name].row_bytes
        return number, f"{self.folder}/{name}-{number:05}.npy", offset

    def _copy_clips(self, clips: Sequence[ClipLocation], file: NpyFile, row: int) -> None:
        with open(files.open_to_change(file.path), "wb", buffering=0) as shard:
            shard.seek(file.offset(row))
            for clip in clips:
                send_clip(clip, self.clip_bytes, shard.fileno())
                if clip.is_staged:
                    os.unlink(clip.path)


def npy_header(spec: ArraySpec, rows: int) -> bytes:
    facts = {"descr": spec.dtype.str, "fortran_order": False, "shape": (rows, *spec.row_shape)}
    text = repr(facts).ljust(HEADER_BYTES - 11) + "\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


def _shard_rows(manifest: dict[str, Any]) -> list[int]:
    return [int(shard["rows"]) for shard in manifest["shards"]]


def whole_file_at(clips: Sequence[ClipLocation], first: int) -> int:
    """How many clips from `first` on make up a whole file, which can then be linked; or 0."""
    path, count = clips[first].path, clips[first].opens_file_of
    run = clips[first : first + count]
    return count if len(run) == count and all(clip.path == path for clip in run) else 0


def copy_count(clips: Sequence[ClipLocation], first: int, stop: int) -> int:
    """How many clips to copy from `first` on: up to `stop`, or to a file that can be linked."""
    stop = min(stop, len(clips))
    return next((row for row in range(first + 1, stop) if whole_file_at(clips, row)), stop) - first


def send_clip(clip: ClipLocation, count: int, descriptor: int) -> None:
    with files.required(clip.path), open(clip.path, "rb", buffering=0) as source:
        position, stop = clip.offset, clip.offset + count
        while position < stop:
            if not (sent := os.sendfile(descriptor, source.fileno(), position, stop - position)):
                raise EOFError
            position += sent
