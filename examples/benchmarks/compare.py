"""Times vidpack and its peers on the same videos, and prints a table of ratios.

    python examples/benchmarks/compare.py FOOTAGE... [--rows uniform-720p ...]

Corpus. The footage is re-encoded into distinct 10 s H.264 videos of each size, with mixed x264
presets, quality, profiles, B-frames and GOP lengths. Hard links repeat them until vidpack's run
lasts --seconds or its output would no longer fit, so inputs come from the page cache for everyone.
The long video joins, without re-encoding, those that share one middling encoding.

Timing. Every contender makes float32 clips of 3 x 16 x 224 x 224, scaled to cover, cut from the
centre and normalized, from the same files. The clock runs from before its process starts until
its output is synced. vidpack writes Zarr; a peer writes one raw file a video, without checksums.
vidpack runs once beforehand, as the peers do in their trials, so all start from cached bytecode
(if site-packages is read-only and has none, set PYTHONPYCACHEPREFIX). The memory or disk space
that outputs will take is written once first.

Peers. torchcodec on CUDA, PyNvVideoCodec with torch, torchcodec on the CPU with torchvision, and
decord with OpenCV. Install them yourself; one that fails is reported and passed over. A short
trial measures the steady rate of each at several worker counts (at one, for a CPU peer below half
the leader's rate). The one that should finish first, start-up included, is then timed in full, and
gives the row's ratio. Trial rates leave start-up out, and are shown apart.

Same clips. Each peer's frame numbers must equal vidpack's, and one clip of every distinct video
must agree within a mean of 1.5 and a 99th percentile of 5 levels out of 255. decord and OpenCV
resize with other filters, so there the limits are 3 and 15, between means of 4 x 4 blocks.

Disk. vidpack's rate is set against a plain writer of as many bytes in clip-sized synced files, at
the best of 4 or 32 threads, buffered or direct.

Memory. Runs of their own, so that sampling slows no timed run: the PSS of all of vidpack's
processes, and the rise in the cards' used memory (with nvidia-ml-py), ten times a second. A folder
is set against one of ten times the videos, and one of videos ten times as long.

Results are saved after every step. The exit status is 1 if anything failed or disagreed.
"""

import contextlib
import shlex
import signal
import sys

from harness import machine, options, report
from harness.bench import Bench
from harness.measure import measure
from harness.results import RowResult
from harness.rows import ROWS


def main() -> int:
    settings = options.parse(__doc__, sys.argv[1:])
    # Leave through the clean-up: a stranded output would hold tens of gigabytes of memory.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    settings.results.mkdir(parents=True, exist_ok=True)
    description = machine.describe()
    results: dict[str, RowResult] = {}
    with contextlib.closing(Bench(settings)) as bench:
        bench.log("building the corpus")
        bench.corpus.build(sorted({ROWS[name].size for name in settings.rows}))
        for name in settings.rows:
            bench.log(name)
            for _ in measure(bench, name, results):
                report.save(settings.results, description, shlex.join(sys.argv), results)
    print(report.markdown(description, results))
    return int(any(result.faulty for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
