"""Compares rough times in pairs, for the searches for slowdowns and for cliffs."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from farm.model.case import Case
from farm.model.protocol.messages import Reply, Screen
from farm.model.run.hunt import Slowdown
from farm.worker.process import MeasuringProcess
from farm.workflows._tasks.requests import ask_all, kernel_text

__all__ = ["Contender", "screen_pair"]

_PAIRS = 3


class Contender(NamedTuple):
    """A case, and the process in which it is timed."""

    process: MeasuringProcess
    case: Case


def screen_pair(new: Contender, base: Contender) -> Slowdown | None:
    """Time both in alternating order, and return their medians, or None if either cannot run."""
    replies: tuple[list[Reply], list[Reply]] = [], []
    for number in range(_PAIRS):
        for side in (number % 2, 1 - number % 2):
            process, case = (new, base)[side]
            replies[side].extend(ask_all(process, [Screen(case)]))
            if replies[side][-1].failure:
                return None
    time_us, base_us = map(_median_us, replies)
    kernel, base_kernel = (kernel_text(each[-1]) for each in replies)
    fingerprint = new.process.fingerprints[new.case.backend]
    return Slowdown(new.case, fingerprint, time_us, base_us, kernel, base_kernel)


def _median_us(replies: Sequence[Reply]) -> float:
    return median(each.screened_us for each in replies if each.screened_us is not None)
