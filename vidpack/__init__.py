"""Turn videos into model-ready tensors.

The names in `__all__` are the public interface. Every other module may change.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vidpack.errors import (
    DatasetBusyError,
    DatasetError,
    DeviceError,
    UsageError,
    VideoError,
    VidpackError,
)
from vidpack.version import __version__

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from vidpack import ops
    from vidpack.dataset.clip_info import ClipInfo
    from vidpack.dataset.reader import Dataset
    from vidpack.load.feeds.mixed import Inputs
    from vidpack.load.loader import Loader
    from vidpack.load.read_input import Readable
    from vidpack.load.rows import Rows
    from vidpack.recipe.augment import Augment
    from vidpack.recipe.recipe import Recipe
    from vidpack.run.report import ClipBatch, Listener, Report

__all__ = [
    "Augment",
    "ClipBatch",
    "ClipInfo",
    "Dataset",
    "DatasetBusyError",
    "DatasetError",
    "DeviceError",
    "Recipe",
    "Report",
    "UsageError",
    "VideoError",
    "VidpackError",
    "__version__",
    "cache",
    "clips",
    "convert",
    "cut",
    "loader",
    "open",
    "ops",
    "read",
    "scan",
]

_HOMES = {
    "Augment": "recipe.augment",
    "ClipBatch": "run.report",
    "ClipInfo": "dataset.clip_info",
    "Dataset": "dataset.reader",
    "Recipe": "recipe.recipe",
    "Report": "run.report",
}
"""These are imported on first use, since each of a run's processes imports this module."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "ops":
            return importlib.import_module("vidpack.ops")
        if name not in _HOMES:
            raise AttributeError(f"module 'vidpack' has no attribute {name!r}")
        return getattr(importlib.import_module(f"vidpack.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _listener() -> Listener:
    from vidpack.run.report import Listener

    return Listener()


def convert(
    input: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """Makes a dataset from a folder of videos, or one video, or brings it up to date.

    `options` are those of `vidpack convert`, with underscores: `seq=16, retry_failed=True`.
    Videos that fail are in the report and in the `vidpack` logger; they raise nothing.
    """
    from vidpack.run.convert import convert

    return convert(input, output, options, _listener())


def cache(
    input: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """Decodes videos once into a cache of small JPEG frames, or brings it up to date.

    `options` are those of `vidpack cache`, with underscores: `fps=15, short_side=256`.
    The cache is then the input of `loader`, `clips` or `convert`.
    """
    from vidpack.run.convert import cache

    return cache(input, output, options, _listener())


def scan(
    input: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """Finds the shots, black bars, still stretches and copies in videos, and writes shots.csv.

    `options` are those of `vidpack scan`, with underscores: `min_seconds=2, drop="black,short"`.
    A rerun decodes only new and changed videos, also if it has other thresholds.
    """
    from vidpack.run.convert import scan

    return scan(input, output, options, _listener())


def cut(
    input: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """Cuts videos into H.264 files with their labels and captions, or brings those up to date.

    `options` are those of `vidpack cut`, with underscores: `preset="wan"`, `short_side=256`.
    """
    from vidpack.run.convert import cut

    return cut(input, output, options, _listener())


def open(path: str | os.PathLike[str], *, normalize: bool = True) -> Dataset:
    """Opens a dataset of either format. uint8 clips are normalized unless `normalize` is False."""
    from vidpack.dataset.reader import Dataset

    return Dataset(path, normalize=normalize)


def read(
    video: Readable,
    *,
    start: float | None = None,
    end: float | None = None,
    frames: Iterable[int] | None = None,
    **options: Any,
) -> tuple[Any, ClipInfo]:
    """The first clip that `convert` would write of one video, made in this process, and its info.

    On a GPU the clip is a finished CuPy array, else a NumPy array. Raises VideoError.

    Args:
        video: A path, a bucket's URL, the bytes of a video file, or a binary file object.
        start, end: The seconds between which to sample.
        frames: The numbers of the frames to take, in place of sampling.
        options: The recipe's, and `preset`, `config`, `like`, `device`, `decoder`, `strict`,
            `frame_rate` and `frame_pattern`. `like` also takes a `Recipe`, or `dict(recipe)`.
            `workers` is the number of cores to use.
    """
    from vidpack.load.read import read

    return read(video, start, end, frames, options)


def clips(input: str | os.PathLike[str], batch: int = 8, **options: Any) -> Iterator[ClipBatch]:
    """Batches of `batch` clips from one input of `loader`, in order. Nothing is written.

    It is one epoch of `loader` without draws or ranks, and starts without counting the clips.
    On a GPU the clips are CuPy arrays and stay there; on the CPU they are NumPy arrays.
    """
    from vidpack.load.clips import stream_clips

    return stream_clips(input, batch, options)


def loader(
    input: Inputs,
    batch: int = 8,
    *,
    augment: Augment | Sequence[Augment | None] | None = None,
    views: int | None = None,
    same_frames: bool = False,
    shuffle: bool = False,
    seed: int | None = None,
    drop_last: bool = False,
    weights: ArrayLike | Callable[[Rows], ArrayLike] | None = None,
    one_per_video: bool = False,
    mix: Mapping[str, float] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Any,
) -> Loader:
    """Batches for training from a cache, a dataset of clips or videos, made in the background.

    An epoch has the rows that `convert` would write. Iterate to get its `ClipBatch`es; with
    `shuffle`, `augment`, `weights`, `one_per_video` or `mix`, iterating again gives the next epoch.
    On a GPU the clips are finished CuPy arrays, else NumPy arrays.
    A clip depends only on the seed, the epoch, the video's path and the view.

    Args:
        input: A path, or several by name: `{"k400": a, "ssv2": {"input": b, "labels": c}}`, where
            the inner dict has the options and the `augment` of that input alone. Each input gets
            its own range of class ids, and `info.source` names it.
        batch: Clips in each of this rank's batches.
        augment: Random changes, drawn afresh for each clip and epoch. A list has one for each view.
        views: How often each row is drawn. Its clips are side by side in one batch.
        same_frames: Gives a row's views the same frames.
        shuffle: Gives each epoch an order of its own.
        seed: Of every draw; 0 unless `config` or `like` has one. All the ranks must have the same.
        drop_last: Leaves out the rows that don't fill a batch on every rank.
        weights: A number for each row, a function that makes them from the loader's `rows`, or
            "balanced" to make the classes equally likely. Rows are then drawn with replacement,
            and one that comes again in an epoch gets new draws.
        one_per_video: An epoch has one row of each video, drawn afresh. `weights` then choose among
            a video's rows, and a video whose weights are all 0 is left out.
        mix: Each input's share of an epoch, which is then shuffled. Without it, an epoch has all
            the rows of all the inputs. `weights` choose within each input.
        rank, world_size: Which share of the rows to load. They default to those of
            `torch.distributed`, torchrun or Lightning, and the GPU to the local rank's. With
            `shuffle` or `weights`, a few rows are repeated so that all get equally many batches.
        options: The recipe's, and `preset`, `config`, `include`, `exclude`, `limit`, `part`,
            `device` and `workers`. A cache also takes `like`, and `strict`, which refuses a
            damaged video.
            A dataset keeps its recipe, except that `size` is that of `augment`'s crop, a smaller
            `seq` draws a window, and uint8 clips are normalized unless `dtype="uint8"` is given.
            Videos also take `like`, the label options of `convert`, `decoder`, `timeout` and
            `strict`. One that fails is logged and passed over, or with `strict` raises VideoError;
            where ranks must stay in step, another video's clip takes its place. It also raises if
            the input goes away. Videos are opened here, to count their rows, if the recipe has
            `clips="all"` or `short="skip"`, or they have segments.
    """
    from vidpack.load.loader import make_loader
    from vidpack.load.request import LoadRequest

    return make_loader(
        input,
        LoadRequest.of(options | {"seed": seed}, augment, views, same_frames),
        batch=batch,
        shuffle=shuffle,
        drop_last=drop_last,
        weights=weights,
        one_per_video=one_per_video,
        mix=mix,
        rank=rank,
        world_size=world_size,
    )
