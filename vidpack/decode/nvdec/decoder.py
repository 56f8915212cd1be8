"""NVDEC through the driver's own library, in the process that holds the GPU."""

import time
from collections import deque
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from vidpack.decode.bitstream import Unplannable
from vidpack.decode.nvdec import cuvid
from vidpack.decode.nvdec.hardware import HardwareError, HardwareFrames, RawPacket, Setup
from vidpack.decode.nvdec.pool import Decoder, DecoderKey, DecoderPool, require
from vidpack.decode.nvdec.references import VP9_SLOTS, vp9_frames
from vidpack.transform.cuda import BatchLauncher

# Mapping a picture blocks until it is decoded, so this many later pictures are queued first.
_PICTURES_BEHIND = 4
# The driver queues four pictures for a decoder, and makes a further one wait.
_PICTURES_QUEUED = 4
# A first nap lasts about two pictures on a large GPU.
_NAP_SECONDS, _NAP_SECONDS_A_PIXEL = 0.4e-3, 1e-9
_NAP_GROWTH, _NAP_SHRINKAGE, _LEAST_NAP_SCALE, _MOST_NAP_SCALE = 1.05, 0.85, 0.5, 6
_MOST_NAPS = 100
# Surface counts are rounded up to a multiple of this, so that more videos can share a decoder.
_SURFACES_A_STEP = 8


def _require_sound(status: int | None) -> None:
    if status in (cuvid.FAILED, cuvid.CONCEALED):
        raise HardwareError("NVDEC met a damaged picture")


class _Naps:
    """Sleeps while NVDEC works, since the driver's own wait polls ten times a millisecond.

    Waking costs as much as feeding a picture, so long naps are cheaper. They grow while NVDEC
    still has pictures to decode after one, and shrink when it has run out.
    """

    def __init__(self) -> None:
        self._scale = 1.0

    def take(self, pixels: int, queued: int) -> None:
        seconds = _NAP_SECONDS + _NAP_SECONDS_A_PIXEL * pixels
        time.sleep(seconds * self._scale * queued / _PICTURES_QUEUED)

    def adapt(self, *, ran_dry: bool) -> None:
        scale = self._scale * (_NAP_SHRINKAGE if ran_dry else _NAP_GROWTH)
        self._scale = min(max(scale, _LEAST_NAP_SCALE), _MOST_NAP_SCALE)


class Nvdec:
    """One thread's use of the pool. Create it on that thread."""

    def __init__(self, pool: DecoderPool) -> None:
        self._pool, self._launcher = pool, BatchLauncher(pool.device)
        self._naps = _Naps()
        self._session: _Session | None = None

    def begin(self, setup: Setup) -> None:
        kind = _Vp9Session if setup.codec == "vp9" else _Session
        self._session = kind(setup, self._pool, self._launcher, self._naps)

    def decode(self, packets: list[RawPacket | None], keep: set[int]) -> HardwareFrames:
        assert self._session
        try:
            return self._session.decode(packets, keep)
        except MemoryError:
            self._pool.free_idle()
            raise HardwareError("the GPU has too little memory to decode it") from None
        except Unplannable as objection:
            raise HardwareError(str(objection)) from None

    def end(self, *, is_reusable: bool) -> None:
        session, self._session = self._session, None
        if session:
            session.close(is_reusable=is_reusable)


class _Session:
    """The driver's parser calls back to begin a sequence, to decode a picture and to display one.

    The parser would hand timestamps out in sorted order, which hides a lost or misplaced picture.
    So it gets none, and a picture takes the timestamp of the packet decoded into its surface.
    """

    def __init__(
        self, setup: Setup, pool: DecoderPool, launcher: BatchLauncher, naps: _Naps
    ) -> None:
        self._setup, self._pool, self._launcher, self._naps = setup, pool, launcher, naps
        _, self._nvcuvid, self._quick_cuda, self._quick = cuvid.libraries()
        self._stream = c_void_p(launcher.stream.ptr)
        self._mapping = cuvid.Mapping(is_progressive=1, stream=self._stream)
        self._status, self._source, self._pitch = cuvid.DecodeStatus(), c_uint64(), c_uint()
        self._to_status = byref(self._status)
        self._to_mapping = byref(self._source), byref(self._pitch), byref(self._mapping)
        self._data = cuvid.Data()
        self._to_data = byref(self._data)
        self._naps_left = _MOST_NAPS
        self._library = self._quick
        """For decoding and mapping. It releases the GIL unless the last status was "finished"."""
        self._parser = c_void_p()
        self._callbacks = {
            "on_sequence": self._callback(self._on_sequence),
            "on_decode": self._callback(self._on_decode),
            "on_display": self._callback(self._on_display),
        }
        self._error: BaseException | None = None
        self._decoder: Decoder | None = None
        self._handle = c_void_p()
        self._pts: int | None = None
        """The timestamp of the packet that is being parsed, until a picture has taken it."""
        self._pts_by_surface: dict[int, int] = {}
        self._unchecked: deque[int] = deque()
        """Surfaces in decoding order, whose status has not been read."""
        self._displayed: deque[int] = deque()
        """Surfaces in display order, which have not been handed over."""
        self._displayed_pts: deque[int | None] = deque()
        self._keep: set[int] = set()
        self._handed_over: list[int | None] = []
        self._copies: dict[int, int] = {}
        self._free_addresses: list[int] | None = None
        self._luma_bytes = 0

    def decode(self, packets: list[RawPacket | None], keep: set[int]) -> HardwareFrames:
        self._keep, self._handed_over, self._copies, self._free_addresses = keep, [], {}, None
        for packet in packets:
            if packet:
                self._feed(*packet)
            elif self._parser:
                # A new parser knows nothing of earlier pictures, so it starts at any keyframe.
                self._parse(cuvid.END_OF_STREAM, None)
                self._drop_parser()
            while len(self._displayed) > (_PICTURES_BEHIND if packet else 0):
                self._hand_over()
        if self._free_addresses is not None:
            self._launcher.wait()
        return HardwareFrames(self._handed_over, self._copies, self._pitch.value, self._luma_bytes)

    def close(self, *, is_reusable: bool) -> None:
        self._drop_parser()
        self._callbacks.clear()
        if self._decoder:
            if not is_reusable:
                self._launcher.wait()
            self._pool.give_back(self._decoder, is_reusable=is_reusable)

    def _feed(self, pts: int, data: bytes) -> None:
        self._pts = pts
        self._parse_packet(data)
        if self._pts is not None:
            raise HardwareError("NVDEC found no picture in a packet")

    def _parse_packet(self, data: bytes) -> None:
        if not self._parser:
            codec = cuvid.CODECS[self._setup.codec]
            settings = cuvid.ParserSettings(codec=codec, surfaces=1, **self._callbacks)
            status = self._quick.cuvidCreateVideoParser(byref(self._parser), byref(settings))
            require(status, "start")
        # With this flag the picture is decoded within the call, not when the next one begins.
        self._parse(cuvid.END_OF_PICTURE, data)

    def _drop_parser(self) -> None:
        if self._parser:
            self._quick.cuvidDestroyVideoParser(self._parser)
            self._parser = c_void_p()

    def _parse(self, flags: int, payload: bytes | None) -> None:
        self._data.flags, self._data.payload, self._data.size = flags, payload, len(payload or b"")
        status = self._quick.cuvidParseVideoData(self._parser, self._to_data)
        if self._error:
            raise self._error
        require(status, "parse a packet")

    def _callback(self, function: Callable[[int], int]) -> Any:
        """An exception can't pass through the parser, which may also go on after a failure."""

        def guarded(_: None, address: int) -> int:
            try:
                return 0 if self._error else function(address)
            except BaseException as error:
                self._error = error
                return 0

        return cuvid.Callback(guarded)

    def _on_sequence(self, address: int) -> int:
        """Returns how many surfaces the parser may use."""
        sequence, setup = cuvid.Sequence.from_address(address), self._setup
        kind = DecoderKey(setup, sequence.height, sequence.width)
        if self._decoder and kind != self._decoder.kind:
            raise HardwareError("its size changes")
        if (
            (sequence.chroma, sequence.bits_over_8 + 8) != (cuvid.CHROMA_420, setup.bits)
            or sequence.height < setup.height
            or sequence.width < setup.width
        ):
            raise HardwareError("NVDEC finds another size or format than software")
        if not self._decoder:
            steps = -(-(sequence.least_surfaces + _PICTURES_BEHIND) // _SURFACES_A_STEP)
            surfaces = min(steps * _SURFACES_A_STEP, cuvid.MOST_SURFACES)
            self._decoder = self._pool.take(kind, surfaces)
            self._handle = self._decoder.handle
        if sequence.least_surfaces > self._decoder.surfaces:
            raise HardwareError("it keeps more pictures than NVDEC has room for")
        return self._decoder.surfaces

    def _on_decode(self, address: int) -> int:
        picture = cuvid.PictureParameters.from_address(address)
        surface = picture.surface
        self._note(picture)
        # The parser reuses a surface once it has been displayed, so it is copied out first.
        while surface in self._displayed:
            self._hand_over()
        while surface in self._unchecked or len(self._unchecked) >= _PICTURES_QUEUED:
            self._check_oldest()
        require(self._library.cuvidDecodePicture(self._handle, c_void_p(address)), "decode")
        self._unchecked.append(surface)
        return 1

    def _note(self, picture: cuvid.PictureParameters) -> None:
        if self._pts is None:
            raise HardwareError("NVDEC found more pictures than packets")
        self._pts_by_surface[picture.surface], self._pts = self._pts, None

    def _on_display(self, address: int) -> int:
        surface = cuvid.Display.from_address(address).surface
        self._displayed.append(surface)
        self._displayed_pts.append(self._pts_by_surface.pop(surface, None))
        return 1

    def _hand_over(self) -> None:
        surface, pts = self._displayed.popleft(), self._displayed_pts.popleft()
        self._handed_over.append(pts)
        if pts in self._keep:
            self._copies[pts] = self._copy(surface)

    def _copy(self, surface: int) -> int:
        """Returns the copy's address."""
        while surface in self._unchecked:
            self._check_oldest()
        self._map(surface, self._library)
        try:
            # NVIDIA's own programs read the status of a mapped picture.
            _require_sound(self._status_of(surface))
            target, count = self._place_for_copy()
            arguments = c_uint64(target), self._source, c_size_t(count), self._stream
            require(self._quick_cuda.cuMemcpyDtoDAsync_v2(*arguments), "copy a picture")
        finally:
            # The next mapping is on the same stream, so it can't overtake the copy.
            self._unmap()
        return target

    def _place_for_copy(self) -> tuple[int, int]:
        """An address for the mapped picture, and its bytes."""
        assert self._decoder
        luma_bytes = self._pitch.value * self._decoder.kind.coded_height
        count = luma_bytes * 3 // 2
        if self._free_addresses is None:
            start = self._launcher.reserve(len(self._keep) * count).ptr
            self._luma_bytes = luma_bytes
            self._free_addresses = [start + place * count for place in range(len(self._keep))]
        if luma_bytes != self._luma_bytes:
            raise HardwareError("its size changes")
        if not self._free_addresses:
            raise HardwareError("NVDEC found more pictures than packets")
        return self._free_addresses.pop(), count

    def _map(self, surface: int, library: Any) -> None:
        """Waits for the picture, and sets `_source` and `_pitch`."""
        status = library.cuvidMapVideoFrame64(self._handle, surface, *self._to_mapping)
        require(status, "map a picture")

    def _unmap(self) -> None:
        self._quick.cuvidUnmapVideoFrame64(self._handle, self._source)

    def _check_oldest(self) -> None:
        """Waits for the oldest picture and checks it, since even an unwanted one spreads errors."""
        surface = self._unchecked.popleft()
        while (status := self._status_of(surface)) == cuvid.IN_PROGRESS and self._naps_left:
            self._naps_left -= 1
            queued = len(self._unchecked) + 1
            self._naps.take(self._setup.height * self._setup.width, queued)
            if queued == _PICTURES_QUEUED:
                self._naps.adapt(ran_dry=self._status_of(self._unchecked[-1]) != cuvid.IN_PROGRESS)
        if status == cuvid.IN_PROGRESS:
            # A driver might report only on what has been mapped, so this video takes no more naps.
            self._map(surface, self._nvcuvid)
            self._unmap()
            status = self._status_of(surface)
        elif self._naps_left:
            self._naps_left = _MOST_NAPS
        _require_sound(status)
        self._library = self._quick if status == cuvid.FINISHED else self._nvcuvid

    def _status_of(self, surface: int) -> int | None:
        """None where the driver keeps none, as for VP9."""
        if self._quick.cuvidGetDecodeStatus(self._handle, surface, self._to_status):
            return None
        return int(self._status.code)


class _Vp9Session(_Session):
    """The parser displays nothing for a packet that shows an earlier picture, so the packets'
    headers say which surface is shown. It is shown at once, since VP9 never reorders.
    """

    def __init__(
        self, setup: Setup, pool: DecoderPool, launcher: BatchLauncher, naps: _Naps
    ) -> None:
        super().__init__(setup, pool, launcher, naps)
        self._slots: list[int | None] = [None] * VP9_SLOTS
        self._decoded: list[int] = []
        """The surfaces of the packet that is being parsed."""

    def _feed(self, pts: int, data: bytes) -> None:
        frames, self._decoded = vp9_frames(data), []
        if count := sum(frame.repeats is None for frame in frames):
            self._parse_packet(data)
        if len(self._decoded) != count:
            raise HardwareError("NVDEC found other pictures in a packet than its headers state")
        shown = None
        for is_shown, fills, repeats in frames:
            if repeats is not None:
                shown = self._slots[repeats]
                continue
            surface = self._decoded.pop(0)
            for slot, held in enumerate(self._slots):
                if fills >> slot & 1:
                    self._slots[slot] = surface
                elif held == surface:
                    self._slots[slot] = None
            if is_shown or shown == surface:
                shown = surface if is_shown else None
        if shown is None:
            raise HardwareError("NVDEC no longer has a picture that is shown")
        self._displayed.append(shown)
        self._displayed_pts.append(pts)

    def _note(self, picture: cuvid.PictureParameters) -> None:
        if (picture.vp9_height, picture.vp9_width) != (self._setup.height, self._setup.width):
            raise HardwareError("its size changes")
        # The driver reports no status for VP9, so this repeats a check that software makes.
        if not 0 < picture.vp9_tables_bytes <= picture.bytes:
            raise HardwareError("NVDEC met a damaged picture")
        self._decoded.append(picture.surface)

    def _on_display(self, address: int) -> int:
        return 1
