"""Arrays on either device, and a plain float64 reference."""

import numpy as np


def put(array, device):
    if device == "cpu":
        return array.copy()
    import cupy

    return cupy.asarray(np.ascontiguousarray(array))


def get(array):
    return array if isinstance(array, np.ndarray) else array.get()


def noise(shape, dtype=np.uint8, seed=0):
    """Values in 0..255, with fractions where the type has them."""
    return np.random.default_rng(seed).uniform(0, 255.9, shape).astype(dtype)


def random_matrices(*counts, seed=0):
    """Turned, sheared and shifted enough that a small picture's output has some border."""
    spread = np.array([[0.3, 0.3, 4], [0.3, 0.3, 4]])
    return np.eye(2, 3) + np.random.default_rng(seed).uniform(-1, 1, (*counts, 2, 3)) * spread


def reference_warp(image, matrix, size, *, fill=0.0, interp="bilinear"):
    """Warps a (C, H, W) image by weighing every source pixel for every output pixel."""
    rows, columns = np.indices(size)
    points = np.stack([columns, rows, np.ones(size)])
    x, y, _ = np.tensordot(np.linalg.inv(np.vstack([matrix, [0, 0, 1]])), points, 1)

    def weights(position, length):
        distance = position[..., None] - np.arange(length)
        if interp == "nearest":
            return ((distance >= -0.5) & (distance < 0.5)).astype(float)
        return np.maximum(1 - abs(distance), 0)

    border = np.reshape(fill, (-1, 1, 1))
    down, across = weights(y, image.shape[1]), weights(x, image.shape[2])
    return border + np.einsum("chw,yxh,yxw->cyx", image.astype(float) - border, down, across)


class Foreign:
    """Another library's GPU array, known only by its interface."""

    def __init__(self, array, **entries):
        self._array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | entries


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__
