"""Turns the matrices and options of a warp into the step that the back ends take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import UsageError
from vidpack.ops import _options
from vidpack.ops._arrays import from_host, view_of_numbers
from vidpack.ops._steps import Warp
from vidpack.ops._view import View

# Below this share of the squared entries, a determinant is only the rounding of a zero.
_SINGULAR_LIMIT = 1e-12


def plan_warp(
    images: View, axes: str, matrices: Any, interp: str, fill: tuple[float, ...], inverse: bool
) -> Warp:
    """`axes` names the axes of `images`, of which the ones that count images come first."""
    bilinear = _options.choice(interp, "interp", ("bilinear", "nearest")) == "bilinear"
    _options.check_fits(fill, "fill", images.dtype)
    if not (images.shape[axes.index("h")] and images.shape[axes.index("w")]):
        raise UsageError(f"images of shape {images.shape} have no pixels to warp")
    view = view_of_numbers(matrices, "matrices")
    _check_shape(view.shape, images.shape[:-3])
    if view.device is None:
        view = from_host(_checked_values(view, inverse), images)
    elif view.device != images.device:
        raise UsageError(f"the matrices are on {view.place}, but the images are on {images.place}")
    elif view.dtype not in (np.float32, np.float64):
        raise UsageError(f"matrices on a GPU must be float32 or float64, not {view.dtype}")
    return Warp(view.arranged(axes[: len(view.shape) - 2] + "hw"), bool(inverse), bilinear, fill)


def output_to_source(matrices: NDArray[np.float64]) -> NDArray[np.float64]:
    """Inverts by the steps of ops_warp.cu: a last bit can decide which pixel is the nearest."""
    (a, b, c), (d, e, f) = np.moveaxis(matrices, (-2, -1), (0, 1))
    reciprocal = 1 / (a * e - b * d)
    a, b, d, e = e * reciprocal, -b * reciprocal, -d * reciprocal, a * reciprocal
    entries = [a, b, -(a * c + b * f), d, e, -(d * c + e * f)]
    return np.stack(entries, axis=-1).reshape(matrices.shape)


def _check_shape(shape: tuple[int, ...], counts: tuple[int, ...]) -> None:
    leading = shape[:-2]
    fits = all(given in (1, count) for given, count in zip(leading, counts, strict=False))
    if shape[-2:] != (2, 3) or len(leading) > len(counts) or not fits:
        shapes = " or ".join(str((*counts[:n], 2, 3)) for n in range(len(counts), -1, -1))
        raise UsageError(f"matrices must have shape {shapes}, not {shape}")


def _checked_values(view: View, inverse: bool) -> NDArray[np.float64]:
    matrices = view.numpy().astype(np.float64)
    if not np.isfinite(matrices).all():
        raise UsageError("matrices must hold finite numbers")
    if not inverse:
        a, b, _, d, e, _ = matrices.reshape(-1, 6).T
        singular = abs(a * e - b * d) <= _SINGULAR_LIMIT * (a * a + b * b + d * d + e * e)
        if singular.any():
            raise UsageError(f"matrix {singular.argmax()} has no inverse: it flattens the picture")
    return matrices
