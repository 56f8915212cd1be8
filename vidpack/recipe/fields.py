"""The options that decide the tensors, each with its default, its parser and its help."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from vidpack.recipe import affine as matrices
from vidpack.recipe.norms import NORMS, Triple
from vidpack.recipe.options import (
    SIDES,
    SWITCH,
    TEXT,
    Kind,
    choice,
    option,
    require,
    to_float,
    to_floats,
    to_int,
    triple,
    whole,
)
from vidpack.recipe.shapes import (
    LENGTHS,
    SIZES,
)

FRAMES, PIXELS, VALUES, LABELS = "Which frames", "Which pixels", "Which values", "Which labels"
RULES, SHAPES = "Framework rules", "Each video's own shape"
MODEL_RULES = ("qwen2_vl", "qwen3_vl", "smolvlm")
_CLIP_RULES = ("default", "torchvision", "transformers", "pyslowfast", "tao", *MODEL_RULES)
LAYOUTS = ("cthw", "tchw", "thwc")


def _clip_count(value: Any) -> int | str:
    return "all" if str(value).lower() == "all" else to_int(value, 1)


def _exact(value: Any, *, may_be_zero: bool = False) -> Fraction:
    require(0 <= to_float(value) <= 1e6 and (may_be_zero or to_float(value) > 0))
    return Fraction(str(value))


def _crop_count(value: Any) -> int:
    require(to_int(value, 1) in (1, 3, 5, 10))
    return int(value)


def _matrix(value: Any) -> tuple[float, ...]:
    a, b, c, d, e, f = numbers = to_floats(value)
    matrices.invert([[a, b, c], [d, e, f]])
    return numbers


def _margin(value: Any) -> float:
    require(0 <= to_float(value) <= 100)
    return to_float(value)


@dataclass(frozen=True, eq=False)
class RecipeFields:
    """The declared part of a `Recipe`."""

    seq: int = option(16, LENGTHS, FRAMES, "Frames in a clip.")
    sample: str = option(
        "window",
        choice("window", "uniform", "random"),
        FRAMES,
        "Runs of frames, frames spread over the whole video, or runs that start at random.",
    )
    clips: int | str = option(
        "all",
        Kind(_clip_count, "a whole number, 1 or more, or all", "K|all"),
        FRAMES,
        "Clips from each video; 1 for uniform and random sampling.",
    )
    stride: int = option(1, whole(1, "S"), FRAMES, "Step between a clip's frames.")
    hop: int | None = option(
        None, whole(1, "H"), FRAMES, "Step between windows; seq times stride if left out."
    )
    fps: Fraction | None = option(
        None,
        Kind(_exact, "a rate above 0, such as 15, 7.5 or 30000/1001", "F"),
        FRAMES,
        "Resample to this frame rate first.",
    )
    short: str = option(
        "pad",
        choice("pad", "loop", "skip"),
        FRAMES,
        "For a video shorter than a clip: repeat its last frame, start again, or give no clip.",
    )
    seed: int = option(
        0,
        Kind(lambda value: to_int(value, 0, 2**64), "a whole number, 0 or more", "N"),
        FRAMES,
        "Seed of random sampling.",
    )

    size: tuple[int, int] = option((224, 224), SIZES, PIXELS, "Output size.")
    fit: str = option(
        "letterbox",
        choice("letterbox", "crop", "stretch"),
        PIXELS,
        "Keep the whole picture inside a border, cut off what overhangs, or distort it.",
    )
    resize: int | tuple[int, int] | None = option(
        None, SIDES, PIXELS, "Short side, or size, to scale to before the cut. Implies --fit crop."
    )
    crops: int = option(
        1,
        Kind(_crop_count, "1, 3, 5 or 10", "1|3|5|10"),
        PIXELS,
        "Crops of each clip. Implies --fit crop.",
    )
    fill: Triple = option(
        (0.0, 0.0, 0.0),
        triple("numbers from 0 to 255", lambda value: 0 <= value <= 255),
        PIXELS,
        "Border colour, 0 to 255.",
    )
    interp: str = option(
        "bilinear",
        choice("bilinear", "bicubic", "lanczos", "nearest"),
        PIXELS,
        "Resampling filter.",
    )
    antialias: bool = option(True, SWITCH, PIXELS, "Widen the filter when shrinking.")
    flip: bool = option(False, SWITCH, PIXELS, "Mirror left to right.")
    rotate: float = option(
        0.0,
        Kind(to_float, "an angle in degrees", "DEG"),
        PIXELS,
        "Turn anticlockwise about the output's centre.",
    )
    affine: tuple[float, ...] | None = option(
        None,
        Kind(_matrix, "six numbers a,b,c,d,e,f that form an invertible matrix", "a,b,c,d,e,f"),
        PIXELS,
        "A picture-to-output matrix, as cv2.warpAffine takes it, in place of --fit.",
    )
    sar: str = option(
        "display",
        choice("display", "ignore"),
        PIXELS,
        "Honour non-square pixels and the container's crop, or ignore both as frameworks do.",
    )

    norm: str | None = option("imagenet", choice(*NORMS), VALUES, "A named mean and std.")
    mean: Triple = option(
        NORMS["imagenet"].mean,
        triple("numbers", lambda value: True),
        VALUES,
        "R,G,B means: in 0..1 units with --std, in 0..255 units with --scale.",
    )
    std: Triple | None = option(
        NORMS["imagenet"].std,
        triple("numbers above 0", lambda value: value > 0),
        VALUES,
        "Gives (x/255 - mean) / std.",
    )
    scale: Triple | None = option(
        None,
        triple("numbers other than 0", lambda value: value != 0),
        VALUES,
        "Gives (x - mean) * scale, as in DeepStream and TensorRT configs.",
    )
    channels: str = option(
        "rgb", choice("rgb", "bgr", "gray", aliases={"grey": "gray"}), VALUES, "Channel order."
    )
    layout: str = option(
        "cthw",
        choice(*LAYOUTS, aliases={name.replace("t", "s"): name for name in LAYOUTS}),
        VALUES,
        "Axis order of a clip; cthw is RRR..GGG..BBB.",
    )
    dtype: str = option(
        "float32",
        choice("float32", "float16", "uint8"),
        VALUES,
        "Stored type. uint8 is normalized on reading.",
    )
    matrix: str = option(
        "auto",
        choice("auto", "bt601", "bt709", "bt2020"),
        VALUES,
        "YUV matrix; auto follows the stream's tag, and BT.601 without one.",
    )
    hdr: str = option(
        "tonemap", choice("tonemap", "keep"), VALUES, "Map PQ and HLG to SDR, or keep the codes."
    )

    split: str | None = option(
        None, TEXT, LABELS, "Only this split of the label file or of INPUT; all takes every one."
    )
    box_margin: float = option(
        0.0,
        Kind(_margin, "a share of the box from 0 up, such as 0.1", "SHARE"),
        LABELS,
        "Grow each side of a label file's box by this share of its width or height.",
    )

    clip_rule: str = option(
        "default",
        replace(choice(*_CLIP_RULES), metavar="NAME"),
        RULES,
        f"Whose formula picks the frames of a fixed number of clips: {', '.join(_CLIP_RULES)}.",
    )
    fps_rule: str = option(
        "time",
        choice("time", "index", "thin"),
        RULES,
        "Resample by timestamp, by frame number as torchvision does, or with no frame twice.",
    )
    side_rounding: str = option(
        "floor",
        choice("floor", "half-up"),
        RULES,
        "How the long side is rounded when scaling for a crop.",
    )
    crop_rounding: str = option(
        "floor",
        choice("floor", "half-even", "ceil"),
        RULES,
        "How the offset of a centre crop is rounded.",
    )
    crop_order: str = option(
        "default",
        choice("default", "mmaction2"),
        RULES,
        "Whose order and offsets the 3, 5 or 10 crops follow.",
    )

    snap: Fraction | None = option(
        None,
        Kind(partial(_exact, may_be_zero=True), "a number of seconds, such as 5 or 0.5", "SECONDS"),
        FRAMES,
        "With --sample uniform, take a keyframe instead if one is this near. Fast on long videos.",
    )

    deinterlace: bool = option(
        False, SWITCH, PIXELS, "Deinterlace the frames that are marked as interlaced."
    )

    min_frames: int = option(1, whole(1), SHAPES, "With --seq auto, the fewest frames.")
    max_frames: int = option(256, whole(1), SHAPES, "With --seq auto, the most frames.")
    patch: int = option(
        2, whole(1, most=1024), SHAPES, "With --size native, sides are multiples of this."
    )
    min_pixels: int = option(1, whole(1), SHAPES, "With --size native, enlarge to this area.")
    max_pixels: int = option(
        1920 * 1080, whole(1), SHAPES, "With --size native, shrink to this area."
    )
    pixels_per: str = option(
        "frame", choice("frame", "clip"), SHAPES, "What --min-pixels and --max-pixels count."
    )
