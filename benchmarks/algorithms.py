"""Shows whether the cuBLASLt algorithm that wins in bursts also wins under sustained load.

python benchmarks/algorithms.py [--store DIR]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from farm.workflows.results import load_results
from farm.workflows.tune import tune

JOB = """
[timing]
setups = 3
window_s = 0.5
[[suite]]
name = "training"
backend = "cublaslt"
dtype = "bf16"
transpose = "TN"
load = ["burst", "sustained"]
shape = ["8192x8192x8192", "4096x4096x4096", "14336x512x4096", "4096x1024x14336"]
"""


def print_times(rows: pd.DataFrame) -> None:
    """Print each algorithm's time under both loads, relative to the default algorithm's."""
    for shape, cases in rows.groupby(["m", "n", "k"]):
        times = {
            case.load: {(x["algo"], x["kernel"]): x["time_us"] for x in case.instances}
            for case in cases.itertuples()
        }
        table = pd.DataFrame(times, dtype=float).dropna()
        print("\n" + "x".join(map(str, shape)))
        print((table / table.loc["default"].iloc[0]).sort_values("burst").round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="Default: a temporary store.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        job, store = Path(folder, "algorithms.toml"), arguments.store or Path(folder, "store")
        job.write_text(JOB)
        tuning = tune(job, store=store)
        columns = ["name", "best", "default_us", "best_us", "gain", "note"]
        print(tuning.cases[columns].to_string(index=False))
        print_times(load_results(tuning.run.run_id, store=store))


if __name__ == "__main__":
    main()
