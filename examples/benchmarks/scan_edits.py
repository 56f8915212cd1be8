"""Makes edited footage with known transitions out of unedited videos, for scan_accuracy.py.

Sources are arrays of 144x256 luma. Each edit gives its frames, and the first and last frame at
which its new shot may be said to begin, or None where there is no new shot.
"""

import numpy as np

HEIGHT, WIDTH = 108, 192
SIDE = 36
BLACK, WHITE = 16, 235


def take(source, count, rng):
    """Plays a source back and forth, at one of two speeds, under a camera that may drift."""
    turn = len(source) - 1
    played = rng.integers(turn) + np.arange(count) * rng.choice([1, 1, 2])
    played = turn - abs(played % (2 * turn) - turn)
    sway = np.sin(np.arange(count) * rng.choice([0, 0, 0.02, 0.05]) + rng.uniform(0, 6))
    tops, lefts = (18 + 8 * sway).astype(int), (32 + 32 * sway).astype(int)
    crops = zip(played, tops, lefts, strict=True)
    frames = np.stack([source[n, y : y + HEIGHT, x : x + WIDTH] for n, y, x in crops])
    return BLACK + (frames.astype(np.float32) - BLACK) * rng.choice([1, 1, 1, 0.35])


def pair(sources, count, rng):
    return [take(sources[n], count, rng) for n in rng.choice(len(sources), 2, replace=False)]


def ramp(length):
    return np.r_[np.zeros(SIDE), np.arange(1, length + 1) / (length + 1), np.ones(SIDE)]


def cut(sources, rng):
    old, new = pair(sources, SIDE, rng)
    return np.r_[old, new], (SIDE, SIDE)


def jump_cut(sources, rng):
    long = [source for source in sources if len(source) > 200]
    frames = take(long[rng.integers(len(long))], 2 * SIDE + 60, rng)
    return np.r_[frames[:SIDE], frames[-SIDE:]], (SIDE, SIDE)


def dissolve(sources, rng):
    length = rng.choice([2, 4, 8, 12, 18, 25, 36, 50, 75])
    old, new = pair(sources, 2 * SIDE + length, rng)
    share = ramp(length)[:, None, None].astype(np.float32)
    return old + (new - old) * share, (SIDE, SIDE + length)


def fade(sources, rng):
    length, pause = rng.choice([3, 6, 12, 24, 40]), rng.choice([0, 1, 6])
    old, new = pair(sources, SIDE + length, rng)
    shade = rng.choice([BLACK, BLACK, WHITE])
    share = np.r_[ramp(length)[::-1][:-SIDE], np.zeros(pause), ramp(length)[SIDE:]]
    frames = np.r_[old, old[:pause], new]
    return shade + (frames - shade) * share[:, None, None], (SIDE, SIDE + 2 * length + pause)


def wipe(sources, rng):
    length = rng.choice([6, 12, 20, 30])
    old, new = pair(sources, 2 * SIDE + length, rng)
    y, x = np.mgrid[0 : 1 : HEIGHT * 1j, 0 : 1 : WIDTH * 1j]
    order = [x, 1 - y, np.hypot(x - 0.5, y - 0.5) * 1.41][rng.integers(3)]
    return np.where(order < ramp(length)[:, None, None] * 1.001, new, old), (SIDE, SIDE + length)


def flash(sources, rng):
    frames = pair(sources, 2 * SIDE, rng)[0]
    glows = [[1], [1, 1], [1, 0.6, 0.3, 0.1], [1, 0, 0.8, 1, 0, 0.5], 0.75 ** np.arange(10)]
    glow = np.array(glows[rng.integers(len(glows))])[:, None, None]
    lit = frames[SIDE : SIDE + len(glow)]
    lit += glow * (lit * rng.uniform(0, 2) + rng.uniform(30, 200) * np.linspace(0.4, 1, WIDTH))
    return frames, None


def pan(sources, rng):
    """A whip pan, with motion blur, from one view to another."""
    length = rng.choice([8, 14, 24])
    wide = np.concatenate(pair(sources, 2 * SIDE + length, rng), axis=2)
    lefts = (WIDTH * (1 - np.cos(np.pi * ramp(length))) / 2).astype(int)
    blurs = np.diff(lefts, prepend=0) // 2
    frames = [
        np.mean([frame[:, x : x + WIDTH] for x in range(left - blur, left + 1)], axis=0)
        for frame, left, blur in zip(wide, lefts, blurs, strict=True)
    ]
    return np.stack(frames), None


def held(sources, rng):
    hold = rng.choice([2, 3, 4])
    return pair(sources, 3 * SIDE, rng)[0][::hold].repeat(hold, axis=0), None


def plain(sources, rng):
    return pair(sources, 4 * SIDE, rng)[0], None


def low_rate(sources, rng):
    hold = rng.choice([5, 6, 8, 12])
    return pair(sources, 3 * SIDE, rng)[0][::hold].repeat(hold, axis=0), None


def held_cut(sources, rng):
    frames, span = cut(sources, rng)
    hold = rng.choice([2, 3, 4, 6, 12])
    return frames[::hold].repeat(hold, axis=0), span


# New kinds go last, so that a seed gives the same clips of the others.
EDITS = cut, jump_cut, dissolve, fade, wipe, flash, pan, held, plain, low_rate, held_cut


def finish(frames, rng):
    """Adds bars to some edits, and noise to all."""
    margin = [(0, 0), (0, 0), (18, 0), (0, 32)][rng.integers(4)]
    frames = np.pad(frames, [(0, 0), *((each, each) for each in margin)], constant_values=BLACK)
    noise = rng.integers(-2, 3, (7, *frames.shape[1:]), dtype=np.int8)
    return np.clip(frames + noise[np.arange(len(frames)) % 7], 0, 255).astype(np.uint8)
