"""Carries out one task in a worker, and turns any error into a result."""

import contextlib
import functools
import traceback
from collections.abc import Callable

import numpy as np

from vidpack.dataset.ledger import BUG, CONTENT, SURROUNDINGS
from vidpack.dataset.staging import Stager
from vidpack.decode.access import video_errors
from vidpack.decode.bitstream import Unplannable
from vidpack.decode.decoding import Decoding, LeftToSoftware
from vidpack.decode.video import PlanReader
from vidpack.errors import OffPictureError, PeerGone, VideoAccessError, VideoError, VidpackError
from vidpack.extract.monitor import Stage
from vidpack.extract.notes import require_undamaged
from vidpack.extract.outputs import output_for
from vidpack.extract.sampled import SampledVideo
from vidpack.extract.tasks import (
    Changed,
    Converted,
    ConvertTask,
    Declined,
    Divided,
    Facts,
    Failed,
    Fatal,
    Indivisible,
    Item,
    LoadTask,
    Probed,
    ProbeTask,
    Result,
    Settings,
    Task,
    Tools,
)
from vidpack.file import UNREACHABLE, Tick, is_partial
from vidpack.recipe.sampling import sample_video


class _LastDivided:
    """Keeps a video open between its pieces, because opening a long one costs more than a piece."""

    def __init__(self) -> None:
        self._key: object = None
        self._reader: PlanReader | None = None
        self._opened = contextlib.ExitStack()

    def reader(self, item: Item, decoding: Decoding) -> PlanReader:
        key = str(item.video), item.stamp, decoding
        if self._reader is None or key != self._key:
            self.close()
            self._reader = self._opened.enter_context(item.video.open_for_plans(decoding))
            self._key = key
        return self._reader

    def close(self) -> None:
        self._reader = None
        self._opened.close()


last_divided = _LastDivided()


def do_task(task: Task, settings: Settings, tools: Tools) -> Result | Declined:
    # An NVDEC worker that decoded in software would leave NVDEC idle, and take another's core.
    may_decline = bool(tools.decoding.hardware) and settings.decoder == "auto"
    if task.hardware_fault and may_decline:
        return Declined(task.hardware_fault)
    depth = task.depth if isinstance(task, ProbeTask) else None
    decoding = tools.decoding._replace(
        hardware=None if task.hardware_fault else tools.decoding.hardware,
        hardware_only=may_decline and not depth,
        reads_all=settings.strict or depth == "frames",
        deinterlace=tools.recipe.deinterlace,
    )
    if not decoding.hardware:
        most = output_for(tools.recipe).most_software_frames
        decoding = decoding._replace(batch=min(decoding.batch, most))
    tools = tools._replace(decoding=decoding)
    if isinstance(task, ConvertTask):
        result = _convert(task, settings, tools)
    elif isinstance(task, ProbeTask):
        result = _attempt(task, tools, lambda: _probe(task, settings, tools))
    else:
        assert isinstance(task, LoadTask)
        result = _attempt(task, tools, lambda: task.job(task, tools))
    if not task.piece or isinstance(result, Failed | Fatal | Indivisible | Changed):
        last_divided.close()
    return result


def _attempt(task: Task, tools: Tools, work: Callable[[], Result]) -> Result | Declined:
    try:
        if task.decoder_fault:
            raise VideoError(task.decoder_fault)
        with video_errors(task.item.video):
            return work()
    except LeftToSoftware as refusal:
        return Declined(*refusal.args)
    except VideoError as error:
        return _failure(task, error, tools.monitor.tick)
    except VidpackError as error:
        return Fatal(error)
    except PeerGone:
        raise
    except Exception as error:
        return Failed(f"it met a bug in vidpack ({error!r})", BUG, None, traceback.format_exc())


def _probe(task: ProbeTask, settings: Settings, tools: Tools) -> Probed:
    """Counts a video's rows, and notes what is odd about it, without writing anything."""
    item, depth, output = task.item, task.depth, output_for(tools.recipe)
    weight = 1.0 if depth == "rows" else output.relative_size(item.video.previews(tools.decoding))
    stated = item.video.stated_length() if depth == "header" else None
    if stated and (timeline := stated.timeline()):
        sample = sample_video(tools.recipe, timeline, item.segments)
        weight *= output.relative_length(timeline)
        return Probed(len(output.rows(sample, item.path)[0]), weight=weight)
    with item.video.open(tools.decoding) as frames:
        sampled = SampledVideo(tools.recipe, frames, item)
        if depth in ("rows", "frames") or frames.is_intra_only:
            frames.survey()
            sampled.check_boxes(trusts_first_picture=frames.is_seekable)
        shapes = None
        if tools.recipe.has_buckets:
            sampled.see_pictures()
            shapes = sampled.shapes(n for n, rows in enumerate(sampled.sample.counts) if rows)
        oddities = frames.oddities() if depth == "frames" else []
        columns = sampled.columns()
    rows, counts = len(columns["frames"]), tuple(sampled.sample.counts)
    weight *= output.relative_length(frames.timeline) * output.relative_shape(columns)
    if settings.strict:
        require_undamaged(sampled.facts())
    facts = sampled.facts()._replace(buckets=output.buckets(columns))
    return Probed(rows, facts, tuple(oddities), weight, counts, shapes)


def _convert(task: ConvertTask, settings: Settings, tools: Tools) -> Result | Declined:
    """Leaves staged files behind only if the result is `Converted`."""
    item, stager = task.item, task.staging.open(tools.recipe)
    result = _attempt(task, tools, lambda: _stage(task, settings, tools, stager))
    is_unread = isinstance(result, Failed) and result.fault == SURROUNDINGS
    has_changed = item.video.stamp() not in (item.stamp, UNREACHABLE)
    has_appeared = item.stamp == UNREACHABLE and not is_unread
    if not isinstance(result, Fatal) and (has_changed or has_appeared):
        result = Changed()
    if not isinstance(result, Converted):
        stager.discard()
    return result


def _stage(task: ConvertTask, settings: Settings, tools: Tools, stager: Stager) -> Result:
    result: Result
    if task.joined:
        result = output_for(tools.recipe).combine(task.joined, stager, tools)
    else:
        result = (_convert_piece if task.piece else _convert_video)(task, tools, stager)
    if not isinstance(result, Converted):
        return result
    if settings.strict:
        require_undamaged(result.facts)
    if settings.syncs_clips:
        with tools.monitor.during(Stage.WRITE):
            stager.sync(tools.monitor.tick)
    refusal = task.hardware_fault or result.facts.refusal
    return result._replace(facts=result.facts._replace(refusal=refusal))


def _failure(task: Task, error: VideoError, tick: Tick) -> Failed:
    """Blames the video's content, unless hashing it for the ledger shows it to be unreadable."""
    try:
        if not isinstance(error, VideoAccessError):
            with video_errors(task.item.video):
                is_recorded = isinstance(task, ConvertTask)
                digest = task.item.video.fingerprint(tick) if is_recorded else None
            return Failed(str(error), CONTENT, digest)
    except VideoAccessError as obstacle:
        error = obstacle
    except VideoError as damage:
        return Failed(str(damage), CONTENT)
    return Failed(str(error), SURROUNDINGS)


def _fingerprint(item: Item, reads_little: bool, tools: Tools) -> str | None:
    """Hashes the whole file, or only some of it if decoding skipped most of it too."""
    before, (size, mtime_ns) = item.before, item.stamp
    if before and before.fingerprint and before.size == size:
        # Keep the kind of hash that the ledger has. But a file whose time changed may be touched
        # every night, and only a whole hash can show that its bytes are the same.
        reads_little = is_partial(before.fingerprint) and before.mtime_ns == mtime_ns
    if reads_little and not output_for(tools.recipe).stands_for_videos:
        return item.video.partial_fingerprint(size)
    return item.video.fingerprint(tools.monitor.tick)


def _convert_video(task: Task, tools: Tools, stager: Stager) -> Result:
    item, output = task.item, output_for(tools.recipe)
    with item.video.open(tools.decoding) as video:
        sampled = SampledVideo(tools.recipe, video, item)
        video.survey(only_if_cheap=True)
        if not len(sampled.sample):
            video.survey()
        planner = video.planner if task.may_divide else None
        if planner and (pieces := output.divide(planner, sampled.columns())):
            if sampled.check_boxes():
                pieces = (video.planner and output.divide(video.planner, sampled.columns())) or []
            if pieces:
                complete = functools.partial(output.complete, video.timeline, item.segments)
                return Divided(pieces, sampled.facts(), complete, output.combines_pieces)
        sink = output.sink(stager, tools)
        stage = functools.partial(sink.stage, video.pictures, sampled.columns, item.segments)
        rows, formats = sampled.checking_boxes_on_error(stage)
    planner, frames = video.planner, np.unique(sampled.columns()["frames"])
    reads_little = planner is not None and planner.reads_little(frames)
    fingerprint = _fingerprint(item, reads_little, tools)
    converted = Converted(rows, fingerprint, sampled.facts(), formats)
    return output.complete(video.timeline, item.segments, converted)


def _convert_piece(task: Task, tools: Tools, stager: Stager) -> Result:
    assert task.piece
    item, (chosen, plan, takes_fingerprint, reads_little) = task.item, task.piece
    try:
        reader = last_divided.reader(item, tools.decoding)
        sink = output_for(tools.recipe).sink(stager, tools)
        rows, formats = sink.stage(lambda _: reader.follow(plan, []), lambda: chosen, item.segments)
    except (Unplannable, OffPictureError):
        return Indivisible()
    fingerprint = _fingerprint(item, reads_little, tools) if takes_fingerprint else None
    facts = Facts(on_hardware=reader.on_hardware, refusal=reader.refusal)
    return Converted(rows, fingerprint, facts, formats)
