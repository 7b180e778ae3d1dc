"""The pass with special values: NaN, infinity, large numbers and subnormals.

It fails on what the definition of the product and the compute type rule out. Where libraries have a
choice, it records what this one does.
"""

from collections import defaultdict
from math import prod

import numpy as np

from farm.devices.base import Device
from farm.devices.cpu.expected import to_double
from farm.measure.bench import Bench
from farm.measure.oracle.failures import CheckFailed, download, wrong_element
from farm.measure.oracle.special_plan import ProbedLine, SpecialLaunch, special_launches
from farm.model.backend import Call
from farm.model.case import Case
from farm.model.errors import LibraryError, Unsupported
from farm.model.matrix import Matrix, Operands
from farm.model.memory.arrays import Array, arranged, numpy_type, used_rows
from farm.model.run.result import LISTED_ELEMENTS, Check

__all__ = ["check_special_launch", "special_values_pass"]

# An element above this is not a zero or a subnormal.
_NOTICEABLE = 0.5
# A large result is a power of two. This allows for an emulation that rounds it.
_TOLERANCE = 2.0**-7

_SPREAD = "a special value in {} reached elements that do not depend on it"
_PROBLEMS = {
    "nan": "a NaN in {} did not reach every element that depends on it",
    "inf": "an infinity in {} did not reach every element that depends on it",
    "large": "large values in {} gave a wrong result, although the compute type holds their sum",
    "partial_sums": "large values in {} gave a wrong result",
    "subnormal": _SPREAD,
}
_RECORDED = ("inf", "partial_sums", "subnormal")


def special_values_pass(bench: Bench, case: Case, operands: Operands, call: Call) -> str | None:
    """Run the launches, and return the library's choices, such as `inf=kept subnormal=flushed`.

    Returns None if the pass does not apply. `call` must be bound to `case`, whose scalars must be
    powers of two. Raises CheckFailed.
    """
    outcomes = defaultdict[str, set[str]](set)
    for launch in special_launches(bench.settings.seed, case, operands):
        try:
            found = check_special_launch(bench, operands, call, launch)
        except (LibraryError, Unsupported):
            # Some kernels check that their operands are finite.
            return "refused"
        for line, outcome in zip(launch.lines, found, strict=True):
            outcomes[line.probe.name] |= outcome
    choices = (f"{name}={'/'.join(sorted(outcomes[name]))}" for name in _RECORDED if outcomes[name])
    return " ".join(choices) or None


def check_special_launch(
    bench: Bench, operands: Operands, call: Call, launch: SpecialLaunch
) -> list[set[str]]:
    """Run one launch, and return the outcomes in each of its lines. Raises CheckFailed."""
    launch.contents.write(bench.device, operands)
    with np.errstate(all="ignore"):
        bench.run([call])
        found = _sampled_outcomes(bench.device, operands.c, launch)
        return found or _all_outcomes(bench.device, operands.c, launch)


def _classify(line: ProbedLine, values: Array) -> dict[str, Array]:
    """Return a mask of the values for each acceptable outcome of the probe."""
    name, expected = line.probe.name, line.expected
    if name == "nan":
        return {"kept": np.isnan(values)}
    if name == "inf":
        # An emulation that splits each operand into a sum computes infinity minus infinity.
        return {"kept": values == expected, "nan": np.isnan(values)}
    if name == "subnormal":
        rounded = (values != expected) & (values != 0) & (abs(values) <= _NOTICEABLE)
        return {"kept": values == expected, "flushed": values == 0, "rounded": rounded}
    overflow = {"overflow": ~np.isfinite(values)} if line.probe.may_overflow else {}
    return {"kept": abs(values - expected) <= _TOLERANCE * abs(expected)} | overflow


def _sampled_outcomes(device: Device, c: Matrix, launch: SpecialLaunch) -> list[set[str]] | None:
    """Return the outcomes of each line, or None if something is unusual.

    It reads only both ends of each line. The device counts the NaNs and infinities in the rest.
    """
    outcomes, nans, not_finite = [], 0, 0
    for line in launch.lines:
        ends = ((each[end] for each in line.outputs) for end in (0, -1))
        raw = [device.read(c.address_of(i, j, member), c.format.size) for member, i, j in ends]
        values = to_double(np.concatenate(raw).view(numpy_type(c.format)))
        outcomes.append({name for name, mask in _classify(line, values).items() if mask.all()})
        size = prod(map(len, line.outputs))
        nans += size * np.isnan(values[0])
        not_finite += size * (not np.isfinite(values[0]))
    is_usual = all(outcomes) and device.count_non_finite(c) == (nans, not_finite - nans)
    return outcomes if is_usual else None


def _all_outcomes(device: Device, c: Matrix, launch: SpecialLaunch) -> list[set[str]]:
    """Return the outcomes of each line from a copy of all of C, or raise CheckFailed."""
    values, name = arranged(c, download(device, c)), "AB"[launch.operand]
    stray, outcomes = ~(abs(values) <= _NOTICEABLE), []
    if (used := used_rows(c)) is not None:
        stray &= used[:, :, None]
    for line in launch.lines:
        place = line.place
        masks = _classify(line, to_double(values[place]))
        wrong, stray[place] = np.zeros_like(stray), False
        wrong[place] = ~np.any(list(masks.values()), axis=0)
        if wrong.any():
            raise _failure(_PROBLEMS[line.probe.name].format(name), c, values, wrong, line.expected)
        outcomes.append({outcome for outcome, mask in masks.items() if mask.any()})
    if stray.any():
        raise _failure(_SPREAD.format(name), c, values, stray, 0.0)
    return outcomes


def _failure(problem: str, c: Matrix, got: Array, wrong: Array, expected: complex) -> CheckFailed:
    places = np.argwhere(wrong)[:LISTED_ELEMENTS].tolist()
    elements = [wrong_element("C", c, (b, i, j), got[b, i, j], expected) for b, i, j in places]
    return CheckFailed(Check.SPECIAL_VALUES, problem, int(wrong.sum()), elements)
