"""Times a command as a whole process, under a time limit."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Watcher = Callable[[int], contextlib.AbstractContextManager[object]]

# Compiling its imports at every start would cost a peer with torch seconds.
_KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Finished:
    seconds: float
    stdout: str
    stderr: str
    failure: str | None

    def check(self) -> None:
        if self.failure:
            raise RunError(f"{self.failure}: {self.stderr.strip()[-1500:]}")


def run_timed(
    command: Sequence[object],
    timeout_seconds: float,
    environment: Mapping[str, str] | None = None,
    watcher: Watcher = contextlib.nullcontext,
) -> Finished:
    """The time runs from before the process starts until what it wrote has been synced."""
    os.sync()
    # Files rather than pipes: a lingering child would hold a pipe open, and the clock running.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
    ):
        began = time.monotonic()
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**os.environ, **_KEEP_BYTECODE, **(environment or {})},
            process_group=0,
        )
        limit = threading.Timer(timeout_seconds, _kill_group, [process.pid])
        limit.start()
        try:
            with watcher(process.pid):
                status = process.wait()
            timed_out = time.monotonic() - began >= timeout_seconds
            os.sync()
            seconds = time.monotonic() - began
        finally:
            limit.cancel()
            _kill_group(process.pid)
            process.wait()
        failure = None
        if status:
            failure = f"stopped after {timeout_seconds:g} s" if timed_out else f"status {status}"
        stdout.seek(0)
        stderr.seek(0)
        return Finished(seconds, stdout.read(), stderr.read(), failure)


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
