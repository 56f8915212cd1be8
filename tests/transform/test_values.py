"""Pixel layouts, colours, normalization and casts, through both kernels."""

import numpy as np
import pytest

from tests.transform.support import SHIFTS, check, named, render, sample
from vidpack.recipe.geometry import Framing

KINDS = [
    *(f"yuv{name}p{bits}" for name in SHIFTS for bits in ("", "10")),
    *("yuv420p9", "yuv420p12", "yuv422p12", "yuv444p12", "yuv444p16", "nv12", "p010"),
    *("gray", "gray10", "gray16", "rgb", "bgr", "rgba", "bgra", "argb", "gbrp", "gbrp12"),
]


@pytest.fixture(params=[{}, {"rotate": 23}], ids=["scaled", "warped"])
def geometry(request):
    return {"size": (21, 26), "fill": (200, 114, 3), **request.param}


@pytest.mark.parametrize("kind", KINDS)
def test_pixel_layouts_and_ranges(device, geometry, kind):
    samples = [
        sample(37, 51, kind),
        sample(48, 32, kind, full_range=True),
        sample(13, 18, kind, turns=3, mirrored=True),
    ]
    check(device, samples, **geometry)


@pytest.mark.parametrize("option", ["auto", "bt601", "bt709", "bt2020"])
def test_matrices(device, geometry, option):
    samples = [
        sample(20, 30, matrix=tag, full_range=full_range)
        for tag in (None, "bt601", "bt709", "bt2020")
        for full_range in (False, True)
    ]
    check(device, samples, matrix=option, **geometry)


@pytest.mark.parametrize(
    "options", [{}, {"interp": "nearest"}, {"interp": "bicubic"}, {"hdr": "keep"}], ids=named
)
@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr(device, geometry, transfer, options):
    samples = [
        sample(height, width, kind, matrix="bt2020", transfer=transfer)
        for height, width in ((40, 58), (15, 14))
        for kind in ("yuv420p10", "p010", "yuv444p12", "yuv420p")
    ]
    check(device, samples, **geometry, **options)


@pytest.mark.parametrize(("transfer", "reference_white"), [("pq", 573), ("hlg", 721)])
def test_the_tone_curve_rises_from_black_through_reference_white(device, transfer, reference_white):
    ramp = np.arange(64, 941)[None]
    each = sample(*ramp.shape, "gray10", components=[ramp], transfer=transfer)
    options = {"size": ramp.shape, "norm": "none"}
    check(device, [each], **options)
    levels = render(device, [(each.picture, Framing())], options)[0][1, 0]
    assert levels[0] == pytest.approx(0, abs=0.01)
    assert (np.diff(levels) > 0).all()
    assert levels[reference_white - 64] == pytest.approx(224.6, abs=0.3)
    assert 248 < levels[-1] < 255


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize("layout", ["cthw", "tchw", "thwc"])
def test_layouts_channels_and_dtypes(device, geometry, layout, channels, dtype):
    samples = [sample(30, 50), sample(30, 50, turns=1)]
    check(device, samples, layout=layout, channels=channels, dtype=dtype, **geometry)


@pytest.mark.parametrize(
    "options",
    [
        *({"norm": name} for name in ("kinetics", "clip", "half", "unit", "none")),
        {"mean": (0.1, 0.5, 0.8), "std": (0.2, 0.3, 0.4), "channels": "bgr"},
        {"mean": (124, 117, 104), "scale": (0.017, 0.02, -0.03), "channels": "bgr"},
        {"mean": 0.45, "std": 0.225, "channels": "gray"},
    ],
    ids=named,
)
def test_normalizations(device, options):
    check(device, [sample(30, 50)], size=16, fill=(1, 99, 255), **options)
