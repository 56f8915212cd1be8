"""The part of CuPy that the GPU's process uses, on the host, with faults to order.

It lets machines without a GPU test the processes around the kernels. It proves nothing of a GPU.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
from nvcuvid import Driver

from vidpack.decode.nvdec import cuvid
from vidpack.decode.nvdec.decoder import Nvdec
from vidpack.decode.nvdec.hardware import HardwareError

FOLDER = Path(os.environ["STAND_IN_FOLDER"])
FAULT = os.environ.get("STAND_IN_FAULT", "")
ASSEMBLY = {
    "fma.rn.f32": "sum = fmaf(__uint_as_float(sample), weight, sum);",
    "cvt.f32.f16": "value = *(const _Float16*)at;",
    "cvt.rn.f16.f32": "_Float16 half = value; memcpy(&bits, &half, 2);",
}
LAUNCHER = """
static const u8* the_batch; static int the_first; static OUTPUT* the_out;
extern "C" void launch(unsigned* grid, unsigned* block, const u8* batch, int first, OUTPUT* out) {
    the_batch = batch, the_first = first, the_out = out;
    run_grid([] { KERNEL(the_batch, the_first, the_out); }, grid, block);
}
"""
ONE_LAUNCH_AT_A_TIME = threading.Lock()


def strikes(fault):
    """Whether the fault is on order: always, or with "-once" only the first time in any process."""
    if f"{fault}-once" == FAULT and not (FOLDER / "struck").exists():
        (FOLDER / "struck").touch()
        return True
    return fault == FAULT


class RawKernel:
    def __init__(self, source, name, options):
        source = re.sub(r'asm\("(\S+) .*', lambda match: ASSEMBLY[match[1]], source)
        self.source = source + LAUNCHER.replace("KERNEL", name)
        self.options = [*options, "-include", str(Path(__file__).with_name("cuda_on_host.h"))]
        self.library = None

    def compile(self):
        path = FOLDER / hashlib.sha256(f"{self.source}{self.options}".encode()).hexdigest()
        if not path.exists():
            draft = f"{path}.{os.getpid()}"
            command = ["g++", "-O1", "-w", "-shared", "-fPIC", *self.options, "-o", draft]
            subprocess.run([*command, "-x", "c++", "-"], input=self.source.encode(), check=True)
            os.replace(draft, path)
        self.library = ctypes.CDLL(str(path))

    def __call__(self, grid, block, arguments, shared_mem):
        if strikes("crash"):
            os._exit(1)
        if strikes("error"):
            raise CUDARuntimeError("cudaErrorECCUncorrectable")
        batch, first, out = map(int, arguments)
        with ONE_LAUNCH_AT_A_TIME:
            if not self.library:
                self.compile()
            sizes = (ctypes.c_uint * 3)(*grid), (ctypes.c_uint * 3)(*block)
            self.library.launch(*sizes, ctypes.c_void_p(batch), first, ctypes.c_void_p(out))


class CUDARuntimeError(RuntimeError):
    pass


class Memory:
    def __init__(self, size):
        if size > int(os.environ.get("STAND_IN_MEMORY", 2**40)):
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        self.size, self.bytes = size, np.full(size, 0xFF, np.uint8)
        self.ptr = self.bytes.ctypes.data


class UnownedMemory:
    def __init__(self, ptr, size, owner, device):
        bytes = (ctypes.c_uint8 * size).from_address(ptr)
        bytes.owner = owner
        self.bytes = np.frombuffer(bytes, np.uint8)


class MemoryPointer:
    def __init__(self, memory, offset):
        self.memory, self.offset, self.ptr = memory, offset, memory.bytes.ctypes.data + offset

    def __add__(self, offset):
        return MemoryPointer(self.memory, self.offset + offset)

    def copy_from_host_async(self, address, count, stream):
        ctypes.memmove(self.ptr, address, count)

    def copy_from_device_async(self, source, count, stream):
        ctypes.memmove(self.ptr, source.ptr, count)

    def copy_to_host_async(self, address, count, stream):
        ctypes.memmove(address, self.ptr, count)


class ndarray(np.ndarray):  # noqa: N801
    def __new__(cls, shape, dtype, pointer):
        return super().__new__(cls, shape, dtype, pointer.memory.bytes, pointer.offset)

    data = property(lambda self: MemoryPointer(SimpleNamespace(bytes=self), 0))

    def get(self):
        return np.array(self)


def asarray(values):
    return np.array(values).view(ndarray)


def copy_rows(target, target_pitch, source, source_pitch, width, height, kind, stream):
    for row in range(height):
        ctypes.memmove(target + row * target_pitch, source + row * source_pitch, width)


def begin(self, setup):
    if strikes("hang"):
        time.sleep(3600)
    while not os.path.exists(os.environ.get("STAND_IN_NVDEC_WAITS_FOR", FOLDER)):
        time.sleep(0.05)
    if not os.environ.get("STAND_IN_DECODES"):
        raise HardwareError("the stand-in refuses")
    really_begin(self, setup)


really_begin, Nvdec.begin = Nvdec.begin, begin
if os.environ.get("STAND_IN_DECODES"):
    cuvid.libraries = Driver().libraries
cuda = SimpleNamespace(
    Device=MagicMock(),
    Stream=MagicMock(**{"return_value.ptr": 0}),
    Event=MagicMock(**{"return_value.ptr": 0}),
    Memory=Memory,
    UnownedMemory=UnownedMemory,
    MemoryPointer=MemoryPointer,
    PinnedMemory=bytearray,
    PinnedMemoryPointer=lambda memory, offset: memory,
    runtime=MagicMock(
        CUDARuntimeError=CUDARuntimeError, memcpy2DAsync=copy_rows, getDeviceCount=lambda: 1
    ),
)
