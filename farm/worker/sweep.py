"""Taking a case through every instance that its backend offers."""

import time
from dataclasses import replace

from farm.model.case import Case
from farm.model.protocol.messages import CountInstances, Verify
from farm.model.run.result import FAILING, Check, Instance, Result, Status, Sweep
from farm.model.run.settings import Settings
from farm.model.text import listed
from farm.worker.case_run import CaseRun

__all__ = ["sweep"]

# Enough for a median, by which a challenger is picked.
_SCREENING_SETUPS = 3
# Of the challenger and of the default. The screening's are discarded: they made it the challenger.
_FRESH_SETUPS = 12


def sweep(default: CaseRun, case: Case, settings: Settings) -> None:
    """Add to the result of the `default` trial, which is done. Any failing instance fails it."""
    if default.result.status == Status.NO_MEMORY:
        return
    began, own = time.monotonic(), default.result

    def fresh() -> CaseRun:
        blank = Result(own.entry, own.environment, own.fingerprint)
        return CaseRun(default.process, blank, default.sender)

    (counting := fresh()).advance(CountInstances(case))
    cases = [case._replace(algo=str(index)) for index in range(counting.last.instances)]
    runs = [fresh() for _ in cases]
    timed = {} if own.failure else {_launched(default): "default"}
    twins: dict[int, str] = {}
    for index, (instance, run) in enumerate(zip(cases, runs, strict=True)):
        run.advance(Verify(instance, in_sweep=True))
        if not run.result.failure and _launched(run) in timed:
            twins[index] = timed[_launched(run)]
            continue
        for number in range(_SCREENING_SETUPS if settings.time else 1):
            run.advance(run.set_up(instance, number))
        if not run.result.failure:
            timed[_launched(run)] = instance.algo

    screened = {index: t.result.timing.time_us for index, t in enumerate(runs) if t.result.timing}
    challenger = min(screened, key=screened.__getitem__, default=None)
    fresh_us: list[tuple[float, ...]] = [(), ()]
    if challenger is not None and not (own.timing and own.timing.time_us <= screened[challenger]):
        rivals = [(default, case), (runs[challenger], cases[challenger])]
        fresh_us = _confirm(rivals, settings)
    else:
        challenger = None
    instances = (
        _instance("default", default.result, own.timing.time_us if own.timing else None, None),
        *(
            _instance(str(index), run.result, screened.get(index), twins.get(index))
            for index, run in enumerate(runs)
        ),
    )
    result = replace(
        default.result,
        replicates=own.replicates,
        wall_s=own.wall_s + time.monotonic() - began,
        sweep=Sweep(instances, None if challenger is None else str(challenger), *fresh_us),
    )
    default.result = _with_failures(result, counting.result, [each.result for each in runs])


def _launched(run: CaseRun) -> object:
    return run.last.symbol, run.last.kernels


def _confirm(rivals: list[tuple[CaseRun, Case]], settings: Settings) -> list[tuple[float, ...]]:
    """Each one's fresh times. They take turns, A B B A."""
    earlier = [len(run.result.replicates) for run, _ in rivals]
    for number in range(_FRESH_SETUPS):
        for run, case in rivals[:: 1 if number % 2 else -1]:
            run.library_s = 0.0
            run.advance(run.set_up(case, settings.setups + number))
    return [
        tuple(each.time_us for each in run.result.replicates[count:])
        for (run, _), count in zip(rivals, earlier, strict=True)
    ]


def _instance(algo: str, result: Result, time_us: float | None, twin: str | None) -> Instance:
    failure = result.failure
    return Instance(
        algo,
        result.status,
        failure.check if failure else None,
        failure.message if failure else None,
        result.kernel,
        result.algorithm,
        None if failure else time_us,
        twin,
    )


def _with_failures(result: Result, counting: Result, instances: list[Result]) -> Result:
    """The gravest failure speaks for the row, and of equals the default's."""
    named = {"the default": result, "listing the instances": counting}
    named |= {f"instance {index}": each for index, each in enumerate(instances)}
    failed = {name: each for name, each in named.items() if each.status in FAILING}
    if not failed:
        return result
    name, worst = max(failed.items(), key=lambda each: FAILING.index(each[1].status))
    assert worst.failure
    others = f" (also failing: {listed(n for n in failed if n != name)})" if len(failed) > 1 else ""
    failure = replace(worst.failure, message=f"{name}: {worst.failure.message}{others}")
    # Otherwise a known issue that waives one cause would hide the others.
    if len({each.failure.check or each.status for each in failed.values() if each.failure}) > 1:
        failure = replace(failure, check=Check.SEVERAL)
    # And one that names a kernel, the other kernels.
    if len({each.kernels for each in failed.values()}) > 1:
        return replace(result, failure=failure, kernels=(), algorithm=None)
    return replace(result, failure=failure, kernels=worst.kernels, algorithm=worst.algorithm)
