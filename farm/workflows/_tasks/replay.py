"""A replay's errand on a card: run the case, and send back its dump."""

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

# The card may be on another node, and Ray's object store is small.
_PIECE_BYTES = 8 << 20


class FileChunk(NamedTuple):
    file_name: str
    offset: int
    contents: bytes


@dataclass(frozen=True)
class ReplayTask:
    entry: Entry
    dumped: Case | None

    def __call__(self, worker: Worker) -> Iterator[Result | FileChunk | str]:
        """Text says why the dump is not whole."""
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
                    while contents := file.read(_PIECE_BYTES):
                        yield FileChunk(path.name, file.tell() - len(contents), contents)
