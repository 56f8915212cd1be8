"""Staging: workers write rows to private files, which a commit then only renames or appends."""

import contextlib
import functools
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.files import CHECKSUM_BYTES, checksum, sync_all, write_at
from vidpack.dataset.schema import Checksums, Columns, fact_checksums
from vidpack.errors import VidpackError
from vidpack.file import Tick
from vidpack.recipe.recipe import BaseRecipe, Recipe, channel_count, clip_bytes
from vidpack.transform.view import Rendered

_MOST_OPEN_FILES, _MOST_PARTS_A_WRITE = 64, 1024

Places = list[tuple[int, int]]
"""The (row, time step) of each use of a frame."""


class ClipLocation(NamedTuple):
    """Where a row's bytes are: in a staged file, or in another dataset of the same format."""

    path: str
    is_staged: bool = False
    offset: int = 0
    opens_file_of: int = 0
    """If this is the first clip of a file that can be hard-linked, the number of clips in it."""
    size: int = 0
    """The length in bytes, in formats whose rows differ in size."""


class StagedRows(NamedTuple):
    """Where the clips lie, their small arrays, and the checksums of each clip and its facts."""

    clips: list[ClipLocation]
    columns: Columns
    checksums: Checksums

    def part(self, rows: slice) -> "StagedRows":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return StagedRows(self.clips[rows], columns, self.checksums[rows])


def join_rows(runs: Sequence[StagedRows]) -> StagedRows:
    return StagedRows(
        [clip for run in runs for clip in run.clips],
        {name: np.concatenate([run.columns[name] for run in runs]) for name in runs[0].columns},
        np.concatenate([run.checksums for run in runs]),
    )


class Staging(NamedTuple):
    """The folder in which workers stage rows, and the store's way of writing them."""

    folder: Path
    stager: Callable[..., "Stager"]
    dataset: Path | None = None
    """The folder that messages about a full disk name."""

    def open(self, recipe: BaseRecipe) -> "Stager":
        return self.stager(recipe, self.folder, self.dataset)


def unwritable(place: Path, error: OSError) -> VidpackError:
    return VidpackError(
        f"{place} can't be written: {error.strerror or error}; "
        "mend that and run the same command again, which keeps whatever was committed"
    )


class Stager(ABC):
    """Writes one task's rows to files, in the form that its store commits."""

    blocks_a_frame = 0
    """The number of equal parts of a frame that it wants a checksum of from the renderer."""

    def __init__(self, recipe: BaseRecipe, folder: Path, dataset: Path | None = None) -> None:
        self._folder, self._dataset = folder, dataset
        self._descriptors: dict[int, int] = {}
        self.paths: list[str] = []
        self.checksums = np.empty(0, np.uint32)

    @abstractmethod
    def begin(self, rows: int) -> None:
        """Drops what was written so far, and gets ready for this many rows."""

    def put(self, frame: NDArray[Any], places: Places) -> None:
        self.put_all(Rendered(frame[None]), [places], lambda: None)

    def put_all(self, rendered: Rendered, places: list[Places], tick: Tick) -> None:
        """Stores each frame at its places."""
        with self._disk_errors():
            self._write(rendered, places, tick)

    @abstractmethod
    def _write(self, rendered: Rendered, places: list[Places], tick: Tick) -> None: ...

    def rows(self, facts: Columns) -> StagedRows:
        checksums = np.column_stack([self.checksums, fact_checksums(facts)])
        return StagedRows(self._locations(), facts, checksums)

    def _locations(self) -> list[ClipLocation]:
        return [ClipLocation(path, is_staged=True) for path in self.paths]

    def discard(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        for path in self.paths:
            Path(path).unlink(missing_ok=True)
        self.paths = []

    def sync(self, tick: Tick) -> None:
        for first in range(0, len(self.paths), _MOST_OPEN_FILES):
            with self._disk_errors():
                sync_all(self.paths[first : first + _MOST_OPEN_FILES])
            tick()

    def _restart(self, files: int, rows: int) -> None:
        self.discard()
        # Names are random, because a worker that was given up for dead may still be writing.
        prefix = f"{self._folder}/{uuid.uuid4().hex}"
        self.paths = [f"{prefix}-{number}" for number in range(files)]
        self.checksums = np.zeros(rows, np.uint32)

    def _open(self, file: int) -> int:
        if file not in self._descriptors:
            if len(self._descriptors) >= _MOST_OPEN_FILES:
                os.close(self._descriptors.popitem()[1])
            self._descriptors[file] = os.open(self.paths[file], os.O_WRONLY | os.O_CREAT, 0o666)
        return self._descriptors[file]

    @contextlib.contextmanager
    def _disk_errors(self) -> Iterator[None]:
        """An error in writing must end the run. As an OSError, it would only fail the video."""
        try:
            yield
        except OSError as error:
            raise unwritable(self._dataset or self._folder, error) from None


class StagedClips(Stager):
    """One file for each clip. Frames go straight to their places, so no clip is held in memory."""

    def __init__(self, recipe: BaseRecipe, folder: Path, dataset: Path | None = None) -> None:
        super().__init__(recipe, folder, dataset)
        recipe = Recipe.narrow(recipe)
        # With the channels first, each of a frame's planes lies in another part of the clip.
        self.blocks_a_frame = channel_count(recipe) if recipe.layout == "cthw" else 1
        self._seq, self._clip_bytes = recipe.seq, clip_bytes(recipe)
        self._block_bytes = self._clip_bytes // (self.blocks_a_frame * recipe.seq)

    def begin(self, rows: int) -> None:
        self._restart(rows, rows)
        self._unfinished: dict[int, dict[int, int]] = {}

    def _write(self, rendered: Rendered, places: list[Places], tick: Tick) -> None:
        blocks = rendered.frames.reshape(len(places), self.blocks_a_frame, -1).view(np.uint8)
        size = self._block_bytes
        if rendered.checksums is None:
            checksums = [[checksum(block) for block in frame] for frame in blocks]
        else:
            checksums = rendered.checksums.tolist()
        for row, step, frames in _runs(places):
            descriptor, written = self._open(row), self._unfinished.setdefault(row, {})
            for number in range(self.blocks_a_frame):
                first = number * self._seq + step
                parts = [blocks[frame, number] for frame in frames]
                done = os.pwritev(descriptor, parts[:_MOST_PARTS_A_WRITE], first * size) // size
                for place, part in enumerate(parts[done:], first + done):
                    write_at(descriptor, part, place * size)
                written.update(enumerate((checksums[frame][number] for frame in frames), first))
            if len(written) == self.blocks_a_frame * self._seq:
                in_order = (written[place] for place in range(len(written)))
                self.checksums[row] = _join_checksums(in_order, size)
                self._seal(row, descriptor)
                del self._unfinished[row]
                os.close(self._descriptors.pop(row))
            tick()

    def _seal(self, row: int, descriptor: int) -> None:
        """Turns the file of a whole clip's bytes into what the format stores."""


def _runs(places: list[Places]) -> list[tuple[int, int, list[int]]]:
    """Groups the places into runs of consecutive steps: (row, first step, indices of frames)."""
    runs: list[tuple[int, int, list[int]]] = []
    following = None
    for place, frame in sorted((place, n) for n, uses in enumerate(places) for place in uses):
        if place != following:
            runs.append((*place, []))
        runs[-1][2].append(frame)
        following = place[0], place[1] + 1
    return runs


def _join_checksums(parts: Iterable[int], part_bytes: int) -> int:
    """Combines the checksums of equally long parts into that of the parts laid end to end."""
    first, second, third, fourth = _shift_tables(part_bytes)
    total = 0
    for part in parts:
        shifted = first[total & 255] ^ second[total >> 8 & 255] ^ third[total >> 16 & 255]
        total = shifted ^ fourth[total >> 24] ^ part
    return total


@functools.cache
def _shift_tables(count: int) -> list[list[int]]:
    """What appending `count` bytes does to a CRC, as one table for each of the CRC's four bytes.

    The effect is linear, so the four results can be combined with XOR.
    """
    zeros = bytes(count)
    constant = google_crc32c.extend(0, zeros)
    tables = []
    for byte in range(CHECKSUM_BYTES):
        table = [0]
        for bit in range(8 * byte, 8 * byte + 8):
            image = google_crc32c.extend(1 << bit, zeros) ^ constant
            table += [value ^ image for value in table]
        tables.append(table)
    return tables
