"""Prints how well a scan finds transitions and copies, what it stores, and how it scales.

    python examples/benchmarks/scan_accuracy.py data/ [shots edits copies speed scaling]

The folder has `videos/`, and `shots/` with edited videos and their `truth.json`. For each video's
name, that gives the `frames` that were labelled, the `cuts`, and `gradual` and `unsure` ranges.
"""

import argparse
import io
import json
import time
import tracemalloc
from collections import Counter
from itertools import islice, product
from pathlib import Path

import av
import numpy as np
import scan_edits

from vidpack.recipe.scan import ScanRecipe
from vidpack.shots.boundaries import find_transitions
from vidpack.shots.copies import find_matches
from vidpack.shots.fingerprint import DIMENSIONS, Fingerprint, fingerprint
from vidpack.shots.measures import Measures
from vidpack.shots.meter import Frame, Meter, needs_detail
from vidpack.shots.reduction import Luma, cell_sums, detail_sums
from vidpack.shots.shots import outline_of, shots_in

SLACK = 2
# No rule was tuned on the edits that these seeds give. Use others for that.
SEEDS, EDITS_A_SEED = (31, 32, 33), 30
# Different footage, each a single shot for its first 200 frames.
SOURCES = [
    "6arrows*",
    "Golf*",
    "bears*",
    "bigbuckbunny*",
    "carphone*",
    "cockatoo*",
    "kinetics_arm*",
    "sam2_blocks*",
    "sam2_cups*",
    "sam2_dog*",
    "ssv2_task5_0*",
    "ssv2_task5_1*",
    "ucf101*",
    "v_GGSY*",
]
COPIES = {
    "scaled": "scale=160:90",
    "recompressed": "null",
    "trimmed": "trim=start=0.57,setpts=PTS-STARTPTS",
    "letterboxed": "pad=iw:ih+48:0:24",
    "pillarboxed": "scale=144:144,pad=256:144:56:0",
    "grey": "hue=s=0,lutyuv=y=val*0.9+12",
    "logo": "drawbox=200:8:48:24:white:fill",
    "15 fps": "fps=15",
    "all at once": "trim=start=0.3,setpts=PTS-STARTPTS,fps=20,hue=s=0,"
    "drawbox=8:110:48:24:white:fill,scale=192:108,pad=192:144:0:18",
}


def luma_of(frame):
    if frame.format.name not in ("yuv420p", "yuv444p"):
        frame = frame.reformat(format="yuv420p")
    plane = frame.planes[0]
    return np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[:, : frame.width]


def decode(file, count=None):
    with av.open(file, metadata_errors="ignore") as container:
        container.streams.video[0].thread_count = 1
        yield from islice(container.decode(video=0), count)


def measure(lumas, rate):
    meter, last = Meter(), None
    for number, luma in enumerate(lumas):
        frame = Frame(number / rate, Luma(*luma.shape[::-1]))
        meter.add(frame, cell_sums(luma), detail_sums(luma) if needs_detail(last, frame) else None)
        last = frame
    return meter.take()


def find_shots(measures):
    return list(shots_in(outline_of(measures), ScanRecipe()))


def rate_of(path):
    with av.open(path, metadata_errors="ignore") as container:
        return container.streams.video[0].guessed_rate


def tally(labels, found):
    """How many transitions were found, wanted, and reported where there is none."""
    left = {frame for frame in found if 0 < frame < labels["frames"]}
    hits = 0
    for cut in labels["cuts"]:
        nearest = min(left, key=lambda frame: abs(frame - cut), default=-99)
        if abs(nearest - cut) <= SLACK:
            hits += 1
            left.remove(nearest)
    for number, (first, last) in enumerate(labels["gradual"] + labels["unsure"]):
        inside = left & set(range(first - SLACK, last + SLACK + 1))
        hits += bool(inside) and number < len(labels["gradual"])
        left -= inside
    return np.array([hits, len(labels["cuts"]) + len(labels["gradual"]), len(left)])


def labelled(data):
    for name, labels in json.loads((data / "shots/truth.json").read_text()).items():
        path = next(data.glob(f"*/{name}.mp4"))
        yield labels, measure(map(luma_of, decode(path, labels["frames"])), float(rate_of(path)))


def f1(videos, place):
    counts = sum(tally(labels, map(place, find_transitions(each))) for labels, each in videos)
    return 2 * counts[0] / counts.sum()


def middle(transition):
    return sum(transition) // 2


def shots(data):
    videos = list(labelled(data))
    print(f"F1, with a gradual transition placed at its middle: {f1(videos, middle):.3f}")
    print(f"F1, with it placed at the next shot's start: {f1(videos, lambda each: each.end):.3f}")
    sizes = [len(each.to_bytes()) / each.times[-1] * 3600 / 1e6 for _, each in videos]
    print(f"Stored: {min(sizes):.0f} to {max(sizes):.0f} MB an hour")


def sources(data):
    for pattern in SOURCES:
        path = next((data / "videos").glob(pattern))
        small = [f.reformat(256, 144, "yuv420p", interpolation="AREA") for f in decode(path, 201)]
        yield path.name, small, rate_of(path)


def edits(data):
    lumas = [np.stack([luma_of(frame) for frame in frames]) for _, frames, _ in sources(data)]
    hits, false = Counter(), Counter()
    for rng in map(np.random.default_rng, SEEDS):
        for edit, _ in product(scan_edits.EDITS, range(EDITS_A_SEED)):
            frames, span = edit(lumas, rng)
            found = find_transitions(measure(scan_edits.finish(frames, rng), 25))
            right = [each for each in found if span and span[0] <= middle(each) <= span[1]]
            hits[edit] += bool(right)
            false[edit] += len(found) - len(right)
    for edit in scan_edits.EDITS:
        made = len(SEEDS) * EDITS_A_SEED
        print(f"{edit.__name__}: {made} made, {hits[edit]} found, {false[edit]} false")


def copy_of(frames, rate, filters, crf):
    graph = av.filter.Graph()
    nodes = [graph.add_buffer(width=256, height=144, format="yuv420p", time_base=1 / rate)]
    nodes += [graph.add(*each.split("=", 1)) for each in filters.split(",")]
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    changed = []
    for number, frame in enumerate([*frames, None]):
        if frame:
            frame.pts, frame.time_base = number, 1 / rate
        graph.push(frame)
        try:
            while True:
                changed.append(graph.pull())
        except (av.BlockingIOError, av.EOFError):
            pass
    file, rate = io.BytesIO(), 1 / changed[0].time_base
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", rate, {"crf": str(crf), "preset": "veryfast"})
        stream.width, stream.height, stream.thread_count = changed[0].width, changed[0].height, 1
        for frame in [*changed, None]:
            container.mux(stream.encode(frame))
    file.seek(0)
    return measure(map(luma_of, decode(file)), float(rate))


def copy_prints(data):
    prints = {}
    for name, frames, rate in sources(data):
        prints[name, "original"] = fingerprint(measure(map(luma_of, frames), float(rate)))
        for kind, filters in COPIES.items():
            crf = 36 if kind == "recompressed" else 26
            prints[name, kind] = fingerprint(copy_of(frames, rate, filters, crf))
        # The halves of a video are two takes of one scene.
        for half, part in enumerate((frames[: len(frames) // 2], frames[len(frames) // 2 :])):
            prints[name, half] = fingerprint(measure(map(luma_of, part), float(rate)))
    return prints


def report_copies(prints):
    def those(*kinds):
        return {f"{name}/{kind}": each for (name, kind), each in prints.items() if kind in kinds}

    pairs = {(each.path, each.other) for each in find_matches(those(*COPIES), those("original"))}
    right = [one for one, two in pairs if one.split("/")[0] == two.split("/")[0]]
    print(f"Copies found: {len(right)} of {len(SOURCES) * len(COPIES)}")
    print("  by kind:", dict(Counter(sorted(each.split("/")[1] for each in right))))
    among = find_matches(those("original", *COPIES))
    false = sum(each.path.split("/")[0] != each.other.split("/")[0] for each in among)
    print(f"False matches: {false + len(pairs) - len(right)}", end=", ")
    print(f"and {len(find_matches(those(0, 1)))} among the halves of {len(SOURCES)} videos")


def copies(data):
    report_copies(copy_prints(data))


def speed(data):
    # Freeing one large array makes glibc keep freed memory, as a run's workers tell it to.
    np.ones(30_000_000, np.uint8)
    for path in sorted((data / "videos").glob("*_720p.mp4")):
        start = time.process_time()
        count = sum(1 for _ in decode(path))
        decoded = time.process_time()
        for frame in decode(path):
            cell_sums(luma_of(frame))
        reduced = time.process_time()
        find_shots(measure(map(luma_of, decode(path)), float(rate_of(path))))
        alone, reducing, scanning = np.diff([start, decoded, reduced, time.process_time()]) / count
        print(
            f"{path.name}: {alone * 1e3:.2f} ms a frame to decode, {reducing * 1e3:.2f} to reduce"
            f" too, {scanning * 1e3:.2f} to scan: {alone / scanning:.0%} of decoding's rate"
        )


def made_up_prints(count, rng):
    """Ten seconds each. Every twentieth is a noisy, trimmed copy of the one before."""
    prints = {}
    strengths, gaps = np.ones(75, np.float16), np.zeros((1, 2))
    for number in range(count):
        changes = rng.integers(-100, 100, (75, DIMENSIONS), np.int8)
        if number % 20 == 19:
            changes = prints[str(number - 1)].changes[8:] + changes[8:] // 10
        prints[str(number)] = Fingerprint(
            changes, strengths[: len(changes)], changes[::4], gaps, ()
        )
    return prints


def cost(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    seconds = time.process_time() - start
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, f"{seconds:.1f} s and {peak / 1e6:.0f} MB"


def scaling(data):
    path = next((data / "videos").glob("bikes*"))
    piece = measure(map(luma_of, decode(path)), 60)
    for minutes in 6, 60:
        long = Measures.join([piece] * round(minutes * 3600 / len(piece)))
        long.frames["time"] = np.arange(len(long)) * 1e6 / 60
        rows, spent = cost(find_shots, long)
        print(f"{minutes} minutes at 60 fps: {len(rows)} shots in {spent}")
    print(
        f"Stored at 60 fps: {len(piece.to_bytes()) / piece.times[-1] * 3600 / 1e6:.0f} MB an hour"
    )
    for count in 10_000, 100_000:
        matches, spent = cost(find_matches, made_up_prints(count, np.random.default_rng(0)))
        print(f"{count} videos: {len(matches)} of {count // 20} copies in {spent}")


def main():
    parts = {each.__name__: each for each in (shots, edits, copies, speed, scaling)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in arguments.parts or parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
