"""Doubles the time of the cases in one region, in an environment with this folder on PYTHONPATH.

$PLANTED_M has the region's smallest and largest m, such as `96,100`. Its cases run twice, so it has
only those that do not read C.
"""

import os
from dataclasses import replace

from farm.measure.bench import Bench
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.matrix import Operands

_low, _high = map(int, os.environ["PLANTED_M"].split(","))
_bind = Bench.bind


def _patched_bind(bench: Bench, case: Case, operands: Operands) -> Call:
    call = _bind(bench, case, operands)

    def twice() -> None:
        call.launch()
        call.launch()

    return (
        replace(call, launch=twice) if _low <= case.m <= _high and not case.reads_output else call
    )


Bench.bind = _patched_bind
