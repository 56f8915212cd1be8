"""Decides which videos are converted, and with which labels and segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vidpack.errors import UsageError
from vidpack.recipe.segment import Segment

LABEL_FORMATS: tuple[str, ...] = ("table",)


@dataclass(frozen=True)
class Labelling:
    format: str
    classes: list[str]
    segments: dict[str, tuple[Segment, ...]]
    multi_label: bool
    missing: list[str]
    unlisted: list[str]
    warnings: list[str]


def label_videos(
    paths: Sequence[str],
    *,
    root: Path,
    labels: Path | None = None,
    labels_format: str | None = None,
    split: str | None = None,
    pinned_classes: Sequence[str] | None = None,
    known_classes: Sequence[str] = (),
) -> Labelling:
    if labels is not None:
        raise UsageError("label files can't be read yet")
    if split is not None:
        paths = [path for path in paths if path.startswith(f"{split}/")]
    skip = 0 if split is None else len(split) + 1
    names = [path[skip:].rpartition("/")[0].rpartition("/")[2] for path in paths]
    classes = list(pinned_classes or known_classes)
    classes += sorted(set(names) - {"", *classes})
    whole = {name: (Segment((index,)),) for index, name in enumerate(classes)} | {"": (Segment(),)}
    segments = {path: whole[name] for path, name in zip(paths, names, strict=True)}
    return Labelling("folders", classes, segments, False, [], [], [])


def read_class_file(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").splitlines()
