"""`vidpack.read`: one clip of one video, made in the caller's process on all its cores."""

import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.clip_info import ClipInfo, clip_info
from vidpack.dataset.reader import Dataset
from vidpack.dataset.schema import Columns
from vidpack.dataset.staging import Places
from vidpack.decode import Frames
from vidpack.decode.access import video_errors
from vidpack.decode.bitstream import Unplannable
from vidpack.decode.decoding import Decoding
from vidpack.decode.shares import DecoderFrames
from vidpack.errors import UsageError, VideoError
from vidpack.extract.monitor import Monitor, Writes
from vidpack.extract.notes import remarks, require_undamaged, tell
from vidpack.extract.rows import Pictures, Sink, make_rows
from vidpack.extract.sampled import SampledVideo
from vidpack.extract.tasks import Facts, Item, Tools
from vidpack.file import UNREACHABLE
from vidpack.load.feeds.video_job import described, facts_of, see_shapes
from vidpack.load.read_devices import Device, using_device
from vidpack.load.read_input import Readable, video_of
from vidpack.load.request import LoadRequest, parsed
from vidpack.recipe.describe import counted
from vidpack.recipe.fields import FRAMES
from vidpack.recipe.options import Kind, require, to_float, to_int
from vidpack.recipe.recipe import RECIPE_OPTIONS, Recipe
from vidpack.recipe.resolve import resolve_recipe
from vidpack.recipe.segment import Segment
from vidpack.run.options import RunOptions, split_options
from vidpack.run.report import Listener
from vidpack.transform.view import Rendered, Renderer

_OPTIONS = {"preset", "config", "like", "device", "decoder", "workers", "strict"}
_OPTIONS |= {"frame_rate", "frame_pattern"}


def _seconds(value: Any) -> Fraction:
    require(to_float(value) >= 0)
    return value if isinstance(value, Fraction) else Fraction(str(to_float(value)))


def _frame_numbers(value: Any) -> list[int]:
    numbers = value.tolist() if hasattr(value, "tolist") else value
    require(not isinstance(numbers, str | bytes))
    require(bool(frames := [to_int(number, 0) for number in numbers]))
    return frames


_SECONDS = Kind(_seconds, "a number of seconds, 0 or more", "SECONDS")
_FRAME_NUMBERS = Kind(_frame_numbers, "a list of frame numbers, counted from 0", "N,...")


def read(
    source: Readable,
    start: float | None,
    end: float | None,
    frames: Iterable[int] | None,
    given: Mapping[str, Any],
) -> tuple[Any, ClipInfo]:
    segment = _segment(start, end)
    layers, options = _split(given)
    wanted = None if frames is None else parsed("frames", _FRAME_NUMBERS, frames)
    if wanted:
        _refuse_sampling({**given, "start": start, "end": end}, len(wanted))
        layers.append({"seq": len(wanted), "sample": "uniform", "clips": 1, "short": "pad"})
    recipe = resolve_recipe(*layers)
    path, video = video_of(source, options)
    item = Item(path, video, UNREACHABLE, (segment,))
    with using_device(options) as (device, cores, engines):
        try:
            clip, columns, facts = _make(item, recipe, wanted, options, device, cores, engines)
        except VideoError as error:
            raise type(error)(f"{path}: {error}") from None
        clip = device.deliver(clip)
    tell(remarks(path, facts, strict=False), Listener().warn)
    made = facts_of(columns, 0)
    return clip, clip_info(path, (), {}, made, size=recipe.size, classes=0, multi_label=False)


def _segment(start: Any, end: Any) -> Segment:
    first = None if start is None else parsed("start", _SECONDS, start)
    stop = None if end is None else parsed("end", _SECONDS, end)
    if stop is not None and stop <= (first or 0):
        raise UsageError(f"end must be after start, and {end} is not after {start or 0}")
    return Segment(start=first, end=stop)


def _split(given: Mapping[str, Any]) -> tuple[list[Mapping[str, Any]], RunOptions]:
    named = {name: value for name, value in given.items() if value is not None}
    if isinstance(dataset := named.get("like"), Dataset):
        named["like"] = dataset.recipe
    like = [named.pop("like")] if isinstance(named.get("like"), Mapping) else []
    layers, options = split_options(named)
    LoadRequest(layers, options, named).allow_only(_OPTIONS, "one video")
    return [*like, *layers], options


def _refuse_sampling(given: Mapping[str, Any], count: int) -> None:
    sampling = [name for name, option in RECIPE_OPTIONS.items() if option.group == FRAMES]
    for name in ("start", "end", *sampling):
        if given.get(name) is not None and (name, given[name]) != ("seq", count):
            raise UsageError(f"frames says which frames to take, so {name} has no effect: drop it")


def _make(
    item: Item,
    recipe: Recipe,
    wanted: list[int] | None,
    options: RunOptions,
    device: Device,
    cores: int,
    engines: int,
) -> tuple[NDArray[Any], Columns, Facts]:
    decoding = Decoding(reads_all=options.strict, deinterlace=recipe.deinterlace)
    with item.video.open(decoding) as video:
        video.survey(only_if_cheap=True)
        sampled = SampledVideo(recipe, video, item)
        see_shapes(sampled, recipe)

        def choose() -> Columns:
            if wanted:
                return described(sampled, _given_row(video, np.array([wanted])))
            return described(sampled, _first_row(video, sampled, *item.segments))

        clip = _Clip(recipe, item, video, choose)
        columns = None
        if engines and options.decoder != "software":
            beside = 0 if options.decoder == "nvdec" else cores
            columns = clip.make_in_shares(device, beside, engines, options.strict)
        columns = columns or clip.make_in_shares(device, cores, 0, options.strict)
        if not columns:
            with device.lane(cores) as (renderer, _):
                columns = clip.make(video.pictures, choose, renderer)
        facts = Facts(len(video.timeline), video.damage)
    if options.strict:
        require_undamaged(facts)
    return clip.array, columns, facts


def _first_row(video: Frames, sampled: SampledVideo, part: Segment) -> Columns:
    if not len(sampled.sample):
        video.survey()
    count, timeline = len(part.frames(video.timeline)), video.timeline
    if not count:
        damage = f", and is damaged ({video.damage})" if video.damage else ""
        lasts = f"it lasts {float(timeline.end * timeline.tick):.2f} s{damage}"
        raise VideoError(f"no frame lies between start and end; {lasts}")
    if not len(sampled.usable_sample()):
        frames = counted(count, "frame")
        where = "in all" if count == len(timeline) else "between start and end"
        raise VideoError(f"it is shorter than a clip ({frames} {where}): give short='pad'")
    return {name: values[:1].copy() for name, values in sampled.columns().items()}


def _given_row(video: Frames, frames: NDArray[np.int64]) -> Columns:
    if frames.max() >= len(video.timeline):
        video.survey()
    timeline = video.timeline
    if frames.max() >= len(timeline):
        damage = f"; it is damaged ({video.damage})" if video.damage else ""
        count = counted(len(timeline), "frame")
        raise VideoError(f"it has no frame {frames.max()}, only {count} counted from 0{damage}")
    if len(lost := frames[timeline.is_lost(frames)]):
        raise VideoError(f"frame {lost[0]} is lost: it is damaged ({video.damage})")
    return {"view": np.zeros((1, 3), np.int32), "frames": frames, "times": timeline.seconds(frames)}


class _Clip(Sink):
    """Makes the row that `choose` gives, and is the sink for its frames, from any thread."""

    array: NDArray[Any]

    def __init__(
        self, recipe: Recipe, item: Item, video: Frames, choose: Callable[[], Columns]
    ) -> None:
        self._recipe, self._item, self._video, self._choose = recipe, item, video, choose
        self._time_axis = recipe.layout.index("t")
        self._lock = threading.Lock()
        self._shape: tuple[int, ...] = ()

    def make(
        self, pictures: Pictures, choose: Callable[[], Columns], renderer: Renderer
    ) -> Columns:
        tools = Tools(self._recipe, renderer, Decoding(), monitor := Monitor(), Writes(monitor))
        made = make_rows(pictures, choose, self._item.segments, self, tools)
        return made | {"picture": self._picture}

    def make_in_shares(
        self, device: Device, cores: int, engines: int, is_strict: bool
    ) -> Columns | None:
        """Decodes GOPs side by side. Returns None if that can't be done, or meets any fault."""
        columns = self._choose()

        def make_share(share: DecoderFrames) -> Columns | None:
            with device.lane(share.threads, on_nvdec=share.on_nvdec) as (renderer, decoding):
                decoding = decoding._replace(reads_all=is_strict)
                pictures = self._video.pictures_apart(share.frames, decoding)
                try:
                    with video_errors(self._item.video):
                        return self.make(lambda _: pictures, lambda: columns, renderer)
                except (Unplannable, VideoError):
                    return None

        if not (shares := self._video.shares(np.unique(columns["frames"]), cores, engines)):
            return None
        with ThreadPoolExecutor(len(shares), "vidpack-read") as pool:
            others = pool.map(make_share, shares[1:])
            parts = [part for part in (make_share(shares[0]), *others) if part]
        if len(parts) < len(shares):
            return None
        for share, part in zip(shares, parts, strict=True):
            is_own = np.isin(columns["frames"], share.frames)
            parts[0]["affine"][is_own] = part["affine"][is_own]
        return parts[0]

    def begin(self, columns: Columns) -> Columns:
        self._steps = int(columns["shape"][0, 0]) if "shape" in columns else self._recipe.seq
        self._picture = columns["picture"]
        return columns

    def put(self, rendered: Rendered, places: list[Places]) -> None:
        frames, axis = rendered.frames, self._time_axis
        shape = (*frames.shape[1 : axis + 1], self._steps, *frames.shape[axis + 1 :])
        with self._lock:
            if shape != self._shape:
                self.array, self._shape = np.empty(shape, frames.dtype), shape
        for frame, uses in zip(frames, places, strict=True):
            for _, step in uses:
                self.array.swapaxes(0, axis)[step] = frame
