"""Serves one request: runs the passes in order, and converts errors to statuses."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from farm.measure.bench import Bench
from farm.measure.oracle.accuracy import accuracy_pass
from farm.measure.oracle.bounds import bounds_pass
from farm.measure.oracle.dump import dump
from farm.measure.oracle.exact import ExactPlan, exact_pass, plan_exact
from farm.measure.oracle.failures import BACKEND_ERRORS, CheckFailed
from farm.measure.oracle.invalid_calls import contract_pass
from farm.measure.oracle.invariance import invariance_pass
from farm.measure.oracle.repeat import repeat_call
from farm.measure.oracle.sparse_pruning import prune_pass
from farm.measure.oracle.special_values import special_values_pass
from farm.measure.timing.replicate import time_replicate
from farm.measure.timing.screening import identify, screen
from farm.model.backend import Backend, Call
from farm.model.case import Case
from farm.model.epilogues import TRAINING_EPILOGUES
from farm.model.errors import DeviceFault, LibraryError, Unsupported
from farm.model.kinds import KINDS, kind_of
from farm.model.matrix import Operands
from farm.model.protocol.messages import (
    CountInstances,
    Dump,
    Identify,
    QuickCheck,
    Reply,
    Request,
    Screen,
    TimeReplicate,
    Verify,
    repeats_earlier_calls,
)
from farm.model.run.result import FAILING, Check, Failure, Status, Verification

__all__ = ["serve", "supported_axes"]

# Backends do not list these axes. `Backend.kinds` covers `kind`, and gemm-farm handles the others.
_IMPLIED_AXES = {"kind", "init", "deterministic", "invariant", "after", "load"}

# Covering all of a long k can take thousands of launches. A hunt finds more faults if it spends
# that time on other cases.
_QUICK_CHECK_ROUNDS = 1

_SOME_PHASES = "only some phases of k show this, so earlier runs may have missed it"


def serve(bench: Bench, request: Request) -> Reply:
    """Run the request and return its reply.

    A failure of the library is reported in the reply. Any exception that this function raises is a
    bug in gemm-farm.
    """
    try:
        reply = _dispatch(bench, request)
        # Device faults are reported asynchronously. Wait here, so that a fault is attributed to
        # this case and not to the next one.
        with bench.progress.in_library():
            bench.device.synchronize()
    except DeviceFault as error:
        return Reply(Failure(Status.CRASH, f"the device reported {error}"))
    return reply


def supported_axes(backend: Backend) -> frozenset[str]:
    """Return the axes that the backend lists, and those that define the kinds that it supports."""
    return backend.axes.union(*(KINDS[name].own_axes for name in backend.kinds & KINDS.keys()))


def _dispatch(bench: Bench, request: Request) -> Reply:
    case = request.case
    try:
        _check_supported(bench, case)
        if repeats_earlier_calls(request):
            _make_earlier_calls(bench, case)
        with bench.backend.configured(case):
            return _run_request(bench, request)
    except LibraryError as error:
        return Reply(Failure(Status.FAIL, str(error), Check.LIBRARY_STATUS))
    except Unsupported as error:
        return Reply(Failure(Status.UNSUPPORTED, str(error)))
    except MemoryError as error:
        return Reply(Failure(Status.NO_MEMORY, str(error)))


def _make_earlier_calls(bench: Bench, case: Case) -> None:
    """Make the calls in `after`, for the state that they leave behind. Each has its own timeout."""
    for earlier in case.earlier_calls:
        failure = _dispatch(bench, QuickCheck(earlier)).failure
        if failure and failure.status not in FAILING:
            raise Unsupported(f"the earlier call {earlier.name} cannot run: {failure.message}")
        bench.progress.reset(bench.progress.position)


def _run_request(bench: Bench, request: Request) -> Reply:
    case = request.case
    if isinstance(request, CountInstances):
        with bench.progress.in_library():
            return Reply(instances=bench.backend.instances(case, bench.place(case)))
    if kind_of(case).is_probe:
        return _verify_contract(bench, case)
    if isinstance(request, Dump):
        return _dump(bench, request)
    if isinstance(request, QuickCheck):
        return _quick_check(bench, request)
    if isinstance(request, Identify):
        return identify(bench, case)
    if isinstance(request, Screen):
        return screen(bench, case)
    if isinstance(request, TimeReplicate):
        return time_replicate(bench, request)
    return _verify(bench, request)


def _check_supported(bench: Bench, case: Case) -> None:
    """Raise Unsupported unless the backend supports the case's kind and every axis that it sets."""
    if case.kind not in bench.backend.kinds:
        raise Unsupported(f"{case.backend} does not support {case.kind} cases")
    supported = supported_axes(bench.backend) | _IMPLIED_AXES
    if unsupported := case.departures().keys() - supported:
        raise Unsupported(f"{case.backend} cannot set {', '.join(sorted(unsupported))}")
    if case.epilogue in TRAINING_EPILOGUES - bench.backend.training_epilogues:
        raise Unsupported(f"{case.backend} does not support the epilogue {case.epilogue}")


def _verify_contract(bench: Bench, case: Case) -> Reply:
    operands = bench.place(case)
    bench.progress.stage = f"the call with {case.probe}"
    try:
        return Reply(verification=contract_pass(bench, case, operands))
    except CheckFailed as error:
        return Reply(error.failure, Verification())


def _verify(bench: Bench, request: Verify) -> Reply:
    """Run the oracle's passes in order, and stop at the first one that fails."""
    case = request.case
    operands = bench.place(case)
    plan = plan_exact(case, bench.device.kind)
    verification, failure = Verification(plan.coverage, plan.launches), None
    try:
        bench.progress.stage = "the exact pass"
        call = bench.bind(plan.case, operands)
        for phase in bench.settings.k_phases_of(case) if plan.groups > 1 else [None]:
            verification = replace(verification, k_phase=phase)
            _exact_pass_in_phase(bench, replace(plan, phase=phase or 0), operands, call)
        bench.progress.stage = "the accuracy pass"
        call = bench.bind(case, operands)
        accuracy, digest, accuracy_failure = accuracy_pass(bench, case, operands, call)
        verification = replace(verification, accuracy=accuracy, digest=digest)
        if accuracy_failure:
            raise accuracy_failure
        bench.progress.stage = "the repeat pass"
        repeat_call(bench, case, operands, digest)
        bounds_pass(bench, case, operands, call)
        bench.progress.stage = "the pass with special values"
        choices = special_values_pass(bench, plan.case, operands, bench.bind(plan.case, operands))
        verification = replace(verification, special_values=choices)
        # Pruning does not depend on the instance, so a sweep does not check it again.
        if kind_of(case).sparse_b and not request.in_sweep:
            bench.progress.stage = "the prune pass"
            prune_pass(bench, case, operands)
        if case.invariant != "none":
            bench.progress.stage = "the invariance check"
            invariance_pass(bench, case)
    except CheckFailed as error:
        failure = error.failure
    reply = Reply(failure, verification)
    if failure or request.in_sweep:
        with suppress(*BACKEND_ERRORS):
            return _with_kernels(bench, bench.bind(case, operands), reply)
    return reply


def _exact_pass_in_phase(bench: Bench, plan: ExactPlan, operands: Operands, call: Call) -> None:
    """Run the exact pass. If it fails, say whether the next phase of k would have missed that."""
    try:
        exact_pass(bench, plan, operands, call)
    except CheckFailed as error:
        if plan.groups > 1 and error.failure.check == Check.EXACT:
            with suppress(CheckFailed, *BACKEND_ERRORS):
                exact_pass(bench, replace(plan, phase=plan.phase + 1), operands, call)
                message = f"{_SOME_PHASES}: {error.failure.message}"
                error.failure = replace(error.failure, message=message)
        raise


def _quick_check(bench: Bench, request: QuickCheck) -> Reply:
    """Run a hunt's first check of a case: the passes that need no reference, with few launches."""
    case = request.case
    operands, failure = bench.place(case), None
    plan = plan_exact(case, bench.device.kind, bench.settings.k_phase)
    plan = replace(plan, rounds=min(plan.rounds, _QUICK_CHECK_ROUNDS))
    bench.progress.stage = "the exact pass"
    call = bench.bind(plan.case, operands)
    try:
        exact_pass(bench, plan, operands, call)
        if request.special_values:
            bench.progress.stage = "the pass with special values"
            special_values_pass(bench, plan.case, operands, call)
    except CheckFailed as error:
        failure = error.failure
    reply = Reply(failure)
    with suppress(*BACKEND_ERRORS):
        reply = _with_kernels(bench, call, reply)
    # This comes last, because it binds other calls, and `call` is then no longer valid.
    if not failure:
        bounds_pass(bench, plan.case, operands, call)
    return reply


def _dump(bench: Bench, request: Dump) -> Reply:
    try:
        dump(bench, request.case, Path(request.folder))
    except OSError as error:
        return Reply(Failure(Status.NO_MEMORY, f"cannot write to {request.folder}: {error}"))
    return Reply()


def _with_kernels(bench: Bench, call: Call, reply: Reply) -> Reply:
    """Return the reply with the call's kernels, algorithm and symbol added."""
    kernels = bench.capture([call]).kernels()
    return replace(reply, kernels=kernels, algorithm=call.algorithm, symbol=call.symbol)
