"""The process in which peers run: one peer over a whole folder, or trials of several."""

import argparse
import dataclasses
import importlib
import json
import os
import sys
from pathlib import Path

from ..machine import core_count
from . import PEERS, Workers
from .pool import PeerError, Pool
from .recipe import VIDPACK_OPTIONS, Job
from .trial import run_trials


def convert(name: str, workers: Workers, job: Job) -> None:
    for module in PEERS[name].preload:
        importlib.import_module(module)
    with Pool(PEERS[name], workers, job) as pool:
        while not pool.finished(patience_seconds=1):
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("width", type=int)
    parser.add_argument("height", type=int)
    parser.add_argument("sampling", choices=VIDPACK_OPTIONS)
    parser.add_argument("output", type=Path)
    parser.add_argument("peers", nargs="+", choices=PEERS)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--workers", nargs=2, type=int, metavar=("PROCESSES", "THREADS"))
    mode.add_argument("--trials", nargs=2, type=float, metavar=("DISTINCT", "SECONDS"))
    parser.add_argument("--tune", action="store_true", help="try further worker counts")
    options = parser.parse_args()
    job = Job(options.videos, options.width, options.height, options.sampling, options.output)
    if options.trials:
        distinct, seconds = options.trials
        trials = run_trials(options.peers, job, core_count(), int(distinct), seconds, options.tune)
        for trial in trials:
            # On a line of its own, whatever the libraries have printed.
            print("\n" + json.dumps(dataclasses.asdict(trial)), flush=True)
    else:
        try:
            convert(options.peers[0], Workers(*options.workers), job)
        except PeerError as error:
            sys.exit(str(error))
    # Unloading torch takes most of a second, which is no part of a peer's work.
    os._exit(0)


if __name__ == "__main__":
    main()
