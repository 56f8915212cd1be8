"""Batches of clips from JPEGs, on both back ends."""

import contextlib
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin
from threadpoolctl import threadpool_info, threadpool_limits

from tests import oracle
from tests.executors import stand_in
from tests.tolerances import assert_close
from tests.transform.support import FILTERS, named, render
from vidpack import Augment
from vidpack.recipe.augment import draw
from vidpack.recipe.crops import ResizedCrop
from vidpack.recipe.geometry import Framing
from vidpack.recipe.picture import Crop, Original
from vidpack.recipe.recipe import clip_shape
from vidpack.recipe.reduced import jpeg_format
from vidpack.recipe.resolve import resolve_recipe
from vidpack.transform.cuda import BatchLauncher
from vidpack.transform.jpeg import nvjpeg, renderers, strips
from vidpack.transform.jpeg.codec import JpegDecoder, JpegError, encode_jpeg
from vidpack.transform.jpeg.nvjpeg import describe_images
from vidpack.transform.jpeg.renderers import (
    CpuJpegRenderer,
    GpuPlanner,
    JpegClip,
    start_gpu_renderers,
)
from vidpack.transform.picture import Picture

pytestmark = pytest.mark.usefixtures("reused_nvjpeg")

WIDE, TALL = jpeg_format(45, 71, Original(100, 158)), jpeg_format(50, 33)
AUGMENTS = [
    Augment(scale=(0.1, 1), flip=0.5),
    Augment(short_side=(20, 60), flip=0.5, brightness=0.4, contrast=0.4, saturation=0.4),
    Augment(scale=(0.3, 1), rotate=30, brightness=0.4),
    Augment(flip=1),
]


def noise(picture, seed=0):
    shape = picture.height, picture.width, 3
    return encode_jpeg(np.random.default_rng(seed).integers(0, 256, shape, np.uint8), 90)


def decoded(device, jpeg, picture, backend=None):
    """The planes that this back end's decoder gives. Two decoders may round differently."""
    data = np.frombuffer(jpeg, np.uint8)
    if device == "cpu":
        return JpegDecoder().decode(data, 0, len(data), picture)
    import cupy

    planes = cupy.asarray(np.zeros((3, 64, 1024), np.uint8))
    cupy.cuda.Device().synchronize()
    cuda = BatchLauncher(0)
    handle = renderers.Handle(backend) if backend else renderers.Handle()
    with contextlib.closing(renderers.Nvjpeg(handle)) as decoder:
        images = describe_images(64 * 1024 * np.arange(3)[None], 1024)
        jpegs, sizes = (
            (np.array([0]), np.array([len(data)])),
            {(picture.height, picture.width): [0]},
        )
        decoder.decode(data, *jpegs, images, sizes, planes.data.ptr, cuda)
        cuda.wait()
    luma, *chroma = planes.get()
    height, width = picture.height, picture.width
    chroma = [plane[: -(-height // 2), : -(-width // 2)] for plane in chroma]
    return Picture(picture, (luma[:height, :width], *chroma))


def run(device, clips, options, first=0, count=None):
    """Each clip is a list of (JPEG, format), and a framing. Gives the batch and the affines."""
    recipe = resolve_recipe(options, {"seq": len(clips[0][0])})
    jpegs = list(dict.fromkeys(jpeg for frames, _ in clips for jpeg, _ in frames))
    offsets = dict(zip(jpegs, np.cumsum([0, *map(len, jpegs)]), strict=False))
    out = np.full((count or len(clips), *clip_shape(recipe)), 77, recipe.dtype)
    data, described = np.frombuffer(b"".join(jpegs), np.uint8), []
    for frames, framing in clips:
        own, formats = map(list, zip(*frames, strict=True))
        formats = formats[0] if len(set(formats)) == 1 else formats
        places = np.array([(offsets[jpeg], len(jpeg)) for jpeg in own])
        described.append(JpegClip(*places.T, formats, framing))
    if device == "cpu":
        return out, CpuJpegRenderer(recipe).render(data, described, out[first:])
    import cupy

    data = np.concatenate([data, np.zeros_like(data)])
    plan, affines = GpuPlanner(recipe).plan(data, described)
    out = cupy.asarray(out)
    cupy.cuda.Device().synchronize()
    with contextlib.closing(next(start_gpu_renderers(0, recipe.dtype, warm=False))) as renderer:
        renderer.run(plan, data, out[first : first + len(described)])
    return out.get(), affines


def frames_of(*formats):
    return [(noise(picture, seed), picture) for seed, picture in enumerate(formats)]


def framings():
    return [Framing(draw=draw(each, 0, 0, "a", (n,))) for n in range(2) for each in AUGMENTS]


def test_a_frame_is_a_baseline_420_jfif_that_pillow_reads():
    y, x = np.indices((45, 71))
    rgb = np.dstack([3 * x, 5 * y, 250 - x - y]).astype(np.uint8)
    image = Image.open(io.BytesIO(encode_jpeg(rgb, 90)))
    assert JpegImagePlugin.get_sampling(image) == 2
    assert "jfif" in image.info
    assert "progressive" not in image.info
    assert np.abs(np.asarray(image, float) - rgb).mean() < 1.5
    assert len(encode_jpeg(rgb, 50)) < len(encode_jpeg(rgb, 90))


def test_colours_come_back_as_they_went_in(device):
    rgb = np.broadcast_to(np.array([200, 30, 90], np.uint8), (50, 33, 3))
    options = {"size": 4, "fit": "stretch", "norm": "none", "layout": "thwc", "matrix": "bt709"}
    frame = encode_jpeg(rgb, 95), jpeg_format(50, 33, Original(50, 33, matrix=1))
    batch, _ = run(device, [([frame], Framing())], options)
    assert np.abs(batch - [200, 30, 90]).max() < 2


@pytest.mark.gpu
@pytest.mark.parametrize("backend", [None, "hybrid"])
def test_nvjpeg_gives_the_planes_of_the_cpu(backend):
    for picture in (WIDE, TALL, jpeg_format(1, 1), jpeg_format(64, 1000)):
        on_gpu = decoded("cuda", noise(picture), picture, backend).planes
        for plane, expected in zip(
            on_gpu, decoded("cpu", noise(picture), picture).planes, strict=True
        ):
            assert np.abs(plane.astype(int) - expected).max() <= 2


STORED = [
    {"interp": "bicubic", "channels": "bgr", "dtype": "float16"},
    {"interp": "bicubic", "dtype": "uint8"},
    {"interp": "lanczos"},
    {"interp": "bilinear", "channels": "gray"},
]


@pytest.mark.parametrize("options", [*FILTERS, *STORED], ids=named)
def test_augmented_clips_are_what_their_affines_say(device, options):
    options = {"size": (16, 20), "fill": 40, **options}
    frames = frames_of(WIDE, WIDE, TALL)
    batch, affines = run(device, [(frames, framing) for framing in framings()], options)
    for step, (jpeg, picture) in enumerate(frames):
        source = oracle.Source(decoded(device, jpeg, picture).planes, full_range=True)
        for clip, affine, framing in zip(batch, affines, framings(), strict=True):
            if framing.draw.degrees and options["interp"] == "nearest":
                continue
            expected = oracle.frame_by_affine(
                source,
                affine[step],
                is_cropped=isinstance(framing.draw.cut, ResizedCrop),
                colour=framing.draw.colour,
                original=picture.original and picture.original[:2],
                **options,
            )
            assert_close(clip[:, step], expected, oracle.level(**options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (6, 300), "fit": "stretch", "layout": "tchw", "interp": "bicubic"},
        {"size": 3, "fit": "crop", "layout": "thwc", "dtype": "uint8", "sar": "ignore"},
        {"size": (14, 10), "rotate": 90, "channels": "gray", "dtype": "float16", "fill": 9},
        {"size": 18, "crops": 10, "resize": 70, "channels": "bgr", "antialias": False},
        {"affine": (0.2, 0.05, 0, 0, 0.2, 1), "layout": "thwc", "interp": "nearest"},
    ],
    ids=named,
)
def test_a_clip_has_the_bytes_of_frames_made_one_by_one(device, options):
    options = {"size": (13, 18), **options}
    cropped = jpeg_format(20, 900, Original(60, 1900, crop=Crop(9, 11, 70, 30), matrix=1))
    frames = frames_of(WIDE, WIDE, TALL, cropped)
    frames.insert(1, frames[0])
    ways = [Framing(options.get("crops", 1) - 1), Framing(box=(5, 7, 30, 41)), *framings()[:3]]
    batch, _ = run(device, [(frames, framing) for framing in ways], options)
    pictures = [decoded(device, *frame) for frame in frames]
    for clip, framing in zip(batch, ways, strict=True):
        expected = render(device, [(picture, framing) for picture in pictures], options)
        axis = options.get("layout", "cthw").index("t")
        np.testing.assert_array_equal(clip, np.stack(expected, axis))


@pytest.mark.parametrize(
    "limit", [{"_MOST_PICTURES_A_TURN": 2}, {"_MOST_PLANE_BYTES": 30_000}], ids=named
)
def test_clips_go_to_their_rows_in_any_number_of_turns(device, monkeypatch, limit):
    frames = frames_of(WIDE, TALL, TALL, WIDE, WIDE, WIDE, TALL)
    clips = [(frames[2 * n : 2 * n + 3], framing) for n, framing in enumerate(framings()[:3])]
    expected, affines = run(device, clips, {"size": 8})
    monkeypatch.setattr(renderers, *limit.copy().popitem())
    batch, again = run(device, clips, {"size": 8}, first=1, count=5)
    np.testing.assert_array_equal(batch[1:4], expected)
    np.testing.assert_array_equal(again, affines)
    assert (batch[[0, 4]] == 77).all()


@pytest.mark.gpu
@pytest.mark.parametrize("count", [7, 20, 60])
def test_without_jpeg_engines_a_call_of_any_size_gives_the_same_clips(monkeypatch, count):
    clips = [(frames_of(*[WIDE, TALL] * count)[:count], Framing())]
    expected, _ = run("cpu", clips, {"size": 8, "norm": "none"})
    monkeypatch.setattr(renderers, "Handle", lambda: nvjpeg.Handle("hybrid"))
    monkeypatch.setattr(renderers, "Nvjpeg", nvjpeg.Nvjpeg)
    assert np.abs(run("cuda", clips, {"size": 8, "norm": "none"})[0] - expected).max() < 3


@pytest.mark.gpu
@pytest.mark.parametrize("picture", [WIDE, jpeg_format(256, 340)], ids=["small", "usual"])
def test_the_jpeg_engines_give_the_same_clips_from_strips(monkeypatch, picture):
    def noted(decoder, jpegs, cuda):
        calls.append((len(jpegs.lengths), status := start(decoder, jpegs, cuda)))
        return status

    BatchLauncher(0)
    if nvjpeg.Handle().backend != "hardware":
        pytest.skip("this card has no JPEG engines")
    clips = [(frames_of(*[picture] * 9, TALL, TALL, picture), Framing())]
    calls, start = [], nvjpeg._Decoder.start
    monkeypatch.setattr(nvjpeg._Decoder, "start", noted)
    joined, _ = run("cuda", clips, {"size": 24})
    monkeypatch.setattr(strips, "_MOST_PICTURES", 1)
    np.testing.assert_array_equal(joined, run("cuda", clips, {"size": 24})[0])
    assert calls == [(4, 0), (12, 0)]


@pytest.mark.gpu
def test_the_jpeg_engines_are_asked_what_they_support():
    BatchLauncher(0)
    if (handle := nvjpeg.Handle()).backend != "hardware":
        pytest.skip("this card has no JPEG engines")
    plain, progressive = (
        np.frombuffer(by_pillow((64, 64), progressive=n), np.uint8) for n in (0, 1)
    )
    with contextlib.closing(nvjpeg._Decoder(handle)) as decoder:
        assert decoder.supports(plain.ctypes.data, len(plain))
        assert not decoder.supports(progressive.ctypes.data, len(progressive))


@pytest.mark.gpu
def test_a_jpeg_that_the_engines_refuse_is_no_damage(monkeypatch):
    monkeypatch.setattr(renderers, "check_jpegs", lambda *_: None)
    frame = by_pillow((64, 64), progressive=True, quality=95), jpeg_format(64, 64)
    batch, _ = run("cuda", [([frame], Framing())], {"size": 2, "fit": "crop", "norm": "none"})
    assert np.abs(batch[0, :, 0, 0, 0] - [9, 99, 200]).max() < 2


@pytest.mark.gpu
def test_the_gpu_writes_nothing_past_a_batch():
    with pytest.raises(ValueError, match="is not the plan's"):
        run("cuda", [(frames_of(WIDE), Framing())], {"size": 8}, first=1)


def by_pillow(size=(33, 50), **options):
    Image.new("RGB", size, (9, 99, 200)).save(file := io.BytesIO(), "jpeg", **options)
    return file.getvalue()


def test_a_jpeg_from_another_encoder_is_read(device):
    frame = by_pillow(comment="moves the header", quality=95), TALL
    batch, _ = run(device, [([frame], Framing())], {"size": 2, "fit": "crop", "norm": "none"})
    assert np.abs(batch[0, :, 0, 0, 0] - [9, 99, 200]).max() < 2


@pytest.mark.parametrize(
    ("jpeg", "message"),
    [
        (noise(TALL)[:-99], "cut short"),
        (b"", "cut short"),
        (bytes(500) + b"\xff\xd9", "header can't be read"),
        (noise(WIDE), "is 71x45 YCbCr 420, not 33x50"),
        (by_pillow(subsampling=0), "is 33x50 YCbCr 444"),
        (noise(TALL)[:177] + b"\xff\xd9", "header can't be read"),
        (noise(TALL)[:181] + b"\xfe" * 17 + noise(TALL)[198:], "can't (be )?decode"),
    ],
    ids=["cut", "empty", "zeros", "size", "subsampling", "no scan", "bad table"],
)
def test_a_bad_jpeg_is_named(device, jpeg, message):
    good = frames_of(TALL)
    with pytest.raises(JpegError, match=message) as refusal:
        run(device, [([*good, (jpeg, TALL)], Framing())], {"size": 8})
    assert refusal.value.offset == len(good[0][0])


@pytest.mark.parametrize(("rows", "height"), [(1, 16), (16, 16), (17, 32), (49, 50), (50, 50)])
def test_decoding_stops_after_the_blocks_that_are_needed(rows, height):
    data = np.frombuffer(jpeg := noise(TALL), np.uint8)
    top = JpegDecoder().decode(data, 0, len(data), TALL, rows).planes
    assert [len(plane) for plane in top] == [height, height // 2, height // 2]
    for part, whole in zip(top, decoded("cpu", jpeg, TALL).planes, strict=True):
        assert np.array_equal(part, whole[: len(part)])


def test_a_jpeg_with_another_header_is_decoded_whole():
    jpeg = noise(TALL)
    data = np.frombuffer(jpeg[:2] + b"\xff\xfe\x00\x04hi" + jpeg[2:], np.uint8)
    luma = JpegDecoder().decode(data, 0, len(data), TALL, 1).planes[0]
    assert np.array_equal(luma, decoded("cpu", jpeg, TALL).planes[0])


def test_a_shared_jpeg_is_decoded_once_and_as_far_as_any_crop_needs(monkeypatch):
    first, second = frames_of(*[jpeg_format(96, 16)] * 2)
    clips = [([first, first], Framing(0)), ([first, second], Framing(1))]
    options, heights, decode = {"size": 16, "crops": 3}, [], JpegDecoder.decode

    def noted(*given):
        heights.append(len((picture := decode(*given)).planes[0]))
        return picture

    monkeypatch.setattr(JpegDecoder, "decode", noted)
    batch, _ = run("cpu", clips, options)
    assert heights == [64, 64]
    monkeypatch.setattr(renderers, "rows_read", lambda view: view.format.height)
    assert np.array_equal(batch, run("cpu", clips, options)[0])
    assert heights[2:] == [96, 96]


def test_renderers_on_threads_agree_and_leave_blas_as_it_was():
    clips = [(frames_of(WIDE, WIDE), framing) for framing in framings()]
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as threads:
        before = threadpool_info()
        results = list(threads.map(lambda _: run("cpu", clips, {"size": 12})[0], range(8)))
        assert threadpool_info() == before
    assert len({batch.tobytes() for batch in results}) == 1


@pytest.mark.slow
@stand_in.needs_compiler
def test_the_gpu_s_renderer_on_a_stand_in_without_jpeg_engines(stand_in_env):
    env = stand_in_env | {"STAND_IN_NO_JPEG_ENGINES": "1"}
    line = [sys.executable, "-m", "pytest", "-qx", "-m", "gpu", "-p", "no:cacheprovider", __file__]
    env |= {"VIDPACK_REQUIRE_GPU": "1"}
    result = subprocess.run(line, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
@stand_in.needs_compiler
@pytest.mark.parametrize(
    ("how", "tests"),
    [("never", "from_strips"), ("openly", "planes_of_the_cpu"), ("late", "cpu or turns")],
)
def test_the_stand_in_s_engines_take_jpegs_or_leave_them_to_the_cores(stand_in_env, how, tests):
    env = stand_in_env | {"STAND_IN_ENGINES_REFUSE": how}
    line = [sys.executable, "-m", "pytest", "-qx", "-m", "gpu", "-p", "no:cacheprovider", __file__]
    line += ["-k", tests]
    result = subprocess.run(line, env=env | {"VIDPACK_REQUIRE_GPU": "1"}, capture_output=True)
    assert result.returncode == 0, result.stdout
