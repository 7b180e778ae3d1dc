"""Adds real GPU time to chosen cases, in an environment that has this folder on PYTHONPATH.

Every graph ends with a kernel that spins. $PLANTED names a JSON file that maps case ids to the
microseconds to add per call. For other cases the kernel returns at once, so that the baseline and
the candidate have the same graph.

At the power limit, a spinning kernel would only let the clock rise. So a planted case under
sustained load gets a small GEMM instead, which has about 2% of its work.
"""

import json
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

from farm.measure.bench import Bench
from farm.model.backend import Call
from farm.model.case import SUSTAINED, Case
from farm.model.matrix import Operands

_SPIN = """
extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""

_planted = json.loads(Path(os.environ["PLANTED"]).read_text())
_bind, _capture = Bench.bind_copies, Bench.capture
_bound: tuple[Case, Operands]


@cache
def _kernel() -> tuple[Any, float]:
    """Return the kernel, and the number of cycles per microsecond at the GPU's full clock speed."""
    import cupy

    kernel = cupy.RawKernel(_SPIN, "spin")
    kernel((1,), (1,), (cupy.int64(0),))
    return kernel, cupy.cuda.Device().attributes["ClockRate"] / 1e3


def _patched_bind(bench: Bench, case: Case, operands: Operands) -> list[Call]:
    """Remember the case and its last operands, for `_patched_capture` to use."""
    global _bound
    _bound = case, operands.copy(-1)
    return _bind(bench, case, operands)


def _patched_capture(bench: Bench, calls: list[Call]) -> Any:
    """Capture the calls, with the added work."""
    import numpy as np

    case, operands = _bound
    if case.load == SUSTAINED:
        if case.id not in _planted:
            return _capture(bench, calls)
        # The last call overwrites what this one writes.
        part = case._replace(m=case.m // 4, n=case.n // 4, k=case.k * 9 // 32)
        steps = bench.bind(part, operands).launch, calls[-1].launch
    else:
        kernel, rate = _kernel()
        cycles = np.int64(_planted.get(case.id, 0.0) * len(calls) * rate)
        steps = calls[-1].launch, partial(kernel, (1,), (1,), (cycles,))

    def last() -> None:
        for step in steps:
            step()

    return _capture(bench, [*calls[:-1], Call(last, calls[-1].symbol)])


Bench.bind_copies, Bench.capture = _patched_bind, _patched_capture
