"""Starts the command. On a machine with a GPU, a run's processes start before the slow imports."""

import contextlib
import gc
import os
import sys

from vidpack import children
from vidpack.errors import PeerGone
from vidpack.executors.devices import gpu_obstacle
from vidpack_cli import guess


def start() -> None:
    # NumPy would start a thread for each core, and the work is done in other processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if guess.may_use_gpu(arguments := sys.argv[1:]) and not gpu_obstacle():
        with contextlib.suppress(OSError, PeerGone):
            gpu_process, _ = children.prepare_for_command(children.GPU_PROCESS, children.FORKER)
            # Making a context takes as long as all the imports.
            if (number := guess.first_gpu(arguments)) is not None:
                gpu_process.send(number)
    # Collecting would find no garbage among the modules, neither now nor at the exit.
    gc.disable()
    from vidpack_cli.main import main

    gc.freeze()
    gc.enable()
    main()


if __name__ == "__main__":
    start()
