"""What opening a short MP4 found out. With it, a later visit reads only the packets it needs."""

import pickle
import zlib
from dataclasses import replace
from typing import NamedTuple

from vidpack.decode.access import Reader
from vidpack.decode.index import Index
from vidpack.file import UNREACHABLE, File, Stamp
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.timeline import Integers, Timeline

Version = tuple[Stamp, int]


class Outline(NamedTuple):
    version: Version
    codec: str
    packets: Index
    positions: Integers
    """Where each packet starts in the file."""
    timeline: Timeline
    first_format: PictureFormat | None
    """Known once the video has been offered to NVDEC."""

    def packed(self) -> bytes:
        packets = replace(self.packets, held=[], is_listed=True)
        # `replace` leaves out what the timeline has cached.
        own = self._replace(packets=packets, timeline=replace(self.timeline))
        # Packets mostly follow each other, so these differences compress far better.
        own = own._replace(positions=self.positions - packets.sizes.cumsum() + packets.sizes)
        data = pickle.dumps(own, pickle.HIGHEST_PROTOCOL)
        return zlib.compress(data, 1)


def version_of(file: File, reader: Reader) -> Version | None:
    """The first bytes count too, since the file may have been replaced after it was opened."""
    stamp = file.stamp()
    return None if stamp == UNREACHABLE else (stamp, zlib.crc32(reader.head))


def unpack_outline(packed: bytes, version: Version) -> Outline | None:
    """None if the file has changed since."""
    outline: Outline = pickle.loads(zlib.decompress(packed))
    if outline.version != version:
        return None
    sizes = outline.packets.sizes
    return outline._replace(positions=outline.positions + sizes.cumsum() - sizes)
