"""Stretches lost from the middle of a file, as an unfinished download leaves them.

Demuxers pass over these without an error. Dropped frames leave the same gap in time, so the proof
is in the container's own structure.
"""

from vidpack.decode.asf import asf_layout, is_blank
from vidpack.decode.completeness import Demuxed
from vidpack.decode.container import Container, Tick

HOLE = "a part of its middle is missing"

_SCAN_BYTES = 4 * 2**20
# The longest kind of transport packet. Each has a sync byte, so no sound stream has so many zeros.
_TS_ZEROS = bytes(204)


def has_hole(container: Container, found: Demuxed, tick: Tick) -> bool:
    if container.format == "avi":
        return _avi_has_hole(container, found)
    if container.format == "mpegts":
        return _ts_has_hole(container, found, tick)
    return container.format == "asf" and _asf_has_hole(container, tick)


def _avi_has_hole(container: Container, found: Demuxed) -> bool:
    """The header counts dropped frames too, and the index does not; both must promise more."""
    stream = container.stream
    return len(stream.index_entries) > found.packets and stream.frames > found.latest_dts + 1


def _ts_has_hole(container: Container, found: Demuxed, tick: Tick) -> bool:
    """Only among the video's packets: recorders put padding and notes around them."""
    with container.path.open("rb") as file:
        for start in range(found.start, found.end, _SCAN_BYTES):
            tick()
            file.seek(start)
            if _TS_ZEROS in file.read(min(_SCAN_BYTES + len(_TS_ZEROS), found.end - start)):
                return True
    return False


def _asf_has_hole(container: Container, tick: Tick) -> bool:
    with container.path.open("rb") as file:
        layout = asf_layout(file, container.size)
        for packet in layout.packets if layout else ():
            tick()
            if is_blank(file, packet):
                return True
    return False
