"""Measures the oracle on block-scaled, grouped and training cases, on a Hopper GPU.

python benchmarks/operations.py margins [--shapes N]    the largest errors, relative to the bounds
python benchmarks/operations.py cost                    the time to verify, beside a plain case's
"""

import argparse
import math
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from farm.measure.bench import Bench
from farm.measure.dispatch import serve
from farm.measure.process.load import load_environment
from farm.model.case import Case
from farm.model.platforms import CUDA
from farm.model.protocol.messages import Start, Verify
from farm.model.protocol.shared_progress import SharedProgress
from farm.model.run.bundle import unpack
from farm.model.run.settings import Environment, Settings
from farm.spec.own_kernels import build_bundle
from farm.spec.planning.single_case import case_of

TRITON = "triton_scaled.py:gemm"
LINEAR = {"layout": "row", "transpose": "NT"}
FP8 = {"backend": "cublaslt", "dtype": "e4m3"}
GROUPED = {"kind": "grouped", "groups": 8, "routing": "skewed"}

MARGINS = {
    "row": [FP8 | {"scaling": "row"}],
    "block": [FP8 | {"scaling": each} for each in ("block", "block_swapped", "block_1d")],
    "fast_accum": [FP8 | {"fast_accum": True, "scaling": each} for each in ("tensor", "row")],
    "mx and nv": [{"backend": TRITON, "dtype": each} for each in ("mxfp8", "mxfp4", "nvfp4")],
    "weight-only": [{"backend": TRITON, "dtype": "bf16", "b_dtype": x} for x in ("i8", "i4")],
    "grouped": [
        {"backend": "cublas", "dtype": "same", **GROUPED} | each
        for each in (
            {},
            {"ragged": "k", "transpose": "TN"},
            {"ragged": "n", "layout": "col", "transpose": "TN"},
        )
    ],
    "dgelu": [{"backend": "cublaslt", "dtype": "same", "epilogue": "dgelu"}],
}
MAX_SIDE, MAX_K, MAX_PRODUCT = 4096, 1 << 17, 1 << 33

# Each has a case, and the axes that make it the plain case of the same size.
BATCH = {"batch": 32, "backend": "cublas", "dtype": "bf16"}
COSTS = [
    *(
        (FP8 | {"scaling": "block", "shape": shape}, FP8 | {"out_dtype": "bf16", "shape": shape})
        for shape in ((4096, 7168, 16384), (64, 7168, 16384))
    ),
    *(
        (
            {
                "backend": "cublas",
                "dtype": "bf16",
                **GROUPED,
                "groups": 32,
                "shape": (32 * m, n, k),
            },
            BATCH | {"shape": (m, n, k)},
        )
        for m, n, k in ((512, 4096, 7168), (8, 4096, 7168))
    ),
]


def build(axes: dict) -> Case:
    sizes = dict(zip("mnk", axes["shape"], strict=True))
    return case_of(LINEAR | {key: axes[key] for key in axes if key != "shape"} | sizes)


def random_shape(rng: random.Random) -> tuple[int, ...]:
    """Return log-uniform multiples of 16."""
    while True:
        limits = MAX_SIDE, MAX_SIDE, MAX_K
        shape = tuple(16 * round(math.exp(rng.uniform(0, math.log(x / 16)))) for x in limits)
        if math.prod(shape) <= MAX_PRODUCT:
            return shape


def margins(benches: dict[str, Bench], shapes: int) -> None:
    rng = random.Random(1)
    print("| operation | output | cases | element | Frobenius |\n|---|---|---|---|---|")
    for name, variants in MARGINS.items():
        for output in ("bf16", "f32"):
            element, norm, outcomes = 0.0, 0.0, Counter[str]()
            for _ in range(shapes):
                axes = rng.choice(variants) | {"out_dtype": output, "shape": random_shape(rng)}
                case = build(axes | ({"dtype": output} if axes["dtype"] == "same" else {}))
                reply = serve(benches[case.backend], Verify(case))
                outcomes[reply.failure.status if reply.failure else "pass"] += 1
                if reply.failure and reply.failure.status != "unsupported":
                    print(case.name, reply.failure.message)
                if errors := reply.verification and reply.verification.accuracy:
                    element = max(element, errors.max_error / errors.max_error_bound)
                    norm = max(norm, errors.frobenius_error / errors.frobenius_error_bound)
            counts = ", ".join(f"{count} {status}" for status, count in outcomes.items())
            print(f"| {name} | {output} | {counts} | {element:.2f} | {norm:.2f} |", flush=True)


def seconds_to_verify(benches: dict[str, Bench], case: Case) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        failure = serve(benches[case.backend], Verify(case)).failure
        times.append(time.perf_counter() - start)
        assert failure is None, failure
    return min(times)


def cost(benches: dict[str, Bench]) -> None:
    print("| case | ms | plain case | ms | ratio |\n|---|---|---|---|---|")
    for pair in COSTS:
        case, plain = map(build, pair)
        new, old = (1000 * seconds_to_verify(benches, each) for each in (case, plain))
        print(
            f"| {case.name} | {new:.1f} | {plain.name} | {old:.1f} | {new / old:.2f} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["margins", "cost"])
    parser.add_argument("--shapes", type=int, default=100, help="Shapes per row.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        unpack(
            build_bundle(Path(__file__).parents[1] / "jobs/job.toml", [TRITON], ()), Path(folder)
        )
        names = ("cublas", "cublaslt", *[TRITON] * (arguments.what == "margins"))
        start = Start(Environment(), Settings(), names, 0, 0.5, platform=CUDA, bundle_folder=folder)
        benches = load_environment(start, SharedProgress())
        if arguments.what == "margins":
            margins(benches, arguments.shapes)
        else:
            cost(benches)


if __name__ == "__main__":
    main()
