"""Serving a request for one case: the order of the passes, and errors turned into statuses."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from farm.measure.bench import Bench
from farm.measure.oracle.accuracy import accuracy_pass
from farm.measure.oracle.dump import dump
from farm.measure.oracle.exact import exact_pass, plan_exact
from farm.measure.oracle.failures import REFUSALS, CheckFailed
from farm.measure.oracle.invalid_calls import contract_pass
from farm.measure.oracle.pruning import prune_pass
from farm.measure.oracle.repeat import repeat_call
from farm.measure.timing.replicate import time_replicate
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.errors import DeviceFault, LibraryError, Unsupported
from farm.model.kinds import (
    kind_of,
)
from farm.model.protocol.messages import (
    CountInstances,
    Dump,
    QuickCheck,
    Reply,
    Request,
    TimeReplicate,
    Verify,
)
from farm.model.run.result import Check, Failure, Status, Verification

__all__ = ["serve"]

# Backends do not list these axes: `Backend.kinds` covers `kind`, and the farm implements `init`.
_IMPLIED_AXES = {"kind", "init"}

# To cover the whole of a long k can take thousands of launches, which buy more as other cases.
_SCREENING_ROUNDS = 1


def serve(bench: Bench, request: Request) -> Reply:
    """Any exception that leaves here is a fault of ours."""
    try:
        reply = _attempt(bench, request)
        # A fault that is still on its way belongs to this case, and not to the next.
        with bench.progress.in_library():
            bench.device.synchronize()
    except DeviceFault as error:
        return Reply(Failure(Status.CRASH, f"the device reported {error}"))
    return reply


def _attempt(bench: Bench, request: Request) -> Reply:
    case = request.case
    try:
        _check_honoured(bench, case)
        if isinstance(request, CountInstances):
            with bench.progress.in_library():
                return Reply(instances=bench.backend.instances(case, bench.place(case)))
        if kind_of(case).is_probe:
            return _probe(bench, case)
        if isinstance(request, Dump):
            return _dump(bench, request)
        if isinstance(request, QuickCheck):
            return _screen(bench, case)
        return (
            time_replicate(bench, request)
            if isinstance(request, TimeReplicate)
            else _verify(bench, request)
        )
    except LibraryError as error:
        return Reply(Failure(Status.FAIL, str(error), Check.LIBRARY_STATUS))
    except Unsupported as error:
        return Reply(Failure(Status.UNSUPPORTED, str(error)))
    except MemoryError as error:
        return Reply(Failure(Status.NO_MEMORY, str(error)))


def _check_honoured(bench: Bench, case: Case) -> None:
    if case.kind not in bench.backend.kinds:
        raise Unsupported(f"{case.backend} runs no {case.kind} cases")
    supported = bench.backend.axes.union(_IMPLIED_AXES, kind_of(case).own_axes)
    if ignored := case.departures().keys() - supported:
        raise Unsupported(f"{case.backend} cannot set {', '.join(sorted(ignored))}")


def _probe(bench: Bench, case: Case) -> Reply:
    operands = bench.place(case)
    bench.progress.stage = f"the call with {case.probe}"
    try:
        return Reply(verification=contract_pass(bench, case, operands))
    except CheckFailed as error:
        return Reply(error.failure, Verification())


def _verify(bench: Bench, request: Verify) -> Reply:
    case = request.case
    operands = bench.place(case)
    plan = plan_exact(case, bench.device.kind)
    found, failure = Verification(plan.coverage, plan.launches), None
    try:
        bench.progress.stage = "the exact pass"
        exact_pass(bench, plan, operands, bench.backend.bind(plan.case, operands))
        bench.progress.stage = "the accuracy pass"
        call = bench.backend.bind(case, operands)
        accuracy, digest, inaccurate = accuracy_pass(bench, case, operands, call)
        found = replace(found, accuracy=accuracy, digest=digest)
        if inaccurate:
            raise inaccurate
        bench.progress.stage = "the repeat pass"
        repeat_call(bench, case, operands, digest)
        # Pruning is the same for all instances.
        if kind_of(case).sparse_b and not request.in_sweep:
            bench.progress.stage = "the prune pass"
            prune_pass(bench, case, operands)
    except CheckFailed as error:
        failure = error.failure
    reply = Reply(failure, found)
    if failure or request.in_sweep:
        with suppress(*REFUSALS):
            return _named(bench, bench.backend.bind(case, operands), reply)
    return reply


def _screen(bench: Bench, case: Case) -> Reply:
    operands, failure = bench.place(case), None
    plan = plan_exact(case, bench.device.kind)
    plan = replace(plan, rounds=min(plan.rounds, _SCREENING_ROUNDS))
    bench.progress.stage = "the exact pass"
    call = bench.backend.bind(plan.case, operands)
    try:
        exact_pass(bench, plan, operands, call)
    except CheckFailed as error:
        failure = error.failure
    with suppress(*REFUSALS):
        return _named(bench, call, Reply(failure))
    return Reply(failure)


def _dump(bench: Bench, request: Dump) -> Reply:
    try:
        dump(bench, request.case, Path(request.folder))
    except OSError as error:
        return Reply(Failure(Status.NO_MEMORY, f"cannot write to {request.folder}: {error}"))
    return Reply()


def _named(bench: Bench, call: Call, reply: Reply) -> Reply:
    """With what the call launches."""
    kernels = bench.capture([call]).kernels()
    return replace(reply, kernels=kernels, algorithm=call.algorithm, symbol=call.symbol)
