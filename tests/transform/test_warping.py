"""Any other matrix, and the matrix that a dataset records."""

from fractions import Fraction

import numpy as np
import pytest

from tests.transform.support import FILTERS, ORIENTATIONS, check, named, render, sample
from vidpack.errors import VideoError
from vidpack.recipe.geometry import Framing
from vidpack.recipe.resolve import resolve_recipe
from vidpack.transform.view import make_view

SHEAR = (0.4137, 0.1291, -2.317, -0.0873, 0.5519, 3.141)
POINTS = ((10, 12, 4.1, 5.3), (50, 15, 24.7, 6.2), (31, 40, 13.3, 21.9), (44, 33, 20.2, 17.1))


@pytest.mark.parametrize("resampling", FILTERS, ids=named)
@pytest.mark.parametrize(
    "options",
    [
        {"rotate": 31},
        {"rotate": -100.5, "flip": True, "fit": "crop"},
        {"affine": SHEAR},
        {"affine": (-2.713, 0.319, 40.07, 0.211, 3.137, -9.23), "rotate": 12},
    ],
    ids=named,
)
def test_rotations_and_matrices(device, options, resampling):
    samples = [sample(45, 71), sample(12, 9, "nv12")]
    check(device, samples, size=(27, 35), fill=(250, 30, 114), **options, **resampling)


def test_a_quarter_turn_that_falls_between_pixels(device):
    check(device, [sample(45, 71)], size=(20, 31), rotate=90, fill=50)


def test_orientations_and_aspect_ratios(device):
    samples = [sample(37, 51, sar=Fraction(4, 3), **each) for each in ORIENTATIONS]
    check(device, samples, size=26, rotate=17)
    check(device, samples, size=26, affine=SHEAR)


def test_the_identity_copies_the_picture(device):
    each = sample(9, 14, "rgb")
    options = {"size": (9, 14), "affine": (1, 0, 0, 0, 1, 0), "dtype": "uint8"}
    (frame,) = render(device, [(each.picture, Framing())], options)
    assert np.array_equal(frame, each.source.components)


def test_a_picture_that_misses_the_output_leaves_fill(device):
    check(device, [sample(20, 20)], size=9, affine=(1, 0, 1e7, 0, 1, -1e7), fill=(9, 8, 7))


def test_a_large_shrink(device):
    check(device, [sample(150, 200)], size=12, rotate=40)


def test_an_absurd_shrink_is_refused():
    recipe = resolve_recipe({"affine": (1e-4, 0, 0, 0, 1e-4, 0)})
    with pytest.raises(VideoError, match="over the limit"):
        make_view(recipe, sample(8, 8).picture.format, Framing())


@pytest.mark.parametrize("options", [{}, {"flip": True}, {"interp": "bicubic"}], ids=named)
def test_points(device, options):
    framings = [Framing(points=POINTS), Framing(points=POINTS[:3])]
    check(device, [sample(50, 64), sample(64, 50, turns=1)], framings, size=28, **options)


@pytest.mark.parametrize(
    "options", [{"rotate": 20, "fit": "crop"}, {"rotate": 20, "crops": 10}, {"affine": SHEAR}]
)
def test_boxes_and_crops_under_a_warp(device, options):
    framings = [Framing(crop, (9, 7, 50, 41)) for crop in range(0, options.get("crops", 1), 3)]
    check(device, [sample(50, 64)], framings, size=20, **options)


@pytest.mark.parametrize(
    ("options", "framing"),
    [
        ({}, Framing()),
        ({"fit": "stretch", "flip": True}, Framing()),
        ({"crops": 10, "resize": 100}, Framing(crop=8)),
        ({"rotate": 90}, Framing(box=(8, 5, 35, 33))),
        ({"rotate": -25, "flip": True}, Framing()),
        ({"affine": (2.1, 0.3, 4, -0.2, 1.9, 9)}, Framing(box=(3, 4, 40, 40))),
        ({}, Framing(points=((0, 0, 5, 9), (30, 0, 70, 4), (0, 30, 11, 80)))),
    ],
    ids=str,
)
def test_the_matrix_takes_a_marked_point_to_where_it_is_drawn(device, options, framing):
    options = {"size": 96, "norm": "unit", **options}
    x, y = 22, 17
    for facts in ORIENTATIONS:
        upright = np.zeros((40, 44), int)
        upright[y - 1 : y + 2, x - 1 : x + 2] = 255
        stored = np.rot90(upright, -facts["turns"])[:, :: -1 if facts["mirrored"] else 1]
        picture = sample(
            *stored.shape, "gray", components=[stored], full_range=True, sar=Fraction(9, 8), **facts
        ).picture
        mark = render(device, [(picture, framing)], options)[0][0]
        centre = (np.indices(mark.shape) * mark).sum(axis=(1, 2))[::-1] / mark.sum()
        matrix = make_view(resolve_recipe(options), picture.format, framing).matrix
        assert centre == pytest.approx(matrix @ [x, y, 1], abs=0.05)
