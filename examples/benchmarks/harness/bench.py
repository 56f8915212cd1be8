"""What all rows share: the corpus, the scratch folders, and vidpack's runs over them."""

import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .contenders import VidpackRun, run_vidpack
from .corpus import FRAME_RATE, Corpus, link_repeated
from .peers.recipe import CLIP_BYTES, frame_numbers
from .process import RunError, Watcher
from .rows import Row
from .sizing import next_count
from .storage import Scratch


@dataclass(frozen=True)
class Settings:
    footage: Sequence[Path]
    results: Path
    rows: Sequence[str]
    peers: Sequence[str]
    all_peers: bool
    trials_only: bool
    variants: Sequence[Sequence[str]]
    videos: dict[str, int]
    seconds: float
    trial_seconds: float
    timeout_seconds: float
    distinct: int
    frames: int
    long_minutes: float
    corpus: Path
    tmpfs: Path
    disk: Path
    max_bytes: float | None


class Bench:
    def __init__(self, settings: Settings) -> None:
        self._began = time.monotonic()
        self.settings = settings
        self.corpus = Corpus(settings.corpus, settings.footage, settings.distinct, settings.frames)
        self.corpus.folder.mkdir(parents=True, exist_ok=True)
        self.tmpfs = Scratch(settings.tmpfs, in_memory=True, limit_bytes=settings.max_bytes)
        self.disk = Scratch(settings.disk, in_memory=False, limit_bytes=settings.max_bytes)
        # Hard links must be on the corpus's file system.
        self._links = Path(tempfile.mkdtemp(prefix="links-", dir=self.corpus.folder)).resolve()
        self._warm_devices: set[bool] = set()

    def close(self) -> None:
        self.tmpfs.close()
        self.disk.close()
        shutil.rmtree(self._links)

    def log(self, message: str) -> None:
        print(f"[{time.monotonic() - self._began:4.0f} s] {message}", file=sys.stderr, flush=True)

    def scratch(self, row: Row) -> Scratch:
        return self.disk if row.kind == "disk" else self.tmpfs

    def dataset(self, row: Row) -> Path:
        return self.scratch(row).folder / "clips.zarr"

    def folder_of(self, row: Row, videos: int, pieces: int = 1) -> Path:
        folder = self._links / f"{row.size}-{videos}-times-{pieces}"
        if not folder.exists():
            link_repeated(self.corpus.files(row.size, pieces), videos, folder)
        return folder

    def clips_in(self, row: Row, pieces: int = 1) -> int:
        """In one video that is `pieces` times the corpus's length."""
        return len(frame_numbers(row.sampling, pieces * self.corpus.frames))

    def videos_that_fit(self, row: Row) -> int:
        self.scratch(row).empty()
        videos = self.scratch(row).room_bytes() // (self.clips_in(row) * CLIP_BYTES)
        if videos < 1:
            raise RunError(f"no room for one video's clips in {self.scratch(row).folder.parent}")
        return videos

    def pieces_in_long_video(self, row: Row) -> tuple[int, bool]:
        """As many as were asked for or as fit, and whether that is fewer."""
        wanted = max(round(self.settings.long_minutes * 60 * FRAME_RATE / self.corpus.frames), 1)
        pieces = min(wanted, self.videos_that_fit(row))
        return pieces, pieces < wanted

    def convert_folder(
        self,
        row: Row,
        videos: int,
        variant: int = 0,
        watcher: Watcher = contextlib.nullcontext,
        pieces: int = 1,
    ) -> VidpackRun:
        clips = videos * self.clips_in(row, pieces)
        return self._convert(row, self.folder_of(row, videos, pieces), clips, variant, watcher)

    def convert_long(
        self, row: Row, pieces: int, variant: int = 0, watcher: Watcher = contextlib.nullcontext
    ) -> VidpackRun:
        video = self.corpus.long_video(row.size, pieces).resolve()
        return self._convert(row, video, self.clips_in(row, pieces), variant, watcher)

    def convert_for_long_enough(self, row: Row, videos: int | None) -> tuple[VidpackRun, bool]:
        """Grows the folder, unless `videos` fixes it. Also says whether room ran out."""
        most = self.videos_that_fit(row)
        if videos:
            return self.convert_folder(row, min(videos, most)), videos > most
        runs: list[tuple[int, float]] = []
        count = self.corpus.distinct
        while True:
            run = self.convert_folder(row, min(count, most))
            if run.seconds >= self.settings.seconds:
                return run, False
            if count >= most:
                return run, True
            runs.append((count, run.seconds))
            count = next_count(runs, self.settings.seconds, self.corpus.distinct)

    def _convert(
        self, row: Row, source: Path, clips: int, variant: int, watcher: Watcher
    ) -> VidpackRun:
        options = (*self.settings.variants[variant], *(("--device", "cpu") if row.cpu_only else ()))
        dataset, timeout = self.dataset(row), self.settings.timeout_seconds
        self.scratch(row).empty()
        if row.cpu_only not in self._warm_devices:
            # Compiles bytecode and kernels, as only the first run after installing does.
            run_vidpack(self.folder_of(row, 1), dataset, row.sampling, options, timeout)
            self.scratch(row).empty()
            self._warm_devices.add(row.cpu_only)
        self.scratch(row).warm(clips * CLIP_BYTES)
        run = run_vidpack(source, dataset, row.sampling, options, timeout, watcher)
        self.log(f"vidpack {' '.join(run.options)}: {clips} clips in {run.seconds:.2f} s")
        if run.result["clips"] != clips:
            raise RunError(f"vidpack made {run.result['clips']} clips where {clips} were due")
        return run
