"""Lists the changes that might make a case faster, for the search for cliffs."""

from collections.abc import Iterator

from farm.model.axes import LEADING_DIMENSIONS
from farm.model.case import Case
from farm.model.run.hunt import Remedy
from farm.model.text import joined
from farm.spec.fuzzing.variations import rounded_up, varied

__all__ = ["remedies"]

# Sizes are padded to multiples of these. Padding to the first is always tried, and otherwise a size
# grows by at most this fraction.
_MULTIPLES = (8, 16, 128)
_MAX_GROWTH = 1 / 8

# Libraries list their algorithms best first, so later ones are not tried.
_MAX_INSTANCES = 8


def remedies(case: Case, instances: int) -> list[Remedy]:
    """Return the remedies to try, from the least to the most intrusive.

    `instances` is the number of algorithms that the library offers for the case.
    """
    found: dict[Case, Remedy] = {}
    for changes in _paddings(case):
        if changes and (other := varied(case, **changes)) and other != case:
            text = joined([f"{axis} to {value}" for axis, value in changes.items()])
            change = "ld" if changes.keys() <= {*LEADING_DIMENSIONS} else "".join(changes)
            found.setdefault(other, Remedy(change, other, f"pad {text}"))
    for index in range(min(instances, _MAX_INSTANCES) if instances > 1 else 0):
        other = case._replace(algo=str(index))
        found[other] = Remedy("algo", other, f"use algo = {index}")
    return list(found.values())


def _paddings(case: Case) -> Iterator[dict[str, int]]:
    """Yield new values for the leading dimensions, for each size, and for all sizes."""
    yield _padded(case, LEADING_DIMENSIONS, _MULTIPLES[1])
    for sizes in ("m", "n", "k", "mnk"):
        for multiple in _MULTIPLES:
            padded = _padded(case, tuple(sizes), multiple).items()
            limit = float("inf") if multiple == _MULTIPLES[0] else 1 + _MAX_GROWTH
            yield {size: value for size, value in padded if value <= limit * getattr(case, size)}


def _padded(case: Case, axes: tuple[str, ...], multiple: int) -> dict[str, int]:
    values = {axis: getattr(case, axis) for axis in axes}
    return {axis: rounded_up(value, multiple) for axis, value in values.items() if value % multiple}
