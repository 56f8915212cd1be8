"""Cut videos: an MP4 for each row, captions as .txt files, and Hugging Face's metadata.jsonl.

The ledger describes every file, and the metadata and captions follow from it. A new manifest is the
commit. Until then a journal lists what has been added, so that it can be taken away again.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from vidpack.dataset import files
from vidpack.dataset.cut.encoding import StagedVideos
from vidpack.dataset.cut.records import FILE_STEM, METADATA, CutFile, caption_file, files_in
from vidpack.dataset.formats.npy import BESIDE_THE_ARRAYS, MANIFEST, NamedStore
from vidpack.dataset.ledger import Entry, Ledger
from vidpack.dataset.schema import Columns, Header, stored_header
from vidpack.dataset.staging import ClipLocation
from vidpack.dataset.store import BEYOND_REPAIR, Fault
from vidpack.errors import DatasetError
from vidpack.paths import on_disk
from vidpack.recipe.cut import CUT_OPTIONS, CutRecipe
from vidpack.recipe.resolve import parse_stored
from vidpack.storage import Location

_JOURNAL = f"{files.PRIVATE}added"


class Totals(NamedTuple):
    rows: int = 0
    bytes: int = 0
    metadata_crc32c: int = 0


class Mp4Store(NamedStore):
    format, suffix = "cut", "-cut"
    own_files = re.compile(rf"{FILE_STEM}\.(mp4|txt)|{re.escape(METADATA)}|{BESIDE_THE_ARRAYS}")
    stager = StagedVideos

    def __init__(self, folder: Location, header: Header, totals: Totals = Totals()) -> None:  # noqa: B008
        super().__init__(folder, header, totals.rows)
        self._totals = self._written = totals

    @classmethod
    def configured(cls, header: Header, shard_size: float | None, *, is_new: bool) -> Header:
        return header

    @classmethod
    def telltale_files(cls) -> Sequence[str]:
        return [METADATA]

    @classmethod
    def open(cls, folder: Location) -> "Mp4Store":
        manifest = files.read_json(folder / MANIFEST, BEYOND_REPAIR)
        parse = functools.partial(parse_stored, known=CUT_OPTIONS, resolve=CutRecipe.of)
        header = stored_header(
            folder, cls.format, manifest, parse, multi_label=manifest["multi_label"]
        )
        return cls(folder, header, Totals(*(int(manifest[name]) for name in Totals._fields)))

    def create(self) -> None:
        files.replace_files({self.folder / METADATA: b""}, self.folder)
        self.write_header()

    def write_header(self) -> None:
        self._write_totals(self._totals)

    def is_outdated_by(self, header: Header) -> bool:
        """The metadata names each file's classes."""
        old = self.header
        is_renamed = header.classes[: len(old.classes)] != old.classes
        return is_renamed or header.multi_label != old.multi_label

    # Files that the user has edited

    @property
    def is_metadata_edited(self) -> bool:
        return files.checksum(_content(self.folder / METADATA)) != self._totals.metadata_crc32c

    @classmethod
    def owned_paths(cls, folder: Path) -> Callable[[str], object]:
        """Users caption cut videos, and what they have written or edited is theirs."""
        theirs = _edited_captions(folder, _captions(folder))
        with contextlib.suppress(DatasetError, LookupError, TypeError, ValueError):
            if (folder / _JOURNAL).exists():
                theirs -= set(files.read_json(folder / _JOURNAL)["names"])
            elif cls.open(folder).is_metadata_edited:
                theirs.add(METADATA)
        return lambda name: name not in theirs and cls.own_files.fullmatch(name)

    def adopt_attributes(self, old: Path) -> None:
        """Deletes new captions that the user had edited, so that the swap moves theirs in.

        If the labels have changed a caption too, the new one stays, and the user's goes beside it.
        """
        before, now = _captions(old), _captions(self.folder)
        for name in _edited_captions(old, before):
            if name in now and now[name] in (before.get(name), (old / name).read_bytes()):
                on_disk(self.folder / name).unlink()

    # Committing

    def _extend(self, clips: Sequence[ClipLocation], columns: Columns) -> None:
        folder, lines = on_disk(self.folder), [json.loads(line) for line in columns["metadata"]]
        names = [line["file_name"] for line in lines]
        captions = {name: text for line in lines for name, text in caption_file(line).items()}
        captions = {name: text for name, text in captions.items() if not (folder / name).exists()}
        with files.required(folder / METADATA):
            end = (folder / METADATA).stat().st_size
        journal = {"rows": self.rows, "metadata_bytes": end, "names": [*names, *captions]}
        files.replace_files({folder / _JOURNAL: json.dumps(journal).encode()}, folder)
        fresh = [*captions]
        for clip, name in zip(clips, names, strict=True):
            if clip.is_staged:
                os.replace(clip.path, folder / name)
            if clip.is_staged or files.link_or_copy(clip.path, folder / name):
                fresh.append(name)
        for name, text in captions.items():
            files.write_into(folder / name, text, 0)
        files.sync_all([folder, *(folder / name for name in fresh)])
        added = "".join(f"{line}\n" for line in columns["metadata"]).encode()
        files.write_into(folder / METADATA, added, end)
        files.sync(folder / METADATA)
        rows, size, crc = self._totals
        size += sum((folder / name).stat().st_size for name in names)
        self._written = Totals(rows + len(clips), size, google_crc32c.extend(crc, added))

    def publish(self) -> None:
        if self._written != self._totals:
            self._write_totals(self._written)
            self._totals, self.rows = self._written, self._written.rows
            on_disk(self.folder / _JOURNAL).unlink()
            for cached in ("_by_row", "_lines"):
                vars(self).pop(cached, None)

    def mend(self) -> None:
        folder = on_disk(self.folder)
        if not (folder / _JOURNAL).exists():
            return
        journal = files.read_json(folder / _JOURNAL)
        if journal["rows"] == self.rows:
            with open(files.open_to_change(folder / METADATA), "wb") as metadata:
                metadata.truncate(journal["metadata_bytes"])
            files.sync(folder / METADATA)
            for name in filter(self.own_files.fullmatch, journal["names"]):
                (folder / name).unlink(missing_ok=True)
            files.sync(folder)
        (folder / _JOURNAL).unlink()

    def _write_totals(self, totals: Totals) -> None:
        layout = {"format": self.header.format, "multi_label": self.header.multi_label}
        self._write_manifest(MANIFEST, layout | totals._asdict())

    # Reading and verifying

    def described(self, row: int) -> tuple[Entry, CutFile]:
        """The row's video, and what that records of its file."""
        if not (entry := self._by_row.get(row)):
            raise DatasetError(f"the ledger of {self.folder} has no video for row {row}")
        return entry, _files_in(entry.footage)[row - entry.first_row]

    def path_of(self, row: int) -> Location:
        entry, file = self.described(row)
        return self.folder / file.name(entry.path)

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        if name == "metadata":
            lines = self._lines[start:stop]
            return np.array(lines + [""] * (stop - start - len(lines)), object)
        found = [self.described(row)[1] for row in range(start, stop)]
        values = [f.view if name == "view" else (f.frames[0], f.frames[-1]) for f in found]
        return np.array(values, self.arrays[name].dtype)

    def read_clip(self, row: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
        out = np.empty(self.described(row)[1].bytes, np.uint8) if out is None else out
        files.read_into(self.path_of(row), out)
        return out

    def is_clip_intact(self, row: int) -> bool:
        with files.required(path := self.path_of(row)):
            crc = files.file_checksum(path)
        return bool(crc == self.read_checksums(row, row + 1).item(0))

    def locate_clips(self, start: int, stop: int) -> list[ClipLocation]:
        return [ClipLocation(str(self.path_of(row))) for row in range(start, stop)]

    def clip_files(self) -> Iterator[tuple[range, str]]:
        return ((range(row, row + 1), str(self.path_of(row))) for row in range(self.rows))

    def structure_faults(self) -> list[Fault]:
        there = {file.name for file in self.folder.iterdir()}
        missing = _captions(self.folder, self.rows).keys() - there
        return [Fault(range(0), f"{name} is missing") for name in sorted(missing)]

    @classmethod
    def row_bytes(cls, header: Header) -> int:
        recipe = CutRecipe.narrow(header.recipe)
        return max(round(recipe.bytes_for(recipe.usual_pixels)), 1)

    @classmethod
    def shrinkage(cls, header: Header) -> tuple[float, float]:
        return 1, 50

    def content_bytes(self) -> int:
        return self._totals.bytes

    @functools.cached_property
    def _by_row(self) -> dict[int, Entry]:
        entries = Ledger(self.meta_folder, self.rows).entries.values()
        return {row: entry for entry in entries for row in entry.row_range}

    @functools.cached_property
    def _lines(self) -> list[str]:
        return _content(self.folder / METADATA).decode(errors="replace").split("\n")


# A long video has thousands of rows, which are asked for one at a time.
_files_in = functools.lru_cache(maxsize=16)(files_in)


def _content(file: Location) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


def _captions(folder: Location, rows: int | None = None) -> dict[str, bytes]:
    """The .txt files that the folder's metadata stands for."""
    captions: dict[str, bytes] = {}
    for line in _content(folder / METADATA).split(b"\n")[:rows]:
        with contextlib.suppress(ValueError, LookupError, AttributeError):
            captions |= caption_file(json.loads(line))
    return captions


def _edited_captions(folder: Path, written: dict[str, bytes]) -> set[str]:
    files = (file for file in folder.glob("*.txt") if file.is_file())
    return {file.name for file in files if written.get(file.name) != file.read_bytes()}
