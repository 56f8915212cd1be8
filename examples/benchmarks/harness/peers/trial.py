"""Measures the peers' steady rates in a few seconds each, at several worker counts."""

import dataclasses
import functools
import importlib
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from . import PEERS, Workers
from .pool import PeerError, Pool
from .recipe import Job

# More processes than cores can't rescue a CPU peer that is this far behind the leader.
_HOPELESS = 0.5
_TIMEOUT_SECONDS = 40


@dataclass(frozen=True)
class Trial:
    peer: str
    workers: Workers
    videos_per_second: float = 0.0
    start_seconds: float = 0.0
    error: str | None = None

    def expected_seconds(self, videos: int) -> float:
        return self.start_seconds + videos / self.videos_per_second


def steady_rate(
    times: NDArray[np.float64], workers: int, first: int, distinct: int, seconds: float
) -> float | None:
    """Videos a second, once whole passes over the distinct videos have lasted `seconds`.

    With every worker busy, the rate is their number over the mean time a video takes. Unlike a
    count of finished videos, that is not thrown by work in flight at either end, and whole passes
    give every peer the same mix of easy and hard files.
    """
    unfinished = np.flatnonzero(times[:, 1] == 0)
    done = int(unfinished[0]) if unfinished.size else len(times)
    # The last videos of the folder run beside idle workers.
    usable = len(times) - workers
    passes = (min(done, usable) - first) // distinct
    if passes < 1:
        return None
    began, ended = times[first : first + passes * distinct].T
    if ended.max() - began.min() < seconds and done < usable:
        return None
    return workers / float((ended - began).mean())


@functools.cache
def import_seconds(module: str) -> float:
    began = time.monotonic()
    importlib.import_module(module)
    return time.monotonic() - began


def run_trial(name: str, workers: Workers, job: Job, distinct: int, seconds: float) -> Trial:
    peer = PEERS[name]
    try:
        importing = sum(import_seconds(module) for module in peer.preload)
        began = time.monotonic()
        with Pool(peer, workers, job, keep=distinct) as pool:
            while True:
                finished = pool.finished(patience_seconds=0.05)
                first = pool.first_steady_video()
                if first is not None and (
                    rate := steady_rate(pool.times, workers.total, first, distinct, seconds)
                ):
                    break
                if finished or time.monotonic() - began > _TIMEOUT_SECONDS + seconds:
                    raise PeerError("the trial reached no steady rate")
    except (ImportError, OSError, PeerError) as error:
        return Trial(name, workers, error=str(error))
    steady_since = float(pool.times[first, 0])
    done_by_then = int((pool.times[:first, 1] <= steady_since).sum())
    return Trial(name, workers, rate, importing + steady_since - began - done_by_then / rate)


def run_trials(
    names: Sequence[str], job: Job, cores: int, distinct: int, seconds: float, tune: bool
) -> Iterator[Trial]:
    """Leaves each peer's clips of the distinct videos in a folder of its name."""
    first_rates = {}
    for name in names:
        own_folder = dataclasses.replace(job, output=job.output / name)
        trial = run_trial(name, PEERS[name].worker_choices(cores)[0], own_folder, distinct, seconds)
        first_rates[name] = trial.videos_per_second
        yield trial
    scratch = dataclasses.replace(job, output=job.output / "scratch")
    for name, rate in first_rates.items():
        least = 0 if PEERS[name].on_gpu else _HOPELESS * max(first_rates.values())
        if tune and rate > least:
            for workers in PEERS[name].worker_choices(cores)[1:]:
                yield run_trial(name, workers, scratch, distinct, seconds)
                shutil.rmtree(scratch.output, ignore_errors=True)
