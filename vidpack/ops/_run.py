"""The frame around every op on pixels: find the output, then call the right back end."""

from typing import Any

import numpy as np

from vidpack.ops import _cpu, _cuda
from vidpack.ops._arrays import Array, allocate, output_view
from vidpack.ops._steps import Colors, Warp
from vidpack.ops._view import AXES, View, shape_in


def run(
    source: View,
    *,
    axes: str,
    out: Array | None,
    dtype: np.dtype[Any] | None = None,
    colors: Colors | None = None,
    size: tuple[int, int] | None = None,
    warp: Warp | None = None,
    factor: int = 1,
) -> Array:
    """Makes an array with `axes` from `source`, which is arranged. What is not given is kept."""
    clips, frames, channels, height, width = source.shape
    unchanged = Colors(channels, channels)
    colors = colors or unchanged
    shape = (clips, frames, colors.channels, *(size or (height * factor, width * factor)))
    target = output_view(
        out, source, shape_in(axes, shape), source.dtype if dtype is None else dtype
    )
    target = target.arranged(axes)
    if target.is_empty:
        return target.owner if out is None else out

    backend = _cpu if source.device is None else _cuda
    if out is not None and source.may_overlap(target):
        copy = allocate(source, source.shape, source.dtype).arranged(AXES)
        backend.convert(source, copy, unchanged)
        source = copy
    if warp is not None:
        backend.warp(source, target, warp, colors)
    elif factor > 1:
        backend.upsample(source, target, factor)
    else:
        backend.convert(source, target, colors)
    return target.owner if out is None else out
