"""The `algo` axis, for a backend that numbers its instances."""

from farm.model.case import Case
from farm.model.errors import Unsupported
from farm.model.text import counted

__all__ = ["instance_index"]


def instance_index(case: Case, count: int) -> int | None:
    """None for the backend's own choice."""
    if case.algo == "default":
        return None
    if not case.algo.isdigit():
        raise Unsupported(f"{case.backend} takes an instance's index as algo, and no configuration")
    if int(case.algo) >= count:
        raise Unsupported(f"{case.backend} offers {counted(count, 'instance')} for this case")
    return int(case.algo)
