"""The oracle and the timer on the real cuBLAS, right and with faults planted around its call."""

from dataclasses import replace
from pathlib import Path

import pytest

from farm import backends
from farm.measure.pool import Pool
from farm.model.backend import Backend, Call
from farm.model.errors import LibraryError
from farm.model.formats import FORMATS, TYPE_COMBINATIONS
from farm.model.result import Check, Status
from farm.spec.job import read_job
from farm.spec.planner import make_plan
from tests.support.benches import make_case, measure, with_settings

pytestmark = pytest.mark.gpu


def gpu_case(shape=(255, 129, 300), dtype="f16", **axes):
    return make_case(shape, dtype, "cublas", **axes)


class Tampered(Backend):
    """Runs another case than the one asked for, or overwrites a byte afterwards."""

    def __init__(self, bench, change, scribble):
        self.real, self.stream = bench.backend, bench.device.stream
        self.axes, self.change, self.scribble = self.real.axes, change, scribble

    def bind(self, case, operands):
        import cupy

        call = self.real.bind(case._replace(**self.change), operands)

        def launch():
            call.launch()
            if self.scribble:
                cupy.cuda.runtime.memsetAsync(self.scribble(operands) + 1, 0x5B, 1, self.stream)

        return Call(launch, call.symbol)


def tampered(bench, scribble=None, **change):
    return replace(bench, backend=Tampered(bench, change, scribble))


@pytest.mark.parametrize(
    "dtype, out_dtype, compute",
    # The 8-bit types take no odd sizes, and have tests of their own.
    sorted(types for types in TYPE_COMBINATIONS if FORMATS[types[0]].size > 1),
)
@pytest.mark.parametrize("layout", ["col", "row"])
def test_every_type_passes_in_every_transpose(bench, dtype, out_dtype, compute, layout):
    for transpose in ("NN", "NT", "TN", "TT"):
        types = {"dtype": dtype, "out_dtype": out_dtype, "compute": compute}
        case = gpu_case(**types, layout=layout, transpose=transpose, pad=3, alpha=0.3, beta=-0.7)
        reply = measure(bench, case._replace(offset_b=1))
        assert reply.setback is None, case.name
        assert reply.verification.accuracy.frobenius_error > 0


@pytest.mark.parametrize("cache", ["cold", "hot"])
@pytest.mark.parametrize("beta", [0.0, 0.5])
def test_a_set_up_has_times_kernels_and_telemetry(bench, cache, beta):
    reply = measure(with_settings(bench, cache=cache), gpu_case((512, 512, 512), beta=beta))
    assert reply.setback is None
    assert reply.replicate.launches > 1
    assert min(*reply.replicate.samples_us, reply.replicate.host_us) > 0
    assert reply.replicate.telemetry.sm_clock_mhz > 0
    assert 1 <= len(reply.kernels) <= 3
    assert reply.kernels[-1].name and len(reply.kernels[-1].grid) == 3


def test_the_workspace_reaches_the_library(bench):
    case = gpu_case((128, 128, 65536))
    with_one, without = (measure(bench, case._replace(workspace=w)) for w in (32 << 20, 0))
    assert with_one.setback is None and without.setback is None
    assert with_one.kernels != without.kernels


@pytest.mark.parametrize(
    "scribble, check, element",
    [
        (lambda o: o.c.address_of(200, 77), Check.EXACT, ("C", 200, 77)),
        (lambda o: o.c.address_of(255, 3), Check.PADDING, ("C", 255, 3)),
        (lambda o: o.c.address_of(255, 128), Check.OUT_OF_BOUNDS, ("C", 255, 128)),
        (lambda o: o.b.address_of(9, 4), Check.INPUT_CHANGED, ("B", 9, 4)),
    ],
)
def test_one_overwritten_byte_is_found_and_placed(bench, scribble, check, element):
    reply = measure(tampered(bench, scribble), gpu_case(pad=1))
    assert (reply.setback.check, reply.setback.wrong_count) == (check, 1)
    (wrong,) = reply.setback.wrong_elements
    assert (wrong.matrix, wrong.row, wrong.col) == element
    assert wrong.got != wrong.expected
    assert reply.kernels


@pytest.mark.parametrize(
    "case, change, check",
    [
        (gpu_case((1041, 2047, 9999), "bf16"), {"k": 9998}, Check.EXACT),
        (gpu_case((1, 1, 9999), "bf16"), {"k": 9998}, Check.EXACT),
        (gpu_case(), {"n": 128}, Check.UNWRITTEN),
        (gpu_case(), {"beta": 1.0}, Check.BETA_ZERO),
        (gpu_case(alpha=0.0), {"alpha": 1e-20}, Check.ALPHA_ZERO),
        (gpu_case((4096, 4096, 4096), "f32"), {"compute": "tf32"}, Check.ACCURACY),
        (gpu_case((512, 512, 65536), "f32"), {"compute": "tf32"}, Check.ACCURACY),
    ],
)
def test_a_call_that_differs_from_the_case_is_caught(bench, case, change, check):
    assert measure(tampered(bench, **change), case).setback.check == check


def test_the_shipped_probes_tell_f16_sums_from_f32_sums(bench):
    job = read_job(Path(__file__).parents[2] / "jobs" / "nightly.toml", backends.catalogue())
    probes = make_plan(job, "gpu", keywords="accumulation-probes/ not out_dtype").entries
    assert probes
    for case in (entry.case for entry in probes):
        assert measure(tampered(bench, compute="f16"), case).setback.check == Check.ACCURACY


def test_an_error_status_is_the_librarys_failure(bench):
    case = gpu_case()
    with pytest.raises(LibraryError, match="INVALID_VALUE"):
        bench.backend.bind(case._replace(lda=1), bench.place(case)).launch()
    assert measure(tampered(bench, lda=1), case).setback.check == Check.LIBRARY_STATUS


def test_a_refused_combination_is_unsupported(bench):
    reply = measure(bench, gpu_case(dtype="bf16", compute="f16"))
    assert reply.setback.status == Status.UNSUPPORTED


def test_a_case_too_large_for_the_card_costs_that_case_alone(bench):
    unlimited = replace(bench, pool=Pool(bench.device, limit=1 << 60))
    assert measure(unlimited, gpu_case((600_000, 600_000, 8))).setback.status == Status.NO_MEMORY
    assert measure(unlimited, gpu_case()).setback is None


def test_positions_past_32_bits_are_reached(bench):
    case = gpu_case((64, 40, 64), ldc=2**27)
    assert measure(bench, case).setback is None
    reply = measure(tampered(bench, lambda o: o.c.address_of(5, 39)), case)
    assert [(each.row, each.col) for each in reply.setback.wrong_elements] == [(5, 39)]
