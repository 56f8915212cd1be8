"""A cache's recipe, and how a video's picture is reduced to one of its frames."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from vidpack.recipe.colour import HLG, PQ
from vidpack.recipe.fields import FRAMES, PIXELS
from vidpack.recipe.options import MAX_SIDE, option, options_of, parse_options, whole
from vidpack.recipe.picture import ColourTags, Component, Crop, Original, PictureFormat, PixelLayout
from vidpack.recipe.recipe import RECIPE_OPTIONS, BaseRecipe, Recipe
from vidpack.recipe.segment import Box

JPEG_LAYOUT = PixelLayout("yuv", (Component(0), Component(1), Component(2)), 8, 0, 1, 1)
_JFIF_COLOUR = ColourTags(matrix=5, full_range=True)
# JPEG bytes a pixel at each quality, measured on real footage at 456x256.
_QUALITIES, _BYTES_A_PIXEL = (1, 50, 75, 85, 90, 95, 100), (0.03, 0.12, 0.19, 0.25, 0.31, 0.43, 0.9)
_USUAL_ASPECT, _PIXELS_A_HEADER = 16 / 9, 2000


@dataclass(frozen=True, eq=False, repr=False)
class CacheRecipe(BaseRecipe):
    """How a cache is made. It has no `size`, because each frame keeps its video's shape."""

    row_name: ClassVar[str] = "frame"
    command: ClassVar[str] = "cache"

    short_side: int = option(
        256, whole(1, "N", MAX_SIDE), PIXELS, "Shrink frames to this short side; never enlarge."
    )
    fps: Fraction | None = option(
        None, RECIPE_OPTIONS["fps"].kind, FRAMES, "Keep only the frames shown at this rate."
    )
    quality: int = option(90, whole(1, "Q", 100), PIXELS, "JPEG quality.")
    split: str | None = field(default=None, metadata={"option": RECIPE_OPTIONS["split"]})
    deinterlace: bool = field(default=False, metadata={"option": RECIPE_OPTIONS["deinterlace"]})

    dtype = "uint8"
    # To the sampler, every frame is a window of its own.
    sample, clips, seq, stride, hop, crops = "window", "all", 1, 1, None, 1
    short, seed, clip_rule, fps_rule, snap = "pad", 0, "default", "thin", None

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> "CacheRecipe":
        """Lays each mapping of options over the ones before it."""
        parsed = (parse_options(CACHE_OPTIONS, layer) for layer in layers)
        return cls(**{name: value for layer in parsed for name, value in layer.items()})

    def __iter__(self) -> Iterator[str]:
        return iter(CACHE_OPTIONS)

    def main_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if value is not False}

    def for_picture(self, picture: PictureFormat, box: Box | None = None) -> Recipe:
        return reducing_recipe(picture, self.short_side)

    def __repr__(self) -> str:
        """It is part of each cached video's stamp, so a new option must not show by default."""
        shown = (f"{name}={value!r}" for name, value in self.main_options().items())
        return f"CacheRecipe({', '.join(shown)})"


CACHE_OPTIONS = options_of(CacheRecipe)


def usual_jpeg_bytes(recipe: CacheRecipe) -> int:
    density = np.interp(recipe.quality, _QUALITIES, _BYTES_A_PIXEL)
    return round(density * (recipe.short_side**2 * _USUAL_ASPECT + _PIXELS_A_HEADER))


def jpeg_format(height: int, width: int, original: Original | None = None) -> PictureFormat:
    return PictureFormat(height, width, JPEG_LAYOUT, _JFIF_COLOUR, original=original)


@functools.lru_cache(maxsize=64)
def reducing_recipe(picture: PictureFormat, short_side: int) -> Recipe:
    """The recipe that makes the picture (height, width, 3) uint8 RGB: upright, square pixels, SDR.

    Its `size` keeps the picture's shape, and is never larger than what a player shows.
    """
    height, width = picture.cropped_size
    shown: tuple[Fraction, Fraction] = Fraction(height), width * picture.sample_aspect
    scale = min(short_side / min(shown), Fraction(1))
    rows, columns = (max(round(side * scale), 1) for side in shown)
    size = (columns, rows) if picture.orientation.transpose else (rows, columns)
    return Recipe(seq=1, size=size, fit="stretch", layout="thwc", dtype="uint8")


def original_of(picture: PictureFormat) -> Original:
    """The upright picture that this one is, or that it is a reduced copy of."""
    if picture.original:
        return picture.original
    is_plain_yuv = picture.layout.model == "yuv" and picture.colour.transfer not in (PQ, HLG)
    matrix = picture.colour.matrix if is_plain_yuv else None
    turn, aspect = picture.orientation, picture.sample_aspect
    top, bottom, left, right = picture.crop
    rows = (bottom, top) if turn.reverse_rows else (top, bottom)
    columns = (right, left) if turn.reverse_columns else (left, right)
    if turn.transpose:
        return Original(picture.width, picture.height, 1 / aspect, Crop(*columns, *rows), matrix)
    return Original(picture.height, picture.width, aspect, Crop(*rows, *columns), matrix)
