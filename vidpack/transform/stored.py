"""Renders a dataset's stored clips into rows of a batch, on either back end."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.recipe.affine import Matrix
from vidpack.recipe.colour import normalization
from vidpack.recipe.geometry import Framing
from vidpack.recipe.picture import ColourTags, Component, PictureFormat, PixelLayout
from vidpack.recipe.recipe import Recipe, channel_count, clip_bytes, clip_shape
from vidpack.transform.clips import ClipDescriber, ClipLaunch
from vidpack.transform.cpu import CpuRenderer, one_blas_thread
from vidpack.transform.cuda import BatchLauncher, enqueue, gpu_memory
from vidpack.transform.descriptors import align
from vidpack.transform.picture import Picture
from vidpack.transform.view import make_view

_PLANES = {"rgb": (0, 1, 2), "bgr": (2, 1, 0), "gray": (0, 0, 0)}
_PITCH_ALIGNMENT = 32


class StoredRenderer(ABC):
    """Turns clips that were made under `stored` into clips of `recipe`, on one thread.

    `out` is a batch of one clip. It is written after the CUDA event `after`, and is complete on
    return.
    """

    def __init__(self, stored: Recipe, recipe: Recipe) -> None:
        self._stored, self._recipe = stored, recipe
        self._to_planar = [stored.layout.index(axis) for axis in "tchw"]
        shape = [-1 if axis == "c" else 1 for axis in stored.layout]
        self._gain, self._bias = (x.astype("f4").reshape(shape) for x in normalization(stored))
        # The kernels read only integers, so floats become 16-bit samples, which are exact to 0.002
        # of an 8-bit level.
        self._type = np.dtype(np.uint8 if stored.dtype == "uint8" else np.uint16)
        self._shape = recipe.seq, channel_count(stored), *stored.size
        layout = PixelLayout("rgb", tuple(map(Component, range(3))), 8 * self._type.itemsize)
        self._format = PictureFormat(*stored.size, layout, ColourTags(full_range=True))
        is_arranged_alike = (stored.layout, stored.channels) == (recipe.layout, recipe.channels)
        self.can_copy = is_arranged_alike and (recipe.dtype != "uint8" or stored.dtype == "uint8")
        """Whether `copy` will do for a clip that is neither moved nor coloured."""

    @abstractmethod
    def copy(self, clip: NDArray[Any], out: Any, after: Any) -> None:
        """Changes only the type."""

    @abstractmethod
    def render(self, clip: NDArray[Any], framing: Framing, out: Any, after: Any) -> Matrix:
        """Returns the matrix from the stored clip's pixels to the row's."""

    def close(self) -> None:  # noqa: B027
        """Frees any memory on the GPU."""

    def _convert(self, clip: NDArray[Any], out: NDArray[Any]) -> None:
        if clip.dtype == np.uint8 and out.dtype != np.uint8:
            np.add(clip * self._gain, self._bias, out=out)
        else:
            out[:] = clip

    def _write_planes(self, clip: NDArray[Any], planes: NDArray[Any]) -> None:
        if clip.dtype != np.uint8:
            clip = clip - self._bias
            clip *= 257 / self._gain
            np.rint(clip.clip(0, 65_535, out=clip), out=clip)
        planes[:] = clip.transpose(self._to_planar)


class CpuStoredRenderer(StoredRenderer):
    def __init__(self, stored: Recipe, recipe: Recipe) -> None:
        super().__init__(stored, recipe)
        self._renderer, self._planes = CpuRenderer(), np.empty(self._shape, self._type)
        order = _PLANES[stored.channels]
        self._pictures = [
            Picture(self._format, tuple(frame[n] for n in order)) for frame in self._planes
        ]

    def copy(self, clip: NDArray[Any], out: Any, after: Any) -> None:
        self._convert(clip, out[0])

    def render(self, clip: NDArray[Any], framing: Framing, out: Any, after: Any) -> Matrix:
        self._write_planes(clip, self._planes)
        view = make_view(self._recipe, self._format, framing)
        frames = out[0].swapaxes(0, 1) if self._recipe.layout == "cthw" else out[0]
        with one_blas_thread:
            self._renderer.render_into(frames, self._pictures, view)
        return view.matrix


class GpuStoredRenderer(StoredRenderer):
    def __init__(self, stored: Recipe, recipe: Recipe, device: int) -> None:
        super().__init__(stored, recipe)
        self._cuda = BatchLauncher(device)
        self._describer = ClipDescriber(recipe, self._format.layout)

    def copy(self, clip: NDArray[Any], out: Any, after: Any) -> None:
        count = clip_bytes(self._recipe)
        staged = self._cuda.staging(count)
        self._convert(clip, staged.view(self._recipe.dtype).reshape(clip_shape(self._recipe)))
        self._cuda.follow(after)
        out.data.copy_from_host_async(staged.ctypes.data, count, self._cuda.stream)
        self._cuda.wait()

    def render(self, clip: NDArray[Any], framing: Framing, out: Any, after: Any) -> Matrix:
        seq, channels, height, width = self._shape
        zeros = np.zeros(seq, np.int64)
        launch = ClipLaunch(self._describer, [(self._format, framing)], zeros, zeros)
        pitch = align(width * self._type.itemsize, _PITCH_ALIGNMENT)
        first_plane = align(launch.size, _PITCH_ALIGNMENT)
        staged = self._cuda.staging(first_plane + seq * channels * height * pitch)
        padded = staged[first_plane:].view(self._type).reshape(seq, channels, height, -1)
        self._write_planes(clip, padded[..., :width])
        numbers = np.arange(seq)[:, None] * channels + _PLANES[self._stored.channels]
        planes = first_plane + numbers * height * pitch
        launch.write(staged, planes, np.full((seq, 3), pitch), np.array([0]))

        cuda = self._cuda
        with gpu_memory():
            batch = cuda.reserve(len(staged))
        address, output = batch.ptr, out.data.ptr
        try:
            batch.copy_from_host_async(staged.ctypes.data, len(staged), cuda.stream)
            enqueue(launch.table_calls(), "uint8", address, address, cuda.stream)
            cuda.follow(after)
            enqueue(launch.frame_calls(0), self._recipe.dtype, address, output, cuda.stream)
        finally:
            cuda.wait()
        return np.asarray(launch.matrices[0])

    def close(self) -> None:
        self._cuda.release()
