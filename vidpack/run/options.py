"""The options of a run, and splitting keyword arguments between them and the recipe."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from vidpack.dataset.formats import CLIP_FORMATS, open_store, store_type
from vidpack.dataset.ledger import read_origin
from vidpack.errors import UsageError
from vidpack.extract.tasks import Settings
from vidpack.labels.labelling import check_label_options
from vidpack.labels.options import LABEL_FILE_OPTIONS, LabelOptions
from vidpack.paths import as_path, is_url, user_path, user_path_or_url
from vidpack.recipe.cut import CUT_OPTIONS
from vidpack.recipe.options import (
    FILE,
    SWITCH,
    TEXT,
    Kind,
    Option,
    Remembered,
    choice,
    option,
    options_of,
    parse_options,
    require,
    suggestion,
    to_int,
    whole,
    with_units,
)
from vidpack.recipe.recipe import RECIPE_OPTIONS, BaseRecipe
from vidpack.recipe.reduced import CACHE_OPTIONS
from vidpack.recipe.scan import SCAN_OPTIONS
from vidpack.sources.kinds import KINDS

MODEL, OUTPUT, VIDEOS, RERUNS, MACHINE = "Start from", "Output", "Which videos", "Reruns", "Machine"

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_BYTES = {"": 1, "b": 1} | {
    prefix + ending: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
# If one of a group is given as a flag, the config's values for that group are ignored.
_RIVALS = (("labels", "no_labels", "class_folder"), ("column", "labels_format"))


def _globs(value: Any) -> tuple[str, ...]:
    globs = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    require(all(isinstance(glob, str) and glob for glob in globs))
    return globs


def _kinds(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    kinds = tuple(choice(*KINDS).convert(str(name).strip()) for name in names)
    require(bool(kinds))
    return kinds


def _name_pattern(value: Any) -> str:
    require(isinstance(value, str) and bool(value) and "/" not in value)
    return str(value)


def _device(value: Any) -> str:
    require(bool(re.fullmatch(r"auto|cpu|cuda(:\d+(,\d+)*)?", str(value).lower())))
    return str(value).lower()


def _part(value: Any) -> tuple[int, int]:
    index, count = value.split("/") if isinstance(value, str) else value
    return to_int(index, 0, to_int(count, 1) - 1), int(count)


GLOBS = Kind(_globs, "a pattern such as '*.mp4'", "GLOB", repeats=True)


@dataclass(frozen=True)
class RunOptions(LabelOptions):
    preset: str | None = option(
        None,
        Kind(FILE.convert, "a name or a path", "NAME|PATH"),
        MODEL,
        "A model's recipe (see vidpack presets), or a Hugging Face processor config. "
        "Other options override it.",
    )
    like: str | None = option(
        None,
        replace(FILE, metavar="DATASET"),
        MODEL,
        "Take that dataset's recipe, but for its split, and its class ids.",
    )
    config: str | None = option(
        None, FILE, MODEL, "A TOML file of options under their Python names. Flags override it."
    )

    format: str | None = option(
        None, choice(*CLIP_FORMATS), OUTPUT, "A Zarr group (the default), or .npy shards."
    )
    compress: str | None = option(
        None, choice("none", "zstd"), OUTPUT, "For Zarr. zstd is smaller, and slower."
    )
    shard_size: float | None = option(
        None,
        with_units(_BYTES, "a size such as 500MB or 2GB", "SIZE", least=1),
        OUTPUT,
        "The most in one file of clips. By default 1GB for npy, and one clip for Zarr.",
    )
    dry_run: bool = option(False, SWITCH, OUTPUT, "Write nothing; report sizes and oddities.")
    quiet: bool = option(False, SWITCH, OUTPUT, "Print nothing unless something is wrong.")

    read: tuple[str, ...] = option(
        (),
        Kind(_kinds, "videos, frames or archives, with commas between", "KIND,..."),
        VIDEOS,
        "What counts as a video: videos, frames (folders of numbered images), archives (tar, "
        "zip, Parquet). By default videos, or what INPUT holds if it has none.",
        remembered=Remembered(list),
    )
    frame_rate: Fraction | None = option(
        None,
        RECIPE_OPTIONS["fps"].kind,
        VIDEOS,
        "The frames a second of frame folders, 30 by default. Labels in seconds need it.",
        remembered=Remembered(str),
    )
    frame_pattern: str | None = option(
        None,
        Kind(_name_pattern, "a pattern for file names, such as 'img_*.jpg'", "GLOB"),
        VIDEOS,
        "Picks one series of images where a frame folder has several.",
        remembered=Remembered(),
    )
    include: tuple[str, ...] = option((), GLOBS, VIDEOS, "Only paths that match. May be repeated.")
    exclude: tuple[str, ...] = option((), GLOBS, VIDEOS, "No paths that match. May be repeated.")
    limit: int | None = option(
        None, whole(1), VIDEOS, "Only N videos, spread over the classes; a later run adds the rest."
    )
    allow_empty: bool = option(
        False, SWITCH, VIDEOS, "An INPUT with no videos is no error, and changes nothing."
    )
    min_age: float = option(
        0,
        with_units(_SECONDS, "a time such as 30s, 10m or 2h", "TIME"),
        VIDEOS,
        "Leave files that changed more recently than this, such as 10m, for a later run.",
    )
    strict: bool = option(False, SWITCH, VIDEOS, "Fail a damaged video instead of using it.")
    part: tuple[int, int] | None = option(
        None,
        Kind(_part, "I/N with I from 0 to N - 1, such as 0/8", "I/N"),
        VIDEOS,
        "Only this share of the videos, counted from 0. vidpack merge joins the parts.",
    )

    overwrite: bool = option(False, SWITCH, RERUNS, "Replace the dataset, whatever its recipe.")
    append: bool = option(False, SWITCH, RERUNS, "Add to a dataset made from another folder.")
    prune: bool = option(False, SWITCH, RERUNS, "Remove the clips of videos that are gone.")
    repair: bool = option(False, SWITCH, RERUNS, "Verify, and redo videos whose rows are damaged.")
    retry_failed: bool = option(False, SWITCH, RERUNS, "Try the videos that failed before again.")

    device: str = option(
        "auto",
        Kind(_device, "auto, cpu, cuda, or GPU numbers as in cuda:0,2", "auto|cpu|cuda|cuda:0,2"),
        MACHINE,
        "auto is every visible GPU, else the CPU.",
    )
    decoder: str = option(
        "auto",
        choice("auto", "software", "nvdec"),
        MACHINE,
        "auto uses NVDEC and the cores at once.",
    )
    workers: int | None = option(
        None, whole(1), MACHINE, "Software decoder processes; one a core by default."
    )
    batch: int = option(16, whole(1), MACHINE, "Frames decoded for one kernel launch.")
    timeout: float = option(
        120,
        with_units(_SECONDS, "a time above 0, such as 30s or 5m", "TIME", least=1e-3),
        MACHINE,
        "Give a video up after this long without progress; plain numbers are seconds.",
    )
    ray: str | None = option(
        None,
        Kind(TEXT.convert, "an address, auto or local", "ADDRESS"),
        MACHINE,
        "Run on this Ray cluster; local starts one here.",
    )

    output: str | None = None
    """Only a config sets it, and -o overrides it."""

    def settings(self, recipe: BaseRecipe) -> Settings:
        machine = self.device, self.decoder, self.workers, self.batch, self.timeout
        return Settings(recipe, *machine, strict=self.strict)


RUN_OPTIONS = options_of(RunOptions)
CACHE_RUN_OPTIONS = {
    name: each for name, each in RUN_OPTIONS.items() if name not in ("preset", "format", "compress")
} | {
    "like": Option(
        replace(FILE, metavar="CACHE"),
        MODEL,
        "Take that cache's settings, but for its split, and its class ids.",
    ),
    "shard_size": replace(RUN_OPTIONS["shard_size"], help="The most in one file, 1GB by default."),
}
SCAN_RUN_OPTIONS = {
    name: each for name, each in CACHE_RUN_OPTIONS.items() if name not in options_of(LabelOptions)
} | {"like": Option(replace(FILE, metavar="SCAN"), MODEL, "Take that scan's thresholds.")}
CUT_RUN_OPTIONS = {
    name: each
    for name, each in RUN_OPTIONS.items()
    if name not in ("format", "compress", "shard_size")
} | {
    "like": Option(
        replace(FILE, metavar="FOLDER"),
        MODEL,
        "Take the settings of those cut videos, but for their split, and their class ids.",
    ),
    "keep": replace(
        RUN_OPTIONS["keep"], help=f"{RUN_OPTIONS['keep'].help} By default all are kept."
    ),
}


def split_options(given: Mapping[str, Any]) -> tuple[list[Mapping[str, Any]], RunOptions]:
    """Returns the recipe's options, in layers from weakest to strongest, and the run's."""
    return _split(given, "convert", RECIPE_OPTIONS, RUN_OPTIONS)


def split_cache_options(given: Mapping[str, Any]) -> tuple[list[Mapping[str, Any]], RunOptions]:
    return _split_own_options(given, "cache", CACHE_OPTIONS, CACHE_RUN_OPTIONS)


def split_scan_options(given: Mapping[str, Any]) -> tuple[list[Mapping[str, Any]], RunOptions]:
    return _split_own_options(given, "scan", SCAN_OPTIONS, SCAN_RUN_OPTIONS)


def split_cut_options(given: Mapping[str, Any]) -> tuple[list[Mapping[str, Any]], RunOptions]:
    return _split_own_options(given, "cut", CUT_OPTIONS, CUT_RUN_OPTIONS)


def _split_own_options(
    given: Mapping[str, Any], command: str, of_recipe: dict[str, Option], of_run: dict[str, Option]
) -> tuple[list[Mapping[str, Any]], RunOptions]:
    """As `split_options`, for a command that takes only some of `convert`'s options."""
    known = of_recipe | of_run
    if misplaced := sorted(given.keys() & (RECIPE_OPTIONS | RUN_OPTIONS).keys() - known.keys()):
        raise UsageError(
            f"a {command} has no {misplaced[0]}: give that to vidpack.loader or vidpack.convert, "
            "when they make the clips"
        )
    return _split(given, command, of_recipe, of_run)


def _split(
    given: Mapping[str, Any], command: str, of_recipe: dict[str, Option], of_run: dict[str, Option]
) -> tuple[list[Mapping[str, Any]], RunOptions]:
    flags, config = parse_options(of_recipe | of_run, given), {}
    if "config" in flags:
        displaced = {name for rivals in _RIVALS if any(map(flags.get, rivals)) for name in rivals}
        if flags.get("no_labels") or flags.get("class_folder"):
            displaced.update(LABEL_FILE_OPTIONS)
        config = _read_config(flags["config"], of_recipe | of_run)
        config = {name: value for name, value in config.items() if name not in displaced}
    run = RunOptions(**{n: value for n, value in (config | flags).items() if n not in of_recipe})
    _require_compatible(run)
    for name in ("labels", "classes", "like", "shots"):
        if is_url(url := getattr(run, name) or ""):
            checked: dict[str, Any] = {name: str(user_path_or_url(url, f"--{name}"))}
            run = replace(run, **checked)
    layers: list[Mapping[str, Any]] = []
    if run.like:
        recipe, run = _like(run.like, run, command)
        layers.append(recipe)
    if run.preset:
        from vidpack.recipe.presets import preset_options

        user_path(run.preset, "--preset")
        layers.append(preset_options(run.preset))
    layers += [{n: v for n, v in each.items() if n in of_recipe} for each in (config, flags)]
    return layers, run


def _read_config(file: str, known: dict[str, Option]) -> dict[str, Any]:
    """The file's options, parsed, with its paths counted from its folder."""
    from vidpack.recipe.presets import all_presets

    path = user_path(file, "--config")
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        fault = f"can't be read ({error.strerror}): check the path"
        raise UsageError(f"--config {file} {fault}") from None
    except (ValueError, RecursionError) as error:
        fault = f'is not valid TOML ({error}): write UTF-8 lines like seq = 16, fit = "crop"'
        raise UsageError(f"--config {file} {fault}") from None
    known = known | {"output": Option(FILE, OUTPUT, "")}
    del known["config"]
    if unknown := [key for key in document if key not in known]:
        hint = suggestion(unknown[0].lower().replace("-", "_"), known) or ": remove it"
        raise UsageError(f"{file}: this command has no option {unknown[0]!r}{hint}")
    try:
        options = parse_options(known, document)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    folder, paths = os.path.dirname(file), ["output", "labels", "classes", "like", "shots"]
    preset = options.get("preset", "")
    is_file = os.sep in preset or os.path.exists(os.path.join(folder, preset))
    paths += ["preset"] if is_file and preset not in all_presets() else []
    local = (name for name in paths if name in options and "://" not in options[name])
    return options | {name: os.path.join(folder, options[name]) for name in local}


def _like(like: str, run: RunOptions, command: str) -> tuple[dict[str, Any], RunOptions]:
    """That dataset's recipe but for its split, and the run's options with its way of labelling."""
    if not store_type(path := as_path(like)):
        fault = "is not a vidpack dataset" if path.exists() else "does not exist"
        raise UsageError(f"--like {like} {fault}: give a folder that vidpack made")
    store = open_store(path)
    if (recipe := store.header.recipe).command != command:
        raise UsageError(
            f"--like {like} holds {recipe.row_name}s, so its recipe doesn't apply here: "
            "for its class ids alone, give it as --classes"
        )
    if not (run.labels or run.no_labels or run.class_folder):
        theirs = read_origin(store.meta_folder).options
        if theirs.get("no_labels") and not (run.classes or store.header.classes):
            run = replace(run, no_labels=True)
        else:
            run = replace(run, class_folder=theirs.get("class_folder"))
    layer = {name: value for name, value in recipe.items() if name != "split"}
    return layer, replace(run, classes=run.classes or like)


def _require_compatible(run: RunOptions) -> None:
    check_label_options(run)
    if run.device == "cpu" and run.decoder == "nvdec":
        raise UsageError("--decoder nvdec needs a GPU: drop it, or drop --device cpu")
    if run.append and (run.prune or run.overwrite):
        raise UsageError(
            "--append keeps other videos; --prune and --overwrite remove them: choose one"
        )
    if run.class_folder and (run.labels or run.no_labels):
        other = "--labels" if run.labels else "--no-labels"
        raise UsageError(f"with {other}, folders are not classes: drop it, or drop --class-folder")
    if run.labels and run.no_labels:
        raise UsageError("with --labels, folders are not classes anyway: drop --no-labels")
