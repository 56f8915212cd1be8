"""Where an array's items lie, whichever library owns them."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Clip, frame, channel, row, column: the order in which the back ends see every array.
AXES = "ntchw"


@dataclass(slots=True)
class View:
    owner: Any
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype[Any]
    device: int | None = None  # None is the host
    stream: int = 0
    read_only: bool = False

    @property
    def place(self) -> str:
        return "the CPU" if self.device is None else f"cuda:{self.device}"

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def repeats_items(self) -> bool:
        axes = zip(self.shape, self.strides, strict=True)
        return not self.is_empty and any(length > 1 and not stride for length, stride in axes)

    def arranged(self, axes: str) -> "View":
        """The same items in the order of AXES, given that this view's axes are `axes`.

        An axis of length 1 gets stride 0, so that it broadcasts and never spoils an alignment.
        """
        shape, strides = [1] * len(AXES), [0] * len(AXES)
        for position, length, stride in zip(
            _positions(axes), self.shape, self.strides, strict=True
        ):
            if length != 1:
                shape[position], strides[position] = length, stride
        return self.reshaped(tuple(shape), tuple(strides))

    def reshaped(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> "View":
        where = self.device, self.stream, self.read_only
        return View(self.owner, self.pointer, shape, strides, self.dtype, *where)

    def extent(self) -> tuple[int, int]:
        """The lowest address, and the one past the highest."""
        low, high = self.pointer, self.pointer + self.dtype.itemsize
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (length - 1) * stride
            else:
                high += (length - 1) * stride
        return low, high

    def may_overlap(self, other: "View") -> bool:
        (low, high), (other_low, other_high) = self.extent(), other.extent()
        return low < other_high and other_low < high

    def numpy(self) -> NDArray[Any]:
        """A host view's memory, not a copy of it."""
        return np.empty(self.shape, self.dtype) if self.is_empty else np.asarray(self)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.pointer, self.read_only),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
        }


def dense_strides(shape: tuple[int, ...], item_bytes: int) -> tuple[int, ...]:
    strides = []
    for length in reversed(shape):
        strides.append(item_bytes)
        item_bytes *= length
    return tuple(reversed(strides))


def shape_in(axes: str, arranged_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that an array with `axes` has, given its shape in the order of AXES."""
    return tuple([arranged_shape[position] for position in _positions(axes)])


@functools.cache
def _positions(axes: str) -> tuple[int, ...]:
    return tuple(AXES.index(axis) for axis in axes)
