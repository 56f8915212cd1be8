"""Starting a child process, and exchanging messages and file descriptors with it."""

import contextlib
import ctypes
import gc
import os
import pickle
import pkgutil
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

from vidpack.errors import PeerGone

_PR_SET_PDEATHSIG = 1
_CHILD = f"from {__name__} import run_child; run_child()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


FORKER = "vidpack.executors.local.worker:fork_workers"
GPU_PROCESS = "vidpack.executors.local.gpu:hold_gpu"

_ahead: dict[str, tuple[subprocess.Popen[bytes], "Channel"]] = {}
_is_command = False


class Channel:
    """A `Connection` that also carries descriptors, and raises PeerGone if the other end closes."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, True)
        self._connection = Connection(descriptor)
        self.descriptors: list[int] = []
        """The descriptors that came with the last message."""

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        first, second = socket.socketpair()
        return cls(first.detach()), cls(second.detach())

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        self._connection.close()

    def set_timeout(self, seconds: float) -> None:
        """Counts the other process as gone if a send or a receive waits this long for it."""
        interval = struct.pack("ll", *divmod(round(seconds * 10**6), 10**6))
        with self._socket() as own:
            own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, interval)
            own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, interval)

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        # Connection.send uses an older protocol, which copies each array once more.
        data = pickle.dumps((message, len(descriptors)), pickle.HIGHEST_PROTOCOL)
        try:
            with _without_sigpipe():
                self._connection.send_bytes(data)
                if descriptors:
                    with self._socket() as own:
                        socket.send_fds(own, [b"+"], descriptors)
        except OSError:
            raise PeerGone from None

    def receive(self) -> Any:
        try:
            message, count = self._connection.recv()
            self.descriptors = self._receive_descriptors(count) if count else []
        except (EOFError, OSError):
            raise PeerGone from None
        return message

    def _receive_descriptors(self, count: int) -> list[int]:
        with self._socket() as own:
            if len(descriptors := socket.recv_fds(own, 1, count)[1]) < count:
                raise EOFError
        return descriptors

    def _socket(self) -> socket.socket:
        own = socket.socket(fileno=os.dup(self.fileno()))
        # After socket.setdefaulttimeout, making the socket has made the channel non-blocking.
        own.setblocking(True)
        return own


@contextlib.contextmanager
def _without_sigpipe() -> Iterator[None]:
    """Python ignores SIGPIPE, but a program may have restored it. A dead child must not end it."""
    if signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN:
        yield
        return
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    try:
        yield
    finally:
        signal.sigtimedwait([signal.SIGPIPE], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def readable(descriptors: Iterable[int], seconds: float) -> set[int]:
    """Waits at most `seconds`, and returns the descriptors that have a message or have closed."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poller.poll(1000 * seconds)}


def start_process(
    function: str, inherited: Sequence[int] = (), *, outlives_thread: bool = False
) -> tuple[subprocess.Popen[bytes], Channel]:
    """Starts a new interpreter that calls `function` (module:name) with its end of the channel.

    The child is killed when the calling thread ends. With `outlives_thread` it is not, and it must
    end when its channel closes. multiprocessing is not used, as it runs the user's script again.
    """
    if not (inherited or outlives_thread) and (started := _ahead.pop(function, None)):
        return started
    ours, theirs = Channel.pair()
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    parent = 0 if outlives_thread else os.getpid()
    with contextlib.closing(theirs):
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD, function, str(theirs.fileno()), str(parent)],
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": path},
            pass_fds=[theirs.fileno(), *inherited],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # Ctrl-C reaches only the parent, which then ends its children in good order.
            process_group=0,
        )
    return process, ours


def prepare_for_command(*functions: str) -> list[Channel]:
    """For a process that runs one command and ends. Call it on the main thread.

    The children start now, to do their imports beside this process's, and `start_process` hands
    them out later. Those that are never asked for die with this process. Returns their channels.
    """
    global _is_command
    _is_command = True
    _ahead.update({function: start_process(function) for function in functions})
    return [_ahead[function][1] for function in functions]


def await_last_end(process: subprocess.Popen[bytes], seconds: float) -> None:
    """Waits for a killed child, unless the command is ending too: freeing a GPU takes a while."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0 if _is_command else seconds)


def run_child() -> None:
    function, descriptor, parent = sys.argv[1:]
    if int(parent):
        die_with(int(parent))
    # Collecting would find no garbage among the modules.
    gc.disable()
    serve = pkgutil.resolve_name(function)
    gc.freeze()
    gc.enable()
    with contextlib.suppress(PeerGone):
        serve(Channel(int(descriptor)))


def die_with(parent: int) -> None:
    """Has the kernel kill this process when its parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
