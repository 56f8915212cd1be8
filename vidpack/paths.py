"""Paths as users give them."""

import os
from pathlib import Path

from vidpack.errors import UsageError


def user_path(given: str | os.PathLike[str], role: str) -> Path:
    """`~` is expanded here because no shell does it in `--output=~/x`, in quotes or in Python."""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"{role} must be a path, not {given!r}")
    # An empty name, as from a variable that is not set, would mean the current folder.
    if not (name := os.fsdecode(given)):
        raise UsageError(f"{role} is an empty name: give a path")
    if "\0" in name:
        raise UsageError(f"{role} holds a NUL character, which no path can")
    return Path(os.path.expanduser(name))
