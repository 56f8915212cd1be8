"""The output of `vidpack convert`: clips, as tensors of one shape."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vidpack.dataset.formats import DEFAULT_FORMAT
from vidpack.dataset.ledger import Entry
from vidpack.extract.outputs.base import Output
from vidpack.extract.shortfalls import Shortfall, shortfalls
from vidpack.recipe.recipe import Recipe, clip_shape
from vidpack.recipe.reduced import CacheRecipe
from vidpack.recipe.resolve import require_one_shape, resolve_recipe


class ClipOutput(Output[Recipe]):
    noun = "dataset"
    default_format = DEFAULT_FORMAT
    # NVDEC's workers only copy these rows to files, which leaves more cores to software.
    streams_a_core = 10

    @classmethod
    def resolve(cls, *layers: Mapping[str, Any]) -> Recipe:
        return require_one_shape(resolve_recipe(*layers))

    def shortfalls(self, cache: CacheRecipe, videos: Sequence[Entry]) -> Iterator[Shortfall]:
        return shortfalls(self.recipe, cache, videos)

    def describe_rows(self, count: int) -> str:
        shape = " x ".join(map(str, clip_shape(self.recipe)))
        return f"{count:,} of {shape} {self.recipe.dtype}"

    def ways_to_shrink(self) -> str:
        ways = ["--dtype uint8 (a quarter of float32)"] if self.recipe.dtype != "uint8" else []
        if self.recipe.clips != 1:
            ways.append("--clips 1 or --sample uniform (one clip a video)")
        return ", ".join([*ways, "a smaller --size or --seq", "or --compress zstd"])
