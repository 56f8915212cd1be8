import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ops.support import get, noise, put, random_matrices, reference_warp
from vidpack import ops

MEAN, SCALE = np.array([123.7, 116.3, 103.5]), 1 / np.array([58.4, 57.1, 57.4])
GRAY = np.array([0.299, 0.587, 0.114])


def as_source(rgb, source):
    alpha = noise(rgb.shape[:-1], seed=9)
    planes = dict(zip("rgba", [*np.moveaxis(rgb, -1, 0), alpha], strict=True))
    return np.stack([planes[letter] for letter in source], axis=-1)


def in_layout(clips, layout):
    return np.einsum(f"...thwc->...{layout}", clips)


@pytest.mark.parametrize("layout", ["cthw", "tchw", "thwc"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-6), (np.float16, 1e-3)], ids=["float32", "float16"]
)
def test_normalizes_into_each_layout(device, layout, dtype, tolerance):
    frames = noise((2, 5, 36, 62, 3))
    given = put(frames, device)

    result = ops.pack_clips(given, layout=layout, dtype=dtype, mean=MEAN, scale=SCALE)

    assert type(result) is type(given)
    assert result.dtype == dtype
    assert result.flags.c_contiguous
    assert_allclose(get(result), in_layout((frames - MEAN) * SCALE, layout), rtol=0, atol=tolerance)


@pytest.mark.parametrize("source", ["rgb", "bgr", "rgba", "bgra"])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_statistics_follow_their_colour_through_a_swap(device, source, channels):
    rgb = noise((3, 6, 10, 3))
    frames = put(as_source(rgb, source), device)
    result = ops.pack_clips(frames, source=source, channels=channels, mean=MEAN, scale=SCALE)
    expected = in_layout(as_source((rgb - MEAN) * SCALE, channels), "cthw")
    assert_allclose(get(result), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("source", ["rgb", "bgra"])
def test_gray_is_not_rounded_before_normalizing(device, source):
    rgb = noise((3, 6, 10, 3))
    frames = put(as_source(rgb, source), device)
    result = ops.pack_clips(frames, source=source, channels="gray", mean=100, scale=0.5)
    assert_allclose(get(result), ((rgb @ GRAY - 100) * 0.5)[None], rtol=0, atol=1e-4)


def test_gray_frames_fill_three_channels(device):
    frames = noise((3, 6, 10, 1))
    result = ops.pack_clips(put(frames, device), mean=MEAN, scale=SCALE)
    assert_allclose(get(result), in_layout((frames - MEAN) * SCALE, "cthw"), rtol=0, atol=1e-6)


def test_uint8_keeps_the_values(device):
    frames = noise((3, 8, 10, 4))
    result = get(ops.pack_clips(put(frames, device), dtype="uint8", layout="CSHW"))
    assert_array_equal(result, in_layout(frames[..., :3], "cthw"), strict=True)


@pytest.mark.parametrize("counts", [(), (2,), (2, 3), (1, 3), (2, 1)])
def test_warps_by_clip_or_by_frame_without_rounding(device, counts):
    rgb, matrices = noise((2, 3, 20, 30, 3)), random_matrices(*counts)
    fill, size = (1, 114.5, 255), (33, 35)
    padded = matrices.reshape(*(*counts, 1, 1)[:2], 2, 3)
    each = np.broadcast_to(padded, (2, 3, 2, 3))
    warped = np.empty((2, 3, *size, 3))
    for index in np.ndindex(2, 3):
        planes = reference_warp(rgb[index].transpose(2, 0, 1), each[index], size, fill=fill)
        warped[index] = planes.transpose(1, 2, 0)

    frames = put(as_source(rgb, "bgra"), device)
    result = ops.pack_clips(
        frames, source="bgra", mean=MEAN, scale=SCALE, matrices=matrices, size=size, fill=fill
    )

    assert_allclose(get(result), in_layout((warped - MEAN) * SCALE, "cthw"), rtol=0, atol=2e-6)


@pytest.mark.parametrize("options", [{"interp": "nearest"}, {"inverse": True}])
def test_a_uint8_warp_equals_warp_affine(device, options):
    frames, matrices = put(noise((3, 20, 30, 3)), device), random_matrices(3)
    result = ops.pack_clips(frames, layout="thwc", dtype="uint8", matrices=matrices, **options)
    expected = ops.warp_affine(frames, matrices, (20, 30), layout="nhwc", **options)
    assert_array_equal(get(result), get(expected))


@pytest.mark.parametrize(("count", "channels", "fill"), [(3, "gray", (9, 90, 200)), (1, "bgr", 50)])
def test_a_warp_converts_to_and_from_gray(device, count, channels, fill):
    frames, matrix = noise((1, 20, 30, count)), random_matrices()
    result = ops.pack_clips(put(frames, device), channels=channels, matrices=matrix, fill=fill)
    warped = reference_warp(frames[0].transpose(2, 0, 1), matrix, (20, 30), fill=fill)
    expected = np.tensordot(GRAY, warped, 1)[None] if count == 3 else warped.repeat(3, axis=0)
    assert_allclose(get(result)[:, 0], expected, rtol=0, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("warp", [{}, {"matrices": random_matrices(4)}], ids=["plain", "warped"])
def test_gpu_and_cpu_give_the_same_bits(warp):
    frames = noise((4, 40, 64, 3))
    options = {"channels": "gray", "dtype": "float16", "mean": 110.3, "scale": 0.017, **warp}
    on_gpu = ops.pack_clips(put(frames, "cuda"), **options)
    assert_array_equal(get(on_gpu), ops.pack_clips(frames, **options))
