"""Runs tasks on this machine. A worker or GPU process that hangs or crashes is replaced."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from vidpack.children import readable
from vidpack.dataset.ledger import BUG
from vidpack.errors import DeviceError, PeerGone, VidpackError
from vidpack.executors import Notice, Outcome, devices
from vidpack.executors.devices import Unusable
from vidpack.executors.local.processes import Forker, Pipeline, Worker
from vidpack.executors.local.watchdog import after_crash, after_timeout
from vidpack.extract.monitor import Stage
from vidpack.extract.tasks import (
    GPU_GONE,
    STREAMS_A_CORE,
    Converted,
    Declined,
    Failed,
    Loaded,
    Settings,
    Task,
)

_QUEUED_FOR_A_WORKER = 4
_SHARED_GPU_FAULTS = 2
_MOST_FAILED_STARTS = 3
_COMPILING_SECONDS = 10
_GPU_PATIENCE_SECONDS = 300
_LONGEST_TICK_SECONDS = 1.0
_LARGE_FILE_BYTES = 64 * 2**20
_NEWEST_WEIGHT = 0.1
_VIDEOS_TO_CHOOSE_FROM = 24


class Decoders(NamedTuple):
    streams: int
    """Workers that feed NVDEC."""
    cores: int
    """Workers that decode in software."""
    other_cores: int
    """The machine's cores on which no software worker is busy."""


class TaskQueue:
    """The pool's queue, which also decides whether NVDEC or software gets the next task."""

    def __init__(self, streams_a_core: int = STREAMS_A_CORE) -> None:
        self._streams_a_core = streams_a_core
        self._any: deque[Task] = deque()
        self._declined: deque[Task] = deque()
        self._usual_seconds: dict[bool, float] = {}

    def __len__(self) -> int:
        return len(self._any) + len(self._declined)

    def add(self, task: Task) -> None:
        self._any.append(task)

    def put_back(self, task: Task, *, for_software: bool = False) -> None:
        if for_software:
            self._declined.append(task)
        else:
            self._any.appendleft(task)

    def note_time(self, uses_nvdec: bool, seconds: float) -> None:
        usual = self._usual_seconds.get(uses_nvdec, seconds)
        self._usual_seconds[uses_nvdec] = usual + _NEWEST_WEIGHT * (seconds - usual)

    def has_task_for(self, uses_nvdec: bool, decoders: Decoders) -> bool:
        streams, cores, other_cores = decoders
        if uses_nvdec:
            # If NVDEC declines most videos, it must not run far ahead of the software workers.
            return bool(self._any) and len(self._declined) < max(cores, 1)
        # A video that waits for a core holds up the commits of all that follow it.
        has_spare_core = other_cores > streams // self._streams_a_core
        has_surplus = len(self._any) > self._kept_for_nvdec(streams, cores)
        return bool(self._declined) or (has_spare_core and has_surplus)

    def take(self, uses_nvdec: bool, decoders: Decoders) -> Task:
        if self._declined and not uses_nvdec:
            return self._declined.popleft()
        if not (decoders.streams and decoders.cores) or any(task.piece for task in self._any):
            return self._any.popleft()
        # Large files slow software far more than NVDEC, so NVDEC gets the largest. Only videos
        # near the oldest are candidates, since commits wait for that one.
        stop = self._any[0].number + _VIDEOS_TO_CHOOSE_FROM
        choices = (task for task in self._any if task.number < stop)
        task = (max if uses_nvdec else min)(choices, key=lambda task: task.item.stamp.size)
        self._any.remove(task)
        return task

    def _kept_for_nvdec(self, streams: int, cores: int) -> float:
        """How many of the last tasks NVDEC would finish before a core had done one more."""
        if len(self._usual_seconds) < 2:
            return 0
        speedup = self._usual_seconds[False] / self._usual_seconds[True]
        return min(max(streams * (speedup - 1), 0), 3 * (streams + cores))


class LocalPool:
    def __init__(self, settings: Settings, inherited: Sequence[int] = ()) -> None:
        self._settings, self._inherited = settings, inherited
        self._wakers: list[int] = []
        """Descriptors that end a poll's wait when they can be read."""
        usable = devices.default_workers()
        self._cores = devices.overlapped(settings.workers or usable, settings.overlap)
        self._machine_cores = max(usable, self._cores)
        self._queue = TaskQueue(settings.streams_a_core)
        self._last_tries: deque[Task] = deque()
        self._outcomes: list[Outcome] = []
        self._watched = time.monotonic()
        self._wants_every_gpu = devices.listed_gpus(settings.device) is None
        self._has_used_gpu = False
        self.notices: list[Notice] = []
        self._pipelines: list[Pipeline] = []
        if settings.device == "cpu":
            self._pipelines = [Pipeline(None, settings)]
        elif obstacle := devices.gpu_obstacle():
            self._do_without_gpu(obstacle, is_expected=True)
        else:
            numbers = devices.listed_gpus(settings.device) or [0]
            self._pipelines = [Pipeline(number, settings) for number in numbers]
        self._forker = Forker(inherited)

    @property
    def device(self) -> str:
        numbers = [str(each.device) for each in self._main_pipelines() if each.device is not None]
        return f"cuda:{','.join(numbers)}" if numbers else "cpu"

    @property
    def device_names(self) -> list[str]:
        return [pipeline.gpu.name for pipeline in self._main_pipelines() if pipeline.gpu]

    @property
    def slots(self) -> int:
        return self._capacity(True) + self._capacity(False)

    @property
    def room(self) -> int:
        return _QUEUED_FOR_A_WORKER * max(self.slots, 1) - len(self._queue)

    @property
    def is_ready(self) -> bool:
        return all(pipeline.is_ready for pipeline in self._main_pipelines())

    def submit(self, task: Task) -> None:
        self._queue.add(task)

    def poll(self, seconds: float) -> list[Outcome]:
        try:
            self._turn(seconds)
        except PeerGone:
            raise VidpackError("the process that starts workers has died: run again") from None
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def close(self) -> None:
        for pipeline in self._pipelines:
            pipeline.stop_gpu_process()
        self._forker.close()
        for worker in self._workers():
            worker.close()
        for pipeline in self._pipelines:
            pipeline.finish()
        self._pipelines = []

    def _turn(self, seconds: float) -> None:
        self._dispatch()
        self._listen(seconds)
        self._supervise()
        self._dispatch()

    def _supervise(self) -> None:
        self._watch()
        self._add_nvdec_pipelines()
        # NVDEC's workers need a core for every frame, and the engine idles while they wait.
        if any(worker.pulse.stage == Stage.NVDEC for worker in self._workers()):
            for worker in self._workers():
                if not worker.uses_nvdec:
                    worker.lower_priority()

    def _workers(self) -> list[Worker]:
        return [worker for pipeline in self._pipelines for worker in pipeline.workers]

    def _main_pipelines(self) -> list[Pipeline]:
        return [pipeline for pipeline in self._pipelines if not pipeline.is_nvdec_only]

    def _capacity(self, uses_nvdec: bool) -> int:
        return sum(self._quota(pipeline, uses_nvdec) for pipeline in self._pipelines)

    def _quota(self, pipeline: Pipeline, uses_nvdec: bool) -> int:
        if uses_nvdec:
            is_used = pipeline.gpu and self._settings.decoder != "software"
            return pipeline.gpu.streams_a_process if pipeline.gpu and is_used else 0
        if pipeline.is_nvdec_only or self._settings.decoder == "nvdec":
            return 0
        mains = self._main_pipelines()
        return len(range(mains.index(pipeline), self._cores, len(mains))) or 1

    def _decoders(self) -> Decoders:
        busy = sum(1 for each in self._workers() if each.task and not each.uses_nvdec)
        return Decoders(self._capacity(True), self._capacity(False), self._machine_cores - busy)

    def _add_nvdec_pipelines(self) -> None:
        """Starts a GPU's further processes for NVDEC, once there is enough work for them."""
        for main in self._main_pipelines():
            if not main.gpu or main.has_nvdec_pipelines or not self._quota(main, True):
                continue
            busy = [(each.task, each.pulse.stage) for each in main.workers if each.task]
            is_large = any(task.item.stamp.size > _LARGE_FILE_BYTES for task, _ in busy)
            if is_large or (self._queue and any(stage == Stage.NVDEC for _, stage in busy)):
                main.has_nvdec_pipelines = True
                cores = self._cores // len(self._main_pipelines())
                for _ in range(min(main.gpu.nvdec_processes, cores) - 1):
                    extra = Pipeline(main.device, self._settings, is_nvdec_only=True)
                    self._pipelines.append(extra)

    def _dispatch(self) -> None:
        held = [worker.task for worker in self._workers() if worker.task]
        if self._last_tries or any(task.gpu_faults == _SHARED_GPU_FAULTS for task in held):
            # A last try runs alone, so that another crash can only be that video's fault.
            uses_nvdec = not self._capacity(False)
            if not held and (worker := self._free_worker(uses_nvdec)):
                worker.give(self._last_tries.popleft())
            return
        for uses_nvdec in (True, False):
            while self._queue.has_task_for(uses_nvdec, decoders := self._decoders()):
                if not (worker := self._free_worker(uses_nvdec)):
                    break
                worker.give(self._queue.take(uses_nvdec, decoders))

    def _free_worker(self, uses_nvdec: bool) -> Worker | None:
        for pipeline in sorted(self._pipelines, key=lambda each: len(each.workers)):
            alike = [worker for worker in pipeline.workers if worker.uses_nvdec == uses_nvdec]
            quota = self._quota(pipeline, uses_nvdec)
            if idle := next((worker for worker in alike[:quota] if not worker.task), None):
                return idle
            if len(alike) < quota:
                pipeline.workers.append(Worker(pipeline, self._forker, self._settings, uses_nvdec))
                return pipeline.workers[-1]
        return None

    def _listen(self, seconds: float) -> None:
        gpus = {each.channel.fileno(): each for each in self._pipelines if each.channel}
        workers = {worker.channel.fileno(): worker for worker in self._workers()}
        ready = readable([*gpus, *workers, *self._wakers], seconds)
        for descriptor in ready & gpus.keys():
            if gpus[descriptor] in self._pipelines:
                self._receive_from_gpu(gpus[descriptor])
        for descriptor in ready & workers.keys():
            if workers[descriptor] in workers[descriptor].pipeline.workers:
                self._receive_from_worker(workers[descriptor])

    def _receive_from_gpu(self, pipeline: Pipeline) -> None:
        assert pipeline.channel
        try:
            greeting = pipeline.channel.receive()
        except PeerGone:
            self._restart(pipeline, "crashed")
            return
        if self._wants_every_gpu:
            # Only the first GPU's process can tell how many there are.
            self._wants_every_gpu = False
            self._pipelines += [Pipeline(n, self._settings) for n in range(1, greeting.visible)]
        if isinstance(greeting, Unusable):
            self._give_up(pipeline, greeting.cause)
            return
        pipeline.gpu, self._has_used_gpu = greeting, True
        lack = not pipeline.is_nvdec_only and greeting.nvdec_obstacle
        if lack and self._settings.decoder == "nvdec":
            raise DeviceError(f"{lack}: drop --decoder nvdec")
        if lack and self._settings.decoder != "software":
            self.notices.append(Notice(f"{lack}, so its videos are decoded in software"))

    def _receive_from_worker(self, worker: Worker) -> None:
        task = worker.task
        try:
            message = worker.channel.receive()
        except PeerGone:
            stage, ending = worker.pulse.stage, worker.end()
            if task:
                self._settle(task, after_crash(task, worker.uses_nvdec, stage, ending))
            return
        if message == GPU_GONE:
            self._restart(worker.pipeline, "crashed")
        else:
            self._take(worker, message)

    def _take(self, worker: Worker, message: Any) -> None:
        task, worker.task = worker.task, None
        assert task
        result, seconds, notices = message
        self.notices += notices
        if isinstance(result, Declined):
            self._queue.put_back(replace(task, hardware_fault=result.refusal), for_software=True)
            return
        self._outcomes.append(Outcome(task, result, seconds))
        if isinstance(result, Converted) or (isinstance(result, Loaded) and result.rows):
            spent = time.monotonic() - worker.started - seconds.get("gpu_start", 0)
            self._queue.note_time(worker.uses_nvdec, spent)

    def _settle(self, task: Task, verdict: Task | Failed) -> None:
        if isinstance(verdict, Failed):
            self._outcomes.append(Outcome(task, verdict))
        elif verdict.gpu_faults == _SHARED_GPU_FAULTS:
            self._last_tries.append(verdict)
        else:
            self._queue.put_back(verdict)

    def _watch(self) -> None:
        # Time in which this process was suspended says nothing about the workers.
        now = time.monotonic()
        seconds, self._watched = min(now - self._watched, _LONGEST_TICK_SECONDS), now
        timeout = self._settings.timeout
        for pipeline in list(self._pipelines):
            pipeline.starting_seconds += 0 if pipeline.is_ready else seconds
            if not pipeline.is_ready and pipeline.starting_seconds > _GPU_PATIENCE_SECONDS:
                self._give_up(pipeline, f"its process did not start in {_GPU_PATIENCE_SECONDS} s")
                continue
            is_stuck = False
            for worker, task in [(each, each.task) for each in pipeline.workers if each.task]:
                quiet, stage = worker.stall.after(seconds), worker.pulse.stage
                if stage == Stage.GPU_START:
                    is_stuck |= quiet > _GPU_PATIENCE_SECONDS
                elif stage in (Stage.GPU, Stage.NVDEC):
                    is_stuck |= quiet > timeout + _COMPILING_SECONDS * (stage == Stage.GPU)
                elif quiet > timeout:
                    is_reading = worker.stall.is_reading
                    worker.end()
                    self._settle(task, after_timeout(task, stage, timeout, is_reading=is_reading))
            if is_stuck:
                self._restart(pipeline, "hung")

    def _restart(self, pipeline: Pipeline, fault: str) -> None:
        """The GPU is blamed only for failed starts, since a restarted process first tests it."""
        failed_starts = 0 if pipeline.is_ready else pipeline.failed_starts + 1
        if failed_starts == _MOST_FAILED_STARTS:
            self._give_up(pipeline, f"its process {fault} at {failed_starts} starts in a row")
            return
        for worker in pipeline.workers:
            if not (pipeline.is_ready and (task := worker.task)):
                continue
            worker.task = replace(task, gpu_faults=task.gpu_faults + 1)
            if worker.task.gpu_faults > _SHARED_GPU_FAULTS:
                reason = f"the GPU's process {fault} on it (--device cpu may convert it)"
                self._settle(worker.task, Failed(reason, BUG))
                worker.task = None
        self.notices.append(Notice(f"GPU {pipeline.device} {fault}, and was started again", True))
        place = self._pipelines.index(pipeline)
        self._dismantle(pipeline, f"NVDEC {fault}")
        fresh = self._replacement(pipeline)
        fresh.has_nvdec_pipelines, fresh.failed_starts = pipeline.has_nvdec_pipelines, failed_starts
        self._pipelines.insert(place, fresh)

    def _replacement(self, pipeline: Pipeline) -> Pipeline:
        same = pipeline.device, self._settings, self._inherited
        return Pipeline(*same, is_nvdec_only=pipeline.is_nvdec_only, is_restart=True)

    def _give_up(self, pipeline: Pipeline, cause: str) -> None:
        self._dismantle(pipeline, None)
        message = f"GPU {pipeline.device} can't be used: {cause}"
        if pipeline.is_nvdec_only:
            self.notices.append(Notice(f"GPU {pipeline.device} decodes fewer streams: {cause}"))
        elif self._main_pipelines() and devices.listed_gpus(self._settings.device) is None:
            self.notices.append(Notice(message, is_warning=True))
        elif self._has_used_gpu:
            # The CPU rounds differently, so it never finishes what a GPU began.
            raise DeviceError(f"{message} (see vidpack doctor, or use --device cpu)")
        else:
            self._do_without_gpu(cause, is_expected="no CUDA-capable device" in cause)

    def _dismantle(self, pipeline: Pipeline, hardware_fault: str | None) -> None:
        pipeline.stop_gpu_process()
        self._pipelines.remove(pipeline)
        for worker in list(pipeline.workers):
            worker.end()
            if task := worker.task:
                fault = hardware_fault if worker.uses_nvdec else None
                self._settle(task, replace(task, hardware_fault=fault or task.hardware_fault))
        pipeline.wait_for_gpu_process()

    def _do_without_gpu(self, cause: str, *, is_expected: bool) -> None:
        if self._settings.needs_gpu:
            raise DeviceError(
                f"no GPU can be used: {cause} (see vidpack doctor, or use --device cpu)"
            )
        self.notices.append(Notice(f"running on the CPU: {cause}", is_warning=not is_expected))
        self._pipelines = [Pipeline(None, self._settings)]
