"""The outputs of `convert --part`: locking them, and checking that they make one whole."""

import contextlib
import resource
from collections.abc import Sequence
from pathlib import Path

from vidpack.errors import DatasetError, UsageError, VidpackError
from vidpack.recipe.describe import spell
from vidpack.recipe.options import flag
from vidpack.store.formats import store_type
from vidpack.store.writer import Writer

_SPARE_DESCRIPTORS = 256
_MOST_NAMED = 10


def hold_parts(folders: Sequence[Path], stack: contextlib.ExitStack) -> list[Writer]:
    """The parts in order, locked for as long as `stack` is open."""
    if not folders:
        raise UsageError("there is nothing to merge: name every output of convert --part")
    _allow_open_files(len(folders) + _SPARE_DESCRIPTORS)
    held: dict[Path, Writer] = {}
    for folder in folders:
        if folder in held:
            raise UsageError(f"{folder} is named twice: name each part once")
        held[folder] = _hold(folder, stack)
    parts = sorted(held.values(), key=_place)
    _require_each_once(parts)
    for part in parts:
        _require_alike(parts[0], part)
        _require_finished(part)
    return parts


def reconcile_classes(parts: Sequence[Writer]) -> tuple[str, ...]:
    """Parts disagree when classes appeared between their runs."""
    lists = {part.store.header.classes for part in parts}
    longest, origin = max(sorted(lists), key=len), parts[0].origin
    # Ids that a file fixes can only be added to, and need not be in order of name.
    may_be_fixed = origin.labels or origin.classes
    if len(lists) == 1 or (may_be_fixed and all(longest[: len(each)] == each for each in lists)):
        return longest
    if origin.classes:
        raise UsageError(
            f"--classes {origin.classes} gave the parts different ids, so it changed between "
            "their runs: convert the earlier parts again with --overwrite"
        )
    return tuple(sorted({name for each in lists for name in each}))


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))


def _hold(folder: Path, stack: contextlib.ExitStack) -> Writer:
    if not store_type(folder):
        fault = "is not a vidpack dataset" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {fault}: name the outputs of convert --part")
    try:
        part = stack.enter_context(Writer(folder))
    except OSError as error:
        raise VidpackError(
            f"{folder} can't be locked ({error.strerror}): merge needs write access to the parts"
        ) from None
    if part.exists:
        part.open()
    if not part.exists or not part.origin.part:
        raise UsageError(f"{folder} was not made by convert --part: leave it out")
    return part


def _place(part: Writer) -> tuple[int, int]:
    assert part.origin.part
    return part.origin.part[0], part.origin.part[1]


def _require_each_once(parts: Sequence[Writer]) -> None:
    first, count = parts[0], _place(parts[0])[1]
    found: dict[int, Writer] = {}
    for part in parts:
        index, its_count = _place(part)
        if its_count != count:
            raise UsageError(
                f"{first.folder} is one of {count} parts and {part.folder} one of {its_count}: "
                "merge parts that were made with the same N"
            )
        if found.setdefault(index, part) is not part:
            raise UsageError(
                f"{found[index].folder} and {part.folder} are both part {index}/{count}: "
                "leave one out"
            )
    if missing := [f"{index}/{count}" for index in range(count) if index not in found]:
        named = ", ".join(missing[:_MOST_NAMED])
        if len(missing) > _MOST_NAMED:
            named += f" and {len(missing) - _MOST_NAMED:,} more"
        subject = f"part {named} is" if len(missing) == 1 else f"parts {named} are"
        raise UsageError(f"{subject} missing: convert every part, and name them all")


def _facts(part: Writer) -> dict[str, object]:
    header, origin = part.store.header, part.origin
    options = {"format": header.format, "compress": header.compress, **header.recipe}
    options |= {name: getattr(origin, name) for name in ("labels", "labels_format", "classes")}
    options |= {name: (origin.filters or {}).get(name) or None for name in ("include", "exclude")}
    return {"INPUT": origin.input} | {flag(name): value for name, value in options.items()}


def _require_alike(first: Writer, part: Writer) -> None:
    ours, theirs = _facts(first), _facts(part)
    if differences := [
        f"{name} is {spell(ours[name])} in one and {spell(theirs[name])} in the other"
        for name in ours
        if ours[name] != theirs[name]
    ]:
        raise UsageError(
            f"{first.folder} and {part.folder} don't belong together ({'; '.join(differences)}): "
            "convert every part with the same command"
        )
    if first.origin.labels_fingerprint != part.origin.labels_fingerprint:
        raise UsageError(
            f"{first.origin.labels} was edited between the runs of {first.folder} and "
            f"{part.folder}: run every part's convert again, which redoes only what changed"
        )


def _require_finished(part: Writer) -> None:
    if part.ledger.unowned_rows():
        raise DatasetError(
            f"the ledger of {part.folder} is damaged: convert that part again with --repair"
        )
    if not part.origin.is_complete:
        raise VidpackError(
            "{} is unfinished: run its convert --part {}/{} again".format(
                part.folder, *_place(part)
            )
        )
