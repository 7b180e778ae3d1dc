"""The accuracy pass: real operands, the case's own scalars, and a float64 reference."""

from dataclasses import replace
from math import sqrt

from farm.measure.bench import Bench
from farm.measure.oracle.bounds import bounds_for
from farm.measure.oracle.diagnosis import wrong_output
from farm.measure.oracle.failures import CheckFailed
from farm.measure.oracle.guards import guarded_run
from farm.measure.oracle.operands import real_contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Operands
from farm.model.run.result import Accuracy, Check

__all__ = ["accuracy_pass"]


def accuracy_pass(
    bench: Bench, case: Case, operands: Operands, call: Call
) -> tuple[Accuracy, int, CheckFailed | None]:
    """The errors, which are worth keeping pass or fail; the output's digest; and any failure."""
    contents = real_contents(bench.settings.seed, case)
    contents.write(bench.device, operands)
    digest = guarded_run(bench, operands, contents, [call])

    bounds = bounds_for(case)
    comparison = contents.comparison(case, operands, bounds.floor, bounds.element)
    deviation = bench.device.compare(comparison)
    frobenius = sqrt(deviation.error_squares / deviation.scale_squares)
    accuracy = Accuracy(deviation.max_error, bounds.element, frobenius, bounds.frobenius)

    if deviation.wrong_count:
        what = f"the largest error is {deviation.max_error:.2e}, above {bounds.element:.2e}"
    elif not frobenius <= bounds.frobenius:
        what = f"the Frobenius error is {frobenius:.2e}, above {bounds.frobenius:.2e}"
        # No element broke its own bound: list those that push the norm past its.
        comparison = replace(comparison, limit=bounds.frobenius)
        deviation = bench.device.compare(comparison)
    else:
        return accuracy, digest, None
    failure = wrong_output(bench, call, contents, comparison, deviation, Check.ACCURACY, what)
    return accuracy, digest, failure
