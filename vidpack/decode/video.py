"""Decodes a video file's frames by number, in the cheapest way that can be trusted."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from vidpack.decode import Frames, Numbered, StartAgain
from vidpack.decode.bitstream import Unplannable
from vidpack.decode.container import Container, Packet
from vidpack.decode.decoding import Decoding, LeftToSoftware
from vidpack.decode.index import Index, index_video
from vidpack.decode.listed import (
    is_long_mp4,
    is_short_mp4,
    listed_index,
    listed_packets,
    listed_positions,
)
from vidpack.decode.nvdec.feeder import HardwareDecoder
from vidpack.decode.nvdec.hardware import HardwareError
from vidpack.decode.outline import Outline, unpack_outline, version_of
from vidpack.decode.plan import Cursor, PacketPlan, Planner, follow_plan
from vidpack.decode.shares import DecoderFrames, share_out
from vidpack.decode.software import PlainPass, SoftwareDecoder, first_frame_tags
from vidpack.errors import VideoError
from vidpack.recipe.colour import HLG, PQ
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.segment import Segment
from vidpack.recipe.timeline import FrameNumbers
from vidpack.transform.picture import Picture

# The standards of older codecs do not fix a decoder's output bit for bit.
_HARDWARE_CODECS = ("h264", "hevc", "vp9")
_MOST_BYTES_HELD = 96 * 2**20
_EVERY_FRAME = range(sys.maxsize)
# Feeding NVDEC takes a core's time for each packet, so small frames gain least from it.
_FEWEST_NVDEC_PIXELS = 30_000
_MOST_THREADS = 16


class PlanReader:
    """Follows plans on NVDEC where it can, else in software."""

    def __init__(self, container: Container, decoding: Decoding) -> None:
        height, width = container.decoder.height, container.decoder.width
        is_suited = not (height % 2 or width % 2) and height * width >= _FEWEST_NVDEC_PIXELS
        self._suits_nvdec = is_suited and container.codec in _HARDWARE_CODECS
        if decoding.hardware_only and not self._suits_nvdec:
            raise LeftToSoftware
        self._container, self._decoding, self._tick = container, decoding, decoding.tick
        self._batch = decoding.batch_for(height, width)
        self.on_hardware = decoding.hardware is not None
        self.refusal: str | None = None
        self._first_format: PictureFormat | None = None
        if container.codec not in _HARDWARE_CODECS:
            self._give_up_hardware(f"its codec is {container.codec}")

    def _give_up_hardware(self, reason: str) -> None:
        if self._decoding.hardware_only:
            raise LeftToSoftware(reason)
        if self.on_hardware:
            self.on_hardware, self.refusal = False, reason

    def follow(self, plan: PacketPlan, held: list[Packet]) -> Generator[Numbered, None, None]:
        """Raises Unplannable if the plan fails in software."""
        with contextlib.closing(self._packets(plan, held)) as packets:
            if not self.on_hardware:
                self._software.begin()
                yield from follow_plan(plan, packets, self._software, self._batch)
                return
            try:
                yield from self._on_hardware(plan, packets)
            except (HardwareError, Unplannable) as error:
                self._give_up_hardware(str(error))
                raise StartAgain from None

    def _on_hardware(self, plan: PacketPlan, packets: Iterator[Packet]) -> Iterator[Numbered]:
        hardware, opening = self._decoding.hardware, next(packets)
        assert hardware
        first = self._first_format or self._software.format_of(opening, plan.syntax)
        self._first_format = first
        decoder = HardwareDecoder(hardware, self._container.codec, first, plan.syntax)
        if later := plan.after_opening():
            plan = later
        else:
            packets = itertools.chain([opening], packets)
        yield from decoder.follow(plan, packets, self._batch)

    @functools.cached_property
    def _software(self) -> SoftwareDecoder:
        """Cached, because it records the container's tags before decoding overwrites them."""
        return SoftwareDecoder(self._container, self._tick)

    @functools.cached_property
    def _cursor(self) -> Cursor:
        return self._container.enter_context(Cursor(self._container.file, self._tick))

    def _packets(self, plan: PacketPlan, held: list[Packet]) -> Generator[Packet, None, None]:
        if held:
            return (held[place] for place in plan.places.tolist())
        if plan.is_listed:
            return listed_packets(self._container, plan, self._tick)
        return self._cursor.fetch(plan)


class VideoFrames(PlanReader, Frames):
    """Uses the container's index if it can, else indexes the packets, else decodes them all."""

    is_intra_only = False

    def __init__(self, container: Container, decoding: Decoding) -> None:
        super().__init__(container, decoding)
        self._is_surveyed, self._has_threads = False, decoding.threads > 1
        self._held: dict[int, Picture] = {}
        has_outline = decoding.outline is not None and not decoding.reads_all
        has_outline = has_outline and is_short_mp4(container)
        self._version = version_of(container.file, container.reader) if has_outline else None
        self._known: Outline | None = None
        if self._version and decoding.outline:
            self._known = unpack_outline(decoding.outline, self._version)
        if self._known:
            self._first_format = self._known.first_format
            self._use_index(self._known.packets)
            return
        if decoding.reads_all or not is_long_mp4(container):
            self._use_index(index_video(container, decoding.tick))
            return
        try:
            self._use_index(listed_index(container, decoding.tick))
        except Unplannable:
            self._demux()

    def _demux(self) -> None:
        afresh = self._container.enter_context(Container(self._container.file))
        self._use_index(index_video(afresh, self._tick))

    def _use_index(self, index: Index) -> None:
        self.index, self.damage = index, index.damage
        self.timeline = index.timeline_of(np.sort(index.pts[index.shown]), self._container)
        self.planner = None if index.objection else Planner(index)
        if index.objection:
            self._give_up_hardware(index.objection)

    @property
    def is_seekable(self) -> bool:
        return self.planner is not None

    def outline(self) -> bytes | None:
        is_new = not self._known or self._known.first_format != self._first_format
        if not (is_new and self._version and self.planner):
            return None
        if (positions := listed_positions(self._container, self.index)) is None:
            return None
        facts = self._container.codec, self.index, positions, self.timeline, self._first_format
        return Outline(self._version, *facts).packed()

    def oddities(self) -> list[str]:
        stated, count = self._container.stream.frames, len(self.timeline)
        steps = np.diff(self.timeline.ticks)
        transfer, is_interlaced = first_frame_tags(self._container.file)
        oddities = {
            f"the header says {stated} frames and there are {count}": stated not in (0, count),
            "variable frame rate": len(steps) > 1 and np.ptp(steps) > np.median(steps) / 4,
            f"HDR ({'PQ' if transfer == PQ else 'HLG'})": transfer in (PQ, HLG),
            "interlaced": is_interlaced,
        }
        return [oddity for oddity, is_so in oddities.items() if is_so]

    def require_times(self, segments: Sequence[Segment], *, has_fps: bool) -> None:
        if not self._container.is_untimed:
            return
        if has_fps:
            need, other_way = "--fps needs its times", "drop --fps"
        elif any(each.start or each.end or each.centre for each in segments):
            need, other_way = "its segments are in seconds", "give frame numbers"
        else:
            return
        raise VideoError(
            f"{need}, and it is a raw stream that states no frame rate: {other_way}, or give it "
            "one with `ffmpeg -r RATE -i IN -c copy OUT.mp4`"
        )

    def survey(self, *, only_if_cheap: bool = False) -> None:
        """Decodes a video that can't be planned. A small one's pictures are kept for later."""
        decoder = self._container.decoder
        is_small = len(self.timeline) * decoder.height * decoder.width * 2 <= _MOST_BYTES_HELD
        if self.planner or self._is_surveyed or (only_if_cheap and not is_small):
            return
        plain = self._plain_pass()
        room = _MOST_BYTES_HELD
        for ordinal, picture in plain.pictures(_EVERY_FRAME if is_small else ()):
            room -= sum(plane.nbytes for plane in picture.planes)
            if room >= 0:
                self._held[ordinal] = picture
        if room < 0:
            self._held.clear()
        self._adopt(plain)

    def pictures(self, frames: FrameNumbers) -> Generator[Numbered, None, None]:
        if not self.planner:
            yield from self._plain_pictures(frames)
        elif len(frames) and self._has_threads and not self.on_hardware:
            try:
                yield from self.pictures_apart(frames, self._decoding._replace(hardware=None))
            except Unplannable:
                self._has_threads = False
                raise StartAgain from None
        elif len(frames):
            try:
                yield from self.follow(self.planner.plan(frames), self.index.held)
            except Unplannable as objection:
                if self.index.is_listed:
                    self._demux()
                else:
                    self.planner = None
                    self._give_up_hardware(str(objection))
                self.survey()
                raise StartAgain from None

    def shares(self, frames: FrameNumbers, cores: int, engines: int) -> list[DecoderFrames]:
        if not self.planner:
            return []
        pixels = self._container.decoder.height * self._container.decoder.width
        is_offered = self._suits_nvdec if cores else self._container.codec in _HARDWARE_CODECS
        return share_out(self.planner.gops(frames), pixels, cores, engines * is_offered)

    def pictures_apart(
        self, frames: FrameNumbers, decoding: Decoding
    ) -> Generator[Numbered, None, None]:
        assert self.planner
        is_plain = self.index.syntax.is_uniform and not decoding.reads_all
        threads = min(decoding.threads, _MOST_THREADS) if is_plain else 1
        with Container(self._container.file, threads=threads) as own:
            reader = PlanReader(own, decoding)
            try:
                yield from reader.follow(self.planner.plan(frames), self.index.held)
            except StartAgain:
                raise Unplannable(reader.refusal) from None

    def _plain_pictures(self, frames: FrameNumbers) -> Iterator[Numbered]:
        decodable = self.timeline.decodable
        ordinals = frames if decodable is None else np.searchsorted(decodable, frames)
        waiting = dict(zip(ordinals.tolist(), frames.tolist(), strict=True))
        plain = self._plain_pass()

        def numbered() -> Iterator[tuple[int, Picture]]:
            held = ((ordinal, self._held[ordinal]) for ordinal in list(waiting))
            for ordinal, picture in held if self._held else plain.pictures(waiting):
                yield waiting.pop(ordinal), picture
                if self._is_surveyed and not waiting:
                    return

        pictures = numbered()
        while batch := list(itertools.islice(pictures, self._batch)):
            yield batch
        if plain.survey:
            self._adopt(plain)
            if waiting or self.timeline.decodable is not None:
                raise StartAgain

    def _plain_pass(self) -> PlainPass:
        # Streams that may be interlaced are never planned, so only this pass has to deinterlace.
        file, deinterlace = self._container.file, self._decoding.deinterlace
        return PlainPass(file, self.index, self._tick, deinterlace=deinterlace)

    def _adopt(self, finished: PlainPass) -> None:
        assert finished.survey
        (self.timeline, self.damage), self._is_surveyed = finished.survey, True
