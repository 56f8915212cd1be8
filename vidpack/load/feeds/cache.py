"""Loading a cache: sampling its videos, and rendering clips from their JPEGs."""

import bisect
import contextlib
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vidpack.dataset.cache.footage import Footage, video_facts
from vidpack.dataset.cache.reader import FrameCache
from vidpack.dataset.clip_info import ClipFacts, ClipInfo, clip_info
from vidpack.dataset.ledger import CONTENT, Entry
from vidpack.errors import UsageError, VideoError
from vidpack.extract.notes import remarks_on_all, require_rows, tell
from vidpack.extract.shortfalls import implied_options, shortfalls
from vidpack.extract.tasks import Facts, Failed
from vidpack.load.batch import Row
from vidpack.load.buffer import BatchBuffer
from vidpack.load.epochs import Catalogue, Pick, Share, buckets_of
from vidpack.load.feeds.cache_chunks import Chunk, Preparer, clips_in
from vidpack.load.feeds.cache_helpers import HelperProcess
from vidpack.load.feeds.cache_samples import SampleMemo, SegmentPick
from vidpack.load.feeds.feed import Feed, Filler, SegmentRows, Work, runs_of
from vidpack.load.feeds.pools import CachePools
from vidpack.load.machine import choose_machine, own_cores
from vidpack.load.request import STORED_OPTIONS, LoadRequest
from vidpack.paths import user_path_or_url
from vidpack.recipe.augment import check_augment, draw, implied_stride
from vidpack.recipe.describe import spell
from vidpack.recipe.draws import Draws
from vidpack.recipe.geometry import Framing, place
from vidpack.recipe.recipe import Recipe
from vidpack.recipe.resolve import require_centrable, resolve_recipe
from vidpack.recipe.shapes import Shape
from vidpack.run.changes import digest_of, extra_of, labels_of
from vidpack.run.report import Listener
from vidpack.run.shots import Originals, screen, waiting_warning
from vidpack.storage import Location
from vidpack.transform.jpeg.codec import JpegError
from vidpack.transform.jpeg.nvjpeg import load_nvjpeg
from vidpack.transform.jpeg.renderers import start_gpu_renderers

# Four renderers that decode 256 pictures at a time keep an H200's JPEG engines busy.
_GPU_WORKERS, _GPU_FRAMES_A_CHUNK, _CPU_FRAMES_A_CHUNK = 4, 256, 16
# While a renderer works on one helper's chunk, another helper prepares the next. Where there are
# cores for it, a third keeps a cold disk busy meanwhile.
_FEWEST_HELPERS_A_RENDERER, _MOST_HELPERS_A_RENDERER = 2, 3
# On the CPU a helper idles while it reads, and while its clips are copied. Spare ones fill those
# gaps, and begin a further batch early. That leaves room for larger chunks, which cost less a clip.
_CPU_WORKERS_A_SPARE_HELPER, _CPU_FRAMES_A_CHUNK_WITH_SPARES = 8, 32
# Helper processes pay off only with at least 3 workers and 256 frames for each, or on a GPU with
# 4,096 frames in all. With less, threads are done before a process would have started.
_FEWEST_CPU_HELPERS, _FEWEST_FRAMES_A_CPU_HELPER, _FEWEST_FRAMES_FOR_GPU_HELPERS = 3, 256, 4096
# Rendering straight into shared batches saves a copy, but each helper must first map them all.
_FEWEST_BATCHES_A_HELPER_TO_SHARE = 16


class CacheFeed(Feed):
    def __init__(self, folder: Location, request: LoadRequest) -> None:
        request.allow_only({*STORED_OPTIONS, "like", "strict", "shots"}, "a cache")
        self._folder, self._is_strict = folder, request.options.strict
        self.augments = request.augments
        self._idle_pools: list[CachePools] = []
        """What the last whole epoch has left for the next. It has at most one item."""
        self._counts: list[Sequence[int]] = []
        self._ends: list[Sequence[int]] = []
        """For each video, the number of rows up to the end of each of its segments."""
        self._named_decoders: dict[str, object] = {}
        # Opening a GPU and reading a long ledger each take a while, so they run side by side.
        with ThreadPoolExecutor(1) as other_thread:
            choosing = other_thread.submit(self.choose_machine, request)
            self.cache = FrameCache(folder)
        self.classes = list(self.cache.classes)
        self.multi_label, self.has_boxes = self.cache.multi_label, self.cache.has_boxes
        request.require_same_classes(self.classes)
        self.recipe = _asked_recipe(self.cache, request)
        shots = request.options.shots
        self.videos = request.chosen(_in_shots(self.cache, shots) if shots else self.cache.videos)
        lacks = functools.partial(shortfalls, self.recipe, self.cache.recipe, self.videos)
        augments = dict.fromkeys(self.augments or [None])
        for lack in dict.fromkeys(itertools.chain(*map(lacks, augments))):
            if lack.is_refused:
                raise UsageError(lack.text)
            Listener().warn(lack.text)
        self.samples = SampleMemo(self.recipe, self.cache.recipe.fps)
        choosing.result()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_pools": []}

    def close(self) -> None:
        while self._idle_pools:
            self._idle_pools.pop().close()

    def choose_machine(self, request: LoadRequest) -> None:
        self.close()
        self.machine = choose_machine(request, _GPU_WORKERS, load_nvjpeg)
        if self.machine.gpu is None:
            self.machine = self.machine.reading(self._folder, request)

    def catalogue(self) -> Catalogue:
        known: dict[object, tuple[Sequence[int], Sequence[int], Facts | Failed]] = {}
        self._counts, self._ends, findings = [], [], []
        for video in self.videos:
            if (key := self._counting_key(video)) not in known:
                counts, found = self._count(video)
                known[key] = counts, list(itertools.accumulate(counts)), found
            counts, ends, found = known[key]
            self._counts.append(counts)
            self._ends.append(ends)
            findings.append((video.path, found))
        tell(remarks_on_all(findings, strict=self._is_strict), Listener().warn)
        # Switches that are off are left out, so that a new one leaves old states valid.
        stored = {name: value for name, value in self.cache.recipe.items() if value is not False}
        return Catalogue(
            [video.path for video in self.videos],
            map(sum, self._counts),
            [stored, *(f"{v.fingerprint}{v.segments}" for v in self.videos)],
            buckets_of(self.recipe, self._counts, map(self._shapes, self.videos, self._counts)),
        )

    def runs(self) -> Iterator[SegmentRows]:
        return itertools.chain.from_iterable(map(runs_of, self.videos, self._counts))

    def locate(self, pick: Pick) -> SegmentPick:
        segment = bisect.bisect_right(ends := self._ends[pick.video], pick.row)
        return SegmentPick(segment, pick.row - (segment and ends[segment - 1]), pick.repeat)

    def open_local_filler(self, recipe: Recipe) -> Filler:
        return _CacheFiller(self, CachePools(), recipe, has_helper=False, is_direct=True)

    @contextlib.contextmanager
    def epoch(self, share: Share) -> Iterator[Work]:
        recipe, (gpu, workers), rows = self.recipe, self.machine, share.clips
        pools = self._idle_pools.pop() if self._idle_pools else CachePools()
        pools = pools if pools.pid == os.getpid() else CachePools()
        helpers = self._grow(pools, rows * recipe.seq) if rows else 0
        on_cpu = _CPU_FRAMES_A_CHUNK_WITH_SPARES if helpers > workers else _CPU_FRAMES_A_CHUNK
        frames_a_chunk = on_cpu if gpu is None else _GPU_FRAMES_A_CHUNK
        # The crops and views of a clip share its pictures, which one chunk decodes only once.
        alike = share.draws.views * (1 if share.is_shuffled else recipe.crops)
        is_long = rows >= helpers * share.batch_size * _FEWEST_BATCHES_A_HELPER_TO_SHARE
        may_share = gpu is None and helpers > 0 and is_long and recipe.has_one_shape
        filler = functools.partial(_CacheFiller, self, pools, has_helper=helpers > 0)
        yield Work(
            share.batches(),
            share.batch_size,
            share.draws,
            functools.partial(filler, is_direct=gpu is None and not helpers),
            most_chunk_rows=max(frames_a_chunk // recipe.seq, alike),
            threads=workers,
            early_threads=max(helpers - workers, 0),
            open_sharing_filler=functools.partial(filler, is_direct=True) if may_share else None,
            abandon=pools.close,
            # On the CPU, starting afresh costs little beside the work itself.
            may_go_on=gpu is not None and recipe.has_one_shape,
        )
        self._idle_pools[:] = [pools]

    def name_decoder(self, name: str) -> None:
        """Logs each name once. Any thread may call it."""
        if self._named_decoders.setdefault(name, mine := object()) is mine:
            Listener().note(f"the loader's JPEG decoder is {name}")

    def _grow(self, pools: CachePools, frames: int) -> int:
        """Starts what pays off for an epoch of `frames` frames. Returns the number of helpers."""
        gpu, workers = self.machine
        if gpu is None:
            is_large = frames >= workers * _FEWEST_FRAMES_A_CPU_HELPER
            spares = workers // _CPU_WORKERS_A_SPARE_HELPER
            helpers = workers + spares if is_large and workers >= _FEWEST_CPU_HELPERS else 0
        else:
            is_large = frames >= _FEWEST_FRAMES_FOR_GPU_HELPERS
            a_renderer = max(own_cores() // workers - 1, _FEWEST_HELPERS_A_RENDERER)
            helpers = workers * min(a_renderer, _MOST_HELPERS_A_RENDERER) if is_large else 0
            start = functools.partial(start_gpu_renderers, gpu, self.recipe.dtype, warm=is_large)
            pools.renderers.grow(workers if is_large else 1, start)
        arguments = itertools.repeat((self.samples, self.cache.files, gpu is not None))
        pools.helpers.grow(helpers, lambda: itertools.starmap(HelperProcess, arguments))
        return helpers

    def _shapes(self, video: Entry, counts: Sequence[int]) -> dict[int, Shape]:
        return {n: self.samples.shape(video, n) for n, rows in enumerate(counts) if rows}

    def _counting_key(self, video: Entry) -> object:
        """Videos with the same key have as many rows, so only one of them has to be sampled.

        Sampling every video would delay the first batch of a large cache.
        """
        recipe = self.recipe
        if Footage.is_damaged(video) or Footage.has_segments(video) or recipe.lengths:
            return video.footage
        if recipe.clips == "all" or recipe.short == "skip":
            return video.footage if recipe.fps or self.cache.recipe.fps else video.frames
        # A gap in its timestamps may leave no room for a clip.
        may_lack_clips = recipe.fps and recipe.fps_rule == "time" and not Footage.is_steady(video)
        return video.footage if may_lack_clips else None

    def _count(self, video: Entry) -> tuple[Sequence[int], Facts | Failed]:
        """The rows of each segment, and what convert would say of the video."""
        try:
            sample = (footage := self.samples.footage(video)).sample(self.recipe)
            require_rows(sample, footage.damage)
            for segment, count in zip(footage.segments, sample.counts, strict=True):
                if count and segment.points:
                    self._require_placeable(footage, Framing(points=segment.points))
        except VideoError as error:
            return (), Failed(str(error), CONTENT)
        return sample.counts, Facts.of(sample, footage.damage)

    def _require_placeable(self, footage: Footage, framing: Framing) -> None:
        if self.recipe.crops > 1:
            raise UsageError(
                "point pairs place the picture, so every crop would be alike: drop crops"
            )
        for drawn in [draw(each, 0, 0, "", ()) for each in self.augments] or [framing.draw]:
            place(self.recipe, footage.formats[0][1], framing._replace(draw=drawn))


def _in_shots(cache: FrameCache, shots: str) -> list[Entry]:
    """The cache's videos that have kept shots, as if it had been made with those."""
    segments = {video.path: cache.segments(video) for video in cache.videos}
    found = screen(user_path_or_url(shots, "shots"), segments, Originals.of_cache(cache))
    for text in found.warnings + ([waiting_warning(shots, found.waiting)] if found.waiting else []):
        Listener().warn(text)
    return [
        video._replace(
            footage=Footage.text_with(video, own),
            segments=digest_of(own),
            labels=labels_of(own),
            extra=extra_of(own),
        )
        for video in cache.videos
        if (own := found.segments.get(video.path))
    ]


def _asked_recipe(cache: FrameCache, request: LoadRequest) -> Recipe:
    split, layers = cache.recipe.split, [implied_stride(request.augments), *request.layers]
    recipe = resolve_recipe({"split": split}, implied_options(cache.recipe, layers), *layers)
    if recipe.split not in (split, split or "all"):
        raise UsageError(
            f"the cache was made with split {spell(split)}, not {recipe.split}: "
            "give each split a cache of its own, or choose videos with include"
        )
    if cache.has_boxes:
        require_centrable(recipe)
    for augment in request.augments:
        check_augment(augment, recipe)
    return recipe


class _CacheFiller:
    """With a helper process, the thread only passes chunks on, so it needs Python's lock little."""

    def __init__(
        self,
        feed: CacheFeed,
        pools: CachePools,
        recipe: Recipe,
        *,
        has_helper: bool,
        is_direct: bool,
    ) -> None:
        """A direct filler waits for the batch's memory first, and has the CPU render into it."""
        self._is_direct = is_direct
        self._feed, self._pools, self._recipe = feed, pools, recipe
        self._helper = pools.helpers.take() if has_helper else None
        for_gpu = feed.machine.gpu is not None
        self._preparer = self._helper or Preparer(feed.samples, feed.cache.files, for_gpu)

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        rows: list[Row] = []
        for recipe, alike in self._recipe.by_shape(picks, self._shape):
            rows += self._fill(recipe, alike, draws, buffer, first_row + len(rows))
        return rows

    def _shape(self, pick: Pick) -> Shape:
        feed = self._feed
        return feed.samples.shape(feed.videos[pick.video], feed.locate(pick).segment)

    def _fill(
        self,
        recipe: Recipe,
        picks: Sequence[Pick],
        draws: Draws,
        buffer: BatchBuffer,
        first_row: int,
    ) -> list[Row]:
        feed, renderers = self._feed, self._pools.renderers
        videos = [feed.videos[pick.video] for pick in picks]
        chunk = Chunk(videos, list(map(feed.locate, picks)), draws, recipe)
        direct = buffer.wait().place(recipe, first_row, len(picks)) if self._is_direct else None
        prepared, data = self._preparer.prepare(chunk, direct.array if direct else None)
        # The memory comes first. Otherwise batches that have none could hold all the renderers.
        clips, _, free_after = direct or buffer.wait().place(recipe, first_row, len(picks))
        if prepared.plan:
            renderer = renderers.take()
            try:
                renderer.run(prepared.plan, data, clips, free_after)
            except JpegError as error:
                raise chunk.damage(error, prepared.offsets, feed.cache.folder) from None
            finally:
                renderers.give_back(renderer)
        elif not direct:
            clips[:] = clips_in(data, recipe)
        feed.name_decoder(renderer.decoder if prepared.plan else "software")
        return [
            Row(video.id, self._info(video, facts, recipe), pick.repeat)
            for video, pick, facts in zip(videos, picks, prepared.facts(), strict=True)
        ]

    def close(self) -> None:
        if self._helper:
            self._helper.unmap_blocks()
            self._pools.helpers.give_back(self._helper)

    def _info(self, video: Entry, facts: ClipFacts, recipe: Recipe) -> ClipInfo:
        segment = facts.view[0]
        return clip_info(
            video.path,
            video.labels[segment],
            video.extra_of(segment),
            facts._replace(video=functools.partial(video_facts, video.footage or "", segment)),
            size=recipe.size,
            classes=len(self._feed.classes),
            multi_label=self._feed.multi_label,
        )
