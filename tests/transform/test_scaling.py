"""Matrices that keep the axes."""

from fractions import Fraction

import pytest

from tests.transform.support import FILTERS, ORIENTATIONS, check, named, sample
from vidpack.recipe.geometry import Framing

FITS = [{"fit": "letterbox", "fill": (10, 114, 250)}, {"fit": "crop"}, {"fit": "stretch"}]


def test_the_default_recipe(device):
    check(device, [sample(240, 320), sample(256, 340), sample(720, 1280, "nv12", matrix="bt709")])


@pytest.mark.parametrize("fit", FITS, ids=named)
@pytest.mark.parametrize("resampling", FILTERS, ids=named)
def test_fits_and_filters_shrinking_and_enlarging(device, fit, resampling):
    sizes = [(90, 160), (121, 67), (30, 43), (31, 44), (7, 10), (200, 13), (1, 1), (2, 75)]
    check(device, [sample(*size) for size in sizes], size=(30, 43), **fit, **resampling)


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (5, 129), (9, 257), (6, 530), (300, 7)], ids=str)
def test_output_sizes(device, size):
    samples = [sample(40, 700), sample(33, 61, "nv12"), sample(601, 24, turns=1)]
    check(device, samples, size=size, fit="stretch")
    check(device, samples, size=size, fill=77)


def test_whole_tiles_of_fill(device):
    check(device, [sample(50, 41), sample(41, 50, turns=3)], size=(18, 800), fill=(1, 2, 3))


@pytest.mark.parametrize("resampling", FILTERS, ids=named)
def test_shrinks_wider_than_shared_memory(device, resampling):
    kinds = ["yuv420p", "nv12", "p010", "yuv444p12", "yuv410p", "gray", "rgb", "bgra"]
    samples = [sample(19, 5501, kind) for kind in kinds] + [sample(4099, 18)]
    check(device, samples, size=(6, 11), fit="stretch", **resampling)


def test_the_widest_frame(device):
    check(device, [sample(6, 16_384), sample(16_384, 6, turns=1)], size=(2, 300), fit="stretch")


@pytest.mark.parametrize("options", FITS + FILTERS[2:], ids=named)
def test_orientations(device, options):
    check(device, [sample(45, 71, **each) for each in ORIENTATIONS], size=(22, 27), **options)


@pytest.mark.parametrize("options", [{}, {"fit": "crop"}, {"sar": "ignore"}], ids=named)
def test_sample_aspect_ratios(device, options):
    ratios = Fraction(64, 45), Fraction(10, 11), Fraction(1, 3)
    samples = [sample(48, 60, sar=sar, turns=turns) for sar in ratios for turns in (0, 1)]
    check(device, samples, size=32, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"resize": 37},
        {"resize": (35, 50)},
        {"crops": 3},
        {"crops": 3, "resize": 33},
        {"crops": 5, "resize": 37},
        {"crops": 10, "resize": 37},
        {"crops": 10, "resize": (31, 40), "flip": True},
    ],
    ids=named,
)
def test_crops(device, options):
    samples = [sample(75, 131), sample(131, 75, "nv12"), sample(60, 97, "rgb", turns=1)]
    check(device, samples, size=28, **options)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("rotate", [0, 90, 180, -90])
def test_flips_and_quarter_turns(device, flip, rotate):
    samples = [sample(45, 71), sample(45, 71, turns=1), sample(71, 45, mirrored=True)]
    check(device, samples, size=25, flip=flip, rotate=rotate, fill=200)
    check(device, samples, size=(20, 30), flip=flip, rotate=rotate, fit="crop", interp="nearest")


@pytest.mark.parametrize(
    "options", [*FITS, {"box_margin": 0.1}, {"interp": "bicubic", "antialias": False}], ids=named
)
def test_boxes(device, options):
    boxes = [(17, 9, 60, 52), (33.5, 20.25, 41.1, 70), (-10, -5, 30, 300), (50, 50, 51, 51)]
    samples = [sample(81, 115), sample(81, 115, "p010", turns=1), sample(81, 115, "bgr", turns=2)]
    check(device, samples, [Framing(box=box) for box in boxes], size=(24, 20), **options)
