"""Damage that a decoder only logs, while it hands out the frame as if it were sound.

The bad blocks then keep an earlier frame's pixels. FFmpeg's `explode` would raise instead, but it
also drops sound pictures for a fault in their metadata. Such faults are logged as errors too, so
only the words that mean a damaged picture count.
"""

import re

import av

from vidpack.decode.container import Container, Packet
from vidpack.decode.ffmpeg_log import errors_in, listening

_H263_WORDS = "illegal dc"
_MPEG_WORDS = "(matrix|sequence header) damaged"
_WORDS = {
    # Units of the types below 32 are slices.
    "hevc": r"undecodable NALU: ([12]?\d|3[01])\b|mismatching checksum",
    "mjpeg": r"error y=\d+ x=|overread \d",
    "ffv1": "CRC mismatch|bytestream end mismatching",
    "mpeg1video": _MPEG_WORDS,
    "mpeg2video": _MPEG_WORDS,
    "h263": _H263_WORDS,
    "flv1": _H263_WORDS,
    "qtrle": "Problem: pixel_ptr",
}
"""By codec. The other decoders raise, or mark the frame as corrupt."""


class CheckedDecoder:
    """A container's decoder, which must not have decoded anything yet.

    The log of a decoder's own threads is not captured, but `Container` makes such a decoder raise.
    """

    def __init__(self, container: Container) -> None:
        self._decode, self._words = container.decode, _WORDS.get(container.codec)
        if container.codec == "hevc":
            options = container.decoder.options
            checks = f"{options.get('err_detect', '')}+crccheck"
            # A skipped slice is logged as a warning, and the offset makes that an error.
            container.decoder.options = options | {"err_detect": checks, "log_level_offset": "-8"}

    def decode(self, packet: Packet | None) -> tuple[list[av.VideoFrame], bool]:
        """The frames that come out, and whether the decoder passed over damage in this packet."""
        if not self._words:
            return self._decode(packet), False
        with listening() as messages:
            frames = self._decode(packet)
        return frames, bool(messages and re.search(self._words, errors_in(messages)))
