"""Finding the videos under a folder, without opening any."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vidpack.errors import UsageError
from vidpack.sources.suffixes import VIDEO_SUFFIXES


class Stamp(NamedTuple):
    size: int
    mtime_ns: int


UNREACHABLE = Stamp(-1, 0)


@dataclass
class Listing:
    root: Path
    videos: dict[str, Stamp]
    """By relative path, in order."""
    unreadable_folders: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return [
            f"the folder {folder} can't be read, so its videos are passed over"
            for folder in self.unreadable_folders
        ]


def stamp_of(path: Path | os.DirEntry[str]) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return UNREACHABLE
    return Stamp(status.st_size, status.st_mtime_ns)


def fingerprint(path: Path, tick: Callable[[], None] = lambda: None) -> str | None:
    """A digest of the whole file, or None if it can't be read."""
    digest = hashlib.sha256()
    try:
        if not path.is_file():
            return None
        with path.open("rb", buffering=0) as file:
            while block := file.read(2**20):
                digest.update(block)
                tick()
    except OSError:
        return None
    return digest.hexdigest()[:32]


def discover(source: Path, skipped: Path | None = None) -> Listing:
    """Follows links, but not into a folder that it is already inside, nor into `skipped`."""
    if not source.exists():
        raise UsageError(f"{source} does not exist: give a folder of videos, or one video")
    if not source.is_dir():
        return Listing(source.parent, {source.name: stamp_of(source)})
    real = source.resolve()
    closed = [real, *real.parents, *([skipped] if skipped and skipped.exists() else [])]
    videos: dict[str, Stamp] = {}
    unreadable = []
    pending = [("", frozenset(map(_identity, closed)))]
    while pending:
        prefix, inside = pending.pop()
        try:
            folders = _scan(source / prefix, prefix, videos)
        except OSError as error:
            if not prefix:
                raise UsageError(f"{source} can't be read: {error.strerror}") from None
            unreadable.append(prefix)
            continue
        for name, identity in folders:
            if identity not in inside:
                pending.append((f"{prefix}{name}/", inside | {identity}))
    if not videos:
        raise UsageError(
            f"there are no videos in {source} or below it: looked for names that end in "
            f"{', '.join(sorted(VIDEO_SUFFIXES))}, in any letter case, and are not hidden"
        )
    return Listing(source, {path: videos[path] for path in sorted(videos)}, sorted(unreadable))


def select(paths: Sequence[str], include: Sequence[str], exclude: Sequence[str]) -> Sequence[str]:
    if include:
        paths = list(filter(_matcher(include), paths))
    if exclude:
        is_excluded = _matcher(exclude)
        paths = [path for path in paths if not is_excluded(path)]
    if not paths:
        raise UsageError("--include and --exclude leave no video: they match paths inside INPUT")
    return paths


def part_of(path: str, parts: int) -> int:
    digest = hashlib.sha256(path.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "big") % parts


def _scan(folder: Path, prefix: str, videos: dict[str, Stamp]) -> list[tuple[str, tuple[int, int]]]:
    """Adds the folder's videos to `videos`, and returns its subfolders."""
    folders = []
    # Through a descriptor, the kernel looks up one name for each file instead of a whole path.
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for entry in list(os.scandir(descriptor)):
            name = entry.name
            if name[0] == ".":
                continue
            if identity := _folder_identity(entry):
                folders.append((name, identity))
            elif "." in name and name.rpartition(".")[2].lower() in VIDEO_SUFFIXES:
                videos[prefix + name] = stamp_of(entry)
    finally:
        os.close(descriptor)
    return folders


def _matcher(globs: Sequence[str]) -> Callable[[str], object]:
    """A glob matches a whole path, or a file or folder at any depth."""
    bare = [glob.removeprefix("./").removeprefix("**/").rstrip("/") for glob in globs]
    forms = [form for glob in bare for form in (glob, f"*/{glob}", f"{glob}/*", f"*/{glob}/*")]
    return re.compile("|".join(map(fnmatch.translate, forms))).match


def _identity(folder: Path | os.DirEntry[str]) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _folder_identity(entry: os.DirEntry[str]) -> tuple[int, int] | None:
    try:
        return _identity(entry) if entry.is_dir() else None
    except OSError:
        return None
