"""Copies clips from the slots that the workers render them in to their batches."""

from collections.abc import Sequence
from typing import Any

from vidpack.load.batch import Row
from vidpack.load.epochs import Pick
from vidpack.load.feeds.video_input import VideoInput
from vidpack.load.feeds.video_stream import LoadedClip, Mark, VideoStream
from vidpack.load.memory import BatchBuffer
from vidpack.load.shaped import ShapedMemory
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe, clip_bytes, clip_shape
from vidpack.run.report import Listener
from vidpack.transform.cuda import BatchLauncher


class VideoFiller:
    """It takes whole batches, and starts the stream."""

    def __init__(
        self, stream: VideoStream, videos: VideoInput, gpu: int | None, recipe: Recipe
    ) -> None:
        self._stream, self._videos, self._recipe = stream, videos, recipe
        self._cuda = None if gpu is None else BatchLauncher(gpu)
        self._memory = ShapedMemory(gpu)
        self._has_ended = self._has_told = False
        self._arena, self._pinned = stream.start(recipe)

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        clips = buffer.wait()
        if self._cuda:
            self._cuda.follow(buffer.free_after)
        with self._stream.lag.filling():
            return self._fill(len(picks), clips, first_row)

    def close(self) -> None:
        del self._memory, self._arena, self._pinned

    def _fill(self, due: int, clips: Any, first_row: int) -> list[Row]:
        rows: list[Row] = []
        slots: list[int] = []
        try:
            while due and not self._has_ended:
                # The next clip may be waiting for one of these slots.
                if self._stream.messages.empty():
                    self._give_back(slots)
                message, due = self._stream.messages.get(), due - 1
                self._has_ended = not (isinstance(message, LoadedClip) or message is Mark.GAP)
                if isinstance(message, BaseException):
                    raise message
                if isinstance(message, LoadedClip):
                    slots.append(message.clip.slot)
                    rows.append(self._take(message, clips, first_row + len(rows)))
        finally:
            self._give_back(slots)
        return rows

    def _take(self, message: LoadedClip, clips: Any, row: int) -> Row:
        video, clip = message
        if self._recipe.has_one_shape:
            self._copy(clip.slot, self._recipe, clips, row)
            return self._videos.row(video, clip)
        recipe = self._recipe.for_shape(clip.shape)
        buffer = self._memory.take(1, clip_shape(recipe), recipe.dtype)
        if self._cuda:
            self._cuda.follow(buffer.free_after)
        self._copy(clip.slot, recipe, own := buffer.release(), 0)
        return self._videos.row(video, clip, own)

    def _copy(self, slot: int, recipe: Recipe, clips: Any, row: int) -> None:
        if not self._cuda:
            clips[row] = self._arena.clip(slot, recipe)
            return
        count = clip_bytes(recipe)
        if self._pinned:
            source = self._pinned.address(slot)
            if self._pinned.has_failed and not self._has_told:
                self._has_told = True
                Listener().note("memory can't be pinned, so GPU copies are slower")
        else:
            source = self._arena.bytes(slot, count).ctypes.data
        (clips.data + row * count).copy_from_host_async(source, count, self._cuda.stream)

    def _give_back(self, slots: list[int]) -> None:
        """Waits until the slots have been copied, returns them, and empties the list."""
        if slots:
            if self._cuda:
                self._cuda.wait()
            self._stream.give_back(slots)
            slots.clear()
