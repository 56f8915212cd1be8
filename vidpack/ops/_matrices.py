"""The 2x3 matrices that the warps take. The maths is done on the host, in float64."""

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import UsageError
from vidpack.ops import _options
from vidpack.ops._arrays import Array, from_host, to_host, view_of_numbers
from vidpack.ops._run import run
from vidpack.ops._view import AXES, View
from vidpack.recipe import affine
from vidpack.recipe.geometry import letterbox_layout


def affine_from_points(source: Array, target: Array, *, out: Array | None = None) -> Array:
    """The least-squares matrices that take `source` points to `target` points.

    Args:
        source: (..., n, 2) points as (x, y), three or more and not all on one line.
        target: Where they belong. Leading axes broadcast, so one template can serve a batch.
        out: Where to write the result.

    Returns:
        float64 of shape (..., 2, 3), in the kind of array that `source` is.
    """
    start, end = view_of_numbers(source, "source"), view_of_numbers(target, "target")
    points = to_host(start), to_host(end)
    if start.shape[-2:] == end.shape[-2:]:
        try:
            shape = np.broadcast_shapes(start.shape, end.shape)
        except ValueError:
            raise UsageError(
                f"source and target hold different batches of points: {start.shape} and {end.shape}"
            ) from None
        points = np.broadcast_to(points[0], shape), np.broadcast_to(points[1], shape)
    return _result(affine.fit_points(*points), start, out)


def invert_affine(matrices: Array, *, out: Array | None = None) -> Array:
    """The float64 inverses of (..., 2, 3) matrices, which map a warp's output to its source."""
    view = view_of_numbers(matrices, "matrices")
    if view.shape[-2:] != (2, 3):
        raise UsageError(f"matrices must have shape (..., 2, 3), not {view.shape}")
    return _result(affine.invert(to_host(view)), view, out)


def letterbox_matrix(source_size: tuple[int, int], size: tuple[int, int]) -> NDArray[np.float64]:
    """The matrix that fits a picture into the centre of `size`, keeping its shape.

    Both sizes are (height, width). The picture lands where `--fit letterbox` puts it.
    """
    height, width = _options.size_of(source_size, "source_size")
    content_height, content_width, top, left = letterbox_layout(
        height, width, *_options.size_of(size, "size")
    )
    across, down = content_width / width, content_height / height
    return np.array([[across, 0, left + (across - 1) / 2], [0, down, top + (down - 1) / 2]])


def _result(matrices: NDArray[np.float64], like: View, out: Array | None) -> Array:
    view = from_host(matrices, like)
    if out is None:
        return view.owner
    if matrices.ndim > len(AXES):
        raise UsageError(f"out can have at most {len(AXES)} axes, not {matrices.ndim}")
    axes = AXES[-matrices.ndim :]
    return run(view.arranged(axes), axes=axes, out=out)
