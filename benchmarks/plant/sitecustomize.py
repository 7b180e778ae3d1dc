"""Adds real device time to chosen cases, in an environment that has this folder on its path.

Every graph ends with a kernel that spins. $PLANTED names a JSON file of microseconds a call, by
case id; for any other case the kernel spins for no time, so that both sides have the same graph.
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
    """The kernel, and the cycles in a microsecond at the GPU's full clock."""
    import cupy

    kernel = cupy.RawKernel(_SPIN, "spin")
    kernel((1,), (1,), (cupy.int64(0),))
    return kernel, cupy.cuda.Device().attributes["ClockRate"] / 1e3


def _noting_time_replicate(bench: Bench, request: TimeReplicate) -> Reply:
    global _microseconds
    _microseconds = _planted.get(request.case.id, 0.0)
    return _time_replicate(bench, request)


def _spinning_capture(bench: Bench, calls: list[Call]) -> Any:
    import numpy as np

    kernel, rate = _kernel()
    cycles = np.int64(_microseconds * len(calls) * rate)

    def last() -> None:
        calls[-1].launch()
        kernel((1,), (1,), (cycles,))

    return _capture(bench, [*calls[:-1], Call(last, calls[-1].symbol)])


dispatch.time_replicate = _noting_time_replicate
Bench.capture = _spinning_capture
