"""From PyAV's frames to pictures that the back ends read without a copy."""

import contextlib
import functools
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np

from vidpack.decode.container import Container, Packet, fraction, require_size
from vidpack.decode.ffmpeg_log import DOLBY_ONLY
from vidpack.errors import VideoError
from vidpack.recipe.picture import (
    ColourTags,
    Component,
    Crop,
    Orientation,
    PictureFormat,
    PixelLayout,
)
from vidpack.transform.picture import Picture

_LIMITED, _FULL = 1, 2
_SQUARE = Fraction(1)
_UNSPECIFIED = 2
_PLANAR = (Component(0), Component(1), Component(2))
_SEMI_PLANAR = (Component(0), Component(1, 2, 0), Component(1, 2, 1))
_PACKED_RGB = {"rgb24", "bgr24", "rgba", "bgra", "argb", "abgr", "rgb0", "bgr0", "0rgb", "0bgr"}
_SUBSAMPLING = {(0, 0): "444", (0, 1): "422", (1, 1): "420", (1, 0): "440", (0, 2): "411"}
NV12 = PixelLayout("yuv", _SEMI_PLANAR, 8, 0, 1, 1)
P010 = PixelLayout("yuv", _SEMI_PLANAR, 10, 6, 1, 1)


class PictureReader:
    """Turns one stream's frames into pictures, and remembers tags that only some frames state."""

    def __init__(self, container: Container) -> None:
        self._decoder = container.decoder
        self._crop = container.declared.crop
        self._has_dolby_record = container.declared.has_dolby_record
        self._stated_size = container.stated_size() if any(self._crop) else (0, 0)
        stated = fraction(container.stream.sample_aspect_ratio)
        is_override = stated != fraction(self._decoder.sample_aspect_ratio)
        is_override &= container.format != "mov" or stated != self._aspect_of_track_size()
        self._container_aspect = stated if is_override else None
        self._aspect_by_size: dict[tuple[int, int], Fraction] = {}
        self._aspect = _SQUARE
        self._orientation: Orientation | None = None
        # The last format is used again until the facts that it was made from change.
        self._facts: object = None
        self._format: PictureFormat

    @contextlib.contextmanager
    def following(self, packet: Packet) -> Iterator[None]:
        """Tags the packet's frames with the decoder's aspect ratio, which frames don't state.

        Decode each packet inside this block if the ratio may change.
        """
        self._decoder.copy_opaque = True
        packet.opaque = aspect = list[Fraction]()
        yield
        aspect.append(self._decoder_aspect())

    def observe(self, frame: av.VideoFrame) -> None:
        """Call before `read`, and for the first frame and any that comes as the size changes."""
        size = self._decoder.height, self._decoder.width
        require_size(*size)
        # The decoder runs ahead of its output, so its ratio may belong to a later frame.
        self._aspect_by_size[size] = self._decoder_aspect()
        by_size = self._aspect_by_size.get((frame.height, frame.width), _SQUARE)
        self._aspect = frame.opaque[0] if isinstance(frame.opaque, list) else by_size
        if self._orientation is None:
            if not self._has_dolby_record and _is_dolby_only(frame, self._decoder.codec_tag):
                raise VideoError(DOLBY_ONLY)
            self._orientation = _orientation(frame)

    def read(self, frame: av.VideoFrame) -> Picture:
        """The picture of the frame that was observed last."""
        name = frame.format.name
        tags = frame.color_range, frame.colorspace, frame.color_trc, frame.color_primaries
        if (facts := (name, frame.height, frame.width, tags, self._aspect)) != self._facts:
            self._facts, self._format = facts, self._format_of(frame)
        layout, readable_name = _readable(name)
        if readable_name != name:
            # Equal ranges keep the conversion to a rearrangement of the samples.
            kept = _FULL if self._format.colour.full_range or layout.model == "rgb" else _LIMITED
            frame = frame.reformat(format=readable_name, src_color_range=kept, dst_color_range=kept)
        steps = {component.plane: component.step for component in layout.components}
        planes = frame.planes
        samples = [_samples(planes[n], steps[n], layout.sample_bytes) for n in sorted(steps)]
        return Picture(self._format, tuple(samples))

    def _format_of(self, frame: av.VideoFrame) -> PictureFormat:
        layout = _readable(name := frame.format.name)[0]
        is_full = frame.color_range == _FULL or name.startswith("yuvj")
        is_full |= layout.model == "gray" and frame.color_range != _LIMITED
        colour = ColourTags(
            int(frame.colorspace), int(frame.color_trc), int(frame.color_primaries), is_full
        )
        orientation, aspect = self._orientation or Orientation(), self._container_aspect
        shown = orientation, aspect or self._aspect, self._crop_of(frame)
        return PictureFormat(frame.height, frame.width, layout, colour, *shown)

    def _decoder_aspect(self) -> Fraction:
        return fraction(self._decoder.sample_aspect_ratio) or _SQUARE

    def _crop_of(self, frame: av.VideoFrame) -> Crop:
        if not any(self._crop):
            return self._crop
        (top, bottom, left, right), (height, width) = self._crop, self._stated_size
        rows = _still_to_hide(top, bottom, height, frame.height)
        return Crop(*rows, *_still_to_hide(left, right, width, frame.width))

    def _aspect_of_track_size(self) -> Fraction | None:
        """The false pixel aspect that FFmpeg derives from an MP4 track's cropped size."""
        (top, bottom, left, right), (height, width) = self._crop, self._stated_size
        across, down = (width - left - right) * height, (height - top - bottom) * width
        return Fraction(across, down) if down > 0 and across != down else None


def _still_to_hide(before: int, after: int, stated: int, decoded: int) -> tuple[int, int]:
    """The part of the container's crop that the stream's own crop has not already made."""
    made = stated - decoded
    if made == before + after or before + after >= decoded:
        return 0, 0
    return before, after - made if 0 < made <= after else after


def _is_dolby_only(frame: av.VideoFrame, codec_tag: str) -> bool:
    """Whether a stream with no Dolby Vision record in its container has Dolby's own colours."""
    if metadata := frame.side_data.get("DOVI_METADATA"):
        # The offset of an AVDOVIRpuDataHeader comes first. Profile 0 in full range is IPT.
        data = bytes(metadata)
        profile, is_full_range = struct.unpack_from("4xB5xB", data, *struct.unpack_from("N", data))
        return bool(profile == 0 and is_full_range)
    return codec_tag in ("dvh1", "dvhe") and frame.colorspace == _UNSPECIFIED


def _samples(plane: Any, step: int, sample_bytes: int) -> Any:
    pitch = plane.line_size
    start = -pitch * (plane.height - 1) if pitch < 0 else 0
    shape, strides = (plane.height, plane.width * step), (pitch, sample_bytes)
    return np.ndarray(shape, f"<u{sample_bytes}", plane, start, strides)


@functools.cache
def _readable(name: str) -> tuple[PixelLayout, str]:
    """The layout to read a pixel format in, and the format to convert it to first, or itself."""
    if name in _PACKED_RGB:
        order = name.removesuffix("24")
        components = tuple(Component(0, len(order), order.index(colour)) for colour in "rgb")
        return PixelLayout("rgb", components), name
    if name in ("nv12", "p010le"):
        return NV12 if name == "nv12" else P010, name

    described = av.VideoFormat(name, 64, 64)
    colours = [component for component in described.components if not component.is_alpha]
    depth = max(component.bits for component in colours)
    bits = next((known for known in (8, 9, 10, 12, 14) if depth <= known), 16)
    suffix = "" if bits == 8 else f"{bits}le"
    if described.is_rgb or described.has_palette or described.is_bayer or "xyz" in name:
        planes = Component(2), Component(0), Component(1)
        if bits == 8 and name not in ("gbrp", "gbrap"):
            return _readable("rgb24")
        # FFmpeg leaves black half-rows where it only has to drop the alpha plane.
        is_planar = name == f"gbrap{suffix}"
        return PixelLayout("rgb", planes, bits), name if is_planar else f"gbrp{suffix}"
    if len(colours) == 1:
        return PixelLayout("gray", _PLANAR[:1], bits), f"gray{suffix}"
    shifts = (64 // colours[1].height).bit_length() - 1, (64 // colours[1].width).bit_length() - 1
    is_planar = name.startswith("yuv") and name.endswith(f"p{suffix}")
    readable = name if is_planar else f"yuv{_SUBSAMPLING[shifts]}p{suffix}"
    return PixelLayout("yuv", _PLANAR, bits, 0, *shifts), readable


def _orientation(frame: av.VideoFrame) -> Orientation:
    """The nearest of the eight orientations. `frame.rotation` would miss mirrors."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) + abs(c) > abs(a) + abs(d):
        return Orientation(reverse_rows=c < 0, reverse_columns=b < 0, transpose=True)
    return Orientation(reverse_rows=d < 0, reverse_columns=a < 0)
