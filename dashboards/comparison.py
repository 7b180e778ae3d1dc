"""The data of a comparison's page."""

from typing import Any

import pandas as pd

from dashboards.links import pair_key
from dashboards.markup import brief
from dashboards.packing import pack
from farm.analysis.compare.speed import CONFIDENCE
from farm.analysis.derived_columns import type_names
from farm.analysis.overview.review import ReviewedComparison

__all__ = ["comparison_data"]

_AS_THEY_ARE = [
    *("case_id", "name", "suite", "transpose", "m", "n", "k", "batch", "run_id", "environment"),
    *("base_us", "candidate_us", "ratio", "low", "high", "host_ratio", "threshold", "gates"),
]


def comparison_data(pair: ReviewedComparison) -> dict[str, Any]:
    found = pair.comparison
    cases = found.cases
    # A case's flags are worst first, and the first that gates says most.
    flags = found.flags.sort_values("gates", ascending=False, kind="stable")
    first = flags.drop_duplicates("pair").set_index("pair")
    table = cases[_AS_THEY_ARE].assign(
        sku=cases["device_name"],
        card=cases["timed_on"].fillna(cases["device_uuid"]),
        types=type_names(cases),
        verdict=found.outcomes,
        flag=first["flag"],
        cause=first["cause"].map(brief, na_action="ignore"),
        known_issue=first["known_issue"],
    )
    keys = pd.MultiIndex.from_frame(cases[["device_name", "case_id"]])
    return {
        "key": pair_key(pair),
        "confidence": CONFIDENCE,
        "cases": pack(table),
        "findings": [
            keys.isin([(each.sku, case) for case in each.case_ids]).nonzero()[0].tolist()
            for each in found.findings
        ],
    }
