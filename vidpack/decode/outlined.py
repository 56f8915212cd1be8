"""A video that NVDEC has decoded before, which is read again without FFmpeg."""

import contextlib
from collections.abc import Generator

from vidpack.decode import Frames, Numbered
from vidpack.decode.access import Reader
from vidpack.decode.bitstream import Unplannable
from vidpack.decode.decoding import Decoding, LeftToSoftware
from vidpack.decode.listed import packets_at
from vidpack.decode.nvdec.feeder import HardwareDecoder
from vidpack.decode.nvdec.hardware import HardwareError
from vidpack.decode.outline import Outline, unpack_outline, version_of
from vidpack.decode.plan import Planner
from vidpack.file import File, Span
from vidpack.recipe.timeline import FrameNumbers


class OutlinedFrames(Frames):
    """Any fault leaves the video to software, which can tell what is wrong with it."""

    is_intra_only, on_hardware = False, True
    planner: Planner

    def __init__(self, file: File, outline: Outline, decoding: Decoding) -> None:
        self._file, self._outline, self._decoding = file, outline, decoding
        self.timeline, self.planner = outline.timeline, Planner(outline.packets)

    @classmethod
    def open(cls, file: File, decoding: Decoding) -> "OutlinedFrames | None":
        """None unless NVDEC must decode the video, and its outline has all that this needs."""
        if not (decoding.hardware_only and decoding.outline) or decoding.reads_all:
            return None
        with contextlib.closing(Reader(file)) as reader:
            reader.check()
            version = version_of(file, reader)
        outline = version and unpack_outline(decoding.outline, version)
        return cls(file, outline, decoding) if outline and outline.first_format else None

    def pictures(self, frames: FrameNumbers) -> Generator[Numbered, None, None]:
        outline, decoding = self._outline, self._decoding
        assert decoding.hardware
        assert outline.first_format
        if not len(frames):
            return
        plan = self.planner.plan(frames)
        plan = plan.after_opening() or plan
        spans = map(Span, outline.positions[plan.places].tolist(), plan.sizes.tolist())
        batch = decoding.batch_for(outline.first_format.height, outline.first_format.width)
        try:
            decoder = HardwareDecoder(
                decoding.hardware, outline.codec, outline.first_format, plan.syntax
            )
            with contextlib.closing(packets_at(self._file, spans, plan, decoding.tick)) as packets:
                yield from decoder.follow(plan, packets, batch)
        except (HardwareError, Unplannable) as error:
            raise LeftToSoftware(str(error)) from None
