"""Helper processes, which prepare a cache's chunks where Python's lock would limit threads."""

import os

import numpy as np
from numpy.typing import NDArray

from vidpack.children import Channel, start_process
from vidpack.dataset.cache.reader import CacheFiles
from vidpack.dataset.ledger import Entry
from vidpack.errors import PeerGone, VidpackError
from vidpack.load.feeds.cache_chunks import Chunk, Prepared, Preparer
from vidpack.load.feeds.cache_samples import ForgottenError, SampleMemo, has_long_footage
from vidpack.load.shared_bytes import SharedBytes


class HelperProcess:
    """A `Preparer` in a process of its own, which reads through the loader's open files."""

    def __init__(self, samples: SampleMemo, files: CacheFiles, for_gpu: bool) -> None:
        self._bytes = SharedBytes(os.memfd_create("vidpack-chunk"))
        lent = files.lend()
        try:
            inherited = [self._bytes.descriptor, *lent.held.values()]
            function = f"{__name__}:{_serve.__name__}"
            self._process, self._channel = start_process(function, inherited, outlives_thread=True)
        except BaseException:
            self._bytes.close()
            raise
        # Sending may wait until the process has started, so it is left to the first chunk.
        self._unsent = [(samples, lent, for_gpu, self._bytes.descriptor)]
        self._met: set[int] = set()
        """The ids of the videos whose long footage it has been sent."""

    def prepare(self, chunk: Chunk) -> tuple[Prepared, NDArray[np.uint8]]:
        try:
            return self._ask(chunk)
        except ForgottenError:
            self._met.difference_update(each.id for each in chunk.videos)
            return self._ask(chunk)

    def _ask(self, chunk: Chunk) -> tuple[Prepared, NDArray[np.uint8]]:
        videos = list(map(self._shortened, chunk.videos))
        self._met.update(each.id for each in chunk.videos if has_long_footage(each))
        try:
            while self._unsent:
                self._channel.send(self._unsent.pop())
            self._channel.send(chunk._replace(videos=videos))
            answer: tuple[Prepared, int] | Exception = self._channel.receive()
        except PeerGone:
            raise VidpackError(
                f"a process of the loader ended with status {self._process.wait()}: "
                "if memory ran out, lower workers"
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer[0], self._bytes(answer[1])

    def _shortened(self, video: Entry) -> Entry:
        """Without what grows with a video's length, unless the process needs it."""
        footage = None if video.id in self._met else video.footage
        return video._replace(labels=[], extra=None, footage=footage)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._channel.close()
        self._bytes.close()


def _serve(loader: Channel) -> None:
    samples, lent, for_gpu, descriptor = loader.receive()
    preparer = Preparer(samples, CacheFiles(*lent), for_gpu, SharedBytes(descriptor))
    while True:
        chunk = loader.receive()
        try:
            prepared, data = preparer.prepare(chunk)
        except Exception as error:
            loader.send(error)
        else:
            loader.send((prepared, len(data)))
