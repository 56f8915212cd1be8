"""Turns a clip's operations into the passes over its pixels that both back ends make."""

import enum
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.recipe.operations import GEOMETRIC, Operation, source_coefficients

Bytes = NDArray[np.uint8]

LEVELS = np.arange(256, dtype=np.uint8)
MOST_NUMBERS = 7
WEIGHT_BITS = 24
"""A filter's weights are whole numbers, with this many bits after the point."""
_BOX_PASSES = 3


class StepKind(enum.IntEnum):
    """pixels.cuh has the same. The first three make a table from each frame's own levels."""

    AUTOCONTRAST = 0
    EQUALIZE = 1
    CONTRAST = 2
    KEEP = 3
    COLOR = 4
    SHARPNESS = 5
    HUE = 6
    BILINEAR = 7
    BICUBIC = 8
    BLUR = 9
    """Mirrors the picture at its edges, where `BOX` repeats the last pixel."""
    BOX = 10


class Step(NamedTuple):
    kind: StepKind
    numbers: tuple[float, ...] = ()
    """An amount, a warp's coefficients, or a filter's weights from its centre outwards."""
    down: bool = False
    """Whether a filter runs down the columns."""
    table: Bytes | None = None
    """What each level of the result then becomes."""

    @property
    def measures(self) -> bool:
        return self.kind < StepKind.KEEP


def blend(base: Any, levels: Any, factor: float) -> Bytes:
    """Pillow's blend, which works in float32 and rounds down."""
    mixed = np.subtract(levels, base, dtype=np.float32)
    mixed *= np.float32(factor)
    mixed += base
    return np.asarray(mixed.clip(0, 255, out=mixed), np.uint8)


_TABLES: dict[str, Callable[[float], Bytes]] = {
    "invert": lambda _: ~LEVELS,
    "posterize": lambda bits: LEVELS & np.uint8(0xFF00 >> int(bits) & 0xFF),
    "solarize": lambda level: np.where(level > LEVELS, LEVELS, ~LEVELS),
    "solarize_add": lambda more: np.where(LEVELS < 128, LEVELS + np.uint8(more), LEVELS),
    "brightness": lambda factor: blend(0, LEVELS, factor),
}


@functools.lru_cache(maxsize=1024)
def _table(name: str, amount: float) -> Bytes:
    return _TABLES[name](amount)


def plan(operations: Iterable[Operation], size: tuple[int, int]) -> list[Step]:
    """At least one step. An operation that is a fixed table joins the step before it."""
    steps: list[Step] = []
    for operation in operations:
        name, amount, bicubic = operation
        if name in _TABLES:
            table = _table(name, amount)
            kind, numbers, down, before = steps.pop() if steps else Step(StepKind.KEEP)
            steps.append(Step(kind, numbers, down, table if before is None else table.take(before)))
        elif name in GEOMETRIC:
            kind = StepKind.BICUBIC if bicubic else StepKind.BILINEAR
            steps.append(Step(kind, source_coefficients(operation, size)))
        elif name == "blur":
            weights = _gaussian(amount)
            steps += Step(StepKind.BLUR, weights), Step(StepKind.BLUR, weights, down=True)
        elif name == "box_blur":
            weights = _box(amount)
            steps += [Step(StepKind.BOX, weights)] * _BOX_PASSES
            steps += [Step(StepKind.BOX, weights, down=True)] * _BOX_PASSES
        else:
            steps.append(Step(StepKind[name.upper()], (amount,)))
    return steps or [Step(StepKind.KEEP)]


def _gaussian(sigma: float) -> tuple[int, ...]:
    reach = min(math.ceil(3 * sigma), MOST_NUMBERS - 1)
    bell = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(1, reach + 1)]
    scale = 2**WEIGHT_BITS / (1 + 2 * sum(bell))
    sides = [round(height * scale) for height in bell]
    return 2**WEIGHT_BITS - 2 * sum(sides), *sides


def _box(sigma: float) -> tuple[int, ...]:
    """One pass's box, whose two end pixels count in part. Float32 gives Pillow's very weights."""
    variance = np.float32(sigma) ** 2 / _BOX_PASSES
    reach = int((math.sqrt(12 * float(variance) + 1) - 1) / 2)
    whole = 2 * reach + 1
    part = whole * (3 * variance - reach * (reach + 1)) / (6 * ((reach + 1) ** 2 - variance))
    weight = int(2**WEIGHT_BITS / (2 * (reach + part) + 1))
    return *[weight] * (reach + 1), (2**WEIGHT_BITS - whole * weight) // 2
