import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ops.support import get, noise, put
from vidpack import ops

COLOR_FORMATS = ["rgb", "bgr", "rgba", "bgra"]


def random_bits(shape, dtype):
    """NaNs and subnormal numbers included."""
    count = np.prod(shape) * np.dtype(dtype).itemsize
    return noise(count).view(dtype).reshape(shape)


def assert_same_bits(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("source", "target"), list(itertools.product(COLOR_FORMATS, repeat=2)))
def test_colours_move_and_alpha_is_kept_or_opaque(device, source, target):
    images = noise((2, 6, 12, len(source)))
    planes = {"a": np.full(images.shape[:-1], 255, np.uint8)}
    planes |= zip(source, np.moveaxis(images, -1, 0), strict=True)
    result = ops.convert_color(put(images, device), source, target)
    assert_same_bits(get(result), np.stack([planes[letter] for letter in target], axis=-1))


@pytest.mark.parametrize("source", COLOR_FORMATS)
def test_gray_is_the_rounded_weighted_sum(device, source):
    image = noise((24, 24, len(source)))
    image[0, :2] = [[0], [255]]
    weights = [{"r": 0.299, "g": 0.587, "b": 0.114, "a": 0}[letter] for letter in source]
    result = get(ops.convert_color(put(image, device), source, "gray"))
    assert result.dtype == np.uint8
    assert_allclose(result, (image @ weights)[..., None], rtol=0, atol=0.5001)


@pytest.mark.parametrize("target", ["gray", "bgr", "rgba"])
def test_gray_is_repeated(device, target):
    clips = noise((2, 3, 4, 6, 1))
    planes = {"gray": [clips], "bgr": [clips] * 3, "rgba": [clips] * 3 + [np.full_like(clips, 255)]}
    result = ops.convert_color(put(clips, device), "gray", target)
    assert_same_bits(get(result), np.concatenate(planes[target], axis=-1))


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [("uint8", 3), ("float16", 4), ("float32", 3), ("float64", 2), ("float32", 8), ("uint8", 5)],
)
def test_images_change_layout_bit_for_bit(device, dtype, channels):
    images = random_bits((2, channels, 44, 50), dtype)
    there = ops.convert_layout(put(images, device), "nchw", "nhwc")
    assert there.flags.c_contiguous
    assert_same_bits(get(there), images.transpose(0, 2, 3, 1))
    assert_same_bits(get(ops.convert_layout(there, "NHWC", "NCHW")), images)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    ("source", "target"), list(itertools.permutations(["cthw", "tchw", "thwc"], 2))
)
def test_clips_change_layout(device, source, target, batch):
    lengths = {"c": 3, "t": 4, "h": 6, "w": 10}
    clips = random_bits((*batch, *(lengths[axis] for axis in source)), "float32")
    result = ops.convert_layout(put(clips, device), source, target)
    assert_same_bits(get(result), np.einsum(f"...{source}->...{target}", clips))


@pytest.mark.parametrize(
    ("dtype", "factor", "layout", "shape"),
    [
        ("float32", 2, "nchw", (2, 5, 30, 40)),
        ("float32", 3, "nchw", (2, 3, 5, 7)),
        ("float32", 8, "nchw", (3, 4, 5)),
        ("float32", 1, "nchw", (2, 3, 6, 10)),
        ("float16", 4, "nchw", (2, 3, 5, 6)),
        ("float16", 2, "nhwc", (2, 5, 7, 16)),
        ("float64", 3, "nchw", (1, 2, 3, 4)),
        ("uint8", 2, "nchw", (2, 3, 5, 24)),
        ("uint8", 3, "nchw", (2, 3, 5, 16)),
        ("uint8", 2, "nhwc", (2, 30, 40, 3)),
        ("uint8", 5, "nhwc", (1, 1, 3)),
    ],
)
def test_upsampling_repeats_pixels_bit_for_bit(device, dtype, factor, layout, shape):
    images = random_bits(shape, dtype)
    down, across = (layout.index(axis) - 4 for axis in "hw")
    result = ops.upsample_nearest(put(images, device), factor, layout=layout)
    assert_same_bits(get(result), images.repeat(factor, down).repeat(factor, across))


@pytest.mark.gpu
def test_a_batch_may_outgrow_one_axis_of_the_launch_grid():
    images = noise((65_537, 1, 2, 3))
    given = put(images, "cuda")
    assert_array_equal(get(ops.convert_color(given, "rgb", "bgr")), images[..., ::-1])
    shifted = ops.warp_affine(given, [[1, 0, -1], [0, 1, 0]], (1, 1), layout="nhwc")
    assert_array_equal(get(shifted), images[:, :, 1:])
    doubled = ops.upsample_nearest(given, 2, layout="nhwc")
    assert_array_equal(get(doubled), images.repeat(2, 1).repeat(2, 2))
