import subprocess
import sys

import av

from vidpack.samples import make_samples


def command(*arguments):
    full = [sys.executable, "-m", "vidpack.samples", *map(str, arguments)]
    return subprocess.run(full, capture_output=True, text=True)


def test_the_seed_alone_decides_the_videos(tmp_path):
    paths = make_samples(tmp_path / "a", per_class=1, seed=5)
    assert [path.parent.name for path in paths] == ["bouncing", "circling", "pulsing", "swaying"]
    with av.open(paths[0]) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        assert [(each.height, each.width) for each in container.decode()] == [(240, 320)] * 48
    assert command(tmp_path / "b", "--per-class", 2, "--seed", 5).returncode == 0
    again = [path.read_bytes() for path in sorted(tmp_path.glob("b/*/*.mp4"))]
    assert again[::2] == [path.read_bytes() for path in paths]
    assert len(set(again)) == 8
    assert make_samples(tmp_path / "c", per_class=1)[0].read_bytes() != again[0]


def test_bad_input_gets_a_sentence(tmp_path):
    assert "--per-class must be 1 or more" in command(tmp_path, "--per-class", 0).stderr
    (tmp_path / "file").touch()
    assert command(tmp_path / "file").stderr.endswith("choose another folder\n")
