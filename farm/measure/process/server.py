"""The main loop of a measuring process, which holds one environment. `launch.py` starts it.

Only this process calls a library under test, so the worker survives a crash or a hang.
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
from farm.measure.dispatch import serve, supported_axes
from farm.measure.process.load import fingerprints, load_libraries, open_benches
from farm.measure.process.sanitizer import reported_failure
from farm.measure.timing.cooldown import Cooldown, share_in_use
from farm.model.case import BURST
from farm.model.errors import UserError
from farm.model.protocol.messages import (
    Aborted,
    Accepted,
    Activate,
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


def main(socket_fd: int, progress_fd: int, parent_pid: int) -> None:
    """Serve the worker at the other end of the socket until it disconnects.

    `parent_pid` is 0 if another program stands between the worker and this process.
    """
    # Die with the worker. Otherwise a hung process would hold its GPU forever.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if parent_pid and os.getppid() != parent_pid:
        return
    # Disable core dumps. Each would contain the whole arena, and a faulty library can crash on
    # thousands of cases.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    worker: Connection = Connection(socket_fd)
    try:
        _serve_worker(worker, SharedProgress(progress_fd))
    except EOFError:
        pass
    except UserError as error:
        worker.send(Refused(str(error)))
    except Exception:  # noqa: BLE001 (exiting would be recorded as a crash of the library)
        worker.send(Aborted(traceback.format_exc()))


def _serve_worker(worker: Connection, progress: SharedProgress) -> None:
    """Load the environment, and then answer batches of requests."""
    start: Start = worker.recv()
    libraries = load_libraries(start)
    activate: Activate = worker.recv()
    benches = open_benches(replace(start, memory_share=activate.memory_share), libraries, progress)
    axes = {name: supported_axes(bench.backend) for name, bench in benches.items()}
    output_fd = os.dup(1)
    if start.environment.sanitizer and (failure := reported_failure(output_fd)):
        raise UserError(failure.message)
    worker.send(Ready(fingerprints(start, benches), axes))
    while True:
        batch: RequestBatch = worker.recv()
        worker.send(Accepted())
        worker.send(_serve_batch(benches, batch, progress, output_fd))


def _serve_batch(
    benches: Mapping[str, Bench], batch: RequestBatch, progress: SharedProgress, output_fd: int
) -> ReplyBatch:
    """Serve requests in order, until one fails or times out, or the batch's time is up."""
    replies: list[Reply] = []
    cooldown, deadline = Cooldown(batch.cooled_at), time.monotonic() + batch.seconds
    for position, request in enumerate(batch.requests):
        started, bench = time.monotonic(), benches[request.case.backend]
        progress.reset(position, batch.spent[position] if batch.spent else 0.0)
        # Clear the output, so that a crash reports only what its own case printed.
        if os.fstat(output_fd).st_size:
            os.ftruncate(output_fd, os.lseek(output_fd, 0, os.SEEK_SET))
        is_burst, sms = request.case.load == BURST, bench.device.multiprocessors
        if isinstance(request, TimeReplicate) and is_burst:
            cooldown.wait()
        reply = serve(bench, request)
        # The sanitizer ends a kernel at its invalid access, which explains any other failure.
        if bench.sanitized and (failure := reported_failure(output_fd)):
            reply = replace(reply, failure=failure)
        now = time.monotonic()
        if isinstance(request, TimeReplicate) and bench.device.kind == "gpu":
            if not is_burst:
                cooldown.record_sustained_load(now - started)
            elif reply.replicate:
                cooldown.record(reply.replicate, share_in_use(request.case, reply.kernels, sms))
        library_s, compile_s = progress.seconds, progress.compile_seconds
        replies.append(
            replace(reply, wall_s=now - started, library_s=library_s, compile_s=compile_s)
        )
        failed = reply.failure and reply.failure.status in FAILING
        if failed or progress.seconds > bench.settings.timeout_s or now > deadline:
            break
    return ReplyBatch(tuple(replies), cooled_at=cooldown.cooled_at)
