import av
import numpy as np
import pytest
from PIL import Image

from tests.parity.pipelines import Video

# Between them: 720p, BT.709, non-square pixels, an odd width, and 12, 25, 28 and 29.97 frames a
# second.
NATURAL = [
    "sam2_dog_720p.mp4",
    "kinetics_arm_wrestling_340x256.mp4",
    "bikes.mp4",
    "ssv2_task5_0.webm",
]


def write_pan(path, height=426, width=240, count=270):
    """A portrait pan over texture with detail at every scale, in millisecond timestamps."""
    random = np.random.default_rng(0)
    canvas = np.full((height + count, width + count, 3), 128.0)
    for cells, channels, contrast in ((6, 3, 70), (40, 1, 70), (200, 1, 60)):
        for channel in range(3):
            if channel < channels:
                noise = Image.fromarray(random.random((cells, cells), np.float32) - 0.5)
                layer = np.asarray(noise.resize(canvas.shape[1::-1], Image.Resampling.BICUBIC))
            canvas[..., channel] += contrast * layer
    canvas = canvas.clip(0, 255).astype(np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "veryfast"})
        stream.height, stream.width = height, width
        for step in range(count):
            window = canvas[step : step + height, step : step + width].copy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(window, format="rgb24")))
        container.mux(stream.encode())


@pytest.fixture(scope="session")
def generated_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("footage") / "pan.mkv"
    write_pan(path)
    return Video.read(path)


@pytest.fixture(scope="session", params=[*NATURAL, "generated"])
def video(request):
    if request.param == "generated":
        return request.getfixturevalue("generated_video")
    return Video.read(request.getfixturevalue("real_data") / "videos" / request.param)
