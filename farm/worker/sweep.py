"""Runs a sweep, which verifies and times every instance that a backend offers for a case."""

import time
from dataclasses import replace

from farm.model.case import Case
from farm.model.protocol.messages import CountInstances, Verify
from farm.model.run.result import FAILING, UNNAMED_KERNEL, Check, Instance, Result, Status, Sweep
from farm.model.run.settings import Settings
from farm.model.text import listed
from farm.worker.case_run import CaseRun

__all__ = ["sweep", "time_rivals"]

# Each instance gets enough replicates for a median, which is used to select the challenger.
_SELECTION_REPLICATES = 3
# The challenger and the default then get this many new replicates each. The challenger's earlier
# replicates are discarded, because selecting the fastest instance biases them.
_FINAL_REPLICATES = 12


def sweep(default: CaseRun, case: Case, settings: Settings) -> None:
    """Run every instance, and add the sweep to the result of `default`.

    `default` is the finished run of the default algorithm. Its result fails if any instance fails.
    """
    if default.result.status == Status.NO_MEMORY:
        return
    started, original = time.monotonic(), default.result

    def new_run() -> CaseRun:
        blank = Result(original.entry, original.environment, original.fingerprint)
        return CaseRun(default.process, blank, default.sender)

    (count_run := new_run()).send(CountInstances(case))
    cases = [case._replace(algo=str(index)) for index in range(count_run.last_reply.instances)]
    runs = [new_run() for _ in cases]
    timed = {} if original.failure else {_launch_key(default): "default"}
    same_as: dict[int, str] = {}
    for index, (instance, run) in enumerate(zip(cases, runs, strict=True)):
        run.send(Verify(instance, in_sweep=True))
        if not run.result.failure and _launch_key(run) in timed:
            same_as[index] = timed[_launch_key(run)]
            continue
        for number in range(_SELECTION_REPLICATES if settings.time else 1):
            run.send(run.replicate_request(instance, number))
        if not run.result.failure:
            timed[_launch_key(run)] = instance.algo

    selection_us = {
        index: run.result.timing.time_us for index, run in enumerate(runs) if run.result.timing
    }
    challenger = min(selection_us, key=selection_us.__getitem__, default=None)
    final_us: list[tuple[float, ...]] = [(), ()]
    timing = original.timing
    if challenger is not None and not (timing and timing.time_us <= selection_us[challenger]):
        rivals = [(default, case), (runs[challenger], cases[challenger])]
        final_us = time_rivals(rivals, settings)
    else:
        challenger = None
    instances = (
        _instance("default", default.result, timing.time_us if timing else None, None),
        *(
            _instance(str(index), run.result, selection_us.get(index), same_as.get(index))
            for index, run in enumerate(runs)
        ),
    )
    result = replace(
        default.result,
        replicates=original.replicates,
        wall_s=original.wall_s + time.monotonic() - started,
        unix_time=time.time(),
        sweep=Sweep(instances, None if challenger is None else str(challenger), *final_us),
    )
    default.result = _with_failures(result, count_run.result, [each.result for each in runs])


def _launch_key(run: CaseRun) -> object:
    """Return what the instance launched. Of instances with equal keys, only the first is timed."""
    reply = run.last_reply
    # Without their names, different kernels with the same grid would seem to be the same.
    if any(each.name == UNNAMED_KERNEL for each in reply.kernels):
        return object()
    # Algorithms can pass different arguments to one kernel, and not every call shows its kernels.
    return reply.symbol, reply.kernels, reply.algorithm and reply.algorithm.algo_id


def time_rivals(rivals: list[tuple[CaseRun, Case]], settings: Settings) -> list[tuple[float, ...]]:
    """Time new replicates of both runs in the order A B B A, and return each run's times."""
    earlier = [len(run.result.replicates) for run, _ in rivals]
    for number in range(_FINAL_REPLICATES):
        for run, case in rivals[:: 1 if number % 2 else -1]:
            run.library_s = 0.0
            run.send(run.replicate_request(case, settings.setups + number))
    return [
        tuple(each.time_us for each in run.result.replicates[count:])
        for (run, _), count in zip(rivals, earlier, strict=True)
    ]


def _instance(algo: str, result: Result, time_us: float | None, same_as: str | None) -> Instance:
    failure = result.failure
    return Instance(
        algo,
        result.status,
        failure.check if failure else None,
        failure.message if failure else None,
        result.kernel,
        result.algorithm,
        None if failure else time_us,
        same_as,
    )


def _with_failures(result: Result, count_result: Result, instances: list[Result]) -> Result:
    """Return the result with the sweep's most severe failure. In a tie, the default's is used."""
    named = {"the default": result, "listing the instances": count_result}
    named |= {f"instance {index}": each for index, each in enumerate(instances)}
    failed = {name: each for name, each in named.items() if each.status in FAILING}
    if not failed:
        return result
    name, worst = max(failed.items(), key=lambda each: FAILING.index(each[1].status))
    assert worst.failure
    others = f" (also failing: {listed(n for n in failed if n != name)})" if len(failed) > 1 else ""
    failure = replace(worst.failure, message=f"{name}: {worst.failure.message}{others}")
    # Report no single check, or a known issue that waives one cause would hide the others.
    if len({each.failure.check or each.status for each in failed.values() if each.failure}) > 1:
        failure = replace(failure, check=Check.SEVERAL)
    # Likewise, a known issue that names one kernel must not hide the failures of other kernels.
    if len({each.kernels for each in failed.values()}) > 1:
        return replace(result, failure=failure, kernels=(), algorithm=None)
    return replace(result, failure=failure, kernels=worst.kernels, algorithm=worst.algorithm)
