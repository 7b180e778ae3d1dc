"""Tests the measuring processes that are started ahead of need."""

import os
import signal
from pathlib import Path

import pytest

from farm.devices import discovery
from farm.model.run.settings import Settings
from farm.worker.worker import Worker
from tests.support.commands import wait_until
from tests.worker.test_worker import chunk, patched_environment, run_all


@pytest.fixture
def events(tmp_path):
    """A function that returns the process ids that have reached a step, in order."""
    (log := tmp_path / "events").touch()
    return lambda step: [int(x.split()[1]) for x in log.read_text().splitlines() if step in x]


@pytest.fixture
def worker(tmp_path, events, monkeypatch):
    """A worker on a CPU that keeps spares, as a GPU's does. A case with m = 13 crashes."""
    environment = patched_environment(
        tmp_path,
        f"""
        import os
        from farm.measure.process import server

        def logged(step, function):
            def run(*arguments):
                result = function(*arguments)
                with open({str(tmp_path / "events")!r}, "a") as log:
                    print(step, os.getpid(), file=log)
                return result
            return run

        server.load_libraries = logged("loaded", server.load_libraries)
        server.open_benches = logged("opened", server.open_benches)
        serve = server.serve
        server.serve = lambda bench, x: os.abort() if x.case.m == 13 else serve(bench, x)
        """,
    )
    monkeypatch.setattr("farm.worker.worker._keeps_spares", lambda *_: True)
    worker = Worker([environment], Settings(setups=1), ("blas",), slot=0, sharers=1)
    worker.start()
    wait_until(lambda: len(events("loaded")) == 2)
    yield worker
    worker.stop()


def spare_of(events):
    (spare,) = set(events("loaded")) - set(events("opened"))
    return spare


def is_alive(pid):
    return Path("/proc", str(pid)).exists()


def test_a_spare_opens_its_device_only_when_a_round_needs_it(worker, events):
    (first,), spare = events("opened"), spare_of(events)
    assert [each.status for each in worker.run(chunk(3), confirmation=1)] == ["pass"]
    assert events("opened") == [first, spare] and not is_alive(first)


def test_a_spare_takes_over_after_a_crash(worker, events):
    spare = spare_of(events)
    assert [each.status for each in run_all(worker, chunk(13, 14))] == ["crash", "pass"]
    assert events("opened")[1] == spare


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGBUS])
def test_a_spare_that_died_while_it_waited_costs_no_case(worker, events, cause):
    os.kill(spare_of(events), cause)
    (result,) = worker.run(chunk(3), confirmation=1)
    assert (result.status, result.attempts) == ("pass", ())


def test_stopping_the_worker_ends_its_spare(worker, events):
    worker.stop()
    assert not any(map(is_alive, events("loaded")))


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 16), ("2400000 100000", 3)])
def test_a_containers_cpu_quota_limits_the_cores_of_a_gpu(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(discovery, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(discovery, "local_gpus", lambda: range(8))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128))
    assert discovery.cores_per_gpu() == cores


def test_a_containers_cpu_quota_limits_the_cpu_workers(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("400000 100000\n")
    monkeypatch.setattr(discovery, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128))
    assert discovery.default_cpu_workers() == 2
