"""Decodes rows of videos in the caller's thread, as a loader's workers do in their processes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from vidpack.dataset.ledger import CONTENT
from vidpack.decode.decoding import Decoding
from vidpack.extract.convert import do_task
from vidpack.extract.monitor import Monitor, Writes
from vidpack.extract.notes import tell
from vidpack.extract.tasks import Failed, Fatal, Loaded, LoadTask, Settings, Tools
from vidpack.load.batch import Row
from vidpack.load.buffer import BatchBuffer, Clips
from vidpack.load.epochs import Pick
from vidpack.load.feeds.video_input import VideoInput
from vidpack.load.feeds.video_job import FEWER_CLIPS, VideoJob
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe, clip_shape
from vidpack.run.report import Listener
from vidpack.transform.cpu import CpuRenderer


class _Slots(NamedTuple):
    """The rows of a batch. A row is placed again only if decoding corrects its shape."""

    clips: Clips
    placed: dict[int, NDArray[Any]]
    pinnable: None = None

    def clip(self, slot: int, recipe: Recipe) -> NDArray[Any]:
        if slot not in self.placed or self.placed[slot].shape != clip_shape(recipe):
            self.placed[slot] = self.clips.place(recipe, slot, 1).array[0]
        return self.placed[slot]


class LocalVideoFiller:
    """It takes the views of one row, and gives none if the video fails."""

    def __init__(self, videos: VideoInput, settings: Settings, recipe: Recipe) -> None:
        self._videos, self._settings = videos, settings
        monitor, decoding = Monitor(), Decoding(settings.batch)
        self._tools = Tools(recipe, CpuRenderer(), decoding, monitor, Writes(monitor))
        self._logged: set[str] = set()

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        videos, video = self._videos, picks[0].video
        slots = range(first_row, first_row + len(picks))
        job = VideoJob(draws, picks, slots=slots, clips=_Slots(buffer.wait(), {}))
        task = LoadTask(0, videos.item(video), job=job, may_divide=False)
        result = do_task(task, self._settings, self._tools)
        if isinstance(result, Fatal):
            raise result.error
        assert isinstance(result, Loaded | Failed)
        if videos.is_worth_retrying(task.item, result):
            return self.fill(picks, draws, buffer, first_row)
        videos.check(task.item.path, result)
        if isinstance(result, Loaded) and len(result.rows) == len(picks):
            tell(videos.remarks(video, result.facts), self._log_once)
            return [videos.row(video, clip) for clip in result.rows]
        failure = result if isinstance(result, Failed) else Failed(FEWER_CLIPS, CONTENT)
        tell(videos.remarks(video, failure), self._log_once)
        return []

    def close(self) -> None:
        """It holds nothing but memory."""

    def _log_once(self, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            Listener().warn(text)
