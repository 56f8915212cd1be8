"""Helper processes, which prepare a cache's chunks where Python's lock would limit threads."""

import contextlib
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vidpack.children import Channel, start_process
from vidpack.dataset.cache.reader import CacheFiles
from vidpack.dataset.ledger import Entry
from vidpack.errors import PeerGone, VidpackError
from vidpack.load.feeds.cache_chunks import Chunk, Prepared, Preparer, clips_in
from vidpack.load.feeds.cache_samples import ForgottenError, SampleMemo, has_long_footage
from vidpack.load.shared_blocks import BlockPart, SharedBlock, find_block, map_block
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
        self._mapped: dict[int, weakref.ref[SharedBlock]] = {}
        """The shared blocks that it has been sent, by number."""

    def prepare(
        self, chunk: Chunk, into: NDArray[Any] | None = None
    ) -> tuple[Prepared, NDArray[np.uint8]]:
        """As `Preparer.prepare`."""
        shared = None if into is None else find_block(into)
        try:
            prepared, data = self._ask(chunk, shared)
        except ForgottenError:
            self._met.difference_update(each.id for each in chunk.videos)
            prepared, data = self._ask(chunk, shared)
        if into is not None and not shared:
            into[:] = clips_in(data, chunk.recipe)
        return prepared, data

    def unmap_blocks(self) -> None:
        """Call it when an epoch ends, or the process would keep the memory of its batches."""
        if self._mapped:
            self._mapped.clear()
            with contextlib.suppress(PeerGone):
                self._channel.send((None, None))

    def _ask(
        self, chunk: Chunk, shared: tuple[SharedBlock, BlockPart] | None
    ) -> tuple[Prepared, NDArray[np.uint8]]:
        videos = list(map(self._shortened, chunk.videos))
        self._met.update(each.id for each in chunk.videos if has_long_footage(each))
        block, part = shared or (None, None)
        descriptors = []
        # A fork ends a block's reuse, and the process must not keep that memory alive.
        if any(each() is None for each in self._mapped.values()):
            self.unmap_blocks()
        if block is not None and block.number not in self._mapped:
            self._mapped[block.number] = weakref.ref(block)
            descriptors.append(block.descriptor)
        try:
            while self._unsent:
                self._channel.send(self._unsent.pop())
            self._channel.send((chunk._replace(videos=videos), part), descriptors)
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
    blocks: dict[int, NDArray[np.uint8]] = {}

    def answer(chunk: Chunk, part: BlockPart | None) -> tuple[Prepared, int] | Exception:
        into = None
        try:
            if part:
                if loader.descriptors:
                    blocks[part.number] = map_block(loader.descriptors[0], part.offset)
                into = clips_in(blocks[part.number][part.offset :][: part.nbytes], chunk.recipe)
            prepared, data = preparer.prepare(chunk, into)
        except Exception as error:
            return error
        return prepared, len(data)

    while True:
        chunk, part = loader.receive()
        if chunk is None:
            blocks.clear()
        else:
            loader.send(answer(chunk, part))
