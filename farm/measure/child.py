"""The process that holds one environment: `launch.py` starts it.

It is the only process that calls a library under test, so it alone can crash or hang.
"""

import ctypes
import os
import resource
import signal
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection

from farm.measure.bench import Bench
from farm.measure.requests import serve
from farm.measure.stack import fingerprint, load_stack
from farm.model.errors import UserError
from farm.model.messages import (
    Aborted,
    Accepted,
    Ready,
    Refused,
    Reply,
    Request,
    Screen,
    Screening,
    Start,
)
from farm.model.result import Status
from farm.model.watch import Watch

__all__ = ["main"]

_PR_SET_PDEATHSIG = 1


def main(socket: int, watch: int, parent: int) -> None:
    # A hung child would otherwise hold its GPU for ever once its actor was killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    # A core holds the whole pool, and a faulty library can crash on thousands of cases.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    actor: Connection = Connection(socket)
    try:
        _converse(actor, Watch(watch))
    except EOFError:
        pass
    except UserError as error:
        actor.send(Refused(str(error)))
    except Exception:  # noqa: BLE001 (dying instead would be recorded as the library's crash)
        actor.send(Aborted(traceback.format_exc()))


def _converse(actor: Connection, watch: Watch) -> None:
    start: Start = actor.recv()
    benches = load_stack(start, watch)
    fingerprints = {name: fingerprint(start.environment, name, benches[name]) for name in benches}
    actor.send(Ready(fingerprints, {name: benches[name].backend.axes for name in benches}))
    while True:
        request: Request | Screening = actor.recv()
        actor.send(Accepted())
        if isinstance(request, Screening):
            actor.send(_screen_all(benches, request, watch))
        else:
            actor.send(serve(benches[request.case.backend], request))


def _screen_all(benches: Mapping[str, Bench], request: Screening, watch: Watch) -> Reply:
    replies: list[Reply] = []
    for position, case in enumerate(request.cases):
        watch.reset(position)
        replies.append(reply := serve(benches[case.backend], Screen(case)))
        if reply.setback and reply.setback.status == Status.CRASH:
            return reply
        if reply.setback and reply.setback.status == Status.FAIL:
            break
    return Reply(each=tuple(replies))
