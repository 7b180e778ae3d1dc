"""Killing each part of a run on a cluster of several raylets."""

import os
import shlex
import signal

import pytest

from farm.workflows.results import load_runs
from farm.workflows.trends import fleet
from tests.support.clusters import Cluster, ended, said
from tests.support.commands import processes_with, wait_until
from tests.support.fleet_jobs import attempts, target

USUAL = {"a1": "Alpha", "a2": "Alpha", "b1": "Beta"}
ONE_EACH = {"a1": "Alpha", "b1": "Beta"}
TWO_ALIKE = {"a1": "Alpha", "a2": "Alpha"}
BOTH = target("Alpha"), target("Beta")


def test_a_killed_process_actor_or_node_loses_nothing_and_blames_no_library(nodes, make_job):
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


def test_a_frozen_actor_is_reported_and_replaced_but_a_busy_one_is_not(nodes, make_job):
    cluster, job = nodes(**ONE_EACH), make_job(gate=12)
    timeouts = {"ping_interval": 0.5, "frozen_actor": 6}
    run = cluster.submit(job.path, job.store, timeouts=timeouts)
    frozen, _ = job.held(2)
    host, actor = frozen.host, frozen.actor
    os.kill(actor, signal.SIGSTOP)
    said(run, f"Lost: CPU-{host}-0 on {host}: its actor stopped responding")
    job.held(3)
    assert not {actor, frozen.child} & cluster.processes(host).keys()
    job.open()
    ended(run, 0)
    assert (job.whole_rows(*BOTH)["status"] == "pass").all()
    assert [each["host"] for each in job.manifest()["incidents"]] == [host]


def test_ctrl_c_keeps_the_rows_frees_the_devices_and_prints_how_to_resume(
    nodes, make_job, tmp_path
):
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
        options, timeouts = ("--resume", "latest"), {"lease_takeover": 0}
        return ended(cluster.submit(job.path, job.store, *options, timeouts=timeouts), code)

    nodes(b2={"sku": "Beta", "driver": "2.0"}, a1="Alpha")
    needs = f"the run needs {BOTH[1]}, and the cluster has {target('Beta', '2.0')}"
    assert needs in resume(2)
    nodes(a1="Alpha", b3="Beta")
    library.unlink()
    library.symlink_to(compile_library("faulty_cblas.c", "libfaulty.so", "-O0"))
    assert "but the run uses" in resume(2)
    assert load_runs(job.store)[0][0].state == "incomplete"
    library.unlink()
    library.symlink_to(faulty_library)
    resume(0)
    assert "b3" in set(job.whole_rows(*BOTH)["host"])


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


def test_a_device_that_keeps_failing_what_its_peer_passes_is_quarantined(nodes, make_job):
    job = make_job(suite="every_gpu = true", cases=8)
    cluster = nodes(a1="Alpha", bad={"NODE_FAULT": "one_wrong"})
    output = ended(cluster.submit(job.path, job.store), 1)
    assert "Quarantined: CPU-bad-0 on bad: 8 cases failed twice on it and passed on" in output
    rows = job.whole_rows("CPU-a1-0", "CPU-bad-0").set_index("host")
    assert (rows.loc["bad", "recurrence"] == "this_card").all()
    assert {each.host for each in fleet(store=job.store) if each.remarks} == {"bad"}


def test_a_burn_in_names_the_device_that_rarely_flips_a_bit(nodes, make_job):
    job = make_job(suite='every_gpu = true\nload = "sustained"', cases=1)
    cluster = nodes(a1="Alpha", bad={"NODE_FAULT": "flips_rarely"})
    output = ended(cluster.submit(job.path, job.store), 1)
    assert "bad, CPU-bad-0: fails 1 case that another device passes" in output
    assert "found a problem with 1 of 2 devices" in output and "replays gave other bits" in output


def test_a_lost_head_leaves_a_run_that_can_be_resumed_and_no_verdict(make_job):
    cluster, job = Cluster(), make_job(gate=1)
    try:
        cluster.add("a1")
        cluster.await_nodes()
        run = cluster.submit(job.path, job.store, timeouts={"head": 8})
        job.held()
        (server,) = (p for p, line in cluster.processes("head").items() if "gcs_server\0" in line)
        os.kill(server, signal.SIGKILL)
        said(run, "To finish it: ")
        assert "head" in ended(run, 3)
        assert job.manifest()["state"] == "incomplete" and len(job.rows())
    finally:
        cluster.close()
