"""Undamaged videos of every container, codec and stream structure, with the frames they hold."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tests import videos

COUNT = 40
# Large enough for NVDEC, with sides that the codecs must pad.
SIZE = (148, 172)
OPEN_H264 = "open-gop=1:bframes=3:repeat-headers=1"
OPEN_HEVC = "open-gop=1:bframes=4"


class Kind(NamedTuple):
    make: Callable
    is_planned: bool | None
    """None where that is up to the encoder or the demuxer."""
    numbers: Sequence[int] | None = range(COUNT)
    """None where only a plain decode can say."""


def encoded(codec="libx264", frames=COUNT, size=SIZE, **settings):
    return partial(videos.write, frames=frames, codec=codec, size=size, **settings)


def remuxed(make, edit, suffix=".mp4"):
    return lambda path: videos.remux(make(path.with_suffix(f".source{suffix}")), path, edit)


def joined(first, second, suffix=".ts"):
    def make(path):
        early = first(path.with_suffix(f".0{suffix}"), frames=range(20))
        late = second(path.with_suffix(f".1{suffix}"), frames=range(20, COUNT))
        return videos.join(path, early, late)

    return make


def together(*adders):
    return lambda path: videos.write_streams(path, *adders)


def hide_five(packets):
    for packet in packets:
        packet.pts, packet.dts = (each - 5 * packet.duration for each in (packet.pts, packet.dts))
    return packets


def stamp_in_packet_order(packets):
    for place, packet in enumerate(packets):
        packet.pts = packet.dts = place * packet.duration
    return packets


def repeat_a_timestamp(packets):
    packets[7].pts = packets[7].dts = packets[6].pts
    return packets


def from_second_keyframe(packets):
    return packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]


def flag_all_as_keyframes(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


hevc, vp9 = partial(encoded, "libx265"), partial(encoded, "libvpx-vp9")
main = partial(videos.add_stream, frames=COUNT, size=SIZE)
thumbnail = partial(videos.add_stream, frames=range(500, 500 + COUNT))
later = {"ticks": range(20, COUNT)}

KINDS = {
    **{f"h264.{end}": Kind(encoded(), True) for end in ("mp4", "MOV", "mkv", "ts", "flv", "3gp")},
    **{f"hevc.{end}": Kind(hevc(), True) for end in ("mp4", "mkv", "ts")},
    "h264.MTS": Kind(encoded(muxer="mpegts"), True),
    "h264.avi": Kind(encoded(), False),
    "h264.mxf": Kind(encoded(), None),
    "h264.wmv": Kind(encoded(), None),
    "h264.mpg": Kind(encoded(), None),
    "raw.h264": Kind(encoded(), False),
    "raw.hevc": Kind(hevc(), False),
    "raw.m4v": Kind(encoded("mpeg4", muxer="m4v"), False),
    "raw.m2v": Kind(encoded("mpeg2video"), False),
    "raw.obu": Kind(encoded("libsvtav1"), None),
    "raw.y4m": Kind(encoded("rawvideo"), False),
    "vp8.webm": Kind(encoded("libvpx"), True),
    "vp8.ogv": Kind(encoded("libvpx"), None),
    "vp9.webm": Kind(vp9(), True),
    "vp9.mp4": Kind(vp9(), True),
    "vp9.ivf": Kind(vp9(), True),
    "av1.mp4": Kind(encoded("libsvtav1"), True),
    "av1.mkv": Kind(encoded("libsvtav1"), True),
    "mpeg4.avi": Kind(encoded("mpeg4", options={"bf": "2"}), False),
    "mpeg4.mp4": Kind(encoded("mpeg4", options={"bf": "2"}), False),
    "mpeg1.mpg": Kind(encoded("mpeg1video"), False),
    "mpeg2.vob": Kind(encoded("mpeg2video", options={"bf": "2"}), False),
    "mpeg2.ts": Kind(encoded("mpeg2video", options={"bf": "2"}), False),
    "mpeg2.mxf": Kind(encoded("mpeg2video"), False),
    "h263.3gp": Kind(encoded("h263", size=(144, 176)), False),
    "sorenson.flv": Kind(encoded("flv"), False),
    "wmv2.wmv": Kind(encoded("wmv2"), False),
    "mjpeg.avi": Kind(encoded("mjpeg"), False),
    "prores.mov": Kind(encoded("prores"), False),
    "ffv1.mkv": Kind(encoded("ffv1"), False),
    "animated.gif": Kind(encoded("gif"), False),
    "matroska_named.mp4": Kind(encoded(muxer="matroska"), True),
    "transport_named.mp4": Kind(encoded(muxer="mpegts"), True),
    "avi_named.mp4": Kind(encoded("mpeg4", muxer="avi"), False),
    "fragmented.mp4": Kind(encoded(muxer_options={"movflags": "frag_keyframe+empty_moov"}), True),
    "live.webm": Kind(vp9(muxer_options={"live": "1"}), True),
    "one_frame.mp4": Kind(encoded(frames=1), None, [0]),
    "no_b_frames.mp4": Kind(encoded(params="bframes=0"), True),
    "no_b_frames_hevc.mp4": Kind(hevc(params="bframes=0"), True),
    "intra.mp4": Kind(encoded(gop=1), True),
    "slices.mp4": Kind(encoded(params="slices=3"), True),
    "scaling_lists.mp4": Kind(encoded(params="cqm=jvt"), True),
    "open_gop.mp4": Kind(encoded(params=OPEN_H264), True),
    "intra_refresh.mp4": Kind(encoded(params="intra-refresh=1"), True),
    "open_gop_hevc.mp4": Kind(hevc(params=OPEN_HEVC), True),
    "open_gop_hevc.ts": Kind(hevc(params=OPEN_HEVC), True),
    "leading_pictures.mp4": Kind(hevc(params="open-gop=0:radl=2:min-keyint=12"), True),
    "temporal_layers.mp4": Kind(hevc(params="temporal-layers=3"), True),
    "ten_bit.mp4": Kind(encoded(pix_fmt="yuv420p10le"), True),
    "ten_bit_hevc.mp4": Kind(hevc(pix_fmt="yuv420p10le"), True),
    "full_chroma.mp4": Kind(encoded(pix_fmt="yuv444p"), True),
    "odd_size.webm": Kind(vp9(size=(147, 171)), True),
    "turned.mp4": Kind(encoded(turns=1, mirrored=True, sar=2, params="colormatrix=bt709"), True),
    "interlaced.mp4": Kind(encoded(params="interlaced=1"), False),
    "variable_rate.mp4": Kind(encoded(ticks=[n * n // 9 + n for n in range(COUNT)]), True),
    "edit_list.mp4": Kind(remuxed(encoded(), hide_five), True, range(5, COUNT)),
    "edit_list_hevc.mp4": Kind(remuxed(hevc(), hide_five), True, range(5, COUNT)),
    "false_timestamps.mp4": Kind(remuxed(encoded(), stamp_in_packet_order), False, None),
    "false_timestamps_hevc.mkv": Kind(remuxed(hevc(), stamp_in_packet_order), False),
    "repeated_timestamp.mkv": Kind(remuxed(encoded(params="bframes=0"), repeat_a_timestamp), False),
    "false_keyframes.mp4": Kind(remuxed(encoded(), flag_all_as_keyframes), None),
    "false_keyframes_av1.mp4": Kind(remuxed(encoded("libsvtav1"), flag_all_as_keyframes), None),
    "starts_in_a_gop.ts": Kind(remuxed(encoded(), lambda each: each[5:]), False, range(12, COUNT)),
    "starts_open.ts": Kind(remuxed(encoded(params=OPEN_H264), from_second_keyframe), False, None),
    "starts_open_hevc.ts": Kind(remuxed(hevc(params=OPEN_HEVC), from_second_keyframe), False, None),
    "joined.ts": Kind(joined(encoded(), encoded()), False),
    "size_change.ts": Kind(joined(encoded(), encoded(size=(60, 96), **later)), False),
    "size_change.h264": Kind(joined(encoded(), encoded(size=(60, 96)), ".h264"), False),
    "depth_change.hevc": Kind(joined(hevc(), hevc(pix_fmt="yuv420p10le"), ".hevc"), False),
    "with_sound.mp4": Kind(together(videos.add_sound, main), True),
    "with_sound.ts": Kind(together(videos.add_sound, main), True),
    "with_cover.mp4": Kind(together(partial(videos.add_cover, size=(400, 400)), main), True),
    "two_streams.mp4": Kind(together(main, thumbnail), True),
    "two_streams.mkv": Kind(together(thumbnail, main), True),
    "two_streams.ts": Kind(together(thumbnail, main), True),
}
