"""Remembers which drafts reached which kernels, and chooses the drafts that a hunt varies."""

import json
from collections import Counter
from collections.abc import Iterable
from random import Random

from farm.model.run.hunt import KnownKernel
from farm.spec.fuzzing.drafts import Draft
from farm.spec.fuzzing.samplers import USUAL

__all__ = ["KernelCoverage", "draft_text"]

# This many kernels are picked at random, and the one that has been checked least wins.
_TOURNAMENT_SIZE = 4
_DRAFTS_PER_KERNEL = 4

# The share of choices among the kernels that no earlier hunt reached, if there are both kinds.
_NEW_SHARE = 2 / 3

# A kernel and a dtype. An own kernel may have one name for all types, and then one type would crowd
# out the rest.
_Key = tuple[str, str]


def draft_text(draft: Draft) -> str:
    """Return a draft as JSON. It omits the scalars, which a job may have pinned to any value."""
    unusual = {
        key: value
        for key, value in draft.items()
        if key not in ("alpha", "beta") and (key not in USUAL or value != USUAL[key])
    }
    return json.dumps(unusual | {"beta": float(bool(draft["beta"]))}, separators=(",", ":"))


class KernelCoverage:
    """The kernels that this hunt and earlier ones have reached."""

    def __init__(self, known: Iterable[KnownKernel] = ()) -> None:
        self._stored = {(each.kernel, each.dtype): each for each in known}
        self._checks = Counter({key: each.cases for key, each in self._stored.items()})
        self._old, self._new = list(self._stored), list[_Key]()
        self._drafts: dict[_Key, list[Draft]] = {}

    def __len__(self) -> int:
        return len(self._old) + len(self._new)

    def record(self, kernel: str, dtype: str, draft: Draft) -> bool:
        """Record that a draft launched a kernel, and return whether no hunt had reached it."""
        key = kernel, dtype
        if is_new := key not in self._checks:
            self._new.append(key)
        self._checks[key] += 1
        self._drafts[key] = [*self._drafts.get(key, ())[1 - _DRAFTS_PER_KERNEL :], draft]
        return is_new

    def choose(self, random: Random) -> tuple[Draft, bool]:
        """Return a copy of a draft that launched a rarely checked kernel.

        The second value is true if only other software has launched that kernel.
        """
        wants_new = self._new and (not self._old or random.random() < _NEW_SHARE)
        rivals = random.choices(self._new if wants_new else self._old, k=_TOURNAMENT_SIZE)
        key = min(rivals, key=self._checks.__getitem__)
        if key in self._drafts:
            return dict(random.choice(self._drafts[key])), False
        # This counts as a check, because the kernel may no longer exist.
        self._checks[key] += 1
        return USUAL | json.loads(self._stored[key].draft), self._checks[key] == 1
