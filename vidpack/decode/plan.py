"""The packets that some frames depend on: choosing them, fetching them, and feeding a decoder."""

import contextlib
import heapq
import math
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import av
import numpy as np
from numpy.typing import NDArray

from vidpack.decode.bitstream import Unplannable
from vidpack.decode.container import Container, Packet
from vidpack.decode.index import Index
from vidpack.decode.shares import Gop
from vidpack.decode.syntax import Role, Syntax
from vidpack.file import File, Tick
from vidpack.recipe.timeline import FrameNumbers, Integers
from vidpack.transform.picture import Picture

_PACKETS_WORTH_A_SEEK = 200
_SECONDS_EARLY = (0, 1, 8, 64)
_MOST_PACKETS_A_CALL, _MOST_BYTES_A_CALL = 256, 8 * 2**20


@dataclass(frozen=True, eq=False)
class PacketPlan:
    """The packets to feed, in order. It needs no index, so another process can follow it."""

    places: Integers
    pts: Integers
    sizes: Integers
    shown: NDArray[np.bool_]
    frames: FrameNumbers
    """The number of a wanted packet's frame, or -1."""
    run_starts: list[int]
    """The steps of the plan at which the decoder is reset."""
    syntax: Syntax
    is_listed: bool
    """Whether the packets come from the container's index, so that some may prove unneeded."""

    def runs(self) -> list[range]:
        return [range(*ends) for ends in pairwise([*self.run_starts, len(self.places)])]

    def after_opening(self) -> "PacketPlan | None":
        """The plan without its first packet. None if a wanted frame depends on that one.

        It suits NVDEC, which gets the parameter sets with every run and needs nothing else.
        """
        if self.run_starts[1:2] != [1] or self.frames[0] >= 0:
            return None
        facts = self.places[1:], self.pts[1:], self.sizes[1:], self.shown[1:], self.frames[1:]
        starts = [start - 1 for start in self.run_starts[1:]]
        return PacketPlan(*facts, starts, self.syntax, self.is_listed)


class Planner:
    def __init__(self, index: Index) -> None:
        self._index = index
        shown = np.flatnonzero(index.shown)
        self._place_of_frame = shown[np.argsort(index.pts[shown], kind="stable")]
        self._starts = np.flatnonzero(index.roles == Role.START)
        self._is_needed_later = index.roles != Role.DISPOSABLE
        self._references_up_to = np.cumsum(self._is_needed_later)

    def start_places(self, frames: FrameNumbers) -> FrameNumbers:
        """The packet that decoding must begin at, for each frame."""
        pts = self._index.pts
        wanted = pts[self._place_of_frame[frames]]
        return self._starts[np.searchsorted(pts[self._starts], wanted, side="right") - 1]

    def plan(self, frames: FrameNumbers) -> PacketPlan:
        """`frames` are distinct and rising."""
        index, wanted = self._index, self._place_of_frame[frames]
        starts, firsts = np.unique(self.start_places(frames), return_index=True)
        # The first packet may carry what every later one needs, such as the encoder's quirks.
        spans = [[0, 0]]
        for start, last in zip(starts, np.maximum.reduceat(wanted, firsts), strict=True):
            skipped = self._references_up_to[start] - 1 - self._references_up_to[spans[-1][1]]
            if skipped <= 0:
                spans[-1][1] = max(spans[-1][1], last)
            else:
                spans.append([start, last])

        runs, in_order = [], np.sort(wanted)
        for start, last in spans:
            places = np.arange(start, last + 1)
            is_fed = self._is_needed_later[places]
            first, stop = in_order.searchsorted((start, last + 1))
            is_fed[in_order[first:stop] - start] = True
            # Pictures shown before the run's first one belong to the run before it.
            runs.append(places[is_fed & (index.pts[places] >= index.pts[start])])
        fed = np.concatenate(runs)
        numbers = np.full(len(fed), -1, np.int64)
        numbers[np.searchsorted(fed, wanted)] = frames
        run_starts = np.cumsum([0, *map(len, runs[:-1])]).tolist()
        facts = index.pts[fed], index.sizes[fed], index.shown[fed]
        return PacketPlan(fed, *facts, numbers, run_starts, index.syntax, index.is_listed)

    def gops(self, frames: FrameNumbers) -> list[Gop]:
        """Groups distinct, rising frames by the keyframe that decoding begins at."""
        starts, firsts = np.unique(self.start_places(frames), return_index=True)
        lasts = np.maximum.reduceat(self._place_of_frame[frames], firsts)
        references = (self._references_up_to[lasts] - self._references_up_to[starts]).tolist()
        groups = zip(np.split(frames, firsts[1:]), references, strict=True)
        return [Gop(own, count + len(own)) for own, count in groups]

    def reads_little(self, frames: FrameNumbers) -> bool:
        """Whether these frames leave most of the file unread."""
        if not self._index.is_listed:
            return False
        needed = self.plan(frames).sizes.sum() if len(frames) else 0
        return bool(2 * needed < self._index.sizes.sum())


class Cursor(contextlib.ExitStack):
    """Fetches a plan's packets. It knows each by timestamp and size, since seeks are inexact."""

    def __init__(self, file: File, tick: Tick) -> None:
        super().__init__()
        self._file, self._tick, self._place = file, tick, -1
        self._rewind()

    def _rewind(self) -> None:
        self.close()
        self._container = self.enter_context(Container(self._file))
        self._packets = self._container.packets()

    def fetch(self, plan: PacketPlan) -> Generator[Packet, None, None]:
        for run in plan.runs():
            for step in run:
                place, pts, size = int(plan.places[step]), plan.pts[step], plan.sizes[step]
                is_far = step == run.start and not 0 < place - self._place <= _PACKETS_WORTH_A_SEEK
                self._place = place
                yield (self._jump_to if is_far else self._read_on_to)(int(pts), int(size))

    def _read_on_to(self, pts: int, size: int) -> Packet:
        for packet in self._packets:
            self._tick()
            if packet.pts == pts and packet.size == size:
                return packet
        raise Unplannable("a packet was not found again")

    def _jump_to(self, keyframe_pts: int, size: int) -> Packet:
        for seconds in _SECONDS_EARLY:
            try:
                self._container.seek(keyframe_pts - round(seconds / self._container.time_base))
            except av.FFmpegError:
                break
            self._packets = self._container.packets()
            for packet in self._packets:
                self._tick()
                if packet.pts == keyframe_pts and packet.size == size:
                    return packet
                if packet.pts is None or packet.pts >= keyframe_pts:
                    break
        self._rewind()
        return self._read_on_to(keyframe_pts, size)


Decoded = tuple[int | None, Picture | None]
"""A frame's pts, and its picture if that was asked for."""


class PacketDecoder(Protocol):
    def decode(self, packets: Sequence[Packet | None], keep: Collection[int]) -> list[Decoded]:
        """Every frame that comes out, with pictures for the timestamps in `keep`.

        None ends a run: the decoder is drained and begins afresh.
        """


def follow_plan(
    plan: PacketPlan, packets: Iterator[Packet | None], decoder: PacketDecoder, batch: int
) -> Iterator[list[tuple[int, Picture]]]:
    """Raises Unplannable unless exactly the pictures that were fed come out, in order."""
    expected: list[int] = []
    latest = -math.inf
    hidden = set(plan.pts[~plan.shown].tolist())
    waiting: dict[int, int] = {}
    for call, wanted in _calls(plan, packets, batch):
        waiting |= wanted
        for packet in call:
            if packet is not None and packet.pts not in hidden:
                heapq.heappush(expected, packet.pts)
        pictures = []
        for pts, picture in decoder.decode(call, waiting.keys()):
            if pts in hidden:
                continue
            if not expected or pts != heapq.heappop(expected) or pts <= latest:
                raise Unplannable("pictures do not come out as their timestamps say")
            latest = pts
            if picture:
                pictures.append((waiting.pop(pts), picture))
        if pictures:
            yield pictures
    if expected:
        raise Unplannable("a picture never comes out")


def _calls(
    plan: PacketPlan, packets: Iterator[Packet | None], batch: int
) -> Iterator[tuple[list[Packet | None], dict[int, int]]]:
    """The packets in groups of about `batch` wanted ones, with those frames' numbers by pts."""
    call: list[Packet | None] = []
    wanted: dict[int, int] = {}
    size = 0
    frames = plan.frames.tolist()
    for run in plan.runs():
        for step in run:
            is_long = len(call) >= _MOST_PACKETS_A_CALL or size > _MOST_BYTES_A_CALL
            if is_long or len(wanted) >= batch:
                yield call, wanted
                call, wanted, size = [], {}, 0
            if (packet := next(packets)) is None:
                continue
            call.append(packet)
            size += packet.size
            if frames[step] >= 0:
                wanted[packet.pts] = frames[step]
        call.append(None)
    yield call, wanted
