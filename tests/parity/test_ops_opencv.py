"""OpenCV and torch judge vidpack.ops, which is given both NumPy arrays and torch tensors."""

import itertools

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tests.ops.support import noise, random_matrices
from vidpack import ops
from vidpack.errors import UsageError

SIZE = (90, 140)
FILL = (10, 114, 250)
# Some of OpenCV's paths round positions to 1/32 of a pixel, which moves them by up to this.
POSITION_ERROR = 1 / 64 + 1 / 512


@pytest.fixture(params=["numpy", "torch", pytest.param("torch-cuda", marks=pytest.mark.gpu)])
def call(request):
    """Calls an op on one kind of array, and gives the result as NumPy."""

    def on_torch(op, array, *arguments, **options):
        tensor = torch.from_numpy(array).to("cpu" if request.param == "torch" else "cuda")
        result = op(tensor, *arguments, **options)
        assert result.device == tensor.device
        return result.cpu().numpy()

    def on_numpy(op, *arguments, **options):
        return op(*arguments, **options)

    return on_numpy if request.param == "numpy" else on_torch


def opencv_warp(images, matrices, flags):
    pairs = zip(images, matrices, strict=True)
    return np.stack([cv2.warpAffine(*p, SIZE[::-1], flags=flags, borderValue=FILL) for p in pairs])


def soft_images(dtype):
    """Pictures that fade into the fill, so that a small slip in position is a small error."""
    pictures = noise((3, 100, 120, 3), float)
    pictures[:, :8] = pictures[:, -8:] = pictures[:, :, :8] = pictures[:, :, -8:] = FILL
    return np.stack([cv2.GaussianBlur(picture, (0, 0), 1.5) for picture in pictures]).astype(dtype)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_bilinear_warp(call, dtype, inverse):
    images, matrices = soft_images(dtype), random_matrices(3)
    flags = cv2.INTER_LINEAR | (cv2.WARP_INVERSE_MAP if inverse else 0)
    expected = opencv_warp(images.astype("f4") if dtype == "float16" else images, matrices, flags)
    result = call(
        ops.warp_affine, images, matrices, SIZE, layout="nhwc", fill=FILL, inverse=inverse
    )
    slopes = sum(abs(np.diff(images.astype(float), axis=axis)).max() for axis in (1, 2))
    rounding = {"uint8": 1, "float16": 0.0625}.get(dtype, 0)
    assert_allclose(result, expected, rtol=0, atol=slopes * POSITION_ERROR + rounding)
    assert abs(result.astype(float) - expected).mean() < 0.06


def test_bilinear_warp_of_noise_where_opencv_does_not_round(call):
    images = noise((3, 100, 120, 3), np.float32)
    matrices = np.round(random_matrices(3) * 32) / 32
    expected = opencv_warp(images, matrices, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    result = call(ops.warp_affine, images, matrices, SIZE, layout="nhwc", fill=FILL, inverse=True)
    assert_allclose(result, expected, rtol=0, atol=1e-3)


def test_nearest_warp_differs_only_beside_ties(call):
    images, matrices = noise((3, 100, 120, 3)), random_matrices(3)
    expected = opencv_warp(images, matrices, cv2.INTER_NEAREST)
    result = call(
        ops.warp_affine, images, matrices, SIZE, layout="nhwc", fill=FILL, interp="nearest"
    )
    points = np.stack([*np.indices(SIZE)[::-1], np.ones(SIZE)])
    positions = np.tensordot([cv2.invertAffineTransform(m) for m in matrices], points, 1)
    clear = (abs(positions % 1 - 0.5) > 1 / 512).all(axis=1)
    assert clear.mean() > 0.98
    assert_array_equal(result[clear], expected[clear])


def test_matrices(call):
    start, end = noise((2, 3, 2), np.float32)
    expected = cv2.getAffineTransform(start, end)
    assert_allclose(call(ops.affine_from_points, start, end), expected, atol=1e-9)
    assert_allclose(call(ops.invert_affine, expected), cv2.invertAffineTransform(expected))


def test_letterbox_is_a_resize_and_a_border(call):
    image = noise((240, 426, 3), np.float32)
    content = cv2.resize(image, (224, 126), interpolation=cv2.INTER_LINEAR)
    expected = cv2.copyMakeBorder(content, 49, 49, 0, 0, cv2.BORDER_CONSTANT, value=FILL)
    matrix = ops.letterbox_matrix((240, 426), (224, 224))
    result = call(ops.warp_affine, image, matrix, (224, 224), layout="nhwc", fill=FILL)
    assert_allclose(result, expected, rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("source", "target"), list(itertools.permutations(["rgb", "bgr", "rgba", "bgra", "gray"], 2))
)
def test_convert_color(call, source, target):
    image = noise((40, 56, 1 if source == "gray" else len(source)))
    expected = np.atleast_3d(cv2.cvtColor(image, getattr(cv2, f"COLOR_{source}2{target}".upper())))
    result = call(ops.convert_color, image, source, target)
    # OpenCV's gray has weights of 15 bits.
    assert_allclose(result, expected, rtol=0, atol=1 if target == "gray" else 0)
    assert (result != expected).mean() < 0.01


def test_pack_clips_is_a_blob(call):
    frames, mean = noise((4, 30, 40, 3)), (123.7, 116.3, 103.5)
    expected = cv2.dnn.blobFromImages(list(frames), 1 / 58, mean=mean, swapRB=True)
    result = call(ops.pack_clips, frames, source="bgr", layout="tchw", mean=mean, scale=1 / 58)
    assert_allclose(result, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_upsample_nearest(call, dtype):
    images = noise((2, 3, 10, 16), dtype)
    expected = torch.nn.functional.interpolate(torch.from_numpy(images), scale_factor=3)
    assert_array_equal(call(ops.upsample_nearest, images, 3), expected.numpy(), strict=True)


def test_tensors_may_be_views_and_options(device):
    frames = torch.from_numpy(noise((4, 3, 12, 20))).to(device).permute(0, 2, 3, 1)[1:, 2:, ::2]
    mean = torch.tensor([1.0, 2, 3])
    out = torch.zeros(2, 3, 3, 10, 10, dtype=torch.float16, device=device)
    ops.pack_clips(frames, dtype=torch.float16, mean=mean, out=out[1])
    assert torch.equal(out[1].cpu(), (frames.cpu() - mean).permute(3, 0, 1, 2).half())
    assert not out[0].any()
    assert ops.pack_clips(frames[:0]).shape == (3, 0, 10, 10)


def test_a_gradient_is_never_dropped_silently(device):
    images = torch.rand(1, 3, 4, 4, device=device, requires_grad=True)
    with pytest.raises(UsageError, match=r"pass images\.detach\(\)"):
        ops.upsample_nearest(images, 2)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            out = torch.zeros(1, 3, 8, 8, device=device)
            assert torch.equal(ops.upsample_nearest(images, 2, out=out)[..., ::2, ::2], images)


def test_autograd_notices_a_write_to_out():
    weight, saved = torch.ones(1, requires_grad=True), torch.ones(1, 2, 2)
    loss = (weight * saved).sum()
    ops.upsample_nearest(torch.zeros(1, 1, 1), 2, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("message", "tensor"),
    [
        ("bfloat16", torch.ones(1, 2, 2).bfloat16()),
        ("plain tensor", torch.ones(1, 2, 2).to_sparse()),
        ("plain tensor", torch.ones(1, 2, 2, dtype=torch.complex64).conj().imag),
        ("not on meta", torch.ones(1, 2, 2, device="meta")),
    ],
)
def test_tensors_that_are_not_plain_memory_are_refused(message, tensor):
    with pytest.raises(UsageError, match=message):
        ops.upsample_nearest(tensor, 2)
