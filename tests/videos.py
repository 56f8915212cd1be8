"""Makes test videos. Each frame carries its number in its pixels, so any reader can be checked."""

import functools
import os
from fractions import Fraction

import av
import numpy as np

NUMBER_BITS = 12
COLOURS = [(200, 40, 30), (30, 180, 60), (40, 60, 210), (230, 220, 200)]

_PIXEL_FORMATS = {"mjpeg": "yuvj420p", "gif": "rgb8", "png": "rgb24", "prores": "yuv422p10le"}
_FAST = {
    "libx264": {"preset": "veryfast"},
    "libx265": {"preset": "ultrafast"},
    "libvpx": {"cpu-used": "8"},
    "libvpx-vp9": {"cpu-used": "8"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
}
_PARAMS = {
    "libx264": ("x264-params", "scenecut=0:b-adapt=0:mbtree=0"),
    "libx265": ("x265-params", "log-level=none:pools=none:frame-threads=1:scenecut=0"),
}


def numbered(number, height=48, width=64):
    """RGB: the number's bits in the top half, over moving colours that need prediction."""
    picture = np.roll(_texture(height, width), number, axis=1)
    rows, columns = np.arange(height // 2)[:, None], np.arange(width)
    bits = rows * 3 // (height // 2) * 4 + columns * 4 // width
    picture[: height // 2] = np.where(number >> bits & 1, 230, 25)[..., None]
    return picture


def number_in(picture):
    """Reads a (height, width) or (height, width, channels) picture, in levels of 0..255."""
    height, width = picture.shape[:2]
    bits = np.arange(NUMBER_BITS)
    cells = picture[(bits // 4 * 2 + 1) * height // 12, (bits % 4 * 2 + 1) * width // 8]
    return int((cells.reshape(NUMBER_BITS, -1).mean(axis=1) > 128) @ (1 << bits))


def quadrants(height=48, width=64):
    """RGB: COLOURS in reading order."""
    corners = np.array(COLOURS, np.uint8).reshape(2, 2, 3)
    return corners[np.arange(height)[:, None] * 2 // height, np.arange(width) * 2 // width]


def write(path, frames=30, codec="libx264", *, muxer=None, muxer_options=None, **settings):
    """Writes one stream; see `add_stream`. Returns the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", muxer, container_options=muxer_options) as file:
        file.mux(add_stream(file, frames, codec, **settings))
    return path


def add_stream(
    file,
    frames=30,
    codec="libx264",
    *,
    size=(48, 64),
    rate=25,
    ticks=None,
    gop=12,
    pix_fmt=None,
    params="",
    options=None,
    turns=0,
    mirrored=False,
    sar=None,
    tags=None,
):
    """Adds a video stream and returns its packets, to be muxed once every stream is added.

    `frames` is a count, a range of numbers, or a list of RGB arrays or PyAV frames. `ticks` are
    their times in units of 1 / rate. `params` go to x264 or x265. `tags` are attributes of the
    codec context. The picture is shown mirrored if `mirrored`, then turned anticlockwise.
    Give x265 three frames or more: with fewer its decode timestamps are garbage.
    """
    if isinstance(frames, int | range):
        numbers = range(frames) if isinstance(frames, int) else frames
        frames = [numbered(number, *size) for number in numbers]
    frames = [
        av.VideoFrame.from_ndarray(each, "rgb24") if isinstance(each, np.ndarray) else each
        for each in frames
    ]
    options = _FAST.get(codec, {}) | (options or {})
    if codec in _PARAMS:
        name, usual = _PARAMS[codec]
        options[name] = f"{usual}:{params}".rstrip(":")
    stream = file.add_stream(codec, rate, options=options)
    encoder = stream.codec_context
    encoder.height, encoder.width = frames[0].height, frames[0].width
    encoder.pix_fmt = pix_fmt or _PIXEL_FORMATS.get(codec, "yuv420p")
    encoder.gop_size, encoder.thread_count = gop, 1
    if codec not in (*_PARAMS, "libsvtav1"):
        encoder.bit_rate = max(int(encoder.height * encoder.width * rate), 200_000)
    if sar:
        encoder.sample_aspect_ratio = sar
    for name, value in (tags or {}).items():
        setattr(encoder, name, value)
    if turns or mirrored:
        stream.set_display_matrix(_display_matrix(turns, mirrored))

    def packets():
        for frame, tick in zip(frames, ticks or range(len(frames)), strict=True):
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            yield from stream.encode(frame)
        yield from stream.encode()
        # Run as root, SVT-AV1 makes its caller a real-time thread, which later processes inherit.
        if os.sched_getscheduler(0) == os.SCHED_FIFO:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))

    return packets()


def add_sound(file, codec="aac", seconds=1):
    stream = file.add_stream(codec, 48_000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 48_000 * seconds), "f4"), "fltp", "mono")
    frame.sample_rate, frame.pts = 48_000, 0
    return (packet for each in (frame, None) for packet in stream.encode(each))


def add_cover(file, size=(96, 96)):
    packets = add_stream(file, [quadrants(*size)], "mjpeg")
    file.streams.video[-1].disposition = av.stream.Disposition.attached_pic.value
    return packets


def write_streams(path, *adders):
    """Each of `adders` takes the open file, as `add_stream`, `add_sound` and `add_cover` do."""
    with av.open(f"file:{path}", "w") as file:
        for packets in [add(file) for add in adders]:
            file.mux(packets)
    return path


def remux(source, path, edit=lambda packets: packets, **muxer_options):
    """Copies the video stream, with its list of packets passed through `edit`."""
    with av.open(source) as old, av.open(path, "w", container_options=muxer_options) as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for packet in edit([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path


def join(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    return path


def overwrite_packet(path, place, edit):
    """Replaces a packet's bytes where they lie in an MP4, Matroska or AVI file."""
    with av.open(path) as file:
        old = [bytes(packet) for packet in file.demux(video=0)][place]
    data, new = path.read_bytes(), edit(old)
    assert data.count(old) == 1
    assert len(new) == len(old)
    path.write_bytes(data.replace(old, new))
    return path


@functools.cache
def _texture(height, width):
    blocks = np.random.default_rng(0).integers(30, 226, (height // 8 + 1, width // 8 + 1, 3))
    return blocks.astype(np.uint8).repeat(8, 0).repeat(8, 1)[:height, :width]


def _display_matrix(turns, mirrored):
    # Row vectors with y pointing down: a quarter turn anticlockwise takes (1, 0) to (0, -1).
    turn = np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), turns % 4)
    (a, b), (c, d) = (np.diag([-1 if mirrored else 1, 1]) @ turn * 2**16).tolist()
    return [a, b, 0, c, d, 0, 0, 0, 2**30]
