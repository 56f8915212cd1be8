"""The first half of a run: from INPUT and the stored dataset to a plan. It writes nothing."""

import contextlib
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vidpack.dataset.added_arrays import require_aligned
from vidpack.dataset.formats import STORES, open_store, store_type
from vidpack.dataset.ledger import Entry, Ledger, Origin, read_origin
from vidpack.dataset.schema import Header
from vidpack.dataset.store import Store
from vidpack.dataset.verify import find_faults, videos_in
from vidpack.errors import DatasetError, UsageError
from vidpack.extract.outputs import OUTPUTS, Output, output_for
from vidpack.extract.shortfalls import implied_options
from vidpack.labels.rows import Labelling
from vidpack.recipe.describe import counted
from vidpack.recipe.resolve import require_same
from vidpack.run.changes import departures, make_plan, require_own_videos, with_sources
from vidpack.run.inputs import gather_inputs
from vidpack.run.listers import Lister
from vidpack.run.options import RunOptions
from vidpack.run.report import Listener, Report
from vidpack.run.shots import waiting_warning
from vidpack.storage import Location


class Request(NamedTuple):
    """What the user asked for."""

    output_type: type[Output[Any]]
    source: Location
    folder: Path
    layers: Sequence[Mapping[str, Any]]
    """The recipe's options from --like, --preset, --config and the flags, in rising precedence."""
    options: RunOptions
    listener: Listener


class Run:
    """A planned run. Only its report changes once it is made."""

    def __init__(self, request: Request, stored: tuple[Store, Ledger] | None) -> None:
        output_type, source, self.folder, _, options, self.listener = request
        if not stored and options.keep is None:
            options = replace(options, keep=output_type.usual_keep)
        self.options, self.store = options, stored[0] if stored else None
        store, entries = self.store, list(stored[1].entries.values()) if stored else []
        before = read_origin(store.meta_folder) if store else Origin()
        header = _agreed_header(request, store.header) if store else new_header(request)
        output = output_for(header.recipe)
        inputs = gather_inputs(
            source,
            header.recipe,
            options,
            output=self.folder,
            before=before,
            known_classes=header.classes,
            entries=entries,
            meta_folder=store.meta_folder if store else None,
            names_split=bool(store and store.header.recipe.split != header.recipe.split),
        )
        if options.overwrite and inputs.over_limit:
            _require_small(self.folder, len(inputs.paths))
        self.inputs = inputs = with_sources(inputs, before, entries, options)

        self.is_damaged, broken = self._find_damage(*stored) if stored else (False, set())
        """Whether --repair found faults, which only a rebuild can mend."""
        self._unowned = stored[1].unowned_rows() if stored and self.is_damaged else []
        lister = Lister(inputs, before, entries, options)
        self.plan = plan = make_plan(inputs, entries, options, lister, broken)
        require_own_videos(inputs, plan.items)
        self._require_served(output, entries)
        if plan.items:
            output.require_tools()

        self.header = _with_labels(header, inputs.labelling, entries)
        """The header that the dataset will have, as `origin` is its future origin."""
        self.origin = inputs.origin._replace(labels_end_in_newline=lister.ends_in_newline())
        if output.stands_for_videos:
            dropped = {*(before.dropped or ()), *(plan.removed[n].path for n in plan.departed)}
            still = sorted(dropped.difference(inputs.paths)) if dropped else None
            self.origin = self.origin._replace(dropped=still or None)
        self.report = new_report(request, self.header, store)
        self._warn(labels_changed=self.origin.labels_fingerprint != before.labels_fingerprint)
        self._tally()

    def require_rows_may_move(self) -> int | None:
        """Refuses a run that would put arrays that the user added out of step with the rows.

        Returns the first row that the run moves or replaces, if there is one.
        """
        plan = self.plan
        moved = [entry.row_range for entry in (*plan.removed.values(), *plan.emptied)]
        for item in plan.items:
            if (old := item.before) and item.replaces_rows:
                # A repair gives an unchanged video the rows that it had.
                is_repair = old.id in plan.broken and item.stamp == (old.size, old.mtime_ns)
                moved += [] if is_repair else [old.row_range]
        first = min((rows.start for rows in (*moved, *self._unowned) if rows), default=None)
        if not self.store and store_type(self.folder):
            first = 0
        if first is not None:
            require_aligned(self.folder, first)
        return first

    def _find_damage(self, store: Store, ledger: Ledger) -> tuple[bool, set[int]]:
        """Whether the dataset has faults, and the ids of the videos to redo for them."""
        if not self.options.repair:
            if ledger.unowned_rows():
                raise DatasetError(f"the ledger of {store.folder} is damaged: add --repair")
            return False, set()
        self.listener.note(f"verifying {counted(store.rows, store.header.recipe.row_name)}")
        faults = find_faults(store, ledger, range(store.rows))
        return bool(faults), {entry.id for each in faults for entry in videos_in(ledger, each.rows)}

    def _require_served(self, output: Output[Any], entries: Iterable[Entry]) -> None:
        """Refuses a recipe that needs more than INPUT, a cache, has kept.

        It only warns if the dataset has rows from a cache already, so that a nightly run goes on.
        """
        if not (cache := self.inputs.cache) or not self.plan.items:
            return
        own = (entry for entry in entries if entry.rows and self.inputs.origin.owns(entry))
        is_settled = any(entry.fingerprint != entry.original_fingerprint for entry in own)
        paths = set(self.inputs.paths)
        for lack in output.shortfalls(cache.recipe, [v for v in cache.videos if v.path in paths]):
            if lack.is_refused and not is_settled:
                raise UsageError(lack.text)
            self.listener.warn(lack.text)

    def _warn(self, *, labels_changed: bool) -> None:
        plan, inputs, warn = self.plan, self.inputs, self.listener.warn
        rows = f"{self.header.recipe.row_name}s"
        has_work = plan.items or plan.relabelled or plan.removed
        # A nightly run that finds nothing to do should not repeat yesterday's advice.
        has_news = has_work or labels_changed or self.options.dry_run
        advice = inputs.labelling.warnings if has_news else inputs.labelling.id_warnings
        for warning in (*inputs.source.warnings, *advice):
            warn(warning)
        if inputs.waiting:
            warn(waiting_warning(inputs.origin.shots, inputs.waiting))
        if plan.unseen:
            warn(
                f"{counted(len(plan.unseen), 'video')} can't be seen from here, such as "
                f"{plan.unseen[0].path}: their clips are kept, even by --prune"
            )
        if missing := inputs.labelling.missing:
            warn(
                f"{inputs.origin.labels} lists {counted(len(missing), 'video')} that INPUT lacks, "
                f"such as {missing[0]}: --dry-run names them"
            )
        if plan.departed and not plan.prunes:
            warn(f"{departures(plan)}: the old {rows} go")
        kept = [entry.path for entry in plan.gone if entry.path in inputs.source.videos]
        if kept and has_news:
            warn(
                f"the dataset keeps {counted(len(kept), 'video')} that this run's labels leave "
                f"out, such as {kept[0]}: --prune removes their {rows}"
            )

    def _tally(self) -> None:
        report, plan, source = self.report, self.plan, self.inputs.source
        labelling, pruned = self.inputs.labelling, [*plan.removed.values(), *plan.emptied]
        report.listed_but_missing = labelling.missing
        report.present_but_unlisted = labelling.unlisted
        report.labels_format, report.videos_over_limit = labelling.format, self.inputs.over_limit
        report.videos_unchanged, report.videos_failed_before = plan.unchanged, plan.failed_before
        report.videos_waiting, report.videos_gone = plan.waiting, len(plan.gone)
        report.videos_without_shots = len(self.inputs.rejected)
        report.videos_relabelled = sum(bool(entry.rows) for entry in plan.relabelled.values())
        report.videos_pruned, report.clips_removed = len(pruned), sum(e.rows for e in pruned)
        report.videos_repaired = len(set(plan.broken) - plan.removed.keys())
        report.passed_over = dict(sorted((source.passed_over - labelling.sidecars).items()))
        report.failures = dict(self.inputs.failures)
        report.videos_failed = len(report.failures)


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def nearest_existing(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if each.exists())


def new_report(request: Request, header: Header, store: Store | None) -> Report:
    return Report(
        output=str(request.folder),
        format=header.format,
        recipe=header.recipe,
        dry_run=request.options.dry_run,
        clips=store.rows if store else 0,
        bytes_free=free_bytes(request.folder),
        class_count=len(header.classes),
    )


def new_header(request: Request) -> Header:
    output_type, source, _, layers, options, _ = request
    theirs = open_store(source).header.recipe if store_type(source) else None
    is_stand_in = theirs and output_for(theirs).stands_for_videos
    implied = implied_options(theirs, layers) if theirs and is_stand_in else {}
    offered = output_type.resolve()
    recipe = output_type.resolve({n: v for n, v in implied.items() if n in offered}, *layers)
    kind = options.format or output_type.default_format
    header = Header(kind, recipe, classes=(), compress=options.compress or "none")
    return STORES[kind].configured(header, options.shard_size, is_new=True)


def _agreed_header(request: Request, stored: Header) -> Header:
    """Options that are left out take the stored values. The others must agree with them."""
    output_type, _, _, layers, options, _ = request
    recipe = stored.recipe
    if OUTPUTS[recipe.command] is not output_type:
        what = f"{recipe.row_name}s that vidpack {recipe.command} made"
        raise UsageError(f"OUT holds {what}: choose another -o, or add --overwrite to replace them")
    # An option that --like leaves unset, such as --fps, must be unset here too.
    asked = output_type.resolve({"split": recipe.split} if options.like else recipe, *layers)
    if recipe.split is None:
        # INPUT may have gained splits. `gather_inputs` checks the stored videos against this one.
        recipe = output_type.resolve(recipe, {"split": asked.split})
    if output_type.adjustable:
        recipe = output_type.resolve(recipe, {name: asked[name] for name in output_type.adjustable})
    require_same(recipe, asked)
    for name in ("format", "compress"):
        there, here = getattr(stored, name), getattr(options, name)
        if here not in (None, there):
            raise UsageError(
                f"--{name} is {there} in the dataset and {here} here: "
                "drop it, choose another -o, or add --overwrite"
            )
    header = replace(stored, recipe=recipe)
    return STORES[header.format].configured(header, options.shard_size, is_new=False)


def _require_small(folder: Path, videos: int) -> None:
    """Refuses to let a trial with --limit and --overwrite replace a larger dataset."""
    with contextlib.suppress(DatasetError):
        if store_type(folder):
            store = open_store(folder)
            entries = Ledger(store.meta_folder, store.rows).entries.values()
            if (held := sum(bool(each.rows) for each in entries)) > videos:
                raise UsageError(
                    f"--overwrite with --limit would replace the {held:,} videos of {folder} by "
                    f"{videos:,}: choose another -o, or delete it first"
                )


def _with_labels(header: Header, labelling: Labelling, entries: Iterable[Entry]) -> Header:
    """The header with the run's classes, and with any arrays that its labels add."""
    has_boxes = labelling.has_boxes if labelling.segments else header.has_boxes
    # Either all of a dataset's rows have AVA's boxes, or none do.
    if has_boxes != header.has_boxes and any(entry.rows for entry in entries):
        raise UsageError(
            f"the dataset was made {'with' if header.has_boxes else 'without'} --labels-format "
            "ava, and this run differs: choose another -o, or add --overwrite"
        )
    return replace(
        header,
        classes=tuple(labelling.classes),
        multi_label=header.multi_label or labelling.multi_label,
        has_extra=header.has_extra or labelling.has_extra,
        has_boxes=has_boxes,
    )
