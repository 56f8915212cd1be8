"""The CPU back end: banded matrix products to scale, and weighted gathers to warp.

How BLAS rounds depends on the shapes in a product. Pictures are therefore rendered one at a time,
so that a frame's values never depend on the other frames in its batch.
"""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from vidpack.recipe.affine import compose
from vidpack.recipe.colour import PQ, Floats, output_matrix
from vidpack.recipe.picture import Component
from vidpack.recipe.recipe import Recipe, frame_shape
from vidpack.recipe.timeline import Integers
from vidpack.transform.bands import BAND, Levels, Product, banded
from vidpack.transform.picture import Picture
from vidpack.transform.view import (
    FILTER_RADIUS,
    WARP_FILTERS,
    Rendered,
    Scaling,
    Taps,
    View,
    ViewedPicture,
    Warp,
    filter_weights,
)

_SAMPLES_A_STRIP = 2**17
_FLOATS_A_CACHE_LINE = 16
_MOST_PLANS = 16
_LEAST_COVERAGE = 1e-3
REFERENCE_WHITE_NITS, KNEE = 203, 0.5
_TAPS_A_BLOCK, _MOST_TAPS_KEPT = 2**18, 2**22


class _Step(NamedTuple):
    copies: list[tuple[Levels, int, tuple[slice, slice]]]
    """For each component: where its samples go as floats, its plane, and the part of that plane."""
    products: list[Product]
    """They follow the copies."""


class _Plan(NamedTuple):
    """How to render any picture of one view, in scratch memory that stays in the core's cache."""

    steps: list[_Step]
    pixels: Levels
    """Where the steps leave the resampled components, a row for each. It has one row more."""
    store: Callable[[NDArray[Any], Levels], None]


class CpuRenderer:
    """Only one thread may use it, as it keeps scratch memory."""

    def __init__(self) -> None:
        self._scratch: dict[str, Levels] = {}
        self._plans: dict[View, _Plan] = {}

    def render(self, jobs: Sequence[ViewedPicture], blocks: int = 0) -> Iterator[Rendered]:
        for picture, view in jobs:
            frames = np.empty((1, *frame_shape(view.recipe)), view.recipe.dtype)
            self.render_into(frames, [picture], view)
            yield Rendered(frames)

    def render_into(self, frames: NDArray[Any], pictures: Iterable[Picture], view: View) -> None:
        """Makes the frames, which may have any strides. It takes the pictures one at a time."""
        recipe = view.recipe
        if recipe.layout == "thwc":
            frames = frames.transpose(0, 3, 1, 2)
        if not isinstance(view.sampling, Scaling):
            for frame, warped in zip(frames, _warp_components(pictures, view), strict=True):
                self._store(frame, self._blended(*warped, view), recipe)
            return
        frames = frames.swapaxes(2, 3) if view.sampling.transposed else frames
        rows, columns = view.sampling.rows[0].inside, view.sampling.columns[0].inside
        if (len(rows), len(columns)) != frames.shape[2:]:
            fill = np.empty((frames.shape[1], 1, 1), frames.dtype)
            self._store(fill, np.array(recipe.fill, np.float32)[:, None], recipe)
            frames[:] = fill
            frames = frames[:, :, rows.start : rows.stop, columns.start : columns.stop]
        if frames.size:
            self._scale(frames, pictures, view, view.sampling)

    def _scale(
        self, frames: NDArray[Any], pictures: Iterable[Picture], view: View, scaling: Scaling
    ) -> None:
        """Makes (pictures, channels, rows, columns) frames that the picture covers completely."""
        if view not in self._plans:
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            first, *others = view.format.layout.components
            out = self._space("components", (len(others) + 2, *frames.shape[2:]))
            steps = self._steps([first], scaling.rows[0], scaling.columns[0], out[:1])
            if others:
                steps += self._steps(others, scaling.rows[1], scaling.columns[1], out[1:-1])
            store = self._colour_step(view, frames.shape[1:])
            self._plans[view] = _Plan(steps, out.reshape(len(out), -1), store)
        steps, pixels, store = self._plans[view]
        # A last row of ones lets one product apply a colour matrix and add its offsets.
        pixels[-1] = 1
        for frame, picture in zip(frames, pictures, strict=True):
            for copies, products in steps:
                for samples, plane, region in copies:
                    samples[:] = picture.planes[plane][region]
                for left, right, out in products:
                    np.matmul(left, right, out)
            store(frame, pixels)

    def _steps(
        self, components: list[Component], rows: Taps, columns: Taps, out: Levels
    ) -> list[_Step]:
        """Resamples components of one size: down the rows, a strip at a time, and then across."""
        (left, right), across = columns.reach(), banded(columns)
        first, stop = min(each.reach[0] for each in across), max(each.reach[1] for each in across)
        shortened = self._lines("shortened", len(out), len(rows.inside), stop - first)
        filled = shortened[..., left - first : right - first]
        samples_read = len(out) * len(range(*rows.reach())) * (right - left)
        bands_a_strip = max(len(rows.inside) * _SAMPLES_A_STRIP // (BAND * samples_read), 1)
        steps = []
        for strip in banded(rows, bands_a_strip):
            (top, bottom), (low, high) = strip.needed, strip.reach
            samples = self._lines("samples", len(out), high - low, right - left)
            targets = samples[:, top - low : bottom - low, : right - left]
            copies = [
                (target, plane, np.s_[top:bottom, left * step + offset : right * step : step])
                for target, (plane, step, offset) in zip(targets, components, strict=True)
            ]
            steps.append(_Step(copies, [strip.down(samples, low, filled)]))
        return [*steps, _Step([], [each.across(shortened, first, out) for each in across])]

    def _colour_step(
        self, view: View, shape: tuple[int, ...]
    ) -> Callable[[NDArray[Any], Levels], None]:
        """A function that writes a frame of `shape` from (components and ones, pixels)."""
        recipe, to_output = view.recipe, _to_output(view.recipe)
        if view.transfer or recipe.channels not in ("rgb", "bgr"):
            return lambda frame, pixels: self._store(frame, self._to_rgb(pixels, view), recipe)
        # Each channel is one of R, G and B times a gain, so it can be clipped after normalizing,
        # and the two matrices become one.
        to_values = compose(to_output.astype(np.float64), view.to_rgb).astype(np.float32)
        ends = to_output @ np.array([[0, 255]] * 3 + [[1, 1]])
        least, most = np.sort(ends).astype(np.float32).T[..., None, None]
        values = self._space("values", shape)

        def store(frame: NDArray[Any], pixels: Levels) -> None:
            np.matmul(to_values, pixels, out=values.reshape(3, -1))
            if frame.dtype == np.uint8:
                np.rint(values.clip(least, most, out=values), out=frame, casting="unsafe")
            else:
                values.clip(least, most, out=frame)

        return store

    def _space(self, name: str, shape: tuple[int, ...]) -> Levels:
        """Scratch memory. It is reused, because the system clears fresh memory page by page.

        It starts as zeros, since bands multiply samples that nothing has written by a weight of 0.
        """
        if name not in self._scratch or len(self._scratch[name]) < math.prod(shape):
            floats = np.zeros(math.prod(shape) + _FLOATS_A_CACHE_LINE, np.float32)
            self._scratch[name] = floats[-floats.ctypes.data // 4 % _FLOATS_A_CACHE_LINE :]
        return np.ndarray(shape, np.float32, self._scratch[name])

    def _lines(self, name: str, planes: int, rows: int, columns: int) -> Levels:
        """Scratch memory whose rows have at least so many columns, and fill whole cache lines."""
        return self._space(name, (planes, rows, columns + -columns % _FLOATS_A_CACHE_LINE))

    def _blended(self, sums: Levels, coverage: Levels, view: View) -> Levels:
        """The RGB of a warped frame, with the fill wherever the picture covers a pixel partly."""
        fill = np.array(view.recipe.fill, np.float32)[:, None]
        if view.transfer:
            # The fill is an SDR colour, so it is blended in after the tone curve.
            sums /= np.maximum(coverage, _LEAST_COVERAGE)
            rgb = self._to_rgb(np.vstack([sums, np.ones_like(coverage)]), view)
            rgb += (fill - rgb) * (1 - np.clip(coverage, 0, 1))
        else:
            to_rgb = view.to_rgb.astype(np.float32)
            rgb = to_rgb[:, :-1] @ sums + to_rgb[:, -1:] * coverage + fill * (1 - coverage)
            np.clip(rgb, 0, 255, out=rgb)
        return rgb

    def _to_rgb(self, pixels: Levels, view: View) -> Levels:
        """Makes (3, pixels) levels from (components and ones, pixels)."""
        rgb = self._space("rgb", (3, pixels.shape[1]))
        np.matmul(view.to_rgb.astype(np.float32), pixels, out=rgb)
        rgb.clip(0, 255, out=rgb)
        return _tone_map(rgb, view.transfer, view.gamut, view.after_tone) if view.transfer else rgb

    def _store(self, out: NDArray[Any], rgb: Levels, recipe: Recipe) -> None:
        """Writes (3, pixels) levels to a (channels, rows, columns) frame, in the recipe's type."""
        values, to_output = self._space("values", (len(out), rgb.shape[1])), _to_output(recipe)
        np.matmul(to_output[:, :-1], rgb, out=values)
        if out.dtype == np.uint8:
            values += to_output[:, -1:]
            np.rint(values.reshape(out.shape), out=out, casting="unsafe")
        else:
            np.add(values.reshape(out.shape), to_output[:, -1:, None], out=out)


def rows_read(view: View) -> int:
    """How many of a picture's stored rows, from the top, `CpuRenderer` needs for the view."""
    if not isinstance(view.sampling, Scaling):
        return view.format.height
    first, others = view.sampling.rows
    return max(first.reach()[1], others.reach()[1] << view.format.layout.shifts(1)[0])


class _OneBlasThread:
    """A context in which BLAS starts no threads of its own.

    The limit applies to the whole process, so it is lifted only when the last thread has left.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = contextlib.ExitStack()
        # A DataLoader may fork its workers while one of a loader's threads has the lock.
        take, free = self._lock.acquire, self._lock.release
        os.register_at_fork(before=take, after_in_parent=free, after_in_child=free)

    @functools.cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


one_blas_thread = _OneBlasThread()


@functools.lru_cache(maxsize=64)
def _to_output(recipe: Recipe) -> Levels:
    return output_matrix(recipe).astype(np.float32)


def _tone_map(rgb: Levels, transfer: int, gamut: Floats, after: Floats | None) -> Levels:
    """Maps (3, pixels) HDR values in 0..255 to sRGB, as colour.cuh does, and applies `after`."""
    coded = rgb / np.float32(255)
    nits = _pq_nits(coded) if transfer == PQ else _hlg_nits(coded)
    light = np.maximum((gamut / REFERENCE_WHITE_NITS).astype(np.float32) @ nits, 0)
    # One factor for all three channels keeps the hue.
    peak = np.maximum(light.max(axis=0), KNEE)
    light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    levels = 255 * encoded
    if after is not None:
        levels = np.clip(after[:, :3] @ levels + after[:, 3:], 0, 255)
    return np.asarray(levels, np.float32)


def _pq_nits(coded: Levels) -> Levels:
    # ST 2084 in terms of 1 - coded**(1/m2): the usual form loses four digits in float32.
    gap = -np.expm1(np.log(np.maximum(coded, 1e-10)) / 78.84375)
    ratio = np.maximum(0.1640625 - gap, 0) / (0.1640625 + 18.6875 * gap)
    return np.asarray(10_000 * ratio ** (1 / 0.1593017578125), np.float32)


def _hlg_nits(coded: Levels) -> Levels:
    bright = (np.exp((coded - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(coded <= 0.5, coded * coded / 3, bright)
    luminance = 0.2627 * scene[0] + 0.6780 * scene[1] + 0.0593 * scene[2]
    return np.asarray(1000 * luminance**0.2 * scene, np.float32)


class _Gather(NamedTuple):
    pixels: Integers
    samples: tuple[NDArray[np.int32], NDArray[np.int32]]
    """(pixels, taps) indices into the flattened first component, and into the others."""
    weights: Levels


def _warp_components(pictures: Iterable[Picture], view: View) -> Iterator[tuple[Levels, Levels]]:
    """Each component's weighted sum at every output pixel, and the weight inside the picture."""
    assert isinstance(view.sampling, Warp)
    pixel_count = view.recipe.size[0] * view.recipe.size[1]
    tap_count = pixel_count * _taps_a_pixel(view, view.sampling)
    kept = _kept_gathers(view) if tap_count <= _MOST_TAPS_KEPT else None
    for picture in pictures:
        components = [
            picture.planes[plane][:, offset::step].astype(np.float32).ravel()
            for plane, step, offset in view.format.layout.components
        ]
        sums = np.zeros((len(components), pixel_count), np.float32)
        coverage = np.zeros(pixel_count, np.float32)
        for pixels, samples, weights in _gathers(view) if kept is None else kept:
            coverage[pixels] = weights.sum(axis=1)
            for n, component in enumerate(components):
                sums[n, pixels] = (component.take(samples[min(n, 1)]) * weights).sum(axis=1)
        yield sums, coverage


def _taps_a_pixel(view: View, warp: Warp) -> int:
    return (warp.grid * max(2 * FILTER_RADIUS[WARP_FILTERS[view.recipe.interp]], 1)) ** 2


@functools.lru_cache(maxsize=3)
def _kept_gathers(view: View) -> list[_Gather]:
    return list(_gathers(view))


def _gathers(view: View) -> Iterator[_Gather]:
    warp, picture = view.sampling, view.format
    assert isinstance(warp, Warp)
    height, width = picture.upright_size
    (a, b, c), (d, e, f) = warp.inverse
    y, x = np.indices(view.recipe.size).reshape(2, -1)
    near_x = abs(a * x + b * y + c - width / 2) < width / 2 + abs(a) + abs(b) + 3
    near_y = abs(d * x + e * y + f - height / 2) < height / 2 + abs(d) + abs(e) + 3
    touched = np.flatnonzero(near_x & near_y)
    offset_y, offset_x = (np.indices((warp.grid, warp.grid)).reshape(2, -1) + 0.5) / warp.grid - 0.5
    row_shift, column_shift = picture.layout.shifts(1)
    chroma_width = -(-picture.width >> column_shift)
    top, bottom = picture.crop.top, picture.height - 1 - picture.crop.bottom
    left, right = picture.crop.left, picture.width - 1 - picture.crop.right

    block = max(_TAPS_A_BLOCK // _taps_a_pixel(view, warp), 1)
    for first in range(0, len(touched), block):
        pixels = touched[first : first + block]
        at_x, at_y = x[pixels, None] + offset_x, y[pixels, None] + offset_y
        across, across_weights = _neighbours(a * at_x + b * at_y + c, width, view)
        down, down_weights = _neighbours(d * at_x + e * at_y + f, height, view)
        weights = down_weights[..., None] * across_weights[..., None, :] / warp.grid**2
        rows, columns = down[..., None], across[..., None, :]
        if picture.orientation.transpose:
            rows, columns = columns, rows
        rows = bottom - rows if picture.orientation.reverse_rows else top + rows
        columns = right - columns if picture.orientation.reverse_columns else left + columns
        luma = rows * picture.width + columns
        chroma = (rows >> row_shift) * chroma_width + (columns >> column_shift)
        flat = len(pixels), -1
        samples = luma.reshape(flat), chroma.reshape(flat)
        yield _Gather(pixels, samples, weights.reshape(flat).astype(np.float32))


def _neighbours(at: Floats, length: int, view: View) -> tuple[NDArray[np.int32], Floats]:
    interp = WARP_FILTERS[view.recipe.interp]
    radius = FILTER_RADIUS[interp]
    if radius:
        pixels = np.floor(at)[..., None] + np.arange(1 - radius, radius + 1)
        weights = filter_weights(pixels - at[..., None], interp, view.recipe.antialias)
    else:
        pixels = np.floor(at + 0.5)[..., None]
        weights = np.ones_like(pixels)
    inside = (pixels >= 0) & (pixels < length)
    return np.clip(pixels, 0, length - 1).astype(np.int32), weights * inside
