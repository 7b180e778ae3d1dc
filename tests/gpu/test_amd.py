"""Tests the AMD backends. tests/amd/ runs this file against test doubles."""

import pytest

from farm.backends._amd import architecture, fp8_types
from farm.measure.dispatch import serve
from farm.model.epilogues import EPILOGUES
from farm.model.invalid_calls import PROBES, may_fault_device
from farm.model.number_formats import FORMATS, TYPE_COMBINATIONS
from farm.model.protocol.messages import CountInstances
from tests.support.benches import make_bench, make_case, make_contraction, measure

pytestmark = pytest.mark.gpu("amd")

SHAPE = 19, 10, 37
FP8_SHAPE = 16, 32, 48
LAYOUTS = [
    {"transpose": "TN", "pad": 3, "alpha": -1.5, "beta": 0.5, "offset_a": 1},
    {"transpose": "NT", "layout": "row", "batch": 3, "gap": 5, "stride_b": 0},
]


@pytest.fixture(scope="module")
def passes(gpu):
    """A function that verifies and times a case, asserts that it passes, and returns the reply."""
    benches = {name: make_bench(gpu, name) for name in ("rocblas", "hipblaslt")}

    def run(case):
        reply = measure(benches[case.backend], case)
        assert reply.failure is None, reply.failure
        return reply

    run.benches = benches
    return run


@pytest.mark.parametrize(
    "types",
    sorted(x for x in TYPE_COMBINATIONS if FORMATS[x[0]].size > 1 and x[2] != "tf32"),
    ids="-".join,
)
def test_rocblas_passes_in_each_type(passes, types):
    dtype, out_dtype, compute = types
    for axes in LAYOUTS:
        passes(make_case(SHAPE, dtype, "rocblas", out_dtype=out_dtype, compute=compute, **axes))


@pytest.mark.parametrize(
    ("axes", "symbol"),
    [
        ({}, "sgemm"),
        ({"batch": 2, "beta": 1.0}, "sgemm_strided_batched"),
        ({"strided_call": True}, "sgemm_strided_batched"),
        ({"batch": 3, "batch_mode": "pointers", "layout": "row"}, "sgemm_batched"),
        ({"dtype": "c64", "transpose": "CN", "alpha_imag": 2.0}, "cgemm"),
        ({"dtype": "i8", "alpha": 3.0, "beta": 2.0}, "gemm_ex"),
        ({"dtype": "bf16", "batch": 3, "batch_mode": "pointers"}, "gemm_batched_ex"),
        ({"dtype": "f16", "batch": 2, "pointer_mode": "device"}, "gemm_strided_batched_ex"),
        ({"pointer_mode": "device", "alpha": 0.0, "beta": 2.0}, "sgemm"),
        ({"deterministic": False, "concurrent": True}, "sgemm"),
        ({"algo": "0"}, "gemm_ex"),
        ({"c_input": "separate", "beta": 2.0, "batch": 2, "pad": 3}, "gemm_strided_batched_ex"),
    ],
    ids=str,
)
def test_rocblas_calls_the_function_for_the_form_of_the_case(passes, axes, symbol):
    reply = passes(make_case(SHAPE, backend="rocblas", **axes))
    assert reply.symbol == f"rocblas_{symbol}" and reply.replicate.time_us > 0


@pytest.mark.parametrize("mode", ["host", "device"])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_rocblas_answers_invalid_and_empty_calls_as_documented(passes, mode, dtype):
    answers = {}
    for probe in (each for each in PROBES if not may_fault_device(each, mode)):
        axes = {"kind": "contract", "probe": probe, "beta": 0.5, "batch": 2, "pointer_mode": mode}
        answers[probe] = passes(make_case(SHAPE, dtype, "rocblas", **axes)).verification.answer
    assert answers["negative_m"] == answers["short_ldb"] == "rocblas_status_invalid_size"
    assert answers["null_handle"] == "rocblas_status_invalid_handle"
    assert answers["zero_batch_null"] == answers["zero_k"] == "success"


@pytest.mark.parametrize(
    ("backend", "mode"), [("rocblas", "host"), ("rocblas", "device"), ("hipblaslt", "host")]
)
def test_each_instance_has_its_own_solution(passes, backend, mode):
    case = make_case(SHAPE, "f16", backend, pointer_mode=mode)
    count = serve(passes.benches[backend], CountInstances(case)).instances
    replies = [passes(case._replace(algo=str(index))) for index in range(min(count, 3))]
    assert len({each.algorithm.algo_id for each in replies}) == 3
    beyond = measure(passes.benches[backend], case._replace(algo=str(count)))
    assert beyond.failure.status == "unsupported"


@pytest.mark.parametrize("backend", ["rocblas", "hipblaslt"])
def test_a_contraction_is_lowered_to_a_batch(passes, backend):
    assert passes(make_contraction("2;3,4;5;4,6", "f16", backend, d="none")).kernels


@pytest.mark.parametrize("layout", ["col", "row"])
@pytest.mark.parametrize("epilogue", [x for x in EPILOGUES if not EPILOGUES[x].has_mask])
def test_hipblaslt_passes_with_each_epilogue(passes, epilogue, layout):
    passes(make_case((16, 24, 40), "f16", "hipblaslt", epilogue=epilogue, layout=layout))


@pytest.mark.parametrize(
    "axes", [*LAYOUTS, {"dtype": "i8"}, {"c_input": "separate", "beta": 2.0}], ids=str
)
def test_hipblaslt_passes_in_each_form(passes, axes):
    passes(make_case(SHAPE, backend="hipblaslt", **{"dtype": "bf16"} | axes))


@pytest.mark.parametrize("layout", ["col", "row"])
def test_hipblaslt_applies_the_scales_of_8_bit_floats(passes, layout):
    if not (types := fp8_types(architecture())):
        pytest.skip("this GPU has no 8-bit floats")
    transpose = "TN" if layout == "col" else "NT"
    case = make_case(FP8_SHAPE, types[0], "hipblaslt", transpose=transpose, layout=layout)
    passes(case._replace(scale_a=0.5, scale_b=3.0, scale_d=0.25))
    passes(case._replace(dtype=types[1], b_dtype=types[0], out_dtype="f32", epilogue="bias"))
    passes(case._replace(out_dtype="bf16", scaling="row"))


@pytest.mark.parametrize(
    ("backend", "axes", "reason"),
    [
        ("rocblas", {"dtype": "e4m3fnuz"}, "no GEMM from e4m3fnuz"),
        ("rocblas", {"workspace": 0}, "would allocate its own"),
        ("rocblas", {"dtype": "c64", "compute": "tf32"}, "no tf32 for c64"),
        ("rocblas", {"epilogue": "bias"}, "cannot set epilogue"),
        ("hipblaslt", {"dtype": "c64"}, "has no c64 GEMM"),
        ("hipblaslt", {"pointer_mode": "device"}, "cannot set pointer_mode"),
        ("hipblaslt", {"epilogue": "relu_aux"}, "does not support the epilogue"),
        ("hipblaslt", {"c_input": "broadcast", "beta": 1.0}, "cannot broadcast"),
    ],
    ids=str,
)
def test_what_a_library_lacks_is_unsupported(passes, backend, axes, reason):
    failure = measure(passes.benches[backend], make_case(backend=backend, **axes)).failure
    assert failure.status == "unsupported" and reason in failure.message
