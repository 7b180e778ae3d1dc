"""Compares the backends' constants with AMD's bindings, and tests the rules that need no GPU."""

import json
import os
import re
import subprocess
import sys
from ctypes import c_int, c_int64, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import pytest

from farm.backends import _amd as amd
from farm.backends._amd import lt_api
from farm.backends._torch.call import torch_call
from farm.backends._torch.limits import refusal, rocm_refusal
from farm.backends.torch import Torch
from farm.model.errors import DeviceFault, LibraryError, Unsupported, UserError
from farm.model.memory.matrices import matrices_of
from farm.workflows.plan import plan_job
from tests.support.benches import make_case
from tests.support.commands import invoke
from tests.support.rocm import install, variables_for

ENUMERATORS = """
import enum, json
from rocm.bindings import hip, hipblas, hipblaslt
types = [x for module in (hip, hipblas, hipblaslt) for x in vars(module).values()]
types = [x for x in types if isinstance(x, type) and issubclass(x, enum.Enum)]
print(json.dumps({name: x.value for each in types for name, x in each.__members__.items()}))
"""


@pytest.fixture(scope="module")
def bindings(tmp_path_factory):
    """The folder of AMD's bindings, which were generated from the headers of ROCm 10."""
    names = (f"rocm-bindings-{each}==10.0.0.0.1.2" for each in ("core", "hip", "libraries"))
    install(folder := tmp_path_factory.mktemp("bindings"), *names)
    return folder


@pytest.mark.download
def test_the_constants_are_those_of_amds_headers(bindings):
    real = json.loads(subprocess.check_output([sys.executable, "-c", ENUMERATORS], cwd=bindings))
    floats = {"e4m3": "8F_E4M3", "e5m2": "8F_E5M2", "bf16": "16BF", "tf32": "32F_FAST_TF32"}
    floats |= {"e4m3fnuz": "8F_E4M3_FNUZ", "e5m2fnuz": "8F_E5M2_FNUZ"}
    prefixes = {"MatrixLayout": "MATRIX_LAYOUT", "MatmulDesc": "MATMUL_DESC"}

    def suffix(dtype):
        return floats.get(dtype, dtype[1:] + dtype[0].upper())

    ours = {
        **{f"HIP_R_{suffix(name)}": x for name, x in lt_api.DATA_TYPES.items()},
        **{f"HIPBLAS_COMPUTE_{suffix(name)}": x for name, x in lt_api.COMPUTE_TYPES.items()},
        **{f"HIPBLASLT_EPILOGUE_{name}": x for name, x in lt_api.EPILOGUES.items()},
        **{f"HIPBLAS_STATUS_{name}": x for x, name in enumerate(lt_api.STATUSES)},
        **{f"HIPBLAS_OP_{name}": x for x, name in enumerate("NTC", amd.OPERATION_N)},
        **{
            f"HIPBLASLT_{prefixes.get(kind, 'MATMUL_PREF')}_{name}": number
            for kind, attributes in lt_api.ATTRIBUTES.items()
            for name, (number, _) in attributes.items()
        },
        "HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F": lt_api.OUTER_VECTOR,
    }
    assert {name: real[name] for name in ours} == ours


@pytest.mark.download
def test_the_signatures_are_those_of_amds_headers(bindings):
    declared = (bindings / "rocm" / "bindings" / "cyhipblaslt.pxd").read_text()
    integers = {"size_t": c_size_t, "uint64_t": c_uint64, "int64_t": c_int64}

    def c_type(parameter):
        if re.search(r"\*|Desc_t|Layout_t|Preference_t|Stream_t", parameter):
            return c_void_p
        return integers.get(parameter.split()[0], c_int)

    for name, ours in lt_api.SIGNATURES.items():
        parameters = re.search(rf"^cdef \w+ hipblasLt{name}\((.*?)\)", declared, re.M)[1]
        assert (name, list(map(c_type, parameters.split(",")))) == (name, ours)


SUITES = """
[[suite]]
name = "default"
shape = "8x8x8"
[[suite]]
name = "named"
backend = ["cublaslt", "hipblaslt", "torch"]
shape = "8x8x8"
"""


@pytest.mark.parametrize(
    ("device", "backends"),
    [
        ("gpu", ["cublas", "cublaslt", "torch"]),
        ("nvidia", ["cublas", "cublaslt", "torch"]),
        ("amd", ["rocblas", "hipblaslt", "torch"]),
        ("cpu", ["blas", "torch"]),
    ],
)
def test_a_plan_has_the_backends_of_its_platform(write_job, device, backends):
    _, plan = plan_job(write_job(SUITES), kind=device)
    assert [entry.case.backend for entry in plan.entries] == backends
    assert len(plan.skipped) == (2 if device == "cpu" else 0)


def test_the_plan_for_amd_says_what_is_left_out_and_that_it_is_experimental(write_job):
    shown = invoke("plan", write_job(SUITES), "--device", "amd").stdout
    assert "its backend needs an NVIDIA GPU" in shown and "experimental" in shown


def test_a_job_for_only_the_other_vendor_is_refused(write_job):
    types = 'dtype = ["f32", "f64"]\nout_dtype = "f32"'
    job = write_job(f'[[suite]]\nname = "a"\nbackend = "rocblas"\nshape = "8x8x8"\n{types}')
    with pytest.raises(UserError, match=r"no case is left: its backend needs an AMD GPU$"):
        plan_job(job, kind="gpu")


def test_fnuz_types_mix_only_with_each_other(write_job):
    types = 'dtype = "bf8_fnuz"\nb_dtype = ["e4m3", "float8_e4m3fnuz"]\nout_dtype = ["e4m3", "f32"]'
    _, plan = plan_job(write_job(f'[[suite]]\nname = "a"\nshape = "8x8x8"\n{types}'), kind="amd")
    (case,) = (entry.case for entry in plan.entries)
    assert (case.dtype, case.b_dtype, case.out_dtype) == ("e5m2fnuz", "e4m3fnuz", "f32")


@pytest.mark.download
def test_ray_starts_on_a_node_where_slurm_sets_only_rocrs_variable(rocm):
    variables = {k: v for k, v in os.environ.items() if not k.endswith("_VISIBLE_DEVICES")}
    variables |= variables_for(rocm) | {"FAKE_GPUS": "3", "ROCR_VISIBLE_DEVICES": "1,2"}
    code = """
from farm.cluster.ray.session import list_ray_nodes, session
with session(None, None):
    print(list_ray_nodes()[0]["Resources"]["GPU"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], env=variables) == b"2.0\n"


def test_a_filter_hides_the_suites_of_the_other_vendor(write_job):
    suites = f'{SUITES}\n[[suite]]\nname = "green"\nbackend = "cublas"\nshape = "4x4x4"'
    shown = invoke("plan", write_job(suites), "--device", "amd", "-k", "rocblas").stdout
    assert "green" in shown and "needs an NVIDIA GPU" not in shown


FP8 = {"transpose": "TN", "out_dtype": "bf16"}


@pytest.mark.parametrize(
    ("architecture", "dtype", "axes", "need"),
    [
        ("gfx942", "e4m3fnuz", FP8 | {"scaling": "row"}, None),
        ("gfx950", "e4m3", FP8, None),
        ("gfx942", "f32", {"compute": "tf32"}, None),
        ("gfx942", "e4m3", FP8, "8-bit floats that a gfx942 has"),
        ("gfx90a", "e4m3fnuz", FP8, "8-bit floats that a gfx90a has"),
        ("gfx942", "e4m3fnuz", FP8 | {"scaling": "row", "out_dtype": "f16"}, "a bf16 result"),
        ("gfx950", "e4m3", FP8 | {"scaling": "block"}, "an NVIDIA GPU for scales per block"),
        ("gfx942", "e4m3fnuz", FP8 | {"fast_accum": True}, "fast_accum"),
        ("gfx90a", "f32", {"compute": "tf32"}, "a GPU with tf32"),
    ],
)
def test_pytorch_on_rocm_has_its_own_limits(architecture, dtype, axes, need):
    case = make_case((128, 128, 512), dtype, "torch", **axes)
    call = torch_call(case, matrices_of(case), "gpu")
    reason = rocm_refusal(case, call, architecture)
    assert need in reason if need else reason is None
    assert not dtype.endswith("fnuz") or "an AMD GPU" in refusal(case, call, (9, 0))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("HIP error: an illegal memory access was encountered", DeviceFault),
        ("CUDA error: HIPBLAS_STATUS_NOT_SUPPORTED when calling `hipblasLtMatmul`", Unsupported),
        ("CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate`", MemoryError),
        ("CUDA error: HIPBLAS_STATUS_INTERNAL_ERROR when calling `hipblasLtMatmul`", LibraryError),
    ],
)
def test_the_errors_of_pytorch_on_rocm_are_translated(text, kind):
    cuda = SimpleNamespace(OutOfMemoryError=MemoryError)
    backend = SimpleNamespace(_torch=SimpleNamespace(cuda=cuda))
    call = SimpleNamespace(function="torch._scaled_mm")
    assert type(Torch._translated(backend, RuntimeError(text), call)) is kind
