"""Measures how close a real library comes to the accuracy bounds, over random shapes.

python benchmarks/margins.py [--shapes N] [--seed S] [--store DIR] [--dtypes T ...]
"""

import argparse
import json
import math
import random
import tempfile
from pathlib import Path

from farm.devices.discovery import local_kind
from farm.model.number_formats import FP8, TYPE_COMBINATIONS
from farm.workflows.results import load_results
from farm.workflows.submit import submit

# The limits on m and n, on k, and on the product m * n * k.
LIMITS = {"gpu": (8192, 1 << 18, 1 << 34), "cpu": (1024, 1 << 16, 1 << 24)}


def random_job(shapes: int, seed: int, dtypes: list[str]) -> str:
    """Return a job with one suite per case. Sizes are log-uniform, and aligned half of the time."""
    rng = random.Random(seed)
    max_side, max_k, max_product = LIMITS[local_kind()]
    suites: list[str] = []
    combinations = sorted(types for types in TYPE_COMBINATIONS if types[0] in dtypes)
    while len(suites) < shapes * len(combinations):
        types = combinations[len(suites) % len(combinations)]
        unit = 16 if types[0] in FP8 else rng.choice([1, 8])
        m, n, k = (
            unit * round(math.exp(rng.uniform(0, math.log(maximum / unit))))
            for maximum in (max_side, max_side, max_k)
        )
        if m * n * k <= max_product:
            axes = {
                "name": str(len(suites)),
                **dict(zip(("dtype", "out_dtype", "compute"), types, strict=True)),
                "shape": [m, n, k],
                "transpose": rng.choice(["NN", "NT", "TN", "TT"]),
                "alpha": rng.choice([1.0, 1.0, -0.3, 1e-3, 700.0]),
                "beta": rng.choice([0.0, 0.0, 1.0, -0.7]),
            }
            if types[0] in FP8:
                axes |= {"transpose": "TN", "alpha": min(axes["alpha"], 70.0)}
                axes |= {"beta": 0.0} if types[1] in FP8 else {}
                axes |= {"backend": "cublaslt"} if local_kind() == "gpu" else {}
            suites.append("".join(f"{key} = {json.dumps(value)}\n" for key, value in axes.items()))
    return f"seed = {seed}\n" + "".join(f"[[suite]]\n{suite}" for suite in suites)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=500, help="Shapes per combination of types.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", help="Keep the results in this store.")
    parser.add_argument("--dtypes", nargs="+", default=["f64", "f32", "f16", "bf16"])
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        job, store = Path(folder, "margins.toml"), arguments.store or folder
        job.write_text(random_job(arguments.shapes, arguments.seed, arguments.dtypes))
        run = submit(job, store=store, time=False)
        rows = load_results(run.run_id, store=store)
    rows["element"] = rows["max_error"] / rows["max_error_bound"]
    rows["frobenius"] = rows["frobenius_error"] / rows["frobenius_error_bound"]
    by_types = rows.dropna(subset="element").groupby(["dtype", "out_dtype", "compute"])
    print("Error as a fraction of its bound:")
    print(by_types[["element", "frobenius"]].agg(["median", "max"]).round(2).to_string())
    for row in run.summary.failures.itertuples():
        print(row.name, row.failed_check, row.message, sep="\n  ")
    print(run.summary.headline)


if __name__ == "__main__":
    main()
