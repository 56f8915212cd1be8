"""NVDEC gives software's pictures, or hands the video back. A stand-in needs no GPU."""

import ctypes
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from tests import videos
from tests.decode import headers
from tests.decode.kinds import KINDS, SIZE, encoded, hevc, remuxed, vp9
from tests.decode.support import (
    FRAME_SETS,
    REAL_VIDEOS,
    check_against_plain,
    digest,
    plain_decode,
    read,
)
from tests.executors.stand_in_gpu.nvcuvid import Driver
from vidpack.decode.container import Container
from vidpack.decode.decoding import Decoding, LeftToSoftware
from vidpack.decode.nvdec import cuvid
from vidpack.decode.nvdec.decoder import Nvdec
from vidpack.decode.nvdec.pool import DecoderPool
from vidpack.decode.nvdec.references import LOST
from vidpack.decode.video import VideoFrames
from vidpack.sources.folder import LocalFile
from vidpack.sources.video import VideoFile

# Each structure's size and its fields' offsets, as g++ lays out NVIDIA's headers (SDK 11.1).
LAYOUTS = {
    cuvid.Capabilities: (88, [0, 4, 8, 24, 25, 26, 28, 32, 36, 40, 42]),
    cuvid.DecoderSettings: (176, [0, 8, 16, 24, 28, 32, 40, 56, 64, 80, 88, 96, 104, 112]),
    cuvid.ParserSettings: (136, [0, 4, 48, 56, 64]),
    cuvid.Data: (32, [0, 8, 16]),
    cuvid.Sequence: (64, [13, 15, 16, 20, 40]),
    cuvid.PictureParameters: (4280, [8, 24, 184, 188, 384]),
    cuvid.Display: (24, [0]),
    cuvid.Mapping: (264, [0, 56]),
    cuvid.DecodeStatus: (192, [0]),
}
DAMAGED = "NVDEC met a damaged picture"
NO_MEMORY = "the GPU has too little memory to decode it"


def repeat_every_fifth(packets):
    """Adds VP9 packets of one byte, which show the last picture again."""
    edited = []
    for place, packet in enumerate(packets):
        edited += [packet, av.Packet(b"\x88")] if place % 5 == 3 else [packet]
    for place, packet in enumerate(edited):
        packet.pts, packet.dts, packet.time_base = 40 * place, 40 * place, packets[0].time_base
    return edited


def swap_two_timestamps(packets):
    packets[2].pts, packets[3].pts = packets[3].pts, packets[2].pts
    for packet in packets:
        packet.dts -= 8 * packet.duration
    return packets


HIDDEN_FRAMES = {"auto-alt-ref": "1", "lag-in-frames": "25", "deadline": "realtime"}
STREAMS = {
    "superframes.webm": vp9(options=HIDDEN_FRAMES | {"cpu-used": "5"}),
    "repeats.webm": remuxed(vp9(), repeat_every_fifth, ".webm"),
    # By vpxenc --profile=2 --passes=2 --auto-alt-ref=6, which PyAV's libvpx can't do: several
    # hidden pictures a packet, each shown by a later packet of its own.
    "ten_bit.ivf": lambda _: Path(__file__).parents[1] / "fixtures" / "vp9_10_bit.ivf",
    "many_references.mp4": encoded(gop=40, params="ref=16:bframes=16"),
    "lossless.mp4": encoded(params="qp=0"),
    "large_blocks.mp4": hevc(gop=40, params="ctu=64:bframes=8:rc-lookahead=10:ref=4"),
    "delimited.mp4": hevc(params="aud=1:repeat-headers=1:hash=1"),
}


class HostLane:
    stream = SimpleNamespace(ptr=0)

    def __init__(self, _):
        self._memory = None

    def reserve(self, count):
        self._memory = np.zeros(count, np.uint8)
        return SimpleNamespace(ptr=self._memory.ctypes.data)

    def wait(self):
        pass


def host_planes(picture):
    height, width, layout = picture.format[:3]
    return [
        np.frombuffer(ctypes.string_at(address, rows * pitch), f"u{layout.sample_bytes}").reshape(
            rows, -1
        )[:, :width]
        for (address, pitch), rows in zip(picture.device_planes, (height, height // 2), strict=True)
    ]


@pytest.fixture
def stand_in(monkeypatch):
    """Makes an Nvdec on a stand-in for the driver, which is its attribute `driver`."""
    monkeypatch.setattr("vidpack.decode.nvdec.decoder.BatchLauncher", HostLane)
    monkeypatch.setattr("tests.decode.support._downloaded", host_planes)
    drivers = []

    def make(memory=2**31, **behaviour):
        drivers.append(Driver(**behaviour))
        monkeypatch.setattr(cuvid, "libraries", drivers[-1].libraries)
        hardware = Nvdec(DecoderPool(0, memory))
        hardware.driver = drivers[-1]
        return hardware

    yield make
    assert [(each.broken_rules, each.parsers) for each in drivers] == [([], {})] * len(drivers)


@pytest.fixture(scope="module")
def pool():
    return DecoderPool(0, 2**31)


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def nvdec(request, pool):
    """On a GPU, the tests take turns on the same decoders."""
    return Nvdec(pool) if request.param == "cuda" else request.getfixturevalue("stand_in")()


def first_format(path, decoding):
    return read(path, FRAME_SETS["first"], lambda picture: picture.format, decoding)


def refusal_of(path, hardware, frames="dense"):
    """Checks the pictures too."""
    return check_against_plain(path, [frames], Decoding(5, hardware)).refusal


def check_hardware(path, hardware, sets=("sparse", "last", "dense")):
    software, formats = first_format(path, Decoding())
    with Container(LocalFile(path)) as container:
        picture, codec = formats[0], container.codec
    is_suitable = (
        software.planner
        and codec in cuvid.CODECS
        and picture.layout.shifts(1) == (1, 1)
        and picture.height % 2 == picture.width % 2 == 0
    )
    is_deep_h264 = codec == "h264" and picture.layout.bits > 8
    some_cards_refuse = is_deep_h264 or (codec != "h264" and min(picture[:2]) < 144)
    for name in sets:
        refusal = refusal_of(path, hardware, name)
        is_excused = some_cards_refuse and str(refusal).startswith("this GPU does not decode")
        assert not refusal or is_excused or not is_suitable, f"{name}: {refusal}"
    on_hardware = first_format(path, Decoding(5, hardware)).pictures[0]
    assert on_hardware._replace(layout=picture.layout) == picture
    if is_suitable and not refusal:
        assert on_hardware.layout != picture.layout


@pytest.mark.parametrize("structure", LAYOUTS)
def test_structures_are_laid_out_as_in_nvidias_headers(structure):
    fields = [getattr(structure, name) for name, _ in structure._fields_ if name[0] != "_"]
    assert (ctypes.sizeof(structure), [field.offset for field in fields]) == LAYOUTS[structure]


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.is_planned])
def test_every_kind(made, nvdec, name):
    check_hardware(made(name), nvdec)


@pytest.mark.parametrize("name", ["h264.mp4", "slices.mp4", "h264.ts"])
def test_the_format_comes_from_the_first_packet_s_headers(made, stand_in, monkeypatch, name):
    monkeypatch.delattr("vidpack.decode.software.SoftwareDecoder.decode")
    video, formats = first_format(made(name), Decoding(5, stand_in()))
    assert (video.on_hardware, formats[0][:2]) == (True, SIZE)


@pytest.mark.parametrize("name", STREAMS)
def test_streams_that_try_the_drivers_parser(tmp_path, nvdec, name):
    path = STREAMS[name](tmp_path / name)
    assert read(path, FRAME_SETS["first"]).video.planner
    check_hardware(path, nvdec)


@pytest.mark.parametrize("name", ["h264.mp4", "open_gop_hevc.ts", "vp9.webm"])
def test_a_file_that_is_sought_through(made, nvdec, name, memory):
    check_hardware(made(name), nvdec, FRAME_SETS)


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "vp9.webm"])
def test_a_surface_that_is_reused_at_once_is_copied_first(made, stand_in, name):
    check_hardware(made(name), stand_in(is_hasty=True))


def test_a_driver_that_reports_only_on_mapped_pictures_is_waited_for_once(made, stand_in):
    hardware = stand_in(is_lazy=True, damaged=30)
    assert refusal_of(made("h264.mp4"), hardware) == DAMAGED
    assert hardware.driver.calls["cuvidGetDecodeStatus"] < 350


def test_a_vp9_picture_that_was_overwritten_is_not_shown(stand_in):
    refusal = refusal_of(STREAMS["ten_bit.ivf"](None), stand_in(is_hasty=True, forgets_slots=True))
    assert refusal == "NVDEC no longer has a picture that is shown"


@pytest.mark.parametrize("name", ["h264.mp4", "no_b_frames.mp4", "open_gop_hevc.mp4", "hevc.mp4"])
@pytest.mark.parametrize("frames", [range, lambda _: [9]], ids=["all", "one"])
def test_a_lost_reference_picture_is_left_to_software(made, tmp_path, nvdec, name, frames):
    path = videos.remux(made(name), tmp_path / name, lambda packets: packets[:1] + packets[2:])
    video, pictures = read(path, frames, decoding=Decoding(5, nvdec))
    assert video.refusal == LOST
    assert pictures == read(path, frames).pictures


def test_only_wanted_pictures_are_mapped(made, stand_in):
    hardware = stand_in()
    assert refusal_of(made("no_b_frames.mp4"), hardware, "sparse") is None
    # Frames 6, 13, 19, 26 and 32, with a keyframe every 12.
    calls = hardware.driver.calls
    assert (calls["cuvidMapVideoFrame64"], calls["cuvidDecodePicture"]) == (5, 7 + 8 + 9)


@pytest.mark.parametrize(
    ("function", "call", "status", "reason"),
    [
        ("cuvidCreateVideoParser", 1, 1, "NVDEC failed to start (CUDA error 1)"),
        ("cuvidCreateDecoder", 1, 801, "NVDEC failed to start (CUDA error 801)"),
        ("cuvidCreateDecoder", 1, 2, NO_MEMORY),
        ("cuvidParseVideoData", 20, 1, "NVDEC failed to parse a packet (CUDA error 1)"),
        ("cuvidParseVideoData", 20, 0, "NVDEC found no picture in a packet"),
        ("cuvidParseVideoData", 41, 0, "a picture never comes out"),
        ("cuvidDecodePicture", 20, 1, "NVDEC failed to decode (CUDA error 1)"),
        ("cuvidMapVideoFrame64", 20, 205, "NVDEC failed to map a picture (CUDA error 205)"),
        ("cuMemcpyDtoDAsync_v2", 20, 1, "NVDEC failed to copy a picture (CUDA error 1)"),
    ],
)
def test_software_takes_over_from_a_failure(made, stand_in, function, call, status, reason, memory):
    hardware = stand_in(faults={function: (call, status)})
    video = check_against_plain(made("h264.mp4"), ["dense"], Decoding(5, hardware))
    assert video.planner
    assert video.refusal == reason
    assert not hardware.driver.decoders
    assert refusal_of(made("h264.mp4"), hardware) is None


@pytest.mark.parametrize("is_hasty", [False, True])
@pytest.mark.parametrize("damaged", [1, 2, 20, 37])
def test_damage_is_seen_in_pictures_that_are_not_wanted(tmp_path, stand_in, damaged, is_hasty):
    path = videos.write(tmp_path / "a.mp4", 37, gop=40, params="bframes=0")
    assert refusal_of(path, stand_in(damaged=damaged, is_hasty=is_hasty), "last") == DAMAGED


def test_an_interruption_passes_through_the_parser(made, stand_in, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(DecoderPool, "take", interrupt)
    with pytest.raises(KeyboardInterrupt):
        refusal_of(made("h264.mp4"), stand_in())


@pytest.mark.parametrize("make", [encoded(params="bframes=3"), hevc(params="b-adapt=0")])
def test_timestamps_that_belie_the_order_of_pictures_are_noticed(tmp_path, nvdec, make):
    path = remuxed(make, swap_two_timestamps)(tmp_path / "a.mp4")
    assert refusal_of(path, nvdec) == "pictures do not come out as their timestamps say"


@pytest.mark.parametrize(
    ("limits", "what"),
    [
        ({"is_supported": 0}, "10-bit hevc"),
        ({"output_formats": 1}, "10-bit hevc"),
        ({"least_height": 161}, "such small hevc frames"),
        ({"most_width": 175}, "such large hevc frames"),
        ({"most_macroblocks": 109}, "such large hevc frames"),
    ],
)
def test_a_refusal_names_the_cards_limit(made, stand_in, limits, what):
    refusal = refusal_of(made("ten_bit_hevc.mp4"), stand_in(limits=limits), "first")
    assert refusal == f"this GPU does not decode {what}"


def test_decoders_are_reused_within_their_memory_and_freed_with_the_pool(made, stand_in):
    hardware, counts = stand_in(memory=70 * 2**20), []
    driver = hardware.driver
    for name in ("h264.mp4", "slices.mp4", "hevc.mp4", "h264.mkv", "vp9.webm", "h264.ts"):
        assert refusal_of(made(name), hardware, "first") is None
        counts.append((driver.calls["cuvidCreateDecoder"], len(driver.decoders)))
    assert counts == [(1, 1), (1, 1), (2, 2), (2, 2), (3, 2), (3, 2)]
    del hardware
    gc.collect()
    assert not driver.decoders
    assert refusal_of(made("h264.mp4"), stand_in(memory=2**20), "first") == NO_MEMORY


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("av1.mp4", "av1"),
        ("mpeg2.ts", "mpeg2"),
        ("full_chroma.mp4", "4:2:0"),
        ("h264.avi", "AVI"),
        ("odd_size.webm", "odd sizes"),
    ],
)
def test_what_is_kept_from_the_hardware(made, stand_in, name, reason):
    hardware = stand_in()
    assert reason in refusal_of(made(name), hardware, "last")
    assert not hardware.driver.calls


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "temporal_layers.mp4"])
@pytest.mark.parametrize("crop", [(2, 12, 0, 4), (0, 12, 2, 4), (0, 14, 0, 6)], ids=str)
def test_only_a_stream_cropped_at_its_top_or_left_stays_in_software(
    made, tmp_path, nvdec, name, crop
):
    path = headers.crop_stream(made(name), tmp_path / name, *crop)
    video, pictures = read(path, FRAME_SETS["sparse"], decoding=Decoding(5, nvdec))
    is_near = crop[0] or crop[2]
    assert video.refusal == ("its stream is cropped at the top or left" if is_near else None)
    assert pictures == read(path, FRAME_SETS["sparse"]).pictures


def test_the_containers_crop_reaches_the_hardwares_pictures(tmp_path, nvdec):
    path = headers.add_clap(videos.write(tmp_path / "a.mp4", size=SIZE), SIZE, 3, 5, 7, 9)
    video, formats = first_format(path, Decoding(5, nvdec))
    assert (video.refusal, formats[0].upright_size) == (None, (140, 156))


@pytest.mark.parametrize(
    "change",
    [{"size": (160, 200)}, {"size": (148, 171)}, {"tags": {"colorspace": 1, "color_range": 2}}],
    ids=str,
)
def test_vp9_that_changes_midway(tmp_path, stand_in, change):
    first = videos.write(tmp_path / "0.ivf", 10, "libvpx-vp9", size=(148, 172))
    settings = {"size": (148, 172), "ticks": range(10, 20)} | change
    second = videos.write(tmp_path / "1.ivf", range(10, 20), "libvpx-vp9", **settings)
    path = tmp_path / "a.ivf"
    path.write_bytes(first.read_bytes() + second.read_bytes()[32:])

    def facts(picture):
        return picture.format._replace(layout=None)

    decoding = Decoding(5, stand_in())
    assert read(path, keep=facts, decoding=decoding).pictures == read(path, keep=facts).pictures
    check_against_plain(path, decoding=decoding)


@pytest.mark.parametrize("size", [(146, 172), (160, 200)], ids=str)
def test_vp9_that_changes_size_where_the_index_does_not_look(tmp_path, nvdec, monkeypatch, size):
    """As between keyframes, which no encoder here does."""
    monkeypatch.setattr("vidpack.decode.syntax._Vp9._keyframe_format", lambda *_: (0,))
    first = vp9(frames=10)(tmp_path / "0.ivf")
    second = vp9(frames=10, size=size, ticks=range(10, 20))(tmp_path / "1.ivf")
    path = tmp_path / "a.ivf"
    path.write_bytes(first.read_bytes() + second.read_bytes()[32:])
    assert refusal_of(path, nvdec) == "its size changes"


@pytest.mark.parametrize("codec", ["libx264", "libx265", "libvpx-vp9"])
def test_sizes_take_turns(tmp_path, nvdec, codec):
    """The first two are coded at one size."""
    sizes = [SIZE, (146, 172), (258, 342), SIZE]
    paths = [encoded(codec, 8, size)(tmp_path / f"{n}.mp4") for n, size in enumerate(sizes)]
    assert [refusal_of(path, nvdec) for path in paths] == [None] * 4


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "vp9.mp4"])
def test_a_damaged_video_does_not_ruin_the_next(made, tmp_path, nvdec, name):
    def blank(packet):
        return packet[:7] + bytes(len(packet) - 7)

    (path := tmp_path / name).write_bytes(made(name).read_bytes())
    videos.overwrite_packet(path, 13, blank)
    video, pictures = read(path, decoding=Decoding(5, nvdec))
    assert len(pictures) == len(plain_decode(path)), video.refusal
    assert refusal_of(made(name), nvdec) is None


@pytest.mark.gpu
@pytest.mark.parametrize("path", REAL_VIDEOS, ids=lambda path: path.name)
def test_nvdec_on_real_files(pool, path):
    check_hardware(path, Nvdec(pool))


@pytest.mark.gpu
def test_many_threads_at_once(tmp_path, pool):
    make = partial(encoded, size=(360, 640), gop=20)
    paths = [make(codec)(tmp_path / f"{codec}.mp4") for codec in ("libx264", "libx265")]
    for path in paths:
        plain_decode(path)

    def refusals(thread):
        hardware = Nvdec(pool)
        return {refusal_of(paths[(thread + turn) % 2], hardware) for turn in range(6)}

    with ThreadPoolExecutor(12) as threads:
        assert set().union(*threads.map(refusals, range(12))) == {None}


@pytest.mark.parametrize(
    "name", ["h264.mp4", "edit_list.mp4", "open_gop_hevc.mp4", "temporal_layers.mp4", "vp9.mp4"]
)
def test_packets_from_an_mp4_s_own_index(made, name, nvdec, monkeypatch):
    monkeypatch.setattr("vidpack.decode.listed._FEWEST_PACKETS", 1)
    monkeypatch.setattr("vidpack.decode.listed._FEWEST_BYTES", 0)
    video = check_against_plain(made(name), ["sparse", "last", "dense"], Decoding(5, nvdec))
    assert (video.index.is_listed, video.on_hardware, video.refusal) == (True, True, None)


def test_a_later_visit_decodes_nothing_in_software(stand_in, tmp_path, monkeypatch):
    path = videos.write(tmp_path / "a.mp4", 40, size=(240, 320), gop=8)
    decoding = Decoding(5, stand_in(), outline=b"")
    with Container(LocalFile(path)) as container:
        video = VideoFrames(container, decoding)
        list(video.pictures(np.array([0])))
        decoding = decoding._replace(outline=video.outline())
    monkeypatch.delattr(Container, "decode")
    video = check_against_plain(path, decoding=decoding)
    assert video.on_hardware
    assert video.outline() is None


def visit(path, decoding, frames):
    with VideoFile(LocalFile(path)).open(decoding) as video:
        batches = video.pictures(np.array(frames))
        return video, {n: digest(picture) for batch in batches for n, picture in batch}


def outlined(path, nvdec):
    decoding = Decoding(5, nvdec, hardware_only=True, outline=b"")
    with VideoFile(LocalFile(path)).open(decoding) as video:
        list(video.pictures(np.array([0])))
        return decoding._replace(outline=video.outline())


@pytest.mark.parametrize("frames", [[0, 3], [17, 18, 39], [0, 30]])
def test_nvdec_needs_no_demuxer_for_an_outlined_video(nvdec, tmp_path, monkeypatch, frames):
    path = videos.write(tmp_path / "a.mp4", 40, size=(240, 320), gop=8)
    (first, expected), decoding = visit(path, Decoding(), frames), outlined(path, nvdec)
    monkeypatch.delattr(av, "open")
    video, pictures = visit(path, decoding, frames)
    assert pictures == expected
    assert video.timeline.seconds(frames).tolist() == first.timeline.seconds(frames).tolist()


def test_an_outline_serves_neither_a_new_file_nor_a_damaged_one(stand_in, tmp_path):
    path = videos.write(tmp_path / "a.mp4", 60, size=(240, 320), options={"qp": "0"})
    decoding, status = outlined(path, stand_in()), path.stat()
    with av.open(path) as file, path.open("r+b") as raw:
        os.pwrite(raw.fileno(), b"\x7f" * 8, file.streams.video[0].index_entries[50].pos)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(LeftToSoftware, match="NAL lengths"):
        visit(path, decoding, range(60))
    videos.write(path, 30, size=(240, 320))
    assert len(visit(path, decoding, [29])[0].timeline) == 30
