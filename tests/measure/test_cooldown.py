"""Tests the cooldown between replicates, with a simulated clock."""

from types import SimpleNamespace

import pytest

from farm.measure.timing.cooldown import Cooldown, share_in_use
from farm.model.run.result import Kernel, Replicate
from tests.support.benches import make_case


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, slept=0.0)
    clock.monotonic = lambda: clock.now

    def sleep(seconds):
        clock.now, clock.slept = clock.now + seconds, clock.slept + seconds

    clock.sleep = sleep
    monkeypatch.setattr("farm.measure.timing.cooldown.time", clock)
    return clock


def run_replicate(cooldown, clock, call_s, host_s=0.0, share=1.0):
    """Simulate a replicate with one launch and one sample, which makes six calls in total."""
    cooldown.wait()
    clock.now += 6 * call_s + host_s
    cooldown.record(Replicate((call_s * 1e6,), 1, 0.0, None, 0.0, None), share)


def test_heavy_replicates_keep_the_gpu_busy_for_a_third_of_the_time(clock):
    cooldown = Cooldown(0.0)
    for _ in range(100):
        run_replicate(cooldown, clock, 0.01)
    assert 100 * 0.06 / (clock.now - 100) == pytest.approx(1 / 3, rel=0.01)


def test_the_hosts_work_on_other_cases_counts_as_cooldown(clock):
    cooldown = Cooldown(0.0)
    for _ in range(100):
        run_replicate(cooldown, clock, 0.001)
        run_replicate(cooldown, clock, 1e-6, host_s=0.013)
    assert clock.slept == 0


def test_earlier_idle_time_does_not_shorten_a_cooldown(clock):
    cooldown = Cooldown(0.0)
    clock.now += 3600
    run_replicate(cooldown, clock, 0.1)
    cooldown.wait()
    assert clock.slept == pytest.approx(1.2, abs=0.03)


def test_another_process_waits_for_the_remaining_cooldown(clock):
    run_replicate(first := Cooldown(0.0), clock, 0.1)
    Cooldown(first.cooled_at).wait()
    assert clock.slept == pytest.approx(1.2, abs=0.03)


def test_a_call_that_uses_at_most_a_third_of_the_sms_needs_no_cooldown(clock):
    cooldown = Cooldown(0.0)
    for _ in range(100):
        run_replicate(cooldown, clock, 0.01, share=1 / 3)
    assert clock.slept == 0


@pytest.mark.parametrize(
    ("grids", "share"),
    [([(2, 3, 1), (), (4, 1, 1)], 0.06), ([(1, 1, 1), (64, 64, 1)], 1), ([()], 1), ([], 1)],
)
def test_the_share_of_sms_is_that_of_the_largest_known_grid(grids, share):
    kernels = [Kernel("k", grid) for grid in grids]
    assert share_in_use(make_case(), kernels, 100) == share
    for second_gemm in ({"concurrent": True}, {"kind": "sparse"}):
        assert share_in_use(make_case(**second_gemm), kernels, 100) == 1
