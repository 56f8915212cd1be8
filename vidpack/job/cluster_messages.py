"""What passes between a run, its relay and the actors."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vidpack.sources.discover import UNREACHABLE, Stamp
from vidpack.work.tasks import Notice, Outcome, Result, Settings

Sights = dict[Path, Stamp]
"""Files and folders, and how they look from where the run was started."""

_ANY_FOLDER = Stamp(0, 0)


class Job(NamedTuple):
    settings: Settings
    input_folder: Path
    output_folder: Path
    witness: Path | None


class Status(NamedTuple):
    """The relay's answer to a poll."""

    outcomes: Sequence[Outcome] = ()
    notices: Sequence[Notice] = ()
    room: int = 0
    is_ready: bool = False
    device: str = "none"
    device_names: Sequence[str] = ()


class Reply(NamedTuple):
    """An actor's answer to a call."""

    results: list[tuple[int, Result, dict[str, float]]]
    notices: list[Notice]
    unseen: Sights
    slots: int
    """0 until it is ready."""
    device_names: list[str]
    build: str
    """What else decides how it rounds."""


def look_at(path: Path) -> Stamp:
    """Opens the file, because NFS answers a plain stat from its cache."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return UNREACHABLE
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    is_folder = stat.S_ISDIR(status.st_mode)
    return _ANY_FOLDER if is_folder else Stamp(status.st_size, status.st_mtime_ns)
