"""Adds real GPU time to chosen cases, in an environment that has this folder on PYTHONPATH.

Every graph ends with a kernel that spins. $PLANTED names a JSON file that maps case ids to the
microseconds to add per call. For other cases the kernel returns at once, so that the baseline and
the candidate have the same graph.
"""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from farm.measure import dispatch
from farm.measure.bench import Bench
from farm.model.backend import Call
from farm.model.protocol.messages import Reply, TimeReplicate

_SPIN = """
extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""

_planted = json.loads(Path(os.environ["PLANTED"]).read_text())
_time_replicate, _capture = dispatch.time_replicate, Bench.capture
_microseconds = 0.0


@cache
def _kernel() -> tuple[Any, float]:
    """Return the kernel, and the number of cycles per microsecond at the GPU's full clock speed."""
    import cupy

    kernel = cupy.RawKernel(_SPIN, "spin")
    kernel((1,), (1,), (cupy.int64(0),))
    return kernel, cupy.cuda.Device().attributes["ClockRate"] / 1e3


def _patched_time_replicate(bench: Bench, request: TimeReplicate) -> Reply:
    """Look up the time to add to this case, for `_patched_capture` to use."""
    global _microseconds
    _microseconds = _planted.get(request.case.id, 0.0)
    return _time_replicate(bench, request)


def _patched_capture(bench: Bench, calls: list[Call]) -> Any:
    """Capture the calls with the spinning kernel after the last one."""
    import numpy as np

    kernel, rate = _kernel()
    cycles = np.int64(_microseconds * len(calls) * rate)

    def last() -> None:
        calls[-1].launch()
        kernel((1,), (1,), (cycles,))

    return _capture(bench, [*calls[:-1], Call(last, calls[-1].symbol)])


dispatch.time_replicate = _patched_time_replicate
Bench.capture = _patched_capture
