"""The seam between a loader and the place that its rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from vidpack.dataset.ledger import Entry
from vidpack.load.batch import Row
from vidpack.load.buffer import BatchBuffer
from vidpack.load.choice import Choice
from vidpack.load.epochs import Catalogue, Pick, Share
from vidpack.load.machine import Machine
from vidpack.load.order import Order
from vidpack.load.request import LoadRequest
from vidpack.recipe.augment import Augment
from vidpack.recipe.draws import Draws
from vidpack.recipe.extra import NO_EXTRA
from vidpack.recipe.recipe import Recipe


class Filler(Protocol):
    """Renders rows into batches. It is made, used and closed on one thread."""

    def fill(
        self, picks: Sequence[Pick], draws: Draws, buffer: BatchBuffer, first_row: int
    ) -> list[Row]:
        """Writes a chunk of the batch, from `first_row` on. The clips are complete on return.

        It gets each row's memory from `Clips.place`, and writes it after its `free_after`.
        Only a filler that takes whole batches may leave out rows that have failed.
        """

    def close(self) -> None: ...


class Work(NamedTuple):
    """One epoch of a feed, as `load_batches` runs it."""

    batches: Iterator[list[Pick]]
    batch_size: int
    """The rows of the largest batch. It is 0 if there are none."""
    draws: Draws
    open_filler: Callable[[Recipe], Filler]
    """The recipe may differ from the feed's in its dtype, channels and layout."""
    most_chunk_rows: int
    threads: int
    early_threads: int = 0
    """Further threads, whose fillers have much to do before they need the batch's memory."""
    open_sharing_filler: Callable[[Recipe], Filler] | None = None
    """If given, it replaces `open_filler`, and other processes render straight into the batches.

    Early threads then need the memory too. A mix ignores it.
    """
    interrupt: Callable[[], None] = lambda: None
    """Wakes fillers that are waiting for rows. It is called at the end, however that comes."""
    abandon: Callable[[], object] = lambda: None
    """Frees what the next epoch would have taken over. It is called if this one is left early."""
    may_go_on: bool = False
    """Whether its fillers can also take the batches of later epochs, and should."""
    later: Iterable[Share] = ()
    """Those epochs. The loader sets it."""


class SegmentRows(NamedTuple):
    """The rows of one segment. It has at least one."""

    video_id: int
    path: str
    segment: int
    rows: int
    labels: Sequence[int]
    extra: str
    """As `Segment.extra`."""
    source: str | None = None


def runs_of(video: Entry, counts: Iterable[int]) -> Iterator[SegmentRows]:
    """`counts` has the rows of each segment of a stored video."""
    for segment, rows in enumerate(counts):
        if rows:
            extra = video.extra[segment] if video.extra else NO_EXTRA
            yield SegmentRows(video.id, video.path, segment, rows, video.labels[segment], extra)


class Feed(ABC):
    """A feed can be pickled."""

    recipe: Recipe
    classes: list[str]
    multi_label: bool
    has_boxes: bool
    augments: tuple[Augment, ...] = ()
    """As `Draws.augments`."""
    machine: Machine

    def settings(self) -> dict[str, Any]:
        """The recipe's options, without defaults, so that a new one leaves old states valid."""
        usual = Recipe()
        return {f"--{n}": value for n, value in self.recipe.items() if value != usual.get(n)}

    @abstractmethod
    def catalogue(self) -> Catalogue:
        """Counts the rows, which may mean opening every video. It is called at most once."""

    @abstractmethod
    def runs(self) -> Iterator[SegmentRows]:
        """All the catalogue's rows, in order."""

    @abstractmethod
    def epoch(self, share: Share) -> AbstractContextManager[Work]:
        """The work of the share's batches. Nothing starts until the context is entered.

        A row that fails is logged and left out. Where ranks must stay in step, the first of
        `share.spares` that works takes its place.
        """

    @abstractmethod
    def open_local_filler(self, recipe: Recipe) -> Filler:
        """A filler for the views of one row at a time, which needs no other thread or process.

        The feed must be on the CPU. The filler holds nothing but memory, so it needs no closing.
        """

    def single_pass(self, batch: int) -> AbstractContextManager[Work]:
        """The work of every row in order, with no draws.

        A feed may divide each batch into smaller ones, which the caller joins.
        """
        return self.epoch(Order(Choice(self.catalogue()), batch).share(Draws()))

    @abstractmethod
    def choose_machine(self, request: LoadRequest) -> None:
        """Sets `machine`. It is called again if the process joins other ranks."""

    def close(self) -> None:  # noqa: B027
        """Frees anything that the feed keeps between epochs."""
