"""The driver's decoders, and the pool that keeps them for later videos."""

import functools
import threading
import weakref
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

from vidpack.decode.nvdec import cuvid
from vidpack.decode.nvdec.hardware import HardwareError, Setup

_OUTPUTS = 2
_BYTES_BESIDE_SURFACES = 32 * 2**20
_MOST_IDLE_BYTES = 2**30


def require(status: int, action: str) -> None:
    if status == cuvid.OUT_OF_MEMORY:
        raise MemoryError
    if status:
        raise HardwareError(f"NVDEC failed to {action} (CUDA error {status})")


class DecoderKey(NamedTuple):
    """Videos with the same key can reuse one decoder, if it has enough surfaces."""

    setup: Setup
    coded_height: int
    coded_width: int

    @property
    def output_format(self) -> int:
        return cuvid.NV12 if self.setup.bits == 8 else cuvid.P016

    def decoder_bytes(self, surfaces: int) -> int:
        picture = self.coded_height * self.coded_width * -(-self.setup.bits // 8) * 3 // 2
        return _BYTES_BESIDE_SURFACES + (surfaces + _OUTPUTS) * picture


class Decoder:
    """A decoder of the driver. It outputs the whole coded picture, so that NVDEC never scales."""

    def __init__(self, kind: DecoderKey, surfaces: int) -> None:
        self.kind, self.surfaces, self.bytes = kind, surfaces, kind.decoder_bytes(surfaces)
        setup, height, width = kind
        settings = cuvid.DecoderSettings(
            width=width,
            height=height,
            surfaces=surfaces,
            codec=cuvid.CODECS[setup.codec],
            chroma=cuvid.CHROMA_420,
            flags=cuvid.PREFER_ENGINES,
            bits_over_8=setup.bits - 8,
            most_width=width,
            most_height=height,
            shown_area=(0, 0, width, height),
            output_format=kind.output_format,
            output_width=width,
            output_height=height,
            outputs=_OUTPUTS,
        )
        cuda, nvcuvid, *_ = cuvid.libraries()
        self.handle, context = c_void_p(), c_void_p()
        require(cuda.cuCtxGetCurrent(byref(context)), "start")
        require(nvcuvid.cuvidCreateDecoder(byref(self.handle), byref(settings)), "start")
        self.close = weakref.finalize(self, _destroy, cuda, nvcuvid, context, self.handle)
        self.close.atexit = False


def _destroy(cuda: Any, nvcuvid: Any, context: c_void_p, decoder: c_void_p) -> None:
    """Sets the CUDA context itself, because garbage collection may call it on any thread."""
    if not cuda.cuCtxPushCurrent_v2(context):
        nvcuvid.cuvidDestroyDecoder(decoder)
        cuda.cuCtxPopCurrent_v2(byref(c_void_p()))


class DecoderPool:
    """Keeps idle decoders, because building one costs as much as decoding a video."""

    def __init__(self, device: int, memory_bytes: int) -> None:
        self.device, self._memory_bytes = device, memory_bytes
        self._lock = threading.Lock()
        self._idle: list[Decoder] = []
        self._busy_bytes = 0
        self._capabilities = functools.cache(cuvid.capabilities)

    def take(self, kind: DecoderKey, surfaces: int) -> Decoder:
        """Raises MemoryError if the busy decoders leave no room for it."""
        self._require_support(kind)
        with self._lock:
            for decoder in reversed(self._idle):
                if decoder.kind == kind and decoder.surfaces >= surfaces:
                    self._idle.remove(decoder)
                    self._busy_bytes += decoder.bytes
                    return decoder
            needed = kind.decoder_bytes(surfaces)
            if self._busy_bytes + needed > self._memory_bytes:
                raise MemoryError
            self._busy_bytes += needed
        try:
            self.free_idle(_MOST_IDLE_BYTES)
            return Decoder(kind, surfaces)
        except BaseException:
            with self._lock:
                self._busy_bytes -= needed
            raise

    def give_back(self, decoder: Decoder, *, is_reusable: bool) -> None:
        """A decoder that has failed can ruin later videos, so it is never used again."""
        if not is_reusable:
            decoder.close()
        with self._lock:
            self._busy_bytes -= decoder.bytes
            if is_reusable:
                self._idle.append(decoder)

    def free_idle(self, most_bytes: int = 0) -> None:
        evicted = []
        with self._lock:
            room = min(most_bytes, self._memory_bytes - self._busy_bytes)
            while self._idle and sum(decoder.bytes for decoder in self._idle) > room:
                evicted.append(self._idle.pop(0))
        for decoder in evicted:
            decoder.close()

    def _require_support(self, kind: DecoderKey) -> None:
        setup, height, width = kind
        limits = self._capabilities(setup.codec, setup.bits)
        if not (limits.is_supported and limits.output_formats >> kind.output_format & 1):
            raise HardwareError(f"this GPU does not decode {setup.bits}-bit {setup.codec}")
        if height < limits.least_height or width < limits.least_width:
            raise HardwareError(f"this GPU does not decode such small {setup.codec} frames")
        is_large = height > limits.most_height or width > limits.most_width
        if is_large or height * width // 256 > limits.most_macroblocks:
            raise HardwareError(f"this GPU does not decode such large {setup.codec} frames")
