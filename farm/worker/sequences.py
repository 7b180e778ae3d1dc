"""Finds the shortest sequence of earlier calls after which a case fails."""

import time
from collections.abc import Callable, Sequence

from farm.model.case import Case, sequence_text
from farm.model.kinds import kind_of

__all__ = ["MAX_SEQUENCE_SEARCHES", "failing_sequence", "shortest_failing"]

# Each trial needs a new process, which takes about 3 s on a GPU.
_SHRINKING_SECONDS = 60.0
# So only this many failures per device get a search.
MAX_SEQUENCE_SEARCHES = 4

# A random failure could pass for one that depends on earlier calls. So the case must fail with the
# calls and pass without them, this many more times each.
_CHECKS = 3

# The most recent calls are the likeliest cause, so these many of them are tried before all.
_FIRST_LENGTHS = (1, 16)


def failing_sequence(
    case: Case, recent: Sequence[Case], fails: Callable[[Case], bool]
) -> Case | None:
    """Return the case with the `after` that makes it fail, or None if `recent` does not.

    `recent` are the cases that its process had run when it failed, oldest first. `fails` runs a
    case in a new process.
    """
    usable = (
        each._replace(after="none")
        for each in reversed(recent)
        if each.backend == case.backend and not kind_of(each).is_probe
    )
    calls = list(dict.fromkeys(usable))[::-1]
    if not calls or case.after != "none" or kind_of(case).is_probe:
        return None

    def fails_after(earlier: list[Case]) -> bool:
        return fails(case._replace(after=sequence_text(earlier)))

    lengths = [length for length in _FIRST_LENGTHS if length < len(calls)] + [len(calls)]
    found = next(filter(fails_after, (calls[-length:] for length in lengths)), None)
    if found is None:
        return None
    found = shortest_failing(found, fails_after, time.monotonic() + _SHRINKING_SECONDS)
    depends = all(fails_after(found) and not fails(case) for _ in range(_CHECKS))
    return case._replace(after=sequence_text(found)) if depends else None


def shortest_failing(
    calls: list[Case], fails: Callable[[list[Case]], bool], deadline: float
) -> list[Case]:
    """Remove ever smaller runs of calls, as long as the rest still fails, until the deadline.

    This is delta debugging (Zeller and Hildebrandt, 2002), with only its removal steps.
    """
    size = len(calls)
    while size > 1:
        size, start = -(-min(size, len(calls)) // 2), 0
        while start < len(calls) and time.monotonic() < deadline:
            rest = calls[:start] + calls[start + size :]
            if rest and fails(rest):
                calls = rest
            else:
                start += size
    return calls
