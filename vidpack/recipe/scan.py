"""A scan's recipe: the thresholds that decide which shots are dropped."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from vidpack.recipe.options import Kind, option, options_of, parse_options, require, to_float
from vidpack.recipe.picture import PictureFormat
from vidpack.recipe.recipe import RECIPE_OPTIONS, BaseRecipe, Recipe
from vidpack.recipe.reduced import reducing_recipe
from vidpack.recipe.segment import Box

SHOTS = "Which shots"
REASONS = "black", "still", "duplicate", "short"
"""Why a shot may be dropped, in order of precedence."""
_THUMBNAIL_SIDE = 48


def _threshold(value: Any) -> float:
    require(to_float(value) >= 0)
    return to_float(value)


def _reasons(value: Any) -> tuple[str, ...]:
    words = value.split(",") if isinstance(value, str) else value
    names = {str(word).strip().lower() for word in words}
    require(names == {"none"} or names <= set(REASONS))
    return tuple(reason for reason in REASONS if reason in names)


@dataclass(frozen=True, eq=False)
class ScanRecipe(BaseRecipe):
    """No stored measure depends on the thresholds, so a later run may change them."""

    row_name: ClassVar[str] = "record"
    command: ClassVar[str] = "scan"

    min_motion: float = option(
        0.1,
        Kind(_threshold, "a number, 0 or more", "LEVELS"),
        SHOTS,
        "A shot whose motion is lower is still.",
    )
    min_seconds: float = option(
        1.0,
        Kind(_threshold, "a number of seconds, 0 or more", "SECONDS"),
        SHOTS,
        "A shot that lasts less is short.",
    )
    drop: tuple[str, ...] = option(
        REASONS,
        Kind(_reasons, f"none, or some of {','.join(REASONS)}", "REASON,..."),
        SHOTS,
        "The reasons for which a shot is dropped, or none.",
    )
    split: str | None = field(default=None, metadata={"option": RECIPE_OPTIONS["split"]})

    dtype = "uint8"
    # To the sampler, every frame is a window of its own.
    sample, clips, seq, stride, hop, crops = "window", "all", 1, 1, None, 1
    fps, short, seed, clip_rule, fps_rule, snap = None, "pad", 0, "default", "thin", None

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> "ScanRecipe":
        """Lays each mapping of options over the ones before it."""
        parsed = (parse_options(SCAN_OPTIONS, layer) for layer in layers)
        return cls(**{name: value for layer in parsed for name, value in layer.items()})

    def __iter__(self) -> Iterator[str]:
        return iter(SCAN_OPTIONS)

    def __getitem__(self, name: str) -> Any:
        return (",".join(self.drop) or "none") if name == "drop" else super().__getitem__(name)

    def for_picture(self, picture: PictureFormat, box: Box | None = None) -> Recipe:
        """Its size is the one at which a thumbnail of the picture is shown."""
        return reducing_recipe(picture, _THUMBNAIL_SIDE)


SCAN_OPTIONS = options_of(ScanRecipe)
