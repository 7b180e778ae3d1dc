"""Tests the oracle on batches, more types, epilogues, contractions, sparsity and contracts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.backends._arrays import array_of, tensor_of
from farm.backends._contraction import Lowering, _as_matrix
from farm.devices.eager import EagerGraph
from farm.measure.oracle.realistic import accuracy_contents
from farm.model.backend import Backend, Call
from farm.model.contraction import contraction_of
from farm.model.invalid_calls import PROBES, may_fault_device
from farm.model.memory.arrays import arranged, host_buffers
from farm.model.memory.matrices import matrices_of
from farm.model.number_formats import FP8, TYPE_COMBINATIONS
from farm.model.run.result import Check, Status
from tests.support.benches import make_case, make_contraction, measure, with_settings

SHAPE = (13, 10, 36)


class Tampered(Backend):
    """Wraps a real backend. It applies `changes` to the case, and calls `after` on the operands."""

    def __init__(self, real, changes=None, after=None):
        self.real, self.changes, self.after = real, changes or {}, after
        self.axes, self.kinds = real.axes, real.kinds
        self.prune, self.refusal = real.prune, real.refusal

    def bind(self, case, operands):
        call = self.real.bind(case._replace(**self.changes), operands)

        def finish():
            call.finish()
            if self.after:
                self.after(operands)

        return replace(call, finish=finish)


def tampered_failure(bench, case, **tampering):
    """Return the case's failure on a `Tampered` backend, or None if it passes."""
    return measure(replace(bench, backend=Tampered(bench.backend, **tampering)), case).failure


@st.composite
def gemms(draw):
    dtype, out_dtype, compute = draw(
        st.sampled_from(sorted(t for t in TYPE_COMBINATIONS if t[2] not in ("tf32", "f16")))
    )
    letters = "NTC" if dtype[0] == "c" else "NT"
    scalars = st.sampled_from([0.0, 1.0, -3.0] if dtype == "i8" else [0.0, 1.0, -0.3, 17.5])
    axes = {
        "transpose": draw(st.text(letters, min_size=2, max_size=2)),
        "layout": draw(st.sampled_from(["col", "row"])),
        "alpha": draw(scalars),
        "beta": 0.0 if out_dtype in FP8 else draw(scalars),
        "pad": draw(st.integers(0, 3)),
        "offset_c": draw(st.integers(0, 1)),
        "batch": draw(st.integers(1, 5)),
        "batch_mode": draw(st.sampled_from(["strided", "pointers"])),
        "gap": draw(st.integers(0, 3)),
        "stride_a": draw(st.sampled_from([-1, 0])),
        "init": draw(st.sampled_from(["normal", "ones", "sequential"])),
    }
    if dtype[0] == "c":
        axes |= {"alpha_imag": draw(scalars), "beta_imag": draw(scalars)}
    elif dtype != "i8":
        axes["epilogue"] = draw(
            st.sampled_from(["none", "bias", "relu", "gelu", "bias_relu", "bias_gelu"])
        )
    if dtype in FP8:
        scales = st.sampled_from([1.0, 0.01, 3.0])
        axes |= {"scale_a": draw(scales), "scale_b": draw(scales)}
        axes |= {"scale_d": draw(scales)} if out_dtype in FP8 else {}
        axes["b_dtype"] = draw(st.sampled_from(["same", *FP8]))
    shape = [draw(st.integers(1, most)) for most in (12, 12, 150)]
    return make_case(shape, dtype, out_dtype=out_dtype, compute=compute, **axes)


@st.composite
def contractions(draw):
    groups = [draw(st.lists(st.integers(1, 4), min_size=1, max_size=2)) for _ in "gmnk"]
    letters = iter("abcdefgh")
    g, m, n, k = ([next(letters) for _ in group] for group in groups)
    a, b, e = ("".join(draw(st.permutations(each))) for each in (g + m + k, g + n + k, g + m + n))
    operations = draw(st.lists(st.sampled_from(["add", "multiply"]), max_size=4))
    return make_contraction(
        ";".join(",".join(map(str, group)) for group in groups),
        draw(st.sampled_from(["f32", "f16", "bf16", "c64"])),
        einsum=f"{a},{b}->{e}",
        d="+".join(operations) or "none",
    )


@settings(max_examples=150)
@given(case=st.one_of(gemms(), contractions()), seed=st.integers(0, 2**32))
def test_a_correct_library_passes_any_case(openblas, case, seed):
    assert measure(with_settings(openblas, seed=seed, time=False), case).failure is None


@settings(max_examples=40)
@given(case=contractions())
def test_a_contraction_matches_numpys_einsum(openblas, case):
    """The oracle and the lowering parse the modes with the same code, so NumPy checks both."""
    case = case._replace(dtype="f64", out_dtype="f64", compute="f64")
    operands = openblas.place(case)
    accuracy_contents(1, case).write(openblas.device, operands)
    openblas.run([openblas.backend.bind(case, operands)])
    sizes = dict(zip("abcdefgh", map(int, case.modes.replace(";", ",").split(",")), strict=False))
    stored = case.einsum.replace("->", ",").split(",")
    a, b, e, *ds = (
        tensor_of(np, x, [sizes[mode] for mode in stored[min(place, 2)]])
        for place, x in enumerate(operands.matrices)
    )
    expected = np.einsum(case.einsum, a, b)
    for operation, d in zip(case.d_operations, ds, strict=True):
        expected = expected + d if operation == "add" else expected * d
    np.testing.assert_allclose(e, expected, atol=1e-12)


@pytest.mark.parametrize(
    "einsum, copied",
    [
        ("none", ""),
        ("gklab,gckl->gcab", ""),
        ("bagkl,cgkl->bagc", ""),
        ("gakbl,gckl->gabc", "a"),
        ("gabkl,gclk->gabc", "b"),
        ("gabkl,gckl->abcg", "c"),
    ],
)
def test_only_a_tensor_that_fits_no_matrix_is_copied(openblas, einsum, copied):
    case = make_contraction("2;3,4;5;6,7", einsum=einsum)
    operands = openblas.place(case)
    lowered = Lowering(np, case, operands).operands
    moved = [getattr(lowered, x).pointer != getattr(operands, x).pointer for x in "abc"]
    assert moved == [name in copied for name in "abc"]


@pytest.mark.parametrize("k, fits", [(32767, True), (32768, False)])
def test_a_tensor_is_copied_if_its_leading_dimension_would_not_fit_32_bits(k, fits):
    case = make_contraction(f"65536;2;1;{k}", einsum="mgk,gkn->gmn")
    problem, a = contraction_of(case.modes, case.einsum), matrices_of(case)[0]
    assert bool(_as_matrix(problem, a, "mgk", ["g", "m", "k"])) is fits
    assert _as_matrix(problem, a, "gmk", ["g", "m", "k"]).ld == k


def test_modes_of_size_one_and_an_absent_group_need_no_letter():
    problem = contraction_of("1;1,5;3;4,1", "abkl,ckl->abc")
    assert problem.tensors == ("bk", "ck", "bc") and problem.sizes == {"b": 5, "c": 3, "k": 4}


def test_variants_give_the_same_output_bits_on_a_library_that_sums_in_order(plain_loops):
    variants = [
        make_case((6, 4, 10), batch=3, **axes)
        for axes in (
            {},
            {"batch_mode": "pointers", "layout": "row"},
            {"gap": 7, "transpose": "TT"},
            {"lda": 20, "stride_a": 6, "ldc": 18, "stride_c": 6},
        )
    ]
    variants += [
        make_contraction("3;2,3;4;2,5", einsum=einsum, d="none")
        for einsum in ("none", "kbgal,gckl->cagb")
    ]
    assert len({measure(plain_loops, case).verification.digest for case in variants}) == 1


@pytest.mark.parametrize(
    "case, changes, check",
    [
        (make_case(SHAPE, batch=4), {"batch": 3}, Check.UNWRITTEN),
        (make_case(SHAPE, "c64", transpose="CN"), {"transpose": "TN"}, Check.EXACT),
        (make_case(SHAPE, "c128", alpha_imag=1e-3), {"alpha_imag": 0.0}, Check.EXACT),
        (make_case(SHAPE, "c64", beta_imag=0.5), {"beta_imag": -4.0}, Check.EXACT),
        (make_case(SHAPE, "i8", beta=1.0), {"beta": 0.0}, Check.EXACT),
        (make_case(SHAPE, "e4m3", scale_a=1.01), {"scale_a": 1.0}, Check.EXACT),
        (make_case(SHAPE, "e5m2", scale_b=1.01), {"scale_b": 1.0}, Check.EXACT),
        (
            make_case(SHAPE, "e4m3", scale_a=1.02, scale_b=1.02),
            {"scale_a": 1, "scale_b": 1},
            Check.EXACT,
        ),
        (make_case(SHAPE, "e5m2", alpha=1.02), {"alpha": 1.0}, Check.EXACT),
        (make_case((64, 64, 4096), "bf16", epilogue="bias_gelu"), {"k": 4095}, Check.EXACT),
        (
            make_case((64, 64, 256), "e4m3", epilogue="gelu", scale_d=0.001),
            {"alpha": 0.0},
            Check.EXACT,
        ),
        (
            make_case((128, 128, 256), "e4m3", epilogue="bias_gelu"),
            {"epilogue": "bias_relu"},
            Check.ACCURACY,
        ),
        (make_case(SHAPE, "e4m3", scale_d=0.99), {"scale_d": 1.0}, Check.EXACT),
        (make_case(SHAPE, "bf16", epilogue="bias_relu"), {"epilogue": "bias"}, Check.EXACT),
        (make_case(SHAPE, "bf16", epilogue="bias"), {"epilogue": "none"}, Check.EXACT),
        (make_case((40, 40, 999), "bf16", epilogue="gelu"), {"epilogue": "relu"}, Check.ACCURACY),
        (make_contraction("2;3,4;5;6", d="add+multiply"), {"d": "multiply+add"}, Check.EXACT),
        (make_contraction("2;3,3;5;6", einsum="gbak,gck->gabc"), {"einsum": "none"}, Check.EXACT),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_library_that_ignores_an_axis_fails(openblas, case, changes, check):
    failure = tampered_failure(openblas, case, changes=changes)
    assert (failure.status, failure.check) == (Status.FAIL, check)
    assert all(each.got != each.expected for each in failure.wrong_elements)


def test_a_library_that_treats_a_pointer_array_as_strided_fails(openblas):
    class Striding(Tampered):
        def bind(self, case, operands):
            return self.real.bind(case, operands._replace(a=replace(operands.a, scattered=False)))

    bench = replace(openblas, backend=Striding(openblas.backend))
    assert measure(bench, make_case(batch=3, batch_mode="pointers")).failure.check == Check.EXACT


@pytest.mark.parametrize("axes", [{"gap": 2}, {"batch_mode": "pointers"}])
@pytest.mark.parametrize("dtype", ["f32", "i8", "c128"])
def test_a_write_between_the_matrices_is_caught(openblas, dtype, axes):
    def overrun(operands):
        c = operands.c
        host_buffers(c)[0, c.lead + c.step + c.span] = 0

    failure = tampered_failure(openblas, make_case(SHAPE, dtype, batch=3, **axes), after=overrun)
    assert failure.check == Check.OUT_OF_BOUNDS and "between the matrices" in failure.message


def test_a_wrong_element_is_named_by_member_and_part(openblas):
    def add_error(operands):
        array_of(np, operands.c, 3)[2, 4, 1] += 1j

    failure = tampered_failure(openblas, make_case(SHAPE, "c64", batch=3), after=add_error)
    (wrong,) = failure.wrong_elements
    assert wrong.got == wrong.expected + 1 and "C.imag[2][4, 1] got" in failure.message


def test_the_last_of_65536_members_is_checked(openblas):
    class Vectorized(Tampered):
        def bind(self, case, operands):
            a, b, c = (array_of(np, x, case.batch) for x in operands[:3])
            return Call(lambda: np.multiply(a[:65535], b[:65535], out=c[:65535]), "grid")

    bench = replace(openblas, backend=Vectorized(openblas.backend))
    assert measure(bench, make_case((1, 1, 1), batch=65535)).failure is None
    (wrong,) = measure(bench, make_case((1, 1, 1), batch=65536)).failure.wrong_elements
    assert wrong.member == 65535


def test_a_changed_bias_is_caught(openblas):
    def change_bias(operands):
        array_of(np, operands.extras[0], 1)[0, 3] = 9

    failure = tampered_failure(openblas, make_case(epilogue="bias"), after=change_bias)
    assert (failure.check, failure.wrong_elements[0].matrix) == (Check.INPUT_CHANGED, "D0")


@pytest.mark.parametrize("layout, along", [("col", (13, 1)), ("row", (1, 10))])
def test_a_bias_runs_along_the_contiguous_side_of_c(openblas, layout, along):
    case = make_case(SHAPE, epilogue="bias", layout=layout, alpha=0.0)
    operands = openblas.place(case)
    accuracy_contents(1, case).write(openblas.device, operands)
    openblas.run([openblas.backend.bind(case, operands)])
    bias, c = (arranged(x, host_buffers(x))[0] for x in (*operands.extras, operands.c))
    assert (c == bias.reshape(along)).all()


def sparse(shape=(8, 32, 64), **axes):
    return make_case(shape, "f16", kind="sparse", layout="row", **axes)


@pytest.mark.parametrize("transpose", ["NN", "NT", "TN", "TT"])
def test_a_sparse_b_keeps_two_of_each_four_along_k_in_all_six_patterns(openblas, transpose):
    case = sparse(transpose=transpose)
    reply = measure(openblas, case)
    assert reply.failure is None and reply.replicate.dense_us > 0
    operands = openblas.place(case)
    accuracy_contents(1, case).write(openblas.device, operands)
    kept = arranged(operands.b, host_buffers(operands.b))[0] != 0
    fours = kept.reshape(16, 4, 32).transpose(0, 2, 1).reshape(-1, 4)
    assert (fours.sum(1) == 2).all() and len(np.unique(fours, axis=0)) == 6
    assert (kept[:, ::2] != kept[:, 1::2]).all()


def along_n(b):
    fours = b.reshape(len(b), -1, 4)
    fours[np.abs(fours).argsort(2).argsort(2) < 2] = 0


def first_two(b):
    b[2::4] = b[3::4] = 0


@pytest.mark.parametrize("prune", [along_n, first_two, lambda b: None, lambda b: b.fill(0)])
def test_wrong_pruning_fails(openblas, prune):
    backend = Tampered(openblas.backend)
    backend.prune = lambda _, operands: Call(lambda: prune(array_of(np, operands.b, 1)[0]), "")
    assert measure(replace(openblas, backend=backend), sparse()).failure.check == Check.PRUNE


def contract_case(probe, **axes):
    return make_case(kind="contract", probe=probe, beta=0.5, **axes)


@pytest.mark.parametrize("axes", [{}, {"batch": 3, "batch_mode": "pointers", "layout": "row"}])
@pytest.mark.parametrize("probe", [p for p in PROBES if not may_fault_device(p, "host")])
def test_openblas_keeps_its_contract(openblas, probe, axes):
    reply = measure(openblas, contract_case(probe, **axes))
    if "batch" in probe or probe.startswith("null"):
        assert reply.failure.status == Status.UNSUPPORTED
    else:
        assert reply.failure is None
        assert ("xerbla" in reply.verification.answer) != probe.startswith("zero")


@pytest.mark.parametrize(
    "probe, tampering, message",
    [
        ("negative_m", {"changes": {"m": 0}}, "answered success, where a message from xerbla"),
        ("short_ldc", {"changes": {"ldc": 16}}, "answered success"),
        ("zero_m", {"changes": {"m": 1}}, "must do nothing; it answered success and changed C"),
        ("zero_n", {"changes": {"n": -1}}, "where success was expected"),
        ("zero_k", {"changes": {"n": 0}}, "left unwritten"),
        ("zero_alpha", {"changes": {"beta": 0.0}}, "the largest error"),
    ],
)
def test_a_broken_contract_fails(openblas, probe, tampering, message):
    failure = tampered_failure(openblas, contract_case(probe), **tampering)
    assert failure.status == Status.FAIL and message in failure.message


def test_on_a_gpu_an_invalid_call_that_would_launch_a_kernel_is_never_made(openblas, monkeypatch):
    """`EagerGraph` stands in for a CUDA graph here, and reports a kernel for every call."""
    batches = []

    class Accepting(Tampered):
        def bind(self, case, operands):
            return Call(lambda: batches.append(case.batch), "endless")

    def record(calls):
        calls[0].launch()
        return EagerGraph(calls)

    monkeypatch.setattr(openblas.device, "kind", "gpu")
    monkeypatch.setattr(openblas.device, "capture", record)
    bench = replace(openblas, backend=Accepting(openblas.backend))
    assert "would launch endless" in measure(bench, contract_case("negative_batch")).failure.message
    assert batches == [-1]


def test_small_scales_do_not_make_an_8_bit_output_all_zeros(openblas):
    case = make_case((64, 64, 256), "e4m3", scale_a=0.01, scale_b=0.01)
    accuracy = measure(openblas, case).verification.accuracy
    assert accuracy.frobenius_error == pytest.approx(0.026, rel=0.2)
