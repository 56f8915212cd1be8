"""UCF101: `Class/video.avi 1` counted from 1, or the path alone in the test lists."""

import re

from vidpack.sources.labels.class_files import classes_beside
from vidpack.sources.labels.class_ids import class_number, numbering_from
from vidpack.sources.labels.lists import Line, Lines
from vidpack.sources.labels.rows import Listing, Place, Row, fault, shown
from vidpack.sources.labels.text import TextFile

CLASSES = 101

_LIST_NAME = re.compile(r"(train|test)list[0-9]+", re.IGNORECASE)
_VIDEO_NAME = re.compile(r"(?:.*[/\\])?v_(\w+)_g[0-9]{2}_c[0-9]{2}(\.\w+)?")
_IF_ZERO_BASED = "give --labels-format list if the numbers count from 0"


def recognizes(file: TextFile, found: Lines) -> bool:
    """mmaction2 lists the same videos counted from 0, so a 0 anywhere rules UCF101 out."""
    has_list_name = bool(_LIST_NAME.search(file.path.name))
    return all(
        (_VIDEO_NAME.fullmatch(line.name) or (has_list_name and _folder(line.name)))
        and len(line.fields) <= 1
        and all((class_number(field) or 0) > 0 for field in line.fields)
        for line in found.lines
    )


def read(file: TextFile, found: Lines) -> Listing:
    beside = classes_beside(file.path, "classInd.txt", "ucf101_classInd.txt")
    rows = []
    numbered: dict[tuple[int, str], Place] = {}
    for line in found.lines:
        name = _class_of(file, line)
        rows.append(Row(line.number, line.name, (name,)))
        if line.fields:
            numbered.setdefault((_class_id(file, line), name), line.number)
    for (number, name), place in numbered.items():
        if beside and [known.casefold() for known in beside[number:][:1]] != [name.casefold()]:
            cause = f"{shown(name)} is not class {number + 1} in the classInd.txt beside the list"
            raise fault(file.path, place, f"{cause}; correct it, or {_IF_ZERO_BASED}")
    numbering = beside or numbering_from(file.path, numbered)
    if not numbering:
        # The published numbers follow the names without regard to case.
        names = sorted({row.labels[0] for row in rows}, key=str.casefold)
        numbering = names if len(names) == CLASSES else []
    warnings = list(found.warnings)
    if not numbering:
        warnings.append(
            f"{file.path} has neither class numbers nor all {CLASSES} classes, so its ids may "
            "differ from the training list's; put classInd.txt beside it"
        )
    return Listing(rows, numbering, other_names=_without_folder, warnings=warnings)


def _folder(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0].rpartition("/")[2].strip(".")


def _class_of(file: TextFile, line: Line) -> str:
    # The folder comes first: HandstandPushups holds v_HandStandPushups_*.
    if folder := _folder(line.name):
        return folder
    if video := _VIDEO_NAME.fullmatch(line.name):
        return video[1]
    cause = f"{shown(line.name)} has no class folder; write it like 'Archery/{line.name}'"
    raise fault(file.path, line.number, cause)


def _class_id(file: TextFile, line: Line) -> int:
    number = class_number(line.fields[0])
    if len(line.fields) > 1 or number is None or number < 1:
        cause = f"{shown(' '.join(line.fields))} is not one class number counted from 1"
        raise fault(file.path, line.number, f"{cause}; {_IF_ZERO_BASED}")
    return number - 1


def _without_folder(name: str) -> tuple[str, ...]:
    """For videos unpacked into one folder. Only published names are unique without their class."""
    video = name.replace("\\", "/").rpartition("/")[2]
    return (video,) if _VIDEO_NAME.fullmatch(video) else ()
