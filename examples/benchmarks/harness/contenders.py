"""Starts vidpack and the peers, each as a process of its own."""

import contextlib
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .peers import Workers
from .peers.recipe import VIDPACK_OPTIONS, Job
from .peers.trial import Trial
from .process import Finished, RunError, Watcher, run_timed

_PEER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Lets the workers fork after something has asked torch whether there is a GPU.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # Keeps freed batches of frames in the heap, rather than faulting their pages in anew.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}


@dataclass(frozen=True)
class VidpackRun:
    options: list[str]
    videos: int
    seconds: float
    result: dict[str, Any]


def run_vidpack(
    source: Path,
    dataset: Path,
    sampling: str,
    extra_options: Sequence[str],
    timeout_seconds: float,
    watcher: Watcher = contextlib.nullcontext,
) -> VidpackRun:
    options = ["--fit", "crop", *VIDPACK_OPTIONS[sampling], *extra_options]
    command = [sys.executable, "-m", "vidpack_cli", "convert", source, "-o", dataset, "--json"]
    finished = run_timed([*command, *options], timeout_seconds, watcher=watcher)
    finished.check()
    try:
        result = json.loads(finished.stdout)
    except ValueError:
        raise RunError(f"vidpack printed no JSON: {finished.stdout[-500:]!r}") from None
    return VidpackRun(options, result["videos_converted"], finished.seconds, result)


def run_peer(name: str, workers: Workers, job: Job, timeout_seconds: float) -> float:
    finished = _run_peers(job, [name, "--workers", *workers], timeout_seconds)
    finished.check()
    return finished.seconds


def try_peers(
    names: Sequence[str],
    job: Job,
    distinct: int,
    seconds: float,
    timeout_seconds: float,
    tune: bool,
) -> tuple[list[Trial], str]:
    """Gives the trials, at least one a peer, and what their process wrote to stderr."""
    arguments = [*names, "--trials", distinct, seconds, *(["--tune"] if tune else [])]
    finished = _run_peers(job, arguments, timeout_seconds)
    records = [json.loads(line) for line in finished.stdout.splitlines() if line[:7] == '{"peer"']
    trials = [Trial(**record | {"workers": Workers(*record["workers"])}) for record in records]
    untried = [name for name in names if all(trial.peer != name for trial in trials)]
    trials += [
        Trial(name, Workers(0, 0), error=f"not tried: {finished.failure}") for name in untried
    ]
    return trials, finished.stderr


def _run_peers(job: Job, arguments: Sequence[object], timeout_seconds: float) -> Finished:
    search_path = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    environment = _PEER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
    work = [job.videos, job.width, job.height, job.sampling, job.output]
    command = [sys.executable, "-m", "harness.peers", *work, *arguments]
    return run_timed(command, timeout_seconds, environment)
