"""Copies clips from the slots that the workers render them in to their batches."""

from collections.abc import Sequence

from vidpack.load.batch import Row
from vidpack.load.buffer import BatchBuffer, Clips
from vidpack.load.epochs import Pick
from vidpack.load.feeds.video_input import VideoInput
from vidpack.load.feeds.video_job import SlotClip
from vidpack.load.feeds.video_stream import LoadedClip, Mark, VideoStream
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe, clip_bytes
from vidpack.run.report import Listener
from vidpack.transform.cuda import BatchLauncher


class VideoFiller:
    """It takes whole batches, and starts the stream."""

    def __init__(
        self, stream: VideoStream, videos: VideoInput, gpu: int | None, recipe: Recipe
    ) -> None:
        self._stream, self._videos, self._recipe = stream, videos, recipe
        self._cuda = None if gpu is None else BatchLauncher(gpu)
        self._has_ended = self._has_told = False
        self._arena, self._pinned = stream.start(recipe)

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        # This keeps the memory until the copies are done, even if the buffer is released.
        clips = buffer.wait()
        with self._stream.lag.filling():
            return self._fill(len(picks), clips, first_row)

    def close(self) -> None:
        del self._arena, self._pinned

    def _fill(self, due: int, clips: Clips, first_row: int) -> list[Row]:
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
                    video, clip = message
                    slots.append(clip.slot)
                    self._copy(clip, clips, first_row + len(rows))
                    rows.append(self._videos.row(video, clip))
        finally:
            self._give_back(slots)
        return rows

    def _copy(self, clip: SlotClip, clips: Clips, row: int) -> None:
        slot, recipe = clip.slot, self._recipe.for_shape(clip.shape)
        out, _, free_after = clips.place(recipe, row, 1)
        if not self._cuda:
            out[0] = self._arena.clip(slot, recipe)
            return
        count = clip_bytes(recipe)
        if self._pinned:
            source = self._pinned.address(slot)
            if self._pinned.has_failed and not self._has_told:
                self._has_told = True
                Listener().note("memory can't be pinned, so GPU copies are slower")
        else:
            source = self._arena.bytes(slot, count).ctypes.data
        self._cuda.follow(free_after)
        out.data.copy_from_host_async(source, count, self._cuda.stream)

    def _give_back(self, slots: list[int]) -> None:
        """Waits until the slots have been copied, returns them, and empties the list."""
        if slots:
            if self._cuda:
                self._cuda.wait()
            self._stream.give_back(slots)
            slots.clear()
