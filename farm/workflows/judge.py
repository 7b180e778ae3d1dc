"""The comparisons that a run ends with, and measuring their suspects again."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count

import pandas as pd

from farm.analysis.comparison import Comparison, compare_sides
from farm.analysis.sides import Side
from farm.analysis.suspects import suspects
from farm.cluster.crew import Crew
from farm.model.case import Entry
from farm.model.manifest import Manifest
from farm.model.spelling import counted
from farm.store.location import Store
from farm.store.reader import read_rows
from farm.store.selector import Selection
from farm.store.writer import RunWriter
from farm.workflows.observer import Observer
from farm.workflows.sides import Chooser, check_comparable, load_side, stacks_of

__all__ = ["Judge"]

# Unless the job says otherwise, suspects get as long as the first pass took, and at least this.
_LEAST_BUDGET_SECONDS = 30.0


class Judge:
    """Holds each environment against the first, and the first against a baseline from the store."""

    def __init__(self, store: Store, run: Manifest, baseline: str | None) -> None:
        """Raises UserError if the baseline will not do."""
        self._store, self._run, self._began = store, run, time.monotonic()
        self._baseline: Side | None = None
        self._unconfirmed = 0
        self._final: list[Comparison] | None = None
        if baseline is not None:
            self._baseline = Chooser(store).baseline_before(baseline, run)
            check_comparable(self._baseline.stacks, stacks_of(Selection([run], {}), [run]))

    @property
    def notes(self) -> list[str]:
        if not self._unconfirmed:
            return []
        return [
            f"The budget left {counted(self._unconfirmed, 'suspect')} short of fresh set-ups; "
            "`budget_s` under [compare] raises it."
        ]

    def assign(self, crew: Crew, entries: Sequence[Entry]) -> None:
        """A case returns to the card that measured it for the baseline."""
        if self._baseline is None:
            crew.add(entries)
            return
        rows = self._baseline.rows
        rows = rows[rows["device_uuid"].isin([f.device.device_uuid for f in crew.fingerprints])]
        homes = dict(zip(rows["case_id"], rows["device_uuid"], strict=True))
        for entry in entries:
            crew.add([entry], homes.get(entry.case.id))

    def comparisons(self) -> list[Comparison]:
        """Those that `confirm` ended with or, if it did not end, those of what the store has."""
        return self._compare() if self._final is None else self._final

    def _compare(self) -> list[Comparison]:
        run = self._run
        if self._baseline is None and len(run.environments) == 1:
            return []
        first, *others = (
            load_side(self._store, f"environment={name}", Selection([run], {"environment": name}))
            for name in run.environments
        )
        pairs = [(self._baseline, first)] if self._baseline else []
        pairs += [(first, other) for other in others]
        return [
            compare_sides(
                *pair, run.criteria, run.known_issues, partial=run.filtered, among=len(pairs)
            )
            for pair in pairs
        ]

    def confirm(
        self, crew: Crew, writer: RunWriter, entries: Sequence[Entry], observer: Observer
    ) -> None:
        """Once every case has its row. Ends when no suspect is left that the budget can pay for."""
        writer.flush()
        budget = self._run.criteria.budget_s
        if budget is None:
            budget = max(_LEAST_BUDGET_SECONDS, time.monotonic() - self._began)
        deadline = time.monotonic() + budget
        visits: Counter[str] = Counter()
        by_id: dict[str, Entry] = {}
        for visit in count(1):
            comparisons = self._compare()
            wanted = self._wanted(comparisons, visits)
            chosen = _affordable(wanted, deadline - time.monotonic())
            self._unconfirmed = len(wanted) - len(chosen)
            if not chosen:
                self._final = comparisons
                return
            observer.revisiting(len(chosen), self._unconfirmed)
            by_id = by_id or {entry.case.id: entry for entry in entries}
            crew.next_visit()
            for case_id, device in chosen.items():
                crew.add([by_id[case_id]], device)
            for results in crew.results():
                writer.amend(results, visit)
            writer.flush()
            visits.update(chosen.keys())

    def _wanted(self, comparisons: list[Comparison], visits: Counter[str]) -> pd.DataFrame:
        """Those that have begun go first, and then the worst, each with the `seconds` it needs."""
        found = [suspects(each, visits) for each in comparisons]
        if not found:
            return pd.DataFrame()
        wanted = pd.concat(found).sort_values(["visits", "urgency"], ascending=[True, False])
        rows = read_rows(self._store, [self._run.run_id], ["case_id", "wall_s"])
        seconds = wanted["case_id"].map(rows.groupby("case_id")["wall_s"].sum()) * wanted["visits"]
        return wanted.assign(seconds=seconds).drop_duplicates("case_id")


def _affordable(wanted: pd.DataFrame, seconds: float) -> dict[str, str]:
    """The device of each case id that fits. The devices work side by side."""
    spent: defaultdict[str, float] = defaultdict(float)
    chosen = {}
    for case in wanted.to_dict("records"):
        if spent[case["device_uuid"]] + case["seconds"] <= seconds:
            spent[case["device_uuid"]] += case["seconds"]
            chosen[case["case_id"]] = case["device_uuid"]
    return chosen
