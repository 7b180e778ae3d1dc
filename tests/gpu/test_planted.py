"""Tests that the oracle catches each fault that is planted around the real cuBLAS."""

from pathlib import Path

import pytest

from farm import backends
from farm.model.run.result import LISTED_ELEMENTS, Check, Status
from farm.spec.job import read_job
from farm.spec.planning.planner import make_plan
from tests.gpu.tampering import faulty, gpu_case, tampered
from tests.support.benches import measure, with_settings
from tests.support.faults import FAULTS, PLACEMENTS

pytestmark = pytest.mark.gpu

TYPES = ["f32", "f64", "f16", "bf16"]
SHAPE = (33, 17, 129)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_wrapper_alone_passes(bench, dtype):
    assert measure(faulty(bench, "none"), gpu_case(SHAPE, dtype)).failure is None


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("fault, axes, check", FAULTS)
def test_a_fault_is_caught_and_named(bench, fault, axes, check, dtype, placement):
    failure = measure(faulty(bench, fault), gpu_case(SHAPE, dtype, **axes, **placement)).failure
    assert (failure.status, failure.check) == (Status.FAIL, check)
    assert len(failure.wrong_elements) == min(failure.wrong_count, LISTED_ELEMENTS) > 0


@pytest.mark.parametrize(
    "fault, shape, dtype, check",
    [
        ("one_wrong", (8192, 8192, 8192), "bf16", Check.EXACT),
        ("one_inaccurate", (2000, 2000, 64), "f32", Check.ACCURACY),
        ("corner_drops_last_term", (65, 33, 4097), "f16", Check.EXACT),
        ("corner_drops_last_term", (3, 200, 9999), "bf16", Check.EXACT),
        ("wavers", SHAPE, "f32", Check.REPEAT),
    ],
)
def test_one_element_alone_fails_the_case(bench, fault, shape, dtype, check):
    failure = measure(faulty(bench, fault), gpu_case(shape, dtype)).failure
    assert (failure.check, failure.wrong_count) == (check, 1)


@pytest.mark.parametrize("cache, beta", [("cold", 0.0), ("hot", 0.5)])
def test_one_varying_call_in_a_graph_is_caught(bench, cache, beta):
    varying = with_settings(faulty(bench, "wavers_seldom"), cache=cache)
    assert measure(varying, gpu_case(SHAPE, "f32", beta=beta)).failure.check == Check.REPEAT


def test_a_wrong_result_that_varies_is_reported_as_varying(bench):
    failure = measure(faulty(bench, "races"), gpu_case(SHAPE, "f32")).failure
    assert failure.check == Check.EXACT and "differ between calls" in failure.message


@pytest.mark.parametrize(
    "scribble, check, element",
    [
        (lambda o: o.c.address_of(200, 77), Check.EXACT, ("C", 200, 77)),
        (lambda o: o.c.address_of(255, 3), Check.PADDING, ("C", 255, 3)),
        (lambda o: o.c.address_of(255, 128), Check.OUT_OF_BOUNDS, ("C", 255, 128)),
        (lambda o: o.b.address_of(9, 4), Check.INPUT_CHANGED, ("B", 9, 4)),
    ],
)
def test_one_overwritten_byte_is_found_and_located(bench, scribble, check, element):
    reply = measure(tampered(bench, scribble), gpu_case(pad=1))
    assert (reply.failure.check, reply.failure.wrong_count) == (check, 1)
    (wrong,) = reply.failure.wrong_elements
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
    assert measure(tampered(bench, **change), case).failure.check == check


def test_the_shipped_probes_tell_f16_sums_from_f32_sums(bench):
    job = read_job(Path(__file__).parents[2] / "jobs" / "nightly.toml", backends.catalog())
    probes = make_plan(job, "gpu", keywords="accumulation-probes/ not out_dtype").entries
    assert probes
    for case in (entry.case for entry in probes):
        assert measure(tampered(bench, compute="f16"), case).failure.check == Check.ACCURACY
