"""Writes small videos to try vidpack on, as FOLDER/<class>/*.mp4.

Each shows a ball over a landscape. Colours, sizes and places are drawn alike for every class, so
it takes the motion to tell the classes apart, and a mirrored video keeps its class.
"""

import argparse
import colorsys
import math
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from vidpack.errors import UsageError
from vidpack.recipe.describe import counted

HEIGHT, WIDTH, FRAMES, RATE = 240, 320, 48, 24
_PER_CLASS = 3
_REACH = 42
_GOLDEN = 0.381966

Colour = NDArray[np.float32]

# From the cycles done so far to the ball's offset (x, y) in units of _REACH, and its growth.
_MOTIONS: dict[str, Callable[[float], tuple[float, float, float]]] = {
    "bouncing": lambda turn: (0, 2 * (2 * (turn % 1) - 1) ** 2 - 1, 1),
    "circling": lambda turn: (math.cos(math.tau * turn), math.sin(math.tau * turn), 1),
    "pulsing": lambda turn: (0, 0, 1 + 0.45 * math.sin(math.tau * turn)),
    "swaying": lambda turn: (1.5 * math.sin(math.tau * turn), 0, 1),
}


def make_samples(
    folder: str | os.PathLike[str], per_class: int = _PER_CLASS, seed: int = 0
) -> list[Path]:
    """Writes the videos and returns their paths. Each depends on `seed` and its name alone."""
    if per_class < 1:
        raise UsageError(f"--per-class must be 1 or more, not {per_class}")
    if seed < 0:
        raise UsageError(f"--seed must be 0 or more, not {seed}")
    paths, first_hue = [], np.random.default_rng(seed).random()
    for class_id, name in enumerate(_MOTIONS):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            paths.append(Path(folder, name, f"{name}_{number:03}.mp4"))
            # Golden steps spread each class's hues evenly, even when it has few videos.
            hue = first_hue + number * _GOLDEN + class_id / len(_MOTIONS)
            _encode(paths[-1], _frames(name, hue, np.random.default_rng([seed, class_id, number])))
    return paths


def _frames(name: str, hue: float, random: np.random.Generator) -> Iterator[NDArray[np.uint8]]:
    landscape = _landscape(hue, random)
    colour = _colour(hue + random.uniform(0.35, 0.65), 0.7, 1)
    x, y = WIDTH / 2 + random.uniform(-40, 40), HEIGHT / 2 + random.uniform(-25, 25)
    radius, period, phase = random.uniform(22, 30), random.uniform(14, 20), random.random()
    direction = random.choice([-1, 1])
    for number in range(FRAMES):
        right, down, growth = _MOTIONS[name](phase + number / period)
        frame = landscape.copy()
        centre = x + direction * right * _REACH, y + down * _REACH
        _draw_ball(frame, *centre, radius * growth, colour)
        yield frame


def _colour(hue: float, saturation: float, value: float) -> Colour:
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)


def _landscape(hue: float, random: np.random.Generator) -> NDArray[np.uint8]:
    y, x = np.arange(HEIGHT)[:, None, None], np.arange(WIDTH)[None, :, None]
    zenith, horizon = _colour(hue, 0.65, 0.3), _colour(hue + 0.1, 0.35, 0.75)
    picture = zenith + (horizon - zenith) * np.minimum(y / (0.7 * HEIGHT), 1)
    for height, value in ((0.62, 0.48), (0.74, 0.33), (0.87, 0.2)):
        slow, fast = random.uniform(0, math.tau, 2)
        ridge = height * HEIGHT + 13 * np.sin(x / 55 + slow) + 5 * np.sin(x / 21 + fast)
        picture = picture + (_colour(hue + 0.03, 0.55, value) - picture) * (y - ridge).clip(0, 1)
    return np.asarray(picture.round(), np.uint8)


def _draw_ball(frame: NDArray[np.uint8], x: float, y: float, radius: float, colour: Colour) -> None:
    rows = slice(max(int(y - radius) - 1, 0), min(int(y + radius) + 2, HEIGHT))
    columns = slice(max(int(x - radius) - 1, 0), min(int(x + radius) + 2, WIDTH))
    down = (np.arange(rows.start, rows.stop)[:, None, None] - y) / radius
    right = (np.arange(columns.start, columns.stop)[None, :, None] - x) / radius
    cover = ((1 - np.hypot(right, down)) * radius + 0.5).clip(0, 1)
    from_light = right**2 + (down + 0.45) ** 2
    shaded = colour * (1 - 0.22 * from_light)
    shaded += (255 - shaded) * 0.8 * np.exp(-7 * from_light)
    behind = frame[rows, columns]
    behind[:] = (behind + (shaded - behind) * cover).round()


def _encode(path: Path, frames: Iterator[NDArray[np.uint8]]) -> None:
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        # With more threads, or with mbtree, the bytes vary from run to run.
        options = {"preset": "veryfast", "crf": "20", "threads": "1", "mbtree": "0"}
        stream = container.add_stream("libx264", rate=RATE, options=options)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = HEIGHT, WIDTH, "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser("python -m vidpack.samples", description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument(
        "--per-class", type=int, default=_PER_CLASS, metavar="N", help="default: %(default)s"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: %(default)s")
    arguments = parser.parse_args()
    try:
        paths = make_samples(arguments.folder, arguments.per_class, arguments.seed)
    except UsageError as error:
        parser.error(str(error))
    except OSError as error:
        sys.exit(f"can't write in {arguments.folder} ({error.strerror}): choose another folder")
    print(f"Wrote {counted(len(paths), 'video')} of {', '.join(_MOTIONS)} balls")


if __name__ == "__main__":
    main()
