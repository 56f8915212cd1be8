"""Resize, crop and normalize with torch, for the peers that decode on the GPU."""

import torch
from torch.nn.functional import interpolate

from .recipe import CLIP_SHAPE, SCALE, SHIFT, SIDE, Clip, Job


class GpuTransform:
    """Gives the thread that makes it a stream and a pinned buffer of its own."""

    def __init__(self, job: Job) -> None:
        self.job = job
        torch.set_num_threads(1)
        torch.cuda.set_device(0)
        self.stream = torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        self.scale = torch.from_numpy(SCALE).cuda()
        self.shift = torch.from_numpy(SHIFT).cuda()
        self.on_gpu = torch.empty(CLIP_SHAPE, device="cuda")
        self.on_host = torch.empty(CLIP_SHAPE, pin_memory=True)
        self.result: Clip = self.on_host.numpy()
        # A waiting thread sleeps rather than spins, leaving the cores to those that write.
        self.copied = torch.cuda.Event(blocking=True)

    def __call__(self, frames: torch.Tensor) -> Clip:
        """From uint8 TCHW. The result holds until the next call."""
        pixels = frames.to(torch.float32, memory_format=torch.contiguous_format)
        resized = interpolate(
            pixels, (SIDE, self.job.scaled_width), mode="bilinear", antialias=True
        )
        cropped = resized[..., self.job.columns].transpose(0, 1)
        torch.addcmul(self.shift, cropped, self.scale, out=self.on_gpu)
        self.on_host.copy_(self.on_gpu, non_blocking=True)
        self.copied.record(self.stream)
        self.copied.synchronize()
        return self.result
