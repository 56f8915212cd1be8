"""The recipe of `vidpack cut`: a clip's recipe with an encoder's quality in place of values."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

from vidpack.errors import UsageError
from vidpack.recipe.fields import PIXELS, VALUES
from vidpack.recipe.options import MAX_SIDE, Option, flag, option, options_of, parse_options, whole
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.recipe import RECIPE_OPTIONS, Recipe
from vidpack.recipe.resolve import resolve_recipe
from vidpack.recipe.segment import Box
from vidpack.recipe.shapes import NATIVE, Shape, Size, shown_size

_OF_TENSORS = {name for name, each in RECIPE_OPTIONS.items() if each.group == VALUES} - {"matrix"}
_FOR_THE_ENCODER = {"channels": "yuv", "layout": "tchw", "dtype": "uint8"}
_DEFAULTS = {"fit": "crop", "short": "skip", "deinterlace": True}
# Options that only have an effect beside another.
_NEEDS = {"seq": ("sample", "clips", "hop", "short"), "size": ("resize", "crops", "affine", "fit")}
_DISPLACES = {"short_side": ("size", *_NEEDS["size"]), "size": ("short_side",)}
_OWN = "short_side", "crf"
_USUAL_FRAMES, _USUAL_SHORT_SIDE, _USUAL_ASPECT = 150, 720, 16 / 9
# Measured on real footage at 456x256 and a CRF of 17. It halves with every 6 more.
_BYTES_A_PIXEL = 0.07


@dataclass(frozen=True, eq=False, repr=False)
class CutRecipe(Recipe):
    """How cut videos are made."""

    command: ClassVar[str] = "cut"
    takes_keyframes: ClassVar[bool] = False

    short_side: int | None = option(
        None, whole(2, "N", MAX_SIDE), PIXELS, "In place of --size, shrink to this short side."
    )
    crf: int = option(17, whole(1, "Q", 51), PIXELS, "H.264's quality; lower is finer and larger.")

    is_whole: bool = False
    """No `seq` was given. Each frame is then sampled as a clip, and the output joins them."""
    keeps_aspect: bool = False
    """No `size` was given, so frames have their picture's own, or that of `short_side`."""

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> "CutRecipe":
        """Lays each mapping of options over the ones before it. A preset's values are left out."""
        parsed: list[dict[str, Any]] = []
        for layer in layers:
            own = parse_options(CUT_OPTIONS, _without(layer, _OF_TENSORS))
            if "short_side" in own and "size" in own:
                raise UsageError("--short-side and --size both set the size: give one of them")
            displaced = [
                name for rival, names in _DISPLACES.items() if rival in own for name in names
            ]
            parsed = [*(_without(earlier, displaced) for earlier in parsed), own]
        given = {name: value for layer in parsed for name, value in layer.items()}
        shared = (_without(layer, _OWN) for layer in parsed)
        clip = resolve_recipe(_DEFAULTS | {"seq": 1, "dtype": "uint8"}, *shared)
        own = {name: given[name] for name in _OWN if name in given}
        own |= {"is_whole": "seq" not in given, "keeps_aspect": "size" not in given}
        recipe = cls(**dict[str, Any](vars(clip) | _FOR_THE_ENCODER | own))
        if fault := next(recipe._faults(), None):
            raise UsageError(fault)
        return recipe

    def _faults(self) -> Iterator[str]:
        for needed, names in _NEEDS.items():
            for name in names if self[needed] is None else ():
                if getattr(self, name) != getattr(_USUAL, name):
                    yield f"{flag(name)} needs {flag(needed)}: give that too, or drop it"
        sizes = [(self.patch,)] if self.sizes == NATIVE else self.sizes or [self.size]
        if any(int(side) % 2 for size in sizes for side in size):
            name = "patch" if self.sizes == NATIVE else "size"
            yield f"an H.264 file needs even sides: give {flag(name)} even numbers"

    def size_for(self, picture: PictureFormat, box: Box | None = None) -> Size:
        if not self.keeps_aspect:
            return super().size_for(picture, box)
        shown = shown_size(picture, box, self.box_margin, self.sar)
        scale = min(Fraction(self.short_side or MAX_SIDE, min(shown)), Fraction(1))
        if picture.original:
            scale = min(scale, Fraction(picture.height, shown_size(picture)[0]))
        height, width = (min(round(side * scale / 2), side // 2) * 2 or 2 for side in shown)
        return height, width

    def for_shape(self, shape: Shape) -> Recipe:
        return replace(CutRecipe.narrow(super().for_shape(shape)), keeps_aspect=False)

    def for_picture(self, picture: PictureFormat, box: Box | None = None) -> Recipe:
        recipe = self.for_shape(Shape(self.seq, self.size_for(picture, box)))
        shown = shown_size(picture, box, self.box_margin, self.sar)
        is_odd = {own - made for own, made in zip(shown, recipe.size, strict=True)} in ({0, 1}, {1})
        # Scaling by one pixel would blur the whole picture, so an odd side is cropped instead.
        is_cropped = is_odd and recipe.fit == "crop" and not recipe.resize
        return replace(recipe, resize=shown) if is_cropped else recipe

    def bytes_for(self, pixels: float) -> float:
        """The likely size of a file with this many pixels in all its frames."""
        return float(pixels * _BYTES_A_PIXEL * 2 ** ((CutRecipe.crf - self.crf) / 6))

    @property
    def usual_pixels(self) -> float:
        """A guess at the pixels in all the frames of a file."""
        area = (self.short_side or _USUAL_SHORT_SIDE) ** 2 * _USUAL_ASPECT
        area = area if self.keeps_aspect else self.size[0] * self.size[1]
        return area * (_USUAL_FRAMES if self.is_whole else self.seq)

    def main_options(self) -> dict[str, Any]:
        usual = vars(_USUAL) | dict(_USUAL)
        return {
            name: value for name, value in self.items() if value != usual[name] or name == "crf"
        }

    def __iter__(self) -> Iterator[str]:
        shared = (name for name in super().__iter__() if name in CUT_OPTIONS)
        return iter([*shared, *_OWN])

    def __getitem__(self, name: str) -> Any:
        is_unset = {"seq": self.is_whole, "size": self.keeps_aspect}.get(name)
        return None if is_unset else super().__getitem__(name)

    def __repr__(self) -> str:
        return f"CutRecipe({', '.join(f'{n}={v!r}' for n, v in self.main_options().items())})"


def _without(options: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _reworded(name: str, help: str) -> dict[str, Option]:
    return {name: replace(RECIPE_OPTIONS[name], help=help)}


CUT_OPTIONS = (
    _without(options_of(CutRecipe), _OF_TENSORS)
    | _reworded("seq", "Frames in a file; 33,81 takes the longest that fits. By default, all.")
    | _reworded(
        "size", "Frame size; 480x832,832x480 takes the nearest aspect. By default, its own."
    )
)
_USUAL = CutRecipe(**dict[str, Any](_DEFAULTS), is_whole=True, keeps_aspect=True)
CUT_DEFAULTS = _DEFAULTS | {"seq": None, "size": None}
