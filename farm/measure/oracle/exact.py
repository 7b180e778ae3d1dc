"""The exact pass: operands of 0 and ±1, for which a right library makes no rounding error."""

from dataclasses import dataclass, replace
from math import copysign

from farm.devices.base import Deviation, ReferenceCheck
from farm.devices.generator import stream_key
from farm.measure.bench import Bench
from farm.measure.oracle.diagnosis import wrong_output
from farm.measure.oracle.guards import guarded_run
from farm.measure.oracle.operands import Contents, random_contents
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.formats import FORMATS, FP8, accumulator
from farm.model.kinds import (
    kind_of,
)
from farm.model.matrix import Fill, Operands
from farm.model.run.result import Check
from farm.model.run.settings import DeviceKind

__all__ = ["ExactPlan", "exact_deviation", "exact_pass", "plan_exact"]

# Only a tiny C with a very long k needs many launches. These limits, on their number and on the
# operand elements that they generate together, keep such a case to a few seconds.
_MOST_LAUNCHES = 4096
_MOST_ELEMENTS = {"gpu": 1 << 34, "cpu": 1 << 27}

# The checksums of a batch take 8 bytes a row and a k, which can be far more than its operands.
_MOST_BATCH_SUMS = 1 << 27

# Hopper's matrix units keep 13 bits of a sum of 8-bit operands.
_FP8_EXACT_COUNT = 1 << 12

# At 0, and this far from it, GELU is ReLU to 20 digits. So its operands are scaled to give only
# multiples of this. What a fast tanh leaves over is allowed, and is far less than one term.
_GELU_STEP = 8.0
_GELU_LIMIT = 2.0**-16


@dataclass(frozen=True)
class ExactPlan:
    """Where k is too long to count, each row of A, or each column of B, keeps a share of it."""

    case: Case
    """With its scalars and scales made powers of two."""
    terms: int
    """The most nonzero terms that an element may have."""
    rounds: int
    """The launches in which the shares go round."""

    @property
    def groups(self) -> int:
        return -(-self.case.k // self.terms)

    @property
    def lines(self) -> int:
        return _lines(self.case)

    @property
    def launches(self) -> int:
        return self.rounds + (self.groups > 1)

    @property
    def coverage(self) -> float:
        """The share of k that the rounds bring into some element."""
        return min(1.0, self.rounds * self.lines / self.groups)

    @property
    def limit(self) -> float:
        return _GELU_LIMIT if self.case.activation == "gelu" else 0.0

    def comparison(self, contents: Contents, operands: Operands) -> ReferenceCheck:
        return contents.comparison(self.case, operands, floor=1, limit=self.limit)

    def contents(self, seed: int, launch: int) -> Contents:
        case = self.case
        dense = random_contents(
            seed, case, Fill.SIGNS, _GELU_STEP if case.activation == "gelu" else 1.0
        )
        dense = replace(dense, a=replace(dense.a, scale=1.0))
        thin_b = self.lines > case.m
        thinned = replace(dense.b if thin_b else dense.a, k_is_row=thin_b)
        if launch < self.rounds:
            thinned = replace(thinned, groups=self.groups, phase=launch * self.lines)
        else:
            # Faults gather where an edge tile meets an end of k, so every element gets both ends.
            thinned = replace(thinned, gap=(self.terms // 2, case.k - self.terms // 2))
        return (replace(dense, b=thinned) if thin_b else replace(dense, a=thinned)).poisoned(case)


def plan_exact(case: Case, kind: DeviceKind) -> ExactPlan:
    # None is 1 and no two cancel, and alpha is not beta, so that one ignored or swapped shows.
    flips = case.out_dtype in FP8 and abs(case.alpha) not in (0, 1)
    case = case._replace(
        # An 8-bit output has no room for a third factor of 2.
        alpha=-_power_of_two(case.alpha, 1.0) if flips else _power_of_two(case.alpha, 2.0),
        beta=_power_of_two(case.beta, 4.0),
        alpha_imag=_power_of_two(case.alpha_imag, 4.0),
        beta_imag=_power_of_two(case.beta_imag, 2.0),
        scale_a=_power_of_two(case.scale_a, 2.0),
        scale_b=_power_of_two(case.scale_b, 2.0),
        scale_d=_power_of_two(case.scale_d, 2.0),
    )
    terms = _countable_terms(case) if case.reads_inputs else case.k
    needed = -(-case.k // (terms * _lines(case)))
    affordable = _MOST_ELEMENTS[kind] // ((case.m + case.n) * case.k * case.batch)
    return ExactPlan(case, terms, rounds=max(1, min(needed, affordable, _MOST_LAUNCHES)))


def exact_pass(bench: Bench, plan: ExactPlan, operands: Operands, call: Call) -> None:
    """`call` is that of the plan's case."""
    for launch in range(plan.launches):
        contents = plan.contents(bench.settings.seed, launch)
        contents.write(bench.device, operands)
        guarded_run(bench, operands, contents, [call])
        comparison = plan.comparison(contents, operands)
        if deviation := exact_deviation(bench, plan.case, comparison):
            what = "integer operands did not give the exact result"
            raise wrong_output(bench, call, contents, comparison, deviation, Check.EXACT, what)


def exact_deviation(bench: Bench, case: Case, comparison: ReferenceCheck) -> Deviation | None:
    """None if every element is right."""
    summable, key = _has_checksums(comparison), stream_key(bench.settings.seed, case, "weights")
    if summable and bench.device.checksums_agree(comparison, key):
        return None
    deviation = bench.device.compare(comparison)
    if summable and not deviation.wrong_count:
        raise RuntimeError(f"the checksums and the reference disagree on {case.name}")
    return deviation if deviation.wrong_count else None


def _lines(case: Case) -> int:
    """Those that share out k. A sparse B has no terms to spare."""
    return case.m if kind_of(case).sparse_b else max(case.m, case.n)


def _power_of_two(scalar: float, stand_in: float) -> float:
    return scalar if abs(scalar) in (0, 1) else copysign(stand_in, scalar)


def _countable_terms(case: Case) -> int:
    # Split-K may round partial sums to the output type, so that type is on the way too.
    countable = min(FORMATS[case.out_dtype].exact_count, accumulator(case.compute).exact_count)
    if case.dtype in FP8:
        countable = min(countable, _FP8_EXACT_COUNT)
    if FORMATS[case.dtype].parts == 2:
        # A complex term is two real ones, and each pair of factors ±1 ± i doubles a value.
        countable >>= 1 + (case.d_operations.count("multiply") + 1) // 2
    factor = (abs(case.alpha) + abs(case.alpha_imag)) * case.scale_a * case.scale_b
    added = abs(case.beta) + abs(case.beta_imag) + case.has_bias + case.d_operations.count("add")
    return int((countable - added) / factor)


def _has_checksums(comparison: ReferenceCheck) -> bool:
    """They take time linear in the operands. Other cases get the full reference."""
    a, b, c = comparison.operands[:3]
    roomy = c.batch == 1 or c.batch * (a.rows + a.cols) <= _MOST_BATCH_SUMS
    return roomy and not (comparison.steps or a.modes or b.modes or c.modes)
