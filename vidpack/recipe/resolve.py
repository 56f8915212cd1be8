"""Combines a stored recipe, a preset and the user's options into one checked recipe."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vidpack.errors import DatasetError, UsageError
from vidpack.recipe.colour import normalization
from vidpack.recipe.describe import spell
from vidpack.recipe.fields import MODEL_RULES
from vidpack.recipe.norms import NORMS, Statistics
from vidpack.recipe.options import T, flag, parse_options
from vidpack.recipe.recipe import RECIPE_OPTIONS, BaseRecipe, Recipe, clip_bytes
from vidpack.recipe.reduced import CACHE_OPTIONS, CacheRecipe
from vidpack.recipe.scan import SCAN_OPTIONS, ScanRecipe
from vidpack.recipe.shapes import AUTO, NATIVE

MAX_CLIP_BYTES = 4 * 2**30
# The values of each option that suit centred clips. Errors recommend the first.
_CENTRED = {
    "sample": ("window",),
    "clips": (1, "all"),
    "short": ("pad",),
    "clip_rule": ("default",),
    "fps_rule": ("time", "thin"),
}


def resolve_recipe(*layers: Mapping[str, Any]) -> Recipe:
    """Lays each mapping of options over the ones before it."""
    values: dict[str, Any] = {}
    idle_as_given: set[str] = set()
    for layer in layers:
        given = parse_options(RECIPE_OPTIONS, layer)
        values = _without_displaced(values, given) | given | _statistics(values, given)
        idle_as_given |= given.keys() & _idle_rules(Recipe(**_with_implied(values))).keys()
    recipe = Recipe(**_with_implied(values))
    if fault := next(_faults(recipe), None):
        raise UsageError(fault)
    # Rules with no effect are reset, so that equal tensors mean equal recipes. A rule that had no
    # effect even in its own layer is the user's mistake.
    while idle := _idle_rules(recipe):
        name, needs = next(iter(idle.items()))
        if name in idle_as_given:
            value = getattr(recipe, name)
            raise UsageError(f"{flag(name)} {value} has no effect here: it needs {needs}")
        recipe = dataclasses.replace(recipe, **{name: getattr(Recipe, name)})
    return recipe


def stored_recipe(stored: Mapping[str, Any]) -> Recipe:
    return parse_stored(stored, RECIPE_OPTIONS, resolve_recipe)


def stored_cache_recipe(stored: Mapping[str, Any]) -> CacheRecipe:
    return parse_stored(stored, CACHE_OPTIONS, CacheRecipe.of)


def stored_scan_recipe(stored: Mapping[str, Any]) -> ScanRecipe:
    return parse_stored(stored, SCAN_OPTIONS, ScanRecipe.of)


def parse_stored(
    stored: Mapping[str, Any], known: Iterable[str], resolve: Callable[[Mapping[str, Any]], T]
) -> T:
    if unknown := sorted(set(stored).difference(known)):
        raise DatasetError(f"the stored recipe has the unknown key {unknown[0]!r}: upgrade vidpack")
    try:
        return resolve(stored)
    except UsageError as error:
        raise DatasetError(f"the stored recipe is damaged: {error}") from None


def differing_options(one: BaseRecipe, other: BaseRecipe) -> list[str]:
    """If both recipes name their norm, `norm` is listed in place of the statistics."""
    implied = Statistics._fields if one.get("norm") and other.get("norm") else ()
    names = (name for name in {**one, **other} if name not in implied)
    return [name for name in names if one.get(name) != other.get(name)]


def require_same(stored: BaseRecipe, asked: BaseRecipe) -> None:
    if names := differing_options(stored, asked):
        differences = "; ".join(
            f"{flag(name)} is {spell(stored.get(name))} there and {spell(asked.get(name))} here"
            for name in names
        )
        if "split" in names:
            raise UsageError(
                f"the dataset is of another split ({differences}): give each split its own -o"
            )
        raise UsageError(
            f"the dataset has another recipe ({differences}): "
            "use its values, choose another -o, or add --overwrite"
        )


def require_one_shape(recipe: Recipe) -> Recipe:
    if not recipe.has_one_shape:
        name, example = ("size", 224) if recipe.sizes else ("seq", 16)
        raise UsageError(
            f"a dataset's clips have one shape, and {flag(name)} {recipe[name]} gives several: use "
            f"`vidpack cut` or vidpack.loader on the videos, or give one, as {flag(name)} {example}"
        )
    return recipe


def require_centrable(recipe: BaseRecipe) -> None:
    """Raises UsageError if the recipe would place clips anywhere but around their centres."""
    if not recipe.takes_keyframes:
        raise UsageError(
            f"vidpack {recipe.command} has no place for the boxes of AVA's keyframes: "
            "use vidpack convert or vidpack cache"
        )
    if recipe.lengths:
        raise UsageError("the clips of AVA's keyframes have one length: give one number for --seq")
    clashing = [name for name, values in _CENTRED.items() if getattr(recipe, name) not in values]
    if not clashing and recipe.hop is None:
        return
    given = [f"{flag(name)} {getattr(recipe, name)}" for name in clashing] or ["--hop"]
    # --clips 1 is the mend for --hop, because it displaces that option.
    mend = " ".join(f"{flag(name)} {_CENTRED[name][0]}" for name in clashing or ["clips"])
    raise UsageError(
        f"each AVA keyframe gives one clip, centred on it, which rules out {', '.join(given)}: "
        f"drop {'those' if given[1:] else 'it'}, or override a preset or dataset with {mend}"
    )


def _without_displaced(values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Drops the earlier options that only make sense beside a choice that has now changed."""
    displaced = set()
    sample = values.get("sample", "window")
    if given.get("sample", sample) != sample:
        displaced |= {"clips", "hop", "snap"}
        displaced |= {"stride", "fps"} if given["sample"] == "uniform" else set()
    if given.get("clips", "all") != "all":
        displaced |= {"hop"}
    if "hop" in given:
        displaced |= {"clips"}
    if "affine" in given or given.get("fit", "crop") != "crop":
        displaced |= {"fit", "resize", "crops"}
    if "resize" in given or given.get("crops", 1) > 1 or "fit" in given:
        displaced |= {"fit", "affine"}
    if "seq" in given and (given["seq"] == AUTO) != (values.get("seq") == AUTO):
        displaced |= (
            {"sample", "clips", "stride", "hop", "short"} if given["seq"] == AUTO else {"fps"}
        )
    if given.get("size") == NATIVE:
        displaced |= {"fit", "resize", "crops", "affine"}
    kept = {name: value for name, value in values.items() if name not in displaced}
    if "size" in given and _too_small(kept.get("resize"), given["size"]):
        del kept["resize"]
        kept["fit"] = "crop"
    return kept


def _too_small(resize: int | tuple[int, int] | None, size: Any) -> bool:
    if not isinstance(size, tuple):
        return resize is not None
    if isinstance(resize, tuple):
        return bool(resize[0] < size[0] or resize[1] < size[1])
    return resize is not None and resize < min(size)


def _idle_rules(recipe: Recipe) -> dict[str, str]:
    """The framework rules that are set and change nothing, each with the options that it needs."""
    sample = "uniform" if recipe.clip_rule in ("transformers", *MODEL_RULES) else "window"
    clips_ruled = recipe.sample == sample and recipe.clips != "all"
    cropped = recipe.fit == "crop"
    conditions = {
        "clip_rule": (clips_ruled, f"--sample {sample} and a number for --clips"),
        "fps_rule": (
            recipe.fps is not None and not (clips_ruled and recipe.clip_rule == "pyslowfast"),
            "--fps, and a --clip-rule other than pyslowfast",
        ),
        "side_rounding": (
            cropped and not isinstance(recipe.resize, tuple),
            "--fit crop, or --resize with a short side",
        ),
        "crop_rounding": (
            cropped and not (recipe.crops >= 5 and recipe.crop_order == "mmaction2"),
            "--fit crop, and with 5 or 10 crops the default --crop-order",
        ),
        "crop_order": (recipe.crops > 1, "--crops 3, 5 or 10"),
    }
    for name in "min_frames", "max_frames":
        conditions[name] = recipe.lengths == AUTO, "--seq auto"
    for name in "patch", "min_pixels", "max_pixels", "pixels_per":
        conditions[name] = recipe.sizes == NATIVE, "--size native"
    return {
        name: needs
        for name, (applies, needs) in conditions.items()
        if not applies and getattr(recipe, name) != getattr(Recipe, name)
    }


def _statistics(values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if not given.keys() & {"norm", *Statistics._fields}:
        return {}
    if "std" in given and "scale" in given:
        raise UsageError("--std and --scale are two ways to say one thing: give one of them")
    base = NORMS[given["norm"]]._asdict() if "norm" in given else values
    divisor = "std" if "std" in given else "scale" if "scale" in given else None
    divisor = divisor or next((name for name in ("std", "scale") if base.get(name)), None)
    if divisor is None:
        raise UsageError("--mean needs --std (0..1 units) or --scale (0..255 units) beside it")
    inherited = base["mean"] if base.get(divisor) else None
    if divisor == "scale" and "mean" not in given and not inherited and any(base.get("mean", ())):
        owner = f"--norm {given['norm']}" if "norm" in given else "the preset or dataset"
        raise UsageError(f"--scale can't use the mean of {owner}: give --mean in 0..255 units")
    mean = given.get("mean") or inherited or ((0.0, 0.0, 0.0) if divisor == "scale" else None)
    if mean is None:
        raise UsageError("--std needs --mean beside it")
    statistics = Statistics(mean, **{divisor: given.get(divisor) or base[divisor]})
    leaves_nothing = "mean" in given and divisor in given
    if "norm" in given and leaves_nothing and statistics != NORMS[given["norm"]]:
        raise UsageError(
            f"--norm {given['norm']} disagrees with the --mean and --{divisor} beside it: "
            "leave out the one or the others"
        )
    name = next((name for name, known in NORMS.items() if known == statistics), None)
    return {"norm": name, **statistics._asdict()}


def _with_implied(values: dict[str, Any]) -> dict[str, Any]:
    values = _with_shapes(values)
    if values.get("sample", "window") != "window":
        values.setdefault("clips", 1)
    if "resize" in values or values.get("crops", 1) > 1:
        values.setdefault("fit", "crop")
    span = values.get("seq", Recipe.seq) * values.get("stride", Recipe.stride)
    if values.get("hop") == span and not values.get("lengths"):
        del values["hop"]
    if values.get("snap") == 0:
        del values["snap"]
    return values


def _with_shapes(values: dict[str, Any]) -> dict[str, Any]:
    """Moves several lengths or sizes to their own fields, and leaves the greatest behind."""
    seq, size = values.get("seq", Recipe.seq), values.get("size")
    if seq == AUTO:
        seq = values.get("max_frames", Recipe.max_frames)
        values = {"sample": "uniform", **values, "seq": seq, "lengths": AUTO}
    elif isinstance(seq, tuple):
        values = {"short": "skip", **values, "seq": seq[-1], "lengths": seq if seq[1:] else ()}
    if size == NATIVE:
        frames = values.get("seq", seq) if values.get("pixels_per") == "clip" else 1
        side = math.isqrt(values.get("max_pixels", Recipe.max_pixels) // frames) + 1
        side = max(side, values.get("patch", Recipe.patch))
        values = {"fit": "stretch", **values, "size": (side, side), "sizes": NATIVE}
    elif isinstance(size, frozenset):
        sizes = tuple(sorted(size))
        values = {"fit": "crop", **values, "size": max(sizes, key=math.prod), "sizes": sizes}
    return dict(values)


def _shape_faults(recipe: Recipe) -> Iterator[str]:
    if recipe.lengths == AUTO and recipe.fps is None:
        yield "--seq auto takes --fps frames for each second of a video: give --fps, such as 2"
    is_one_spread = (recipe.sample, recipe.clips) == ("uniform", 1)
    if recipe.lengths == AUTO and not is_one_spread:
        yield "--seq auto spreads one clip over the video: drop --sample and --clips"
    if recipe.clip_rule in MODEL_RULES and recipe.sample == "uniform" and not is_one_spread:
        yield f"--clip-rule {recipe.clip_rule} gives one clip: drop --clips, or the rule"
    if recipe.lengths == AUTO and recipe.min_frames > recipe.max_frames:
        yield f"--min-frames {recipe.min_frames} is over --max-frames: lower it"
    if recipe.sizes == NATIVE and recipe.min_pixels > recipe.max_pixels:
        yield f"--min-pixels {recipe.min_pixels} is over --max-pixels: lower it"
    if recipe.sizes and (recipe.resize or recipe.affine):
        yield f"--resize and --affine are for one size: drop them, or drop --size {recipe['size']}"
    if recipe.sizes == NATIVE and recipe.crops > 1:
        yield "--size native shows the whole picture: drop --crops"


def _faults(recipe: Recipe) -> Iterator[str]:
    yield from _shape_faults(recipe)
    if recipe.sample != "window" and recipe.clips == "all":
        yield (
            f"--sample {recipe.sample} needs a number for --clips, such as 1; "
            "for every window, add --sample window"
        )
    if recipe.hop is not None and recipe.clips != "all":
        yield "--hop only spaces windows: drop it, or use --sample window with --clips all"
    if recipe.sample == "uniform" and recipe.stride > 1:
        yield "--sample uniform covers the whole video: drop --stride, or add --sample window"
    if recipe.snap is not None and recipe.sample != "uniform":
        yield "--snap moves frames that are spread over the video: drop it, or add --sample uniform"
    cuts = recipe.resize is not None or recipe.crops > 1
    if recipe.affine is not None and (cuts or recipe.fit != Recipe.fit):
        yield "--affine takes the place of --fit, --resize and --crops: drop it or them"
    if cuts and recipe.fit != "crop":
        yield f"--resize and --crops cut the picture: drop them, or drop --fit {recipe.fit}"
    if _too_small(recipe.resize, recipe.size):
        resize, size = spell(recipe.resize), spell(recipe.size)
        yield f"--resize {resize} is smaller than --size {size}: raise the one or lower the other"
    if recipe.std is not None and max(recipe.mean) > 2:
        yield "with --std, --mean is in 0..1 units: divide both by 255, or use --mean with --scale"
    differs = any(len(set(each)) > 1 for each in (recipe.mean, recipe.std, recipe.scale) if each)
    if recipe.channels == "gray" and recipe.norm is None and differs:
        yield "--channels gray has one channel: give --mean and --std one value each"
    with np.errstate(all="ignore"):
        gain, bias = normalization(recipe)
        largest = np.abs([bias, 255 * gain + bias]).max()
    # uint8 is normalized to float32 on reading.
    if not largest <= float(np.finfo(np.float16 if recipe.dtype == "float16" else np.float32).max):
        yield "the values would not fit in the --dtype: lower --scale or --mean, or raise --std"
    # Few videos reach the bounds of an open shape, so those clips are checked one by one.
    is_open = recipe.lengths == AUTO or recipe.sizes == NATIVE
    if clip_bytes(recipe) > MAX_CLIP_BYTES and not is_open:
        size = f"{clip_bytes(recipe) / 2**30:.1f} GiB"
        yield f"one clip would take {size} and the limit is 4 GiB: lower --seq or --size"
