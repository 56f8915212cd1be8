"""The readers of lists, which have a line for each video and no header."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import replace

from vidpack.errors import UsageError
from vidpack.labels.cells import labels_of, name_of, with_vectors_as_ids
from vidpack.labels.classes import class_number, numbering_from
from vidpack.labels.label_file import NUMBERS, LabelFile, Line
from vidpack.labels.names import VIDEO_SUFFIX, composed, loose_name, splits_named_in
from vidpack.labels.rows import Annotations, Doubt, LabelRow, LineOrKey, fault, shown
from vidpack.labels.situation import UndecidedError
from vidpack.labels.splits import HELD_OUT, is_training, training_twin
from vidpack.paths import absolute
from vidpack.storage import Location

_WHOLE_NUMBER = re.compile(r"-?[0-9]+(\.0+)?")
_ADD_A_HEADER = "add a header such as 'path,label,start,end', or give --column path=1 and so on"
_FEWEST_USUAL_FRAMES = 10

_UCF101_CLASS_FILES = ("classInd.txt", "ucf101_classInd.txt")
_UCF101_VIDEO = re.compile(r"(?:.*[/\\])?v_(\w+)_g[0-9]{2}_c[0-9]{2}(\.\w+)?")
_UCF101_LIST = re.compile(r"(train|test)list[0-9]+")
_UCF101_CLASSES = 101
_IF_ZERO_BASED = "give --labels-format list if the numbers count from 0"

_HMDB51_LIST = re.compile(r"([^.].*)_test_split([1-3])\.txt", re.IGNORECASE)
_HMDB51_VIDEO = re.compile(r"[^/\\]*_[a-z]_[cn]m_np[0-9]+_[a-z]{2}_(goo|med|bad)_[0-9]+(\.avi)?")
_HMDB51_PARTS = {"0": "unused", "1": "train", "2": "test"}
_HMDB51_NAMING = "named like 'golf_test_split1.txt'"

_JESTER_FILE = re.compile(r"(jester-v1|something-something-v1)-(?!labels)\w+\.csv")
_JESTER_ROW = re.compile(r"[0-9]+(;[^;]*)?")
_AVA_ROW = re.compile(r"[^,]+,[0-9.]+(,[01]?\.?[0-9]*){4},(-1|[0-9]*)(,[0-9.]*)?")
_RAWFRAMES_ROW = re.compile(r"(.+?)((?:\s+-?[0-9]+)+)")


def read_list(file: LabelFile) -> Annotations:
    """Lines of `path label [label ...]`, as mmaction2, VideoMAE and SlowFast use."""
    if not file.options.labels_format:
        _refuse_lookalikes(file)
    rows, is_spaced = [], file.separator == " "
    for number, name, fields in file.lines:
        try:
            rows.append(LabelRow(number, name_of(name), _list_labels(fields, is_spaced)))
        except UsageError as error:
            raise fault(file.path, number, error) from None
    if is_spaced:
        _doubt_short_lines(file, rows)
    return with_vectors_as_ids(file.path, rows, file.warnings)


def _list_labels(fields: list[str], is_spaced: bool) -> tuple[str, ...]:
    if len(fields) == 1:
        is_numeric = is_spaced and bool(NUMBERS.fullmatch(fields[0]))
        return labels_of(fields[0], commas_separate=is_numeric)
    if is_spaced and not all(_WHOLE_NUMBER.fullmatch(field.rstrip(",")) for field in fields):
        raise UsageError(f"{shown(' '.join(fields))} is not a list of labels; {_ADD_A_HEADER}")
    return tuple(label for field in fields for label in labels_of(field.rstrip(",")))


def _doubt_short_lines(file: LabelFile, rows: Sequence[LabelRow]) -> None:
    """A list has no empty cell to show that a label was left out on purpose."""
    if 0 < len(bare := [row for row in rows if not row.labels]) < len(rows):
        cause = "the line has no label, though others do; add it, or write -1 for none"
        file.warnings.append(Doubt(fault(file.path, bare[0].place, cause)))


def _refuse_lookalikes(file: LabelFile) -> None:
    """Other formats have the shape of a list, and would be misread as one."""
    lines, (number, text) = file.lines, file.text.head[0]
    if _AVA_ROW.fullmatch(text):
        mend = "and --time-offset 900 as well if the videos are the usual cuts from minute 15 to 30"
        raise fault(file.path, number, f"this is AVA's format; give --labels-format ava, {mend}")
    if text.startswith(("item {", "label {")):
        raise fault(file.path, number, "this is a list of classes; give it as --classes")
    if all(_HMDB51_VIDEO.fullmatch(x.name) and " ".join(x.fields) in _HMDB51_PARTS for x in lines):
        cause = f"{file.path} looks like an HMDB51 list, which must be {_HMDB51_NAMING}"
        raise UsageError(f"{cause}; rename it, or give --labels-format list if these are labels")
    if not (several := next((line for line in lines if len(line.fields) > 1), None)):
        return
    are_whole = all(re.fullmatch(r"-?[0-9]{1,9}", field) for x in lines for field in x.fields)
    mend, rows = _ADD_A_HEADER, [[*map(int, x.fields)] if are_whole else [] for x in lines]
    if file.separator != " ":
        doubt = f"there is no header to say what the {len(several.fields) + 1} columns hold"
    elif not VIDEO_SUFFIX.search(several.name):
        doubt = "this may be a list of frame folders ('folder frame-count label'), not of videos"
        mend = f"give --labels-format rawframes or rawframes-offset if it is, or {mend}"
    elif all(len(row) == 3 and min(row) >= 0 and row[1] < row[2] for row in rows):
        doubt = "every line may be 'path label start end'"
    elif all(len(row) > 1 for row in rows) and _could_count_frames(rows):
        doubt = "every line may be 'path frame-count label'"
    else:
        return
    mend += ", or give --labels-format list if all that follows a path is labels"
    raise fault(file.path, several.number, f"{doubt}; {mend}")


def _could_count_frames(rows: list[list[int]]) -> bool:
    if statistics.median(row[0] for row in rows) < _FEWEST_USUAL_FRAMES:
        return False
    starts_highest = [row[0] > max(row[1:]) for row in rows]
    if any(len(row) > 2 for row in rows):
        return all(starts_highest)
    # Pairs that all ascend, some from a small number, are sorted labels.
    return any(starts_highest) or min(rows)[0] >= _FEWEST_USUAL_FRAMES


def is_ucf101(file: LabelFile) -> bool:
    """mmaction2 lists the same videos counted from 0, so the numbers must plainly count from 1."""
    name = _UCF101_LIST.search(file.path.name.lower())
    if not all(
        (_UCF101_VIDEO.fullmatch(line.name) or (name and _class_folder(line.name)))
        and len(line.fields) <= 1
        and all((class_number(field) or 0) > 0 for field in line.fields)
        for line in file.lines
    ):
        return False
    numbered = {(number + 1, label) for number, label in _ucf101_numbers(file)}

    def fit(classes: Sequence[str], first: int) -> bool:
        names = dict(enumerate(map(loose_name, classes), first))
        return all(names.get(number) == loose_name(label) for number, label in numbered)

    pinned = file.situation.pinned.names if file.situation.pinned else ()
    beside = file.classes_beside(*_UCF101_CLASS_FILES)
    for first in (1, 0):
        if fit(pinned, first) or fit(beside, first):
            return first == 1
    # If a class file disagrees with the list, `read_ucf101` names the line.
    if beside or numbered & {(1, "ApplyEyeMakeup"), (_UCF101_CLASSES, "YoYo")}:
        return True
    # A training list has every class, so it would hold a 0, unless a folder was left out of it.
    folders = {composed(_class_folder(path)) for path in file.videos.paths} - {""}
    if name and name[1] == "train" and not fit(sorted(folders, key=str.casefold), 0):
        return True
    # A dataset that was made by counting from 1 keeps its ids.
    if not numbered.isdisjoint(enumerate(map(composed, file.situation.known), 1)):
        return True
    cause = f"{file.path} has no class 0, and nothing shows whether its numbers count from 0 or 1"
    mend = "give --labels-format ucf101 if they count from 1, or --labels-format list if from 0"
    file.warnings.append(Doubt(f"{cause}; {mend}"))
    return False


def read_ucf101(file: LabelFile) -> Annotations:
    """Lines of `Class/video.avi 1`, counted from 1, or the path alone in the test lists."""
    beside = file.classes_beside(*_UCF101_CLASS_FILES)
    rows = [LabelRow(x.number, x.name, (_ucf101_class(file, x),)) for x in file.lines]
    numbered = _ucf101_numbers(file)
    for (number, name), place in numbered.items():
        if beside and [known.casefold() for known in beside[number:][:1]] != [name.casefold()]:
            cause = f"{shown(name)} is not class {number + 1} in the classInd.txt beside the list"
            raise fault(file.path, place, f"{cause}; correct it, or {_IF_ZERO_BASED}")
    numbering = beside or numbering_from(file.path, numbered)
    if not numbering and len(names := {row.labels[0] for row in rows}) == _UCF101_CLASSES:
        # The published numbers follow the names without regard to case.
        numbering = sorted(names, key=str.casefold)
    if not numbering:
        _require_training_ids(file)
    return Annotations(rows, numbering, other_names=_without_folder)


def _require_training_ids(file: LabelFile) -> None:
    """Sorting the names of a list that lacks some classes gives other ids than training has."""
    situation = file.situation
    if situation.pinned or is_training(file.path.name):
        return
    try:
        if training_twin(absolute(file.path)):
            return
    except UsageError:
        pass  # Several training lists settle it no better than none.
    text = (
        f"{file.path} has no class numbers, so its ids may differ from the training list's; put "
        "classInd.txt beside it or give that as --classes, or give the training dataset as --like"
    )
    if not situation.known and set(HELD_OUT).intersection(splits_named_in(file.path.name)):
        raise UndecidedError(text)
    file.warnings.append(text)


def _class_folder(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[0].rpartition("/")[2].strip(".")


def _ucf101_class(file: LabelFile, line: Line) -> str:
    # The folder's spelling comes first: HandstandPushups holds v_HandStandPushups_*.
    if folder := _class_folder(line.name):
        return composed(folder)
    if video := _UCF101_VIDEO.fullmatch(line.name):
        return composed(video[1])
    cause = f"{shown(line.name)} has no class folder; write it like 'Archery/{line.name}'"
    raise fault(file.path, line.number, cause)


def _ucf101_numbers(file: LabelFile) -> dict[tuple[int, str], LineOrKey]:
    """Each pair of an id, counted from 0, and a class name, with the first line that has it."""
    numbered: dict[tuple[int, str], LineOrKey] = {}
    for line in (line for line in file.lines if line.fields):
        if (number := class_number(text := " ".join(line.fields)) or 0) < 1:
            cause = f"{shown(text)} is not one class number counted from 1"
            raise fault(file.path, line.number, f"{cause}; {_IF_ZERO_BASED}")
        numbered.setdefault((number - 1, _ucf101_class(file, line)), line.number)
    return numbered


def _without_folder(name: str) -> tuple[str, ...]:
    """Videos may be unpacked into one folder. Only the published names are unique there."""
    video = name.replace("\\", "/").rpartition("/")[2]
    return (video,) if _UCF101_VIDEO.fullmatch(video) else ()


def is_hmdb51(file: LabelFile) -> bool:
    return file.path.is_dir() or bool(_HMDB51_LIST.fullmatch(file.path.name))


def read_hmdb51(file: LabelFile) -> Annotations:
    """There is a list for each class and each of three splits. Its lines say train or test.

    --split is train or test, followed by 1, 2 or 3 unless the lowest that is there is meant.
    """
    path, split, lists = file.path, file.situation.split, _lists_by_number(file.path)
    suffix = split[-1] if split and split[-1].isdecimal() else ""
    if (number := suffix or min(lists)) not in lists:
        mend = f"give --split train{min(lists)} or test{min(lists)}, or the folder of all lists"
        raise UsageError(f"{path} has no *_test_split{number}.txt; {mend}")
    if len(lists) > 1 and not suffix:
        cause = f"{path} holds {len(lists)} splits and split {number} was used"
        file.warnings.append(f"{cause}; --split train{max(lists)} picks another")
    rows = []
    for label, own in lists[number].items():
        for line in replace(file, path=own).lines:
            if (tag := " ".join(line.fields)) not in _HMDB51_PARTS:
                cause = f"{shown(tag)} follows the name; give 1 (train), 2 (test) or 0 (unused)"
                raise fault(own, line.number, cause)
            place = line.number if own == path else f"{own.name}, line {line.number}"
            name, part = f"{label}/{line.name}", _HMDB51_PARTS[tag] + suffix
            rows.append(LabelRow(place, name, (composed(label),), part))
    return Annotations(rows, other_names=lambda name: (name.partition("/")[2],))


def _lists_by_number(path: Location) -> dict[str, dict[str, Location]]:
    try:
        files = sorted(path.iterdir(), key=str) if path.is_dir() else [path]
    except OSError as error:
        raise UsageError(f"{path} can't be read ({error.strerror}); check the path") from error
    lists: dict[str, dict[str, Location]] = {}
    for file in files:
        if name := _HMDB51_LIST.fullmatch(file.name):
            lists.setdefault(name[2], {})[name[1]] = file
    if not lists:
        cause = f"{path} is neither an HMDB51 list {_HMDB51_NAMING} nor a folder of them"
        raise UsageError(f"{cause}; give --labels one of those, or another label file")
    return lists


def read_rawframes(file: LabelFile, *, has_offset: bool = False) -> Annotations:
    """mmaction2's `folder [offset] total label ...`, in which offset and total count images."""
    form = "folder offset total label" if has_offset else "folder total label"
    rows = []
    for number, line in file.text.lines():
        match = _RAWFRAMES_ROW.fullmatch(line)
        numbers = ["0"] * (not has_offset) + (match[2].split() if match else [])
        if not match or len(numbers) < 2 or int(numbers[0]) < 0 or int(numbers[1]) < 1:
            cause = f"{shown(line)} is not '{form}', with a total of 1 or more"
            raise fault(file.path, number, f"{cause}; correct it, or --labels-format")
        offset, total, *labels = numbers
        first, stop = int(offset) or None, int(offset) + int(total)
        row = LabelRow(number, match[1], tuple(labels), start_frame=first, end_frame=stop)
        rows.append(row._replace(is_counted=True))
    _doubt_short_lines(file, rows)
    return Annotations(rows)


def is_jester(file: LabelFile) -> bool:
    is_named = _JESTER_FILE.fullmatch(file.path.name)
    return bool(is_named) and all(_JESTER_ROW.fullmatch(line) for _, line in file.text.head)


def read_jester(file: LabelFile) -> Annotations:
    """Lines of `id;label`, or the id alone in the test list. Something-Something v1 is alike."""
    rows = []
    for number, line in file.text.lines():
        name, _, label = map(str.strip, line.partition(";"))
        rows.append(LabelRow(number, name, (composed(label),) if label else ()))
    classes = file.path.with_name(f"{file.path.stem.rpartition('-')[0]}-labels.csv")
    if not classes.is_file():
        file.warnings.append(f"{classes} is missing, so class ids follow the sorted names")
        return Annotations(rows)
    lines = replace(file, path=classes).text.lines()
    return Annotations(rows, [composed(line) for _, line in lines])
