"""Checks the second output of a training epilogue: GELU's input, a bias gradient or a mask.

The first two are the results of other GEMMs, so the usual reference and bounds apply to them.
"""

from dataclasses import replace

import numpy as np

from farm.devices.base import ReferenceCheck
from farm.measure.bench import Bench
from farm.measure.oracle.error_bounds import bounds_for, problem_with
from farm.measure.oracle.failures import CheckFailed, download
from farm.measure.oracle.operands import NAN, Contents
from farm.model.case import Case
from farm.model.epilogues import EPILOGUES
from farm.model.matrix import Operands, Role
from farm.model.memory.arrays import arranged
from farm.model.run.result import LISTED_ELEMENTS, Check, WrongElement

__all__ = ["check_second_output", "second_gemm"]


def second_gemm(case: Case, operands: Operands, contents: Contents) -> tuple[Case, ReferenceCheck]:
    """Return the GEMM that gives the second output, and a check that allows no error."""
    output, epilogue = operands.second_output, EPILOGUES[case.epilogue]
    assert output
    if output.role is Role.AUX:
        gemm = case._replace(epilogue="bias" if epilogue.bias else "none")
        return gemm, contents.reference_check(gemm, operands._replace(c=output), floor=1, limit=0)
    summed, ones = (
        operands.matrices["abc".index(epilogue.gradient_of or "")],
        operands.extra(Role.ONES),
    )
    assert ones
    left, right = (ones, summed) if output.row_major else (summed, ones)
    gemm = case._replace(m=output.rows, n=output.cols, k=left.cols, epilogue="none", beta=0.0)
    return gemm, ReferenceCheck(Operands(left, right, output, 0), NAN, 1, 0, floor=1, limit=0)


def check_second_output(
    bench: Bench, case: Case, operands: Operands, contents: Contents, check: Check
) -> None:
    """Raise CheckFailed if the case has a second output and it is wrong. `check` is the pass."""
    output = operands.second_output
    # The sums of a whole C are too large to be exact.
    if not output or (check is Check.EXACT and EPILOGUES[case.epilogue].gradient_of == "c"):
        return
    if output.role is Role.AUX and EPILOGUES[case.epilogue].has_mask:
        _check_mask(bench, case, operands, contents, check)
        return
    gemm, reference_check = second_gemm(case, operands, contents)
    bounds = bounds_for(gemm, bench.device.platform)
    if check is Check.EXACT:
        deviation = bench.device.compare(reference_check)
        problem = (
            "integer operands did not give the exact result" if deviation.wrong_count else None
        )
    else:
        reference_check = replace(reference_check, floor=bounds.floor, limit=bounds.element)
        deviation = bench.device.compare(reference_check)
        problem = problem_with(deviation, bounds)
    if not problem:
        return
    (expected,), _ = bench.device.reference(reference_check)
    (got,) = arranged(output, download(bench.device, output)).astype(np.float64)
    places = (divmod(index, output.cols) for index in deviation.first_wrong)
    name = str(output.role)
    elements = [WrongElement(name, *at, float(got[at]), float(expected[at])) for at in places]
    raise CheckFailed(check, f"in {name}, {problem}", deviation.wrong_count or None, elements)


def _check_mask(
    bench: Bench, case: Case, operands: Operands, contents: Contents, check: Check
) -> None:
    """Raise CheckFailed unless ReLU's mask has the sign of each of its inputs.

    An input of 0 may have either bit, and so may one that rounding could have made 0. Only the
    exact pass therefore knows which bits must be 0.
    """
    c, mask = operands.c, operands.second_output
    assert mask
    (stored,) = arranged(mask, download(bench.device, mask))
    lines = np.unpackbits(stored.view(np.uint8), axis=1, count=c.inner, bitorder="little")
    bits = lines if c.row_major else lines.T
    (output,) = arranged(c, download(bench.device, c))
    wrong = (output > 0) & (bits == 0)
    if check is Check.EXACT:
        linear = case._replace(epilogue="bias" if case.has_bias else "none")
        (inputs,), _ = bench.device.reference(contents.reference_check(linear, operands, 1, 0))
        wrong |= (inputs < 0) & (bits == 1)
    if count := int(wrong.sum()):
        places = np.argwhere(wrong)[:LISTED_ELEMENTS].tolist()
        elements = [
            WrongElement("aux", i, j, float(bits[i, j]), 1.0 - bits[i, j].item()) for i, j in places
        ]
        raise CheckFailed(check, "in aux, the mask does not match C", count, elements)
