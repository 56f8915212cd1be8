"""Everything that a back end needs to turn one kind of picture into one frame of a tensor."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import VideoError
from vidpack.recipe.affine import Matrix, compose, invert
from vidpack.recipe.colour import HLG, PQ, Floats, gamut_matrix, jitter_matrix, rgb_matrix
from vidpack.recipe.geometry import AxisScaling, Framing, Placement, as_seen, from_own_pixels, place
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.recipe import BaseRecipe, Recipe
from vidpack.recipe.timeline import Integers
from vidpack.transform.picture import Picture

FILTER_RADIUS = {"nearest": 0, "bilinear": 1, "bicubic": 2, "lanczos": 3}
MAX_GRID = 256
WARP_FILTERS = {name: name for name in FILTER_RADIUS} | {"lanczos": "bicubic"}
"""As in Pillow, Lanczos only scales."""


@dataclass(frozen=True, eq=False)
class Taps:
    """Output `inside.start + i` is `weights[i]` times the samples from `starts[i]` on.

    There are `count` outputs. Those that are not `inside` get the fill colour.
    """

    count: int
    inside: range
    starts: Integers
    weights: Floats

    def reach(self, first: int = 0, stop: int | None = None) -> tuple[int, int]:
        """The range of samples that outputs `first` to `stop` may read."""
        low = max(first - self.inside.start, 0)
        high = None if stop is None else max(stop - self.inside.start, 0)
        starts = self.starts[low:high]
        if not len(starts):
            return 0, 0
        return int(starts.min()), int(starts.max()) + self.weights.shape[1]


def cubic_sharpness(antialias: bool) -> float:
    return -0.5 if antialias else -0.75


def filter_weights(distance: Floats, interp: str, antialias: bool) -> Floats:
    x = np.abs(distance)
    if interp == "bilinear":
        return np.asarray(np.maximum(1 - x, 0))
    if interp == "lanczos":
        return np.where(x < 3, np.sinc(x) * np.sinc(x / 3), 0)
    a = cubic_sharpness(antialias)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def make_taps(
    axis: AxisScaling, interp: str, antialias: bool, *, stored: range, reverse: bool, shift: int
) -> tuple[Taps, Taps]:
    """Taps over an axis's `stored` pixels, and over chroma samples that cover `2**shift` each.

    kernels/write_tables.cu takes the same steps on the GPU.
    """
    shown = axis.shown
    found = np.flatnonzero((shown >= 0) & (shown < axis.scaled))
    if not len(found):
        empty = Taps(axis.outputs, range(0), np.zeros(0, np.int64), np.zeros((0, 1)))
        return empty, empty
    inside = range(int(found[0]), int(found[-1]) + 1)
    pixels, weights = _pixel_weights(axis, shown[found], interp, antialias)
    pixels = (
        stored.stop - 1 - axis.first - pixels if reverse else stored.start + axis.first + pixels
    )

    outputs, taps = np.nonzero(weights)
    pixels, weights = pixels[outputs, taps], weights[outputs, taps]
    firsts = outputs.searchsorted(np.arange(len(inside)))
    lows, highs = np.minimum.reduceat(pixels, firsts), np.maximum.reduceat(pixels, firsts)

    def folded(shift: int) -> Taps:
        first, last = lows >> shift, highs >> shift
        width = int((last - first).max()) + 1
        starts = np.minimum(first, last.max() + 1 - width)
        places = outputs * width + (pixels >> shift) - starts[outputs]
        sums = np.bincount(places, weights, len(inside) * width)
        return Taps(axis.outputs, inside, starts, np.asarray(sums, np.float64).reshape(-1, width))

    whole = folded(0)
    return whole, folded(shift) if shift else whole


def _pixel_weights(
    axis: AxisScaling, shown: Integers, interp: str, antialias: bool
) -> tuple[Integers, Floats]:
    a_pixel = 2 * axis.scaled * axis.unit
    places = (2 * shown[:, None] + 1) * axis.extent + 2 * axis.scaled * axis.lead
    # A cached frame lacks what the container's crop hid, so its edge pixels are used there.
    places = np.minimum(np.maximum(places, 0), axis.length * a_pixel - 1)
    if interp == "nearest":
        return places // a_pixel, np.ones((len(shown), 1))
    centres = places / a_pixel - 0.5
    widening = max(axis.extent / (axis.scaled * axis.unit), 1) if antialias else 1
    radius = math.ceil(FILTER_RADIUS[interp] * widening)
    pixels = np.floor(centres).astype(np.int64) + np.arange(1 - radius, radius + 1)
    weights = filter_weights((pixels - centres) / widening, interp, antialias)
    within = np.minimum(np.maximum(pixels, 0), axis.length - 1)
    # At the picture's edge Pillow drops the taps outside; plain interpolation repeats the edge.
    if antialias:
        weights = weights * (pixels == within)
    return within, weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Scaling:
    """Taps along the stored rows and columns: for the first plane, and for the others."""

    rows: tuple[Taps, Taps]
    columns: tuple[Taps, Taps]
    transposed: bool
    """Whether stored rows become the output's columns."""


@dataclass(frozen=True, eq=False)
class Warp:
    inverse: Matrix
    """Output to upright picture."""
    grid: int
    """An output pixel is the average of this many samples squared."""


@dataclass(frozen=True, eq=False)
class View:
    recipe: Recipe
    """The recipe for this picture, so its `size` is that of the frame."""
    format: PictureFormat
    matrix: Matrix
    sampling: Scaling | Warp
    to_rgb: Floats
    transfer: int
    """PQ or HLG if the picture is tone-mapped, else 0."""
    gamut: Floats
    after_tone: Floats | None
    """The augmentation's colour matrix, if a tone curve comes between `to_rgb` and it."""


ViewedPicture = tuple[Picture, View]


class Rendered(NamedTuple):
    frames: NDArray[Any]
    checksums: NDArray[np.uint32] | None = None
    """For each frame, the CRC-32C of each of its blocks."""


class Renderer(Protocol):
    def render(self, jobs: Sequence[ViewedPicture], blocks: int = 0) -> Iterator[Rendered]:
        """Yields the jobs' frames in groups. A group is valid until the next is asked for.

        A GPU also divides each frame into `blocks` equal parts and checksums them, which is cheap.
        """


@functools.lru_cache(maxsize=64)
def make_view(recipe: BaseRecipe, picture: PictureFormat, framing: Framing) -> View:
    recipe = recipe.for_picture(picture, framing.box)
    picture = as_seen(recipe, picture)
    placement = place(recipe, picture, framing)
    is_mapped = recipe.hdr == "tonemap" and picture.colour.transfer in (PQ, HLG)
    if placement.axes:
        sampling: Scaling | Warp = _scaling(recipe, picture, placement)
    else:
        inverse, grid = warps(recipe, from_own_pixels(recipe, picture, placement.matrix))
        sampling = Warp(inverse, int(grid))
    colour = framing.draw.colour
    return View(
        recipe,
        picture,
        placement.matrix,
        sampling,
        rgb_matrix(recipe, picture) if is_mapped else drawn_rgb_matrix(recipe, picture, framing),
        picture.colour.transfer if is_mapped else 0,
        gamut_matrix(picture.colour),
        jitter_matrix(*colour) if colour and is_mapped else None,
    )


def drawn_rgb_matrix(recipe: Recipe, picture: PictureFormat, framing: Framing) -> Floats:
    to_rgb, colour = rgb_matrix(recipe, picture), framing.draw.colour
    return compose(jitter_matrix(*colour), to_rgb) if colour else to_rgb


def _scaling(recipe: Recipe, picture: PictureFormat, placement: Placement) -> Scaling:
    assert placement.axes
    turn = picture.orientation
    along_rows, along_columns = placement.axes[::-1] if turn.transpose else placement.axes
    taps = functools.partial(make_taps, interp=recipe.interp, antialias=recipe.antialias)
    (top, _, left, _), (height, width) = picture.crop, picture.cropped_size
    rows, columns = range(top, top + height), range(left, left + width)
    row_shift, column_shift = picture.layout.shifts(1)
    return Scaling(
        taps(along_rows, stored=rows, reverse=turn.reverse_rows, shift=row_shift),
        taps(along_columns, stored=columns, reverse=turn.reverse_columns, shift=column_shift),
        transposed=placement.transposed != turn.transpose,
    )


def warps(recipe: Recipe, matrices: Matrix) -> tuple[Matrix, Integers]:
    """A `Warp`'s inverse and grid for each of the (..., 2, 3) matrices."""
    inverses = invert(matrices)
    if not recipe.antialias or recipe.interp == "nearest":
        return inverses, np.ones(inverses.shape[:-2], np.int64)
    shrinks = np.linalg.svd(inverses[..., :2], compute_uv=False)[..., 0]
    if (most := shrinks.max()) > MAX_GRID:
        raise VideoError(f"the warp shrinks it {most:.0f} times, over the limit of {MAX_GRID}")
    return inverses, np.maximum(np.ceil(shrinks - 1e-9), 1).astype(np.int64)
