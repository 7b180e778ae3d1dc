"""The comparisons that a run ends with, and measuring their suspects again."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from farm.analysis.canary import canaries, is_canary
from farm.analysis.compare.comparison import Comparison, compare_sides
from farm.analysis.compare.side import Side
from farm.analysis.compare.suspects import suspects
from farm.model.case import Entry
from farm.model.run.attempt import Purpose
from farm.model.run.fleet import Target
from farm.model.run.manifest import Manifest
from farm.model.run.result import Result
from farm.model.text import counted
from farm.store.location import Store
from farm.store.reader import read_rows
from farm.store.selector import Selection
from farm.store.writer import RunWriter
from farm.workflows._load.sides import RunSelector, check_comparable, load_side, stacks_of
from farm.workflows._run.observer import Observer

if TYPE_CHECKING:
    from farm.cluster.scheduler import Scheduler

__all__ = ["Confirmer"]

# Unless the job says otherwise, suspects get as long as the first pass took, and at least this.
_LEAST_BUDGET_SECONDS = 30.0

# A case on a card.
_PLACE = ["case_id", "device_uuid"]
_Place = tuple[str, str]


class Confirmer:
    """Holds each environment against the first, and the first against a baseline from the store.

    A canary's rows are kept apart from those, and held against the rest of their SKU.
    """

    def __init__(self, store: Store, run: Manifest, runs: Sequence[Manifest] = ()) -> None:
        """Raises UserError if the baseline will not do. `runs`: the store's, if already read."""
        self._store, self._began = store, time.monotonic()
        self._baseline: Side | None = None
        self._unconfirmed = 0
        self._stranded: set[_Place] = set()
        """Suspects whose card could not be had again."""
        self._final: list[Comparison] | None = None
        if run.baseline is not None:
            self._baseline = RunSelector(store, run, runs).baseline_before(run.baseline, run)
            if run.fingerprints:
                check_comparable(self._baseline.stacks, stacks_of(Selection([run], {}), [run]))

    @property
    def notes(self) -> list[str]:
        notes = {
            f"The budget left {counted(self._unconfirmed, 'suspect')} short of fresh set-ups; "
            "`budget_s` under [compare] raises it.": self._unconfirmed,
            f"{counted(len(self._stranded), 'suspect')} could not be measured again: the card was "
            "gone or busy.": self._stranded,
        }
        return [note for note, holds in notes.items() if holds]

    def assign(self, scheduler: "Scheduler", entries: Sequence[Entry], target: Target) -> None:
        """A case returns to the card that measured it for the baseline."""
        if self._baseline is None or target.card:
            scheduler.add(entries, target)
            return
        cards = {uuid: card for uuid, card in scheduler.cards.items() if card.shared == target}
        rows = self._baseline.rows[self._baseline.rows["device_uuid"].isin(list(cards))]
        homes = dict(zip(rows["case_id"], map(cards.get, rows["device_uuid"]), strict=True))
        lanes = defaultdict(list)
        for entry in entries:
            lanes[homes.get(entry.case.id) or target].append(entry)
        for lane, own in lanes.items():
            scheduler.add(own, lane)

    def comparisons(self, run: Manifest) -> list[Comparison]:
        """Those that `confirm` ended with or, if it did not end, those of what the store has."""
        return self._compare(run) if self._final is None else self._final

    def confirm(
        self,
        scheduler: "Scheduler",
        writer: RunWriter,
        entries: Sequence[Entry],
        observer: Observer,
    ) -> None:
        """Once every case has its row. Ends when no suspect is left that the budget can pay for."""
        writer.flush()
        run, comparisons = writer.manifest, self._compare(writer.manifest)
        budget = run.criteria.budget_s
        if budget is None:
            budget = max(_LEAST_BUDGET_SECONDS, time.monotonic() - self._began)
        deadline = time.monotonic() + budget
        visits, visit = _visits_made(comparisons)
        by_id: dict[str, Entry] = {}
        while True:
            wanted = self._wanted(run, comparisons, visits)
            chosen = _affordable(wanted, deadline - time.monotonic())
            self._unconfirmed = len(wanted) - len(chosen)
            if not chosen:
                self._final = comparisons
                return
            observer.revisiting(len(chosen), self._unconfirmed)
            by_id, cards = by_id or {entry.case.id: entry for entry in entries}, scheduler.cards
            scheduler.next_visit(visit := visit + 1)
            for case_id, uuid in chosen:
                if uuid in cards:
                    scheduler.add([by_id[case_id]], cards[uuid])
            came = set()
            for results in scheduler.results():
                writer.append(results, visit)
                came |= {_place(each) for each in results if each.purpose == Purpose.VISIT}
            writer.flush()
            visits.update(came)
            self._stranded |= set(chosen) - came
            comparisons = self._compare(run)

    def _compare(self, run: Manifest) -> list[Comparison]:
        stacks = stacks_of(Selection([run], {}), [run])
        odd = canaries(stacks)
        if not run.fingerprints or not (self._baseline or odd or run.environments[1:]):
            return []
        sides = [
            load_side(self._store, f"environment={name}", Selection([run], {"environment": name}))
            for name in run.environments
        ]
        first, *others = (
            side.only(lambda rows: ~is_canary(rows, stacks), side.selector) if odd else side
            for side in sides
        )
        pairs = [(_without_canaries(self._baseline), first)] if self._baseline else []
        pairs += [(first, other) for other in others]
        of_drivers = []
        for sku, usual, driver in odd:
            own_first, *own_others = (_on(side, sku, driver) for side in sides)
            pairs += [(own_first, other) for other in own_others]
            of_drivers.append((_on(sides[0], sku, usual), own_first))
        options: Any = {"partial": run.filtered, "among": len(pairs) + len(of_drivers)}
        # Cards differ by more than most thresholds, so between them much must stay inconclusive.
        lenient = replace(run.criteria, max_inconclusive=1.0)
        return [
            *(compare_sides(*pair, run.criteria, run.known_issues, **options) for pair in pairs),
            *(
                compare_sides(*pair, lenient, run.known_issues, of_canary=True, **options)
                for pair in of_drivers
            ),
        ]

    def _wanted(
        self, run: Manifest, comparisons: list[Comparison], visits: Counter[_Place]
    ) -> pd.DataFrame:
        """Those that have begun go first, and then the worst, each with the `seconds` it needs."""
        found = [suspects(each, visits) for each in comparisons]
        if not any(map(len, found)):
            return pd.DataFrame()
        wanted = pd.concat(found).sort_values(["visits", "urgency"], ascending=[True, False])
        wanted = wanted[~wanted.set_index(_PLACE).index.isin(self._stranded)]
        rows = read_rows(self._store, [run.run_id], [*_PLACE, "wall_s"])
        wanted = wanted.drop_duplicates(_PLACE).join(rows.groupby(_PLACE).sum(), on=_PLACE)
        return wanted.assign(seconds=wanted["wall_s"] * wanted["visits"])


def _place(result: Result) -> _Place:
    assert result.fingerprint
    return result.entry.case.id, result.fingerprint.device.device_uuid


def _on(side: Side, sku: str, driver: str) -> Side:
    def keep(rows: pd.DataFrame) -> "pd.Series[bool]":
        return (rows["device_name"] == sku) & (rows["driver_version"] == driver)

    narrowed = side.only(keep, f"{side.selector},device={sku},driver={driver}")
    # A canary is another node, and that its card is another too is no surprise.
    return replace(narrowed, asked=side.asked | {"driver_version", "device_uuid"})


def _without_canaries(side: Side) -> Side:
    return side.only(lambda rows: ~is_canary(rows, side.stacks), side.selector)


def _visits_made(comparisons: list[Comparison]) -> tuple[Counter[_Place], int]:
    """Before the run was resumed: how many each case has had, and the number of the last."""
    visits: Counter[_Place] = Counter()
    last = 0
    for side in (each.candidate for each in comparisons):
        made = side.setups[(side.setups["visit"] > 0) & (side.setups["number"] == 0)]
        visits |= Counter(side.rows.loc[made["row"], _PLACE].itertuples(index=False, name=None))
        last = max(last, *made["visit"], 0)
    return visits, last


def _affordable(wanted: pd.DataFrame, seconds: float) -> list[_Place]:
    """Those that fit. The cards work side by side."""
    spent: defaultdict[str, float] = defaultdict(float)
    chosen = []
    for case in wanted.to_dict("records"):
        if spent[case["device_uuid"]] + case["seconds"] <= seconds:
            spent[case["device_uuid"]] += case["seconds"]
            chosen.append((case["case_id"], case["device_uuid"]))
    return chosen
