"""torchcodec on the hardware decoders, with the transform on the GPU."""

from torchcodec.decoders import VideoDecoder, set_nvdec_cache_capacity

from .gpu_transform import GpuTransform
from .recipe import Clip, Job

# It keeps decoders by their surface count, so a mixed folder needs several for each thread.
set_nvdec_cache_capacity(256)


class Loader:
    def __init__(self, job: Job) -> None:
        self.transform = GpuTransform(job)
        self.decoder: VideoDecoder | None = None

    def open(self, path: str) -> int:
        # Dropping the last one first returns its hardware decoder to the cache.
        self.decoder = None
        # The approximate mode skips a scan of the file, and is exact at a constant frame rate.
        self.decoder = VideoDecoder(path, device="cuda:0", seek_mode="approximate")
        if self.decoder.cpu_fallback:
            raise RuntimeError(str(self.decoder.cpu_fallback))
        return len(self.decoder)

    def clip(self, frames: list[int]) -> Clip:
        assert self.decoder is not None
        return self.transform(self.decoder.get_frames_at(frames).data)
