"""Small made-up footage, as arrays of limited-range luma."""

import numpy as np

from vidpack.recipe.scan import ScanRecipe
from vidpack.shots.meter import Frame, Meter, needs_detail
from vidpack.shots.reduction import Luma, cell_sums, detail_sums
from vidpack.shots.shots import outline_of, shots_in
from vidpack.shots.view import AS_STORED

HEIGHT, WIDTH, RATE = 96, 128, 25


def scene(seed, height=HEIGHT, width=WIDTH):
    """A picture with detail at every scale, as a photograph has."""
    noise = np.fft.rfft2(np.random.default_rng(seed).normal(size=(height, width)))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    picture = np.fft.irfft2(noise / (frequency + 0.03) ** 1.5, (height, width))
    return np.clip(125 + 35 * (picture - picture.mean()) / picture.std(), 45, 215)


def panning(seed, count, speed=0.5):
    wide = scene(seed, width=WIDTH + int(count * speed) + 1)
    return np.stack([wide[:, int(n * speed) :][:, :WIDTH] for n in range(count)])


def fixed(seed, count):
    return scene(seed)[None].repeat(count, axis=0)


def with_walker(frames, xs, y=50, size=(7, 3)):
    frames = frames.copy()
    for frame, x in zip(frames, np.asarray(xs, int), strict=True):
        frame[y : y + size[0], x : x + size[1]] = 20
    return frames


def with_clock(frames):
    frames, rng = frames.copy(), np.random.default_rng(5)
    frames[:, 3:10, 90:122] = 16
    for start in range(0, len(frames), RATE):
        frames[start : start + RATE, 4:9, 116:120] = rng.choice([16, 235], (5, 4))
        if start % (4 * RATE) == 0:
            frames[start:, 4:9, 110:114] = rng.choice([16, 235], (5, 4))
    return frames


def barred(frames, rows=0, columns=0):
    return np.pad(frames, ((0, 0), (rows, rows), (columns, columns)), constant_values=16)


def recorded(frames, noise=1.0, seed=0):
    grain = np.random.default_rng(seed).standard_normal(frames.shape, np.float32) * noise
    return np.clip(np.rint(frames + grain), 0, 255).astype(np.uint8)


def add_luma(meter, luma, time, depth=8, full_range=False):
    frame = Frame(time, Luma(*luma.shape[::-1], depth, full_range))
    meter.add(frame, cell_sums(luma), detail_sums(luma, depth))


def find_shots(measures, recipe=None, view=AS_STORED):
    if not len(measures):
        return []
    return list(shots_in(outline_of(measures, view), recipe or ScanRecipe()))


def measured(frames, rate=RATE, noise=1.0, seed=0):
    meter, last = Meter(), None
    for number, luma in enumerate(recorded(frames, noise, seed)):
        frame = Frame(number / rate, Luma(*luma.shape[::-1]))
        meter.add(frame, cell_sums(luma), detail_sums(luma) if needs_detail(last, frame) else None)
        last = frame
    return meter.take()
