"""Runs the pixel stage on either back end, and gives its reference in plain Pillow and NumPy."""

import colorsys
import math

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from vidpack.recipe.draws import Draws
from vidpack.recipe.pixel_draw import draw_pixels
from vidpack.recipe.recipe import Recipe
from vidpack.transform.cuda import import_cupy
from vidpack.transform.pixels.cpu import finish_clip
from vidpack.transform.pixels.cuda import PixelLaunch
from vidpack.transform.pixels.target import ClipFormat


def make_clip(frames=5, height=37, width=45, seed=0):
    """Smooth colours under noise, with another range of levels in each frame and channel."""
    random = np.random.default_rng(seed)
    y, x = np.indices((height, width))
    slope, tilt, phase, low, high = random.random((5, frames, 3, 1, 1))
    wave = 0.5 + 0.4 * np.sin(0.3 * slope * x + 0.3 * tilt * y + 6 * phase)
    wave += random.uniform(-0.15, 0.15, wave.shape)
    low, high = 70 * low, 255 - 70 * high
    return (low + (high - low) * wave).clip(0, 255).astype(np.uint8)


def drawn(number, size, **options):
    """What a loader draws for the video of that number."""
    return draw_pixels(
        Draws().streams(f"{number}.mp4", (0, 0, 0), 0),
        size,
        **options,
    )


def finish(device, clips, draws, dtype="uint8", **options):
    clips = np.ascontiguousarray(clips)
    _, frames, _, *size = clips.shape
    target = ClipFormat(
        Recipe(seq=frames, size=tuple(size), **{"layout": "tchw", **options}), dtype
    )
    out = np.full((len(clips), *target.shape), 77, target.stored_type)
    if device == "cpu":
        before = clips.copy()
        for clip, draw, row in zip(clips, draws, out, strict=True):
            finish_clip(clip, draw, target, row)
        np.testing.assert_array_equal(clips, before)
        return out
    cupy, launch = import_cupy(), PixelLaunch(target, draws)
    source, result = cupy.asarray(clips), cupy.asarray(out)
    scratch = cupy.cuda.MemoryPointer(cupy.cuda.Memory(launch.scratch_bytes), 0)
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.runtime.deviceSynchronize()
    launch.enqueue(source.data.ptr, scratch, result.data.ptr, stream)
    stream.synchronize()
    np.testing.assert_array_equal(source.get(), clips)
    return result.get()


def by_frame(clip, change):
    images = (change(Image.fromarray(frame.transpose(1, 2, 0))) for frame in clip)
    return np.stack([np.asarray(image).transpose(2, 0, 1) for image in images])


def reference(clip, operations):
    for operation in operations:
        clip = by_frame(clip, lambda image, operation=operation: _changed(image, *operation))
    return clip


def assert_levels(got, expected, share=0.0):
    """At most this share of the levels differ, each by one."""
    difference = np.abs(got.astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() <= share


def _changed(image, name, amount, bicubic):
    resample = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    options = {"resample": resample, "fillcolor": (128, 128, 128)}

    def affine(*numbers):
        return image.transform(image.size, Image.Transform.AFFINE, numbers, **options)

    return {
        "autocontrast": lambda: ImageOps.autocontrast(image),
        "equalize": lambda: ImageOps.equalize(image),
        "invert": lambda: ImageOps.invert(image),
        "posterize": lambda: image.point(lambda level: level - level % 2 ** (8 - amount)),
        "solarize": lambda: ImageOps.solarize(image, amount),
        "solarize_add": lambda: image.point(lambda level: level + amount * (level < 128)),
        "brightness": lambda: ImageEnhance.Brightness(image).enhance(amount),
        "contrast": lambda: ImageEnhance.Contrast(image).enhance(amount),
        "color": lambda: ImageEnhance.Color(image).enhance(amount),
        "sharpness": lambda: ImageEnhance.Sharpness(image).enhance(amount),
        "box_blur": lambda: image.filter(ImageFilter.GaussianBlur(amount)),
        "rotate": lambda: image.rotate(amount, **options),
        "shear_x": lambda: affine(1, amount, 0, 0, 1, 0),
        "shear_y": lambda: affine(1, 0, 0, amount, 1, 0),
        "translate_x": lambda: affine(1, 0, amount * image.width, 0, 1, 0),
        "translate_y": lambda: affine(1, 0, 0, 0, 1, amount * image.height),
        "hue": lambda: _turned(np.asarray(image), amount),
        "blur": lambda: _blurred(np.asarray(image), amount),
    }[name]()


def _turned(pixels, turn):
    colours = (colorsys.rgb_to_hsv(*rgb) for rgb in (pixels.reshape(-1, 3) / 255).tolist())
    turned = [colorsys.hsv_to_rgb((hue + turn) % 1, *rest) for hue, *rest in colours]
    return (255.999 * np.reshape(turned, pixels.shape)).astype(np.uint8)


def _blurred(pixels, sigma):
    reach = math.ceil(3 * sigma)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    padded = np.pad(pixels, [(reach, reach), (reach, reach), (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (len(bell),) * 2, (0, 1))
    return np.rint(windows @ bell @ bell / bell.sum() ** 2).astype(np.uint8)
