"""Any row of any input, made on the CPU in the caller's thread, for map-style datasets."""

import itertools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vidpack.errors import UsageError, VideoError
from vidpack.load.batch import Row
from vidpack.load.buffer import BatchBuffer, SeparateClips, StackedClips
from vidpack.load.choice import Choice
from vidpack.load.epochs import MOST_SPARES
from vidpack.load.feeds.feed import Filler
from vidpack.load.feeds.mixed import Inputs, open_inputs
from vidpack.load.request import Augments, LoadRequest, parsed
from vidpack.load.rows import Rows
from vidpack.recipe.draws import Draws
from vidpack.recipe.options import SWITCH
from vidpack.recipe.recipe import Recipe
from vidpack.run.inputs import collector_paused


class _Fillers(threading.local):
    """Each thread's fillers, which keep their scratch memory from one row to the next."""

    def __init__(self) -> None:
        self.by_recipe: dict[Recipe, Filler] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fillers, ()


def _new_clips(rows: int, clip: tuple[int, ...], dtype: DTypeLike) -> StackedClips:
    return StackedClips(np.empty((rows, *clip), dtype))


class RowReader:
    """It keeps no thread or process, so it can be pickled, forked and shared between threads."""

    def __init__(
        self,
        inputs: Inputs,
        options: Mapping[str, Any],
        augment: Augments = None,
        views: int | None = None,
        same_frames: bool = False,
        one_per_video: bool = False,
    ) -> None:
        if options.get("device") not in (None, "auto", "cpu"):
            raise UsageError("a Dataset makes its clips on the CPU: drop device, or use the loader")
        request = LoadRequest.of({**options, "device": "cpu"}, augment, views, same_frames)
        one_per_video = parsed("one_per_video", SWITCH, one_per_video)
        with collector_paused():
            self._feed = feed = open_inputs(inputs, request)
            self._choice = Choice(feed.catalogue(), one_per_video=one_per_video)
        request.require_rows(len(self._choice))
        self.recipe, self.classes, self.augments = feed.recipe, feed.classes, feed.augments
        self.rows, self.request, self._fillers = Rows(feed), request, _Fillers()

    def __len__(self) -> int:
        return len(self._choice)

    def read(
        self, index: int, seed: int | None, recipe: Recipe | None = None
    ) -> tuple[Sequence[NDArray[Any]], list[Row], Draws]:
        """The row's views, as a loader's fillers make them in the epoch whose number is `seed`.

        Another video takes the place of one that fails. A seed of None is for validation, which
        must count no video twice: it gives the draws of epoch 0, and raises VideoError instead.
        `recipe` may differ from the reader's as that of `Work.open_filler` may.
        """
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no row {index} in a dataset of {len(self)} rows")
        recipe, fillers = recipe or self.recipe, self._fillers.by_recipe
        if not (filler := fillers.get(recipe)):
            filler = fillers[recipe] = self._feed.open_local_filler(recipe)
        draws = self.request.draws(self.recipe.seed, seed or 0, self.augments)
        wanted = self._choice.picks(draws, np.array([index % len(self)]), np.zeros(1, np.int64))
        buffer = BatchBuffer(len(wanted))
        buffer.attach(clips := SeparateClips(_new_clips, {}))
        spares = () if seed is None else self._choice.spares(draws, wanted[0])
        for picks in itertools.chain([wanted], itertools.islice(spares, MOST_SPARES)):
            if rows := filler.fill(picks, draws, buffer, 0):
                return clips.filled(len(rows)), rows, draws
        path = self._choice.catalogue.paths[wanted[0].video]
        raise VideoError(f"{path} has failed, and the vidpack logger says why: mend or exclude it")
