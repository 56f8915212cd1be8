"""Reads the few header fields of H.264, HEVC and VP9 that planning and NVDEC need."""

from collections.abc import Iterator
from typing import NamedTuple

START_CODE = b"\x00\x00\x01"
_PROFILES_WITH_CHROMA_FORMAT = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}


class Unplannable(Exception):  # noqa: N818
    """Packets can't be matched to frames without decoding; the message says why."""


class Malformed(Unplannable):
    """A packet's structure is broken. That counts as damage even before the first keyframe."""


class Bits:
    """Reads a header. Running out of bits raises Unplannable."""

    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data, "big")
        self._left = 8 * len(data)

    def read(self, count: int) -> int:
        if count > self._left:
            raise Unplannable("a header is cut short")
        self._left -= count
        return (self._value >> self._left) & ((1 << count) - 1)

    def golomb(self) -> int:
        zeros = self._left - (self._value & ((1 << self._left) - 1)).bit_length()
        if zeros > 32:
            raise Unplannable("a header is corrupt")
        return self.read(2 * zeros + 1) - 1

    def signed_golomb(self) -> int:
        code = self.golomb()
        return (code + 1) // 2 if code % 2 else -code // 2

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


def unit_spans(
    data: bytes, length_bytes: int, *, may_be_cut: bool = False
) -> Iterator[tuple[int, int]]:
    """The start and stop of each NAL unit. If `length_bytes` is 0, start codes divide them."""
    if length_bytes:
        position = 0
        while position < len(data):
            start = position + length_bytes
            position = start + int.from_bytes(data[position:start], "big")
            if position > len(data):
                if not may_be_cut:
                    raise Malformed("NAL lengths don't add up")
                position = len(data)
            if position > start:
                yield start, position
        return
    position = data.find(START_CODE)
    while position >= 0:
        start = position + len(START_CODE)
        position = data.find(START_CODE, start)
        stop = len(data) if position < 0 else position
        if stop > start:
            yield start, stop


def units_of(data: bytes, length_bytes: int) -> list[bytes]:
    """The NAL units of a whole packet. Most packets hold only one, which is found quickly."""
    if length_bytes and 0 < int.from_bytes(data[:length_bytes]) == len(data) - length_bytes:
        return [data[length_bytes:]]
    return [data[start:stop] for start, stop in unit_spans(data, length_bytes)]


def parse_extradata(codec: str, data: bytes) -> tuple[int, list[bytes]]:
    """The width of the stream's NAL length fields, and the units that the header holds."""
    if not data or data.startswith((START_CODE, b"\x00" + START_CODE)):
        return 0, units_of(data, 0)
    position = 4 if codec == "h264" else 21

    def take(count: int) -> bytes:
        nonlocal position
        position += count
        if position > len(data):
            raise Unplannable("the codec header is cut short")
        return data[position - count : position]

    def units(count: int) -> list[bytes]:
        found = [take(int.from_bytes(take(2), "big")) for _ in range(count)]
        return [unit for unit in found if unit]

    length_bytes = (take(1)[0] & 3) + 1
    if codec == "h264":
        return length_bytes, units(take(1)[0] & 31) + units(take(1)[0])
    arrays = [units(int.from_bytes(take(3)[1:], "big")) for _ in range(take(1)[0])]
    return length_bytes, [unit for array in arrays for unit in array]


def crops_top_or_left(codec: str, sequence_parameters: bytes) -> bool:
    if codec == "h264":
        _, _, may_code_fields, bits = h264_sequence(sequence_parameters)
        bits.read(1 + may_code_fields)  # field coding and inference
    else:
        bits = hevc_after_size(sequence_parameters)
    if not bits.read(1):
        return False
    left, _, top = bits.golomb(), bits.golomb(), bits.golomb()
    return bool(left or top)


def unit_bits(unit: bytes, header_bytes: int) -> Bits:
    return Bits(unit[header_bytes:2048].replace(b"\x00\x00\x03", b"\x00\x00"))


def hevc_after_size(sequence_parameters: bytes) -> Bits:
    bits = unit_bits(sequence_parameters, 2)
    bits.read(4)  # video parameter set
    sub_layers = bits.read(3)
    bits.read(1 + 96)  # nesting, profile and level
    present = [(bits.read(1), bits.read(1)) for _ in range(8 if sub_layers else 0)]
    bits.read(sum(88 * profile + 8 * level for profile, level in present[:sub_layers]))
    bits.golomb()  # id
    bits.read(bits.golomb() == 3)  # chroma format
    bits.skip_golombs(2)  # width and height
    return bits


class H264Sequence(NamedTuple):
    frame_number_bits: int
    may_reorder: bool
    may_code_fields: bool
    rest: Bits


def h264_sequence(sequence_parameters: bytes) -> H264Sequence:
    bits = unit_bits(sequence_parameters, 1)
    profile = bits.read(8)
    bits.read(16)  # constraints and level
    bits.golomb()  # id
    if profile in _PROFILES_WITH_CHROMA_FORMAT:
        is_444 = bits.golomb() == 3
        bits.read(is_444)
        bits.skip_golombs(2)  # depths
        bits.read(1)  # transform bypass
        if bits.read(1):
            for number in range(12 if is_444 else 8):
                if bits.read(1):
                    _skip_scaling_list(bits, 16 if number < 6 else 64)
    frame_number_bits, order_type = min(bits.golomb() + 4, 16), bits.golomb()
    if order_type == 0:
        bits.golomb()
    elif order_type == 1:
        bits.read(1)
        bits.skip_golombs(2)
        bits.skip_golombs(bits.golomb())
    bits.golomb()  # reference frames
    bits.read(1)  # gaps allowed
    bits.skip_golombs(2)  # width and height
    return H264Sequence(frame_number_bits, order_type != 2, not bits.read(1), bits)


def _skip_scaling_list(bits: Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        if not (scale := (scale + bits.signed_golomb()) % 256):
            return


def vp9_frame_starts(data: bytes) -> list[int]:
    marker = data[-1] if data else 0
    width, count = (marker >> 3 & 3) + 1, (marker & 7) + 1
    index = len(data) - 2 - width * count
    if marker & 0xE0 != 0xC0 or index < 0 or data[index] != marker:
        return [0]
    starts = [0]
    for place in range(index + 1, index + 1 + width * (count - 1), width):
        starts.append(starts[-1] + int.from_bytes(data[place : place + width], "little"))
    return starts
