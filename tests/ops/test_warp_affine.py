import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ops.support import get, noise, put, random_matrices, reference_warp
from vidpack import ops

# Larger than one GPU tile each way, and no multiple of it.
SIZE = (35, 41)
# Half a step of each type near 255, and the rounding of the float32 arithmetic.
TOLERANCE = {"uint8": 0.5 + 1e-4, "float16": 0.0625 + 1e-4, "float32": 1e-4, "float64": 1e-10}


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("interp", ["bilinear", "nearest"])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_matches_the_reference(device, dtype, interp, layout):
    images, matrices = noise((3, 3, 29, 37), dtype), random_matrices(3)
    options = {"interp": interp, "fill": (10, 114, 250)}
    expected = np.stack(
        [reference_warp(*pair, SIZE, **options) for pair in zip(images, matrices, strict=True)]
    )
    order = (0, 1, 2, 3) if layout == "nchw" else (0, 2, 3, 1)
    given = put(images.transpose(order), device)

    result = ops.warp_affine(given, matrices, SIZE, layout=layout, **options)

    assert type(result) is type(given)
    assert result.dtype == dtype
    assert_allclose(get(result), expected.transpose(order), rtol=0, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("channels", [1, 2, 4, 6, 7])
def test_takes_one_image_with_any_number_of_channels(device, channels):
    image, matrix = noise((channels, 20, 30), np.float32), random_matrices()
    result = ops.warp_affine(put(image, device), matrix, SIZE, fill=7)
    assert_allclose(get(result), reference_warp(image, matrix, SIZE, fill=7), rtol=0, atol=1e-4)


def test_matrices_map_source_to_output_unless_inverse(device):
    image = np.zeros((1, 9, 9), np.float32)
    image[0, 4, 4] = 1
    shift = [[1, 0, 3], [0, 1, -1]]
    forward = get(ops.warp_affine(put(image, device), shift, (9, 9)))
    backward = get(ops.warp_affine(put(image, device), shift, (9, 9), inverse=True))
    assert np.argwhere(forward).tolist() == [[0, 3, 7]]
    assert np.argwhere(backward).tolist() == [[0, 5, 1]]


@pytest.mark.parametrize("shape", [(2, 3), (1, 2, 3)])
def test_one_matrix_serves_the_whole_batch(device, shape):
    images, matrix = noise((4, 3, 20, 30), np.float32), random_matrices()
    result = ops.warp_affine(put(images, device), put(matrix.reshape(shape), device), SIZE)
    expected = [reference_warp(image, matrix, SIZE) for image in images]
    assert_allclose(get(result), expected, rtol=0, atol=1e-4)


def test_nearest_rounds_halves_up(device):
    row = np.arange(8, dtype=np.uint8).reshape(1, 1, 8).repeat(3, axis=0)
    halve = [[0.5, 0, -0.25], [0, 1, 0]]
    result = ops.warp_affine(put(row, device), halve, (1, 4), interp="nearest")
    assert get(result)[0, 0].tolist() == [1, 3, 5, 7]


def test_nan_reaches_only_pixels_that_weigh_it(device):
    image = noise((1, 5, 6), np.float32)
    image[0, 2, 3] = np.nan
    result = ops.warp_affine(put(image, device), np.eye(2, 3), (6, 7), fill=np.nan)
    expected = np.pad(image, [(0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    assert_array_equal(get(result), expected)


@pytest.mark.parametrize("shift", [-1e300, -(2.0**32), 2.0**31, 1e300])
def test_a_picture_far_away_leaves_only_fill(device, shift):
    images = put(noise((1, 3, 8, 8)), device)
    result = ops.warp_affine(images, [[1, 0, shift], [0, 1, 0]], (8, 8), fill=9)
    assert (get(result) == 9).all()


def test_positions_stay_exact_far_from_the_origin(device):
    stripes = np.tile(np.array([0, 255], np.float32), (1, 1, 50_000))
    matrix = [[1, 0, 99_990.3], [0, 1, 0]]
    result = ops.warp_affine(put(stripes, device), matrix, (1, 2), inverse=True)
    assert_allclose(get(result)[0, 0], [0.3 * 255, 0.7 * 255], rtol=0, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("interp", ["bilinear", "nearest"])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_gpu_and_cpu_give_the_same_bits(dtype, interp):
    images = noise((4, 3, 90, 120), dtype)
    # Thirds and sixths put many positions within a last bit of a tie.
    matrices = np.stack([*random_matrices(2), [[6, 0, 0], [0, 6, 0]], [[2 / 3, 0, 1], [0, 1.2, 0]]])
    on_cpu = ops.warp_affine(images, matrices, (100, 130), interp=interp)
    on_gpu = ops.warp_affine(put(images, "cuda"), matrices, (100, 130), interp=interp)
    assert_array_equal(get(on_gpu), on_cpu)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrices_may_be_a_slice_of_square_ones(device, dtype):
    images, square = noise((3, 3, 20, 30)), np.ones((3, 3, 3), dtype)
    square[:, :2] = random_matrices(3)
    result = ops.warp_affine(put(images, device), put(square, device)[::-1, :2], SIZE)
    assert_array_equal(get(result), ops.warp_affine(images, square[::-1, :2].tolist(), SIZE))


@pytest.mark.gpu
@pytest.mark.parametrize("interp", ["bilinear", "nearest"])
def test_unusable_matrices_on_the_gpu_give_fill(interp):
    matrices = np.array([np.zeros((2, 3)), np.ones((2, 3)), np.full((2, 3), np.nan)])
    images = put(noise((3, 3, 8, 8)), "cuda")
    result = ops.warp_affine(images, put(matrices, "cuda"), SIZE, interp=interp, fill=9)
    assert (get(result) == 9).all()
