"""What a run tells its caller, while it runs and when it ends."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.clip_info import ClipInfo
from vidpack.recipe.recipe import BaseRecipe


@dataclass(kw_only=True)
class Report:
    """The result of `vidpack.convert`, `cache`, `scan` or `cut`. A dry run says what would happen.

    "Clips" are frames for `cache`, records of whole videos for `scan`, and files for `cut`.
    """

    output: str
    format: str
    recipe: BaseRecipe
    dry_run: bool = False
    clips: int = 0
    """The number in the whole dataset."""
    clips_added: int = 0
    clips_removed: int = 0
    bytes: int = 0
    """The size of all the clips, before compression."""
    bytes_needed: int = 0
    """The estimate, made at the start, of the size of this run's new clips."""
    bytes_free: int = 0
    class_count: int = 0
    labels_format: str = "folders"
    videos_converted: int = 0
    videos_unchanged: int = 0
    videos_failed: int = 0
    """The number that failed in this run. An unreadable folder or archive counts as one."""
    videos_failed_before: int = 0
    videos_damaged: int = 0
    videos_padded: int = 0
    videos_skipped: int = 0
    videos_relabelled: int = 0
    videos_repaired: int = 0
    videos_waiting: int = 0
    """Left for a later run, because they are too new or still changing."""
    videos_without_shots: int = 0
    """Left out, because --shots keeps nothing of them."""
    videos_over_limit: int = 0
    """Not in the dataset yet, and left out by --limit."""
    videos_gone: int = 0
    """Vanished, or listed only by an earlier label file. Their clips stay until --prune."""
    videos_pruned: int = 0
    """Removed by --prune, or because they moved or their label file dropped them."""
    videos_on_nvdec: int = 0
    shots: dict[str, int] = field(default_factory=dict)
    """Of a scan: how many rows of shots.csv are "kept", and how many each reason drops."""
    buckets: dict[str, int] = field(default_factory=dict)
    """How many of this run's clips are in each bucket of length and size."""
    too_short: int = 0
    """The videos, segments and shots that gave no clip because they are too short for any."""
    failures: dict[str, str] = field(default_factory=dict)
    tracebacks: dict[str, str] = field(default_factory=dict)
    """By path, for the failures that are bugs in vidpack."""
    passed_over: dict[str, int] = field(default_factory=dict)
    """What INPUT holds besides videos: files by extension, and system folders by name."""
    oddities: dict[str, list[str]] = field(default_factory=dict)
    listed_but_missing: list[str] = field(default_factory=list)
    present_but_unlisted: list[str] = field(default_factory=list)
    nvdec_refusals: dict[str, int] = field(default_factory=dict)
    """How many videos went to software for each reason."""
    device: str = "none"
    device_names: list[str] = field(default_factory=list)
    seconds: float = 0.0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    """The time in each stage, summed over the workers."""
    limited_by: str | None = None


@dataclass(frozen=True, eq=False)
class ClipBatch:
    """One step of `vidpack.loader` or `vidpack.clips`. It stays valid for as long as it is held."""

    clips: Any
    """(batch, ...) in the recipe's layout: a CuPy array on a GPU, else a NumPy array. If
    the clips differ in shape, it is a list of them."""
    labels: NDArray[Any]
    info: list[ClipInfo]
    classes: list[str]
    videos: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """The id of each clip's video, for averaging its views."""


class Listener:
    """Receives a run's messages and progress. This base class logs them to `vidpack`."""

    quiet = False
    """The run sets this, because --quiet may come from a config that only the run reads."""

    def note(self, text: str) -> None:
        logging.getLogger("vidpack").info("%s", text)

    def warn(self, text: str) -> None:
        logging.getLogger("vidpack").warning("%s", repr(text)[1:-1])

    def progress(self, videos_done: float, videos: int, clips: int) -> None:
        """Called several times a second while videos are being worked on."""


def limiting_stage(report: Report, write_stage: str) -> str | None:
    """The stage that took the most time. `write_stage` is what to call the output's own work."""
    if not (seconds := report.stage_seconds):
        return None
    if seconds.get("held_for_commit", 0) > report.seconds / 4:
        return "the disk"
    stages = {
        "decoding": seconds.get("decode", 0) + seconds.get("nvdec", 0),
        "the GPU": seconds.get("gpu", 0),
        "starting the GPU": seconds.get("gpu_start", 0),
        "the transform": seconds.get("transform", 0),
        write_stage: seconds.get("write", 0),
    }
    return max(stages, key=lambda stage: stages[stage])
