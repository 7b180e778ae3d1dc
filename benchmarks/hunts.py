"""Measures how fast hunts are, and how reliably they find a planted slowdown.

    python benchmarks/hunts.py faults --seeds 1 2 3 4 5 --minutes 1
    python benchmarks/hunts.py planted --seeds 1 2 3 --minutes 1
    python benchmarks/hunts.py identical --seeds 1 2 3 4 5 6 7 8 9 10 --minutes 1

Each hunt has an empty store of its own.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from farm.devices.discovery import local_kind
from farm.model.case import Case
from farm.spec.fuzzing.random_cases import CaseGenerator
from farm.workflows.hunt import Hunt, hunt

_ROOT = Path(__file__).resolve().parents[1]
_PLANTED_M = {"gpu": (1000, 1090), "cpu": (97, 104)}
_SAMPLE = 10_000


def _hunt(folder: Path, job: Path, seed: int, minutes: float, goal: str) -> Hunt:
    return hunt(job, minutes=minutes, seed=seed, out=folder / "out.toml", store=folder, goal=goal)


def faults(folder: Path, seed: int, minutes: float) -> str:
    """Hunt with the default draw and the shipped known issues."""
    found = _hunt(folder, _ROOT / "jobs/hunt.toml", seed, minutes, "faults")
    tally = found.tally
    split_k = sum(count for reason, count in found.waived.items() if reason.startswith("split-K"))
    return (
        f"{tally.checked.total() / found.seconds:,.0f} cases per second, "
        f"{len(tally.kernel_names):,} kernels, {tally.not_run.total() / tally.drawn:.1%} refused, "
        f"{split_k} split-K failures. {found.headline}"
    )


def planted(folder: Path, seed: int, minutes: float) -> str:
    """Hunt between two environments that differ only in one band of m."""
    low, high = _PLANTED_M[local_kind()]
    path = f"{_ROOT / 'benchmarks/plant_region'}:{os.environ.get('PYTHONPATH', _ROOT)}"
    variables = f'PYTHONPATH = "{path}", PLANTED_M = "{low},{high}"'
    job = folder / "job.toml"
    job.write_text(f"[environments.old]\n[environments.new]\nenv = {{ {variables} }}\n")
    found = _hunt(folder, job, seed, minutes, "slowdowns")
    regions = "".join(f"\n  {each.ratio:.2f}x: {each.region}" for each in found.slowdowns)
    return f"{_screened(found)} {found.headline}{regions}"


def identical(folder: Path, seed: int, minutes: float) -> str:
    """Hunt between two identical environments."""
    job = folder / "job.toml"
    job.write_text("[environments.old]\n[environments.new]\n")
    found = _hunt(folder, job, seed, minutes, "slowdowns")
    return f"{_screened(found)} {found.headline} Gains: {len(found.gains)}."


def _screened(found: Hunt) -> str:
    timed = found.tally.checked.total() // 2
    return f"{timed:,} cases timed, {found.identified:,} identified, {found.dismissed} dismissed."


def _planted_share() -> float:
    """Return the share of the draws that are in the planted region."""
    kind = local_kind()
    low, high = _PLANTED_M[kind]
    source = CaseGenerator("0", kind, {}, {"any": frozenset(Case._fields)}, timed=True)
    cases = (source.draw().case for _ in range(_SAMPLE))
    return sum(low <= case.m <= high and not case.reads_output for case in cases) / _SAMPLE


def main() -> None:
    benchmarks: dict[str, Callable[[Path, int, float], str]] = {
        each.__name__: each for each in (faults, planted, identical)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the stores")
    arguments = parser.parse_args()
    if arguments.benchmark == "planted":
        print(f"The planted region has {_planted_share():.2%} of the draws.")
    with tempfile.TemporaryDirectory() as temporary:
        for seed in arguments.seeds:
            folder = (arguments.keep or Path(temporary)) / f"{arguments.benchmark}-{seed}"
            folder.mkdir(parents=True)
            started = time.monotonic()
            result = benchmarks[arguments.benchmark](folder, seed, arguments.minutes)
            print(f"Seed {seed}, {time.monotonic() - started:.0f} s in all: {result}", flush=True)


if __name__ == "__main__":
    main()
