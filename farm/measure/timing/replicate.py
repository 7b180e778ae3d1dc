"""Measures one replicate: places the operands, captures a graph, checks it and times it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from farm.measure.bench import Bench
from farm.measure.oracle.failures import BACKEND_ERRORS, CheckFailed
from farm.measure.oracle.realistic import accuracy_contents, timed_contents
from farm.measure.oracle.repeat import repeat_graph
from farm.measure.timing.sustained import time_under_load
from farm.measure.timing.timed_graph import TimedGraph
from farm.measure.timing.timer import time_graph
from farm.model.backend import Call
from farm.model.case import SUSTAINED
from farm.model.errors import LibraryError
from farm.model.protocol.messages import Reply, TimeReplicate

__all__ = ["time_replicate"]


def time_replicate(bench: Bench, request: TimeReplicate) -> Reply:
    """Measure one replicate, and return it with the kernels that the call launches.

    If the request has a digest, the graph's output is first checked against it.
    """
    case, device, settings = request.case, bench.device, bench.settings
    bench.progress.stage = "the timed graph"
    operands = bench.place(case, request.number)
    timed = timed_contents(settings.seed, case)
    initial = timed if request.digest is None else accuracy_contents(settings.seed, case)
    initial.write(device, operands)
    # The device fills the operands while the host binds the calls.
    calls = bench.bind_copies(case, operands)
    # A library loads its kernels on first use, and may not be able to do that during a capture.
    if bench.backend.needs_warm_up or not bench.can_capture(calls):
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
    # A sanitizer makes every kernel many times slower.
    if not settings.time or bench.sanitized:
        return reply
    if timed != initial:
        timed.write(device, operands)
        for call in calls:
            call.ingest()
    timed_graph = TimedGraph(bench, case, operands, timed, calls, graph)
    if case.load == SUSTAINED:
        if timed != initial:
            bench.run(calls, graph)
        try:
            replicate = time_under_load(timed_graph)
            # If the bits may vary, only this replay on the hot device is checked.
            if request.digest is not None and not case.deterministic:
                if timed != initial:
                    initial.write(device, operands)
                repeat_graph(bench, case, operands, calls, graph, request.digest)
        except CheckFailed as error:
            return replace(reply, failure=error.failure)
        return replace(reply, replicate=replicate)
    replicate = time_graph(timed_graph, request.last_us)
    if dense_calls := [call.dense for call in calls if call.dense]:
        replicate = replace(replicate, dense_us=_time_dense(timed_graph, dense_calls))
    return replace(reply, replicate=replicate)


def _time_dense(sparse: TimedGraph, calls: Sequence[Call]) -> float | None:
    """Return the time of the dense equivalent of a sparse case, in microseconds.

    Returns None if the dense library cannot run the case, which is not a failure of the sparse
    library.
    """
    bench = sparse.bench
    with suppress(*BACKEND_ERRORS):
        bench.run(calls[:1])
        graph = bench.capture(calls)
        bench.run(calls, graph)
        return time_graph(replace(sparse, calls=calls, graph=graph)).time_us
    return None
