"""Measures false alarms and detection on a GPU, by adding real device time to a tenth of the cases.

python benchmarks/verdicts.py paired between workspace [--runs N] [--planted-runs N] [--store DIR]
"""

import argparse
import json
import os
import random
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.analysis.compare.side import Side
from farm.cli.output import print_document
from farm.cluster.ray.session import session
from farm.reports.comparison_text import comparison_blocks
from farm.workflows.compare import compare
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


class Bench:
    """Submits the benchmark's jobs to one store."""

    def __init__(self, store: Path, folder: Path) -> None:
        self.store, self.folder, self.random = store, folder, random.Random(1)

    def submit(self, name: str, *planted: dict[str, float], baseline: str | None = None) -> Run:
        """Submit the suites with one environment for each of `planted`.

        Each gives the microseconds to add to a call, by case id.
        """
        path = os.pathsep.join(filter(None, [str(HERE / "plant"), os.environ.get("PYTHONPATH")]))
        text = ""
        for environment, extra in zip("ab", planted, strict=False):
            file = self.folder / f"{environment}.json"
            file.write_text(json.dumps(extra))
            variables = f"PYTHONPATH = {json.dumps(path)}, PLANTED = {json.dumps(str(file))}"
            text += f"[environments.{environment}]\nenv = {{ {variables} }}\n"
        return self.run(name, text + SUITES, baseline)

    def run(self, name: str, text: str, baseline: str | None = None) -> Run:
        job = self.folder / f"{name}.toml"
        job.write_text(text)
        run = submit(job, store=self.store, baseline=baseline)
        print(run.run_id, *run.headlines or [run.summary.headline], flush=True)
        return run

    def plant(self, times: Comparison, slowdown: float) -> dict[str, float]:
        """Choose a random tenth of the cases, and return the microseconds to add to each."""
        cases = times.cases.sample(frac=0.1, random_state=self.random.getrandbits(32))
        return dict(zip(cases["case_id"], slowdown * cases["base_us"], strict=True))


def report(title: str, trials: Sequence[tuple[Comparison, dict[str, float]]]) -> None:
    """Print the false alarm and detection rates. A trial is a comparison and its slowdowns."""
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
    parts = {part.__name__: part for part in (paired, between, workspace)}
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
