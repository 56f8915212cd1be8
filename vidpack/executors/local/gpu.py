"""A process that holds a GPU. Each worker gets a thread here, with a stream of its own.

It only copies, launches kernels and feeds NVDEC. The workers do everything else, so the threads
seldom wait for the GIL, and the pool can replace this process if the driver hangs.

The slow imports are inside the functions, so that the context is made while they run.
"""

import contextlib
import gc
import mmap
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from vidpack.children import Channel
from vidpack.errors import DeviceError, PeerGone
from vidpack.executors.devices import Unusable, open_gpu, start_gpu, visible_gpus
from vidpack.transform.context import pin, unpin, use_gpu

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vidpack.decode.nvdec.pool import DecoderPool


def hold_gpu(pool: Channel) -> None:
    with contextlib.suppress(PeerGone):
        _serve(pool)
    os._exit(0)


def _serve(pool: Channel) -> None:
    starter = ThreadPoolExecutor(1)
    asked = starter.submit(_await_request, pool)
    started = starter.submit(lambda: start_gpu(asked.result()[0], owns_process=True))
    gc.disable()
    try:
        from vidpack.decode.nvdec.pool import DecoderPool
        from vidpack.transform.cuda import frame_kernel, import_cupy, load_compiler

        opened = starter.submit(lambda: open_gpu(asked.result()[0]))
        import_cupy()
        load_compiler()
        device, dtype, is_restart = asked.result()
        started.result()
        use_gpu(device)
        for kernel in ("scale_frames", "checksum_blocks"):
            frame_kernel(kernel, dtype).compile()
        gpu = opened.result()
        if is_restart:
            _self_test(device, dtype)
    except Exception as error:
        asked.result()
        pool.send(Unusable(" ".join(str(error).split())[:300] or repr(error), visible_gpus()))
        return
    starter.shutdown()
    gc.freeze()
    gc.enable()
    pool.send(gpu)
    decoders = DecoderPool(device, gpu.decoder_bytes // gpu.nvdec_processes)
    while True:
        pool.receive()
        arguments = Channel(pool.descriptors[0]), device, decoders
        threading.Thread(target=_serve_or_exit, args=arguments, daemon=True).start()


def _await_request(pool: Channel) -> tuple[int, str, bool]:
    """The pool's GPU, dtype and whether this is a restart. A command may first guess the GPU."""
    if isinstance(message := pool.receive(), int):
        # If the run does ask for this GPU, starting it again reports the fault.
        with contextlib.suppress(DeviceError):
            start_gpu(message, owns_process=True)
        message = pool.receive()
    device, dtype, is_restart = message
    return device, dtype, is_restart


def _self_test(device: int, dtype: str) -> None:
    """Launches one tiny batch that comes from no video, so a fault in it is the GPU's own."""
    import numpy as np

    from vidpack.recipe.geometry import Framing
    from vidpack.recipe.picture import Component, PictureFormat, PixelLayout
    from vidpack.recipe.resolve import resolve_recipe
    from vidpack.transform.batch import Batch
    from vidpack.transform.cuda import BatchLauncher
    from vidpack.transform.picture import Picture
    from vidpack.transform.view import make_view

    recipe = resolve_recipe({"seq": 1, "size": 16, "dtype": dtype})
    grey = PictureFormat(32, 32, PixelLayout("gray", (Component(0),)))
    picture = Picture(grey, (np.zeros((32, 32), np.uint8),))
    batch = Batch(recipe, [(picture, make_view(recipe, grey, Framing()))], blocks=1)
    buffer = np.zeros(max(batch.launch.input_bytes, batch.launch.output_bytes), np.uint8)
    batch.write(buffer)
    BatchLauncher(device).run(batch.launch, buffer)


def _serve_or_exit(channel: Channel, device: int, decoders: "DecoderPool") -> None:
    try:
        serve_worker(channel, device, decoders)
    except Exception as error:
        # After a CUDA error the whole context is unusable. The pool starts a new process.
        print(f"vidpack: GPU {device} failed: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)


def serve_worker(channel: Channel, device: int, decoders: "DecoderPool") -> None:
    """Answers one worker's requests until that worker ends."""
    import numpy as np

    from vidpack.decode.nvdec.decoder import Nvdec
    from vidpack.decode.nvdec.hardware import HardwareError, RawPacket, Setup
    from vidpack.transform.cuda import BatchLauncher

    cuda, nvdec = BatchLauncher(device), Nvdec(decoders)
    buffer: NDArray[np.uint8] = np.empty(0, np.uint8)
    pinned = contextlib.ExitStack()

    def share(size: int) -> bool:
        """Maps the worker's new memory in place of the old. Returns whether it could be pinned."""
        nonlocal buffer
        pinned.close()
        (descriptor,) = channel.descriptors
        memory = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        os.close(descriptor)
        buffer = np.frombuffer(memory, np.uint8)
        if is_pinned := pin(buffer.ctypes.data, size):
            pinned.callback(unpin, buffer.ctypes.data)
        return is_pinned

    def decode(setup: Setup | None, packets: list[RawPacket | None], keep: set[int]) -> Any:
        if setup:
            nvdec.begin(setup)
        return nvdec.decode(packets, keep)

    handlers: dict[str, Callable[..., Any]] = {
        "share": share,
        "run": lambda launch: cuda.run(launch, buffer),
        "decode": decode,
    }
    try:
        channel.send(True)
        while True:
            request, *arguments = channel.receive()
            if request == "end":  # The worker waits for no reply.
                nvdec.end(is_reusable=arguments[0])
                continue
            try:
                reply = handlers[request](*arguments)
            except HardwareError as error:
                reply = error
            except MemoryError:
                decoders.free_idle()
                reply = MemoryError()
            channel.send(reply)
    except PeerGone:
        return
    finally:
        nvdec.end(is_reusable=False)
        pinned.close()
        channel.close()
