"""Decides which videos are converted, and with which labels and segments."""

from collections.abc import Sequence
from pathlib import Path

from vidpack.errors import UsageError
from vidpack.sources.labels.class_map import ClassMap
from vidpack.sources.labels.folders import label_by_folder
from vidpack.sources.labels.result import Labelling

__all__ = ["LABEL_FORMATS", "ClassMap", "Labelling", "label_videos", "read_class_file"]

LABEL_FORMATS: tuple[str, ...] = (
    "table",
    "list",
    "kinetics",
    "kinetics-untrimmed",
    "ucf101",
    "hmdb51",
    "ssv2",
    "epic-verb",
    "epic-noun",
    "epic-action",
    "activitynet",
    "activitynet-video",
    "charades",
    "charades-video",
)


def label_videos(
    paths: Sequence[str],
    *,
    root: Path,
    labels: Path | None = None,
    labels_format: str | None = None,
    split: str | None = None,
    pinned_classes: ClassMap | None = None,
    known_classes: Sequence[str] = (),
) -> Labelling:
    """Labels the videos at `paths`, relative to `root`, from a label file or by their folders.

    `pinned_classes` are the only classes allowed, by id. `known_classes` are those of the dataset
    that is being updated, and keep their ids.
    """
    if labels_format is not None and labels_format not in LABEL_FORMATS:
        raise UsageError(
            f"there is no label format {labels_format!r}; give one of {', '.join(LABEL_FORMATS)}"
        )
    if labels is None:
        if labels_format is not None:
            raise UsageError("--labels-format describes a label file; give one with --labels")
        return label_by_folder(paths, root, split, pinned_classes, known_classes)

    # The readers load NumPy, which `vidpack --help` should not wait for.
    from vidpack.sources.labels.assembly import label_from_file

    return label_from_file(paths, root, labels, labels_format, split, pinned_classes, known_classes)


def read_class_file(path: Path) -> ClassMap:
    from vidpack.sources.labels.class_files import read_classes

    return read_classes(path)
