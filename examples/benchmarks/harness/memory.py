"""Samples the peak host and GPU memory of a process and all its descendants."""

import contextlib
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

_INTERVAL_SECONDS = 0.1
_SETTLING_SECONDS = 2


class PeakMemory:
    """Make it before the process starts: GPU memory is the cards' use above what it was then."""

    def __init__(self) -> None:
        self.host_bytes = 0
        self.gpu_bytes: int | None = None
        self._gpu_before = _settled_gpu_bytes()

    @contextlib.contextmanager
    def watch(self, pid: int) -> Iterator[None]:
        ended = threading.Event()
        sampler = threading.Thread(target=self._sample, args=(pid, ended))
        sampler.start()
        try:
            yield
        finally:
            ended.set()
            sampler.join()

    def _sample(self, pid: int, ended: threading.Event) -> None:
        while not ended.wait(_INTERVAL_SECONDS):
            self.host_bytes = max(self.host_bytes, sum(map(_pss_bytes, _family(pid))))
            if self._gpu_before is not None and (in_use := gpu_bytes_in_use()) is not None:
                self.gpu_bytes = max(self.gpu_bytes or 0, in_use - self._gpu_before)


def gpu_bytes_in_use() -> int | None:
    """None without nvidia-ml-py or a driver."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return sum(pynvml.nvmlDeviceGetMemoryInfo(card).used for card in cards)
    except pynvml.NVMLError:
        return None


def _settled_gpu_bytes() -> int | None:
    """The driver frees the last run's memory only some time after that run has ended."""
    in_use = gpu_bytes_in_use()
    while in_use:
        time.sleep(_SETTLING_SECONDS)
        before, in_use = in_use, gpu_bytes_in_use()
        if in_use is None or in_use >= before:
            break
    return in_use


def _family(root: int) -> list[int]:
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        if stat := _read(folder / "stat"):
            parent = int(stat.rpartition(")")[2].split()[1])
            children[parent].append(int(folder.name))
    family = [root]
    for pid in family:
        family.extend(children[pid])
    return family


def _pss_bytes(pid: int) -> int:
    # Some sandboxed kernels have only the long form.
    maps = _read(Path(f"/proc/{pid}/smaps_rollup")) or _read(Path(f"/proc/{pid}/smaps"))
    return 1024 * sum(map(int, re.findall(r"^Pss:\s+(\d+)", maps, re.MULTILINE)))


def _read(path: Path) -> str:
    """Empty if the process has ended meanwhile."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
