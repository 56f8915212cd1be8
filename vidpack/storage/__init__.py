"""Reading from disks and buckets, without asking which.

A `Location` names a file or a folder, and reads whole files. Its `Storage`, which
`paths.storage_of` gives, reads byte ranges and knows what reading costs there.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vidpack.storage.bucket import BucketLocation, RemoteObject, faults_of, split_range
from vidpack.storage.packed import PackedLocation

Location = Path | BucketLocation | PackedLocation
"""A file or folder that is only read, with the methods that all kinds have.

What is missing raises FileNotFoundError. A bucket's other faults raise BucketError, so that an
outage is never taken for damage.
"""

Read = tuple[int, memoryview]
"""An offset in a file, and the buffer to fill from there."""

_READERS_AT_ONCE = 16
# A few small reads from the page cache take a tenth of this.
_SLOW_READER_SECONDS = 0.0005
# Where announcing works, one reader may wait long, but then the next ones have their bytes.
_SLOW_READERS_IN_A_ROW = 3


class Storage:
    """A mounted file system. Other kinds of storage override what differs."""

    is_remote = False
    """Whether every read waits for a server, so that a few large reads beat many small ones."""
    shows_partial_files = True
    """Whether a file can be seen while it is still being written."""
    reads_a_reader = 4
    """How many small reads to give each function of `run_small`."""

    def read_into(
        self, file: Location | str, reads: Sequence[Read], descriptor: int | None = None
    ) -> None:
        """Fills each buffer, or raises EOFError. `descriptor` is what `keep_open` gave."""
        opened = os.open(str(file), os.O_RDONLY) if descriptor is None else descriptor
        try:
            for offset, out in reads:
                while out and (count := os.preadv(opened, (out,), offset)) < len(out):
                    if not count:
                        raise EOFError
                    out, offset = out[count:], offset + count
        finally:
            if descriptor is None:
                os.close(opened)

    def announce(self, reads: Sequence[Read], descriptor: int | None) -> None:
        """Has the disk start on all these reads at once. `descriptor` is what `keep_open` gave."""
        if descriptor is not None and hasattr(os, "posix_fadvise"):
            with contextlib.suppress(OSError):
                for offset, out in reads:
                    os.posix_fadvise(descriptor, offset, len(out), os.POSIX_FADV_WILLNEED)

    def keep_open(self, file: Location | str) -> int | None:
        """A descriptor, for the caller to close, that still reads the file after it is replaced."""
        try:
            return None if self.is_remote else os.open(str(file), os.O_RDONLY)
        except OSError:
            return None

    def run_all(self, readers: Iterable[Callable[[], object]]) -> None:
        """Calls each function, several at a time where that is faster."""
        for read in readers:
            read()

    def run_small(self, readers: Sequence[Callable[[], object]]) -> None:
        """As `run_all`, for functions that read little. If they prove slow, threads do the rest.

        `announce` is not enough for that, since some file systems and sandboxes ignore it.
        """
        slow = 0
        for done, read in enumerate(readers):
            if slow == _SLOW_READERS_IN_A_ROW:
                _run_side_by_side(readers[done:])
                return
            started = time.monotonic()
            read()
            slow = slow + 1 if time.monotonic() - started > _SLOW_READER_SECONDS else 0

    def is_special(self, file: Location) -> bool:
        """Whether it is a pipe or the like, which would not give the same bytes twice."""
        return not self.is_remote and os.path.exists(str(file)) and not file.is_file()

    def total_bytes(self, location: Location) -> int:
        """The size of a file, or of all files below a folder except those in hidden folders."""
        total = location.stat().st_size if location.is_file() else 0
        for folder, subfolders, names in os.walk(str(location)):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            for name in names:
                # A run may be committing, and so renaming files.
                with contextlib.suppress(FileNotFoundError):
                    total += os.lstat(f"{folder}/{name}").st_size
        return total


class BucketStorage(Storage):
    is_remote = True
    shows_partial_files = False
    reads_a_reader = sys.maxsize

    def read_into(
        self, file: Location | str, reads: Sequence[Read], descriptor: int | None = None
    ) -> None:
        pieces = [
            (part, out[part.start - offset : part.stop - offset])
            for offset, out in reads
            for part in split_range(offset, offset + len(out))
        ]
        with faults_of(file):
            fetched = RemoteObject(str(file)).ranges(part for part, _ in pieces)
            for (_, out), data in zip(pieces, fetched, strict=True):
                if len(data) < len(out):
                    raise EOFError
                out[:] = data

    def run_all(self, readers: Iterable[Callable[[], object]]) -> None:
        _run_side_by_side(readers)

    def run_small(self, readers: Sequence[Callable[[], object]]) -> None:
        _run_side_by_side(readers)

    def total_bytes(self, location: Location) -> int:
        if not location.is_dir():
            return location.stat().st_size
        total, pending = 0, [BucketLocation.of(str(location))]
        for folder in pending:
            objects, folders = folder.listing()
            total += sum(each.size for each in objects.values())
            pending += [folder / name for name in folders if name and name[0] != "."]
        return total


def _run_side_by_side(readers: Iterable[Callable[[], object]]) -> None:
    with ThreadPoolExecutor(_READERS_AT_ONCE) as threads:
        list(threads.map(lambda read: read(), readers))
