"""Which case of the baseline each case of the candidate is held against."""

from dataclasses import dataclass

import pandas as pd

from farm.analysis.axes import SHORTHANDS, with_pads
from farm.analysis.sides import CALIBRATIONS, MODE, PROBLEM, Side
from farm.model.case import Case
from farm.model.errors import UserError
from farm.model.formats import USUAL_COMPUTE
from farm.model.result import FAILING, Status
from farm.model.spelling import listed, unknown

__all__ = ["Pairs", "check_axis", "pair_up"]

_PADS = dict(zip(("lda", "ldb", "ldc"), SHORTHANDS["pad"], strict=True))

# The columns that each axis sets. A leading dimension goes by its padding, because a transpose
# or a size changes the dimension and not the padding.
_AXES = {axis: [_PADS.get(axis, axis)] for axis in Case._fields} | SHORTHANDS

# When several runs hold a case, the highest speaks for it: no pass hides a failure.
_RANKS = {Status.PASS: 4, Status.UNSUPPORTED: 8, **dict.fromkeys(FAILING, 12)}

# A case that only the baseline has is still named and placed.
_IDENTITY = [*MODE, "device_kind", "case_id", "name", "suite", "weight", *Case._fields]

_OF_BASE = [
    *("own", "case_id", *PROBLEM, "status", "failed_check", "message", "timed"),
    *("frobenius_error", "digest", "kernel", "grid", "sm_clock_mhz", *CALIBRATIONS, "device_uuid"),
]


@dataclass(frozen=True)
class Pairs:
    cases: pd.DataFrame
    """The candidate's columns, some of the baseline's with `base_` before them, and `same_card`."""
    setups: pd.DataFrame
    """The evidence: `pair`, `side` (0 is the baseline), `run`, `visit`, `number` and the times."""
    notes: list[str]


def check_axis(axis: str) -> None:
    if axis not in _AXES:
        raise UserError(f"--across: {unknown('axis', axis, _AXES)}")


def pair_up(base: Side, candidate: Side, across: str | None = None) -> Pairs:
    sides = [_placed(side) for side in (base, candidate)]
    notes = []
    if across:
        sides, note = _split_across(sides[0], sides[1], across)
        notes.append(note)
    sides = _numbered(sides, "match" if across else "case_id")
    old, new = (_one_row_a_case(rows).reset_index(drop=True) for rows in sides)
    partners = pd.Index(old["match"]).get_indexer(pd.Index(new["match"]))
    cases = new.join(old[_OF_BASE].reindex(partners).set_axis(new.index).add_prefix("base_"))
    if len(lone := old[~old.index.isin(partners)]):
        lone = lone[_IDENTITY].join(lone[_OF_BASE].add_prefix("base_"))
        cases = pd.concat([cases, lone], ignore_index=True)
    setups, cases["same_card"] = _evidence(cases, sides, [base.setups, candidate.setups])
    if across:
        # Two cases of one run were not measured in turns, and count as of two runs.
        setups["run"] = 2 * setups["run"] + setups["side"]
    return Pairs(cases, setups, notes)


def _placed(side: Side) -> pd.DataFrame:
    """A skipped case has no device, and is counted with its run's."""
    rows = side.rows
    first = side.stacks.drop_duplicates("run_id").set_index("run_id")
    for column, nothing in (("device_name", "no device"), ("method_version", 0)):
        if rows[column].hasnans:
            filled = rows[column].fillna(rows["run_id"].map(first[column].dropna()))
            rows = rows.assign(**{column: filled.fillna(nothing)})
    return rows


def _split_across(
    old: pd.DataFrame, new: pd.DataFrame, axis: str
) -> tuple[list[pd.DataFrame], str]:
    """The baseline keeps its first value of the axis, and the candidate all its others."""
    old, new = with_pads(old), with_pads(new)
    columns = _AXES[axis]
    chosen = old[columns].iloc[0]
    old = old[(old[columns] == chosen).all(axis=1)]
    new = new[(new[columns] != chosen).any(axis=1)]
    value = listed(dict.fromkeys(chosen))
    if new.empty:
        raise UserError(f"--across {axis}: both sides have only the value {value}")
    both = pd.concat([old, new])
    if axis == "dtype":
        # These follow the data type, unless they were set.
        both["out_dtype"] = both["out_dtype"].mask(both["out_dtype"] == both["dtype"], "")
        usual = both["dtype"].map(USUAL_COMPUTE)
        both["compute"] = both["compute"].mask(both["compute"] == usual, "")
    others = [_AXES[each][0] for each in Case._fields if _AXES[each][0] not in columns]
    match = both.groupby(others).ngroup().to_numpy()
    sides = [old.assign(match=match[: len(old)]), new.assign(match=match[len(old) :])]
    return sides, f"Across {axis}: the baseline is the cases where it is {value}."


def _numbered(sides: list[pd.DataFrame], partner: str) -> list[pd.DataFrame]:
    """Adds a number for each case, `own`, and one that partners share, `match`."""
    both = pd.concat(rows[list({*MODE, "case_id", partner})] for rows in sides)
    own = both.groupby([*MODE, "case_id"], sort=False).ngroup().to_numpy()
    match = own if partner == "case_id" else both.groupby([*MODE, partner]).ngroup().to_numpy()
    parts = slice(len(sides[0])), slice(len(sides[0]), None)
    return [
        rows.assign(own=own[part], match=match[part])
        for rows, part in zip(sides, parts, strict=True)
    ]


def _one_row_a_case(rows: pd.DataFrame) -> pd.DataFrame:
    if rows["own"].is_unique:
        return rows
    rank = rows["status"].map(_RANKS).fillna(0) + 2 * rows["verified"] + rows["timed"]
    speaking = rows.loc[rank.sort_values(kind="stable").index]
    return speaking.drop_duplicates("own", keep="last").sort_index()


def _evidence(
    cases: pd.DataFrame, sides: list[pd.DataFrame], setups: list[pd.DataFrame]
) -> tuple[pd.DataFrame, "pd.Series[bool]"]:
    """The set-ups that count, and whether each pair's all come from one card."""
    passes = (cases["base_status"] == Status.PASS) & (cases["status"] == Status.PASS)
    passed = cases.loc[passes, ["base_own", "own"]]
    timed = pd.concat(
        rows.loc[rows["timed"], ["own", "run_id", "device_uuid"]]
        .reset_index(names="row")
        .merge(pd.DataFrame({"own": passed[own].astype(int), "pair": passed.index}), on="own")
        .assign(side=side)
        for side, (rows, own) in enumerate(zip(sides, ("base_own", "own"), strict=True))
    ).reset_index(drop=True)
    timed["run"] = pd.factorize(timed["run_id"])[0]
    timed["card"] = pd.factorize(timed["device_uuid"])[0]
    # Where a card has measured both sides, the newest such card alone is heard.
    on_both = timed.groupby(["pair", "card"])["side"].transform("nunique") == 2
    shared = timed[on_both].groupby("pair")["card"].last()
    wanted = timed["pair"].map(shared)
    timed = timed[wanted.isna() | (timed["card"] == wanted)]
    found, on_trial = [], timed["run"][timed["side"] == 1].unique()
    for side, all_setups in enumerate(setups):
        rows = timed.loc[timed["side"] == side, ["row", "pair", "side", "run", "card"]]
        # The first visit made a case a suspect, and so would bias its trial. What made it one in
        # an earlier run has no bearing on this comparison.
        later = all_setups["visit"] > 0
        tried = rows["row"][rows["run"].isin(on_trial) & rows["row"].isin(all_setups["row"][later])]
        found.append(all_setups[later | ~all_setups["row"].isin(tried)].merge(rows, on="row"))
    same_card = pd.Series(cases.index.isin(shared.index), cases.index)
    return pd.concat(found, ignore_index=True), same_card
