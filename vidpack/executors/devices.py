"""The GPUs, cores and memory of this machine. Importing this loads neither CuPy nor NumPy."""

import contextlib
import ctypes
import importlib.util
import math
import os
from pathlib import Path
from typing import NamedTuple

from vidpack.children import Channel, start_process
from vidpack.errors import DeviceError, PeerGone
from vidpack.transform.context import call_driver, driver, use_gpu

NO_DRIVER = "there is no NVIDIA driver"
_NO_NVDEC_LIBRARY = (
    "the driver's libnvcuvid.so.1 is missing; in Docker, run with "
    "-e NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"
)
_BLOCKING_SYNC = 4
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_CUDA_13 = 13_000
_CUDA_13_PACKAGES = "cupy-cuda13x", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-nvjpeg"
# 7.5 is Turing. NVRTC 13 compiles for nothing older, though its drivers still support such cards.
_LEAST_CAPABILITY_FOR_CUDA_13 = 7.5
_GPU_BYTES_A_STREAM = 192 * 2**20
# Several streams keep an engine busy while some of their workers index or write.
_STREAMS_AN_ENGINE = 3
# One process can't feed NVDEC as fast as a large card decodes small frames, so several share it.
_STREAMS_A_PROCESS = 6
_HOST_BYTES_A_WORKER = 400 * 2**20
_CGROUPS = Path("/sys/fs/cgroup")
_ADVICE = "check nvidia-smi and CUDA_VISIBLE_DEVICES"


class Gpu(NamedTuple):
    number: int
    visible: int
    """How many GPUs the machine shows."""
    name: str
    total_bytes: int
    free_bytes: int
    nvdec_engines: int
    nvdec_codecs: tuple[str, ...]
    has_nvdec_library: bool = True

    @property
    def nvdec_obstacle(self) -> str | None:
        if self.nvdec_streams:
            return None
        if not self.has_nvdec_library:
            return f"GPU {self.number} has no NVDEC ({_NO_NVDEC_LIBRARY})"
        cause = "too little free memory for" if self.nvdec_engines else "no"
        return f"GPU {self.number} has {cause} NVDEC"

    @property
    def decoder_bytes(self) -> int:
        return self.free_bytes // 2

    @property
    def nvdec_streams(self) -> int:
        fitting = self.decoder_bytes // _GPU_BYTES_A_STREAM
        return min(_STREAMS_AN_ENGINE * self.nvdec_engines, fitting)

    @property
    def nvdec_processes(self) -> int:
        return max(math.ceil(self.nvdec_streams / _STREAMS_A_PROCESS), 1)

    @property
    def streams_a_process(self) -> int:
        return self.nvdec_streams // self.nvdec_processes


class Unusable(NamedTuple):
    cause: str
    visible: int


class WrongExtraError(DeviceError):
    """The installed CuPy is for a CUDA that the card or its driver can't run."""


def listed_gpus(device: str) -> list[int] | None:
    """The GPUs that --device names; None for every visible one."""
    _, _, numbers = device.partition(":")
    return [int(number) for number in numbers.split(",")] if numbers else None


def gpu_obstacle() -> str | None:
    """Why no GPU can be used, as far as can be told without starting one."""
    try:
        driver()
    except OSError:
        return NO_DRIVER
    if importlib.util.find_spec("cupy") is None:
        newer = "[cuda13] extra, or [cuda12] for a V100 or older card"
        extra = newer if _driver_runs_cuda_13() else "[cuda12] extra"
        return f"CuPy is not installed (install vidpack with its {extra})"
    return None


def visible_gpus() -> int:
    """Starts the driver, which a process that will fork must not do."""
    cuda, count = driver(), ctypes.c_int()
    return 0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value


def start_gpu(number: int, *, owns_process: bool = False) -> ctypes.c_int:
    """Starts the GPU's primary context, makes it this thread's, and returns the GPU's handle."""
    count, handle = ctypes.c_int(), ctypes.c_int()
    call_driver("cuInit", 0)
    call_driver("cuDeviceGetCount", ctypes.byref(count))
    if number >= count.value:
        raise DeviceError(f"there is no GPU {number}: {count.value} can be seen, counted from 0")
    call_driver("cuDeviceGet", ctypes.byref(handle), number)
    _require_fitting_extra(handle)
    if owns_process:
        # Waiting threads then sleep, and leave the cores to the software decoders.
        driver().cuDevicePrimaryCtxSetFlags_v2(handle, _BLOCKING_SYNC)
    use_gpu(number)
    return handle


def open_gpu(number: int) -> Gpu:
    """As `start_gpu`, and finds out what the GPU has."""
    from vidpack.decode.nvdec import cuvid

    handle = start_gpu(number)
    name, free, total = ctypes.create_string_buffer(256), ctypes.c_size_t(), ctypes.c_size_t()
    call_driver("cuDeviceGetName", name, len(name), handle)
    call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    card = number, visible_gpus(), name.value.decode(), total.value, free.value
    try:
        found = {codec: cuvid.capabilities(codec, 8) for codec in cuvid.CODECS}
    except OSError:
        return Gpu(*card, 0, (), has_nvdec_library=False)
    engines = {codec: max(each.engines, 1) for codec, each in found.items() if each.is_supported}
    return Gpu(*card, max(engines.values(), default=0), tuple(engines))


def record_all_streams(event: int) -> None:
    """Makes the event stand for all the work that is queued on this thread's GPU."""
    if not hasattr(driver(), "cuCtxRecordEvent"):
        raise DeviceError("the driver is older than 555")
    context = ctypes.c_void_p()
    call_driver("cuCtxGetCurrent", ctypes.byref(context))
    call_driver("cuCtxRecordEvent", context, ctypes.c_void_p(event))


def host_memory() -> float:
    """The bytes that this process and its children may use."""
    memory = float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in _own_cgroups():
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                memory = min(memory, int((folder / name).read_text()))
    return memory


def default_workers(a_core: int = 1) -> int:
    """`a_core` workers for each core that this process may use, or as many as fit in memory."""
    cores = float(len(os.sched_getaffinity(0)))
    for folder in _own_cgroups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                cores = min(cores, quota / period) if quota > 0 else cores
    return max(min(math.ceil(cores) * a_core, int(host_memory() // _HOST_BYTES_A_WORKER)), 1)


def threads_a_video(cores: int | None, videos: int) -> int:
    """Shares out the cores, or all that this process may use."""
    return math.ceil((cores or default_workers()) / max(videos, 1))


def overlapped(workers: int, overlap: int) -> int:
    """`overlap` times as many workers, or as many as fit in memory."""
    return workers if overlap == 1 else workers * default_workers(overlap) // default_workers()


def _own_cgroups() -> list[Path]:
    folders = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            folders += [_CGROUPS / controllers / each for each in (own, *own.parents)]
    return folders


def _driver_runs_cuda_13() -> bool:
    """Does not start the driver."""
    version = ctypes.c_int()
    driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value >= _CUDA_13


def _require_fitting_extra(handle: ctypes.c_int) -> None:
    major, minor = ctypes.c_int(), ctypes.c_int()
    call_driver("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, handle)
    call_driver("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, handle)
    if (capability := major.value + minor.value / 10) < _LEAST_CAPABILITY_FOR_CUDA_13:
        cause = f"CUDA 13 does not support a card of compute capability {capability:.1f}"
    elif not _driver_runs_cuda_13():
        cause = "CUDA 13 needs driver 580 or later"
    else:
        return
    # CuPy for CUDA 12 loads CUDA 13's libraries too, for as long as they are installed.
    if not (unwanted := list(filter(_is_installed, _CUDA_13_PACKAGES))):
        return
    # The two CuPy packages share their files, so removing one breaks the other.
    if "cupy-cuda13x" in unwanted and _is_installed("cupy-cuda12x"):
        unwanted.append("cupy-cuda12x")
    advice = f"pip uninstall {' '.join(unwanted)}, then install vidpack with its [cuda12] extra"
    raise WrongExtraError(f"{cause} ({advice})")


def _is_installed(distribution: str) -> bool:
    from importlib import metadata

    return any(metadata.distributions(name=distribution))


def survey_gpus() -> list[Gpu | str]:
    """Each GPU's facts, or why it does not start. Never empty.

    A child process opens the GPUs, so that the caller holds no context. In exclusive-process mode,
    only one process at a time may hold one.
    """
    process, channel = start_process(f"{__name__}:{_send_survey.__name__}")
    try:
        return list(channel.receive())
    except PeerGone:
        return [f"the process that starts the driver crashed ({_ADVICE})"]
    finally:
        channel.close()
        process.kill()
        process.wait()


def _send_survey(caller: Channel) -> None:
    found: list[Gpu | str] = []
    for number in range(max(visible_gpus(), 1)):
        try:
            found.append(open_gpu(number))
        except WrongExtraError as error:
            found.append(str(error))
        except DeviceError as error:
            found.append(f"{error} ({_ADVICE})")
    caller.send(found)
