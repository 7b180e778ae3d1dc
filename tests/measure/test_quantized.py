"""Tests block scales, 4-bit types, groups, second outputs and the invariance check on the CPU."""

import json
from dataclasses import replace

import numpy as np
import pytest

from farm.backends._arrays import array_of
from farm.backends._nvidia.lt_scales import narrow_scales, tiled
from farm.backends.cublas import _check_groups
from farm.devices.cpu import Cpu
from farm.measure.dispatch import serve
from farm.measure.oracle.exact import plan_exact
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.errors import LibraryError, Unsupported, UserError
from farm.model.matrix import Role
from farm.model.memory.arrays import arranged, host_buffers, numpy_type
from farm.model.memory.layout import place
from farm.model.number_formats import FORMATS
from farm.model.protocol.messages import Dump
from farm.reports.wrong_elements import element_table
from farm.repro.program import check_reproducible
from tests.support.benches import measure
from tests.support.quantized import (
    BLOCK,
    GROUPED,
    OTHERS,
    PLANTED,
    SCALED,
    check_planted,
    grouped,
    linear,
    own_bench,
)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return own_bench(Cpu(), tmp_path_factory.mktemp("bundle"))


def tampered(bench, after):
    """Return the bench, with `after(case, operands)` at the end of each of its calls."""

    class Tampered(type(bench.backend)):
        def __init__(self):
            vars(self).update(vars(bench.backend))

        def bind(self, case, operands):
            call = super().bind(case, operands)
            return replace(call, finish=lambda: (call.finish(), after(case, operands)))

    return replace(bench, backend=Tampered())


def values(operands, role=None):
    x = operands.extra(role) if role else operands.c
    return array_of(np, x, x.batch)


@pytest.mark.parametrize("case", [*SCALED, *GROUPED, *OTHERS], ids=lambda case: case.name)
def test_openblas_passes(openblas, case):
    reply = measure(openblas, case)
    assert reply.failure is None and reply.replicate.time_us > 0
    assert reply.verification.exact_coverage == 1


@pytest.mark.parametrize("case", [*SCALED, *GROUPED], ids=lambda case: case.name)
def test_an_own_kernel_that_follows_the_manual_passes(kernel, case):
    assert measure(kernel, case).failure is None


def test_a_weight_only_kernel_may_round_its_scaled_weights(kernel, monkeypatch):
    monkeypatch.setattr("quantized_kernel.ROUNDS_WEIGHTS", True)
    reply = measure(kernel, linear(dtype="f16", b_dtype="i8", out_dtype="f32"))
    errors = reply.verification.accuracy
    assert reply.failure is None and errors.frobenius_error > errors.frobenius_error_bound / 5


@pytest.mark.parametrize(("fault", "case", "check", "text"), PLANTED)
def test_a_planted_fault_is_caught_and_named(kernel, monkeypatch, fault, case, check, text):
    check_planted(kernel, monkeypatch, fault, case, check, text)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (grouped(dtype="f32", group_layout="padded"), "cannot set group_layout"),
        (linear(dtype="e4m3", fast_accum=True), "cannot set fast_accum"),
    ],
)
def test_an_own_kernel_gets_no_axis_that_it_has_no_parameter_for(kernel, case, reason):
    failure = measure(kernel, case).failure
    assert failure.status == "unsupported" and reason in failure.message


@pytest.mark.parametrize(
    ("dtype", "scaling", "stored_as"),
    [("e4m3", "block_1d", "f32"), ("e2m1", "nv", "e4m3"), ("e2m1", "mx", None)],
)
def test_scales_differ_from_their_neighbors_and_use_their_format(
    openblas, dtype, scaling, stored_as
):
    case = linear("40x30x1024", dtype=dtype, scaling=scaling)
    operands = openblas.place(case)

    def scales_in(contents):
        contents.write(openblas.device, operands)
        (found,) = values(operands, Role.SCALE_A).copy()
        assert np.diff(found, axis=0).all() and np.diff(found, axis=1).all()
        return found

    assert set(scales_in(plan_exact(case, "cpu").contents(0, 0)).flat) == {1, 2, 4}
    realistic = scales_in(accuracy_contents(0, case))
    assert (np.log2(realistic) % 1 != 0).any() == bool(stored_as)
    narrow = realistic.astype(numpy_type(FORMATS[stored_as or "f32"]))
    assert (narrow.astype("f4") == realistic).all()
    if dtype == "e2m1":
        assert len(set(arranged(operands.b, host_buffers(operands.b)).view("u1").flat)) == 16


@pytest.mark.parametrize("layout", ["padded", "masked"])
def test_rows_in_no_group_may_get_any_values_but_a_groups_last_row_may_not(openblas, layout):
    case, random = grouped("7,0,3", dtype="f32", group_layout=layout), np.random.default_rng(1)

    def scribble_on(row):
        def after(_, operands):
            values(operands)[0, row] = random.random()

        return measure(tampered(openblas, after), case).failure

    assert scribble_on(7) is None
    assert "in group 0 (7x130x300)" in scribble_on(6).message


@pytest.mark.parametrize(
    ("axes", "role", "distance", "check", "text"),
    [
        ({"epilogue": "gelu_aux"}, Role.AUX, 0, "exact", "in aux, integer operands"),
        ({"epilogue": "relu_aux"}, Role.AUX, 32, "exact", "mask does not match C: "),
        ({"epilogue": "bgrad_a"}, Role.BIAS_GRAD, 3, "exact", "bias_grad[3, 0]"),
        ({"epilogue": "dgelu_bgrad"}, Role.BIAS_GRAD, 3, "accuracy", "bias_grad[0, 3]"),
        ({"epilogue": "bgrad_b"}, Role.BIAS_GRAD, 130, "guard_out_of_bounds", "end of bias_grad"),
        ({"epilogue": "dgelu"}, Role.AUX_INPUT, 0, "guard_input_changed", "aux_input"),
        ({"beta": 1.0, "c_input": "separate"}, Role.C_INPUT, 0, "guard_input_changed", "c_input"),
        (BLOCK, Role.SCALE_B, 0, "guard_input_changed", "scale_b[0, 0] got 3"),
    ],
)
def test_a_change_to_an_extra_matrix_is_caught(openblas, axes, role, distance, check, text):
    def after(_, operands):
        x = operands.extra(role)
        host_buffers(x)[0, x.lead + distance] += 1

    case = linear(**{"dtype": "f32"} | axes)
    failure = measure(tampered(openblas, after), case).failure
    assert failure.check == check and text in failure.message
    stored = [{key: getattr(x, key) for key in x.__slots__} for x in failure.wrong_elements]
    assert element_table(case, stored).rows[0][0].startswith(role)


def test_an_i8_output_must_be_rounded_to_nearest(openblas):
    def truncate(case, operands):
        a, b = (array_of(np, x, 1).astype(float) for x in operands[:2])
        values(operands)[...] = np.clip(case.alpha * (a @ b), -128, 127).astype("i1")

    case = linear(dtype="i8", out_dtype="i8", alpha=0.003)
    assert measure(tampered(openblas, truncate), case).failure.check == "accuracy"


def test_a_dump_has_the_scales_the_groups_and_the_second_output(openblas, tmp_path):
    serve(openblas, Dump(grouped("2,0,3", dtype="nvfp4", shape="1x6x32"), str(tmp_path)))
    a, b, of_a, of_b, expected = (
        np.load(tmp_path / f"{name}.npy") for name in ("A", "B", "scale_a", "scale_b", "reference")
    )
    assert json.loads((tmp_path / "launch.json").read_text())["groups"][2]["rows"] == [2, 5]
    assert (a * of_a.repeat(16, 1))[2:] @ (b * of_b.repeat(16, 1))[2] == pytest.approx(expected[2:])
    serve(openblas, Dump(linear(dtype="f64", epilogue="bgrad_a"), str(tmp_path)))
    sums = np.load(tmp_path / "A.npy").sum(1, keepdims=True)
    for name in ("bias_grad", "bias_grad_reference"):
        assert np.load(tmp_path / f"{name}.npy") == pytest.approx(sums)


@pytest.mark.parametrize(
    ("epilogue", "role"), [("bgrad_a", Role.BIAS_GRAD), ("gelu_aux", Role.AUX)]
)
def test_a_dump_lists_the_errors_of_a_second_output(openblas, tmp_path, epilogue, role):
    def after(_, operands):
        values(operands, role)[0, 3, 0] += 8

    serve(tampered(openblas, after), Dump(linear(dtype="f16", epilogue=epilogue), str(tmp_path)))
    assert (tmp_path / "errors.csv").read_text().splitlines()[1].startswith(f"wrong,{role},0,3,0,")
    assert "the exact pass" in (tmp_path / "launch.json").read_text()


def test_a_parameter_that_a_kernel_uses_for_something_else_keeps_its_default(tmp_path):
    (tmp_path / "older.py").write_text(
        "def gemm(a, b, c, scaling=1.0, group_sizes=(4, 4), aux=0):\n"
        "    c[...] = a @ b * scaling + aux * len(group_sizes)\n"
    )
    bench = own_bench(Cpu(), tmp_path / "bundle", "older.py:gemm", tmp_path)
    assert measure(bench, linear(dtype="f32")).failure is None
    assert measure(bench, grouped(dtype="f32")).failure.status == "unsupported"


def test_an_error_in_a_smaller_batch_names_its_size(openblas):
    def after(case, _):
        if case.m == 2:
            raise LibraryError("it broke")

    failure = measure(tampered(openblas, after), linear(dtype="f32", invariant="m")).failure
    assert "at m = 2 in the invariance check, it broke" in failure.message


def in_order(split_from=None, split_last=False):
    """Return a function that redoes a product one term at a time, as a batch-invariant kernel does.

    From `split_from` tokens on, it splits k in two. With `split_last`, it does so in a batch's
    last row only, unless that is the only one.
    """

    def after(case, operands):
        (a,), (b,), (c,) = (array_of(np, x, 1) for x in operands[:3])
        terms = a[:, :, None] * b[None]
        split = terms[:, :32].cumsum(1)[:, -1] + terms[:, 32:].cumsum(1)[:, -1]
        c[...] = (
            split if getattr(case, case.invariant) >= (split_from or 99) else terms.cumsum(1)[:, -1]
        )
        if split_last and case.m == 20:
            c[-1] = split[-1]

    return after


@pytest.mark.parametrize(
    ("axes", "after", "text"),
    [
        ({"invariant": "m"}, in_order(), None),
        ({"invariant": "n", "layout": "col", "transpose": "TT", "ldc": 23}, in_order(), None),
        ({"invariant": "m"}, in_order(split_from=5), "change from m = 4 to 8 (both cblas_sgemm)"),
        ({"invariant": "n"}, in_order(split_from=17), "change from n = 16 to 24 ("),
        ({"invariant": "m"}, in_order(split_last=True), "when the last token runs alone"),
    ],
)
def test_the_invariance_check_says_where_the_bits_change(openblas, axes, after, text):
    failure = measure(tampered(openblas, after), linear("20x24x64", dtype="f32", **axes)).failure
    assert (failure.check, text in failure.message) == ("invariance", True) if text else not failure


@pytest.mark.parametrize("invariant", ["m", "n"])
def test_smaller_batches_get_the_same_scales_bias_and_c(openblas, invariant):
    # The sums of these operands are exact in f32, so any correct library is invariant.
    axes = {"dtype": "mxfp4", "out_dtype": "f32", "epilogue": "bias", "beta": 1.0}
    assert measure(openblas, linear("5x6x64", invariant=invariant, **axes)).failure is None


def test_blackwell_scales_follow_the_manuals_formula():
    codes = np.random.default_rng(1).integers(1, 255, (130, 7), "u1")
    line, block = np.indices(codes.shape)
    position = (
        (line // 128 * 2 + block // 4) * 512 + line % 32 * 16 + line % 128 // 32 * 4 + block % 4
    )
    expected = np.zeros(256 * 8, "u1")
    expected[position] = codes
    assert (tiled(np, codes) == expected).all()
    scales = np.array([2.0**-6, 0.875, 1, 448], "f4")
    assert narrow_scales(scales.view("u4"), "nv").tolist() == [0x08, 0x36, 0x38, 0x7E]
    assert narrow_scales(scales[::2].view("u4"), "mx").tolist() == [121, 127]


@pytest.mark.parametrize(
    ("case", "named"),
    [
        (linear(**BLOCK), "scaling = block"),
        (grouped(dtype="f32"), "a grouped case of blas"),
        (linear(dtype="f32", epilogue="dgelu"), "epilogue = dgelu"),
        (linear(dtype="f32", backend="torch", invariant="m"), "invariant = m"),
    ],
)
def test_repro_refuses_by_name_what_it_cannot_write(case, named):
    with pytest.raises(UserError, match=named):
        check_reproducible(case)


def test_cublas_is_not_given_a_group_on_which_it_would_fault():
    axes = {"dtype": "f32", "compute": "tf32", "shape": "1x16x113"}
    safe, unsafe = (grouped("3,5", transpose=x, **axes) for x in ("NN", "TN"))
    _check_groups(safe, place(safe, "cpu", 0))
    with pytest.raises(Unsupported, match="aligned to 16 bytes"):
        _check_groups(unsafe, place(unsafe, "cpu", 0))
