"""The accuracy pass: compares the output with a float64 reference, within error bounds.

Unlike the exact pass, it uses realistic random operands and the case's own scalars.
"""

from dataclasses import replace

from farm.measure.bench import Bench
from farm.measure.oracle.diagnosis import diagnose_wrong_output
from farm.measure.oracle.error_bounds import bounds_for, problem_with
from farm.measure.oracle.failures import CheckFailed
from farm.measure.oracle.guards import guarded_run
from farm.measure.oracle.operands import Contents
from farm.measure.oracle.realistic import accuracy_contents
from farm.measure.oracle.second_output import check_second_output
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Operands
from farm.model.run.result import Accuracy, Check

__all__ = ["accuracy_pass", "check_accuracy"]


def accuracy_pass(
    bench: Bench, case: Case, operands: Operands, call: Call
) -> tuple[Accuracy, int, CheckFailed | None]:
    """Run the call, and return the measured errors, the output's digest, and the failure or None.

    An inaccurate output is returned as a failure instead of raised, because its errors are stored
    too. A failed guard raises CheckFailed.
    """
    contents = accuracy_contents(bench.settings.seed, case)
    contents.write(bench.device, operands)
    digest = guarded_run(bench, operands, contents, [call])
    accuracy, failure = check_accuracy(bench, case, operands, contents, call)
    return accuracy, digest, failure


def check_accuracy(
    bench: Bench, case: Case, operands: Operands, contents: Contents, call: Call
) -> tuple[Accuracy, CheckFailed | None]:
    """Return the errors of the output that `call` has written, and the failure or None."""
    bounds = bounds_for(case, bench.device.platform)
    reference_check = contents.reference_check(case, operands, bounds.floor, bounds.element)
    deviation = bench.device.compare(reference_check)
    accuracy = Accuracy(deviation.max_error, bounds.element, deviation.frobenius, bounds.frobenius)
    if not (problem := problem_with(deviation, bounds)):
        try:
            check_second_output(bench, case, operands, contents, Check.ACCURACY)
        except CheckFailed as failure:
            return accuracy, failure
        return accuracy, None
    if not deviation.wrong_count:
        # No element exceeds the element bound, so list those that exceed the norm's bound.
        reference_check = replace(reference_check, limit=bounds.frobenius)
        deviation = bench.device.compare(reference_check)
    diagnosed = diagnose_wrong_output(
        bench, call, contents, reference_check, deviation, Check.ACCURACY, problem
    )
    return accuracy, diagnosed
