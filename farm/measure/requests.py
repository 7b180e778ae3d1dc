"""Serving a request for one case: the order of the passes, and errors turned into statuses."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from farm.measure.accuracy import accuracy_pass
from farm.measure.bench import Bench
from farm.measure.contract import contract_pass
from farm.measure.exact import exact_pass, plan_exact
from farm.measure.failures import REFUSALS, CheckFailed
from farm.measure.operands import Contents, real_contents, timed_contents
from farm.measure.pruning import prune_pass
from farm.measure.repeat import repeat_call, repeat_graph
from farm.measure.timing import rest_after, time_graph
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.errors import DeviceFault, LibraryError, Unsupported
from farm.model.matrix import Operands
from farm.model.messages import Count, Reply, Request, SetUp, Verify
from farm.model.result import Check, Setback, Status, Verification

__all__ = ["serve"]

# A backend that serves a kind honours the axes that belong to it. `init` is our own doing.
_IMPLIED_AXES = {"kind", "modes", "einsum", "d", "probe", "init"}


def serve(bench: Bench, request: Request) -> Reply:
    """Any exception that leaves here is a fault of ours."""
    try:
        reply = _attempt(bench, request)
        # A fault that is still on its way belongs to this case, and not to the next.
        with bench.watch.in_library():
            bench.device.synchronize()
    except DeviceFault as error:
        return Reply(Setback(Status.CRASH, f"the device reported {error}"))
    return reply


def _attempt(bench: Bench, request: Request) -> Reply:
    case = request.case
    try:
        _check_honoured(bench, case)
        if isinstance(request, Count):
            with bench.watch.in_library():
                return Reply(instances=bench.backend.instances(case, bench.place(case)))
        if case.kind == "contract":
            return _probe(bench, case)
        return _set_up(bench, request) if isinstance(request, SetUp) else _verify(bench, request)
    except LibraryError as error:
        return Reply(Setback(Status.FAIL, str(error), Check.LIBRARY_STATUS))
    except Unsupported as error:
        return Reply(Setback(Status.UNSUPPORTED, str(error)))
    except MemoryError as error:
        return Reply(Setback(Status.NO_MEMORY, str(error)))


def _check_honoured(bench: Bench, case: Case) -> None:
    if case.kind not in bench.backend.kinds:
        raise Unsupported(f"{case.backend} runs no {case.kind} cases")
    if ignored := case.departures().keys() - bench.backend.axes - _IMPLIED_AXES:
        raise Unsupported(f"{case.backend} cannot set {', '.join(sorted(ignored))}")


def _probe(bench: Bench, case: Case) -> Reply:
    operands = bench.place(case)
    bench.watch.stage = f"the call with {case.probe}"
    try:
        return Reply(verification=contract_pass(bench, case, operands))
    except CheckFailed as failure:
        return Reply(failure.setback, Verification())


def _verify(bench: Bench, request: Verify) -> Reply:
    case = request.case
    operands = bench.place(case)
    plan = plan_exact(case, bench.device.kind)
    found, setback = Verification(plan.coverage, plan.launches), None
    try:
        bench.watch.stage = "the exact pass"
        exact_pass(bench, plan, operands)
        bench.watch.stage = "the accuracy pass"
        call = bench.backend.bind(case, operands)
        accuracy, digest, failure = accuracy_pass(bench, case, operands, call)
        found = replace(found, accuracy=accuracy, digest=digest)
        if failure:
            raise failure
        bench.watch.stage = "the repeat pass"
        repeat_call(bench, case, operands, digest)
        # Pruning is the same for all instances.
        if case.kind == "sparse" and not request.in_sweep:
            bench.watch.stage = "the prune pass"
            prune_pass(bench, case, operands)
    except CheckFailed as failure:
        setback = failure.setback
    reply = Reply(setback, found)
    if setback or request.in_sweep:
        with suppress(*REFUSALS):
            call = bench.backend.bind(case, operands)
            kernels = bench.capture([call]).kernels()
            reply = replace(reply, kernels=kernels, algorithm=call.algorithm, symbol=call.symbol)
    return reply


def _set_up(bench: Bench, request: SetUp) -> Reply:
    case, device, settings = request.case, bench.device, bench.settings
    began = time.monotonic()
    bench.watch.stage = "the timed graph"
    operands = bench.place(case, request.number)
    calls = [bench.backend.bind(case, operands.copy(each)) for each in range(bench.launches(case))]

    timed = timed_contents(settings.seed, case)
    first = timed if request.digest is None else real_contents(settings.seed, case)
    first.write(device, operands)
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
        except CheckFailed as failure:
            return replace(reply, setback=failure.setback)
    if not settings.time:
        return reply
    if timed != first:
        timed.write(device, operands)
        for call in calls:
            call.ingest()
    replicate = time_graph(bench, case, operands, timed, calls, graph)
    if device.kind == "gpu":
        rest_after(replicate, time.monotonic() - began)
    if dense := [call.dense for call in calls if call.dense]:
        replicate = replace(replicate, dense_us=_time_dense(bench, case, operands, timed, dense))
    return replace(reply, replicate=replicate)


def _time_dense(
    bench: Bench, case: Case, operands: Operands, contents: Contents, calls: Sequence[Call]
) -> float | None:
    """None if the dense library will not run the case, which is no fault of the sparse one."""
    began = time.monotonic()
    with suppress(*REFUSALS):
        bench.run(calls[:1])
        graph = bench.capture(calls)
        bench.run(calls, graph)
        replicate = time_graph(bench, case, operands, contents, calls, graph)
        if bench.device.kind == "gpu":
            rest_after(replicate, time.monotonic() - began)
        return replicate.time_us
    return None
