"""Measures the rows. Each step yields, so that the results so far can be saved."""

import dataclasses
from collections.abc import Callable, Iterator

from . import agreement
from .bench import Bench
from .contenders import VidpackRun, run_peer, try_peers
from .corpus import FRAME_RATE, SIZES
from .machine import core_count
from .memory import PeakMemory
from .peers import PEERS
from .peers.recipe import CLIP_BYTES, Job
from .process import RunError
from .results import MemoryResult, PeerResult, RowResult
from .rows import ROWS, Row

# More than any peer gets through in a trial.
_TRIAL_VIDEOS_A_CORE = 100


def measure(bench: Bench, name: str, results: dict[str, RowResult]) -> Iterator[None]:
    row = ROWS[name]
    result = results[name] = RowResult()
    videos = bench.settings.videos.get(name)
    base = results.get(row.builds_on or "")
    try:
        match row.kind:
            case "peers":
                yield from _against_peers(bench, row, videos, result)
            case "disk":
                yield from _against_disk(bench, row, videos, result)
            case "long":
                yield from _long_video(bench, row, result)
            case "memory":
                known = base.vidpack[0].videos if base and base.vidpack else None
                yield from _memory_of_folders(bench, row, videos or known, result)
            case "memory-long":
                yield from _memory_of_one_video(bench, row, result)
    except (RunError, OSError) as error:
        result.errors.append(str(error))
        bench.log(f"{name} failed: {error}")
    yield
    bench.scratch(row).empty()


def _first_run(bench: Bench, row: Row, videos: int | None, result: RowResult) -> VidpackRun:
    run, out_of_room = bench.convert_for_long_enough(row, videos)
    result.vidpack.append(run)
    if run.seconds < bench.settings.seconds:
        cause = "there was no room for more output" if out_of_room else "--videos fixed its size"
        result.notes.append(f"shorter than the {bench.settings.seconds:g} s asked: {cause}")
    return run


def _other_variants(
    bench: Bench, convert: Callable[[int], VidpackRun], result: RowResult
) -> Iterator[None]:
    for variant in range(1, len(bench.settings.variants)):
        try:
            result.vidpack.append(convert(variant))
        except RunError as error:
            result.errors.append(f"{' '.join(bench.settings.variants[variant])}: {error}")
        yield


def _against_peers(bench: Bench, row: Row, count: int | None, result: RowResult) -> Iterator[None]:
    settings = bench.settings
    videos = _first_run(bench, row, count, result).videos
    yield
    names = [name for name in settings.peers if not (row.cpu_only and PEERS[name].on_gpu)]
    reference = names and agreement.read_reference(bench.dataset(row), videos, settings.distinct)
    yield from _other_variants(bench, lambda n: bench.convert_folder(row, videos, n), result)
    if not reference:
        return
    output = bench.tmpfs.folder / "peer"
    job = Job(bench.folder_of(row, videos), *SIZES[row.size], row.sampling, output)
    ranking = _rank_peers(bench, row, names, job, reference, result)
    yield
    for name in [] if settings.trials_only else ranking:
        peer = result.peers[name]
        assert peer.workers
        bench.tmpfs.empty()
        try:
            peer.seconds = run_peer(name, peer.workers, job, settings.timeout_seconds)
        except RunError as error:
            peer.error = str(error)
            bench.log(f"{name} failed: {error}")
            continue
        bench.log(f"{name} {peer.workers}: {videos} videos in {peer.seconds:.2f} s")
        peer.agreement = agreement.compare(reference, output, videos, PEERS[name].gate)
        yield
        if not settings.all_peers:
            break


def _rank_peers(
    bench: Bench,
    row: Row,
    names: list[str],
    job: Job,
    reference: agreement.Reference,
    result: RowResult,
) -> list[str]:
    """The peers that work, soonest expected first. Wrong clips are reported, but still race."""
    settings, videos = bench.settings, len(reference.frames)
    bench.tmpfs.empty()
    plenty = bench.folder_of(row, _TRIAL_VIDEOS_A_CORE * core_count() + settings.distinct)
    trials, log = try_peers(
        names,
        dataclasses.replace(job, videos=plenty),
        settings.distinct,
        settings.trial_seconds,
        settings.timeout_seconds,
        tune=not settings.trials_only,
    )
    with (settings.results / "trials.log").open("a") as file:
        file.write(log)
    expected_seconds = {}
    for name in names:
        peer = result.peers[name] = PeerResult([trial for trial in trials if trial.peer == name])
        # Only the first trial's clips are kept, and the others run only if it worked.
        peer.error = peer.trials[0].error
        rates = (f"{t.workers} {t.error or f'{t.videos_per_second:.1f}/s'}" for t in peer.trials)
        bench.log(f"{name} trials: {', '.join(rates)}")
        if peer.error:
            continue
        working = [trial for trial in peer.trials if not trial.error]
        best = min(working, key=lambda trial: trial.expected_seconds(videos))
        peer.workers, peer.trial_videos_per_second = best.workers, best.videos_per_second
        kept = len(reference.clips)
        peer.agreement = agreement.compare(reference, job.output / name, kept, PEERS[name].gate)
        expected_seconds[name] = best.expected_seconds(videos)
    return sorted(expected_seconds, key=expected_seconds.__getitem__)


def _against_disk(bench: Bench, row: Row, count: int | None, result: RowResult) -> Iterator[None]:
    run = _first_run(bench, row, count, result)
    yield
    bench.disk.empty()
    total_bytes = run.result["clips"] * CLIP_BYTES
    result.disk = bench.disk.best_write(total_bytes, bench.settings.timeout_seconds)
    bench.log(f"plain writer: {result.disk.bytes_per_second / 1e6:.0f} MB/s")
    yield
    yield from _other_variants(bench, lambda n: bench.convert_folder(row, run.videos, n), result)


def _long_pieces(bench: Bench, row: Row, result: RowResult) -> int:
    pieces, out_of_room = bench.pieces_in_long_video(row)
    if out_of_room:
        result.notes.append("the video is shorter than asked: there was no room for more output")
    return pieces


def _length(bench: Bench, pieces: int) -> str:
    seconds = pieces * bench.corpus.frames / FRAME_RATE
    return f"{seconds:.3g} s" if seconds < 120 else f"{seconds / 60:.3g} minutes"


def _long_video(bench: Bench, row: Row, result: RowResult) -> Iterator[None]:
    pieces = _long_pieces(bench, row, result)
    result.notes.append(f"the video lasts {_length(bench, pieces)}")
    result.vidpack.append(bench.convert_long(row, pieces))
    yield
    yield from _other_variants(bench, lambda n: bench.convert_long(row, pieces, n), result)


def _memory_of_folders(
    bench: Bench, row: Row, count: int | None, result: RowResult
) -> Iterator[None]:
    videos = count or bench.convert_for_long_enough(row, None)[0].videos
    videos = min(videos, bench.videos_that_fit(row))
    few = max(videos // 10, 1)
    for share, pieces in ((few, 1), (videos, 1), (few, 10)):
        peak = PeakMemory()
        run = bench.convert_folder(row, share, watcher=peak.watch, pieces=pieces)
        folder = f"{share} videos of {_length(bench, pieces)}"
        result.memory.append(MemoryResult(folder, peak.host_bytes, peak.gpu_bytes, run))
        yield


def _memory_of_one_video(bench: Bench, row: Row, result: RowResult) -> Iterator[None]:
    pieces = _long_pieces(bench, row, result)
    for share in (max(pieces // 10, 1), pieces):
        peak = PeakMemory()
        run = bench.convert_long(row, share, watcher=peak.watch)
        length = _length(bench, share)
        result.memory.append(MemoryResult(length, peak.host_bytes, peak.gpu_bytes, run))
        yield
