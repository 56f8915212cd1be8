"""What the recipes of all commands have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar, Self

from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.segment import Box
from vidpack.recipe.shapes import Size

if TYPE_CHECKING:
    from vidpack.recipe.recipe import Recipe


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
