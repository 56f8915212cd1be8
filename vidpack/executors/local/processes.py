"""The pool's handles on its processes: the forker, each worker, and each device's pipeline."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence

from vidpack.children import FORKER, GPU_PROCESS, Channel, await_last_end, start_process
from vidpack.errors import PeerGone
from vidpack.executors.devices import Gpu
from vidpack.executors.local.watchdog import Pulse, Stall
from vidpack.extract.monitor import Stage
from vidpack.extract.tasks import Settings, Task

_NICEST = 19
_LEAST_MESSAGE_SECONDS = 30
_DYING_SECONDS = 10


class Forker:
    """A child that has imported the decoders, and forks the workers."""

    def __init__(self, inherited: Sequence[int] = ()) -> None:
        self._process, self._channel = start_process(FORKER, inherited)

    def ask(self, request: str, argument: object, descriptors: Sequence[int] = ()) -> int:
        """The answer to "fork" is the new worker's id, and to "end" that worker's exit code."""
        self._channel.send((request, argument), descriptors)
        return int(self._channel.receive())

    def close(self) -> None:
        """Ends the workers too, which are in its process group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._channel.close()


class Worker:
    def __init__(
        self, pipeline: "Pipeline", forker: Forker, settings: Settings, uses_nvdec: bool
    ) -> None:
        self.pipeline, self.uses_nvdec, self._forker = pipeline, uses_nvdec, forker
        self.task: Task | None = None
        self.started, self._has_low_priority = 0.0, False
        self.pulse = Pulse()
        self.channel, theirs = Channel.pair()
        # The pool waits on this channel only within a message, where the watchdog can't act.
        self.channel.set_timeout(max(settings.timeout, _LEAST_MESSAGE_SECONDS))
        ends = [theirs, *pipeline.connect(self)]
        descriptors = [theirs.fileno(), self.pulse.descriptor, *(end.fileno() for end in ends[1:])]
        try:
            self._id = forker.ask("fork", (settings, uses_nvdec), descriptors)
        finally:
            os.close(self.pulse.descriptor)
            for end in ends:
                end.close()
        self.stall = Stall(self.pulse, self._id)

    def give(self, task: Task) -> None:
        self.task, self.started = task, time.monotonic()
        self.stall.end()
        # If the worker has died, the pool finds that out when it next listens.
        with contextlib.suppress(PeerGone):
            self.channel.send(task)

    def lower_priority(self) -> None:
        """From now on the worker gets only the processor time that nothing else wants."""
        if not self._has_low_priority:
            self._has_low_priority = True
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._id, _NICEST)
                # A process that is only nice may still finish its time slice first.
                os.sched_setscheduler(self._id, os.SCHED_IDLE, os.sched_param(0))

    def close(self) -> None:
        self.channel.close()
        self.pulse.close()

    def end(self) -> str:
        """Kills the worker if it still lives, and returns its signal or exit status in words."""
        self.pipeline.workers.remove(self)
        try:
            status = self._forker.ask("end", self._id)
            was_launching = self.pulse.stage == Stage.GPU
        finally:
            self.close()
        if was_launching:
            self.pipeline.end_launch_of(self)
        return signal.Signals(-status).name if status < 0 else f"exit status {status}"


class Pipeline:
    """A group of workers, and the process that holds their GPU if they have one.

    Each GPU has one main pipeline. Further ones are NVDEC-only: they have no software workers.
    """

    def __init__(
        self,
        device: int | None,
        settings: Settings,
        inherited: Sequence[int] = (),
        *,
        is_nvdec_only: bool = False,
        is_restart: bool = False,
    ) -> None:
        """`inherited` are the descriptors of shared memory that the GPU's process writes to."""
        self._writes_slots = bool(inherited)
        self.device, self.is_nvdec_only, self.has_nvdec_pipelines = device, is_nvdec_only, False
        self.workers: list[Worker] = []
        self.gpu: Gpu | None = None
        self.channel: Channel | None = None
        self.starting_seconds = 0.0
        self.failed_starts = 0
        """How many starts in a row failed before this one."""
        if device is not None:
            self._gpu_process, self.channel = start_process(GPU_PROCESS, inherited)
            self.channel.send((device, settings.recipe.dtype, is_restart))

    @property
    def is_ready(self) -> bool:
        return self.channel is None or self.gpu is not None

    def connect(self, worker: Worker) -> list[Channel]:
        """A new worker's channel to the GPU's process, if there is one."""
        if self.channel is None:
            return []
        gpu_end, worker_end = Channel.pair()
        with contextlib.suppress(PeerGone):
            self.channel.send(None, [gpu_end.fileno()])
        gpu_end.close()
        return [worker_end]

    def end_launch_of(self, worker: Worker) -> None:
        """Returns once the GPU can write nothing more for a worker that has died.

        Its slots may go to another video next, and a late write would put wrong frames there.
        """
        if self._writes_slots:
            # The pool takes this for a crash, and starts a new process.
            self._gpu_process.kill()
            self.wait_for_gpu_process()

    def stop_gpu_process(self) -> None:
        if self.channel:
            self._gpu_process.kill()
            self.channel.close()

    def wait_for_gpu_process(self) -> None:
        if self.channel:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._gpu_process.wait(_DYING_SECONDS)

    def finish(self) -> None:
        """As `wait_for_gpu_process`, when no other process will take its place."""
        if self.channel:
            await_last_end(self._gpu_process, _DYING_SECONDS)
