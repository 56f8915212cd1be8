"""NVDEC through PyAV, in the process that holds the GPU."""

import threading
from collections import Counter
from typing import Any

import av
from av.codec.hwaccel import HWAccel

from vidpack.decode.hardware import HardwareError, HardwareFrame, RawPacket, Setup
from vidpack.transform.picture import DevicePlane

_REFUSALS_BELIEVED = 3
_SURFACES_A_DECODER = 48


class DecoderPool:
    """Keeps idle decoders by setup, because building one costs as much as decoding a video."""

    def __init__(self, device: int, memory_bytes: int) -> None:
        self._device, self._memory_bytes = device, memory_bytes
        self._lock = threading.Lock()
        self._idle: list[tuple[Setup, Any]] = []
        self._bytes_taken = 0
        self._refusals: Counter[Setup] = Counter()

    def take(self, setup: Setup) -> Any:
        with self._lock:
            if self._refusals[setup] >= _REFUSALS_BELIEVED:
                raise HardwareError("NVDEC does not take this kind of stream")
            fitting = [idle for idle in self._idle if idle[0].surfaces == setup.surfaces]
            if fitting:
                best = max(reversed(fitting), key=lambda idle: idle[0] == setup)
                self._idle.remove(best)
                return best[1]
            self._bytes_taken += _bytes_of(setup)
            evicted = []
            while self._idle and self._bytes_taken > self._memory_bytes:
                evicted.append(self._idle.pop(0))
                self._bytes_taken -= _bytes_of(evicted[-1][0])
        del evicted
        try:
            return self._build(setup.codec)
        except (av.FFmpegError, NotImplementedError, RuntimeError) as error:
            self.discard(setup, was_refused=True)
            raise HardwareError(f"NVDEC can't be started ({error})") from None

    def give_back(self, setup: Setup, decoder: Any) -> None:
        with self._lock:
            self._idle.append((setup, decoder))
            del self._refusals[setup]

    def discard(self, setup: Setup, *, was_refused: bool) -> None:
        with self._lock:
            self._bytes_taken -= _bytes_of(setup)
            self._refusals[setup] += was_refused

    def free_idle(self) -> None:
        with self._lock:
            evicted, self._idle = self._idle, []
            self._bytes_taken -= sum(_bytes_of(setup) for setup, _ in evicted)

    def _build(self, codec: str) -> Any:
        # FFmpeg would insist on its own flags for the primary context, which CuPy already uses.
        accelerator = HWAccel(
            "cuda",
            self._device,
            allow_software_fallback=False,
            options={"primary_ctx": "0", "current_ctx": "1"},
            is_hw_owned=True,
        )
        decoder = av.CodecContext.create(codec, "r", hwaccel=accelerator)
        if not decoder.is_hwaccel:
            raise NotImplementedError(f"this FFmpeg has no NVDEC for {codec}")
        decoder.thread_count = 1
        # A later video may keep more reference pictures than the one that sizes the decoder.
        decoder.options = {"extra_hw_frames": "8"}
        return decoder


def _bytes_of(setup: Setup) -> int:
    return (
        16 * 2**20 + _SURFACES_A_DECODER * setup.height * setup.width * 3 * -(-setup.bits // 8) // 2
    )


class Nvdec:
    """One thread's use of the pool."""

    def __init__(self, pool: DecoderPool) -> None:
        self._pool = pool
        self._setup: Setup | None = None
        self._decoder: Any = None
        self._kept: list[av.VideoFrame] = []
        self._gave_frames = False

    def begin(self, setup: Setup) -> None:
        self._decoder = self._pool.take(setup)
        self._setup, self._gave_frames = setup, False

    def decode(self, packets: list[RawPacket | None], keep: set[int]) -> list[HardwareFrame]:
        self._kept.clear()
        frames = []
        try:
            for raw in packets:
                frames += [self._describe(frame, keep) for frame in self._feed(raw)]
        except (av.FFmpegError, MemoryError) as error:
            raise HardwareError(f"NVDEC did not decode it ({error})") from None
        return frames

    def end(self, *, is_reusable: bool) -> None:
        """A decoder that has failed can ruin later videos, so it is never used again."""
        self._kept.clear()
        if self._setup and is_reusable:
            self._pool.give_back(self._setup, self._decoder)
        elif self._setup:
            self._pool.discard(self._setup, was_refused=not self._gave_frames)
        self._setup = self._decoder = None

    def _feed(self, raw: RawPacket | None) -> Any:
        if raw is None:
            frames = self._decoder.decode(None)
            self._decoder.flush_buffers()
            return frames
        # A packet of FFmpeg's own has the padding that its bit readers run into.
        packet: Any = av.Packet(len(raw[1]))
        packet.update(raw[1])
        packet.pts = raw[0]
        return self._decoder.decode(packet)

    def _describe(self, frame: av.VideoFrame, keep: set[int]) -> HardwareFrame:
        if frame.is_corrupt:
            raise HardwareError("a frame is corrupt")
        self._gave_frames = True
        planes: tuple[DevicePlane, ...] = ()
        if frame.pts in keep:
            self._kept.append(frame)
            planes = tuple(DevicePlane(plane.buffer_ptr, plane.line_size) for plane in frame.planes)
        return HardwareFrame(frame.pts, frame.height, frame.width, planes)
