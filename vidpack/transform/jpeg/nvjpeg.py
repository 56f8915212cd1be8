"""nvJPEG's batched decoder, through ctypes, which releases Python's lock."""

import ctypes
import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vidpack.errors import DeviceError
from vidpack.recipe.timeline import Integers
from vidpack.transform.cuda import BatchLauncher
from vidpack.transform.jpeg.codec import JpegError
from vidpack.transform.jpeg.strips import Strips

BACKENDS = {"hardware": 3, "hybrid": 2}
_OUTPUT_YUV = 1
_STATUSES = (
    *("success", "not initialized", "invalid parameter", "bad JPEG", "JPEG not supported"),
    *("out of memory", "execution failed", "wrong architecture", "internal error"),
    *("not supported", "incomplete bitstream"),
)
_OUT_OF_MEMORY = 5
_FAULTS_OF_A_JPEG = (3, 4, 10)
_REFUSALS = (*_FAULTS_OF_A_JPEG, 9)
# With fewer than 51 pictures in a call, the hybrid back end does the Huffman decoding on one CPU
# thread. On an H100, 51 pictures take as long as 16 do that way, so calls between are padded to 51.
_FEWEST_FOR_THE_GPU, _FEWEST_WORTH_PADDING = 51, 17
# nvJPEG reallocates for any batch that is the largest yet, which stalls the whole GPU. Spare room
# makes that rare.
_PADDING_BYTES = 4 * 2**20

Sizes = Mapping[tuple[int, int], Sequence[int]]
"""For each (height, width), the indices of the JPEGs that have it."""


@functools.cache
def load_nvjpeg() -> ctypes.CDLL:
    """Raises DeviceError if it is not installed."""
    try:
        # CuPy finds its libraries with this, and so depends on it.
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvjpeg").abs_path)
    except (ImportError, RuntimeError, OSError):
        raise DeviceError(
            "nvJPEG is not installed (install vidpack again with its [cuda12] or [cuda13] extra)"
        ) from None


class Handle:
    """nvJPEG on the current GPU. Decoders share a handle, and it is destroyed after the last.

    `backend` is "hardware" for the card's JPEG engines, or "hybrid" for its ordinary cores.
    """

    def __init__(self, backend: str | None = None) -> None:
        library, self.pointer = load_nvjpeg(), ctypes.c_void_p()
        for self.backend in [backend] if backend else BACKENDS:
            code = BACKENDS[self.backend]
            status = library.nvjpegCreateEx(code, None, None, 0, ctypes.byref(self.pointer))
            if not status:
                break
        _require(status, "start")
        weakref.finalize(self, library.nvjpegDestroy, self.pointer).atexit = False
        library.nvjpegSetDeviceMemoryPadding(ctypes.c_size_t(_PADDING_BYTES), self.pointer)
        library.nvjpegSetPinnedMemoryPadding(ctypes.c_size_t(_PADDING_BYTES), self.pointer)


def describe_images(planes: Integers, pitches: Integers) -> Integers:
    """An nvjpegImage_t for each picture, given the offsets and pitches of its three planes."""
    images = np.zeros((len(planes), 2, 4), np.int64)
    images[:, 0, :3], images[:, 1, :3] = planes, pitches
    return images


class Nvjpeg:
    """Decodes batches of JPEGs. One thread at a time may use it, with the handle's GPU current.

    What the handle's back end can't decode goes to the hybrid one, which takes any JPEG.
    """

    def __init__(self, handle: Handle) -> None:
        self._decoders = {handle.backend: _Decoder(handle)}
        self._backend = handle.backend
        self._is_supported: dict[tuple[int, int], bool] = {}
        self._takes_strips = True

    def decode(
        self,
        data: NDArray[np.uint8],
        offsets: Integers,
        lengths: Integers,
        images: Integers,
        sizes: Sizes,
        address: int,
        cuda: BatchLauncher,
        strips: Strips | None = None,
    ) -> None:
        """Starts decoding on the launcher's stream. Adds `address` to the offsets in `images`.

        Wait for the stream before the next call: the hardware back end writes at once, without
        regard to earlier work on the stream. Raises MemoryError if the GPU is full.
        `strips` hold the same pictures. Only the engines use them: the cores need many JPEGs.
        """
        # One plane at a time: above 500 numbers NumPy releases Python's lock, which is slow to
        # get back.
        for plane in range(3):
            images[:, 0, plane] += address
        jpegs = _Jpegs(data.ctypes.data + offsets, np.array(lengths, np.int64), images)
        if self._backend == "hardware":
            # The back ends round differently, so the choice is made for each picture, and its
            # pixels don't depend on the rest of the batch.
            engines, is_supported = self._decoders["hardware"], self._is_supported
            # A cache's JPEGs are all coded alike, so nvJPEG is asked once for each size.
            for size in sizes.keys() - is_supported.keys():
                first = sizes[size][0]
                is_supported[size] = engines.supports(jpegs.addresses[first], jpegs.lengths[first])
            refused = [number for size in sizes if not is_supported[size] for number in sizes[size]]
            if strips and not refused and self._takes_strips:
                tall = data.ctypes.data + strips.offsets, strips.lengths, images[strips.firsts]
                if not (status := engines.start(_Jpegs(*tall), cuda)):
                    return
                self._takes_strips = status in _FAULTS_OF_A_JPEG
                cuda.wait()
            taken = jpegs.take(np.setdiff1d(range(len(offsets)), refused)) if refused else jpegs
            status = engines.start(taken, cuda) if len(taken.lengths) else 0
            if status in _REFUSALS:
                cuda.wait()
            else:
                _require(status, "decode")
                if not refused:
                    return
                jpegs, offsets = jpegs.take(refused), offsets[refused]
        self._decode_on_cores(jpegs, offsets, cuda)

    def close(self) -> None:
        while self._decoders:
            self._decoders.popitem()[1].close()

    def _decode_on_cores(self, jpegs: "_Jpegs", offsets: Integers, cuda: BatchLauncher) -> None:
        if "hybrid" not in self._decoders:
            self._decoders["hybrid"] = _Decoder(Handle("hybrid"))
        hybrid = self._decoders["hybrid"]
        if (status := hybrid.start(jpegs, cuda)) in _FAULTS_OF_A_JPEG:
            for number, offset in enumerate(offsets.tolist()):
                cuda.wait()
                if (own := hybrid.start(jpegs.take([number]), cuda)) in _FAULTS_OF_A_JPEG:
                    raise JpegError(f"nvJPEG can't decode a JPEG ({_STATUSES[own]})", offset)
        _require(status, "decode")


class _Jpegs(NamedTuple):
    addresses: Integers
    lengths: Integers
    images: Integers

    def take(self, numbers: ArrayLike) -> "_Jpegs":
        return _Jpegs(*(np.take(each, np.asarray(numbers, int), axis=0) for each in self))


class _Decoder:
    """The state of one back end."""

    def __init__(self, handle: Handle) -> None:
        self._library, self._handle, self._state = load_nvjpeg(), handle, ctypes.c_void_p()
        self._count = 0
        status = self._library.nvjpegJpegStateCreate(handle.pointer, ctypes.byref(self._state))
        _require(status, "start")

    def supports(self, address: int, length: int) -> bool:
        library, handle = self._library, self._handle.pointer
        stream, is_unsupported = ctypes.c_void_p(), ctypes.c_int(1)
        _require(library.nvjpegJpegStreamCreate(handle, ctypes.byref(stream)), "start")
        jpeg = ctypes.c_void_p(int(address)), ctypes.c_size_t(int(length))
        if not library.nvjpegJpegStreamParseHeader(handle, *jpeg, stream):
            library.nvjpegDecodeBatchedSupported(handle, stream, ctypes.byref(is_unsupported))
        library.nvjpegJpegStreamDestroy(stream)
        return not is_unsupported.value

    def start(self, jpegs: _Jpegs, cuda: BatchLauncher) -> int:
        """Returns nvJPEG's status."""
        own, count = (self._handle.pointer, self._state), len(jpegs.lengths)
        is_hybrid = self._handle.backend == "hybrid"
        if is_hybrid and _FEWEST_WORTH_PADDING <= count < _FEWEST_FOR_THE_GPU:
            jpegs, count = jpegs.take(np.arange(_FEWEST_FOR_THE_GPU) % count), _FEWEST_FOR_THE_GPU
        # nvJPEG may read these until the stream has finished.
        self._held = jpegs
        if self._count != count:
            self._count = 0
            status = self._library.nvjpegDecodeBatchedInitialize(*own, count, 1, _OUTPUT_YUV)
            _require(status, "decode")
        addresses = *(each.ctypes.data for each in jpegs), cuda.stream.ptr
        status = self._library.nvjpegDecodeBatched(*own, *map(ctypes.c_void_p, addresses))
        # A failed batch must be initialized again.
        self._count = 0 if status else count
        return int(status)

    def close(self) -> None:
        self._library.nvjpegJpegStateDestroy(self._state)
        del self._state, self._handle


def _require(status: int, action: str) -> None:
    if status == _OUT_OF_MEMORY:
        raise MemoryError
    if status:
        cause = _STATUSES[status] if status < len(_STATUSES) else f"status {status}"
        raise DeviceError(f"nvJPEG failed to {action} ({cause}); device='cpu' does without it")
