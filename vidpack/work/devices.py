"""What this machine has to work with. Nothing here imports CuPy."""

import contextlib
import ctypes
import importlib.util
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

from vidpack.errors import DeviceError

NO_DRIVER = "there is no NVIDIA driver"
_BLOCKING_SYNC = 4
_NVDEC_CODECS = {"h264": 4, "hevc": 8, "vp9": 10}
_MOST_DECODER_BYTES = 4 * 2**30
_GPU_BYTES_A_STREAM = 192 * 2**20
# Feeding NVDEC is serialized within a process, well below what a large card can decode.
_STREAMS_A_PROCESS = 7
_HOST_BYTES_A_WORKER = 400 * 2**20
_CGROUPS = Path("/sys/fs/cgroup")


class Gpu(NamedTuple):
    number: int
    visible: int
    """How many GPUs the machine shows."""
    name: str
    total_bytes: int
    free_bytes: int
    nvdec_engines: int
    nvdec_codecs: tuple[str, ...]

    @property
    def decoder_bytes(self) -> int:
        return min(self.free_bytes // 2, _MOST_DECODER_BYTES)

    @property
    def nvdec_streams(self) -> int:
        """Three for each engine keep it busy while their workers index and write."""
        return min(3 * self.nvdec_engines, self.decoder_bytes // _GPU_BYTES_A_STREAM)

    @property
    def nvdec_processes(self) -> int:
        return max(math.ceil(self.nvdec_streams / _STREAMS_A_PROCESS), 1)

    @property
    def streams_a_process(self) -> int:
        return math.ceil(self.nvdec_streams / self.nvdec_processes)


class Unusable(NamedTuple):
    cause: str
    visible: int


def listed_gpus(device: str) -> list[int] | None:
    """The GPUs that --device names; None for every visible one."""
    _, _, numbers = device.partition(":")
    return [int(number) for number in numbers.split(",")] if numbers else None


def gpu_obstacle() -> str | None:
    """Why no GPU can be used, as far as can be told without starting one."""
    try:
        driver = _driver()
    except OSError:
        return NO_DRIVER
    if importlib.util.find_spec("cupy") is None:
        version = ctypes.c_int()
        driver.cuDriverGetVersion(ctypes.byref(version))
        extra = "cuda13" if version.value >= 13_000 else "cuda12"
        return f"CuPy is not installed (install vidpack with its [{extra}] extra)"
    return None


def visible_gpus() -> int:
    """Starts the driver, which a process that will fork must not do."""
    driver, count = _driver(), ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def open_gpu(number: int, *, owns_process: bool = False) -> Gpu:
    """Starts the GPU's primary context, and makes it this thread's."""
    driver = _driver()

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(driver, function)(*arguments):
            text = ctypes.c_char_p()
            driver.cuGetErrorString(status, ctypes.byref(text))
            raise DeviceError((text.value or b"an unknown CUDA error").decode())

    count, handle, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    if number >= count.value:
        raise DeviceError(f"there is no GPU {number}: {count.value} can be seen, counted from 0")
    call("cuDeviceGet", ctypes.byref(handle), number)
    if owns_process:
        # Waiting threads then sleep, and leave the cores to the software decoders.
        driver.cuDevicePrimaryCtxSetFlags_v2(handle, _BLOCKING_SYNC)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    call("cuCtxSetCurrent", context)
    name, free, total = ctypes.create_string_buffer(256), ctypes.c_size_t(), ctypes.c_size_t()
    call("cuDeviceGetName", name, len(name), handle)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    engines = {codec: _nvdec_engines(code) for codec, code in _NVDEC_CODECS.items()}
    codecs = tuple(codec for codec, found in engines.items() if found)
    facts = name.value.decode(), total.value, free.value, max(engines.values()), codecs
    return Gpu(number, count.value, *facts)


def default_workers() -> int:
    """One for each core that this process may use, as far as memory goes."""
    cores = float(len(os.sched_getaffinity(0)))
    memory = float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in _own_cgroups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                cores = min(cores, quota / period) if quota > 0 else cores
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                memory = min(memory, int((folder / name).read_text()))
    return max(min(math.ceil(cores), int(memory // _HOST_BYTES_A_WORKER)), 1)


def _own_cgroups() -> list[Path]:
    folders = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            folders += [_CGROUPS / controllers / each for each in (own, *own.parents)]
    return folders


def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _nvdec_engines(codec: int) -> int:
    try:
        library = ctypes.CDLL("libnvcuvid.so.1")
    except OSError:
        return 0
    # CUVIDDECODECAPS: codec and chroma format go in; word 6 brings support and the engine count.
    capabilities = (ctypes.c_uint32 * 32)(codec, 1)
    if library.cuvidGetDecoderCaps(capabilities) or not capabilities[6] & 0xFF:
        return 0
    return int(max(capabilities[6] >> 8 & 0xFF, 1))
