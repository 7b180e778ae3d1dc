"""Gives a hunt the kernels that earlier hunts reached, and stores those that it reaches."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import takewhile

import pandas as pd

from farm.analysis.search.coverage import known_kernels
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.hunt import CoverageKey, KnownKernel
from farm.model.run.hunt_record import Goal, HuntRecord
from farm.store.hunts import list_hunts, read_kernels, write_hunt
from farm.store.location import Store
from farm.workflows._hunt.outcome import Hunt
from farm.workflows._tasks.requests import SearchReport

__all__ = ["HuntMemory"]

# A device gets at most this many known kernels, which is about 15 MB.
_MAX_KNOWN_KERNELS = 40_000

# A SKU, a coverage key and a kernel's name.
_Key = tuple[str, CoverageKey, str]


class HuntMemory:
    """The coverage before and during one hunt."""

    def __init__(self, store: Store, result: Hunt) -> None:
        """Read the earlier hunts.

        A seed that the store already has starts from where its first hunt did, and so repeats it.
        """
        self._store, self._started_at = store, datetime.now(UTC)
        hunts = list_hunts(store) if result.goal is Goal.FAULTS else []
        checking = (each for each in hunts if each.goal is Goal.FAULTS)
        earlier = list(takewhile(lambda each: each.seed != result.seed, checking))
        tables = [kernels for _, kernels in read_kernels(store, earlier)]
        self._earlier = pd.concat(tables) if tables else None
        self._cases: Counter[_Key] = Counter()
        self._drafts: dict[_Key, str] = {}

    def known_on(self, sku: str, fingerprints: Sequence[Fingerprint]) -> list[KnownKernel]:
        """Return the kernels that earlier hunts reached on a SKU."""
        if self._earlier is None:
            return []
        software = {x.software.digest for x in fingerprints if x.device.device_name == sku}
        of_sku = self._earlier[self._earlier["device_name"] == sku]
        return known_kernels(of_sku, software)[:_MAX_KNOWN_KERNELS]

    def add(self, sku: str, report: SearchReport) -> None:
        self._cases.update({(sku, *key): count for key, count in report.tally.kernels.items()})
        self._drafts |= {(sku, *key): draft for key, draft in report.drafts.items()}

    def new_kernels(self) -> int | None:
        """Return how many kernels earlier hunts had not reached, or None if there were none."""
        if self._earlier is None:
            return None
        earlier = set(zip(self._earlier["device_name"], self._earlier["kernel"], strict=True))
        return len({kernel for sku, _, kernel in self._cases if (sku, kernel) not in earlier})

    def store(self, hunt_id: str, job: str, result: Hunt) -> None:
        """Store the hunt. Raises Incomplete if that fails."""
        software = {
            (x.device.device_name, x.environment, x.backend): x.software.digest
            for x in result.fingerprints
        }
        kernels = [
            key._asdict()
            | {"device_name": sku, "software": software.get((sku, key.environment, key.backend))}
            | {"kernel": kernel, "cases": count, "draft": self._drafts.get((sku, key, kernel))}
            for (sku, key, kernel), count in self._cases.items()
        ]
        record = HuntRecord(
            *(hunt_id, self._started_at, job, result.goal, result.seed, list(result.fingerprints)),
            *(result.seconds, result.tally.checked.total(), result.waived.total()),
            *(result.decision, result.headline, result.run_id),
        )
        write_hunt(self._store, record, kernels)
