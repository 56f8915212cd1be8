"""Checks of the ops' options and of the arrays' shapes and types."""

import math
import operator
import reprlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from vidpack.errors import UsageError
from vidpack.ops._view import View

Values = float | Sequence[float]

IMAGE_LAYOUTS = ("nchw", "nhwc")
CLIP_LAYOUTS = ("cthw", "tchw", "thwc")
COLOR_CHANNELS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "gray": 1}

_IMAGE_DTYPES = tuple(map(np.dtype, ("uint8", "float16", "float32", "float64")))
_CLIP_DTYPES = _IMAGE_DTYPES[:3]


def choice(value: object, name: str, choices: Collection[str]) -> str:
    word = value.lower().replace("grey", "gray") if isinstance(value, str) else None
    if word is None or word not in choices:
        raise UsageError(f"{name} must be {_either(choices)}, not {value!r}")
    return word


def layout_choice(value: object, name: str, layouts: Collection[str]) -> str:
    """S, for sequence, may stand for T."""
    if isinstance(value, str) and (spelt := value.lower().replace("s", "t")) in layouts:
        return spelt
    return choice(value, name, layouts)


def axes_of(view: View, name: str, layout: str) -> str:
    """The axes of an array in `layout`, whose leading batch axis is optional."""
    axes = layout.removeprefix("n")
    if len(view.shape) == len(axes):
        return axes
    if len(view.shape) == len(axes) + 1:
        return "n" + axes
    letters = ", ".join(axes.upper())
    raise UsageError(f"{name} must have shape (N, {letters}) or ({letters}), not {view.shape}")


def check_image_dtype(view: View, name: str) -> None:
    if view.dtype not in _IMAGE_DTYPES:
        raise UsageError(f"{name} must be {_either(_IMAGE_DTYPES)}, not {view.dtype}")


def clip_dtype(value: Any) -> np.dtype[Any]:
    """Takes a name, a NumPy type or a torch type."""
    named = str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value
    try:
        if (dtype := np.dtype(named)) in _CLIP_DTYPES:
            return dtype
    except (TypeError, ValueError):
        pass
    raise UsageError(f"dtype must be {_either(_CLIP_DTYPES)}, not {value!r}")


def color_format(view: View, name: str, value: object) -> str:
    """The format of interleaved pixels, checked against them; None is rgb, rgba or gray."""
    if view.dtype != np.uint8:
        raise UsageError(f"{name} must be uint8, not {view.dtype}")
    count = view.shape[-1]
    if value is None:
        value = next((key for key, n in COLOR_CHANNELS.items() if n == count), None)
        if value is None:
            raise UsageError(f"{name} must end in an axis of 1, 3 or 4 channels, not {view.shape}")
    color = choice(value, "source", COLOR_CHANNELS)
    if count != (expected := COLOR_CHANNELS[color]):
        raise UsageError(f"{color} {name} must have shape (..., {expected}), not {view.shape}")
    return color


def needs_swap(source: str, target: str) -> bool:
    return source != "gray" and source.startswith("bgr") != target.startswith("bgr")


def size_of(value: Any, name: str) -> tuple[int, int]:
    try:
        height, width = map(operator.index, value)
        if height > 0 and width > 0:
            return height, width
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{name} must be (height, width), two whole numbers above 0, not {value!r}")


def factor_of(value: Any) -> int:
    try:
        if (factor := operator.index(value)) > 0:
            return factor
    except TypeError:
        pass
    raise UsageError(f"factor must be a whole number above 0, not {value!r}")


def per_channel(value: Any, name: str, channels: int) -> tuple[float, ...]:
    """One number for each channel, from one for all or one for each."""
    given = value.tolist() if hasattr(value, "tolist") else value
    numbers = given if isinstance(given, list | tuple) else [given]
    try:
        if len(numbers) in (1, channels) and not any(isinstance(n, str | bytes) for n in numbers):
            return tuple(map(float, numbers)) * (1 if len(numbers) == channels else channels)
    except (TypeError, OverflowError):
        pass
    counts = "one number" if channels == 1 else f"one number or {channels}"
    raise UsageError(f"{name} must be {counts}, not {reprlib.repr(value)}")


def check_fits(numbers: Sequence[float], name: str, dtype: np.dtype[Any]) -> None:
    """A float type also holds infinities and NaN."""
    if dtype.kind == "u":
        if not all(0 <= number <= 255 for number in numbers):
            raise UsageError(f"{name} must lie in 0..255 for uint8, not {list(numbers)}")
        return
    largest = float(np.finfo(dtype).max)
    if any(largest < abs(number) < math.inf for number in numbers):
        raise UsageError(f"{name} is too large for {dtype}: {list(numbers)}")


def _either(choices: Collection[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}"
