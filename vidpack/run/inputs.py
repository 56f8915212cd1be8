"""What a run is asked to convert: the videos, with their labels."""

import contextlib
import functools
import gc
import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from vidpack.dataset.cache.reader import FrameCache, is_cache
from vidpack.dataset.cache.source import CacheSource
from vidpack.dataset.formats import open_store, store_type
from vidpack.dataset.ledger import Entry, Origin, read_origin
from vidpack.dataset.store import Store
from vidpack.errors import UsageError
from vidpack.labels.cached import carried_labelling
from vidpack.labels.labelling import label_videos
from vidpack.labels.layouts import top_folder_name, with_tables
from vidpack.labels.metadata import other_ways
from vidpack.labels.options import LABEL_FILE_OPTIONS
from vidpack.labels.rows import Labelling, some
from vidpack.labels.situation import METADATA, READING_OF_1_0, ClassMap, Situation, UndecidedError
from vidpack.labels.splits import ALL, folder_of
from vidpack.paths import storage_of
from vidpack.recipe.describe import spell
from vidpack.recipe.recipe import BaseRecipe
from vidpack.recipe.resolve import require_centrable
from vidpack.run import remembered
from vidpack.run.cut_labels import cut_labelling
from vidpack.run.keep import narrowed, with_sidecars
from vidpack.run.options import RunOptions
from vidpack.run.search import require_same_frames, search_for, with_search
from vidpack.run.selection import chosen_videos, part_of, selector, wanted_failures
from vidpack.run.shots import Originals, Screened, screen
from vidpack.run.situation import (
    listing_of,
    metadata_files,
    metadata_in,
    situation_of,
    training_classes,
)
from vidpack.sources import NoVideosError, Source
from vidpack.sources.folder import discover, through_archive
from vidpack.sources.frames import by_images
from vidpack.storage import Location


@dataclass(frozen=True)
class Inputs:
    source: Source
    labelling: Labelling
    paths: Sequence[str]
    """The labelled videos that this run is responsible for, in order."""
    origin: Origin
    over_limit: int = 0
    """How many more videos a run without --limit would add."""
    cache: FrameCache | None = None
    """INPUT, if it is a cache."""
    rejected: Collection[str] = ()
    """The run's videos of which --shots keeps nothing. `labelling` lacks them."""
    waiting: Collection[str] = ()
    """The run's videos that are new or changed since the scan of --shots. `paths` lacks them."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """The folders, archives and members that may hide videos of the run, each with the cause."""

    @property
    def warnings(self) -> list[str]:
        """These hold for as long as the videos and labels stay as they are."""
        return self.labelling.warnings


class _LabelFiles(NamedTuple):
    labels: list[Location]
    classes: Location | None
    are_metadata: bool


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Planning makes several objects for each video and no garbage, so collecting only slows it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves the new objects to the oldest generation, which is seldom visited.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def gather_inputs(
    folder: Location,
    recipe: BaseRecipe,
    given: RunOptions,
    *,
    output: Path | None = None,
    before: Origin | None = None,
    known_classes: Sequence[str] = (),
    entries: Collection[Entry] = (),
    meta_folder: Location | None = None,
    names_split: bool = False,
) -> Inputs:
    """Lists INPUT, labels it, and picks this run's videos.

    `names_split` says that the recipe has a split, and that the dataset had none until now.
    """
    before, stored = before or Origin(), {entry.path for entry in entries if entry.rows}
    cached = CacheSource(folder) if is_cache(folder) else None
    search = search_for(folder, given, before, meta_folder, entries=entries)
    source, cache = cached or discover(folder, output, search), cached.cache if cached else None
    metadata = metadata_files(source, folder, recipe.split, given, before, stored)
    origin = remembered.origin_of(folder, given, before, metadata[0] if metadata else None)
    options = remembered.recalled(given, before, origin.labels)
    origin = origin._replace(options=remembered.saved(options))
    if source.search:
        origin = with_search(origin, options, source.search)
        require_same_frames(source, origin, before, entries)
    has_label_file = origin.labels and not metadata
    if given.no_labels and (has_label_file or any(any(entry.labels) for entry in entries)):
        raise UsageError(
            "--no-labels would take the labels off the dataset's videos: drop it, choose another "
            "-o, or add --overwrite"
        )
    labels = _existing(origin.labels, source, "--labels", is_given=bool(given.labels))
    classes = _existing(origin.classes, source, "--classes", is_given=bool(given.classes))
    files = _LabelFiles([labels, *metadata[1:]] if labels else [], classes, bool(metadata))
    sibling = open_store(classes) if classes and store_type(classes) else None

    situation = situation_of(source, given, origin, before, stored)
    situation.answers.update([METADATA] if metadata else [])
    reading = _as_first_read(options, origin, before, situation)
    with _naming_implied_flags(files, given, options):
        situation = replace(
            situation,
            split=recipe.split,
            known=known_classes,
            pinned=_pinned(classes, sibling, reading.encoding) if classes else None,
            training_classes=functools.partial(training_classes, folder, source, options),
        )
        if cache:
            labelling = _carried_by(cache, origin, options, situation)
        elif metadata and not options.column and (own := cut_labelling(source, situation)):
            labelling = own
        else:
            # Every part and filter labels the whole folder, so that they agree on the class ids.
            videos = listing_of(source)
            if recipe.split is None and (metadata or not labels):
                videos.split_folders.require_one_split(source.root, videos.paths, situation)
            labelling = label_videos(videos, files.labels, reading, situation)
    origin = origin._replace(
        labels_fingerprint=_fingerprint(files.labels),
        # With several sources, each has yet to show the answers that it was made with.
        answers=None if situation.lacks_answers and before.sources else sorted(situation.answers),
    )

    if warning := remembered.forgotten_flags_warning(given, before, origin.labels):
        labelling = replace(labelling, warnings=[warning, *labelling.warnings])
    if not (labels or options.no_labels or options.class_folder):
        labelling = _with_unread_metadata(labelling, source, folder)
    if sibling:
        labelling = _as_sibling_of(sibling, labelling, recipe, origin, output)
    if (given.frame_rate or given.frame_pattern) and not any(
        map(source.is_frame_folder, source.videos)
    ):
        idle = "--frame-rate and --frame-pattern apply to frame folders, and none is read (--read)"
        labelling = labelling.warned(idle)
    _require_fitting_recipe(labelling, recipe)
    if names_split and recipe.split != ALL and (others := stored - labelling.segments.keys()):
        raise UsageError(
            f"the dataset was made without --split, and holds {min(others)}, which is not of "
            f"the split {recipe.split}: give each split its own -o, or add --overwrite"
        )
    labelling = replace(labelling, segments=by_images(labelling.segments, source))
    found = Screened()
    if shots := _existing(origin.shots, source, "--shots", is_given=bool(given.shots)):
        originals = Originals.of_cache(cache) if cache else Originals.of_source(source)
        is_selected = selector(given.include, given.exclude)
        selected = {path: own for path, own in labelling.segments.items() if is_selected(path)}
        with _naming_remembered_shots(given, shots):
            found = screen(shots, selected, originals, stored, options.encoding)
        labelling = replace(labelling, segments=labelling.segments | found.segments)
    part, known = origin.part, {entry.path for entry in entries}
    left_out = found.rejected | found.waiting | found.failed
    failures = wanted_failures(source, given, recipe.split)
    with _unless_hidden(failures):
        paths, over_limit = chosen_videos(labelling, given, part, known, left_out)
    for path in found.rejected:
        del labelling.segments[path]
    rejected, waiting = (
        {path for path in each if not part or part_of(path, part[1]) == part[0]}
        for each in (found.rejected, found.waiting)
    )
    labelling = labelling.warned(*found.warnings)
    inputs = Inputs(
        source, labelling, paths, origin, over_limit, cache, rejected, waiting, failures
    )
    return replace(inputs, labelling=_with_kept(inputs, given, options))


@contextlib.contextmanager
def _unless_hidden(failures: Mapping[str, str]) -> Iterator[None]:
    """--allow-empty excuses a run without videos only if all of INPUT could be listed."""
    try:
        yield
    except NoVideosError as error:
        if not failures:
            raise
        raise UsageError(f"{error}; {min(failures.values())}") from None


@contextlib.contextmanager
def _naming_remembered_shots(given: RunOptions, shots: Location) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if given.shots:
            raise
        raise UsageError(f"{error} (the dataset remembers --shots {shots})") from None


def _existing(name: str | None, source: Source, flag: str, *, is_given: bool) -> Location | None:
    if name is None:
        return None
    if name in source.packed_tables():
        return source.location(name)
    path = remembered.location_of(name, source.root)
    if not path.exists() and not (path := through_archive(path)).exists():
        moved = f"the dataset was made with it, so give {flag} its new place"
        raise UsageError(f"{flag} {path} does not exist: {'check the path' if is_given else moved}")
    return path


def _as_first_read(
    options: RunOptions, origin: Origin, before: Origin, situation: Situation
) -> RunOptions:
    """A dataset goes on reading its label files with the defaults that it was made with."""
    files = origin.labels, origin.classes
    is_shown = files == (before.labels, before.classes)
    if not any(files) or not situation.has_answer(READING_OF_1_0, is_shown=is_shown):
        return options
    min_score = (options.min_score or 0) if origin.labels else None
    return replace(options, encoding=options.encoding or "cp1252", min_score=min_score)


@contextlib.contextmanager
def _naming_implied_flags(
    files: _LabelFiles, given: RunOptions, options: RunOptions
) -> Iterator[None]:
    """Makes a refusal name the files and flags that took part in it, though nobody typed them."""
    try:
        yield
    except UndecidedError:
        raise
    except UsageError as error:
        implied = [f"--labels {path}" for path in files.labels if not given.labels]
        implied += [f"--classes {files.classes}"] if files.classes and not given.classes else []
        implied += filter(None, [remembered.recalled_flags(given, options)])
        if given.like and given.classes == given.like and "--classes" in str(error):
            note = f"--like {given.like} stands for --classes"
        elif files.are_metadata:
            note = f"{files.labels[0]} is the label file; else {other_ways(files.labels[0])}"
        elif implied:
            note = f"the dataset remembers {' and '.join(implied)}"
        else:
            raise
        raise type(error)(f"{error} ({note})") from None


def _pinned(path: Location, dataset: Store | None, encoding: str | None) -> ClassMap:
    if dataset:
        return ClassMap(dataset.header.classes)
    # The readers are imported late, so that a run without such files need not wait for them.
    from vidpack.labels.class_files import read_classes

    return read_classes(path, encoding)


def _carried_by(
    cache: FrameCache, origin: Origin, options: RunOptions, situation: Situation
) -> Labelling:
    if origin.labels or options.flags(LABEL_FILE_OPTIONS):
        raise UsageError(
            "a cache carries its own labels and segments: drop --labels, or give it to the "
            "vidpack cache command that made the cache"
        )
    if options.no_labels and cache.classes:
        raise UsageError("a cache carries its own labels: give --no-labels to vidpack cache")
    if situation.split not in (None, cache.recipe.split or ALL):
        raise UsageError(
            f"--split is {spell(cache.recipe.split)} in the cache and {situation.split} here: give "
            "each split a cache of its own, or choose videos with --include"
        )
    segments = {video.path: cache.segments(video) for video in cache.videos}
    return carried_labelling(segments, cache.classes, situation, multi_label=cache.multi_label)


def _fingerprint(files: Sequence[Location]) -> str | None:
    """A digest of the label files with their tables, or of HMDB51's folder of lists."""

    def digest(file: Location) -> str | None:
        if file.is_dir() or storage_of(file).is_special(file):
            return None
        return hashlib.sha256(file.read_bytes()).hexdigest()[:32]

    files = [each for file in files for each in with_tables(file)]
    if not files or not (files[1:] or files[0].is_dir()):
        return digest(files[0]) if files else None
    parts = files if files[1:] else sorted(files[0].glob("*.txt"), key=str)
    digests = "".join(str(digest(file)) for file in parts if file.exists())
    return hashlib.sha256(digests.encode()).hexdigest()[:32]


def _with_unread_metadata(labelling: Labelling, source: Source, folder: Location) -> Labelling:
    folders = {f"{folder_of(path)}/" for path in labelling.segments}
    for file in metadata_in(source, folder):
        if not (top := top_folder_name(file)) or any(at.startswith(f"{top}/") for at in folders):
            return labelling.warned(
                f"{source.root / file} went unread, since the dataset's classes come from folder "
                f"names; if it holds labels, give --labels {source.root / file}"
            )
    return labelling


def _as_sibling_of(
    store: Store, labelling: Labelling, recipe: BaseRecipe, origin: Origin, output: Location | None
) -> Labelling:
    """A validation set gives the same kind of label as the training set that it takes ids from."""
    if output and recipe.split and store.folder.resolve() != output:
        theirs = read_origin(store.meta_folder)
        has_same_videos = theirs.input == origin.input and theirs.labels == origin.labels
        if has_same_videos and store.header.recipe.split == recipe.split:
            labelling = labelling.warned(
                f"--split is {recipe.split} here as in {store.folder}: they hold the same videos"
            )
    return replace(labelling, multi_label=labelling.multi_label or store.header.multi_label)


def _require_fitting_recipe(labelling: Labelling, recipe: BaseRecipe) -> None:
    if labelling.has_boxes:
        require_centrable(recipe)
    if recipe.crops > 1 and any(each.points for own in labelling.segments.values() for each in own):
        raise UsageError(
            "point pairs place the picture, so every crop would be alike: drop --crops"
        )


def _with_kept(inputs: Inputs, given: RunOptions, options: RunOptions) -> Labelling:
    labelling, keep = inputs.labelling, options.keep or ()
    try:
        if inputs.cache:
            return narrowed(labelling, keep)
        labelling = with_sidecars(labelling, inputs.source, inputs.paths, keep, options.encoding)
    except UsageError as error:
        if given.keep:
            raise
        raise UsageError(f"{error} (the dataset remembers --keep {','.join(keep)})") from None
    if options.no_labels or not (dropped := labelling.kept.dropped):
        return labelling
    return labelling.warned(
        f"{inputs.origin.labels}: the values under {some(dropped)} are dropped; "
        "--keep with their names, or --keep all, carries them to the rows"
    )
