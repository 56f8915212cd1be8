"""Without a label file, a video's class is the name of the folder it lies in."""

from collections.abc import Collection, Sequence
from pathlib import Path

from vidpack.errors import UsageError
from vidpack.recipe.segment import Segment
from vidpack.sources.labels.class_ids import ClassIds
from vidpack.sources.labels.class_map import ClassMap
from vidpack.sources.labels.result import Labelling
from vidpack.sources.labels.rows import some
from vidpack.sources.labels.splits import STANDARD_SPLITS, split_key


def label_by_folder(
    paths: Sequence[str],
    root: Path,
    split: str | None,
    pinned: ClassMap | None,
    known: Sequence[str],
) -> Labelling:
    parents = [path.rpartition("/")[0] for path in paths]
    folders = set(parents)
    tops = sorted({folder.partition("/")[0] for folder in folders} - {""})
    top = "" if split is None else _top_folder(root, tops, split)
    class_of = _classes_under(top, folders)
    names = set(class_of.values()) - {""}
    ids = ClassIds(names, pinned=pinned, known=known, numbers_are_ids=False)

    whole_video: dict[str, tuple[Segment, ...]] = {}
    for folder, name in class_of.items():
        try:
            whole_video[folder] = (Segment(ids.ids_of([name] if name else [])),)
        except UsageError as error:
            raise UsageError(f"{root / folder}: {error}") from None
    segments = {
        path: whole_video[parent]
        for path, parent in zip(paths, parents, strict=True)
        if parent in whole_video
    }

    warnings = []
    splits = [name for name in tops if split_key(name) in STANDARD_SPLITS]
    if split is None and len(splits) > 1:
        warnings.append(
            f"{root} holds the splits {some(splits)}, which this run mixes; "
            f"give --split {splits[0]} to convert one"
        )
    if split is not None and pinned is None:
        warnings += _absent_class_warnings(top, splits, folders, ids.classes)
    if pinned is None and names and all(name.isdecimal() for name in names):
        warnings += _numbered_folder_warnings(ids.classes)
    return Labelling("folders", ids.classes, segments, False, [], [], warnings)


def _top_folder(root: Path, tops: list[str], split: str) -> str:
    if split in tops:
        return split
    alike = [top for top in tops if split_key(top) == split_key(split)]
    if len(alike) == 1:
        return alike[0]
    mend = f"give one of {some(alike or tops)}" if tops else "leave --split out"
    raise UsageError(f"{root} has no top folder {split!r} with videos in it; {mend}")


def _classes_under(top: str, folders: Collection[str]) -> dict[str, str]:
    """Each folder's class. The top folder itself, or INPUT if that is "", has none."""
    return {
        folder: "" if folder == top else folder.rpartition("/")[2]
        for folder in sorted(folders)
        if not top or folder.partition("/")[0] == top
    }


def _absent_class_warnings(
    top: str, splits: list[str], folders: Collection[str], classes: list[str]
) -> list[str]:
    elsewhere = {name for other in splits for name in _classes_under(other, folders).values()}
    absent = sorted(elsewhere - {"", *classes})
    if not absent or not classes:
        return []
    return [
        f"{top}/ lacks {some(absent)}, which another split has, so their class ids may disagree; "
        "give both the same --classes"
    ]


def _numbered_folder_warnings(classes: list[str]) -> list[str]:
    for number, name in enumerate(classes):
        if name.isdecimal() and int(name) != number:
            return [
                f"class ids follow the sorted folder names, so folder {name!r} is class {number}; "
                "give --classes to choose the order"
            ]
    return []
