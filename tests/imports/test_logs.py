"""Tests importing the logs of libraries and the command lines of benchmarks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.model.errors import UserError
from farm.workflows.plan import plan_job

PLAIN = "f16-NN-24x40x56-cublaslt"
OTHER = "GemmTunableOp_float_NN,nn_1_2_3\n"


def trace(function="cublasLtMatmul", operation="", library="cublasLt", **changes):
    """Return a Trace line of a cuBLASLt or hipBLASLt log. `changes` replace its fields."""
    fields = {
        **{"A": "0X7F0000001000", "Adesc": "[type=R_16F rows=24 cols=56 ld=24]"},
        **{"B": "0X7F0000002000", "Bdesc": "[type=R_16F rows=56 cols=40 ld=56]"},
        **{"C": "0X7F0000003000", "Cdesc": "[type=R_16F rows=24 cols=40 ld=24]"},
        **{"D": "0X7F0000003000", "Ddesc": "[type=R_16F rows=24 cols=40 ld=24]"},
        "computeDesc": f"[computeType=COMPUTE_32F scaleType=R_32F {operation}]",
        **{"workSpaceSizeInBytes": 32 << 20, "beta": 0, **changes, "stream": "0X0"},
    }
    words = " ".join(f"{key}={value}" for key, value in fields.items())
    return f"[2026-01-02 03:04:05][{library}][77][Trace][{function}] {words}\n"


def fp8(operation, dtype="R_8F_E4M3"):
    """Return a Trace line with narrow inputs, both contiguous in k."""
    inputs = {"Adesc": f"[type={dtype} rows=56 cols=24 ld=56]"}
    inputs["Bdesc"] = f"[type={dtype} rows=56 cols=40 ld=56]"
    return trace(operation=f"transa=OP_T {operation}", **inputs)


def record(function, math="CUBLAS_DEFAULT_MATH", **arguments):
    """Return a record of the cuBLAS logger."""
    lines = [f"I! cuBLAS (v13.1.0) function cublasStatus_t {function}(cublasHandle_t, int) called:"]
    arguments = {"handle": "POINTER (IN HEX:0x0x1230)"} | arguments
    lines += (f"i!  {key}: type=SOME TYPE; val={value}" for key, value in arguments.items())
    return "\n".join([*lines, "i! Time: 2026-01-02", f"i!Process=7; Thread=8; MathMode={math}\n"])


def gemm(function="cublasSgemm_v2", **changes):
    """Return the cuBLAS logger's record of a GEMM. `changes` replace its arguments."""
    arguments = {"transa": "CUBLAS_OP_N(0)", "transb": "CUBLAS_OP_N(0)", "m": 24, "n": 40, "k": 56}
    arguments |= dict.fromkeys(("alpha", "beta", *"ABC"), "POINTER (IN HEX:0x0x7f00001000)")
    return record(function, **arguments | {"lda": 24, "ldb": 56, "ldc": 24} | changes)


HALF = {f"{x}type": "CUDA_R_16F(2)" for x in "ABC"} | {"computeType": "CUBLAS_COMPUTE_32F(68)"}
BATCHED = {
    "Adesc": "[type=R_16F rows=24 cols=56 ld=24 batchCount=3]",
    "Bdesc": "[type=R_16F rows=56 cols=40 ld=56 batchCount=3 stridedBatchOffset=2240]",
    **{
        f"{x}desc": "[type=R_16F rows=24 cols=40 ld=24 batchCount=3 stridedBatchOffset=999]"
        for x in "CD"
    },
}
ROCBLAS = "./rocblas-bench -m 24 -n 40 -k 56 -f "
HIPBLASLT = "/opt/rocm/bin/hipblaslt-bench -m 24 -n 40 -k 56 "


@pytest.mark.parametrize(
    "text, name",
    [
        (trace(), PLAIN),
        ("[rank3]: " + trace(A="0X7F0000001010").replace("\n", "\r\n"), PLAIN),
        (trace(A="0X7F000000100C"), "f16-NN-24x40x56-offset_a=2-cublaslt"),
        (trace(C="0X0", Cdesc="[type=R_32F rows=24 cols=40 ld=99]"), PLAIN),
        (trace(beta="?"), "f16-NN-24x40x56-beta=1.0-cublaslt"),
        (
            trace(operation="transa=OP_T", Adesc="[type=R_16F rows=56 cols=24 ld=64]"),
            "f16-TN-24x40x56-lda=64-cublaslt",
        ),
        (
            trace(Adesc="[type=R_16F rows=24 cols=56 ld=56 order=ORDER_ROW]"),
            "f16-TN-24x40x56-cublaslt",
        ),
        (
            trace(operation="epilogue=EPILOGUE_GELU_BIAS biasPointer=0x7f0000004000"),
            "f16-NN-24x40x56-epilogue=bias_gelu-cublaslt",
        ),
        (trace(**BATCHED), "f16-NN-24x40x56-batch=3-stride_a=0-stride_c=999-cublaslt"),
        (trace("cublasLtHSHMatmul", workSpaceSizeInBytes=0), "f16-NN-24x40x56-cublas"),
        (
            "[x][cublasLt][Api][cublasLtHSHMatmulAlgoGetHeuristic] [maxWorkspaceSizeinBytes=64 ]\n"
            + trace("cublasLtHSHMatmul"),
            "f16-NN-24x40x56-workspace=64-cublas",
        ),
        (
            trace("rocblaslt_matmul", "transA=OP_N biasPointer=0x0", "HIPBLASLT", alpha=0.5),
            "f16-NN-24x40x56-alpha=0.5-cublaslt",
        ),
        (gemm(), "f32-NN-24x40x56-cublas"),
        (gemm(math="CUBLAS_TF32_TENSOR_OP_MATH"), "f32-NN-24x40x56-compute=tf32-cublas"),
        (gemm("cublasHgemm"), "f16-NN-24x40x56-compute=f16-cublas"),
        (gemm("cublasZgemm_v2", transb="CUBLAS_OP_C(2)"), "c128-NC-24x40x56-ldb=56-cublas"),
        (
            gemm(
                "cublasGemmBatchedEx", **HALF, batchCount=4, algo="CUBLAS_GEMM_ALGO2_TENSOR_OP(102)"
            ),
            "f16-NN-24x40x56-batch=4-batch_mode=pointers-algo=2-cublas",
        ),
        (
            record("cublasSetWorkspace_v2", workspaceSizeInBytes=4096)
            + record("cublasSetPointerMode_v2", mode="CUBLAS_POINTER_MODE_DEVICE(1)")
            + gemm(),
            "f32-NN-24x40x56-workspace=4096-pointer_mode=device-cublas",
        ),
        (
            record("cublasSetWorkspace_v2", workspaceSizeInBytes=4096)
            + record("cublasSetStream_v2")
            + gemm(),
            "f32-NN-24x40x56-cublas",
        ),
        (gemm("cublasGemmEx", **HALF) + trace("cublasLtHSHMatmul"), "f16-NN-24x40x56-cublas"),
        (
            trace("cublasLtHSHMatmul", beta="?") + gemm("cublasHgemm"),
            "f16-NN-24x40x56-beta=1.0-cublas",
        ),
        pytest.param("." * 32_750 + trace(), PLAIN, id="after a long line"),
        (f'# {HIPBLASLT}\n"/opt/rocblas-bench" -f gemm -m24 -n40 -k56', "f32-NN-24x40x56-cublas"),
        (HIPBLASLT + "--workspace 0", "f16-NN-24x40x56-workspace=0-cublaslt"),
        (ROCBLAS + "gemm -r d --alpha -2 # -m 1", "f64-NN-24x40x56-alpha=-2.0-cublas"),
        (
            ROCBLAS + "gemm -r f32_c \\\n  --transposeA=C --alphai -1 | tee log",
            "c64-CN-24x40x56-alpha_imag=-1.0-cublas",
        ),
        (
            ROCBLAS + "gemm_batched_ex --a_type h --b_type h --c_type s --d_type s "
            "--compute_type s --batch_count 2",
            "f16-NN-24x40x56-out_dtype=f32-batch=2-batch_mode=pointers-cublas",
        ),
        (HIPBLASLT + "--stride_a 0 --stride_c 0 --batch_count 1 --rotating 512 -i 9", PLAIN),
        (
            HIPBLASLT + "--bias_vector --activation_type relu -r bf16_r --transB T",
            "bf16-NT-24x40x56-epilogue=bias_relu-cublaslt",
        ),
        (HIPBLASLT + "-r f32_r --compute_type xf32_r", "f32-NN-24x40x56-compute=tf32-cublaslt"),
        (HIPBLASLT + "\n[0]:transA,m,n,k,hipblaslt-Gflops\nN,24,40,56,7.5\n", PLAIN),
        (trace("rocblaslt_matmul", library="HIPBLASLT") + HIPBLASLT, PLAIN),
        (
            "Validator,PT_VERSION,2.9\nGemmAndBiasTunableOp_Half_TN,tn_24_40_56,Default,0.1",
            "f16-TN-24x40x56-epilogue=bias-cublaslt",
        ),
        (
            "GemmStridedBatchedTunableOp_tf32_NT,nt_24_40_56_B_8_ld_32_40_24",
            "f32-NT-24x40x56-compute=tf32-lda=32-batch=8-cublas",
        ),
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_BFloat16_TN,"
            "tn_24_40_56_ld_56_56_24_rw_0_bias_None",
            "e4m3-TN-24x40x56-out_dtype=bf16-b_dtype=e5m2-cublaslt",
        ),
    ],
)
def test_a_call_becomes_its_case(imported, text, name):
    weights, workload = imported(f"step 1, loss 0.5\n{text}\ndone")
    assert weights == {name: 1} and not workload.left_out


FP8 = "e4m3-TN-24x40x56-out_dtype=f16-{}-cublaslt"
F16 = "f16-NN-24x40x56-{}-cublaslt"
I8 = {
    "Adesc": "[type=R_8I rows=24 cols=56 ld=24]",
    "Bdesc": "[type=R_8I rows=56 cols=40 ld=56]",
    **{f"{x}desc": "[type=R_8I rows=24 cols=40 ld=24]" for x in "CD"},
    "computeDesc": "[computeType=COMPUTE_32I scaleType=R_32F]",
}
STRIDES = {"strideA": 1344, "strideB": 4096, "strideC": 960}
NARROW = HIPBLASLT + "--transA T --c_type f16_r --d_type f16_r "
NEWER_CALLS = {
    fp8("fastAccumulationFlag=1"): FP8.format("fast_accum=True"),
    fp8("smCountTarget=112"): FP8.format("sm_count=112"),
    fp8("aScaleMode=OUTER_VEC_32F bScaleMode=OUTER_VEC_32F bScalePointer=0x7f0000004008"): (
        FP8.format("scaling=row-offset_scale_b=2")
    ),
    fp8("aScaleMode=VEC128_32F bScaleMode=BLK128x128_32F"): FP8.format("scaling=block"),
    fp8("aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F"): FP8.format("scaling=block_swapped"),
    fp8("aScaleMode=VEC128_32F bScaleMode=VEC128_32F"): FP8.format("scaling=block_1d"),
    fp8("aScaleMode=VEC32_UE8M0 bScaleMode=VEC32_UE8M0"): FP8.format("scaling=mx"),
    fp8("aScaleMode=VEC16_UE4M3 bScaleMode=VEC16_UE4M3", "R_4F_E2M1"): (
        "e2m1-TN-24x40x56-out_dtype=f16-scaling=nv-cublaslt"
    ),
    trace(operation="epilogue=EPILOGUE_GELU_AUX_BIAS epilogueAuxLd=24 biasPointer=0x7f000004"): (
        F16.format("epilogue=bias_gelu_aux-offset_bias=2")
    ),
    trace(operation="epilogue=EPILOGUE_DGELU_BGRAD"): F16.format("epilogue=dgelu_bgrad"),
    trace(operation="epilogue=EPILOGUE_DRELU epilogueAuxLd=128"): F16.format("epilogue=drelu"),
    trace(operation="epilogue=EPILOGUE_BGRADB"): F16.format("epilogue=bgrad_b"),
    trace(beta=1, C="0X7F0000009000"): F16.format("beta=1.0-c_input=separate"),
    trace(beta=1, Cdesc="[type=R_16F rows=24 cols=40 ld=0]"): (
        F16.format("beta=1.0-c_input=broadcast")
    ),
    trace(**I8): "i8-NN-24x40x56-out_dtype=i8-cublaslt",
    gemm("cublasSgemmStridedBatched", batchCount=1, **STRIDES): (
        "f32-NN-24x40x56-stride_b=4096-strided_call=True-cublas"
    ),
    ROCBLAS + "gemm_ex --beta 1 --outofplace": "f32-NN-24x40x56-beta=1.0-c_input=separate-cublaslt",
    NARROW + "-r f8_r --scaleA 2 --scaleB 2": FP8.format("scaling=row"),
    NARROW + "-r f4_r --scaleA 3 --scaleB 3": "e2m1-TN-24x40x56-out_dtype=f16-scaling=mx-cublaslt",
    HIPBLASLT + "--use_e --activation_type gelu": F16.format("epilogue=gelu_aux"),
    HIPBLASLT + "--gradient --bias_vector --bias_source a": F16.format("epilogue=bgrad_a"),
    HIPBLASLT + "--lda 32 -m 24 -n 0 -k 56 --lda 32 --grouped_gemm": (
        "f16-NN-24x40x56-lda=32-kind=grouped-groups=2-group_sizes=40,0-ragged=n-cublas"
    ),
    "hipblaslt-bench --grouped_gemm -m 24 -n 40 -k 7 9 --transB T": (
        "f16-NT-24x40x16-kind=grouped-groups=2-group_sizes=7,9-ragged=k-cublas"
    ),
    "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_Half_TN,tn_8_40_56_rw_1": (
        "e4m3-TN-8x40x56-out_dtype=f16-scaling=row-cublaslt"
    ),
}


def test_scales_groups_and_other_call_forms_become_their_cases(imported):
    # Each call has another count, so that a weight identifies its line.
    text = "".join(f"{line}\n" * count for count, line in enumerate(NEWER_CALLS, 1))
    weights, workload = imported(text)
    assert not workload.left_out
    assert weights == {name: count for count, name in enumerate(NEWER_CALLS.values(), 1)}


@pytest.mark.parametrize(
    "text, words",
    [
        (trace(operation="epilogue=EPILOGUE_DRELU epilogueAuxLd=256"), "mask has more padding"),
        (HIPBLASLT + "--use_e --activation_type relu", "mask of bits"),
        (fp8("aScaleMode=OUTER_VEC_32F"), '"OUTER_VEC_32F" for A with "SCALAR_32F" for B'),
        (fp8("dOutScaleMode=VEC32_UE8M0"), "doutscalemode"),
        (trace(operation="epilogue=EPILOGUE_GELU_AUX epilogueAuxLd=32"), "auxiliary matrix"),
        (trace(operation="epilogue=EPILOGUE_DGELU epilogueAuxScalePointer=0x70"), "auxscale"),
        (trace(operation="epilogue=EPILOGUE_BGRADA biasDataType=R_32F"), "a bias in f32"),
        (trace(Bdesc="[type=R_8I rows=56 cols=40 ld=56]"), "weight-only cases take"),
        (trace(operation="pointerMode=MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO"), "vector"),
        (trace(operation="epilogue=EPILOGUE_BIAS biasDataType=R_32F"), "a bias in f32"),
        (trace(Adesc="[type=R_4U rows=24 cols=56 ld=24]"), "R_4U"),
        (fp8("", "R_4F_E2M1"), "e2m1 needs a scaling"),
        (trace(Adesc="[type=R_16F rows=24 cols=56 ld=24 order=ORDER_COL32]"), "COL32"),
        (trace(Adesc="[type=R_16F rows=24 cols=57 ld=24]"), "do not agree"),
        (trace(beta=1, Cdesc="[type=R_16F rows=24 cols=40 ld=32]"), "C is read"),
        (trace()[:300], "truncated"),
        (gemm(m=0), "m: 0 is outside"),
        (gemm("cublasCgemm3m"), "cublasCgemm3m"),
        (gemm("cublasGemmGroupedBatchedEx"), "Grouped"),
        (gemm(math="CUBLAS_PEDANTIC_MATH"), "PEDANTIC"),
        (gemm().partition("ldc")[0] + "ldc: type=int; val=2", "truncated"),
        (ROCBLAS + "gemm_strided_batched --batch_count 2 --stride_a 7", "of A overlap"),
        (ROCBLAS + "gemm_ex -r bf16_r", 'compute type "bf16_r"'),
        ("rocblas-bench -f gemm -m 4096 -n 40", "has no k"),
        ("hipblaslt-bench -m 8 16 -n 8 16 -k 8 16\n", '"8 16"'),
        ("hipblaslt-bench --yaml calls.yaml", "another file"),
        (ROCBLAS + "gemm --lda 3", "lda is shorter"),
        (HIPBLASLT + "-r f8_fnuz_r --b_type f8_r", "e4m3fnuz cannot be multiplied by e4m3"),
        (HIPBLASLT + "--b_type bf16_r", "only the 8-bit floats mix"),
        (HIPBLASLT + "--grouped_gemm -m 8 -n 8", "more than one of m, n and k"),
        (HIPBLASLT + "--grouped_gemm -m 8 --ldd 24 8\n", "because of their ldc"),
        (HIPBLASLT + "--grouped_gemm -n 8 --bias_vector", "epilogue does not apply"),
        (HIPBLASLT + "-r f8_r --scaleA 2 --scaleB 1", "--scaleA 2 --scaleB 1"),
        (HIPBLASLT + "--gradient --activation_type relu", "--gradient"),
        (HIPBLASLT + "--activation_type swish", "swish"),
    ],
)
def test_an_unsupported_call_is_counted_with_its_reason(imported, text, words, tmp_path):
    weights, workload = imported(OTHER + text)
    ((reason, count),) = workload.left_out.items()
    assert list(weights) == ["f32-NN-1x2x3-cublas"] and count == 1 and words in reason
    assert reason in (tmp_path / "app.toml").read_text()


def test_repeated_calls_become_weights_regardless_of_their_addresses(imported):
    wide = {f"{x}desc": "[type=R_16F rows=24 cols=80 ld=24]" for x in "CD"}
    text = "".join(trace(A=hex(0x7F0000001000 + 16 * n)) for n in range(5))
    text += trace(Bdesc="[type=R_16F rows=56 cols=80 ld=56]", **wide) * 2
    assert imported(text).weights == {PLAIN: 5, "f16-NN-24x80x56-cublaslt": 2}
    text = f"     28 A=b {HIPBLASLT}\n{ROCBLAS}gemv; {HIPBLASLT}; {HIPBLASLT}\n"
    assert imported(text).weights == {PLAIN: 30}


def test_on_an_amd_gpu_the_calls_of_amds_logs_run_in_their_own_libraries(imported, tmp_path):
    calls = {
        ROCBLAS + "gemm": "f32-NN-24x40x56-rocblas",
        ROCBLAS + "gemm_ex --beta 1 --outofplace": (
            "f32-NN-24x40x56-beta=1.0-c_input=separate-rocblas"
        ),
        NARROW + "-r f8_fnuz_r": "e4m3fnuz-TN-24x40x56-out_dtype=f16-hipblaslt",
    }
    imported("\n".join(calls))
    plan = plan_job(tmp_path / "app.toml", kind="amd")[1]
    assert {entry.case.name for entry in plan.entries} == set(calls.values())
    imported(trace("rocblaslt_matmul", library="HIPBLASLT"))
    (entry,) = plan_job(tmp_path / "app.toml", kind="amd")[1].entries
    assert entry.case.name == "f16-NN-24x40x56-hipblaslt"


def test_a_truncated_record_does_not_affect_the_next_one_on_its_line(imported):
    weights, workload = imported(trace("cublasLtHSHMatmul")[:200] + trace())
    assert weights == {PLAIN: 1} and workload.left_out.total() == 1


def test_assumptions_are_reported(imported):
    assert "In 2 records, alpha and beta are not given" in imported(gemm() * 2).workload.remarks[0]


def test_a_log_without_trace_lines_says_how_to_get_them(imported):
    with pytest.raises(UserError, match="CUBLASLT_LOG_LEVEL=2"):
        imported(trace().replace("Trace", "Api"))


@given(st.sampled_from([trace(**BATCHED), gemm("cublasGemmEx", **HALF)]), st.data())
def test_a_log_truncated_anywhere_gives_the_complete_call_or_none(imported, text, data):
    whole = imported(OTHER + text).weights
    assert imported(OTHER + text[: data.draw(st.integers(0, len(text)))]).weights.keys() <= {*whole}
