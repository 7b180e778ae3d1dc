"""These tests fail when a new axis or kind is missing from a place that needs it."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

import farm
from farm.analysis.compare.across import check_axis
from farm.model.axes import AXES, LEADING_DIMENSIONS, SHORTHANDS, SIZES, Effect
from farm.model.backend import PLACEMENT_AXES, SCALAR_AXES, STRIDE_AXES
from farm.model.case import Case, sequence_text, tight_dimensions
from farm.model.kinds import KINDS
from farm.spec.tables.suite import AxesTable
from farm.store.location import Store
from farm.store.reader import read_plan
from farm.workflows.results import load_results
from tests.support.benches import make_case
from tests.support.comparisons import add_run, compared, result

OTHER_TEXT = {"backend": "cupy", "transpose": "NT", "layout": "row", "kind": "sparse"}
OTHER_TEXT |= {"group_sizes": "1,2", "routing": "even", "epilogue": "bias", "scaling": "row"}
OTHER_TEXT["after"] = sequence_text([make_case()])


def with_axes(base, **axes):
    return replace(base, entry=base.entry._replace(case=base.entry.case._replace(**axes)))


def changed(base, axis):
    """Return the result with another value of one axis."""
    value = getattr(base.entry.case, axis.name)
    if isinstance(value, bool):
        return with_axes(base, **{axis.name: not value})
    other = OTHER_TEXT.get(axis.name, "f16") if isinstance(value, str) else value + 1
    return with_axes(base, **{axis.name: other})


def test_the_table_has_one_row_for_each_field_of_a_case():
    assert sorted(axis.name for axis in AXES) == sorted(Case._fields)


def test_a_job_can_set_every_axis_in_some_kind():
    keys = {axis.set_by or axis.name for axis in AXES} | SHORTHANDS.keys()
    assert keys == AxesTable.model_fields.keys()
    assert keys | {"passes"} == set().union(*(kind.job_keys for kind in KINDS.values()))


def test_every_axis_is_in_the_id_and_in_the_store(tmp_path):
    results = [result(), *(changed(result(), axis) for axis in AXES)]
    cases = {each.entry.case.id: each.entry.case for each in results}
    assert len(cases) == len(Case._fields) + 1
    run_id = add_run(tmp_path, results)
    columns = ["case_id", *Case._fields]
    for rows in load_results(store=tmp_path), read_plan(Store(tmp_path), run_id, columns):
        stored = {row[0]: Case(*row[1:]) for row in rows[columns].itertuples(index=False)}
        assert stored == cases


def test_cases_that_differ_in_any_axis_are_not_paired(tmp_path):
    others = [changed(result(), axis) for axis in AXES]
    found = compared(tmp_path, [result()], [result(), *others])
    assert found.cases["verdict"].value_counts().to_dict() == {"new": len(AXES), "same": 1}


# Two loads are never compared. test_sustained.py checks that.
@pytest.mark.parametrize("axis", [x for x in AXES if x.name != "load"], ids=lambda axis: axis.name)
def test_across_an_axis_bits_are_compared_only_if_the_correct_result_is_equal(axis, tmp_path):
    check_axis(axis.name)
    other = changed(result(), axis)
    if axis.name in (*SIZES, "transpose", "layout"):
        # Cases are paired by their padding, so the leading dimensions must stay minimal.
        case = other.entry.case
        tight = tight_dimensions(case.m, case.n, case.k, case.transpose, case.layout)
        other = with_axes(other, **dict(zip(LEADING_DIMENSIONS, tight, strict=True)))
    if axis.name == "dtype":
        other = with_axes(other, out_dtype="f16")
    (pair,) = compared(tmp_path, [result()], [other], {"across": axis.name}).cases.itertuples()
    assert pair.both_pass
    assert pair.bits_compared == (axis.effect is not Effect.RESULT)


def test_the_released_sets_of_axes_do_not_grow():
    """A backend that lists one of them would claim a new axis that it does not implement."""
    leading, offsets = {"lda", "ldb", "ldc"}, {"offset_a", "offset_b", "offset_c"}
    assert {"transpose", "layout", *leading, *offsets} == PLACEMENT_AXES
    assert {"alpha", "beta", "alpha_imag", "beta_imag"} == SCALAR_AXES
    assert {"stride_a", "stride_b", "stride_c", "gap"} == STRIDE_AXES


def test_no_module_compares_a_kind_with_a_string():
    root = Path(farm.__file__).parents[1]
    found = [
        f"{path}:{node.lineno}"
        for path in [*root.glob("farm/**/*.py"), *root.glob("dashboards/*.py")]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        and "kind" in ast.unparse(node)
        and any(isinstance(each, ast.Constant) and each.value in KINDS for each in ast.walk(node))
    ]
    assert not found
