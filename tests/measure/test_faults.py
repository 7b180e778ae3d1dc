"""Tests that the oracle catches each planted fault, and reports the right check."""

import math

import pytest

from farm.measure.dispatch import serve
from farm.measure.oracle import exact
from farm.model.case import sequence_text
from farm.model.errors import DeviceFault, LibraryError
from farm.model.protocol.messages import TimeReplicate, Verify
from farm.model.run.result import LISTED_ELEMENTS, Check, Status
from tests.support.benches import make_case, measure, with_settings
from tests.support.faults import FAULTS, PLACEMENTS

SHAPE = (33, 17, 129)


@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "bf16"])
@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("fault, axes, check", FAULTS)
def test_a_fault_is_caught_and_named(faulty, fault, axes, check, dtype, placement):
    failure = measure(faulty(fault), make_case(SHAPE, dtype, **axes, **placement)).failure
    assert (failure.status, failure.check) == (Status.FAIL, check)
    assert len(failure.wrong_elements) == min(failure.wrong_count, LISTED_ELEMENTS) > 0
    assert all(each.got != each.expected for each in failure.wrong_elements)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 5, 3), (300, 700, 20)])
def test_one_wrong_element_is_listed_with_index_got_and_expected(faulty, shape):
    failure = measure(faulty("one_wrong"), make_case(shape)).failure
    (wrong,) = failure.wrong_elements
    assert (wrong.matrix, wrong.row, wrong.col) == ("C", shape[0] // 2, shape[1] // 3)
    assert wrong.got == wrong.expected + 1
    assert f"1 wrong element. C[{wrong.row}, {wrong.col}] got {wrong.got}" in failure.message


def test_the_first_wrong_elements_are_listed_in_order(faulty):
    failure = measure(faulty("last_column_unwritten"), make_case((300, 300, 2))).failure
    assert failure.wrong_count == 300
    assert [(e.row, e.col) for e in failure.wrong_elements] == [(i, 299) for i in range(8)]
    assert math.isnan(failure.wrong_elements[0].got)


@pytest.mark.parametrize("shape", [(1, 1, 9999), (2, 3, 20_000), (1, 50, 9999), (64, 8, 9999)])
def test_a_dropped_term_is_found_when_k_is_too_long_for_an_exact_bf16_sum(faulty, shape):
    reply = measure(faulty("drops_last_term"), make_case(shape, "bf16"))
    assert reply.failure.check == Check.EXACT


@pytest.mark.parametrize("shape", [(16, 32, 64), (255, 255, 255), (100, 100, 1), (16, 16, 65536)])
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_operands_rounded_to_tf32_fail_accuracy(faulty, shape, dtype):
    reply = measure(faulty("tf32"), make_case(shape, dtype))
    assert reply.failure.check == Check.ACCURACY
    assert reply.failure.wrong_count > 0
    assert 2e-4 < reply.verification.accuracy.frobenius_error < 4e-4


def test_sums_kept_in_f16_fail_the_norm_although_no_element_stands_out(faulty):
    reply = measure(faulty("half_sums"), make_case((64, 64, 128), "f16"))
    accuracy = reply.verification.accuracy
    assert reply.failure.check == Check.ACCURACY and "Frobenius" in reply.failure.message
    assert accuracy.max_error < accuracy.max_error_bound
    assert reply.failure.wrong_elements


def test_one_inaccurate_element_among_many_fails(faulty):
    failure = measure(faulty("one_inaccurate"), make_case((200, 200, 64))).failure
    assert (failure.check, failure.wrong_count) == (Check.ACCURACY, 1)


def test_a_last_bit_that_differs_between_calls_fails_repeat(faulty):
    failure = measure(faulty("wavers"), make_case(SHAPE)).failure
    assert (failure.check, failure.wrong_count) == (Check.REPEAT, 1)
    assert (failure.wrong_elements[0].row, failure.wrong_elements[0].col) == (32, 16)


@pytest.mark.parametrize("cache, beta", [("cold", 0.0), ("hot", -1e4)])
def test_every_output_of_the_timed_graph_is_checked(faulty, cache, beta):
    bench, case = faulty("wavers_seldom", cache=cache), make_case(beta=beta)
    verified = serve(bench, Verify(case))
    assert verified.failure is None
    reply = serve(bench, TimeReplicate(case, 0, verified.verification.digest))
    assert (reply.failure.check, reply.failure.wrong_count) == (Check.REPEAT, 1)
    assert reply.replicate is None


def test_a_wrong_result_that_varies_is_reported_as_varying(faulty):
    failure = measure(faulty("races"), make_case()).failure
    assert failure.check == Check.EXACT and "differ between calls" in failure.message


@pytest.mark.parametrize("fault", ["past_end", "changes_a", "wavers", "one_wrong"])
def test_a_failure_survives_running_out_of_memory_while_it_is_listed(faulty, monkeypatch, fault):
    def out_of_memory(*arguments):
        raise MemoryError

    bench = faulty(fault)
    monkeypatch.setattr(bench.device, "read", out_of_memory)
    monkeypatch.setattr(bench.device, "capture", out_of_memory)
    assert measure(bench, make_case()).failure.status == Status.FAIL


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("shape", [(65, 33, 4097), (3, 200, 9999)])
def test_a_last_term_dropped_in_one_corner_is_found(faulty, shape, dtype):
    failure = measure(faulty("corner_drops_last_term"), make_case(shape, dtype)).failure
    assert (failure.check, failure.wrong_count) == (Check.EXACT, 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_dropped_last_term_is_found_even_where_k_cannot_be_covered(faulty, monkeypatch, seed):
    monkeypatch.setattr(exact, "_MAX_LAUNCHES", 2)
    reply = measure(faulty("drops_last_term", seed=seed), make_case((2, 2, 131072), "bf16"))
    assert reply.failure.check == Check.EXACT and reply.verification.exact_coverage < 0.01


def test_a_device_fault_after_an_error_status_is_a_crash_of_the_same_case(faulty, monkeypatch):
    def raising(error):
        def fail(*arguments):
            raise error

        return fail

    bench = faulty("none")
    monkeypatch.setattr(bench.backend, "bind", raising(LibraryError("EXECUTION_FAILED")))
    assert measure(bench, make_case()).failure.check == Check.LIBRARY_STATUS
    monkeypatch.setattr(bench.device, "synchronize", raising(DeviceFault("an illegal address")))
    assert measure(bench, make_case()).failure.status == Status.CRASH


def test_a_term_dropped_from_one_element_is_found_in_exactly_one_phase_of_each_cycle(faulty):
    bench, case = faulty("drops_middle_term"), make_case((8, 2, 1024), "bf16")
    cycle = exact.plan_exact(case, "cpu").groups
    replies = [serve(with_settings(bench, k_phase=x), Verify(case)) for x in range(2 * cycle)]
    found = [x.verification.k_phase for x in replies if x.failure and x.failure.check == "exact"]
    assert cycle == 4 and len(found) == 2 and found[1] - found[0] == cycle


def test_an_earlier_call_is_not_skipped_silently_and_has_its_own_timeout(faulty):
    bench = faulty("none")
    bench.progress.reset(0, 1000.0)
    serve(bench, Verify(make_case(after=sequence_text([make_case()]))))
    assert bench.progress.seconds < 1000
    failure = serve(bench, Verify(make_case(after=sequence_text([make_case(sm_count=4)])))).failure
    assert failure.status == Status.UNSUPPORTED and "the earlier call" in failure.message
