"""Tests the key `after` of a suite."""

from pathlib import Path

import pytest

from farm import backends
from farm.model.errors import UserError
from farm.spec.job import read_job
from farm.spec.planning.planner import make_plan
from farm.spec.writing.job_text import WrittenSuite, job_text, variant_table
from tests.support.benches import make_case


def only_case(text):
    (entry,) = make_plan(read_job(Path("job.toml"), backends.catalog(), text), "cpu").entries
    return entry.case


def case_after(calls):
    return only_case(f'[[suite]]\nname = "s"\nshape = "4x5x6"\nafter = {calls}')


def test_earlier_calls_are_read_like_suites_and_can_be_written_again():
    grouped = '{ kind = "grouped", groups = 2, m = 4, n = 4, k = 4 }'
    case = case_after(f'[{{ dtype = "FP16", shape = "1x2x3", pad = 1 }}, {grouped}]')
    first, second = case.earlier_calls
    assert first == make_case((1, 2, 3), "f16", pad=1) and second.sizes_of_groups == (2, 2)
    table = {"name": "s", **variant_table(case), "shape": case.shape}
    assert only_case(job_text([], {}, [WrittenSuite(table)])) == case


@pytest.mark.parametrize(
    "calls, words",
    [
        ('"8x8x8"', "write a list of calls"),
        ("[]", "write a list of calls"),
        ('[{ shape = "1x1x1" }, { dtype = "f16" }]', "call 2: shape is missing"),
        ('[{ shape = "1x1x1", dtype = "f17" }]', "call 1: dtype: unknown"),
        ('[{ shape = ["1x1x1", "2x2x2"] }]', "one value for each key"),
        ('[{ shape = "9x9x9", lda = 2 }]', "lda is shorter"),
        ('[{ shape = "1x1x1", backend = "cublas" }]', 'cannot have the key "backend"'),
    ],
)
def test_an_invalid_call_is_refused_with_its_number(calls, words):
    with pytest.raises(UserError, match=words):
        case_after(calls)
