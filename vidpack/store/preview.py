"""What the model will see: stored tensors turned back into captioned pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vidpack.errors import UsageError
from vidpack.recipe.colour import normalization
from vidpack.recipe.recipe import Recipe
from vidpack.store.output import whole_file
from vidpack.store.sheets import Strip, animation, contact_sheet
from vidpack.store.subject import Part, Subject
from vidpack.store.summary import class_names

_CLIPS = 8
_FRAMES_A_STRIP, _MOST_FRAMES = 8, 128
_SIDE, _SIDE_OF_ONE_CLIP = 128, 224
_NOT_FINITE = (255, 0, 255)


def write_preview(subject: Subject, row: int | None, path: Path) -> list[int]:
    """Shows `row`, or else clips spread over the subject. Returns the rows shown."""
    if not subject.rows or not (isinstance(subject, Part) or subject.layout):
        raise UsageError(f"{subject.path} holds no clips to preview: give a dataset that has some")
    count = min(len(subject.rows), _CLIPS)
    spread = [subject.rows[(2 * n + 1) * len(subject.rows) // (2 * count)] for n in range(count)]
    rows = spread if row is None else [row]
    is_animated, is_single = path.suffix.lower() == ".gif", len(rows) == 1
    frames = _MOST_FRAMES if is_animated or is_single else _FRAMES_A_STRIP
    side = _SIDE_OF_ONE_CLIP if is_animated or is_single else _SIDE
    strips = [_strip(subject, each, frames, side) for each in rows]
    with whole_file(path) as file:
        if is_animated:
            first, *rest = map(_in_256_colours, animation(strips))
            duration = _frame_milliseconds(subject, rows[0])
            first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
        else:
            contact_sheet(strips, 4 if is_single else frames).save(file, "PNG", optimize=True)
    return rows


def to_pictures(frames: NDArray[Any], recipe: Recipe | None) -> NDArray[np.uint8]:
    """Stored values, channels last, to RGB levels. With no recipe their range is stretched."""
    levels = frames.astype(np.float32)
    is_finite = np.isfinite(levels).all(axis=-1)
    levels[~is_finite] = 0
    if frames.dtype != np.uint8 and recipe:
        gain, bias = normalization(recipe)
        levels -= bias
        levels /= gain
    elif frames.dtype != np.uint8 and is_finite.any():
        low, high = levels[is_finite].min(), levels[is_finite].max()
        levels = (levels - low) * (255 / (high - low) if high > low else 0)
    if recipe and recipe.channels == "bgr":
        levels = levels[..., ::-1]
    pictures = np.empty((*frames.shape[:-1], 3), np.uint8)
    pictures[:] = levels.round().clip(0, 255)
    pictures[~is_finite] = _NOT_FINITE
    return pictures


def _strip(subject: Subject, row: int, most_frames: int, side: int) -> Strip:
    if isinstance(subject, Part):
        recipe, info = subject.store.header.recipe, subject.dataset.info(row)
        clip, layout = subject.dataset[row][0], recipe.layout
        title = f"row {row}: {', '.join(class_names(subject, info)) or 'no label'}"
        source = info.path
        notes = [f"#{n}  {time:.2f} s" for n, time in zip(info.frames, info.times, strict=True)]
    else:
        recipe, clip, layout = None, subject.read(row), str(subject.layout)
        title, source = f"row {row}", "no recipe: colours are approximate"
        notes = [f"step {step}" for step in range(clip.shape[layout.index("t")])]
    steps = np.linspace(0, len(notes) - 1, min(len(notes), most_frames)).round().astype(int)
    frames = clip.transpose([layout.index(axis) for axis in "thwc"])[steps]
    pictures = [_fitted(Image.fromarray(each), side) for each in to_pictures(frames, recipe)]
    return Strip(title, source, pictures, [notes[step] for step in steps])


def _fitted(picture: Image.Image, side: int) -> Image.Image:
    """Shrinks smoothly, but enlarges only by repeating pixels, so as to invent nothing."""
    longest = max(picture.size)
    factor = side // longest or side / longest
    width, height = (max(round(each * factor), 1) for each in picture.size)
    resampling = Image.Resampling.NEAREST if factor >= 1 else Image.Resampling.LANCZOS
    return picture.resize((width, height), resampling)


def _in_256_colours(image: Image.Image) -> Image.Image:
    # The default palette favours large areas, and gives a small object a wrong colour.
    nearest = image.quantize(method=Image.Quantize.MAXCOVERAGE)
    is_close = np.abs(np.asarray(nearest.convert("RGB"), np.int16) - np.asarray(image)).max() <= 2
    return nearest if is_close else image.quantize(palette=nearest)  # which dithers


def _frame_milliseconds(subject: Subject, row: int) -> int:
    """The clip's own pace, within what viewers play and eyes can follow."""
    times = subject.dataset.info(row).times if isinstance(subject, Part) else np.empty(0)
    return int(np.clip(1000 * np.median(np.diff(times)), 40, 500)) if len(times) > 1 else 100
