"""The CPU back end: banded matrix products, one frame at a time.

BLAS rounds by the shape of a product, so the shapes depend on the view alone, never on the batch.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.recipe.colour import output_matrix
from vidpack.recipe.recipe import Recipe
from vidpack.transform.cpu_warp import warp_components
from vidpack.transform.picture import Picture
from vidpack.transform.taps import Taps
from vidpack.transform.tonemap import Levels, tone_map
from vidpack.transform.view import Job, Scaling, View

_ROWS_A_BAND, _COLUMNS_A_BAND = 16, 32
_LEAST_COVERAGE = 1e-3


class _Band(NamedTuple):
    outputs: slice
    samples: slice
    weights: Levels


class CpuRenderer:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._to_output = output_matrix(recipe).astype(np.float32)
        self._fill = np.array(recipe.fill, np.float32)[:, None]

    def render(self, jobs: Sequence[Job]) -> Iterator[NDArray[Any]]:
        for picture, view in jobs:
            if isinstance(view.sampling, Scaling):
                frame = self._scaled(picture, view, view.sampling)
            else:
                frame = self._warped(picture, view)
            if self._recipe.dtype == "uint8":
                frame = np.rint(frame)
            if self._recipe.layout == "thwc":
                frame = frame.transpose(1, 2, 0)
            yield np.ascontiguousarray(frame, self._recipe.dtype)

    def _scaled(self, picture: Picture, view: View, scaling: Scaling) -> Levels:
        rows, columns = scaling.rows[0], scaling.columns[0]
        size = len(rows.inside), len(columns.inside)
        components = np.empty((len(view.format.layout.components), *size), np.float32)
        for number, (plane, step, offset) in enumerate(view.format.layout.components):
            table = min(number, 1)
            samples = picture.planes[plane][:, offset::step]
            _resample(samples, scaling.rows[table], scaling.columns[table], components[number])
        rgb = _to_rgb(components.reshape(len(components), -1), view)
        frame = content = _apply(self._to_output, rgb).reshape(len(self._to_output), *size)
        if size != (rows.count, columns.count):
            frame = np.empty((len(content), rows.count, columns.count), np.float32)
            frame[:] = _apply(self._to_output, self._fill)[:, :, None]
            top, left = rows.inside.start, columns.inside.start
            frame[:, top : top + size[0], left : left + size[1]] = content
        return frame.transpose(0, 2, 1) if scaling.transposed else frame

    def _warped(self, picture: Picture, view: View) -> Levels:
        sums, coverage = warp_components(picture, view)
        if view.transfer:
            # The fill is an SDR colour, so it is blended in after the tone curve.
            sums /= np.maximum(coverage, _LEAST_COVERAGE)
            rgb = _to_rgb(sums, view)
            rgb += (self._fill - rgb) * (1 - np.clip(coverage, 0, 1))
        else:
            to_rgb = view.to_rgb.astype(np.float32)
            rgb = to_rgb[:, :-1] @ sums + to_rgb[:, -1:] * coverage + self._fill * (1 - coverage)
            np.clip(rgb, 0, 255, out=rgb)
        return _apply(self._to_output, rgb).reshape(-1, *self._recipe.size)


def _apply(matrix: Levels, values: Levels) -> Levels:
    result = matrix[:, :-1] @ values
    result += matrix[:, -1:]
    return result


def _to_rgb(components: Levels, view: View) -> Levels:
    rgb = _apply(view.to_rgb.astype(np.float32), components)
    np.clip(rgb, 0, 255, out=rgb)
    return tone_map(rgb, view.transfer, view.gamut) if view.transfer else rgb


def _resample(samples: NDArray[Any], rows: Taps, columns: Taps, out: Levels) -> None:
    first, stop = columns.reach()
    shortened = np.empty((len(out), stop - first), np.float32)
    for band in _bands(rows, _ROWS_A_BAND):
        source = samples[band.samples, first:stop].astype(np.float32)
        np.matmul(band.weights, source, out=shortened[band.outputs])
    for band in _bands(columns, _COLUMNS_A_BAND):
        source = shortened[:, band.samples.start - first : band.samples.stop - first]
        np.matmul(source, band.weights.T, out=out[:, band.outputs])


@functools.lru_cache(maxsize=256)
def _bands(taps: Taps, height: int) -> list[_Band]:
    bands = []
    for first in taps.inside[::height]:
        start, matrix = taps.dense(first, min(first + height, taps.inside.stop))
        outputs = slice(first - taps.inside.start, first - taps.inside.start + len(matrix))
        samples = slice(start, start + matrix.shape[1])
        bands.append(_Band(outputs, samples, matrix.astype(np.float32)))
    return bands
