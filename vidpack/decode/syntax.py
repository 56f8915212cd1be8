"""What each packet is to a decoder: a place to start, something needed later, or neither."""

import contextlib
from abc import ABC, abstractmethod
from enum import IntEnum

from vidpack.decode.bitstream import (
    START_CODE,
    Bits,
    Unplannable,
    h264_sequence,
    parse_extradata,
    unit_spans,
    units_of,
    vp9_frame_starts,
)

_START_SLICE_BYTES = 128


class NotOneFrameAPacket(Unplannable):
    """Packets and frames do not pair up, so a packet that gives no picture is no lost frame."""


class Role(IntEnum):
    START = 0
    REFERENCE = 1
    DISPOSABLE = 2
    """No picture of its temporal layer, or of a lower one, refers to it."""


class Syntax:
    """Reads one stream's packets in order."""

    setup = b""
    """The sequence parameter set, of H.264 or HEVC."""
    is_uniform = True
    """Whether every keyframe states the same size, depth and colours."""
    top_layer = 0
    """The highest temporal layer that the stream may have."""
    may_reorder = False
    """Whether its pictures may be shown in another order than they are decoded in."""

    def classify(self, data: bytes, is_keyframe: bool) -> tuple[Role, int]:
        """The packet's role and temporal layer."""
        return Role.START if is_keyframe else Role.REFERENCE, 0

    def is_start(self, head: bytes) -> bool | None:
        """Whether a packet's first bytes show a clean keyframe. None if more bytes are needed."""
        return False

    def note_head(self, head: bytes) -> None:
        """Checks a packet's first bytes as `classify` would. They must satisfy `is_start`."""

    def standalone(self, data: bytes, *, starts_run: bool) -> bytes:
        """Rewrites the packet for a decoder that never saw the container's header."""
        return data

    def headers_only(self, data: bytes) -> bytes | None:
        """A keyframe without most of its pixel data, or None if FFmpeg can't decode that."""
        return None


class _Av1(Syntax):
    def is_start(self, head: bytes) -> bool | None:
        position, has_sequence_header = 0, False
        with contextlib.suppress(IndexError):
            while True:
                header, size = head[position], 0
                position += 2 if header & 4 else 1
                for shift in range(0, 56, 7) if header & 2 else ():
                    size |= (head[position] & 127) << shift
                    position += 1
                    if head[position - 1] < 128:
                        break
                if header >> 3 in (3, 6):
                    is_shown_keyframe = head[position] >> 4 == 1
                    return is_shown_keyframe and has_sequence_header
                has_sequence_header |= header >> 3 == 1
                position += size
        return None


class _Vp8(Syntax):
    def is_start(self, head: bytes) -> bool | None:
        return head[0] & 0x11 == 0x10

    def classify(self, data: bytes, is_keyframe: bool) -> tuple[Role, int]:
        if not data or not data[0] & 0x10:
            raise NotOneFrameAPacket("a hidden frame has a packet of its own")
        return Role.REFERENCE if data[0] & 1 else Role.START, 0


class _Vp9(Syntax):
    _first_format: tuple[int, ...] | None = None

    def classify(self, data: bytes, is_keyframe: bool) -> tuple[Role, int]:
        headers = [self._header(data[start : start + 2]) for start in vp9_frame_starts(data)]
        if sum(is_shown for _, is_shown in headers) != 1:
            raise NotOneFrameAPacket("a hidden frame has a packet of its own")
        if not headers[0][0]:
            return Role.REFERENCE, 0
        stated = self._keyframe_format(data[:10])
        self._first_format = self._first_format or stated
        self.is_uniform &= stated == self._first_format
        return Role.START, 0

    def is_start(self, head: bytes) -> bool | None:
        try:
            return all(self._header(head[:2]))
        except Unplannable:
            return None

    def note_head(self, head: bytes) -> None:
        if self.is_start(head):
            # The zero keeps the last byte from passing for a superframe's marker.
            self.classify(head[:10] + b"\0", is_keyframe=True)

    @staticmethod
    def _keyframe_format(data: bytes) -> tuple[int, ...]:
        bits = Bits(data)
        bits.read(2)  # marker
        has_other_chroma, is_deep = bits.read(1), bits.read(1)
        bits.read((has_other_chroma & is_deep) + 4 + 24)  # flags and sync code
        depth, matrix = bits.read(is_deep), bits.read(3)
        range_and_chroma = bits.read(has_other_chroma if matrix == 7 else 1 + 3 * has_other_chroma)
        return has_other_chroma, is_deep, depth, matrix, range_and_chroma, bits.read(32)

    @staticmethod
    def _header(data: bytes) -> tuple[bool, bool]:
        """Whether the frame is a keyframe, and whether it is shown."""
        bits = Bits(data)
        if bits.read(2) != 2:
            raise Unplannable("a frame header is corrupt")
        if bits.read(2) == 3:
            bits.read(1)
        if bits.read(1):
            return False, True
        return not bits.read(1), bool(bits.read(1))


class _NalSyntax(Syntax, ABC):
    _slices: frozenset[int]
    _start_slices: frozenset[int]
    """The values that a unit's first byte has in any slice, and in a slice of a clean keyframe."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self.may_reorder = True
        self._length_bytes, units = parse_extradata(codec, extradata)
        self._parameters: dict[bytes, None] = {}
        self._is_first_packet = True
        for unit in units:
            self._note_other(unit)

    def classify(self, data: bytes, is_keyframe: bool) -> tuple[Role, int]:
        pictures = []
        for unit in units_of(data, self._length_bytes):
            if unit[0] not in self._slices:
                self._note_other(unit)
            elif len(unit) < 3:
                raise Unplannable("a slice is cut short")
            elif picture := self._picture(unit):
                pictures.append(picture)
        self._is_first_packet = False
        if len(pictures) != 1:
            raise Unplannable("a packet does not hold exactly one picture")
        return pictures[0]

    def is_start(self, head: bytes) -> bool | None:
        for start, stop in unit_spans(head, self._length_bytes, may_be_cut=True):
            if head[start] in self._slices:
                return head[start] in self._start_slices if stop - start >= 3 else None
        return None

    def note_head(self, head: bytes) -> None:
        for start, stop in unit_spans(head, self._length_bytes, may_be_cut=True):
            if head[start] in self._slices:
                self._picture(head[start : start + 3])
                return
            self._note_other(head[start:stop])

    def standalone(self, data: bytes, *, starts_run: bool) -> bytes:
        units = units_of(data, self._length_bytes)
        return START_CODE.join([b"\x00", *(self._parameters if starts_run else ()), *units])

    def _note_parameters(self, unit: bytes, *, is_sequence: bool) -> None:
        unit = unit.rstrip(b"\x00")
        if unit in self._parameters:
            return
        if not self._is_first_packet or (is_sequence and self.setup):
            raise Unplannable("the parameter sets change")
        self._parameters[unit] = None
        if is_sequence:
            self.setup = unit

    @abstractmethod
    def _picture(self, head: bytes) -> tuple[Role, int] | None:
        """The role of the picture that this slice begins, if it begins one."""

    @abstractmethod
    def _note_other(self, unit: bytes) -> None: ...


class _H264(_NalSyntax):
    _slices = frozenset(byte for byte in range(256) if byte & 31 in (1, 5))
    _start_slices = frozenset(byte for byte in range(256) if byte & 31 == 5)

    def headers_only(self, data: bytes) -> bytes | None:
        units: list[bytes] = []
        for start, stop in unit_spans(data, self._length_bytes):
            is_slice = data[start] in self._slices
            unit = data[start : min(stop, start + _START_SLICE_BYTES) if is_slice else stop]
            width = self._length_bytes
            units += len(unit).to_bytes(width, "big") if width else START_CODE, unit
        return b"".join(units)

    def _picture(self, head: bytes) -> tuple[Role, int] | None:
        if not head[1] & 0x80:
            return None
        if head[0] in self._start_slices:
            return Role.START, 0
        return Role.REFERENCE if head[0] & 0x60 else Role.DISPOSABLE, 0

    def _note_other(self, unit: bytes) -> None:
        kind = unit[0] & 31
        if kind == 7:
            _, self.may_reorder, may_code_fields, _ = h264_sequence(unit)
            if may_code_fields:
                raise NotOneFrameAPacket("it is coded as interlaced")
        if kind in (7, 8):
            self._note_parameters(unit, is_sequence=kind == 7)


class _Hevc(_NalSyntax):
    _slices = frozenset(byte for byte in range(256) if byte >> 1 & 63 < 32)
    _start_slices = frozenset(byte for byte in range(256) if 19 <= byte >> 1 & 63 <= 21)
    _sequence_ended = False

    def _picture(self, head: bytes) -> tuple[Role, int] | None:
        kind, layer = head[0] >> 1 & 63, (head[1] & 7) - 1
        if head[0] & 1 or head[1] >> 3 or not head[2] & 0x80:
            return None
        # After a splice the decoder drops the leading pictures, which are then no frames.
        if 16 <= kind <= 18 or (self._sequence_ended and kind == 21):
            raise NotOneFrameAPacket("it is spliced")
        if kind > 21 or 10 <= kind <= 15 or layer < 0:
            raise Unplannable("a slice has an unknown type")
        if head[0] in self._start_slices:
            return Role.START, layer
        return Role.REFERENCE if kind % 2 else Role.DISPOSABLE, layer

    def _note_other(self, unit: bytes) -> None:
        kind = unit[0] >> 1 & 63
        self._sequence_ended |= kind in (36, 37)
        if kind in (32, 33, 34):
            self._note_parameters(unit, is_sequence=kind == 33)
            self.top_layer = self.setup[2] >> 1 & 7 if len(self.setup) > 2 else 0


def syntax_of(codec: str, extradata: bytes) -> Syntax:
    if codec in ("h264", "hevc"):
        return (_H264 if codec == "h264" else _Hevc)(codec, extradata)
    if syntax := {"vp8": _Vp8, "vp9": _Vp9, "av1": _Av1}.get(codec):
        return syntax()
    raise Unplannable(f"its codec is {codec}")
