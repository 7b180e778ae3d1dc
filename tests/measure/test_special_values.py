"""Tests the pass with NaN, infinity, large numbers and subnormals."""

import numpy as np
import pytest

from farm.devices.cpu import Cpu
from farm.measure.dispatch import serve
from farm.model.protocol.messages import Dump
from farm.model.run.result import Check
from tests.support.benches import make_case, make_contraction, measure
from tests.support.quantized import grouped, linear, own_bench
from tests.support.special_values import CHOICES, FAULTS, KERNEL, measure_with


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return own_bench(Cpu(), tmp_path_factory.mktemp("kernel"), KERNEL)


@pytest.mark.parametrize("fault, axes, text", FAULTS)
def test_a_fault_is_caught_and_described(kernel, monkeypatch, fault, axes, text):
    assert measure_with(kernel, monkeypatch, None, **axes).failure is None
    failure = measure_with(kernel, monkeypatch, fault, **axes).failure
    assert failure.check == Check.SPECIAL_VALUES and text in failure.message
    assert failure.wrong_elements and all(x.got != x.expected for x in failure.wrong_elements)


@pytest.mark.parametrize("behavior, recorded", CHOICES)
def test_an_allowed_behavior_passes_and_is_recorded(kernel, monkeypatch, behavior, recorded):
    reply = measure_with(kernel, monkeypatch, behavior)
    assert (reply.failure, reply.verification.special_values) == (None, recorded)


@pytest.mark.parametrize(
    "case, recorded",
    [
        (make_case((1, 1, 1), alpha=-3.0, beta=0.5), "inf=kept subnormal=kept"),
        (make_case((3, 2, 9), "f16", alpha=3.0), "inf=kept partial_sums=kept subnormal=kept"),
        (make_case((9, 7, 5), "c64", transpose="CT", alpha_imag=2.0), "subnormal=kept"),
        (make_case((9, 7, 5), batch=3, stride_b=0, epilogue="bias"), "inf=kept subnormal=kept"),
        (make_contraction("2;3,2;4;5", einsum="gakb,gck->gacb"), "inf=kept subnormal=kept"),
        (linear("9x11x300", dtype="e4m3", scaling="block"), "subnormal=kept"),
        (grouped("7,0,3", dtype="f64", group_layout="masked"), "inf=kept subnormal=kept"),
        (grouped("7,0,3", ragged="k", dtype="f64"), "inf=kept subnormal=kept"),
        (make_case(epilogue="relu"), None),
        (make_case(dtype="i8"), None),
        (make_case(alpha=0.0), None),
    ],
)
def test_a_correct_library_passes_wherever_the_pass_applies(openblas, case, recorded):
    reply = measure(openblas, case)
    assert (reply.failure, reply.verification.special_values) == (None, recorded)


def test_a_kernel_that_insists_on_finite_and_aligned_operands_still_passes(kernel, monkeypatch):
    reply = measure_with(kernel, monkeypatch, "checks its operands")
    assert (reply.failure, reply.verification.special_values) == (None, "refused")


def test_a_dump_has_the_launch_with_special_values_that_fails(faulty, tmp_path):
    assert serve(faulty("spreads_nan"), Dump(make_case(), str(tmp_path))).failure is None
    a, reference, result = (np.load(tmp_path / f"{x}.npy") for x in ("A", "reference", "result"))
    assert np.isnan(a).sum() == 1 and reference[0, 0] == 0 and np.isnan(result[0, 0])
    assert len((tmp_path / "errors.csv").read_text().splitlines()) == 2
