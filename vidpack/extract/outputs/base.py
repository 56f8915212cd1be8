"""The interface between a run, which is the same for every command, and what the command makes."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.cache.footage import Formats
from vidpack.dataset.ledger import Entry, Ledger
from vidpack.dataset.schema import Columns
from vidpack.dataset.staging import Places, StagedRows, Stager
from vidpack.dataset.store import Store
from vidpack.extract.pieces import divide
from vidpack.extract.rows import Pictures, Sink, make_rows
from vidpack.extract.shortfalls import Shortfall
from vidpack.extract.tasks import STREAMS_A_CORE, Converted, Piece, Tools
from vidpack.recipe.recipe import BaseRecipe
from vidpack.recipe.reduced import CacheRecipe
from vidpack.recipe.sampling import RowTable, Sample
from vidpack.recipe.segment import Segment
from vidpack.recipe.shapes import Shape
from vidpack.recipe.timeline import FrameNumbers, Timeline
from vidpack.transform.picture import Picture
from vidpack.transform.view import Rendered

if TYPE_CHECKING:
    from vidpack.decode.plan import Planner

RecipeT = TypeVar("RecipeT", bound=BaseRecipe)


class StagingSink(Sink):
    """Stages the rows of a video or of a piece, by copying each frame into those that show it."""

    def __init__(self, stager: Stager, tools: Tools) -> None:
        self.stager, self.tools, self.checksummed_blocks = stager, tools, stager.blocks_a_frame

    def stage(
        self, pictures: Pictures, choose: Callable[[], Columns], segments: Sequence[Segment]
    ) -> tuple[StagedRows, Formats]:
        return self.stager.rows(make_rows(pictures, choose, segments, self, self.tools)), ()

    def begin(self, columns: Columns) -> Columns:
        self.stager.begin(len(columns["frames"]))
        return columns

    def put(self, rendered: Rendered, places: list[Places]) -> None:
        self.stager.put_all(rendered, places, self.tools.monitor.tick)


class Output(ABC, Generic[RecipeT]):
    """One kind of result under one recipe. It holds no other state, so any process can make one."""

    noun: ClassVar[str]
    """What messages call the folder that is written."""
    verbs: ClassVar[tuple[str, str, str]] = "convert", "converting", "converted"
    """What messages say is done to a video."""
    default_format: ClassVar[str]
    """The store of a new folder, unless --format names another."""
    write_stage: ClassVar[str] = "the disk"
    """What a report says limited a run that spent most of its time in the sink."""
    applies_boxes: ClassVar[bool] = True
    """Whether frames are cropped to their segments' boxes, which must then lie on the picture."""
    stands_for_videos: ClassVar[bool] = False
    """Whether later runs read it in place of the videos. They learn from its ledger which videos
    changed or were dropped, so it fingerprints whole files and remembers the dropped ones."""
    rows_vary_in_size: ClassVar[bool] = False
    keeps_labels: ClassVar[bool] = True
    rows_have_shapes: ClassVar[bool] = False
    """Whether each row has its own length and size, which takes a decoded picture to know."""
    usual_keep: ClassVar[tuple[str, ...] | None] = None
    """The --keep of a new folder, unless one is given."""
    most_software_frames: ClassVar[int] = sys.maxsize
    """A limit below --batch on the frames that software decodes at once."""
    streams_a_core: ClassVar[int] = STREAMS_A_CORE
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The recipe's options that a rerun may change, because no row depends on them."""
    combines_pieces: ClassVar[bool] = False
    """Whether the rows of a divided video's pieces are only material for `combine`."""

    def __init__(self, recipe: RecipeT) -> None:
        self.recipe = recipe

    @classmethod
    @abstractmethod
    def resolve(cls, *layers: Mapping[str, Any]) -> RecipeT:
        """Lays each mapping of options over the ones before it, and checks the result."""

    @abstractmethod
    def shortfalls(self, cache: CacheRecipe, videos: Sequence[Entry]) -> Iterator[Shortfall]:
        """What the recipe needs from these videos of a cache that the cache did not keep."""

    def require_tools(self) -> None:
        """Raises if a library that the work needs is missing. A run asks before it starts any."""

    def rows(self, sample: Sample, path: str) -> RowTable:
        """The views and frames of the rows that it stores of a sampled video."""
        return sample.rows(path)

    def columns(self, timeline: Timeline, view: NDArray[np.int32], frames: FrameNumbers) -> Columns:
        """What its sink is told of those rows."""
        return {"view": view, "frames": frames, "times": timeline.seconds(frames)}

    def shape_columns(
        self, sample: Sample, view: NDArray[np.int32], shapes: Mapping[int, Shape]
    ) -> Columns:
        """Further columns if `rows_have_shapes`, from the shape of each segment's clips."""
        return {}

    def buckets(self, columns: Columns) -> tuple[tuple[str, int], ...]:
        """See `Facts.buckets`."""
        return ()

    def divide(self, planner: "Planner", columns: Columns) -> list[Piece]:
        """The pieces in which several workers decode a long video, or none."""
        return divide(planner, columns)

    def combine(self, joined: Converted, stager: Stager, tools: Tools) -> Converted:
        """Stages a divided video's rows from those of its pieces, which it must leave in place."""
        raise NotImplementedError

    def sink(self, stager: Stager, tools: Tools) -> StagingSink:
        return StagingSink(stager, tools)

    def complete(
        self, timeline: Timeline, segments: Sequence[Segment], converted: Converted
    ) -> Converted:
        """Adds what can only be worked out once all of a video's rows are staged."""
        return converted

    def conclude(self, store: Store, ledger: Ledger, warn: Callable[[str], None]) -> dict[str, int]:
        """Brings the store's `derived_files` up to date. Returns the value of `Report.shots`."""
        return {}

    def relative_length(self, timeline: Timeline) -> float:
        """The factor by which the size of a video's rows depends on its length."""
        return 1

    def relative_shape(self, columns: Columns) -> float:
        """The factor by which the size of these rows depends on their `shape_columns`."""
        return 1

    def relative_size(self, pictures: Iterable[Picture]) -> float:
        """The size of a video's rows over the store's usual size, judged by a few pictures.

        The pictures are only decoded if they are iterated over.
        """
        return 1

    @abstractmethod
    def describe_rows(self, count: int) -> str:
        """The number of rows, with their shape and type if they share one."""

    @abstractmethod
    def ways_to_shrink(self) -> str:
        """The flags to suggest when the disk is too small."""
