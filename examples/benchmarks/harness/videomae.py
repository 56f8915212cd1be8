"""VideoMAE's fine-tuning recipe and model: a crop, a flip, RandAugment, normalizing and erasing.

The peers crop first, as vidpack does, which is less work than the authors' order.
"""

import gc
import itertools
import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.data.auto_augment import rand_augment_transform
from torchvision.transforms import v2

import vidpack.torch

from .feeders import BATCH, RATIO, SEQ, SIDE, STRIDE, Transform
from .peers.recipe import SCALE, SHIFT

_AREA = 0.08, 1.0
WHOLE = vidpack.Augment.preset("videomae")
PLAIN = vidpack.Augment(scale=_AREA, ratio=RATIO, flip=0.5)
_CLIPS = {"seq": SEQ, "stride": STRIDE, "size": SIDE, "sample": "random", "layout": "tchw"}
_WARM_STEPS, _TIMED_EPOCHS = 6, 2


def _loader(cache: Path, augment: vidpack.Augment, device: str, **options):
    shuffled = {"augment": augment, "shuffle": True, "drop_last": True}
    return vidpack.torch.loader(cache, BATCH, device=device, **shuffled, **_CLIPS, **options)


def vidpack_loader(cache: Path, augment: vidpack.Augment, device: str) -> Iterator[int]:
    loader = _loader(cache, augment, device)
    while True:
        for batch in loader:
            assert batch["pixel_values"].shape == (BATCH, SEQ, 3, SIDE, SIDE)
            yield BATCH


def vidpack_dataset(cache: Path) -> vidpack.torch.Dataset:
    return vidpack.torch.Dataset(cache, augment=WHOLE, **_CLIPS)


class _WithTorchvision:
    """timm applies two of its four layers on average. Tensors can't be warped bicubically."""

    def __init__(self, device: str) -> None:
        self._scale, self._shift = (torch.from_numpy(x[:, 0]).to(device) for x in (SCALE, SHIFT))
        self._erase = v2.RandomErasing(0.25, (0.02, 1 / 3), value="random", inplace=True)
        self._change = v2.RandAugment(2, 21, interpolation=v2.InterpolationMode.BILINEAR, fill=128)

    def __call__(self, clips: torch.Tensor) -> torch.Tensor:
        floats = torch.empty(clips.shape, device=clips.device)
        for clip, out in zip(clips, floats, strict=True):
            self._erase(out.copy_(self._change(clip)).mul_(self._scale).add_(self._shift))
        return floats


class _WithTimm(_WithTorchvision):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        settings = {"interpolation": Image.Resampling.BICUBIC}
        self._change_frame = rand_augment_transform(WHOLE.randaugment, settings)
        self._change = self._change_frames

    def _change_frames(self, clip: torch.Tensor) -> torch.Tensor:
        seed, frames = int(torch.randint(2**32, ())), []
        for frame in clip.permute(0, 2, 3, 1).contiguous().numpy():
            # timm draws for each image, so this is what gives all frames the same operations.
            random.seed(seed)
            np.random.seed(seed)
            frames.append(self._change_frame(Image.fromarray(frame)))
        return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


_CROP = v2.Compose([v2.RandomResizedCrop(SIDE, _AREA, RATIO), v2.RandomHorizontalFlip()])
TORCHVISION, TIMM = Transform(_CROP, _WithTorchvision), Transform(_CROP, _WithTimm)


def train(cache: Path, device: str) -> str:
    """Whole epochs from the loader, in turn with as many steps on one fixed batch."""
    from transformers import VideoMAEConfig, VideoMAEForVideoClassification

    loader = _loader(cache, WHOLE, device, dtype="bfloat16")
    with torch.device(device):
        model = VideoMAEForVideoClassification(VideoMAEConfig(num_labels=400))
        labels = torch.randint(400, (BATCH,))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def seconds_for(batches: Iterable[dict]) -> float:
        started = time.monotonic()
        for batch in batches:
            with torch.autocast(device, torch.bfloat16):
                loss = model(pixel_values=batch["pixel_values"], labels=labels).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
        return time.monotonic() - started

    # A first epoch starts the loader's processes and decoders.
    for batch in loader:
        fixed = {"pixel_values": batch["pixel_values"].clone()}
    seconds_for(itertools.repeat(fixed, _WARM_STEPS))
    # Otherwise the first full collection after the imports, a third of a second, lands in a turn.
    gc.collect()
    turns = [
        (seconds_for(loader), seconds_for(itertools.repeat(fixed, len(loader))))
        for _ in range(_TIMED_EPOCHS)
    ]
    fed, alone = len(loader) * BATCH / np.mean(turns, axis=0)
    return f"{fed:,.1f} clips a second, {fed / alone:.1%} of {alone:,.1f} on one fixed batch"
