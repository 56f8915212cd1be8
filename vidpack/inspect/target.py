"""What `inspect` asks of the thing that it was given. `kinds.py` picks the implementation."""

import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.formats import open_store
from vidpack.dataset.ledger import DAMAGED, FAILED, LEDGER, OK, SKIPPED, Entry, Ledger
from vidpack.dataset.swap_detector import swap_detector_of
from vidpack.dataset.verify import find_faults, owners, videos_in
from vidpack.errors import UsageError
from vidpack.inspect.clashes import class_clashes, recipe_clashes
from vidpack.inspect.drawing import Strip
from vidpack.paths import storage_of
from vidpack.recipe.describe import counted, describe
from vidpack.recipe.extra import is_own, unpack_extra
from vidpack.storage import Location

Facts = dict[str, Any]
"""Plain data, as `--json` prints it."""
Line = Sequence[str]
"""The cells of one line of a table."""


class Target(ABC):
    """Rows that can be summarized, verified and drawn."""

    counted_noun = "clip"
    """What the table of classes counts, and what one strip of a preview shows."""
    path: Location
    rows: range
    """The row numbers. In a shard they are those of its dataset."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: str | None
    """The axes of what `read` returns, or None if a row holds no pictures."""
    channel_names: Sequence[str]
    remedy: str
    """What to do about the faults that `verify` finds."""

    @abstractmethod
    def read(self, row: int) -> NDArray[Any]: ...

    @abstractmethod
    def summary(self, *, is_damaged: bool = False) -> Facts:
        """If faults were found (`is_damaged`), whatever they could affect is left out."""

    @abstractmethod
    def summary_lines(self, summary: Facts) -> Iterator[Line]: ...

    @abstractmethod
    def verify(self, advance: Callable[[int], object]) -> Facts: ...

    @abstractmethod
    def strip(self, row: int, most_frames: int, side: int) -> Strip: ...

    def row_facts(self, row: int) -> Facts:
        return {"row": row}

    def preview_rows(self) -> Sequence[int]:
        """The rows among which a preview chooses. It is empty if there is nothing to draw."""
        return self.rows if self.layout else ()

    def stored_rows(self, flag: str) -> "StoreTarget":
        raise UsageError(
            f"{flag} needs the ledger, and {self.path} is not in a dataset: "
            "give the folder that it came from"
        )

    def require_unreplaced(self) -> None:  # noqa: B027
        """Raises if a run has replaced the target since it was opened."""

    def _basic_facts(self, format: str, last_written: Location) -> Facts:
        try:
            updated = datetime.fromtimestamp(last_written.stat().st_mtime).astimezone()
        except FileNotFoundError:
            updated = None
        return {
            "path": str(self.path),
            "format": format,
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "layout": self.layout,
            "bytes": storage_of(self.path).total_bytes(self.path),
            "updated": updated and updated.isoformat(timespec="seconds"),
            "recipe": None,
            "classes": None,
        }

    def _shape_lines(self, summary: Facts) -> Iterator[Line]:
        yield "shape", " x ".join(map(str, self.shape))
        if self.layout:
            yield "layout", f"{self.layout} (rows, {', '.join(self.layout.upper())})"
        yield "dtype", self.dtype.name


class StoreTarget(Target):
    """All the rows of a store, or those of one of its shards."""

    comparable_as = "dataset"
    """--against compares only targets that agree on this."""

    def __init__(self, folder: Location, shard: Location | None) -> None:
        self._swap_detector, self.store = swap_detector_of(folder), open_store(folder)
        self.path, self.is_shard = shard or folder, bool(shard)
        self.remedy = f"run the same `vidpack {self.store.header.recipe.command}` with --repair"
        whole = "clips", range(self.store.rows)
        self.array, self.rows = self.store.shard_contents(shard) if shard else whole

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.store.meta_folder, self.store.rows)

    def videos(self) -> list[Entry]:
        """In order of id. For a shard, only the videos that have rows in it."""
        ledger = self.ledger
        entries = videos_in(ledger, self.rows) if self.is_shard else ledger.entries.values()
        return sorted(entries, key=lambda entry: entry.id)

    def stored_rows(self, flag: str) -> "StoreTarget":
        return self

    def clashes_with(self, other: "StoreTarget") -> Facts:
        """What --against finds besides the videos that both have."""
        headers = self.store.header, other.store.header
        return {"classes": class_clashes(*headers), "recipe": recipe_clashes(*headers)}

    def require_unreplaced(self) -> None:
        self._swap_detector.require_unreplaced()

    def summary(self, *, is_damaged: bool = False) -> Facts:
        store, header, videos = self.store, self.store.header, self.videos()
        statuses = Counter(video.status for video in videos)
        failed = (video for video in videos if video.status == FAILED)
        kept = (text for video in videos if video.rows for text in video.extra or ())
        names = dict.fromkeys(name for text in kept for name in unpack_extra(text))
        # Every commit writes to the ledger, and a run with nothing to do leaves it alone.
        facts = self._basic_facts(header.format, store.meta_folder / LEDGER) | {
            "recipe": dict(header.recipe),
            "classes": list(header.classes),
            "compress": header.compress,
            "multi_label": header.multi_label,
            "columns": list(filter(is_own, names)),
            "video_counts": {name: statuses[name] for name in (OK, DAMAGED, SKIPPED, FAILED)},
            "failed": [{"path": video.path, "reason": video.reason} for video in failed],
        }
        if self.is_shard:
            place = {"dataset": str(store.folder), "array": self.array, "rows": ends(self.rows)}
            facts["shard"] = place
        elif store.shards or header.shard_rows:
            facts["shards"] = len(store.shards)
            facts |= {"shard_rows": header.shard_rows} if header.shard_rows else {}
        return facts if is_damaged else facts | self._class_counts()

    @abstractmethod
    def _class_counts(self) -> Facts: ...

    def verify(self, advance: Callable[[int], object]) -> Facts:
        found = find_faults(self.store, self.ledger, self.rows, advance)
        faults = [
            {"rows": ends(rows), "problem": problem, "videos": [video.path for video in videos]}
            for (rows, problem), videos in zip(found, owners(self.ledger, found), strict=True)
        ]
        return {"ok": not faults, "checksums": True, "faults": faults}

    def summary_lines(self, summary: Facts) -> Iterator[Line]:
        words = [name for name in (summary["format"], summary["compress"]) if name != "none"]
        if "shards" in summary:
            most = summary.get("shard_rows")
            each = f" of up to {counted(most, 'clip')}" if most else ""
            words.append(counted(summary["shards"], "shard") + each)
        if self.is_shard:
            words.append(f"{self.array}[{spell_rows(ends(self.rows))}] of {self.store.folder}")
        yield "format", ", ".join(words)
        yield from self._shape_lines(summary)
        yield "recipe", describe(self.store.header.recipe)
        counts = summary["video_counts"]
        yield "videos", ", ".join(f"{n:,} {status}" for status, n in counts.items() if n) or "none"
        classes = f"{len(summary['classes']):,}" if summary["classes"] else "none"
        yield "classes", classes + (", multi-label" if summary["multi_label"] else "")
        if summary["columns"]:
            yield "columns", ", ".join(summary["columns"])

    def _class_names(self, ids: Iterable[int]) -> list[str]:
        classes = self.store.header.classes
        return [classes[number] for number in ids if 0 <= number < len(classes)]


def ends(rows: range) -> list[int]:
    return [rows.start, rows.stop]


def spell_rows(ends: Sequence[int]) -> str:
    return f"{ends[0]}:{ends[1]}" if ends[0] < ends[1] else "-"
