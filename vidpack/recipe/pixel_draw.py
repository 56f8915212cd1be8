"""One clip's random changes to its pixels, which follow its crop."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from vidpack.recipe.affine import Matrix
from vidpack.recipe.operations import GEOMETRIC, Operation, source_coefficients
from vidpack.recipe.randaugment import Shares, parse_randaugment

_BLUR_SIGMAS = 0.1, 2.0
_ERASED_AREAS, _ERASED_RATIO, _ERASE_TRIES = (0.02, 1 / 3), 0.3, 100


class ErasedBox(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    key: int
    """32 bits that decide the noise."""


class PixelDraw(NamedTuple):
    """The default changes nothing."""

    operations: tuple[Operation, ...] = ()
    erased: ErasedBox | None = None

    @property
    def moves_picture(self) -> bool:
        return not GEOMETRIC.isdisjoint([operation.name for operation in self.operations])

    def matrix(self, size: tuple[int, int]) -> Matrix:
        """From the pixels of a clip of this size to where the operations leave them."""
        xx, xy, x0, yx, yy, y0 = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
        for operation in self.operations:
            if operation.name in GEOMETRIC:
                a, b, c, d, e, f = source_coefficients(operation, size)
                c, f = c + (a + b - 1) / 2, f + (d + e - 1) / 2
                # None of them changes areas, so the inverse needs no division.
                xx, yx = e * xx - b * yx, a * yx - d * xx
                xy, yy = e * xy - b * yy, a * yy - d * xy
                x0, y0 = e * (x0 - c) - b * (y0 - f), a * (y0 - f) - d * (x0 - c)
        return np.array([[xx, xy, x0], [yx, yy, y0]])


def draw_pixels(
    shares: Shares,
    size: tuple[int, int],
    *,
    randaugment: str | None = None,
    interp: str = "bicubic",
    hue: float = 0.0,
    grayscale: float = 0.0,
    blur: float = 0.0,
    erase: float = 0.0,
) -> PixelDraw:
    """The changes come in the order of the options.

    `interp` is RandAugment's: bicubic, bilinear or random. `hue` is the greatest share of the
    colour circle to turn either way, and the last three are probabilities.
    """
    # Each choice has numbers of its own, so turning one on leaves the others as they were.
    turn, grays, blurs, sigma, erases = shares("pixels", 5)
    operations = parse_randaugment(randaugment).draw(shares, interp) if randaugment else []
    if hue:
        operations.append(Operation("hue", hue * (2 * turn - 1)))
    if grays < grayscale:
        operations.append(Operation("color", 0.0))
    if blurs < blur:
        operations.append(Operation("blur", _between(_BLUR_SIGMAS, sigma)))
    return PixelDraw(tuple(operations), _box(size, shares) if erases < erase else None)


def _box(size: tuple[int, int], shares: Shares) -> ErasedBox | None:
    height, width = size
    numbers = shares("erase", 3 + 2 * _ERASE_TRIES)
    down, across, key = itertools.islice(numbers, 3)
    for extent, shape in zip(numbers, numbers, strict=True):
        area = height * width * _between(_ERASED_AREAS, extent)
        ratio = _ERASED_RATIO ** (1 - 2 * shape)
        rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < rows < height and 0 < columns < width:
            top, left = down * (height - rows + 1), across * (width - columns + 1)
            return ErasedBox(int(top), int(left), rows, columns, int(key * 2**32))
    return None


def _between(ends: tuple[float, float], share: float) -> float:
    return ends[0] + (ends[1] - ends[0]) * share
