"""Killing each part of a run on a cluster of several raylets."""

import os
import shlex
import signal

import pytest

from farm.workflows.results import load_runs
from farm.workflows.trends import fleet
from tests.support.clusters import Cluster, ended, said
from tests.support.commands import processes_with, wait_until
from tests.support.fleet_jobs import CASES, attempts, target

USUAL = {"a1": "Alpha", "a2": "Alpha", "b1": "Beta"}
ONE_EACH = {"a1": "Alpha", "b1": "Beta"}
TWO_ALIKE = {"a1": "Alpha", "a2": "Alpha"}
BOTH = target("Alpha"), target("Beta")


def test_a_killed_child_actor_or_node_loses_nothing_and_blames_no_library(nodes, make_job):
    cluster, job = nodes(**USUAL), make_job(gate=12)
    run = cluster.submit(job.path, job.store)
    seen = set()

    def held_on_alpha():
        def arrival():
            return [e for e in job.held() if e.child not in seen and e.host != "b1"]

        (found,) = wait_until(arrival)
        seen.add(found.child)
        return found

    os.kill(held_on_alpha().child, signal.SIGKILL)
    os.kill(held_on_alpha().actor, signal.SIGKILL)
    # As a scheduler ends a node: every process gets SIGTERM, and soon SIGKILL.
    cluster.kill(host := held_on_alpha().host, signal.SIGTERM)
    os.kill(held_on_alpha().child, signal.SIGTERM)
    held_on_alpha()
    job.open()
    assert f"Lost: CPU-{host}-0 on {host}" in ended(run, 0)
    rows = job.whole_rows(*BOTH)
    assert (rows["status"] == "pass").all() and rows["recurrence"].isna().all()
    history = attempts(rows[rows["target"] == BOTH[0]], 12)
    assert history == [("first", "lost")] * 3 + [("first", "pass")]


def test_a_case_that_takes_every_worker_down_is_given_up_and_the_rest_finish(nodes, make_job):
    job = make_job(FAULT="kills_parent", FAULT_M=12)
    output = ended(nodes(**TWO_ALIKE).submit(job.path, job.store), 3)
    assert "every worker that took f32-NN-12x4x4-blas was lost" in output
    rows = job.rows()
    assert sorted(rows["m"]) == [m for m in range(1, CASES + 1) if m != 12]
    assert (rows["status"] == "pass").all()


def test_ctrl_c_keeps_the_rows_frees_the_cards_and_prints_how_to_resume(nodes, make_job, tmp_path):
    cluster, job = nodes(**ONE_EACH), make_job(gate=1, name="a folder", MARKER=tmp_path)
    run = cluster.submit(job.path, job.store, "--label", "a=b", "--no-time")
    job.held(2)
    wait_until(lambda: len(job.rows()))
    assert "is still going, from" in ended(
        cluster.submit(job.path, job.store, "--resume", "a=b"), 2
    )
    run.send_signal(signal.SIGINT)
    command = shlex.split(ended(run, 3).partition("To finish it: ")[2].splitlines()[0])
    assert wait_until(lambda: not processes_with(f"MARKER={tmp_path}"))
    before = job.rows()
    job.open()
    ended(cluster.start(*command[1:]), 0)
    rows = job.whole_rows(*BOTH)
    assert rows["wall_s"][: len(before)].equals(before["wall_s"]) and not rows["timed"].any()


def test_after_sigkill_a_run_resumes_on_a_replacement_node_and_on_nothing_else(
    nodes, make_job, faulty_library, compile_library, tmp_path
):
    library = tmp_path / "lib.so"
    library.symlink_to(faulty_library)
    cluster, job = nodes(**ONE_EACH), make_job(gate=1, library=library, MARKER=tmp_path)
    run = cluster.submit(job.path, job.store)
    job.held(2)
    wait_until(lambda: len(job.rows()))
    run.kill()
    assert wait_until(lambda: not processes_with(f"MARKER={tmp_path}"))
    job.open()

    def resume(code):
        return ended(cluster.submit(job.path, job.store, "--resume", "latest"), code)

    nodes(b2={"sku": "Beta", "driver": "2.0"}, a1="Alpha")
    needs = f"the run needs {BOTH[1]}, and the cluster has {target('Beta', '2.0')}"
    assert needs in resume(2)
    nodes(a1="Alpha", b3="Beta")
    library.unlink()
    library.symlink_to(compile_library("faulty_cblas.c", "libfaulty.so", "-O0"))
    assert "where the run has" in resume(2)
    assert load_runs(job.store)[0][0].state == "incomplete"
    library.unlink()
    library.symlink_to(faulty_library)
    resume(0)
    assert "b3" in set(job.whole_rows(*BOTH)["host"])


def test_a_sku_that_dies_is_waited_for_and_its_replacement_screened(nodes, make_job):
    cluster = nodes(a1="Alpha", b3="Beta")
    job = make_job("fleet.wait_s = 1", gate=12, suite="every_gpu = true")
    run = cluster.submit(job.path, job.store)
    job.held(2)
    cluster.kill("b3")
    job.open()
    assert "waited 1 s for CPU-b3-0 (gone or unfit)" in ended(run, 3)
    nodes(a1="Alpha", b1="Beta")
    output = ended(cluster.submit(job.path, job.store, "--resume", "latest"), 0)
    assert "its card was replaced before the run was resumed" in output
    rows = job.whole_rows("CPU-a1-0", "CPU-b1-0", "CPU-b3-0")
    assert set(rows.loc[rows["status"] != "pass", "target"]) == {"CPU-b3-0"}


@pytest.mark.parametrize(
    "fault, recurrence, retries",
    [("one_wrong", "everywhere", ["fail", "fail"]), ("wrong_once", "flaky", ["pass", "pass"])],
)
def test_retries_tell_a_bad_library_from_a_flaky_one_and_clear_neither(
    nodes, make_job, tmp_path, fault, recurrence, retries
):
    job = make_job(FAULT=fault, FAULT_M=5, FAULT_FILE=tmp_path / "struck")
    ended(nodes(**TWO_ALIKE).submit(job.path, job.store), 1)
    rows = job.whole_rows(BOTH[0])
    (row,) = rows[rows["status"] != "pass"].to_dict("records")
    assert (row["m"], row["status"], row["recurrence"]) == (5, "fail", recurrence)
    purposes = "first", "other_card", "new_process"
    assert attempts(rows, 5) == list(zip(purposes, ["fail", *retries], strict=True))
    first, other, again = (each["host"] for each in row["attempts"])
    assert first == again != other and not job.manifest()["incidents"]


def test_a_card_that_keeps_failing_what_its_peer_passes_is_set_aside(nodes, make_job):
    job = make_job(suite="every_gpu = true", cases=8)
    cluster = nodes(a1="Alpha", bad={"NODE_FAULT": "one_wrong"})
    output = ended(cluster.submit(job.path, job.store), 1)
    assert "Set aside: CPU-bad-0 on bad: it failed 8 cases twice that another card passed" in output
    rows = job.whole_rows("CPU-a1-0", "CPU-bad-0").set_index("host")
    assert (rows.loc["bad", "recurrence"] == "this_card").all()
    assert {card.host for card in fleet(store=job.store) if card.remarks} == {"bad"}


def test_a_lost_head_leaves_a_run_that_can_be_resumed_and_no_verdict(make_job):
    cluster, job = Cluster(), make_job(gate=1)
    try:
        cluster.add("a1")
        cluster.await_nodes()
        run = cluster.submit(job.path, job.store)
        job.held()
        (server,) = (p for p, line in cluster.processes("head").items() if "gcs_server\0" in line)
        os.kill(server, signal.SIGKILL)
        said(run, "To finish it: ")
        assert "head" in ended(run, 3)
        assert job.manifest()["state"] == "incomplete" and len(job.rows())
    finally:
        cluster.close()
