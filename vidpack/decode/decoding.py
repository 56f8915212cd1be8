"""How a caller wants its videos decoded."""

from typing import NamedTuple

from vidpack.decode.nvdec.hardware import Hardware
from vidpack.file import Tick

_MOST_PIXELS_A_BATCH = 24 * 2**20


class LeftToSoftware(Exception):  # noqa: N818
    """NVDEC can't decode the video, and `Decoding.hardware_only` forbids falling back."""


class Decoding(NamedTuple):
    batch: int = 16
    hardware: Hardware | None = None
    tick: Tick = lambda: None
    hardware_only: bool = False
    reads_all: bool = False
    """Read every packet or image and trust no index, so that damage is found anywhere."""
    threads: int = 1
    """How many frames software may decode at once."""
    deinterlace: bool = False
    outline: bytes | None = None
    """The `Frames.outline` of an earlier visit. It is empty at the first of several visits."""

    def batch_for(self, height: int, width: int) -> int:
        """How many pictures of this size to decode at once."""
        return max(min(self.batch, _MOST_PIXELS_A_BATCH // max(height * width, 1)), 1)

    def refuse_nvdec(self, reason: str) -> str | None:
        """For a video that NVDEC never decodes: returns its `Frames.refusal`, or raises."""
        if self.hardware_only:
            raise LeftToSoftware
        return reason if self.hardware else None
