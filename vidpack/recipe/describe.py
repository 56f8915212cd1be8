"""Recipes and amounts in words."""

from collections.abc import Mapping
from typing import Any

from vidpack.recipe.options import flag
from vidpack.recipe.recipe import BaseRecipe


def spell(value: Any) -> str:
    """A value as it is typed on the command line."""
    if value is None:
        return "not set"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        if len(value) == 2:
            return f"{value[0]}x{value[1]}"
        return spell(value[0]) if len(set(value)) == 1 else ",".join(map(spell, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def as_flags(options: Mapping[str, Any]) -> str:
    return " ".join(
        flag(name if value else f"no_{name}")
        if isinstance(value, bool)
        else f"{flag(name)} {spell(value)}"
        for name, value in options.items()
        if value is not None
    )


def describe(recipe: BaseRecipe) -> str:
    """The flags that give this recipe."""
    return as_flags(recipe.main_options())


def size_in_words(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def shots_in_words(counts: Mapping[str, int]) -> str:
    """Spells `Report.shots`."""
    dropped = [
        f"{count:,} {reason}" for reason, count in counts.items() if count and reason != "kept"
    ]
    return f"{counts['kept']:,} kept" + (f"; dropped: {', '.join(dropped)}" if dropped else "")


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"
