"""Times vidpack.ops beside eager torch and a plain copy. Needs a GPU with 8 GB, CuPy and torch.

    python examples/benchmarks/ops.py

Torch gets its best chance: the fastest of several ways, with sampling grids made beforehand.
Every case moves several times what an L2 cache holds. Results that differ end the run.
"""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn.functional import grid_sample, interpolate

from vidpack import ops

DEVICE = "cuda"
ROUNDS, CALLS_A_ROUND = 5, 5
MEAN, SCALE = (123.675, 116.28, 103.53), (1 / 58.395, 1 / 57.12, 1 / 57.375)

Call = Callable[[], torch.Tensor]


@dataclass
class Case:
    name: str
    source: torch.Tensor
    ours: Call
    rivals: dict[str, Call]
    tolerance: float


def milliseconds(call: Call) -> float:
    times = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        call()  # keeps the GPU busy while the first timed call is queued
        start.record()
        for _ in range(CALLS_A_ROUND):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / CALLS_A_ROUND)
    return statistics.median(times)


def pixels(*shape: int, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    return torch.randint(0, 256, shape, dtype=torch.uint8, device=DEVICE).to(dtype)


def turns(count: int, source_size: tuple[int, int], size: tuple[int, int]) -> torch.Tensor:
    """Matrices that scale a picture to `size` and turn it by up to 15 degrees."""
    angles = np.radians(np.linspace(-15, 15, count))
    cos, sin = np.cos(angles), np.sin(angles)
    linear = np.moveaxis(np.array([[cos, sin], [-sin, cos]]), -1, 0) * size[0] / source_size[0]
    source_centre, centre = ((np.array(each[::-1]) - 1) / 2 for each in (source_size, size))
    return torch.from_numpy(np.dstack([linear, centre - linear @ source_centre])).to(DEVICE)


def samplers(
    matrices: torch.Tensor, source_size: tuple[int, int], size: tuple[int, int]
) -> dict[str, Callable[[torch.Tensor], torch.Tensor]]:
    """Torch's two warps: its own kernel, and cuDNN's, which it takes with aligned corners."""
    maps = ops.invert_affine(matrices)[:, None, None]
    y, x = (torch.arange(length, device=DEVICE) for length in size)
    positions = maps[..., 0] * x[:, None] + (maps[..., 1] * y[:, None, None] + maps[..., 2])
    lengths = torch.tensor(source_size[::-1], device=DEVICE)
    own_grid = ((2 * positions + 1) / lengths - 1).float().contiguous()
    aligned_grid = (2 * positions / (lengths - 1) - 1).float().contiguous()
    return {
        "grid_sample": partial(grid_sample, grid=own_grid, align_corners=False),
        "grid_sample (cuDNN)": partial(grid_sample, grid=aligned_grid, align_corners=True),
    }


def warp_float() -> Case:
    size = (720, 1280)
    images, matrices = pixels(48, 3, *size, dtype=torch.float32), turns(48, size, size)
    rivals = {name: partial(way, images) for name, way in samplers(matrices, size, size).items()}
    ours = partial(ops.warp_affine, images, matrices, size)
    return Case("warp_affine, float32 NCHW, 48 x 720p", images, ours, rivals, 0.2)


def warp_bytes() -> Case:
    size = (720, 1280)
    images, matrices = pixels(64, *size, 3), turns(64, size, size)

    def rival(sample: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        warped = sample(images.permute(0, 3, 1, 2).float()).round_()
        return torch.empty_like(images).copy_(warped.permute(0, 2, 3, 1))

    rivals = {name: partial(rival, way) for name, way in samplers(matrices, size, size).items()}
    ours = partial(ops.warp_affine, images, matrices, size, layout="nhwc")
    return Case("warp_affine, uint8 NHWC, 64 x 720p", images, ours, rivals, 1)


def normalizers(dtype: torch.dtype) -> dict[str, Callable[[torch.Tensor], torch.Tensor]]:
    """Ways from an (N, C, T, H, W) view to a dense, normalized tensor."""
    mean, scale = (torch.tensor(each, device=DEVICE).view(3, 1, 1, 1) for each in (MEAN, SCALE))
    offset, cast_mean, cast_scale = -mean * scale, mean.to(dtype), scale.to(dtype)

    def fused(view: torch.Tensor) -> torch.Tensor:
        out = torch.empty(view.shape, dtype=dtype, device=DEVICE)
        return torch.addcmul(offset, view, scale, out=out)

    def stepwise(view: torch.Tensor) -> torch.Tensor:
        out = torch.empty(view.shape, dtype=dtype, device=DEVICE)
        return out.copy_(view).sub_(cast_mean).mul_(cast_scale)

    return {"addcmul": fused, "copy, sub, mul": stepwise}


def pack(dtype: torch.dtype) -> Case:
    frames = pixels(96, 16, 224, 224, 3)
    planes = frames.permute(0, 4, 1, 2, 3)
    rivals = {name: partial(way, planes) for name, way in normalizers(dtype).items()}
    ours = partial(ops.pack_clips, frames, dtype=dtype, mean=MEAN, scale=SCALE)
    name = f"pack_clips, {type_name(dtype)} CTHW, 96 clips of 16 x 224 x 224"
    return Case(name, frames, ours, rivals, 1e-5 if dtype == torch.float32 else 1e-2)


def pack_warped() -> Case:
    source_size, size, counts = (256, 256), (224, 224), (64, 16)
    frames, matrices = pixels(*counts, *source_size, 3), turns(64 * 16, source_size, size)
    normalize = normalizers(torch.float32)["addcmul"]

    def rival(sample: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        warped = sample(frames.flatten(0, 1).permute(0, 3, 1, 2).float())
        return normalize(warped.unflatten(0, counts).transpose(1, 2))

    ways = samplers(matrices, source_size, size)
    rivals = {f"{name}, addcmul": partial(rival, way) for name, way in ways.items()}
    each = matrices.unflatten(0, counts)
    ours = partial(ops.pack_clips, frames, mean=MEAN, scale=SCALE, matrices=each, size=size)
    return Case("pack_clips with a warp, 64 clips, 256 to 224", frames, ours, rivals, 1e-3)


def upsample(dtype: torch.dtype) -> Case:
    images = pixels(32, 64, 240, 240, dtype=dtype)
    repeated = images[:, :, :, None, :, None].expand(-1, -1, -1, 2, -1, 2)
    rivals = {
        "interpolate": partial(interpolate, images, scale_factor=2),
        "expand, reshape": partial(repeated.reshape, 32, 64, 480, 480),
    }
    name = f"upsample_nearest by 2, {type_name(dtype)}, 32 x 64 x 240 x 240"
    return Case(name, images, partial(ops.upsample_nearest, images, 2), rivals, 0)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def largest_difference(first: torch.Tensor, second: torch.Tensor) -> float:
    pairs = zip(first.chunk(8), second.chunk(8), strict=True)
    return torch.stack([(a.float() - b.float()).abs_().max() for a, b in pairs]).max().item()


def table_row(case: Case, copy_rate: float) -> str:
    result = case.ours()
    for name, rival in case.rivals.items():
        difference = largest_difference(result, rival())
        if not difference <= case.tolerance:
            sys.exit(f"{case.name}: differs from torch's {name} by {difference}")
    gigabytes = (case.source.nbytes + result.nbytes) / 1e9
    del result
    ours = milliseconds(case.ours)
    theirs, way = min((milliseconds(rival), name) for name, rival in case.rivals.items())
    rate = gigabytes / ours * 1000
    return (
        f"| {case.name} | {ours:.3f} | {rate:.0f} | {rate / copy_rate:.0%} "
        f"| {theirs:.3f} | {way} | {theirs / ours:.1f}x |"
    )


def copy_gigabytes_a_second() -> float:
    source = pixels(2**30)
    return 2 * source.nbytes / 1e6 / milliseconds(partial(torch.empty_like(source).copy_, source))


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    copy_rate = copy_gigabytes_a_second()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}.", end=" ")
    print(f"A copy moves {copy_rate:.0f} GB/s; rates count input and output bytes once each.\n")
    print("| Case | vidpack, ms | GB/s | Of a copy | torch, ms | torch's fastest way | Speed-up |")
    print("|---|--:|--:|--:|--:|---|--:|")
    floats = (torch.float32, torch.float16)
    packs = [partial(pack, dtype) for dtype in floats]
    upsamples = [partial(upsample, dtype) for dtype in (*floats, torch.uint8)]
    for make_case in (warp_float, warp_bytes, *packs, pack_warped, *upsamples):
        print(table_row(make_case(), copy_rate), flush=True)


if __name__ == "__main__":
    main()
