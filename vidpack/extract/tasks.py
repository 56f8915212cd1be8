"""The tasks that workers are given, and the results that they send back."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from vidpack.dataset.cache.footage import Formats
from vidpack.dataset.ledger import Entry
from vidpack.dataset.schema import Columns
from vidpack.dataset.staging import StagedRows, Staging
from vidpack.errors import VidpackError
from vidpack.extract.monitor import Monitor, Writes
from vidpack.file import UNREACHABLE, Stamp
from vidpack.recipe.recipe import BaseRecipe
from vidpack.recipe.sampling import Dropped, Sample
from vidpack.recipe.segment import Segment
from vidpack.recipe.shapes import Shape
from vidpack.sources.video import Video
from vidpack.transform.view import Renderer

if TYPE_CHECKING:
    from vidpack.decode.decoding import Decoding
    from vidpack.decode.plan import PacketPlan
    from vidpack.transform.batch import Runner

Depth = Literal["header", "packets", "rows", "frames"]
"""How closely a probe looks. "header" trusts the stated length and "packets" the index, which is
enough for an estimate. "rows" gets the exact rows. "frames" also decodes all, to find oddities."""

GPU_GONE = "the GPU's process has ended"
"""A worker sends this in place of a result when it loses its GPU, so the video is not blamed."""
STREAMS_A_CORE = 5
"""How many of NVDEC's streams one core can feed, and write the results of."""


class Settings(NamedTuple):
    """What all of a run's workers share."""

    recipe: BaseRecipe
    device: str = "auto"
    decoder: str = "auto"
    workers: int | None = None
    batch: int = 16
    timeout: float = 120
    strict: bool = False
    syncs_clips: bool = False
    """Whether workers sync their staged files, which the committer can't do on another machine."""
    overlap: int = 1
    """Multiplies the software workers, so that some decode while others wait for bytes."""
    threads: int = 1
    """The cores for each video, which are several if there are fewer videos than cores."""
    streams_a_core: int = STREAMS_A_CORE

    @property
    def needs_gpu(self) -> bool:
        return self.device.startswith("cuda") or self.decoder == "nvdec"


class Item(NamedTuple):
    """A video to convert."""

    path: str
    video: Video
    stamp: Stamp
    segments: tuple[Segment, ...]
    before: Entry | None = None
    """Its line in the ledger, if an earlier run has seen it."""
    dropped: Dropped | None = None
    """What was dropped when a loader counted its rows, so that it need not be found out again."""

    @property
    def replaces_rows(self) -> bool:
        return bool(self.before and self.before.rows) and self.stamp != UNREACHABLE


class Piece(NamedTuple):
    """Some of a long video's rows, and the packets that they need."""

    columns: Columns
    plan: "PacketPlan"
    takes_fingerprint: bool
    """One of a video's pieces also hashes the file."""
    reads_little: bool = False
    """Whether all the pieces together leave most of the file unread."""


class Tools(NamedTuple):
    """What a worker does its tasks with."""

    recipe: BaseRecipe
    renderer: Renderer
    decoding: "Decoding"
    monitor: Monitor
    writes: Writes
    ask: "Callable[[Interim], Job | None] | None" = None
    """Sends a loader the clips that are ready, and waits for its answer."""
    runner: "Runner | None" = None
    """Launches kernels on the GPU that has NVDEC's pictures."""


class Job(Protocol):
    """A loader's work on one video."""

    def __call__(self, task: "LoadTask", tools: Tools) -> "Result": ...


@dataclass(frozen=True, eq=False)
class Task:
    """What an executor needs to know of any task: its video, and how earlier attempts ended."""

    number: int
    item: Item
    _: KW_ONLY
    hardware_fault: str | None = None
    """How NVDEC failed on an earlier attempt."""
    crashes: int = 0
    gpu_faults: int = 0
    """How often the GPU's process has crashed or hung while it had this task."""
    decoder_fault: str | None = None
    """How the decoder hung or crashed. The next attempt only checks that the file can be read."""
    piece: Piece | None = None
    """The part to work on, if an earlier attempt divided the video."""
    may_divide: bool = True
    joined: "Converted | None" = None
    """What a divided video's pieces have made, if all that is left is `Output.combine`."""


@dataclass(frozen=True, eq=False)
class ConvertTask(Task):
    """Stage a video's rows for the committer."""

    staging: Staging


@dataclass(frozen=True, eq=False)
class ProbeTask(Task):
    """Only count a video's rows."""

    depth: Depth


@dataclass(frozen=True, eq=False)
class LoadTask(Task):
    """Make a video's clips in a loader's memory."""

    job: Job


class Facts(NamedTuple):
    """What a worker found out about a video."""

    frames: int = 0
    damage: str | None = None
    dropped: Dropped = Dropped()
    padded: int = 0
    """How many of its segments are shorter than a clip, and were padded or looped."""
    is_whole: bool = True
    """Whether it is sampled from end to end, rather than in segments."""
    on_hardware: bool = False
    refusal: str | None = None
    """Why NVDEC was offered the video and software decoded it."""
    buckets: tuple[tuple[str, int], ...] = ()
    """The name of each bucket that it has rows in, with their number."""

    @classmethod
    def of(cls, sample: Sample, damage: str | None) -> "Facts":
        is_whole = not any(segment.is_bounded for segment in sample.segments)
        return cls(len(sample.timeline), damage, sample.dropped, sample.padded, is_whole)


class Converted(NamedTuple):
    rows: StagedRows
    fingerprint: str | None
    facts: Facts
    formats: Formats = ()
    """The formats of the stored frames, if the output records them."""
    footage: str | None = None
    """What the output records about the video in its ledger line."""


class Divided(NamedTuple):
    """The video is long, so its pieces should be sent to several workers."""

    pieces: list[Piece]
    facts: Facts
    complete: Callable[[Converted], Converted] | None = None
    """`Output.complete` for this video, to call once its pieces are joined."""
    needs_combining: bool = False


class Probed(NamedTuple):
    rows: int
    facts: Facts = Facts()
    oddities: tuple[str, ...] = ()
    weight: float = 1
    """The size of its rows relative to the store's usual size: see `Output.relative_size`."""
    segments: tuple[int, ...] = ()
    """The number of rows in each segment. Only the depth "rows" gives it."""
    shapes: dict[int, Shape] | None = None
    """If the recipe has buckets, the shape of the clips of each segment that has some."""


class Loaded(NamedTuple):
    """The last of a job's rows. Only the loader knows their type."""

    rows: list[Any]
    facts: Facts = Facts()
    is_postponed: bool = False
    """Whether the job stopped early, because the loader had no slots for its other rows."""
    outline: bytes | None = None
    """The video's `Frames.outline`."""


class Interim(NamedTuple):
    """A job's finished rows, and its request for more slots.

    The loader answers with `rest` and new slots in it, or with None to postpone the job.
    """

    rows: list[Any]
    rows_left: int
    rest: Job


class Failed(NamedTuple):
    reason: str
    fault: str
    """CONTENT, SURROUNDINGS or BUG."""
    fingerprint: str | None = None
    traceback: str | None = None


class Changed:
    """The file changed while it was read."""


class Indivisible:
    """A piece met damage, so the video must be decoded as a whole."""


class Fatal(NamedTuple):
    error: VidpackError


Result = Converted | Divided | Probed | Loaded | Interim | Failed | Changed | Indivisible | Fatal


class Declined(NamedTuple):
    """An NVDEC worker sends this in place of a result, to pass the task to a software worker."""

    refusal: str | None = None
