"""One set-up: place the operands, record the graph, check it and time it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from farm.measure.bench import Bench
from farm.measure.oracle.failures import REFUSALS, CheckFailed
from farm.measure.oracle.operands import Contents, real_contents, timed_contents
from farm.measure.oracle.repeat import repeat_graph
from farm.measure.timing.timer import time_graph
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.errors import LibraryError
from farm.model.matrix import Operands
from farm.model.protocol.messages import Reply, TimeReplicate

__all__ = ["time_replicate"]


def time_replicate(bench: Bench, request: TimeReplicate) -> Reply:
    case, device, settings = request.case, bench.device, bench.settings
    bench.progress.stage = "the timed graph"
    operands = bench.place(case, request.number)
    timed = timed_contents(settings.seed, case)
    first = timed if request.digest is None else real_contents(settings.seed, case)
    first.write(device, operands)
    # The device fills while the host binds.
    calls = [bench.backend.bind(case, operands.copy(each)) for each in range(bench.launches(case))]
    # A library loads its kernels on first use, which it may not do while being captured.
    bench.run(calls[:1])
    graph = bench.capture(calls)
    reply = Reply(kernels=graph.kernels(), algorithm=calls[0].algorithm, symbol=calls[0].symbol)
    if not reply.kernels and case.reads_inputs:
        raise LibraryError("the call launched nothing on the stream that it was given")
    if request.digest is None:
        bench.run(calls, graph)
    else:
        try:
            repeat_graph(bench, case, operands, calls, graph, request.digest)
        except CheckFailed as error:
            return replace(reply, failure=error.failure)
    if not settings.time:
        return reply
    if timed != first:
        timed.write(device, operands)
        for call in calls:
            call.ingest()
    replicate = time_graph(bench, case, operands, timed, calls, graph, request.last_us)
    if dense := [call.dense for call in calls if call.dense]:
        replicate = replace(replicate, dense_us=_time_dense(bench, case, operands, timed, dense))
    return replace(reply, replicate=replicate)


def _time_dense(
    bench: Bench, case: Case, operands: Operands, contents: Contents, calls: Sequence[Call]
) -> float | None:
    """None if the dense library will not run the case, which is no fault of the sparse one."""
    with suppress(*REFUSALS):
        bench.run(calls[:1])
        graph = bench.capture(calls)
        bench.run(calls, graph)
        return time_graph(bench, case, operands, contents, calls, graph).time_us
    return None
