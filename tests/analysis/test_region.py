"""Tests the descriptions of sets of cases, on the cases of the nightly job."""

from importlib.resources import files

import pandas as pd
import pytest

from farm.analysis.region import Region
from farm.model.run.plan import case_columns
from farm.workflows.plan import plan_job


@pytest.fixture(scope="module")
def cases():
    plan = plan_job(files("jobs") / "nightly.toml", kind="gpu")[1]
    return pd.DataFrame(map(case_columns, plan.entries))


@pytest.mark.parametrize(
    "query, description",
    [
        ("probe == 'none'", ""),
        ("m == 256", "m = 256"),
        ("m == 256 or index == m.idxmin()", "mostly m = 256"),
        ("compute == 'tf32' and m > 1 and n > 1", "compute = tf32"),
        ("dtype == 'f16' and k >= 4096", "f16, k ≥ 4096"),
        ("dtype == 'bf16' and transpose == 'TN' and m <= 64", "bf16, TN, m ≤ 64"),
    ],
)
def test_a_description_names_only_the_axes_that_matter(cases, query, description):
    assert Region(cases).describe(cases.query(query).index) == description


def test_a_few_cases_with_one_cause_are_not_described_by_coincidences(cases):
    region, tf32 = Region(cases), cases[cases["compute"] == "tf32"]
    found = [region.describe(tf32.sample(8, random_state=seed).index) for seed in range(50)]
    assert found.count("compute = tf32") >= 45
    found = [region.describe(cases.sample(8, random_state=seed).index) for seed in range(50)]
    assert found.count("") >= 45
