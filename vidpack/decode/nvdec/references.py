"""Which pictures a packet builds on, read from its headers.

NVDEC's parser puts another picture in the place of a lost reference and reports nothing. It also
does not say which picture a VP9 packet shows again.
"""

import functools
from abc import ABC, abstractmethod
from typing import NamedTuple, TypeVar

from vidpack.decode.bitstream import (
    START_CODE,
    Bits,
    Unplannable,
    h264_sequence,
    hevc_after_size,
    unit_bits,
    vp9_frame_starts,
)

T = TypeVar("T")

LOST = "a reference picture is missing"
VP9_SLOTS = 8
_MOST_REFERENCES = 16
_SLICE_HEADER_BYTES = 128


class References(ABC):
    """Follows one run of a progressive 4:2:0 stream, whose first packet has the parameter sets."""

    def follow(self, packet: bytes) -> None:
        """Raises Unplannable if the picture needs one that did not come before it."""
        start = 0
        while (start := packet.find(START_CODE, start)) >= 0:
            start += len(START_CODE)
            if start < len(packet) and self._read_unit(packet, start):
                return

    @abstractmethod
    def _read_unit(self, packet: bytes, start: int) -> bool:
        """Returns whether it is a slice."""


class H264References(References):
    """Each reference picture adds one to the frame number."""

    _number_bits = _last_number = 0

    def _read_unit(self, packet: bytes, start: int) -> bool:
        kind = packet[start] & 31
        if kind == 7:
            self._number_bits = _number_bits(packet[start : start + 2048].split(START_CODE)[0])
        if kind not in (1, 5):
            return False
        bits = unit_bits(packet[start : start + 12], 1)
        bits.skip_golombs(3)  # first macroblock, slice type and picture parameter set
        number = bits.read(self._number_bits)
        if kind == 1 and (number - self._last_number) % (1 << self._number_bits) > 1:
            raise Unplannable(LOST)
        if packet[start] & 0x60:
            self._last_number = number
        return True


@functools.lru_cache(maxsize=64)
def _number_bits(sequence_parameters: bytes) -> int:
    return h264_sequence(sequence_parameters).frame_number_bits


_ReferenceSet = list[tuple[int, int]]
"""For each picture that is kept, its distance in output order and whether this one uses it."""


class HevcReferences(References):
    """Each picture lists the reference pictures to keep, by their place in output order."""

    def __init__(self) -> None:
        self._order_bits = self._last_order = 0
        self._sets: list[_ReferenceSet] = []
        self._long_term: list[tuple[int, int]] | None = None
        self._optional_bits: dict[int, tuple[int, int]] = {}
        """By picture parameter set: a slice header's bits before its type, and after."""
        self._kept: set[int] = set()

    def _read_unit(self, packet: bytes, start: int) -> bool:
        header = int.from_bytes(packet[start : start + 2], "big")
        kind, is_base_layer = header >> 9 & 63, not header & 0x1F8
        if is_base_layer and kind == 33:
            self._read_sequence(packet[start : start + 2048])
        elif is_base_layer and kind == 34:
            bits = unit_bits(packet[start : start + 12], 2)
            number, _, flags = bits.golomb(), bits.golomb(), bits.read(5)
            self._optional_bits[number] = flags & 7, flags >> 3 & 1
        elif is_base_layer and kind < 32:
            order = self._read_slice(packet[start : start + _SLICE_HEADER_BYTES], kind)
            self._kept.add(order)
            if header & 7 == 1 and (kind >= 16 or kind in (1, 3, 5)):
                self._last_order = order
            return True
        return False

    def _read_sequence(self, unit: bytes) -> None:
        bits, layers = hevc_after_size(unit), (unit[2] >> 1 & 7) + 1
        bits.skip_golombs(4 * bits.read(1) + 2)  # crop and depths
        self._order_bits = min(bits.golomb() + 4, 16)
        bits.skip_golombs(3 * (layers if bits.read(1) else 1) + 6)  # buffering and block sizes
        if bits.read(1) and bits.read(1):
            for codes in [16] * 6 + [64] * 6 + [65] * 8:  # scaling lists
                bits.skip_golombs(codes if bits.read(1) else 1)
        if bits.read(3) & 1:  # raw samples
            bits.read(8)
            bits.skip_golombs(2)
            bits.read(1)
        self._sets = []
        for _ in range(bits.golomb()):
            self._sets.append(self._read_set(bits, is_in_slice=False))
        if bits.read(1):
            count = bits.golomb()
            self._long_term = [(bits.read(self._order_bits), bits.read(1)) for _ in range(count)]

    def _read_slice(self, unit: bytes, kind: int) -> int:
        """Returns the picture's place in output order."""
        if kind in (19, 20):
            self._kept.clear()
            return 0
        bits = unit_bits(unit, 2)
        bits.read(1 + (kind >= 16))
        before, after = self._optional_bits.get(bits.golomb(), (0, 0))
        bits.read(before)
        bits.golomb()  # type
        bits.read(after)
        cycle = 1 << self._order_bits
        order = self._last_order + cycle // 2
        order -= (order - bits.read(self._order_bits)) % cycle
        if bits.read(1):
            near = _read_choice(bits, self._sets)
        else:
            near = self._read_set(bits, is_in_slice=True)
        listed = [(order + distance, is_used) for distance, is_used in near]
        for low_bits, is_used in self._read_long_term(bits):
            alike = [each for each in self._kept if each % cycle == low_bits]
            listed += [(each, is_used) for each in alike or [low_bits]]
        if kind < 16 and any(is_used and each not in self._kept for each, is_used in listed):
            raise Unplannable(LOST)
        self._kept.intersection_update(each for each, _ in listed)
        return order

    def _read_set(self, bits: Bits, *, is_in_slice: bool) -> _ReferenceSet:
        found = []
        if self._sets and bits.read(1):
            base = _chosen(self._sets, -1 - (bits.golomb() if is_in_slice else 0))
            shift = (-1 if bits.read(1) else 1) * (bits.golomb() + 1)
            for distance, _ in [*base, (0, 0)]:
                if ((is_used := bits.read(1)) or bits.read(1)) and distance + shift:
                    found.append((distance + shift, is_used))
            return sorted(found, key=lambda each: (each[0] > 0, abs(each[0])))
        for direction, count in (-1, bits.golomb()), (1, bits.golomb()):
            distance = 0
            for _ in range(min(count, _MOST_REFERENCES)):
                distance += direction * (bits.golomb() + 1)
                found.append((distance, bits.read(1)))
        return found

    def _read_long_term(self, bits: Bits) -> list[tuple[int, int]]:
        """For each long-term reference: the low bits of its place, and whether it is used."""
        if self._long_term is None:
            return []
        found, known = [], bits.golomb() if self._long_term else 0
        for place in range(min(known + bits.golomb(), _MOST_REFERENCES)):
            if place < known:
                found.append(_read_choice(bits, self._long_term))
            else:
                found.append((bits.read(self._order_bits), bits.read(1)))
            bits.skip_golombs(bits.read(1))  # high bits
        return found


def _read_choice(bits: Bits, choices: list[T]) -> T:
    return _chosen(choices, bits.read((len(choices) - 1).bit_length()))


def _chosen(choices: list[T], index: int) -> T:
    if not -len(choices) <= index < len(choices):
        raise Unplannable("a header is corrupt")
    return choices[index]


REFERENCES: dict[str, type[References]] = {"h264": H264References, "hevc": HevcReferences}


class Vp9Frame(NamedTuple):
    is_shown: bool
    fills: int = 0
    """A bit for each reference slot that it is kept in."""
    repeats: int | None = None
    """The slot that it shows, if it holds no picture of its own."""


def vp9_frames(packet: bytes) -> list[Vp9Frame]:
    """The frames in one packet of a 4:2:0 stream."""
    return [_vp9_frame(Bits(packet[start : start + 8])) for start in vp9_frame_starts(packet)]


def _vp9_frame(bits: Bits) -> Vp9Frame:
    is_deep = bits.read(4) & 1
    if bits.read(1):
        return Vp9Frame(True, repeats=bits.read(3))
    is_keyframe, is_shown, is_resilient = not bits.read(1), bool(bits.read(1)), bits.read(1)
    if is_keyframe:
        return Vp9Frame(is_shown, 2**VP9_SLOTS - 1)
    is_intra = not is_shown and bits.read(1)
    bits.read(0 if is_resilient else 2)  # contexts to reset
    bits.read(24 + 5 * is_deep if is_intra else 0)  # sync code and colours
    return Vp9Frame(is_shown, bits.read(VP9_SLOTS))
