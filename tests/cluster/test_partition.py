"""A network that fails between nodes. `pytest --namespaces` runs these."""

import time

import pytest

from tests.support.clusters import ended, said
from tests.support.commands import wait_until
from tests.support.fleet_jobs import attempts, target

pytestmark = pytest.mark.namespaces

USUAL = {"a1": "Alpha", "a2": "Alpha", "b1": "Beta"}
BOTH = target("Alpha"), target("Beta")


@pytest.fixture
def held(nodes, make_job):
    """A run whose store no worker can see, and the Alpha that is in the middle of a case."""
    cluster, job = nodes(**USUAL), make_job(gate=12)
    job.store = cluster.folder / job.path.parent.name
    run = cluster.submit(job.path, job.store)
    (host,) = (each.host for each in job.held(2) if each.host != "b1")
    return cluster, job, run, host


def test_a_short_partition_costs_nothing(held):
    cluster, job, run, host = held
    cluster.network.cut(host)
    job.open()
    time.sleep(5)
    cluster.network.heal(host)
    assert "Lost" not in ended(run, 0)
    assert (job.whole_rows(*BOTH)["attempts"].map(len) == 1).all()


def test_a_node_that_is_cut_off_and_comes_back_with_its_results_doubles_no_row(held):
    cluster, job, run, host = held
    cluster.network.cut(host)
    said(run, f"Lost: CPU-{host}-0")
    job.held(3)
    cluster.network.heal(host)
    job.open()
    ended(run, 0)
    rows = job.whole_rows(*BOTH)
    assert attempts(rows[rows["target"] == BOTH[0]], 12) == [("first", "lost"), ("first", "pass")]
    # Ray ends a node that it has declared dead, and with it goes all that the run started there.
    assert wait_until(lambda: not any("launch.py" in c for c in cluster.processes(host).values()))
    cluster.kill(host)


def test_a_submitter_that_is_cut_off_from_every_node_stops_and_can_be_resumed(held, nodes):
    cluster, job, run, _ = held
    cluster.network.cut("head")
    said(run, f"Waiting for {BOTH[1]} (gone or unusable)")
    run.terminate()
    ended(run, 3)
    cluster.network.heal("head")
    job.open()
    nodes()
    ended(nodes(**USUAL).submit(job.path, job.store, "--resume", "latest"), 0)
    assert (job.whole_rows(*BOTH)["status"] == "pass").all()
