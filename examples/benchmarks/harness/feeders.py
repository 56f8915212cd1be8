"""Ways to feed a model with augmented clips, each as a skilled user would write it."""

import itertools
import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import torch
import torchvision
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision.io import decode_jpeg, read_file
from torchvision.transforms import v2

import vidpack

from .peers.recipe import SCALE, SHIFT

BATCH, SEQ, STRIDE, SIDE = 32, 16, 4, 224
AREA, RATIO = (0.3, 1.0), (3 / 4, 4 / 3)
_AUGMENT = v2.Compose([v2.RandomResizedCrop(SIDE, AREA, RATIO), v2.RandomHorizontalFlip()])
# A worker that made whole batches would deliver too seldom to be timed.
_CLIPS_A_DELIVERY = 2
_WARM_STEPS = 6
# So that an epoch outlasts the timing, as the peers' endless samplers do.
_CLIPS_A_VIDEO = 50


def make_loader(source: Path, device: str, clips: int = _CLIPS_A_VIDEO) -> "vidpack.Loader":
    return vidpack.loader(
        source,
        batch=BATCH,
        seq=SEQ,
        stride=STRIDE,
        size=SIDE,
        sample="random",
        clips=clips,
        augment=vidpack.Augment(scale=AREA, ratio=RATIO, flip=0.5),
        shuffle=True,
        drop_last=True,
        device=device,
    )


def vidpack_batches(source: Path, device: str) -> Iterator[torch.Tensor]:
    loader = make_loader(source, device)
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        for batch in loader:
            yield torch.from_dlpack(batch.clips)


def vidpack_loader(source: Path, device: str) -> Iterator[int]:
    for clips in vidpack_batches(source, device):
        assert clips.shape == (BATCH, 3, SEQ, SIDE, SIDE)
        yield BATCH


def _frame_numbers(count: int) -> list[int]:
    start = random.randrange(count - (SEQ - 1) * STRIDE)
    return list(range(start, start + SEQ * STRIDE, STRIDE))


class _Normalize:
    """From uint8 (..., T, C, H, W)."""

    def __init__(self, device: str) -> None:
        self._scale, self._shift = (torch.from_numpy(each).to(device) for each in (SCALE, SHIFT))

    def __call__(self, clips: torch.Tensor) -> torch.Tensor:
        floats = clips.transpose(-4, -3).to(torch.float32, memory_format=torch.contiguous_format)
        return floats.mul_(self._scale).add_(self._shift)


class Transform(NamedTuple):
    crop: Callable[[torch.Tensor], torch.Tensor] = _AUGMENT
    """Of one uint8 clip."""
    finisher: Callable[[str], Callable[[torch.Tensor], torch.Tensor]] = _Normalize
    """For a device, what makes floats of a batch of cropped clips."""


PLAIN = Transform()


class VideoClips(Dataset):
    def __init__(self, paths: Sequence[Path], transform: Transform = PLAIN) -> None:
        from torchcodec.decoders import VideoDecoder

        self._paths, self._decoder, self._crop = paths, VideoDecoder, transform.crop

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> torch.Tensor:
        video = self._decoder(self._paths[number], num_ffmpeg_threads=1, seek_mode="approximate")
        return self._crop(video.get_frames_at(_frame_numbers(len(video))).data)


class JpegClips(Dataset):
    def __init__(self, folders: Sequence[Path], count: int) -> None:
        self._folders, self._count = folders, count
        self._frames = len(os.listdir(folders[0]))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> torch.Tensor:
        return _AUGMENT(torch.stack(decode_jpeg(self.files(number))))

    def files(self, number: int) -> list[torch.Tensor]:
        folder = self._folders[number % len(self._folders)]
        return [read_file(f"{folder}/{frame:05}.jpg") for frame in _frame_numbers(self._frames)]


def _endless(dataset: Dataset, workers: int, **options) -> Iterator:
    loader = DataLoader(
        dataset,
        _CLIPS_A_DELIVERY,
        sampler=RandomSampler(dataset, replacement=True, num_samples=2**40),
        num_workers=workers,
        prefetch_factor=4,
        in_order=False,
        **options,
    )
    return iter(loader)


def _deliveries(
    dataset: Dataset, workers: int, device: str, transform: Transform = PLAIN
) -> Iterator[torch.Tensor]:
    """For a GPU the clips travel as uint8, and are finished there."""
    if device == "cpu":
        on_host = transform.finisher(device)
        return _endless(dataset, workers, collate_fn=lambda clips: on_host(torch.stack(clips)))
    deliveries, finish = _endless(dataset, workers, pin_memory=True), transform.finisher(device)
    return (finish(clips.to(device, non_blocking=True)) for clips in deliveries)


def data_loader(
    dataset: Dataset, workers: int, device: str, transform: Transform = PLAIN
) -> Iterator[int]:
    return map(len, _deliveries(dataset, workers, device, transform))


def vidpack_data_loader(dataset: Dataset, workers: int) -> Iterator[int]:
    return (len(batch["pixel_values"]) for batch in _endless(dataset, workers))


def whole_batches(dataset: Dataset, workers: int) -> Iterator[torch.Tensor]:
    deliveries = _deliveries(dataset, workers, "cuda")
    while True:
        yield torch.cat(list(itertools.islice(deliveries, BATCH // _CLIPS_A_DELIVERY)))


class _OnGpu:
    """Gives the thread that makes it a stream of its own."""

    def __init__(self, transform: Transform = PLAIN) -> None:
        torch.set_num_threads(1)
        torch.cuda.set_device(0)
        self.stream, self._done = torch.cuda.Stream(), torch.cuda.Event(blocking=True)
        torch.cuda.set_stream(self.stream)
        self._crop, self._finish = transform.crop, transform.finisher("cuda")

    def finish(self, clips: Sequence[torch.Tensor]) -> int:
        self._finish(torch.stack([self._crop(clip) for clip in clips]))
        self._done.record(self.stream)
        self._done.synchronize()
        return len(clips)


def torchcodec_cuda(paths: Sequence[Path], transform: Transform) -> Iterator[int]:
    from torchcodec.decoders import VideoDecoder, set_nvdec_cache_capacity

    set_nvdec_cache_capacity(256)
    gpu = _OnGpu(transform)
    while True:
        video = VideoDecoder(random.choice(paths), device="cuda:0", seek_mode="approximate")
        clip = video.get_frames_at(_frame_numbers(len(video))).data
        # This returns its hardware decoder to the cache.
        del video
        yield gpu.finish([clip])


def pynvvideocodec(paths: Sequence[Path], transform: Transform) -> Iterator[int]:
    import PyNvVideoCodec

    gpu = _OnGpu(transform)
    video = PyNvVideoCodec.SimpleDecoder(
        str(random.choice(paths)),
        gpu_id=0,
        cuda_stream=gpu.stream.cuda_stream,
        use_device_memory=True,
        output_color_type=PyNvVideoCodec.OutputColorType.RGB,
    )
    while True:
        surfaces = video.get_batch_frames_by_index(_frame_numbers(len(video)))
        clip = torch.stack([torch.from_dlpack(surface) for surface in surfaces])
        yield gpu.finish([clip.permute(0, 3, 1, 2)])
        video.reconfigure_decoder(str(random.choice(paths)))


HARDWARE_PEERS = {"torchcodec, CUDA": torchcodec_cuda, "PyNvVideoCodec": pynvvideocodec}


def cuda_jpeg(folders: Sequence[Path]) -> Iterator[int]:
    gpu, dataset = _OnGpu(), JpegClips(folders, len(folders))
    while True:
        numbers = random.choices(range(len(folders)), k=BATCH // 2)
        frames = decode_jpeg([file for n in numbers for file in dataset.files(n)], device="cuda")
        yield gpu.finish(torch.stack(frames).split(SEQ))


def _extract(path: Path, folder: Path, every: int = 1) -> Iterator[float]:
    """As `ffmpeg -vf fps=...,scale=-2:256 -q:v 3` does. Yields each frame's share of the video."""
    folder.mkdir(parents=True, exist_ok=True)
    scaler, encoder = av.video.reformatter.VideoReformatter(), av.CodecContext.create("mjpeg", "w")
    with av.open(str(path)) as video:
        stream = video.streams.video[0]
        source = stream.codec_context
        source.thread_count = encoder.thread_count = 1
        encoder.width, encoder.height = 2 * round(128 * source.width / source.height), 256
        encoder.pix_fmt, encoder.time_base = "yuvj420p", stream.time_base
        encoder.qmin = encoder.qmax = 3
        for number, frame in enumerate(itertools.islice(video.decode(stream), 0, None, every)):
            small = scaler.reformat(frame, encoder.width, 256, "yuvj420p", interpolation="BICUBIC")
            (packet,) = encoder.encode(small)
            (folder / f"{number:05}.jpg").write_bytes(packet)
            yield every / stream.frames


def _extract_whole(path: Path, folder: Path) -> None:
    sum(_extract(path, folder))


def extract_all(paths: Sequence[Path], folders: Sequence[Path], processes: int) -> None:
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        pool.starmap(_extract_whole, zip(paths, folders, strict=True), 1)


def extracting(paths: Sequence[Path], folder: Path) -> Iterator[float]:
    for number in itertools.count():
        yield from _extract(random.choice(paths), folder / f"{os.getpid()}-{number}", every=2)


def train(make_batches: Callable[[], Iterator[torch.Tensor]], seconds: float) -> str:
    batches = make_batches()
    next(batches)
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.video.r3d_18().to("cuda", memory_format=torch.channels_last_3d)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    labels = torch.randint(400, (BATCH,), device="cuda")

    def step() -> float:
        asked = time.monotonic()
        clips = next(batches)
        torch.cuda.current_stream().synchronize()
        waited = time.monotonic() - asked
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(clips), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        return waited

    for _ in range(_WARM_STEPS):
        step()
    waits, started = [], time.monotonic()
    while (spent := time.monotonic() - started) < seconds:
        waits.append(step())
    return f"{len(waits) * BATCH / spent:,.0f} clips a second, waiting {sum(waits) / spent:.1%}"
