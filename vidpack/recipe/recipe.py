"""What the recipes of all commands have in common, and the recipe of clips."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from typing import Any, ClassVar, Self, TypeVar

from vidpack.recipe.fields import SHAPES, RecipeFields
from vidpack.recipe.norms import Statistics
from vidpack.recipe.options import (
    options_of,
)
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.segment import Box
from vidpack.recipe.shapes import (
    Shape,
    Size,
    native_size,
    nearest_bucket,
    shown_size,
    spell_shapes,
)

T = TypeVar("T")

_ALWAYS_SHOWN = ("seq", "sample", "size", "fit", "norm", "layout", "dtype")


class BaseRecipe(Mapping[str, Any]):
    """The options that decide what a command stores, as a mapping of their stored values.

    The attributes from `seq` on are all that sampling reads. A command either offers each one as
    an option or fixes its value.
    """

    command: ClassVar[str]
    row_name: ClassVar[str]
    """What messages call one stored row."""
    takes_keyframes: ClassVar[bool] = True
    """Whether the command's output has a place for the boxes of AVA's keyframes."""

    dtype: str
    """The type of the frames that the transform makes."""
    split: str | None
    seq: int
    sample: str
    clips: int | str
    stride: int
    hop: int | None
    fps: Fraction | None
    short: str
    seed: int
    crops: int
    clip_rule: str
    fps_rule: str
    snap: Fraction | None
    lengths: tuple[int, ...] | str = ()
    """The buckets of length, in rising order, or "auto". If set, `seq` is the greatest length."""
    min_frames: int = 1
    max_frames: int = 1
    deinterlace: bool = False

    @property
    def has_buckets(self) -> bool:
        return False

    def for_length(self, seq: int) -> "BaseRecipe":
        """The recipe of the segments whose clips have this length."""
        return self

    def size_for(self, picture: PictureFormat, box: Box | None = None) -> Size:
        """The height and width of the frame that is made from such a picture, or a box in it."""
        return self.for_picture(picture, box).size

    @abstractmethod
    def for_picture(self, picture: PictureFormat, box: Box | None = None) -> "Recipe":
        """The recipe that transforms such a picture. Its `size` is `size_for(picture, box)`."""

    def main_options(self) -> dict[str, Any]:
        """The options to show in a summary, which are enough to get this recipe again."""
        return dict(self)

    @classmethod
    def narrow(cls, recipe: "BaseRecipe") -> Self:
        """Gives the recipe its exact type, in code that only ever works with this kind."""
        assert isinstance(recipe, cls)
        return recipe

    def __getitem__(self, name: str) -> Any:
        if name not in iter(self):
            raise KeyError(name)
        value = getattr(self, name)
        if isinstance(value, Fraction):
            decimal = int(value) if value.denominator == 1 else float(value)
            return decimal if Fraction(str(decimal)) == value else str(value)
        return list(value) if isinstance(value, tuple) else value

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, BaseRecipe) else super().__eq__(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))


@dataclass(frozen=True, eq=False)
class Recipe(RecipeFields, BaseRecipe):
    """How a dataset's tensors are made. Get one from a dataset or a report.

    Each option is an attribute. A recipe is also a read-only mapping of the values as they are
    stored, so `vidpack.convert(folder, **dataset.recipe)` makes a matching dataset.
    """

    row_name: ClassVar[str] = "clip"
    command: ClassVar[str] = "convert"

    lengths: tuple[int, ...] | str = ()
    sizes: tuple[Size, ...] | str = ()
    """The buckets of size, or "native". If set, `size` only gives the largest frames' area."""

    @property
    def has_one_shape(self) -> bool:
        return not (self.lengths or self.sizes)

    @property
    def has_buckets(self) -> bool:
        return any(each and isinstance(each, tuple) for each in (self.lengths, self.sizes))

    def bucket_of(self, shape: Shape) -> int:
        """A number that is equal for the clips that may share a loader's batch."""
        height, width = shape.size if isinstance(self.sizes, tuple) else (0, 0)
        return (shape.seq if isinstance(self.lengths, tuple) else 0) << 32 | height << 16 | width

    def for_shape(self, shape: Shape) -> "Recipe":
        if self.has_one_shape and shape == (self.seq, self.size):
            return self
        return replace(self.for_length(shape.seq), size=shape.size, sizes=())

    def by_shape(
        self, items: Sequence[T], shape_of: Callable[[T], Shape]
    ) -> list[tuple["Recipe", Sequence[T]]]:
        """Each run of items of one shape, with its recipe. It asks for shapes only if it must."""
        if self.has_one_shape:
            return [(self, items)]
        return [(self.for_shape(shape), list(run)) for shape, run in groupby(items, shape_of)]

    def for_length(self, seq: int) -> "Recipe":
        if not self.lengths:
            return self
        # Under "auto", fps only decides the length, and must not resample the video as well.
        fps = self.fps if isinstance(self.lengths, tuple) else None
        return replace(self, seq=seq, lengths=(), fps=fps)

    def size_for(self, picture: PictureFormat, box: Box | None = None) -> Size:
        if not self.sizes:
            return self.size
        shown = shown_size(picture, box, self.box_margin, self.sar)
        if isinstance(self.sizes, tuple):
            return nearest_bucket(self.sizes, shown)
        frames = self.seq if self.pixels_per == "clip" else None
        return native_size(shown, self.patch, self.min_pixels, self.max_pixels, frames)

    def for_picture(self, picture: PictureFormat, box: Box | None = None) -> "Recipe":
        size = self.size_for(picture, box)
        return self if size == self.size and not self.sizes else replace(self, size=size, sizes=())

    def main_options(self) -> dict[str, Any]:
        usual = vars(Recipe()) | dict(Recipe())
        shown = {name for name in self if name in _ALWAYS_SHOWN or self[name] != usual[name]}
        statistics = set(Statistics._fields)
        shown = shown - statistics if self.norm else shown | statistics
        if self.affine:
            shown.remove("fit")
        return {name: value for name, value in self.items() if name in shown}

    def __iter__(self) -> Iterator[str]:
        return iter(ONE_SHAPE_OPTIONS if self.has_one_shape else RECIPE_OPTIONS)

    def __getitem__(self, name: str) -> Any:
        several = self.lengths if name == "seq" else self.sizes if name == "size" else ()
        return spell_shapes(several) if several else super().__getitem__(name)


RECIPE_OPTIONS = options_of(Recipe)
ONE_SHAPE_OPTIONS = {name: each for name, each in RECIPE_OPTIONS.items() if each.group != SHAPES}


def channel_count(recipe: Recipe) -> int:
    return 1 if recipe.channels == "gray" else 3


def clip_shape(recipe: Recipe) -> tuple[int, ...]:
    sides = {"c": channel_count(recipe), "t": recipe.seq, "h": recipe.size[0], "w": recipe.size[1]}
    return tuple(sides[axis] for axis in recipe.layout)


def frame_shape(recipe: Recipe) -> tuple[int, ...]:
    """A clip's shape without its time axis."""
    shape, time = clip_shape(recipe), recipe.layout.index("t")
    return shape[:time] + shape[time + 1 :]


def clip_bytes(recipe: Recipe) -> int:
    return math.prod(clip_shape(recipe)) * {"float32": 4, "float16": 2, "uint8": 1}[recipe.dtype]
