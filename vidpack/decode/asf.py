"""Where the header of an ASF (WMV) file says that its packets lie."""

from typing import BinaryIO, NamedTuple
from uuid import UUID

_DATA = UUID("75b22636-668e-11cf-a6d9-00aa0062ce6c").bytes_le
_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_DATA_HEADER_BYTES = 50
_MOST_HEADER_BYTES = 2**20
_PACKET_START_BYTES = 16


class AsfLayout(NamedTuple):
    end: int
    packets: range
    """Their starts. Empty if the header's figures disagree."""


def asf_layout(file: BinaryIO, file_size: int) -> AsfLayout | None:
    """None for a live capture, which states no size."""
    header_bytes = min(_number(file.read(24)[16:]), file_size)
    _, _, properties = file.read(min(header_bytes, _MOST_HEADER_BYTES)).partition(_PROPERTIES)
    file.seek(header_bytes)
    data = file.read(_DATA_HEADER_BYTES)
    first, end = header_bytes + _DATA_HEADER_BYTES, header_bytes + _number(data[16:24])
    count, packet_bytes = _number(data[40:48]), _number(properties[76:80])
    if not data.startswith(_DATA) or not count or end <= first:
        return None
    agrees = count * packet_bytes == end - first
    return AsfLayout(end, range(first, end, packet_bytes) if agrees else range(0))


def is_blank(file: BinaryIO, packet: int) -> bool:
    file.seek(packet)
    return not any(file.read(_PACKET_START_BYTES))


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")
