"""The JPEGs of a cache, on the CPU. Encoding and decoding both release Python's lock."""

from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from vidpack.errors import VideoError
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.timeline import Integers
from vidpack.transform.picture import Picture

BLOCK = 16
"""A 4:2:0 JPEG is coded in squares of this side."""
FRAME_AT, SIZE_AT, SCAN_HEADER_AT, SCAN_AT = 158, 163, 609, 623
"""Where `encode_jpeg` puts the frame header, the size in it, the scan header and the scan."""
# The header bytes that `encode_jpeg` writes, and their offsets. They say baseline, 8 bits, the size
# (zeros here) and 4:2:0, and begin the scan. A JPEG that has them needs no parsing.
_HEADER = np.frombuffer(bytes.fromhex("ffc0 0011 08 0000 0000 03 012200 021101 0311 ffda"), "u1")
_HEADER_PLACES = np.r_[FRAME_AT : FRAME_AT + 18, SCAN_HEADER_AT : SCAN_HEADER_AT + 2]
_END_PLACES, _END = np.array([-2, -1]), np.array([0xFF, 0xD9], np.uint8)


class JpegError(VideoError):
    """The JPEG at `offset` in a buffer can't be decoded."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause)
        self.offset = offset


def encode_jpeg(rgb: NDArray[np.uint8], quality: int) -> bytes:
    """A baseline 4:2:0 JFIF file of (height, width, 3) pixels."""
    pixels = np.ascontiguousarray(rgb)
    return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGB", "420", fastdct=False))


def check_jpegs(
    data: NDArray[np.uint8], offsets: Integers, lengths: Integers, sizes: Integers
) -> None:
    """Raises JpegError unless each is whole, 4:2:0, and of its (height, width) in `sizes`.

    nvJPEG would write a larger picture past the end of its planes, and both decoders would
    silently make up the rest of a JPEG that is cut short.
    """
    if offsets.min() < 0 or (offsets + lengths).max() > len(data):
        raise ValueError("a JPEG lies outside the buffer")
    expected = np.tile(_HEADER, (len(offsets), 1))
    expected[:, 5:9] = sizes.astype(">u2").view(np.uint8)
    is_usual = (data.take(offsets[:, None] + _HEADER_PLACES, mode="clip") == expected).all(axis=1)
    ends = data.take((offsets + lengths)[:, None] + _END_PLACES, mode="clip")
    is_usual &= lengths > _HEADER_PLACES[-1]
    is_whole = (ends == _END).all(axis=1) & (lengths > len(_END))
    for n in np.flatnonzero(~(is_usual & is_whole)).tolist():
        offset, (height, width) = int(offsets[n]), sizes[n]
        if not is_whole[n]:
            raise JpegError("a JPEG is cut short", offset)
        try:
            found = simplejpeg.decode_jpeg_header(data[offset : offset + lengths[n]])
        except ValueError as error:
            raise JpegError(f"a JPEG's header can't be read ({error})", offset) from None
        if tuple(found) != (height, width, "YCbCr", "420"):
            actual = "{1}x{0} {2} {3}".format(*found)
            raise JpegError(f"a JPEG is {actual}, not {width}x{height} YCbCr 420", offset)


class JpegDecoder:
    """Decodes to YUV planes, on one thread. It uses FFmpeg, since simplejpeg gives only RGB."""

    def __init__(self) -> None:
        # Imported late, so that processes that only check JPEGs for a GPU start sooner.
        import av

        self._av: Any = av
        self._decoder: Any = av.CodecContext.create("mjpeg", "r")
        self._decoder.thread_count = 1
        self._decoder.options = {"err_detect": "explode"}

    def decode(
        self,
        data: NDArray[np.uint8],
        offset: int,
        length: int,
        picture: PictureFormat,
        rows: int | None = None,
    ) -> Picture:
        """Decodes the JPEG at `offset` in `data`. Raises JpegError unless it matches `picture`.

        If only the first `rows` are needed, the planes may end anywhere after those.
        """
        height, width = picture.height, picture.width
        # FFmpeg reads a little past a packet's end, and only the packets that it makes are padded.
        packet = self._av.Packet(length)
        packet.update(data[offset : offset + length])
        if rows and rows < height:
            height = _shorten(memoryview(packet), height, rows)
        try:
            (frame,) = self._decoder.decode(packet)
        except MemoryError:
            raise
        except (self._av.FFmpegError, ValueError):
            self._decoder.flush_buffers()
            raise JpegError("a JPEG can't be decoded", offset) from None
        planes = tuple(
            np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1))
            for plane in frame.planes
        )
        chroma = -(-height // 2), -(-width // 2)
        if [plane.shape for plane in planes] != [(height, width), chroma, chroma]:
            found = f"{frame.width}x{frame.height} {frame.format.name}"
            raise JpegError(f"a JPEG is {found}, not {width}x{height} 4:2:0", offset)
        return Picture(picture, planes)


def _shorten(jpeg: memoryview, height: int, rows: int) -> int:
    """Lowers the height in a usual header, so that a decoder stops early. Returns the new height.

    The rows that remain have the same samples, since each block is decoded without those below.
    """
    if jpeg[FRAME_AT : SIZE_AT + 2] != _HEADER[: SIZE_AT - FRAME_AT].tobytes() + height.to_bytes(2):
        return height
    # Whole blocks cost no more, and FFmpeg sets its buffers up anew for each change of height.
    shorter = min(rows + -rows % BLOCK, height)
    jpeg[SIZE_AT : SIZE_AT + 2] = shorter.to_bytes(2)
    return shorter
