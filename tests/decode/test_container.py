import av

from tests import videos
from vidpack.decode.container import Container
from vidpack.sources.folder import LocalFile


def test_demuxing_ahead_counts_the_bytes_of_other_streams(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as file:
        small = videos.add_stream(file, 60)
        large = videos.add_stream(file, 60, "rawvideo", size=(48, 64), pix_fmt="yuv420p")
        file.mux([*small, *large])
    with Container(LocalFile(tmp_path / "a.mkv")) as container:
        assert container.codec == "h264"
        next(packets := container.packets(2**16))
        assert container.reader.tell() < container.size
        assert len(list(packets)) == 59
