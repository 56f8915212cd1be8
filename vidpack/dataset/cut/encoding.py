"""Staging cut videos: frames go to x264 as they come, through PyAV.

PyAV is slow to import, and a run with nothing to do does not need it.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.files import file_checksum
from vidpack.dataset.staging import Places, Stager
from vidpack.errors import VidpackError
from vidpack.file import Tick
from vidpack.recipe.cut import CutRecipe
from vidpack.recipe.recipe import BaseRecipe
from vidpack.transform.view import Rendered

ENCODER, PRESET = "libx264", "veryfast"
# Every 16th frame is a keyframe. psy and aq give up accuracy to please the eye, so both are low.
X264_PARAMS = (
    "keyint=16:min-keyint=16:scenecut=0:bframes=0:psy=0:aq-strength=0.5:cpu-independent=1"
    ":chromaloc=1:colorprim=bt709:transfer=bt709:colormatrix=bt709:fullrange=off"
)
_BT709 = _LIMITED_RANGE = 1
_MOST_ENCODERS = 8
# The number of threads changes a file's bytes, so it depends on the file alone.
_PIXELS_A_THREAD, _MOST_THREADS = 2**28, 8


class Track(NamedTuple):
    """What a file is to hold."""

    frames: int
    height: int
    width: int
    rate: Fraction


def require_encoder() -> None:
    import av

    if ENCODER not in av.codecs_available:
        raise VidpackError(
            f"this PyAV's FFmpeg has no H.264 encoder ({ENCODER}), which cut needs: install the "
            "usual build with `pip install --force-reinstall --only-binary av av`"
        )


class _Encoder:
    def __init__(self, path: str, track: Track, crf: int) -> None:
        import av

        require_encoder()
        muxing = {"movflags": "+faststart", "fflags": "+bitexact"}
        self._file = av.open(f"file:{path}", "w", "mp4", container_options=muxing)
        options = {"preset": PRESET, "crf": str(crf), "x264-params": X264_PARAMS}
        self._stream: Any = self._file.add_stream(ENCODER, track.rate, options=options)
        codec: Any = self._stream.codec_context
        codec.height, codec.width, codec.pix_fmt = track.height, track.width, "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range, codec.sample_aspect_ratio = _LIMITED_RANGE, Fraction(1)
        pixels = track.frames * track.height * track.width
        codec.thread_type = "FRAME"
        codec.thread_count = min(1 + pixels // _PIXELS_A_THREAD, _MOST_THREADS)
        self._file.start_encoding()
        self._wrap, self._tick, self.count = av.VideoFrame.from_numpy_buffer, 1 / track.rate, 0

    def add(self, planes: NDArray[np.uint8]) -> None:
        frame = self._wrap(planes, "yuv420p")
        frame.pts, frame.time_base = self.count, self._tick
        self.count += 1
        self._mux(frame)

    def finish(self) -> None:
        self._mux(None)
        self.close()

    def close(self) -> None:
        self._file.close()

    def _mux(self, frame: object) -> None:
        for packet in self._stream.encode(frame):
            # Otherwise the last frame has no duration, and players leave it out.
            packet.duration = 1
            self._file.mux_one(packet)


class StagedVideos(Stager):
    """One MP4 for each row. Each frame comes as (3, height, width) Y, U and V.

    A row's frames wait in a spool file if too many clips overlap, or if they come out of order.
    """

    tracks: Sequence[Track] = ()
    """Set this before `begin`."""

    def __init__(self, recipe: BaseRecipe, folder: Path, dataset: Path | None = None) -> None:
        super().__init__(recipe, folder, dataset)
        self._crf = CutRecipe.narrow(recipe).crf
        self._encoders: dict[int, _Encoder] = {}
        self._spooled = Counter[int]()

    def begin(self, rows: int) -> None:
        self._restart(rows, rows)

    def discard(self) -> None:
        while self._encoders:
            with contextlib.suppress(OSError):
                self._encoders.popitem()[1].close()
        while self._spooled:
            self._spool(self._spooled.popitem()[0]).unlink(missing_ok=True)
        super().discard()

    def _write(self, rendered: Rendered, places: list[Places], tick: Tick) -> None:
        for frame, uses in zip(rendered.frames, places, strict=True):
            planes = subsampled(frame)
            for row, step in uses:
                self._put(planes, row, step, tick)
                tick()

    def _put(self, planes: NDArray[np.uint8], row: int, step: int, tick: Tick) -> None:
        if not step and len(self._encoders) < _MOST_ENCODERS:
            self._start(row)
        encoder = self._encoders.get(row)
        if encoder and encoder.count == step:
            encoder.add(planes)
        else:
            self._spooled[row] += 1
            self._spool(row).touch()
            with self._spool(row).open("r+b") as spool:
                spool.seek(step * planes.nbytes)
                spool.write(planes.data)
        if (encoder.count if encoder else 0) + self._spooled[row] == self.tracks[row].frames:
            self._finish(row, planes.shape, tick)

    def _start(self, row: int) -> _Encoder:
        self._encoders[row] = _Encoder(self.paths[row], self.tracks[row], self._crf)
        return self._encoders[row]

    def _finish(self, row: int, shape: tuple[int, ...], tick: Tick) -> None:
        encoder, size = self._encoders.get(row) or self._start(row), shape[0] * shape[1]
        for step in range(encoder.count, self.tracks[row].frames):
            encoder.add(
                np.fromfile(self._spool(row), np.uint8, size, "", step * size).reshape(shape)
            )
            tick()
        encoder.finish()
        del self._encoders[row]
        if self._spooled.pop(row, 0):
            self._spool(row).unlink()
        self.checksums[row] = file_checksum(Path(self.paths[row]), tick)

    def _spool(self, row: int) -> Path:
        return Path(f"{self.paths[row]}-frames")


def subsampled(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The planes of 4:2:0, end to end. Each sample of U and V is the mean of four."""
    _, height, width = frame.shape
    planes = np.empty((height * 3 // 2, width), np.uint8)
    planes[:height] = frame[0]
    # Adding neighbours through a wider type is several times faster than with a step of 2.
    pairs = np.add(frame[1:, 0::2], frame[1:, 1::2], dtype=np.uint16, order="C").view(np.uint32)
    pairs *= 0x10001
    pairs += 2 << 16
    np.right_shift(pairs, 18, out=planes[height:].reshape(pairs.shape), casting="unsafe")
    return planes
