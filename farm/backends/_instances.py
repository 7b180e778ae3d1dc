"""Interprets the `algo` axis for a backend that numbers its instances."""

from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.text import counted

__all__ = ["instance_index"]


def instance_index(case: Case, count: int) -> int | None:
    """Return the index of the instance that the case selects, or None for the default.

    Raise Unsupported unless `algo` is `default` or an index below `count`.
    """
    if case.algo == "default":
        return None
    if not case.algo.isdigit():
        raise Unsupported(
            f"{case.backend} accepts no configuration as algo; use the index of an instance"
        )
    if int(case.algo) >= count:
        raise Unsupported(f"{case.backend} offers {counted(count, 'instance')} for this case")
    return int(case.algo)
