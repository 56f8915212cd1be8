"""One video's frames by number, by the cheapest way that can be trusted."""

import contextlib
import sys
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidpack.decode.container import Container, Packet, Tick
from vidpack.decode.fetch import fetch_packets
from vidpack.decode.hardware import (
    HARDWARE_CODECS,
    Hardware,
    HardwareDecoder,
    HardwareError,
    hardware_setup,
)
from vidpack.decode.index import index_video
from vidpack.decode.nal import Unplannable
from vidpack.decode.plain import PlainPass, Survey
from vidpack.decode.plan import Plan, Planner
from vidpack.decode.planned import Numbered, SoftwareDecoder, follow_plan
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.timeline import Numbers
from vidpack.transform.picture import Picture

_MOST_BYTES_HELD = 96 * 2**20
_MOST_PIXELS_A_BATCH = 24 * 2**20
_EVERY_FRAME = range(sys.maxsize)


class StartAgain(Exception):  # noqa: N818
    """The pictures given so far may be wrong. Sample the video's timeline afresh and ask again."""


class Decoding(NamedTuple):
    batch: int = 16
    hardware: Hardware | None = None
    tick: Tick = lambda: None


class PlanReader:
    """Follows plans on NVDEC where it can, else in software."""

    def __init__(self, container: Container, decoding: Decoding) -> None:
        self._container, self._decoding = container, decoding
        self.batch = _batch_size(container, decoding)
        self.refusal: str | None = None
        """Why NVDEC was offered the video and did not decode it."""
        if decoding.hardware and container.codec not in HARDWARE_CODECS:
            self.refusal = f"its codec is {container.codec}"

    @property
    def on_hardware(self) -> bool:
        return bool(self._decoding.hardware and not self.refusal)

    def pictures(self, plan: Plan, held: list[Packet]) -> Generator[Numbered, None, None]:
        """Raises Unplannable if the plan fails in software."""
        if not self.on_hardware:
            decoder = SoftwareDecoder(self._container, self._decoding.tick)
            yield from follow_plan(plan, self._packets(plan, held), decoder, self.batch)
            return
        try:
            yield from self._on_hardware(plan, held)
        except (HardwareError, Unplannable) as error:
            self.refusal = str(error)
            raise StartAgain from None

    def _on_hardware(self, plan: Plan, held: list[Packet]) -> Iterator[Numbered]:
        hardware = self._decoding.hardware
        assert hardware
        first = first_format(self._container.path, self._decoding.tick)
        hardware.begin(hardware_setup(self._container.codec, first, plan.syntax))
        is_reusable = False
        try:
            decoder = HardwareDecoder(hardware, first, plan.syntax)
            yield from follow_plan(plan, self._packets(plan, held), decoder, self.batch)
            is_reusable = True
        finally:
            hardware.end(is_reusable=is_reusable)

    def _packets(self, plan: Plan, held: list[Packet]) -> Iterator[Packet]:
        if held:
            return (held[place] for place in plan.places.tolist())
        return fetch_packets(self._container.path, plan, self._decoding.tick)


class Video:
    """`timeline` is what is known so far: decoding from start to end may correct it."""

    def __init__(self, container: Container, decoding: Decoding) -> None:
        self._container, self._tick = container, decoding.tick
        self.index = index_video(container, decoding.tick)
        self.timeline = self.index.expected_timeline(container)
        self.damage = self.index.damage
        self.reader = PlanReader(container, decoding)
        self.planner: Planner | None = None
        self._is_surveyed = False
        self._held: dict[int, Picture] = {}
        if self.index.objection:
            self.give_up_plans(self.index.objection)
        else:
            self.planner = Planner(self.index)

    def give_up_plans(self, reason: str) -> None:
        self.planner = None
        if self.reader.on_hardware:
            self.reader.refusal = reason

    def survey(self, *, only_if_cheap: bool = False) -> None:
        """Makes `timeline` certain. A small video's pictures are kept, to decode it only once."""
        decoder = self._container.decoder
        is_small = len(self.timeline) * decoder.height * decoder.width * 2 <= _MOST_BYTES_HELD
        if self.planner or self._is_surveyed or (only_if_cheap and not is_small):
            return
        plain = PlainPass(self._container.path, self.index, self._tick)
        room = _MOST_BYTES_HELD
        for ordinal, picture in plain.pictures(_EVERY_FRAME if is_small else ()):
            room -= sum(plane.nbytes for plane in picture.planes)
            if room >= 0:
                self._held[ordinal] = picture
        if room < 0:
            self._held.clear()
        self._adopt(plain.survey)

    def pictures(self, frames: Numbers) -> Generator[Numbered, None, None]:
        """The pictures of `frames`, which are distinct and rising. May raise StartAgain."""
        if not self.planner:
            yield from self._plain_pictures(frames)
        elif len(frames):
            try:
                yield from self.reader.pictures(self.planner.plan(frames), self.index.held)
            except Unplannable as objection:
                self.give_up_plans(str(objection))
                self.survey()
                raise StartAgain from None

    def _plain_pictures(self, frames: Numbers) -> Iterator[Numbered]:
        decodable = self.timeline.decodable
        ordinals = frames if decodable is None else np.searchsorted(decodable, frames)
        waiting = dict(zip(ordinals.tolist(), frames.tolist(), strict=True))
        if self._held:
            pictures = ((frame, self._held[ordinal]) for ordinal, frame in waiting.items())
            yield from _in_batches(pictures, self.reader.batch)
            return
        plain = PlainPass(self._container.path, self.index, self._tick)

        def numbered() -> Iterator[tuple[int, Picture]]:
            for ordinal, picture in plain.pictures(waiting):
                yield waiting.pop(ordinal), picture
                if self._is_surveyed and not waiting:
                    return

        yield from _in_batches(numbered(), self.reader.batch)
        if plain.survey:
            self._adopt(plain.survey)
            if waiting or self.timeline.decodable is not None:
                raise StartAgain

    def _adopt(self, survey: Survey | None) -> None:
        assert survey
        self.timeline, self.damage, self._is_surveyed = survey.timeline, survey.damage, True


def first_format(path: Path, tick: Tick) -> PictureFormat:
    """The format of the picture in the first packet, even if an edit list hides it."""
    with Container(path) as container, contextlib.closing(container.packets()) as packets:
        first = next(packets)
        shown = type(first)(first.size)
        shown.update(bytes(first))
        shown.pts = 0
        decoded = SoftwareDecoder(container, tick).decode([shown, None], {0})
    if not decoded or not decoded[0].picture:
        raise Unplannable("its first packet gives no picture")
    return decoded[0].picture.format


def _batch_size(container: Container, decoding: Decoding) -> int:
    pixels = max(container.decoder.height * container.decoder.width, 1)
    return max(min(decoding.batch, _MOST_PIXELS_A_BATCH // pixels), 1)


def _in_batches(pictures: Iterable[tuple[int, Picture]], size: int) -> Iterator[Numbered]:
    batch = []
    for picture in pictures:
        batch.append(picture)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch
