"""The two cheap questions of a hunt for slowdowns: what a case launches, and about how fast."""

from farm.measure.bench import Bench
from farm.measure.oracle.operands import Contents, random_contents
from farm.measure.timing.timed_graph import TimedGraph
from farm.measure.timing.timer import replayer
from farm.model.case import Case
from farm.model.matrix import Fill, Operands
from farm.model.protocol.messages import Reply

__all__ = ["identify", "screen"]

# An interruption only ever adds time, so the fastest of a few samples is used.
_SAMPLES = 3


def identify(bench: Bench, case: Case) -> Reply:
    """Return the case's algorithm or else its kernels, without running it if the backend can."""
    bench.progress.stage = "the choice of kernels"
    operands = bench.place(case)
    with bench.progress.in_library():
        call = bench.bind(case, operands)
    if call.algorithm and call.algorithm.algo_config:
        return Reply(algorithm=call.algorithm)
    if bench.backend.needs_warm_up and bench.can_capture([call]):
        _fill(bench, case, operands)
        bench.run([call])
    return Reply(kernels=bench.capture([call]).kernels())


def screen(bench: Bench, case: Case) -> Reply:
    """Time a graph of one call.

    The time includes the cost of launching the graph, so it compares only with others like it.
    """
    bench.progress.stage = "the screening sample"
    operands = bench.place(case)
    contents, calls = _fill(bench, case, operands), [bench.bind(case, operands)]
    bench.run(calls)
    graph = bench.capture(calls)
    samples = replayer(TimedGraph(bench, case, operands, contents, calls, graph))(_SAMPLES)
    return Reply(kernels=graph.kernels(), algorithm=calls[0].algorithm, screened_us=min(samples))


def _fill(bench: Bench, case: Case, operands: Operands) -> Contents:
    """Fill the operands with ones, which are the cheapest values to generate."""
    contents = random_contents(bench.settings.seed, case, Fill.CONSTANT)
    contents.write(bench.device, operands)
    return contents
