"""Reads a long MP4 through its own index, so that only the needed packets are fetched.

vidpack parses the sample tables itself, since FFmpeg's index lacks the times at which pictures are
shown, and is too slow to go through. The tables must agree with FFmpeg's reading of them, each
keyframe's first bytes must show that it is one, and each packet is classified as it is read.
"""

import contextlib
import itertools
import struct
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from vidpack.decode.bitstream import Unplannable
from vidpack.decode.container import Container, Packet, packet_of
from vidpack.decode.index import Index, timing_objection
from vidpack.decode.plan import PacketPlan
from vidpack.decode.syntax import Role, Syntax, syntax_of
from vidpack.file import File, Span, Tick
from vidpack.recipe.timeline import Integers
from vidpack.storage.ranges import join_ranges

_LARGEST_BOX = 2**28
_MOST_SAMPLES = 2**26
_LONGEST_OFFSET = 2**28
"""FFmpeg treats a longer offset between dts and pts as corrupt."""
_DURATION, _SIZE, _FLAGS, _OFFSET = 0x100, 0x200, 0x400, 0x800
_FEWEST_PACKETS, _FEWEST_BYTES = 1500, 2 * 2**20
# VP8 gives its hidden frames packets of their own, which no index tells from frames.
_CODECS = ("h264", "hevc", "vp9", "av1")
_PACKETS_COMPARED, _MOST_PACKETS_AFTER_A_SEEK = 4, 64
_HEAD_BYTES = 1024
_WIDEST_GAP_BETWEEN_HEADS, _WIDEST_GAP_BETWEEN_PACKETS = 2**12, 2**16
_MOST_BYTES_A_READ, _MOST_BYTES_AHEAD = 4 * 2**20, 32 * 2**20
_HEVC_ENDS = (b"\x02\x48\x01", b"\x02\x4a\x01")
"""The last bytes of a packet that ends a sequence or the stream."""

Entries = Any
"""FFmpeg's index: each packet's position, size, dts and flags."""


class Samples(NamedTuple):
    """A track's packets in file order, before the edit list has shifted or dropped any."""

    dts: Integers
    pts: Integers
    sizes: Integers


class _Run(NamedTuple):
    start: int | None
    """None if it follows on from the run before."""
    durations: Integers
    offsets: Integers
    sizes: Integers


def _read_samples(container: Container, tick: Tick) -> Samples:
    """Raises Unplannable unless the tables are whole and plain."""
    try:
        runs = list(_runs(container, tick))
    except (struct.error, ValueError, IndexError):
        raise Unplannable("its index is corrupt") from None
    starts, end = [], 0
    for run in runs:
        times = np.cumsum(np.append(end if run.start is None else run.start, run.durations))
        starts.append(times[:-1])
        end = times[-1]
    dts = np.concatenate(starts)
    offsets = np.concatenate([run.offsets for run in runs])
    sizes = np.concatenate([run.sizes for run in runs])
    if not (np.diff(dts) > 0).all() or (sizes <= 0).any() or (abs(offsets) > _LONGEST_OFFSET).any():
        raise Unplannable("its index lists impossible packets")
    if len(runs) > 1 and len(sizes) != len(container.stream.index_entries):
        # Where a `sidx` lists fragments, FFmpeg reads each only when it gets there.
        raise Unplannable("FFmpeg lists only some of its fragments")
    return Samples(dts, dts + offsets, sizes)


def _runs(container: Container, tick: Tick) -> Iterator[_Run]:
    read, track = container.reader.read_at, container.stream.id
    bodies: dict[bytes, list[bytes]] = {b"moov": [], b"moof": []}
    for kind, start, stop in _boxes(read, container.size):
        tick()
        if kind in bodies:
            _require(stop - start <= _LARGEST_BOX)
            bodies[kind].append(read(start, stop - start))
    (movie,) = bodies[b"moov"]
    (own,) = (each for each in _find(movie, b"trak") if _track_id(each) == track)
    (tables,) = _find(own, b"mdia", b"minf", b"stbl")
    first = _header_run(tables)
    # Several edits may hide or repeat any packet, and FFmpeg ends an edit before the fragments.
    most_edits = 0 if len(first.sizes) and bodies[b"moof"] else 1
    _require(sum(_edits(each) for each in _find(own, b"edts", b"elst")) <= most_edits)
    yield first
    defaults = {_word(each, 4): each for each in _find(movie, b"mvex", b"trex")}
    for fragment in bodies[b"moof"]:
        tick()
        for part in _find(fragment, b"traf"):
            (header,) = _find(part, b"tfhd")
            if _word(header, 4) == track:
                yield from _fragment_runs(part, header, defaults.get(track, b""))


def _header_run(tables: bytes) -> _Run:
    (descriptions,), (sizes,), (durations,) = (
        _find(tables, kind) for kind in (b"stsd", b"stsz", b"stts")
    )
    size, count = struct.unpack_from(">4xII", sizes)
    _require(_word(descriptions, 4) == 1 and count <= _MOST_SAMPLES)
    offsets = [_expanded(each, count) for each in _find(tables, b"ctts")]
    _require(len(offsets) <= 1)
    return _Run(
        None,
        _expanded(durations, count),
        offsets[0] if offsets else np.zeros(count, np.int64),
        np.full(count, size) if size else _numbers(sizes, 12, count, 1)[:, 0],
    )


def _fragment_runs(part: bytes, header: bytes, defaults: bytes) -> Iterator[_Run]:
    usual = {_DURATION: _word(defaults, 12), _SIZE: _word(defaults, 16), _OFFSET: 0}
    flags = _word(header, 0)
    position = 8 + 8 * (flags & 1) + 2 * (flags & 2)
    for flag, field in ((0x8, _DURATION), (0x10, _SIZE)):
        if flags & flag:
            usual[field], position = _word(header, position), position + 4
    stated = (struct.unpack_from(">4xq" if at[0] else ">4xI", at) for at in _find(part, b"tfdt"))
    (start,) = next(stated, (None,))
    for run in _find(part, b"trun"):
        flags, count = struct.unpack_from(">II", run)
        _require(count <= _MOST_SAMPLES)
        fields = [field for field in (_DURATION, _SIZE, _FLAGS, _OFFSET) if flags & field]
        listed = _numbers(run, 8 + 4 * (flags & 1) + (flags & 4), count, len(fields))
        columns = {field: np.full(count, value) for field, value in usual.items()}
        columns |= dict(zip(fields, listed.T, strict=True))
        yield _Run(start, columns[_DURATION], columns[_OFFSET], columns[_SIZE])
        start = None


def _expanded(table: bytes, count: int) -> Integers:
    repeats, values = _numbers(table, 8, _word(table, 4), 2).T
    _require(repeats.sum() == count)
    return np.repeat(values, repeats)


def _edits(table: bytes) -> int:
    """Counts the edits, except for empty ones at the start, which only delay the track."""
    layout = struct.Struct(">8xq4x" if table[0] else ">4xi4x")
    listed = table[8 : 8 + _word(table, 4) * layout.size]
    return len(list(itertools.dropwhile(lambda edit: edit == (-1,), layout.iter_unpack(listed))))


def _track_id(track: bytes) -> int:
    (header,) = _find(track, b"tkhd")
    return _word(header, 20 if header[0] else 12)


def _boxes(read: Callable[[int, int], bytes], size: int) -> Iterator[tuple[bytes, int, int]]:
    """Each box's kind, and where its body begins and ends."""
    position = 0
    while position + 8 <= size:
        header = read(position, 16)
        (length, kind), start = struct.unpack_from(">I4s", header), position + 8
        if length == 1:
            (length,), start = struct.unpack_from(">8xQ", header), start + 8
        position = position + length if length else size
        _require(start <= position <= size)
        yield kind, start, position


def _find(body: bytes, kind: bytes, *within: bytes) -> list[bytes]:
    boxes = _boxes(lambda start, count: body[start : start + count], len(body))
    found = [body[start:stop] for each, start, stop in boxes if each == kind]
    return [inner for each in found for inner in _find(each, *within)] if within else found


def _numbers(body: bytes, start: int, rows: int, columns: int) -> Integers:
    return np.frombuffer(body, ">i4", rows * columns, start).reshape(rows, columns).astype(np.int64)


def _word(body: bytes, start: int) -> int:
    return int(struct.unpack_from(">I", body, start)[0])


def _require(condition: bool) -> None:
    if not condition:
        raise Unplannable("its index is not a plain one")


def is_long_mp4(container: Container) -> bool:
    return (
        container.format == "mov"
        and container.codec in _CODECS
        and container.size >= _FEWEST_BYTES
        and len(container.stream.index_entries) >= _FEWEST_PACKETS
    )


def is_short_mp4(container: Container) -> bool:
    return (
        container.format == "mov"
        and container.codec in _CODECS
        and len(container.stream.index_entries) < _FEWEST_PACKETS
    )


def listed_positions(container: Container, index: Index) -> Integers | None:
    """Where each packet starts. None unless the container lists all that demuxing gave."""
    listed = [(entry.pos, entry.size) for entry in container.stream.index_entries]
    positions, sizes = np.array(listed, np.int64).reshape(-1, 2).T
    return positions if np.array_equal(sizes, index.sizes) else None


def listed_index(container: Container, tick: Tick) -> Index:
    """Raises Unplannable if the file must be demuxed, which then needs a fresh container."""
    container.require_convertible()
    entries = container.stream.index_entries
    syntax = syntax_of(container.codec, container.extradata)
    samples = _kept(_read_samples(container, tick), entries)
    keyframes = _keyframe_places(entries, samples)
    shown = _shown(entries, samples.pts)
    last = int(np.flatnonzero(shown)[samples.pts[shown].argmax()])
    first_packet, last_packet = _ends(container, samples, last)
    if container.damage or entries[-1].pos + entries[-1].size > container.size:
        raise Unplannable("it is damaged")

    roles = np.full(len(shown), Role.REFERENCE, np.uint8)
    roles[0], _ = syntax.classify(bytes(first_packet), first_packet.is_keyframe)
    clean = _clean_keyframes(container, syntax, keyframes, tick)
    roles[clean] = Role.START
    pts = samples.pts + (first_packet.pts - samples.pts[0])
    if container.codec == "hevc":
        # After a sequence ends, decoders drop the leading pictures of the next keyframe.
        led = [at for at in clean if 0 < at < len(pts) - 1 and pts[at + 1] < pts[at]]
        ends = (Span(entries[at - 1].pos + entries[at - 1].size - 3, 3) for at in led)
        if set(_read(container.file, ends, _WIDEST_GAP_BETWEEN_HEADS)) & set(_HEVC_ENDS):
            raise Unplannable("it is spliced")
    if objection := timing_objection(container, syntax, pts, shown, roles == Role.START, roles):
        raise Unplannable(objection)
    return Index(
        pts=pts,
        dts=samples.dts,
        sizes=samples.sizes,
        shown=shown,
        clean_keyframes=pts[clean],
        last_duration=last_packet.duration or 0,
        roles=roles,
        syntax=syntax,
        is_listed=True,
    )


def _kept(samples: Samples, entries: Entries) -> Samples:
    """The samples that FFmpeg lists, found by their sizes. It drops GOPs outside an edit."""
    count, spare = len(entries), len(samples.sizes) - len(entries)
    firsts = np.arange(spare + 1)
    for place in range(0, count, max(count // 16, 1)):
        firsts = firsts[samples.sizes[firsts + place] == entries[place].size]
    if len(firsts) != 1:
        raise Unplannable("FFmpeg lists other packets")
    return Samples(*(column[firsts[0] : firsts[0] + count] for column in samples))


def _keyframe_places(entries: Entries, samples: Samples) -> list[int]:
    places: list[int] = []
    origin = entries[0].timestamp
    place = entries.search_timestamp(origin, backward=False)
    while place > (places[-1] if places else -1):
        places.append(place)
        place = entries.search_timestamp(entries[place].timestamp + 1, backward=False)
    compared = [*places, len(entries) - 1]
    found = [(entry.timestamp - origin, entry.size) for entry in map(entries.__getitem__, compared)]
    expected = np.stack([samples.dts[compared] - samples.dts[0], samples.sizes[compared]], axis=1)
    if place >= 0 or not np.array_equal(found, expected):
        raise Unplannable("FFmpeg times its packets otherwise")
    return places


def _shown(entries: Entries, pts: Integers) -> NDArray[np.bool_]:
    """Which packets are shown. A single edit can hide only the earliest and latest pictures."""
    shown, order = np.ones(len(pts), bool), np.argsort(pts, kind="stable")
    for places in (order, order[::-1]):
        hidden = itertools.takewhile(lambda place: entries[place].is_discard, map(int, places))
        shown[list(hidden)] = False
    if not shown.any():
        raise Unplannable("its edit list hides every frame")
    return shown


def _ends(container: Container, samples: Samples, last: int) -> tuple[Packet, Packet]:
    """The first packet and the one shown last, which FFmpeg must time as the tables do."""
    entries = container.stream.index_entries
    with contextlib.closing(container.packets()) as packets:
        found = dict(enumerate(itertools.islice(packets, _PACKETS_COMPARED)))
    if last not in found:
        try:
            container.seek(entries[max(last - 2, 0)].timestamp, to_any_packet=True)
        except av.FFmpegError:
            raise Unplannable("it can't be sought in") from None
        with contextlib.closing(container.packets()) as packets:
            following = itertools.islice(packets, _MOST_PACKETS_AFTER_A_SEEK)
            found[last] = next((each for each in following if each.pos == entries[last].pos), None)
    if 0 not in found or any(each is None or each.pts is None for each in found.values()):
        raise Unplannable("a packet is not where its index says")
    shifts = {packet.pts - samples.pts[place] for place, packet in found.items()}
    if len(shifts) > 1 or any(each.size != samples.sizes[place] for place, each in found.items()):
        raise Unplannable("its packets are not what its index says")
    return found[0], found[last]


def _clean_keyframes(
    container: Container, syntax: Syntax, places: list[int], tick: Tick
) -> list[int]:
    """Those of `places` at which decoding can start.

    Raises Unplannable if the parameter sets change, because later GOPs need not repeat them.
    """
    entries = [container.stream.index_entries[place] for place in places]
    spans = (Span(entry.pos, min(entry.size, _HEAD_BYTES)) for entry in entries)
    clean = []
    with contextlib.closing(_read(container.file, spans, _WIDEST_GAP_BETWEEN_HEADS)) as heads:
        for place, entry, head in zip(places, entries, heads, strict=True):
            tick()
            while (is_start := syntax.is_start(head)) is None:
                longer = container.reader.read_at(entry.pos, min(16 * len(head), entry.size))
                if len(longer) <= len(head):
                    raise Unplannable("a keyframe holds no picture")
                head = longer
            syntax.note_head(head)
            clean += [place] * is_start
    return clean


def listed_packets(
    container: Container, plan: PacketPlan, tick: Tick
) -> Generator[Packet | None, None, None]:
    """Yields the plan's packets, with None for each that turns out not to be needed."""
    entries = container.stream.index_entries

    def spans() -> Iterator[Span]:
        for place, size in zip(plan.places.tolist(), plan.sizes.tolist(), strict=True):
            if place >= len(entries) or (entry := entries[place]).size != size:
                raise Unplannable("a packet was not found again")
            yield Span(entry.pos, size)

    return packets_at(container.file, spans(), plan, tick)


def packets_at(
    file: File, spans: Iterable[Span], plan: PacketPlan, tick: Tick
) -> Generator[Packet | None, None, None]:
    """As `listed_packets`, given where each of the plan's packets lies."""
    syntax = plan.syntax
    was_uniform, starts = syntax.is_uniform, set(plan.run_starts)
    steps = enumerate(zip(plan.pts.tolist(), plan.frames.tolist(), strict=True))
    with contextlib.closing(_read(file, spans, _WIDEST_GAP_BETWEEN_PACKETS)) as read:
        for (step, (pts, frame)), data in zip(steps, read, strict=True):
            tick()
            role, layer = syntax.classify(data, step in starts)
            if layer > syntax.top_layer or syntax.is_uniform != was_uniform:
                raise Unplannable("a packet is not what its keyframe announced")
            is_needed = frame >= 0 or role != Role.DISPOSABLE or layer < syntax.top_layer
            yield packet_of(data, pts) if is_needed else None


def _read(file: File, spans: Iterable[Span], widest_gap: int) -> Generator[bytes, None, None]:
    """Yields each span's bytes. Nearby spans share a read, and reads are requested in batches."""
    groups = join_ranges(spans, widest_gap, _MOST_BYTES_A_READ)
    while True:
        batch, wholes, size = [], [], 0
        while size < _MOST_BYTES_AHEAD and (group := next(groups, None)):
            batch.append(group)
            wholes.append(Span(group[0].start, group[-1].stop - group[0].start))
            size += wholes[-1].size
        if not batch:
            return
        if not all(0 <= whole.start < 2**62 for whole in wholes):
            raise Unplannable("a packet lies outside it")
        with contextlib.closing(file.read_spans(wholes)) as blocks:
            for whole, group, block in zip(wholes, batch, blocks, strict=True):
                if len(block) < whole.size:
                    raise Unplannable("a packet lies beyond its end")
                for start, count in group:
                    yield block[start - whole.start : start - whole.start + count]
