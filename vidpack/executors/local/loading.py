"""The pool as a loader runs it, beside a training loop that holds the GPU already.

Threads of this process launch the kernels, which needs no second CUDA context and starts at once.
Feeding NVDEC takes the GIL for every packet, so other processes do that, unless the GPU is in
exclusive-process mode.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vidpack.children import Channel
from vidpack.errors import DeviceError, PeerGone
from vidpack.executors import Outcome
from vidpack.executors.devices import Gpu
from vidpack.executors.local.gpu import serve_worker
from vidpack.executors.local.pool import LocalPool
from vidpack.executors.local.processes import Pipeline, Worker
from vidpack.extract.monitor import Stage
from vidpack.extract.tasks import Interim, Job, LoadTask, Settings, Task
from vidpack.transform.context import use_gpu

_SECONDS_BEFORE_NVDEC = 1
_SECONDS_BETWEEN_LOOKS = 0.05
_ENDING_SECONDS = 10
# What one such process and its workers take, when they load small videos at full speed.
_CORES_AN_NVDEC_PROCESS = 1.4
# The model can hold up a launch for as long as it waits for another rank.
_MOST_LAUNCH_SECONDS = 1800


class _InProcess(Pipeline):
    def __init__(self, gpu: Gpu, settings: Settings, is_stopped: Callable[[], bool]) -> None:
        from vidpack.decode.nvdec.pool import DecoderPool
        from vidpack.transform.cuda import frame_kernel

        super().__init__(None, settings)
        self.device, self.gpu, self._is_stopped = gpu.number, gpu, is_stopped
        self.error: str | None = None
        self._decoders = DecoderPool(gpu.number, gpu.decoder_bytes // gpu.nvdec_processes)
        self._threads: dict[Worker, threading.Thread] = {}
        use_gpu(gpu.number)
        frame_kernel("scale_frames", settings.recipe.dtype).compile()

    def connect(self, worker: Worker) -> list[Channel]:
        ours, theirs = Channel.pair()
        thread = threading.Thread(target=self._serve, args=[ours], name="vidpack-gpu", daemon=True)
        self._threads[worker] = thread
        thread.start()
        return [theirs]

    def end_launch_of(self, worker: Worker) -> None:
        """A thread can't be killed, so this waits for it, unless the epoch is left meanwhile."""
        thread, deadline = self._threads[worker], time.monotonic() + _MOST_LAUNCH_SECONDS
        while thread.is_alive() and not self._is_stopped():
            if time.monotonic() > deadline:
                raise DeviceError(f"GPU {self.device} has hung: see vidpack doctor")
            thread.join(_SECONDS_BETWEEN_LOOKS)

    def wait_for_gpu_process(self) -> None:
        """Each thread ends with its worker."""
        deadline = time.monotonic() + _ENDING_SECONDS
        for thread in self._threads.values():
            thread.join(deadline - time.monotonic())
        self._decoders.free_idle()

    finish = wait_for_gpu_process

    def _serve(self, channel: Channel) -> None:
        assert self.gpu
        try:
            serve_worker(channel, self.gpu.number, self._decoders)
        except Exception as error:
            self.error = repr(error)
        finally:
            channel.close()


class LoadingPool(LocalPool):
    """Make, use and close it on one thread. Its processes inherit the descriptor `arena`.

    A task may have any number of `Interim` outcomes before its last one. Each needs an `answer`.
    """

    def __init__(
        self,
        settings: Settings,
        gpu: Gpu | None,
        arena: int,
        waker: int,
        seconds_behind: Callable[[], float],
        is_stopped: Callable[[], bool],
    ) -> None:
        super().__init__(settings._replace(device="cpu"), inherited=[arena])
        self._wakers, self._wants_every_gpu = [waker], False
        self._seconds_behind, self._settled = seconds_behind, time.monotonic()
        self._is_stopped, self._nvdec_pipelines_started = is_stopped, 0
        self._asking: dict[int, Worker] = {}
        try:
            if gpu:
                self._pipelines = [_InProcess(gpu, settings, is_stopped)]
        except BaseException:
            self.close()
            raise

    def answer(self, task: Task, job: Job | None) -> bool:
        """Returns False if the worker has ended meanwhile, so the task was retried or failed."""
        worker = self._asking.pop(task.number)
        if worker not in worker.pipeline.workers:
            return False
        assert isinstance(task, LoadTask)
        worker.task = replace(task, job=job or task.job)
        with contextlib.suppress(PeerGone):
            worker.channel.send(job)
        return True

    def _turn(self, seconds: float) -> None:
        """Does less than a run's turn, since each clip causes one and it holds the GIL."""
        if time.monotonic() - self._watched > _SECONDS_BETWEEN_LOOKS:
            self._supervise()
        self._dispatch()
        self._listen(0 if self._outcomes else seconds)

    def _take(self, worker: Worker, message: Any) -> None:
        if not isinstance(message, Interim):
            super()._take(worker, message)
            return
        assert isinstance(worker.task, LoadTask)
        # Another attempt must not write where rows have been handed over.
        worker.task = replace(worker.task, job=message.rest)
        self._asking[worker.task.number] = worker
        self._outcomes.append(Outcome(worker.task, message))

    def _quota(self, pipeline: Pipeline, uses_nvdec: bool) -> int:
        is_alone = self._nvdec_pipelines_started and len(self._pipelines) == 1
        if uses_nvdec and not (pipeline.is_nvdec_only or is_alone):
            return 0
        return super()._quota(pipeline, uses_nvdec)

    def _add_nvdec_pipelines(self) -> None:
        """Each takes GPU memory from the model, so they start only if the loader falls behind."""
        main, *extras = self._pipelines
        if not (main.gpu and super()._quota(main, True)):
            return
        if not all(extra.is_ready for extra in extras):
            self._settled = time.monotonic()
        seconds = min(self._seconds_behind(), time.monotonic() - self._settled)
        is_behind, count = seconds >= _SECONDS_BEFORE_NVDEC, 0
        if not self._nvdec_pipelines_started:
            count = int(is_behind or self._settings.decoder == "nvdec")
        elif is_behind and self._nvdec_pipelines_started == len(extras) == 1:
            stages = [worker.pulse.stage for worker in extras[0].workers if worker.task]
            if len(stages) == main.gpu.streams_a_process and Stage.NVDEC in stages:
                count = (
                    min(main.gpu.nvdec_processes, int(self._cores / _CORES_AN_NVDEC_PROCESS)) - 1
                )
        for _ in range(count):
            self._nvdec_pipelines_started += 1
            extra = Pipeline(main.device, self._settings, self._inherited, is_nvdec_only=True)
            self._pipelines.append(extra)

    def _replacement(self, pipeline: Pipeline) -> Pipeline:
        if not isinstance(pipeline, _InProcess):
            return super()._replacement(pipeline)
        assert pipeline.gpu
        if pipeline.error:
            raise DeviceError(f"GPU {pipeline.device} failed: {pipeline.error}")
        return _InProcess(pipeline.gpu, self._settings, self._is_stopped)
