"""Decides which videos NVDEC may decode, feeds it, and makes its pictures match software's."""

from collections.abc import Collection, Iterator, Sequence

from vidpack.decode import Numbered
from vidpack.decode.bitstream import crops_top_or_left
from vidpack.decode.container import Packet
from vidpack.decode.nvdec.hardware import Hardware, HardwareError, HardwareFrames, RawPacket, Setup
from vidpack.decode.nvdec.references import REFERENCES, References
from vidpack.decode.pictures import NV12, P010
from vidpack.decode.plan import Decoded, PacketPlan, follow_plan
from vidpack.decode.syntax import Syntax
from vidpack.recipe.picture import PictureFormat
from vidpack.transform.picture import DevicePlane, Picture


class HardwareDecoder:
    """Every tag comes from `first`, which software decoded, so both decoders agree on them."""

    def __init__(
        self, hardware: Hardware, codec: str, first: PictureFormat, syntax: Syntax
    ) -> None:
        layout = first.layout
        if layout.model != "yuv" or layout.shifts(1) != (1, 1) or layout.bits not in (8, 10):
            raise HardwareError("only 8 and 10 bit 4:2:0 goes to NVDEC")
        if first.height % 2 or first.width % 2:
            raise HardwareError("NVDEC alters pictures of odd sizes")
        if not syntax.is_uniform:
            raise HardwareError("its size or colours change")
        # The picture is taken from the top left corner of the coded one.
        if syntax.setup and crops_top_or_left(codec, syntax.setup):
            raise HardwareError("its stream is cropped at the top or left")
        self._setup = Setup(codec, first.height, first.width, layout.bits)
        self._hardware, self._codec, self._syntax = hardware, codec, syntax
        self._references: References | None = None
        self._format = first._replace(layout=NV12 if first.layout.bits == 8 else P010)
        self._starts_run = True

    def follow(
        self, plan: PacketPlan, packets: Iterator[Packet | None], batch: int
    ) -> Iterator[Numbered]:
        """As `follow_plan`, in a session of its own."""
        self._hardware.begin(self._setup)
        is_reusable = False
        try:
            yield from follow_plan(plan, packets, self, batch)
            is_reusable = True
        finally:
            self._hardware.end(is_reusable=is_reusable)

    def decode(self, packets: Sequence[Packet | None], keep: Collection[int]) -> list[Decoded]:
        raw: list[RawPacket | None] = []
        for packet in packets:
            if packet is None:
                raw.append(None)
            else:
                data = self._syntax.standalone(bytes(packet), starts_run=self._starts_run)
                if self._starts_run and self._codec in REFERENCES:
                    self._references = REFERENCES[self._codec]()
                if self._references:
                    self._references.follow(data)
                raw.append((packet.pts, data))
            self._starts_run = packet is None
        frames = self._hardware.decode(raw, set(keep))
        return [(pts, self._picture(frames, pts)) for pts in frames.pts]

    def _picture(self, frames: HardwareFrames, pts: int | None) -> Picture | None:
        if pts is None or (luma := frames.addresses.get(pts)) is None:
            return None
        chroma = luma + frames.luma_bytes
        planes = DevicePlane(luma, frames.pitch), DevicePlane(chroma, frames.pitch)
        return Picture(self._format, device_planes=planes)
