"""What the rows found. It fills as they run, and is written out after every step."""

from dataclasses import dataclass, field

from .agreement import Agreement
from .contenders import VidpackRun
from .peers import Workers
from .peers.trial import Trial
from .storage import Written


@dataclass
class PeerResult:
    trials: list[Trial]
    workers: Workers | None = None
    trial_videos_per_second: float | None = None
    seconds: float | None = None
    agreement: Agreement | None = None
    error: str | None = None


@dataclass(frozen=True)
class MemoryResult:
    input: str
    host_bytes: int
    gpu_bytes: int | None
    run: VidpackRun


@dataclass
class RowResult:
    # One for each variant; the first is the one compared.
    vidpack: list[VidpackRun] = field(default_factory=list)
    peers: dict[str, PeerResult] = field(default_factory=dict)
    disk: Written | None = None
    memory: list[MemoryResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def faulty(self) -> bool:
        return bool(self.errors) or any(
            peer.error or (peer.agreement and peer.agreement.fault) for peer in self.peers.values()
        )
