"""Tests the oracle and the timer on the real cuBLAS."""

from dataclasses import replace

import pytest

from farm.measure.arena import MemoryArena
from farm.model.errors import LibraryError
from farm.model.number_formats import FORMATS, TYPE_COMBINATIONS
from farm.model.run.result import Check, Status
from tests.gpu.tampering import gpu_case, tampered
from tests.support.benches import measure, with_settings

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "dtype, out_dtype, compute",
    # The 8-bit types do not support odd sizes, and have their own tests.
    sorted(types for types in TYPE_COMBINATIONS if FORMATS[types[0]].size > 1),
)
@pytest.mark.parametrize("layout", ["col", "row"])
def test_every_type_passes_in_every_transpose(bench, dtype, out_dtype, compute, layout):
    for transpose in ("NN", "NT", "TN", "TT"):
        types = {"dtype": dtype, "out_dtype": out_dtype, "compute": compute}
        case = gpu_case(**types, layout=layout, transpose=transpose, pad=3, alpha=0.3, beta=-0.7)
        reply = measure(bench, case._replace(offset_b=1))
        assert reply.failure is None, case.name
        assert reply.verification.accuracy.frobenius_error > 0


@pytest.mark.parametrize("cache", ["cold", "hot"])
@pytest.mark.parametrize("beta", [0.0, 0.5])
def test_a_replicate_has_times_kernels_and_telemetry(bench, cache, beta):
    reply = measure(with_settings(bench, cache=cache), gpu_case((512, 512, 512), beta=beta))
    assert reply.failure is None
    assert reply.replicate.launches > 1
    assert min(*reply.replicate.samples_us, reply.replicate.host_us) > 0
    assert reply.replicate.telemetry.sm_clock_mhz > 0
    assert 1 <= len(reply.kernels) <= 3
    assert reply.kernels[-1].name and len(reply.kernels[-1].grid) == 3


def test_the_workspace_reaches_the_library(bench):
    case = gpu_case((128, 128, 65536))
    with_one, without = (measure(bench, case._replace(workspace=w)) for w in (32 << 20, 0))
    assert with_one.failure is None and without.failure is None
    assert with_one.kernels != without.kernels


def test_an_error_status_is_a_failure_of_the_library(bench):
    case = gpu_case()
    with pytest.raises(LibraryError, match="INVALID_VALUE"):
        bench.backend.bind(case._replace(lda=1), bench.place(case)).launch()
    assert measure(tampered(bench, lda=1), case).failure.check == Check.LIBRARY_STATUS


def test_a_refused_combination_is_unsupported(bench):
    reply = measure(bench, gpu_case(dtype="bf16", compute="f16"))
    assert reply.failure.status == Status.UNSUPPORTED


def test_a_case_too_large_for_the_gpu_affects_only_that_case(bench):
    unlimited = replace(bench, arena=MemoryArena(bench.device, limit=1 << 60))
    assert measure(unlimited, gpu_case((600_000, 600_000, 8))).failure.status == Status.NO_MEMORY
    assert measure(unlimited, gpu_case()).failure is None


def test_positions_past_32_bits_are_reached(bench):
    case = gpu_case((64, 40, 64), ldc=2**27)
    assert measure(bench, case).failure is None
    reply = measure(tampered(bench, lambda o: o.c.address_of(5, 39)), case)
    assert [(each.row, each.col) for each in reply.failure.wrong_elements] == [(5, 39)]
