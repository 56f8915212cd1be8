"""What is done to a clip after it has been rendered: changes to its pixels, and to its labels."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.dataset.clip_info import ClipInfo, moved_infos
from vidpack.load.batch import PendingBatch, Row
from vidpack.recipe.draws import Draws
from vidpack.recipe.pixel_draw import PixelDraw, draw_pixels
from vidpack.recipe.recipe import Recipe
from vidpack.recipe.shapes import Shape
from vidpack.transform.pixels.cpu import finish_clip
from vidpack.transform.pixels.target import ClipFormat, levels_recipe

Transform = Callable[[NDArray[np.uint8]], NDArray[np.uint8]]
"""Changes an RGB clip in the layout tchw, and may change its length and size."""


class Finisher:
    """It holds no memory and starts no thread, and any thread may use it."""

    def __init__(
        self,
        recipe: Recipe,
        classes: Sequence[str],
        draws: Draws,
        *,
        bfloat16: bool = False,
        transform: Transform | None = None,
    ) -> None:
        """NumPy and CuPy have no bfloat16, so such clips are uint16 arrays of its bits."""
        self._recipe, self._draws, self._transform = recipe, draws, transform
        augments = draws.augments
        self._flipped_ids = {
            each: each.flipped_ids(classes) for each in augments if each.flip_labels
        }
        self._options = [each.pixel_options for each in augments] or [{}]
        self.target = ClipFormat(recipe, "bfloat16" if bfloat16 else None)
        self.changes_pixels = bool(bfloat16 or transform or any(self._options))
        self.rendered = levels_recipe(recipe) if self.changes_pixels else recipe
        """The recipe that the fillers must render with."""

    def for_batch(self, batch: PendingBatch) -> "Finisher":
        """The finisher for the batch's epoch."""
        own = copy.copy(self)
        own._draws = batch.draws or self._draws
        return own

    def for_clip(self, rendered_shape: tuple[int, ...]) -> "Finisher":
        """The finisher for a clip that the fillers have rendered in this shape."""
        sides = dict(zip(self.rendered.layout, rendered_shape, strict=True))
        own, shape = copy.copy(self), Shape(sides["t"], (sides["h"], sides["w"]))
        own._recipe, own.rendered = (r.for_shape(shape) for r in (self._recipe, self.rendered))
        own.target = ClipFormat(own._recipe, self.target.dtype)
        return own

    def finish_clip(self, clip: NDArray[Any], row: Row) -> tuple[NDArray[Any], Row]:
        """Does everything to one clip, on the CPU."""
        if not self.changes_pixels:
            return clip, self.relabelled(row)
        return self.for_clip(clip.shape)._finish_clip(clip, row)

    def _finish_clip(self, clip: NDArray[Any], row: Row) -> tuple[NDArray[Any], Row]:
        draw, target = self.draw(row), self.target
        row = self.relabelled(*self.moved([row], [draw]))
        if self._transform:
            changed = np.empty(clip.shape, np.uint8)
            finish_clip(clip, draw._replace(erased=None), ClipFormat(self.rendered), changed)
            clip = self._transform(changed)
            seq, _, height, width = clip.shape
            recipe = dataclasses.replace(self._recipe, seq=seq, size=(height, width))
            target, draw = (
                ClipFormat(recipe, target.dtype),
                PixelDraw(erased=self.draw(row, recipe.size).erased),
            )
        finish_clip(clip, draw, target, out := np.empty(target.shape, target.stored_type))
        return out, row

    def draw(self, row: Row, size: tuple[int, int] | None = None) -> PixelDraw:
        if not (options := self._options[row.repeat % len(self._options)]):
            return PixelDraw()
        shares = self._draws.streams(row.info.path, row.info.view, row.repeat)
        return draw_pixels(shares, size or self.target.size, **options)

    def moved(self, rows: Sequence[Row], draws: Sequence[PixelDraw]) -> list[Row]:
        """Makes each row's `affine` and boxes follow its draw."""
        size, rows = self.target.size, list(rows)
        if places := [n for n, draw in enumerate(draws) if draw.moves_picture]:
            matrices = np.array([draws[n].matrix(size) for n in places])
            infos = moved_infos([rows[n].info for n in places], matrices, size)
            for n, info in zip(places, infos, strict=True):
                rows[n] = rows[n]._replace(info=info)
        return rows

    def relabelled(self, row: Row) -> Row:
        """Gives a mirrored clip the labels that `flip_labels` asks for."""
        if not (self._flipped_ids and row.info.flipped):
            return row
        augment = self._draws.augment_for(row.repeat)
        ids = augment and self._flipped_ids.get(augment)
        return row._replace(info=_with_swapped_labels(row.info, ids)) if ids else row


def _with_swapped_labels(info: ClipInfo, ids: dict[int, int]) -> ClipInfo:
    def swapped(multi_hot: NDArray[np.uint8]) -> NDArray[np.uint8]:
        result = multi_hot.copy()
        result[..., list(ids)] = multi_hot[..., list(ids.values())]
        return result

    label, box_labels = info.label, info.box_labels
    return dataclasses.replace(
        info,
        label=swapped(label) if isinstance(label, np.ndarray) else ids.get(label, label),
        box_labels=None if box_labels is None else swapped(box_labels),
    )
