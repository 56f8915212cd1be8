"""The pixel stage on a GPU.

Layer n holds the nth step of every clip that has one, and takes one launch, or two if a step
measures its frames. A clip's last step also normalizes and erases it.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from vidpack.recipe.operations import FILL
from vidpack.recipe.pixel_draw import ErasedBox, PixelDraw
from vidpack.transform.cuda import AT_ONCE_BYTES
from vidpack.transform.descriptors import align
from vidpack.transform.kernels import CUDA_TYPES, load_kernel
from vidpack.transform.pixels.steps import MOST_NUMBERS, Step, plan
from vidpack.transform.pixels.target import ClipFormat

# pixels.cuh's Stage and Step.
_STAGE = struct.Struct("<12f6f8q6i")
_STEP = struct.Struct(f"<{MOST_NUMBERS}d11iI256s")
_NO_BOX = ErasedBox(0, 0, 0, 0, 0)
_TABLE_BYTES = 3 * 256
_TILE, _FRAMES_A_THREAD = (32, 8, 1), 4
_MOST_CLIPS_A_LAUNCH = 65_535


def pixel_kernels(target: ClipFormat) -> tuple[Any, Any]:
    return (
        load_kernel("measure_pixels.cu", "measure_pixels", "OUTPUT=u8"),
        load_kernel("change_pixels.cu", "change_pixels", f"OUTPUT={CUDA_TYPES[target.dtype]}"),
    )


class PixelLaunch:
    """The work for one batch, with a draw for each clip. Making it needs no GPU."""

    def __init__(self, target: ClipFormat, draws: Sequence[PixelDraw]) -> None:
        self._target = target
        self._frames, _, self._height, self._width = (target.shape[n] for n in target.to_planar)
        plans = [plan(draw.operations, target.size) for draw in draws]
        self._steps: list[bytes] = []
        self._calls: list[tuple[int, int, int]] = []
        """The first step, how many of the steps measure, and how many there are."""
        for layer in range(max(map(len, plans), default=0)):
            rows = [row for row, steps in enumerate(plans) if layer < len(steps)]
            for first in range(0, len(rows), _MOST_CLIPS_A_LAUNCH):
                self._add_layer(layer, rows[first : first + _MOST_CLIPS_A_LAUNCH], plans, draws)

        frames = len(draws) * self._frames
        self._tables_at = align(_STAGE.size + len(self._steps) * _STEP.size, 256)
        self._spare_at = self._tables_at + frames * _TABLE_BYTES
        self._spare_bytes = align(frames * 3 * math.prod(target.size), 256)
        self.scratch_bytes = self._spare_at + 2 * self._spare_bytes

    def enqueue(self, clips: int, scratch: Any, out: int, stream: Any) -> None:
        """Returns without waiting. `clips`, of `levels_recipe`, and `out` are addresses.

        `scratch` is a CuPy pointer to `scratch_bytes`, in use until the stream has done the work.
        """
        table = np.frombuffer(b"".join([self._describe_stage(clips), *self._steps]), np.uint8)
        for first in range(0, len(table), AT_ONCE_BYTES):
            part = table[first : first + AT_ONCE_BYTES]
            (scratch + first).copy_from_host_async(part.ctypes.data, len(part), stream)
        measure, change = pixel_kernels(self._target)
        tiles = -(-self._width // _TILE[0]) * -(-self._height // _TILE[1])
        groups = -(-self._frames // _FRAMES_A_THREAD)
        stage, into = np.uint64(scratch.ptr), np.uint64(out)
        with stream:
            for first, measuring, count in self._calls:
                start = np.int32(first)
                if measuring:
                    grid, block = (self._frames, measuring, 1), (_TABLE_BYTES, 1, 1)
                    measure(grid, block, (stage, start, stage), shared_mem=0)
                change((tiles, groups, count), _TILE, (stage, start, into), shared_mem=0)

    def _add_layer(
        self, layer: int, rows: list[int], plans: list[list[Step]], draws: Sequence[PixelDraw]
    ) -> None:
        measuring: list[bytes] = []
        others: list[bytes] = []
        for row in rows:
            kind, numbers, down, table = step = plans[row][layer]
            packed = _STEP.pack(
                *numbers,
                *[0] * (MOST_NUMBERS - len(numbers)),
                *(len(numbers), kind, down, table is not None),
                *(row, layer, layer == len(plans[row]) - 1),
                *(draws[row].erased or _NO_BOX),
                b"" if table is None else table.tobytes(),
            )
            (measuring if step.measures else others).append(packed)
        self._calls.append((len(self._steps), len(measuring), len(rows)))
        self._steps += measuring + others

    def _describe_stage(self, clips: int) -> bytes:
        target, channels = self._target, len(self._target.matrix)
        strides = [math.prod(target.shape[axis + 1 :]) for axis in target.to_planar]
        return _STAGE.pack(
            *(target.matrix.ravel().tolist() * (3 // channels)),
            *(target.noise.ravel().tolist() * (3 // channels)),
            *(clips, self._tables_at, self._spare_at, self._spare_bytes, *strides),
            *(self._frames, channels, self._height, self._width, FILL, 0),
        )
