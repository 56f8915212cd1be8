"""What a recipe wants that a cache did not keep."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vidpack.dataset.cache.footage import Footage
from vidpack.dataset.ledger import Entry
from vidpack.errors import VideoError
from vidpack.recipe.augment import Augment
from vidpack.recipe.describe import spell
from vidpack.recipe.geometry import Framing, from_own_pixels, place
from vidpack.recipe.recipe import BaseRecipe, Recipe
from vidpack.recipe.reduced import CacheRecipe, original_of
from vidpack.recipe.sampling import CACHED_SECONDS, evenly_chosen, sample_video
from vidpack.recipe.shapes import NATIVE

_MOST_COMPARED, _SEGMENTS_COMPARED = 251, 8
_MOST_STEP_ERROR, _MOST_ENLARGEMENT = 0.25, 1.25
_ROUNDING = 1.01
"""Sizes and steps within this factor differ only by how they were rounded."""


class Shortfall(NamedTuple):
    """A warning, or the reason for a refusal."""

    text: str
    is_refused: bool


def implied_options(cache: BaseRecipe, layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Options that make clips take consecutive kept frames, unless `layers` set a step."""
    if not cache.fps or any(layer.get("stride") or layer.get("fps") for layer in layers):
        return {}
    return {"fps": cache.fps, "fps_rule": "thin"}


def shortfalls(
    recipe: Recipe, cache: CacheRecipe, videos: Sequence[Entry], augment: Augment | None = None
) -> Iterator[Shortfall]:
    """Frame sizes are checked for every video, and steps for an even selection of them."""
    # Of a random stride only the two ends are checked. Others take the cache's nearest step.
    strides = sorted(set((augment and augment.stride) or [recipe.stride]))
    for stride in strides if cache.fps else ():
        yield from _step_shortfalls(
            replace(recipe, stride=stride), cache, evenly_chosen(videos, _MOST_COMPARED)
        )
    unlike = {Footage.framing_text(video): video for video in videos}.values()
    widest = recipe
    if augment and augment.crop:
        # A random crop is meant to zoom in, so only its widest view counts as an enlargement.
        side = augment.short_side[0] if augment.short_side else None
        widest = replace(recipe, fit="crop", resize=side)
    # A budget for the whole clip gives the shortest videos the largest frames.
    short = (
        sorted(videos, key=lambda video: video.frames)[:_MOST_COMPARED] if recipe.lengths else ()
    )
    factors = ((_enlargement(widest, Footage.of(v)), v.path) for v in (*unlike, *short))
    factor, path = max(factors, default=(0, ""))
    if factor > _ROUNDING**2:
        smaller = "--max-pixels" if recipe.sizes == NATIVE else "--size or --resize"
        yield Shortfall(
            f"the recipe enlarges the cache's frames by {factor:.2f} where the video has more "
            f"pixels, as in {path}: lower {smaller}, or make the cache with "
            f"--short-side {round(cache.short_side * factor)}",
            factor > _MOST_ENLARGEMENT * _ROUNDING,
        )
    films = (Footage.of(video, cache.fps) for video in videos if Footage.has_centres(video))
    longest = replace(recipe, stride=strides[-1])
    if any(footage.sample(longest).reaches_past_cache() for footage in films):
        yield Shortfall(
            f"the recipe wants frames over {CACHED_SECONDS} s from a keyframe, which the "
            "cache did not keep: lower --seq or --stride, or give the videos themselves",
            is_refused=True,
        )
    if recipe.hdr == "keep":
        pictures = (picture for video in unlike for _, picture in Footage.of(video).formats)
        # A cache records the colour matrix only of videos that are plain SDR YUV.
        may_be_hdr = any(original_of(picture).matrix is None for picture in pictures)
        yield Shortfall(
            "a cache has only SDR, so --hdr keep has no effect: give --hdr tonemap, or the "
            "videos themselves",
            may_be_hdr,
        )
    yield from deinterlacing_shortfalls(recipe, cache)
    if recipe.snap:
        yield Shortfall("a cache has no keyframes, so --snap has no effect", is_refused=False)


def deinterlacing_shortfalls(recipe: BaseRecipe, cache: CacheRecipe) -> Iterator[Shortfall]:
    if recipe.deinterlace and not cache.deinterlace:
        yield Shortfall(
            "a cache's frames can't be deinterlaced: give --deinterlace to vidpack cache instead",
            is_refused=True,
        )


def _step_shortfalls(
    recipe: Recipe, cache: CacheRecipe, videos: list[Entry]
) -> Iterator[Shortfall]:
    errors = {}
    for text, video in {video.footage: video for video in videos}.items():
        footage = Footage.of(video, cache.fps)
        with contextlib.suppress(VideoError):  # The video is reported when its clips are made.
            segments = evenly_chosen(footage.segments, _SEGMENTS_COMPARED)
            errors[text] = sample_video(recipe, footage.timeline, segments).step_error
    off = [v.path for v in videos if errors.get(v.footage, 0) > _MOST_STEP_ERROR * _ROUNDING]
    if not off:
        return
    is_most, rate = 2 * len(off) > len(videos), spell(cache["fps"])
    which = f"{'most' if is_most else 'some'} videos, such as {off[0]}"
    if recipe.sample == "uniform":
        fault, mend = f"has fewer than {recipe.seq} frames of {which}", "lower --seq"
        if recipe.lengths:
            fault, mend = f"has too few frames of {which}", "lower --fps and --min-frames"
    else:
        asked = f"--stride {recipe.stride}"
        asked += f" at --fps {spell(recipe['fps'])}" if recipe.fps else ""
        fault = f"has no step within 25% of {asked} for {which}"
        mend = f"give --fps {rate}, so that --stride counts the cache's frames"
    yield Shortfall(
        f"the cache was made with --fps {rate}, and {fault}: {mend}, or make the cache with a "
        "higher --fps, or none",
        is_most,
    )


def _enlargement(recipe: Recipe, footage: Footage) -> float:
    """The greatest factor by which the recipe enlarges a frame that the cache shrank."""
    if recipe.lengths:
        with contextlib.suppress(VideoError):
            sample = footage.sample(recipe)
            lengths = (sample.length(n) for n, rows in enumerate(sample.counts) if rows)
            recipe = recipe.for_length(min(lengths, default=recipe.seq))
    left_out = dict(footage.off_picture(recipe))
    segments = (each for number, each in enumerate(footage.segments) if number not in left_out)
    framings, most = {Framing(0, each.box, each.points) for each in segments}, 0.0
    for picture in {picture for _, picture in footage.formats}:
        (_, height), (_, width) = (original := original_of(picture)).shown()
        if picture.height * picture.width * _ROUNDING**2 > height * width * original.sample_aspect:
            continue
        for framing in framings:
            with contextlib.suppress(VideoError):
                matrix = from_own_pixels(recipe, picture, place(recipe, picture, framing).matrix)
                most = max(most, float(np.linalg.norm(matrix[:, :2], 2)))
    return most
