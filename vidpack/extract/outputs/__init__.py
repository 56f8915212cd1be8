"""What a command makes of its videos. A new command adds an `Output` to the table below."""

from typing import Any

from vidpack.extract.outputs.base import Output as Output
from vidpack.extract.outputs.clips import ClipOutput as ClipOutput
from vidpack.extract.outputs.frames import FrameOutput as FrameOutput
from vidpack.extract.outputs.records import RecordOutput as RecordOutput
from vidpack.extract.outputs.videos import VideoOutput as VideoOutput
from vidpack.recipe.recipe import BaseRecipe

OUTPUTS: dict[str, type[Output[Any]]] = {
    "convert": ClipOutput,
    "cache": FrameOutput,
    "cut": VideoOutput,
    "scan": RecordOutput,
}


def output_for(recipe: BaseRecipe) -> Output[Any]:
    return OUTPUTS[recipe.command](recipe)
