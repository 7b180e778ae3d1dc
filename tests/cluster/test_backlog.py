"""The rules for retries and losses, with devices that are only functions."""

import random
from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from farm.cluster.work.backlog import Backlog
from farm.model.case import Entry
from farm.model.run.attempt import Purpose
from farm.model.run.fleet import DeviceId
from farm.model.run.result import Failure, Result, Status
from tests.support.benches import make_case

DEVICES = [DeviceId("H100", "580", f"GPU-{number}") for number in range(3)]
WRONG = Failure(Status.FAIL, "wrong")


def work(cases, fails=lambda device, m: False, loses=lambda: False, screened=0):
    """Return the backlog, all results with their devices, and the quarantined devices."""
    backlog, results, quarantined = Backlog("gpu", ["a", "b"], frozenset({"all"})), [], set()
    backlog.queue.add(
        [Entry("s", make_case((m + 1, 8, 8))) for m in range(cases)], DEVICES[0].target
    )
    for device in DEVICES:
        backlog.queue.add([Entry("all", make_case((m + 1, 9, 9))) for m in range(screened)], device)
    while chunks := [
        chunk
        for device in DEVICES
        if (
            chunk := backlog.next_chunk(
                device, len(DEVICES) - len(quarantined), device in quarantined
            )
        )
    ]:
        for chunk in chunks:
            for entry in chunk.entries:
                if loses():
                    backlog.requeue(chunk, "host", "gone")
                    break
                names = [chunk.environment] if chunk.environment else "ab"
                found = [Result(entry, name, None) for name in names]
                if fails(chunk.device, entry.case.m):
                    found[-1] = replace(found[-1], failure=WRONG)
                results += [(chunk.device, each) for each in backlog.record_results(chunk, found)]
            backlog.queue.record_time(chunk.device.target, chunk.entries, 0.1 * len(chunk.entries))
            if backlog.retries.is_faulty(chunk.device):
                quarantined.add(chunk.device)
    return backlog, results, quarantined


@given(st.integers(0, 40), st.integers(0, 5), st.floats(0, 0.4), st.randoms())
def test_whatever_is_lost_each_case_gets_its_rows_once_or_is_given_up(cases, screened, rate, dice):
    backlog, results, _ = work(
        cases, lambda device, m: m % 7 == 0, lambda: dice.random() < rate, screened
    )
    rows = Counter((r.entry, r.environment, r.target) for _, r in results if r.purpose == "first")
    assert set(rows.values()) <= {1}
    assert len(rows) == 2 * (cases + len(DEVICES) * screened - len(backlog.given_up))
    assert all((r.entry, r.environment, r.target) in rows for _, r in results)
    assert all(
        r.target.device == device
        for device, r in results
        if r.target.device and r.purpose == "first"
    )


def test_a_bad_device_is_quarantined_early_and_its_peers_do_the_rest():
    _, results, quarantined = work(3000, lambda device, m: device == DEVICES[1])
    firsts = [device for device, each in results if each.purpose == Purpose.FIRST]
    assert (
        quarantined == {DEVICES[1]}
        and len(firsts) == 2 * 3000
        and firsts.count(DEVICES[1]) < 2 * 30
    )


def test_a_device_that_fails_only_now_and_then_is_quarantined_too():
    dice = random.Random(0)
    assert work(3000, lambda device, m: device == DEVICES[1] and dice.random() < 0.2)[2] == {
        DEVICES[1]
    }


def test_a_library_that_fails_everywhere_or_by_chance_gets_no_device_blamed():
    assert not work(300, lambda device, m: True)[2]
    dice = random.Random(0)
    blamed = sum(len(work(150, lambda device, m: dice.random() < 0.5)[2]) for _ in range(40))
    assert blamed <= 0.02 * 40 * len(DEVICES)
