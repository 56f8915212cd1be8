"""Opens a file with FFmpeg, keeps FFmpeg from reading other files, and explains failures."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import PurePath
from typing import Any, cast

import av
from av.codec.context import Flags
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from vidpack.decode.access import ENCRYPTED, Reader, is_scrambled, refuse_by_signature, video_errors
from vidpack.decode.ffmpeg_log import (
    DOLBY_ONLY,
    Declared,
    Messages,
    declarations,
    errors_in,
    listening,
)
from vidpack.decode.layers import base_layer
from vidpack.errors import VideoError
from vidpack.file import File
from vidpack.recipe.options import MAX_SIDE

Packet = Any

CUT_SHORT = "the file is cut short"
_PLANNABLE_CODECS = ("h264", "hevc", "vp8", "vp9", "av1")

# Without both lists, a playlist that is named like a video would be followed to other files.
_GUARDS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,h264,hevc,ivf,m4v,"
    "mpegvideo,mxf,yuv4mpegpipe,obu,dhav,hxvs,apng,dv",
}
_READ_BYTES = 2**16
_MOST_STILLS, _FRAMES_FOR_A_STILL, _PACKETS_COUNTED = 15, 4, 2000
_CORRUPT = "its container is corrupt"
_SELF_DESCRIBING = {"", ".mp4", ".m4v", ".mov", ".mkv", ".webm"}
_RAW_FORMATS = {"h264", "hevc", "m4v", "mpegvideo", "obu"}
_OPEN_ARGUMENTS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_LOGGED_CAUSES = {
    "moov atom not found": "the MP4 index is missing: the file is cut short or is no video",
    "Picture size": f"its frames are over the limit of {MAX_SIDE:,} pixels a side",
}
# FFmpeg reads ahead while it opens a file, and does not report that damage again later.
_LOGGED_DAMAGE = {
    "ended prematurely": CUT_SHORT,
    "an EBML number": _CORRUPT,
    "exceeds containing master element": _CORRUPT,
}

# Cached, because the aspect ratio is converted for every frame.
_known_fraction = functools.lru_cache(maxsize=64)(Fraction)


class Container(contextlib.ExitStack):
    """An open file and its main video stream.

    FFmpeg decodes a frame or more while opening, to learn what MP4 and Matroska headers already
    say. That is skipped where it can be, unless `probe` is set.
    """

    def __init__(self, file: File, *, probe: bool = False, threads: int = 1) -> None:
        super().__init__()
        self.file = file
        self.damage: str | None = None
        self.probed = probe or PurePath(str(file)).suffix.lower() not in _SELF_DESCRIBING
        self.reader = Reader(file)
        self.size = self.reader.size
        with contextlib.ExitStack() as stack:
            stack.callback(self.reader.close)
            self.reader.check()
            refuse_by_signature(self.reader.head)
            self._input = stack.enter_context(self._open(self.reader, probe=self.probed))
            if not self.probed and not _is_self_describing(self._input):
                self._input.close()
                self.probed = True
                self._input = stack.enter_context(self._open(self.reader, probe=True))
            self.stream = self._main_stream()
            self.decoder = self.stream.codec_context
            require_size(self.decoder.height, self.decoder.width)
            self.push(stack.pop_all())
        self.decoder.thread_count = threads
        if threads > 1:
            # A frame may come out before its thread has marked it as corrupt, so errors must raise.
            self.decoder.thread_type, self.decoder.options = "FRAME", {"err_detect": "explode"}
        # Without this, FFmpeg rounds the stream's left crop down.
        self.decoder.flags |= Flags.unaligned
        for other in self._input.streams:
            if other.index != self.stream.index:
                other.discard = Discard.all
        self.format = self._input.format.name.split(",")[0]
        self.codec = self.decoder.codec.canonical_name
        self.time_base = fraction(self.stream.time_base) or Fraction(1, 90_000)
        self.is_raw = self.format in _RAW_FORMATS
        self.is_untimed = self.is_raw and not fraction(self.decoder.framerate)
        self.extradata = self.decoder.extradata or b""
        self._base_layer = base_layer(self.codec, self.extradata)
        if self._base_layer:
            self.decoder.extradata = self._base_layer.extradata

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        if packet is not None and self._base_layer:
            packet.update(self._base_layer.of(bytes(packet)))
        return self.decoder.decode(packet)

    @functools.cached_property
    def declared(self) -> Declared:
        return declarations(self._input)[self.stream.index]

    def require_convertible(self) -> None:
        if self.declared.is_encrypted or "enc_key_id" in self.stream.metadata:
            raise VideoError(ENCRYPTED)
        if self.declared.has_dolby_colours:
            raise VideoError(DOLBY_ONLY)

    def stated_size(self) -> tuple[int, int]:
        """The height and width in the container's header, which decoding overwrites."""
        with self._reopened(probe=False) as file:
            stated = cast(VideoStream, file.streams[self.stream.index]).codec_context
            return stated.height, stated.width

    def has_b_frames(self) -> bool:
        if self.probed:
            return bool(self.decoder.has_b_frames)
        with Container(self.file, probe=True) as probed:
            return probed.has_b_frames()

    def unusable(self, cause: str) -> VideoError:
        """The error for a file that gives no picture."""
        return VideoError(ENCRYPTED if is_scrambled(self.reader.head) else cause)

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
        return self._input.duration / av.time_base if self._input.duration else None

    def packets(self, bytes_ahead: int = 0) -> Generator[Packet, None, None]:
        """The stream's packets from the current position. A fault ends them and sets `damage`.

        Small packets cost far less if several are read at once, which `bytes_ahead` allows.
        """
        demuxed, has_ended = self._input.demux(self.stream), False
        while not has_ended:
            read, size, fault, has_ended = [], 0, None, True
            start = self.reader.tell()
            with listening() as messages:
                try:
                    for packet in demuxed:
                        read.append(packet)
                        size += packet.size
                        # Other streams' bytes count too, or a long read would pass for a hang.
                        if size >= bytes_ahead or self.reader.tell() - start >= bytes_ahead:
                            has_ended = False
                            break
                except av.FFmpegError as error:
                    self.reader.check(error)
                    fault = f"it can't be read to the end ({error.strerror})"
                except IndexError:
                    # PyAV trips at the end of a file in which a stream began after the opening.
                    pass
            self.reader.check()
            if messages and (errors := errors_in(messages, self._input.format.name)):
                is_cut = "ended prematurely" in errors or "partial file" in errors
                self.damage = CUT_SHORT if is_cut else _CORRUPT
            self.damage = fault or self.damage
            for packet in read:
                if has_side_data(packet, "encryption_info"):
                    raise VideoError(ENCRYPTED)
                if packet.size:
                    yield packet

    def seek(self, timestamp: int, *, to_any_packet: bool = False) -> None:
        try:
            self._input.seek(timestamp, stream=self.stream, any_frame=to_any_packet)
        except av.FFmpegError as error:
            self.reader.check(error)
            raise
        self.reader.check()

    def _open(self, reader: Reader, *, probe: bool) -> InputContainer:
        options = _GUARDS if probe else _GUARDS | {"codec_whitelist": "none"}
        settings: dict[str, Any] = _OPEN_ARGUMENTS | {"container_options": options}
        reader.seek(0)
        try:
            with listening() as messages:
                file: InputContainer = av.open(reader, "r", buffer_size=_READ_BYTES, **settings)
        except (av.FFmpegError, UnicodeError) as error:
            reader.check(error)
            cause = _first_logged(_LOGGED_CAUSES, messages)
            raise self.unusable(cause or "it is not a video in a supported container") from None
        self.damage = _first_logged(_LOGGED_DAMAGE, messages) or self.damage
        return file

    @contextlib.contextmanager
    def _reopened(self, *, probe: bool) -> Iterator[InputContainer]:
        with contextlib.closing(Reader(self.file)) as own, self._open(own, probe=probe) as file:
            yield file
            own.check()

    def _main_stream(self) -> VideoStream:
        self.reader.check()
        file = self._input
        stills = Disposition.attached_pic | Disposition.timed_thumbnails
        videos = [stream for stream in file.streams.video if not stream.disposition & stills]
        decodable = [stream for stream in videos if stream.codec_context is not None]
        if not decodable and any(each.is_encrypted for each in declarations(file).values()):
            raise VideoError(ENCRYPTED)
        if not videos:
            cover = " and a cover picture" if file.streams.video else ""
            only = f", only sound{cover}" if file.streams.audio else ""
            raise self.unusable(f"it has no video stream{only}")
        if not decodable:
            raise VideoError("there is no decoder for its video codec")
        best = file.streams.best("video")
        return max(
            self._moving(decodable) if len(decodable) > 1 else decodable,
            key=lambda each: (
                bool(each.disposition & Disposition.default),
                each.codec_context.width * each.codec_context.height,
                best is not None and each.index == best.index,
            ),
        )

    def _moving(self, streams: list[VideoStream]) -> list[VideoStream]:
        """Leaves out streams that hold a few stills beside a video, as in a motion photo."""
        counts = Counter({stream.index: 0 for stream in streams})
        # Few containers state a packet count. Damage is ignored here, since indexing reports it.
        ignoring = contextlib.suppress(av.FFmpegError, IndexError)
        with self._reopened(probe=self.probed) as file, ignoring, listening():
            for packet in itertools.islice(file.demux(*counts), _PACKETS_COUNTED):
                counts[packet.stream_index] += bool(packet.size)
                if min(counts.values()) > _MOST_STILLS:
                    break
        most_stills = min(_MOST_STILLS, max(counts.values()) // _FRAMES_FOR_A_STILL)
        return [stream for stream in streams if counts[stream.index] > most_stills] or streams


@contextlib.contextmanager
def opened(file: File, *, probe: bool = False) -> Iterator[Container]:
    """Errors of reading and decoding, also inside the block, are raised as VideoError."""
    with video_errors(file), Container(file, probe=probe) as container:
        yield container


def packet_of(data: bytes, pts: int) -> Packet:
    # Only a packet that FFmpeg allocates has the padding that decoders read into.
    packet = av.Packet(len(data))
    packet.update(data)
    packet.pts = pts
    return packet


def has_side_data(packet: Packet, kind: str) -> bool:
    # Few packets have any, and PyAV is slow to look up a kind by its name.
    return next(packet.iter_sidedata(), None) is not None and packet.has_sidedata(kind)


def fraction(ratio: Any) -> Fraction | None:
    """A positive ratio from either PyAV version, or None where it is unknown."""
    if ratio is None or ratio.numerator <= 0 or ratio.denominator <= 0:
        return None
    return _known_fraction(ratio.numerator, ratio.denominator)


class TooLargeError(VideoError):
    """A picture is over one of vidpack's limits, which is no sign of damage."""


def require_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise TooLargeError(
            f"its {width}x{height} frames are over the limit of {MAX_SIDE:,} pixels a side"
        )


def _is_self_describing(file: InputContainer) -> bool:
    if not file.format.name.startswith(("mov", "matroska")) or len(file.streams.video) != 1:
        return False
    decoder = file.streams.video[0].codec_context
    return bool(decoder and decoder.codec.canonical_name in _PLANNABLE_CODECS and decoder.width > 0)


def _first_logged(causes: dict[str, str], messages: Messages) -> str | None:
    logged = errors_in(messages)
    return next((cause for words, cause in causes.items() if words in logged), None)
