"""What every format does: stage, commit, read and verify the rows of the schema's arrays."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.files import CHECKSUM_BYTES, checksum, read_into, sync, write_into
from vidpack.dataset.ledger import Entry
from vidpack.dataset.schema import FACTS, Checksums, Columns, Header
from vidpack.dataset.staging import ClipLocation, StagedRows, Stager
from vidpack.errors import DatasetError
from vidpack.recipe.recipe import Recipe, clip_bytes
from vidpack.storage import Location

CHECKSUMS = "checksums.bin"
LISTINGS = "archive-listings"
"""A folder beside the ledger. It belongs to no store, so every rebuild carries it over."""
BEYOND_REPAIR = ": restore it, or make it again with --overwrite"


class Fault(NamedTuple):
    rows: range
    problem: str


class Store(ABC):
    """The arrays of one dataset, as of one commit. A new format goes in `formats.STORES`."""

    suffix: ClassVar[str]
    """The ending of the folder's default name."""
    marker: ClassVar[str]
    """The file that makes a folder a dataset."""
    meta_subfolder: ClassVar[str] = ""
    """Where the ledger, the checksums and the lock are."""
    own_files: ClassVar[re.Pattern[str]]
    """Matches the paths in the folder that vidpack writes. Any other file is the user's."""
    derived_files: ClassVar[tuple[str, ...]] = ()
    """Globs of the files that `Output.conclude` writes. A swap keeps them, as it does a user's."""
    stager: Callable[..., Stager]
    """Makes the `Stager` with which a worker writes clips, in the form that `extend` takes."""
    most_staged_bytes = 4 * 2**30
    """How far decoding may run ahead of the commits."""
    shards: Sequence[int] = ()
    """The number of rows in each shard, where a file holds several clips."""
    row_step = 1
    """A rebuild can link a file of clips only if its rows move by a multiple of this."""

    def __init__(self, folder: Location, header: Header, rows: int = 0) -> None:
        self.folder, self.header, self.rows = folder, header, rows
        self.arrays = header.arrays()
        self.small_arrays = [name for name in self.arrays if name != "clips"]
        self.facts = [name for name in FACTS if name in self.arrays]
        self.clip_bytes = self.row_bytes(header)
        self.meta_folder = folder / self.meta_subfolder

    # Opening and creating

    @classmethod
    @abstractmethod
    def configured(cls, header: Header, shard_size: float | None, *, is_new: bool) -> Header:
        """The header with this format's settings. Refuses those of other formats."""

    @classmethod
    def claims(cls, folder: Location) -> bool:
        """Whether the folder looks like this format. Another tool may still have written it."""
        return (folder / cls.marker).is_file()

    @classmethod
    def attributes_in(cls, marker: Any) -> Any:
        """The part of the marker's JSON that holds `Header.attributes`."""
        return marker

    @classmethod
    @abstractmethod
    def open(cls, folder: Location) -> "Store": ...

    @classmethod  # noqa: B027
    def restore_metadata(cls, folder: Path, compress: str | None, shard_size: float | None) -> None:
        """Rewrites lost metadata from what the files show, or else from the arguments."""

    @classmethod
    def owned_paths(cls, folder: Path) -> Callable[[str], object]:
        """Tells which paths in a folder of this format hold nothing of the user's."""
        return cls.own_files.fullmatch

    def is_outdated_by(self, header: Header) -> bool:
        """Whether only a rebuild can give the dataset this header."""
        return header.arrays() != self.arrays

    def adopt_attributes(self, old: Path) -> None:  # noqa: B027
        """Copies the attributes that users added to the dataset which this one replaces."""

    @abstractmethod
    def create(self) -> None:
        """Writes an empty dataset, the marker last."""

    @abstractmethod
    def write_header(self) -> None:
        """Stores `header` after a change that leaves the arrays as they are."""

    # Committing

    def extend(self, rows: StagedRows) -> None:
        """Writes and syncs rows that `publish` then makes part of the dataset."""
        self._extend(rows.clips, rows.columns)
        offset = self.rows * 2 * CHECKSUM_BYTES
        write_into(self.meta_folder / CHECKSUMS, rows.checksums.astype("<u4").tobytes(), offset)
        sync(self.meta_folder / CHECKSUMS)

    @abstractmethod
    def _extend(self, clips: Sequence[ClipLocation], columns: Columns) -> None: ...

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def mend(self) -> None:
        """Finishes or undoes a commit that was interrupted."""

    # Reading and verifying

    @abstractmethod
    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """Rows of one of the small arrays."""

    @abstractmethod
    def read_clip(self, row: int, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Fills `out`, or a new array. The caller compares its checksum."""

    def read_checksums(self, start: int, stop: int) -> Checksums:
        """Two checksums for each row: one of its clip, and one of its facts."""
        checksums = np.empty((stop - start, 2), "<u4")
        read_into(self.meta_folder / CHECKSUMS, checksums, start * 2 * CHECKSUM_BYTES)
        return checksums

    @abstractmethod
    def locate_clips(self, start: int, stop: int) -> list[ClipLocation]: ...

    def shard_contents(self, file: Location) -> tuple[str, range]:
        """The array and the rows that one of its .npy files holds, if that stands on its own."""
        raise DatasetError(f"{file} is only a piece of a dataset: inspect {self.folder}")

    def is_clip_intact(self, row: int) -> bool:
        return checksum(self.read_clip(row)) == self.read_checksums(row, row + 1).item(0)

    @abstractmethod
    def structure_faults(self) -> list[Fault]:
        """Faults that would mislead NumPy or zarr-python, though vidpack's reads succeed."""

    # Room on the disk

    @classmethod
    def row_bytes(cls, header: Header) -> int:
        """The disk space that a clip takes while it is staged."""
        return clip_bytes(Recipe.narrow(header.recipe))

    @classmethod
    def shrinkage(cls, header: Header) -> tuple[float, float]:
        """How many times smaller than `row_bytes` a stored row is: usually, and at best."""
        return 1, 1

    @classmethod
    def likely_bytes(cls, header: Header, rows: float) -> int:
        return round(rows * cls.row_bytes(header) / cls.shrinkage(header)[0])

    @classmethod
    def most_rows(cls, header: Header, room: int) -> float:
        return room * cls.shrinkage(header)[1] / cls.row_bytes(header)

    @classmethod
    def could_pack_clips(cls, header: Header) -> bool:
        """Whether each clip gets a file of its own, although --shard-size could pack them."""
        return False

    def content_bytes(self) -> int:
        """The size of the clips once they are decompressed."""
        return self.rows * self.clip_bytes

    def stored_bytes(self) -> int:
        """The disk space that the clips take."""
        if self.header.compress == "none":
            return self.content_bytes()
        return sum(os.path.getsize(path) for _, path in self.clip_files() if os.path.exists(path))

    @abstractmethod
    def clip_files(self) -> Iterator[tuple[range, str]]:
        """The rows and the path of each file of clips."""


def stored_rows(store: Store, entry: Entry) -> StagedRows:
    """A video's rows, for another store of the same format to take over."""
    ends = entry.first_row, entry.first_row + entry.rows
    facts = {name: store.read(name, *ends) for name in store.facts}
    return StagedRows(store.locate_clips(*ends), facts, store.read_checksums(*ends))
