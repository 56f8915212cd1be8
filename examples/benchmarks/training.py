"""Times vidpack.loader and its peers at feeding a model, and prints the rates and their ratios.

    python examples/benchmarks/training.py FOOTAGE... [--rows cache videos-720p ...]

Work. Float32 batches of 32 x 3 x 16 x 224 x 224: a random start, stride 4, a random resized crop
with antialiasing, a random flip, normalized. They end on the GPU, except in the `cpu` row.

Corpus. That of compare.py: distinct 10 s H.264 videos in mixed encodings, repeated by hard links
and read from the page cache. The cache has the default options, and holds 2.5 s of each of
--videos 720p videos; a clip costs the same however long its video is.

Timing. Each contender runs in fresh processes. Once all of its workers have delivered, its clips
are counted for --seconds. Peers that decode on the GPU are tried as threads and as processes; the
processes' clips count without being handed to one of them, which flatters these peers.

Making a cache. Whole videos at --fps 15. vidpack's rate is the slope between two run sizes. The
peer extracts the same frames to JPEG files with FFmpeg's libraries, one process a core.

Training step. torchvision's r3d_18 in bfloat16 with SGD. Waiting is the time from the end of one
step on the GPU until the next batch is there.

Large. A synthetic index of 240,000 videos and 36 million frames, whose shards are links to one. The
clock runs in a fresh process from the call of vidpack.loader, so it includes starting CUDA.

Six cores. The row `videos-340x256-few-cores` confines each contender to 6 cores. A DataLoader
then has 6 workers.

Cold. A cache of --whole-videos videos of 340x256 at --fps 15, each a copy on disk of one video's
JPEGs, and an epoch has one clip of each. It is evicted from the page cache before each epoch, and
the epoch's first batches are not counted, since the loader may have read them before that. Plain
readers then read the JPEGs of one epoch, and do nothing with them. Each figure says how much came
from the disk, as a share of those JPEGs' bytes.

Long. Synthetic caches of 100 videos at --fps 15, each of another length: about 10 s, about an hour,
and about an hour with the uneven timestamps of 29.97 frames a second in Matroska. Processor time
is that of all the loader's processes, over 2 s, once they have met nearly every video.

VideoMAE. The three rows whose names start so add its RandAugment and erasing, with frames before
channels. Their cache holds --whole-videos videos of 340x256 at --fps 15, and an epoch has one clip
of each. The peers read those same videos.
- The loader is timed with that recipe, and with its crop and flip alone.
- The step is that of transformers' ViT-B in bfloat16 with AdamW, ending in `loss.item()`. Two
  epochs of bfloat16 batches take turns with as many steps on one fixed batch.
- vidpack.torch.Dataset and its peers each run in a DataLoader with a worker for each core, and
  deliver float32 clips in host memory.

It needs torch, torchvision, timm, transformers, torchcodec and PyNvVideoCodec. A peer that fails is
reported.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

from harness import caches, feeders, machine, videomae
from harness.contenders import PEER_ENVIRONMENT
from harness.corpus import Corpus, link_repeated
from harness.memory import PeakMemory
from harness.process import RunError, run_timed
from harness.rates import Rate, in_child, steady_rate

import vidpack

Results = Iterator[tuple[str, object]]

_CACHE_CORES, _FEW_CORES = 8, 6
_CACHED_SECONDS = 2.5
_NVDEC_START_SECONDS = 7
_FIRST_BATCH = """
import itertools, sys, time
import vidpack

started = time.monotonic()
augment = vidpack.Augment(scale=(0.3, 1), flip=0.5)
options = {"batch": 32, "stride": 4, "sample": "random", "augment": augment, "shuffle": True}
batches = iter(vidpack.loader(sys.argv[1], **options))
batch = next(batches)
print(time.monotonic() - started)
for batch in itertools.islice(batches, int(sys.argv[2])):
    pass
"""


class Rows:
    def __init__(self, settings: argparse.Namespace, scratch: Path) -> None:
        self._settings, self._scratch = settings, scratch
        self._corpus = Corpus(settings.corpus, settings.footage, settings.distinct, settings.frames)
        self._cores = machine.core_count()
        self._rate = partial(_attempt, steady_rate, seconds=settings.seconds)

    def cache(self) -> Results:
        feeder = partial(feeders.vidpack_loader, self._cache, "cuda")
        yield f"vidpack, {_CACHE_CORES} cores", self._rate(feeder, cores=_CACHE_CORES)

    def videos_340x256(self) -> Results:
        return self._from_videos("340x256")

    def videos_340x256_few_cores(self) -> Results:
        return self._from_videos("340x256", min(_FEW_CORES, self._cores))

    def videos_720p(self) -> Results:
        return self._from_videos("720p")

    def jpeg_files(self) -> Results:
        folders = [self._scratch / "jpeg" / path.stem for path in self._files("720p")]
        feeders.extract_all(self._files("720p"), folders, self._cores)
        dataset = feeders.JpegClips(folders, self._settings.videos)
        feeder = partial(feeders.data_loader, dataset, self._cores, "cuda")
        yield "torchvision, CPU", self._rate(feeder)
        for processes in (1, 4):
            rate = self._rate(partial(feeders.cuda_jpeg, folders), processes=processes, threads=2)
            yield f"torchvision, CUDA, {processes}x2", rate

    def cpu(self) -> Results:
        yield "vidpack", self._rate(partial(feeders.vidpack_loader, self._cache, "cpu"), settling=3)
        feeder = partial(feeders.data_loader, self._video_clips("340x256"), self._cores, "cpu")
        yield "torchcodec, 340x256", self._rate(feeder)

    def making(self) -> Results:
        # The first run compiles the kernels.
        _, small, large = (
            self._time_caching(count * self._settings.distinct)
            for count in (1, *self._settings.rounds)
        )
        seconds = large.seconds - small.seconds
        yield "vidpack, videos/s", (large.videos_converted - small.videos_converted) / seconds
        feeder = partial(feeders.extracting, self._files("720p"), self._scratch / "frames")
        yield "FFmpeg, videos/s", self._rate(feeder, processes=self._cores)

    def size(self) -> Results:
        videos = self._folder("720p", self._settings.distinct)
        floats = vidpack.convert(videos, self._scratch / "none", dry_run=True).bytes_needed
        for name, options in (("default", {}), ("--fps 15", {"fps": 15})):
            out = Path(vidpack.cache(videos, self._scratch / "sized", **options).output)
            stored = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
            yield f"{name}, MB a video", stored / self._settings.distinct / 1e6
            yield f"{name}, times smaller than float clips", floats / stored
            shutil.rmtree(out)

    def step(self) -> Results:
        ours = partial(feeders.vidpack_batches, self._cache, "cuda")
        theirs = partial(feeders.whole_batches, self._video_clips("340x256"), self._cores)
        for name, batches in (("vidpack", ours), ("torchcodec, 340x256", theirs)):
            yield name, _attempt(in_child, feeders.train, batches, self._settings.seconds)

    def large(self) -> Results:
        folder = self._scratch / "large.frames"
        caches.make_large(folder, caches.pictures_of(self._files("720p")[0], 455))
        timed = run_timed([sys.executable, "-c", _FIRST_BATCH, folder, 0], 60)
        timed.check()
        yield "seconds to the first batch", float(timed.stdout)
        peak = PeakMemory()
        command = [sys.executable, "-c", _FIRST_BATCH, folder, 60]
        run_timed(command, 120, watcher=peak.watch).check()
        yield "host memory, all processes, GB", peak.host_bytes / 1e9
        yield "GPU memory, with the context, GB", peak.gpu_bytes and peak.gpu_bytes / 1e9

    def cold(self) -> Results:
        folder, settings = self._scratch / "cold.frames", self._settings
        started, pictures = time.monotonic(), caches.pictures_of(self._files("340x256")[0], 340)
        size = caches.make_on_disk(folder, pictures, settings.whole_videos)
        yield "the cache", f"{size / 1e9:.1f} GB, made in {time.monotonic() - started:.1f} s"
        warm, cold, epoch = in_child(caches.warm_and_cold, folder, settings.device)
        yield "vidpack, warm", warm
        yield "vidpack, cold", cold
        best = 0.0
        for reader in caches.PLAIN_READERS:
            yield str(reader), (read := _attempt(reader.time, folder, epoch))
            best = max(best, read.clips_a_second) if isinstance(read, caches.Reading) else best
        if cold.disk_share < caches.LEAST_COLD_SHARE:
            yield "the row", "failed: eviction has no effect here, so these rates are not cold"
        elif best:
            yield "cold, share of the warm rate", cold.clips_a_second / warm.clips_a_second
            yield "cold, share of the best plain reader's", cold.clips_a_second / best
        shutil.rmtree(folder)

    def long(self) -> Results:
        pictures, short = caches.pictures_of(self._files("340x256")[0], 340), None
        for name, folder in caches.make_of_each_length(self._scratch, pictures).items():
            cost = in_child(caches.cost, folder, self._settings.device, self._settings.seconds)
            short = short or cost
            yield name, f"{cost}; {cost.cpu_seconds / short.cpu_seconds:.2f} times the first's cost"

    def videomae_loader(self) -> Results:
        for name, augment in ("crop and flip", videomae.PLAIN), ("whole recipe", videomae.WHOLE):
            feeder = partial(videomae.vidpack_loader, self._whole_cache, augment, "cuda")
            yield f"vidpack, {name}", self._rate(feeder)
        yield from self._peers("340x256", videomae.TORCHVISION)

    def videomae_step(self) -> Results:
        yield "vidpack", _attempt(in_child, videomae.train, self._whole_cache, "cuda", patience=120)

    def videomae_dataset(self) -> Results:
        dataset = videomae.vidpack_dataset(self._whole_cache)
        yield "vidpack", self._rate(partial(feeders.vidpack_data_loader, dataset, self._cores))
        for name, transform in ("torchvision", videomae.TORCHVISION), ("timm", videomae.TIMM):
            dataset = self._video_clips("340x256", transform)
            feeder = partial(feeders.data_loader, dataset, self._cores, "cpu", transform)
            yield f"torchcodec and {name}", self._rate(feeder)

    def _from_videos(self, size: str, cores: int = 0) -> Results:
        folder = self._folder(size, self._settings.videos)
        feeder = partial(feeders.vidpack_loader, folder, "cuda")
        yield "vidpack", self._rate(feeder, settling=_NVDEC_START_SECONDS, cores=cores)
        yield from self._peers(size, feeders.PLAIN, cores)

    def _peers(self, size: str, transform: feeders.Transform, cores: int = 0) -> Results:
        dataset, cores = self._video_clips(size, transform), cores or self._cores
        feeder = partial(feeders.data_loader, dataset, cores, "cuda", transform)
        yield "torchcodec, CPU", self._rate(feeder, cores=cores)
        for name, peer in feeders.HARDWARE_PEERS.items():
            for processes, threads in self._settings.gpu_peers:
                feeder = partial(peer, self._files(size), transform)
                rate = self._rate(feeder, processes=processes, threads=threads, cores=cores)
                yield f"{name}, {processes}x{threads}", rate

    @cached_property
    def _cache(self) -> Path:
        videos, labels = self._folder("720p", self._settings.videos), self._scratch / "labels.csv"
        rows = (f"{name},any,0,{_CACHED_SECONDS}\n" for name in sorted(os.listdir(videos)))
        labels.write_text("path,label,start,end\n" + "".join(rows))
        return Path(vidpack.cache(videos, self._scratch / "train.frames", labels=labels).output)

    @cached_property
    def _whole_cache(self) -> Path:
        videos = self._folder("340x256", self._settings.whole_videos)
        return Path(vidpack.cache(videos, self._scratch / "whole.frames", fps=15).output)

    def _time_caching(self, count: int) -> vidpack.Report:
        report = vidpack.cache(self._folder("720p", count), self._scratch / "timed", fps=15)
        shutil.rmtree(report.output)
        return report

    def _video_clips(
        self, size: str, transform: feeders.Transform = feeders.PLAIN
    ) -> feeders.VideoClips:
        paths = sorted(self._folder(size, self._settings.videos).iterdir())
        return feeders.VideoClips(paths, transform)

    def _files(self, size: str) -> list[Path]:
        self._corpus.build([size])
        return self._corpus.files(size)

    def _folder(self, size: str, count: int) -> Path:
        folder = self._corpus.folder / f"{size}-{count}"
        if not folder.exists():
            link_repeated(self._files(size), count, folder)
        return folder


ROWS = [name.replace("_", "-") for name in vars(Rows) if not name.startswith("_")]


def _attempt(measure, *arguments, **settings) -> object:
    try:
        return measure(*arguments, **settings)
    except RuntimeError as error:
        return f"failed: {error}"


def _results(row: Callable[[], Results]) -> Results:
    try:
        yield from row()
    except (RunError, RuntimeError, vidpack.VidpackError) as error:
        yield "the row", f"failed: {error}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("footage", nargs="+", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--videos", type=int, default=2016)
    parser.add_argument("--whole-videos", type=int, default=1200, help="cached at --fps 15")
    parser.add_argument("--device", default="cuda", help="of the rows cold and long")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument(
        "--gpu-peers",
        nargs="+",
        type=lambda text: tuple(map(int, text.split("x"))),
        default=[(1, 16), (3, 2), (4, 4)],
        metavar="PROCESSESxTHREADS",
        help="the ways to run each peer that decodes on the GPU (1x16 3x2 4x4)",
    )
    parser.add_argument("--distinct", type=int, default=24)
    parser.add_argument("--frames", type=int, default=300, help="in each video")
    parser.add_argument("--rounds", type=int, nargs=2, default=(4, 16), help="of making a cache")
    parser.add_argument(
        "--corpus", type=Path, default=Path(tempfile.gettempdir(), "vidpack-corpus")
    )
    parser.add_argument("--scratch", type=Path, help="where caches are written")
    settings = parser.parse_args()
    # The C library reads the peers' settings only as a process starts. vidpack's go without them.
    if not PEER_ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | PEER_ENVIRONMENT)
    for name in ("MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"):
        del os.environ[name]
    print(json.dumps(machine.describe()), flush=True)
    has_failed, started = False, time.monotonic()
    with tempfile.TemporaryDirectory(dir=settings.scratch) as scratch:
        rows = Rows(settings, Path(scratch))
        for row in settings.rows:
            print(f"\n{row} (at {time.monotonic() - started:.0f} s)", flush=True)
            ours = None
            for name, result in _results(getattr(rows, row.replace("-", "_"))):
                text = f"{result:.2f}" if isinstance(result, float) else str(result)
                if isinstance(result, Rate):
                    if ours and name.startswith("vidpack"):
                        text += f"; {result.value / ours:.2f} times the rate above"
                    elif ours:
                        text += f"; vidpack is {ours / result.value:.2f} times that"
                    ours = result.value if name.startswith("vidpack") else ours
                has_failed |= text.startswith("failed")
                print(f"  {name:44}{text}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
