"""The exact pass: with operands of 0 and ±1, a correct library makes no rounding error."""

from dataclasses import dataclass, replace
from math import copysign

from farm.devices.base import Along, Deviation, ReferenceCheck
from farm.devices.generator import stream_key
from farm.measure.bench import Bench
from farm.measure.oracle.diagnosis import diagnose_wrong_output
from farm.measure.oracle.guards import start_guarded_run
from farm.measure.oracle.operands import Contents, random_contents
from farm.measure.oracle.second_output import check_second_output
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.epilogues import EPILOGUES
from farm.model.kinds import kind_of
from farm.model.matrix import Fill, Operands, Role
from farm.model.number_formats import FORMATS, FP8, accumulator
from farm.model.platforms import DeviceKind
from farm.model.run.result import Check

__all__ = ["ExactPlan", "exact_deviation", "exact_pass", "plan_exact"]

# Only a tiny C with a very long k needs many launches. To keep such a case to a few seconds, these
# limit the number of launches and the total number of operand elements that they generate.
_MAX_LAUNCHES = 4096
_MAX_ELEMENTS = {"gpu": 1 << 34, "cpu": 1 << 27}

# The checksums of a batch take 8 bytes for each row and each index of k, in each batch member. That
# can be far more memory than the operands take.
_MAX_BATCH_SUMS = 1 << 27

# Hopper's matrix units keep 13 bits of a sum of 8-bit operands.
_FP8_EXACT_COUNT = 1 << 12

# At 0, and at least this far from 0, GELU equals ReLU to 20 digits. So the operands are scaled to
# make every input of GELU a multiple of this step. The limit allows for the error of a fast tanh,
# and is far smaller than one term.
_GELU_STEP = 8.0
_GELU_LIMIT = 2.0**-16

# The largest block scale in this pass.
_MAX_BLOCK_SCALE = 4


@dataclass(frozen=True)
class ExactPlan:
    """The launches of a case's exact pass.

    If a sum of k terms could be too large to represent exactly, each row of A (or column of B) is
    nonzero in only a part of k. Each round uses different parts, and one more launch covers both
    ends of k.
    """

    case: Case
    """The case, with its scalars and scales replaced by powers of two."""
    terms: int
    """The maximum number of nonzero terms in the sum for one element."""
    rounds: int
    """The number of launches that rotate through the parts of k."""
    phase: int = 0
    """The part of k that the first line gets in the first round."""

    @property
    def groups(self) -> int:
        """The number of parts that k is divided into."""
        return -(-self.case.k // self.terms)

    @property
    def lines(self) -> int:
        """The number of rows of A, or columns of B, that the parts of k are distributed over."""
        return _lines(self.case)

    @property
    def launches(self) -> int:
        return self.rounds + (self.groups > 1)

    @property
    def coverage(self) -> float:
        """The fraction of k that contributes to at least one element in at least one round."""
        return min(1.0, self.rounds * self.lines / self.groups)

    @property
    def limit(self) -> float:
        """The error that an element may have, relative to its scale."""
        return _GELU_LIMIT if self.case.activation in ("gelu", "dgelu") else 0.0

    def reference_check(self, contents: Contents, operands: Operands) -> ReferenceCheck:
        """Return the check that compares C with the exact result for these contents."""
        return contents.reference_check(self.case, operands, floor=1, limit=self.limit)

    def contents(self, seed: int, launch: int) -> Contents:
        """Return what the operands hold in the launch with this number."""
        case = self.case
        dense = random_contents(
            seed, case, Fill.SIGNS, _GELU_STEP if case.activation == "gelu" else 1.0
        )
        dense = replace(dense, a=replace(dense.a, scale=1.0))
        if case.activation == "dgelu":
            dense = dense.with_extra(Role.AUX_INPUT, scale=_GELU_STEP)
        if case.has_block_scales:
            # A 4-bit B does not have the range for GELU's step, but its scales do.
            dense = dense.with_extra(Role.SCALE_B, scale=dense.b.scale)
            dense = replace(dense, b=replace(dense.b, scale=1.0))
        thin_b = _thins_b(case)
        thinned = replace(dense.b if thin_b else dense.a, k_is_row=thin_b)
        if launch < self.rounds:
            thinned = replace(thinned, groups=self.groups, phase=self.phase + launch * self.lines)
        else:
            # Faults are most common where an edge tile meets an end of k, so the last launch gives
            # every element the terms at both ends.
            thinned = replace(thinned, gap=(self.terms // 2, case.k - self.terms // 2))
        return (replace(dense, b=thinned) if thin_b else replace(dense, a=thinned)).poisoned(case)


def plan_exact(case: Case, kind: DeviceKind, phase: int = 0) -> ExactPlan:
    """Return the plan of the case's exact pass on this kind of device."""
    # No replacement is 1, no two cancel, and alpha differs from beta. So the result is wrong if the
    # library ignores a scalar or swaps two.
    negate_alpha = case.out_dtype in FP8 and abs(case.alpha) not in (0, 1)
    case = case._replace(
        # An 8-bit output does not have the range for a third factor of 2.
        alpha=-_power_of_two(case.alpha, 1.0) if negate_alpha else _power_of_two(case.alpha, 2.0),
        beta=_power_of_two(case.beta, 4.0),
        alpha_imag=_power_of_two(case.alpha_imag, 4.0),
        beta_imag=_power_of_two(case.beta_imag, 2.0),
        scale_a=_power_of_two(case.scale_a, 2.0),
        scale_b=_power_of_two(case.scale_b, 2.0),
        scale_d=_power_of_two(case.scale_d, 2.0),
    )
    terms = _max_exact_terms(case) if case.reads_inputs else case.k
    needed = -(-case.k // (terms * _lines(case)))
    affordable = _MAX_ELEMENTS[kind] // ((case.m + case.n) * case.k * case.batch * case.groups)
    return ExactPlan(case, terms, max(1, min(needed, affordable, _MAX_LAUNCHES)), phase)


def exact_pass(bench: Bench, plan: ExactPlan, operands: Operands, call: Call) -> None:
    """Run the plan's launches, and raise CheckFailed at the first that fails.

    `call` must be bound to `plan.case`.
    """
    for launch in range(plan.launches):
        contents = plan.contents(bench.settings.seed, launch)
        contents.write(bench.device, operands)
        check_guards = start_guarded_run(bench, operands, contents, [call])
        reference_check = plan.reference_check(contents, operands)
        try:
            deviation = exact_deviation(bench, plan.case, reference_check)
        finally:
            # A failed guard is the better explanation, also of checksums that make no sense.
            check_guards()
        if deviation:
            problem = "integer operands did not give the exact result"
            raise diagnose_wrong_output(
                bench, call, contents, reference_check, deviation, Check.EXACT, problem
            )
        check_second_output(bench, plan.case, operands, contents, Check.EXACT)


def exact_deviation(bench: Bench, case: Case, reference_check: ReferenceCheck) -> Deviation | None:
    """Return how the output differs from the exact result, or None if every element is correct."""
    has_checksums = _has_checksums(reference_check)
    key = stream_key(bench.settings.seed, case, "weights")
    if has_checksums and bench.device.checksums_agree(reference_check, key):
        return None
    deviation = bench.device.compare(reference_check)
    if has_checksums and not deviation.wrong_count:
        raise RuntimeError(f"the checksums and the reference disagree on {case.name}")
    return deviation if deviation.wrong_count else None


def _lines(case: Case) -> int:
    return case.n if _thins_b(case) else case.m


def _thins_b(case: Case) -> bool:
    """Return whether the parts of k are distributed over the columns of B, or the rows of A."""
    # A sparse B has no terms to spare.
    if kind_of(case).sparse_b:
        return False
    # A bias gradient is exact only if its matrix has few terms.
    if (summed := EPILOGUES[case.epilogue].gradient_of) in ("a", "b"):
        return summed == "b"
    # A small group has too few lines of its own to cover k.
    if kind_of(case).has_groups and case.ragged != "k":
        return case.ragged == "m"
    # A scale that many lines share is sure to meet a term in one of them.
    return {"block": True, "block_swapped": False}.get(case.scaling, case.n > case.m)


def _power_of_two(scalar: float, replacement: float) -> float:
    """Return 0 and ±1 unchanged, and otherwise `replacement` with the sign of `scalar`."""
    return scalar if abs(scalar) in (0, 1) else copysign(replacement, scalar)


def _max_exact_terms(case: Case) -> int:
    """Return the largest number of nonzero terms for which an element is certain to be exact."""
    # Split-K may round partial sums to the output type, so they must be exact in that type too.
    exact_count = min(FORMATS[case.out_dtype].exact_count, accumulator(case.compute).exact_count)
    if case.dtype in (*FP8, "e2m1"):
        exact_count = min(exact_count, _FP8_EXACT_COUNT)
    if FORMATS[case.dtype].parts == 2:
        # A complex term is two real ones, and each pair of factors ±1 ± i doubles a value.
        exact_count >>= 1 + (case.d_operations.count("multiply") + 1) // 2
    factor = (abs(case.alpha) + abs(case.alpha_imag)) * case.scale_a * case.scale_b
    if case.has_block_scales:
        factor *= _MAX_BLOCK_SCALE ** (1 if case.weight_only else 2)
    # The largest i8 is 127.
    exact_count -= case.out_dtype == "i8"
    added = abs(case.beta) + abs(case.beta_imag) + case.has_bias + case.d_operations.count("add")
    return int((exact_count - added) / factor)


def _has_checksums(reference_check: ReferenceCheck) -> bool:
    """Return whether checksums can verify the output. If not, the full reference is computed.

    Checksums are preferred because their time is linear in the size of the operands.
    """
    a, b, c = reference_check.operands[:3]
    fits = c.batch == 1 or c.batch * (a.rows + a.cols) <= _MAX_BATCH_SUMS
    is_broadcast = reference_check.c0_along != Along.ELEMENTS
    return fits and not (reference_check.steps or is_broadcast or a.modes or b.modes or c.modes)
