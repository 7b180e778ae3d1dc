"""Tests the GPU backends, own kernels, and operations other than a plain GEMM."""

from dataclasses import replace
from functools import cache

import pytest

from farm import backends
from farm.measure.dispatch import serve
from farm.model.invalid_calls import PROBES, may_fault_device
from farm.model.protocol.messages import CountInstances, Start, TimeReplicate
from farm.model.run.result import Check, Status
from farm.model.run.settings import Environment
from farm.spec.own_kernels import build_bundle
from farm.worker.install.environment import install_environment
from tests.support.benches import make_bench, make_case, make_contraction, measure

pytestmark = pytest.mark.gpu

SHAPE = (128, 96, 256)
PERMUTED = {"modes": "3;6,20;5,24;8,18", "einsum": "kbgla,dlckg->cagdb", "d": "add+multiply"}
FP8 = {"transpose": "TN", "scale_a": 0.75, "scale_b": 1.5}


@pytest.fixture(scope="module")
def bench_of(gpu):
    return cache(lambda backend: make_bench(gpu, backend))


@pytest.fixture
def run(bench_of):
    return lambda case: measure(bench_of(case.backend), case)


def sparse(shape, **axes):
    return make_case(shape, "f16", "cusparselt", kind="sparse", layout="row", **axes)


@pytest.mark.parametrize(
    "case",
    [
        *(
            case
            for backend in ("cublas", "cublaslt")
            for case in (
                make_case(SHAPE, "f16", backend, batch=3, gap=8, stride_a=0, layout="row"),
                make_case(SHAPE, "f32", backend, batch=3, pointer_mode="device", beta=0.5),
                make_case(SHAPE, "f16", backend, batch=5, batch_mode="pointers", beta=0.5),
                make_case(SHAPE, "i8", backend, transpose="TN", beta=1.0),
                make_case(SHAPE, "c64", backend, transpose="CT", layout="row", alpha_imag=-0.5),
                make_case(SHAPE, "c128", backend, transpose="NC", beta_imag=0.5),
            )
        ),
        *(
            make_contraction(dtype="f16", backend=b, **PERMUTED)
            for b in ("cublas", "cublaslt", "cupy")
        ),
        make_case(SHAPE, "e4m3", "cublaslt", out_dtype="bf16", epilogue="bias", **FP8),
        make_case(SHAPE, "e5m2", "cublaslt", b_dtype="e4m3", scale_d=0.3, **FP8),
        make_case(SHAPE, "f32", "cublaslt", epilogue="bias_gelu", layout="row"),
        make_case(SHAPE, "bf16", "cublaslt", epilogue="bias_relu", batch=2),
        make_case(SHAPE, "c64", "cupy", transpose="CN", pad=3),
        make_case(SHAPE, "f16", "cupy", batch=3, layout="row"),
    ],
    ids=lambda case: case.name,
)
def test_a_case_passes_and_is_timed(run, case):
    reply = run(case)
    assert reply.failure is None
    assert reply.replicate.time_us > 0 and reply.kernels


def test_the_recorded_configuration_runs_the_same_kernel_again(run, bench_of):
    case = make_case((512, 512, 2048), "bf16", "cublaslt")
    count = serve(bench_of("cublaslt"), CountInstances(case)).instances
    assert count > 1
    for index in range(count):
        picked = run(case._replace(algo=str(index)))
        again = run(case._replace(algo=picked.algorithm.algo_config))
        assert again.failure is None
        assert (again.kernels, again.algorithm) == (picked.kernels, picked.algorithm)
    assert run(case._replace(algo=str(count))).failure.status == Status.UNSUPPORTED


@pytest.mark.parametrize("transpose", ["NN", "NT", "TN", "TT"])
def test_a_sparse_product_passes_and_has_a_dense_time(run, transpose):
    reply = run(sparse((8, 32, 64), transpose=transpose, beta=0.5))
    assert reply.failure is None
    assert reply.replicate.dense_us > 0


def test_a_refused_sparse_shape_is_unsupported_and_the_message_gives_the_rule(run):
    failure = run(sparse((16, 24, 64))).failure
    assert (
        failure.status == Status.UNSUPPORTED and "of B must be multiples of 16" in failure.message
    )


@pytest.mark.parametrize("batch_mode", ["strided", "pointers"])
@pytest.mark.parametrize(
    "probe",
    # Null scalars crash the process. They and a negative batch count are known issues in the
    # shipped jobs.
    [p for p in PROBES if not may_fault_device(p, "device") and p != "negative_batch"],
)
def test_cublas_keeps_its_contract(run, probe, batch_mode):
    axes = {"kind": "contract", "probe": probe, "batch_mode": batch_mode, "beta": 0.5}
    reply = run(make_case(backend="cublas", **axes))
    assert reply.failure is None
    assert (reply.verification.answer == "success") == probe.startswith("zero")


TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(a, b, c, k, lda, ldb, ldc, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    steps = tl.arange(0, TILE)
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        left = tl.load(a + rows + (start + steps[None, :]) * lda)
        sums += tl.dot(left, tl.load(b + start + steps[:, None] + cols * ldb))
    tl.store(c + rows + cols * ldc, sums)

def gemm(a, b, c, m, n, k, lda, ldb, ldc):
    tensors = (torch.as_tensor(each, device="cuda") for each in (a, b, c))
    kernel[m // 32, n // 32](*tensors, k, lda, ldb, ldc, 32)
"""
ON_OTHER_STREAM = """
import cupy
other = cupy.cuda.Stream(non_blocking=True)

def gemm(a, b, c):
    with other:
        c.fill(1)
"""


@pytest.fixture
def own(bench, tmp_path, monkeypatch):
    """A function that returns a bench for an own kernel, given its source."""

    def load(source):
        monkeypatch.setenv("FARM_CACHE", str(tmp_path))
        name = f"{tmp_path.name}.py:gemm"
        (tmp_path / name.partition(":")[0]).write_text(source)
        start = Start(Environment(), bench.settings, (name,), 0, 1.0)
        start = install_environment(start, build_bundle(tmp_path / "job.toml", [name], []))
        return replace(bench, backend=backends.load_own(name, start, "gpu", bench.device.stream))

    return load


def test_a_triton_kernel_is_verified_and_named(own):
    pytest.importorskip("triton")
    reply = measure(own(TRITON), make_case(SHAPE, "f16"))
    assert reply.failure is None
    assert [kernel.name for kernel in reply.kernels] == ["kernel"]


def test_a_kernel_on_another_stream_is_never_timed(own, gpu):
    import cupy

    failure = serve(own(ON_OTHER_STREAM), TimeReplicate(make_case(SHAPE), 0, None)).failure
    cupy.cuda.Device().synchronize()
    assert failure.check == Check.LIBRARY_STATUS and "launched nothing" in failure.message


ON_DEFAULT_STREAM = """
import cupy

def gemm(a, b, c):
    with cupy.cuda.Stream.null:
        cupy.matmul(a, b, out=c)
        cupy.cuda.get_current_stream().synchronize()

gemm.capturable = False
"""


def test_work_on_the_default_stream_is_timed_too(own):
    case = make_case((4096, 4096, 4096), layout="row")
    reply = measure(own(ON_DEFAULT_STREAM), case)
    assert reply.failure is None
    # No GPU comes near 1,000 TFLOP/s in f32. If the work were not timed, the rate would be far
    # higher.
    assert case.flops / reply.replicate.time_us / 1e6 < 1000


@pytest.mark.parametrize("change", ["with cupy.cuda.Stream(): pass", "cupy.cuda.Stream.null.use()"])
def test_a_kernel_cannot_leave_another_stream_current(own, gpu, change):
    import cupy

    source = f"import cupy\ndef gemm(a, b, c):\n    c[...] = a @ b\n    {change}\n"
    assert measure(own(source + "gemm.capturable = False"), make_case(SHAPE)).failure is None
    assert cupy.cuda.get_current_stream().ptr == gpu.stream
