"""A dataset's place on disk: the right to write there, and swapping a new folder in."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from vidpack.errors import DatasetBusyError, UsageError, VidpackError
from vidpack.store.base import Store
from vidpack.store.files import PRIVATE, exchange, sync
from vidpack.store.formats import STORES, store_type

LOCK = f"{PRIVATE}lock"
_CREATING = f"{PRIVATE}creating"


class Site:
    """Holds the locks, which die with the process.

    Whatever must be built outside the dataset is built in `annex`, a hidden folder beside it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.annex = folder.with_name(f".{folder.name}{PRIVATE}annex")
        self.can_lock = True
        self._next, self._old = self.annex / "next", self.annex / "old"
        self._locks: dict[str, int] = {}

    def acquire(self) -> None:
        """Locks the dataset if there is one, and clears up after a run that was stopped."""
        if self.annex.exists():
            self.open_annex()
            if self._old.exists() and not self.folder.exists():
                os.rename(self._next, self.folder)
        if kind := store_type(self.folder):
            self._lock("dataset", self.folder / kind.book_folder / LOCK)
            (self.folder / _CREATING).unlink(missing_ok=True)
        else:
            require_vacant(self.folder)
        if "annex" in self._locks:
            self._empty_annex()

    def release(self) -> None:
        try:
            if "annex" in self._locks and (self.folder.exists() or not self._old.exists()):
                self._empty_annex()
                shutil.rmtree(self.annex, ignore_errors=True)
        finally:
            while self._locks:
                os.close(self._locks.popitem()[1])

    def open_annex(self) -> None:
        if "annex" not in self._locks:
            self.annex.mkdir(parents=True, exist_ok=True)
            self._lock("annex", self.annex / LOCK)

    def require_swappable(self) -> None:
        if os.path.ismount(self.folder) or not os.access(self.folder.parent, os.W_OK):
            raise VidpackError(
                f"replacing clips swaps {self.folder} for a new folder, which can't be done "
                "there: move the dataset into a subfolder"
            )

    def create(self, kind: type[Store], build: Callable[[Path], None]) -> None:
        """Makes the first dataset here."""
        if self.folder.exists():
            self._create_in_place(kind, build)
            return
        self.open_annex()
        self._require_no_rival()
        self._build_next(kind, build)
        os.rename(self._next, self.folder)
        sync(self.folder.parent)
        self._locks["dataset"] = self._locks.pop("next")

    def replace(self, kind: type[Store], build: Callable[[Path], None]) -> None:
        """Swaps the dataset for the one that `build` makes, all or nothing."""
        self.require_swappable()
        self.open_annex()
        self._build_next(kind, build)
        shutil.copymode(self.folder, self._next)
        if not exchange(self._next, self.folder):
            os.rename(self.folder, self._old)
            os.rename(self._next, self.folder)
        sync(self.folder.parent)
        os.close(self._locks.pop("dataset"))
        self._locks["dataset"] = self._locks.pop("next")
        self._retire()

    def _create_in_place(self, kind: type[Store], build: Callable[[Path], None]) -> None:
        """An empty folder may be a mount point, which no rename can replace."""
        self._lock("creating", self.folder / _CREATING)
        self._require_no_rival()
        for entry in self.folder.iterdir():
            if entry.name != _CREATING and _is_ours(entry.name):
                remove(entry)
        (self.folder / kind.book_folder).mkdir(exist_ok=True)
        self._lock("dataset", self.folder / kind.book_folder / LOCK)
        build(self.folder)
        (self.folder / _CREATING).unlink()

    def _require_no_rival(self) -> None:
        if store_type(self.folder):
            raise DatasetBusyError(f"another run has just created {self.folder}")

    def _build_next(self, kind: type[Store], build: Callable[[Path], None]) -> None:
        (self._next / kind.book_folder).mkdir(parents=True)
        self._lock("next", self._next / kind.book_folder / LOCK)
        build(self._next)

    def _retire(self) -> None:
        """Deletes the folders left over from a swap, but for files that are not vidpack's."""
        for retired in (self._old, self._next):
            if kind := store_type(retired):
                _move_foreign(retired, self.folder, kind, "")
                (retired / kind.marker).unlink()
            shutil.rmtree(retired, ignore_errors=True)

    def _empty_annex(self) -> None:
        self._retire()
        for entry in self.annex.iterdir():
            if entry.name != LOCK:
                remove(entry)

    def _lock(self, role: str, path: Path) -> None:
        busy = DatasetBusyError(
            f"another run is writing {self.folder}: try again when it has ended"
        )
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            raise busy from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_held = os.path.samestat(os.fstat(descriptor), os.stat(path))
        except OSError as error:
            is_held = error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
            self.can_lock = not is_held
        if not is_held:
            os.close(descriptor)
            raise busy
        self._locks[role] = descriptor


def require_vacant(folder: Path) -> None:
    if not folder.exists():
        return
    names = set(os.listdir(folder)) - {"lost+found"} if folder.is_dir() else {folder.name}
    if names and _CREATING not in names:
        raise UsageError(
            f"{folder} exists and is not a vidpack dataset, so it is left alone: choose another -o"
        )


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(FileNotFoundError):
            path.unlink()


def _is_ours(name: str) -> bool:
    return name.startswith(PRIVATE) or any(
        kind.own_files.fullmatch(name) for kind in STORES.values()
    )


def _move_foreign(old: Path, new: Path, kind: type[Store], prefix: str) -> None:
    with os.scandir(old) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(PRIVATE)]
    for entry in entries:
        if not kind.own_files.fullmatch(prefix + entry.name):
            new.mkdir(exist_ok=True)
            target = new / entry.name
            while os.path.lexists(target):
                target = target.with_name(f"{target.name}.kept")
            os.rename(entry.path, target)
        elif entry.is_dir(follow_symlinks=False):
            _move_foreign(Path(entry.path), new / entry.name, kind, f"{entry.name}/")
