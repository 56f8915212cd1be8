"""An epoch's random choices. Each is a hash of the seed, the epoch and the row that it is for."""

import functools
import hashlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vidpack.recipe.augment import Augment, Draw, draw, random_bytes
from vidpack.recipe.randaugment import Shares

_NO_DRAW = Draw()
_WORD_SHARE = 2.0**-32


@dataclass(frozen=True)
class Draws:
    """One epoch's random choices. The default makes the choices of `convert`.

    An epoch may hold a row several times, and several views of it each time. A clip's `repeat`
    tells them apart, so that each is drawn afresh. A row's views have consecutive numbers.
    """

    seed: int = 0
    epoch: int = 0
    augments: tuple[Augment, ...] = ()
    """One for each view of each input, or none at all. Repeats go through them in turn."""
    views: int = 1
    same_frames: bool = False

    def augment_for(self, repeat: int) -> Augment | None:
        return self.augments[repeat % len(self.augments)] if self.augments else None

    def frames_repeat(self, repeat: int) -> int:
        """The repeat whose draws choose the clip's frames."""
        return repeat - repeat % self.views if self.same_frames else repeat

    def augmentation(self, path: str, view: Sequence[int], repeat: int) -> Draw:
        if not (augment := self.augment_for(repeat)):
            return _NO_DRAW
        return draw(augment, self.seed, self.epoch, path, (*view, repeat) if repeat else view)

    def start_key(self, path: str, segment: int, repeat: int) -> str:
        """The key for `random_starts`. In epoch 0, clips start where `convert` starts them."""
        return f"{self.epoch}/{segment}/{repeat}\0{path}" if self.epoch or repeat else path

    def shares(
        self, purpose: str, path: str, view: Sequence[int], repeat: int, count: int
    ) -> NDArray[np.float64]:
        """`count` numbers from 0 up to 1."""
        return np.fromiter(self.streams(path, view, repeat)(purpose, count), np.float64, count)

    def streams(self, path: str, view: Sequence[int], repeat: int) -> Shares:
        """A clip's `shares` for any purpose, without NumPy, which is slow for so few."""
        numbers = *view, repeat

        def shares(purpose: str, count: int) -> Iterator[float]:
            words = random_bytes(purpose, self.seed, self.epoch, path, numbers, 4 * count)
            return map(_WORD_SHARE.__mul__, struct.unpack(f"<{count}I", words))

        return shares

    def key(self, purpose: str, *numbers: int) -> np.uint64:
        """A random word for a choice that concerns the whole epoch, such as its order."""
        word = random_bytes(purpose, self.seed, self.epoch, "", numbers, 8)
        return np.uint64(int.from_bytes(word, "little"))


# A loader asks for a segment's clips one by one, and each time needs the starts of them all.
@functools.lru_cache(maxsize=256)
def random_starts(seed: int, key: str, clips: int, last_start: int) -> Sequence[int]:
    """Rising starts from 0 to `last_start`. None comes twice until all have come once."""
    rounds, remainder = divmod(clips, last_start + 1)
    drawn: set[int] = set()
    for number in itertools.count():
        if len(drawn) == remainder:
            break
        digest = hashlib.sha256(f"{seed}/{number}/{key}".encode(errors="surrogateescape")).digest()
        drawn.add(int.from_bytes(digest, "big") % (last_start + 1))
    return sorted([*drawn, *(start for _ in range(rounds) for start in range(last_start + 1))])
