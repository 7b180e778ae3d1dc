"""Measures false alarms, detection and limits in comparisons between different GPUs.

python benchmarks/other_gpus.py STORE

The store needs unchanged runs of one job, each on another GPU. Each run in turn is the candidate,
with each other run of its SKU as the baseline: first alone, and then with two more as history.
Slowdowns are planted by scaling the candidate's stored times.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pandas as pd

from farm.analysis.compare.comparison import compare_sides
from farm.analysis.compare.times.whole_run import MIN_CASES, judge_whole_run
from farm.model.rules.verdict import Flag
from farm.store.location import Store
from farm.store.manifests import list_runs
from farm.store.selector import Selection
from farm.workflows._load.read_side import load_side

FEW_CASES, MIN_US, LARGE = 50, 5, 1.2
BROAD_FRACTIONS, SMALL = (0.6, 0.9), 1.03


def sides(folder, base, candidate, history):
    """Load two runs as if the store held only them and the history, with the candidate last."""
    store, start = Store(folder), candidate.started_at
    ordered = enumerate([*history, base, candidate])
    store.listed_runs = [replace(run, started_at=start + timedelta(day)) for day, run in ordered]
    return [load_side(store, run.run_id, Selection([run], {})) for run in store.listed_runs[-2:]]


def slowed(side, rows, factor):
    """Return the side with the times of these rows multiplied by a factor."""
    times = side.setups["time_us"] * np.where(side.setups["row"].isin(rows.index), factor, 1)
    return replace(side, setups=side.setups.assign(time_us=times))


def largest_shift_of_parts(cases):
    """Judge parts of a comparison as separate jobs. Return the largest median over its limit."""
    cases = cases.assign(band=np.log2(cases["base_us"]) // 2, fast=cases["base_gbps"] // 1000)
    groupings = (["suite"], ["suite", "dtype"], ["band", "dtype"], ["fast"], ["fast", "dtype"])
    parts = (part for by in groupings for _, part in cases.groupby(by) if len(part) >= MIN_CASES)
    shifts = (each for part in parts for each in judge_whole_run(part, part["m"] < 0, ())[0])
    return max(abs(each.ratio - 1) / each.limit for each in shifts)


def trial(old, new, seed):
    """Return the figures of one pair of runs."""
    run = new.runs[0]
    judge = partial(compare_sides, old, criteria=run.criteria, known_issues=run.known_issues)
    plain = judge(new)
    timed = plain.cases[plain.cases["ratio"].notna()]
    rows = new.rows[new.rows["case_id"].isin(timed["case_id"])]
    few = rows[rows["time_us"] > MIN_US].sample(FEW_CASES, random_state=seed)
    flagged = set(judge(slowed(new, few, LARGE)).unwaived(Flag.SLOWER)["case_id"])
    broad = {
        f"3% in {fraction:.0%} found": judge(
            slowed(new, rows.sample(frac=fraction, random_state=seed), SMALL)
        )
        .shifts[0]
        .slower
        for fraction in BROAD_FRACTIONS
    }
    return {
        "exit code": int(plain.exit_code),
        "flagged": int(timed["verdict"].isin(["slower", "faster"]).sum()),
        "judged": (timed["verdict"] != "inconclusive").mean(),
        "median limit": timed["limit"].median(),
        "median detectable": timed["detectable"].median(),
        "largest limit": timed["limit"].max(),
        "change / limit": (np.abs(np.log(timed["ratio"])) / np.log1p(timed["detectable"])).max(),
        "median change": abs(plain.shifts[0].ratio - 1),
        "run limit": plain.shifts[0].limit,
        "parts: median / limit": largest_shift_of_parts(plain.cases),
        "20% found": few["case_id"].isin(flagged).mean(),
        **broad,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    folder = parser.parse_args().store
    by_sku, figures = defaultdict(list), defaultdict(list)
    for run in list_runs(Store(folder)):
        by_sku[min(run.skus)].append(run)
    for sku, runs in by_sku.items():
        for seed, (base, candidate) in enumerate(permutations(runs, 2)):
            others = [run for run in runs if run not in (base, candidate)]
            for history in ((), *combinations(others, 2)):
                found = trial(*sides(folder, base, candidate, history), seed)
                figures[sku, len(history) + 1].append(found)
    for (sku, gpus), found in figures.items():
        print(f"\n{sku}, earlier GPUs: {gpus}, comparisons: {len(found)}")
        print(pd.DataFrame(found).astype(float).agg(["min", "mean", "max"]).T.round(4))


if __name__ == "__main__":
    main()
