"""From decoded frames to a model's input, in one pass."""

import math
from typing import Any

import numpy as np

from vidpack.errors import UsageError
from vidpack.ops import _options
from vidpack.ops._arrays import Array, view_of
from vidpack.ops._options import CLIP_LAYOUTS, COLOR_CHANNELS, Values
from vidpack.ops._run import run
from vidpack.ops._steps import Colors
from vidpack.ops._warping import plan_warp


def pack_clips(
    frames: Array,
    *,
    source: str | None = None,
    channels: str = "rgb",
    layout: str = "cthw",
    dtype: Any = "float32",
    mean: Values = 0,
    scale: Values = 1,
    matrices: Array | None = None,
    size: tuple[int, int] | None = None,
    interp: str = "bilinear",
    fill: Values = 0,
    inverse: bool = False,
    out: Array | None = None,
) -> Array:
    """Warps if asked to, converts the colours, computes (x - mean) * scale, and casts.

    `mean`, `scale` and `fill` are in 0..255 units: one value, or three in R, G, B order whatever
    `source` and `channels` are. Only the cast rounds to the output's type.

    Args:
        frames: uint8 of shape (T, H, W, C), or (N, T, H, W, C) for a batch of clips.
        source: "rgb", "bgr", "rgba", "bgra" or "gray"; by default rgb, rgba or gray, to suit C.
        channels: The result's channels: "rgb", "bgr" or "gray".
        layout: "cthw", "tchw" or "thwc". A batch keeps its leading axis.
        dtype: float32, float16, or uint8, which is not normalized.
        mean: Subtracted first.
        scale: Then multiplied by; 1 / (255 * std) for a std in 0..1 units.
        matrices: (2, 3) for all frames, or one for each: (T, 2, 3) for a clip, and (N, T, 2, 3)
            or (N, 2, 3) for a batch. They, `interp`, `fill` and `inverse` are as in `warp_affine`.
        size: The (height, width) to warp to; by default that of the frames.
        out: Where to write the result.
    """
    view = view_of(frames, "frames")
    axes = _options.axes_of(view, "frames", "thwc")
    source = _options.color_format(view, "frames", source)
    channels = _options.choice(channels, "channels", ("rgb", "bgr", "gray"))
    result_axes = axes.removesuffix("thwc") + _options.layout_choice(layout, "layout", CLIP_LAYOUTS)
    dtype = _options.clip_dtype(dtype)
    colors = _colors(source, channels, mean, scale, dtype)
    size = None if size is None else _options.size_of(size, "size")
    warp = None
    if matrices is not None:
        warp = plan_warp(view, axes, matrices, interp, _source_fill(fill, source), inverse)
    elif size not in (None, view.shape[-3:-1]):
        raise UsageError(
            f"resizing {view.shape[-3:-1]} frames to {size} needs matrices: see letterbox_matrix"
        )
    pixels = view.arranged(axes)
    return run(pixels, axes=result_axes, out=out, dtype=dtype, colors=colors, size=size, warp=warp)


def _colors(
    source: str, channels: str, mean: Values, scale: Values, dtype: np.dtype[Any]
) -> Colors:
    counts = COLOR_CHANNELS[source], COLOR_CHANNELS[channels]
    swap = _options.needs_swap(source, channels)
    means, scales = _statistic(mean, "mean", channels), _statistic(scale, "scale", channels)
    if dtype != np.uint8:
        return Colors(*counts, swap, means, scales)
    if set(means) != {0} or set(scales) != {1}:
        raise UsageError(
            "uint8 clips are not normalized: drop mean and scale, or use a float dtype"
        )
    return Colors(*counts, swap)


def _statistic(value: Values, name: str, channels: str) -> tuple[float, ...]:
    numbers = _options.per_channel(value, f"for {channels} clips, {name}", COLOR_CHANNELS[channels])
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"{name} must be finite, not {value!r}")
    _options.check_fits(numbers, name, np.dtype(np.float32))
    return numbers[::-1] if channels == "bgr" else numbers


def _source_fill(fill: Values, source: str) -> tuple[float, ...]:
    if source == "gray":
        return _options.per_channel(fill, "for gray frames, fill", 1)
    colors = _options.per_channel(fill, "fill", 3)
    in_source_order = colors[::-1] if source.startswith("bgr") else colors
    return (*in_source_order, 255.0)[: COLOR_CHANNELS[source]]
