"""Tests the `torch` backend and its reproducer scripts, with a real PyTorch on the CPU."""

from collections import Counter
from functools import partial

import pytest

from farm.backends._torch.call import torch_call
from farm.backends._torch.limits import refusal
from farm.devices.cpu import Cpu
from farm.model.errors import UserError
from farm.model.memory.matrices import matrices_of
from farm.model.run.result import Check
from farm.repro.program import program_for
from farm.spec.fuzzing.random_cases import CaseGenerator
from farm.spec.planning.single_case import case_of
from tests.support.benches import make_bench, make_contraction, measure
from tests.support.tools import need_torch


def case(**axes):
    usual = {"backend": "torch", "dtype": "f32", "layout": "row", "m": 7, "n": 9, "k": 20}
    return case_of(usual | axes)


@pytest.fixture(scope="module")
def bench():
    need_torch()
    return make_bench(Cpu(), "torch")


@pytest.fixture
def torch(bench):
    import torch

    return torch


def run_script(bench, case, cause):
    # The context restores the switches that the script sets.
    with bench.backend.configured(case):
        text = program_for(case, bench.settings, cause, "cpu").text
        assert "farm" not in text
        exec(text.replace("torch.set_default_device", "str"), {})


FP8 = {"dtype": "e4m3", "transpose": "NT", "scale_a": 0.5, "scale_b": 3.0}
ROWS = {"dtype": "e4m3", "transpose": "NT", "scaling": "row"}
GROUPS = {"kind": "grouped", "group_sizes": "4,0,12", "m": 16, "n": 16, "k": 16}
CALLS = [
    ({}, "torch.matmul(a, b, out=c)"),
    ({"out": False, "dtype": "f16", "compute": "f16", "transpose": "NT"}, "torch.matmul(a, b)"),
    ({"alpha": 0.5, "beta": -2.0}, "torch.addmm(c, a, b, beta=-2.0, alpha=0.5, out=c)"),
    ({"dtype": "c64", "transpose": "CN", "beta": 1 + 2j}, "beta=(1+2j)"),
    ({"batch": 3, "epilogue": "bias"}, "torch.baddbmm(bias, a, b, beta=1, alpha=1.0, out=c)"),
    ({"api": "bmm", "compute": "tf32"}, "torch.bmm(a, b, out=c)"),
    ({"api": "linear", "epilogue": "bias_gelu"}, "gelu(torch.nn.functional.linear(a, b.T, bias)"),
    ({"api": "linear", "batch": 2, "stride_b": 0, "out": False}, "linear(a, b[0].T)"),
    ({"api": "einsum", "batch": 2}, 'c.copy_(torch.einsum("gmk,gkn->gmn", a, b))'),
    ({"dtype": "i8"}, "torch._int_mm(a, b, out=c)"),
    (FP8 | {"scale_d": 0.25}, "scale_result=scale_result, out_dtype=torch.float8_e4m3fn"),
    (FP8 | {"layout": "col", "out_dtype": "bf16", "epilogue": "bias"}, "bias=bias"),
    ({"layout": "col", "epilogue": "bias_relu", "lda": 11, "offset_c": 1}, "torch.relu("),
    ({"view": "step", "batch": 3, "stride_a": 0}, "torch.matmul"),
    ({"view": "batch_innermost", "batch": 3, "beta": 1.0, "transpose": "TN"}, "torch.baddbmm"),
    ({"strided_call": True, "beta": 2.0, "c_input": "separate"}, "torch.baddbmm(c_input, a, b"),
    ({"layout": "col", "beta": 2.0, "c_input": "broadcast"}, "torch.addmm(c_input, a, b"),
    (ROWS | {"fast_accum": True}, "scale_b=scale_b, out_dtype=torch.bfloat16, use_fast_accum=True"),
    (ROWS | {"layout": "col"}, "torch._scaled_mm"),
    *((GROUPS | {"ragged": x}, "c.copy_(torch._grouped_mm(a, b, offs=offs))") for x in "mnk"),
    (GROUPS | {"group_layout": "padded", "out": False}, "torch._grouped_mm"),
    (GROUPS | {"layout": "col"}, "torch._grouped_mm"),
]


@pytest.mark.parametrize(("axes", "source"), CALLS)
def test_each_api_is_verified_and_timed_and_its_scripts_pass(bench, axes, source, capsys):
    called = case(**axes)
    assert source in torch_call(called, matrices_of(called), "cpu").expression
    reply = measure(bench, called)
    assert reply.failure is None and reply.replicate.time_us > 0
    for cause in (Check.EXACT, Check.REPEAT, Check.PADDING, Check.INPUT_CHANGED):
        run_script(bench, called, cause)
    assert capsys.readouterr().out.count("The result is correct.") == 4


def test_a_case_is_compiled_once_and_only_for_its_own_layout(bench, torch, monkeypatch):
    real, modes = torch.compile, []

    def without_inductor(function, mode, **options):
        # Inductor would take half a minute for its first C++ file.
        modes.append(mode)
        return real(function, backend="eager", **options)

    monkeypatch.setattr(torch, "compile", without_inductor)
    tuned = case(compile="max-autotune", api="linear", epilogue="bias_relu")
    for each in (tuned, tuned, case(compile="default"), case(compile="default", lda=24)):
        reply = measure(bench, each)
        assert reply.failure is None and reply.replicate.time_us > 0
    assert modes == ["max-autotune-no-cudagraphs", "default", "default"]


def test_a_script_times_a_case_that_passed(bench, capsys):
    run_script(bench, case(), None)
    assert "us per call" in capsys.readouterr().out


def test_a_contraction_runs_as_an_einsum(bench):
    axes = {"einsum": "gakbl,gclk->gacb", "d": "add+multiply"}
    for out in (True, False):
        reply = measure(bench, make_contraction("2;3,4;5;2,3", "f32", "torch", out=out, **axes))
        assert (reply.failure, reply.symbol) == (None, "torch.einsum")


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"api": "matmul", "alpha": 2.0}, "torch.matmul does not take alpha or beta"),
        ({"api": "addmm", "batch": 2}, "torch.addmm does not take a batch"),
        ({"api": "int_mm"}, "torch._int_mm does not take f32 inputs"),
        ({"api": "linear", "batch": 2}, "one weight for the whole batch"),
        ({"dtype": "i8", "ldc": 12}, "needs a contiguous `out`"),
        ({"alpha": 0.0}, "when alpha is 0"),
        ({"workspace": 0}, "cannot set workspace"),
    ],
)
def test_what_pytorch_cannot_express_is_unsupported(bench, axes, reason):
    failure = measure(bench, case(**axes)).failure
    assert failure.status == "unsupported" and reason in failure.message


@pytest.mark.parametrize(
    ("axes", "capability", "need"),
    [
        ({"dtype": "i8", "m": 17}, (8, 0), None),
        ({"dtype": "i8", "m": 16}, (8, 0), "more than 16 rows"),
        ({"dtype": "i8", "m": 17, "n": 12}, (8, 0), "multiples of 8"),
        (FP8, (9, 0), None),
        (FP8 | {"layout": "col", "transpose": "TN", "m": 16}, (9, 0), None),
        (FP8, (8, 0), "8.9 or higher"),
        (FP8 | {"k": 24}, (9, 0), "multiples of 16"),
        (FP8 | {"transpose": "NN"}, (9, 0), "a column-major b"),
        (FP8 | {"offset_a": 1}, (9, 0), "aligned to 16 bytes"),
        (ROWS | {"scaling": "block", "m": 8, "k": 512}, (9, 0), None),
        (ROWS | {"scaling": "block", "m": 8, "k": 640}, (9, 0), "512 values of k"),
        (ROWS | {"scaling": "block", "m": 7, "k": 512}, (9, 0), "of 4 rows"),
        (GROUPS | {"dtype": "bf16"}, (9, 0), None),
        (GROUPS | {"dtype": "bf16", "ragged": "n"}, (9, 0), "multiples of 8"),
        (GROUPS | {"dtype": "bf16", "transpose": "TN"}, (9, 0), "multiples of 8"),
        (GROUPS | {"dtype": "bf16", "ragged": "k", "transpose": "TN"}, (9, 0), "k above 0"),
        (GROUPS | ROWS, (9, 0), "multiples of 16"),
    ],
)
def test_a_gpu_refuses_only_what_is_documented(axes, capability, need):
    called = case(**{"n": 32, "k": 64} | axes)
    reason = refusal(called, torch_call(called, matrices_of(called), "gpu"), capability)
    assert need in reason if need else reason is None


def test_the_tensors_are_views_of_the_guarded_buffers(bench, torch, monkeypatch):
    seen, called = [], case(batch=3, view_a="step", view_b="batch_innermost", offset_c=5)
    monkeypatch.setattr(torch, "matmul", lambda *tensors, out: seen.extend([*tensors, out]))
    operands = bench.place(called)
    bench.backend.bind(called, operands).launch()
    assert [each.data_ptr() for each in seen] == [x.pointer for x in operands.matrices]
    assert [each.stride() for each in seen] == [(280, 40, 2), (1, 27, 3), (63, 9, 1)]


def test_compute_sets_the_switches_for_one_case_only(bench, torch):
    def switches():
        f16_sums = torch.backends.cuda.matmul.allow_fp16_accumulation
        return torch.get_float32_matmul_precision(), f16_sums

    with bench.backend.configured(case(compute="tf32")):
        assert switches() == ("high", False)
    with bench.backend.configured(case(dtype="f16", compute="f16")):
        assert switches() == ("highest", True)
    assert switches() == ("highest", False)


def test_a_switch_that_an_own_kernel_has_set_is_overridden_and_restored(bench, torch, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with bench.backend.configured(case()):
        assert matmul.fp32_precision == "ieee"
    assert matmul.fp32_precision == "tf32"


def test_a_missing_compiler_is_not_blamed_on_pytorch(bench, torch, monkeypatch):
    def compiled(*_):
        raise RuntimeError("InvalidCxxCompiler: No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    with pytest.raises(UserError, match="finds no C or C"):
        measure(bench, case(compile="default", m=1))


def test_a_script_can_read_the_bits_of_one_strided_element(bench, capsys):
    run_script(bench, case(m=1, n=1, view_c="step"), Check.REPEAT)
    assert "The result is correct." in capsys.readouterr().out


def drops_the_last_terms(matmul):
    return lambda a, b, **out: matmul(a[:, :-8], b[:-8], **out)


def ignores_the_output_scale(scaled_mm):
    return lambda *tensors, scale_result, **others: scaled_mm(*tensors, **others)


def writes_the_skipped_elements(matmul):
    def faulty(a, b, out):
        out.as_strided([2], [1]).fill_(3)
        return matmul(a, b, out=out)

    return faulty


def raises(_):
    def faulty(*_, **__):
        raise NotImplementedError("no kernel")

    return faulty


@pytest.mark.parametrize(
    ("function", "fault", "axes", "check"),
    [
        ("matmul", drops_the_last_terms, {"dtype": "f16", "k": 29448, "out": False}, Check.EXACT),
        ("matmul", drops_the_last_terms, {"dtype": "bf16", "k": 29448}, Check.EXACT),
        ("_scaled_mm", ignores_the_output_scale, FP8 | {"scale_d": 0.5}, Check.EXACT),
        ("matmul", writes_the_skipped_elements, {"view_c": "step"}, Check.PADDING),
        ("matmul", raises, {}, Check.LIBRARY_STATUS),
    ],
)
def test_a_planted_fault_is_caught_and_its_script_shows_it(
    bench, torch, monkeypatch, function, fault, axes, check
):
    called = case(**axes)
    run_script(bench, called, check)
    monkeypatch.setattr(torch, function, fault(getattr(torch, function)))
    assert measure(bench, called).failure.check == check
    with pytest.raises(NotImplementedError if fault is raises else AssertionError):
        run_script(bench, called, check)


def test_a_result_of_the_wrong_shape_is_not_broadcast_into_c(bench, torch, monkeypatch):
    monkeypatch.setattr(torch, "matmul", lambda a, b: a[:1] @ b)
    assert "returned torch.float32 [1, 9]" in measure(bench, case(out=False)).failure.message


def test_a_hunt_draws_apis_and_views_only_for_a_backend_that_has_them(bench):
    def drawn(axes):
        generator = CaseGenerator("0", "cpu", {}, {"torch": axes})
        cases = [generator.draw().case for _ in range(300)]
        return Counter(axis for each in cases for axis in each.departures())

    special = {"api", "out", "view_a", "view_b", "view_c"}
    assert special <= drawn(bench.backend.axes).keys()
    assert not drawn(bench.backend.axes)["compile"]
    assert special.isdisjoint(drawn(bench.backend.axes - special))
