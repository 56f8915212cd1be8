"""The command line."""

import argparse
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import machine
from .bench import Settings
from .peers import PEERS
from .rows import ROWS

_SMOKE = {
    "rows": ["windows-720p"],
    "distinct": 4,
    "frames": 64,
    "seconds": 0,
    "trial_seconds": 0,
}


def _count_of_row(text: str) -> tuple[str, int]:
    row, _, count = text.partition("=")
    if row not in ROWS or not count.isdecimal() or int(count) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not ROW=COUNT, such as uniform-720p=960")
    return row, int(count)


def _parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    temporary = Path(tempfile.gettempdir())

    def add(name: str, default: object, meaning: str, metavar: str | None = None) -> None:
        parser.add_argument(
            name,
            type=type(default),
            default=default,
            metavar=metavar,
            help=f"{meaning} (%(default)s)",
        )

    parser.add_argument("footage", nargs="+", type=Path, help="videos to make the corpus from")
    parser.add_argument(
        "--rows",
        nargs="+",
        choices=ROWS,
        default=list(ROWS),
        metavar="ROW",
        help=f"any of {', '.join(ROWS)} (all); long gets its ratio only beside windows-720p",
    )
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=[*PEERS, "none"],
        metavar="PEER",
        help=f"any of {', '.join(PEERS)}, or none (all that this machine's hardware allows)",
    )
    parser.add_argument("--all-peers", action="store_true", help="time every peer in full")
    parser.add_argument(
        "--smoke", action="store_true", help="only show that the peers work, on a tiny corpus"
    )
    parser.add_argument(
        "--variant",
        action="append",
        type=shlex.split,
        help="further options for vidpack, as --variant='--workers 8'; repeat it to run several "
        "on the same files, the first of which sizes the run and meets the peers",
    )
    parser.add_argument(
        "--videos",
        nargs="+",
        type=_count_of_row,
        default=[],
        metavar="ROW=COUNT",
        help="skip the runs that find a row's number of videos",
    )
    add("--seconds", 15.0, "least length of vidpack's run")
    add("--trial-seconds", 1.5, "least length of a peer's trial", "SECONDS")
    add("--timeout", 180.0, "limit on each process", "SECONDS")
    add("--distinct", 24, "different videos of each size", "COUNT")
    add("--frames", 300, "frames in each, at 30 a second", "COUNT")
    add("--long-minutes", 30.0, "length of the long video", "MINUTES")
    add("--results", temporary / "vidpack-results", "for results.json and results.md", "FOLDER")
    add("--corpus", temporary / "vidpack-corpus", "where the corpus is kept and reused", "FOLDER")
    add("--tmpfs", Path("/dev/shm"), "where outputs go", "FOLDER")
    add("--disk", Path("/var/tmp"), "where the disk row's output goes", "FOLDER")
    parser.add_argument(
        "--max-gb", type=float, help="largest output of a run (what there is room for)"
    )
    return parser


def parse(description: str | None, arguments: Sequence[str]) -> Settings:
    parser = _parser(description)
    if parser.parse_args(arguments).smoke:
        parser.set_defaults(**_SMOKE)
    options = parser.parse_args(arguments)
    for path in options.footage:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if options.distinct < 1 or options.frames < 61:
        parser.error("the corpus needs at least 1 video of 61 frames, the longest clip's span")
    if options.peers is None:
        has_gpu = bool(machine.gpus())
        options.peers = [name for name, peer in PEERS.items() if has_gpu or not peer.on_gpu]
    return Settings(
        footage=options.footage,
        results=options.results,
        rows=[name for name in ROWS if name in options.rows],
        peers=[name for name in PEERS if name in options.peers],
        all_peers=options.all_peers,
        trials_only=options.smoke and not options.all_peers,
        variants=options.variant or [[]],
        videos=dict(options.videos),
        seconds=options.seconds,
        trial_seconds=options.trial_seconds,
        timeout_seconds=options.timeout,
        distinct=options.distinct,
        frames=options.frames,
        long_minutes=options.long_minutes,
        corpus=options.corpus,
        tmpfs=options.tmpfs,
        disk=options.disk,
        max_bytes=options.max_gb and options.max_gb * 1e9,
    )
