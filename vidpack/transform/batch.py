"""The `Renderer` for a GPU. It packs batches, and a `Runner`, in any process, runs them.

A batch is the one buffer that a launch reads: descriptors, tables, then pixels. Packing needs no
GPU, so it runs in the processes that decode.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from vidpack.errors import DeviceError
from vidpack.recipe.recipe import Recipe, channel_count, clip_bytes, frame_shape
from vidpack.transform.descriptors import (
    BAND,
    FRAME,
    OUTPUT,
    TABLE_OFFSETS,
    align,
    describe_output,
    describe_view,
    threads_a_block,
)
from vidpack.transform.picture import Picture
from vidpack.transform.view import Rendered, View, ViewedPicture, Warp

T = TypeVar("T")

_PITCH_ALIGNMENT = 32
_WARP_BLOCK = (32, 8, 1)
_CHECKSUM_BLOCK = (256, 1, 1)
_MOST_OUTPUT_BYTES = 64 * 2**20
_MOST_FRAMES = 65_535


class KernelCall(NamedTuple):
    name: str
    first: int
    """The kernel's second argument: the number of the first frame. For `write_tables` it is the
    offset of the first scaling, and for `checksum_blocks` the number of elements in a block."""
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int


class Copy(NamedTuple):
    """A 2D copy from a launch's output to a slot, where its parts lie end to end.

    A part is a frame or, if the layout has channels first, one channel of a frame.
    """

    slot: int
    target: int
    """The offset in the slot."""
    source: int
    """The offset in the output."""
    pitch: int
    """The bytes from one part's start to the next one's, in the output."""
    part_bytes: int
    parts: int


class SlotFile(NamedTuple):
    """Shared memory with a slot for each clip. The GPU's process has the descriptor too."""

    descriptor: int
    slot_bytes: int


ClipPlaces = Sequence[tuple[int, int]]
"""The slots and time steps that a frame goes to."""


class Launch(NamedTuple):
    calls: tuple[KernelCall, ...]
    dtype: str
    input_bytes: int
    output_bytes: int
    slots: SlotFile | None = None
    """With it, the output goes there by `copies`, and not back to the buffer."""
    copies: tuple[Copy, ...] = ()


class Batch:
    """Pictures of any sizes and formats, to be rendered under one recipe.

    The output has a frame for each job, in order, and then `blocks` checksums for each frame.
    """

    def __init__(self, recipe: Recipe, jobs: Sequence[ViewedPicture], blocks: int = 0) -> None:
        self._size = align(OUTPUT.itemsize + len(jobs) * FRAME.itemsize, 16)
        self._tables: list[tuple[int, bytes]] = [(0, describe_output(recipe))]
        self._copies: list[tuple[NDArray[Any], int, int]] = []
        views_of: dict[Picture, list[View]] = {}
        for picture, view in jobs:
            views_of.setdefault(picture, []).append(view)
        frames = {view: self._place_tables(view) for view in dict.fromkeys(v for _, v in jobs)}
        planes = {
            picture: self._place_planes(picture, views) for picture, views in views_of.items()
        }

        order = sorted(range(len(jobs)), key=lambda i: isinstance(jobs[i][1].sampling, Warp))
        pictures, views = zip(*(jobs[i] for i in order), strict=True)
        table = np.frombuffer(bytearray().join(frames[view] for view in views), FRAME)
        addresses = np.array([planes[picture] for picture in pictures])
        table["planes"], table["pitches"] = addresses[:, ::2], addresses[:, 1::2]
        table["on_device"] = [bool(picture.device_planes) for picture in pictures]
        self._shape, self._blocks = (len(jobs), *frame_shape(recipe)), blocks
        frame_elements = math.prod(self._shape[1:])
        table["output"] = np.array(order) * frame_elements
        self._tables.append((OUTPUT.itemsize, table.tobytes()))

        output_bytes = len(jobs) * frame_elements * np.dtype(recipe.dtype).itemsize
        warped = sum(isinstance(view.sampling, Warp) for view in views)
        shared_bytes = max(describe_view(view).shared_bytes for view in frames)
        calls = kernel_calls(recipe, table, range(len(views)), warped, shared_bytes)
        if count := len(jobs) * blocks:
            elements = frame_elements // blocks
            calls += (KernelCall("checksum_blocks", elements, (count, 1, 1), _CHECKSUM_BLOCK, 0),)
            output_bytes = align(output_bytes, 4) + 4 * count
        self.launch = Launch(calls, recipe.dtype, self._size, output_bytes)

    def __len__(self) -> int:
        return self._shape[0]

    def write(self, buffer: NDArray[np.uint8]) -> None:
        for offset, table in self._tables:
            buffer[offset : offset + len(table)] = np.frombuffer(table, np.uint8)
        for source, offset, pitch in self._copies:
            rows = buffer[offset : offset + len(source) * pitch].reshape(-1, pitch)
            rows.view(source.dtype)[:, : source.shape[1]] = source

    def read(self, buffer: NDArray[np.uint8]) -> Rendered:
        """The frames and checksums that the launch has left in the buffer."""
        frames: NDArray[Any] = np.ndarray(self._shape, self.launch.dtype, buffer)
        if not self._blocks:
            return Rendered(frames)
        shape = len(frames), self._blocks
        return Rendered(frames, np.ndarray(shape, np.uint32, buffer, align(frames.nbytes, 4)))

    def _reserve(self, count: int) -> int:
        offset = align(self._size, _PITCH_ALIGNMENT)
        self._size = offset + count
        return offset

    def _place_tables(self, view: View) -> bytes:
        descriptor = describe_view(view)
        offset = self._reserve(len(descriptor.tables))
        self._tables.append((offset, descriptor.tables))
        return _frame_with_tables_at(view, offset)

    def _place_planes(self, picture: Picture, views: list[View]) -> list[int]:
        """Three planes' addresses and pitches. Only the pixels that the views read are copied."""
        places = [number for plane in picture.device_planes for number in plane]
        if places:
            return [*places, 0, 0, 0, 0][:6]
        tops, bottoms, lefts, rights = zip(*(describe_view(v).region for v in views), strict=True)
        layout = picture.format.layout
        for number, plane in enumerate(picture.planes):
            row_shift, column_shift = layout.shifts(number)
            step = layout.components[-1 if number else 0].step
            top, bottom = min(tops) >> row_shift, -(-max(bottoms) >> row_shift)
            left, right = min(lefts) >> column_shift, -(-max(rights) >> column_shift)
            source = plane[top:bottom, left * step : right * step]
            pitch = align(max(source.shape[1], 1) * plane.itemsize, _PITCH_ALIGNMENT)
            offset = self._reserve(len(source) * pitch)
            self._copies.append((source, offset, pitch))
            places += offset - top * pitch - left * step * plane.itemsize, pitch
        return [*places, 0, 0, 0, 0][:6]


@functools.lru_cache(maxsize=64)
def _frame_with_tables_at(view: View, offset: int) -> bytes:
    frame = describe_view(view).frame.copy()
    for name in TABLE_OFFSETS:
        frame[name] += offset
    return frame.tobytes()


def kernel_calls(
    recipe: Recipe, table: NDArray[Any], frames: range, warped: int, shared_bytes: int
) -> tuple[KernelCall, ...]:
    """The calls that render `frames` of the table. The last `warped` of them need a warp."""
    calls = []
    if scaled := len(frames) - warped:
        grid = -(-int(table["rows"].max()) // BAND), int(table["tiles"].max()), scaled
        block = threads_a_block(recipe), 1, 1
        calls.append(KernelCall("scale_frames", frames.start, grid, block, shared_bytes))
    if warped:
        height, width = recipe.size
        grid = -(-width // _WARP_BLOCK[0]), -(-height // _WARP_BLOCK[1]), warped
        calls.append(KernelCall("warp_frames", frames.start + scaled, grid, _WARP_BLOCK, 0))
    return tuple(calls)


def _copies(recipe: Recipe, places: Sequence[ClipPlaces]) -> tuple[Copy, ...]:
    """Frames that follow each other both in the output and in a clip share their copies."""
    # Each run's length, by its slot and by the step and frame that would continue it.
    runs: dict[tuple[int, int, int], int] = {}
    for frame, uses in enumerate(places):
        for slot, step in uses:
            runs[slot, step + 1, frame + 1] = runs.pop((slot, step, frame), 0) + 1
    frame_bytes = clip_bytes(recipe) // recipe.seq
    planes = channel_count(recipe) if recipe.layout == "cthw" else 1
    plane_bytes = frame_bytes // planes
    return tuple(
        Copy(
            slot,
            target=(plane * recipe.seq + step - count) * plane_bytes,
            source=(frame - count) * frame_bytes + plane * plane_bytes,
            pitch=frame_bytes,
            part_bytes=plane_bytes,
            parts=count,
        )
        for (slot, step, frame), count in runs.items()
        for plane in range(planes)
    )


class Runner(Protocol):
    def buffer(self, count: int) -> NDArray[np.uint8]:
        """Pinned memory of at least `count` bytes, for the next launch."""

    def run(self, launch: Launch) -> None:
        """Replaces the batch in the buffer with its output. Raises MemoryError on a full GPU."""


class BatchRenderer:
    def __init__(self, runner: Runner, batch: int) -> None:
        self._runner = runner
        # Decoders hand over a few frames more than a batch when they drain.
        self._most = min(2 * batch, _MOST_FRAMES)
        self.shrank_to: int | None = None

    def render(self, jobs: Sequence[ViewedPicture], blocks: int = 0) -> Iterator[Rendered]:
        # All the frames of one launch must have the same size.
        for _, alike in itertools.groupby(jobs, lambda job: job[1].recipe.size):
            for _, rendered in self._in_batches(list(alike), blocks, self._run):
                yield rendered

    def render_into(
        self, slots: SlotFile, jobs: Sequence[ViewedPicture], places: Sequence[ClipPlaces]
    ) -> None:
        """Has the GPU write frames of one size straight to their clips, which saves a copy."""
        recipe, first = jobs[0][1].recipe, 0

        def run(batch: Batch) -> None:
            batch.write(self._runner.buffer(batch.launch.input_bytes))
            copies = _copies(recipe, places[first : first + len(batch)])
            self._runner.run(batch.launch._replace(slots=slots, copies=copies))

        for batch, _ in self._in_batches(jobs, 0, run):
            first += len(batch)

    def _run(self, batch: Batch) -> Rendered:
        needed = max(batch.launch.input_bytes, batch.launch.output_bytes)
        batch.write(buffer := self._runner.buffer(needed))
        self._runner.run(batch.launch)
        return batch.read(buffer)

    def _in_batches(
        self, jobs: Sequence[ViewedPicture], blocks: int, run: Callable[[Batch], T]
    ) -> Iterator[tuple[Batch, T]]:
        """Batches get smaller if the GPU runs out of memory."""
        recipe = jobs[0][1].recipe
        fitting = max(_MOST_OUTPUT_BYTES * recipe.seq // clip_bytes(recipe), 1)
        while jobs:
            taken = jobs[: min(self._most, fitting)]
            batch = Batch(recipe, taken, blocks)
            try:
                result = run(batch)
            except MemoryError:
                if len(taken) == 1:
                    raise DeviceError(
                        "the GPU has no memory for even one frame: free some, or use --device cpu"
                    ) from None
                self._most = self.shrank_to = math.ceil(len(taken) / 2)
                continue
            yield batch, result
            jobs = jobs[len(taken) :]
