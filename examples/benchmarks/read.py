"""Times a random clip read through vidpack.open beside reading and checksumming a plain file.

    python examples/benchmarks/read.py [--folder ON_THE_DISK_TO_TEST]

The two take turns on the same rows, from the page cache, where any overhead shows most. Exits with
1 if vidpack takes more than 1.5 times as long.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import google_crc32c
import numpy as np

import vidpack
from vidpack.samples import make_samples

LIMIT = 1.5
RECIPES = ({"dtype": "float32", "size": 224}, {"dtype": "uint8", "size": 112})


def write_plain(dataset, plain: Path) -> None:
    with plain.open("wb") as file:
        for clip, _ in dataset:
            file.write(clip)


def evict(folder: Path) -> None:
    """Pages cached by writing can be larger, and so faster, than those cached by reading."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def median_seconds(dataset, plain: Path, reads: int) -> list[float]:
    """For vidpack, and for the plain file."""
    size = plain.stat().st_size // len(dataset)

    def read_plain(row: int) -> int:
        values = np.empty(size, np.uint8)
        with plain.open("rb", buffering=0) as file:
            file.seek(row * size)
            file.readinto(values)
        return google_crc32c.value(values)

    times = {dataset.__getitem__: [], read_plain: []}
    random = np.random.default_rng(0)
    for row, read in itertools.product(random.permutation(len(dataset)).tolist(), times):
        read(row)
    for turn, row in enumerate(random.integers(len(dataset), size=reads).tolist()):
        for read in list(times)[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            read(row)
            times[read].append(time.perf_counter() - start)
    return [statistics.median(each) for each in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--folder", type=Path, help="where to put about 700 MB for a moment")
    parser.add_argument("--reads", type=int, default=400, help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.reads < 1:
        parser.error("--reads must be 1 or more")
    if arguments.folder and not arguments.folder.is_dir():
        parser.error(f"there is no folder {arguments.folder}")

    print("| Format | Clip | vidpack.open | Plain file | Ratio |\n|---|---|---|---|---|")
    worst = 0.0
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        videos, out, plain = (Path(scratch, name) for name in ("videos", "dataset", "plain.bin"))
        make_samples(videos)
        for recipe, name in itertools.product(RECIPES, ("zarr", "npy")):
            vidpack.convert(videos, out, format=name, overwrite=True, **recipe)
            dataset = vidpack.open(out, normalize=False)
            write_plain(dataset, plain)
            evict(Path(scratch))
            ours, theirs = median_seconds(dataset, plain, arguments.reads)
            clip = dataset[0][0]
            about = f"{'x'.join(map(str, clip.shape))} {clip.dtype}, {clip.nbytes / 1e6:.1f} MB"
            times = f"{1000 * ours:.2f} ms | {1000 * theirs:.2f} ms"
            print(f"| {name} | {about} | {times} | {ours / theirs:.2f} |", flush=True)
            worst = max(worst, ours / theirs)
    if worst > LIMIT:
        sys.exit(f"vidpack took {worst:.2f} times as long, over the limit of {LIMIT}")


if __name__ == "__main__":
    main()
