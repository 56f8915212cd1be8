"""How long a batch stays valid, and that an epoch leaves nothing behind."""

import contextlib
import gc
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest

import vidpack
from tests import forkers
from tests.executors import stand_in
from tests.load.support import AUGMENT, again, from_, from_anywhere, host, keys_of, real_gpu
from vidpack import DeviceError
from vidpack.load.buffer import BatchBuffer
from vidpack.load.memory import BatchMemory


@pytest.fixture
def make(stored):
    usual = {"batch": 1, "augment": AUGMENT, "workers": 2}
    return lambda device, **options: vidpack.loader(
        stored[0], device=device, **usual | stored[1] | options
    )


@pytest.fixture
def in_processes(cache, with_helpers):
    options = {"seq": 4, "size": 9, "augment": AUGMENT}
    return lambda device, workers=1: vidpack.loader(
        cache, 2, device=device, workers=workers, **options
    )


def address(clips):
    return clips.ctypes.data if isinstance(clips, np.ndarray) else clips.data.ptr


def allocated(memory, rows):
    memory.allocate(buffer := BatchBuffer(rows))
    return buffer.release()


def children():
    """By each process's parent: a thread's own list of children goes when the thread does."""
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{name}/stat").read_text().rpartition(")")[2].split()[1] == str(
                os.getpid()
            ):
                yield name


def resources():
    forkers.stop_reusing()
    return {
        # The servers of other tests end their connections' threads at any time.
        "threads": [each for each in threading.enumerate() if "process_request" not in each.name],
        "processes": sorted(children()),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


@pytest.fixture
def blocks(monkeypatch):
    """The GPU's allocations that are alive. The driver's own figure counts other programs' too."""
    alive = set()

    def watch(device):
        if device == "cuda":
            import cupy

            class Counted(cupy.cuda.Memory):
                def __init__(self, size):
                    super().__init__(size)
                    alive.add(id(self))

                def __del__(self):
                    alive.discard(id(self))

            monkeypatch.setattr(cupy.cuda, "Memory", Counted)
        return alive

    return watch


def test_a_dropped_batch_s_memory_is_used_again(device):
    memory = BatchMemory((3, 4, 4), "float32", 2, None if device == "cpu" else 0)
    first = allocated(memory, 2).array
    view, place = first[1], address(first)
    del first
    second = allocated(memory, 2).array
    assert address(second) != place
    del view
    assert address(allocated(memory, 1).array) == place


def test_a_numpy_batch_is_held_through_dlpack(make):
    held = [np.from_dlpack(batch.clips) for batch in make("cpu")]
    assert [clips[0].tobytes() for clips in held] == [key[-1] for key in keys_of(make("cpu"))]


SLOW_COPY = r"""
extern "C" __global__ void slow_copy(const float* from, float* to, int count) {
    for (long long start = clock64(); clock64() - start < 40000000;) {}
    for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = ((const volatile float*)from)[i];
}
"""


@pytest.mark.gpu
@real_gpu
@from_anywhere
def test_a_dropped_batch_is_not_rewritten_under_queued_kernels(make):
    import cupy

    expected = np.concatenate([host(batch.clips) for batch in make("cuda")])
    copies, kernel = cupy.zeros(expected.shape, "f4"), cupy.RawKernel(SLOW_COPY, "slow_copy")
    kernel.compile()
    cupy.cuda.Device().synchronize()
    stream, places = cupy.cuda.Stream(non_blocking=True), set()
    for row, batch in enumerate(make("cuda")):
        places.add(address(batch.clips))
        arguments = cupy.from_dlpack(batch.clips), copies[row], np.int32(batch.clips.size)
        with stream:
            kernel((1,), (256,), arguments)
    stream.synchronize()
    assert len(places) < len(expected) / 2
    np.testing.assert_array_equal(copies.get(), expected)


@pytest.mark.gpu
def test_a_new_driver_orders_that_without_stalling_the_caller():
    from vidpack.executors import devices

    if not devices._driver_runs_cuda_13():
        pytest.skip("the driver may be older than 555")
    memory = BatchMemory((3, 4, 4), "float32", 1, 0)
    assert allocated(memory, 1).free_after is None
    assert allocated(memory, 1).free_after is not None


CAPTURING = """
import time, torch, vidpack
loader = vidpack.loader({source!r}, 1, device="cuda", **{options})
expected = [float(batch.clips.max()) for batch in loader]
loader.close()
static, found = torch.zeros(1, 3, 4, 18, 22, device="cuda"), []
for step, batch in enumerate(loader):
    if step % 4 == 0:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            time.sleep(0.3)  # while the loader works ahead
            largest = static.max()
    static.copy_(torch.from_dlpack(batch.clips))
    graph.replay()
    found.append(largest.item())
assert found == expected, (found, expected)
"""


@pytest.mark.gpu
@real_gpu
@from_anywhere
def test_a_cuda_graph_can_be_captured_inside_the_loop(stored):
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    script = CAPTURING.format(source=str(stored[0]), options=stored[1])
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
@real_gpu
@from_anywhere
def test_the_caller_s_thread_is_given_no_context(stored):
    script = f"""
import ctypes, vidpack
assert sum(1 for _ in vidpack.loader({str(stored[0])!r}, 1, device="cuda", **{stored[1]})) == 16
context = ctypes.c_void_p()
assert not ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
assert not context.value
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def run_out(loader):
    for _ in loader:
        pass
    loader.close()


def leave_early(loader):
    for _ in loader:
        break


def fail_in_the_loop(loader):
    with contextlib.suppress(ZeroDivisionError):
        for batch in loader:
            len(batch.clips) / 0


def forget(loader):
    cycle = [iter(loader)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()


def meet(loader, act, error):
    """A filler acts on the third chunk. The error is kept, as a notebook would keep it."""

    def wait(buffer):
        if next(calls) == 2:
            act()
        return usual(buffer)

    calls, usual = count(), BatchBuffer.wait
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchBuffer, "wait", wait)
        with pytest.raises(error) as kept:
            all(map(bool, loader))
    return kept


def fail_in_a_filler(loader):
    return meet(loader, lambda: 1 / 0, ZeroDivisionError)


def press_ctrl_c(loader):
    main = threading.main_thread().ident
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        meet(loader, lambda: signal.pthread_kill(main, signal.SIGINT), KeyboardInterrupt)
    finally:
        signal.signal(signal.SIGINT, before)
        gc.collect()


@from_("dataset", "cache", pytest.param("folder", marks=pytest.mark.slow))
def test_an_epoch_leaves_nothing_behind(make, device, blocks):
    loader = make(device)
    expected = keys_of(loader)
    loader.close()
    gc.collect()
    before, alive = resources(), blocks(device)
    for end in (run_out, leave_early, fail_in_the_loop, forget, fail_in_a_filler, press_ctrl_c):
        _kept = end(loader)
        assert resources() == before, end.__name__
        assert not alive, end.__name__
    assert keys_of(again(loader)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("end", [run_out, leave_early, fail_in_a_filler, press_ctrl_c])
def test_an_epoch_leaves_no_process_behind(in_processes, device, blocks, end):
    loader, alive = in_processes(device), blocks(device)
    gc.collect()
    before = resources()
    _kept = end(loader)
    # CUDA opens descriptors of its own.
    for kind in before.keys() - {"descriptors"} if device == "cuda" else before:
        assert resources()[kind] == before[kind]
    assert not alive


def test_helpers_give_the_clips_of_threads_and_stay_until_the_loader_goes(
    cache, device, blocks, request
):
    options = {"seq": 4, "size": 9, "augment": AUGMENT, "device": device, "workers": 1}
    expected = keys_of(vidpack.loader(cache, **options))
    gc.collect()
    before, alive = resources()["processes"], blocks(device)
    loader = request.getfixturevalue("in_processes")(device, workers=2)
    assert keys_of(again(loader)) == expected
    helpers = set(resources()["processes"]) - set(before)
    assert keys_of(islice(again(loader), len(loader))) == expected
    assert helpers
    assert helpers <= set(resources()["processes"])
    assert len(pickle.loads(pickle.dumps(loader))) == len(loader)
    del loader
    assert resources()["processes"] == before
    assert not alive


@pytest.mark.slow
def test_two_epochs_at_once_have_helpers_of_their_own(in_processes):
    loader = in_processes("cpu")
    expected = [keys_of(loader), keys_of(loader)]
    first, second = zip(*zip(again(loader), loader, strict=True), strict=True)
    assert [keys_of(first), keys_of(second)] == expected


@pytest.mark.slow
def test_a_helper_that_dies_is_missed_and_replaced(in_processes):
    loader = in_processes("cpu")
    gc.collect()
    before, expected = resources(), keys_of(loader)
    for pid in set(resources()["processes"]) - set(before["processes"]):
        os.kill(int(pid), signal.SIGKILL)
    with pytest.raises(vidpack.VidpackError, match="process of the loader ended with status -9"):
        list(loader)
    assert resources() == before
    assert keys_of(again(loader)) == expected


@pytest.mark.gpu
def test_a_decoder_that_can_t_start_fails_the_epoch(in_processes, monkeypatch):
    def handle():
        raise MemoryError

    monkeypatch.setattr("vidpack.transform.jpeg.renderers.Handle", handle)
    gc.collect()
    before = resources()["processes"]
    with pytest.raises(DeviceError, match="no memory left"):
        list(in_processes("cuda"))
    assert resources()["processes"] == before


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["batch = next(batches)", "list(batches)"])
def test_a_program_s_helpers_end_with_it(cache, loop):
    script = f"""
import vidpack, vidpack.load.feeds.cache as feed
feed._FEWEST_FRAMES_A_CPU_HELPER = feed._FEWEST_CPU_HELPERS = 0
loader = vidpack.loader({str(cache)!r}, 1, seq=4, size=4, device="cpu", workers=1)
batches = iter(loader)
{loop}"""
    # A helper that stayed would keep the pipe for errors open.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=100)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.slow
@from_anywhere
def test_a_program_that_ends_within_an_epoch_ends_cleanly(stored, device):
    options = {"workers": 2} | stored[1]
    loader = f"vidpack.loader({str(stored[0])!r}, 1, device={device!r}, **{options})"
    script = f"import vidpack; batches = iter({loader}); batch = next(batches)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=100)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.slow
@stand_in.needs_compiler
def test_the_gpu_s_tests_on_a_stand_in(stand_in_env):
    line = [sys.executable, "-m", "pytest", "-qx", "-m", "gpu", "-p", "no:cacheprovider"]
    env = stand_in_env | {"VIDPACK_REQUIRE_GPU": "1"}
    result = subprocess.run([*line, Path(__file__).parent], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
@stand_in.needs_compiler
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"STAND_IN_GPUS": "4", "LOCAL_RANK": "2"}, "16 on {2}"),
        ({"STAND_IN_GPUS": "1", "LOCAL_RANK": "2"}, "16 on {0}"),
        ({"STAND_IN_GPUS": "2", "LOCAL_RANK": "2"}, "there is no GPU 2"),
        ({"STAND_IN_CUDA": "12020"}, "16 on {0} with waits"),
        ({"STAND_IN_MEMORY": "1000"}, "no room for another batch"),
    ],
)
def test_other_machines(dataset, stand_in_env, settings, expected):
    script = (
        "import ctypes, cupy, vidpack;"
        f"loader = vidpack.loader({str(dataset)!r}, 1, device='cuda', workers=1);"
        "count, device = sum(1 for _ in loader), cupy.cuda.Device;"
        "assert not device().__exit__.called, 'leaving a device starts a context on GPU 0';"
        "contexts = ctypes.c_int.in_dll(ctypes.CDLL('libcuda.so.1'), 'contexts').value;"
        "print(count, 'on', {gpu for gpu in range(4) if contexts >> gpu & 1},"
        "'with waits' * device().synchronize.called)"
    )
    line, env = [sys.executable, "-c", script], stand_in_env | settings
    result = subprocess.run(line, env=env, capture_output=True, text=True)
    assert result.stdout.strip() == expected or expected in result.stderr, result
