import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recipe.helpers import cuts, make, moved, placed, scaled_size
from vidpack.errors import VideoError
from vidpack.recipe.geometry import Framing
from vidpack.recipe.picture import Orientation

pictures = st.tuples(st.integers(1, 2200), st.integers(1, 2200))
sizes = st.tuples(st.integers(2, 300), st.integers(2, 300))
fits = st.sampled_from(["letterbox", "crop", "stretch"])
points = st.tuples(st.floats(0, 500), st.floats(0, 500))


def edges(matrix, height, width):
    """Where the picture's left, top, right and bottom land, with the output's corner at 0."""
    corners = (*moved(matrix, -0.5, -0.5), *moved(matrix, width - 0.5, height - 0.5))
    return pytest.approx([value + 0.5 for value in corners], abs=1e-6)


@given(pictures, sizes)
def test_letterbox_centres_the_whole_picture(picture, size):
    ratio = min(Fraction(out, side) for out, side in zip(size, picture, strict=True))
    rows, columns = (max(round(side * ratio), 1) for side in picture)
    top, left = (size[0] - rows) // 2, (size[1] - columns) // 2
    matrix = placed(make(size=size), *picture).matrix
    assert [left, top, left + columns, top + rows] == edges(matrix, *picture)


@given(pictures, sizes, st.none() | st.integers(300, 400))
def test_crop_covers_the_output_and_cuts_its_middle(picture, size, resize):
    cover = max(Fraction(out, side) for out, side in zip(size, picture, strict=True))
    ratio = Fraction(resize, min(picture)) if resize else cover
    rows, columns = (math.floor(side * ratio) for side in picture)
    top, left = -((rows - size[0]) // 2), -((columns - size[1]) // 2)
    matrix = placed(make(size=size, fit="crop", resize=resize), *picture).matrix
    assert [left, top, left + columns, top + rows] == edges(matrix, *picture)


@given(pictures, sizes)
def test_stretch_fills_the_output(picture, size):
    matrix = placed(make(size=size, fit="stretch"), *picture).matrix
    assert [0, 0, size[1], size[0]] == edges(matrix, *picture)


@given(pictures)
def test_an_exact_resize_ignores_the_picture_s_shape(picture):
    matrix = placed(make(size=112, resize="128x171"), *picture).matrix
    assert edges(matrix, *picture) == [-29, -8, 142, 120]


def test_a_side_that_the_resize_leaves_short_is_centred_in_fill():
    matrix = placed(make(size="100x201", resize=100), 50, 50).matrix
    assert edges(matrix, 50, 50) == [50, 0, 150, 100]


def test_non_square_pixels_widen_the_stored_width():
    wide = {"sample_aspect": Fraction(64, 45)}
    turned = {"orientation": Orientation(transpose=True), **wide}
    assert scaled_size(make(size=256), 576, 720, **wide) == (144, 256)
    assert scaled_size(make(size=256), 576, 720, **turned) == (256, 144)
    assert scaled_size(make(size=256, sar="ignore"), 576, 720, **wide) == (205, 256)


def test_three_crops_run_along_the_long_side():
    recipe = make(size=224, resize=256, crops=3)
    assert cuts(recipe, 1080, 1920) == [(16, 0, False), (16, 115, False), (16, 231, False)]
    assert cuts(recipe, 1920, 1080) == [(0, 16, False), (115, 16, False), (231, 16, False)]


def test_five_crops_are_the_corners_and_the_centre_and_ten_add_their_mirrors():
    spots = [(0, 0), (0, 231), (32, 0), (32, 231), (16, 115)]
    plain, mirrored = ([(*spot, mirror) for spot in spots] for mirror in (False, True))
    assert cuts(make(resize=256, crops=5), 1080, 1920) == plain
    assert cuts(make(resize=256, crops=10), 1080, 1920) == plain + mirrored
    assert cuts(make(resize=256, crops=10, flip=True), 1080, 1920) == mirrored + plain


@pytest.mark.parametrize(
    ("rounding", "offsets"),
    [("floor", [2, 3, 3]), ("half-even", [2, 3, 4]), ("ceil", [3, 3, 4])],
)
def test_crop_rounding_of_slacks_5_6_and_7(rounding, offsets):
    recipe = make(size=10, fit="crop", crop_rounding=rounding)
    assert [cuts(recipe, 10, width)[0][1] for width in (15, 16, 17)] == offsets
    assert [cuts(recipe, height, 10)[0][0] for height in (15, 16, 17)] == offsets


@pytest.mark.parametrize(
    ("rounding", "widths"), [("floor", [12, 12, 12]), ("half-up", [12, 13, 13])]
)
def test_side_rounding_of_a_quarter_a_half_and_three_quarters(rounding, widths):
    recipe = make(size=10, fit="crop", side_rounding=rounding)
    assert [scaled_size(recipe, 40, width)[1] for width in (49, 50, 51)] == widths


@given(pictures, sizes, fits, points)
def test_flip_mirrors_the_output(picture, size, fit, point):
    x, y = moved(placed(make(size=size, fit=fit), *picture).matrix, *point)
    flipped = placed(make(size=size, fit=fit, flip=True), *picture).matrix
    assert moved(flipped, *point) == pytest.approx((size[1] - 1 - x, y), abs=1e-6)


@given(pictures, sizes, st.booleans(), st.floats(-720, 720), points)
def test_rotate_turns_anticlockwise_about_the_output_s_centre(picture, size, flip, angle, point):
    def from_centre(degrees):
        x, y = moved(placed(make(size=size, flip=flip, rotate=degrees), *picture).matrix, *point)
        return complex(x - (size[1] - 1) / 2, (size[0] - 1) / 2 - y)

    expected = from_centre(0) * np.exp(1j * math.radians(angle))
    assert from_centre(angle) == pytest.approx(expected, abs=1e-6)


@given(pictures, sizes, fits, st.booleans(), st.sampled_from([0, 90, 180, 270, -90]), st.booleans())
def test_the_axes_show_what_the_matrix_maps(picture, size, fit, flip, angle, boxed):
    framing = Framing(box=(picture[1] / 4, picture[0] / 3, 9e3, 9e3) if boxed else None)
    placement = placed(make(size=size, fit=fit, flip=flip, rotate=angle), *picture, framing)
    if angle % 180 and (size[0] - size[1]) % 2:
        assert placement.axes is None, "such a turn lands between pixels"
        return
    assert placement.transposed == bool(angle % 180)
    down, across = placement.axes
    assert (len(down.shown), len(across.shown)) == (size[::-1] if placement.transposed else size)

    def source(axis, position):
        return axis.first + (axis.shown[position] + 0.5) * axis.length / axis.scaled - 0.5

    for row, column in [(0, len(across.shown) - 1), (len(down.shown) - 1, 1)]:
        landed = moved(placement.matrix, source(across, column), source(down, row))
        assert landed == pytest.approx(
            (row, column) if placement.transposed else (column, row), abs=1e-6
        )


def test_a_slanted_turn_has_no_axes():
    assert placed(make(rotate=30), 240, 320).axes is None


def test_an_explicit_matrix_is_used_as_given_and_then_flipped():
    matrix = [[0.5, 0.1, 3], [-0.2, 0.7, 9]]
    assert placed(make(affine=matrix), 240, 320).matrix.tolist() == matrix
    flipped = placed(make(affine=matrix, flip=True), 240, 320).matrix
    assert flipped.tolist() == [[-0.5, -0.1, 220], matrix[1]]


@given(st.tuples(st.integers(0, 99), st.integers(0, 99)), sizes, fits, points)
def test_a_box_is_fitted_as_a_picture_of_its_own(corner, extent, fit, point):
    (left, top), (height, width), (x, y) = corner, extent, point
    boxed = placed(make(fit=fit), 400, 400, Framing(box=(left, top, left + width, top + height)))
    alone = placed(make(fit=fit), height, width)
    assert moved(boxed.matrix, x + left, y + top) == pytest.approx(
        moved(alone.matrix, x, y), abs=1e-6
    )


@pytest.mark.parametrize(
    ("box", "margin", "rows", "columns"),
    [
        ((10.2, 20.7, 30.1, 40.0), 0, (20, 20), (10, 21)),
        ((100, 50, 200, 70), 0.1, (48, 24), (90, 120)),
        ((-5, 200, 310, 260), 0.5, (170, 70), (0, 320)),
    ],
)
def test_a_box_grows_to_whole_pixels_and_stops_at_the_picture(box, margin, rows, columns):
    axes = placed(make(box_margin=margin), 240, 320, Framing(box=box)).axes
    assert [(axis.first, axis.length) for axis in axes] == [rows, columns]


def test_a_box_outside_the_picture_fails_the_video():
    with pytest.raises(VideoError, match="outside its 320x240 picture"):
        placed(make(), 240, 320, Framing(box=(320, 0, 400, 50)))


def test_point_pairs_land_where_they_say():
    pairs = ((10, 20, 60, 70), (200, 30, 160, 75), (90, 180, 110, 170))
    matrix = placed(make(), 240, 320, Framing(points=pairs)).matrix
    for x, y, *target in pairs:
        assert list(moved(matrix, x, y)) == pytest.approx(target)
