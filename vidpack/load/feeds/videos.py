"""Loading straight from videos, which worker processes decode as they do for convert."""

import contextlib
import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from vidpack.dataset.ledger import CONTENT, Origin
from vidpack.errors import DeviceError, VideoError
from vidpack.executors import devices
from vidpack.executors.local.pool import LocalPool
from vidpack.executors.schedule import Scheduler
from vidpack.extract.notes import tell
from vidpack.extract.tasks import Failed, Probed, ProbeTask
from vidpack.load.epochs import Catalogue, Pick, Share, buckets_of
from vidpack.load.feeds.feed import Feed, Filler, SegmentRows, Work
from vidpack.load.feeds.video_filler import VideoFiller
from vidpack.load.feeds.video_input import VideoInput
from vidpack.load.feeds.video_local import LocalVideoFiller
from vidpack.load.feeds.video_stream import VideoStream, Wanted
from vidpack.load.machine import choose_machine, own_cores
from vidpack.load.request import VIDEO_OPTIONS, LoadRequest
from vidpack.recipe.augment import check_augment, implied_stride
from vidpack.recipe.describe import counted
from vidpack.recipe.draws import Draws
from vidpack.recipe.recipe import Recipe, clip_bytes
from vidpack.recipe.resolve import resolve_recipe
from vidpack.recipe.segment import Segment, are_centred
from vidpack.recipe.shapes import Shape
from vidpack.run.inputs import Inputs, gather_inputs
from vidpack.run.report import Listener
from vidpack.run.search import search_for
from vidpack.run.shots import waiting_warning
from vidpack.sources.archives.read_ahead import ReadAhead
from vidpack.sources.folder import discover
from vidpack.storage import Location

_ROWS_WORTH_A_WORKER = 8
_LONG_COUNT_SECONDS = 5
# A single pass does not know how many rows will come, and its batch may be far larger than all of
# them. So it divides large batches, and takes memory for a part at a time.
_MOST_BYTES_A_PART, _MOST_SHAPED_ROWS_A_PART = 2**30, 1024


class VideoFeed(Feed):
    def __init__(self, source: Location, request: LoadRequest) -> None:
        request.allow_only(VIDEO_OPTIONS, "videos")
        options = request.options
        self.recipe = resolve_recipe(implied_stride(request.augments), *request.layers)
        self.augments = request.augments
        for augment in self.augments:
            check_augment(augment, self.recipe)
        # The program may change its working folder before the last epoch.
        self._source = source = source.absolute()
        inputs = gather_inputs(source, self.recipe, options)
        if options.strict and inputs.failures:
            raise VideoError(min(inputs.failures.values()))
        _warn_of(inputs)
        search = search_for(source, options, Origin(), None)
        list_again = functools.partial(discover, source, None, search)
        self._input = VideoInput(inputs, list_again, strict=options.strict)
        self._stamps = inputs.source.videos
        self.classes = list(inputs.labelling.classes)
        self.multi_label = inputs.labelling.multi_label
        self.has_boxes = any(are_centred(inputs.labelling.segments[p]) for p in inputs.paths[:1])
        # The workers never fail a video for `strict`: the loader raises when it reaches that video.
        self._settings = options.settings(self.recipe)._replace(strict=False)
        self._counts: list[Sequence[int]] = []
        self._shapes: dict[int, dict[int, Shape]] = {}
        self._uncounted: str | None = None
        """A video that was out of reach when the rows were counted, with the reason."""
        self.choose_machine(request)

    def choose_machine(self, request: LoadRequest) -> None:
        self._has_other_ranks = request.world_size > 1
        self._require_same_count()
        self.machine = choose_machine(request, own_cores()).reading(self._source, request)
        self._gpu = None if self.machine.gpu is None else self._open_gpu(self.machine.gpu)

    def catalogue(self) -> Catalogue:
        self._input.unpack()
        recipe, paths = self.recipe, self._input.paths
        segments = [self._input.labelling.segments[path] for path in paths]
        each = recipe.clips * recipe.crops if isinstance(recipe.clips, int) else 0
        self._counts = [(each,) * len(own) for own in segments]
        opens_all = not each or recipe.short == "skip" or recipe.has_buckets
        self._count(
            [
                video
                for video, own in enumerate(segments)
                if opens_all or any(s.is_bounded or s.box for s in own)
            ]
        )
        # A file's time is left out, since it differs between the copies on several machines.
        sizes, described = (self._stamps[path].size for path in paths), functools.cache(_described)
        contents = zip(sizes, map(described, segments), strict=True)
        shapes = (self._shapes.pop(video, {}) for video in range(len(paths)))
        buckets = buckets_of(recipe, self._counts, shapes)
        return Catalogue(paths, map(sum, self._counts), contents, buckets)

    def runs(self) -> Iterator[SegmentRows]:
        for video, path in enumerate(self._input.paths):
            segments = self._input.labelling.segments[path]
            for n, rows in enumerate(self._counts[video]):
                if rows:
                    yield SegmentRows(video, path, n, rows, segments[n].labels, segments[n].extra)

    def open_local_filler(self, recipe: Recipe) -> Filler:
        return LocalVideoFiller(self._input, self._settings, recipe)

    @contextlib.contextmanager
    def epoch(self, share: Share) -> Iterator[Work]:
        rows, draws = share.clips // share.draws.views, share.draws
        useful = max(min(len(self._input.paths), rows), rows // _ROWS_WORTH_A_WORKER, 1)
        settings = self._settings._replace(workers=min(self.machine.workers, useful))
        wanted = _by_video(itertools.chain.from_iterable(share.batches()))
        stream = VideoStream(
            self._input, settings, self._gpu, draws, wanted, has_gaps=True, spares=share.spares
        )
        self._input.begin_pass()
        yield self._work(stream, share.batches(), share.batch_size, draws)
        if share.is_whole:
            self._input.require_any()

    @contextlib.contextmanager
    def single_pass(self, batch: int) -> Iterator[Work]:
        """Starts without counting the rows. So its batches never end, and the last are empty."""
        cores = self._settings.workers or own_cores()
        threads = devices.threads_a_video(cores, len(self._input.paths))
        settings = self._settings._replace(workers=self.machine.workers, threads=threads)
        draws = Draws()
        wanted = ((video, None) for video in range(len(self._input.paths)))
        part = max(_MOST_BYTES_A_PART // clip_bytes(self.recipe), 1)
        part = part if self.recipe.has_one_shape else _MOST_SHAPED_ROWS_A_PART
        sizes = [min(part, batch - first) for first in range(0, batch, part)]
        batches = itertools.cycle([Pick(0, 0)] * size for size in sizes)
        with contextlib.closing(ReadAhead(self._input.in_archives())) as ahead:
            stream = VideoStream(self._input, settings, self._gpu, draws, wanted, read_ahead=ahead)
            yield self._work(stream, batches, sizes[0], draws)
        self._input.require_any()

    def _work(
        self, stream: VideoStream, batches: Iterator[list[Pick]], largest: int, draws: Draws
    ) -> Work:
        return Work(
            # The stream decides which rows come, so the filler needs only their number.
            batches,
            largest,
            draws,
            functools.partial(VideoFiller, stream, self._input, self.machine.gpu),
            most_chunk_rows=largest,
            threads=1,
            interrupt=stream.stop,
        )

    def _open_gpu(self, number: int) -> devices.Gpu:
        with ThreadPoolExecutor(1) as other_thread:
            gpu = other_thread.submit(devices.open_gpu, number).result()
        if (lack := gpu.nvdec_obstacle) and self._settings.decoder != "software":
            if self._settings.decoder == "nvdec":
                raise DeviceError(f"{lack}: drop decoder='nvdec'")
            Listener().warn(f"{lack}, so its videos are decoded in software")
        return gpu

    def _count(self, videos: list[int]) -> None:
        """Opens the videos to find the rows of each segment."""
        if not videos:
            return
        settings = self._settings._replace(
            device="cpu", decoder="software", workers=self.machine.workers
        )
        items, again = [self._input.item(video) for video in videos], []
        tasks = (ProbeTask(number, item, depth="rows") for number, item in enumerate(items))
        with contextlib.closing(LocalPool(settings)) as pool:
            results = Scheduler(pool, _CountListener()).run(tasks, len(videos))
            for video, item, result in zip(videos, items, results, strict=True):
                assert isinstance(result, Probed | Failed)
                if self._input.is_worth_retrying(item, result):
                    again.append(video)
                else:
                    self._input.check(item.path, result)
                    self._note_count(video, result)
        self._count(again)

    def _note_count(self, video: int, result: Probed | Failed) -> None:
        if isinstance(result, Probed):
            self._counts[video], self._input.dropped[video] = result.segments, result.facts.dropped
            if result.shapes:
                self._shapes[video] = result.shapes
        else:
            self._counts[video] = ()
            if result.fault != CONTENT:
                self._uncounted = f"{self._input.paths[video]}: {result.reason}"
                self._require_same_count()
        # A video that has rows is reported when an epoch opens it.
        if not any(self._counts[video]):
            found = result.facts if isinstance(result, Probed) else result
            tell(self._input.remarks(video, found), Listener().warn)

    def _require_same_count(self) -> None:
        if self._has_other_ranks and self._uncounted:
            raise VideoError(
                f"{self._uncounted}; other ranks may count its clips, and would then fall out of "
                "step: mend that, or exclude it"
            )


def _described(segments: tuple[Segment, ...]) -> str:
    return str(segments) + "".join(str(shot) for each in segments for shot in each.shots)


def _warn_of(inputs: Inputs) -> None:
    for text in inputs.warnings:
        Listener().warn(text)
    if missing := inputs.labelling.missing:
        count = counted(len(missing), "video")
        Listener().warn(f"{count} listed but missing, such as {missing[0]}")
    if inputs.waiting:
        Listener().warn(waiting_warning(inputs.origin.shots, inputs.waiting))
    for text in inputs.source.warnings:
        Listener().warn(text)


def _by_video(picks: Iterator[Pick]) -> Iterator[Wanted]:
    """Groups neighbouring picks of one video while they rise, to decode them in one pass."""
    group: list[Pick] = []
    for pick in picks:
        if group and (pick.video != group[-1].video or pick <= group[-1]):
            yield group[0].video, group
            group = []
        group.append(pick)
    if group:
        yield group[0].video, group


class _CountListener(Listener):
    def __init__(self) -> None:
        self._began, self._has_told = time.monotonic(), False

    def progress(self, videos_done: float, videos: int, clips: int) -> None:
        if not self._has_told and time.monotonic() - self._began > _LONG_COUNT_SECONDS:
            self._has_told = True
            self.warn(
                f"opening {counted(videos, 'video')} to count their clips, {videos_done:,.0f} so "
                "far; a cache, or a fixed number of clips from whole videos, starts at once"
            )
