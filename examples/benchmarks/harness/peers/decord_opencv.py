"""decord in software, with OpenCV."""

import cv2
import decord
import numpy as np

from .recipe import CLIP_SHAPE, SCALE, SHIFT, SIDE, Clip, Job


class Loader:
    def __init__(self, job: Job) -> None:
        cv2.setNumThreads(0)
        self.job = job
        self.result = np.empty(CLIP_SHAPE, np.float32)
        # Each is the faster on its side: decord scales before it converts to RGB, OpenCV after.
        self.decord_scales = job.height >= 2 * SIDE

    def open(self, path: str) -> int:
        size = {"width": self.job.scaled_width, "height": SIDE} if self.decord_scales else {}
        self.reader = decord.VideoReader(path, num_threads=1, **size)
        return len(self.reader)

    def clip(self, frames: list[int]) -> Clip:
        for position, picture in enumerate(self.reader.get_batch(frames).asnumpy()):
            if not self.decord_scales:
                picture = cv2.resize(picture, (self.job.scaled_width, SIDE))
            for channel, plane in enumerate(cv2.split(picture[:, self.job.columns])):
                scale, shift = SCALE.item(channel), SHIFT.item(channel)
                target = self.result[channel, position]
                cv2.addWeighted(plane, scale, plane, 0, shift, dst=target, dtype=cv2.CV_32F)
        return self.result
