"""An axis's taps as banded matrices, arranged so that one call of NumPy multiplies many bands.

A band is a dense matrix from some neighbouring samples to `BAND` neighbouring outputs. A call for
each would take longer than the arithmetic. So the bands of a run lie a whole number of samples
apart, and are widened with zeros to make up for that rounding.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.transform.view import Taps

BAND = 16
# Each band of a run widens them all by up to half a sample.
_MOST_BANDS_A_RUN = 16

Levels = NDArray[np.float32]
Product = tuple[Levels, Levels, Levels]
"""The two factors of a matrix product, and where its result goes."""


class Bands(NamedTuple):
    """A run of bands. The nth begins at sample `first + n * step`."""

    outputs: slice
    first: int
    step: int
    weights: Levels
    """(bands, outputs, samples)."""
    needed: tuple[int, int]
    """The range of samples that count."""

    @property
    def reach(self) -> tuple[int, int]:
        """The range of samples that are multiplied. It may stick out of the picture."""
        count, _, width = self.weights.shape
        low, high = sorted((self.first, self.first + (count - 1) * self.step))
        return low, high + width

    def down(self, samples: Levels, top: int, out: Levels) -> Product:
        """Both are (planes, rows, columns). `samples` is contiguous, and begins at row `top`."""
        (count, height, width), (planes, _, columns) = self.weights.shape, out.shape
        plane, row, column = samples.strides
        shape, strides = (planes, count, width, columns), (plane, self.step * row, row, column)
        windows: Levels = np.ndarray(shape, np.float32, samples, (self.first - top) * row, strides)
        return self.weights, windows, out[:, self.outputs].reshape(planes, count, height, columns)

    def across(self, samples: Levels, left: int, out: Levels) -> Product:
        """As `down`, for samples that begin at column `left`."""
        (count, height, width), (planes, rows, _) = self.weights.shape, out.shape
        plane, row, column = samples.strides
        shape, strides = (planes, count, rows, width), (plane, self.step * column, row, column)
        offset = (self.first - left) * column
        windows: Levels = np.ndarray(shape, np.float32, samples, offset, strides)
        results = out[..., self.outputs].reshape(planes, rows, count, height).swapaxes(1, 2)
        return windows, self.weights.swapaxes(1, 2).copy(), results


@functools.lru_cache(maxsize=256)
def banded(taps: Taps, most_bands: int = _MOST_BANDS_A_RUN) -> list[Bands]:
    """The runs that make all the outputs inside the picture. The last may be one shorter band."""
    count = len(taps.inside)
    whole = count - count % BAND
    edges = {*range(0, whole, BAND * min(most_bands, _MOST_BANDS_A_RUN)), whole, count}
    return [_run(taps, slice(*ends)) for ends in itertools.pairwise(sorted(edges))]


def _run(taps: Taps, outputs: slice) -> Bands:
    starts, weights = taps.starts[outputs], taps.weights[outputs]
    height, tap_count = min(len(starts), BAND), weights.shape[1]
    count, numbers = len(starts) // height, np.arange(len(starts))
    step = round(int(starts[-height] - starts[0]) / max(count - 1, 1))
    places = starts - numbers // height * step
    first = int(places.min())
    width = int(places.max()) - first + tap_count
    dense = np.zeros(len(starts) * width, np.float32)
    dense[(numbers * width + places - first)[:, None] + np.arange(tap_count)] = weights
    needed = int(starts.min()), int(starts.max()) + tap_count
    return Bands(outputs, first, step, dense.reshape(count, height, width), needed)
