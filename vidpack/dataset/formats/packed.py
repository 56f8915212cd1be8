"""Rows of any length, end to end in .npy shards, and a .npy file for each small array.

Everything grows at its end. A new manifest is the commit, and the files' headers follow it.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset import files
from vidpack.dataset.formats import npy
from vidpack.dataset.formats.npy import HEADER_BYTES, MANIFEST, MOST_SHARDS, NpyFile, npy_header
from vidpack.dataset.schema import ArraySpec, Columns, Header, stored_header
from vidpack.dataset.staging import ClipLocation, Places, Stager
from vidpack.dataset.store import BEYOND_REPAIR, Fault
from vidpack.errors import DatasetError, VidpackError
from vidpack.file import Tick
from vidpack.paths import on_disk
from vidpack.recipe.recipe import BaseRecipe
from vidpack.storage import Location
from vidpack.storage.ranges import join_ranges
from vidpack.transform.view import Rendered

OFFSETS = "offsets"
"""For each row: its shard, and where its bytes start and stop there."""
OFFSETS_SPEC = ArraySpec(np.dtype("<i8"), (3,), ("shard_start_stop",))
_BYTES = ArraySpec(np.dtype("u1"), (), ())


class Shard(NamedTuple):
    rows: int = 0
    bytes: int = 0


def packed_files(shard_stem: str, arrays: Iterable[str]) -> re.Pattern[str]:
    """The `own_files` of a store with these shards and small arrays."""
    stems = "|".join([rf"{shard_stem}-\d{{5}}", *arrays, OFFSETS])
    return re.compile(rf"({stems})\.npy|{npy.BESIDE_THE_ARRAYS}")


class StagedBytes(Stager):
    """A task's rows, end to end in one file. Each "frame" is a row's bytes, in order of row."""

    def begin(self, rows: int) -> None:
        self._restart(1, rows)
        self._bounds = [0]

    def _write(self, rendered: Rendered, places: list[Places], tick: Tick) -> None:
        for clip, ((row, _),) in zip(rendered.frames, places, strict=True):
            files.write_at(self._open(0), clip, self._bounds[row])
            self._bounds.append(self._bounds[row] + len(clip))
            self.checksums[row] = files.checksum(clip)
            if row == len(self.checksums) - 1:
                os.close(self._descriptors.pop(0))
            tick()

    def _locations(self) -> list[ClipLocation]:
        return [
            ClipLocation(self.paths[0], True, start, size=stop - start)
            for start, stop in itertools.pairwise(self._bounds)
        ]


class PackedStore(npy.NamedStore):
    shard_stem: ClassVar[str]
    parse_recipe: ClassVar[Callable[[Mapping[str, Any]], BaseRecipe]]
    stager = StagedBytes

    def __init__(self, folder: Location, header: Header, shards: Sequence[Shard] = ()) -> None:
        super().__init__(folder, header)
        # Programs that read with NumPy count the rows of `offsets`, so its header changes last.
        specs = self.arrays | {OFFSETS: OFFSETS_SPEC}
        self._arrays = {name: NpyFile(folder / f"{name}.npy", spec) for name, spec in specs.items()}
        self._adopt(shards)

    @classmethod
    def shard_name(cls, number: int) -> str:
        return f"{cls.shard_stem}-{number:05}.npy"

    @classmethod
    def configured(cls, header: Header, shard_size: float | None, *, is_new: bool) -> Header:
        if not (is_new or shard_size):
            return header
        return replace(header, shard_bytes=int(shard_size or npy.SHARD_BYTES))

    @classmethod
    def telltale_files(cls) -> Sequence[str]:
        return cls.shard_name(0), f"{OFFSETS}.npy"

    @classmethod
    def open(cls, folder: Location) -> Self:
        manifest = files.read_json(folder / MANIFEST, BEYOND_REPAIR)
        layout = {name: manifest[name] for name in ("multi_label", "shard_bytes")}
        header = stored_header(folder, cls.format, manifest, cls.parse_recipe, **layout)
        shards = [Shard(int(each["rows"]), int(each["bytes"])) for each in manifest["shards"]]
        return cls(folder, header, shards)

    def create(self) -> None:
        empty = {path: npy_header(spec, 0) for path, spec in self._arrays.values()}
        files.replace_files(empty, self.folder)
        self.write_header()

    def write_header(self) -> None:
        self._write_manifest(MANIFEST, self._layout(self._shards))

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        file = self._arrays[name]
        files.read_into(file.path, out := file.spec.empty(stop - start), file.offset(start))
        return out

    def read_clip(self, row: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
        (clip,) = self.locate_clips(row, row + 1)
        out = _BYTES.empty(clip.size) if out is None else out
        files.read_into(clip.path, out, clip.offset)
        return out

    def locate_clips(self, start: int, stop: int) -> list[ClipLocation]:
        clips = []
        for row, (number, first, end) in enumerate(self.read(OFFSETS, start, stop).tolist(), start):
            if number != self._shard_of(row) or not 0 <= first < end <= self._shards[number].bytes:
                raise DatasetError(f"{self._arrays[OFFSETS].path} is damaged")
            is_linkable = not first and self._shard(number).holds(self._shards[number].bytes)
            path = f"{self.folder}/{self.shard_name(number)}"
            rows = self.shards[number] * is_linkable
            clips.append(ClipLocation(path, False, HEADER_BYTES + first, rows, end - first))
        return clips

    def clip_files(self) -> Iterator[tuple[range, str]]:
        return ((self._shard_range(n), str(self._shard(n).path)) for n in range(len(self.shards)))

    def content_bytes(self) -> int:
        return sum(shard.bytes for shard in self._shards)

    def _extend(self, clips: Sequence[ClipLocation], columns: Columns) -> None:
        for file, length in self._files(len(self._shards) - 1):
            if not file.holds(length):
                raise DatasetError(f"{file.path} is damaged")
        offsets = self._write_rows(clips)
        for name, values in (columns | {OFFSETS: offsets}).items():
            file = self._arrays[name]
            files.write_into(file.path, values.tobytes(), file.offset(self.rows))
        shards = map(self._shard, range(offsets[0, 0], len(self._written)))
        files.sync_all([self.folder, *(file.path for file in (*shards, *self._arrays.values()))])

    def _write_rows(self, clips: Sequence[ClipLocation]) -> NDArray[np.int64]:
        """Appends the rows to the shards, and returns their rows of `offsets`."""
        shards, done = self._written, 0
        ends = np.cumsum([0, *(clip.size for clip in clips)])
        offsets = OFFSETS_SPEC.empty(len(clips))
        # A shard that is hard-linked elsewhere must not change. A new one is cheaper than a copy.
        is_open = bool(shards) and not files.is_shared(self._shard(len(shards) - 1).path)
        while done < len(clips):
            count = linked = npy.whole_file_at(clips, done)
            if linked or not is_open or self._room() < clips[done].size:
                if len(shards) == MOST_SHARDS:
                    limit = f"a {self.format} holds {MOST_SHARDS:,} shards"
                    raise VidpackError(f"{limit}: raise --shard-size")
                shards.append(Shard())
            number, (rows, size) = len(shards) - 1, shards[-1]
            if linked:
                files.link_or_copy(clips[done].path, self._shard(number).path)
            else:
                stop = max(int(ends.searchsorted(ends[done] + self._room(), "right")) - 1, done + 1)
                count = npy.copy_count(clips, done, stop)
                _copy(clips[done : done + count], self._shard(number).path, size)
            bounds = ends[done : done + count + 1] - ends[done] + size
            offsets[done : done + count] = np.c_[np.full(count, number), bounds[:-1], bounds[1:]]
            shards[-1] = Shard(rows + count, int(bounds[-1]))
            is_open, done = not linked, done + count
        return offsets

    def _room(self) -> int:
        return self.header.shard_bytes - self._written[-1].bytes

    def publish(self) -> None:
        if self._written != self._shards:
            first_changed = len(self._shards) - 1
            self._write_manifest(MANIFEST, self._layout(self._written))
            self._adopt(self._written)
            self._update_headers(first_changed)

    def mend(self) -> None:
        if 0 <= (stated := self._arrays[OFFSETS].stated_rows()) < self.rows:
            self._update_headers(self._shard_of(stated))
        for path in on_disk(self.folder).iterdir():
            shard = re.fullmatch(rf"{self.shard_stem}-(\d{{5}})\.npy", path.name)
            if shard and int(shard[1]) >= len(self._shards):
                path.unlink()
        for file, length in self._files(len(self._shards) - 1):
            if file.holds(length):
                file.trim(length)

    def structure_faults(self) -> list[Fault]:
        # Until the header of `offsets` has followed a commit, the others may lag too.
        settled, faults = self._arrays[OFFSETS].stated_rows(), []
        covered = [rows for rows, _ in self.clip_files()] + [range(0)] * len(self._arrays)
        for (file, length), rows in zip(self._files(0), covered, strict=True):
            stated, may_lag = file.stated_rows(), 0 <= settled < (rows.stop or self.rows)
            if stated < (0 if may_lag else length) or not file.holds(stated):
                problem = f"{file.path.name} is missing, cut or has a wrong header"
                faults.append(Fault(rows, problem))
        return faults

    def _adopt(self, shards: Sequence[Shard]) -> None:
        self._shards, self._written = list(shards), list(shards)
        self._count([shard.rows for shard in shards])

    def _layout(self, shards: Sequence[Shard]) -> dict[str, Any]:
        settings = ("format", "multi_label", "shard_bytes")
        layout = {name: getattr(self.header, name) for name in settings}
        return layout | {"shards": [shard._asdict() for shard in shards]}

    def _files(self, first_shard: int) -> Iterator[tuple[NpyFile, int]]:
        """The shards from this one on, then the arrays, each with its committed length."""
        for number in range(max(first_shard, 0), len(self._shards)):
            yield self._shard(number), self._shards[number].bytes
        yield from ((file, self.rows) for file in self._arrays.values())

    def _update_headers(self, first_shard: int) -> None:
        *others, offsets = self._files(first_shard)
        for group in (others, [offsets]):
            lagging = [(file, length) for file, length in group if 0 <= file.stated_rows() < length]
            for file, length in lagging:
                files.write_into(file.path, npy_header(file.spec, length), 0)
            files.sync_all([file.path for file, _ in lagging])

    def _shard(self, number: int) -> NpyFile:
        return NpyFile(self.folder / self.shard_name(number), _BYTES)


def _copy(clips: Sequence[ClipLocation], path: Location, start: int) -> None:
    with open(files.open_to_change(path), "wb", buffering=0) as shard:
        if not start:
            shard.write(npy_header(_BYTES, 0))
        shard.seek(HEADER_BYTES + start)
        for _, same_file in itertools.groupby(clips, lambda clip: clip.path):
            own = list(same_file)
            source = own[0]
            for run in join_ranges(range(clip.offset, clip.offset + clip.size) for clip in own):
                first, stop = run[0].start, run[-1].stop
                npy.send_clip(source._replace(offset=first), stop - first, shard.fileno())
                if source.is_staged and stop == os.stat(source.path).st_size:
                    os.unlink(source.path)
