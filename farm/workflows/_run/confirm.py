"""Measures a run's suspects again, until they are decided or the time budget is spent."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import pandas as pd

from farm.analysis.compare.comparison import Comparison
from farm.analysis.compare.side import Side
from farm.analysis.compare.times.suspects import suspects
from farm.cluster.scheduler import Scheduler
from farm.model.case import SUSTAINED
from farm.model.rules.verdict import Verdict
from farm.model.run.attempt import Purpose
from farm.model.run.manifest import Manifest
from farm.model.run.result import Result
from farm.model.run.settings import Environment
from farm.model.text import counted
from farm.store.location import Store
from farm.store.reader import read_rows
from farm.store.writer import RunWriter
from farm.workflows._load.run_comparisons import compare_run
from farm.workflows._run.assign import Assigner
from farm.workflows._run.observer import Observer
from farm.workflows._run.rebuild_baseline import RebuiltBaseline

__all__ = ["Confirmer"]

# By default, confirmations get as long as the first pass took, and at least this long.
_LEAST_BUDGET_SECONDS = 30.0
# Under sustained load, they get at least this many windows per environment, for three suspects.
_LEAST_BUDGET_WINDOWS = 60

# A suspect is a case on a device.
_SUSPECT_KEY = ["case_id", "device_uuid"]
_Suspect = tuple[str, str]


class Confirmer:
    def __init__(
        self, store: Store, baseline: Side | None, environments: Sequence[Environment] = ()
    ) -> None:
        """Create it when the first pass starts, because the default budget counts from then."""
        self._environments = environments
        self._not_rebuilt: list[str] = []
        self._store, self._baseline, self._started_at = store, baseline, time.monotonic()
        self._over_budget = 0
        self._without_device: set[_Suspect] = set()
        self._final: list[Comparison] | None = None

    @property
    def notes(self) -> list[str]:
        """Messages about the suspects that could not be confirmed."""
        notes = {
            f"The time budget ran out with {counted(self._over_budget, 'suspect')} not confirmed; "
            "raise `budget_s` under [compare].": self._over_budget,
            f"{counted(len(self._without_device), 'suspect')} could not be measured again: the "
            "device was gone or busy.": self._without_device,
        }
        return [note for note, applies in notes.items() if applies] + self._not_rebuilt

    def comparisons(self, run: Manifest) -> list[Comparison]:
        """Return the final comparisons. If `confirm` did not finish, compare the stored rows."""
        return compare_run(self._store, run, self._baseline) if self._final is None else self._final

    def confirm(
        self, scheduler: Scheduler, writer: RunWriter, assigner: Assigner, observer: Observer
    ) -> None:
        """After the first pass, run confirmation rounds until no suspect fits in the budget."""
        writer.flush()
        run = writer.manifest
        comparisons = self.comparisons(run)
        budget = run.criteria.budget_s
        if budget is None:
            budget = max(_LEAST_BUDGET_SECONDS, time.monotonic() - self._started_at)
            if any((each.cases["load"] == SUSTAINED).any() for each in comparisons):
                windows = _LEAST_BUDGET_WINDOWS * len(run.environments)
                budget = max(budget, windows * run.settings.window_s)
        deadline = time.monotonic() + budget
        counts, round_number = _stored_confirmations(comparisons)
        rebuilt = RebuiltBaseline(self._baseline, run, self._environments)
        while True:
            pending = self._pending_suspects(run, comparisons, counts, rebuilt)
            chosen = _within_budget(pending, deadline - time.monotonic())
            self._over_budget = len(pending) - len(chosen)
            if not chosen:
                self._final, self._not_rebuilt = comparisons, _not_rebuilt(comparisons, rebuilt)
                return
            observer.revisiting(len(chosen), self._over_budget)
            devices = scheduler.devices
            work = [
                (assigner.entry_of(case_id, devices[uuid].sku), devices[uuid])
                for case_id, uuid in chosen
                if uuid in devices
            ]
            baselines = rebuilt.environments if any(chosen.values()) else {}
            round_number += 1
            measured, of_baseline = set(), []
            for results in scheduler.confirm(round_number, work, baselines):
                own = [each for each in results if each.environment in run.environments]
                others = [each for each in results if each.environment not in run.environments]
                writer.append([*own, *rebuilt.usable(others)], round_number)
                measured |= {_key(each) for each in own if each.purpose == Purpose.VISIT}
                of_baseline += others
            writer.flush()
            # If the baseline gets another environment, this round does not count.
            counts.update(() if rebuilt.learn_from(of_baseline) else measured)
            self._without_device |= set(chosen) - measured
            comparisons = self.comparisons(run)

    def _pending_suspects(
        self,
        run: Manifest,
        comparisons: list[Comparison],
        counts: Counter[_Suspect],
        rebuilt: RebuiltBaseline,
    ) -> pd.DataFrame:
        """Return the suspects with the `seconds` that each needs.

        Those that need the fewest further confirmations come first, and then the worst.
        """
        # The comparison with the stored baseline comes first.
        found = [
            suspects(each, counts, () if position else rebuilt.available)
            for position, each in enumerate(comparisons)
        ]
        if not any(map(len, found)):
            return pd.DataFrame()
        pending = pd.concat(found).sort_values(["visits", "urgency"], ascending=[True, False])
        pending = pending[~pending.set_index(_SUSPECT_KEY).index.isin(self._without_device)]
        rows = read_rows(self._store, [run.run_id], [*_SUSPECT_KEY, "wall_s"])
        wall_s = rows.groupby(_SUSPECT_KEY).sum()
        pending["with_baseline"] = (
            pending.groupby(_SUSPECT_KEY)["with_baseline"].transform("any").to_numpy(bool)
        )
        pending = pending.drop_duplicates(_SUSPECT_KEY).join(wall_s, on=_SUSPECT_KEY)
        factor = 1 + pending["with_baseline"] / len(run.environments)
        return pending.assign(seconds=pending["wall_s"] * pending["visits"] * factor)


def _not_rebuilt(comparisons: list[Comparison], rebuilt: RebuiltBaseline) -> list[str]:
    """Return a note for each SKU on which measuring the baseline again would have helped."""
    if not comparisons:
        return []
    cases = comparisons[0].cases
    open_cases = ~cases["same_card"].fillna(True) & (cases["verdict"] != Verdict.SAME)
    return [
        f"The baseline could not be measured again on {sku}: {why}."
        for sku, why in rebuilt.problems.items()
        if (cases["device_name"][open_cases] == sku).any()
    ]


def _key(result: Result) -> _Suspect:
    assert result.fingerprint
    return result.entry.case.id, result.fingerprint.device.device_uuid


def _stored_confirmations(comparisons: list[Comparison]) -> tuple[Counter[_Suspect], int]:
    """Return a resumed run's count of confirmations per suspect, and its last round's number."""
    counts: Counter[_Suspect] = Counter()
    last = 0
    for side in (each.candidate for each in comparisons):
        firsts = side.setups[(side.setups["visit"] > 0) & (side.setups["number"] == 0)]
        keys = side.rows.loc[firsts["row"], _SUSPECT_KEY].itertuples(index=False, name=None)
        counts |= Counter(keys)
        last = max(last, *firsts["visit"], 0)
    return counts, last


def _within_budget(pending: pd.DataFrame, seconds: float) -> dict[_Suspect, bool]:
    """Choose the suspects that fit, and say whether each needs the baseline.

    Devices work in parallel, so each has the whole budget.
    """
    spent: defaultdict[str, float] = defaultdict(float)
    chosen = {}
    for case in pending.to_dict("records"):
        if spent[case["device_uuid"]] + case["seconds"] <= seconds:
            spent[case["device_uuid"]] += case["seconds"]
            chosen[case["case_id"], case["device_uuid"]] = case["with_baseline"]
    return chosen
