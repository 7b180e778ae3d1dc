"""Tests drawing random cases, shrinking them, and writing them as a job."""

from collections import Counter
from pathlib import Path

import pytest

from farm import backends
from farm.backends.cublas import Cublas
from farm.backends.cublaslt import CublasLt
from farm.measure.dispatch import supported_axes
from farm.model.case import Case
from farm.model.number_formats import TYPE_COMBINATIONS
from farm.model.scaling import SCALINGS
from farm.spec.fuzzing.random_cases import CaseGenerator
from farm.spec.fuzzing.shrinking import shrink
from farm.spec.job import read_job
from farm.spec.planning.planner import make_plan
from farm.spec.planning.single_case import axes_of, case_of
from farm.spec.writing.job_text import WrittenSuite, job_text, variant_table

SUPPORTED_AXES = {"cublas": supported_axes(Cublas), "cublaslt": supported_axes(CublasLt)}


def drawn(seed, count, kernel_of=None, supported=SUPPORTED_AXES):
    draws, cases = CaseGenerator(seed, "gpu", {}, supported), []
    for _ in range(count):
        cases.append((draw := draws.draw()).case)
        if kernel_of:
            draws.record_kernels(draw, [kernel_of(draw.case)])
    return cases


@pytest.fixture(scope="module")
def cases():
    return drawn("1", 3000, supported=SUPPORTED_AXES | {"blas": frozenset(Case._fields)})


def test_no_pointer_array_is_drawn_on_which_cublas_could_fault(cases):
    arrays = [case for case in cases if case.batch_mode == "pointers"]
    offsets = {getattr(case, f"offset_{name}") for case in arrays for name in "abc"}
    assert len(offsets) > 1 and all(each % 16 == 0 for each in offsets)


def test_a_seed_fixes_the_cases():
    assert drawn("1", 50) == drawn("1", 50) != drawn("2", 50)


def test_draws_reach_every_type_axis_decade_and_alignment(cases):
    assert {case[1:4] for case in cases} == TYPE_COMBINATIONS
    varied = {axis for case in cases for axis in case.departures()}
    assert CublasLt.axes - varied <= {"stride_c", "init"}
    assert varied >= {"ragged", "group_layout", "group_sizes", "routing", "fast_accum", "c_input"}
    assert {case.scaling for case in cases} == {"tensor", *SCALINGS}
    for size in "mnk":
        assert {len(str(getattr(case, size))) for case in cases} >= {1, 2, 3, 4, 5, 6}
    assert {case.lda % 8 for case in cases if case.dtype == "f16"} == set(range(8))
    assert any(case.k > 100_000 and max(case.m, case.n) < 20 for case in cases)


def test_draws_concentrate_where_new_kernels_appear(cases):
    guided = drawn("1", 1500, lambda case: case.shape if case.dtype == "f64" else "one kernel")
    plain, steered = (
        Counter(case.dtype for case in each)["f64"] for each in (cases[:1500], guided)
    )
    assert steered > 3 * plain


def test_drawn_cases_survive_a_round_trip_through_a_job_file(cases):
    some = list(dict.fromkeys(cases[:300]))
    tables = ({"name": f"s{n}", **variant_table(c), "shape": c.shape} for n, c in enumerate(some))
    text = job_text(["a comment\nover two lines"], {}, map(WrittenSuite, tables))
    job = read_job(Path("found.toml"), backends.catalog(), text)
    assert [entry.case for entry in make_plan(job, "gpu").entries] == some
    assert [case_of(axes_of(case)) for case in some] == some


def test_shrinking_keeps_only_what_the_fault_needs():
    axes = {"backend": "cublas", "dtype": "f16", "m": 900, "n": 77, "k": 70_024, "batch": 9}
    case = case_of(axes | {"transpose": "NT", "beta": 4.0, "lda": 1000, "offset_b": 8})

    def fails(case):
        return case.dtype == "f16" and case.k > 5000 and case.k % 64 == 8 and case.m >= 20

    assert shrink(case, fails).name == "f16-NN-20x1x5064-cublas"
