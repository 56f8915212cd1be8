"""What a run looks for in INPUT, and what its dataset remembers of that."""

import os
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from vidpack.dataset.files import replace_files
from vidpack.dataset.ledger import Entry, Origin
from vidpack.dataset.store import LISTINGS
from vidpack.dataset.swap import LockedFolder, remove
from vidpack.errors import UsageError
from vidpack.paths import on_disk
from vidpack.run.options import RunOptions
from vidpack.run.remembered import made_with, recalled, saved
from vidpack.sources import Source
from vidpack.sources.archives.read_ahead import system_scratch
from vidpack.sources.kinds import (
    DEFAULT_FRAME_RATE,
    KINDS,
    VIDEO_SUFFIXES,
    VIDEOS,
    Search,
    suffix_of,
)
from vidpack.storage import Location


def search_for(
    given: Location,
    options: RunOptions,
    before: Origin,
    meta_folder: Location | None,
    entries: Iterable[Entry] = (),
) -> Search:
    is_added = options.append and str(given.resolve()) not in (before.sources or [before.input])
    is_first_look, full = not before.input or is_added, recalled(options, before)
    return Search(
        frozenset(full.read or [VIDEOS]),
        # A folder that has lost its videos must not pass its thumbnails off as new ones.
        not options.read and is_first_look,
        full.frame_rate or Fraction(DEFAULT_FRAME_RATE),
        full.frame_pattern or "*",
        on_disk(meta_folder) / LISTINGS if meta_folder else None,
        takes_sidecars=bool(full.keep),
        has_frame_rate=bool(full.frame_rate),
        timed_by_numbers=before.timed_by_numbers or not made_with(before).read,
        refuses_doubts=not options.frame_pattern and is_first_look,
        exclude=tuple(options.exclude),
        encoding=full.encoding,
        stored={entry.path: entry.size for entry in entries if entry.rows},
    )


def with_search(origin: Origin, options: RunOptions, search: Search) -> Origin:
    """Remembers the kinds of video that the search settled on."""
    read = () if search.read == {VIDEOS} else tuple(kind for kind in KINDS if kind in search.read)
    pattern = None if search.frame_pattern == "*" else search.frame_pattern
    return origin._replace(
        options=saved(replace(options, read=read, frame_pattern=pattern)),
        timed_by_numbers=search.timed_by_numbers and bool(read),
    )


def require_same_frames(
    source: Source, origin: Origin, before: Origin, entries: Iterable[Entry]
) -> None:
    """Refuses a new --frame-rate or --frame-pattern if it would change a stored video."""
    old, new = made_with(before), made_with(origin)
    rates = old.frame_rate or DEFAULT_FRAME_RATE, new.frame_rate or DEFAULT_FRAME_RATE
    patterns = old.frame_pattern or "*", new.frame_pattern or "*"
    has_changed = (
        source.videos.get(each.path) != (each.size, each.mtime_ns)
        for each in entries
        if each.rows
        and (source.is_frame_folder(each.path) or suffix_of(each.path) not in VIDEO_SUFFIXES)
    )
    for flag, (there, here) in ("--frame-rate", rates), ("--frame-pattern", patterns):
        if there != here and any(has_changed):
            raise UsageError(
                f"{flag} is {there} in the dataset and {here} here: drop it, choose another -o, "
                "or add --overwrite"
            )


def scratch_beside(locked: LockedFolder) -> Path:
    """A scratch folder beside OUT, which Ray's nodes can see and a killed run's rerun clears."""
    folder = locked.folder
    if os.path.ismount(folder) or (folder.exists() and not os.access(folder.parent, os.W_OK)):
        return system_scratch()
    return locked.make_in_annex("members")


def keep_listings(source: Source, meta_folder: Location, *, drops_others: bool) -> None:
    """Saves the archives' listings, so that a rerun need not open them."""
    folder, listings = on_disk(meta_folder) / LISTINGS, source.listings
    if fresh := {name: data for name, data in listings.items() if data}:
        folder.mkdir(exist_ok=True)
        replace_files({folder / name: data for name, data in fresh.items()}, folder)
    if drops_others and listings and folder.exists():
        for name in set(os.listdir(folder)).difference(listings):
            remove(folder / name)


def copy_listings(meta_folder: Location, to: Location) -> None:
    if files := list((meta_folder / LISTINGS).glob("*.json.gz")):
        (folder := on_disk(to) / LISTINGS).mkdir(exist_ok=True)
        replace_files({folder / file.name: file.read_bytes() for file in files}, folder)
