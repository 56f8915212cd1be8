"""The `Video` seam, and its usual implementation: a file in a container format.

PyAV and Pillow are slow to import, and a run with nothing to do needs neither. So every
implementation imports its decoder in the method that uses it.
"""

import contextlib
import io
import os
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, BinaryIO, ClassVar, cast

from vidpack.decode import Frames, StatedLength
from vidpack.decode.bitstream import Unplannable
from vidpack.errors import VideoAccessError
from vidpack.file import File, Handle, Span, Stamp, Tick
from vidpack.transform.picture import Picture

if TYPE_CHECKING:
    from vidpack.decode.decoding import Decoding
    from vidpack.decode.video import PlanReader
Reading = contextlib.AbstractContextManager[None]
"""Entered around every call that may wait for storage."""

UNWATCHED: Reading = contextlib.nullcontext()


@dataclass(frozen=True)
class Video(Handle):
    """Something that can be stamped, fingerprinted and opened as `Frames`."""

    may_use_nvdec: ClassVar[bool] = False
    is_rate_assumed: ClassVar[bool] = False
    """Whether its frame rate comes from --frame-rate, and not from the video."""
    states_its_length: ClassVar[bool] = True
    """False if a copy that lacks its last frames looks as sound as a whole one."""
    copies_share_fingerprint: ClassVar[bool] = True
    """False if the fingerprint depends on file times, so that a copy has another."""

    reading: Reading = field(default=UNWATCHED, kw_only=True, compare=False, repr=False)
    """An implementation enters this whenever it may wait for storage."""

    def watched(self, reading: Reading) -> "Video":
        """The same video, with its reads shown to a watchdog."""
        return replace(self, reading=reading)

    @property
    def frame_labels(self) -> Sequence[int]:
        """The number that label files give each frame. Empty if they count 0, 1, 2 and so on."""
        return ()

    @abstractmethod
    def open(self, decoding: "Decoding") -> contextlib.AbstractContextManager[Frames]:
        """Errors of reading and decoding, also inside the block, are raised as VideoError."""

    def open_for_plans(
        self, decoding: "Decoding"
    ) -> contextlib.AbstractContextManager["PlanReader"]:
        """Opens it without indexing it, to follow plans that `Frames.planner` made earlier."""
        raise Unplannable("it has no packets")

    def stated_length(self) -> StatedLength | None:
        """What its header claims, for a video whose frames are costly to count."""
        return None

    def previews(self, decoding: "Decoding") -> Iterator[Picture]:
        """A few pictures from across the video, each valid until the next is asked for."""
        with self.open(decoding) as frames:
            yield from frames.previews()

    def partial_fingerprint(self, size: int) -> str | None:
        """A fingerprint that reads little. By default it is the full one."""
        return self.fingerprint()

    def content_digest(self) -> str | None:
        """A digest that every exact copy shares, whatever its name and times."""
        return self.fingerprint()


@dataclass(frozen=True)
class VideoFile(Video):
    """A video that FFmpeg demuxes from the bytes of any `File`."""

    may_use_nvdec = True

    file: File

    @property
    def _watched(self) -> File:
        return watched(self.file, self.reading)

    def __str__(self) -> str:
        return str(self.file)

    def stamp(self, *, uncached: bool = False) -> Stamp:
        return self._watched.stamp(uncached=uncached)

    def fingerprint(self, tick: Tick = lambda: None) -> str | None:
        return self._watched.fingerprint(tick)

    def partial_fingerprint(self, size: int) -> str:
        return self._watched.partial_fingerprint(size)

    def shows_same_bytes(self, stamp: Stamp, earlier: Stamp) -> bool:
        return self.file.shows_same_bytes(stamp, earlier)

    def arrival_time(self) -> float:
        return self.file.arrival_time()

    def explain(self, error: OSError) -> VideoAccessError:
        return self._watched.explain(error)

    @contextlib.contextmanager
    def open(self, decoding: "Decoding") -> Iterator[Frames]:
        from vidpack.decode.access import video_errors
        from vidpack.decode.container import opened
        from vidpack.decode.outlined import OutlinedFrames
        from vidpack.decode.video import VideoFrames

        with video_errors(self._watched):
            if outlined := OutlinedFrames.open(self._watched, decoding):
                yield outlined
                return
        with opened(self._watched) as container:
            yield VideoFrames(container, decoding)

    @contextlib.contextmanager
    def open_for_plans(self, decoding: "Decoding") -> Iterator["PlanReader"]:
        from vidpack.decode.container import opened
        from vidpack.decode.video import PlanReader

        with opened(self._watched) as container:
            yield PlanReader(container, decoding)

    def stated_length(self) -> StatedLength:
        from vidpack.decode.container import opened

        with opened(self._watched) as container:
            seconds = container.header_seconds or 0
            return StatedLength(seconds, container.rates[0], container.time_base)

    def previews(self, decoding: "Decoding") -> Iterator[Picture]:
        from vidpack.decode.software import spread_keyframes

        return spread_keyframes(self._watched)


def watched(file: File, reading: Reading) -> File:
    """Shows a watchdog when the file is read, so that it can tell stalled storage from a hang."""
    return file if reading is UNWATCHED else _WatchedFile(file, reading)


class _WatchedFile(File):
    def __init__(self, file: File, reading: Reading) -> None:
        self._file, self._reading = file, reading

    def __str__(self) -> str:
        return str(self._file)

    def open(self) -> BinaryIO:
        with self._reading:
            return cast(BinaryIO, _WatchedStream(self._file.open(), self._reading))

    def fetch_ahead(self) -> None:
        self._file.fetch_ahead()

    def read_spans(self, spans: Sequence[Span]) -> Generator[bytes, None, None]:
        with self._reading:
            blocks = self._file.read_spans(spans)
        with contextlib.closing(blocks):
            for _ in spans:
                with self._reading:
                    block = next(blocks)
                yield block

    def stamp(self, *, uncached: bool = False) -> Stamp:
        with self._reading:
            return self._file.stamp(uncached=uncached)

    def explain(self, error: OSError) -> VideoAccessError:
        with self._reading:
            return self._file.explain(error)


class _WatchedStream(io.RawIOBase):
    def __init__(self, stream: BinaryIO, reading: Reading) -> None:
        self._stream, self._reading = stream, reading

    def read(self, count: int = -1) -> bytes:
        with self._reading:
            return self._stream.read(count)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self._reading:
            return self._stream.seek(offset, whence)

    def close(self) -> None:
        with self._reading:
            self._stream.close()
