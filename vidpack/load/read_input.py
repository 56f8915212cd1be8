"""The video that `vidpack.read` is given: a path, a URL, bytes or an open file."""

import contextlib
import inspect
import io
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, BinaryIO

from vidpack.dataset.ledger import Origin
from vidpack.errors import UsageError, VideoAccessError, VideoError
from vidpack.file import File, Stamp
from vidpack.paths import user_path_or_url
from vidpack.run.options import RunOptions
from vidpack.run.search import search_for
from vidpack.sources.folder import LocalFile, discover
from vidpack.sources.video import Video, VideoFile

Buffer = bytes | bytearray | memoryview | mmap.mmap
Readable = str | os.PathLike[str] | Buffer | IO[bytes]

_NAMELESS = "video"


@dataclass(frozen=True)
class _Bytes(File):
    name: str
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data)

    def stamp(self, *, uncached: bool = False) -> Stamp:
        return Stamp(len(self.data), 0)


def video_of(source: Any, options: RunOptions) -> tuple[str, Video]:
    """The path that `convert` would know the video by, and the video."""
    if isinstance(source, Buffer):
        return _NAMELESS, VideoFile(_Bytes(_NAMELESS, bytes(source)))
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        path = (isinstance(name, str | Path) and os.path.basename(name)) or _NAMELESS
        with _reading(path):
            return path, VideoFile(_Bytes(path, _content(source)))
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise UsageError(f"the video must be a path, bytes or a binary file, not of type {kind}")
    location = user_path_or_url(source, "the video")
    with _reading(location):
        if not location.exists():
            raise VideoError(f"{location} does not exist")
        if isinstance(location, Path) and not location.is_dir():
            return location.name, VideoFile(LocalFile(location))
        found = discover(location, None, search_for(location, options, Origin(), None))
    if len(found.videos) > 1:
        raise UsageError(
            f"{location} holds {len(found.videos):,} videos: give one, or use vidpack.clips"
        )
    (path,) = found.videos
    return path, found.video(path)


@contextlib.contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise VideoAccessError(f"{name}: it can't be read ({cause})") from error


def _content(file: Any) -> bytes:
    """All of the file. Its position means little: it may just have been written, or sniffed."""
    if inspect.iscoroutinefunction(file.read):
        raise UsageError("the video's file is asynchronous: give `await file.read()` instead")
    if getattr(file, "closed", False):
        raise UsageError("the video's file is closed: read the video before closing it")
    is_text = getattr(file, "encoding", None) and hasattr(file, "newlines")
    if is_text or isinstance(file, io.TextIOBase):
        raise UsageError("the video's file is open as text: open it with 'rb'")
    if hasattr(file, "readable") and not file.readable():
        raise UsageError("the video's file is open only for writing: open it with 'rb'")
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    return bytes(file.read())
