import io

import numpy as np
import pytest
from PIL import Image

from vidpack.recipe.reduced import jpeg_format
from vidpack.transform.jpeg.codec import JpegDecoder, encode_jpeg
from vidpack.transform.jpeg.strips import join_jpegs


def noise(size, seed=0, quality=90):
    return encode_jpeg(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8), quality)


def joined(jpegs):
    lengths = np.array([len(jpeg) for jpeg in jpegs])
    data = np.frombuffer(bytearray().join([*jpegs, bytes(lengths.sum())]), np.uint8)
    strips, _ = join_jpegs(data, lengths.cumsum() - lengths, lengths, lengths.sum())
    assert data[: lengths.sum()].tobytes() == b"".join(jpegs)
    return [data[at : at + n].tobytes() for at, n in zip(*strips[:2], strict=True)], strips.firsts


def planes(jpeg, size):
    data = np.frombuffer(jpeg, np.uint8)
    return JpegDecoder().decode(data, 0, len(data), jpeg_format(*size)).planes


@pytest.mark.parametrize(("size", "rows"), [((45, 71), 48), ((32, 16), 32), ((1, 1), 16)])
def test_a_strip_decodes_to_the_pixels_of_its_jpegs(size, rows):
    jpegs = [noise(size, seed) for seed in range(5)]
    (strip,), _ = joined(jpegs)
    tall = planes(strip, (5 * rows, size[1]))
    for n, jpeg in enumerate(jpegs):
        for own, whole, step in zip(planes(jpeg, size), tall, (1, 2, 2), strict=True):
            np.testing.assert_array_equal(whole[n * rows // step :][: len(own)], own)


def test_only_neighbours_that_are_coded_alike_are_joined():
    Image.new("RGB", (16, 16)).save(foreign := io.BytesIO(), "jpeg", optimize=True)
    usual, coarse, wide = noise((16, 16)), noise((16, 16), quality=50), noise((16, 32))
    jpegs = [usual, usual, coarse, wide, wide, usual, *[foreign.getvalue()] * 2]
    strips, firsts = joined(jpegs)
    assert firsts.tolist() == [0, 2, 3, 5, 6, 7]
    assert [strips[1], *strips[3:]] == [coarse, *jpegs[5:]]


def test_a_strip_is_never_too_tall():
    assert joined([noise((3000, 16))] * 5)[1].tolist() == [0, 2, 4]
