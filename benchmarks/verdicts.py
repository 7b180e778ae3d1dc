"""Measures false alarms and detection on a GPU, by adding real device time to some cases.

python benchmarks/verdicts.py PART... [--runs N] [--planted-runs N] [--store DIR]

The parts are paired, between, workspace, one_percent and sustained.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

import pandas as pd

from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.analysis.compare.side import Side
from farm.cli.output import print_document
from farm.cluster.ray.session import session
from farm.reports.comparison_text import comparison_blocks
from farm.workflows.compare import compare
from farm.workflows.results import load_results
from farm.workflows.submit import Run, submit

HERE = Path(__file__).parent
SUITES = (HERE / "verdicts.toml").read_text()

LONG_K = """
[[suite]]
name = "long-k"
dtype = ["f16", "bf16"]
transpose = ["NN", "TN"]
workspace = ["32MiB", "none"]
shape = ["16x32x16384", "128x128x65536", "255x255x9999", "2048x2048x512", "4096x1024x1024"]
"""

# 40 cases of about 200 µs on an H100.
ONE_PERCENT = """
[compare]
threshold = "1%"
[[suite]]
name = "large"
dtype = ["f16", "bf16"]
transpose = ["NN", "NT", "TN", "TT"]
shape = ["4096x4096x4608", "8192x2048x4608", "4096x8192x2304", "14336x1280x4096", "2048x4096x9216"]
"""

SUSTAINED = """
[compare]
threshold = "1%"
[[suite]]
name = "training"
dtype = "bf16"
transpose = "TN"
load = ["burst", "sustained"]
shape = ["8192x8192x8192", "4096x4096x4096", "14336x512x4096", "14336x16x4096"]
"""


class Bench:
    """Submits the benchmark's jobs to one store."""

    def __init__(self, store: Path, folder: Path) -> None:
        self.store, self.folder, self.random = store, folder, random.Random(1)

    def submit(
        self,
        name: str,
        *planted: dict[str, float],
        baseline: str | None = None,
        suites: str = SUITES,
    ) -> Run:
        """Submit the suites with one environment for each of `planted`.

        Each gives the microseconds to add to a call, by case id.
        """
        path = os.pathsep.join(filter(None, [str(HERE / "plant"), os.environ.get("PYTHONPATH")]))
        text = ""
        for environment, extra in zip(ascii_lowercase, planted, strict=False):
            file = self.folder / f"{environment}.json"
            file.write_text(json.dumps(extra))
            variables = f"PYTHONPATH = {json.dumps(path)}, PLANTED = {json.dumps(str(file))}"
            text += f"[environments.{environment}]\nenv = {{ {variables} }}\n"
        return self.run(name, text + suites, baseline)

    def run(self, name: str, text: str, baseline: str | None = None) -> Run:
        job = self.folder / f"{name}.toml"
        job.write_text(text)
        started = time.monotonic()
        run = submit(job, store=self.store, baseline=baseline)
        print(
            f"{time.monotonic() - started:.0f} s:",
            *run.headlines or [run.summary.headline],
            flush=True,
        )
        return run

    def plant(self, times: Comparison, slowdown: float, share: float = 0.1) -> dict[str, float]:
        """Choose a random share of the cases, and return the microseconds to add to each."""
        cases = times.cases.sample(frac=share, random_state=self.random.getrandbits(32))
        return dict(zip(cases["case_id"], slowdown * cases["base_us"], strict=True))


def report(title: str, trials: Sequence[tuple[Comparison, dict[str, float]]]) -> None:
    """Print the false alarm and detection rates. A trial is a comparison and its slowdowns."""
    if not trials:
        return
    frames = [
        each.cases.assign(planted=each.cases["case_id"].isin(planted), trial=number)
        for number, (each, planted) in enumerate(trials)
    ]
    cases = pd.concat(frames)
    slowed, others = cases[cases["planted"]], cases[~cases["planted"]]
    false_alarms = others[~others["verdict"].isin(["same", "inconclusive"])]
    inconclusive = (others["verdict"] == "inconclusive").groupby(others["trial"]).mean()
    print(f"\n{title}: {len(trials)} comparisons of {len(frames[0])} cases")
    print(f"  unchanged cases: {len(false_alarms)} of {len(others)} flagged", *false_alarms["name"])
    print(f"  inconclusive: mean {inconclusive.mean():.1%}, worst {inconclusive.max():.1%}")
    # Prefer the planted cases. A case that looked the same was not confirmed, so its detection
    # limit is higher than a suspect's would be.
    limits = (slowed if len(slowed) else cases)["detectable"].quantile([0.5, 0.95])
    print("  slowdown that would be flagged: median {:.1%}, p95 {:.1%}".format(*limits))
    if len(slowed):
        hits = (slowed["verdict"] == "slower").sum()
        print(f"  planted: {hits} of {len(slowed)} found ({hits / len(slowed):.1%})", end=", ")
        print(f"{(slowed['verdict'] == 'same').sum()} called the same")
        sizes = (slowed["ratio"] - 1).quantile([0.5, 0.05, 0.95])
        print("  slowdown achieved: median {:.2%}, p5 {:.2%}, p95 {:.2%}".format(*sizes))
    print(flush=True)


def without_confirmations(comparison: Comparison) -> Comparison:
    """Return what `farm compare` would give if neither run had any confirmations."""

    def first_measurement(side: Side) -> Side:
        return replace(side, setups=side.setups[side.setups["visit"] == 0])

    sides = map(first_measurement, (comparison.base, comparison.candidate))
    return compare_sides(*sides, comparison.criteria)


def paired(bench: Bench, runs: int, planted_runs: int) -> None:
    """Compare two environments of one run, first unchanged and then with 3% planted."""
    trials = [(bench.submit("paired", {}, {}).comparisons[0], {}) for _ in range(runs)]
    report("paired, unchanged", trials)
    plants = [bench.plant(trials[0][0], 0.03) for _ in range(planted_runs)]
    report("paired, 3%", [(bench.submit("paired", {}, p).comparisons[0], p) for p in plants])


def one_percent(bench: Bench, runs: int, planted_runs: int) -> None:
    """Compare two environments at a threshold of 1%, unchanged and with 1.5% in 8 of 40 cases."""

    def trial(planted: dict[str, float]) -> tuple[Comparison, dict[str, float]]:
        return bench.submit("fine", {}, planted, suites=ONE_PERCENT).comparisons[0], planted

    first = trial({})
    report("1%, 1.5%", [trial(bench.plant(first[0], 0.015, 0.2)) for _ in range(planted_runs)])
    report("1%, unchanged", [first, *(trial({}) for _ in range(runs - 1))])


def sustained(bench: Bench, runs: int, planted_runs: int) -> None:
    """Print times under both loads, compare them unchanged, and plant about 2% in the largest."""

    def trial(planted: dict[str, float]) -> tuple[Comparison, dict[str, float]]:
        return bench.submit("load", {}, planted, suites=SUSTAINED).comparisons[0], planted

    unchanged = [trial({}) for _ in range(runs)]
    rows = load_results("latest", store=bench.store)
    figures = ["time_us", "energy_mj", "sm_clock_mhz", "noise"]
    print(rows.groupby(["m", "n", "load"])[figures].mean().round(4))
    report("sustained, unchanged", unchanged)
    largest = rows.query("m == 8192 and load == 'sustained'")["case_id"]
    planted = dict.fromkeys(largest, 0.0)
    report("sustained, 2%", [trial(planted) for _ in range(planted_runs)])


def between(bench: Bench, runs: int, planted_runs: int) -> None:
    """Compare each unchanged run with the one before, and runs with 6% planted with those."""
    plain = [bench.submit("between", {})]
    plain += (bench.submit("between", {}, baseline="latest~1") for _ in range(runs))
    unchanged = [(run.comparisons[0], {}) for run in plain[1:]]
    slowed = []
    for number in range(planted_runs):
        planted = bench.plant(unchanged[0][0], 0.06)
        run = bench.submit("between", planted, baseline=plain[number % len(plain)].run_id)
        slowed.append((run.comparisons[0], planted))
    for title, trials in (("unchanged", unchanged), ("6%", slowed)):
        report(f"submit --baseline, {title}", trials)
        report(f"compare, {title}", [(without_confirmations(each), p) for each, p in trials])


def workspace(bench: Bench, runs: int, planted_runs: int) -> None:
    """Show a real slowdown: that of cases with a long k when they have no workspace."""
    run = bench.run("workspace", LONG_K).run_id
    found = compare(run, run, store=bench.store, across="workspace")
    print_document(comparison_blocks(found))
    print(found.headline)


def main() -> None:
    parts = {part.__name__: part for part in (paired, one_percent, sustained, between, workspace)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--planted-runs", type=int, default=3)
    parser.add_argument("--store", type=Path, help="Default: a temporary store.")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, session(None, None):
        bench = Bench(arguments.store or Path(folder, "store"), Path(folder))
        for name in arguments.parts:
            parts[name](bench, arguments.runs, arguments.planted_runs)


if __name__ == "__main__":
    main()
