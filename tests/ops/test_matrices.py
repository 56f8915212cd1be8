import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.ops.support import get, noise, put, random_matrices
from vidpack import ops


def apply(matrices, points):
    return points @ matrices[..., :2].swapaxes(-1, -2) + matrices[..., None, :, 2]


@pytest.mark.parametrize("count", [3, 5])
def test_exact_points_give_their_matrices_back(device, count):
    matrices, points = random_matrices(4), noise((4, count, 2), np.float32)
    given = put(points, device)
    result = ops.affine_from_points(given, apply(matrices, points))
    assert type(result) is type(given)
    assert_allclose(get(result), matrices, atol=1e-9)


def test_many_noisy_points_fit_one_template_by_least_squares():
    template = noise((6, 2), float)
    points = apply(random_matrices(3), template) + noise((3, 6, 2), float, seed=1) / 50
    expected = [np.linalg.lstsq(np.c_[each, np.ones(6)], template)[0].T for each in points]
    assert_allclose(ops.affine_from_points(points, template.tolist()), expected, atol=1e-9)


def test_the_inverse_takes_points_back(device):
    matrices, points = random_matrices(2, 3), noise((2, 3, 4, 2), float)
    given = put(matrices[::-1], device)[::-1]
    result = ops.invert_affine(given)
    assert type(result) is type(given)
    assert_allclose(apply(get(result), apply(matrices, points)), points, atol=1e-9)


def test_matrices_can_be_written_into_square_ones(device):
    square = put(np.tile(np.eye(3), (4, 1, 1)), device)
    out, matrices = square[:, :2], random_matrices(4)
    assert ops.invert_affine(put(matrices, device), out=out) is out
    assert_allclose(np.linalg.inv(get(square))[:, :2], matrices, atol=1e-12)

    points = noise((4, 3, 2), float)
    assert ops.affine_from_points(put(points, device), apply(matrices, points), out=out) is out
    assert_allclose(get(square)[:, :2], matrices, atol=1e-9)


def test_empty_batches_of_matrices(device):
    assert ops.invert_affine(put(np.empty((0, 2, 3)), device)).shape == (0, 2, 3)
    points = put(np.empty((0, 3, 2)), device)
    assert ops.affine_from_points(points, points).shape == (0, 2, 3)


@pytest.mark.parametrize(
    ("source_size", "size", "left_top", "right_bottom"),
    [
        ((1080, 1920), (640, 640), (0, 140), (640, 500)),
        ((240, 426), (224, 224), (0, 49), (224, 175)),
        ((100, 33), (50, 101), (42, 0), (58, 50)),
        ((2, 3), (9, 9), (0, 1), (9, 7)),
    ],
)
def test_a_letterbox_puts_the_corners_on_whole_pixels(source_size, size, left_top, right_bottom):
    corners = np.array([(0, 0), source_size[::-1]]) - 0.5
    placed = apply(ops.letterbox_matrix(source_size, size), corners) + 0.5
    assert_allclose(placed, [left_top, right_bottom], atol=1e-9)
