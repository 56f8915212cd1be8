"""Trains a small 3D network to tell the sample videos' motions apart. Needs torch.

    python examples/train.py

The clips are stored once, as uint8 and a little larger than the network's input. Each batch then
gets its random crops and flips, and is normalized, by one call of vidpack.ops.pack_clips, on the
GPU if there is one.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import vidpack
from vidpack import ops
from vidpack.samples import make_samples

STORED, INPUT = 40, 32
BATCH = 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_dataset(folder: Path, per_class: int, seed: int, **options):
    make_samples(folder, per_class=per_class, seed=seed)
    out = folder.with_suffix(".zarr")
    vidpack.convert(
        folder,
        out,
        seq=8,
        stride=2,
        size=STORED,
        fit="crop",
        dtype="uint8",
        layout="thwc",
        **options,
    )
    return vidpack.open(out, normalize=False)


def crop_matrices(count: int, random: np.random.Generator | None) -> np.ndarray:
    """Random crops, half of them mirrored; or with no `random`, the centre crop."""
    slack = STORED - INPUT
    matrices = np.tile(np.eye(2, 3), (count, 1, 1))
    matrices[:, :, 2] = -(random.integers(0, slack + 1, (count, 2)) if random else slack // 2)
    if random:
        mirrored = random.random(count) < 0.5
        matrices[mirrored, 0] = [0, 0, INPUT - 1] - matrices[mirrored, 0]
    return matrices


def as_input(frames: torch.Tensor, recipe, random=None) -> torch.Tensor:
    return ops.pack_clips(
        frames.to(DEVICE),
        matrices=crop_matrices(len(frames), random),
        size=(INPUT, INPUT),
        mean=255 * np.array(recipe.mean),
        scale=1 / (255 * np.array(recipe.std)),
    )


def network(classes: int) -> nn.Module:
    def block(inputs, outputs, stride):
        return nn.Conv3d(inputs, outputs, 3, stride, 1), nn.BatchNorm3d(outputs), nn.ReLU()

    return nn.Sequential(
        *block(3, 16, (1, 2, 2)),
        *block(16, 32, 2),
        *block(32, 32, 2),
        nn.AdaptiveMaxPool3d(1),
        nn.Flatten(),
        nn.Linear(32, classes),
    )


def train(dataset, epochs: int) -> nn.Module:
    model, random = network(len(dataset.classes)).to(DEVICE), np.random.default_rng(0)
    loader = DataLoader(dataset, BATCH, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(loader))
    for epoch in range(1, epochs + 1):
        total = 0.0
        for frames, labels in loader:
            scores = model(as_input(frames, dataset.recipe, random))
            loss = nn.functional.cross_entropy(scores, labels.to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)
    return model.eval()


@torch.no_grad()
def accuracy(model: nn.Module, dataset) -> float:
    right = 0
    for frames, labels in DataLoader(dataset, BATCH):
        guesses = model(as_input(frames, dataset.recipe)).argmax(dim=1)
        right += int((guesses.cpu() == labels).sum())
    return right / len(dataset)


def main() -> None:
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the network is too small to share out, and cores may be busy
    with tempfile.TemporaryDirectory() as scratch:
        training = make_dataset(Path(scratch, "train"), per_class=16, seed=1, hop=8)
        # Taking the classes from the first dataset keeps the ids in step.
        held_out = make_dataset(
            Path(scratch, "val"), per_class=8, seed=2, classes=Path(scratch, "train.zarr")
        )
        print(f"{len(training)} training clips of {', '.join(training.classes)} balls", flush=True)
        score, chance = accuracy(train(training, epochs=8), held_out), 1 / len(training.classes)
        print(f"accuracy {score:.1%} on {len(held_out)} held-out clips; chance is {chance:.0%}")


if __name__ == "__main__":
    main()
