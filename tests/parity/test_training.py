import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import vidpack
from vidpack.samples import make_samples

TRAIN = Path(__file__).parents[2] / "examples" / "train.py"


@pytest.fixture(scope="module", params=["zarr", "npy"])
def dataset(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    make_samples(folder / "videos", per_class=1)
    options = {"size": 32, "dtype": "uint8", "format": request.param, "device": "cpu"}
    vidpack.convert(folder / "videos", folder / "data", workers=1, **options)
    return vidpack.open(folder / "data")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_loader_workers_give_each_clip_with_its_label(dataset, start):
    expected_clips, expected_labels = dataset[:]
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    loader = DataLoader(dataset, 5, sampler=order, num_workers=2, multiprocessing_context=start)
    clips, labels = (torch.cat(batches).numpy() for batches in zip(*loader, strict=True))
    assert clips.shape == (12, 3, 16, 32, 32)
    np.testing.assert_array_equal(clips, expected_clips[order], strict=True)
    np.testing.assert_array_equal(labels, expected_labels[order], strict=True)


def test_the_example_augments_by_exact_crops_and_flips():
    example, random = runpy.run_path(str(TRAIN)), np.random.default_rng(0)
    frames = random.integers(0, 256, (1, 2, 40, 40, 3), np.uint8)
    recipe = vidpack.Recipe(mean=(0, 0, 0), std=(1 / 255,) * 3)
    views = {
        frames[0, :, y : y + 32, x : x + 32][:, :, ::step].tobytes(): (y, x, step)
        for y in range(9)
        for x in range(9)
        for step in (1, -1)
    }
    batch = example["as_input"](torch.from_numpy(frames.repeat(32, 0)), recipe, random)
    seen = {views[clip.permute(1, 2, 3, 0).byte().cpu().numpy().tobytes()] for clip in batch}
    assert len(seen) > 20
    assert {step for _, _, step in seen} == {1, -1}


def test_the_example_learns_the_motions():
    result = subprocess.run([sys.executable, TRAIN], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = re.search(r"accuracy ([\d.]+)% on 96 held-out clips; chance is 25%", result.stdout)
    assert float(found[1]) >= 75
