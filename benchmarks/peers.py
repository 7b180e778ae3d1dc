"""The tools that speed.py compares with: Triton's do_bench, and CUPTI via PyTorch's profiler."""

import time
from collections import Counter
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

from farm.devices.gpu import KERNEL_PREFIX
from farm.measure.dispatch import serve
from farm.measure.oracle.realistic import timed_contents
from farm.measure.process.load import load_environment
from farm.model.protocol.messages import Start, TimeReplicate, Verify
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.settings import Environment, Settings

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
# The kind of work that each of gemm-farm's own kernels does.
OUR_KERNELS = {
    **dict.fromkeys(("compare_plain", "compare_general"), "the float64 reference"),
    **dict.fromkeys(("fill", "digest", "seal", "count_non_finite"), "fills and guards"),
    **dict.fromkeys(("weigh", "any_nonzero"), "checksums"),
    **dict.fromkeys(("sweep", "churn", "stall"), "flushes and calibration"),
}


def matmul(case):
    """Return a function that runs a column-major NN case with `torch.matmul`.

    PyTorch is row-major, so swapping the operands makes it issue the same cuBLAS call.
    """
    a, b = (
        torch.randn(shape, dtype=TYPES[case.dtype], device="cuda")
        for shape in ((case.k, case.m), (case.n, case.k))
    )
    return lambda: torch.matmul(b, a)


def do_bench_pass(cases, preloaded):
    """Time the cases with do_bench. Return the total seconds, and each case's microseconds."""
    from triton.testing import do_bench

    for case in cases if preloaded else ():
        matmul(case)()
    do_bench(lambda: torch.randn(1, device="cuda"), warmup=1, rep=1)
    torch.cuda.current_blas_handle()
    began = time.perf_counter()
    times = {case.name: 1e3 * do_bench(matmul(case), return_mode="median") for case in cases}
    return time.perf_counter() - began, times


def durations(work):
    """Return the name and the microseconds of each device activity of `work`, in order."""
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        work()
        torch.cuda.synchronize()
    events = (each for each in profiler.events() if each.device_type.name == "CUDA")
    ordered = sorted(events, key=lambda each: each.time_range.start)
    return [
        (each.name.removeprefix(KERNEL_PREFIX), each.time_range.elapsed_us()) for each in ordered
    ]


def cold_microseconds(bench, launch):
    """Return the median time of five launches, each after a cooldown and a cache flush."""

    def work():
        for _ in range(5):
            time.sleep(0.01)
            bench.device.flush_cache()
            bench.device.synchronize()
            launch()
            torch.cuda.synchronize()

    sums = []
    launch()
    torch.cuda.synchronize()
    for name, microseconds in durations(work):
        sums.append(0.0 if name == "sweep" else sums.pop() + microseconds)
    return median(sums)


def cupti(cases, replicates):
    """Measure the cases with CUPTI, and return two mappings.

    The first has the kernel time per call in microseconds, by case. The second has the device time
    per case in milliseconds, by kind of work.
    """
    start = Start(Environment(), Settings(), ("cublas",), slot=0, memory_share=0.5)
    bench = load_environment(start, SharedProgress())["cublas"]
    times = {}
    for case in cases:
        operands, count = bench.place(case, 0), bench.launches(case)
        timed_contents(0, case).write(bench.device, operands)
        calls = bench.bind_copies(case, operands)
        bench.run(calls[:1])
        times[case.name] = {
            "in the graph": cold_microseconds(bench, bench.capture(calls).launch) / count,
            "alone": cold_microseconds(bench, calls[0].launch),
            "torch.matmul": cold_microseconds(bench, matmul(case)),
        }

    def measure_all():
        for case in cases:
            digest = serve(bench, Verify(case)).verification.digest
            for number in range(replicates):
                serve(bench, TimeReplicate(case, number, digest))

    spent = Counter()
    for name, microseconds in durations(measure_all):
        spent[OUR_KERNELS.get(name, "cuBLAS")] += microseconds / 1e3 / len(cases)
    return times, spent
