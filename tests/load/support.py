"""Small videos to load, and ways to compare what comes out."""

import os

import numpy as np
import pytest

import vidpack
from tests import videos

COLOUR = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4}
AUGMENT = vidpack.Augment(scale=(0.3, 1), flip=0.5)
FRAME_COUNTS = {"jump/a.mp4": 30, "jump/b.mp4": 3, "jump/c.mp4": 21, "walk/d.mp4": 13}

real_gpu = pytest.mark.skipif("STAND_IN_FOLDER" in os.environ, reason="the stand-in won't do")


def from_(*places):
    """Runs a test of `stored` on each. Every epoch from "folder" starts processes."""
    return pytest.mark.parametrize("stored", places, indirect=True)


from_anywhere = from_("dataset", "cache", "folder")


def write_videos(folder):
    for number, (path, count) in enumerate(FRAME_COUNTS.items()):
        size = (64, 48) if number == 2 else (48, 64)
        videos.write(folder / path, range(100 * number, 100 * number + count), size=size)
    return folder


def again(loader):
    loader.set_epoch(0)
    return loader


def host(clips):
    return np.array(clips) if type(clips) is np.ndarray else clips.get()


def rows_of(batches):
    """Each clip, on the host, with its info."""
    return [row for batch in batches for row in zip(host(batch.clips), batch.info, strict=True)]


def rows_in(batches):
    return [(info.path, info.view) for batch in batches for info in batch.info]


def keys_of(batches):
    """All that tells one clip from another, in a form that can be compared and sorted."""
    return [
        (info.path, info.view, info.frames.tolist(), info.affine.tobytes(), clip.tobytes())
        for clip, info in rows_of(batches)
    ]


def assert_same_facts(info, expected):
    assert (info.path, info.view) == (expected.path, expected.view)
    for name in ("label", "frames", "times", "affine"):
        own, theirs = np.asarray(getattr(info, name)), np.asarray(getattr(expected, name))
        np.testing.assert_array_equal(
            own, theirs, f"{name} of {info.path} {info.view}", strict=True
        )
