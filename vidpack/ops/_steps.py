"""What an op asks of a back end."""

from dataclasses import dataclass

from vidpack.ops._view import View


@dataclass(frozen=True, slots=True)
class Colors:
    """From source channels to output channels.

    With equal counts, channels are kept. Otherwise one is gray, three are colours, and a fourth
    is alpha, which is 255 where the source has none.
    """

    source_channels: int
    channels: int
    swap: bool = False  # red and blue trade places; before gray, the source is BGR
    mean: tuple[float, ...] = ()  # for each output channel; empty leaves the values as they are
    scale: tuple[float, ...] = ()

    @property
    def makes_gray(self) -> bool:
        return self.channels == 1 and self.source_channels > 1


@dataclass(frozen=True, slots=True)
class Warp:
    matrices: View  # arranged as (clip, frame, 1, 2, 3), beside the images
    inverse: bool  # the matrices already map output to source
    bilinear: bool
    fill: tuple[float, ...]  # for each source channel
