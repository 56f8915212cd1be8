"""A scan's loop: decode every frame, reduce it, and give it to the meter."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vidpack.dataset.cache.footage import Formats
from vidpack.dataset.schema import Columns
from vidpack.decode import StartAgain
from vidpack.extract.monitor import Stage
from vidpack.extract.rows import Pictures
from vidpack.extract.tasks import Tools
from vidpack.recipe.picture import PictureFormat
from vidpack.shots.measures import Measures
from vidpack.shots.meter import Frame, Meter, needs_detail
from vidpack.shots.pictures import luma_format, reduce_on_cpu, reduce_on_gpu


def measure(
    pictures: Pictures, choose: Callable[[], Columns], tools: Tools
) -> tuple[Columns, Measures, Formats]:
    """Measures the one row that `choose` returns, and does so again if decoding changes it."""
    while True:
        columns = choose()
        with contextlib.suppress(StartAgain):
            measured = _measure_once(pictures, columns, tools)
            if all(np.array_equal(columns[name], values) for name, values in choose().items()):
                return columns, *measured


def _measure_once(pictures: Pictures, columns: Columns, tools: Tools) -> tuple[Measures, Formats]:
    shown, firsts, counts = np.unique(columns["frames"], return_index=True, return_counts=True)
    times, (lead_in,) = columns["times"][0], columns.get("lead_in", [0])
    # A picture may stand in for several frames.
    uses = zip(firsts, firsts + counts, strict=True)
    origin = int(shown[0]) if lead_in else 0
    meter, last = Meter(int(lead_in)), None
    formats: list[tuple[int, PictureFormat]] = []
    with contextlib.closing(pictures(shown)) as batches:
        for batch in batches:
            with tools.monitor.during(Stage.TRANSFORM):
                jobs, groups = [], []
                for (_, picture), (first, stop) in zip(batch, uses, strict=False):
                    if not formats or picture.format != formats[-1][1]:
                        formats.append((origin + int(first), picture.format))
                        luma = luma_format(picture.format)
                    frames = [Frame(time, luma) for time in times[first:stop].tolist()]
                    has_detail = any(map(needs_detail, [last, *frames], frames))
                    jobs.append((picture, has_detail))
                    groups.append(frames)
                    last = frames[-1]
                if tools.runner and batch[0][1].device_planes:
                    reductions = reduce_on_gpu(jobs, tools.runner)
                else:
                    reductions = list(itertools.starmap(reduce_on_cpu, jobs))
                for frames, (sums, detail) in zip(groups, reductions, strict=True):
                    for frame in frames:
                        meter.add(frame, sums, detail)
                    tools.monitor.tick()
            # The decoder can then use these frames' memory for the next batch.
            del batch, jobs
    with tools.monitor.during(Stage.TRANSFORM):
        return replace(meter.take(), end=columns["end"].item()), tuple(formats)
