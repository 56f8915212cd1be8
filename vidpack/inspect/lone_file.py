"""Inspecting a .npy file that has no dataset around it, and so no recipe, ledger or checksums."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.files import read_into, read_npy_header
from vidpack.errors import BucketError, DatasetError
from vidpack.inspect.drawing import Strip, spread, to_pictures
from vidpack.inspect.target import Facts, Line, Target, ends
from vidpack.recipe.fields import LAYOUTS
from vidpack.storage import Location


class LoneFile(Target):
    remedy = "copy it again"

    def __init__(self, path: Location) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self.shape, is_fortran, self.dtype = read_npy_header(file)
                self._offset = file.tell()
        except (OSError, BucketError):
            raise
        except Exception:  # NumPy parses the header as Python, which can fail in many ways
            raise DatasetError(f"{path} has no valid .npy header: copy it again") from None
        if is_fortran or self.dtype.kind not in "fiu" or min(self.shape, default=-1) < 0:
            raise DatasetError(
                f"{path} does not hold rows of numbers in C order: give a shard that vidpack wrote"
            )
        self.rows = range(self.shape[0])
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.layout = _likely_layout(self.shape[1:])
        self._lengths = dict(zip(self.layout or "", self.shape[1:], strict=False))
        self.channel_names = [str(number) for number in range(self._lengths.get("c", 0))]
        held = path.stat().st_size - self._offset
        self._lost_rows = self.rows[held // self._row_bytes :] if self._row_bytes else range(0)

    def read(self, row: int) -> NDArray[Any]:
        values = np.empty(self.shape[1:], self.dtype)
        read_into(self.path, values, self._offset + row * self._row_bytes)
        return values

    def summary(self, *, is_damaged: bool = False) -> Facts:
        if self._lost_rows and not is_damaged:
            raise DatasetError(f"{self.path} is cut short: copy it again")
        return self._basic_facts("npy", self.path)

    def summary_lines(self, summary: Facts) -> Iterator[Line]:
        yield "format", "npy, outside a dataset: no recipe or checksums, and any layout is a guess"
        yield from self._shape_lines(summary)

    def verify(self, advance: Callable[[int], object]) -> Facts:
        cut = {"rows": ends(self._lost_rows), "problem": "the file is cut short", "videos": []}
        faults = [cut] if self._lost_rows else []
        return {"ok": not faults, "checksums": False, "faults": faults}

    def strip(self, row: int, most_frames: int, side: int) -> Strip:
        steps = spread(0, self._lengths["t"], most_frames)
        pictures = to_pictures(self.read(row), str(self.layout), steps, side)
        notes = [f"step {step}" for step in steps]
        return Strip(f"row {row}", "no recipe: colours are approximate", pictures, notes)


def _likely_layout(shape: tuple[int, ...]) -> str | None:
    if len(shape) != 4 or not all(shape):
        return None
    fitting = (name for count in (3, 1) for name in LAYOUTS if shape[name.index("c")] == count)
    return next(fitting, None)
