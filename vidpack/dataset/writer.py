"""The one writer of a dataset: appends in commits, and rebuilds all or nothing."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from vidpack.dataset.added_arrays import alignment_warning, require_aligned
from vidpack.dataset.files import PRIVATE, replace_files
from vidpack.dataset.formats import STORES, open_store
from vidpack.dataset.ledger import FAILED, LEDGER, Entry, Ledger, Origin, read_origin, write_origin
from vidpack.dataset.schema import FORMAT_VERSION, Header, ledger_columns
from vidpack.dataset.staging import StagedRows, Staging, join_rows
from vidpack.dataset.store import CHECKSUMS, Store
from vidpack.dataset.swap import LOCK, LockedFolder, remove
from vidpack.errors import DatasetError
from vidpack.paths import on_disk

VideoRows = tuple[Entry, StagedRows | None]
"""A ledger entry, and its rows if it brings any."""

_ROWS_A_COPY = 8192


class Writer:
    store: Store
    ledger: Ledger
    origin: Origin

    def __init__(self, folder: Path, warn: Callable[[str], None] | None = None) -> None:
        self.folder, self._warn = folder, warn
        self.locked = LockedFolder(folder)
        self._staging: Path | None = None
        self._held: list[VideoRows] | None = None

    def __enter__(self) -> "Writer":
        try:
            self.locked.acquire()
        except BaseException:
            self.locked.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.clear_staging()
        finally:
            self.locked.release()

    @property
    def exists(self) -> bool:
        """Whether this run holds a dataset. One that another run made meanwhile does not count."""
        return self.locked.holds_dataset

    @property
    def has_clips(self) -> bool:
        """Whether the dataset on disk has clips. One that does not open is assumed to."""
        try:
            return self.exists and bool(open_store(self.folder).rows)
        except DatasetError:
            return True

    @property
    def spares_old_dataset(self) -> bool:
        """Whether `start_afresh` is keeping the old dataset until the first new clips come."""
        return self._held is not None

    def open(self, *, repairs: bool = False) -> None:
        """Reads the dataset, and mends what an interrupted commit left."""
        self.store = open_store(self.folder)
        self.store.mend()
        for leftover in on_disk(self.store.meta_folder).glob(f"{PRIVATE}*"):
            if leftover.name != LOCK:
                remove(leftover)
        self.ledger = Ledger(self.store.meta_folder, self.store.rows)
        self.ledger.mend()
        try:
            self.origin = read_origin(self.store.meta_folder)
        except DatasetError:
            if not repairs:
                raise
            self.origin = Origin()
            write_origin(self.store.meta_folder, self.origin)

    def start_afresh(self, header: Header, origin: Origin, *, may_stay_empty: bool) -> None:
        """Begins an empty dataset. An old one with clips stays until the new one has clips too."""
        if may_stay_empty or not self.has_clips:
            self.rebuild(header, origin)
            return
        self.locked.require_swappable()
        self.store, self.origin = STORES[header.format](self.folder, header), origin
        self.ledger, self._held = Ledger(self.locked.annex, 0), []

    def rebuild(self, header: Header, origin: Origin, videos: Iterable[VideoRows] = ()) -> None:
        """Makes these videos, in this order, the whole dataset."""
        kind = STORES[header.format]

        def build_replacement(folder: Path) -> None:
            entries = _build(folder, header, origin, videos)
            if hasattr(self, "ledger") and not self.spares_old_dataset:
                kind(folder, header).adopt_attributes(self.folder)
            # The row counts of the videos that were converted again are known only now.
            require_aligned(self.folder, first := self._first_moved_row(entries))
            if self._warn and (warning := alignment_warning(self.folder, first)):
                self._warn(warning)
                self._warn = None

        if self.exists:
            self.locked.replace(kind, build_replacement)
        else:
            self.locked.create(kind, lambda folder: _build(folder, header, origin, videos))
        self.open()

    @contextlib.contextmanager
    def unless_empty(self, *, keeps_empty: bool) -> Iterator[None]:
        """Removes a dataset that was created inside the block, if it ends up with no rows."""
        had_dataset, had_folder = self.exists, self.folder.exists()
        try:
            yield
        finally:
            if self.exists and not (had_dataset or keeps_empty):
                # After a failed commit, only the disk knows how many rows there are.
                with contextlib.suppress(OSError, DatasetError):
                    if not (store := open_store(self.folder)).rows:
                        self.locked.discard(type(store), keeps_folder=had_folder)

    def update(self, header: Header, origin: Origin) -> None:
        """Stores a new header and origin. The change must leave the arrays as they are."""
        if self.spares_old_dataset:
            self.store.header, self.origin = header, origin
            return
        # The version goes first, or an older release would take the new origin for damage.
        if header != self.store.header or self.store.header.version < FORMAT_VERSION:
            self.store.header = replace(header, version=FORMAT_VERSION)
            self.store.write_header()
        if origin != self.origin:
            self.origin = origin
            write_origin(self.store.meta_folder, origin)

    def append(self, videos: Iterable[VideoRows]) -> None:
        """Commits the videos. An entry that brings no rows keeps the rows that it had."""
        if self._held is not None:
            self._held += videos
            if any(rows and rows.clips for _, rows in self._held):
                self.rebuild(self.store.header, self.origin, self._held)
                self._held = None
            return
        entries: list[Entry] = []
        runs = list(_placed(self.store, videos, entries))
        if runs:
            self.store.extend(join_rows(runs))
        self.ledger.append(entries, self.store.rows + sum(len(run.clips) for run in runs))
        self.store.publish()

    def staging(self, *, outlives_rebuilds: bool) -> Staging:
        name = f"{PRIVATE}staging-{uuid.uuid4().hex}"
        if outlives_rebuilds or self.spares_old_dataset:
            self._staging = self.locked.make_in_annex(name)
        else:
            self._staging = on_disk(self.store.meta_folder) / name
            self._staging.mkdir()
        return Staging(self._staging, self.store.stager, self.folder)

    def clear_staging(self) -> None:
        if self._staging:
            remove(self._staging)
            self._staging = None

    def _first_moved_row(self, entries: list[Entry]) -> int:
        if not hasattr(self, "ledger"):  # a dataset that is overwritten is never opened
            return 0
        after = {entry.path: entry for entry in entries}
        before = (entry for entry in self.ledger.entries.values() if entry.rows)
        moved = [each.first_row for each in before if not _keeps_rows(each, after.get(each.path))]
        return min([*moved, *(gap.start for gap in self.ledger.unowned_rows()), self.store.rows])


def _keeps_rows(before: Entry, after: Entry | None) -> bool:
    if not after or after.row_range != before.row_range:
        return False
    is_same = (after.fingerprint, after.segments) == (before.fingerprint, before.segments)
    # A failed video's rows are those of an earlier version of it.
    return after.status == FAILED or (is_same and before.status != FAILED)


def _placed(
    store: Store, videos: Iterable[VideoRows], entries: list[Entry]
) -> Iterator[StagedRows]:
    """Gives the videos their rows at the store's end, and notes their entries in `entries`."""
    end = store.rows
    for entry, rows in videos:
        if rows and rows.clips:
            entry = entry._replace(first_row=end, rows=len(rows.clips))
            end += entry.rows
            columns = rows.columns | ledger_columns(store.header, entry, rows.columns)
            yield rows._replace(columns=columns)
        elif rows or not entry.rows:
            entry = entry._replace(first_row=end, rows=0)
        entries.append(entry)


def _build(
    folder: Path, header: Header, origin: Origin, videos: Iterable[VideoRows]
) -> list[Entry]:
    store = STORES[header.format](folder, header)
    empty = {store.meta_folder / name: b"" for name in (LEDGER, CHECKSUMS)}
    replace_files(empty, store.meta_folder)
    write_origin(store.meta_folder, origin)
    store.create()
    entries: list[Entry] = []
    _copy_rows(store, _placed(store, videos, entries))
    Ledger(store.meta_folder, 0).append(sorted(entries), store.rows)
    return entries


def _copy_rows(store: Store, runs: Iterable[StagedRows]) -> None:
    """Appends any number of rows in bounded memory, never cutting a file that could be linked."""
    waiting: list[StagedRows] = []
    count = 0
    last_file = range(0)
    for run in runs:
        waiting.append(run)
        for place, clip in enumerate(run.clips, count):
            if clip.opens_file_of:
                last_file = range(place, place + clip.opens_file_of)
        count += len(run.clips)
        ready = last_file.start if count in last_file else count
        if ready >= _ROWS_A_COPY:
            joined = join_rows(waiting)
            store.extend(joined.part(slice(ready)))
            store.publish()
            waiting, count = [joined.part(slice(ready, None))], count - ready
            last_file = range(last_file.start - ready, last_file.stop - ready)
    if count:
        store.extend(join_rows(waiting))
        store.publish()
