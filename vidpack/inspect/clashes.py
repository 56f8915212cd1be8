"""`inspect --against` for two datasets: the class ids and recipe options that disagree."""

from typing import Any

from vidpack.dataset.schema import Header
from vidpack.labels.classes import ids_by_name
from vidpack.labels.names import composed
from vidpack.recipe.resolve import differing_options


def class_clashes(ours: Header, theirs: Header) -> list[dict[str, Any]]:
    """One class list may be longer than the other, unless both are multi-label."""
    lists = ours.classes, theirs.classes
    ids = [ids_by_name(classes) for classes in lists]
    clashes = []
    for number in range(max(map(len, lists))):
        names = [classes[number] if number < len(classes) else None for classes in lists]
        # A class whose name is only its id agrees with any name.
        named = {composed(name) for name in names if name and name != str(number)}
        has_moved = any(
            name and other.get(composed(name), number) != number
            for name, other in zip(names, reversed(ids), strict=True)
        )
        widens = None in names and ours.multi_label and theirs.multi_label
        if len(named) > 1 or (has_moved and names[0] != names[1]) or widens:
            clashes.append({"id": number, "name": names[0], "other_name": names[1]})
    return clashes


def recipe_clashes(ours: Header, theirs: Header) -> dict[str, Any]:
    """Recipes are compared only if the same command made both."""
    clashes = {}
    if ours.recipe.command == theirs.recipe.command:
        names = (name for name in differing_options(ours.recipe, theirs.recipe) if name != "split")
        clashes = {name: [ours.recipe.get(name), theirs.recipe.get(name)] for name in names}
    if ours.multi_label != theirs.multi_label:
        clashes["multi_label"] = [ours.multi_label, theirs.multi_label]
    return clashes
