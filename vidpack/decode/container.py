"""Opening a file so that it can reach nothing else, and saying plainly why it can't be opened."""

import functools
import logging
import os
import stat
from collections.abc import Callable, Generator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.logging
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from vidpack.errors import VANISHED, VideoError
from vidpack.recipe.options import MAX_SIDE

Packet = Any
Tick = Callable[[], None]
"""Called whenever work advances, so that a watchdog can tell slow from stuck."""

CUT_SHORT = "the file is cut short"
PLANNABLE_CODECS = ("h264", "hevc", "vp8", "vp9", "av1")

# Without both lists, a playlist that is named like a video would be followed to other files.
_GUARDS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,h264,hevc,ivf,m4v,"
    "mpegvideo,mxf,yuv4mpegpipe,obu",
}
_CORRUPT = "its container is corrupt"
_SELF_DESCRIBING = {".mp4", ".m4v", ".mov", ".mkv", ".webm"}
_RAW_FORMATS = {"h264", "hevc", "m4v", "mpegvideo", "obu"}
_OPEN_ARGUMENTS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_LOGGED_CAUSES = {
    "moov atom not found": "the MP4 index is missing: the file is cut short or is no video",
    "Picture size": f"its frames are over the limit of {MAX_SIDE:,} pixels a side",
}
# Opening reads ahead, and what it trips over is not reported again with the packets.
_LOGGED_DAMAGE = {
    "ended prematurely": CUT_SHORT,
    "an EBML number": _CORRUPT,
    "exceeds containing master element": _CORRUPT,
}

# The aspect ratio is asked for with every frame.
_known_fraction = functools.lru_cache(maxsize=64)(Fraction)


class Container:
    """An open file and its main video stream.

    FFmpeg decodes a frame or more while opening, to learn what MP4 and Matroska headers already
    say. That is skipped where it can be, unless `probe` is set.
    """

    def __init__(self, path: Path, *, probe: bool = False) -> None:
        self.path = path
        self.size = _readable_size(path)
        self.damage: str | None = None
        self.probed = probe or path.suffix.lower() not in _SELF_DESCRIBING
        self._file = self._open()
        if not self.probed and not self._is_self_describing():
            self._file.close()
            self.probed = True
            self._file = self._open()
        try:
            self.stream = _main_stream(self._file)
            self.decoder = self.stream.codec_context
            self.decoder.thread_count = 1
            require_size(self.decoder.height, self.decoder.width)
        except VideoError:
            self.close()
            raise
        for other in self._file.streams:
            if other.index != self.stream.index:
                other.discard = Discard.all
        self.format = self._file.format.name.split(",")[0]
        self.codec = self.decoder.codec.canonical_name
        self.time_base = fraction(self.stream.time_base) or Fraction(1, 90_000)

    def __enter__(self) -> "Container":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    @property
    def is_raw(self) -> bool:
        return self.format in _RAW_FORMATS

    @property
    def rates(self) -> list[Fraction]:
        """The frame rates that the file states, the likeliest first."""
        rates = [self.stream.average_rate, self.stream.guessed_rate]
        if self.is_raw:
            rates.insert(0, self.decoder.framerate)
        return list(filter(None, map(fraction, rates))) or [Fraction(25)]

    @property
    def header_seconds(self) -> float | None:
        if self.stream.duration:
            return float(self.stream.duration * self.time_base)
        return self._file.duration / av.time_base if self._file.duration else None

    def packets(self) -> Generator[Packet, None, None]:
        """The stream's packets from the current position. A fault ends them and sets `damage`."""
        demuxed = self._file.demux(self.stream)
        while True:
            try:
                with av.logging.Capture() as messages:
                    packet = next(demuxed, None)
            except av.FFmpegError as error:
                if isinstance(error, OSError):
                    os.stat(self.path)
                self.damage = f"it can't be read to the end ({error.strerror})"
                return
            except IndexError:
                # PyAV trips at the end of a file in which a stream began after the opening.
                return
            if messages:
                self._note_damage(messages)
            if packet is None:
                return
            if packet.size:
                yield packet

    def seek(self, timestamp: int) -> None:
        self._file.seek(timestamp, stream=self.stream)

    def _open(self) -> InputContainer:
        _hear_errors()
        options = _GUARDS if self.probed else _GUARDS | {"codec_whitelist": "none"}
        try:
            with av.logging.Capture() as messages:
                url = "file:" + os.path.abspath(self.path)
                file = av.open(url, mode="r", container_options=options, **_OPEN_ARGUMENTS)
        except (av.FFmpegError, UnicodeError):
            cause = _first_logged(_LOGGED_CAUSES, messages)
            raise VideoError(cause or "it is not a video in a supported container") from None
        assert isinstance(file, InputContainer)
        self.damage = _first_logged(_LOGGED_DAMAGE, messages) or self.damage
        return file

    def _is_self_describing(self) -> bool:
        streams = self._file.streams.video
        return (
            self._file.format.name.startswith(("mov", "matroska"))
            and len(streams) == 1
            and streams[0].codec_context is not None
            and streams[0].codec_context.codec.canonical_name in PLANNABLE_CODECS
            and streams[0].codec_context.width > 0
        )

    def _note_damage(self, messages: list[tuple[int, str, str]]) -> None:
        for level, source, text in messages:
            if level <= av.logging.ERROR and source == self._file.format.name:
                is_cut = "ended prematurely" in text or "partial file" in text
                self.damage = CUT_SHORT if is_cut else _CORRUPT


def fraction(ratio: Any) -> Fraction | None:
    """A positive ratio from either PyAV version, or None where it is unknown."""
    if ratio is None or ratio.numerator <= 0 or ratio.denominator <= 0:
        return None
    return _known_fraction(ratio.numerator, ratio.denominator)


def require_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise VideoError(
            f"its {width}x{height} frames are over the limit of {MAX_SIDE:,} pixels a side"
        )


def explain_os_error(path: Path, error: OSError) -> VideoError:
    if not isinstance(error, FileNotFoundError):
        return VideoError(f"it can't be read ({error.strerror})")
    return VideoError("it is a dangling link" if path.is_symlink() else VANISHED)


def _first_logged(causes: dict[str, str], messages: list[tuple[int, str, str]]) -> str | None:
    logged = "".join(text for _, _, text in messages)
    return next((cause for words, cause in causes.items() if words in logged), None)


def _readable_size(path: Path) -> int:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise VideoError("it is not a regular file")
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        raise explain_os_error(path, error) from None
    if not status.st_size:
        raise VideoError("the file is empty")
    return status.st_size


def _main_stream(file: InputContainer) -> VideoStream:
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    videos = [stream for stream in file.streams.video if not stream.disposition & stills]
    if not videos:
        cover = " and a cover picture" if file.streams.video else ""
        only = f", only sound{cover}" if file.streams.audio else ""
        raise VideoError(f"it has no video stream{only}")
    videos = [stream for stream in videos if stream.codec_context is not None]
    if not videos:
        raise VideoError("there is no decoder for its video codec")
    best = file.streams.best("video")
    return max(
        videos,
        key=lambda each: (
            bool(each.disposition & Disposition.default),
            each.codec_context.width * each.codec_context.height,
            best is not None and each.index == best.index,
        ),
    )


def _hear_errors() -> None:
    """Some damage shows only in FFmpeg's log, which PyAV turns off by default."""
    if av.logging.get_level() is None:
        logging.getLogger("libav").setLevel(logging.CRITICAL + 1)
        av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
