"""timm's RandAugment: its string, its sets of operations, and one clip's draw."""

import bisect
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vidpack.errors import UsageError
from vidpack.recipe.operations import GEOMETRIC, Name, Operation

Shares = Callable[[str, int], Iterator[float]]
"""Gives so many random numbers from 0 up to 1. Each purpose has numbers of its own."""

_BICUBIC_SHARES = {"bicubic": 1.0, "bilinear": 0.0, "random": 0.5}
_EXAMPLE = "rand-m7-n4-mstd0.5-inc1"
_FULL_MAGNITUDE = 10
_UNIFORM_ABOVE = 100


class _Choice(NamedTuple):
    name: Name
    amount: Callable[[float, int], float] = lambda level, sign: 0.0
    """From the magnitude, with 1 for the full one, and a random sign."""


def _plain_factor(level: float, sign: int) -> float:
    return 0.1 + 1.8 * level


def _rising_factor(level: float, sign: int) -> float:
    return max(1 + 0.9 * level * sign, 0.1)


_ENHANCERS: tuple[Name, ...] = "color", "contrast", "brightness", "sharpness"
_SHARED = [
    _Choice("autocontrast"),
    _Choice("equalize"),
    _Choice("invert"),
    _Choice("solarize_add", lambda level, sign: min(int(110 * level), 128)),
    _Choice("rotate", lambda level, sign: 30 * level * sign),
    _Choice("shear_x", lambda level, sign: 0.3 * level * sign),
    _Choice("shear_y", lambda level, sign: 0.3 * level * sign),
    _Choice("translate_x", lambda level, sign: 0.45 * level * sign),
    _Choice("translate_y", lambda level, sign: 0.45 * level * sign),
]
_PLAIN = [
    *_SHARED,
    _Choice("posterize", lambda level, sign: min(int(4 * level), 8)),
    _Choice("solarize", lambda level, sign: min(int(256 * level), 256)),
    *(_Choice(name, _plain_factor) for name in _ENHANCERS),
]
_RISING = [
    *_SHARED,
    _Choice("posterize", lambda level, sign: max(4 - int(4 * level), 0)),
    _Choice("solarize", lambda level, sign: max(256 - int(256 * level), 0)),
    *(_Choice(name, _rising_factor) for name in _ENHANCERS),
]


def _rising(weight: float, *names: Name) -> dict[_Choice, float]:
    return {choice: weight for choice in _RISING if choice.name in names}


_THREE = [
    *_rising(1, "solarize"),
    _Choice("color", lambda level, sign: max(0.5 - 0.5 * level, 0)),
    _Choice("box_blur", lambda level, sign: min(0.1 + 1.9 * level, 2)),
]
_WEIGHTED = {
    "weights": _rising(60, "rotate")
    | _rising(40, "shear_x", "shear_y")
    | _rising(20, "translate_x", "translate_y")
    | _rising(5, "color", "sharpness", "autocontrast")
    | _rising(1, "solarize", "solarize_add", "contrast", "brightness")
    | _rising(1, "equalize", "posterize", "invert"),
    "3aw": dict.fromkeys(_THREE, 6.0)
    | _rising(3, "rotate")
    | _rising(2, "shear_x", "shear_y")
    | _rising(1, "posterize", "autocontrast", "equalize", "invert", *_ENHANCERS),
}

_WHOLE = r"[0-9]{1,2}", "a whole number from 0 to 99"
_KEYS = {
    "m": _WHOLE,
    "n": _WHOLE,
    "p": (r"0(\.[0-9]*)?|1(\.0*)?", "a probability from 0 to 1, such as 0.5"),
    "mstd": (r"[0-9]+(\.[0-9]*)?", "a number such as 0.5, or 101 for a uniform magnitude"),
    "mmax": _WHOLE,
    "inc": (r"[01]", "0 or 1"),
    "t": (r"weights|3aw?", "weights, 3a or 3aw"),
}
_SECTION = re.compile(r"(t|mstd|[A-Za-z]*)(.*)", re.DOTALL)


class RandAugment(NamedTuple):
    magnitude: int
    layers: int
    probability: float
    deviation: float
    most: int
    increasing: bool
    transforms: str
    """The name of a set of operations, or empty for the usual fifteen."""

    def draw(self, shares: Shares, interp: str = "bicubic") -> list[Operation]:
        """One clip's operations, without the layers that it skips."""
        weights = dict(_WEIGHTED[self.transforms]) if self.transforms in _WEIGHTED else None
        choices = _THREE if self.transforms else _RISING if self.increasing else _PLAIN
        operations, numbers = [], shares("randaugment", 6 * self.layers)
        for which, used, size, phase, side, smooth in zip(*[numbers] * 6, strict=True):
            choice = _take(weights, which) if weights else choices[int(which * len(choices))]
            if used < self.probability:
                amount = choice.amount(self._level(size, phase), 1 if side < 0.5 else -1)
                bicubic = choice.name in GEOMETRIC and smooth < _BICUBIC_SHARES[interp]
                operations.append(Operation(choice.name, amount, bicubic))
        return operations

    def _level(self, size: float, phase: float) -> float:
        if self.deviation > _UNIFORM_ABOVE:
            magnitude = self.magnitude * size
        else:
            normal = math.sqrt(-2 * math.log(1 - size)) * math.cos(math.tau * phase)
            magnitude = self.magnitude + self.deviation * normal
        return min(max(magnitude, 0), self.most) / _FULL_MAGNITUDE


def _take(weights: dict[_Choice, float], share: float) -> _Choice:
    """Removes its choice, because a weighted set gives no operation twice."""
    totals = list(itertools.accumulate(weights.values()))
    choice = list(weights)[bisect.bisect_left(totals, share * totals[-1])]
    del weights[choice]
    return choice


@functools.lru_cache(maxsize=64)
def parse_randaugment(text: str) -> RandAugment:
    """Raises UsageError, also for the mistakes that timm passes over in silence."""
    kind, *sections = text.split("-")
    if kind != "rand":
        raise UsageError(f"randaugment must be a string such as {_EXAMPLE!r}, not {text!r}")
    given: dict[str, str] = {}
    for section in sections:
        key, value = _SECTION.findall(section)[0]
        if key not in _KEYS:
            mend = "give tweights" if key == "w" else f"the keys are {', '.join(_KEYS)}"
            raise UsageError(f"randaugment {text!r} has the unknown key {key or value!r}: {mend}")
        if key in given:
            raise UsageError(f"randaugment {text!r} gives {key} twice: drop one")
        pattern, expected = _KEYS[key]
        if not re.fullmatch(pattern, value):
            raise UsageError(f"randaugment's {key} must be {expected}, not {value!r}")
        given[key] = value
    parsed = RandAugment(
        magnitude=int(given.get("m", _FULL_MAGNITUDE)),
        layers=int(given.get("n", 2)),
        probability=float(given.get("p", 0.5)),
        deviation=float(given.get("mstd", 0)),
        most=int(given.get("mmax", 0)) or _FULL_MAGNITUDE,
        increasing=given.get("inc") == "1",
        transforms=given.get("t", ""),
    )
    if (weights := _WEIGHTED.get(parsed.transforms)) and parsed.layers > len(weights):
        raise UsageError(
            f"randaugment's t{parsed.transforms} has {len(weights)} operations and repeats none: "
            f"lower n{parsed.layers}"
        )
    return parsed
