"""One pass over a video's packets, without decoding: its timeline, and whether to trust it."""

from array import array
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from vidpack.decode.bitstream import Malformed, Unplannable
from vidpack.decode.container import CUT_SHORT, Container, Packet, has_side_data
from vidpack.decode.damage import HOLE, Demuxed, has_hole, incompleteness
from vidpack.decode.syntax import NotOneFrameAPacket, Role, Syntax, syntax_of
from vidpack.file import Tick
from vidpack.recipe.timeline import LONG_GAP_SECONDS, FrameNumbers, Integers, Timeline

_LARGEST_FILE_HELD, _BYTES_AT_ONCE = 32 * 2**20, 2**18
NO_PTS = -(2**63)
_LONGEST_STEP = 100
"""In median steps between packets. A longer step is a jump of the clock, as at a splice."""
_STATED_RATE_TOLERANCE = Fraction(1, 10)
_SPLICED_FORMATS = ("mpegts", "mpeg")
_STEPS_THAT_SET_THE_PACE = 9


@dataclass(eq=False)
class Index:
    """The packets in file order. Roles are only known if `objection` is None."""

    pts: Integers
    dts: Integers
    sizes: Integers
    shown: NDArray[np.bool_]
    """False for packets that an edit list hides."""
    clean_keyframes: FrameNumbers
    """The pts of keyframes that both bitstream and container mark. Empty if the pts are unsound."""
    last_duration: int
    roles: NDArray[np.uint8]
    syntax: Syntax
    first_keyframe: int = 0
    """The first keyframe's place, or that of an earlier malformed packet that may have been one."""
    damage: str | None = None
    objection: str | None = None
    """Why the video must be decoded from start to end."""
    packets_are_frames: bool = True
    held: list[Packet] = field(default_factory=list, repr=False)
    """Every packet of a small file, so that it is read once."""
    is_listed: bool = False
    """Whether this is the container's own index, in which all but keyframes count as references."""

    def timeline_of(self, pts: Integers, container: Container) -> Timeline:
        """The timeline of frames with these timestamps, or a regular one if they are unsound."""
        keyframes = np.flatnonzero(np.isin(pts, self.clean_keyframes, kind="sort"))
        duration, time_base = self.last_duration, container.time_base
        if is_sound(pts := _spliced(pts, duration, container)):
            ticks = pts - pts[0]
            if duration <= 0:
                duration = ticks[-1] - ticks[-2] if len(pts) > 1 else _stated_duration(container)
            timeline = Timeline(ticks, time_base, int(ticks[-1]) + int(duration), time_base)
        else:
            packets = max(int(self.shown[self.first_keyframe :].sum()), len(pts))
            frames_a_packet = Fraction(len(pts), len(pts) if self.packets_are_frames else packets)
            rate = _average_rate(container, self.dts, frames_a_packet)
            timeline = Timeline.regular(len(pts), rate, time_base)
        return replace(timeline, keyframes=keyframes)


def _classify(packet: Packet, syntax: Syntax, extradata: bytes) -> tuple[Role, int]:
    if packet.is_corrupt:
        raise Unplannable("a packet is corrupt")
    is_new = has_side_data(packet, "new_extradata")
    if is_new and bytes(packet.get_sidedata("new_extradata")) != extradata:
        raise Unplannable("the codec header changes")
    return syntax.classify(bytes(packet), packet.is_keyframe)


def index_video(container: Container, tick: Tick) -> Index:
    container.require_convertible()
    # Packets get their roles and layers until the first fault that rules out planning.
    syntax, classes, fault = Syntax(), bytearray(), None
    try:
        syntax = syntax_of(container.codec, container.extradata)
        if container.format == "avi":
            raise Unplannable("AVI has no timestamps")
    except Unplannable as error:
        fault = _without_traceback(error)
    facts, held, clean = array("q"), [], []
    for packet in container.packets(_BYTES_AT_ONCE):
        tick()
        try:
            classes.extend(() if fault else _classify(packet, syntax, container.extradata))
        except Unplannable as error:
            fault = _without_traceback(error)
        if packet.is_keyframe and syntax.is_start(bytes(packet)):
            clean.append(len(facts) // 8)
        pts, dts = packet.pts, packet.dts
        stamps = NO_PTS if pts is None else pts, NO_PTS if dts is None else dts
        flags = packet.is_discard, packet.is_keyframe, packet.is_corrupt
        facts.extend((*stamps, packet.size, packet.duration or 0, packet.pos or 0, *flags))
        if container.size <= _LARGEST_FILE_HELD:
            held.append(packet)
    pts, dts, sizes, durations, positions, *flag_columns = np.array(facts).reshape(-1, 8).T
    hidden, keyframes, corrupt = (column.astype(bool) for column in flag_columns)
    if hidden.all():
        raise container.unusable(container.damage or "its video stream has no frames")

    roles, layers = np.array(classes, np.uint8).reshape(-1, 2).T.copy()
    roles[(roles == Role.DISPOSABLE) & (layers < layers.max(initial=0))] = Role.REFERENCE
    furthest = positions.argmax()
    span = int(positions[0]), int(positions[furthest] + sizes[furthest])
    demuxed = Demuxed(len(pts), int(pts.max()), int(dts.max()), *span)
    damage = container.damage or incompleteness(container, demuxed)
    for place in np.flatnonzero(corrupt).tolist():
        if not damage and not _is_join(container, pts, keyframes, place):
            damage = CUT_SHORT if place == len(pts) - 1 else "a packet is corrupt"
    damage = damage or (HOLE if has_hole(container, demuxed, tick) else None)
    objection = str(fault or "") or damage
    objection = objection or timing_objection(container, syntax, pts, ~hidden, keyframes, roles)
    first_keyframe = int(np.argmax(keyframes))
    if isinstance(fault, Malformed):
        first_keyframe = min(first_keyframe, len(roles))
    # Keyframes that an MP4's index lacks are left out, so that both kinds of index agree.
    if container.format == "mov" and len(entries := container.stream.index_entries) == len(pts):
        clean = [place for place in clean if entries[place].is_keyframe]
    last = np.flatnonzero(~hidden)[np.argmax(pts[~hidden])]
    return Index(
        pts=pts,
        dts=dts,
        sizes=sizes,
        shown=~hidden,
        first_keyframe=first_keyframe,
        clean_keyframes=pts[clean] if is_sound(np.sort(pts)) else pts[:0],
        last_duration=int(durations[last]),
        damage=damage,
        roles=roles,
        syntax=syntax,
        objection=objection,
        packets_are_frames=not isinstance(fault, NotOneFrameAPacket),
        held=[] if objection else held,
    )


def _is_join(container: Container, pts: Integers, keyframes: NDArray[np.bool_], place: int) -> bool:
    """Whether a packet is flagged as corrupt only because two transport streams join there."""
    following = place + 1 + np.flatnonzero(keyframes[place + 1 : place + 3])
    if not len(following):
        return False
    before, keyframe = np.sort(pts[max(place - 32, 0) : following[0]]), pts[following[0]]
    steps = np.diff([*before[-16:], keyframe])
    is_new_clock = keyframe <= before[-1] or _clock_jumps(steps[-1:], container).any()
    return bool(is_new_clock or steps.max() <= 1.5 * np.median(steps))


def _without_traceback(error: Unplannable) -> Unplannable:
    """A kept traceback would hold the callers' videos and clips until Python collects garbage."""
    return type(error)(*error.args)


def timing_objection(
    container: Container,
    syntax: Syntax,
    pts: Integers,
    shown: NDArray[np.bool_],
    keyframes: NDArray[np.bool_],
    roles: NDArray[np.uint8],
) -> str | None:
    if not is_sound(np.sort(pts)):
        return "timestamps are missing or repeated"
    if (pts < np.maximum.accumulate(pts))[keyframes | (roles == Role.START)].any():
        return "a keyframe is shown before an earlier packet"
    if roles[0] != Role.START or pts[shown].min() < pts[0]:
        return "it does not begin with a clean keyframe"
    if syntax.may_reorder and is_sound(pts) and container.has_b_frames():
        return "it has B-frames but its timestamps are in packet order"
    return None


def is_sound(pts: Integers) -> bool:
    return bool(pts[0] != NO_PTS and (pts[1:] > pts[:-1]).all())


def _clock_jumps(steps: Integers, container: Container, duration: int = 0) -> NDArray[np.bool_]:
    """Which steps between frames are splices, at which an MPEG stream's clock starts anew."""
    is_far = abs(steps - duration) > float(LONG_GAP_SECONDS / container.time_base)
    return is_far & (container.format in _SPLICED_FORMATS)


def _spliced(pts: Integers, duration: int, container: Container) -> Integers:
    """The timestamps with each jump of the clock closed up to one frame's time."""
    steps = np.diff(pts)
    duration = duration if duration > 0 else _stated_duration(container)
    jumps = _clock_jumps(steps, container, duration)
    if not jumps.any() or (pts == NO_PTS).any():
        return pts
    for place in np.flatnonzero(jumps).tolist():
        before = np.sort(steps[max(place - _STEPS_THAT_SET_THE_PACE, 0) : place])
        steps[place] = before[(len(before) - 1) // 2] if place else duration
    return np.concatenate([[0], np.cumsum(steps)])


def _average_rate(container: Container, dts: Integers, frames_a_packet: Fraction) -> Fraction:
    """A stated rate that fits the timestamps, or else the measured one.

    Headers often state the rate of the clock in place of the frame rate.
    """
    stamped = np.flatnonzero(dts != NO_PTS)
    ticks, packets = np.diff(dts[stamped]), np.diff(stamped)
    steps = ticks / packets
    if container.is_raw or not (steps > 0).any():
        return container.rates[0]
    is_even = (steps >= 0) & (steps <= _LONGEST_STEP * np.median(steps[steps > 0]))
    is_even &= ~_clock_jumps(ticks, container, int(np.median(ticks[ticks > 0])))
    seconds = int(ticks[is_even].sum()) * container.time_base
    measured = int(packets[is_even].sum()) * frames_a_packet / seconds
    close = (rate for rate in container.rates if abs(rate / measured - 1) <= _STATED_RATE_TOLERANCE)
    return next(close, measured)


def _stated_duration(container: Container) -> int:
    return max(round(1 / (container.rates[0] * container.time_base)), 1)
