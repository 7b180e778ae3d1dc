"""Compares each device with the other devices of its SKU, to find slow or faulty ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.analysis.compare.side import CALIBRATIONS, TIMING_MODE
from farm.analysis.compare.times.speed import DEVICE_NOISE
from farm.analysis.derived_columns import software_digests
from farm.model.case import SUSTAINED
from farm.model.rules.verdict import Criteria
from farm.model.run.attempt import Recurrence
from farm.model.run.manifest import Manifest
from farm.model.run.result import FAILING, Status
from farm.model.run.software import SOFTWARE_COLUMNS
from farm.model.text import counted, listed

__all__ = ["FLEET_COLUMNS", "DeviceReport", "survey_burn_in", "survey_fleet"]

# Devices are compared only if they ran the same software. The calibration kernels use no library,
# so for them only the driver must be the same.
_CALIBRATION_KEY = [*TIMING_MODE, "driver_version"]
_CASE_KEY = [*TIMING_MODE, "software", "case_id"]
_UUID = "device_uuid"

FLEET_COLUMNS = (
    *(*TIMING_MODE, *SOFTWARE_COLUMNS, "case_id", _UUID, "host", "device_kind"),
    *("status", "seed", "time_us", "digest", "recurrence", *CALIBRATIONS),
    *("load", "throttle_reasons"),
)

# With fewer devices, the median does not represent a typical device, and the spread is unknown.
_MIN_DEVICES = 5
# With fewer shared cases, one unusual case could decide the result, so the calibration is used.
_MIN_SHARED_CASES = 5
# Iglewicz and Hoaglin's limit for an outlier, in standard deviations.
_OUTLIER_DEVIATIONS = 3.5
# The median absolute deviation of a standard normal distribution.
_MEDIAN_DEVIATION = 0.6745
# At the power limit, a GPU's speed depends on its chip's efficiency, and some kernels have two
# speeds. This is the least `card_offset` for the time of one case under sustained load.
_SUSTAINED_OFFSET = 0.05
# A healthy GPU reaches its power limit under sustained load, but has none of these reasons.
_FAULTY_THROTTLING = r"\w*thermal|hardware_slowdown|power_brake"


@dataclass(frozen=True)
class DeviceReport:
    """How one device compares with the other devices of its SKU."""

    sku: str
    uuid: str
    host: str
    shared_cases: int
    """The number of its cases that another device of the SKU also timed, with the same software."""
    ratio: float | None
    """The median, over the shared cases, of its time divided by the typical device's time."""
    calibration_ratio: float | None
    """The same ratio for the calibration kernel in which the device does worst."""
    slow: bool
    """Whether the device is slower than a healthy device of its SKU should be, either in its
    median burst case, or in any one sustained case."""
    other_bits: list[str]
    """The ids of the cases in which its output bits are not those of the majority of devices."""
    own_failures: list[str]
    """The ids of the cases that it failed and another device passed."""
    throttled_by: Sequence[str] = ()
    """Why its clock was reduced under sustained load, if heat or the power supply was the cause."""

    @property
    def line(self) -> str:
        """The device and its problems, for a report."""
        return f"{self.host}, {self.uuid}: {'; '.join(self.remarks)}"

    @property
    def remarks(self) -> list[str]:
        """A description of each problem with the device. The list is empty if it is healthy."""
        problems = {
            "slower than the others": self.slow,
            f"different output bits in {counted(len(self.other_bits))}": self.other_bits,
            f"fails {counted(len(self.own_failures))} that another device passes": (
                self.own_failures
            ),
            f"throttles under load ({listed(self.throttled_by)})": self.throttled_by,
        }
        return [text for text, applies in problems.items() if applies]


def survey_fleet(rows: pd.DataFrame, criteria: Criteria) -> list[DeviceReport]:
    """Return a report for each device in the rows, sorted by SKU and then slowest first."""
    devices = rows.dropna(subset=_UUID).drop_duplicates(_UUID, keep="last").set_index(_UUID)
    rows = rows.assign(software=software_digests(rows))
    failing, passing = rows[rows["status"].isin(FAILING)], rows[rows["status"] == Status.PASS]
    own_failures = _own_failures(failing, passing)
    sustained = passing["load"] == SUSTAINED
    by_case = _offsets(passing, _CASE_KEY, "time_us")
    by_burst = _offsets(passing[~sustained], _CASE_KEY, "time_us") if sustained.any() else by_case
    slow_under_load = _slow_under_load(passing[sustained], criteria)
    by_calibration = pd.concat(
        [_offsets(passing, _CALIBRATION_KEY, column)["median"] for column in CALIBRATIONS], axis=1
    )
    devices = devices.assign(
        cases=by_case["size"],
        case_offset=by_case["median"],
        calibration_offset=by_calibration.max(axis=1),
    )
    burst_offsets = by_burst["median"][by_burst["size"] >= _MIN_SHARED_CASES].reindex(devices.index)
    devices["offset"] = burst_offsets.fillna(devices["calibration_offset"])
    loaded = rows[rows["load"] == SUSTAINED]
    slowest_first = devices.sort_values(["offset", "case_offset"], ascending=False)
    minority_bits, reports = _minority_bits(passing), []
    for sku, group in slowest_first.groupby("device_name"):
        limit = _max_healthy_offset(
            group["offset"].dropna(), group["device_kind"].iloc[0], criteria
        )
        reports += [
            DeviceReport(
                str(sku),
                str(uuid),
                device["host"],
                0 if pd.isna(device["cases"]) else int(device["cases"]),
                _ratio(device["case_offset"]),
                _ratio(device["calibration_offset"]),
                bool(device["offset"] > limit) or uuid in slow_under_load,
                sorted(set(minority_bits["case_id"][minority_bits[_UUID] == str(uuid)])),
                sorted(set(own_failures["case_id"][own_failures[_UUID] == str(uuid)])),
                throttled_by=_faulty_throttling(loaded[loaded[_UUID] == str(uuid)]),
            )
            for uuid, device in group.iterrows()
        ]
    return reports


def survey_burn_in(rows: pd.DataFrame, run: Manifest) -> list[DeviceReport]:
    """Compare the devices in the cases that put every one of them under sustained load.

    `rows` are the run's, with their `suite` and the `FLEET_COLUMNS`.
    """
    is_screened = rows["suite"].isin(run.screened_suites)
    rows = rows[is_screened & (rows["load"] == SUSTAINED) & rows[_UUID].notna()]
    if rows.empty or not run.settings.time:
        return []
    # A device that passed no case must not count as healthy, even if its peers failed too.
    passed = set(rows.loc[rows["status"] == Status.PASS, _UUID])
    reports = survey_fleet(rows[list(FLEET_COLUMNS)], run.criteria)
    return [each for each in reports if each.remarks or each.uuid in passed]


def _slow_under_load(rows: pd.DataFrame, criteria: Criteria) -> set[str]:
    """Return the devices that are slow in any one case, as each case stresses other units."""
    least, slow = np.log1p(2 * max(criteria.card_offset, _SUSTAINED_OFFSET)), set[str]()
    for _, of_case in rows.groupby(_CASE_KEY):
        offsets = _offsets(of_case, _CASE_KEY, "time_us")["median"]
        limit = max(least, _max_healthy_offset(offsets, of_case["device_kind"].iloc[0], criteria))
        slow.update(offsets.index[offsets > limit])
    return slow


def _faulty_throttling(rows: pd.DataFrame) -> list[str]:
    reasons = ",".join(rows["throttle_reasons"].dropna())
    return sorted(set(re.findall(_FAULTY_THROTTLING, reasons)))


def _own_failures(failing: pd.DataFrame, passing: pd.DataFrame) -> pd.DataFrame:
    """Return the failing rows whose case passed on another device, in a retry or in another row."""
    retried = failing[failing["recurrence"].isin([Recurrence.THIS_CARD, Recurrence.FLAKY_OR_CARD])]
    passes = passing[[*_CASE_KEY, _UUID]].drop_duplicates()
    matched = failing.merge(passes, on=_CASE_KEY, suffixes=("", "_ok"))
    return pd.concat([retried, matched[matched[_UUID] != matched[f"{_UUID}_ok"]]])


def _offsets(rows: pd.DataFrame, key: Sequence[str], column: str) -> pd.DataFrame:
    """Return each device's offset: the log ratio of its `column` to the median of its peers.

    Peers are the devices that have rows with the same `key`. The result has the `median` offset
    over all keys that have peers, and the number of those keys as `size`.
    """
    log_times = pd.Series(np.log(rows.groupby([*key, _UUID])[column].median().dropna()))
    peers = log_times.groupby(list(key))
    count = peers.transform("size")
    # The median of two devices is halfway between them, so their offsets are doubled.
    offsets = (log_times - peers.transform("median")) * np.where(count == 2, 2, 1)
    return pd.DataFrame(offsets[count > 1].groupby(_UUID).agg(["median", "size"]))


def _max_healthy_offset(offsets: "pd.Series[float]", device_kind: str, criteria: Criteria) -> float:
    """Return the offset above which a device is slow, given the offsets of its SKU's devices."""
    if len(offsets) < _MIN_DEVICES:
        healthy = np.log1p(2 * criteria.card_offset)
    else:
        spread = (offsets - offsets.median()).abs().median() / _MEDIAN_DEVIATION
        healthy = max(np.log1p(criteria.card_offset), _OUTLIER_DEVIATIONS * spread)
    return float(max(healthy, _OUTLIER_DEVIATIONS * DEVICE_NOISE[device_kind].run))


def _minority_bits(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows whose output bits are not those of the majority of devices.

    If there is no majority, for example between two devices, every device's row is returned.
    """
    key = [*_CASE_KEY, "seed"]
    digests = rows[[*key, _UUID, "digest"]].dropna().drop_duplicates()
    devices = digests.groupby(key)[_UUID].transform("nunique")
    agreeing = digests.groupby([*key, "digest"])[_UUID].transform("size")
    return digests[2 * agreeing <= devices]


def _ratio(offset: float) -> float | None:
    return None if pd.isna(offset) else float(np.exp(offset))
