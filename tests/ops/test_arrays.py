"""What every op promises about strides, `out`, empty batches and kinds of array."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ops.support import Foreign, OnlyDLPack, get, noise, put, random_matrices
from vidpack import ops

# Each takes uint8 of shape (N, H, W, 3).
OPS = {
    "warp_affine": lambda x, **k: ops.warp_affine(
        x, random_matrices(), (8, 16), layout="nhwc", **k
    ),
    "pack_clips": lambda x, **k: ops.pack_clips(x, mean=3, scale=0.5, **k),
    "convert_color": lambda x, **k: ops.convert_color(x, "rgb", "bgr", **k),
    "convert_layout": lambda x, **k: ops.convert_layout(x, "nhwc", "nchw", **k),
    "upsample_nearest": lambda x, **k: ops.upsample_nearest(x, 2, layout="nhwc", **k),
}
# Each cuts a (2, 8, 16, 3) view out of a (4, 16, 32, 3) array.
VIEWS = {
    "pitched": np.s_[:2, :8, :16],
    "unaligned": np.s_[1:3, 3:11, 1:17],
    "stepped": np.s_[::2, ::2, ::2],
    "reversed": np.s_[1::-1, 7::-1, 15::-1, ::-1],
    "upside_down": np.s_[:2, 7::-1, :16],
}


@pytest.fixture(params=OPS)
def op(request):
    return OPS[request.param]


@pytest.mark.parametrize("view", VIEWS)
def test_input_may_be_any_view(device, op, view):
    whole = noise((4, 16, 32, 3))
    result = op(put(whole, device)[VIEWS[view]])
    assert_array_equal(get(result), op(whole[VIEWS[view]].copy()))


def test_input_may_be_a_read_only_broadcast(op):
    images = np.broadcast_to(noise((8, 1, 3)), (2, 8, 16, 3))
    assert_array_equal(op(images), op(images.copy()))


@pytest.mark.parametrize("step", [1, -2], ids=["window", "scattered"])
def test_out_is_filled_and_its_surroundings_are_not(device, op, step):
    images = noise((2, 8, 16, 3))
    expected = op(images)
    canvas = noise([2 * length + 1 for length in expected.shape], expected.dtype, seed=1)
    window = tuple(np.s_[1 : n + 1] if step == 1 else np.s_[-2::step] for n in expected.shape)
    given = put(canvas, device)
    out = given[window]

    assert op(put(images, device), out=out) is out

    canvas[window] = expected
    assert_array_equal(get(given), canvas)


def test_out_may_overlap_the_input(device, op):
    images = noise((2, 8, 16, 3))
    expected = op(images)
    memory = put(np.resize(images, max(images.nbytes, expected.nbytes)), device)
    out = memory[: expected.nbytes].view(expected.dtype).reshape(expected.shape)
    op(memory[: images.nbytes].reshape(images.shape), out=out)
    assert_array_equal(get(out), expected)


def test_an_empty_batch_gives_an_empty_result(device, op):
    one = op(noise((1, 8, 16, 3)))
    result = op(put(noise((0, 8, 16, 3)), device))
    assert result.shape == tuple(0 if length == 1 else length for length in one.shape)
    assert result.dtype == one.dtype


def test_an_empty_batch_takes_an_empty_batch_of_matrices(device):
    images, matrices = put(noise((0, 3, 8, 8)), device), np.empty((0, 2, 3))
    assert ops.warp_affine(images, matrices, (4, 5)).shape == (0, 3, 4, 5)


def test_dlpack_objects_are_read_and_written_in_place(device, op):
    images = noise((2, 8, 16, 3))
    expected = op(images)
    given, out = put(images, device), put(np.zeros_like(expected), device)
    assert_array_equal(get(op(OnlyDLPack(given))), expected)
    op(given, out=OnlyDLPack(out))
    assert_array_equal(get(out), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("stream", [None, 1, 2], ids=["no_stream", "legacy", "per_thread"])
def test_a_pitched_buffer_comes_in_by_its_interface(op, stream):
    rows = noise((2, 8, 512))
    described = {"shape": (2, 8, 16, 3), "strides": (8 * 512, 512, 3, 1), "stream": stream}
    result = op(Foreign(put(rows, "cuda"), **described))
    assert_array_equal(result.get(), op(rows[..., :48].reshape(2, 8, 16, 3)))


def test_the_cpu_ops_import_no_gpu_library(tmp_path):
    for name in ("torch", "cupy"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import numpy, vidpack.ops;"
        "vidpack.ops.pack_clips(numpy.ones((1, 2, 2, 3), 'uint8'), matrices=numpy.eye(2, 3))"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
