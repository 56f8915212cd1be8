"""The ops on batches of images."""

from vidpack.errors import UsageError
from vidpack.ops import _options
from vidpack.ops._arrays import Array, view_of
from vidpack.ops._options import CLIP_LAYOUTS, COLOR_CHANNELS, IMAGE_LAYOUTS, Values
from vidpack.ops._run import run
from vidpack.ops._steps import Colors
from vidpack.ops._view import View
from vidpack.ops._warping import plan_warp

_MOST_FILL_VALUES = 4
_MOST_LIKELY_CHANNELS = 16
_INTERLEAVED_AXES = {3: "hwc", 4: "nhwc", 5: "nthwc"}


def warp_affine(
    images: Array,
    matrices: Array,
    size: tuple[int, int],
    *,
    layout: str | None = None,
    interp: str = "bilinear",
    fill: Values = 0,
    inverse: bool = False,
    out: Array | None = None,
) -> Array:
    """Warps each image by its matrix, as `cv2.warpAffine` does with a constant border.

    Args:
        images: uint8, float16, float32 or float64, with or without the batch axis.
        matrices: (N, 2, 3), or (2, 3) for all. They map source to output, and whole coordinates
            are pixel centres. They may be on the host when the images are on a GPU.
        size: The output's (height, width).
        layout: "nchw" (if left out) or "nhwc", of both the input and the output.
        interp: "bilinear" or "nearest". Neither antialiases.
        fill: The border: one value, or with up to four channels one for each.
        inverse: The matrices map output to source.
        out: Where to write the result.
    """
    view, axes = _image_batch(images, layout)
    source = view.arranged(axes)
    channels = source.shape[2]
    if channels <= _MOST_FILL_VALUES:
        fills = _options.per_channel(fill, "fill", channels)
    else:
        fills = _options.per_channel(fill, f"with {channels} channels, fill", 1) * channels
    size = _options.size_of(size, "size")
    warp = plan_warp(view, axes, matrices, interp, fills, inverse)
    return run(source, axes=axes, out=out, size=size, warp=warp)


def upsample_nearest(
    images: Array, factor: int, *, layout: str | None = None, out: Array | None = None
) -> Array:
    """Repeats each pixel `factor` times down and across.

    Args:
        images: uint8, float16, float32 or float64, with or without the batch axis.
        factor: A whole number.
        layout: "nchw" (if left out) or "nhwc", of both the input and the output.
        out: Where to write the result.
    """
    view, axes = _image_batch(images, layout)
    return run(view.arranged(axes), axes=axes, out=out, factor=_options.factor_of(factor))


def convert_color(images: Array, source: str, target: str, *, out: Array | None = None) -> Array:
    """Converts interleaved pixels between "rgb", "bgr", "rgba", "bgra" and "gray".

    Gray is 0.299 R + 0.587 G + 0.114 B, rounded. Alpha is kept, dropped, or added as 255.

    Args:
        images: uint8 of shape (H, W, C), (N, H, W, C) or (N, T, H, W, C). Gray has C = 1.
        source: The format of `images`.
        target: The format of the result.
        out: Where to write the result.
    """
    view = view_of(images, "images")
    axes = _INTERLEAVED_AXES.get(len(view.shape))
    if axes is None:
        raise UsageError(
            f"images must have shape (H, W, C), (N, H, W, C) or (N, T, H, W, C), not {view.shape}"
        )
    source = _options.color_format(view, "images", source)
    target = _options.choice(target, "target", COLOR_CHANNELS)
    colors = Colors(view.shape[-1], COLOR_CHANNELS[target], _options.needs_swap(source, target))
    return run(view.arranged(axes), axes=axes, out=out, colors=colors)


def convert_layout(array: Array, source: str, target: str, *, out: Array | None = None) -> Array:
    """Copies images between "nchw" and "nhwc", or clips between "cthw", "tchw" and "thwc".

    Args:
        array: uint8, float16, float32 or float64, with or without a leading batch axis.
        source: The layout of `array`.
        target: The layout of the result.
        out: Where to write the result.
    """
    view = view_of(array, "array")
    _options.check_image_dtype(view, "array")
    source = _options.layout_choice(source, "source", IMAGE_LAYOUTS + CLIP_LAYOUTS)
    family = IMAGE_LAYOUTS if source in IMAGE_LAYOUTS else CLIP_LAYOUTS
    target = _options.layout_choice(target, f"from {source}, target", family)
    axes = _options.axes_of(view, "array", source)
    batch_axis = "n" if axes.startswith("n") else ""
    return run(view.arranged(axes), axes=batch_axis + target.removeprefix("n"), out=out)


def _image_batch(images: Array, layout: str | None) -> tuple[View, str]:
    view = view_of(images, "images")
    _options.check_image_dtype(view, "images")
    chosen = "nchw" if layout is None else _options.choice(layout, "layout", IMAGE_LAYOUTS)
    axes = _options.axes_of(view, "images", chosen)
    channels, _, width = view.shape[-3:]
    if layout is None and view.dtype == "uint8" and channels > _MOST_LIKELY_CHANNELS and width == 3:
        raise UsageError(
            f'images of shape {view.shape} seem to have their channels last: give layout="nhwc", '
            'or layout="nchw" if they have not'
        )
    return view, axes
