"""The output of `vidpack scan`: for each video, one record of the measures of all its frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.cache.footage import Footage, Formats, format_runs
from vidpack.dataset.files import read_into
from vidpack.dataset.formats.records import USUAL_SECONDS, RecordStore
from vidpack.dataset.ledger import Entry, Ledger
from vidpack.dataset.scan.derived import update_files
from vidpack.dataset.scan.reader import Scan
from vidpack.dataset.schema import Columns
from vidpack.dataset.staging import StagedRows, Stager
from vidpack.dataset.store import Store
from vidpack.extract.measuring import measure
from vidpack.extract.monitor import Stage
from vidpack.extract.outputs.base import Output, StagingSink
from vidpack.extract.rows import Pictures
from vidpack.extract.shortfalls import Shortfall
from vidpack.extract.tasks import Converted, Piece, Tools
from vidpack.recipe.reduced import CacheRecipe, original_of
from vidpack.recipe.sampling import RowTable, Sample
from vidpack.recipe.scan import ScanRecipe
from vidpack.recipe.segment import Segment
from vidpack.recipe.timeline import FrameNumbers, Timeline
from vidpack.shots.findings import Findings
from vidpack.shots.measures import Measures
from vidpack.shots.meter import OVERLAP
from vidpack.shots.view import UprightView

if TYPE_CHECKING:
    from vidpack.decode.plan import Planner


class RecordOutput(Output[ScanRecipe]):
    noun = "scan"
    # Nothing is gained by batches, and a few frames stay in the processor's cache.
    most_software_frames = 2
    verbs = "scan", "scanning", "scanned"
    default_format = RecordStore.format
    write_stage = "finding shots"
    applies_boxes = False
    rows_vary_in_size = True
    keeps_labels = False
    adjustable = "min_motion", "min_seconds", "drop"
    combines_pieces = True

    @classmethod
    def resolve(cls, *layers: Mapping[str, Any]) -> ScanRecipe:
        return ScanRecipe.of(*layers)

    def shortfalls(self, cache: CacheRecipe, videos: Sequence[Entry]) -> Iterator[Shortfall]:
        if cache.fps or any(map(Footage.has_segments, videos)):
            yield Shortfall(
                "INPUT is a cache that lacks some frames, and each is taken to be the nearest one "
                "that it has: for cuts that are exact to the frame, scan the videos themselves",
                is_refused=False,
            )

    def rows(self, sample: Sample, path: str) -> RowTable:
        return np.zeros((1, 3), np.int32), np.arange(len(sample.timeline))[None]

    def columns(self, timeline: Timeline, view: NDArray[np.int32], frames: FrameNumbers) -> Columns:
        """A frame that was lost, or not cached, keeps its time and shows the nearest picture."""
        shown, end = timeline.stand_ins(frames), np.array([float(timeline.end * timeline.tick)])
        return super().columns(timeline, view, frames) | {"frames": shown, "end": end}

    def divide(self, planner: "Planner", columns: Columns) -> list[Piece]:
        """Each piece also decodes some frames before its own, since measures compare frames."""
        frames, pieces = columns["frames"][0], []
        for piece in super().divide(planner, {"frames": np.c_[(frames - OVERLAP).clip(0), frames]}):
            (first, own), (_, last) = piece.columns["frames"][[0, -1]]
            part = {name: columns[name][:, first : last + 1] for name in ("frames", "times")}
            part |= {"lead_in": np.array([own - first]), "end": columns["end"]}
            pieces.append(piece._replace(columns=part, plan=planner.plan(part["frames"][0])))
        return pieces

    def sink(self, stager: Stager, tools: Tools) -> StagingSink:
        return _RecordSink(stager, tools)

    def combine(self, joined: Converted, stager: Stager, tools: Tools) -> Converted:
        parts = []
        for piece in joined.rows.clips:
            read_into(piece.path, data := np.empty(piece.size, np.uint8))
            parts.append(Measures.from_bytes(data.tobytes()))
            tools.monitor.tick()
        rows = _RecordSink(stager, tools).stage_record(Measures.join(parts), joined.formats)
        return joined._replace(rows=rows, formats=())

    def conclude(self, store: Store, ledger: Ledger, warn: Callable[[str], None]) -> dict[str, int]:
        is_needed = store.rows or any(
            (store.folder / name).exists() for name in store.derived_files
        )
        return dict(update_files(Scan(store, ledger), warn).shots) if is_needed else {}

    def relative_length(self, timeline: Timeline) -> float:
        return float(timeline.end * timeline.tick) / USUAL_SECONDS

    def describe_rows(self, count: int) -> str:
        return f"{count:,}"

    def ways_to_shrink(self) -> str:
        return "fewer videos, by --split or --include"


class _RecordSink(StagingSink):
    def stage(
        self, pictures: Pictures, choose: Callable[[], Columns], segments: Sequence[Segment]
    ) -> tuple[StagedRows, Formats]:
        columns, measures, formats = measure(pictures, choose, self.tools)
        if "lead_in" not in columns:
            return self.stage_record(measures, formats), ()
        # The pieces of a video are put in order by their frames.
        last = int(columns["frames"][0, -1])
        return self._stage_bytes(measures.to_bytes(compresses=False), last), formats

    def stage_record(self, measures: Measures, formats: Formats) -> StagedRows:
        sizes: list[tuple[int, tuple[int, int]]] = []
        for frame, picture in (formats := format_runs(formats)):
            (_, height), (_, width) = original_of(picture).shown()
            if not sizes or sizes[-1][1] != (width, height):
                sizes.append((frame, (width, height)))
        first = formats[0][1]
        view, (height, width) = (
            UprightView(first.orientation, tuple(sizes)),
            self.tools.recipe.size_for(first),
        )
        with self.tools.monitor.during(Stage.WRITE), self.tools.monitor.computing():
            record = Findings.of(measures, view, (width, height)).to_bytes() + measures.to_bytes()
        return self._stage_bytes(record, len(measures))

    def _stage_bytes(self, data: bytes, frames: int) -> StagedRows:
        self.stager.begin(1)
        self.stager.put(np.frombuffer(data, np.uint8), [(0, 0)])
        return self.stager.rows({"frames": np.array([frames], np.int64)})
