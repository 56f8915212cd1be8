"""torchcodec in software, with torchvision's vectorized uint8 resize."""

import torch
from torchcodec.decoders import VideoDecoder
from torchvision.transforms.v2.functional import resize

from .recipe import CLIP_SHAPE, SCALE, SHIFT, SIDE, Clip, Job


class Loader:
    def __init__(self, job: Job) -> None:
        torch.set_num_threads(1)
        self.job = job
        self.scale, self.shift = torch.from_numpy(SCALE), torch.from_numpy(SHIFT)
        self.tensor = torch.empty(CLIP_SHAPE)
        self.result: Clip = self.tensor.numpy()

    def open(self, path: str) -> int:
        # The approximate mode skips a scan of the file, and is exact at a constant frame rate.
        self.decoder = VideoDecoder(path, num_ffmpeg_threads=1, seek_mode="approximate")
        return len(self.decoder)

    def clip(self, frames: list[int]) -> Clip:
        # This measured faster than the decoder's own `transforms=[Resize(...)]`.
        resized = resize(self.decoder.get_frames_at(frames).data, [SIDE, self.job.scaled_width])
        self.tensor.copy_(resized[..., self.job.columns].transpose(0, 1))
        self.tensor.mul_(self.scale).add_(self.shift)
        return self.result
