from types import SimpleNamespace

import pytest

from farm.measure.timing.cooldown import Cooldown
from farm.model.run.result import Replicate


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, slept=0.0)
    clock.monotonic = lambda: clock.now

    def sleep(seconds):
        clock.now, clock.slept = clock.now + seconds, clock.slept + seconds

    clock.sleep = sleep
    monkeypatch.setattr("farm.measure.timing.cooldown.time", clock)
    return clock


def set_up(cooldown, clock, call_s, host_s=0.0):
    """Of one launch and one sample, which makes six calls in all."""
    cooldown.take()
    clock.now += 6 * call_s + host_s
    cooldown.earn(Replicate((call_s * 1e6,), 1, 0.0, None, 0.0, None))


def test_heavy_set_ups_keep_the_card_busy_for_a_third_of_the_time(clock):
    cooldown = Cooldown(0.0)
    for _ in range(100):
        set_up(cooldown, clock, 0.01)
    assert 100 * 0.06 / (clock.now - 100) == pytest.approx(1 / 3, rel=0.01)


def test_the_hosts_work_on_other_cases_counts_as_rest(clock):
    cooldown = Cooldown(0.0)
    for _ in range(100):
        set_up(cooldown, clock, 0.001)
        set_up(cooldown, clock, 1e-6, host_s=0.013)
    assert clock.slept == 0


def test_idleness_cannot_be_saved_up(clock):
    cooldown = Cooldown(0.0)
    clock.now += 3600
    set_up(cooldown, clock, 0.1)
    cooldown.take()
    assert clock.slept == pytest.approx(1.2, abs=0.03)


def test_another_process_takes_the_rest_that_is_owed(clock):
    set_up(first := Cooldown(0.0), clock, 0.1)
    Cooldown(first.over).take()
    assert clock.slept == pytest.approx(1.2, abs=0.03)
