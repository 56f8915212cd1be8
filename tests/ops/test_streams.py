"""Each test holds a stream up, so that work on any other stream would read stale values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ops.support import Foreign, noise, random_matrices
from vidpack import ops
from vidpack.errors import UsageError

pytestmark = pytest.mark.gpu

FRAMES, MATRICES = noise((4, 24, 32, 3)), random_matrices(4)
OPS = {
    "warp_affine": lambda x, m=MATRICES, **k: ops.warp_affine(x, m, (20, 28), layout="nhwc", **k),
    "pack_clips": lambda x, **k: ops.pack_clips(x, dtype="float16", mean=3, scale=0.5, **k),
    "upsample_nearest": lambda x, **k: ops.upsample_nearest(x, 2, layout="nhwc", **k),
}
STALL = """
extern "C" __global__ void stall() {
    for (long long start = clock64(); clock64() - start < 200000000;) {}
}
"""


@pytest.fixture(params=OPS)
def op(request):
    return OPS[request.param]


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def stall(cupy):
    """Keeps CuPy's current stream busy for about a tenth of a second."""
    cupy.RawKernel(STALL, "stall")((1,), (1,), ())


def late_copy(cupy, values, stream, rehearse):
    """An array that holds `values` only once `stream` has got past a stall.

    `rehearse` is run on it first: loading a kernel or growing a pool can wait for every stream.
    """
    ready, late = cupy.asarray(values), cupy.asarray(np.zeros_like(values))
    cupy.cuda.Device().synchronize()
    rehearse(late)
    cupy.cuda.Device().synchronize()
    with stream:
        stall(cupy)
        late.data.copy_from_device_async(ready.data, ready.nbytes, stream)
    return late, ready


def test_cupy_arrays_use_the_current_stream_and_do_not_wait(cupy, op):
    expected = op(FRAMES)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        frames, _ready = late_copy(cupy, FRAMES, stream, op)
        result = op(frames)
        assert not stream.done
        assert_array_equal(result.get(), expected)


def test_a_result_is_ordered_after_the_stream_in_the_interface(cupy, op):
    stream = cupy.cuda.Stream(non_blocking=True)

    def call(frames):
        return op(Foreign(frames, stream=stream.ptr))

    frames, _ready = late_copy(cupy, FRAMES, stream, call)
    assert_array_equal(call(frames).get(), op(FRAMES))


def test_matrices_from_another_stream_are_waited_for(cupy):
    stream, frames = cupy.cuda.Stream(non_blocking=True), cupy.asarray(FRAMES)

    def call(matrices):
        return OPS["warp_affine"](frames, Foreign(matrices, stream=stream.ptr))

    matrices, _ready = late_copy(cupy, MATRICES, stream, call)
    assert_array_equal(call(matrices).get(), OPS["warp_affine"](FRAMES))


def test_torch_tensors_use_the_current_stream_and_do_not_wait(torch, op):
    expected, stream = op(FRAMES), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        ready = torch.from_numpy(FRAMES).cuda()
        frames = torch.zeros_like(ready)
        op(frames)
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)
        frames.copy_(ready)

        result = op(frames)

        assert not stream.query()
        assert isinstance(result, torch.Tensor)
        assert result.device == frames.device
        assert_array_equal(result.cpu().numpy(), expected)


def test_queued_calls_keep_their_own_host_matrices(torch):
    warp, matrices = OPS["warp_affine"], torch.empty(4, 2, 3, dtype=torch.float64).pin_memory()
    with torch.cuda.stream(torch.cuda.Stream()):
        frames = torch.from_numpy(FRAMES).cuda()
        warp(frames)
        torch.cuda._sleep(200_000_000)
        results = []
        for seed in range(4):
            matrices.copy_(torch.from_numpy(random_matrices(4, seed=seed)))
            results.append(warp(frames, matrices))
        for seed, result in enumerate(results):
            assert_array_equal(result.cpu().numpy(), warp(FRAMES, random_matrices(4, seed=seed)))


def test_a_torch_out_on_another_stream_sees_the_result_of_a_cupy_input(cupy, torch, op):
    expected = op(FRAMES)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as stream:
        out = torch.from_numpy(np.zeros_like(expected)).cuda()
        frames, _ready = late_copy(cupy, FRAMES, stream, lambda late: op(late, out=out))
        assert op(frames, out=out) is out
        assert_array_equal(out.cpu().numpy(), expected)


def test_points_on_a_busy_stream_are_waited_for(torch):
    corners = np.array([[0.0, 0], [9, 0], [0, 9]])
    with torch.cuda.stream(torch.cuda.Stream()):
        ready = torch.from_numpy(corners).cuda()
        points = torch.zeros_like(ready)
        torch.cuda._sleep(200_000_000)
        points.copy_(ready)
        matrix = ops.affine_from_points(points, 2 * corners)
        assert matrix.is_cuda
        np.testing.assert_allclose(matrix.cpu().numpy(), 2 * np.eye(2, 3), atol=1e-12)


def test_a_cuda_graph_replays_a_warp_with_new_matrices(torch):
    warp, graph = OPS["warp_affine"], torch.cuda.CUDAGraph()
    frames, matrices = torch.from_numpy(FRAMES).cuda(), torch.ones(4, 2, 3).double().cuda()
    warp(frames, matrices)
    with torch.cuda.graph(graph):
        result = warp(frames, matrices)
        with pytest.raises(UsageError, match="graph can't record matrices on the host"):
            warp(frames, MATRICES)
    matrices.copy_(torch.from_numpy(MATRICES))
    graph.replay()
    assert_array_equal(result.cpu().numpy(), warp(FRAMES))


def test_work_is_done_on_the_device_of_the_array(cupy, op):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        frames = cupy.asarray(FRAMES)
    result = op(frames)
    assert (result.device.id, cupy.cuda.Device().id) == (1, 0)
    assert_array_equal(result.get(), op(FRAMES))
