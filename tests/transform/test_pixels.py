import pickle

import numpy as np
import pytest

from tests.transform.pixels_support import assert_levels, drawn, finish, make_clip, reference
from vidpack.errors import UsageError
from vidpack.recipe.fields import LAYOUTS
from vidpack.recipe.operations import GEOMETRIC, Operation
from vidpack.recipe.pixel_draw import ErasedBox, PixelDraw
from vidpack.recipe.randaugment import parse_randaugment
from vidpack.recipe.recipe import Recipe, clip_shape
from vidpack.transform.pixels.target import levels_recipe

VIDEOMAE = "rand-m7-n4-mstd0.5-inc1"
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
FACTORS = 0.0, 0.37, 1.0, 1.63
AMOUNTS = {
    "autocontrast": [0],
    "equalize": [0],
    "invert": [0],
    "posterize": [0, 1, 4, 8],
    "solarize": [0, 77, 256],
    "solarize_add": [0, 77, 128],
    "brightness": FACTORS,
    "contrast": FACTORS,
    "color": FACTORS,
    "sharpness": FACTORS,
    "box_blur": [0.1, 0.9, 1.43, 2.0],
    "rotate": [0, -21.3, 30, 90, 170],
    "shear_x": [0, -0.213, 0.3, 2.5],
    "shear_y": [0, -0.213, 0.3, 2.5],
    "translate_x": [0, -0.317, 1 / 45, 0.5, 1.5],
    "translate_y": [0, -0.317, 1 / 37, 0.5, 1.5],
    "hue": [-0.5, -0.13, 0, 0.07, 0.5],
    "blur": [0.1, 0.8, 2.0],
}
# The blur is rounded between its two passes.
SHARES = dict.fromkeys([*GEOMETRIC, "hue"], 0.01) | {"blur": 0.2}


def cases(name):
    filters = (False, True) if name in GEOMETRIC else (False,)
    return [Operation(name, amount, bicubic) for amount in AMOUNTS[name] for bicubic in filters]


@pytest.mark.parametrize("name", AMOUNTS)
def test_each_operation_gives_the_reference(device, name):
    clip, operations = make_clip(), cases(name)
    clip[1], clip[2, :, :20] = 93, 255
    clip[3, :, ::2, ::3] = 0
    got = finish(device, [clip] * len(operations), [PixelDraw((one,)) for one in operations])
    for operation, result in zip(operations, got, strict=True):
        assert_levels(result, reference(clip, [operation]), SHARES.get(name, 0))


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 9), (1, 9, 2), (4, 3, 3)])
def test_clips_smaller_than_the_filters(device, shape):
    clip, operations = make_clip(*shape), [one for name in AMOUNTS for one in cases(name)]
    got = finish(device, [clip] * len(operations), [PixelDraw((one,)) for one in operations])
    for operation, result in zip(operations, got, strict=True):
        assert_levels(result, reference(clip, [operation]), operation.name in SHARES)


def test_each_clip_of_a_batch_takes_its_own_operations_in_order(device):
    text = "rand-m7-n6-mstd2-inc1"
    draws = [drawn(n, (20, 33), randaugment=text, interp="random") for n in range(24)]
    draws[3] = PixelDraw()
    clips = [make_clip(2, 20, 33, seed) for seed in range(len(draws))]
    got = finish(device, clips, draws)
    for clip, draw, result in zip(clips, draws, got, strict=True):
        # A later table may widen a warp's rare difference of one level.
        is_exact = not any(operation.name in GEOMETRIC for operation in draw.operations)
        assert (result != reference(clip, draw.operations)).mean() <= (0 if is_exact else 0.02)


def test_a_batch_with_more_descriptors_than_one_copy_takes(device):
    clips = make_clip(200, 3, 4)[:, None]
    draws = [PixelDraw((Operation("solarize", level),)) for level in range(200)]
    expected = np.where(clips < np.arange(200).reshape(-1, 1, 1, 1, 1), clips, 255 - clips)
    np.testing.assert_array_equal(finish(device, clips, draws), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_output_follows_the_recipe(device, layout, channels, dtype):
    clip = make_clip(5, 18, 20)
    changes = (), (Operation("invert"),), (Operation("equalize"), Operation("posterize", 5))
    draws = [PixelDraw(operations) for operations in changes]
    got = finish(device, [clip] * 3, draws, dtype, layout=layout, channels=channels)
    assert got.dtype == ("uint16" if dtype == "bfloat16" else dtype)
    if dtype == "bfloat16":
        got = (got.astype(np.uint32) << 16).view(np.float32)

    expected, mean, std = np.stack([reference(clip, one) for one in changes]), MEAN, STD
    if channels == "gray":
        expected = np.einsum("ntchw,c->nthw", expected, [0.299, 0.587, 0.114])[:, :, None]
        mean, std = MEAN.mean(), STD.mean()
    if dtype != "uint8":
        expected = (expected / 255 - mean) / std
    expected = expected[:, :, ::-1] if channels == "bgr" else expected
    rtol = {"float16": 2**-11, "bfloat16": 2**-8}.get(dtype, 0)
    atol = 0.5001 if dtype == "uint8" else 2e-6
    np.testing.assert_allclose(got, np.einsum(f"ntchw->n{layout}", expected), rtol, atol)


def test_the_stage_reads_planar_levels():
    recipe = levels_recipe(Recipe(seq=2, size=(4, 6), channels="gray", layout="thwc"))
    assert (clip_shape(recipe), recipe.dtype, recipe.channels) == ((2, 3, 4, 6), "uint8", "rgb")


BOX = ErasedBox(top=3, left=5, height=30, width=40, key=0xFEDCBA98)
INSIDE = np.s_[..., 3:33, 5:45]


def test_erasing_fills_one_box_with_fresh_standard_noise(device):
    invert = (Operation("invert"),)
    draws = [PixelDraw(invert, box) for box in (None, BOX, BOX._replace(key=1))]
    plain, erased, other = finish(device, [make_clip()] * 3, draws, "float32")
    noise = erased[INSIDE].copy()
    assert (noise != plain[INSIDE]).mean() > 0.999
    erased[INSIDE] = plain[INSIDE]
    np.testing.assert_array_equal(erased, plain)
    quantiles = np.quantile(noise, [0.0228, 0.1587, 0.5, 0.8413, 0.9772])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.07)
    for neighbour in other[INSIDE], *(np.roll(noise, 1, axis) for axis in range(4)):
        assert abs(np.corrcoef(noise.ravel(), neighbour.ravel())[0, 1]) < 0.03


@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
def test_the_noise_depends_only_on_the_draw(device, channels):
    draw = PixelDraw(erased=BOX)
    noise = finish("cpu", [make_clip()], [draw], "float32", channels=channels)[0][INSIDE]
    clips, draws = [make_clip(seed=1)] * 2, [PixelDraw(), draw]
    got = finish(device, clips, draws, "float32", channels=channels, layout="thwc")[1]
    np.testing.assert_allclose(got.transpose(0, 3, 1, 2)[INSIDE], noise, atol=1e-4)

    stored = {"rgb": lambda x: x, "bgr": lambda x: x[::-1], "gray": np.mean}[channels]
    levels = (255 * (noise * stored(STD) + stored(MEAN))).clip(0, 255)
    got = finish(device, clips, draws, "uint8", channels=channels)[1]
    np.testing.assert_allclose(got[INSIDE], levels, atol=0.51)


def test_the_matrix_follows_a_spot_through_the_operations(device):
    y, x = np.indices((64, 80))
    spot = 128 + 120 * np.exp(-((x - 45) ** 2 + (y - 27) ** 2) / 18)
    clip = np.broadcast_to(spot.astype(np.uint8), (1, 3, 64, 80))
    amounts = {"shear_x": 0.2, "rotate": 25, "translate_y": -0.11, "color": 1, "shear_y": -0.15}
    operations = (*(Operation(*pair) for pair in amounts.items()), Operation("translate_x", 0.13))
    draw = PixelDraw(operations)
    moved = finish(device, [clip], [draw])[0, 0, 0] - 128.0
    centre = np.array([(moved * x).sum(), (moved * y).sum()]) / moved.sum()
    np.testing.assert_allclose(draw.matrix((64, 80)) @ [45, 27, 1], centre, atol=0.05)
    np.testing.assert_array_equal(PixelDraw().matrix((64, 80)), np.eye(2, 3))


def test_a_draw_repeats_pickles_and_keeps_its_other_choices():
    options = {"randaugment": VIDEOMAE, "hue": 0.1, "grayscale": 0.5, "blur": 0.5, "erase": 1}
    for seed in range(10):
        whole = drawn(seed, (32, 48), **options)
        assert pickle.loads(pickle.dumps(whole)) == whole
        parts = [drawn(seed, (32, 48), **{name: value}) for name, value in options.items()]
        assert sum((part.operations for part in parts), ()) == whole.operations
        assert parts[-1].erased == whole.erased is not None


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (4, 90), (50, 7)])
def test_an_erased_box_lies_within_the_clip(size):
    boxes = [box for n in range(100) if (box := drawn(n, size, erase=1).erased)]
    assert bool(boxes) == (size != (1, 1))
    for top, left, height, width, _ in boxes:
        assert 0 <= top < top + height <= size[0]
        assert 0 <= left < left + width <= size[1]


def test_every_key_of_the_string_is_read():
    assert parse_randaugment("rand") == (10, 2, 0.5, 0, 10, False, "")
    text = "rand-t3aw-inc1-mmax30-mstd1.5-p0.75-n3-m20"
    assert parse_randaugment(text) == (20, 3, 0.75, 1.5, 30, True, "3aw")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("augmix-m5", "must be a string such as"),
        ("rand-m7-q4", "unknown key 'q'"),
        ("rand-m7-4", "unknown key '4'"),
        ("rand-m7-", "unknown key ''"),
        ("rand-w0", "give tweights"),
        ("rand-m7.5", "m must be a whole number"),
        ("rand-inc", "inc must be 0 or 1"),
        ("rand-p1.5", "p must be a probability"),
        ("rand-mstdx", "mstd must be a number"),
        ("rand-tweight", "t must be weights, 3a or 3aw"),
        ("rand-m7-m9", "gives m twice"),
        ("rand-n15-t3aw", "14 operations"),
    ],
)
def test_a_wrong_string_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        parse_randaugment(text)
