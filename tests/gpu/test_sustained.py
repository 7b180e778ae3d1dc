"""Tests timing under sustained load."""

import pytest

from tests.gpu.tampering import faulty, gpu_case
from tests.support.benches import make_bench, make_case, measure, with_settings

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def bench(gpu):
    return make_bench(gpu, "cublas", window_s=0.5)


def test_a_replicate_has_its_energy_and_the_clock_under_load(gpu, bench):
    reply = measure(bench, gpu_case((4096, 4096, 4096), "bf16", load="sustained"))
    assert reply.failure is None
    replicate = reply.replicate
    watts = 1e3 * replicate.energy_mj / replicate.time_us
    assert 0.3 < watts / gpu.describe().power_limit_w < 1.2
    assert replicate.telemetry.sm_clock_mhz and replicate.calibration is None


@pytest.mark.parametrize(
    ("backend", "axes"),
    [
        ("cublas", {"beta": 0.5}),
        ("cublas", {"init": "zeros", "batch": 3}),
        ("cublas", {"deterministic": False, "concurrent": True}),
        ("cublaslt", {"epilogue": "bias_relu"}),
        ("cusparselt", {"kind": "sparse", "layout": "row"}),
        ("cupy", {"layout": "row"}),
        ("torch", {"layout": "row"}),
    ],
    ids=str,
)
def test_each_backend_passes_under_load(gpu, backend, axes):
    case = make_case((512, 512, 512), "f16", backend, load="sustained", **axes)
    reply = measure(make_bench(gpu, backend, window_s=0.2), case)
    assert reply.failure is None and reply.replicate.time_us > 0


def test_a_bit_that_flips_once_in_ten_thousand_calls_is_caught(bench):
    case, flipping = gpu_case(load="sustained"), faulty(bench, "flips_rarely")
    failure = measure(with_settings(flipping, window_s=5), case).failure
    assert failure.check == "repeat" and "under sustained load" in failure.message
