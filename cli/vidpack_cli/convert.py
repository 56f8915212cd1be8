"""The commands that decode videos. Their flags are made from the library's declared options."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from vidpack import Report
from vidpack.extract.outputs import output_for
from vidpack.recipe.cut import CUT_DEFAULTS, CUT_OPTIONS, CutRecipe
from vidpack.recipe.describe import counted, describe, shots_in_words, size_in_words, spell
from vidpack.recipe.options import SWITCH, Option, flag
from vidpack.recipe.presets import all_presets
from vidpack.recipe.recipe import ONE_SHAPE_OPTIONS, Recipe
from vidpack.recipe.reduced import CACHE_OPTIONS, CacheRecipe
from vidpack.recipe.scan import SCAN_OPTIONS, ScanRecipe
from vidpack.run.options import (
    CACHE_RUN_OPTIONS,
    CUT_RUN_OPTIONS,
    RUN_OPTIONS,
    SCAN_RUN_OPTIONS,
    RunOptions,
)
from vidpack.sources import by_count
from vidpack_cli.flags import Json, output_flag
from vidpack_cli.printing import Console, as_json, show, table

SOME_VIDEOS_FAILED = 3
COMMON_OPTIONS = {
    "convert": (
        *("output", "preset", "like", "config", "seq", "stride", "sample", "clips", "size", "fit"),
        *("norm", "dtype", "labels", "split", "limit", "dry_run", "json"),
    ),
    "cache": (
        *("output", "short_side", "fps", "quality", "like", "config", "labels", "split", "limit"),
        *("dry_run", "json"),
    ),
    "scan": ("output", "min_motion", "min_seconds", "drop", "config", "split", "dry_run", "json"),
    "cut": (
        *("output", "preset", "short_side", "fps", "seq", "size", "crf", "shots", "labels"),
        *("split", "limit", "dry_run", "json"),
    ),
}
_MOST_NAMES = 10


def convert(
    source: str = typer.Argument(metavar="INPUT", help="A folder of videos, a video, or a cache."),
    output: str | None = output_flag(None, "OUT", "The dataset; by default INPUT's name + .zarr."),
    json: Json = False,
    **options: Any,
) -> None:
    """Make a dataset of clips from videos, or bring one up to date.

    On an existing dataset, recipe options that are left out keep their stored values.
    """
    from vidpack.run.convert import convert

    _run(functools.partial(convert, source, output, options), json, Recipe.row_name)


def cache(
    source: str = typer.Argument(metavar="INPUT", help="A folder of videos, or one video."),
    output: str | None = output_flag(None, "OUT", "The cache; by default INPUT's name + .frames."),
    json: Json = False,
    **options: Any,
) -> None:
    """Decode videos once into small JPEG frames to train from.

    vidpack.loader and vidpack convert read a cache as they would its videos. A rerun brings it up
    to date.
    """
    from vidpack.run.convert import cache

    _run(functools.partial(cache, source, output, options), json, CacheRecipe.row_name)


def scan(
    source: str = typer.Argument(metavar="INPUT", help="A folder of videos, a video, or a cache."),
    output: str | None = output_flag(None, "OUT", "The scan; by default INPUT's name + .scan."),
    json: Json = False,
    **options: Any,
) -> None:
    """Find the shots, black bars, still stretches and copies in raw footage.

    It lists them in OUT/shots.csv, and shows them in OUT/report.html. Give OUT as --shots to the
    other commands to use only the kept shots. A rerun decodes only new and changed videos, and
    thresholds that are left out keep their values.
    """
    from vidpack.run.convert import scan

    _run(functools.partial(scan, source, output, options), json, ScanRecipe.row_name)


def cut(
    source: str = typer.Argument(metavar="INPUT", help="A folder of videos, a video, or a cache."),
    output: str | None = output_flag(None, "OUT", "The folder; by default INPUT's name + -cut."),
    json: Json = False,
    **options: Any,
) -> None:
    """Cut videos into H.264 files with their labels and captions.

    Without --seq, each video, segment or shot is one file. A rerun brings the files up to date.
    """
    from vidpack.run.convert import cut

    _run(functools.partial(cut, source, output, options), json, CutRecipe.row_name)


def _run(run: Callable[[Console], Report], json: bool, row_name: str) -> None:
    with contextlib.closing(Console(row_name)) as console:
        report = run(console)
    if json:
        show(as_json(vars(report)))
    elif not console.quiet:
        show(summary(report))
    if report.videos_failed and not report.dry_run:
        raise typer.Exit(SOME_VIDEOS_FAILED)


def _parameter(name: str, option: Option, default: Any) -> Parameter:
    """A flag that is left out is None, so that the library can tell that it was not given."""
    kind: Any = bool if option.kind is SWITCH else list[str] if option.kind.repeats else str
    names = flag(name)
    if kind is bool and not name.startswith("no_"):
        names += f"/{flag(f'no_{name}')}"
    has_default = default and name not in ("mean", "std")
    declared = typer.Option(
        names,
        metavar=option.kind.metavar or None,
        help=option.help + (f" Default: {spell(default)}." if has_default else ""),
        rich_help_panel=option.group,
        autocompletion=lambda: _words(name, option),
    )
    annotation = Annotated[kind | None, declared]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _words(name: str, option: Option) -> list[str]:
    """The values that the shell offers for a flag. If none fits, it offers file names."""
    if name == "preset":
        return list(all_presets())
    return [word for word in option.kind.metavar.split("|") if re.fullmatch(r"[a-z\d-]+", word)]


def _add_flags(
    command: Callable[..., None],
    recipe: type[Any],
    options: Mapping[str, Option],
    **own_defaults: Any,
) -> None:
    defaults = {field.name: field.default for field in (*fields(recipe), *fields(RunOptions))}
    defaults |= own_defaults
    *own, _ = signature(command).parameters.values()
    added = [_parameter(name, option, defaults[name]) for name, option in options.items()]
    vars(command)["__signature__"] = signature(command).replace(parameters=[*own, *added])
    command.__annotations__ |= {each.name: each.annotation for each in added}


_add_flags(convert, Recipe, ONE_SHAPE_OPTIONS | RUN_OPTIONS)
_add_flags(cache, CacheRecipe, CACHE_OPTIONS | CACHE_RUN_OPTIONS)
_add_flags(cut, CutRecipe, CUT_OPTIONS | CUT_RUN_OPTIONS, **CUT_DEFAULTS)
_add_flags(scan, ScanRecipe, SCAN_OPTIONS | SCAN_RUN_OPTIONS)


def summary(report: Report) -> str:
    text = table(list(_lines(report)))
    details = [(path, f"failed: {reason}") for path, reason in report.failures.items()]
    if report.dry_run:
        details += [(path, "; ".join(oddities)) for path, oddities in report.oddities.items()]
        details += [(name, "listed, but missing") for name in report.listed_but_missing]
        details += [(path, "present, but not listed") for path in report.present_but_unlisted]
    elif len(details) > _MOST_NAMES:
        more = f"and {len(details) - _MOST_NAMES:,} more"
        details[_MOST_NAMES:] = [(more, "see vidpack inspect --videos")]
    return f"{text}\n\n{table(details)}" if details else text


def _lines(report: Report) -> Iterator[tuple[str, str]]:
    output, rows = output_for(report.recipe), f"{report.recipe.row_name}s"
    changes = _counts({"added": report.clips_added, "removed": report.clips_removed})
    about = "about " if output.rows_vary_in_size and report.dry_run else ""
    size = about + size_in_words(report.bytes)
    yield rows, f"{output.describe_rows(report.clips)}, {size} ({changes or 'no change'})"
    if report.buckets or (report.too_short and output.rows_have_shapes):
        buckets = sorted(report.buckets.items(), key=lambda each: (-each[1], each[0]))
        lines = [f"{count:,} of {bucket}" for bucket, count in buckets]
        lines += [f"{report.too_short:,} too short for any"] * bool(report.too_short)
        yield from zip(["buckets", *[""] * len(lines)], lines, strict=False)
    yield "videos", _videos(report) or "none"
    if report.passed_over:
        yield "", f"passed over: {by_count(report.passed_over)}"
    if report.shots:
        yield "shots", shots_in_words(report.shots)
    if output.keeps_labels:
        yield "labels", _labels(report)
    if report.dry_run:
        needed, free = map(size_in_words, (report.bytes_needed, report.bytes_free))
        yield "disk", f"{needed} needed, {free} free"
    elif report.stage_seconds:
        rate = f"{report.clips_added / report.seconds:,.1f} {rows}/s"
        yield "speed", f"{report.seconds:,.1f} s, {rate}, limited by {report.limited_by}"
        names = ", ".join(dict.fromkeys(report.device_names))
        on_nvdec = counted(report.videos_on_nvdec, "video")
        yield "device", report.device + (names and f" ({names}), {on_nvdec} on NVDEC")
        for reason, count in report.nvdec_refusals.items():
            yield "", f"{counted(count, 'video')} went from NVDEC to software: {reason}"
    yield "recipe", describe(report.recipe)
    if report.dry_run:
        yield output.noun, f"{report.output} (dry run: nothing was written)"
    elif report.clips or os.path.exists(report.output):
        yield output.noun, report.output
    else:
        yield output.noun, f"none was made, since there are no {rows}"


def _videos(report: Report) -> str:
    verb, _, done = output_for(report.recipe).verbs
    converted = f"to {verb}" if report.dry_run else done
    lengthened = "short and looped" if report.recipe.short == "loop" else "short and padded"
    gone = f"gone or no longer listed (--prune removes their {report.recipe.row_name}s)"
    odd = {"damaged": report.videos_damaged, lengthened: report.videos_padded}
    among_them = _counts(odd | {"repaired": report.videos_repaired})
    counts = {
        converted + (among_them and f" ({among_them})"): report.videos_converted,
        "short and skipped": report.videos_skipped,
        "relabelled": report.videos_relabelled,
        "unchanged": report.videos_unchanged,
        "failed": report.videos_failed,
        "failed earlier (--retry-failed tries them)": report.videos_failed_before,
        "with no kept shot": report.videos_without_shots,
        "left out by --limit": report.videos_over_limit,
        "left for a later run": report.videos_waiting,
        gone: report.videos_gone,
        "pruned": report.videos_pruned,
    }
    return _counts(counts)


def _labels(report: Report) -> str:
    classes, format = counted(report.class_count, "class"), report.labels_format
    if format == "none":
        return f"none given; the dataset has {classes}" if report.class_count else "none"
    if format == "folders" and not report.class_count:
        return "none (a video's class is the folder it lies in)"
    origin = {"folders": "folders", "cache": "the cache"}.get(format, f"the {format} file")
    missing, unlisted = len(report.listed_but_missing), len(report.present_but_unlisted)
    unmatched = _counts({"listed but missing": missing, "present but unlisted": unlisted})
    hint = "" if report.dry_run else " (--dry-run names them)"
    return f"{classes} from {origin}" + (unmatched and f"; {unmatched}{hint}")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
