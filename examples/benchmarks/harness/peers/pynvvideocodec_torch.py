"""PyNvVideoCodec, one decoder a thread kept from file to file, with the transform on the GPU."""

import PyNvVideoCodec
import torch

from .gpu_transform import GpuTransform
from .recipe import Clip, Job


class Loader:
    def __init__(self, job: Job) -> None:
        self.transform = GpuTransform(job)
        self.decoder: PyNvVideoCodec.SimpleDecoder | None = None

    def open(self, path: str) -> int:
        if self.decoder is None:
            self.decoder = PyNvVideoCodec.SimpleDecoder(
                path,
                gpu_id=0,
                cuda_stream=self.transform.stream.cuda_stream,
                use_device_memory=True,
                output_color_type=PyNvVideoCodec.OutputColorType.RGB,
            )
        else:
            self.decoder.reconfigure_decoder(path)
        return len(self.decoder)

    def clip(self, frames: list[int]) -> Clip:
        assert self.decoder is not None
        # The decoder reuses these surfaces at its next call; the transform has ended by then.
        surfaces = self.decoder.get_batch_frames_by_index(frames)
        pictures = torch.stack([torch.from_dlpack(surface) for surface in surfaces])
        return self.transform(pictures.permute(0, 3, 1, 2))
