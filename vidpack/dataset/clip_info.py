"""What a caller is told about each clip. Datasets and all the loaders build it here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vidpack.recipe.affine import Matrix, compose
from vidpack.recipe.boxes import Boxes, on_edges, placed_boxes
from vidpack.recipe.extra import BOXES


class VideoFacts(NamedTuple):
    """What a clip's metadata says of its video, or of its segment. None stands for unknown."""

    first: int
    frames: int
    fps: float | None
    height: int | None = None
    width: int | None = None


Described = VideoFacts | Callable[[], VideoFacts]
"""Most callers never ask, so a fast loader leaves the work until then."""


@dataclass(frozen=True, eq=False)
class ClipInfo:
    """Where one clip came from."""

    path: str
    """The video, relative to the input folder."""
    label: int | NDArray[np.uint8]
    """The class id, -1 for none, or the multi-hot vector of multi-label data."""
    view: tuple[int, int, int]
    """The segment, clip and crop number within the video."""
    frames: NDArray[np.int64]
    times: NDArray[np.float64]
    affine: NDArray[np.float32]
    """For each frame, the 2x3 matrix from the upright picture to the tensor."""
    extra: dict[str, Any] = field(default_factory=dict)
    """The values that `keep` carried to it, by name."""
    boxes: NDArray[np.float32] | None = None
    """With AVA's labels, (n, 4) x1 y1 x2 y2 in the tensor's pixels, at step `seq // 2`."""
    box_labels: NDArray[np.uint8] | None = None
    """The (n, classes) multi-hot actions of those boxes."""
    source: str | None = None
    """The name of its input, if the loader has several."""
    _video: Described | None = field(default=None, repr=False)

    @property
    def metadata(self) -> dict[str, Any]:
        """The fields of transformers' `VideoMetadata`. A segment counts as a video of its own."""
        assert self._video
        first, frames, fps, height, width = self._video() if callable(self._video) else self._video
        return {
            "fps": fps,
            "duration": fps and frames / fps,
            "total_num_frames": frames,
            "width": width,
            "height": height,
            "frames_indices": (self.frames - first).tolist(),
        }

    @property
    def flipped(self) -> bool:
        """Whether the clip is a mirror image of its video."""
        (a, b, _), (c, d, _) = self.affine[0].tolist()
        return bool(a * d < b * c)


class ClipFacts(NamedTuple):
    """The part of a `ClipInfo` that sampling and rendering decide."""

    view: tuple[int, int, int]
    frames: NDArray[np.int64]
    times: NDArray[np.float64]
    affine: NDArray[np.float32]
    box_affine: NDArray[np.float32] | None = None
    """If the clip has AVA's boxes, the matrix that takes them to the tensor."""
    video: Described | None = None


def moved_infos(
    infos: Sequence[ClipInfo], matrices: Matrix, size: tuple[int, int]
) -> Iterator[ClipInfo]:
    """The infos of equally long clips that their matrices have moved into tensors of `size`."""
    before = np.array([info.affine for info in infos], np.float64)
    affines = compose(matrices[:, None], before).astype(np.float32)
    for info, matrix, affine in zip(infos, matrices, affines, strict=True):
        changes: dict[str, Any] = {"affine": affine}
        if info.boxes is not None and info.box_labels is not None:
            boxes = Boxes(info.boxes, info.box_labels).moved(on_edges(matrix), size)
            changes["boxes"], changes["box_labels"] = boxes
        yield ClipInfo(**vars(info) | changes)


def clip_info(
    path: str,
    class_ids: Sequence[int],
    extra: dict[str, Any],
    facts: ClipFacts,
    *,
    size: tuple[int, int],
    classes: int,
    multi_label: bool,
) -> ClipInfo:
    """`class_ids` and `extra` are those of the clip's segment. The result takes `extra` over."""
    label: int | NDArray[np.uint8] = class_ids[0] if class_ids else -1
    if multi_label:
        label = np.zeros(classes, np.uint8)
        label[list(class_ids)] = 1
    view, frames, times, affine, to_tensor, video = facts
    if to_tensor is None:
        return ClipInfo(path, label, view, frames, times, affine, extra, _video=video)
    boxes = placed_boxes(extra.pop(BOXES), class_ids, classes, to_tensor, size)
    return ClipInfo(path, label, view, frames, times, affine, extra, *boxes, _video=video)
