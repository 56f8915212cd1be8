"""A frame's bytes depend on its picture and the recipe, and on nothing else."""

import itertools

import numpy as np
import pytest

from tests.transform.support import check, named, render, sample
from vidpack.recipe.geometry import Framing
from vidpack.transform.picture import DevicePlane, Picture

FRAMINGS = [
    Framing(),
    Framing(points=((3, 4, 1.1, 2.3), (30, 5, 20.7, 3.2), (9, 28, 5.3, 22.9))),
    Framing(box=(19, 6, 33, 30)),
]


def mixed():
    return [
        sample(45, 71),
        sample(45, 71, seed=1),
        sample(36, 3001, "p010", transfer="hlg", matrix="bt2020"),
        sample(50, 40, "rgba", turns=1),
        sample(33, 35, "gray"),
        sample(64, 48, "yuv422p10", mirrored=True, full_range=True),
    ]


def test_mixed_sizes_kinds_and_framings_in_one_batch(device):
    check(device, mixed(), FRAMINGS, size=(24, 30), fill=60)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_bytes_do_not_depend_on_the_batch(device, dtype):
    options = {"size": (23, 31), "dtype": dtype}
    jobs = list(itertools.product([each.picture for each in mixed()], FRAMINGS))
    alone = [render(device, [job], options)[0].tobytes() for job in jobs]
    for batch in (2, 64):
        together = render(device, jobs[::-1], options, batch)
        assert [frame.tobytes() for frame in together[::-1]] == alone


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit": "crop", "interp": "bicubic"},
        {"rotate": 90},
        {"affine": (0.4, 0.1, 0, 0, 0.5, 1)},
    ],
    ids=named,
)
@pytest.mark.parametrize(("planar", "interleaved"), [("yuv420p", "nv12"), ("yuv420p10", "p010")])
def test_hardware_layouts_give_planar_bytes(device, planar, interleaved, options):
    pictures = [(90, 160, {}), (47, 61, {"transfer": "pq"}), (70, 3842, {"turns": 2})]
    for height, width, facts in pictures:
        software = sample(height, width, planar, **facts).picture
        hardware = sample(height, width, interleaved, **facts).picture
        jobs = [(software, Framing()), (hardware, Framing())]
        first, second = render(device, jobs, {"size": 32, **options})
        assert first.tobytes() == second.tobytes()


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"fit": "crop"}, {"rotate": 15}], ids=named)
@pytest.mark.parametrize("kind", ["nv12", "p010"])
def test_planes_on_the_device_give_the_bytes_of_planes_on_the_host(kind, options):
    import cupy

    host = sample(91, 161, kind).picture
    held = [
        cupy.asarray(np.pad(plane, ((0, 0), (0, 256 - plane.shape[1])))) for plane in host.planes
    ]
    planes = tuple(DevicePlane(plane.data.ptr, plane.strides[0]) for plane in held)
    jobs = [(host, Framing()), (Picture(host.format, device_planes=planes), Framing())]
    first, second = render("cuda", jobs, {"size": 40, **options})
    assert first.tobytes() == second.tobytes()
