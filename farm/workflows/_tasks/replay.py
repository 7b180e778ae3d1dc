"""The task of a replay: runs one case, and sends back its result and its dump."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from farm.model.case import Case, Entry
from farm.model.protocol.messages import Dump, RequestBatch
from farm.model.run.result import Result
from farm.worker.process import ProcessKilled
from farm.worker.worker import Worker

__all__ = ["FileChunk", "ReplayTask"]

# Files are sent in chunks, because the device may be on another node and Ray's object store is
# small.
_CHUNK_BYTES = 8 << 20


class FileChunk(NamedTuple):
    """A part of one file of a dump."""

    file_name: str
    offset: int
    contents: bytes


@dataclass(frozen=True)
class ReplayTask:
    """Runs one case again, and dumps its matrices if asked to."""

    entry: Entry
    dumped: Case | None
    """The case to dump, or None for no dump. For a sweep, it is one instance of `entry`."""

    def __call__(self, worker: Worker) -> Iterator[Result | FileChunk | str]:
        """Yield the result, and then the dump's chunks. A string says why a dump is incomplete."""
        yield from worker.run([self.entry])
        if not (case := self.dumped):
            return
        with tempfile.TemporaryDirectory(prefix="farm-dump-") as folder:
            try:
                (reply,) = worker.processes[0].ask(RequestBatch((Dump(case, folder),))).replies
                if reply.failure:
                    yield reply.failure.message
            except ProcessKilled as killed:
                yield str(killed)
            for path in sorted(Path(folder).iterdir()):
                with path.open("rb") as file:
                    while contents := file.read(_CHUNK_BYTES):
                        yield FileChunk(path.name, file.tell() - len(contents), contents)
