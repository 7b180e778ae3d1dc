"""Measures the cost and the repeatability of a verified time, compared with Triton's do_bench.

It needs a GPU, PyTorch and Triton.

python benchmarks/speed.py passes cupti nightly [--job JOB] [--passes N] [--store DIR]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import pandas as pd

from farm.model.run.settings import NAMED_SETUPS
from farm.workflows.plan import plan_job
from farm.workflows.results import load_results, load_runs

HERE = Path(__file__).absolute().parent
# Differences from CUPTI are reported in percent above this time, and in microseconds below it.
LONG_CALL_US = 20


@dataclass
class Submitted:
    """The results and the wall times of one `farm submit`."""

    rows: pd.DataFrame
    output: str
    total_s: float
    first_result_s: float
    start_s: float
    after_start_s: float
    """From when the environment is loaded until the last replicate ends."""
    run_s: float
    """From when the environment is loaded until the last row is stored."""
    spent: pd.Series
    """The seconds that probe/sitecustomize.py recorded, by kind of work."""
    first_load_s: float


def farm_submit(job, store, *options, preloaded=False):
    """Run `farm submit` as a subprocess, with the probe in all its processes."""
    with tempfile.NamedTemporaryFile() as log:
        path = os.pathsep.join(filter(None, [str(HERE / "probe"), os.environ.get("PYTHONPATH")]))
        probe = {"PYTHONPATH": path, "PROBE_LOG": log.name}
        probe["PROBE_PRELOAD"] = str(job.absolute()) if preloaded else ""
        command = [sys.executable, "-m", "farm", "submit", job, "--store", store, *options]
        called = time.time()
        done = subprocess.run(command, env=os.environ | probe, capture_output=True, text=True)
        total_s = time.time() - called
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        probe_log = pd.read_csv(log.name, sep=" ", index_col=0, header=None)[1]
    rows, run = load_results("latest", store=store), load_runs(store)[0][0]
    ends = rows["replicates"].explode().dropna().str["unix_time"].groupby(level=0).max()
    started = run.started_at.timestamp()
    return Submitted(
        rows.set_index("name"),
        done.stdout,
        total_s,
        first_result_s=ends.min() - called,
        start_s=started - called,
        after_start_s=ends.max() - started,
        run_s=run.finished_at.timestamp() - started,
        spent=probe_log.groupby(level=0).sum(),
        first_load_s=probe_log[["loading"]].iloc[0],
    )


def _peer(name, *arguments):
    import peers

    return getattr(peers, name)(*arguments)


def peer(name, *arguments):
    """Call the named function of peers.py in a new process, and return its result."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_peer, name, *arguments).result()


def cases_of(job):
    return [entry.case for entry in plan_job(job, kind="gpu")[1].entries]


def passes(options):
    """Compare the cost and the repeatability of gemm-farm and do_bench.

    The tools take turns. In every second round, cuBLAS loads its kernels before timing starts.
    """
    cases = cases_of(options.job)
    first = farm_submit(options.job, options.store, "--setups", "fast")
    print(*first.rows.iloc[0][["device_name", "driver_version", "library_version"]])
    found = {name: [] for name in ("do_bench", *NAMED_SETUPS)}
    starts, fast = [], []
    for number in range(options.passes):
        preloaded = number % 2 == 1
        found["do_bench"].append(peer("do_bench_pass", cases, preloaded))
        for name in NAMED_SETUPS:
            run = farm_submit(options.job, options.store, "--setups", name, preloaded=preloaded)
            found[name].append((run.after_start_s, run.rows["time_us"]))
            starts += [] if preloaded else [run.first_result_s]
            fast += [run.spent / len(cases) * 1e3] if name == "fast" else []

    print("\n| | ms per case, kernels loaded | loading included | between passes: median | p95 |")
    for name, results in found.items():
        walls = [seconds / len(cases) * 1e3 for seconds, _ in results]
        times = [pd.Series(each) for _, each in results]
        change = pd.concat((later / earlier - 1).abs() for earlier, later in combinations(times, 2))
        cells = (", ".join(f"{each:.1f}" for each in walls[start::2]) for start in (1, 0))
        print(f"| {name} |", " | ".join(cells), end=" | ")
        print(f"{change.median():.2%} | {change.quantile(0.95):.2%} |")
    print(f"\nStart to first result: {min(starts):.1f} to {max(starts):.1f} s;", end=" ")
    print(f"{first.first_result_s:.1f} s in the initial warm-up pass")
    for title, breakdowns in (("kernels loaded", fast[1::2]), ("loading included", fast[::2])):
        spent = (
            f"{kind} {median(e[kind] for e in breakdowns):.1f}"
            for kind in ("measuring", "cooldown")
        )
        print(f"fast, {title}, ms per case:", ", ".join(spent))


def cupti(options):
    """Compare gemm-farm's times with the kernel durations that CUPTI records."""
    ours = farm_submit(options.job, options.store, "--setups", "precise").rows["time_us"]
    times, spent = peer("cupti", cases_of(options.job), NAMED_SETUPS["fast"])
    theirs = pd.DataFrame(times).T
    print("\nMicroseconds per call:")
    print(theirs.assign(farm=ours).sort_values("farm").to_string(float_format="{:.2f}".format))
    long = ours[theirs.index] > LONG_CALL_US
    for column, values in theirs.items():
        relative, absolute = (ours / values - 1)[long], (ours - values)[~long]
        print(
            f"farm compared with CUPTI, {column}: {relative.min():+.1%} to {relative.max():+.1%}",
            end=" ",
        )
        print(f"above {LONG_CALL_US} µs; {absolute.min():+.2f} to {absolute.max():+.2f} µs below")
    print("fast, device ms per case:", ", ".join(f"{k} {v:.1f}" for k, v in spent.items()))


def nightly(options):
    """Run the nightly job, and print where its wall time goes."""
    run = farm_submit(HERE.parent / "jobs" / "nightly.toml", options.store)
    print(run.output)
    print(f"The whole command: {run.total_s:.1f} s")
    starting = run.spent["planning"] + run.first_load_s
    parts = {
        "imports and the plan": run.spent["planning"],
        "starting and ending the measuring processes": run.spent[["loading", "ending"]].sum(),
        **run.spent[["measuring", "cooldown"]],
        "starting Ray and its actor": run.start_s - starting,
        "Ray, pipes and Parquet during the run": run.run_s - (run.spent.sum() - starting),
        "the summary, and stopping Ray": run.total_s - run.start_s - run.run_s,
    }
    for kind, seconds in parts.items():
        print(f"  {kind}: {seconds:.1f} s, {seconds / run.total_s:.1%}")
    print("Noise: median {:.2%}, p95 {:.2%}".format(*run.rows["noise"].quantile([0.5, 0.95])))
    print(f"Lowest clock: {run.rows['sm_clock_mhz'].min()} MHz")


def main():
    parts = {part.__name__: part for part in (passes, cupti, nightly)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument(
        "--job", type=Path, default=HERE / "speed.toml", help="A job of plain NN cases."
    )
    parser.add_argument("--passes", type=int, default=4, choices=range(2, 101), metavar="N")
    parser.add_argument("--store", type=Path, help="Default: a temporary store.")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        options.store = options.store or Path(folder)
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
