"""Renders clips from JPEGs, on either back end. Each object is for one thread at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.recipe.geometry import Framing
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.recipe import Recipe, clip_shape
from vidpack.recipe.reduced import JPEG_LAYOUT
from vidpack.recipe.timeline import Integers
from vidpack.transform.batch import KernelCall
from vidpack.transform.clips import ClipDescriber, ClipLaunch
from vidpack.transform.context import use_gpu
from vidpack.transform.cpu import CpuRenderer, one_blas_thread, rows_read
from vidpack.transform.cuda import BatchLauncher, enqueue, frame_kernel, gpu_memory
from vidpack.transform.descriptors import align
from vidpack.transform.jpeg.codec import BLOCK, JpegDecoder, check_jpegs, encode_jpeg
from vidpack.transform.jpeg.nvjpeg import Handle, Nvjpeg, Sizes, describe_images
from vidpack.transform.jpeg.strips import Strips, join_jpegs
from vidpack.transform.picture import Picture
from vidpack.transform.view import View, make_view

# A turn is one call of nvJPEG. These limits on it bound the GPU memory that a renderer holds.
_MOST_PICTURES_A_TURN, _MOST_PLANE_BYTES = 256, 128 * 2**20
_PITCH_ALIGNMENT, _PLANE_ALIGNMENT = 128, 512
_WARM_UP_SIDE = 64


class JpegClip(NamedTuple):
    offsets: Integers
    """Where each frame's JPEG starts in the data. A JPEG that frames share is decoded once."""
    lengths: Integers
    format: PictureFormat | list[PictureFormat]
    """From `jpeg_format`: one for the clip, or one for each frame."""
    framing: Framing


class _Frames(NamedTuple):
    """The frames of all the clips, one clip after another."""

    offsets: Integers
    lengths: Integers
    sizes: Integers
    view_of: Integers
    views: list[tuple[PictureFormat, Framing]]
    runs: list[int]
    """How many frames in a row have each view."""


def _checked_frames(recipe: Recipe, data: NDArray[np.uint8], clips: Sequence[JpegClip]) -> _Frames:
    views, runs = [], []
    for _, _, formats, framing in clips:
        if isinstance(formats, PictureFormat):
            views.append((formats, framing))
            runs.append(recipe.seq)
            continue
        if len(formats) != recipe.seq:
            raise ValueError(f"a clip has {len(formats)} formats for {recipe.seq} frames")
        for picture, run in groupby(formats):
            views.append((picture, framing))
            runs.append(len(list(run)))
    count = len(clips) * recipe.seq
    offsets = np.array([clip.offsets for clip in clips], np.int64).reshape(count)
    lengths = np.array([clip.lengths for clip in clips], np.int64).reshape(count)
    view_of = np.arange(len(views)).repeat(runs)
    sizes = np.array([(picture.height, picture.width) for picture, _ in views])[view_of]
    check_jpegs(data, offsets, lengths, sizes)
    return _Frames(offsets, lengths, sizes, view_of, views, runs)


class _Pictures:
    """Decodes each JPEG just before its first use, so that it is rendered from the core's cache.

    The crops of one clip share its pictures, so a picture is kept until its last use.
    """

    def __init__(
        self, decoder: JpegDecoder, data: NDArray[np.uint8], frames: _Frames, views: list[View]
    ) -> None:
        self._decoder, self._data = decoder, data
        self._jpegs = list(zip(frames.offsets.tolist(), frames.lengths.tolist(), strict=True))
        self._formats = [frames.views[n][0] for n in frames.view_of.tolist()]
        self._last_use = {jpeg: frame for frame, jpeg in enumerate(self._jpegs)}
        self._rows = dict.fromkeys(self._jpegs, 0)
        rows = np.repeat([rows_read(view) for view in views], frames.runs).tolist()
        for jpeg, count in zip(self._jpegs, rows, strict=True):
            self._rows[jpeg] = max(self._rows[jpeg], count)
        self._kept: dict[tuple[int, int], Picture] = {}

    def take(self, frame: int) -> Picture:
        jpeg = self._jpegs[frame]
        picture = self._kept.pop(jpeg, None) or self._decoder.decode(
            self._data, *jpeg, self._formats[frame], self._rows[jpeg]
        )
        if frame < self._last_use[jpeg]:
            self._kept[jpeg] = picture
        return picture


class CpuJpegRenderer:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._decoder, self._renderer = JpegDecoder(), CpuRenderer()

    def render(
        self, data: NDArray[np.uint8], clips: Sequence[JpegClip], out: NDArray[Any]
    ) -> NDArray[np.float32]:
        """Fills the first rows of the batch `out`, and returns (clips, seq, 2, 3) affines."""
        recipe = self._recipe
        frames = _checked_frames(recipe, data, clips)
        views = [make_view(recipe, *each) for each in frames.views]
        pictures = _Pictures(self._decoder, data, frames, views)
        by_time = out.swapaxes(1, 2) if recipe.layout == "cthw" else out
        affines = np.empty((len(clips), recipe.seq, 2, 3), np.float32)
        first = 0
        with one_blas_thread:
            for view, count in zip(views, frames.runs, strict=True):
                clip, step = divmod(first, recipe.seq)
                steps = slice(step, step + count)
                run = map(pictures.take, range(first, first + count))
                self._renderer.render_into(by_time[clip, steps], run, view)
                affines[clip, steps] = view.matrix
                first += count
        return affines


class _Turn(NamedTuple):
    offsets: Integers
    lengths: Integers
    images: Integers
    sizes: Sizes
    strips: Strips
    calls: list[KernelCall]


class GpuPlan(NamedTuple):
    """All that the GPU must be told to make some clips. It can be pickled, and run once."""

    shape: tuple[int, ...]
    """That of the array of all its clips."""
    dtype: str
    descriptors: bytes
    table_calls: list[KernelCall]
    turns: list[_Turn]
    memory: int
    """The bytes of the descriptors, the tables and one turn's planes."""


class GpuPlanner:
    """Does the host's part of rendering on a GPU. It needs no GPU, so any process can run it."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._describer = recipe, ClipDescriber(recipe, JPEG_LAYOUT)

    def plan(
        self, data: NDArray[np.uint8], clips: Sequence[JpegClip]
    ) -> tuple[GpuPlan, NDArray[np.float32]]:
        """Plans an array of the clips. Also returns (clips, seq, 2, 3) affines.

        The JPEGs must lie in the first half of `data`. The plan uses the second half for strips.
        """
        recipe, rows, spare = self._recipe, len(clips), len(data) // 2
        frames = _checked_frames(recipe, data[:spare], clips)
        offsets, firsts, picture_of = np.unique(frames.offsets, True, True)
        lengths, sizes = frames.lengths[firsts], frames.sizes[firsts]
        planes, pitches, a_turn, plane_bytes = _lay_out_planes(sizes)
        launch = ClipLaunch(self._describer, frames.views, frames.view_of, picture_of // a_turn)
        first_plane = align(launch.size, _PLANE_ALIGNMENT)
        planes += first_plane
        descriptors = np.empty(launch.input_bytes, np.uint8)
        launch.write(descriptors, planes[picture_of], pitches[picture_of], np.arange(rows))
        images = describe_images(planes, pitches)
        turns = []
        for turn, first in enumerate(range(0, len(offsets), a_turn)):
            part, by_size = slice(first, first + a_turn), dict[tuple[int, int], list[int]]()
            for number, (height, width) in enumerate(sizes[part].tolist()):
                by_size.setdefault((height, width), []).append(number)
            strips, spare = join_jpegs(data, offsets[part], lengths[part], spare)
            jpegs = offsets[part], lengths[part], images[part], by_size, strips
            turns.append(_Turn(*jpegs, launch.frame_calls(turn)))
        batch, tables = ((rows, *clip_shape(recipe)), recipe.dtype), launch.table_calls()
        plan = GpuPlan(*batch, descriptors.tobytes(), tables, turns, first_plane + plane_bytes)
        affines = launch.matrices.astype(np.float32)[frames.view_of]
        return plan, affines.reshape(len(clips), -1, 2, 3)


class GpuJpegRenderer:
    """Runs plans. Threads may take turns to use it; each is left with the GPU current."""

    def __init__(self, device: int, handle: Handle) -> None:
        self._device = device
        self._cuda = BatchLauncher(device, is_urgent=True)
        self._nvjpeg, self.decoder = Nvjpeg(handle), f"nvjpeg-{handle.backend}"

    def warm_up(self) -> None:
        """Decodes some blank JPEGs, because nvJPEG's first call is slow and would delay a batch."""
        size, count = (_WARM_UP_SIDE, _WARM_UP_SIDE), _MOST_PICTURES_A_TURN
        jpeg = np.frombuffer(encode_jpeg(np.zeros((*size, 3), np.uint8), 90), np.uint8)
        planes, pitches, _, plane_bytes = _lay_out_planes(np.tile(size, (count, 1)))
        jpegs = np.zeros(count, np.int64), np.full(count, len(jpeg))
        images, address = describe_images(planes, pitches), self._cuda.reserve(plane_bytes).ptr
        self._nvjpeg.decode(jpeg, *jpegs, images, {size: range(count)}, address, self._cuda)
        self._cuda.wait()

    def run(self, plan: GpuPlan, data: NDArray[np.uint8], out: Any, after: Any = None) -> None:
        """Writes the plan's clips to `out` after the CUDA event `after`, and waits for that."""
        # The kernels check no bounds, so a wrong batch would overwrite other memory.
        if (out.shape, out.dtype) != (plan.shape, plan.dtype) or not out.flags.c_contiguous:
            raise ValueError(f"a {out.dtype} batch of shape {out.shape} is not the plan's")
        use_gpu(self._device)
        cuda, count = self._cuda, len(plan.descriptors)
        staged = cuda.staging(count)
        staged.data[:] = plan.descriptors
        with gpu_memory():
            memory = cuda.reserve(plan.memory)
            address = memory.ptr
            try:
                memory.copy_from_host_async(staged.ctypes.data, count, cuda.stream)
                enqueue(plan.table_calls, "uint8", address, address, cuda.stream)
                for turn, (offsets, lengths, images, sizes, strips, calls) in enumerate(plan.turns):
                    if turn:
                        cuda.wait()
                    self._nvjpeg.decode(
                        data, offsets, lengths, images, sizes, address, cuda, strips
                    )
                    cuda.follow(after)
                    enqueue(calls, plan.dtype, address, out.data.ptr, cuda.stream)
            finally:
                cuda.wait()

    def close(self) -> None:
        use_gpu(self._device)
        self._nvjpeg.close()
        self._cuda.release()
        del self._cuda


def start_gpu_renderers(device: int, dtype: str, *, warm: bool) -> Iterator[GpuJpegRenderer]:
    """Yields new renderers that share one handle, once the kernels for `dtype` are compiled."""
    use_gpu(device)
    with gpu_memory():
        handle = Handle()
        frame_kernel("write_tables", "uint8").compile()
        frame_kernel("scale_frames", dtype).compile()
        while True:
            renderer = GpuJpegRenderer(device, handle)
            try:
                if warm:
                    renderer.warm_up()
            except BaseException:
                renderer.close()
                raise
            yield renderer


def _lay_out_planes(sizes: Integers) -> tuple[Integers, Integers, int, int]:
    """Returns each picture's three offsets and pitches, and a turn's pictures and bytes.

    The JPEG engines write whole blocks. Each plane follows that of the last picture, as in a strip.
    """
    heights, widths = sizes.T
    pitches = -(-widths // _PITCH_ALIGNMENT) * _PITCH_ALIGNMENT
    quarters = -(-heights // BLOCK) * (BLOCK // 4) * pitches
    turns = -(-len(sizes) // _MOST_PICTURES_A_TURN)
    while True:
        a_turn = -(-len(sizes) // turns)
        starts = quarters.cumsum() - quarters
        starts -= starts[::a_turn].repeat(a_turn)[: len(sizes)]
        most = 6 * (all_quarters := int((starts + quarters).max()))
        if most <= _MOST_PLANE_BYTES or a_turn == 1:
            planes = starts[:, None] * [4, 1, 1] + all_quarters * np.array([0, 4, 5])
            return planes, pitches[:, None] // [1, 2, 2], a_turn, most
        turns = max(turns + 1, turns * most // _MOST_PLANE_BYTES)
