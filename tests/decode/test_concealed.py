"""Damage that a decoder passes over with only a line in its log."""

import av
import pytest

import vidpack
from tests import videos

PLAIN = {"seq": 12, "size": 16, "device": "cpu"}
SLICES = "slices=3:wpp=1:pools=1:ctu=16"


def write(path, codec, **settings):
    return videos.write(path, 12, codec, size=(96, 128), **settings)


def blot(at, filler=b"\xff" * 8):
    return lambda data: data[:at] + filler + data[at + len(filler) :]


def blot_the_last_slice(data):
    start = 0
    while (end := start + 4 + int.from_bytes(data[start : start + 4])) < len(data):
        start = end
    return blot(start + 6, b"\x01" * 4)(data)


def blot_the_matrix(data):
    # The header's last flags announce a matrix, whose first number may not be 0.
    at = data.index(b"\0\0\1\xb3") + 11
    return blot(at, bytes([data[at] & 0xFC | 2]))(data)


KINDS = {
    "a slice of HEVC": ("a.mp4", "libx265", {"params": SLICES}, 0, blot_the_last_slice),
    "HEVC's checksum": ("a.mp4", "libx265", {"params": "hash=1"}, 0, blot(-9, b"ab")),
    "MJPEG": ("a.avi", "mjpeg", {}, 5, blot(-200, b"\xff\0" * 8)),
    "FFV1": ("a.mkv", "ffv1", {"options": {"level": "3"}}, 5, blot(40)),
    "MPEG-2": ("a.mkv", "mpeg2video", {"gop": 6}, 6, blot_the_matrix),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_reported_on_any_cores_and_refused_under_strict(tmp_path, caplog, kind):
    name, codec, settings, place, edit = KINDS[kind]
    path = write(tmp_path / name, codec, **settings)
    vidpack.read(path, strict=True, **PLAIN)
    videos.overwrite_packet(path, place, edit)
    with av.open(path) as file:
        assert [frame.is_corrupt for frame in file.decode()] == [False] * 12
    for workers in (1, 4):
        caplog.clear()
        vidpack.read(path, workers=workers, **PLAIN)
        assert "it is damaged (1 packet could not be decoded)" in caplog.text
    with pytest.raises(vidpack.VideoError, match="it is damaged"):
        vidpack.read(path, strict=True, **PLAIN)


def test_convert_counts_it_and_keeps_the_clip(tmp_path):
    path = write(tmp_path / "a.mp4", "libx265", params=SLICES)
    videos.overwrite_packet(path, 0, blot_the_last_slice)
    report = vidpack.convert(path, tmp_path / "out", workers=1, **PLAIN)
    assert (report.videos_damaged, len(vidpack.open(tmp_path / "out"))) == (1, 1)


@pytest.mark.parametrize(("codec", "sei"), [("libx264", b"\x06\x05"), ("libx265", b"\x4e\x01\x05")])
def test_a_fault_in_metadata_is_no_damage_and_loses_no_frame(tmp_path, caplog, codec, sei):
    path = write(tmp_path / "a.mp4", codec, params="repeat-headers=1" * (codec == "libx265"))
    expected, _ = vidpack.read(path, **PLAIN)
    # The encoder's note about itself now claims to be longer than its unit.
    videos.overwrite_packet(path, 0, lambda d: blot(d.index(sei) + len(sei), b"\xff" * 40)(d))
    for options in ({"workers": 1, "strict": True}, {"workers": 4}):
        assert (vidpack.read(path, **options, **PLAIN)[0] == expected).all()
    assert "damaged" not in caplog.text
