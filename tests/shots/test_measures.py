import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from tests.shots.made import RATE, add_luma, fixed, measured, panning, recorded
from vidpack.errors import DatasetError
from vidpack.shots.measures import Measures
from vidpack.shots.meter import BATCH, OVERLAP, Frame, Meter
from vidpack.shots.reduction import Luma, cell_sums, detail_sums


def middles(count, size):
    return [(2 * n + 1) * size // (2 * count) for n in range(count)]


def plain_cells(luma, rows, columns, taps):
    height, width = luma.shape
    lines, sums = middles(rows * taps, height), np.zeros((rows, columns), int)
    for row, column in np.ndindex(rows, columns):
        left = column * width // columns
        right = max((column + 1) * width // columns, left + 1)
        sums[row, column] = luma[lines[row * taps : (row + 1) * taps], left:right].sum()
    return sums


@pytest.mark.parametrize(
    ("height", "width", "depth"), [(201, 333, 8), (50, 512, 8), (9, 20, 10), (70, 130, 16)]
)
def test_the_reduction_is_the_plain_sums(height, width, depth):
    luma = np.random.default_rng(0).integers(2**depth, size=(height, width))
    stored = luma.astype(np.uint8 if depth == 8 else np.uint16)
    detail = detail_sums(stored, depth)
    assert np.array_equal(cell_sums(stored), plain_cells(luma, 48, 64, 4))
    assert np.array_equal(detail.fine[:9], plain_cells(luma, 192, 256, -(-height // 192))[:9])
    for segment in range(8):
        taps = slice(16 * segment, 16 * segment + 16)
        assert np.array_equal(detail.rows[:, segment], luma[:, middles(128, width)[taps]].sum(1))
        assert np.array_equal(detail.columns[:, segment], luma[middles(128, height)[taps]].sum(0))
    step, counts = 8 << depth - 8, np.zeros(3, int)
    for y in middles(48, height - 4):
        for x in range(width - 4):
            for kind, line in enumerate([luma[y : y + 5, x], luma[y, x : x + 5]]):
                turns = np.diff(line) * [1, -1, 1, -1]
                counts[kind] += min(turns) > step or max(turns) < -step
            counts[2] += abs(luma[y + 1, x] - luma[y, x]) > step
    assert detail.zigzags.tolist() == counts.tolist()


def test_depth_and_range_do_not_change_the_measures():
    luma = recorded(panning(1, 1))[0]
    full = np.rint((luma - 16.0) * 255 / 219).astype(np.uint8)
    lights = []
    for picture, depth, is_full in (luma, 8, 0), (luma.astype("u2") * 4, 10, 0), (full, 8, 1):
        meter = Meter()
        add_luma(meter, picture, 0, depth, is_full)
        lights.append(meter.take().brightness[0])
    assert lights == pytest.approx([(luma.mean() - 16) * 255 / 219] * 3, abs=0.2)


@pytest.mark.parametrize("edges", [(0, 1, 2, 300), (0, 40, 41, 57, 62, 256, 300), (0, 273, 300)])
def test_pieces_give_the_same_bytes(edges):
    frames = np.r_[panning(1, 40), panning(2, 20, speed=20), panning(3, 240)]
    frames[[45, 70, 71, 255, *range(258, 273)]] += 110
    lumas, pieces = recorded(frames), []
    for start, end in pairwise(edges):
        first = max(start - OVERLAP, 0)
        meter = Meter(lead_in=start - first)
        for number in range(first, end):
            add_luma(meter, lumas[number], number / RATE)
            if number % 100 == 30:
                pieces.append(meter.take())
        pieces.append(meter.take())
    whole = measured(frames)
    assert (whole.frames["lagged"] < 255).any(0).all()
    assert Measures.join(pieces).to_bytes() == whole.to_bytes()


@pytest.mark.parametrize("count", [0, 1, 30])
def test_measures_come_back_from_bytes(count):
    measures = measured(fixed(1, count))
    read = Measures.from_bytes(measures.to_bytes())
    for part in "frames", "thumbs", "details", "posters":
        assert np.array_equal(getattr(read, part), getattr(measures, part))


def test_damaged_measures_are_refused():
    with pytest.raises(DatasetError, match="measures are damaged"):
        Measures.from_bytes(measured(fixed(1, 3)).to_bytes()[:-40])


def test_an_hour_of_restless_footage_at_60_fps_is_under_30_mb():
    measures = measured(panning(1, 240, speed=3), rate=60, noise=6)
    assert len(measures.to_bytes()) * 900 < 30e6


def test_memory_stays_flat_when_measures_are_taken():
    luma, meter, held = recorded(fixed(1, 1))[0], Meter(), []
    sums, detail = cell_sums(luma), detail_sums(luma)
    tracemalloc.start()
    for number in range(4 * BATCH):
        meter.add(Frame(number / 60, Luma(128, 96)), sums.copy(), detail)
        if number % BATCH == BATCH - 1:
            meter.take()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < held[1] + 20_000
