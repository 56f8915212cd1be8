"""Presets whose frameworks are not run, against the libraries that those frameworks scale with."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.parity.pipelines import converted, passes_gate

TSN_MEAN, TSN_STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])


def short_side_to(side, picture, rounding):
    ratio = side / min(picture.shape[:2])
    return [int(length * ratio + rounding + 1e-9) for length in picture.shape[:2]]


def tsn_views(picture):
    height, width = short_side_to(256, picture, rounding=0.5)
    scaled = (cv2.resize(picture, (width, height)) - TSN_MEAN) / TSN_STD
    down, across = (height - 224) // 4, (width - 224) // 4
    steps = [(0, 0), (0, 4), (4, 0), (4, 4), (2, 2)]
    crops = [scaled[y * down :, x * across :][:224, :224] for y, x in steps]
    return [view for crop in crops for view in (crop, crop[:, ::-1])]


def x3d_views(picture):
    height, width = short_side_to(182, picture, rounding=0)
    values = torch.from_numpy((picture / 255 - 0.45) / 0.225).permute(2, 0, 1)[None]
    scaled = torch.nn.functional.interpolate(values, (height, width), mode="bilinear")
    corners = np.ceil(np.outer([0, 0.5, 1], [height - 182, width - 182])).astype(int)
    return [scaled[0, :, y : y + 182, x : x + 182].permute(1, 2, 0).numpy() for y, x in corners]


def tao_views(picture):
    stretched = Image.fromarray(picture).resize((224, 224), Image.Resampling.BILINEAR)
    return [np.asarray(stretched) / 127.5 - 1]


def yolo_views(picture):
    height, width = (round(side * 640 / max(picture.shape[:2])) for side in picture.shape[:2])
    canvas = np.full((640, 640, 3), 114)
    top, left = (640 - height) // 2, (640 - width) // 2
    canvas[top : top + height, left : left + width] = cv2.resize(picture, (width, height))
    return [canvas / 255]


@pytest.mark.parametrize(
    ("name", "views", "level"),
    [
        ("tsn", tsn_views, 1 / TSN_STD),
        ("x3d_xs", x3d_views, 1 / (255 * 0.225)),
        ("tao", tao_views, 1 / 127.5),
        ("yolo", yolo_views, 1 / 255),
    ],
    ids=["tsn", "x3d_xs", "tao", "yolo"],
)
def test_pixels(video, name, views, level):
    frames, ours = converted(video, preset=name, seq=2, clips=1, layout="thwc")
    theirs = np.stack([views(picture) for picture in video.rgb(frames[0])], axis=1)
    assert passes_gate(ours, theirs, level)
