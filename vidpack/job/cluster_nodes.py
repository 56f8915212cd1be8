"""Which of a cluster's nodes a run uses, and with how many actors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vidpack.errors import DeviceError
from vidpack.recipe.describe import counted
from vidpack.work.tasks import Notice, Settings


class Seat(NamedTuple):
    """The place of one actor: a GPU, or a node's cores."""

    node: str
    number: int
    name: str
    cpus: int
    gpus: int
    workers: int


class Seating:
    """Keeps a run on the back end that it began with, because the two round differently."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        needs_gpu = settings.device == "cuda" or settings.decoder == "nvdec"
        self.device = "cuda" if needs_gpu else settings.device
        """`auto` until the first node that has anything to work with is seen."""
        self._has_seated = False

    def seats(self, nodes: Sequence[Mapping[str, Any]], notices: list[Notice]) -> list[Seat]:
        """`nodes` are as `ray.nodes()` gives them."""
        able = [n for n in nodes if n["Alive"] and (_count(n, "CPU") or _count(n, "GPU"))]
        with_gpus = [node for node in able if _count(node, "GPU")]
        if able and not self._has_seated:
            self._has_seated = True
            if self.device == "auto":
                self.device = "cuda" if with_gpus else "cpu"
                if not with_gpus:
                    notices.append(Notice("running on the CPU: no Ray node offers a GPU"))
            elif self.device == "cuda" and not with_gpus:
                raise DeviceError(
                    "no GPU can be used: no Ray node offers one "
                    "(see vidpack doctor on the nodes, or use --device cpu)"
                )
        if self.device == "cuda":
            if idle := len(able) - len(with_gpus):
                text = f"leaving {counted(idle, 'Ray node')} without a GPU idle"
                notices.append(Notice(f"{text}: the CPU rounds differently"))
            return [seat for node in with_gpus for seat in self._on(node, _count(node, "GPU"))]
        if with_gpus and self._settings.device == "auto":
            notices.append(Notice("GPUs that joined late stay idle: this run began on the CPU"))
        return [seat for node in able if _count(node, "CPU") for seat in self._on(node, 0)]

    def _on(self, node: Mapping[str, Any], gpus: int) -> list[Seat]:
        cores, actors = _count(node, "CPU"), max(gpus, 1)
        workers = self._settings.workers or cores
        name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
        share = min(workers, cores) // actors, min(gpus, 1), max(workers // actors, 1)
        return [Seat(node["NodeID"], number, name, *share) for number in range(actors)]


def _count(node: Mapping[str, Any], resource: str) -> int:
    return int(node["Resources"].get(resource, 0))
