"""The process that holds one environment: `launch.py` starts it.

It is the only process that calls a library under test, so it alone can crash or hang.
"""

import ctypes
import os
import resource
import signal
import time
import traceback
from collections.abc import Mapping
from dataclasses import replace
from multiprocessing.connection import Connection

from farm.measure.bench import Bench
from farm.measure.dispatch import serve
from farm.measure.process.load import fingerprint, load_environment
from farm.measure.timing.cooldown import Cooldown
from farm.model.errors import UserError
from farm.model.protocol.messages import (
    Aborted,
    Accepted,
    Ready,
    Refused,
    Reply,
    ReplyBatch,
    RequestBatch,
    Start,
    TimeReplicate,
)
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.result import FAILING

__all__ = ["main"]

_PR_SET_PDEATHSIG = 1


def main(socket: int, progress: int, parent: int) -> None:
    # A hung child would otherwise hold its GPU for ever once its actor was killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    # A core holds the whole pool, and a faulty library can crash on thousands of cases.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    actor: Connection = Connection(socket)
    try:
        _converse(actor, SharedProgress(progress))
    except EOFError:
        pass
    except UserError as error:
        actor.send(Refused(str(error)))
    except Exception:  # noqa: BLE001 (dying instead would be recorded as the library's crash)
        actor.send(Aborted(traceback.format_exc()))


def _converse(actor: Connection, progress: SharedProgress) -> None:
    start: Start = actor.recv()
    benches = load_environment(start, progress)
    fingerprints = {name: fingerprint(start.environment, name, benches[name]) for name in benches}
    actor.send(Ready(fingerprints, {name: benches[name].backend.axes for name in benches}))
    output = os.dup(1)
    while True:
        series: RequestBatch = actor.recv()
        actor.send(Accepted())
        actor.send(_serve_all(benches, series, progress, output))


def _serve_all(
    benches: Mapping[str, Bench], series: RequestBatch, progress: SharedProgress, output: int
) -> ReplyBatch:
    replies: list[Reply] = []
    cooldown, last_start = Cooldown(series.cooled_at), time.monotonic() + series.seconds
    for position, request in enumerate(series.requests):
        began, bench = time.monotonic(), benches[request.case.backend]
        progress.reset(position, series.spent[position] if series.spent else 0.0)
        # What one case printed must not pass for the last words of the next.
        if os.fstat(output).st_size:
            os.ftruncate(output, os.lseek(output, 0, os.SEEK_SET))
        if isinstance(request, TimeReplicate):
            cooldown.take()
        reply = serve(bench, request)
        if reply.replicate and bench.device.kind == "gpu":
            cooldown.earn(reply.replicate)
        now = time.monotonic()
        replies.append(replace(reply, library_s=progress.seconds, wall_s=now - began))
        failed = reply.failure and reply.failure.status in FAILING
        if failed or progress.seconds > bench.settings.timeout_s or now > last_start:
            break
    return ReplyBatch(tuple(replies), cooled_at=cooldown.over)
