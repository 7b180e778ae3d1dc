"""Tests expanding suites into cases: products, masks, filters, duplicates and limits."""

import pytest

from farm.model.errors import UserError
from farm.spec.planning import cartesian_product
from farm.spec.values import mask


def cases(plan):
    return [entry.case for entry in plan.entries]


def shapes(plan):
    return [case.shape for case in cases(plan)]


def test_a_suite_is_the_product_of_its_axes_without_the_invalid_combinations(plan):
    found = plan("""
        dtype = ["f32", "f16", "bf16"]
        compute = ["f32", "f16", "tf32"]
        transpose = ["NN", "NT", "TN", "TT"]
        shape = [[16, 32, 64], "1041x2047x9999"]
        beta = [0.0, 0.5]
        pad = [0, 3]
    """)
    (suite,) = found.suites
    assert (suite.written, suite.kept, suite.dropped.total()) == (9 * 32, 5 * 32, 4 * 32)
    assert suite.dropped["no GEMM takes bf16 to bf16 with tf32 compute"] == 32
    assert len({case.id for case in cases(found)}) == 160


def test_usual_spellings_and_spelled_out_defaults_are_the_same_case(plan):
    (plain,) = cases(plan('dtype = "f16"\ntranspose = "NT"\nshape = "1x2x3"'))
    found = plan("""
        dtype = ["fp16", "Float16", " HALF "]
        out_dtype = "half"
        compute = "FP32"
        transpose = "nt"
        layout = "Column-Major"
        shape = [[1, 2.0, 3], "1 X 2 X 3", "1×2×3", "1, 2, 3"]
        alpha = 1
        beta = [0, -0.0]
        lda = 1
        workspace = ["32 MiB", 33554432]
        backend = "cuBLAS"
    """)
    assert [case.id for case in cases(found)] == [plain.id]
    assert found.suites[0].dropped == {'already in suite "dense"': 47}


def test_ranges_include_their_stop_and_k_varies_fastest(plan):
    found = plan(
        "m = {start = 64, stop = 256, times = 2}\nn = 1\nk = [7, {start=1, stop=6, step=4}]"
    )
    assert shapes(found) == [f"{m}x1x{k}" for m in (64, 128, 256) for k in (7, 1, 5)]


@pytest.mark.parametrize(
    "layout, transpose, expected",
    [
        ("col", "NN", (2, 5, 2)),
        ("col", "TT", (5, 3, 2)),
        ("row", "NN", (5, 3, 3)),
        ("row", "TN", (2, 3, 3)),
    ],
)
def test_pad_is_added_to_each_leading_dimension(plan, layout, transpose, expected):
    (case,) = cases(
        plan(f'shape = [2, 3, 5]\nlayout="{layout}"\ntranspose="{transpose}"\npad = 10')
    )
    assert (case.lda - 10, case.ldb - 10, case.ldc - 10) == expected


def test_short_leading_dimensions_and_scalars_beyond_f16_drop_out(plan):
    found = plan('dtype = "f16"\nshape = [8, 8, 8]\nlda = [7, 8]\nalpha = [1, 1e5]')
    assert found.suites[0].dropped == {
        "lda is shorter than the matrix": 2,
        "alpha is outside the range of f16": 1,
    }


def test_an_exclude_rule_drops_the_cases_that_match_all_its_keys(plan):
    found = plan("""
        dtype = ["f32", "f16"]
        m = [1, 2, 3]
        n = 4
        k = 4
        pad = [0, 1]
        exclude = [{ dtype = "half", m = { start = 2, stop = 999 } }, { shape = "1x4x4", pad = 1 }]
    """)
    assert found.suites[0].dropped == {"exclude rule 1": 4, "exclude rule 2": 2}
    assert [(case.m, case.lda) for case in cases(found) if case.dtype == "f16"] == [(1, 1)]


@pytest.mark.parametrize("text, value", [("10", 10), ("0xA", 10), ("012", 10), ("0", 0)])
def test_masks_are_written_as_in_c(text, value):
    assert mask(text) == value


@pytest.mark.parametrize("text", ["", "08", "-1", "0x", "0o", "1.0", "ff", "9" * 5000])
def test_other_masks_are_refused(text):
    with pytest.raises(ValueError):
        mask(text)


def test_a_mask_counts_shapes_as_written_before_exclusions_and_duplicates(plan):
    lines = 'shape = ["1x1x1", "1x1x1", "2x2x2", "3x3x3"]\nexclude = { m = 1 }'
    assert shapes(plan(lines, param_mask=0b0101)) == ["2x2x2"]
    assert shapes(plan("m = [1, 2]\nn = [3, 4]\nk = [5, 6]", param_mask=0x12)) == ["1x3x6", "2x3x5"]


def test_the_command_lines_mask_replaces_the_suites(plan):
    lines = 'shape = ["1x1x1", "2x2x2"]\nparam_mask = 0x2\n[[suite]]\nname = "b"\nshape = "3x3x3"'
    assert shapes(plan(lines)) == ["2x2x2", "3x3x3"]
    assert shapes(plan(lines, param_mask=1)) == ["1x1x1", "3x3x3"]
    assert shapes(plan(lines, param_mask=2)) == ["2x2x2"]


def test_more_than_64_shapes_work_with_and_without_a_mask(plan):
    lines = "m = {start = 1, stop = 200}\nn = 1\nk = 1"
    assert len(plan(lines).entries) == 200
    assert shapes(plan(lines, param_mask=1 << 150 | 1 << 900)) == ["151x1x1"]


@pytest.mark.parametrize("nothing", [0, 0b100])
def test_a_mask_that_keeps_nothing_is_refused(plan, nothing):
    with pytest.raises(UserError, match="keeps nothing"):
        plan('shape = ["1x1x1", "2x2x2"]', param_mask=nothing)
    with pytest.raises(UserError, match=r'suite "dense": param_mask: .* keeps none'):
        plan(f'shape = ["1x1x1", "2x2x2"]\nparam_mask = {nothing}')


@pytest.mark.parametrize(
    "keywords, count",
    [("bf16", 2), ("dense/F16", 2), ("bf16 and not tn", 1), ("f32 TN or bf16", 3), ("f32*8x8", 2)],
)
def test_keywords_filter_by_suite_and_name(plan, keywords, count):
    lines = 'dtype = ["f32", "f16", "bf16"]\ntranspose = ["NN", "TN"]\nshape = "8x8x8"'
    assert len(plan(lines, keywords=keywords).entries) == count


@pytest.mark.parametrize("keywords", ["f64", "", "f32 or", "not", "(f32)"])
def test_keywords_that_match_nothing_or_are_malformed_are_refused(plan, keywords):
    with pytest.raises(UserError, match="-k"):
        plan('shape = "8x8x8"', keywords=keywords)


def test_a_cpu_skips_cases_that_need_a_gpu_unless_another_suite_can_run_them(plan):
    lines = """
        needs_gpu = true
        shape = ["1x1x1", "2x2x2"]
        [[suite]]
        name = "anywhere"
        backend = ["blas", "cublas"]
        shape = "1x1x1"
    """
    found = plan(lines, kind="cpu")
    assert [(e.suite, e.case.name) for e in found.entries] == [("anywhere", "f32-NN-1x1x1-blas")]
    assert {e.case.name for e, _ in found.skipped} == {"f32-NN-2x2x2-blas", "f32-NN-1x1x1-cublas"}
    assert not plan(lines).skipped


def test_a_job_past_the_limit_is_refused_before_any_case_is_built(plan, monkeypatch):
    monkeypatch.delattr(cartesian_product, "Case")
    huge = "".join(
        f"{axis} = {{start = 1, stop = 2147483647}}\n" for axis in ("m", "n", "k", "pad")
    )
    for lines in (huge, "m = {start = 1, stop = 5000001}\nn = 1\nk = 1"):
        with pytest.raises(UserError, match='above the limit of 5,000,000; suite "dense"'):
            plan(lines)
