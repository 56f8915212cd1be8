"""Stretches lost from the middle of a file, as an unfinished download leaves them.

Demuxers pass over these without an error. Dropped frames leave the same gap in time, so the proof
is in the container's own structure.
"""

import functools
import os

from vidpack.decode.completeness import asf_packets
from vidpack.decode.container import Container, Tick
from vidpack.recipe.timeline import Numbers

HOLE = "a part of its middle is missing"

_SCAN_BYTES = 4 * 2**20
# The longest kind of transport packet. Each has a sync byte, so no sound stream has so many zeros.
_TS_ZEROS = bytes(204)
_ASF_PACKET_START_BYTES = 16


def has_hole(container: Container, dts: Numbers, tick: Tick) -> bool:
    if container.format == "avi":
        return _avi_has_hole(container, dts)
    if container.format == "mpegts":
        return _ts_has_hole(container, tick)
    return container.format == "asf" and _asf_has_hole(container, tick)


def _avi_has_hole(container: Container, dts: Numbers) -> bool:
    """The header counts dropped frames too, and the index does not; both must promise more."""
    stream = container.stream
    return len(stream.index_entries) > len(dts) and stream.frames > dts.max() + 1


def _ts_has_hole(container: Container, tick: Tick) -> bool:
    with container.path.open("rb") as file:
        kept = b""
        for block in iter(functools.partial(file.read, _SCAN_BYTES), b""):
            tick()
            data = kept + block
            # Zeros at the very end may be padding.
            if _TS_ZEROS in data.rstrip(b"\0"):
                return True
            kept = data[-len(_TS_ZEROS) :]
    return False


def _asf_has_hole(container: Container, tick: Tick) -> bool:
    with container.path.open("rb") as file:
        for start in asf_packets(container):
            tick()
            if not any(os.pread(file.fileno(), _ASF_PACKET_START_BYTES, start)):
                return True
    return False
