"""Tests the faults that a single guarded call cannot show, with real measuring processes."""

import random
import subprocess
import sys

import pytest

from farm.model.case import Entry, sequence_text
from farm.model.errors import Unfit
from farm.model.run.result import Check, Status
from farm.model.run.settings import Environment, Settings
from farm.repro.program import program_for
from farm.worker.sequences import failing_sequence
from tests.support.benches import make_case
from tests.worker.test_worker import chunk, run_all, start_worker

REPORT = """========= Invalid __global__ read of size 4 bytes
=========     at peek+0x70
=========     by thread (0,0,0) in block (0,0,0)
=========     Access to 0x7f7f68800228 is out of bounds
=========     and is 1 bytes after the nearest allocation at 0x7f7f68800200 of size 40 bytes
========= """


@pytest.fixture
def faulty(faulty_library):
    def start(fault, sanitizer=None, **variables):
        env = {"FAULT": fault, **variables}
        libraries = (str(faulty_library),)
        environment = Environment("e", libraries, env, public=tuple(env), sanitizer=sanitizer)
        return start_worker(environment, setups=1)

    return start


@pytest.fixture
def run_program(faulty_library, tmp_path):
    """A function that returns the program's output with the fault. Without it, it must pass."""

    def run(case, cause, fault, **variables):
        (tmp_path / "repro.cpp").write_text(program_for(case, Settings(), cause).text)
        build = ["c++", "-std=c++17", "-o", "repro", "repro.cpp", "-ldl"]
        subprocess.run(build, cwd=tmp_path, check=True)
        command = [tmp_path / "repro", faulty_library]
        bad, good = (
            subprocess.run(command, env={"FAULT": x, **variables}, capture_output=True, text=True)
            for x in (fault, "none")
        )
        assert (bad.returncode, good.returncode) == (1, 0), bad.stdout + good.stdout
        return bad.stdout

    return run


@pytest.mark.parametrize(
    "fault, axes, place",
    [("peeks_after_a", {"pad": 2}, "after A"), ("peeks_before_b", {"offset_b": 3}, "before B")],
)
def test_a_discarded_read_outside_an_operand_is_found(faulty, run_program, fault, axes, place):
    bad, good = (make_case((m, 5, 3), **axes) for m in (7, 9))
    results = run_all(faulty(fault, FAULT_M="7"), [Entry("s", bad), Entry("s", good)])
    assert [each.status for each in results] == [Status.CRASH, Status.PASS]
    assert results[0].failure.check == Check.GUARD_PAGE
    assert results[0].failure.message.endswith(f"inaccessible page {place}")
    output = run_program(bad, Check.GUARD_PAGE, fault)
    assert output.endswith(f"{place}\nFAIL: the call accessed that page\n")


def test_a_library_that_shares_state_between_calls_fails_only_when_concurrent(faulty):
    entries = [Entry("s", make_case(concurrent=each)) for each in (False, True)]
    alone, concurrent = run_all(faulty("shares_state"), entries)
    assert (alone.failure, concurrent.failure.check) == (None, Check.EXACT)
    assert all(each.timing for each in run_all(faulty("none"), entries))


def test_a_retry_that_passes_finds_the_two_earlier_calls_that_matter(faulty, run_program):
    worker = faulty("remembers", FAULT_M="20")
    *earlier, last = chunk(1, 2, 3, 4, 5, 6, 20)
    assert not any(each.failure for each in run_all(worker, earlier))
    assert worker.run([last])[0].failure.check == Check.EXACT
    (retry,) = worker.run([last], restart=True)
    sequence = last.case._replace(after=retry.earlier_calls)
    assert retry.failure is None and [each.m for each in sequence.earlier_calls] == [3, 5]
    assert sequence.name == "f32-NN-20x8x8-after=3x8x8+5x8x8-blas"

    # The sequence gets a process of its own, so the case alone still passes beside it.
    results = run_all(worker, [Entry("s", sequence), last])
    assert {x.entry.case: x.status for x in results} == {sequence: "fail", last.case: "pass"}
    assert "elements are wrong" in run_program(sequence, Check.EXACT, "remembers", FAULT_M="20")


def test_a_random_failure_is_rarely_blamed_on_earlier_calls():
    case, recent, chance = (
        make_case(),
        [each.case for each in chunk(*range(1, 40))],
        random.Random(0),
    )
    blamed = [failing_sequence(case, recent, lambda _: chance.random() < 0.5) for _ in range(200)]
    assert sum(map(bool, blamed)) <= 6


@pytest.mark.parametrize("needed", [(1,), (700,), (40, 41, 999)])
def test_the_shortest_sequence_is_found_among_many_calls(needed):
    recent = [each.case for each in chunk(*range(1, 1000))]
    found = failing_sequence(
        make_case(), recent, lambda x: {*needed} <= {c.m for c in x.earlier_calls}
    )
    assert found.after == sequence_text(each.case for each in chunk(*needed))


@pytest.fixture
def mock_sanitizer(tmp_path, monkeypatch):
    """A compute-sanitizer that only starts the program as its child, as the real one does."""
    script = tmp_path / "compute-sanitizer"
    script.write_text(
        f"#!/bin/sh\necho '========= COMPUTE-SANITIZER'\n"
        f'while [ "$1" != {sys.executable} ]; do shift; done\n"$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


def test_the_sanitizers_report_fails_only_its_own_case(faulty, mock_sanitizer):
    worker = faulty("reports", "memcheck", FAULT_M="2", REPORT=REPORT)
    first, reported, last = run_all(worker, chunk(1, 2, 3))
    assert (first.failure, reported.failure.check, last.failure) == (None, Check.MEMCHECK, None)
    assert not first.timing
    assert reported.failure.message == (
        "compute-sanitizer reported: Invalid __global__ read of size 4 bytes, at peek, by thread "
        "(0,0,0) in block (0,0,0), Access is out of bounds, and is 1 bytes after the nearest "
        "allocation of size 40 bytes"
    )


def test_a_sanitizer_that_cannot_check_gives_no_pass(faulty, mock_sanitizer):
    worker = faulty("reports", "memcheck", REPORT="========= Error: Device not supported.")
    with pytest.raises(Unfit, match="compute-sanitizer says: Error: Device not supported"):
        run_all(worker, chunk(1))
