"""Inspecting a scan."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vidpack.dataset.scan.derived import Summary, tally
from vidpack.dataset.scan.reader import Scan
from vidpack.inspect.drawing import Strip, fitted, frame_notes, spread
from vidpack.inspect.footage import shared_footage
from vidpack.inspect.target import Facts, Line, StoreTarget
from vidpack.recipe.describe import counted, shots_in_words
from vidpack.shots.shots import shots_in, thumbnail
from vidpack.storage import Location


class ScanTarget(StoreTarget):
    """Each row is a video's record, which `read` gives as a grey clip of one frame a second."""

    counted_noun, channel_names = "video", ("grey",)
    comparable_as = "scan"

    def __init__(self, folder: Location, shard: Location | None = None) -> None:
        super().__init__(folder, shard)
        self.shape, self.dtype, self.layout = (len(self.rows),), np.dtype(np.uint8), "thwc"

    @functools.cached_property
    def scan(self) -> Scan:
        return Scan(self.store, self.ledger)

    def read(self, row: int) -> NDArray[Any]:
        return self.scan.measures(self._paths[row]).posters[..., None]

    def summary(self, *, is_damaged: bool = False) -> Facts:
        return super().summary(is_damaged=is_damaged) | {"layout": None}

    def clashes_with(self, other: StoreTarget) -> Facts:
        footage = shared_footage(self.scan, Scan(other.store, other.ledger))
        return {"footage": footage, "classes": [], "recipe": {}}

    def _class_counts(self) -> Facts:
        stored = Summary.read(self.scan)
        is_current = stored.is_current(self.scan)
        shots, seconds = (stored.shots, stored.seconds) if is_current else tally(self.scan.shots())
        return {
            "source_frames": sum(video.frames for video in self.scan.videos.values()),
            "shots": shots,
            "shot_seconds": seconds,
            "files_are_current": is_current or not self.rows,
        }

    def _shape_lines(self, summary: Facts) -> Iterator[Line]:
        if "shots" in summary:
            yield "frames", f"{summary['source_frames']:,}"
            yield "shots", shots_in_words(summary["shots"])
            if not summary["files_are_current"]:
                yield "", "shots.csv is not up to date: run vidpack scan again"

    def summary_lines(self, summary: Facts) -> Iterator[Line]:
        return (line for line in super().summary_lines(summary) if line[0] != "classes")

    def row_facts(self, row: int) -> Facts:
        """Its frames and times are those at which the video's shots start."""
        path = self._paths[row]
        shots = list(shots_in(self.scan.findings(path).outline, self.scan.recipe))
        frames, times = [shot.start_frame for shot in shots], [shot.start for shot in shots]
        return {"row": row, "path": path, "classes": [], "frames": frames, "times": times}

    def strip(self, row: int, most_frames: int, side: int) -> Strip:
        """A thumbnail for each of some shots, with the frame at which that shot starts."""
        path = self._paths[row]
        found, measures = self.scan.findings(path), self.scan.measures(path)
        shots = list(shots_in(found.outline, self.scan.recipe))
        some = [shots[number] for number in spread(0, len(shots), most_frames)]
        greys = [thumbnail(measures, shot, found.view) for shot in some]
        pictures = [
            fitted(Image.fromarray(grey).resize(found.shape).convert("RGB"), side)
            for grey in greys or [found.view.pictures(measures.posters[0])]
        ]
        frames = np.array([shot.start_frame for shot in some] or [0])
        notes = frame_notes(frames, measures.times[frames])
        return Strip(f"row {row}: {counted(len(shots), 'shot')}", path, pictures, notes)

    @functools.cached_property
    def _paths(self) -> dict[int, str]:
        return {video.first_row: path for path, video in self.scan.videos.items()}
