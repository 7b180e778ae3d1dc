"""A worker with real child processes, and no Ray."""

import math
import os
import shutil
import signal
import subprocess
import sys
import uuid
from importlib.util import find_spec

import pytest

from farm.model.case import Entry
from farm.model.errors import Incomplete, Unfit, UserError
from farm.model.run.settings import Environment, Settings
from farm.worker.process import MeasuringProcess
from farm.worker.worker import Worker
from tests.support.benches import make_case
from tests.support.commands import processes_with, wait_until


def start_worker(*environments, backend="blas", **settings):
    """Its children end when it is dropped."""
    worker = Worker(environments, Settings(**settings), (backend,), slot=0, sharers=1)
    worker.start()
    return worker


def run_all(worker, entries):
    results = worker.run(entries)
    while more := worker.run():
        results += more
    return sorted(results, key=lambda result: result.entry)


def chunk(*sizes):
    return [Entry("s", make_case((m, 8, 8))) for m in sizes]


@pytest.mark.parametrize(
    "fault, status, message",
    [
        ("segfault", "crash", "killed by SIGSEGV during the exact pass; its last output: about to"),
        ("exits", "crash", "exited with code 0 during the exact pass"),
        ("hangs", "timeout", "no end after 3 s, in the exact pass"),
    ],
)
def test_a_crash_or_hang_costs_that_case_in_that_environment_alone(
    faulty_library, fault, status, message
):
    faulty = Environment("faulty", (str(faulty_library),), {"FAULT": fault, "FAULT_M": "2"})
    results = run_all(start_worker(Environment(), faulty, timeout_s=3), chunk(1, 2, 3))
    assert [result.status for result in results] == ["pass"] * 3 + [status] + ["pass"] * 2
    assert message in results[3].failure.message and results[3].failure.message.isprintable()
    assert results[3].fingerprint.library.library_path == str(faulty_library)
    assert [len(result.replicates) for result in results] == [3, 3, 3, 0, 3, 3]


def set_ups_in_order(results):
    made = ((each.unix_time, result) for result in results for each in result.replicates)
    return [f"{r.environment}{r.entry.case.m}" for _, r in sorted(made, key=lambda each: each[0])]


@pytest.fixture
def unhurried(monkeypatch):
    monkeypatch.setattr("farm.worker.worker._OVERDUE_SECONDS", math.inf)
    monkeypatch.setattr("farm.worker.case_run._SERIES_SECONDS", math.inf)


def test_set_ups_are_spread_over_the_chunk_and_environments_take_turns(unhurried):
    results = start_worker(Environment("a"), Environment("b"), setups=2).run(chunk(1, 2))
    assert set_ups_in_order(results) == ["b1", "a1", "a2", "b2", "a1", "b1", "b2", "a2"]


def test_a_pair_is_never_left_half_done_for_another_case(unhurried, monkeypatch):
    worker, sent, ask = start_worker(Environment("a"), Environment("b")), [], MeasuringProcess.ask
    monkeypatch.setattr(
        MeasuringProcess, "ask", lambda *call: sent.append(call[1].requests) or ask(*call)
    )
    worker.run(chunk(1, 2))
    assert [[each.case.m for each in message] for message in sent] == [[1], [1], [2], [2]] * 4


def test_with_three_environments_each_has_every_place_in_the_turn():
    worker = start_worker(*map(Environment, "abc"), setups=6, verify=False)
    made = [each[0] for each in set_ups_in_order(run_all(worker, chunk(1)))]
    assert all(sorted(made[place::3]) == list("aabbcc") for place in range(3))


@pytest.mark.parametrize("seconds, messages", [(math.inf, 3), (0, 9)])
def test_one_message_carries_a_round_as_far_as_time_allows(
    unhurried, monkeypatch, seconds, messages
):
    worker, sent, ask = start_worker(Environment(), setups=2), [], MeasuringProcess.ask
    monkeypatch.setattr("farm.worker.case_run._SERIES_SECONDS", seconds)
    monkeypatch.setattr(MeasuringProcess, "ask", lambda *call: sent.append(call) or ask(*call))
    assert set_ups_in_order(worker.run(chunk(1, 2, 3))) == [f"default{m}" for m in "123123"]
    assert len(sent) == messages


@pytest.mark.parametrize(
    "fault, status",
    [
        ("one_wrong", "fail"),
        ("segfault", "crash"),
        ("is_killed", "crash"),
        ("hangs", "timeout"),
    ],
)
def test_a_fault_amid_one_message_belongs_to_its_own_case(unhurried, faulty_library, fault, status):
    faulty = Environment("e", (str(faulty_library),), {"FAULT": fault, "FAULT_M": "3"})
    results = run_all(start_worker(faulty, timeout_s=2), chunk(1, 2, 3, 4))
    assert [result.status for result in results] == ["pass", "pass", status, "pass"]
    assert [len(result.replicates) for result in results] == [3, 3, 0, 3]
    assert not any(result.attempts for result in results if result.status == "pass")


def test_what_an_earlier_case_printed_is_not_among_the_last_words(unhurried, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom farm.measure.process import server\nreal = server.serve\n"
        "def serve(bench, request):\n    os.write(1, b'm is %d' % request.case.m)\n"
        "    return os._exit(1) if request.case.m == 2 else real(bench, request)\n"
        "server.serve = serve\n"
    )
    _, crashed = run_all(start_worker(Environment(env={"PYTHONPATH": str(tmp_path)})), chunk(1, 2))
    assert crashed.failure.message.endswith("its last output: m is 2")


def test_the_timeout_counts_all_of_a_cases_requests_and_no_others(unhurried, faulty_library):
    slow = Environment("slow", (str(faulty_library),), {"FAULT": "slow", "FAULT_M": "2"})
    # A set-up sleeps for 0.13 s.
    results = run_all(start_worker(slow, timeout_s=1, setups=10), chunk(1, 2, 3))
    assert [result.status for result in results] == ["pass", "timeout", "pass"]


def test_each_visit_has_new_processes():
    marker = str(uuid.uuid4())
    worker, seen = start_worker(Environment(env={"MARKER": marker})), []
    for visit in (0, 1, 1, 2):
        assert worker.run(chunk(1), visit)[0].status == "pass"
        seen += processes_with(marker)
    assert len(seen) == 4 and seen[0] != seen[1] == seen[2] != seen[3]


def test_our_own_work_is_not_charged_to_the_case(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nfrom farm.devices.cpu import Cpu\nreal = Cpu.fill\n"
        "Cpu.fill = lambda *arguments: time.sleep(0.2) or real(*arguments)\n"
    )
    slowed = Environment(env={"PYTHONPATH": str(tmp_path)})
    (result,) = start_worker(slowed, timeout_s=2).run(chunk(1))
    assert result.status == "pass" and result.wall_s > 2


def test_environments_share_the_memory():
    def allowance(*environments):
        (result, *_) = start_worker(*environments).run([Entry("s", make_case((10**7, 10**7, 1)))])
        assert result.status == "no_memory"
        return float(result.failure.message.split()[-2].replace(",", ""))

    alone, paired = allowance(Environment()), allowance(Environment("a"), Environment("b"))
    assert paired == pytest.approx(alone / 2, abs=0.01)


def test_a_child_that_died_while_idle_is_not_blamed_on_the_next_case():
    marker = str(uuid.uuid4())
    worker = start_worker(Environment(env={"MARKER": marker}))
    (pid,) = processes_with(marker)
    os.kill(pid, signal.SIGKILL)
    assert worker.run(chunk(1))[0].status == "pass"


def test_a_child_that_is_killed_again_and_again_at_one_case_has_crashed(faulty_library):
    killed = Environment("e", (str(faulty_library),), {"FAULT": "is_killed"})
    (result,) = start_worker(killed).run(chunk(1))
    assert result.status == "crash" and "SIGKILL" in result.failure.message
    assert [each.status for each in result.attempts] == ["lost"] * 2


def test_a_child_that_is_killed_while_it_loads_is_started_again(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import os\nif os.path.isdir({str(tmp_path / 'once')!r}):\n"
        f"    os.rmdir({str(tmp_path / 'once')!r})\n    os.kill(os.getpid(), 15)\n"
    )
    (tmp_path / "once").mkdir()
    worker = start_worker(Environment(env={"PYTHONPATH": str(tmp_path)}))
    assert worker.run(chunk(1))[0].status == "pass" and not (tmp_path / "once").exists()


def test_a_retry_runs_in_its_one_environment_and_may_renew_its_process():
    marker = str(uuid.uuid4())
    worker = start_worker(Environment("a"), Environment("b", env={"MARKER": marker}))
    seen = list(processes_with(marker))
    for renew in (False, True):
        assert [result.environment for result in worker.run(chunk(1), 0, "b", renew)] == ["b"]
        seen += processes_with(marker)
    assert seen[0] == seen[1] != seen[2]


def test_what_a_crashed_library_forked_ends_with_it(faulty_library):
    marker = str(uuid.uuid4())
    forking = Environment("e", (str(faulty_library),), {"FAULT": "forks", "MARKER": marker})
    assert start_worker(forking).run(chunk(1))[0].status == "crash"
    assert wait_until(lambda: not processes_with(marker))


def test_a_hung_child_and_its_forks_die_with_their_actor(faulty_library):
    marker = str(uuid.uuid4())
    script = f"""if True:
        from tests.worker.test_worker import *
        variables = {{"FAULT": "forks_and_hangs", "MARKER": "{marker}"}}
        hanging = Environment("e", ("{faulty_library}",), variables)
        worker = Worker([hanging], Settings(), ("blas",), 0, 1)
        worker.start()
        signal.alarm(1)
        worker.run(chunk(1))
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGALRM
    assert wait_until(lambda: not processes_with(marker))


@pytest.mark.parametrize("m", ["1", "2"])
def test_a_library_that_changes_during_the_run_ends_the_worker_after_its_results(
    unhurried, compile_library, m
):
    library = compile_library("faulty_cblas.c", f"libchanging{m}.so")
    worker = start_worker(Environment("e", (str(library),), {"FAULT": "exits", "FAULT_M": m}))
    shutil.move(compile_library("faulty_cblas.c", "libother.so", "-O0"), library)
    assert [result.status for result in worker.run(chunk(1, 2))] == ["crash"]
    with pytest.raises(Unfit, match="changed during the run"):
        worker.run()


def test_a_fault_of_ours_is_an_error_and_no_verdict_on_the_library():
    with pytest.raises(Incomplete, match=r"(?s)gemm-farm itself failed.*KeyError"):
        start_worker(Environment()).run([Entry("s", make_case(init="no such pattern"))])


def test_a_library_that_cannot_serve_is_never_replaced_by_the_installed_one(compile_library):
    no_gemm = compile_library("faulty_cblas.c", "libhidden.so", "-fvisibility=hidden")
    for path, cause in ((__file__, "cannot be loaded"), (no_gemm, "exports cblas_sgemm")):
        with pytest.raises(UserError, match=f'environment "rc" .*{cause}'):
            start_worker(Environment("rc", (str(path),)))


@pytest.mark.skipif(find_spec("cupy") is not None, reason="CuPy is installed")
def test_a_gpu_without_cupy_is_an_error_that_names_the_extra():
    with pytest.raises(UserError, match=r"no usable CuPy.*cuda13"):
        start_worker(Environment(), backend="cublas")


def test_an_overdue_chunk_hands_back_each_case_as_it_ends(monkeypatch):
    monkeypatch.setattr("farm.worker.worker._OVERDUE_SECONDS", 0)
    worker = start_worker(Environment())
    batches = [worker.run(chunk(1, 2)), worker.run(), worker.run()]
    found = [[(r.entry.case.m, len(r.replicates)) for r in batch] for batch in batches]
    assert found == [[(1, 3)], [(2, 3)], []]


def test_many_short_calls_add_up_to_a_timeout(faulty_library):
    slow = Environment("slow", (str(faulty_library),), {"FAULT": "slow"})
    assert start_worker(slow, timeout_s=0.1).run(chunk(1))[0].status == "timeout"
