"""Decoding on the CPU with FFmpeg: a plan's packets, a whole video in order, or a few previews."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import av
import numpy as np

from vidpack.decode import LONGEST_BELIEVED_SECONDS, PREVIEW_POSITIONS
from vidpack.decode.access import rule_out_memory
from vidpack.decode.bitstream import Unplannable
from vidpack.decode.concealed import CheckedDecoder
from vidpack.decode.container import Container, Packet, opened, packet_of
from vidpack.decode.deinterlace import deinterlaced
from vidpack.decode.ffmpeg_log import listening
from vidpack.decode.index import NO_PTS, Index, is_sound
from vidpack.decode.pictures import PictureReader
from vidpack.decode.plan import Decoded
from vidpack.decode.syntax import Syntax
from vidpack.file import File, Tick
from vidpack.recipe.describe import counted
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.timeline import Integers, Timeline
from vidpack.transform.picture import Picture


class SoftwareDecoder:
    def __init__(self, container: Container, tick: Tick) -> None:
        self._decoder, self._tick = container.decoder, tick
        self._decode = CheckedDecoder(container).decode
        self._pictures = PictureReader(container)
        self._observed_size = 0, 0

    def begin(self) -> None:
        if self._decoder.is_open:
            self._decoder.flush_buffers()

    def format_of(self, first: Packet, syntax: Syntax) -> PictureFormat:
        """The format of the picture in the first packet, even if an edit list hides it."""
        self.begin()
        # Decoding a whole keyframe costs as much as feeding NVDEC the rest of a short video.
        if headers := syntax.headers_only(bytes(first)):
            with contextlib.suppress(av.FFmpegError), listening():
                for frame in self._decode(packet_of(headers, 0))[0] or self._decode(None)[0]:
                    self._pictures.observe(frame)
                    return self._pictures.read(frame).format
            self.begin()
        decoded = self.decode([packet_of(bytes(first), 0), None], {0})
        if not decoded or not (picture := decoded[0][1]):
            raise Unplannable("its first packet gives no picture")
        return picture.format

    def decode(self, packets: Sequence[Packet | None], keep: Collection[int]) -> list[Decoded]:
        # Each packet pushes Python out of the CPU's caches, so frames are best read all together.
        frames = [
            (frame.pts, frame if frame.pts in keep else None) for frame in self._frames(packets)
        ]
        return [(pts, self._picture(frame) if frame else None) for pts, frame in frames]

    def _frames(self, packets: Sequence[Packet | None]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            self._tick()
            try:
                frames, is_bad = self._decode(packet)
            except av.FFmpegError as error:
                rule_out_memory(self._decoder, error)
                raise Unplannable(f"a packet does not decode ({error.strerror})") from None
            if is_bad:
                raise Unplannable("a packet decodes only in part")
            if packet is None:
                self._decoder.flush_buffers()
            for frame in frames:
                if frame.is_corrupt:
                    raise Unplannable("a frame is corrupt")
                if (size := (self._decoder.height, self._decoder.width)) != self._observed_size:
                    self._pictures.observe(frame)
                    self._observed_size = size
                yield frame

    def _picture(self, frame: av.VideoFrame) -> Picture:
        self._pictures.observe(frame)
        return self._pictures.read(frame)


class PlainPass:
    """Decodes every packet. The pictures that come out define what a video's frames are."""

    def __init__(self, file: File, index: Index, tick: Tick, *, deinterlace: bool = False) -> None:
        self._file, self._index, self._tick, self._deinterlace = file, index, tick, deinterlace
        self._errors = self._corrupt_frames = 0
        self.survey: tuple[Timeline, str | None] | None = None
        """The timeline and the damage, once the pass has reached the end."""

    def pictures(self, wanted: Collection[int]) -> Iterator[tuple[int, Picture]]:
        with Container(self._file, probe=True) as container:
            reader = PictureReader(container)
            pts: list[int] = []
            frames = self._frames(container, reader)
            for frame in deinterlaced(frames) if self._deinterlace and wanted else frames:
                reader.observe(frame)
                self._corrupt_frames += frame.is_corrupt
                if len(pts) in wanted:
                    yield len(pts), reader.read(frame)
                pts.append(NO_PTS if frame.pts is None else frame.pts)
            if self._corrupt_frames or len(pts) < self._index.shown.sum():
                rule_out_memory(container.decoder)
            if not pts:
                cause = f": {self._index.damage}" if self._index.damage else ""
                raise container.unusable(f"no frame of it decodes{cause}")
            self.survey = self._survey(np.array(pts, np.int64), container)

    def _frames(self, container: Container, reader: PictureReader) -> Iterator[av.VideoFrame]:
        decoder = CheckedDecoder(container)
        for place, packet in enumerate(itertools.chain(container.packets(), [None])):
            self._tick()
            with contextlib.nullcontext() if packet is None else reader.following(packet):
                try:
                    frames, is_bad = decoder.decode(packet)
                except av.FFmpegError as error:
                    rule_out_memory(container.decoder, error)
                    frames, is_bad = [], True
            # A recording that begins between keyframes is not damaged.
            self._errors += is_bad and place >= self._index.first_keyframe
            yield from frames

    def _survey(self, pts: Integers, container: Container) -> tuple[Timeline, str | None]:
        index = self._index
        faults = [index.damage] if index.damage else []
        if self._corrupt_frames:
            faults.append(f"{counted(self._corrupt_frames, 'frame')} decoded with errors")
        ranked = self._with_lost(pts) if faults or self._errors or not index.objection else pts
        timeline = index.timeline_of(ranked, container)
        if len(ranked) > len(pts):
            faults.append(f"{counted(len(ranked) - len(pts), 'frame')} lost")
            timeline = replace(timeline, decodable=np.searchsorted(ranked, pts))
        elif self._errors and not faults:
            faults.append(f"{counted(self._errors, 'packet')} could not be decoded")
        return timeline, "; ".join(faults) or None

    def _with_lost(self, pts: Integers) -> Integers:
        """Adds the timestamps of frames that were lost before the last one that decodes."""
        index = self._index
        promised = np.sort(index.pts[index.shown])
        is_comparable = index.packets_are_frames and is_sound(pts) and is_sound(promised)
        if not is_comparable or not np.isin(pts, promised).all():
            return pts
        first = min(pts[0], index.pts[index.first_keyframe])
        return np.asarray(promised[(promised >= first) & (promised <= pts[-1])])


def spread_keyframes(file: File) -> Iterator[Picture]:
    """Keyframes from across the file, or its first pictures if FFmpeg can't seek in it."""
    with opened(file, probe=True) as container:
        reader, start = PictureReader(container), container.stream.start_time or 0
        seconds = min(container.header_seconds or 0, LONGEST_BELIEVED_SECONDS)
        for position in PREVIEW_POSITIONS if seconds > 0 else [0]:
            with contextlib.suppress(av.FFmpegError):
                if position:
                    container.seek(start + int(position * seconds / container.time_base))
            if frame := _next_frame(container):
                reader.observe(frame)
                yield reader.read(frame)


def first_frame_tags(file: File) -> tuple[int | None, bool]:
    """The first frame's own transfer characteristic, and whether that frame is interlaced."""
    with Container(file, probe=True) as container:
        if not (frame := _next_frame(container)):
            return None, False
        PictureReader(container).observe(frame)
        return frame.color_trc, frame.interlaced_frame


def _next_frame(container: Container) -> av.VideoFrame | None:
    for packet in itertools.chain(container.packets(), [None]):
        try:
            for frame in container.decoder.decode(packet):
                return frame
        except av.FFmpegError as error:
            rule_out_memory(container.decoder, error)
    return None
