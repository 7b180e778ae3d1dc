"""Each card against the others of its SKU."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.analysis.compare.side import CALIBRATIONS, TIMING_MODE
from farm.analysis.compare.speed import DEVICE_NOISE
from farm.model.memory.arrays import Array
from farm.model.rules.verdict import Criteria
from farm.model.run.attempt import Recurrence
from farm.model.run.result import FAILING, Status
from farm.model.run.software import SOFTWARE_COLUMNS, Software
from farm.model.text import counted

__all__ = ["FLEET_COLUMNS", "DeviceReport", "survey_fleet"]

# Cards are held against each other only on one software stack.
_STACK = [*TIMING_MODE, "driver_version"]
_CASE = [*TIMING_MODE, "software", "case_id"]
_CARD = "device_uuid"

FLEET_COLUMNS = (
    *(*TIMING_MODE, *SOFTWARE_COLUMNS, "case_id", _CARD, "host", "device_kind"),
    *("status", "seed", "time_us", "digest", "recurrence", *CALIBRATIONS),
)

# With fewer cards, their median is no typical card, and their spread is not known.
_ENOUGH_CARDS = 5
# With fewer cases in common, one odd case would decide, and the calibration speaks instead.
_ENOUGH_CASES = 5
# In standard deviations: Iglewicz and Hoaglin's limit for an outlier.
_OUTLIER = 3.5
_MEDIAN_DEVIATION = 0.6745


@dataclass(frozen=True)
class DeviceReport:
    sku: str
    uuid: str
    host: str
    shared_cases: int
    """Those that another card of its SKU timed too, on the same stack."""
    ratio: float | None
    """Its time in those, over the others'."""
    calibration_ratio: float | None
    """The same for the calibration kernel in which it does worse."""
    slow: bool
    other_bits: list[str]
    """The ids of the cases in which it gave bits that most cards did not."""
    own_failures: list[str]
    """The ids of the cases that it failed, and that another card passed."""

    @property
    def remarks(self) -> list[str]:
        said = {
            "slower than the others": self.slow,
            f"other bits in {counted(len(self.other_bits))}": self.other_bits,
            f"fails {counted(len(self.own_failures))} that another passes": self.own_failures,
        }
        return [remark for remark, holds in said.items() if holds]


def survey_fleet(rows: pd.DataFrame, criteria: Criteria) -> list[DeviceReport]:
    """By SKU, slowest first."""
    cards = rows.dropna(subset=_CARD).drop_duplicates(_CARD, keep="last").set_index(_CARD)
    rows = rows.assign(software=_software_numbers(rows))
    failing, rows = rows[rows["status"].isin(FAILING)], rows[rows["status"] == Status.PASS]
    retried = failing[failing["recurrence"].isin([Recurrence.THIS_CARD, Recurrence.FLAKY_OR_CARD])]
    failing = failing.merge(rows[[*_CASE, _CARD]].drop_duplicates(), on=_CASE, suffixes=("", "_ok"))
    failing = pd.concat([retried, failing[failing[_CARD] != failing[f"{_CARD}_ok"]]])
    by_case = _offsets(rows, _CASE, "time_us")
    fixed = pd.concat([_offsets(rows, _STACK, each)["median"] for each in CALIBRATIONS], axis=1)
    cards = cards.assign(cases=by_case["size"], by_cases=by_case["median"], fixed=fixed.max(axis=1))
    cards["offset"] = cards["by_cases"].where(cards["cases"] >= _ENOUGH_CASES, cards["fixed"])
    odd, found = _odd_bits(rows), []
    for sku, alike in cards.sort_values("offset", ascending=False).groupby("device_name"):
        limit = _limit(alike["offset"].dropna(), alike["device_kind"].iloc[0], criteria)
        found += [
            DeviceReport(
                str(sku),
                str(uuid),
                card["host"],
                0 if pd.isna(card["cases"]) else int(card["cases"]),
                _ratio(card["by_cases"]),
                _ratio(card["fixed"]),
                bool(card["offset"] > limit),
                *(
                    sorted(set(each["case_id"][each[_CARD] == str(uuid)]))
                    for each in (odd, failing)
                ),
            )
            for uuid, card in alike.iterrows()
        ]
    return found


def _software_numbers(rows: pd.DataFrame) -> Array:
    """Return a number for each row. Rows with the same software get the same number."""
    groups = rows.groupby(list(SOFTWARE_COLUMNS), dropna=False, sort=False)
    distinct = groups.head(1)[list(SOFTWARE_COLUMNS)].to_dict("records")
    numbers: dict[Software, int] = {}
    of_group = [numbers.setdefault(Software.of(each), len(numbers)) for each in distinct]
    return np.array(of_group, int)[groups.ngroup().to_numpy()]


def _offsets(rows: pd.DataFrame, alike: Sequence[str], column: str) -> pd.DataFrame:
    """By card: the `median` log ratio to the cards that measured the same, and their `size`."""
    logs = pd.Series(np.log(rows.groupby([*alike, _CARD])[column].median().dropna()))
    peers = logs.groupby(list(alike))
    count = peers.transform("size")
    # The median of two lies halfway to the other.
    offsets = (logs - peers.transform("median")) * np.where(count == 2, 2, 1)
    return pd.DataFrame(offsets[count > 1].groupby(_CARD).agg(["median", "size"]))


def _limit(offsets: "pd.Series[float]", kind: str, criteria: Criteria) -> float:
    if len(offsets) < _ENOUGH_CARDS:
        healthy = np.log1p(2 * criteria.card_offset)
    else:
        spread = (offsets - offsets.median()).abs().median() / _MEDIAN_DEVIATION
        healthy = max(np.log1p(criteria.card_offset), _OUTLIER * spread)
    return float(max(healthy, _OUTLIER * DEVICE_NOISE[kind].run))


def _odd_bits(rows: pd.DataFrame) -> pd.DataFrame:
    """Where no bits have a majority, as between two cards, every card is named."""
    problem = [*_CASE, "seed"]
    seen = rows[[*problem, _CARD, "digest"]].dropna().drop_duplicates()
    cards = seen.groupby(problem)[_CARD].transform("nunique")
    agreeing = seen.groupby([*problem, "digest"])[_CARD].transform("size")
    return seen[2 * agreeing <= cards]


def _ratio(offset: float) -> float | None:
    return None if pd.isna(offset) else float(np.exp(offset))
