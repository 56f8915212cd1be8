"""Which videos --include, --exclude, --limit and --part leave to a run."""

import fnmatch
import functools
import hashlib
import heapq
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from vidpack.labels.names import split_words
from vidpack.labels.rows import Labelling
from vidpack.run.options import RunOptions
from vidpack.sources import NoVideosError, Source


def chosen_videos(
    labelling: Labelling,
    options: RunOptions,
    part: list[int] | None,
    stored: Collection[str],
    left_out: Collection[str] = (),
) -> tuple[Sequence[str], int]:
    """The run's videos, and how many that the dataset lacks were left out by --limit."""

    def in_part(paths: Sequence[str]) -> Sequence[str]:
        return [path for path in paths if part_of(path, part[1]) == part[0]] if part else paths

    paths = select(sorted(labelling.segments), options.include, options.exclude)
    paths = [path for path in paths if path not in left_out] if left_out else paths
    if not options.limit:
        return in_part(paths), 0
    labelled = {path: labelling.segments[path][0].labels for path in paths}
    # Each part must make the same choice, without knowing what the others hold.
    chosen = in_part(spread(labelled, options.limit, () if part else stored))
    return chosen, len(set(in_part(paths)).difference(chosen, stored))


def select(paths: Sequence[str], include: Sequence[str], exclude: Sequence[str]) -> Sequence[str]:
    if include or exclude:
        paths = list(filter(selector(include, exclude), paths))
    if not paths:
        raise NoVideosError("--include and --exclude leave no video: they match paths inside INPUT")
    return paths


def selector(include: Sequence[str], exclude: Sequence[str]) -> Callable[[str], bool]:
    is_included, is_excluded = _matcher(include), _matcher(exclude)
    return lambda path: bool(
        (not include or is_included(path)) and not (exclude and is_excluded(path))
    )


def wanted_failures(source: Source, options: RunOptions, split: str | None) -> dict[str, str]:
    """The source's failures, without those in places that the run leaves out anyway."""
    wanted = set(split_words(split or "")[0])
    is_kept, is_included = selector((), options.exclude), selector(options.include, ())

    @functools.cache
    def includes_by_folder(depth: int) -> bool:
        """Whether every --include names folders this near the top. '*.mp4' may match anywhere."""
        folders = {"/".join(path.split("/")[:-1][:depth]) + "/" for path in source.videos}
        return all(any(map(_matcher([glob]), folders)) for glob in options.include)

    def is_wanted(path: str) -> bool:
        named, forms = split_words(path)[0], (path, f"{path}/")
        if (wanted and named and wanted.isdisjoint(named)) or not all(map(is_kept, forms)):
            return False
        return any(map(is_included, forms)) or not includes_by_folder(path.count("/") + 1)

    return {path: cause for path, cause in source.failures.items() if is_wanted(path)}


def _matcher(globs: Sequence[str]) -> Callable[[str], object]:
    """A glob matches a whole path, or a file or folder at any depth."""
    bare = [glob.removeprefix("./").removeprefix("**/").rstrip("/") for glob in globs]
    forms = [form for glob in bare for form in (glob, f"*/{glob}", f"{glob}/*", f"*/{glob}/*")]
    return re.compile("|".join(map(fnmatch.translate, forms))).match


def spread(
    labelled: Mapping[str, Sequence[int]], limit: int, first: Collection[str] = ()
) -> list[str]:
    """Picks at most `limit` paths: those in `first`, then one from each class in turn."""
    taken: Counter[tuple[int, ...]] = Counter()
    turns = []
    for path in sorted(labelled, key=lambda path: (path not in first, path)):
        own = tuple(labelled[path][:1])
        taken[own] += 1
        turns.append((path not in first, taken[own], not own, own, path))
    return sorted(turn[-1] for turn in heapq.nsmallest(limit, turns))


def part_of(path: str, parts: int) -> int:
    digest = hashlib.sha256(path.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "big") % parts
