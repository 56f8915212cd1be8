"""What passes between a worker and NVDEC. The GPU's process imports it, so it needs no FFmpeg."""

from typing import NamedTuple, Protocol


class HardwareError(Exception):
    """NVDEC refused a video or failed on it. Software takes over."""


class Setup(NamedTuple):
    codec: str
    height: int
    width: int
    bits: int


class HardwareFrames(NamedTuple):
    """The result of one call. It holds plain numbers, which pass between processes fastest."""

    pts: list[int | None]
    addresses: dict[int, int]
    """The GPU address of each picture that was asked for, by its pts."""
    pitch: int
    luma_bytes: int


RawPacket = tuple[int, bytes]


class Hardware(Protocol):
    """One video at a time on NVDEC, in this process or another."""

    def begin(self, setup: Setup) -> None: ...

    def decode(self, packets: list[RawPacket | None], keep: set[int]) -> HardwareFrames:
        """As PacketDecoder.decode. The planes are valid until the next call."""

    def end(self, *, is_reusable: bool) -> None: ...
